"""Finding a text's protected spans."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from crossdec.errors import InputError
from crossdec.text.icu import MESSAGE, closing_braces
from crossdec.text.patterns import GROUPS, HINT, span_pattern
from crossdec.text.spans import HOLE, Kind, Masked, Span
from crossdec.text.typography import INVISIBLE
from crossdec.text.words import LETTER, SPACED_WORD

Patterns = tuple[re.Pattern[str], ...]  # the user's own

GLUE = re.compile(r"[/:.,_=@#x×+\-]{0,3}")  # as in "%d/%d" or "{width}x{height}"
BLOCK_TAGS = re.compile(
    "address|article|aside|blockquote|body|br|caption|dd|div|dl|dt|figcaption|figure|footer|form|h[1-6]|head"
    "|header|hr|html|li|link|main|meta|nav|ol|option|p|pre|script|section|select|style|summary|table|tbody|td"
    "|tfoot|th|thead|title|tr|ul"
)
VOID_TAGS = ("img", "input", "wbr")
NOT_TRANSLATED = re.compile(r"""\stranslate\s*=\s*["']?no\b|\bnotranslate\b""", re.IGNORECASE)


class Found(NamedTuple):
    start: int
    end: int
    group: str  # of `span_pattern`
    span: Span


def compile_patterns(protect: str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None) -> Patterns:
    given = [protect] if isinstance(protect, str | re.Pattern) else protect or []
    try:
        return tuple(re.compile(pattern) for pattern in given)
    except re.error as error:
        raise InputError(
            f"`protect` takes regular expressions, and {error.pattern!r} is none: {error}."
        ) from None


def mask(text: str, protected: Patterns = (), count: Span | None = None) -> Masked:
    """Find the links, paths, placeholders, markup and emoji. In a plural branch, `count` is what `#` is."""
    if not protected and not HINT.search(text):
        return Masked(text)
    between: list[str] = []  # the text before each span
    spans: list[Span] = []
    end = 0
    built_in = _with_markdown(text, _with_whole_elements(text, _scan(text, count)))
    for found in _with_users_own(text, built_in, protected):
        between.append(text[end : found.start])
        spans.append(found.span)
        _merge_last(between, spans)
        end = found.end
    return Masked(HOLE.join([*between, text[end:]]), tuple(spans))


def _scan(text: str, count: Span | None) -> Iterator[Found]:
    braces: dict[int, int] | None = None
    end = 0
    while match := span_pattern().search(text, end):
        (start, end), group = match.span(), next(name for name in GROUPS if match[name])
        if group == "message":
            braces = closing_braces(text) if braces is None else braces
            end = braces.get(start, end - 1) + 1
            yield Found(start, end, group, Span(text[start:end], Kind.WORD, MESSAGE * (start in braces)))
        elif group == "count":
            if count:
                yield Found(start, end, group, count)
        elif not (group == "entity" and _is_spelling(match)):
            yield Found(start, end, group, _classify(match, group))


def _is_spelling(match: regex.Match[str]) -> bool:
    """An entity for a letter or an apostrophe in a word, as in `caf&eacute;`, is translated with the word."""
    character = html.unescape(match[0])
    start, end = match.span()
    neighbours = match.string[max(0, start - 1) : start] + match.string[end : end + 1]
    return (character.isalpha() or character in f"'’{INVISIBLE}") and bool(LETTER.search(neighbours))


def _classify(match: regex.Match[str], group: str) -> Span:
    text, name = match[0], (match["name"] or "").lower()
    if group == "block" or BLOCK_TAGS.fullmatch(name):
        return Span(text, Kind.BLOCK, name)
    if group in ("word", "code"):
        return Span(text, Kind.WORD)
    if group == "entity" and (character := html.unescape(text)) in ("&", '"'):
        return Span(text, Kind.SYMBOL, stand_in=character)
    if group != "tag" or name in VOID_TAGS or text.endswith("/>"):
        return Span(text, Kind.SYMBOL)
    return Span(text, Kind.CLOSE if text[1] == "/" else Kind.OPEN, name)


def _with_whole_elements(text: str, scanned: Iterator[Found]) -> list[Found]:
    """An element marked `translate="no"` becomes one span, with all that it holds."""
    kept: list[Found] = []
    unclosed: dict[str, list[Found]] = defaultdict(list)
    for found in scanned:
        kept.append(found)
        name = found.span.name
        if found.group != "tag" or not name:
            continue
        if not found.span.text.startswith("</"):
            unclosed[name].append(found)
        elif unclosed[name] and NOT_TRANSLATED.search((opening := unclosed[name].pop()).span.text):
            start = opening.start
            while kept and kept[-1].end > opening.start:
                start = min(start, kept.pop().start)
            kind = Kind.BLOCK if found.span.kind is Kind.BLOCK else Kind.WORD
            kept.append(Found(start, found.end, "code", Span(text[start : found.end], kind)))
    return kept


def _with_markdown(text: str, scanned: list[Found]) -> list[Found]:
    """Emphasis and a link's brackets become pairs of tags. Those without a partner are ordinary text."""
    kept: list[Found] = []
    unclosed: dict[str, list[Found]] = defaultdict(list)

    def pair(opening: Found, start: int, end: int) -> None:
        name = opening.span.text
        kept.append(opening._replace(span=Span(name, Kind.OPEN, name)))
        kept.append(Found(start, end, opening.group, Span(text[start:end], Kind.CLOSE, name)))

    for found in scanned:
        start, end, mark = found.start, found.end, found.span.text
        if found.group == "bracket" and mark[0] != "]":
            unclosed["["].append(found)
        elif found.group == "bracket":
            opening = unclosed["["].pop() if unclosed["["] else None
            if mark != "]" and opening:
                pair(opening, start, end)
            elif mark != "]":
                kept.append(found)
        elif found.group == "emphasis":
            before, after, waiting = text[start - 1 : start], text[end : end + 1], unclosed[mark[0]]
            if before.strip() and not SPACED_WORD.match(after):
                while waiting and (size := len(waiting[-1].span.text)) <= end - start:
                    pair(waiting.pop(), start, start + size)
                    start += size
            if start == found.start and after.strip() and not SPACED_WORD.match(before):
                waiting.append(found)
        else:
            kept.append(found)
    return kept


def _with_users_own(text: str, built_in: list[Found], protected: Patterns) -> list[Found]:
    """A match inside another span changes nothing. Otherwise it takes in the spans that it overlaps."""
    matches = (match.span() for pattern in protected for match in pattern.finditer(text) if match[0])
    own = [Found(start, end, "word", Span(text[start:end], Kind.WORD)) for start, end in matches]
    kept: list[Found] = []
    for found in sorted(built_in + own, key=lambda found: (found.start, -found.end)):
        if not kept or found.start >= kept[-1].end:
            kept.append(found)
        elif found.end > kept[-1].end:
            kept[-1] = Found(
                kept[-1].start, found.end, "word", Span(text[kept[-1].start : found.end], Kind.WORD)
            )
    return kept


def _merge_last(between: list[str], spans: list[Span]) -> None:
    """Make one span of `<b>{name}</b>`, `<i></i>` or `%d/%d`: there is nothing in them to translate."""
    while len(spans) > 1:
        kinds = [None if span.name == MESSAGE else span.kind for span in spans[-3:]]
        if kinds[-2:] == [Kind.WORD, Kind.WORD] and GLUE.fullmatch(between[-1]):
            count, kind = 2, Kind.WORD
        elif kinds[-2:] == [Kind.OPEN, Kind.CLOSE] and spans[-2].name == spans[-1].name and not between[-1]:
            count, kind = 2, Kind.SYMBOL
        elif (
            kinds in ([Kind.OPEN, Kind.WORD, Kind.CLOSE], [Kind.OPEN, Kind.SYMBOL, Kind.CLOSE])
            and spans[-3].name == spans[-1].name
            and not (between[-2] or between[-1])
        ):
            count, kind = 3, spans[-2].kind
        else:
            return
        inner = Masked(HOLE.join(["", *between[1 - count :], ""]), tuple(spans[-count:]))
        spans[-count:] = [Span(str(inner), kind)]
        del between[1 - count :]

"""Protected spans: the parts of a text that must come out as they went in."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice, pairwise

import regex

from crossdec.text.words import UNSPACED

HOLE = "\ufffc"  # Unicode's object replacement character. One in the user's text is itself a span.


class Kind(Enum):
    WORD = auto()  # has a part in the grammar: a link, a format placeholder, a glossary term
    SYMBOL = auto()  # stands among the words: an emoji, an entity, an image
    OPEN = auto()
    CLOSE = auto()
    BLOCK = auto()  # markup that no sentence crosses


@dataclass(frozen=True)
class Span:
    text: str
    kind: Kind
    name: str = ""  # a tag's
    term: str = ""  # the source words that a glossary entry replaces

    @property
    def is_tag(self) -> bool:
        return self.kind in (Kind.OPEN, Kind.CLOSE)

    @property
    def is_positional(self) -> bool:
        """Like `%s` or `{}`, it takes its value by position, so it must keep its turn."""
        return self.kind is Kind.WORD and not self.term and bool(POSITIONAL.search(LINK.sub("", self.text)))


@dataclass(frozen=True)
class Masked:
    """Text with a HOLE for each of its spans."""

    text: str
    spans: tuple[Span, ...] = ()

    def __str__(self) -> str:
        return self.fill(span.text for span in self.spans)

    def source(self) -> str:
        return self.fill(span.term or span.text for span in self.spans)

    def fill(self, texts: Iterable[str]) -> str:
        if not self.spans:
            return self.text
        first, *rest = self.text.split(HOLE)
        return first + "".join(text + after for text, after in zip(texts, rest, strict=True))

    def holes(self) -> list[int]:
        return [match.start() for match in regex.finditer(HOLE, self.text)] if self.spans else []

    def cut(self, offsets: Iterable[int]) -> list["Masked"]:
        spans = iter(self.spans)
        texts = [self.text[start:end] for start, end in pairwise([0, *offsets, len(self.text)])]
        return [Masked(text, tuple(islice(spans, text.count(HOLE)))) for text in texts]

    def protect(self, found: Iterable[tuple[int, int, Span]]) -> "Masked":
        """A copy with more spans, given in order as (start, end, span). They cover no earlier one."""
        found = list(found)
        if not found:
            return self
        pieces = self.cut(offset for start, end, _ in found for offset in (start, end))
        pieces[1::2] = [Masked(HOLE, (span,)) for _, _, span in found]
        return Masked("".join(one.text for one in pieces), tuple(s for one in pieces for s in one.spans))

    def partners(self) -> dict[int, int]:
        """The tags that open and close here, each span's index leading to the other's."""
        partners: dict[int, int] = {}
        unclosed: list[int] = []
        for index, span in enumerate(self.spans):
            if span.kind is Kind.OPEN:
                unclosed.append(index)
            elif span.kind is Kind.CLOSE and any(self.spans[i].name == span.name for i in unclosed):
                while self.spans[opening := unclosed.pop()].name != span.name:
                    pass
                partners[opening], partners[index] = index, opening
        return partners


# Every pattern gives up at a bounded distance or at its own next start, which keeps the search linear.
_URL_CHARACTER = rf"[[!#-'*-;=?-Z\\^_a-z|~\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_URL_FIELD = r"\{[\w.]{0,60}\}"
# Chinese puts no space after a link, so its characters count only at the start of a path's part or a value.
_URL_REST = (
    rf"(?:{_URL_CHARACTER}|{_URL_FIELD}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\]"
    rf"|(?<=[/=#])[{UNSPACED}]++)*(?<![.,;:!?'*])"
)
_WORD_CHARACTER = rf"[\w--[{UNSPACED}]]"
_LABEL = rf"[{_WORD_CHARACTER}\-]{{1,63}}+"
_URL = (
    rf"(?:(?<![a-zA-Z])(?i:[a-z]{{2,12}}://|www\.|mailto:)(?=[\w/\[{{])"
    rf"|(?<![{_WORD_CHARACTER}.@\-])(?:{_LABEL}\.){{1,8}}(?:com|org|net|edu|gov|io)(?!{_WORD_CHARACTER}))"
    rf"{_URL_REST}"
)
_EMAIL = rf"(?<!{_WORD_CHARACTER}){_WORD_CHARACTER}[{_WORD_CHARACTER}.+%'\-]{{0,63}}+@{_LABEL}(?:\.{_LABEL})+"
LINK = regex.compile(rf"<(?:{_EMAIL}|{_URL})>|{_EMAIL}|{_URL}", regex.V1)

_CONVERSION = r"[-+0#]?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|z)?[sdifFeEgGxXoucr@]"
_FORMAT = (
    r"[$%#@]?(?:\{\{[^{}\n]{0,100}\}\}|\{%[^{}\n]{0,100}%\}|\{[^{}\s]{0,100}\}|\{ ?[\w.$]{1,100} ?\})"
    rf"|%\([\w.]{{1,100}}\){_CONVERSION}|%\d+\${_CONVERSION}"
    rf"|(?<!\d)%{_CONVERSION}|%{_CONVERSION}(?![a-z])"  # "20%off" is prose
    r"|(?<!\d)%\d\b"
)
POSITIONAL = regex.compile(rf"%{_CONVERSION}|\{{(?:[:!][^{{}}]*)?\}}")
_EMOJI = (
    r"(?:(?=[\p{Emoji_Presentation}\p{Extended_Pictographic}\p{Regional_Indicator}]|[#*0-9]\ufe0f?\u20e3)"
    r".[\ufe0e\ufe0f\u20e3\p{Emoji_Modifier}\U000E0020-\U000E007F]*+\u200d?)++"
)
_ATTRIBUTES = r"""(?:\s(?:"[^"<]*"|'[^'<]*'|[^<>])*+)?"""
SPAN = regex.compile(
    rf"(?P<code><(?P<name>(?i:code|kbd|pre|script|style)){_ATTRIBUTES}>(?:(?!<(?P=name)\b).)*?</(?P=name)>)"
    r"|(?P<block><!--(?:(?!<!--).)*?-->|<[!?][a-zA-Z][^<>]*>)"
    rf"|(?P<word>{LINK.pattern}|{_FORMAT})"
    rf"|(?P<tag></?(?P<name>[a-zA-Z][\w:.\-]*+|\d++(?=/?>)){_ATTRIBUTES}/?>)"
    r"|(?P<entity>&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});)"
    rf"|(?P<symbol>{_EMOJI}|%%|{HOLE}|\x1b\[[\d;]*+m)",  # the last: a terminal's colours
    regex.V1 | regex.DOTALL,
)
# Most sentences have nothing to protect, and this says so far sooner than SPAN.
HINT = regex.compile(
    rf"[<{{%@&\x1b\u20e3{HOLE}\p{{Extended_Pictographic}}\p{{Emoji_Presentation}}\p{{Regional_Indicator}}]|[.:][\w/\[{{]"
)
LETTER = regex.compile(r"\p{L}")
GLUE = regex.compile(r"[/:.,_=|@#x×+\-]{0,3}")  # as in "%d/%d" or "{width}x{height}"

BLOCK_TAGS = regex.compile(
    "address|article|aside|blockquote|body|br|caption|dd|div|dl|dt|figcaption|figure|footer|form|h[1-6]|head"
    "|header|hr|html|li|link|main|meta|nav|ol|option|p|pre|script|section|select|style|summary|table|tbody|td"
    "|tfoot|th|thead|title|tr|ul"
)
VOID_TAGS = ("img", "input", "wbr")


def mask(text: str) -> Masked:
    """Find the links, e-mail addresses, emoji, tags, entities and format placeholders."""
    if not HINT.search(text):
        return Masked(text)
    between: list[str] = []  # the text before each span
    spans: list[Span] = []
    before, end = "", 0
    for match in SPAN.finditer(text):
        before, end = before + text[end : match.start()], match.end()
        if match["entity"] and _is_spelling(match):
            before += html.unescape(match[0])
            continue
        between.append(before)
        spans.append(_classify(match))
        _merge_last(between, spans)
        before = ""
    return Masked(HOLE.join([*between, before + text[end:]]), tuple(spans))


def _is_spelling(match: regex.Match[str]) -> bool:
    """An entity for a letter or an apostrophe in a word, as in `caf&eacute;`, is translated with the word."""
    character = html.unescape(match[0])
    start, end = match.span()
    neighbours = match.string[max(0, start - 1) : start] + match.string[end : end + 1]
    return (character.isalpha() or character in "'’") and bool(LETTER.search(neighbours))


def _classify(match: regex.Match[str]) -> Span:
    text, name = match[0], (match["name"] or "").lower()
    if match["block"] is not None or BLOCK_TAGS.fullmatch(name):
        return Span(text, Kind.BLOCK)
    if match["word"] or match["code"]:
        return Span(text, Kind.WORD)
    if not match["tag"] or name in VOID_TAGS or text.endswith("/>"):
        return Span(text, Kind.SYMBOL)
    return Span(text, Kind.CLOSE if text[1] == "/" else Kind.OPEN, name)


def _merge_last(between: list[str], spans: list[Span]) -> None:
    """Make one span of `<b>{name}</b>`, `<i></i>` or `%d/%d`: there is nothing in them to translate."""
    while len(spans) > 1:
        kinds = [span.kind for span in spans[-3:]]
        if kinds[-2:] == [Kind.WORD, Kind.WORD] and GLUE.fullmatch(between[-1]):
            count, kind = 2, Kind.WORD
        elif kinds[-2:] == [Kind.OPEN, Kind.CLOSE] and spans[-2].name == spans[-1].name and not between[-1]:
            count, kind = 2, Kind.SYMBOL
        elif (
            kinds in ([Kind.OPEN, Kind.WORD, Kind.CLOSE], [Kind.OPEN, Kind.SYMBOL, Kind.CLOSE])
            and spans[-3].name == spans[-1].name
            and not (between[-2] or between[-1])
        ):
            count, kind = 3, kinds[1]
        else:
            return
        inner = Masked(HOLE.join(["", *between[1 - count :], ""]), tuple(spans[-count:]))
        spans[-count:] = [Span(str(inner), kind)]
        del between[1 - count :]

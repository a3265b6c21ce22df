"""Dividing a text into its sentences and what lies between them."""

from collections.abc import Callable
from itertools import accumulate, pairwise

import regex
import sentencex

from crossdec.text.form import LETTER, WIDE
from crossdec.text.numbers import UNIT
from crossdec.text.segment import HOLE, Kind, Segment

Part = Segment | str  # a string is the white space after a sentence
Fits = Callable[[Segment], bool]  # whether the model can take it in one piece

MAX_SPANS = 64  # in one sentence; placing them takes quadratic time
MIN_HALVED = 40  # characters
CLAUSE_ENDS = ",;:–—.!?，、；：。！？"
# Where to cut a sentence that is too long, the best first.
CUTS = [r"\p{Sentence_Terminal}\s|[。！？]", r"[;:,–—]\s|[，、；：]", r"\s", r".(?![\p{M}\u200d])"]

LINE_BREAK = rf"\n\r\v\f\x1c-\x1e\x85\u2028\u2029{Kind.BREAK}"
BREAKS = {False: regex.compile(rf"[{LINE_BREAK}]+"), True: regex.compile(rf"[{LINE_BREAK}\t]+| {{3,}}")}
SPAN_RUN = regex.compile(rf"(?<!\s)\s*+{HOLE}[\s{HOLE}]*+")
ENDS_WIDE = regex.compile(rf"(?r){WIDE}\W*")

# What need not go through the model at a sentence's edges. That includes a word that a colon sets apart.
UNREAD = f"{Kind.SYMBOL}{Kind.OPEN}{Kind.CLOSE}"
LEAD = regex.compile(rf"(?:[\s{UNREAD}\ufeff\u200b]|(?:-++|\d{{1,3}}\)|{Kind.WORD}:)(?=\s))*+")
TRAIL = regex.compile(rf"(?r)(?:(?<=:)\s++{Kind.WORD}\.?)?[\s{UNREAD}\u200b]*+")
QUOTE = regex.compile(r"""["“”„«»「」『』]""")
BRACKET = regex.compile(r"[()（）\[\]]")

INNER_STOP = regex.compile(rf"[^\p{{Sentence_Terminal}}…;།]*+.\W*?[\w{Kind.WORD}]", regex.DOTALL)
# sentencex never splits inside these, and a model would then drop sentences from a long quotation.
IGNORED = regex.compile(
    rf"""["“”„‟‘‚«»‹›「」『』《》〈〉()\[\]{{}}（）{UNREAD}]|(?<!\p{{L}})['’]|['’](?!\p{{L}})"""
)
CLOSER = rf"""["'”’»›)\]}}）」』》〉{Kind.CLOSE}{Kind.SYMBOL}]"""
# What still belongs to a sentence after its full stop.
TAIL = regex.compile(rf"(?:{CLOSER}|[“‘«‹](?!\S)|\s+[»›](?!\S)|\s+[{Kind.CLOSE}{Kind.SYMBOL}])*")
# sentencex ends a sentence at the "M." of "M. Dupont". An "I." is more often the end of "So do I."
INITIAL = regex.compile(r"(?<![\w.])(?!I)\p{Lu}\.$")
GOES_ON = regex.compile(r"\s*[\p{Ll},;:]")  # as in: "Stop!" she said.

NEUTRAL = "\u01c2"  # a letter that sentencex reads as a word, where it would take "x." for an abbreviation
NUMERIC = rf"[\d{NEUTRAL}]"
# "5 p.m. Monday" goes on, and so does "At 5 p.m. Tom left."
ENDING_TIME = (
    r"(?<=\b[ap]\.)(?<!\b\p{Lu}\p{Ll}{1,5} [\d:.]+ ?[ap]\.)m(?!\. (?:\w+day|Eastern|Central|Pacific))"
)
# What sentencex misreads, and is therefore shown as that letter.
MISREAD = [
    rf"{CLOSER}(?=\.\s)",  # no abbreviation ends with a closing mark or a span
    # A unit that is written without a full stop of its own, and abbreviations that may also end a sentence.
    rf"(?<={NUMERIC}\s?)(?!oz|lb|ft)(?:{UNIT}|min|sec|[hs]|°\s?[CF]|-\p{{Lu}})(?=\.\s+[^\s\p{{Ll}}])",
    rf"(?:\bno|\betc|{ENDING_TIME})(?=\.\s+(?:\p{{Lu}}\p{{Ll}}|I\b))",
    # In German and Finnish, sentencex would start no sentence with a number.
    rf"\d(?<=(?:(?:\p{{L}}{{5}}|\d{{3}}|[^\w.\s]|{NEUTRAL})\.|[!?])\W{{0,6}}\s\W{{0,6}}\d)",
]
# These languages write an ordinal with a full stop, as in "am 19. Tag".
DOTTED = frozenset("bs cs da de et fi hr hu is lv nb nn no pl sk sl sr tr".split())  # noqa: SIM905
ARTICLE = r"(?i:[ai]m|vom|zu[mr]|beim|d(?:e[mnrs]|ie|as))"
ORDINAL = rf"(?<=\b{NUMERIC}{{1,3}})\.(?=\s\p{{Ll}})|(?<=\b{ARTICLE} {NUMERIC}{{1,3}})\."


def divide(text: Segment, fits: Fits, *, language: str, split: bool) -> list[Part]:
    """Divide a text at its lines and blocks, and with `split` also at its sentences and cells."""
    parts: list[Part] = []
    for line in text.cut(offset for match in BREAKS[split].finditer(text.shape) for offset in match.span()):
        ends = sentence_ends(line, language) if split else []
        for at, piece in enumerate(_with_gaps(line, ends)):
            parts += [piece.text] if at % 2 else _fitted(piece, fits)
    return parts


def divide_by_length(text: Segment, fits: Fits) -> list[Segment]:
    """Divide a text2text model's input, but only at its spans and where it is too long."""
    if text.spans:
        parts = text.cut(offset for match in SPAN_RUN.finditer(text.text) for offset in match.span())
        return [one for part in parts for one in ([part] if part.spans else divide_by_length(part, fits))]
    if len(text.text.strip()) <= 1 or fits(text):
        return [text]
    left, gap, right = _with_gaps(text, [_middle(text.text)])
    return [*divide_by_length(left, fits), gap, *divide_by_length(right, fits)]


def gap_between(gap: str, source: str, translation: str) -> str:
    """Return the gap after a sentence's translation: Chinese puts no space there, and other scripts one."""
    was_wide, is_wide = (bool(ENDS_WIDE.match(text)) for text in (source, translation))
    if gap not in ("", " ") or was_wide == is_wide:
        return gap
    return "" if is_wide else " "


def halves(sentence: Segment) -> list[Segment]:
    """Split a sentence into clause, gap and clause near its middle, or return [] if it cannot be split."""
    left, gap, right = _with_gaps(sentence, [_middle(sentence.text)])
    is_whole = len(left.partners) + len(right.partners) == len(sentence.partners)
    is_clause = len(sentence.text) >= MIN_HALVED and left.text.endswith(tuple(CLAUSE_ENDS))
    has_words = LETTER.search(left.text) and LETTER.search(right.text)
    return [left, gap, right] if is_whole and is_clause and has_words else []


def sentence_ends(line: Segment, language: str) -> list[int]:
    """Return the offsets at which a sentence ends and another is still to come."""
    if not INNER_STOP.match(line.shape):
        return []
    shown = line.shape.replace(Kind.WORD, NEUTRAL)  # it stays as long as the line
    for pattern in [ORDINAL, *MISREAD] if language in DOTTED else MISREAD:
        shown = regex.sub(pattern, lambda match: NEUTRAL * len(match[0]), shown)
    pieces = list(sentencex.segment(language, IGNORED.sub(" ", shown)))
    ends: list[int] = []
    for piece, offset in zip(pieces[:-1], accumulate(map(len, pieces)), strict=False):
        body = piece.rstrip()
        stop = offset - len(piece) + len(body)
        tail = TAIL.match(line.shape, stop)
        assert tail is not None  # it matches the empty string
        is_quoted = tail.end() > stop and GOES_ON.match(line.shape, tail.end())
        if body and not is_quoted and not INITIAL.search(body[-3:]):
            ends.append(tail.end())
    return ends


def _middle(text: str) -> int:
    """Return where to cut near the middle: after a sentence, or else a clause, a word or a character."""
    low, high = len(text) // 4, len(text) - max(1, len(text) // 4)
    for pattern in CUTS:
        ends = [match.end() for match in regex.finditer(pattern, text, pos=low, endpos=high + 1)]
        if ends := [end for end in ends if end <= high]:
            return len(text[: min(ends, key=lambda end: abs(2 * end - len(text)))].rstrip())
    return len(text) // 2


def _with_gaps(text: Segment, ends: list[int]) -> list[Segment]:
    """Cut the text into sentence, gap, sentence and so on. A gap is the white space after an end."""
    offsets: list[int] = []
    for end, limit in pairwise([*ends, len(text.text)]):
        offsets += [end, limit - len(text.text[end:limit].lstrip())]
    return text.cut(offsets)


def _fitted(text: Segment, fits: Fits) -> list[Part]:
    """Return the sentence between its edges, and in several parts if it is too long."""
    if not LETTER.search(text.text):
        return [text] if text.text else []
    if len(text.spans) <= MAX_SPANS:
        before, sentence, after = _peel(text)
        if len(sentence.text) == 1 or fits(sentence):
            return [part for part in (before, sentence, after) if part.text]
    left, gap, right = _with_gaps(text, [_middle(text.text)])
    return [*_fitted(left, fits), gap.text, *_fitted(right, fits)]


def _peel(text: Segment) -> list[Segment]:
    """Return what comes before a sentence, the sentence and what comes after.

    White space, bullets, emoji and enclosing tags or brackets are safest out of the model's sight. So is a
    quotation mark whose partner is in another sentence.
    """
    shape = text.shape
    lead, trail = LEAD.match(shape), TRAIL.match(shape)
    assert lead is not None and trail is not None  # both match the empty string
    start, end = lead.end(), trail.start()
    for pattern in (QUOTE, BRACKET):
        lone = [match.start() for match in pattern.finditer(shape, start, end)]
        is_enclosed = pattern is BRACKET and lone == [start, end - 1]
        if is_enclosed or lone == [start]:
            start = end - len(shape[start + 1 : end].lstrip())
        if is_enclosed or lone == [end - 1]:
            end = start + len(shape[start : end - 1].rstrip())
    # A pair of tags around some of the words moves with them.
    kept = [text.holes[a] for a, b in text.partners.items() if start <= text.holes[b] < end]
    return text.cut([min([start, *kept]), max([end, *(hole + 1 for hole in kept)])])

"""Taking a text apart into sentences and what lies between them, and putting it together again."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import regex

from crossdec.text.numbers import DIGIT
from crossdec.text.sentences import middle, sentence_ends
from crossdec.text.spans import HOLE, Kind, Masked
from crossdec.text.words import LETTER, WIDE

MAX_SPANS = 64  # in one sentence; placing them takes quadratic time
MIN_HALVED = 40  # characters
CLAUSE_ENDS = ",;:–—.!?，、；：。！？"

LINE_BREAK = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
BREAKS = {False: regex.compile(rf"[{LINE_BREAK}]+"), True: regex.compile(rf"[{LINE_BREAK}\t]+")}
# In these two, \x01 is a span that need not go through the model. Nor need one that a colon sets apart.
LEAD = regex.compile(r"(?:[\s\x01\ufeff\u200b]|(?:[-*+•‣◦▪#>]++|\d{1,3}\)|\ufffc:)(?=\s))*+")
TRAIL = regex.compile(r"(?r)(?:(?<=:)\s++\ufffc\.?)?[\s\x01\u200b]*+")
QUOTE = regex.compile(r"""["“”„«»「」『』]""")
BRACKET = regex.compile(r"[()（）\[\]]")
ENDS_WIDE = regex.compile(rf"(?r){WIDE}\W*")


class Gap(str):
    """The white space after a sentence, which may change with the script."""


class Kept(NamedTuple):
    """Text that has no letters or digits outside its spans, or that lies at a sentence's edge."""

    text: Masked

    def source(self) -> str:
        return self.text.source()


# A Masked is a sentence to translate, if only its numbers, and a string is white space.
Part = Masked | Kept | str


def divide(text: Masked, *, language: str, split: bool, fits: Callable[[Masked], bool]) -> list[Part]:
    """Lines and blocks always stand alone. With `split`, so do sentences and what tabs set apart."""
    breaks = [match.span() for match in BREAKS[split].finditer(text.text)]
    blocks = zip(text.holes(), text.spans, strict=True)
    breaks += [(hole, hole + 1) for hole, span in blocks if span.kind is Kind.BLOCK]
    parts: list[Part] = []
    for line in text.cut(offset for pair in sorted(breaks) for offset in pair) if breaks else [text]:
        ends = sentence_ends(line, language) if split else []
        for index, sentence in enumerate(_cut_out_gaps(line, ends)):
            parts += [Gap(sentence.text)] if index % 2 else _fitted(sentence, fits)
    return parts


def divide_by_length(text: str, fits: Callable[[Masked], bool]) -> list[Part]:
    """For a text2text model: the whole text as it is, unless it is blank or too long."""
    if not text.strip():
        return [text]
    if len(text) == 1 or fits(Masked(text)):
        return [Masked(text)]
    cut = middle(text)
    left, right = text[:cut].rstrip(), text[cut:].lstrip()
    gap = text[len(left) : len(text) - len(right)]
    return [*divide_by_length(left, fits), gap, *divide_by_length(right, fits)]


def gap_between(gap: Gap, source: str, translation: str) -> str:
    """The gap after a sentence's translation: Chinese puts no space there, and other scripts one."""
    was_wide, is_wide = (bool(ENDS_WIDE.match(text)) for text in (source, translation))
    return " " * was_wide if gap in ("", " ") and was_wide != is_wide else gap


def halves(sentence: Masked) -> list[Masked] | None:
    """Clause, gap, clause, if a clause ends near the middle and no pair of tags crosses there."""
    cut = len(sentence.text[: middle(sentence.text)].rstrip())
    if len(sentence.text) < MIN_HALVED or sentence.text[cut - 1] not in CLAUSE_ENDS:
        return None
    left, gap, right = _cut_out_gaps(sentence, [cut])
    is_whole = len(left.partners()) + len(right.partners()) == len(sentence.partners())
    return [left, gap, right] if is_whole and LETTER.search(left.text) and LETTER.search(right.text) else None


def _cut_out_gaps(text: Masked, ends: list[int]) -> list[Masked]:
    """Sentence, gap, sentence, ..."""
    offsets: list[int] = []
    for end, limit in pairwise([*ends, len(text.text)]):
        offsets += [end, limit - len(text.text[end:limit].lstrip())]
    return text.cut(offsets) if offsets else [text]


def _fitted(text: Masked, fits: Callable[[Masked], bool]) -> list[Part]:
    if not LETTER.search(text.text):
        return [text] if DIGIT.search(text.text) else [Kept(text)] if text.text else []
    if len(text.spans) <= MAX_SPANS:
        before, sentence, after = _peel(text)
        if len(sentence.text) == 1 or fits(sentence):
            return [*[Kept(before)] * bool(before.text), sentence, *[Kept(after)] * bool(after.text)]
    left, gap, right = _cut_out_gaps(text, [len(text.text[: middle(text.text)].rstrip())])
    return [*_fitted(left, fits), Gap(gap.text), *_fitted(right, fits)]


def _peel(text: Masked) -> list[Masked]:
    """What comes before a sentence, the sentence and what comes after.

    White space, bullets, emoji and enclosing tags or brackets are safest out of the model's sight. So is a
    quotation mark whose partner is in another sentence.
    """
    marks = text.fill(HOLE if span.kind is Kind.WORD else "\x01" for span in text.spans)
    lead, trail = LEAD.match(marks), TRAIL.match(marks)
    assert lead is not None and trail is not None  # both match the empty string
    start, end = lead.end(), trail.start()
    for pattern in (QUOTE, BRACKET):
        lone = [match.start() for match in pattern.finditer(marks, start, end)]
        if pattern is BRACKET and lone == [start, end - 1]:
            inner = marks[start + 1 : end - 1]
            start, end = end - 1 - len(inner.lstrip()), start + 1 + len(inner.rstrip())
        elif lone == [start]:
            start = end - len(marks[start + 1 : end].lstrip())
        elif lone == [end - 1]:
            end = start + len(marks[start : end - 1].rstrip())
    # A pair of tags around some of the words moves with them.
    holes = text.holes()
    kept = [holes[a] for a, b in text.partners().items() if start <= holes[b] < end]
    return text.cut([min([start, *kept]), max([end, *(hole + 1 for hole in kept)])])

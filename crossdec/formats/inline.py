"""Text with inline markup: where a passage to translate starts and ends, and how its translation goes back.

A format reads its text into a `Segment`, with a span for each piece of markup. A span that has a `reading`
only spells text, as an entity or a wrapped line's break does, and the translator is given that reading.
"""

import re
from bisect import bisect
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import regex

from crossdec.text.segment import RESERVED, Kind, Piece, Segment, Span

MIN_WIDTH = 40  # of a wrapped line
WRAP, ESCAPE = "line wrap", "escape"  # the names of the two kinds of span that are written anew
# A wrapped line in a string is long, stops in mid-sentence and goes on in lower case.
WRAPPED_LINE = re.compile(r"(?<=[^\n]{29}[\w,]) ?\n(?=[a-zà-öø-ÿα-ωа-я])")
# A line that starts with a letter can be nothing but text, in any format.
SAFE_SPACE = regex.compile(r"(?<! ) +(?=\p{L})")
CONTROL = re.compile(r"\r\n|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")
# These three match the text that `_reading` returns.
FILLER = re.compile(rf"[\s{Kind.SYMBOL}{Kind.BREAK}]")
WORDING = re.compile(rf"[^\W_]|{Kind.WORD}")
SEPARATOR = re.compile(r"(?: ?:| [-–—]) (?=\S)")  # between a label and its description

Part = str | slice  # new text, or a stretch of the file
Escape = Callable[[str], str]  # spells text as a format must hold it


@dataclass(frozen=True)
class Provenance:
    """Where a translation came from, and how much it needs a reviewer."""

    origin: str  # "memory" or "model"
    risk: float
    percent: int | None = None  # the similarity of the memory's closest pair, if there is one
    source: str = ""  # of that pair
    target: str = ""

    def __str__(self) -> str:
        match = "no match" if self.percent is None else f"{self.percent}% match"
        return f"{self.origin}, {match}, risk {self.risk:.2f}"

    @classmethod
    def parse(cls, text: str) -> "Provenance | None":
        """Read what `str` writes. Return None for any other text, which may be a person's."""
        found = re.fullmatch(r"(memory|model), (?:no|(\d{1,3})%) match, risk ([01]\.\d\d)", text)
        return cls(found[1], float(found[3]), int(found[2]) if found[2] else None) if found else None


class Passage:
    """A stretch of a file that is translated as a whole. The translator is given its `segment`."""

    def __init__(self, line: int, source: Segment, start: int | None = None) -> None:
        """Give `start`, the passage's position, only if the file holds exactly `str(source)` there."""
        self.line, self.source, self.translation = line, source, source
        self.escape: Escape | None = None  # if set, `Document.edits` writes the translation into `place`
        self.is_written = True  # if not, it is translated only to be compared, and gets no warnings
        self.provenance: Provenance | None = None  # known once it is translated
        self.refusal: tuple[str, str] | None = None  # the kind and message, if its translation is unused
        text = _reading(source)
        self._before, self._core, self._after = source.cut(_trimmed(text, _pairs(source), 0, len(text)))
        core = Segment.of(p if isinstance(p, str) else p.reading or p for p in self._core)
        self.segment = replace(core, context=source.context)
        self.place = slice(start, (start or 0) + len(str(source)))
        self._places = {} if start is None else dict(_places(source, start))

    @property
    def is_changed(self) -> bool:
        return self.translation is not self.source

    def accept(self, translation: Segment) -> None:
        """Take the translation of `segment`, wrapped as the source is."""
        if translation.pieces() == self.segment.pieces():
            return
        # A line break or a control character that the source lacks could end a cue or spoil XML.
        own = set(CONTROL.findall(str(self.segment)))
        core = Segment.of(printable(p, own) if isinstance(p, str) else p for p in translation.pieces())
        core = Segment(core.text.strip(), core.spans)
        if wrap := next((span for span in self._core.spans if span.name == WRAP), None):
            width = max(len(line.strip()) for line in str(self._core).split("\n"))
            core = _wrapped(core, max(width, MIN_WIDTH), wrap)
        self.translation = Segment.of([*self._before, *core, *self._after])

    def spell(self, escape: Escape, part: Segment | None = None) -> list[Part]:
        """Return the translation, or a `part` of it, with its text escaped and its markup as it was.

        A character that the source always escapes, such as `&nbsp;`, is written in the same way.
        """
        escapes = [span for span in self.source.spans if span.name == ESCAPE]
        own = {span.reading: span.text for span in escapes if span.reading not in self.source.text}
        parts: list[Part] = []
        for piece in (part or self.translation).pieces():
            if isinstance(piece, Span):
                parts.append(self._places.get(piece, piece.text))
                continue
            for spelling, characters in groupby(piece, own.get):
                text = "".join(characters)
                parts.append(spelling * len(text) if spelling else escape(text))
        return parts


def split(text: str, found: Iterable[re.Match[str]], piece_for: Callable[[re.Match[str]], Piece]) -> Segment:
    """Return the text with a piece in the place of each match."""
    pieces: list[Piece] = []
    end = 0
    for match in found:
        pieces += [text[end : match.start()], piece_for(match)]
        end = match.end()
    return Segment.of([*pieces, text[end:]])


def unwrapped(text: str, wrap: re.Pattern[str] = WRAPPED_LINE) -> Segment:
    """Return a string without markup as a segment, in which each wrapped line's break reads as a space."""
    return split(text, wrap.finditer(text), lambda found: Span(found[0], Kind.SYMBOL, WRAP, " "))


def printable(text: str, kept: Container[str] = ("\n", "\t")) -> str:
    """Return the text with a space for each control character that is not `kept`. PO and XML hold few."""
    return CONTROL.sub(lambda found: found[0] if found[0] in kept else " ", text)


def paired(segment: Segment) -> Segment:
    """Return the segment with a symbol in the place of each tag that has no partner."""
    lone = {span for span in segment.spans if span.is_tag and span not in segment.partners}
    return Segment(segment.text, tuple(Span(s.text, Kind.SYMBOL) if s in lone else s for s in segment.spans))


def words_of(pieces: Iterable[Piece]) -> str:
    """Return the text without its markup and its outer white space."""
    return RESERVED.sub("", _reading(Segment.of(pieces))).strip()


def passages(page: Segment, start: int) -> Iterator[tuple[int, Segment]]:
    """Yield each passage of a page's text with its position in the file, where the text is at `start`.

    A passage ends at a break, and at a tag whose partner is missing or lies beyond a break.
    """
    text, pairs = _reading(page), _pairs(page)
    marks = [at for span, at in page.holes.items() if span.is_tag or span.kind is Kind.BREAK]
    breaks = [at for at in marks if at not in pairs]
    ends = [at for at in marks if at not in pairs or bisect(breaks, at) != bisect(breaks, pairs[at])]
    waiting = [(left + 1, right) for left, right in zip([-1, *ends], [*ends, len(text)], strict=True)]
    found: list[tuple[int, int]] = []
    while waiting:
        left, right = _trimmed(text, pairs, *waiting.pop())
        if parts := _label_apart(text, pairs, left, right) or _menu_items(text, pairs, left, right):
            waiting += parts
        elif left < right:
            found.append((left, right))
    for i, part in enumerate(page.cut(offset for pair in sorted(found) for offset in pair)):
        if i % 2:
            yield start, part
        start += len(str(part))


def _reading(segment: Segment) -> str:
    """Return the text with each span's reading in its hole, or else the character of its kind."""
    return segment.fill(span.reading or span.kind for span in segment.spans)


def _places(segment: Segment, start: int) -> Iterator[tuple[Span, slice]]:
    """Yield where the file has each span of a segment that it spells from `start` on."""
    for span, hole in segment.holes.items():
        yield span, slice(start + hole, start + hole + len(span.text))
        start += len(span.text) - 1


def _pairs(segment: Segment) -> dict[int, int]:
    """Map the offset of each tag to its partner's."""
    return {segment.holes[tag]: segment.holes[partner] for tag, partner in segment.partners.items()}


def _trimmed(text: str, pairs: dict[int, int], start: int, stop: int) -> tuple[int, int]:
    """Narrow a stretch to its words: inside white space, symbols, enclosing tags and tags without words."""
    while start < stop:
        last = stop - 1
        if FILLER.match(text, start):
            start += 1
        elif FILLER.match(text, last):
            stop -= 1
        elif pairs.get(start) == last:
            start, stop = start + 1, last
        elif start in pairs and not WORDING.search(text, start, pairs[start]):
            start = pairs[start] + 1
        elif last in pairs and not WORDING.search(text, pairs[last], last):
            stop = pairs[last]
        else:
            break
    return start, stop


def _label_apart(text: str, pairs: dict[int, int], start: int, stop: int) -> list[tuple[int, int]]:
    """Cut `<b>Label</b> - its description` in two, and so `<b>Label:</b> its description`."""
    if start == stop or text[start] not in (Kind.OPEN, Kind.WORD):
        return []
    end = pairs.get(start, start) + 1
    separator = SEPARATOR.match(text, end, stop)
    # A dash that comes again sets off an aside.
    if separator and (":" in separator[0] or separator[0] not in text[separator.end() : stop]):
        return [(start, end), (separator.end(), stop)]
    return [(start, end), (end, stop)] if text[start:end].rstrip(Kind.CLOSE).endswith(":") else []


def _menu_items(text: str, pairs: dict[int, int], start: int, stop: int) -> list[tuple[int, int]]:
    """Cut up `<a>Home</a> | <a>About</a>`, which has no word outside its tags and starts anew in each."""
    items: list[tuple[int, int]] = []
    while start < stop:
        end = pairs.get(start, start) + 1
        goes_on = items and text[start:end].lstrip(f" {Kind.OPEN}{Kind.SYMBOL}")[:1].islower()
        if goes_on or text[start].isalpha():
            return []
        if start in pairs:
            items.append((start, end))
        start = end
    return items if len(items) > 1 else []


def _wrapped(segment: Segment, width: int, wrap: Span) -> Segment:
    """Put `wrap` for a space wherever a line would grow wider than `width`, except inside a pair of tags."""
    depths = list(accumulate((kind == Kind.OPEN) - (kind == Kind.CLOSE) for kind in segment.shape))
    spaces = [space.start() for space in SAFE_SPACE.finditer(segment.text) if not depths[space.start()]]
    pieces: list[Piece] = []
    column = 0
    for word in segment.cut(spaces):
        if column and column + len(str(word).partition("\n")[0]) > width:
            pieces.append(wrap)
            word, column = Segment(word.text.lstrip(" "), word.spans), 0
        pieces += word
        _, newline, last_line = str(word).rpartition("\n")
        column = len(last_line) if newline else column + len(last_line)
    return Segment.of(pieces)

"""A segment: text with holes, and the spans that fill them.

It is what a file format gives to the translator and gets back, and what the translator works on. The text is
for the model to translate. A span comes out as it went in, wherever the translation has put its hole.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import groupby, islice, pairwise
from typing import NamedTuple

HOLE = "\ufffc"  # Unicode's object replacement character


class Kind(StrEnum):
    """What a span is to the sentence around it. The value is the character that it has in `Segment.shape`."""

    WORD = "\ufdd0"  # has a part in the grammar: a variable, a link, inline code, a glossary term
    LITERAL = "\ufdd1"  # a word that the model reads as it is and must write again: a number, a code
    SYMBOL = "\ufdd2"  # stands among the words: an emoji, an image, a comment
    OPEN = "\ufdd3"  # a tag before some words
    CLOSE = "\ufdd4"  # a tag after them
    BREAK = "\ufdd5"  # markup that no sentence crosses


RESERVED = re.compile(f"([{HOLE}{''.join(Kind)}])")


@dataclass(frozen=True, eq=False)
class Span:
    """A part of a text that is not translated. A span is equal only to itself, so it can be a key."""

    text: str  # as the source has it
    kind: Kind
    name: str = ""  # an OPEN and a CLOSE of the same name are a pair
    reading: str = ""  # what the model may read in its place, such as "&" for "&amp;"
    output: "tuple[Piece, ...]" = ()  # what takes its place at the end. Without any, the span itself stays.

    @property
    def is_word(self) -> bool:
        return self.kind in (Kind.WORD, Kind.LITERAL)

    @property
    def is_tag(self) -> bool:
        return self.kind in (Kind.OPEN, Kind.CLOSE)

    @property
    def written(self) -> str:
        """The text that comes out for it. That of a glossary term or a number differs from the source's."""
        return "".join(p if isinstance(p, str) else p.text for p in outputs([self]))


Piece = str | Span


class Found(NamedTuple):
    """A stretch of a segment's text that is to become a span. By default it comes out as it is."""

    start: int
    end: int
    kind: Kind
    name: str = ""
    reading: str = ""
    output: str = ""


@dataclass(frozen=True)
class Segment:
    """Text with a HOLE for each of its spans. `str(segment)` is the text with its holes filled."""

    text: str = ""
    spans: tuple[Span, ...] = ()
    context: str = ""  # tells equal texts apart in a translation memory, as gettext's `msgctxt` does

    @staticmethod
    def of(pieces: Iterable[Piece]) -> "Segment":
        """Make a segment of these strings and spans. A character that looks like a hole gets a span."""
        texts, spans = [], []
        for piece in pieces:
            if isinstance(piece, Span):
                texts.append(HOLE)
                spans.append(piece)
            else:
                texts.append(RESERVED.sub(HOLE, piece))
                spans += [Span(found, Kind.SYMBOL, output=(found,)) for found in RESERVED.findall(piece)]
        return Segment("".join(texts), tuple(spans))

    def __iter__(self) -> Iterator[Piece]:
        """Yield the strings and the spans, in order. No string is empty."""
        for text, span in zip(self.text.split(HOLE), [*self.spans, None], strict=True):
            yield from filter(None, [text, span])

    def __str__(self) -> str:
        return self.fill(span.text for span in self.spans) if self.spans else self.text

    def pieces(self) -> list[Piece]:
        """Return the strings and spans that come out, with each span replaced by its `output`."""
        pieces: list[Piece] = []
        for is_text, group in groupby(outputs(self), key=lambda piece: isinstance(piece, str)):
            run = list(group)
            pieces += ["".join(map(str, run))] if is_text else run
        return pieces

    def fill(self, texts: Iterable[str]) -> str:
        """Return the text with one of `texts` in each hole."""
        first, *rest = self.text.split(HOLE)
        return first + "".join(text + after for text, after in zip(texts, rest, strict=True))

    @cached_property
    def shape(self) -> str:
        """The text with its span's kind in each hole, for patterns that must tell the kinds apart."""
        return self.fill(span.kind for span in self.spans)

    @cached_property
    def holes(self) -> dict[Span, int]:
        """The offset of each span's hole."""
        return dict(zip(self.spans, (hole.start() for hole in re.finditer(HOLE, self.text)), strict=True))

    @cached_property
    def partners(self) -> dict[Span, Span]:
        """For each tag that is opened and closed here, the other tag of its pair."""
        partners: dict[Span, Span] = {}
        unclosed: list[Span] = []
        names: Counter[str] = Counter()  # of the unclosed tags
        for span in self.spans:
            if span.kind is Kind.OPEN:
                unclosed.append(span)
                names[span.name] += 1
            elif span.kind is Kind.CLOSE and names[span.name]:
                while (opening := unclosed.pop()).name != span.name:
                    names[opening.name] -= 1
                names[span.name] -= 1
                partners[opening], partners[span] = span, opening
        return partners

    def cut(self, offsets: Iterable[int]) -> list["Segment"]:
        """Return the parts before, between and after these offsets."""
        spans = iter(self.spans)
        texts = [self.text[start:end] for start, end in pairwise([0, *offsets, len(self.text)])]
        return [Segment(text, tuple(islice(spans, text.count(HOLE)))) for text in texts]

    def hide(self, found: Iterable[Found]) -> "Segment":
        """Return the segment with a span for each stretch, which takes in any spans that it covers.

        Of two that overlap, the earlier wins, and then the longer. None may part a tag from its partner.
        """
        chosen: list[Found] = []
        for one in sorted(found, key=lambda one: (one.start, -one.end)):
            if one.end > one.start >= (chosen[-1].end if chosen else 0):
                chosen.append(one)
        if not chosen:
            return self
        parts = self.cut(offset for one in chosen for offset in (one.start, one.end))
        for at, one in zip(range(1, len(parts), 2), chosen, strict=True):
            part = parts[at]
            if all(self.partners.get(span, span) in part.holes for span in part.spans):
                output = (one.output,) if one.output else tuple(part)
                parts[at] = Segment(HOLE, (Span(str(part), one.kind, one.name, one.reading, output),))
        return Segment("".join(part.text for part in parts), tuple(s for part in parts for s in part.spans))


def outputs(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Yield the pieces, with each span replaced by its `output` if it has one."""
    for piece in pieces:
        yield from outputs(piece.output) if isinstance(piece, Span) and piece.output else [piece]

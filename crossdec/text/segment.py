"""A segment: text with holes, and the spans that fill them.

It is what a file format gives to the translator and gets back, and what the translator works on. The text is
for the model to translate. A span comes out as it went in, wherever the translation has put its hole.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import islice, pairwise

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


Piece = str | Span


@dataclass(frozen=True)
class Segment:
    """Text with a HOLE for each of its spans. `str(segment)` is the text with its holes filled."""

    text: str = ""
    spans: tuple[Span, ...] = ()

    @staticmethod
    def of(pieces: Iterable[Piece]) -> "Segment":
        """The segment of these strings and spans. A character that could be taken for a hole gets a span."""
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
        """The strings and the spans, in order. No string is empty."""
        for text, span in zip(self.text.split(HOLE), [*self.spans, None], strict=True):
            yield from filter(None, [text, span])

    def __str__(self) -> str:
        return self.fill(span.text for span in self.spans)

    def pieces(self) -> list[Piece]:
        """The strings and spans that come out, once each span has given way to its `output`."""
        pieces: list[Piece] = []
        waiting = list(self)[::-1]
        while waiting:
            piece = waiting.pop()
            if isinstance(piece, Span) and piece.output:
                waiting += reversed(piece.output)
            elif isinstance(piece, str) and pieces and isinstance(last := pieces[-1], str):
                pieces[-1] = last + piece
            else:
                pieces.append(piece)
        return pieces

    def fill(self, texts: Iterable[str]) -> str:
        """The text with one of `texts` in each hole."""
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
        for span in self.spans:
            if span.kind is Kind.OPEN:
                unclosed.append(span)
            elif span.kind is Kind.CLOSE and any(opening.name == span.name for opening in unclosed):
                while (opening := unclosed.pop()).name != span.name:
                    pass
                partners[opening], partners[span] = span, opening
        return partners

    def cut(self, offsets: Iterable[int]) -> list["Segment"]:
        """The parts before, between and after these offsets."""
        spans = iter(self.spans)
        texts = [self.text[start:end] for start, end in pairwise([0, *offsets, len(self.text)])]
        return [Segment(text, tuple(islice(spans, text.count(HOLE)))) for text in texts]

"""Protected spans: the parts of a text that must come out as they went in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice, pairwise

HOLE = "\ufffc"  # Unicode's object replacement character. One in the user's text is itself a span.


class Kind(Enum):
    WORD = auto()  # has a part in the grammar: a link, a format placeholder, a glossary term
    LITERAL = auto()  # a word that the model reads as it is and must write again: a number, a code
    SYMBOL = auto()  # stands among the words: an emoji, an entity, an image
    OPEN = auto()
    CLOSE = auto()
    BLOCK = auto()  # markup that no sentence crosses


@dataclass(frozen=True)
class Span:
    text: str
    kind: Kind
    name: str = ""  # a tag's
    term: str = ""  # the source words that it replaces, as a glossary entry or a respelled number does
    stand_in: str = ""  # what the model should read in its place, such as "&" for "&amp;"

    @property
    def source(self) -> str:
        return self.term or self.text

    @property
    def is_word(self) -> bool:
        return self.kind in (Kind.WORD, Kind.LITERAL)

    @property
    def is_term(self) -> bool:
        """Whether it is a glossary's entry."""
        return bool(self.term) and not self.name

    @property
    def is_tag(self) -> bool:
        return self.kind in (Kind.OPEN, Kind.CLOSE)


@dataclass(frozen=True)
class Masked:
    """Text with a HOLE for each of its spans. `source()` is exactly the text that it was made from."""

    text: str
    spans: tuple[Span, ...] = ()

    def __str__(self) -> str:
        return self.fill(span.text for span in self.spans)

    def source(self) -> str:
        return self.fill(span.source for span in self.spans)

    def fill(self, texts: Iterable[str]) -> str:
        if not self.spans:
            return self.text
        first, *rest = self.text.split(HOLE)
        return first + "".join(text + after for text, after in zip(texts, rest, strict=True))

    def holes(self) -> list[int]:
        return [match.start() for match in re.finditer(HOLE, self.text)] if self.spans else []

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
        return Masked.join(pieces)

    @staticmethod
    def join(pieces: list["Masked"]) -> "Masked":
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

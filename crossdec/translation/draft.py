"""Reading what the model wrote: its own words, and the spans that came back."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from crossdec.text.form import without_stop
from crossdec.text.literals import find_literal, find_rescaled, mended
from crossdec.text.numbers import Languages, without_spelled
from crossdec.text.spans import HOLE, Kind
from crossdec.text.words import atoms
from crossdec.translation.prompt import Prompt

Item = str | int  # a piece of text, or the index of a span

# A model can write any byte, and a line break would shift every later line. No-break spaces are spelling.
BLANK = re.compile(r"(?:[^\S\xa0\u202f]|[\0-\x1f\x7f-\x9f])+")
TAKEN = "\0"
SIGNS = {"&": re.compile("&"), '"': re.compile(r'["“”„]|«\s?|\s?»')}  # what a model may write for an entity


@dataclass
class Draft:
    items: list[Item]
    written: dict[int, str] = field(
        default_factory=dict
    )  # the literals, in the model's form if that was right
    rescaled: list[int] = field(
        default_factory=list
    )  # those among them that went from millions to 万 or back

    @property
    def text(self) -> str:
        """The model's own words."""
        return "".join(item if isinstance(item, str) else " " for item in self.items)


def items_of(text: str, indices: Iterable[int]) -> list[Item]:
    """The text's words, spaces and punctuation, with the next of `indices` for each HOLE."""
    first, *rest = text.split(HOLE)
    items: list[Item] = [*atoms(first)]
    for index, after in zip(indices, rest, strict=True):
        items += [index, *atoms(after)]
    return items


def tidy(text: str) -> str:
    return BLANK.sub(" ", text).strip()


def read_draft(prompt: Prompt, text: str, placeholders: list[int], languages: Languages) -> Draft:
    """`text` has a HOLE for each of `placeholders`. A mark that was written twice keeps its first place."""
    text = tidy(without_stop(text) if prompt.stop else text)
    if not prompt.sentence.spans:  # nothing will go between its words
        return Draft([tidy(text.replace(HOLE, "")) if placeholders else text])
    reader = _Reader(prompt, text, languages)
    reader.take_literals(respell=False)
    reader.take_marks(placeholders)
    reader.mend()
    return reader.draft()


class _Reader:
    def __init__(self, prompt: Prompt, text: str, languages: Languages) -> None:
        self.prompt, self.spans, self.languages = prompt, prompt.sentence.spans, languages
        self.rest = text  # with TAKEN over what has been accounted for
        self.places: list[tuple[int, int, int | None]] = []  # None: to be dropped
        self.written: dict[int, str] = {}
        self.rescaled: list[int] = []

    def take(self, start: int, end: int, index: int | None, written: str = "") -> None:
        if written and index is not None:
            self.written[index] = written
        self.places.append((start, end, index))
        self.rest = self.rest[:start] + TAKEN * (end - start) + self.rest[end:]

    def waiting(self) -> list[int]:
        """The literals that the model read as they are, and that have not been found. The longest first."""
        literals = [index for index, span in enumerate(self.spans) if span.kind is Kind.LITERAL]
        left = [index for index in literals if index not in self.prompt.marks and index not in self.written]
        return sorted(left, key=lambda index: -len(self.spans[index].source))

    def take_literals(self, *, respell: bool) -> None:
        for index in self.waiting():
            for start, end, written in find_literal(self.spans[index], self.rest, self.languages):
                if respell or written == self.rest[start:end]:
                    self.take(start, end, index, written)
                    break

    def take_marks(self, placeholders: list[int]) -> None:
        indices = {mark: index for index, mark in self.prompt.marks.items()}
        for hole, placeholder in zip(re.finditer(HOLE, self.rest), placeholders, strict=True):
            self.take(*hole.span(), indices.pop(placeholder, None))
        for index, span in enumerate(self.spans):
            if span.stand_in in SIGNS and (place := SIGNS[span.stand_in].search(self.rest)):
                self.take(*place.span(), index)
        for index, mark in self.prompt.marks.items():
            if isinstance(mark, str):
                pattern = rf"(?<![a-zA-Z\d])(?<!\d[.,]){mark}(?![a-zA-Z\d]|[.,]\d)"
                for place in re.finditer(pattern, self.rest):
                    self.take(*place.span(), index if indices.pop(mark, None) is not None else None)

    def mend(self) -> None:
        """Save a second search where it is plain what became of a number."""
        after = self.prompt.sentence.text.split(HOLE)[1:]
        for index in self.waiting():
            if place := find_rescaled(self.spans[index], after[index], self.rest, self.languages):
                self.take(*place, index, self.rest[slice(*place)])
                self.rescaled.append(index)
        self.take_literals(respell=True)
        if len(waiting := self.waiting()) == 1:
            rest = without_spelled(self.rest, self.prompt.sentence.text, self.languages)
            if found := mended(self.spans[waiting[0]], rest, self.languages):
                self.take(found[0], found[1], waiting[0], found[2])

    def draft(self) -> Draft:
        items: list[Item] = []
        free = 0
        for start, end, index in sorted(self.places, key=lambda place: place[0]):
            items += [*atoms(self.rest[free:start]), *([] if index is None else [index])]
            free = end
        return Draft(items + list(atoms(self.rest[free:])), self.written, self.rescaled)

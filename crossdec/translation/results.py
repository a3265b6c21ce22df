"""The records that a `Translator` returns. Users' pickles of them name this module."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from crossdec.text.segment import Piece, Segment, outputs

Link = list[int]  # source_start, source_end, target_start, target_end, in characters


class Record:
    """A result whose fields can also be read by name, as in the JSON that the command prints."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True)
class TranslationWarning(Record):
    """Something that a check found and no retry could mend."""

    kind: str
    message: str


@dataclass(frozen=True)
class Match(Record):
    """The pair of a translation memory whose source is closest to a text."""

    source: str
    target: str
    similarity: float  # from 0 to 1, which only an identical source has


@dataclass(frozen=True)
class Translation(Record):
    """The translation of a text."""

    text: str
    score: float = 0.0  # log-probability per token
    alignment: list[Link] = field(default_factory=list)
    warnings: list[TranslationWarning] = field(default_factory=list)
    origin: str = "model"  # or "memory" for a stored translation
    match: Match | None = None  # None if nothing in the memory is like the text
    risk: float = 0.0  # from 0 to 1: how much it needs a reviewer


@dataclass(frozen=True)
class SegmentTranslation(Translation):
    """The translation of a `Segment`. It has each of the source's spans once, and their pairs still nest."""

    segment: Segment = field(default_factory=Segment)


def translation_of(pieces: Iterable[Piece], **fields: Any) -> SegmentTranslation:
    """Return the translation that these pieces make, with each span replaced by its output."""
    segment = Segment.of(outputs(pieces))
    return SegmentTranslation(str(segment), segment=segment, **fields)


def closest(parts: Iterable[Translation]) -> Match | None:
    """Return the closest of their matches."""
    return max((part.match for part in parts if part.match), key=lambda one: one.similarity, default=None)

"""What a `Translator` returns."""

from dataclasses import dataclass, field
from typing import Any

from crossdec.text.segment import Segment

Link = list[int]  # source_start, source_end, target_start, target_end, in characters


class Record:
    """Its fields can also be read by name, as in the JSON that the command prints."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True)
class TranslationWarning(Record):
    """Something that a check found and no retry could mend."""

    kind: str
    message: str


@dataclass(frozen=True)
class Translation(Record):
    text: str
    score: float = 0.0  # log-probability per token
    alignment: list[Link] = field(default_factory=list)
    warnings: list[TranslationWarning] = field(default_factory=list)


@dataclass(frozen=True)
class SegmentTranslation(Translation):
    """The translation of a `Segment`, with each of its spans once."""

    segment: Segment = field(default_factory=Segment)


def joined(sources: list[str], parts: list[Translation | str]) -> Translation:
    """The translation of the sources end to end. A string among `parts` is text that was only kept."""
    texts: list[str] = []
    links: list[Link] = []
    read = written = 0
    for source, part in zip(sources, parts, strict=True):
        if not isinstance(part, str):
            links += [[a + read, b + read, c + written, d + written] for a, b, c, d in part.alignment]
        texts.append(part if isinstance(part, str) else part.text)
        read, written = read + len(source), written + len(texts[-1])
    translated = [part for part in parts if not isinstance(part, str)]
    scores = [part.score for part in translated if part.score]
    warnings = [warning for part in translated for warning in part.warnings]
    return Translation("".join(texts), sum(scores) / max(1, len(scores)), links, warnings)

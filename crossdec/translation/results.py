"""What a `Translator` returns."""

from dataclasses import dataclass, field
from typing import Any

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

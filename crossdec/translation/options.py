"""The options of a `Translator` and of one call to it. Each is also a flag of the commands."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from crossdec.engines import EngineOptions
from crossdec.errors import InputError
from crossdec.system.options import LanguageOptions, OptionSet, Several, Whole, option, switch, text

DEFAULT_BEAMS = 4
MAX_BEAMS = 256


def terms(value: Any) -> Mapping[str, str] | str:
    """Parses a glossary, which is a mapping or the name of a corpus."""
    return value if isinstance(value, Mapping) else text(value)


def pattern(value: Any) -> re.Pattern[str]:
    """Parses a regular expression."""
    try:
        return re.compile(value)
    except (re.error, TypeError) as error:
        raise InputError(f"takes regular expressions, and {value!r} is none: {error}") from None


class AnyNumber(Several):
    """Parses one value, or any collection of them, into a list that may be empty."""

    def __call__(self, value: Any) -> list[Any]:
        is_collection = isinstance(value, Iterable) and not isinstance(value, str)
        return [self.parse(each) for each in (value if is_collection else [value])]


@dataclass(frozen=True, kw_only=True)
class TranslatorOptions(EngineOptions, LanguageOptions):
    """The keywords of `Translator`."""

    glossary: Mapping[str, str] | str | None = option(
        None, terms, "terms and their translations, read as a corpus", metavar="FILE", once=True
    )
    memory: list[str] | None = option(
        None,
        AnyNumber(text),
        "reviewed translations to reuse and to follow; may be repeated",
        metavar="CORPUS",
    )
    protect: list[re.Pattern[str]] | None = option(
        None, AnyNumber(pattern), "keep what this matches as it is; may be repeated", metavar="REGEX"
    )


@dataclass(frozen=True, kw_only=True)
class SearchOptions(OptionSet):
    """The keywords of a `Translator`'s methods. Without `beams` there are enough for `n_best`."""

    beams: int = option(None, Whole(1, MAX_BEAMS), f"beam width; 1 is greedy (default: {DEFAULT_BEAMS})")
    n_best: int = option(
        None, Whole(1, MAX_BEAMS), "print each line's N best translations and their scores, as JSON Lines"
    )
    split: bool = option(True, switch, "translate each line whole, not by sentence")
    align: bool = False  # whether to find the word alignment; the commands decide that themselves
    record: list[Any] | None = None  # receives each `Attempt` that is used, for `explain`

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "n_best", self.n_best or 1)
        object.__setattr__(self, "beams", self.beams or max(DEFAULT_BEAMS, self.n_best))
        if self.n_best > self.beams:
            raise InputError(
                f"The {self.n_best} best translations need at least {self.n_best} beams, not {self.beams}; "
                "raise `beams`."
            )

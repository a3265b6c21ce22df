"""Options that are declared once, as the fields of a frozen dataclass.

    @dataclass(frozen=True, kw_only=True)
    class Search(OptionSet):
        beams: int = option(4, Whole(1, 256), "beam width; 1 is greedy")

gives the keyword `Search(beams=2)`, the flag `--beams N` with its help, and the same check for both.
Only the standard library is imported, so that `--help` answers at once.
"""

import argparse
import difflib
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

from crossdec.errors import InputError, InputTypeError

# A parser turns a flag's text or a keyword's value into the option's value, and must accept its own result.
# Its error lacks the option's name, as in "must be a number, not 'x'". It may have a `metavar` for the help.
Parser = Callable[[Any], Any]
REQUIRED: Any = MISSING
SWITCHES: dict[Any, Any] = {False: "store_true", True: "store_false", None: argparse.BooleanOptionalAction}


@dataclass(frozen=True)
class Option:
    """One option's declaration."""

    default: Any
    parse: Parser
    help: str  # the default is added to it, unless that is None or the option is a switch
    flag: str | None = None  # by default the field's name; a word without dashes is a positional argument
    metavar: str | None = None
    group: str | None = None  # a heading in the help, for this option and those that follow
    once: bool = False  # refuse a second flag, where argparse would drop the first
    needs: Mapping[str, str] = field(default_factory=dict)  # other options that must be given, and why
    excludes: Mapping[str, str] = field(default_factory=dict)  # other options that must not be, and why
    stored: bool = True  # False if it says only where or how the work is done, and not what comes of it
    tags: Collection[str] = ()  # whatever else a command wants to know about its options

    def parse_keyword(self, name: str, value: Any) -> Any:
        """Return a keyword's parsed value, or raise the parser's error with the option's name before it."""
        if value is None and self.default is not REQUIRED and not isinstance(self.parse, OrOff):
            return self.default
        try:
            return self.parse(value)
        except (InputError, InputTypeError) as error:
            raise type(error)(f"`{name}` {error}.") from None

    def add_flag(self, parser: argparse.ArgumentParser, name: str) -> None:
        """Add the flag or the positional argument that stores this option as `name`."""
        flag = self.flag or ("--no-" if self.default is True else "--") + name.replace("_", "-")
        metavar = self.metavar or getattr(self.parse, "metavar", None) or name.upper()
        add = partial(parser.add_argument, action=ParseFlag, option=self, metavar=metavar, help=self.help)
        if self.parse is switch:
            parser.add_argument(flag, dest=name, action=SWITCHES[self.default], help=self.help)
        elif not flag.startswith("-"):
            add(name, nargs="+" if isinstance(self.parse, Several) else None)
        elif self.default is REQUIRED:
            add(flag, dest=name, required=True)
        else:
            shown = "" if self.default is None else " (default: %(default)s)"
            add(flag, dest=name, default=self.default, help=self.help + shown)


def option(default: Any, parse: Parser, help: str, **details: Any) -> Any:
    """Return a field for an `OptionSet`. The arguments are those of `Option`."""
    return field(default=default, metadata={"option": Option(default, parse, help, **details)})


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    """Options whose values are parsed and checked when the set is made. None stands for the default.

    A set may inherit from several others. A subclass adds checks of its own in `__post_init__`.
    """

    def __post_init__(self) -> None:
        declared = self.declared()
        for name, each in declared.items():
            object.__setattr__(self, name, each.parse_keyword(name, getattr(self, name)))
        for name in filter(self.is_given, declared):
            for other, reason in declared[name].needs.items():
                if not self.is_given(other):
                    raise InputError(f"`{name}` needs `{other}`: {reason}.")
            for other, reason in declared[name].excludes.items():
                if getattr(self, name) and getattr(self, other):
                    raise InputError(f"`{name}` and `{other}` do not go together: {reason}.")

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """Return the declarations by name. A plain dataclass field is no option."""
        return {each.name: each.metadata["option"] for each in fields(cls) if "option" in each.metadata}

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Make the set from a function's keywords, and suggest a name in place of a misspelt one."""
        names = [each.name for each in fields(cls)]
        for name in keywords.keys() - names:
            close = difflib.get_close_matches(name, names, 1)
            ending = f"; did you mean `{close[0]}`?" if close else "."
            raise InputTypeError(f"There is no option {name}{ending}")
        return cls(**keywords)

    @classmethod
    def from_flags(cls, args: argparse.Namespace) -> Self:
        """Make the set from those of its flags that the command has."""
        return cls(**{name: getattr(args, name) for name in cls.declared() if name in args})

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser, *, skip: Collection[str] = ()) -> None:
        """Add a flag for each option but those in `skip`."""
        section: Any = parser
        for name, each in cls.declared().items():
            if each.group:
                section = parser.add_argument_group(each.group)
            if name not in skip:
                each.add_flag(section, name)

    def is_given(self, name: str) -> bool:
        """Whether the option differs from its default."""
        return getattr(self, name) != self.declared()[name].default

    def keywords(self, tag: str | None = None) -> dict[str, Any]:
        """Return the values by name, of all options or of those with this tag."""
        names = [name for name, each in self.declared().items() if tag is None or tag in each.tags]
        return {name: getattr(self, name) for name in names}


class ParseFlag(argparse.Action):
    """Stores a flag's parsed value, and reports a bad one as a mistake on the command line."""

    def __init__(self, option: Option, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.option = option

    def __call__(self, parser: argparse.ArgumentParser, args: Any, given: Any, flag: Any = None) -> None:
        earlier = getattr(args, self.dest)
        try:
            value = self.option.parse(given)
        except (InputError, InputTypeError) as error:
            parser.error(f"{flag or self.metavar} {error}")
        if earlier is not self.default and isinstance(self.option.parse, Several):
            value = earlier + value
        elif self.option.once and earlier not in (self.default, value):
            parser.error(f"{flag} takes one {str(self.metavar).lower()}, but was given twice")
        setattr(args, self.dest, value)


def switch(value: Any) -> bool:
    """Parse True or False. The flag is `--NAME`, `--no-NAME` or both, as the default allows."""
    if not isinstance(value, bool):
        raise InputTypeError(f"must be True or False, not {value!r}")
    return value


def text(value: Any) -> str:
    """Parse a name or a path that is not empty."""
    if not isinstance(value, str | os.PathLike):
        raise InputTypeError(f"must be a name or a path, not {type(value).__name__}")
    if not os.fspath(value):
        raise InputError("is empty; give it a value or leave it out")
    return os.fspath(value)


def path(value: Any) -> Path:
    """Parse a path, in which `~` is the home folder."""
    return Path(text(value)).expanduser()


def items(value: Any) -> list[Any]:
    """Parse a list, or text with commas between its items."""
    if not isinstance(value, Iterable):
        raise InputTypeError(f"must be a list, not {value!r}")
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else list(value)


@dataclass(frozen=True)
class Number:
    """Parses a number from `low` to `high`, or one strictly `above` or `below` a bound."""

    low: float = -math.inf
    high: float = math.inf
    above: float | None = None
    below: float | None = None
    metavar: str = "X"
    whole: ClassVar[bool] = False

    def __call__(self, value: Any) -> Any:
        accepted, wanted = (Integral, "a whole number") if self.whole else (Real, "a number")
        convert: Any = int if self.whole else float
        if isinstance(value, bool) or not isinstance(value, str | accepted):
            raise InputTypeError(f"must be {wanted}, not {value!r}")
        try:
            number = convert(value)
        except (ValueError, OverflowError):
            raise InputError(f"must be {wanted}, not {value!r}") from None
        too_low = self.above is not None and number <= self.above
        too_high = self.below is not None and number >= self.below
        if too_low or too_high or not self.low <= number <= self.high:
            bounds = {"at least": self.low, "above": self.above, "at most": self.high, "below": self.below}
            limits = [f"{words} {n:,}" for words, n in bounds.items() if n is not None and math.isfinite(n)]
            raise InputError(f"must be {' and '.join(limits)}, not {value}")
        return number


@dataclass(frozen=True)
class Whole(Number):
    """Parses a whole number from `low` to `high`."""

    metavar: str = "N"
    whole = True


class Choice:
    """Parses one of the given words."""

    def __init__(self, *words: str) -> None:
        self.words = words
        self.metavar = "{" + ",".join(words) + "}"

    def __call__(self, value: Any) -> str:
        word = str(value).removeprefix("torch.")  # so that a torch.dtype stands for its name
        if word not in self.words:
            raise InputError(f"must be one of {', '.join(self.words)}, not {value}")
        return word


@dataclass(frozen=True)
class Several:
    """Parses one value or a list of them into a list. The flag may be repeated."""

    parse: Parser
    metavar: str | None = None

    def __call__(self, value: Any) -> list[Any]:
        values = value if isinstance(value, list | tuple) else [value]
        if not values:
            raise InputError("is an empty list; name at least one")
        return [self.parse(each) for each in values]


@dataclass(frozen=True)
class OrOff:
    """Parses the word `off` to the value `off`, and anything else with `parse`. None is kept as None."""

    parse: Parser
    off: Any = None
    metavar: str = "X"

    def __call__(self, value: Any) -> Any:
        if value is None:
            return None
        return self.off if value == "off" else self.parse(value)


def column(value: Any) -> str:
    """Parse a column's name or number."""
    return str(value) if isinstance(value, int) else text(value)


DTYPE = Choice("float32", "bfloat16", "float16")


@dataclass(frozen=True, kw_only=True)
class LanguageOptions(OptionSet):
    """The direction of a translation."""

    source_lang: str | None = option(None, text, "language to translate from, such as en", metavar="CODE")
    target_lang: str | None = option(None, text, "language to translate into, such as fr", metavar="CODE")


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(OptionSet):
    """How input files are read."""

    encoding: str | None = option(None, text, "encoding of the input files (default: detected)")
    source_column: str | None = option(None, column, "a table's source column, by name or number")
    target_column: str | None = option(None, column, "a table's target column, by name or number")


@dataclass(frozen=True, kw_only=True)
class HardwareOptions(OptionSet):
    """What a model runs on."""

    device: str | None = option(
        None, str, "cpu, cuda, cuda:1, mps (default: a GPU if there is one, but not mps)", stored=False
    )
    dtype: str | None = option(None, DTYPE, "number format")
    threads: int | None = option(None, Whole(1, 1024), "CPU cores to use (default: all)", stored=False)


@dataclass(frozen=True, kw_only=True)
class OverwriteOption(OptionSet):
    """Whether an output may replace an earlier one."""

    overwrite: bool = option(False, switch, "replace the output if it exists", stored=False)

"""The corpus readers. Each is a generator of pairs that takes a `Reading`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from crossdec.errors import InputError
from crossdec.system.text_files import TextStream, open_text
from crossdec.text.languages import find_language

Pair = tuple[str, str] | tuple[str, str, str]  # a source, its target, and in a catalogue their context
Declared = tuple[str | None, str | None]  # the languages that a file gives for a pair, where it does

MAX_LISTED = 20
OTHER_LANGUAGES = "in other languages"


class LanguagesAbsent(InputError):
    """The corpus may be sound, but it is not in the languages asked for."""


@dataclass
class Reading:
    """One reading of a corpus: what the caller asks for, and the report of what was found and skipped."""

    name: str
    languages: tuple[str, str] | None = None
    encoding: str | None = None
    columns: tuple[str, str] = ("", "")  # the source's and the target's name or number, where given

    facts: list[str] = field(default_factory=list)
    declared: set[str] = field(default_factory=set)  # the languages that the corpus names
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def path(self) -> Path:
        return Path(self.name).expanduser()

    def open(self, declaration: re.Pattern[bytes] | None = None) -> AbstractContextManager[TextStream]:
        return open_text(self.path, encoding=self.encoding, declaration=declaration)

    def note(self, *facts: str) -> None:
        self.facts += [fact for fact in facts if fact not in self.facts]

    def note_languages(self, codes: Iterable[str | None]) -> None:
        if len(self.declared) <= MAX_LISTED:
            self.declared.update(code.lower() for code in codes if code)

    def translated(self, pair: Pair, declared: Declared = (None, None)) -> Iterator[Pair]:
        """Yield an entry of a translation memory or a catalogue, or skip it if a side is empty."""
        if all(map(str.strip, pair[:2])):
            yield from self.oriented(pair, declared)
        else:
            self.skipped["untranslated"] += 1

    def oriented(self, pair: Pair, declared: Declared) -> Iterator[Pair]:
        """Yield `pair` in the direction asked for, or skip it if its `declared` languages are others."""
        self.note_languages(declared)
        if self.languages is None or not any(declared) or _could_be(declared, self.languages):
            yield pair
        elif _could_be(declared[::-1], self.languages):
            yield (pair[1], pair[0], "".join(pair[2:]))
        else:
            self.skipped[OTHER_LANGUAGES] += 1

    def details(self) -> str:
        """Return the report: the format, the encoding, the languages and what was skipped."""
        details = list(self.facts)
        if self.declared:
            details.append(f"languages {listed(sorted(self.declared))}")
        if skipped := +self.skipped:
            details.append("skipped: " + ", ".join(f"{count:,} {why}" for why, count in skipped.items()))
        return "; ".join(details)


def find_both(wanted: tuple[str, str], offered: list[str]) -> tuple[str, str] | None:
    """Return two different codes of `offered` for the two `wanted` languages, or None.

    A code with several variants is ambiguous only if the other language is there too.
    """
    source, target = ([code for code in offered if find_language(one, [code])] for one in wanted)
    if not source or not target:
        return None
    if len(target) < len(source):  # for `en` to `en-GB`, the narrower request takes its code first
        return (found := find_both(wanted[::-1], offered)) and found[::-1]
    first = find_language(wanted[0], source)
    second = find_language(wanted[1], (code for code in target if code != first))
    return (first, second) if first and second else None


def _could_be(declared: Declared, wanted: tuple[str, str]) -> bool:
    """Whether a pair's declared languages, which may be unknown, are the `wanted` ones in that order."""
    if declared[0] and declared[1]:
        return find_both(wanted, [declared[0], declared[1]]) == declared
    return all(not code or find_language(one, [code]) for one, code in zip(wanted, declared, strict=True))


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Put `place` before the message of an `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


@contextmanager
def library_errors(name: str, remedy: str) -> Iterator[None]:
    """Report a library's failure to read the corpus `name` as an `InputError` of one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the parsers and the Hub's client share no base class
        cause = " ".join(str(error).partition("Example of usage")[0].split())[:400].rstrip(".")
        raise InputError(f"{name} cannot be read ({cause}); {remedy}.") from error


def listed(names: Iterable[str]) -> str:
    """Return the names quoted for a message, with long ones and a long list cut short."""
    shown = [repr(name if len(name) <= 40 else name[:39] + "…") for name in names]
    return ", ".join(shown if len(shown) <= MAX_LISTED else [*shown[:MAX_LISTED], "…"])

"""What the caller asks of a corpus."""

from dataclasses import dataclass

from crossdec.errors import InputError
from crossdec.text.languages import find_language, parse_language

Pair = tuple[str, str]


class LanguagesAbsent(InputError):
    """The corpus may be sound, but it is not in the languages asked for."""


@dataclass(frozen=True, kw_only=True)
class Request:
    source_lang: str | None = None
    target_lang: str | None = None
    encoding: str | None = None
    source_column: str | None = None
    target_column: str | None = None

    def __post_init__(self) -> None:
        if bool(self.source_lang) != bool(self.target_lang):
            raise InputError("Only one language was given; give both `source_lang` and `target_lang`.")
        if self.languages and len({parse_language(code) or code.casefold() for code in self.languages}) == 1:
            raise InputError(
                f"The source and target language are both {self.source_lang!r}; give two different ones, "
                "or none and choose the sides with `source_column` and `target_column`."
            )

    @property
    def languages(self) -> tuple[str, str] | None:
        return (self.source_lang, self.target_lang) if self.source_lang and self.target_lang else None

    def orient(self, pair: Pair, declared: tuple[str | None, str | None]) -> Pair | None:
        """`pair` in the direction asked for, or None if the languages declared for it are others."""
        if not self.languages:
            return pair
        if declared[0] and declared[1]:
            found = find_both(self.languages, [declared[0], declared[1]])
            return None if found is None else pair if found == declared else (pair[1], pair[0])
        for step in (1, -1):
            sides = zip(self.languages[::step], declared, strict=True)
            if all(not code or find_language(wanted, [code]) for wanted, code in sides):
                return pair if step == 1 else (pair[1], pair[0])
        return None


def find_both(wanted: tuple[str, str], offered: list[str]) -> tuple[str, str] | None:
    """Two different codes of `offered` for the two languages. A variant is ambiguous only in a whole pair."""
    source, target = ([code for code in offered if find_language(one, [code])] for one in wanted)
    if not source or not target:
        return None
    # For `en` to `en-GB`, the narrower request takes its code first.
    if len(target) < len(source):
        second = find_language(wanted[1], target)
        first = find_language(wanted[0], (code for code in source if code != second))
    else:
        first = find_language(wanted[0], source)
        second = find_language(wanted[1], (code for code in target if code != first))
    return (first, second) if first and second else None

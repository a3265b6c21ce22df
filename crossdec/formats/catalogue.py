"""What every format offers: its segments out, and the file with their translations in."""

import gettext
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS

from crossdec.errors import InputError
from crossdec.formats.document import Document, Languages, Source
from crossdec.formats.inline import Segment, Token
from crossdec.text import icu
from crossdec.text.languages import base_language, implies, language_tag, parse_language

EARLIER = "Earlier translation"  # starts a comment or a note that keeps one


class Catalogue(Document):
    """A file of strings, into which an earlier translation is merged with all that people wrote there.

    Where both files translate a string, the source's translation stays, unless `previous_wins`. Even then a
    draft does not take the place of a reviewed translation.
    """

    def __init__(
        self,
        source: Source,
        languages: Languages,
        previous: Source | None = None,
        previous_wins: bool = False,
    ) -> None:
        self.previous, self.previous_wins = previous, previous_wins
        self.has_translations = False  # whether the source itself holds any
        self.misfits: list[str] = []  # why earlier translations could not be kept
        super().__init__(source, languages)

    @classmethod
    @abstractmethod
    def texts(cls, source: Source) -> set[str]:
        """All that people may have written in a translated file: translations, comments and notes."""

    @classmethod
    def reviewed(cls, source: Source) -> set[str]:
        """The translations that a file marks as reviewed, each with its source. That mark is work too."""
        return set()

    def declared_target(self, own: str | None, earlier: str | None) -> str | None:
        """The source's or the earlier file's code for the target, if it says all that the user's tag does.

        A region that the source or the output already names is never changed.
        """
        tag = self.languages.target_tag
        for code, is_fixed in ((own, True), (earlier, self.previous_wins)):
            language = parse_language(code or "")
            if code and (tag is None or implies(code, tag) or (is_fixed and language and language.territory)):
                return code
        return None

    def add(self, line: int, tokens: Sequence[Token]) -> Segment:
        segment = super().add(line, tokens)
        segment.is_message = True
        return segment

    def check_target(self, declared: str | None, source: Source) -> None:
        if self.languages.is_other(declared, self.languages.target):
            raise InputError(
                f"{source.name} is a catalogue for {declared!r}, but the model writes "
                f"{self.languages.target!r}; choose another `model` or `target_lang`, or another file."
            )


def wording(text: str) -> tuple[str, ...]:
    """A source's words and signs. While they stay the same, its earlier translation is worth reviewing."""
    return tuple(re.findall(r"\w+|[%${}<>@#]", re.sub("[&_]", "", text).casefold())) or (text,)


CATEGORIES = ("zero", "one", "two", "few", "many", "other")
NAMED_COUNTS = {"zero": 0, "one": 1, "two": 2}
COUNTS = range(200)  # enough to reach every form but those for fractions and millions


@dataclass(frozen=True)
class PluralForms:
    header: str  # as in `nplurals=2; plural=(n > 1);`
    count: int
    singular: int  # the form for one thing; it is not always the first, since Arabic starts with zero
    singular_is_shared: bool  # French uses it for 0, Russian for 21, and Japanese for everything

    @classmethod
    def parse(cls, header: str) -> "PluralForms | None":
        """None for a header that is missing, broken, or still a template's."""
        if found := re.search(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]+)", header):
            with suppress(ValueError, ArithmeticError):
                form = gettext.c2py(found[2].strip())
                if form(1) < int(found[1]):
                    return cls(header, int(found[1]), form(1), [*map(form, COUNTS)].count(form(1)) > 1)
        return None

    @classmethod
    def of(cls, language: str | None) -> "PluralForms | None":
        """None for a language whose rule is not known."""
        locale = _locale(language)
        if locale is None:
            return None
        forms = [locale.plural_form(n) for n in COUNTS]
        known = PLURALS.get(str(locale)) or PLURALS.get(locale.language)
        # Babel gives French a third form, for millions, which gettext's tools and most catalogues do without.
        singular = [n for n in COUNTS if forms[n] == forms[1]]
        if len(set(forms)) == 2 and singular in ([1], [0, 1]):
            known = 2, "(n != 1)" if singular == [1] else "(n > 1)"
        return cls.parse("nplurals={}; plural={};".format(*known)) if known else None


def categories(language: str | None) -> list[str]:
    """The language's CLDR categories, those for millions and fractions too. None for an unknown language."""
    locale = _locale(language)
    used = {*locale.plural_form.tags, "other"} if locale else set()
    return [category for category in CATEGORIES if category in used]


def is_shared(category: str, language: str | None, *, has_zero: bool) -> bool:
    """Whether `zero`, `one` or `two` also serves for other counts. With `has_zero`, 0 has its own text."""
    locale = _locale(language)
    counts = {n for n in COUNTS[has_zero:] if locale and locale.plural_form(n) == category}
    return category in NAMED_COUNTS and bool(counts - {NAMED_COUNTS[category]})


def _locale(language: str | None) -> Locale | None:
    for tag in (language_tag(language), base_language(language or "")):  # Babel lacks a pair such as de-US
        with suppress(TypeError, ValueError, UnknownLocaleError):
            return Locale.parse(tag, sep="-")
    return None


_PRINTF = r"%(?:\([^()]*\)|\d+[$:])?[-+0#',]*[\d*]*(?:\.[\d*]+)?(?:hh?|ll?|[Lzjtq])?(?:<\w+>[a-z]?|[a-zA-Z@])"
_BRACES = r"\{(?:[^{}]|\{[^{}]*\})*\}"
# For each of gettext's format flags: its directives, and the characters that are doubled to stand for
# themselves. A directive that is not understood runs to the end of its word, and must come back whole.
_SYNTAXES = {
    "c objc python php perl javascript awk lua go tcl ruby elisp librep java-printf object-pascal boost "
    "gcc-internal gfc-internal d ocaml modula2": (rf"%\d+%|{_PRINTF}|%\{{\w+\}}|%[<>']|% ?[^\s%]*", "%"),
    "smalltalk ycp": (r"%.?", "%"),
    "qt qt-plural kde": (r"%L?(?:\d+|n)", ""),
    "kde-kuit": (r"%\d+|</?\w[^<>]*>|<|&#\w*;?|\]\]>", ""),
    "python-brace csharp c++ rust": (rf"{_BRACES}|[{{}}]", "{}"),
    "perl-brace": (r"\{\w+\}", ""),
    "java": (rf"'[^']+'?|{_BRACES}|[{{}}]", "'"),
    "lisp scheme": (r"~(?:[-+\d,#vV:@]|'.)*.?", "~"),
    "sh": (r"\$(?:\w+|\{\w+\}|\S?)", ""),
}
SYNTAXES = {f"{name}-format": syntax for names, syntax in _SYNTAXES.items() for name in names.split()}
POSITIONAL = re.compile(r"%(?![({]|<\w+>|\d+[$:%]|L?\d+$)|\{[:!}]|~|</?\w")  # these keep their order
# In a string of unknown syntax. Each named group is a variable's name.
VARIABLE = re.compile(
    r"%%|%(?P<symfony>[a-z]\w+)%|[$%#]?\{\{?-?\s*(?P<brace>[\w.$]*)\s*(?:[,:!][^{}]*)?\}\}?|%\((?P<python>[\w.]+)\)[-.\d]*[a-z]"
    r"|\$(?P<chrome>\w+)\$|(?<!\d)%(?:(?P<numbered>\d+)\$)?[-'.\d]*(?:ll?|z)?[sdiuf@]|%L?(?P<qt>\d|n\b)"
    r"|(?<![^\s(]):(?P<laravel>[a-z]\w+)"
)
ONE = r"(?i)\b(?:one|a single|an?|1|this)(?={})"


def as_format_string(text: str, source: str, flags: Iterable[str]) -> str | None:
    """The translation with its stray signs escaped, or None if its directives are not the source's."""
    for flag in flags:
        if syntax := SYNTAXES.get(flag.removeprefix("possible-")):
            directive, signs = syntax
            escapes = [re.escape(2 * sign) for sign in signs]
            own = _directives(source, directive, escapes)
            if signs:
                whole = [*escapes, *map(re.escape, sorted(set(own), key=len, reverse=True))]
                either = "|".join([*whole, f"(?P<stray>[{signs}])"])
                text = re.sub(either, lambda found: 2 * found[0] if found["stray"] else found[0], text)
            if _arguments(_directives(text, directive, escapes)) != _arguments(own):
                return None
    return text


def variables(text: str) -> set[str]:
    """The names of the values that a string shows. One that takes its value in turn is named by its place."""
    if icu.SELECTOR.search(text):
        return icu.arguments(text)
    return {
        (found["chrome"] or "").lower() or (found.lastgroup and found[found.lastgroup]) or str(place)
        for place, found in enumerate(_variables(text), 1)
    }


def with_count(singular: str, plural: str) -> str:
    """The source for a plural form that several counts share, as French uses one form for 0 and 1.

    `One file` beside `%d files` becomes `%d file`. Where the count's place is not plain, the plural serves.
    """

    def shown(text: str) -> list[str]:
        return [found[0] for found in _variables(text)]

    if sorted(shown(singular)) == sorted(shown(plural)):
        return singular
    for count in _variables(plural):
        noun = plural[count.end() : count.end() + 4]
        for one in re.finditer(ONE.format(re.escape(noun)), singular):
            counted = singular[: one.start()] + count[0] + singular[one.end() :]
            if noun.strip() and shown(counted) == shown(plural):
                return counted
    return plural


def _variables(text: str) -> list[re.Match[str]]:
    return [found for found in VARIABLE.finditer(text) if found[0] != "%%"]


def _directives(text: str, directive: str, escapes: list[str]) -> list[str]:
    return list(filter(None, re.findall("|".join([*escapes, f"({directive})"]), text, re.DOTALL)))


def _arguments(directives: list[str]) -> tuple[list[str], set[str]]:
    """The directives that take their values in turn, and all of them."""
    return [one for one in directives if POSITIONAL.match(one)], set(directives)

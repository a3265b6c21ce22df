"""A language's plural forms, as gettext and CLDR count them."""

import gettext
import re
from contextlib import suppress
from dataclasses import dataclass

from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS

from crossdec.text.languages import base_language, language_tag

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

"""A language's plural forms, as gettext and CLDR count them."""

import gettext
import re
from contextlib import suppress
from dataclasses import dataclass

from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
COUNTS = range(200)  # enough to reach every form but those for fractions and millions


@dataclass(frozen=True)
class PluralForms:
    header: str  # as in `nplurals=2; plural=(n > 1);`
    count: int
    singular: int  # the form for one thing; it is not always the first, since Arabic starts with zero
    singular_is_shared: bool  # Russian uses it for 21, and Japanese for everything

    @classmethod
    def parse(cls, header: str) -> "PluralForms | None":
        """None for a header that is missing, broken, or still a template's."""
        if found := re.search(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]+)", header):
            with suppress(ValueError, ArithmeticError):
                form = gettext.c2py(found[2].strip())
                if form(1) < int(found[1]):
                    return cls(header, int(found[1]), form(1), any(form(n) == form(1) for n in COUNTS[2:]))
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
    """The CLDR categories that whole numbers fall into, or none for an unknown language."""
    locale = _locale(language)
    used = {locale.plural_form(n) for n in COUNTS} if locale else set()
    return [category for category in CATEGORIES if category in used]


def _locale(language: str | None) -> Locale | None:
    with suppress(ValueError, UnknownLocaleError):
        return Locale.parse(language.replace("-", "_")) if language else None
    return None

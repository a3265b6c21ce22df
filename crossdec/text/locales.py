"""How a language writes numbers, currencies and "and", from Unicode's locale data."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from crossdec.text.languages import parse_language

if TYPE_CHECKING:
    from babel import Locale

CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}


class Notation(NamedTuple):
    group: str
    decimal: str
    group_size: int = 3  # of the groups before the last


@lru_cache(maxsize=256)
def notation(language: str) -> Notation | None:
    if not (locale := _locale(language)):
        return None
    symbols = locale.number_symbols["latn"]
    return Notation(symbols["group"], symbols["decimal"], locale.decimal_formats[None].grouping[1])


def large_units(language: str) -> list[str]:
    """The words for large numbers in a language that has no million, such as Hindi's lakh and crore."""
    locale = _locale(language)
    forms = locale.compact_decimal_formats.get("long", {}).get("other", {}) if locale else {}
    if "1000000" not in forms or "00" not in forms["1000000"].pattern:
        return []
    return [word for form in forms.values() for word in re.findall(r"[^0\s]+", form.pattern)]


def currency_name(sign: str, language: str) -> str:
    locale = _locale(language)
    return str(locale.currencies.get(CURRENCIES.get(sign), "")) if locale else ""


def conjunction(language: str) -> str:
    locale = _locale(language)
    return str(locale.list_patterns["standard"]["2"]).format("", "").strip() if locale else ""


@lru_cache(maxsize=256)
def _locale(language: str) -> "Locale | None":
    from babel import Locale, UnknownLocaleError  # it takes a while to import, and few sentences need it

    if parsed := parse_language(language):
        for code in (f"{parsed.language}_{parsed.territory or ''}".rstrip("_"), parsed.language):
            with suppress(UnknownLocaleError, ValueError):
                return Locale.parse(code)
    return None

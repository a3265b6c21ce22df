"""How a language writes decimals, currencies and "and", from Unicode's locale data."""

from functools import lru_cache
from typing import TYPE_CHECKING

from crossdec.text.languages import base_language

if TYPE_CHECKING:
    from babel import Locale

CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}


def decimal_mark(language: str) -> str:
    locale = _locale(language)
    return str(locale.number_symbols["latn"]["decimal"]) if locale else "."


def currency_name(sign: str, language: str) -> str:
    locale = _locale(language)
    return str(locale.currencies.get(CURRENCIES.get(sign), "")) if locale else ""


def conjunction(language: str) -> str:
    locale = _locale(language)
    return str(locale.list_patterns["standard"]["2"]).format("", "").strip() if locale else ""


@lru_cache(maxsize=256)
def _locale(language: str) -> "Locale | None":
    from babel import Locale, UnknownLocaleError  # it takes a while to import, and few sentences need it

    try:
        return Locale.parse(base_language(language))
    except (UnknownLocaleError, TypeError, ValueError):
        return None

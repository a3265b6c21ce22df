"""A number's value, and how a language writes it in digits and in words."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import regex
from unicode_rbnf.engine import RbnfEngine, RbnfError

from crossdec.text.languages import base_language
from crossdec.text.locales import Notation, notation
from crossdec.text.typography import plain
from crossdec.text.words import SPACED

Languages = tuple[str, str]  # the source's and the target's, with any region; "" for one that is not named

SPACE = "[ \xa0\u202f\u2009]"
DIGIT = re.compile(r"\d")
NUMERAL = re.compile(rf"(?:\d{{1,3}}(?:{SPACE}\d{{3}}(?!\d))+(?:[.,٫]\d+)?|\d+(?:[.,'’٫٬]\d+)*)")
IP_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?=\d)|$)){4}")
# Any of these may be right in a language that is not named, or that Babel lacks.
USUAL_NOTATIONS = [Notation(*marks) for marks in (",.", ".,", " ,", " .", "'.")]
MAX_SPELLED = 15  # digits
MAX_NUMERAL = 40  # characters; a longer one is a row of data
START, END = f"(?<!{SPACED})", f"(?<!{SPACED}(?={SPACED}))"  # of a word, in a script that spaces its words
# English words that another language may well translate with a number.
IMPLIED = {
    r"(?<=t)ies\b": "y",
    r"\b(?:a|the)(?= (?:hundred|thousand|[mb]illion))": "one",
    r"\b(?:decades?|tenfold)\b": "ten",
    r"\b(?:dozens?|noon|midday)\b": "twelve",
    r"\bfortnight": "fourteen fifteen ",
    r"\b(?:clock|midnight)\b": "twenty-four",
    r"\bcentur(?:y|ies)\b": "one hundred",
}


class Value(NamedTuple):
    """A number as its digits, so that zeros at either end are kept."""

    whole: str
    fraction: str
    is_grouped: bool

    def written(self, marks: Notation, *, grouped: bool) -> str:
        pattern = rf"\B(?=(?:\d{{{marks.group_size}}})*\d{{3}}$)"
        whole = re.sub(pattern, marks.group, self.whole) if grouped else self.whole
        return (whole or "0") + (marks.decimal + self.fraction if self.fraction else "")


def western_digits(text: str) -> str:
    return text if text.isascii() else DIGIT.sub(lambda match: str(int(match[0])), text)


def read(numeral: str, decimal: str) -> Value | None:
    """What a reader with this decimal mark takes the numeral for. Any other mark must set thousands apart."""
    text = plain(western_digits(numeral)).replace("٫", decimal)
    if len(text) > MAX_NUMERAL:
        return None
    whole, _, fraction = text.partition(decimal)
    # In India the groups before the last have two digits.
    is_grouped = bool(re.fullmatch(r"[1-9](?:\d{0,2}(\D)(?:\d{3}\1)*|\d?([,٬])(?:\d\d\2)*)\d{3}", whole))
    if not re.fullmatch(r"\d*", fraction if is_grouped else whole + fraction) or IP_ADDRESS.fullmatch(text):
        return None
    return Value(re.sub(r"\D", "", whole), fraction, is_grouped)


def value_of(numeral: str, language: str) -> Value | None:
    """The value by the language's decimal mark, or else by the other. A version or a date has none."""
    return read(numeral, _decimal(language)) or read(numeral, ".") or read(numeral, ",")


def spellings(numeral: str, languages: Languages, *, may_group: bool = False) -> list[str]:
    """The right ways to write a numeral of the source in the target language, the best first."""
    value, marks = value_of(numeral, languages[0]), notation(languages[1])
    if value is None:
        return [numeral]
    groupings = [value.is_grouped, may_group and not value.is_grouped]  # a year or a postcode takes no groups
    if marks is None:
        return [numeral, *(value.written(one, grouped=how) for one in USUAL_NOTATIONS for how in groupings)]
    return [value.written(marks, grouped=how) for how in groupings]


def may_be_label(numeral: str, languages: Languages) -> bool:
    """Whether it may be a version, a time or a phone number, and would keep its value if left as it is."""
    value, own = value_of(numeral, languages[0]), read(numeral, _decimal(languages[0]))
    # A French reader takes no full stop for a thousands mark.
    is_readable = "." not in numeral or _decimal(languages[1]) == "." or groups_with_stops(languages[1])
    if value is None or (is_readable and read(numeral, _decimal(languages[1])) not in (None, value)):
        return value is None
    return own is None or bool(re.fullmatch(r"[\d\s]+" if value.is_grouped else r"[0-9.]+", numeral))


def groups_with_stops(language: str) -> bool:
    """Whether the language sets thousands apart with a full stop, as German does."""
    return (marks := notation(language)) is not None and marks.group == "."


def _decimal(language: str) -> str:
    return marks.decimal if (marks := notation(language)) else "."


def without_spelled(translation: str, source: str, languages: Languages) -> str:
    """The translation with blanks for the numbers that its source has in words, as in "19e siècle"."""

    def blank(match: re.Match[str]) -> str:
        value = value_of(match[0], languages[1])
        if value is None or value.fraction or len(value.whole) > MAX_SPELLED:
            return match[0]
        words = "|".join(r"[\s,\-]*".join(form) for form in _in_words(int(value.whole), languages[0]))
        # It must be the whole number: "twenty-five" is neither 20 nor 5. "Million" may stay a word.
        before, after = ("|".join(sorted(_last_words(languages[0], most))) for most in (10**9, 10**3))
        whole = rf"(?<!{START}(?:{before})[\s\-]*)(?:{words}){END}(?![\s\-]*(?:{after}){END})"
        found = words and _search(whole, source, languages[0])
        return "\0" * len(match[0]) if found else match[0]

    return NUMERAL.sub(blank, translation)


def has_number_words(source: str, language: str) -> bool:
    """Whether a word of it starts like a number other than one. True if the language's are not known."""
    stems = _stems(language)
    return not stems or _search(stems, source, language)


def _search(pattern: str, source: str, language: str) -> bool:
    texts = [plain(source).lower()]
    if base_language(language or "en") == "en":
        texts += [re.sub(word, number, texts[0]) for word, number in IMPLIED.items()]
    return bool(regex.search(rf"{START}(?:{pattern})", "; ".join(texts), regex.V1))


@lru_cache(maxsize=16)
def _stems(language: str) -> str:
    words = _last_words(language, 10**9) - _last_words(language, 1)  # "one" is also an article or a pronoun
    if base_language(language or "en") == "en":
        return rf"(?:{'|'.join(sorted(words))}|half|quarter)s?\b"
    return "|".join(word[:-1] if len(word) > 4 else word for word in sorted(words))


@lru_cache(maxsize=64)
def _last_words(language: str, most: int) -> set[str]:
    """The words in which the numbers up to `most` end."""
    numbers = [n for n in (*range(1, 101), 10**3, 10**6, 10**9) if n <= most]
    return {form[-1] for n in numbers for form in _in_words(n, language)}


def _in_words(number: int, language: str) -> list[list[str]]:
    """The words of the number as a cardinal, an ordinal and a year, in each gender and case."""
    engine, forms = _speller(language), []
    for name, rules in engine.rulesets.items():
        with suppress(RbnfError):
            if name.startswith("spellout") and not rules.is_private:
                forms.append(regex.findall(r"\w+", plain("".join(engine.iter_format_number(number, name)))))
    return [[word.lower() for word in form] for form in forms if form]


@lru_cache(maxsize=16)
def _speller(language: str) -> RbnfEngine:
    base = base_language(language or "en") or ""
    return RbnfEngine.for_language(base) if base in RbnfEngine.get_supported_languages() else RbnfEngine(base)

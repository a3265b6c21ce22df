"""Checks that need only the pair itself: copies, numbers and placeholders."""

import re
import unicodedata

import regex

from crossdec.text.masking import mask
from crossdec.text.patterns import link_pattern
from crossdec.text.spans import Kind
from crossdec.text.words import UNSPACED

MAX_CHARACTERS = 2000  # of one side; the statistical checks read no further
FEWEST_COPIED_WORDS = 3  # a name or "OK" is often its own translation
COPIED_SHARE = 0.9
LARGEST_SPELLED_OUT = 100  # a translator may write numbers up to this one in words

# Where no spaces mark the words, each character counts as one.
WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+|[{UNSPACED}]", regex.V1)
DIGITS = re.compile(r"\d+")
GROUP_SEPARATOR = re.compile(r"(?<=\d)[ .,'’\xa0\u202f](?=\d{3}(?!\d))")
YEARS = re.compile(r"(?<!\d)((\d\d)\d\d[-–/])(?=\d\d(?![-–/]?\d))")  # 2019-20
HAN_NUMERAL = re.compile("[〇一二三四五六七八九十百千万萬]{2}")
AFTERNOON = re.compile(r"(?<!\d)(\d\d?)(?=(?:[:.]\d\d)? ?p\.?m\b)", re.IGNORECASE)


def words(text: str) -> list[str]:
    return WORD.findall(text[:MAX_CHARACTERS].casefold())


def is_copy(source: list[str], target: list[str]) -> bool:
    """Whether two lists of words are the same but for a word in ten."""
    ours, theirs = set(source), set(target)
    return len(ours & theirs) >= max(FEWEST_COPIED_WORDS, COPIED_SHARE * max(len(ours), len(theirs)))


def placeholders_differ(source: str, target: str) -> bool:
    return _placeholders(source) != _placeholders(target)


def _placeholders(text: str) -> list[str]:
    """Links and a tag's attributes are left out, since a translator may localise them."""
    return sorted(
        f"<{span.name}>" if span.is_tag else span.text
        for span in mask(text).spans
        if span.is_tag or (span.kind is Kind.WORD and not link_pattern().search(span.text))
    )


def numbers_differ(source: str, target: str) -> bool:
    """Whether each side has a number that the other lacks, or one lacks a number too long to spell out."""
    if max(len(source), len(target)) > MAX_CHARACTERS or not (DIGITS.search(source) or DIGITS.search(target)):
        return False
    source, target = YEARS.sub(r"\1\2", source), YEARS.sub(r"\1\2", target)
    ours, theirs = _unmatched(source, target), _unmatched(target, source)
    if ours and theirs:
        return True
    return any(map(_needs_digits, ours + theirs)) and not HAN_NUMERAL.search(target if ours else source)


def _needs_digits(number: str) -> bool:
    is_round = len(number.rstrip("0")) == 1
    return not is_round and (len(number) > 3 or int(number) > LARGEST_SPELLED_OUT)


def _unmatched(text: str, other: str) -> list[str]:
    """The numbers of `text` that `other` has in none of their usual spellings."""
    known = {*_numbers(other), *_numbers(GROUP_SEPARATOR.sub("", other))}
    known |= {str(int(hour) + 12) for hour in AFTERNOON.findall(other)}
    text = AFTERNOON.sub(lambda hour: "" if str(int(hour[0]) + 12) in known else hour[0], text)

    def is_known(number: str) -> bool:
        # A word may stand for the zeros of a large number, as in "40 thousand" or "4万".
        return number in known or any(
            one.rstrip("0") == number.rstrip("0") and (one.endswith("000") or number.endswith("000"))
            for one in known
        )

    spellings = (_numbers(text), _numbers(GROUP_SEPARATOR.sub("", text)))
    return min(([number for number in numbers if not is_known(number)] for numbers in spellings), key=len)


def _numbers(text: str) -> list[str]:
    """The runs of digits in any script, as ASCII digits without leading zeros."""
    runs = ("".join(str(unicodedata.decimal(digit)) for digit in run) for run in DIGITS.findall(text))
    return [number for run in runs if (number := run.lstrip("0"))]

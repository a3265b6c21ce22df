"""The audit's rules for a single pair: copies, placeholders, numbers, and text in the wrong encoding."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import product

import regex

from crossdec.text.form import UNSPACED
from crossdec.text.messages import numbered
from crossdec.text.numbers import western_digits
from crossdec.text.protection import protect

MAX_CHARACTERS = 2000  # of one side; the statistical checks read no further
FEWEST_COPIED_WORDS = 3  # a name or "OK" is often its own translation
COPIED_SHARE = 0.9
LARGEST_SPELLED_OUT = 100  # a translator may write numbers up to this one in words

# Where no spaces mark the words, each character counts as one.
WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+|[{UNSPACED}]", regex.V1)
VARIABLE = re.compile(
    r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#\d.]*[a-zA-Z@]"  # %s, %1$d, %(name)s
    r"|[%$]\d|\$[a-zA-Z_]\w*"  # %1, $1, $name
    r"|\{\s*[\w.$]*(?=\s*[,:}])"  # {name}, and the start of {name, number}
)
NUMBERED = re.compile(r"%\d+\$")
SIGN = re.compile(r"""[^\w\s.,:;!?'"()‘’“”„«»…–—-]|_""")  # every tag and every variable has one
DIGITS = re.compile(r"\d+")
GROUP_SEPARATOR = re.compile(r"(?<=\d)[ .,'’\xa0\u202f](?=\d{3}(?!\d))")
YEARS = re.compile(r"(?<!\d)((\d\d)\d\d[-–/])(?=\d\d(?![-–/]?\d))")  # 2019-20
HAN_NUMERAL = re.compile("[〇一二三四五六七八九十百千万萬]{2}")
AFTERNOON = re.compile(r"(?<!\d)(\d\d?)(?=(?:[:.]\d\d)? ?p\.?m\b)", re.IGNORECASE)

WESTERN = ("cp1252", "latin-1", "mac-roman")
MORE_COMMON = 10  # how many times as common the letters of another reading must be, for it to be believed
DAMAGE = regex.compile(
    r"[\ufffd\x00-\x08\x80-\x84\x86-\x9f]"  # the replacement character, and control codes
    r"|[a-z][\p{Thai}\p{Cyrillic}\p{Hebrew}\p{Arabic}]{1,2}[a-z]"  # an accent read as another script
    r"|(?<!\S)\p{L}*[a-z]\?{1,2}[a-z]+(?![\w=])"  # an accent saved as a question mark
)
NON_ASCII = regex.compile(r"[^\x00-\x7f]")
IN_WORD = regex.compile(r"[a-z][^\x00-\x7f]|[^\x00-\x7f][a-z]")


def words(text: str) -> list[str]:
    return WORD.findall(text[:MAX_CHARACTERS].casefold())


def is_copy(source: list[str], target: list[str]) -> bool:
    """Whether two lists of words are the same but for a word in ten."""
    ours, theirs = set(source), set(target)
    return len(ours & theirs) >= max(FEWEST_COPIED_WORDS, COPIED_SHARE * max(len(ours), len(theirs)))


def placeholders_differ(source: str, target: str) -> bool:
    """Whether the tags or the variables differ. A translation may number printf's to reorder them."""
    ours, theirs = _placeholders(source), _placeholders(target)
    if any(map(NUMBERED.match, ours + theirs)):
        ours, theirs = numbered(ours), numbered(theirs)
    return sorted(ours) != sorted(theirs)


def _placeholders(text: str) -> list[str]:
    """Return a text's tags and variables. Other spans, such as links and file names, may be localised."""
    if not SIGN.search(text):  # true of most texts, and `protect` would take a fifth of the audit's time
        return []
    found = []
    for span in protect(text).spans:
        if span.is_tag:
            found.append(f"<{span.name}>")
        elif "://" not in span.text:  # where %20 is no variable
            found += VARIABLE.findall(span.text)
    return found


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
    """Return the numbers of `text` that `other` has in none of their usual spellings."""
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
    """Return the runs of digits in any script, as ASCII digits without leading zeros."""
    return [number for run in DIGITS.findall(western_digits(text)) if (number := run.lstrip("0"))]


class Mojibake:
    """Finds text that was decoded with the wrong encoding, from the characters that its column uses."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.counts = Counter(character for text in texts for character in set(NON_ASCII.findall(text)))
        self.better_readings = cache(self._better_readings)

    def found_in(self, text: str) -> bool:
        return bool(DAMAGE.search(text)) or _was_utf8(text) or self._was_another_code_page(text)

    def _was_another_code_page(self, text: str) -> bool:
        """Whether one mix-up of two code pages explains every non-ASCII character, as in "MŠnner"."""
        if not IN_WORD.search(text):
            return False
        return bool(set.intersection(*map(self.better_readings, set(NON_ASCII.findall(text)))))

    def _better_readings(self, character: str) -> set[tuple[str, str]]:
        """Return the (wrong, right) code pages by which `character` is a letter that is far more common."""
        enough, mix_ups = MORE_COMMON * max(1, self.counts[character]), set()
        for wrong, right in product(WESTERN, repeat=2):
            with suppress(UnicodeError):
                other = character.encode(wrong).decode(right)
                if other.isalpha() and self.counts[other] >= enough and character not in "’‘“”–—…":
                    mix_ups.add((wrong, right))
        return mix_ups


def _was_utf8(text: str) -> bool:
    """Whether the text's bytes in a Western code page are valid UTF-8, as in "cafÃ©"."""
    for wrong in WESTERN:
        # In Mac Roman "’é" is valid UTF-8 by chance, whereas a misread accent starts with "√".
        if wrong != "mac-roman" or "√" in text:
            with suppress(UnicodeError):
                return text.encode(wrong).decode("utf-8") != text
    return False

"""Text that was decoded with the wrong encoding, in this run or at some time in the corpus's past."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

import regex

WESTERN = ("cp1252", "latin-1", "mac-roman")
MORE_COMMON = 10  # how many times as common the letters of another reading must be, for it to be believed

DAMAGE = regex.compile(
    r"[\ufffd\x00-\x08\x80-\x84\x86-\x9f]"  # the replacement character, and control codes
    r"|[a-z][\p{Thai}\p{Cyrillic}\p{Hebrew}\p{Arabic}]{1,2}[a-z]"  # an accent read as another script
    r"|(?<!\S)\p{L}*[a-z]\?{1,2}[a-z]+(?![\w=])"  # an accent saved as a question mark
)
NON_ASCII = regex.compile(r"[^\x00-\x7f]")
IN_WORD = regex.compile(r"[a-z][^\x00-\x7f]|[^\x00-\x7f][a-z]")


class Mojibake:
    """Knows which non-ASCII characters one column of a corpus uses."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.counts = Counter(character for text in texts for character in set(NON_ASCII.findall(text)))
        self.better_readings = cache(self._better_readings)

    def found_in(self, text: str) -> bool:
        if text.isascii():
            return "?" in text[:-1] and bool(DAMAGE.search(text))
        return bool(DAMAGE.search(text)) or _was_utf8(text) or self._was_another_code_page(text)

    def _was_another_code_page(self, text: str) -> bool:
        """Whether one mix-up of two code pages explains every non-ASCII character, as in "MŠnner"."""
        if not IN_WORD.search(text):
            return False
        return bool(set.intersection(*map(self.better_readings, set(NON_ASCII.findall(text)))))

    def _better_readings(self, character: str) -> set[tuple[str, str]]:
        enough = MORE_COMMON * max(1, self.counts[character])
        return {
            mix_up
            for mix_up, other in _readings(character)
            if other.isalpha() and self.counts[other] >= enough and character not in "’‘“”–—…"
        }


def _readings(character: str) -> Iterator[tuple[tuple[str, str], str]]:
    for wrong in WESTERN:
        for right in WESTERN:
            with suppress(UnicodeError):
                yield (wrong, right), character.encode(wrong).decode(right)


def _was_utf8(text: str) -> bool:
    """Whether the text's bytes in a Western code page are valid UTF-8, as in "cafÃ©"."""
    for wrong in WESTERN:
        # In Mac Roman "’é" is valid UTF-8 by chance, whereas a misread accent starts with "√".
        if wrong != "mac-roman" or "√" in text:
            with suppress(UnicodeError):
                return bool(text.encode(wrong).decode("utf-8"))
    return False

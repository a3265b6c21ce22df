"""Words, in scripts with and without spaces."""

import regex

from crossdec.text.typography import INVISIBLE, plain

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
SPACED = rf"[\w--[{UNSPACED}]]"  # a character of a word that spaces set apart
WIDE = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\u30fc\uff00-\uff65]"  # takes no space on either side

# Where no spaces mark the words, each character counts as one.
ATOM = regex.compile(rf"{SPACED}++(?:[{INVISIBLE}]++{SPACED}++)*+|\s+|.\p{{M}}*", regex.V1 | regex.DOTALL)
WORD = regex.compile(r"\w")
WIDE_CHARACTER = regex.compile(WIDE)
LETTER = regex.compile(r"\p{L}")
SPACED_WORD = regex.compile(SPACED, regex.V1)


def atoms(text: str) -> list[str]:
    """The text's words, runs of white space and other characters."""
    return ATOM.findall(text)


def fold(atom: str) -> str:
    """The form in which words are compared."""
    return " " if atom.isspace() else plain(atom).casefold()

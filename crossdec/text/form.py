"""A sentence's form: capitals, Title Case and its final punctuation. The model sees the plain sentence."""

import re
from collections.abc import Callable
from enum import Enum, auto

import regex

from crossdec.text.words import WIDE_CHARACTER

# The tokens that a word takes. The fewer, the more often the model saw it spelled so.
Cost = Callable[[str], int]

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*+(?:'\p{L}++)*+")
STARTS_WORD = regex.compile(r"(?<![\w'’\-])\p{Ll}[\p{L}\p{M}]*+")
CAPITALS = regex.compile(r"(?=.*\p{Lu}\p{Lu})[\p{Lu}\P{L}]*+")
CASED = regex.compile(r"[\p{Lu}\p{Ll}]")
MIN_SHOUTED = 4  # letters; fewer may be an abbreviation
# Title Case is an English habit, and it may leave these in small letters.
SMALL_WORDS = frozenset(
    "a an and as at but by for from in into nor of off on or per the to up via vs with".split()  # noqa: SIM905
)
_CLOSERS = r"""[\s"'”’»)\]]{0,9}"""
PUNCTUATED = regex.compile(rf"(?r)[\p{{Sentence_Terminal}}…:;,，、；：\-–—]{_CLOSERS}$")
FINAL_STOP = regex.compile(rf"\s*+(?:[.。।]++|(?<![¿¡].*)[!?！？]++)(?={_CLOSERS}$)")
OPEN_ENDING = re.compile(r"(?:\.\.\.|[:;,])$")


class Case(Enum):
    PLAIN = auto()
    CAPITALS = auto()
    EVERY_WORD = auto()
    LONG_WORDS = auto()


def plain_case(text: str, cost: Cost) -> tuple[str, Case]:
    """The text as an ordinary sentence, and the case that it had. Names keep their capitals."""
    if CAPITALS.fullmatch(text):
        calm = _respelled(text, lambda word: [word.lower(), word.capitalize(), word], cost)
        letters = sum(map(str.isalpha, text))
        return (
            (calm, Case.CAPITALS) if letters >= MIN_SHOUTED or cost(calm) < cost(text) else (text, Case.PLAIN)
        )
    if any(match[0] not in SMALL_WORDS for match in STARTS_WORD.finditer(text)):
        return text, Case.PLAIN

    first, *rest = WORD.findall(text) or [""]
    common = [word for word in rest if word.istitle() and _is_common(word, cost)]
    if first.islower() or len(common) < 1 + text.rstrip().endswith("."):
        return text, Case.PLAIN  # names, as in "Tom and Mary"
    calm = _respelled(
        text, lambda word: [word.lower(), word] if word[1:] == word[1:].lower() else [word], cost
    )
    small = [word for word in rest if word.lower() in SMALL_WORDS]
    return calm, Case.EVERY_WORD if small and not any(map(str.islower, small)) else Case.LONG_WORDS


def in_case(text: str, case: Case, source: str) -> str:
    if case is Case.CAPITALS:
        return text.upper()
    if case is Case.PLAIN:
        return text
    shortest = 1 if case is Case.EVERY_WORD else 4
    names = {word.lower() for word in regex.findall(r"\p{Lu}\p{L}+", source)} - SMALL_WORDS

    def capitalised(word: regex.Match[str]) -> str:
        is_due = word[0] in names or (len(word[0]) >= shortest and STARTS_WORD.match(text, word.start()))
        return word[0][0].upper() + word[0][1:] if is_due else word[0]

    return regex.sub(r"\b\p{Ll}[\p{L}\p{M}]*+", capitalised, text)


def missing_stop(text: str) -> str:
    """The full stop that would make the text a sentence, if it lacks one and its script has one."""
    if PUNCTUATED.match(text):
        return ""
    return "。" if WIDE_CHARACTER.search(text) else "." if CASED.search(text) else ""


def without_stop(translation: str) -> str:
    return FINAL_STOP.sub("", translation)


def ending_like(source: str, translation: str) -> str:
    """A final colon, comma or ellipsis, which a model that knows only sentences makes a full stop."""
    ending = OPEN_ENDING.search(source)
    if not ending or translation.endswith((ending[0], *"：；，、،؛…")):
        return translation
    return translation.rstrip(" \xa0\u202f.。!" + "?" * ("?" not in source)) + ending[0]


def starting_like(source: str, translation: str, cost: Cost) -> str:
    """A label keeps its capital, and a fragment its small letter unless its first word is now a name."""
    first = WORD.match(translation)
    if not first or first[0][1:] != first[0][1:].lower():
        return translation
    if (own := WORD.match(source)) and own[0].islower():
        return min(first[0].lower(), first[0], key=cost) + translation[first.end() :]
    is_label = source[:1].isupper() and missing_stop(source)
    return translation[0].upper() + translation[1:] if is_label else translation


def _is_common(word: str, cost: Cost) -> bool:
    return len(word) > 1 and cost(word.lower()) <= max(1, cost(word) - 1)


def _respelled(text: str, spellings: Callable[[str], list[str]], cost: Cost) -> str:
    """Each word in its cheapest spelling, the earlier one winning a tie, and the first with a capital."""
    first = WORD.search(text)
    assert first is not None

    def respell(match: regex.Match[str]) -> str:
        word = min(spellings(match[0]), key=cost)
        is_capitalised = match.start() == first.start() or word.split("'")[0] == "i"
        return word[0].upper() + word[1:] if is_capitalised else word

    return WORD.sub(respell, text)

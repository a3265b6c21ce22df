"""The ways in which real text differs from a clean corpus, each as a function from a pair to a new pair.

A function returns its pair unchanged where it does not apply, as with case in a script that has none.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random

import regex

from crossdec.text.words import UNSPACED

Pair = tuple[str, str]

# The share of the micro-batches that each kind rewrites. The last two work on token ids, not on text.
DEFAULT_SHARES = {
    "names": 0.1,
    "unknown": 0.04,
    "numbers": 0.15,
    "typos": 0.04,
    "stop": 0.06,
    "typography": 0.1,
    "title": 0.04,
    "capitals": 0.015,
    "subwords": 0.0,
    "placeholders": 1 / 6,
}

LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]"
WORD = regex.compile(rf"{LETTER}+", regex.V1)
WORD_START = regex.compile(r"(?<![\w'’%\\/.<{&])\p{Ll}\w*")  # not the s of "it's", "%s" or ".so"
NUMBER = regex.compile(rf"(?<!{LETTER}|[\d%{{])[0-9]++(?!{LETTER})", regex.V1)  # not "21st" or "%1"
FULL_STOP = regex.compile(r"(?<=[^.\s])\s*[.。।॥۔։።။។]$")
ENDING = regex.compile(r"\s*[\p{Sentence_Terminal}\p{Pe}\p{Pf}\"]*$")
CODE = regex.compile(r"[%{<\\&@]\w|://")  # its case matters
VOWELS = "aeiouy"
# First and last code points of alphabets and emoji that turn up in the text of any language.
FOREIGN = [(0x3B1, 0x3C9), (0x430, 0x44F), (0x4E00, 0x9FA5), (0x3041, 0x3093), (0x1F600, 0x1F64F)]

CURLY = [
    (regex.compile(r'(?<![^\s(\[])"'), "“"),
    (regex.compile('"'), "”"),
    (regex.compile(r"(?<![^\s(\[“])'"), "‘"),
    (regex.compile("'"), "’"),
    (regex.compile(r"\.\.\."), "…"),
]
STRAIGHT = str.maketrans({"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'", "–": "-", "—": " - ", "…": "..."})


class Context:
    """What a function may use besides its pair: random numbers, and the other pairs of the micro-batch."""

    def __init__(self, pairs: Sequence[Pair], random: Random) -> None:
        self.pairs, self.random = pairs, random

    @cached_property
    def cased(self) -> bool:
        """False for a corpus that was put into lower case."""
        return any(source != source.lower() for source, _ in self.pairs)

    @cached_property
    def words(self) -> list[str]:
        """The sources' words, or the targets' if no spaces mark any in the sources."""
        for side in zip(*self.pairs, strict=True):
            if words := [word for word in WORD.findall(" ".join(side).lower()) if len(word) > 2]:
                return words
        return []

    def invent(self, like: str) -> str:
        """A new word made of pieces of real ones. It begins with a vowel if `like` does, as in "d'Alice"."""
        random, words = self.random, self.words or [like.lower()]
        starts = (random.choice(words)[: random.randint(1, 4)] for _ in range(20))
        word = next((start for start in starts if is_vowel(start[0]) == is_vowel(like[0])), like[0].lower())
        length = random.randint(4, 8)  # a shorter one might be a real word
        while len(word) < length:  # a vowel follows a consonant, so that it can be pronounced
            pieces = (random.choice(words)[1:][random.randint(0, 2) :][:3] for _ in range(20))
            word += next(
                (new for new in pieces if new and is_vowel(new[0]) != is_vowel(word[-1])), like[-2:].lower()
            )
        return word

    def may_change_case(self, source: str) -> bool:
        lower = sum(map(str.islower, source))
        return self.cased and 2 * lower > sum(map(str.isalpha, source)) and not CODE.search(source)


def names(source: str, target: str, context: Context) -> Pair:
    """Replace the capitalised words that both sides share with invented names."""
    new = {}
    for word in shared(WORD, source, target):
        if len(word) > 2 and word[0].isupper():
            name = context.invent(word)
            new[word] = name[: len(word)].upper() if word.isupper() else name.capitalize()
    return replace(WORD, new, source, target)


def unknown(source: str, target: str, context: Context) -> Pair:
    """Put the same unknown word on both sides, in place of one that they share or else at their ends."""
    random = context.random
    words = [word for word in shared(WORD, source, target) if len(word) > 4 and not word[0].isupper()]
    old = random.choice(words or context.words or ["word"])
    word = context.invent(old)
    if (form := random.random()) < 0.15:
        word += random.choice(["_", "-", ".", ""]) + random.choice(
            [context.invent(old), str(random.randrange(99))]
        )
    elif form < 0.25:
        first, last = random.choice(FOREIGN)
        word = "".join(chr(random.randint(first, last)) for _ in range(random.randint(1, 3)))
    if words:
        return replace(WORD, {old: word}, source, target)
    if random.random() < 0.3:
        source, target = (
            ENDING.sub(lambda end: f" ({word}){end[0]}", text, count=1) for text in (source, target)
        )
    return source, target


def numbers(source: str, target: str, context: Context) -> Pair:
    """Change the numbers that both sides share. A last digit stays, since plural forms depend on it."""
    new = {}
    for number in shared(NUMBER, source, target):
        if number == "1" or number.startswith("0"):
            continue
        ending = number[-2:] if number[-2:-1] == "1" else number[-1]  # so do eleven to nineteen
        length = max(len(number) - len(ending), context.random.randint(0, 1))
        digits = context.random.choices("0123456789", k=length)
        if digits:
            digits[0], digits[-1] = context.random.choices("23456789", k=2)
        if len(digits) > 1 and context.random.random() < 0.5:  # a year still looks like one
            digits[0] = number[0]
        new[number] = "".join(digits) + ending
    return replace(NUMBER, new, source, target)


def typos(source: str, target: str, context: Context) -> Pair:
    """Mistype a word or two of the source. Words that the target shares are to be copied, not corrected."""
    random, copied = context.random, set(WORD.findall(target))
    words = [match for match in WORD.finditer(source) if len(match[0]) > 3 and match[0] not in copied]
    for match in sorted(random.sample(words, min(len(words), 1 + len(words) // 8)), key=lambda m: -m.start()):
        word, at = match[0], random.randrange(1, len(match[0]) - 1)
        mistakes = [
            word[:at] + word[at + 1 :],
            word[:at] + word[at] + word[at:],
            word[:at] + word[at + 1] + word[at] + word[at + 2 :],
            word[:at] + random.choice(random.choice(words)[0].lower()) + word[at + 1 :],
        ]
        if (bare := without_accents(word)) != word:
            mistakes += [bare, bare]
        source = source[: match.start()] + random.choice(mistakes) + source[match.end() :]
    return source, target


def stop(source: str, target: str, context: Context) -> Pair:
    """Take the final full stop off both sides."""
    if not FULL_STOP.search(source) or target.endswith(("!", "?", "！", "？", "..")):
        return source, target
    return FULL_STOP.sub("", source), FULL_STOP.sub("", target)


def typography(source: str, target: str, context: Context) -> Pair:
    """Make the source's straight quotes and dashes curly and long, or its curly ones straight."""
    if (straight := source.translate(STRAIGHT)) != source:
        return " ".join(straight.split()), target
    for pattern, curly in CURLY:
        source = pattern.sub(curly, source)
    return source.replace(" - ", context.random.choice([" – ", " — ", "—"])), target


def title(source: str, target: str, context: Context) -> Pair:
    """Put the source in Title Case, often without its full stop. The target stays in sentence case."""
    if not context.may_change_case(source):
        return source, target
    if source[:1].islower():
        target = upper(target[:1], target) + target[1:]
    shortest = context.random.choice([1, 1, 4])  # some styles leave short words alone

    def capitalised(word: regex.Match[str]) -> str:
        return (
            upper(word[0][0], source) + word[0][1:]
            if len(word[0]) >= shortest or not word.start()
            else word[0]
        )

    source = WORD_START.sub(capitalised, source)
    return stop(source, target, context) if context.random.random() < 0.5 else (source, target)


def capitals(source: str, target: str, context: Context) -> Pair:
    """Put both sides in CAPITALS."""
    if not context.may_change_case(source):
        return source, target
    return upper(source, source), upper(target, target)


# In the order in which they are applied.
REWRITES: dict[str, Callable[[str, str, Context], Pair]] = {
    rewrite.__name__: rewrite
    for rewrite in (names, unknown, numbers, typos, stop, typography, title, capitals)
}


def shared(pattern: regex.Pattern[str], source: str, target: str) -> list[str]:
    """The matches that both sides hold equally often."""
    ours, theirs = Counter(pattern.findall(source)), Counter(pattern.findall(target))
    return [match for match, count in ours.items() if theirs[match] == count]


def replace(pattern: regex.Pattern[str], new: dict[str, str], source: str, target: str) -> Pair:
    if new:
        source, target = (pattern.sub(lambda old: new.get(old[0], old[0]), text) for text in (source, target))
    return source, target


def upper(text: str, sentence: str) -> str:
    """A dotless ı in the sentence marks a Turkic language, whose capital i has a dot."""
    return (text.replace("i", "İ") if "ı" in sentence else text).upper()


def without_accents(word: str) -> str:
    return unicodedata.normalize("NFC", regex.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", word)))


def is_vowel(letter: str) -> bool:
    return without_accents(letter.lower()) in VOWELS

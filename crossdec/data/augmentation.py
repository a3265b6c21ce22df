"""Noise for training pairs: the ways in which real text differs from a clean corpus.

`Augmenter` applies it to token ids. Each kind that works on text is a function from a pair to a new pair,
which returns its pair unchanged where it does not apply, as with case in a script that has none.
"""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING

import regex

from crossdec.text.form import UNSPACED

if TYPE_CHECKING:  # the command reads DEFAULT_SHARES before it loads these
    from numpy.random import Generator
    from transformers import PreTrainedTokenizerBase

Ids = list[int]
Pair = tuple[str, str]
IdPair = tuple[Ids, Ids]

# The share of the batches that each kind rewrites. The last works on token ids, not on text.
DEFAULT_SHARES = {
    "names": 0.1,
    "unknown": 0.04,
    "typography": 0.1,
    "title": 0.04,
    "capitals": 0.015,
    "placeholders": 1 / 6,
}

LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]"
WORD = regex.compile(rf"{LETTER}+", regex.V1)
WORD_START = regex.compile(r"(?<![\w'’%\\/.<{&])\p{Ll}\w*")  # not the s of "it's", "%s" or ".so"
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


@dataclass
class Augmenter:
    """Adds noise to a micro-batch of token ids. A pair that would grow past `max_length` stays as it is.

    Each kind applies to a whole batch, whose pairs then grow alike and need little padding. The special
    tokens at either end of a side stay as they are, and so does a task prefix.
    """

    tokenizer: PreTrainedTokenizerBase
    shares: Mapping[str, float]  # of the batches, for each kind
    max_length: int
    empty_sources: Sequence[Ids] = ()  # an empty text's ids in each direction, which show its prefix
    placeholders: Callable[[Ids, Ids, Generator], IdPair] | None = None  # a `PlaceholderTeacher`

    def __post_init__(self) -> None:
        added = {index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        self.special = frozenset({*added, *self.tokenizer.all_special_ids})
        self.frame = self.special - {self.tokenizer.unk_token_id}
        self.prefixes = [[token for token in ids if token not in self.frame] for ids in self.empty_sources]
        for prefix in self.prefixes:  # a space at its end becomes part of the text's first token
            if prefix and not self.decode(prefix[-1:]).strip():
                prefix.pop()

    def choose_kinds(self, rng: Generator) -> list[str]:
        """Draw the kinds of noise for one batch."""
        return [kind for kind in DEFAULT_SHARES if rng.random() < self.shares.get(kind, 0)]

    def __call__(self, pairs: list[IdPair], kinds: Collection[str], rng: Generator) -> list[IdPair]:
        noisy, random = pairs, Random(int(rng.integers(2**63)))
        if rewrites := [rewrite for kind, rewrite in REWRITES.items() if kind in kinds]:
            noisy = self.rewrite(noisy, rewrites, random)
        if "placeholders" in kinds and self.placeholders:
            noisy = [self.placeholders(source, target, rng) for source, target in noisy]
        return [
            new if max(map(len, new)) <= self.max_length else old
            for new, old in zip(noisy, pairs, strict=True)
        ]

    def rewrite(self, pairs: list[IdPair], rewrites: list[Rewrite], random: Random) -> list[IdPair]:
        """Decode the pairs, apply the rewrites to their text, and encode the sides that changed."""
        framed = [[self.unframe(side) for side in pair] for pair in pairs]
        old = {
            row: (self.decode(source), self.decode(target))
            for row, ((_, source, _), (_, target, _)) in enumerate(framed)
            # Text would not bring back an <unk> or a placeholder.
            if source and target and self.special.isdisjoint(source + target)
        }
        context, new = Context(list(old.values()), random), old
        for rewrite in rewrites:
            new = {row: rewrite(source, target, context) for row, (source, target) in new.items()}

        result, spoilt = [list(pair) for pair in pairs], set()
        for side, argument in enumerate(("text", "text_target")):
            if rows := [row for row in new if new[row][side] != old[row][side]]:
                texts = {argument: [new[row][side] for row in rows]}
                encoded = self.tokenizer(**texts, add_special_tokens=False, verbose=False)["input_ids"]
                for row, ids in zip(rows, encoded, strict=True):
                    before, _, after = framed[row][side]
                    result[row][side] = before + ids + after
                    if not self.special.isdisjoint(ids):  # a character that the tokenizer lacks
                        spoilt.add(row)
        return [pairs[row] if row in spoilt else (sides[0], sides[1]) for row, sides in enumerate(result)]

    def decode(self, ids: Ids) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def unframe(self, ids: Ids) -> tuple[Ids, Ids, Ids]:
        """Cut a side in three: the tags and task prefix, the text's own tokens, and the end."""
        start, end = 0, len(ids)
        while start < end and ids[start] in self.frame:
            start += 1
        found = [prefix for prefix in self.prefixes if ids[start : start + len(prefix)] == prefix]
        start += max(map(len, found), default=0)
        while start < end and ids[end - 1] in self.frame:
            end -= 1
        return ids[:start], ids[start:end], ids[end:]


@dataclass
class Context:
    """What a function may use besides its pair: random numbers, and the other pairs of the micro-batch."""

    pairs: Sequence[Pair]
    random: Random

    @cached_property
    def cased(self) -> bool:
        """Whether any source has a capital letter, which a corpus that was put into lower case has not."""
        return any(source != source.lower() for source, _ in self.pairs)

    @cached_property
    def words(self) -> list[str]:
        """The sources' words, or the targets' if no spaces mark any in the sources."""
        for side in zip(*self.pairs, strict=True):
            if words := [word for word in WORD.findall(" ".join(side).lower()) if len(word) > 2]:
                return words
        return []

    def invent(self, like: str) -> str:
        """Make a word from pieces of real ones. It begins with a vowel if `like` does, as in "d'Alice"."""
        random, words = self.random, self.words or [like.lower()]
        starts = (random.choice(words)[: random.randint(1, 4)] for _ in range(20))
        word = next((start for start in starts if is_vowel(start[0]) == is_vowel(like[0])), like[0].lower())
        length = random.randint(4, 8)  # a shorter one might be a real word
        while len(word) < length:  # a vowel follows a consonant, so that it can be pronounced
            pieces = (random.choice(words)[1:][random.randint(0, 2) :][:3] for _ in range(20))
            fitting = (piece for piece in pieces if piece and is_vowel(piece[0]) != is_vowel(word[-1]))
            word += next(fitting, like[-2:].lower())
        return word

    def may_change_case(self, source: str) -> bool:
        lower = sum(map(str.islower, source))
        return self.cased and 2 * lower > sum(map(str.isalpha, source)) and not CODE.search(source)


def names(source: str, target: str, context: Context) -> Pair:
    """Replace the capitalised words that both sides share with invented names."""
    new = {}
    for word in shared(source, target):
        if len(word) > 2 and word[0].isupper():
            name = context.invent(word)
            new[word] = name[: len(word)].upper() if word.isupper() else name.capitalize()
    return replace(new, source, target)


def unknown(source: str, target: str, context: Context) -> Pair:
    """Put the same unknown word on both sides, in place of one that they share or else at their ends."""
    random = context.random
    words = [word for word in shared(source, target) if len(word) > 4 and not word[0].isupper()]
    old = random.choice(words or context.words or ["word"])
    word = context.invent(old)
    if (form := random.random()) < 0.15:
        word += random.choice(["_", "-", ".", ""])
        word += random.choice([context.invent(old), str(random.randrange(99))])
    elif form < 0.25:
        first, last = random.choice(FOREIGN)
        word = "".join(chr(random.randint(first, last)) for _ in range(random.randint(1, 3)))
    if words:
        return replace({old: word}, source, target)
    if random.random() < 0.3:
        source, target = (ENDING.sub(rf" ({word})\g<0>", text, count=1) for text in (source, target))
    return source, target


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
        if len(word[0]) < shortest and word.start():
            return word[0]
        return upper(word[0][0], source) + word[0][1:]

    source = WORD_START.sub(capitalised, source)
    is_statement = FULL_STOP.search(source) and not target.endswith(("!", "?", "！", "？", ".."))
    if context.random.random() < 0.5 and is_statement:
        return FULL_STOP.sub("", source), FULL_STOP.sub("", target)
    return source, target


def capitals(source: str, target: str, context: Context) -> Pair:
    """Put both sides in CAPITALS."""
    if not context.may_change_case(source):
        return source, target
    return upper(source, source), upper(target, target)


Rewrite = Callable[[str, str, Context], Pair]
# In the order in which they are applied.
REWRITES: dict[str, Rewrite] = {each.__name__: each for each in (names, unknown, typography, title, capitals)}


def shared(source: str, target: str) -> list[str]:
    """Return the words that both sides hold equally often."""
    ours, theirs = Counter(WORD.findall(source)), Counter(WORD.findall(target))
    return [word for word, count in ours.items() if theirs[word] == count]


def replace(new: dict[str, str], source: str, target: str) -> Pair:
    if new:
        source, target = (WORD.sub(lambda old: new.get(old[0], old[0]), text) for text in (source, target))
    return source, target


def upper(text: str, sentence: str) -> str:
    """Put the text in capitals. A dotless ı in the sentence marks a Turkic language, where i becomes İ."""
    return (text.replace("i", "İ") if "ı" in sentence else text).upper()


def is_vowel(letter: str) -> bool:
    return unicodedata.normalize("NFD", letter.lower())[0] in VOWELS

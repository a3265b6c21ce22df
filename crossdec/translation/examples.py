"""A sentence's examples from a translation memory, and what their words show about its translation.

A model that is decoded with examples tends to follow the closest one too far. It drops what the sentence has
and the example lacks, even a "not". The words that sources and targets have together reveal most such cases.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import regex

from crossdec.engines import Example, Guide
from crossdec.text.form import UNSPACED, Cost, Typography
from crossdec.text.segment import HOLE
from crossdec.translation import checks
from crossdec.translation.results import Match

Words = tuple[str, ...]

WORD = regex.compile(rf"[{UNSPACED}]|[[\w{HOLE}]--[{UNSPACED}]]+", regex.V1)
STEM = 5  # letters, which a word's inflected forms share
MIN_LETTERS = 3  # a shorter word often has no word of its own in a translation
MIN_CLOSE = 0.5  # the similarity from which an example may pass on its negations
MIN_LOSS = 0.5  # of a word's Dice coefficient with its likeliest translation, if the answer has the next best
# A state says little of whether its sentence is negated, so in these languages the words must tell.
NEGATIONS = {
    "en": "not t cannot no never none nothing nobody neither nor without",  # the t of "don't"
    "de": "nicht nie niemals nichts niemand ohne kein keine keinen keinem keiner keines",
    "es": "no nunca jamás nada nadie ni sin ningún ninguna ninguno",
    "fr": "pas non jamais rien ni sans aucun aucune impossible introuvable",
    "it": "non mai niente nulla né senza nessun nessuna nessuno",
    "nl": "niet nooit niets niemand geen zonder",
    "pl": "nie nigdy nic nikt ani bez",
    "pt": "não nunca nada ninguém nem sem nenhum nenhuma",
    "ru": "не нет ни нельзя никогда без",
    "zh": "不 没 沒 无 無 未 非 勿 别 別",
}


def negations(words: Words, language: str) -> int:
    """Return how many of the words negate."""
    return sum(map(NEGATIONS.get(language, "").split().count, words))


def words_of(text: str) -> Words:
    """Return the words of a prompt or an answer, without their case and punctuation."""
    return tuple(WORD.findall(text.casefold()))


class Prepared(NamedTuple):
    """A sentence and its translation as a model reads and writes them, and the words of each."""

    ids: Example
    read: Words
    written: Words


@dataclass(frozen=True)
class Examples:
    """What a memory gives to a sentence."""

    prepared: tuple[Prepared, ...]  # the closest first
    typography: Typography
    match: Match
    guide_the_model: bool = True  # or they only check its answer

    def guide(self, read: Words, cost: Cost) -> Guide:
        """Return what the model is decoded with. There is doubt where only it can tell a difference."""
        if not self.guide_the_model:
            return Guide()
        sources, stems, everyone = self._places[0], _stems(read), 2 ** len(self.prepared) - 1
        new = [word for word in read if word[:STEM] not in sources and word[1:].isalpha() and cost(word) == 1]
        unwanted = {stem for stem, places in sources.items() if places == everyone} - stems
        # The sentence may only add a word such as "not" to an example, or lack one that every example has.
        shortest = len(read) - len(new) - 1
        adds = new and any(len(one.read) >= shortest and _stems(one.read) <= stems for one in self.prepared)
        drops = stems <= sources.keys() and any(
            word in unwanted for one in self.prepared[:1] for word in one.read
        )
        return Guide(tuple(one.ids for one in self.prepared), 2 if drops else 1 if adds or unwanted else 0)

    def faults(self, read: Words, written: Words, languages: tuple[str, str]) -> Iterator[checks.Fault]:
        """Find the words that an answer leaves out, and that it is the translation of another sentence."""
        omitted = [word for word in read if self._is_omitted(word, written)]
        yield from map(checks.OMITTED.of, omitted)
        if not self.guide_the_model or any(one.read == read for one in self.prepared):
            return
        if self._has_wrong_polarity(read, written, languages):
            yield checks.BORROWED.of(" ".join(self.prepared[0].read))
            return
        lenders = [one.read for one in self.prepared if _stems(one.written) == _stems(written)]
        # Two sources may well share a translation, if the examples show that for each word.
        is_known = _stems(read) <= self._places[0].keys()
        if lenders and (omitted or not is_known or _is_nested(set(lenders[0]), set(read))):
            yield checks.BORROWED.of(" ".join(lenders[0]))

    def _has_wrong_polarity(self, read: Words, written: Words, languages: tuple[str, str]) -> bool:
        """Return whether it has more or fewer negations than the closest example, and the answer does not."""
        if not (self.prepared and self.match.similarity >= MIN_CLOSE and set(languages) <= NEGATIONS.keys()):
            return False
        ours, theirs = map(negations, (read, written), languages)
        source, target = map(negations, (self.prepared[0].read, self.prepared[0].written), languages)
        return ours not in (source, theirs) and (ours - source) * (theirs - target) <= 0

    def _is_omitted(self, word: str, written: Words) -> bool:
        """Return whether the answer has nothing like the word with which the examples translate this one."""
        sources, targets = self._places
        own = sources.get(word[:STEM])
        if not own or len(word) < MIN_LETTERS or any(other.startswith(word[:4]) for other in written):
            return False

        def dice(other: int) -> float:
            return 2 * (own & other).bit_count() / (own.bit_count() + other.bit_count())

        found = max((dice(targets.get(stem, 0)) for stem in _stems(written)), default=0)
        return found <= 1 - MIN_LOSS and max(map(dice, targets.values()), default=0) - found >= MIN_LOSS

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int]]:
        """For the stems of the sources and of the targets, a bit for each example that has them."""
        sources: dict[str, int] = defaultdict(int)
        targets: dict[str, int] = defaultdict(int)
        for at, one in enumerate(self.prepared):
            for places, words in ((sources, one.read), (targets, one.written)):
                for word in words:
                    places[word[:STEM]] |= 1 << at
        return sources, targets


def _is_nested(one: set[str], other: set[str]) -> bool:
    """Return whether one only adds words to the other."""
    return one < other or other < one


def _stems(words: Words) -> set[str]:
    return {word[:STEM] for word in words}

"""What a sample of a corpus teaches about its encoding, its two languages and its word alignment."""

from collections.abc import Sequence

import numpy as np
import regex
from xxhash import xxh3_64_intdigest

from crossdec.data.audit import rules
from crossdec.data.audit.findings import Reason
from crossdec.data.audit.languages import Column, wrong_languages
from crossdec.data.audit.mojibake import Mojibake
from crossdec.data.audit.parallelism import Parallelism
from crossdec.data.audit.shifts import OFFSETS
from crossdec.data.cleaning import Pairs

FEWEST_TO_LEARN = 200  # pairs
FEWEST_WORDS = 3  # on each side; the entries of a word list have too little in common to be aligned
SURE = 4.0  # log-odds above which no neighbouring line is tried
NOT_WORD = regex.compile(r"\W+")

Texts = Sequence[str]
Words = list[str]


class Judge:
    def __init__(self, sources: Texts, targets: Texts, validation: Sequence[Pairs]) -> None:
        """Learn from a sample of pairs in random order."""
        held_out = (
            text for pairs in validation for sides in pairs.texts() for side in sides for text in side
        )
        self.held_out = {_fingerprint(text) for text in held_out if text.strip()}
        self.mojibake = Mojibake(sources), Mojibake(targets)
        self.columns: list[Column] = []
        self.parallelism: Parallelism | None = None
        if len(sources) < FEWEST_TO_LEARN:
            return
        ours, theirs = _words(sources), _words(targets)
        own = _own_words(ours, theirs)
        self.columns = [Column(texts) for texts in own]
        swapped, wrong = wrong_languages(self.columns, *own)
        # Copies would teach the word alignment that the best translation of a word is itself.
        copied = np.array(list(map(rules.is_copy, ours, theirs)))
        sound = np.flatnonzero(_alignable(ours, theirs) & ~(swapped | wrong | copied)).tolist()
        if len(sound) >= FEWEST_TO_LEARN // 2:
            self.parallelism = Parallelism([sources[row] for row in sound], [targets[row] for row in sound])

    def judge(self, sources: Texts, targets: Texts) -> tuple[np.ndarray, np.ndarray]:
        """For consecutive pairs, what is wrong with each apart from its alignment, and its `_log_odds`."""
        ours, theirs = _words(sources), _words(targets)
        swapped = wrong = np.zeros(len(sources), bool)
        if self.columns:
            swapped, wrong = wrong_languages(self.columns, *_own_words(ours, theirs))
        reasons = np.array(list(map(self._reason, sources, targets, ours, theirs, swapped, wrong)))
        return reasons, self._log_odds(sources, targets, _alignable(ours, theirs))

    def _reason(
        self, source: str, target: str, ours: Words, theirs: Words, swapped: bool, wrong: bool
    ) -> Reason:
        if not (source.strip() and target.strip()):
            return Reason.EMPTY
        if self.held_out and not self.held_out.isdisjoint(map(_fingerprint, (source, target))):
            return Reason.OVERLAP
        if self.mojibake[0].found_in(source) or self.mojibake[1].found_in(target):
            return Reason.ENCODING
        if rules.is_copy(ours, theirs):
            return Reason.UNTRANSLATED
        if swapped or wrong:
            return Reason.SWAPPED if swapped else Reason.LANGUAGE
        if rules.placeholders_differ(source, target):
            return Reason.PLACEHOLDERS
        return Reason.NUMBERS if rules.numbers_differ(source, target) else Reason.NONE

    def _log_odds(self, sources: Texts, targets: Texts, alignable: np.ndarray) -> np.ndarray:
        """(pairs, OFFSETS): that each source is translated by the target at each offset from it.

        A pair that cannot be judged gets SURE at every offset, which neither flags it nor ends a shift.
        """
        log_odds = np.full((len(sources), len(OFFSETS)), SURE)
        if not (model := self.parallelism):
            return log_odds
        ours, theirs = model.encode(sources), model.encode(targets)
        doubtful = np.flatnonzero(alignable)
        log_odds[doubtful] = -SURE
        for column, offset in enumerate(OFFSETS):
            rows = doubtful[(doubtful + offset >= 0) & (doubtful + offset < len(sources))]
            log_odds[rows, column] = model.log_odds(
                [ours[i] for i in rows], [theirs[i + offset] for i in rows]
            )
            if offset == 0:
                doubtful = rows[log_odds[rows, 0] < SURE]
        return log_odds


def _words(texts: Texts) -> list[Words]:
    return [rules.words(text) for text in texts]


def _alignable(sources: list[Words], targets: list[Words]) -> np.ndarray:
    return np.minimum(list(map(len, sources)), list(map(len, targets))) >= FEWEST_WORDS


def _own_words(sources: list[Words], targets: list[Words]) -> tuple[Texts, Texts]:
    """Each side without the words that both have, such as names, which say nothing about its language."""
    shared = [set(ours).intersection(theirs) for ours, theirs in zip(sources, targets, strict=True)]

    def without_shared(side: list[Words]) -> Texts:
        return [
            " ".join([w for w in words if w not in both]) for words, both in zip(side, shared, strict=True)
        ]

    return without_shared(sources), without_shared(targets)


def _fingerprint(text: str) -> int:
    """The same for texts that differ only in case, spacing and punctuation."""
    return xxh3_64_intdigest((NOT_WORD.sub("", text.casefold()) or text).encode())

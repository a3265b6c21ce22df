"""Finding the suspect pairs of a corpus. The audit learns from the corpus itself, so any language will do."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
import regex
from tqdm import tqdm
from xxhash import xxh3_64_intdigest

from crossdec.data.audit import alignment, rules
from crossdec.data.audit.alignment import MAX_OFFSET, OFFSETS, Parallelism, Shift
from crossdec.data.audit.languages import Column, is_swapped, wrong_languages
from crossdec.data.audit.languages import refuse_swapped as refuse_swapped
from crossdec.data.cleaning import Pairs

logger = logging.getLogger(__name__)

SAMPLE_BYTES = 6_000_000  # of text to learn from
CHUNK_BYTES = 1_000_000  # of text in memory while pairs are judged
PAIR_BYTES = 30  # added to a pair's size, since even an empty one takes memory
LEAST_PRIOR = 0.2  # that a pair is misaligned; the true share would find too few of them in a clean corpus
MOST_NOISE = 0.6  # the share of random pairs above which the corpus as a whole is in doubt
FEWEST_TO_LEARN = 200  # pairs
FEWEST_WORDS = 3  # on each side; the entries of a word list have too little in common to be aligned
SURE = 4.0  # log-odds above which no neighbouring line is tried
NOT_WORD = regex.compile(r"\W+")
MAX_LISTED_SHIFTS = 10

# The quick audit before training.
QUICK_BYTES = 600_000
QUICK_WINDOW = 100  # consecutive pairs, so that a shift shows
BAD_SHARE = 0.05


class Reason(IntEnum):
    """Why a pair is suspect. Where several reasons apply, the first one here is given."""

    meaning: str

    def __new__(cls, value: int, meaning: str = "") -> "Reason":
        reason = int.__new__(cls, value)
        reason._value_, reason.meaning = value, meaning
        return reason

    NONE = 0
    EMPTY = 1, "a side is empty"
    OVERLAP = 2, "a side is also in the validation set"
    ENCODING = 3, "the text was read in the wrong encoding"
    UNTRANSLATED = 4, "one side is a copy of the other"
    SWAPPED = 5, "each side is in the other's language"
    LANGUAGE = 6, "a side is not in its column's language"
    SHIFTED = 7, "the translation is on a neighbouring line"
    MISALIGNED = 8, "the sides do not translate each other"
    PLACEHOLDERS = 9, "the placeholders or tags differ"
    NUMBERS = 10, "the numbers differ"

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Findings:
    """What an audit found. As a string it is the report."""

    reasons: np.ndarray  # (pairs,): a Reason for each
    shifts: list[Shift]
    judged: bool  # whether there were enough pairs to learn the languages and the word alignment from
    parallel: bool  # False if the corpus's pairs match no better than pairs drawn at random
    swapped: bool  # whether the whole corpus has each side in the other's language

    def counts(self) -> dict[Reason, int]:
        """Return the number of pairs for each reason that occurs, most common first."""
        counts = np.bincount(self.reasons, minlength=len(Reason))
        found = [reason for reason in Reason if reason and counts[reason]]
        return {reason: int(counts[reason]) for reason in sorted(found, key=lambda reason: -counts[reason])}

    def advice(self) -> Iterator[str]:
        """Yield the warnings about the corpus as a whole."""
        if self.swapped:
            yield "The whole corpus has its sides swapped; swap the files' names or the columns."
        if not self.judged:
            yield "There are too few sentences to learn from, so the pairs' alignment was not checked."
        if not self.parallel:
            yield (
                "The two sides match little better than sentences paired at random; "
                "check that they are translations of each other, in the same order."
            )
        if Reason.ENCODING in self.counts():
            yield "If the file itself was read in the wrong encoding, name the right one with `encoding`."

    def __str__(self) -> str:
        suspect, total = np.count_nonzero(self.reasons), len(self.reasons)
        lines = [f"Suspect pairs: {suspect:,} of {total:,} ({suspect / total:.1%})."]
        for reason, count in self.counts().items():
            first = np.argmax(self.reasons == reason) + 1
            lines.append(f"{count:>9,}  {reason.label:<13} {reason.meaning}; first in pair {first:,}")
        longest = sorted(self.shifts, key=lambda shift: shift.start - shift.stop)[:MAX_LISTED_SHIFTS]
        lines += map(str, sorted(longest))
        if len(self.shifts) > len(longest):
            lines.append(f"Shorter stretches that are shifted too: {len(self.shifts) - len(longest):,}.")
        return "\n".join(lines)


class Chunk:
    """Some pairs in memory: which are copies, which are long enough to align, and their unshared words."""

    def __init__(self, sources: list[str], targets: list[str]) -> None:
        self.sources, self.targets = sources, targets
        ours, theirs = list(map(rules.words, sources)), list(map(rules.words, targets))
        self.copied = np.array(list(map(rules.is_copy, ours, theirs)))
        self.alignable = np.minimum(list(map(len, ours)), list(map(len, theirs))) >= FEWEST_WORDS
        self.unshared = list(map(_unshared, ours, theirs)), list(map(_unshared, theirs, ours))


def audit(pairs: Pairs, *, validation: Sequence[Pairs] = (), progress: bool = False) -> Findings:
    """Learn from a sample of the corpus, and then judge every pair, a chunk at a time."""
    judge = Judge(_sample(pairs), validation)
    reasons = np.zeros(len(pairs), np.uint8)
    log_odds = np.zeros((len(pairs), len(OFFSETS)), np.float16)
    with tqdm(total=len(pairs), unit=" pairs", disable=None if progress else True, leave=False) as bar:
        filled = (pairs.sizes.sum(1) + PAIR_BYTES).cumsum() // CHUNK_BYTES
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(filled)) + 1).tolist(), len(pairs)]):
            # A chunk is read with its neighbouring rows, where a shifted translation may lie.
            low = max(0, start - MAX_OFFSET)
            chunk = Chunk(*_texts(pairs[low : stop + MAX_OFFSET]))
            inner = slice(start - low, stop - low)
            reasons[start:stop] = judge.reasons(chunk)[inner]
            log_odds[start:stop] = judge.log_odds(chunk)[inner]
            bar.update(stop - start)

    def flag(rows: np.ndarray | slice, reason: Reason) -> None:
        found = reasons[rows]
        reasons[rows] = np.where((found == Reason.NONE) | (found > reason), reason, found)

    shifts = alignment.find_shifts(log_odds)
    for shift in shifts:
        flag(slice(shift.start, shift.stop), Reason.SHIFTED)
    noise = judge.parallelism.noise if judge.parallelism else 0.0
    prior = max(noise, LEAST_PRIOR)
    flag(log_odds[:, 0] < np.log(prior / (1 - prior)), Reason.MISALIGNED)
    swapped = is_swapped(pairs.dataset, pairs.languages)
    return Findings(reasons, shifts, bool(judge.parallelism), parallel=noise < MOST_NOISE, swapped=swapped)


def warn_if_suspect(pairs: Pairs) -> None:
    """Audit a sample of a corpus that is still in its file's order, and log a warning if it looks bad."""
    if len(pairs) < FEWEST_TO_LEARN:
        return
    wanted = max(10 * QUICK_WINDOW, int(len(pairs) * QUICK_BYTES / max(1, pairs.sizes.sum())))
    starts = np.linspace(0, len(pairs) - QUICK_WINDOW, wanted // QUICK_WINDOW).astype(int)
    if wanted < len(pairs):
        pairs = pairs[np.add.outer(starts, np.arange(QUICK_WINDOW)).ravel()]
    findings = audit(pairs)
    counts = findings.counts()
    counts.pop(Reason.EMPTY, None)  # cleaning drops these and says so
    if not findings.parallel:
        problem = "its two sides do not seem to translate each other"
    elif (share := sum(counts.values()) / len(pairs)) > BAD_SHARE:
        commonest = ", ".join(f"{reason.label} {counts[reason]:,}" for reason in list(counts)[:3])
        problem = f"{share:.0%} of {len(pairs):,} sampled pairs look wrong ({commonest})"
    else:
        return
    logger.warning("%s: %s; check it with crossdec corpus --audit --rejects FILE.", pairs.name, problem)


class Judge:
    """Judges pairs by the encoding, languages and word alignment that it learns from a shuffled sample."""

    def __init__(self, sample: Chunk, validation: Sequence[Pairs]) -> None:
        sources, targets = sample.sources, sample.targets
        held_out = [text for pairs in validation for ours, theirs in pairs.texts() for text in ours + theirs]
        self.held_out = {_fingerprint(text) for text in held_out if text.strip()}
        self.mojibake = rules.Mojibake(sources), rules.Mojibake(targets)
        self.columns = [Column(texts) for texts in sample.unshared if len(texts) >= FEWEST_TO_LEARN]
        self.parallelism: Parallelism | None = None
        swapped, wrong = wrong_languages(self.columns, *sample.unshared)
        # Copies would teach the word alignment that the best translation of a word is itself.
        sound = np.flatnonzero(sample.alignable & ~(swapped | wrong | sample.copied)).tolist()
        if self.columns and len(sound) >= FEWEST_TO_LEARN // 2:
            self.parallelism = Parallelism([sources[row] for row in sound], [targets[row] for row in sound])

    def reasons(self, chunk: Chunk) -> np.ndarray:
        """Return each pair's first fault, apart from its alignment."""
        swapped, wrong = wrong_languages(self.columns, *chunk.unshared)
        return np.array(list(map(self._reason, chunk.sources, chunk.targets, chunk.copied, swapped, wrong)))

    def _reason(self, source: str, target: str, copied: bool, swapped: bool, wrong: bool) -> Reason:
        if not (source.strip() and target.strip()):
            return Reason.EMPTY
        if self.held_out and not self.held_out.isdisjoint(map(_fingerprint, (source, target))):
            return Reason.OVERLAP
        if self.mojibake[0].found_in(source) or self.mojibake[1].found_in(target):
            return Reason.ENCODING
        if copied:
            return Reason.UNTRANSLATED
        if swapped or wrong:
            return Reason.SWAPPED if swapped else Reason.LANGUAGE
        if rules.placeholders_differ(source, target):
            return Reason.PLACEHOLDERS
        return Reason.NUMBERS if rules.numbers_differ(source, target) else Reason.NONE

    def log_odds(self, chunk: Chunk) -> np.ndarray:
        """Return the (pairs, OFFSETS) log-odds that each source is translated by the target at each offset.

        A pair that cannot be judged gets SURE at every offset, which neither flags it nor ends a shift.
        """
        log_odds = np.full((len(chunk.sources), len(OFFSETS)), SURE)
        if not (model := self.parallelism):
            return log_odds
        ours, theirs = model.encode(chunk.sources), model.encode(chunk.targets)
        doubtful = np.flatnonzero(chunk.alignable)
        log_odds[doubtful] = -SURE
        for column, offset in enumerate(OFFSETS):
            rows = doubtful[(doubtful + offset >= 0) & (doubtful + offset < len(ours))]
            sources, targets = [ours[row] for row in rows], [theirs[row + offset] for row in rows]
            log_odds[rows, column] = model.log_odds(sources, targets)
            if offset == 0:
                doubtful = rows[log_odds[rows, 0] < SURE]
        return log_odds


def _sample(pairs: Pairs) -> Chunk:
    """Return random sources, each with the target that the lengths suggest for it."""
    rows = np.random.default_rng(0).permutation(len(pairs))
    sizes = pairs.sizes[rows].sum(1) + PAIR_BYTES
    rows = rows[: max(1, np.searchsorted(sizes.cumsum(), SAMPLE_BYTES))]
    partners = np.clip(rows + alignment.offsets_by_length(pairs.sizes)[rows], 0, len(pairs) - 1)
    return Chunk(_texts(pairs[rows])[0], _texts(pairs[partners])[1])


def _texts(pairs: Pairs) -> tuple[list[str], list[str]]:
    return next(pairs.texts(chunk=len(pairs)))


def _unshared(words: list[str], other_side: list[str]) -> str:
    """Return a side without the words that both have, such as names, which say nothing of its language."""
    shared = set(other_side)
    return " ".join([word for word in words if word not in shared])


def _fingerprint(text: str) -> int:
    """Return a hash that is the same for texts that differ only in case, spacing and punctuation."""
    return xxh3_64_intdigest((NOT_WORD.sub("", text.casefold()) or text).encode())

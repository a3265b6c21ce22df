"""The audit: learn from a sample of the corpus, then judge every pair a chunk at a time."""

import logging
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm
from xxhash import xxh3_64_intdigest

from crossdec.data.audit import rules
from crossdec.data.audit.findings import Findings, Reason
from crossdec.data.audit.languages import Languages
from crossdec.data.audit.mojibake import Mojibake
from crossdec.data.audit.parallelism import Parallelism
from crossdec.data.audit.shifts import MAX_OFFSET, OFFSETS, find_shifts, offsets_by_length
from crossdec.data.cleaning import Pairs

logger = logging.getLogger(__name__)

SAMPLE_BYTES = 6_000_000  # of text to learn from
CHUNK_BYTES = 1_000_000  # of text in memory while pairs are judged
FEWEST_TO_LEARN = 200  # pairs
MISALIGNED = -1.5  # log-odds below which a pair is suspect
SURE = 4.0  # log-odds above which no neighbouring line is tried
CHANCE = 0.65  # the accuracy below which the corpus's pairs are not told from random ones

QUICK_BYTES = 600_000
QUICK_WINDOW = 100  # consecutive pairs, so that a shift shows
BAD_SHARE = 0.06

Texts = list[str]


def audit(pairs: Pairs, *, validation: Sequence[Pairs] = (), progress: bool = False) -> Findings:
    judge = Judge(pairs, validation)
    reasons = np.zeros(len(pairs), np.uint8)
    log_odds = np.zeros((len(pairs), len(OFFSETS)), np.float16)
    with tqdm(total=len(pairs), unit=" pairs", disable=None if progress else True, leave=False) as bar:
        for start, stop in _chunks(pairs):
            # A chunk is read with its neighbouring rows, where a shifted translation may lie.
            low, high = max(0, start - MAX_OFFSET), min(len(pairs), stop + MAX_OFFSET)
            sources, targets = _texts(pairs, np.arange(low, high))
            inner = slice(start - low, stop - low)
            reasons[start:stop] = judge.reasons(sources[inner], targets[inner])
            log_odds[start:stop] = judge.log_odds(sources, targets)[inner]
            bar.update(stop - start)

    def flag(rows: np.ndarray | slice, reason: Reason) -> None:
        found = reasons[rows]
        reasons[rows] = np.where((found == Reason.NONE) | (found > reason), reason, found)

    shifts = find_shifts(log_odds)
    for shift in shifts:
        flag(slice(shift.start, shift.stop), Reason.SHIFTED)
    flag(log_odds[:, 0] < MISALIGNED, Reason.MISALIGNED)
    learned = judge.parallelism
    return Findings(reasons, shifts, judged=bool(learned), parallel=not learned or learned.accuracy > CHANCE)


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
    """What a sample of the corpus teaches about its encoding, its two languages and its word alignment."""

    def __init__(self, pairs: Pairs, validation: Sequence[Pairs]) -> None:
        self.held_out = {
            _fingerprint(rules.words(text))
            for valid in validation
            for sources, targets in valid.texts()
            for text in sources + targets
        } - {_fingerprint([])}
        rows = np.random.default_rng(0).permutation(len(pairs))
        rows = rows[: max(1, np.searchsorted(pairs.sizes[rows].sum(1).cumsum(), SAMPLE_BYTES))]
        partners = np.clip(rows + offsets_by_length(pairs.sizes)[rows], 0, len(pairs) - 1)
        sources, targets = _texts(pairs, rows)[0], _texts(pairs, partners)[1]

        self.mojibake = Mojibake(sources), Mojibake(targets)
        self.languages: Languages | None = None
        self.parallelism: Parallelism | None = None
        if len(rows) < FEWEST_TO_LEARN:
            return
        words = [[rules.words(text) for text in texts] for texts in (sources, targets)]
        own = _own_words(*words)
        self.languages = Languages(*own)
        swapped, wrong = self.languages.judge(*own)
        # Copies would teach the word alignment that the best translation of a word is itself.
        sound = [row for row in np.flatnonzero(~(swapped | wrong)) if own[0][row] and own[1][row]]
        if len(sound) >= FEWEST_TO_LEARN // 2:
            self.parallelism = Parallelism([sources[row] for row in sound], [targets[row] for row in sound])

    def reasons(self, sources: Texts, targets: Texts) -> list[Reason]:
        """What is wrong with each pair, apart from its alignment."""
        words = [[rules.words(text) for text in texts] for texts in (sources, targets)]
        swapped = wrong = np.zeros(len(sources), bool)
        if self.languages:
            swapped, wrong = self.languages.judge(*_own_words(*words))
        return list(map(self._reason, sources, targets, *words, swapped, wrong))

    def _reason(
        self, source: str, target: str, ours: Texts, theirs: Texts, swapped: bool, wrong: bool
    ) -> Reason:
        if not (source.strip() and target.strip()):
            return Reason.EMPTY
        if self.held_out and not self.held_out.isdisjoint(map(_fingerprint, (ours, theirs))):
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

    def log_odds(self, sources: Texts, targets: Texts) -> np.ndarray:
        """(pairs, OFFSETS): that each source is translated by the target at each offset from it."""
        if not (model := self.parallelism):
            return np.zeros((len(sources), len(OFFSETS)))
        ours, theirs = model.encode(sources), model.encode(targets)
        log_odds = np.full((len(sources), len(OFFSETS)), -SURE)
        log_odds[:, 0] = model.log_odds(ours, theirs)
        doubtful = np.flatnonzero(log_odds[:, 0] < SURE)
        for column, offset in enumerate(OFFSETS[1:], 1):
            rows = doubtful[(doubtful + offset >= 0) & (doubtful + offset < len(sources))]
            log_odds[rows, column] = model.log_odds(
                [ours[row] for row in rows], [theirs[row + offset] for row in rows]
            )
        return log_odds


def _own_words(sources: list[Texts], targets: list[Texts]) -> tuple[Texts, Texts]:
    """Each side without the words that both have, such as names, which say nothing about its language."""
    shared = [set(ours).intersection(theirs) for ours, theirs in zip(sources, targets, strict=True)]

    def without_shared(side: list[Texts]) -> Texts:
        return [
            " ".join([w for w in words if w not in both]) for words, both in zip(side, shared, strict=True)
        ]

    return without_shared(sources), without_shared(targets)


def _fingerprint(words: Texts) -> int:
    return xxh3_64_intdigest(" ".join(words).encode())


def _chunks(pairs: Pairs) -> list[tuple[int, int]]:
    filled = (pairs.sizes.sum(1) + 50).cumsum() // CHUNK_BYTES  # an empty pair takes memory too
    bounds = [0, *(np.flatnonzero(np.diff(filled)) + 1).tolist(), len(pairs)]
    return list(zip(bounds, bounds[1:], strict=False))


def _texts(pairs: Pairs, rows: np.ndarray) -> tuple[Texts, Texts]:
    return next(pairs[rows].texts(chunk=len(rows)))

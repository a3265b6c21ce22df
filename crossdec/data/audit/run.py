"""The audit: learn from a sample of the corpus, then judge every pair a chunk at a time."""

import logging
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from tqdm import tqdm

from crossdec.data.audit.findings import Findings, Reason
from crossdec.data.audit.judge import FEWEST_TO_LEARN, Judge
from crossdec.data.audit.shifts import MAX_OFFSET, OFFSETS, find_shifts, offsets_by_length
from crossdec.data.audit.swapped import is_swapped
from crossdec.data.cleaning import Pairs

logger = logging.getLogger(__name__)

SAMPLE_BYTES = 6_000_000  # of text to learn from
CHUNK_BYTES = 1_000_000  # of text in memory while pairs are judged
PAIR_BYTES = 30  # added to a pair's size, since even an empty one takes memory
LEAST_PRIOR = 0.2  # that a pair is misaligned; the true share would find too few of them in a clean corpus
MOST_NOISE = 0.6  # the share of random pairs above which the corpus as a whole is in doubt

QUICK_BYTES = 600_000
QUICK_WINDOW = 100  # consecutive pairs, so that a shift shows
BAD_SHARE = 0.05


def audit(pairs: Pairs, *, validation: Sequence[Pairs] = (), progress: bool = False) -> Findings:
    judge = Judge(*_sample(pairs), validation)
    reasons = np.zeros(len(pairs), np.uint8)
    log_odds = np.zeros((len(pairs), len(OFFSETS)), np.float16)
    with tqdm(total=len(pairs), unit=" pairs", disable=None if progress else True, leave=False) as bar:
        for start, stop in _chunks(pairs):
            # A chunk is read with its neighbouring rows, where a shifted translation may lie.
            low, high = max(0, start - MAX_OFFSET), min(len(pairs), stop + MAX_OFFSET)
            judged = judge.judge(*_texts(pairs, np.arange(low, high)))
            inner = slice(start - low, stop - low)
            reasons[start:stop], log_odds[start:stop] = (rows[inner] for rows in judged)
            bar.update(stop - start)

    def flag(rows: np.ndarray | slice, reason: Reason) -> None:
        found = reasons[rows]
        reasons[rows] = np.where((found == Reason.NONE) | (found > reason), reason, found)

    shifts = find_shifts(log_odds)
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


def _sample(pairs: Pairs) -> tuple[list[str], list[str]]:
    """Random sources, each with the target that the lengths suggest for it."""
    rows = np.random.default_rng(0).permutation(len(pairs))
    sizes = pairs.sizes[rows].sum(1) + PAIR_BYTES
    rows = rows[: max(1, np.searchsorted(sizes.cumsum(), SAMPLE_BYTES))]
    partners = np.clip(rows + offsets_by_length(pairs.sizes)[rows], 0, len(pairs) - 1)
    return _texts(pairs, rows)[0], _texts(pairs, partners)[1]


def _chunks(pairs: Pairs) -> list[tuple[int, int]]:
    filled = (pairs.sizes.sum(1) + PAIR_BYTES).cumsum() // CHUNK_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(filled)) + 1).tolist(), len(pairs)]
    return list(pairwise(bounds))


def _texts(pairs: Pairs, rows: np.ndarray) -> tuple[list[str], list[str]]:
    return next(pairs[rows].texts(chunk=len(rows)))

"""Stretches of a corpus in which each translation lies a line or two away from its source."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MAX_OFFSET = 3
OFFSETS = [0, *(sign * distance for distance in range(1, MAX_OFFSET + 1) for sign in (1, -1))]
BLOCK = 50  # pairs whose lengths are correlated at a time
CLEAR_LEAD = 0.5  # of one offset's correlation over no offset's
MAX_GAIN = 4.0  # nats; no single pair starts or ends a stretch
SWITCH = 7.0  # nats that it costs to enter a stretch, and to leave it


class Shift(NamedTuple):
    """The sources from `start` up to `stop` are translated by the targets `offset` rows further on."""

    start: int
    stop: int
    offset: int

    def __str__(self) -> str:
        lines = f"{abs(self.offset)} line{'s' * (abs(self.offset) > 1)}"
        return (
            f"In pairs {self.start + 1:,} to {self.stop:,}, each source's translation is {lines} "
            f"{'below' if self.offset > 0 else 'above'} it."
        )


def offsets_by_length(sizes: np.ndarray) -> np.ndarray:
    """A first guess at each row's offset from the (pairs, 2) lengths alone, as Gale and Church align text.

    It lets the word alignment be learned even where one lost line has shifted nearly the whole corpus.
    """
    count = len(sizes) // BLOCK * BLOCK
    lengths = np.log1p(sizes)

    def standardised(column: np.ndarray) -> np.ndarray:
        blocks = column[:count].reshape(-1, BLOCK)
        return (blocks - blocks.mean(1, keepdims=True)) / (blocks.std(1, keepdims=True) + 1e-6)

    sources = standardised(lengths[:, 0])
    correlations = np.array(
        [(sources * standardised(np.roll(lengths[:, 1], -offset))).mean(1) for offset in OFFSETS]
    )
    correlations[0] += CLEAR_LEAD
    return np.pad(np.take(OFFSETS, correlations.argmax(0)).repeat(BLOCK), (0, len(sizes) - count))


def find_shifts(log_odds: np.ndarray) -> list[Shift]:
    """`log_odds` is (pairs, OFFSETS): that a row's source and the target at each offset are translations."""
    unshifted = np.maximum(log_odds[:, 0], 0)  # a pair may also be misaligned, which has log-odds of 0
    shifts = []
    for column, offset in enumerate(OFFSETS[1:], 1):
        gains = np.clip(log_odds[:, column] - unshifted, -MAX_GAIN, MAX_GAIN)
        shifts += [Shift(start, stop, offset) for start, stop in _stretches(gains.tolist())]
    # Where neighbouring lines are paraphrases, several offsets fit; the longest stretch is kept.
    taken, kept = np.zeros(len(log_odds), bool), []
    for shift in sorted(shifts, key=lambda shift: shift.start - shift.stop):
        if taken[shift.start : shift.stop].mean() < 0.5:
            taken[shift.start : shift.stop] = True
            kept.append(shift)
    return sorted(kept)


def _stretches(gains: list[float]) -> Iterator[tuple[int, int]]:
    """The Viterbi path of a two-state model: the stretches whose gains repay entering and leaving them."""
    start = stop = 0
    total = best = 0.0
    for row, gain in enumerate([*gains, -np.inf]):
        total += gain
        if total > best:
            best, stop = total, row + 1
        elif total <= max(0, best - 2 * SWITCH):
            if best > 2 * SWITCH:
                yield start, stop
            start, total, best = row + 1, 0.0, 0.0

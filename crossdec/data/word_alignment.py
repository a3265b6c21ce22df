"""Word alignment by IBM Model 1 (Brown et al., 1993), on token ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

MAX_LINKS = 10_000_000  # a link joins a source token and a target token of one pair; this bounds memory
ITERATIONS = 3

Ids = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Alignment:
    """A translation table with one entry for each source and target token that occur in the same pair."""

    sources: np.ndarray  # (entries,)
    targets: np.ndarray  # (entries,)
    counts: np.ndarray  # (entries,): how often the source token is expected to have produced the target token
    link_entries: np.ndarray  # (links,): pair by pair, in the order that they were given
    link_posteriors: np.ndarray  # (links,): what each link adds to its entry's count


def align(pairs: Iterable[tuple[Ids, Ids]], size: int) -> Alignment:
    """Run EM on as many (source, target) pairs as MAX_LINKS allows. No side is empty; ids are < `size`."""
    links, widths, total = [], [], 0
    for source, target in pairs:
        links.append(np.add.outer(target, np.multiply(source, size, dtype=np.int64)).ravel())
        widths += [len(source)] * len(target)  # each target token's links lie together
        if (total := total + len(links[-1])) >= MAX_LINKS:
            break
    distinct, entries = np.unique(np.concatenate(links), return_inverse=True)
    sources, targets = np.divmod(distinct, size)
    starts = np.cumsum(widths) - widths

    probabilities = np.ones(len(distinct))  # of the target token, given the source token
    for _ in range(ITERATIONS):
        posteriors = probabilities[entries]
        posteriors /= np.add.reduceat(posteriors, starts).repeat(widths)
        counts = np.bincount(entries, posteriors)
        probabilities = counts / np.bincount(sources, counts)[sources]
    return Alignment(sources, targets, counts, entries, posteriors)

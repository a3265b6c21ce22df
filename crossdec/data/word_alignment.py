"""Word alignment by IBM Model 1 (Brown et al., 1993), on token ids."""

from collections.abc import Iterable, Sequence

import numpy as np

MAX_LINKS = 10_000_000  # a link joins a source token and a target token of one pair; this bounds memory
ITERATIONS = 3

Ids = Sequence[int] | np.ndarray


class Links:
    """Every pairing of a source token with a target token, in as many pairs as MAX_LINKS allows.

    `sources` and `targets` have an entry for each two tokens that occur in one pair. Ids are below `size`.
    """

    def __init__(self, pairs: Iterable[tuple[Ids, Ids]], size: int) -> None:
        links, shapes, total = [], [], 0
        for source, target in pairs:
            links.append(np.add.outer(target, np.multiply(source, size, dtype=np.int64)).ravel())
            shapes.append((len(source), len(target)))
            if (total := total + len(links[-1])) >= MAX_LINKS:
                break
        distinct, self.entries = np.unique(np.concatenate(links), return_inverse=True)
        self.sources, self.targets = np.divmod(distinct, size)
        source_lengths, self.target_lengths = np.transpose(shapes)
        self.widths = source_lengths.repeat(self.target_lengths)  # each target token's links lie together

    def counts(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """Return, for each entry, how often its source token is expected to have produced its target token.

        EM runs on all the pairs, or on those that the boolean `chosen` selects.
        """
        entries, widths = self.entries, self.widths
        if chosen is not None:
            tokens = chosen.repeat(self.target_lengths)
            entries, widths = entries[tokens.repeat(widths)], widths[tokens]
        starts = np.cumsum(widths) - widths
        probabilities = np.ones(len(self.sources))  # of the target token, given the source token
        for _ in range(ITERATIONS):
            posteriors = probabilities[entries]
            posteriors /= np.add.reduceat(posteriors, starts).repeat(widths)
            counts = np.bincount(entries, posteriors, minlength=len(probabilities))
            probabilities = counts / np.bincount(self.sources, counts).clip(min=1e-30)[self.sources]
        return counts

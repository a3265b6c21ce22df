"""Language identification that is learned from the corpus: naive Bayes on byte n-grams.

There are three classes for each column: the column's own language, the other column's, and "foreign", which is
learned from the column's outliers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ORDER = 3  # bytes in an n-gram
BUCKETS = 2**18
SMOOTHING = 0.02  # added to each bucket's count
OUTLIERS = 0.05  # the share of a column from which its foreign class starts
ROUNDS = 4
DISCOUNT = 4  # taken from each of the foreign class's counts
# A text leaves its column's language when another class leads by this many nats, in all and for each n-gram.
MARGIN, MARGIN_PER_NGRAM = 25.0, 0.5


@dataclass(frozen=True)
class NGrams:
    buckets: np.ndarray  # (n-grams,)
    owners: np.ndarray  # (n-grams,): the index of the text that each comes from
    lengths: np.ndarray  # (texts,)

    @classmethod
    def of(cls, texts: Sequence[str]) -> "NGrams":
        encoded = [f" {text} ".encode() for text in texts]
        sizes = np.array([len(text) for text in encoded])
        data = np.frombuffer(b"".join(encoded) + bytes(ORDER), np.uint8).astype(np.uint32)
        packed = sum(data[place : place - ORDER] << 8 * place for place in range(ORDER))
        hashed = (packed * np.uint32(2654435761)) // np.uint32(
            2**32 // BUCKETS
        )  # Knuth's multiplicative hash
        owners = np.arange(len(texts), dtype=np.int32).repeat(sizes)
        whole = np.append(owners[ORDER - 1 :], [-1] * (ORDER - 1)) == owners
        return cls(hashed[whole], owners[whole], np.maximum(sizes - ORDER + 1, 0))

    def count(self, chosen: np.ndarray) -> np.ndarray:
        return np.bincount(self.buckets[chosen[self.owners]], minlength=BUCKETS)

    def log_likelihood(self, counts: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
        """Of each text, under n-gram `counts`. The texts that were `counted` do not vouch for themselves."""
        total = counts.sum() + SMOOTHING * BUCKETS
        scores = np.log((counts + SMOOTHING) / total)[self.buckets]
        if counted is not None:
            own = counted[self.owners]
            scores[own] = np.log((np.maximum(counts - 1, 0) + SMOOTHING) / total)[self.buckets[own]]
        return np.bincount(self.owners, scores, minlength=len(self.lengths))

    def is_clear(self, lead: np.ndarray) -> np.ndarray:
        return lead > np.maximum(MARGIN, MARGIN_PER_NGRAM * self.lengths)


class Languages:
    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        columns = (NGrams.of(list(dict.fromkeys(texts))) for texts in (sources, targets))
        self.native, self.foreign = zip(*map(_separate, columns), strict=True)

    def judge(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs have their sides swapped, and which have a side in the wrong language."""
        crossed, wrong = [], np.zeros(len(sources), bool)
        for side, texts in enumerate((sources, targets)):
            ngrams = NGrams.of(texts)
            own = ngrams.log_likelihood(self.native[side])
            crossed.append(ngrams.log_likelihood(self.native[1 - side]) - own)
            foreign = ngrams.log_likelihood(self.foreign[side]) - own
            wrong |= ngrams.is_clear(np.maximum(crossed[-1], foreign))
        return (np.minimum(*crossed) > 0) & (np.add(*crossed) > MARGIN), wrong


def _separate(ngrams: NGrams) -> tuple[np.ndarray, np.ndarray]:
    """The n-gram counts of a column's own language and of its foreign texts, by hard EM."""
    everything = np.ones(len(ngrams.lengths), bool)
    total = ngrams.count(everything)
    scores = ngrams.log_likelihood(total, everything)
    typical = scores.sum() / max(1, ngrams.lengths.sum())
    deviations = (scores - typical * ngrams.lengths) / np.sqrt(ngrams.lengths + 1)
    foreign = deviations < np.quantile(deviations, OUTLIERS)
    for _ in range(ROUNDS):
        counts = ngrams.count(foreign)
        lead = ngrams.log_likelihood(_discounted(counts)) - ngrams.log_likelihood(total - counts, ~foreign)
        foreign = ngrams.is_clear(lead)
    counts = ngrams.count(foreign)
    return total - counts, _discounted(counts)


def _discounted(counts: np.ndarray) -> np.ndarray:
    """A few sentences that share a rare word do not make a language."""
    return np.maximum(counts - DISCOUNT, 0)

"""Language identification that is learned from the corpus: naive Bayes on byte n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ORDER = 3  # bytes in an n-gram
BUCKETS = 2**18
SMOOTHING = 0.02  # added to each bucket's count
SEED_SHARE = 0.1  # the least likely texts of a column, from which a second language is grown
ROUNDS = 8
FEWEST_FOREIGN = 10  # texts; a few that share a rare word do not make a language
# Another language explains a text when it leads by this many nats, in all and for each n-gram.
# Two topics of one language differ by less.
MARGIN, MARGIN_PER_NGRAM = 25.0, 1.2
OUTLIER = 7.0  # robust standard deviations below the column's usual log-likelihood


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
        # Knuth's multiplicative hash.
        hashed = np.asarray(packed) * np.uint32(2654435761) // np.uint32(2**32 // BUCKETS)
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


class Column:
    """One column's own language, and a second one if enough of its texts are in that."""

    def __init__(self, texts: Sequence[str]) -> None:
        ngrams = NGrams.of(list(dict.fromkeys(texts)))
        foreign = _second_language(ngrams)
        self.own, self.foreign = ngrams.count(~foreign), ngrams.count(foreign)
        scores = ngrams.log_likelihood(self.own, ~foreign)
        self.typical = _typical(scores, ngrams)
        deviations = _deviations(scores, ngrams, self.typical)[ngrams.lengths > 0]
        self.spread = 1.48 * float(np.median(abs(deviations))) if len(deviations) else np.inf

    def rejects(self, ngrams: NGrams, own: np.ndarray) -> np.ndarray:
        """`own` is the texts' log-likelihood in the column's language."""
        outliers = _deviations(own, ngrams, self.typical) < -OUTLIER * self.spread
        outliers &= ngrams.is_clear(self.typical * ngrams.lengths - own)
        return outliers | ngrams.is_clear(ngrams.log_likelihood(self.foreign) - own)


def wrong_languages(
    columns: Sequence[Column], sources: Sequence[str], targets: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs have their sides swapped, and which have a side in the wrong language."""
    leads, wrong = [], np.zeros(len(sources), bool)
    for column, other, texts in zip(columns, columns[::-1], (sources, targets), strict=True):
        ngrams = NGrams.of(texts)
        own = ngrams.log_likelihood(column.own)
        leads.append(ngrams.log_likelihood(other.own) - own)
        wrong |= ngrams.is_clear(leads[-1]) | column.rejects(ngrams, own)
    return (np.minimum(*leads) > 0) & (np.add(*leads) > MARGIN), wrong


def _second_language(ngrams: NGrams) -> np.ndarray:
    """Split a column in two by hard EM, and keep of the smaller part what differs as a language does."""
    everything = np.ones(len(ngrams.lengths), bool)
    total = ngrams.count(everything)

    def likelihoods(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = ngrams.count(part)
        return ngrams.log_likelihood(counts, part), ngrams.log_likelihood(total - counts, ~part)

    scores = ngrams.log_likelihood(total, everything)
    deviations = _deviations(scores, ngrams, _typical(scores, ngrams))
    foreign = deviations < np.quantile(deviations, SEED_SHARE)
    for _ in range(ROUNDS):
        foreign = np.greater(*likelihoods(foreign))
    if foreign.mean() > 0.5:
        foreign = ~foreign
    # EM fills up a small language with the column's rarer topics, so only the clearly foreign texts stay.
    # Near-duplicates explain each other well too, but they are no surprise to the rest of the column.
    theirs, own = likelihoods(foreign)
    clear = ngrams.is_clear(np.minimum(theirs, _typical(own, ngrams) * ngrams.lengths) - own)
    # One more round gathers the rest of their language.
    return np.greater(*likelihoods(clear)) if clear.sum() > FEWEST_FOREIGN else ~everything


def _typical(scores: np.ndarray, ngrams: NGrams) -> float:
    """The log-likelihood of an n-gram in the median text."""
    written = ngrams.lengths > 0
    return float(np.median(scores[written] / ngrams.lengths[written])) if written.any() else 0.0


def _deviations(scores: np.ndarray, ngrams: NGrams, typical: float) -> np.ndarray:
    return (scores - typical * ngrams.lengths) / np.sqrt(ngrams.lengths + 1)

"""Finding text in the wrong language.

Single pairs are judged by naive Bayes on byte n-grams, learned from the corpus. A corpus cannot tell that all
of it is swapped, so py3langid judges that.
"""

from collections import Counter
from collections.abc import Sequence

import datasets
import numpy as np
import py3langid

from crossdec.errors import InputError
from crossdec.text.languages import base_language, language_name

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

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 200, 300
# A language is on the wrong side if this many texts there, and this share of them, are in it,
FEWEST_TEXTS, LEAST_SHARE = 3, 0.1
MAJORITY = 10  # and if they are this many times as many as on its own side.


class NGrams:
    """The hashed byte n-grams of some texts, end to end."""

    def __init__(self, texts: Sequence[str]) -> None:
        encoded = [f" {text} ".encode() for text in texts]
        sizes = np.array([len(text) for text in encoded])
        data = np.frombuffer(b"".join(encoded) + bytes(ORDER), np.uint8).astype(np.uint32)
        packed = sum(data[place : place - ORDER] << 8 * place for place in range(ORDER))
        # Knuth's multiplicative hash.
        hashed = np.asarray(packed) * np.uint32(2654435761) // np.uint32(2**32 // BUCKETS)
        owners = np.arange(len(texts), dtype=np.int32).repeat(sizes)
        whole = np.append(owners[ORDER - 1 :], [-1] * (ORDER - 1)) == owners
        self.buckets = hashed[whole]  # (n-grams,)
        self.owners = owners[whole]  # (n-grams,): the index of the text that each comes from
        self.lengths = np.maximum(sizes - ORDER + 1, 0)  # (texts,)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """Return how often each bucket occurs in the `chosen` texts."""
        return np.bincount(self.buckets[chosen[self.owners]], minlength=BUCKETS)

    def log_likelihood(self, counts: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
        """Return each text's log-likelihood under `counts`, less its own share if it was `counted`."""
        total = counts.sum() + SMOOTHING * BUCKETS
        scores = np.log((counts + SMOOTHING) / total)[self.buckets]
        if counted is not None:
            own = counted[self.owners]
            scores[own] = np.log((np.maximum(counts - 1, 0) + SMOOTHING) / total)[self.buckets[own]]
        return np.bincount(self.owners, scores, minlength=len(self.lengths))

    def is_clear(self, lead: np.ndarray) -> np.ndarray:
        """Whether each text's `lead` in log-likelihood is as large as that between two languages."""
        return lead > np.maximum(MARGIN, MARGIN_PER_NGRAM * self.lengths)


class Column:
    """A model of one column's own language, and of a second one if enough of its texts are in that."""

    def __init__(self, texts: Sequence[str]) -> None:
        ngrams = NGrams(list(dict.fromkeys(texts)))
        foreign = _second_language(ngrams)
        self.own, self.foreign = ngrams.count(~foreign), ngrams.count(foreign)
        scores = ngrams.log_likelihood(self.own, ~foreign)
        self.typical = _typical(scores, ngrams)
        deviations = _deviations(scores, ngrams, self.typical)[ngrams.lengths > 0]
        self.spread = 1.48 * float(np.median(abs(deviations))) if len(deviations) else np.inf

    def rejects(self, ngrams: NGrams, own: np.ndarray) -> np.ndarray:
        """Whether each text is in another language, given its log-likelihood in the column's `own`."""
        outliers = _deviations(own, ngrams, self.typical) < -OUTLIER * self.spread
        outliers &= ngrams.is_clear(self.typical * ngrams.lengths - own)
        return outliers | ngrams.is_clear(ngrams.log_likelihood(self.foreign) - own)


def wrong_languages(
    columns: Sequence[Column], sources: Sequence[str], targets: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return which pairs have their sides swapped, and which have a side in the wrong language."""
    leads, wrong = [], np.zeros(len(sources), bool)
    if not columns:  # there were too few pairs to learn them from
        return wrong, wrong
    for column, other, texts in zip(columns, columns[::-1], (sources, targets), strict=True):
        ngrams = NGrams(texts)
        own = ngrams.log_likelihood(column.own)
        leads.append(ngrams.log_likelihood(other.own) - own)
        wrong |= ngrams.is_clear(leads[-1]) | column.rejects(ngrams, own)
    return (np.minimum(*leads) > 0) & (np.add(*leads) > MARGIN), wrong


def is_swapped(corpus: datasets.Dataset, languages: tuple[str, str]) -> bool:
    """Whether each of the two languages that py3langid knows is clearly in the other's place."""
    bases = [base_language(code) for code in languages]
    if bases[0] == bases[1]:
        return False
    pairs = corpus[:: len(corpus) // SAMPLE_PAIRS + 1]["translation"]
    sides = [{pair[code][:SAMPLE_CHARACTERS] for pair in pairs} for code in languages]
    found = [Counter(base_language(py3langid.classify(text)[0]) for text in texts) for texts in sides]
    known = {base_language(label) for label, _ in py3langid.rank("")} - {None}
    misplaced = [
        found[1 - side][base]
        >= max(FEWEST_TEXTS, LEAST_SHARE * len(sides[1 - side]), MAJORITY * found[side][base])
        for side, base in enumerate(bases)
        if base in known
    ]
    return any(misplaced) and all(misplaced)


def refuse_swapped(name: str, corpus: datasets.Dataset, languages: tuple[str, str]) -> None:
    """Raise an error if a corpus from `load_corpus` has each side in the other's language."""
    if is_swapped(corpus, languages):
        source, target = map(language_name, languages)
        raise InputError(
            f"{name} has its sides swapped, with {target} as {languages[0]!r} and {source} as "
            f"{languages[1]!r}; swap the files' names or the columns, or mend or add the header."
        )


def _second_language(ngrams: NGrams) -> np.ndarray:
    """Return which texts are in a second language: the clearly foreign ones, after a split by hard EM."""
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
    """Return the log-likelihood of an n-gram in the median text."""
    written = ngrams.lengths > 0
    return float(np.median(scores[written] / ngrams.lengths[written])) if written.any() else 0.0


def _deviations(scores: np.ndarray, ngrams: NGrams, typical: float) -> np.ndarray:
    return (scores - typical * ngrams.lengths) / np.sqrt(ngrams.lengths + 1)

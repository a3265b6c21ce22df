"""The risk of a translation: the probability that it is far from what a reviewer would write.

Far means a chrF under 40. The weights are those of a logistic regression on several applications' strings,
translated by two models with and without a memory; `scripts/benchmark_memory.py DATA fit` prints them.
"""

import math
from collections import Counter

from crossdec.translation.memory import Pair, similarity, terms
from crossdec.translation.results import Translation

WEIGHTS = {
    "bias": 2.55,
    "doubt": 1.55,
    "length": -0.61,
    "warning": 0.98,
    "match": 1.25,
    "drift": 2.85,
    "support": -3.29,
}
# The risks of stored translations are set, not fitted. A disputed source has several in the memory.
IDENTICAL, MENDED, DISPUTED = 0.05, 0.06, 0.4


def risk(source: str, result: Translation, near: list[Pair]) -> float:
    """Return the risk of the model's translation. `near` holds the pairs that it was decoded with."""
    if not result.score:  # the text did not go through the model, which is right unless it was warned of
        return 1.0 if result.warnings else 0.0
    odds = sum(WEIGHTS[name] * value for name, value in features(source, result, near).items())
    return round(1 / (1 + math.exp(-odds)), 4)


def features(source: str, result: Translation, near: list[Pair]) -> dict[str, float]:
    """Return what the risk is estimated from. A short text is more often far off, since each word counts."""
    found = {
        "bias": 1.0,
        "doubt": math.log(0.03 + abs(result.score)),
        "length": math.log(1 + min(len(source), 300)),
        "warning": float(bool(result.warnings)),
    }
    if match := result.match:
        # The drift is how much further it is from the match's target than the source is from its source.
        drift = match.similarity - similarity(result.text.lower(), match.target.lower())
        found |= {"match": 1.0, "drift": drift, "support": _support(source, result.text, near)}
    return found


def _support(source: str, translation: str, near: list[Pair]) -> float:
    """Return how far the pairs that have each of the source's words agree on a word of the translation."""
    read, written = (
        terms(source),
        {term for term in terms(translation) if len(term) > 2 or not term.isascii()},
    )
    shared = [(pair.terms[0], written & pair.terms[1]) for pair in near]

    def agreement(term: str) -> float:
        targets = [theirs for ours, theirs in shared if term in ours]
        return max(Counter(word for words in targets for word in words).values(), default=0) / (
            len(targets) + 0.5
        )

    return sum(len(term) * agreement(term) for term in read) / max(1, sum(map(len, read)))

"""Which of the served languages a text is in."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from crossdec.text.languages import base_language

SAMPLE = 2_000  # characters; more would not change the answer


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def detect(text: str, languages: Sequence[str]) -> list[tuple[str, float]]:
    """Each language with its probability, the likeliest first.

    A language that the identifier does not know gets the probability of the likeliest one that is not served.
    """
    probability: Counter[str | None] = Counter()
    for label, value in _identifier().rank(text[:SAMPLE]):
        probability[base_language(label)] += value
    bases = {language: base_language(language) for language in languages}
    other = max(value for base, value in probability.items() if base is None or base not in bases.values())
    found = {language: probability.get(base, other) if base else other for language, base in bases.items()}
    total = sum(found.values())
    shares = [(language, value / total if total else 1 / len(found)) for language, value in found.items()]
    return sorted(shares, key=lambda share: -share[1])

"""Whether a whole corpus has its two languages the wrong way round, which it cannot tell of itself."""

from collections import Counter
from functools import cache

import datasets
import py3langid

from crossdec.errors import InputError
from crossdec.text.languages import base_language, language_name

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 200, 300
# A language is on the wrong side if this many texts there, and this share of them, are in it,
FEWEST_TEXTS, LEAST_SHARE = 3, 0.1
MAJORITY = 10  # and if they are this many times as many as on its own side.


def is_swapped(corpus: datasets.Dataset, languages: tuple[str, str]) -> bool:
    """Whether each of the two languages that py3langid knows is clearly in the other's place."""
    bases = [base_language(code) for code in languages]
    if bases[0] == bases[1]:
        return False
    pairs = corpus[:: len(corpus) // SAMPLE_PAIRS + 1]["translation"]
    sides = [{pair[code][:SAMPLE_CHARACTERS] for pair in pairs} for code in languages]
    found = [Counter(base_language(py3langid.classify(text)[0]) for text in texts) for texts in sides]
    misplaced = [
        found[1 - side][base]
        >= max(FEWEST_TEXTS, LEAST_SHARE * len(sides[1 - side]), MAJORITY * found[side][base])
        for side, base in enumerate(bases)
        if base in _known_languages()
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


@cache
def _known_languages() -> set[str]:
    return {base for label, _ in py3langid.rank("") if (base := base_language(label))}

"""The typography of a set of translations, and giving it to another translation."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import regex

SPACE = r"[ \xa0\u202f]?"
# Each pattern finds all the ways to write one thing.
VARIANTS = [
    regex.compile(pattern)
    for pattern in (
        r"(?<=\w)['’](?=[\w\ufffc])",
        r"\.{3}|…",
        *(rf"(?<=[^\s:;!?]){SPACE}{regex.escape(sign)}(?![^\s\ufffc])" for sign in ":;!?"),
    )
]
QUOTED = regex.compile(
    rf"""(?<![\w'])(«{SPACE}|["“„])([^"“”„«»]+?)({SPACE}»|["”“])(?!\w)|(?<![\w'])(['‘])(\S[^'‘’]*?)(['’])(?!\w)"""
)
ENDING = regex.compile(r"(?r)\s*+[.…:!?。：！？؟।]*+\s*+$")


def ending_of(text: str) -> str:
    """Return the text's final punctuation, with the spaces around it."""
    found = ENDING.search(text)
    return found[0] if found else ""


class Typography:
    """The apostrophes, quotation marks, ellipses and spaces before punctuation that most targets have."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        found: dict[object, Counter[str]] = defaultdict(Counter)
        for source, target in pairs:
            for pattern in VARIANTS:
                found[pattern].update(pattern.findall(target))
            found[QUOTED].update(f"{opening}\0{closing}" for opening, _, closing in _quotations(target))
            if ending := ending_of(source).strip():
                found[ending][ending_of(target).rstrip()] += 1
        self._usual = {key: counts.most_common(1)[0][0] for key, counts in found.items() if counts}

    def ending(self, source: str) -> str:
        """Return the final punctuation for a source's translation: the usual one, or else its own."""
        own = ending_of(source)
        usual = self._usual.get(own.strip())
        return usual + own[len(own.rstrip()) :] if usual else self.after_a_word(own)

    def after_a_word(self, signs: str) -> str:
        """Return the signs that follow a word in this typography, with any space that goes before them."""
        return self.apply(f"a{signs}")[1:]

    def apply(self, text: str) -> str:
        """Return the text in this typography. What the targets show nothing of stays as it is."""
        if QUOTED in self._usual:
            text = QUOTED.sub(lambda found: self._usual[QUOTED].replace("\0", found[2] or found[5]), text)
        for pattern in VARIANTS:
            if pattern in self._usual:
                text = pattern.sub(self._usual[pattern], text)
        return text


def _quotations(text: str) -> list[tuple[str, ...]]:
    return [found[:3] if found[0] else found[3:] for found in QUOTED.findall(text)]

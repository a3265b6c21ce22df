"""Terms that come out as the user gave them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from crossdec.errors import InputError
from crossdec.text.spans import HOLE, Kind, Masked, Span
from crossdec.text.typography import plain
from crossdec.text.words import atoms, fold

logger = logging.getLogger(__name__)


class Glossary:
    """Matches whole words, the longest term first. Only the capitals in a term must match in case."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._entries: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of the terms that start with a word
        clashes = []
        for term, translation in entries:
            term, translation = _tidy(term), " ".join(translation.split())
            if not term or not translation or HOLE in term:
                raise InputError(f"The glossary entry {term!r} → {translation!r} lacks a side; complete it.")
            key = tuple(map(fold, atoms(term)))
            if self._entries[key].setdefault(term, translation) != translation:
                clashes.append(term)
            self._lengths[key[0]].add(len(key))
        if clashes:
            logger.warning(
                "The glossary repeats %d terms with another translation, such as %r; the first is used.",
                len(clashes),
                clashes[0],
            )

    def protect(self, masked: Masked) -> Masked:
        return masked.protect(self._find(masked.text)) if self._entries else masked

    def _find(self, text: str) -> Iterator[tuple[int, int, Span]]:
        parts = atoms(text)
        # A term reaches across a space, but not across a line break or a tab.
        keys = [part if part.isspace() and part.strip(" \xa0") else fold(part) for part in parts]
        offsets = [0, *accumulate(map(len, parts))]
        free = 0
        for start, key in enumerate(keys):
            for length in sorted(self._lengths.get(key, ()), reverse=True) if start >= free else ():
                end = min(start + length, len(keys))
                found = text[offsets[start] : offsets[end]]
                if translation := _choose(self._entries.get(tuple(keys[start:end]), {}), _tidy(found)):
                    yield offsets[start], offsets[end], Span(translation, Kind.WORD, term=found)
                    free = end
                    break


def _tidy(term: str) -> str:
    return " ".join(plain(term).split())


def _choose(spellings: dict[str, str], found: str) -> str | None:
    """`apple` matches `Apple` and `APPLE`, but `Apple` does not match `apple`."""
    fitting = [
        term for term in spellings if all(a == b for a, b in zip(term, found, strict=False) if a.isupper())
    ]
    return spellings[max(fitting, key=lambda term: sum(map(str.isupper, term)))] if fitting else None

"""A translation memory: reviewed pairs, and finding those that are like a text. No model takes part."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any
from unicodedata import normalize

import numpy as np
import regex
from rapidfuzz.distance import Indel

from crossdec.text.form import UNSPACED, Typography, plain
from crossdec.text.segment import RESERVED, Segment
from crossdec.translation.results import Match

# A rough guess at placeholders, tags and accelerators is enough to find candidates.
NO_WORDS = re.compile(r"\{[^{}]*\}|<[^<>]*>|%(?:\(\w+\))?[\d$.\-]*l*[a-z]|\$\w+|&\w+;")
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+", regex.V1)
ASCII_WORD = re.compile("[a-z]+")  # the same in ASCII, and several times as fast
FORM = re.compile(r"\[\d\]$")  # ends the context of a plural form whose source others share
STEM = 6  # letters

CLOSEST, PER_TERM = 8, 3  # pairs that are taken for a whole text, and for each of its terms
COMMON = 2000  # a term that more pairs have does not help to find any
MIN_KNOWN, MIN_SHARED = 0.8, 0.5  # of a text's terms, by their letters: in the memory, or in one source
CACHED_TEXTS = 4096  # a text is looked up several times on its way
STYLE_SAMPLE = 2000  # pairs from which the typography is learnt


@dataclass(frozen=True, eq=False)
class Pair:
    """A source and its reviewed translation."""

    source: Segment
    target: str
    round: int  # pairs that were remembered together share it, and a later round is preferred
    may_be_kept: bool  # whether anything that is made of it may go into the cache

    @cached_property
    def terms(self) -> tuple[set[str], set[str]]:
        """The terms of the source and of the target."""
        return set(terms(str(self.source))), set(terms(self.target))

    def match(self, text: str) -> Match:
        return Match(str(self.source), self.target, similarity(str(self.source), text))


def similarity(one: str, other: str) -> float:
    """Return the share of the two texts' characters that they have in common, in order."""
    return Indel.normalized_similarity(one, other)


def terms(text: str) -> tuple[str, ...]:
    """Return what a text is indexed by: the start of each word, which its inflected forms share."""
    words = NO_WORDS.sub(" ", plain(text).casefold()).replace("&", "").replace("_", "")
    return tuple(word[:STEM] for word in (ASCII_WORD if words.isascii() else WORD).findall(words))


class Index:
    """Pairs by their sources, and by their sources' terms."""

    def __init__(self, pairs: list[Pair]) -> None:
        self.pairs = pairs

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out all that is computed, which would change the hash that `datasets` takes of a function."""
        return Index, (
            [Pair(replace(pair.source), pair.target, pair.round, pair.may_be_kept) for pair in self.pairs],
        )

    @cached_property
    def by_source(self) -> dict[str, list[Pair]]:
        found = defaultdict(list)
        for pair in self.pairs:
            found[normalize("NFC", str(pair.source))].append(pair)
        return dict(found)

    @cached_property
    def _sources(self) -> list[str]:
        return list(self.by_source)

    @cached_property
    def _bm25(self) -> Any:
        import bm25s  # it takes a while to import

        index = bm25s.BM25(k1=3, b=1)
        index.index([list(terms(source)) or ["-"] for source in self._sources], show_progress=False)
        return index

    def near(self, wanted: Iterable[str]) -> list[str]:
        """Return the sources that BM25 ranks highest: a few of all, and a few with each term."""
        table, numbers = self._bm25.scores, self._bm25.vocab_dict
        places = [slice(*table["indptr"][numbers[term] :][:2]) for term in wanted if term in numbers]
        if not places:
            return []
        totals = np.zeros(len(self._sources), np.float32)
        for place in places:
            totals[table["indices"][place]] += table["data"][place]
        postings = sorted((table["indices"][place] for place in places), key=len)
        best = [
            rows[np.argsort(-totals[rows], kind="stable")[:CLOSEST]].tolist()
            for rows in postings
            if len(rows) <= max(COMMON, len(postings[0]))
        ]
        closest = sorted({row for rows in best for row in rows}, key=lambda row: (-totals[row], row))
        chosen = [*closest[:CLOSEST], *(row for rows in best for row in rows[:PER_TERM])]
        return [self._sources[row] for row in dict.fromkeys(chosen)]


class Memory:
    """Pairs of one direction. It never changes, so translators and threads can share it."""

    def __init__(self, indexes: tuple[Index, ...] = ()) -> None:
        self._indexes = indexes  # the oldest first; each is several times as large as the next
        self._near = lru_cache(CACHED_TEXTS)(self._find_near)

    def __bool__(self) -> bool:
        return bool(self._indexes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self._indexes,)

    def including(self, added: Iterable[tuple[Segment, Segment]], *, cache: bool = True) -> "Memory":
        """Return a memory that also has these sources and targets, and prefers them."""
        indexes = list(self._indexes)
        round = indexes[-1].pairs[-1].round + 1 if indexes else 0
        spelled = ((source, _in_markup_of(source, target)) for source, target in added)
        pairs = [
            Pair(source, text, round, cache)
            for source, text in spelled
            if text.strip() and source.text.strip()
        ]
        if not pairs:
            return self
        while indexes and len(indexes[-1].pairs) <= 4 * len(pairs):  # a few pairs leave a large index alone
            pairs = indexes.pop().pairs + pairs
        return Memory((*indexes, Index(pairs)))

    def identical(self, source: str, context: str = "") -> list[Pair]:
        """Return the pairs that have this source, the preferred one first.

        That is one of the same context, then of the latest round, then the most frequent, then the first.
        Of a plural's forms, only the context's own count, if the memory has it.
        """
        source = normalize("NFC", source)
        pairs = [pair for index in self._indexes for pair in index.by_source.get(source, ())]
        if len(pairs) < 2:
            return pairs
        pairs = [one for one in pairs if FORM.findall(one.source.context) == FORM.findall(context)] or pairs
        counts = Counter(pair.target for pair in pairs)
        return sorted(pairs, key=lambda one: (one.source.context != context, -one.round, -counts[one.target]))

    def near(self, text: str) -> list[Pair]:
        """Return the preferred pair of each source that is like the text, the closest first."""
        sources = self._near(tuple(dict.fromkeys(terms(text))))
        return [self.identical(one)[0] for one in sorted(sources, key=lambda one: -similarity(one, text))]

    def _find_near(self, wanted: tuple[str, ...]) -> list[str]:
        """Return sources with these terms, if together they have most of them or one alone has half."""
        found = {
            one: index.by_source[one][0].terms[0] for index in self._indexes for one in index.near(wanted)
        }

        def share(known: set[str]) -> float:
            return sum(len(term) for term in wanted if term in known) / sum(map(len, wanted))

        known = found.values()
        is_alike = found and (share(set().union(*known)) >= MIN_KNOWN or max(map(share, known)) >= MIN_SHARED)
        return list(found) if is_alike else []

    @cached_property
    def typography(self) -> Typography:
        """The habits of an even sample of the pairs."""
        pairs = [pair for index in self._indexes for pair in index.pairs]
        return Typography([(str(one.source), one.target) for one in pairs[:: 1 + len(pairs) // STYLE_SAMPLE]])


def _in_markup_of(source: Segment, target: Segment) -> str:
    """Return the target with its markup spelled as the source's, or "" if the source lacks some of it."""
    spare, texts = list(source.spans), {span: span.text for span in target.spans if RESERVED.match(span.text)}
    for field in ("text", "kind"):
        for span in target.spans:
            own = next((one for one in spare if getattr(one, field) == getattr(span, field)), None)
            if own and span not in texts:
                texts[span] = own.text
                spare.remove(own)
    return target.fill(map(texts.__getitem__, target.spans)) if len(texts) == len(target.spans) else ""

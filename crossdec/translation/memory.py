"""A translation memory: finding the reviewed pairs that are like a text, and what their words show of it.

No model takes part here; recall.py prepares the pairs for one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import regex
from rapidfuzz.distance import Indel

from crossdec.engines import Example, Guide
from crossdec.text.form import UNSPACED, Cost, Typography, plain
from crossdec.text.segment import HOLE, RESERVED, Segment
from crossdec.translation import checks
from crossdec.translation.results import Match, Translation

Words = tuple[str, ...]

# A rough guess at placeholders, tags and accelerators is enough to find candidates.
NO_WORDS = re.compile(r"\{[^{}]*\}|<[^<>]*>|%(?:\(\w+\))?[\d$.\-]*l*[a-z]|\$\w+|&\w+;")
LETTERS = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+", regex.V1)
ASCII_LETTERS = re.compile("[a-z]+")  # the same in ASCII, and several times as fast
FORM = re.compile(r"\[\d\]$")  # ends the context of a plural form whose source others share
TERM_LENGTH = 6  # letters

CLOSEST, PER_TERM = 8, 3  # pairs that are taken for a whole text, and for each of its terms
COMMON = 2000  # a term that more pairs have does not help to find any
MIN_KNOWN, MIN_SHARED = 0.8, 0.5  # of a text's terms, by their letters: in the memory, or in one source
CACHED_TEXTS = 4096  # a text is looked up several times on its way
STYLE_SAMPLE = 2000  # pairs from which the typography is learnt

WORD = regex.compile(rf"[{UNSPACED}]|[[\w{HOLE}]--[{UNSPACED}]]+", regex.V1)
STEM = 5  # letters, which a word's inflected forms share
MIN_LETTERS = 3  # a shorter word often has no word of its own in a translation
MIN_CLOSE = 0.5  # the similarity from which an example may pass on its negations
MIN_LOSS = 0.5  # of a word's Dice coefficient with its likeliest translation, if the answer has the next best
# A state says little of whether its sentence is negated, so in these languages the words must tell.
NEGATIONS = {
    "en": "not t cannot no never none nothing nobody neither nor without",  # the t of "don't"
    "de": "nicht nie niemals nichts niemand ohne kein keine keinen keinem keiner keines",
    "es": "no nunca jamás nada nadie ni sin ningún ninguna ninguno",
    "fr": "pas non jamais rien ni sans aucun aucune impossible introuvable",
    "it": "non mai niente nulla né senza nessun nessuna nessuno",
    "nl": "niet nooit niets niemand geen zonder",
    "pl": "nie nigdy nic nikt ani bez",
    "pt": "não nunca nada ninguém nem sem nenhum nenhuma",
    "ru": "не нет ни нельзя никогда без",
    "zh": "不 没 沒 无 無 未 非 勿 别 別",
}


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


def similarity(one: str, other: str) -> float:
    """Return the share of the two texts' characters that they have in common, in order."""
    return Indel.normalized_similarity(one, other)


def match_of(source: str, target: str, text: str) -> Match:
    """Return a pair with its source's similarity to the text."""
    return Match(source, target, similarity(source, text))


def terms(text: str) -> Words:
    """Return what a text is indexed by: the start of each word, which its inflected forms share."""
    words = NO_WORDS.sub(" ", plain(text).casefold()).replace("&", "").replace("_", "")
    letters = ASCII_LETTERS if words.isascii() else LETTERS
    return tuple(word[:TERM_LENGTH] for word in letters.findall(words))


class Index:
    """Pairs by their sources, and by their sources' terms."""

    def __init__(self, pairs: list[Pair]) -> None:
        self.pairs = pairs

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out all that is computed, which would change the hash that `datasets` takes of a function."""
        return Index, ([replace(pair, source=replace(pair.source)) for pair in self.pairs],)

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

    def _find_near(self, wanted: Words) -> list[str]:
        """Return sources with these terms, if together they have most of them or one alone has half."""
        found = {
            one: index.by_source[one][0].terms[0] for index in self._indexes for one in index.near(wanted)
        }

        def share(known: set[str]) -> float:
            return sum(len(term) for term in wanted if term in known) / sum(map(len, wanted))

        known = found.values()
        is_alike = found and (share(set().union(*known)) >= MIN_KNOWN or max(map(share, known)) >= MIN_SHARED)
        return list(found) if is_alike else []

    def evidence(self, source: str, result: Translation) -> dict[str, float]:
        """Return the features of `checks.risk` that a translation has if the memory helped it."""
        if not (match := result.match):
            return {}
        read = terms(source)
        written = {term for term in terms(result.text) if len(term) > 2 or not term.isascii()}
        shared = [(pair.terms[0], written & pair.terms[1]) for pair in self.near(source)]

        def agreement(term: str) -> float:
            """Return how far the pairs that have this term agree on a word of the translation."""
            targets = [theirs for ours, theirs in shared if term in ours]
            votes = Counter(word for words in targets for word in words)
            return max(votes.values(), default=0) / (len(targets) + 0.5)

        support = sum(len(term) * agreement(term) for term in read) / max(1, sum(map(len, read)))
        # The drift is how much further it is from the match's target than the source is from its source.
        drift = match.similarity - similarity(result.text.lower(), match.target.lower())
        return {"match": 1.0, "drift": drift, "support": support}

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


def words_of(text: str) -> Words:
    """Return the words of a prompt or an answer, without their case and punctuation."""
    return tuple(WORD.findall(text.casefold()))


class Prepared(NamedTuple):
    """A sentence and its translation as a model reads and writes them, and the words of each."""

    ids: Example
    read: Words
    written: Words


@dataclass(frozen=True)
class Examples:
    """What a memory gives to a sentence, and what their words show about its translation.

    A model that is decoded with examples tends to follow the closest one too far. It drops what the sentence
    has and the example lacks, even a "not". The words that sources and targets share reveal most such cases.
    """

    prepared: tuple[Prepared, ...]  # the closest first
    typography: Typography
    match: Match
    guide_the_model: bool = True  # or they only check its answer

    def guide(self, read: Words, cost: Cost) -> Guide:
        """Return what the model is decoded with. There is doubt where only it can tell a difference."""
        if not self.guide_the_model:
            return Guide()
        sources, stems, everyone = self._places[0], _stems(read), 2 ** len(self.prepared) - 1
        new = [word for word in read if word[:STEM] not in sources and word[1:].isalpha() and cost(word) == 1]
        unwanted = {stem for stem, places in sources.items() if places == everyone} - stems
        # The sentence may only add a word such as "not" to an example, or lack one that every example has.
        shortest = len(read) - len(new) - 1
        adds = new and any(len(one.read) >= shortest and _stems(one.read) <= stems for one in self.prepared)
        drops = stems <= sources.keys() and any(
            word in unwanted for one in self.prepared[:1] for word in one.read
        )
        return Guide(tuple(one.ids for one in self.prepared), 2 if drops else 1 if adds or unwanted else 0)

    def faults(self, read: Words, written: Words, languages: tuple[str, str]) -> Iterator[checks.Fault]:
        """Find the words that an answer leaves out, and that it is the translation of another sentence."""
        omitted = [word for word in read if self._is_omitted(word, written)]
        yield from map(checks.OMITTED.of, omitted)
        if not self.guide_the_model or any(one.read == read for one in self.prepared):
            return
        if self._has_wrong_polarity(read, written, languages):
            yield checks.BORROWED.of(" ".join(self.prepared[0].read))
            return
        lenders = [one.read for one in self.prepared if _stems(one.written) == _stems(written)]
        # Two sources may well share a translation, if the examples show that for each word.
        is_known = _stems(read) <= self._places[0].keys()
        if lenders and (
            omitted or not is_known or set(lenders[0]) < set(read) or set(read) < set(lenders[0])
        ):
            yield checks.BORROWED.of(" ".join(lenders[0]))

    def _has_wrong_polarity(self, read: Words, written: Words, languages: tuple[str, str]) -> bool:
        """Return whether it has more or fewer negations than the closest example, and the answer does not."""
        if not (self.prepared and self.match.similarity >= MIN_CLOSE and set(languages) <= NEGATIONS.keys()):
            return False
        ours, theirs = map(_negations, (read, written), languages)
        source, target = map(_negations, (self.prepared[0].read, self.prepared[0].written), languages)
        return ours not in (source, theirs) and (ours - source) * (theirs - target) <= 0

    def _is_omitted(self, word: str, written: Words) -> bool:
        """Return whether the answer has nothing like the word with which the examples translate this one."""
        sources, targets = self._places
        own = sources.get(word[:STEM])
        if not own or len(word) < MIN_LETTERS or any(other.startswith(word[:4]) for other in written):
            return False

        def dice(other: int) -> float:
            return 2 * (own & other).bit_count() / (own.bit_count() + other.bit_count())

        found = max((dice(targets.get(stem, 0)) for stem in _stems(written)), default=0)
        return found <= 1 - MIN_LOSS and max(map(dice, targets.values()), default=0) - found >= MIN_LOSS

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int]]:
        """For the stems of the sources and of the targets, a bit for each example that has them."""
        sources: dict[str, int] = defaultdict(int)
        targets: dict[str, int] = defaultdict(int)
        for at, one in enumerate(self.prepared):
            for places, words in ((sources, one.read), (targets, one.written)):
                for word in words:
                    places[word[:STEM]] |= 1 << at
        return sources, targets


def _stems(words: Words) -> set[str]:
    return {word[:STEM] for word in words}


def _negations(words: Words, language: str) -> int:
    """Return how many of the words negate."""
    return sum(map(NEGATIONS[language].split().count, words))

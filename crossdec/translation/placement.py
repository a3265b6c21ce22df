"""Giving every span a place in a translation, whatever the model did with it."""

from collections import Counter
from difflib import SequenceMatcher

import numpy as np

from crossdec.text.spans import HOLE, LETTER, Kind, Masked
from crossdec.text.words import SPACED_WORD, WORD, atoms, fold
from crossdec.translation.prompt import Draft, plain_prompt

MAX_PHRASE = 40  # characters; a longer phrase is placed by position
MIN_LIKENESS, CLOSE_LIKENESS = 0.6, 0.75
MIN_WORD = 4  # letters; a shorter word is likely an article


def without_unsound_tags(sentence: Masked, draft: Draft) -> Draft:
    """Take out a pair of tags that is incomplete, backwards, empty or inside a word."""
    at = {item: position for position, item in enumerate(draft) if isinstance(item, int)}

    def is_sound(opening: int, closing: int) -> bool:
        if opening not in at or closing not in at:
            return False
        inside = draft[at[opening] + 1 : at[closing]]
        return any(_is_word(sentence, item) for item in inside) and not any(
            _splits_word(draft, at[tag]) for tag in (opening, closing)
        )

    unsound = {a for a, b in sentence.partners().items() if not is_sound(min(a, b), max(a, b))}
    return [item for item in draft if item not in unsound]


def phrases_to_find(sentence: Masked, draft: Draft) -> dict[int, str]:
    """For each tag pair, and each term with no place, the words whose translation would show its place."""
    holes, partners = sentence.holes(), sentence.partners()
    phrases = {}
    for index, span in enumerate(sentence.spans):
        if index not in draft and span.term:
            phrases[index] = span.term
        elif partners.get(index, index) > index:
            inner = sentence.cut([holes[index] + 1, holes[partners[index]]])[1]
            phrases[index] = "".join(map(str, plain_prompt(inner).pieces))
    return {index: text for index, text in phrases.items() if len(text) <= MAX_PHRASE and LETTER.search(text)}


def place(sentence: Masked, draft: Draft, phrases: dict[int, str]) -> Draft:
    """The draft with every span once. `phrases` holds the translations of `phrases_to_find`."""
    partners = sentence.partners()
    numbers = iter(range(len(sentence.spans)))
    source: Draft = [next(numbers) if atom == HOLE else atom for atom in _source_atoms(sentence.text)]
    draft = _without_misplaced_tags(sentence, source, draft, phrases)
    # Words go first, since tags go around them. A pair is placed at its closing tag, so inner ones first.
    missing = [index for index in range(len(sentence.spans)) if index not in draft]
    for index in sorted(missing, key=lambda index: sentence.spans[index].is_tag):
        span, where = sentence.spans[index], _Positions(sentence, source, draft)
        if index not in partners:
            if span.term and (found := where.find(phrases.get(index, ""), index)):
                draft[found.start : found.stop] = [index]
            else:
                draft.insert(where.gap(index), index)
        elif span.kind is Kind.CLOSE:
            opening = partners[index]
            found = where.find(phrases.get(opening, ""), opening) or where.between(opening, index)
            found = _widened(found, draft, range(opening + 1, index))
            draft[found.start : found.stop] = [opening, *draft[found.start : found.stop], index]
    return _well_formed(sentence, draft)


def _without_misplaced_tags(sentence: Masked, source: Draft, draft: Draft, phrases: dict[int, str]) -> Draft:
    """A small model leaves tags where they stood, though their words move. Take out such a pair."""
    where, misplaced = _Positions(sentence, source, draft), set()
    for opening, closing in sentence.partners().items():
        found = where.find(phrases[opening], opening) if opening in phrases and opening in draft else None
        if found and (found.stop <= draft.index(opening) or found.start > draft.index(closing)):
            misplaced |= {opening, closing}
    return [item for item in draft if item not in misplaced]


def _well_formed(sentence: Masked, draft: Draft) -> Draft:
    """Markup keeps its nesting and `%s` its turn, if need be by going back to the source's order."""
    spans = dict(enumerate(sentence.spans))
    positional = [index for index, span in spans.items() if span.is_positional]
    markup = [index for index, span in spans.items() if span.is_tag or "</" in span.text]
    draft = _in_order(draft, positional)
    order = [item for item in draft if isinstance(item, int) and item in markup]
    if _nesting(sentence, order) == _nesting(sentence, markup):
        return draft
    return _in_order(draft, sorted({*markup, *positional}))


class _Positions:
    """Carries a position in the source over to the draft, by proportion between the words that both have."""

    def __init__(self, sentence: Masked, source: Draft, draft: Draft) -> None:
        self.source, self.draft, self.sentence = source, draft, sentence
        absent = {item for item in source if isinstance(item, int)} - set(draft)
        self.left, self.right = (
            [at for at, item in enumerate(side) if item not in absent and _is_word(sentence, item)]
            for side in (source, draft)
        )
        ours, theirs = (
            [fold(item) if isinstance(item, str) else item for item in (side[at] for at in words)]
            for side, words in ((source, self.left), (draft, self.right))
        )
        self.shared = {
            i: theirs.index(word)
            for i, word in enumerate(ours)
            if (isinstance(word, int) or len(word) > 2 or word.isdigit())
            and ours.count(word) == theirs.count(word) == 1
        }
        # An anchor pairs two gaps between words, each counted by the words before it.
        anchors = [(i + side, j + side) for i, j in self.shared.items() for side in (0, 1)]
        commas = [_clause_ends(side, words) for side, words in ((source, self.left), (draft, self.right))]
        if len(commas[0]) == len(commas[1]):
            anchors += zip(*commas, strict=True)
        anchors += [
            (self._words_before(item), int(np.searchsorted(self.right, at)))
            for at, item in enumerate(draft)
            if isinstance(item, int) and sentence.spans[item].is_tag
        ]
        self.anchors = dict(sorted((dict(anchors) | {0: 0, len(ours): len(theirs)}).items()))

    def gap(self, index: int) -> int:
        """Where in the draft to insert a span. It keeps to its side of any punctuation."""
        at = self.source.index(index)
        words = self._carry(self._words_before(index))
        before = [item for item in self.source[:at] if isinstance(item, str) and not item.isspace()]
        leans_right = self.sentence.spans[index].kind is Kind.OPEN or not (before and WORD.match(before[-1]))
        if words < len(self.right) and (leans_right or not words):
            return self._start(words)
        if leans_right and before:
            return len(self.draft)
        return self._end(words - 1) if words else 0

    def between(self, opening: int, closing: int) -> range:
        first, stop = self._words_before(opening), self._words_before(closing)
        if first == stop or not self.right:
            return range(self.gap(opening), self.gap(opening))
        if all(word in self.shared for word in range(first, stop)):
            words = [self.shared[word] for word in range(first, stop)]
            return range(self.right[min(words)], self.right[max(words)] + 1)
        first = min(self._carry(first), len(self.right) - 1)
        return range(self._start(first), self._end(max(first, self._carry(stop) - 1)))

    def find(self, phrase: str, index: int) -> range | None:
        """The draft's words that are most like `phrase`, the translation of a span's words alone.

        A model that knows only sentences pads such a translation: "Un noir noir" for "black". So repeats
        count once, and tags around one word first try the translation's repeated and longer words.
        """
        counts = Counter(fold(atom) for atom in atoms(phrase) if WORD.match(atom))
        closing = self.sentence.partners().get(index)
        attempts = [(list(counts), MIN_LIKENESS)]
        if closing is not None and self._words_before(closing) - self._words_before(index) == 1:
            content = [word for word, count in counts.most_common() if count > 1 or len(word) >= MIN_WORD]
            attempts[:0] = [(content, CLOSE_LIKENESS), *(([word], CLOSE_LIKENESS) for word in content)]
        return next(filter(None, (self._closest(*attempt, index) for attempt in attempts)), None)

    def _closest(self, wanted: list[str], least: float, index: int) -> range | None:
        """Of equally like words, those nearest to the span's position."""
        texts = [fold(str(self.draft[at])) for at in self.right]
        matcher = SequenceMatcher(None, b=" ".join(wanted), autojunk=False)
        expected = self._carry(self._words_before(index))
        best, found = (least, -len(texts)), None
        for first in range(len(texts)):
            for stop in range(first + 1, min(first + len(wanted) + 1, len(texts)) + 1):
                here = range(self.right[first], self.right[stop - 1] + 1)
                if any(isinstance(self.draft[at], int) for at in here) and self.sentence.spans[index].term:
                    break  # a term replaces the words, and must not take a span with them
                matcher.set_seq1(" ".join(texts[first:stop]))
                if (
                    matcher.quick_ratio() >= best[0]
                    and (rank := (matcher.ratio(), -abs(first - expected))) > best
                ):
                    best, found = rank, here
        return found

    def _words_before(self, index: int) -> int:
        return int(np.searchsorted(self.left, self.source.index(index)))

    def _carry(self, words: int) -> int:
        return round(float(np.interp(words, list(self.anchors), list(self.anchors.values()))))

    def _start(self, word: int) -> int:
        """The start of a word, or of the compound that holds it, such as `l'eau` or `T-shirt`."""
        while word and self._is_joined(word - 1):
            word -= 1
        return self.right[word]

    def _end(self, word: int) -> int:
        while word + 1 < len(self.right) and self._is_joined(word):
            word += 1
        return self.right[word] + 1

    def _is_joined(self, word: int) -> bool:
        joint = self.draft[self.right[word] + 1 : self.right[word + 1]]
        is_number = all(str(self.draft[at]).isdigit() for at in self.right[word : word + 2])
        return joint in (["'"], ["’"], ["-"], ["."]) or (is_number and len(joint) == 1)


def _source_atoms(text: str) -> list[str]:
    return [atom for part in text.split(HOLE) for atom in (HOLE, *atoms(part))][1:]


def _is_word(sentence: Masked, item: str | int) -> bool:
    return sentence.spans[item].kind is Kind.WORD if isinstance(item, int) else bool(WORD.match(item))


def _splits_word(draft: Draft, at: int) -> bool:
    neighbours = [*draft[max(0, at - 1) : at], *draft[at + 1 : at + 2]]
    return sum(isinstance(item, str) and bool(SPACED_WORD.match(item)) for item in neighbours) == 2


def _clause_ends(side: Draft, words: list[int]) -> list[int]:
    return [int(np.searchsorted(words, at)) for at, item in enumerate(side) if item in tuple(",;:，；：")]


def _widened(found: range, draft: Draft, inner: range) -> range:
    """A pair of tags holds the spans that it held in the source."""
    held = [at for at, item in enumerate(draft) if isinstance(item, int) and item in inner]
    return range(min([found.start, *held]), max([found.stop, *(at + 1 for at in held)]))


def _nesting(sentence: Masked, order: list[int]) -> dict[int, tuple[int, ...]]:
    """For each of these spans, the pairs that are open around it and how many lone tags precede it."""
    partners = sentence.partners()
    nesting = {}
    unclosed: list[int] = []
    lone = 0
    for index in order:
        nesting[index] = (*unclosed, lone)
        if index not in partners:
            lone += sentence.spans[index].is_tag
        elif partners[index] > index:
            unclosed.append(index)
        else:
            del unclosed[-1:]
    return nesting


def _in_order(draft: Draft, indices: list[int]) -> Draft:
    """These spans keep their places but take them in the source's order."""
    order = iter(indices)
    return [next(order) if item in indices else item for item in draft]

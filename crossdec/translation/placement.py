"""Giving a place to each span that the model did not write, by word alignment."""

import numpy as np

from crossdec.text.numbers import DIGIT
from crossdec.text.patterns import POSITIONAL, link_pattern
from crossdec.text.spans import HOLE, Kind, Masked, Span
from crossdec.text.words import SPACED_WORD, WORD
from crossdec.translation.alignment import MIN_WEIGHT, Attention
from crossdec.translation.draft import Draft, Item, items_of
from crossdec.translation.prompt import Prompt

CERTAIN = 4.0  # the weight between a span and itself, which outweighs any attention
MARGIN = 0.15  # by which a word must lean to a span to be replaced by it
MAX_CONJUNCTION = 3  # letters in a word that "&amp;" may replace
JOINERS = ("'", "’", "-")


def source_items(sentence: Masked) -> list[Item]:
    """The sentence's words, punctuation and spans."""
    items = items_of(sentence.text, range(len(sentence.spans)))
    return [item for item in items if isinstance(item, int) or not item.isspace()]


def place(prompt: Prompt, draft: Draft, attention: Attention | None) -> list[Item]:
    """The draft's items with every span once. `attention` is needed only if a span is missing."""
    items = draft.items
    if attention is not None:
        placer = _Placer(prompt, draft, attention)
        spans, partners = prompt.sentence.spans, prompt.sentence.partners()
        # Words go first, since tags go around them.
        for index, span in enumerate(spans):
            if index not in draft.items and not span.is_tag and not placer.replace(index):
                placer.insert(index)
        placer.enclose(0, len(spans), partners, range(len(placer.items)))
        for index, span in enumerate(spans):
            if span.is_tag and index not in partners:
                placer.insert(index)
        items = placer.items
    return _well_formed(prompt.sentence, items)


class _Placer:
    def __init__(self, prompt: Prompt, draft: Draft, attention: Attention) -> None:
        self.prompt, self.spans = prompt, prompt.sentence.spans
        self.source, self.items = source_items(prompt.sentence), list(draft.items)
        self.source_words = np.array([self._is_word(item) for item in self.source])

        def spelled(item: Item, written: dict[int, str]) -> str:
            return item if isinstance(item, str) else written.get(item) or prompt.reading(item)

        # One row for each item, kept in step with them: (items, source items).
        self.weights = attention.between(
            [spelled(item, {}) for item in self.source], [spelled(item, draft.written) for item in self.items]
        )
        for at, item in enumerate(self.items):
            if isinstance(item, int):
                self.weights[:, self.source.index(item)] = 0
                self.weights[at] = self._certain(item)

    def replace(self, index: int) -> bool:
        """Put a span in place of the words that the model wrote for it, if there are such words."""
        span, reading = self.spans[index], self.prompt.reading(index)
        if reading in ("", HOLE):
            return False
        column = self.source.index(index)
        gains = self._gains(range(column, column + 1))
        for at, item in enumerate(self.items):
            if isinstance(item, int) or not _may_give_way(item, span):
                gains[at] = -np.inf
            elif DIGIT.search(item) and DIGIT.search(reading):  # few other digits are the model's to write
                gains[at] += 2 * MARGIN
            elif span.kind is Kind.SYMBOL:  # a conjunction also attends to the words that it joins
                gains[at] = self.weights[at, column] - MARGIN / 2
            elif not WORD.match(item):
                gains[at] = 0
            else:
                gains[at] -= MARGIN
        best = int(gains.argmax())
        # The model will have translated a term somehow.
        if gains[best] <= -MARGIN * span.is_term or not gains[best]:
            return False
        found = _best_run(gains)
        words = [item for item in self.items[found.start : found.stop] if WORD.match(str(item))]
        if not (span.is_term or all(DIGIT.search(str(word)) for word in words)):
            found = range(best, best + 1)  # a wrong guess must not cost more than a word
        rest = self.items[: found.start] + self.items[found.stop :]
        if not any(isinstance(item, str) and WORD.match(item) for item in rest):
            return False
        self._put(found, index)
        return True

    def insert(self, index: int) -> None:
        """Put a span where the most words fall on the same side of it as their source words."""
        column = self.source.index(index)
        before, after = self._weight(range(column)), self._weight(range(column + 1, len(self.source)))
        # Failing any weight, a span at the source's edge stays at the edge.
        lean = int(self.source_words[:column].any()) - int(self.source_words[column + 1 :].any())
        words = np.array([self._is_word(item) for item in self.items])
        totals = np.concatenate([[0], np.cumsum(before - after + 1e-3 * lean * words)])
        # Its neighbours count again, so that it keeps to its side of a comma.
        if column:
            totals[1:] += self.weights[:, column - 1] * (0.5 if self.source_words[column - 1] else 1)
        if column + 1 < len(self.source):
            totals[:-1] += self.weights[:, column + 1] * ~self.source_words[column + 1]
        gap = max((at for at in range(len(totals)) if self._is_gap(at)), key=lambda at: totals[at])
        self._put(range(gap, gap), index)

    def enclose(self, first: int, stop: int, partners: dict[int, int], within: range) -> int:
        """Place the pairs among spans `first` to `stop` inside `within`. Returns the number of tags."""
        added, index = 0, first
        taken = np.zeros(len(self.items), bool)  # by earlier pairs of this level
        while index < stop:
            closing = partners.get(index, index)
            if closing > index:
                found = self._enclosed(index, closing, range(within.start, within.stop + added), taken)
                size = len(found) + self.enclose(index + 1, closing, partners, found)
                self._put(range(found.start + size, found.start + size), closing)
                self._put(range(found.start, found.start), index)
                taken = np.concatenate([taken[: found.start], np.ones(size + 2, bool), taken[found.stop :]])
                added += size + 2 - len(found)
            index = max(index, closing) + 1
        return added

    def _enclosed(self, opening: int, closing: int, within: range, taken: np.ndarray) -> range:
        inside = range(self.source.index(opening) + 1, self.source.index(closing))
        gains = self._gains(inside)
        # An article attends to its noun, but stays out if it is the best match of a word outside only.
        best = np.where(self.source_words & (self.weights.max(axis=0, initial=0) >= MIN_WEIGHT))[0]
        matches = {column: int(self.weights[:, column].argmax()) for column in best.tolist()}
        own = {at for column, at in matches.items() if column in inside}
        for at in set(matches.values()) - own if own else ():
            gains[at] = min(gains[at], -MARGIN)
        has_punctuation = not self.source_words[inside].all()
        for at, item in enumerate(self.items):
            if taken[at] or at not in within:
                gains[at] = -np.inf
            elif isinstance(item, str) and not WORD.match(item) and (item.isspace() or not has_punctuation):
                gains[at] = 0
        words = [self._is_word(item) for item in self.items]
        found = _best_run(gains) if gains.max(initial=0) > 0 else _best_run(np.where(words, gains, -np.inf))
        if found and found.stop in within and self.items[found.stop] in ("'", "’"):
            return range(found.start, found.stop + 1)  # not between the "l" and the apostrophe of "l'eau"
        return found or range(within.stop, within.stop)

    def _gains(self, inside: range) -> np.ndarray:
        """For each item, how much more it is aligned with these source items than with any other."""
        outside = [column for column in range(len(self.source)) if column not in inside]
        return self._weight(inside) - 0.99 * self._weight(outside)  # a tie is a tag within a word

    def _weight(self, columns: range | list[int]) -> np.ndarray:
        return self.weights[:, list(columns)].max(axis=1, initial=0).astype(float)

    def _certain(self, index: int) -> np.ndarray:
        row = np.zeros(len(self.source), np.float32)
        row[self.source.index(index)] = CERTAIN
        return row

    def _put(self, place: range, index: int) -> None:
        self.items[place.start : place.stop] = [index]
        self.weights = np.vstack(
            [self.weights[: place.start], self._certain(index), self.weights[place.stop :]]
        )

    def _is_word(self, item: Item) -> bool:
        return self.spans[item].is_word if isinstance(item, int) else bool(WORD.match(item))

    def _is_gap(self, at: int) -> bool:
        """Not inside a compound such as `l'eau` or `T-shirt`."""
        pair = self.items[max(0, at - 1) : at + 1]
        joined = [
            isinstance(item, str) and (item in JOINERS or bool(SPACED_WORD.match(item))) for item in pair
        ]
        return len(pair) < 2 or not all(joined)


def _may_give_way(item: str, span: Span) -> bool:
    """Of the symbols, only an ampersand may take a word's place, such as that of "et"."""
    if span.kind is not Kind.SYMBOL:
        return True
    return span.stand_in != '"' and item.isalpha() and len(item) <= MAX_CONJUNCTION


def _best_run(gains: np.ndarray) -> range:
    """The shortest run of items with the largest sum (Kadane's algorithm). Empty if all are ruled out."""
    best, found, total, start = -np.inf, range(0), 0.0, 0
    for at, gain in enumerate(gains):
        if total <= 0:
            total, start = 0.0, at
        total += gain
        if total > best and gain:
            best, found = total, range(start, at + 1)
    return found


def _well_formed(sentence: Masked, items: list[Item]) -> list[Item]:
    """Markup keeps its nesting and `%s` its turn, if need be by going back to the source's order."""
    spans = dict(enumerate(sentence.spans))
    positional = [index for index, span in spans.items() if _is_positional(span)]
    markup = [index for index, span in spans.items() if span.is_tag or "</" in span.text]
    items = _in_order(items, positional)
    order = [item for item in items if isinstance(item, int) and item in markup]
    if _nesting(sentence, order) == _nesting(sentence, markup):
        return items
    return _in_order(items, sorted({*markup, *positional}))


def _is_positional(span: Span) -> bool:
    """Like `%s` or `{}`, it takes its value by position."""
    if span.kind is Kind.LITERAL or span.term or not POSITIONAL.search(span.text):
        return False
    return bool(POSITIONAL.search(link_pattern().sub("", span.text)))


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


def _in_order(items: list[Item], indices: list[int]) -> list[Item]:
    """These spans keep their places but take them in the source's order."""
    order = iter(indices)
    return [next(order) if item in indices else item for item in items]

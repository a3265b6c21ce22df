"""Giving every span its place in a translation, by word alignment where the model gave it none."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import regex

from crossdec.text.form import SPACED_WORD, WIDE, WIDE_CHARACTER, WORD_CHARACTER
from crossdec.text.numbers import DIGIT
from crossdec.text.protection import TERM, is_link
from crossdec.text.segment import HOLE, Kind, Piece, Segment, Span
from crossdec.translation.alignment import MIN_WEIGHT, Attention, items_of
from crossdec.translation.prompt import Draft, Prompt
from crossdec.translation.vocabulary import UNKNOWN

CERTAIN = 4.0  # the weight between a span and itself, which outweighs any attention
MARGIN = 0.15  # by which a word must lean to a span to be replaced by it
CONJUNCTION = regex.compile(r"\p{L}{1,3}|,")  # what a model may write for "&" or "/"
TAGS = Kind.OPEN + Kind.CLOSE
JOINERS = ("'", "’", "-")
# Like `%s`, `{}` and `~A`, a span that has this takes its value by position. A link's `%20` takes none.
POSITIONAL = regex.compile(
    r"%(?!(?<=://\S{1,200})[\dA-F]{2}|(?<=\w%)20)[-+#']?[\d*.]*"
    r"(?:<PRI|<(?!\w+>)|(?:hh?|ll?|[qLzjt])?[a-zA-Z@](?![A-Z_]|\w*%\B))|\{[:!}]|~[a-zA-Z]\b"
)

TAKES_NO_SPACE_AFTER = regex.compile(rf"(?r)(?:[(\[¿¡„“‘/]|\w['’\-]|(?:^|[\s(])[\"']|{WIDE})")
SIGN = regex.compile(r"[\p{P}\p{Sm}\p{Sc}]")
# Anything else that touched a link would become part of it.
WIDE_PUNCTUATION = r"\u3000-\u303f\uff00-\uff0f\uff1a-\uff20"
MAY_PRECEDE_LINK = regex.compile(rf"""[(\["„“‘{WIDE_PUNCTUATION}]""")
MAY_FOLLOW_LINK = regex.compile(rf"""[.,;:!?']*+(?:$|[\s)\]"»”’{WIDE_PUNCTUATION}])""")


def place(prompt: Prompt, draft: Draft, attention: Attention | None) -> Segment:
    """Return the translation with every span once. Without `attention`, those that it lacks go to its end."""
    sentence = prompt.sentence
    if not sentence.spans:
        return Segment(re.sub(r"(\s)\s+", r"\1", draft.text).strip())
    missing = [span for span in sentence.spans if span not in draft.items]
    items = draft.items + missing
    if missing and attention:
        placer = _Placer(prompt, draft, attention)
        # Words go first, since tags go around them.
        for span in missing:
            if not span.is_tag and not placer.replace(span):
                placer.insert(span)
                if _is_conjunction(span):
                    draft.unjoined.append(span)
        placer.enclose(sentence.spans, range(len(placer.items)))
        for span in missing:
            if span.is_tag and span not in sentence.partners:
                placer.insert(span)
        items = placer.items
    return _spaced(sentence, _well_formed(sentence, items), draft.written)


class _Placer:
    """Puts spans among a draft's items, and keeps a row of alignment weights for each item."""

    def __init__(self, prompt: Prompt, draft: Draft, attention: Attention) -> None:
        self.prompt, self.items = prompt, list(draft.items)
        self.source = [item for item in items_of(prompt.sentence) if not _is_space(item)]
        self.source_words = np.array(list(map(_is_word, self.source)))
        spelled = [draft.written.get(item) or prompt.reading(item) for item in self.items]
        self.weights = attention.between(list(map(prompt.reading, self.source)), spelled)  # (items, source)
        for at, item in enumerate(self.items):
            if isinstance(item, Span):
                self.weights[:, self.source.index(item)] = 0
                self.weights[at] = self._certain(item)

    def replace(self, span: Span) -> bool:
        """Put a span in place of the words that the model wrote for it, if there are such words."""
        reading, column = self.prompt.reading(span), self.source.index(span)
        is_sign, is_term = span.kind is Kind.SYMBOL, span.name == TERM
        if reading in ("", HOLE) or (is_sign and not _is_conjunction(span)):
            return False
        gains = self._gains(range(column, column + 1))
        for at, item in enumerate(self.items):
            if isinstance(item, Span) or (is_sign and not CONJUNCTION.fullmatch(item)):
                gains[at] = -np.inf
            elif DIGIT.search(item) and DIGIT.search(reading):  # few other digits are the model's to write
                gains[at] += 2 * MARGIN
            elif is_sign:  # a conjunction also attends to the words that it joins
                gains[at] = self.weights[at, column] - MARGIN / 2
            else:
                gains[at] = gains[at] - MARGIN if _is_word(item) else 0
        best = int(gains.argmax())
        if not gains[best] or gains[best] <= (-MARGIN if is_term else 0):  # a term was translated somehow
            return False
        found = _best_run(gains)
        words = filter(_is_word, self.items[found.start : found.stop])
        if not (is_term or all(DIGIT.search(str(word)) for word in words)):
            found = range(best, best + 1)  # a wrong guess must not cost more than a word
        rest = self.items[: found.start] + self.items[found.stop :]
        if not any(isinstance(item, str) and _is_word(item) for item in rest):
            return False
        self._put(found, span)
        return True

    def insert(self, span: Span) -> None:
        """Put a span where the most words fall on the same side of it as their source words."""
        column = self.source.index(span)
        before, after = self._weight(range(column)), self._weight(range(column + 1, len(self.source)))
        # Failing any weight, a span at the source's edge stays at the edge.
        lean = int(self.source_words[:column].any()) - int(self.source_words[column + 1 :].any())
        words = np.array(list(map(_is_word, self.items)))
        totals = np.concatenate([[0], np.cumsum(before - after + 1e-3 * lean * words)])
        # Its neighbours count again, so that it keeps to its side of a comma.
        if column:
            totals[1:] += self.weights[:, column - 1] * (0.5 if self.source_words[column - 1] else 1)
        if column + 1 < len(self.source):
            totals[:-1] += self.weights[:, column + 1] * ~self.source_words[column + 1]
        gap = max(filter(self._is_gap, range(len(totals))), key=lambda at: totals[at])
        self._put(range(gap, gap), span)

    def enclose(self, spans: Sequence[Span], within: range) -> int:
        """Place the pairs of tags among these spans inside `within`. Returns the number of tags placed."""
        added, at = 0, 0
        taken = np.zeros(len(self.items), bool)  # by earlier pairs of this level
        while at < len(spans):
            opening = spans[at]
            closing = self.prompt.sentence.partners.get(opening, opening)
            if closing is not opening:
                found = self._enclosed(opening, closing, range(within.start, within.stop + added), taken)
                size = len(found) + self.enclose(spans[at + 1 : spans.index(closing)], found)
                self._put(range(found.start + size, found.start + size), closing)
                self._put(range(found.start, found.start), opening)
                taken = np.concatenate([taken[: found.start], np.ones(size + 2, bool), taken[found.stop :]])
                added += size + 2 - len(found)
            at = spans.index(closing) + 1
        return added

    def _enclosed(self, opening: Span, closing: Span, within: range, taken: np.ndarray) -> range:
        """Return the run of items that is best aligned with what a pair of tags holds."""
        inside = range(self.source.index(opening) + 1, self.source.index(closing))
        gains = self._gains(inside)
        # An article attends to its noun, but stays out if it is the best match of a word outside only.
        linked = np.where(self.source_words & (self.weights.max(axis=0, initial=0) >= MIN_WEIGHT))[0]
        matches = {column: int(self.weights[:, column].argmax()) for column in linked.tolist()}
        own = {at for column, at in matches.items() if column in inside}
        for at in set(matches.values()) - own if own else ():
            gains[at] = min(gains[at], -MARGIN)
        has_punctuation = not self.source_words[inside].all()
        for at, item in enumerate(self.items):
            if taken[at] or at not in within:
                gains[at] = -np.inf
            elif isinstance(item, str) and not _is_word(item) and (item.isspace() or not has_punctuation):
                gains[at] = 0
        if gains.max(initial=0) <= 0:
            gains = np.where(list(map(_is_word, self.items)), gains, -np.inf)
        found = _best_run(gains)
        if found and found.stop in within and self.items[found.stop] in ("'", "’"):
            # The "l'" of "l'eau" goes with the next word, unless it is all that the tags hold.
            is_alone = len(found) < 3 or self.items[found.stop - 2] != " "
            return range(found.start, found.stop + 1 if is_alone else found.stop - 2)
        return found or range(within.stop, within.stop)

    def _gains(self, inside: range) -> np.ndarray:
        """Return how much more each item is aligned with these source items than with any other."""
        outside = [column for column in range(len(self.source)) if column not in inside]
        return self._weight(inside) - 0.99 * self._weight(outside)  # a tie is a tag within a word

    def _weight(self, columns: Sequence[int]) -> np.ndarray:
        return self.weights[:, list(columns)].max(axis=1, initial=0).astype(float)

    def _certain(self, span: Span) -> np.ndarray:
        return np.array([CERTAIN if item is span else 0 for item in self.source], np.float32)

    def _put(self, place: range, span: Span) -> None:
        self.items[place.start : place.stop] = [span]
        rows = [self.weights[: place.start], self._certain(span), self.weights[place.stop :]]
        self.weights = np.vstack(rows)

    def _is_gap(self, at: int) -> bool:
        """Return whether a span may go before this item, and would not be inside `l'eau` or `T-shirt`."""
        pair = self.items[max(0, at - 1) : at + 1]
        joined = (isinstance(item, str) and (item in JOINERS or SPACED_WORD.match(item)) for item in pair)
        return len(pair) < 2 or not all(joined)


def _is_word(item: Piece) -> bool:
    return item.is_word if isinstance(item, Span) else bool(WORD_CHARACTER.match(item))


def _is_conjunction(span: Span) -> bool:
    """Return whether it is "&" or "/". A model that does not know the sign reads a word for it."""
    return span.kind is Kind.SYMBOL and (span.reading in ("&", "/") or span.reading.isalpha())


def _is_space(item: Piece) -> bool:
    return isinstance(item, str) and item.isspace()


def _best_run(gains: np.ndarray) -> range:
    """Return the shortest run of items with the largest sum (Kadane's algorithm), which may be empty."""
    best, found, total, start = -np.inf, range(0), 0.0, 0
    for at, gain in enumerate(gains):
        if total <= 0:
            total, start = 0.0, at
        total += gain
        if total > best and gain:
            best, found = total, range(start, at + 1)
    return found


def _well_formed(sentence: Segment, items: list[Piece]) -> list[Piece]:
    """Keep markup's nesting and the turn of each `%s`, if need be by going back to the source's order."""
    positional = [span for span in sentence.spans if POSITIONAL.search(span.text)]
    markup = list(filter(_has_tags, sentence.spans))
    items = _in_order(items, positional)
    if _nesting(sentence, [item for item in items if item in markup]) == _nesting(sentence, markup):
        return items
    return _in_order(items, [span for span in sentence.spans if span in markup or span in positional])


def _has_tags(piece: Piece) -> bool:
    return isinstance(piece, Span) and (piece.is_tag or any(map(_has_tags, piece.output)))


def _nesting(sentence: Segment, markup: Sequence[Piece]) -> dict[Piece, tuple[int, list[Piece]]]:
    """Map each of these spans to the number of lone tags before it and the pairs that enclose it."""
    nesting: dict[Piece, tuple[int, list[Piece]]] = {}
    unclosed: list[Piece] = []
    lone = 0
    for span in markup:
        assert isinstance(span, Span)
        nesting[span] = lone, unclosed
        if span not in sentence.partners:
            lone += span.is_tag
        else:
            unclosed = [*unclosed, span] if span.kind is Kind.OPEN else unclosed[:-1]
    return nesting


def _in_order(items: list[Piece], spans: list[Span]) -> list[Piece]:
    """Return the items, with these spans in the places that they hold but in the source's order."""
    order = iter(spans)
    return [next(order) if item in spans else item for item in items]


def _spaced(sentence: Segment, items: list[Piece], written: Collection[Piece]) -> Segment:
    """Return the items with the right spaces around their spans.

    Tags take no room: a space goes before an opening tag and after a closing one. A literal that the model
    has `written` keeps the spaces that the model gave it. Spans that touched in the source still do.
    """
    texts = [item if isinstance(item, str) else "" if item.is_tag else item.written for item in items]
    pieces: list[Piece] = []
    tags: list[Span] = []  # that wait for the next word
    left: Span | None = None  # the item before, if it is a span whose spaces are in question
    before = space = ""
    touching = None  # the hole of any span that touched the item before
    for at, item in enumerate(items):
        if isinstance(item, Span) and item.is_tag:
            tags.append(item)
        elif _is_space(item):
            space = texts[at][0]
        else:
            right = item if isinstance(item, Span) and item not in written else None
            after = "".join(texts[at : at + 8])
            space = _space_between(sentence, (left, right), (before, after), space) if pieces else ""
            hole = sentence.holes[item] if isinstance(item, Span) else -1
            space = "" if hole == touching else space
            touching = None if hole < 0 else len(sentence.text) - len(sentence.shape[hole + 1 :].lstrip(TAGS))
            closing = next((n for n, tag in enumerate(tags) if tag.kind is Kind.OPEN), len(tags))
            pieces += [*tags[:closing], space, *tags[closing:], item]
            left, before, tags, space = right, (before + space + texts[at])[-3:], [], ""
    return Segment.of([*pieces, *tags])


def _space_between(
    sentence: Segment, spans: tuple[Span | None, Span | None], texts: tuple[str, str], own: str
) -> str:
    """Return the space between two items. `spans` and `texts` hold each side, and `own` is the model's."""
    (left, right), (before, after), shape = spans, texts, sentence.shape
    # A symbol has the spaces that it had in the source.
    if right and right.kind is Kind.SYMBOL:
        return " " if shape[: sentence.holes[right]].rstrip(TAGS)[-1:].isspace() else ""
    if left and left.kind is Kind.SYMBOL:
        following = shape[sentence.holes[left] + 1 :].lstrip(TAGS)[:1]
        if SPACED_WORD.match(following) or following in (Kind.WORD, Kind.LITERAL):
            return ""
    if own or not (left or right):
        return own

    if left and is_link(left) and left.text[-1] not in ">)*`":
        is_due = not MAY_FOLLOW_LINK.match(after)
    else:
        is_due = bool(left and SPACED_WORD.match(after) and _takes_space(left, before[-1:]))
    if right and not is_due:
        if SIGN.match(before[-1:]) and shape[: sentence.holes[right]].endswith(before[-1:]):
            return ""  # it touched the same sign in the source
        if is_link(right):
            is_due = not MAY_PRECEDE_LINK.match(before[-1:])
        else:
            is_due = not TAKES_NO_SPACE_AFTER.match(before) and _takes_space(right, after[:1])
    return " " if is_due else ""


def _takes_space(span: Span, edge: str) -> bool:
    """Return whether a space goes beside this edge of a span. In Chinese only a foreign word gets one."""
    return span.name == UNKNOWN or not WIDE_CHARACTER.match(edge)

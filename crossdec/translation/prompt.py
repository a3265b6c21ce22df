"""What the model reads for a sentence: plain words, and something it can copy in place of each span."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, takewhile

import regex

from crossdec.text.form import SMALL_WORDS, Case, Cost, missing_stop, plain_case
from crossdec.text.icu import MESSAGE
from crossdec.text.literals import NUMBER
from crossdec.text.numbers import NUMERAL
from crossdec.text.spans import HOLE, Kind, Masked, Span
from crossdec.text.typography import plain, without_entities
from crossdec.text.words import SPACED_WORD

Mark = int | str  # a placeholder's id, or a stand-in

MAX_MARKS = 16
QUANTITY = re.compile(
    r"#|%(?:\(\w+\)|\d\$)?[\d.]*l*[diuf]"
    r"|\W+(?:\w*[_.]|\w*(?=[A-Z]))?(?i:count|number|num|total|size|amount|limit|min|max|n)(?:\W.*)?"
)
NEXT_WORDS = regex.compile(r"\G ([a-z]+)")
PLURAL = re.compile(r"(?!(?:is|was|has)$)\w*[^su]s|people|children|(?:wo)?men|are|were|have|more")
SPACES = re.compile(r"\s+")


@dataclass(frozen=True)
class Prompt:
    sentence: Masked
    marks: dict[int, Mark]  # by the span's index
    text: str  # with a HOLE for each placeholder
    case: Case  # that the sentence had
    stop: str  # the full stop that was added, if any

    @property
    def placeholders(self) -> list[int]:
        return [mark for _, mark in sorted(self.marks.items()) if isinstance(mark, int)]

    def reading(self, index: int) -> str:
        """What the model reads for a span. It reads nothing for a tag or an emoji."""
        return _reading(self.sentence.spans[index], self.marks.get(index))


def with_singulars(sentence: Masked) -> Masked:
    """English only. In "%d new book" the model reads 1, as a catalogue's singular form needs."""
    if not sentence.spans or any(span.source == "1" or span.stand_in == "1" for span in sentence.spans):
        return sentence
    for index, (span, after) in enumerate(zip(sentence.spans, sentence.text.split(HOLE)[1:], strict=True)):
        words = list(takewhile(lambda word: word not in SMALL_WORDS, NEXT_WORDS.findall(after)))
        if words and span.kind is Kind.WORD and _is_quantity(span) and not any(map(PLURAL.fullmatch, words)):
            spans = (*sentence.spans[:index], replace(span, stand_in="1"), *sentence.spans[index + 1 :])
            return sentence if span.text == "#" else Masked(sentence.text, spans)  # ICU names its own
    return sentence


def _is_quantity(span: Span) -> bool:
    """Not "$5" or "5 pm", since a model would give a unit of its own to the number that stands for them."""
    return span.name != MESSAGE and bool((NUMERAL if span.name == NUMBER else QUANTITY).fullmatch(span.text))


def choose_marks(
    sentence: Masked, placeholder_ids: Sequence[int], also: Collection[int] = (), swap: bool = False
) -> dict[int, Mark]:
    """A mark for each span that is a word, and for the literals in `also`.

    A quantity gets a number, so that the words around it agree. Anything else, and what is in `also`, gets a
    placeholder if the model was taught those, or else a letter. `swap` exchanges numbers and letters.
    """
    words = [index for index, span in enumerate(sentence.spans) if span.kind is Kind.WORD or index in also]
    if not words:
        return {}
    taught = iter(placeholder_ids[: (len(placeholder_ids) + 1) // 2])  # the second half is reserved
    source = sentence.source()
    # These numbers are too large for a model to spell out.
    numbers = (str(number) for number in count(23, 12) if str(number) not in source)
    letters = (letter for letter in "XYZQWKVB" if not re.search(rf"\b{letter}\b", source))
    marks: dict[int, Mark] = {}
    for index in words[:MAX_MARKS]:
        span = sentence.spans[index]
        is_quantity = _is_quantity(span)
        usual = numbers if is_quantity != swap else letters
        is_counted = is_quantity and not swap and index not in also
        supply: Iterator[Mark] = numbers if is_counted else chain(taught, usual, numbers)
        marks[index] = span.stand_in if span.stand_in and not swap and index not in also else next(supply)
    return marks


def make_prompt(sentence: Masked, marks: dict[int, Mark], cost: Cost, add_stop: bool = True) -> Prompt:
    words, case = plain_case(plain(without_entities(sentence.text)), cost)
    text, *rest = words.split(HOLE)
    for (index, span), after in zip(enumerate(sentence.spans), rest, strict=True):
        reading = _reading(span, marks.get(index))
        space = " " if not span.is_tag and SPACED_WORD.match(after) else ""
        if index in marks or span.is_term:
            text += (" " if SPACED_WORD.match(text[-1:]) else "") + reading + space
        elif reading.isalpha() and span.kind is Kind.SYMBOL:  # the "and" of "R&D"
            text += f" {reading} "
        elif reading:
            text += reading
        elif not span.is_tag:
            text = text.rstrip() + space
        text += after
    text = SPACES.sub(" ", text).strip()
    stop = missing_stop(text) if add_stop else ""
    return Prompt(sentence, marks, text + stop, case, stop)


def _reading(span: Span, mark: Mark | None) -> str:
    if mark is not None:
        return HOLE if isinstance(mark, int) else mark
    if span.kind is Kind.LITERAL or span.is_term:
        return plain(span.source)
    return span.stand_in if span.kind is Kind.SYMBOL else ""

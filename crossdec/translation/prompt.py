"""What the model reads for a sentence, and the spans that are found again in its answer.

It reads plain words, numbers as they are, and a mark that it can copy in place of each span that is a word.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, islice, takewhile
from typing import NamedTuple

import regex

from crossdec.text import numbers
from crossdec.text.form import (
    ATOM,
    FINAL_STOP,
    SMALL_WORDS,
    SPACED,
    SPACED_WORD,
    Case,
    Cost,
    missing_stop,
    plain,
    plain_case,
    spelled_out,
)
from crossdec.text.protection import TERM
from crossdec.text.segment import HOLE, Kind, Piece, Segment, Span
from crossdec.translation.memory import Examples

Mark = int | str  # a placeholder's id, or a stand-in

MAX_MARKS = 16
QUANTITY = re.compile(
    r"#|%(?:\(\w+\)|\d\$)?[\d.]*l*[diuf]"
    r"|\W+(?:\w*[_.]|\w*(?=[A-Z]))?(?i:count|number|num|total|size|amount|limit|min|max|n)(?:\W.*)?"
)
NEXT_WORDS = regex.compile(r"\G ([a-z]+)")
PLURAL = re.compile(r"(?!(?:is|was|has)$)\w*[^su]s|people|children|(?:wo)?men|are|were|have|more")

# A model can write any byte, and a line break would shift every later line. No-break spaces are spelling.
BLANK = re.compile(r"(?:[^\S\xa0\u202f]|[\0-\x1f\x7f-\x9f\ufdd0-\ufdef])+")
QUOTATION_MARK = r'["“”„]|«\s?|\s?»'  # what a model may write for `&quot;`
# What a program would act on. The source's own syntax is hidden, so the model can only have invented it.
SYNTAX = r"</?\w[^<>\0]{0,100}>|\{\w*\}|%[\w$]+|[#&*+<=>@\\^_`{|}~]|(?![°\ufffd])\p{So}"
WORD_EDGE = rf"(?!(?<={SPACED}){SPACED})"
TAKEN = "\0"


class Settings(NamedTuple):
    """How a search differs from the usual one."""

    checked: int = 1  # how many of its hypotheses are checked
    banned: str = ""  # characters that it may not write
    no_repeat: int = 0  # the length of the n-grams that it may not repeat


@dataclass(frozen=True)
class Prompt:
    """A sentence as the model reads it, and how to search for its translation."""

    sentence: Segment
    text: str  # with a HOLE for each placeholder
    marks: dict[Span, Mark] = field(default_factory=dict)  # in the sentence's order
    case: Case = Case.PLAIN  # that the sentence had
    stop: str = ""  # the full stop that was added, if any
    settings: Settings = field(default_factory=Settings)
    translates_terms: bool = False  # whether it has a glossary's translation in place of each unmarked term
    examples: Examples | None = None  # if a translation memory has anything like the sentence

    @property
    def placeholders(self) -> list[int]:
        return [mark for mark in self.marks.values() if isinstance(mark, int)]

    def reading(self, item: Piece) -> str:
        """Return what the model reads for a word or a span. It reads nothing for a tag or an emoji."""
        if isinstance(item, str):
            return item
        if (mark := self.marks.get(item)) is not None:
            return HOLE if isinstance(mark, int) else mark
        if item.name == TERM and self.translates_terms:
            return plain(capitalised(item, self.sentence) if self.sentence.holes[item] == 0 else item.written)
        if item.kind is Kind.LITERAL or item.name == TERM:
            return plain(item.text)
        return item.reading if item.kind is Kind.SYMBOL else ""


def capitalised(term: Span, sentence: Segment) -> str:
    """Return a term's translation as it starts the sentence's. A name such as "iPod" or "npm" stays."""
    text = term.written
    is_due = str(sentence)[:1].isupper() and text.split()[0].islower() and text != term.text
    return text[0].upper() + text[1:] if is_due else text


def choose_marks(
    sentence: Segment,
    placeholder_ids: Sequence[int],
    language: str,
    *,
    lost: Collection[Span] = (),
    swap: bool = False,
) -> dict[Span, Mark]:
    """Return a mark for each span that is a word. A literal or a term gets one only if it was `lost`.

    A quantity gets a number, so that the words around it agree. Anything else, and what was lost, gets a
    placeholder if the model was taught those, or else a letter. `swap` exchanges numbers and letters.
    """
    source, singular = str(sentence), _singular(sentence, language)
    taught = iter(placeholder_ids[: (len(placeholder_ids) + 1) // 2])  # the second half is reserved
    # These numbers are too large for a model to spell out.
    numerals = (str(number) for number in count(23, 12) if str(number) not in source)
    letters = (letter for letter in "XYZQWKVB" if not re.search(rf"\b{letter}\b", source))
    marks: dict[Span, Mark] = {}
    marked = [
        span for span in sentence.spans if (span.kind is Kind.WORD and span.name != TERM) or span in lost
    ]
    for span in marked[:MAX_MARKS]:
        if _is_quantity(span) and not swap and span not in lost:
            marks[span] = "1" if span is singular else next(numerals)
        else:
            usual = numerals if _is_quantity(span) != swap else letters
            marks[span] = next(chain[Mark](taught, usual, numerals))
    return marks


def _is_quantity(span: Span) -> bool:
    """Return whether it is a bare count. A model would give a unit to a stand-in for "$5" or "5 pm"."""
    pattern = numbers.NUMERAL if span.name == numbers.NUMBER else QUANTITY
    return bool(pattern.fullmatch(span.text)) and "plural" not in span.text


def _singular(sentence: Segment, language: str) -> Span | None:
    """Return the count to read as 1: that of an ICU branch for one, or that of "%d new book"."""
    if any(span.text == "1" for span in sentence.spans):
        return None
    for span, after in zip(sentence.spans, sentence.text.split(HOLE)[1:], strict=True):
        words = list(takewhile(lambda word: word not in SMALL_WORDS, NEXT_WORDS.findall(after)))
        is_count = language == "en" and span.text != "#" and _is_quantity(span)
        is_singular = is_count and words and not any(map(PLURAL.fullmatch, words))
        if span.kind is Kind.WORD and (span.reading == "1" or is_singular):
            return span
    return None


def make_prompt(
    sentence: Segment,
    marks: dict[Span, Mark],
    cost: Cost,
    *,
    add_stop: bool = True,
    translates_terms: bool = False,
) -> Prompt:
    """Write the sentence in plain typography and case, with its marks and a final full stop."""
    words, case = plain_case(spelled_out(sentence.text), cost)
    prompt = Prompt(sentence, "", marks, case, translates_terms=translates_terms)
    text = with_readings(Segment(words, sentence.spans), prompt)
    stop = missing_stop(text) if add_stop else ""
    return replace(prompt, text=text + stop, stop=stop)


def with_readings(sentence: Segment, prompt: Prompt) -> str:
    """Return a sentence or its translation with what the prompt has for each span, between single spaces."""
    text, *rest = sentence.text.split(HOLE)
    for span, after in zip(sentence.spans, rest, strict=True):
        reading, marks = prompt.reading(span), prompt.marks
        meets_literal = span in marks and sentence.shape.startswith(Kind.LITERAL, sentence.holes[span] + 1)
        space = " " if SPACED_WORD.match(after) or meets_literal else ""
        if span in marks or span.name == TERM or (span.kind is Kind.SYMBOL and reading.isalpha()):
            text += (" " if SPACED_WORD.match(text[-1:]) else "") + reading + space
        elif reading:
            text += reading
        elif not span.is_tag:
            text = text.rstrip() + space
        text += after
    return " ".join(text.split())


@dataclass
class Draft:
    """The model's answer: its own words, and the spans that came back."""

    items: list[Piece]
    has_stop: bool = False  # whether it wrote the full stop that was added to the prompt
    written: dict[Piece, str] = field(default_factory=dict)  # the literals, in its form if that was right
    removed: list[str] = field(default_factory=list)  # the syntax that it invented
    unjoined: list[Span] = field(default_factory=list)  # each "&" or "/" for which it wrote no word

    @cached_property
    def text(self) -> str:
        """The model's own words."""
        return "".join(item if isinstance(item, str) else " " for item in self.items)


def read_draft(prompt: Prompt, answer: str, placeholders: list[int], languages: numbers.Languages) -> Draft:
    """Find the spans in the model's answer, which has a HOLE for each of `placeholders`."""
    has_stop = bool(prompt.stop and FINAL_STOP.search(answer))
    reader = _Reader(prompt, BLANK.sub(" ", FINAL_STOP.sub("", answer) if has_stop else answer).strip())
    reader.take_terms()
    reader.take_literals(languages)
    reader.take_marks(placeholders)
    reader.mend_literals(languages)
    removed = reader.take_signs()
    return Draft(reader.items(), has_stop, reader.written, removed)


class _Reader:
    """Accounts for an answer piece by piece. A span that was written twice keeps its first place."""

    def __init__(self, prompt: Prompt, answer: str) -> None:
        self.sentence, self.marks = prompt.sentence, prompt.marks
        self.rest = answer  # with TAKEN over what has been accounted for
        self.places: dict[Span, tuple[int, int]] = {}
        self.written: dict[Piece, str] = {}

    def take_terms(self) -> None:
        """Take the glossary's terms that the model wrote itself, in whatever case."""
        terms = (span for span in self.sentence.spans if span.name == TERM and span not in self.marks)
        for span in sorted(terms, key=lambda span: -len(span.written)):
            words = re.escape(plain(span.written)).replace("'", "['’]").replace(r"\ ", r"\s")
            found = regex.finditer(rf"(?iV1){WORD_EDGE}{words}{WORD_EDGE}", self.rest)
            self._take_first(span, ((one.start(), one.end(), span.written) for one in found))

    def take_literals(self, languages: numbers.Languages) -> None:
        """Take the numbers and codes that the model wrote rightly."""
        for span in self._waiting():
            found = numbers.find_literal(span, self.rest, languages)
            self._take_first(span, ((a, b, text) for a, b, text in found if text == self.rest[a:b]))

    def take_marks(self, placeholders: list[int]) -> None:
        spans = {mark: span for span, mark in self.marks.items()}
        for hole, placeholder in zip(re.finditer(HOLE, self.rest), placeholders, strict=True):
            self._take(spans.get(placeholder), *hole.span())
        for mark in filter(lambda mark: isinstance(mark, str), spans):
            for match in re.finditer(rf"(?<![a-zA-Z\d])(?<!\d[.,]){mark}(?![a-zA-Z\d]|[.,]\d)", self.rest):
                self._take(spans[mark], *match.span())

    def mend_literals(self, languages: numbers.Languages) -> None:
        """Take the numbers of which it is plain what became of them. That saves a second search."""
        text = self.sentence.text
        for span in self._waiting():
            after = text[self.sentence.holes[span] + 1 :]
            self._take_first(span, numbers.find_rescaled(span, after, self.rest, languages))
        for span in self._waiting():
            self._take_first(span, numbers.find_literal(span, self.rest, languages))
        if len(last := self._waiting()) == 1:
            self._take_first(last[0], numbers.find_misspelled(last[0], text, self.rest, languages))

    def take_signs(self) -> list[str]:
        """Take the signs that the model read. Drop any more of them and all other syntax, and return that."""
        signs = [span for span in self.sentence.spans if span.kind is Kind.SYMBOL and span.reading]
        signs = [span for span in signs if not span.reading.isalpha()]
        for span in signs:
            pattern = QUOTATION_MARK if span.reading == '"' else re.escape(span.reading)
            if place := re.search(pattern, self.rest):
                self._take(span, *place.span())
        pattern = "|".join([SYNTAX, *(regex.escape(span.reading) for span in signs)])
        invented = [one for one in regex.finditer(pattern, self.rest) if one[0] not in self.sentence.text]
        for match in invented:
            self._take(None, *match.span())
        return [match[0] for match in invented]

    def items(self) -> list[Piece]:
        items: list[Piece] = []
        free = 0
        for span, (start, end) in sorted(self.places.items(), key=lambda place: place[1]):
            items += [*self._atoms(free, start), span]
            free = end
        return [*items, *self._atoms(free, len(self.rest))]

    def _waiting(self) -> list[Span]:
        """Return the literals without a mark that have not been found yet, the longest first."""
        literals = (span for span in self.sentence.spans if span.kind is Kind.LITERAL)
        left = (span for span in literals if span not in self.marks and span not in self.places)
        return sorted(left, key=lambda span: -len(span.text))

    def _take(self, span: Span | None, start: int, end: int) -> None:
        self.rest = self.rest[:start] + TAKEN * (end - start) + self.rest[end:]
        if span:
            self.places.setdefault(span, (start, end))

    def _take_first(self, span: Span, places: Iterable[numbers.Place]) -> None:
        for start, end, text in islice(places, 1):
            self.written[span] = text
            self._take(span, start, end)

    def _atoms(self, start: int, end: int) -> list[str]:
        """Return the words, spaces and punctuation of a stretch. Dropped text between words is a space."""
        return ATOM.findall(re.sub(rf"(?<=\w){TAKEN}+(?=\w)", " ", self.rest[start:end]).replace(TAKEN, ""))

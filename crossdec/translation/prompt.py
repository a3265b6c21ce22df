"""What the model reads for a sentence, and the spans that are found again in its answer.

It reads plain words, numbers as they are, and a mark that it can copy in place of each span that is a word.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, islice, takewhile

import regex

from crossdec.text import numbers
from crossdec.text.form import (
    ATOM,
    FINAL_STOP,
    SMALL_WORDS,
    SPACED_WORD,
    Case,
    Cost,
    missing_stop,
    plain,
    plain_case,
    without_entities,
)
from crossdec.text.protection import TERM
from crossdec.text.segment import HOLE, Kind, Piece, Segment, Span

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
SYNTAX = regex.compile(
    r"</?\w[^<>\0]{0,100}>|\{\w*\}|%[\w$]+|[#&*+<=>@\\^_`{|}~]|[\p{So}--[°\ufffd]]", regex.V1
)
TAKEN = "\0"


@dataclass(frozen=True)
class Prompt:
    """A sentence as the model reads it."""

    sentence: Segment
    text: str  # with a HOLE for each placeholder
    marks: dict[Span, Mark] = field(default_factory=dict)  # in the sentence's order
    case: Case = Case.PLAIN  # that the sentence had
    stop: str = ""  # the full stop that was added, if any

    @property
    def placeholders(self) -> list[int]:
        return [mark for mark in self.marks.values() if isinstance(mark, int)]

    def reading(self, item: Piece) -> str:
        """What the model reads for a word or a span. It reads nothing for a tag or an emoji."""
        return item if isinstance(item, str) else _reading(item, self.marks)


def choose_marks(
    sentence: Segment,
    placeholder_ids: Sequence[int],
    language: str,
    *,
    lost: Collection[Span] = (),
    swap: bool = False,
) -> dict[Span, Mark]:
    """A mark for each span that is a word, and for the literals that were `lost`.

    A quantity gets a number, so that the words around it agree. Anything else, and what was lost, gets a
    placeholder if the model was taught those, or else a letter. `swap` exchanges numbers and letters.
    """
    source, singular = str(sentence), _singular(sentence, language)
    taught = iter(placeholder_ids[: (len(placeholder_ids) + 1) // 2])  # the second half is reserved
    # These numbers are too large for a model to spell out.
    numerals = (str(number) for number in count(23, 12) if str(number) not in source)
    letters = (letter for letter in "XYZQWKVB" if not re.search(rf"\b{letter}\b", source))
    marks: dict[Span, Mark] = {}
    for span in islice(
        (span for span in sentence.spans if span.kind is Kind.WORD or span in lost), MAX_MARKS
    ):
        if _is_quantity(span) and not swap and span not in lost:
            marks[span] = "1" if span is singular else next(numerals)
        else:
            marks[span] = next(chain(taught, numerals if _is_quantity(span) != swap else letters, numerals))
    return marks


def _is_quantity(span: Span) -> bool:
    """Whether it is a count. "$5" and "5 pm" are not, since a model would give their stand-in a unit."""
    pattern = numbers.NUMERAL if span.name == numbers.NUMBER else QUANTITY
    return bool(pattern.fullmatch(span.text)) and "plural" not in span.text


def _singular(sentence: Segment, language: str) -> Span | None:
    """The count that is read as 1: that of an ICU branch for one, or in English that of "%d new book"."""
    if any(span.text == "1" for span in sentence.spans):
        return None
    for span, after in zip(sentence.spans, sentence.text.split(HOLE)[1:], strict=True):
        words = list(takewhile(lambda word: word not in SMALL_WORDS, NEXT_WORDS.findall(after)))
        is_singular = (
            language == "en" and words and span.text != "#" and not any(map(PLURAL.fullmatch, words))
        )
        if span.kind is Kind.WORD and (span.reading == "1" or (is_singular and _is_quantity(span))):
            return span
    return None


def make_prompt(sentence: Segment, marks: dict[Span, Mark], cost: Cost, *, add_stop: bool = True) -> Prompt:
    """The sentence in plain typography and case, with its marks, and with a full stop if it lacks one."""
    words, case = plain_case(plain(without_entities(sentence.text)), cost)
    text, *rest = words.split(HOLE)
    for span, after in zip(sentence.spans, rest, strict=True):
        reading = _reading(span, marks)
        space = " " if SPACED_WORD.match(after) else ""
        if span in marks or span.name == TERM or (span.kind is Kind.SYMBOL and reading.isalpha()):
            text += (" " if SPACED_WORD.match(text[-1:]) else "") + reading + space
        elif reading:
            text += reading
        elif not span.is_tag:
            text = text.rstrip() + space
        text += after
    text = " ".join(text.split())
    stop = missing_stop(text) if add_stop else ""
    return Prompt(sentence, text + stop, marks, case, stop)


def _reading(span: Span, marks: dict[Span, Mark]) -> str:
    if (mark := marks.get(span)) is not None:
        return HOLE if isinstance(mark, int) else mark
    if span.kind is Kind.LITERAL or span.name == TERM:
        return plain(span.text)
    return span.reading if span.kind is Kind.SYMBOL else ""


@dataclass
class Draft:
    """The model's answer: its own words, and the spans that came back."""

    items: list[Piece]
    has_stop: bool = False  # whether it wrote the full stop that was added to the prompt
    written: dict[Piece, str] = field(default_factory=dict)  # the literals, in its form if that was right
    removed: list[str] = field(default_factory=list)  # the syntax that it invented

    @cached_property
    def text(self) -> str:
        """The model's own words."""
        return "".join(item if isinstance(item, str) else " " for item in self.items)


def read_draft(prompt: Prompt, answer: str, placeholders: list[int], languages: numbers.Languages) -> Draft:
    """`answer` has a HOLE for each of `placeholders`. A mark that was written twice keeps its first place."""
    sentence, draft = prompt.sentence, Draft([], bool(prompt.stop and FINAL_STOP.search(answer)))
    rest = BLANK.sub(" ", FINAL_STOP.sub("", answer) if prompt.stop else answer).strip()
    places: dict[int, tuple[int, Span]] = {}  # from where a span starts to where it ends

    def take(span: Span | None, start: int, end: int) -> None:
        """Account for this stretch of the answer. It is dropped unless it is a span's first place."""
        nonlocal rest
        rest = rest[:start] + TAKEN * (end - start) + rest[end:]
        if span and all(span is not taken for _, taken in places.values()):
            places[start] = end, span

    def take_literal(span: Span, found: Iterable[numbers.Place]) -> None:
        for start, end, draft.written[span] in islice(found, 1):
            take(span, start, end)

    def waiting() -> list[Span]:
        literals = (span for span in sentence.spans if span.kind is Kind.LITERAL and span not in prompt.marks)
        return sorted((span for span in literals if span not in draft.written), key=lambda s: -len(s.text))

    for span in waiting():
        found = numbers.find_literal(span, rest, languages)
        take_literal(span, ((start, end, text) for start, end, text in found if text == rest[start:end]))
    marked = {mark: span for span, mark in prompt.marks.items()}
    for hole, placeholder in zip(re.finditer(HOLE, rest), placeholders, strict=True):
        take(marked.get(placeholder), *hole.span())
    for span, mark in prompt.marks.items():
        if isinstance(mark, str):
            for match in re.finditer(rf"(?<![a-zA-Z\d])(?<!\d[.,]){mark}(?![a-zA-Z\d]|[.,]\d)", rest):
                take(span, *match.span())

    # Where it is plain what became of a number, that saves a second search.
    for span in waiting():
        take_literal(span, numbers.find_rescaled(span, sentence.text[sentence.holes[span] + 1 :], rest))
    for span in waiting():
        take_literal(span, numbers.find_literal(span, rest, languages))
    if len(last := waiting()) == 1:
        take_literal(last[0], numbers.find_misspelled(last[0], sentence.text, rest, languages))

    for span in sentence.spans:
        sign = QUOTATION_MARK if span.reading == '"' else re.escape(span.reading)
        if span.kind is Kind.SYMBOL and sign and not sign.isalpha() and (place := re.search(sign, rest)):
            take(span, *place.span())
    for syntax in SYNTAX.finditer(rest):
        if syntax[0] not in sentence.text:
            draft.removed.append(syntax[0])
            take(None, *syntax.span())

    free = 0
    for start, (end, span) in sorted(places.items()):
        draft.items += [*_atoms(rest[free:start]), span]
        free = end
    draft.items += _atoms(rest[free:])
    return draft


def _atoms(text: str) -> list[str]:
    """The words, spaces and punctuation of a text. What was dropped between two words leaves a space."""
    return ATOM.findall(re.sub(rf"(?<=\w){TAKEN}+(?=\w)", " ", text).replace(TAKEN, ""))

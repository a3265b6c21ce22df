"""The checks on a translation. Each fault has a cost, by which attempts at one sentence are compared."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import regex

from crossdec.text.literals import CODE, NUMBER
from crossdec.text.numbers import DIGIT, NUMERAL, Languages, has_number_words, without_spelled
from crossdec.text.patterns import ACTIVE
from crossdec.text.spans import Kind, Masked
from crossdec.text.words import LETTER, WIDE_CHARACTER, WORD
from crossdec.translation.codec import Codec
from crossdec.translation.draft import Draft
from crossdec.translation.prompt import Prompt
from crossdec.translation.results import TranslationWarning
from crossdec.translation.vocabulary import UNKNOWN

LOOP = re.compile(r"(.{1,24}?)\1{2,}", re.DOTALL)  # over token ids, one character each
MIN_RATIO, MAX_RATIO, LENGTH_SLACK = 0.5, 2.5, 4  # of a translation's tokens to its source's, give or take
MIN_SCORE = -1.5  # log-probability per token
MIN_COPIED_WORDS, COPIED_SHARE = 3, 0.9
SMALL_WORD = re.compile(r"\b[^\W\d_A-Z]{2,}")  # names and abbreviations may well stay
BILLION = re.compile(r"(?i)\b(?:billion|milliard|bn\b)")
MILLION = re.compile(r"(?i)(?<!mil )\bmillion")
CONTROL = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029]")
CURRENCY = regex.compile(r"\p{Sc}")
MANGLED = re.compile(r"[a-z]\?[a-z]")  # T5 learnt "c?ur" from badly decoded text
SYNTAX = frozenset("%$*_`[]<>&")


class Fault(NamedTuple):
    kind: str
    cost: float  # 0: another attempt would do no better
    template: str
    detail: str = ""

    def warning(self, sentence: Masked) -> TranslationWarning:
        return TranslationWarning(
            self.kind, self.template.format(repr(excerpt(sentence.source())), self.detail)
        )

    def of(self, detail: str) -> "Fault":
        return self._replace(detail=repr(excerpt(detail)))


# In a template, {0} is the sentence and {1} the detail.
EMPTY = Fault("untranslated", 100, "The model gave no translation of {0}, so it is kept as it is.")
COPIED = Fault("untranslated", 3, "The model copied {0} without translating it.")
UNREADABLE = Fault(
    "untranslated", 0, "The model does not know the letters of {1} in {0}, so it is kept as it is."
)
LOOPED = Fault("loop", 2, "The translation of {0} ran into a loop, which was removed; it may be incomplete.")
CUT_SHORT = Fault("length", 3, "The output for {0} reached its length limit and may be cut short.")
TOO_SHORT = Fault("length", 3, "The translation of {0} is suspiciously short.")
TOO_LONG = Fault("length", 2, "The translation of {0} is suspiciously long.")
IN_PARTS = Fault("length", 0, "{0} is too long for this model, so it goes through in parts.")
LOST_NUMBER = Fault("number", 1, "The model lost {1} in {0}. It was put back by alignment; check its place.")
INVENTED_NUMBER = Fault("number", 1.5, "The translation of {0} adds or repeats a number: {1}.")
INVENTED_CURRENCY = Fault("number", 2, "The translation of {0} has a currency that its source lacks: {1}.")
RESCALED = Fault("number", 0, "The translation of {0} writes {1} on another scale; check its value.")
WRONG_SCALE = Fault("number", 1.5, "The translation of {0} confuses millions and billions.")
LOST_PLACEHOLDER = LOST_NUMBER._replace(kind="placeholder")
INVENTED_PLACEHOLDER = Fault("placeholder", 1, "The model invented {1} in translating {0}; it was removed.")
# A search that may not write <unk> writes another word, such as "Israélien" for "Israël".
UNWRITABLE = Fault("character", 0, "The translation of {0} needs a character that the model cannot write.")
UNKNOWN_CHARACTER = Fault("character", 0, "{0} has a character that the model cannot read.")
UNSURE = Fault("confidence", 0, "The model is unsure of its translation of {0}.")


def excerpt(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:120]}…"


def without_loops(ids: list[int], limit: int, codec: Codec) -> list[int]:
    """One round of each loop of three or more. Within a word, as in "www", only an endless one counts."""

    def first_round(match: re.Match[str]) -> str:
        words = "".join(codec.piece(ord(token)) for token in match[1])
        is_loop = (" " in words or WIDE_CHARACTER.search(words)) and WORD.search(words)
        return match[1] if is_loop else match[0]

    tokens = "".join(map(chr, ids))
    if len(ids) >= limit and (endless := re.search(r"(.{1,24}?)\1{2,}(.{0,23})$", tokens, re.DOTALL)):
        tokens = tokens[: endless.end(1)] if endless[1].startswith(endless[2]) else tokens
    return list(map(ord, LOOP.sub(first_round, tokens)))


def length_faults(source_tokens: int, target_tokens: int) -> Iterator[Fault]:
    if target_tokens < MIN_RATIO * (source_tokens - LENGTH_SLACK):
        yield TOO_SHORT
    elif target_tokens > MAX_RATIO * source_tokens + LENGTH_SLACK:
        yield TOO_LONG


def lost_spans(prompt: Prompt, draft: Draft) -> list[int]:
    """The spans with a part in the grammar that the model did not write."""
    return [
        index for index, span in enumerate(prompt.sentence.spans) if span.is_word and index not in draft.items
    ]


def lost_faults(prompt: Prompt, lost: list[int]) -> Iterator[Fault]:
    for index in lost:
        span = prompt.sentence.spans[index]
        fault = (LOST_NUMBER if span.name in (NUMBER, CODE) else LOST_PLACEHOLDER).of(span.source)
        # A stand-in that did not come back may have left debris.
        yield fault._replace(cost=fault.cost + 0.25 * isinstance(prompt.marks.get(index), str))


def word_faults(prompt: Prompt, draft: Draft, is_another_language: bool) -> Iterator[Fault]:
    """What is wrong with the model's own words."""
    text = draft.text
    if not LETTER.search(text):
        yield EMPTY
        return
    for index in draft.rescaled:
        yield RESCALED.of(prompt.sentence.spans[index].source)
    if "illi" in text and _confuses_scales(prompt.text, text):
        yield WRONG_SCALE
    if (signs := set(CURRENCY.findall(text))) and (own := set(CURRENCY.findall(prompt.sentence.source()))):
        yield from (INVENTED_CURRENCY.of(sign) for sign in sorted(signs - own))
    if MANGLED.search(text) and not MANGLED.search(prompt.text):
        yield UNWRITABLE._replace(cost=1)
    if syntax := invented_syntax(prompt.sentence, text):
        yield INVENTED_PLACEHOLDER.of(syntax[0])
    words = SMALL_WORD.findall(prompt.text) if is_another_language else []
    if len(words) >= MIN_COPIED_WORDS:
        written = set(SMALL_WORD.findall(text))
        if sum(word in written for word in words) >= COPIED_SHARE * len(words):
            yield COPIED


def unreadable_faults(sentence: Masked) -> Iterator[Fault]:
    """A name or a quotation in another script is rightly kept. A whole sentence or a common word is not."""
    for span in sentence.spans:
        is_common = span.text.islower() and re.search("[a-z].|.[a-z]", span.text)
        if (
            span.name == UNKNOWN
            and LETTER.search(span.text)
            and (is_common or not LETTER.search(sentence.text))
        ):
            yield UNREADABLE.of(span.text)


def invented_numbers(prompt: Prompt, text: str, lost: list[int], languages: Languages) -> list[Fault]:
    """The first number among the model's own words that the source does not have in words.

    It may yet be right if the source has other number words, as "20 h" is for "eight in the evening". Another
    search would then trade it for a word that nothing checks, so the fault costs nothing.
    """
    source = prompt.sentence.text
    if not (number := NUMERAL.search(without_spelled(text, source, languages))):
        return []
    is_debris = number[0] in prompt.text or any(DIGIT.search(prompt.reading(index)) for index in lost)
    fault = INVENTED_NUMBER.of(number[0])
    return [fault._replace(cost=0) if not is_debris and has_number_words(source, languages[0]) else fault]


def invented_syntax(sentence: Masked, text: str) -> list[str]:
    """Placeholders and tags that the source lacks, and characters that would upset those that it has."""
    found = ACTIVE.findall(text)
    if sentence.spans:
        edges = {span.text[0] for span in sentence.spans if span.kind is not Kind.LITERAL}
        found += sorted(SYNTAX.intersection(edges, text))
    return [syntax for syntax in found if syntax not in sentence.text]


def _confuses_scales(source: str, translation: str) -> bool:
    scales = [(bool(MILLION.search(text)), bool(BILLION.search(text))) for text in (source, translation)]
    return sorted(scales) == [(False, True), (True, False)]

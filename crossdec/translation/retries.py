"""What is tried, and in which order, when a sentence's translation has a fault."""

import re
import string
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice

from crossdec.text.numbers import DIGIT, has_number_words
from crossdec.text.protection import TERM
from crossdec.text.segment import Found, Kind, Segment, Span
from crossdec.text.sentences import QUOTE, halves
from crossdec.translation import checks
from crossdec.translation.attempts import Attempt, Searcher
from crossdec.translation.checks import Fault
from crossdec.translation.options import SearchOptions
from crossdec.translation.prompt import Mark, Prompt, Settings, choose_marks, make_prompt

Attempts = list[Attempt]

MAX_UNSTOPPED = 40  # characters; a longer text without a full stop is seldom a label
MAX_WIDENED = 80  # characters; a longer sentence gains less from checking every beam than from being halved
MAX_WHOLE = 300  # characters; a longer sentence is halved at once
NO_REPEAT = 4  # tokens, after a loop
QUOTED = """(?<!\\w)(["“«„‘']\\s?)(?:{})(\\s?["”»“’'])(?!\\w)"""


class History:
    """The attempts at one sentence. Each retry is a method, which returns its prompts if it applies."""

    def __init__(self, searcher: Searcher, beams: int, first: Attempt) -> None:
        self.searcher, self.beams = searcher, beams
        self.attempts = [first]
        self.best = [first]  # or one for each half

    def add(self, attempts: Attempts) -> None:
        """Record a retry, which becomes the best if it does better."""
        for attempt in attempts:
            attempt.retry_of = self.attempts[0]
        self.attempts += attempts
        self.best = min(self.best, attempts, key=_rank)

    def is_new(self, prompt: Prompt) -> bool:
        return all(prompt != attempt.prompt for attempt in self.attempts)

    def without_added_stop(self) -> list[Prompt]:
        """Read a label as it is. A model that answers without the added stop may never have seen one."""
        prompt = self.best[0].prompt
        if self.best[0].draft.has_stop or not prompt.stop or len(prompt.text) > MAX_UNSTOPPED:
            return []
        return [self._with_examples(prompt.sentence, prompt.marks, add_stop=False)]

    def with_translated_terms(self) -> list[Prompt]:
        """Put the terms' translations into the source. The model copies them, and fits words to them."""
        prompt = self.best[0].prompt
        if all(span.name != TERM for span in self.best[0].lost):
            return []
        new = self._with_examples(
            prompt.sentence, prompt.marks, add_stop=bool(prompt.stop), translates_terms=True
        )
        return [replace(new, settings=Settings(self.beams))]

    def without_examples(self) -> list[Prompt]:
        """Leave the model to itself. The memory still checks its answer, and gives it a typography."""
        prompt = self.best[0].prompt
        is_due = self._is_faulty or any(fault.is_a(checks.BORROWED) for fault in self.best[0].faults)
        if not (prompt.examples and is_due):
            return []
        return [replace(prompt, examples=replace(prompt.examples, guide_the_model=False))]

    def with_plain_words(self) -> list[Prompt]:
        """Read words that were taken for a name and copied without their capital or quotation marks.

        Those marks become a pair of tags, and come out as the model first wrote them.
        """
        if not (copied := self._details(checks.COPIED_WORDS)):
            return []
        prompt, quoted = self.best[0].prompt, re.compile(QUOTED.format("|".join(copied)))
        ours, theirs = quoted.search(prompt.sentence.text), quoted.search(self.best[0].finished.text)
        if ours and theirs and len(QUOTE.findall(prompt.text)) <= 2:  # alignment would mix up several pairs
            opening = Found(*ours.span(1), Kind.OPEN, output=theirs[1])
            closing = Found(*ours.span(2), Kind.CLOSE, output=theirs[2])
            prompt = self._prompt(prompt.sentence.hide([opening, closing]), prompt.marks)
        if prompt.text.startswith(copied[0]):
            prompt = replace(prompt, text=prompt.text[0].lower() + prompt.text[1:])
        return [replace(prompt, settings=Settings())]

    def with_marks_for_losses(self) -> list[Prompt]:
        """Give a mark to each number and name that was lost, and rule out what was invented."""
        if not self._needs_whole_retry:
            return []
        sentence = self.best[0].prompt.sentence
        if names := "|".join(self._details(checks.LOST_NAME)):
            matches = re.finditer(rf"\b(?:{names})\b", sentence.text)
            sentence = sentence.hide(Found(*match.span(), Kind.WORD) for match in matches)
        return [self._prompt(sentence, self.searcher.marks(sentence, self._lost))]

    def with_other_marks(self) -> list[Prompt]:
        """Try a letter for a placeholder or a number that was lost, and a number for a letter."""
        last = self.attempts[-1]
        if not (self._needs_whole_retry and last.lost):
            return []
        sentence = last.prompt.sentence
        if last.prompt.marks.keys().isdisjoint(last.lost):
            return [self._prompt(sentence, self.searcher.marks(sentence, self._lost))]
        language, swap = self.searcher.languages[0], not last.prompt.placeholders
        return [self._prompt(sentence, choose_marks(sentence, [], language, lost=self._lost, swap=swap))]

    def without_marks(self) -> list[Prompt]:
        """Read only the sentence's own words, for a model that cannot copy. Alignment places the spans."""
        first = self.attempts[0].prompt
        return [self._prompt(first.sentence, {})] if self._needs_whole_retry and first.marks else []

    def in_halves(self) -> list[Prompt]:
        """Read two clauses apart, for a model that loses its way in a long sentence."""
        parts = halves(self.attempts[0].prompt.sentence) if self._is_faulty else []
        return [self._prompt(half, self.searcher.marks(half, self._lost)) for half in parts[::2]]

    @property
    def _is_faulty(self) -> bool:
        return self.best[0].cost >= 1

    @property
    def _needs_whole_retry(self) -> bool:
        """Whether it has a fault, unless it is long or looped and can be halved, which costs less."""
        first, sentence = self.attempts[0], self.attempts[0].prompt.sentence
        is_too_much = len(sentence.text) > MAX_WHOLE or checks.LOOPED in first.faults
        return self._is_faulty and not (is_too_much and halves(sentence))

    @property
    def _lost(self) -> set[Span]:
        return {span for attempt in self.attempts for span in attempt.lost}

    def _details(self, *wanted: Fault) -> list[str]:
        """Return the details of these faults in all attempts so far."""
        return [fault.detail for attempt in self.attempts for fault in attempt.faults if fault.is_a(*wanted)]

    def _with_examples(self, sentence: Segment, marks: dict[Span, Mark], **options: bool) -> Prompt:
        """Make a prompt that has whatever a memory gave to the best attempt."""
        prompt = make_prompt(sentence, marks, self.searcher.vocabulary.cost, **options)
        return replace(prompt, examples=self.best[0].prompt.examples)

    def _prompt(self, sentence: Segment, marks: dict[Span, Mark]) -> Prompt:
        """Make a prompt whose search rules out the signs, loops and digits that earlier ones invented."""
        prompt = self._with_examples(sentence, marks, add_stop=bool(self.best[0].prompt.stop))
        invented = set("".join(self._details(checks.INVENTED_SIGN, checks.INVENTED_PLACEHOLDER)))
        banned = invented.intersection(string.punctuation) - set(prompt.text)
        if self._details(checks.INVENTED_NUMBER) and not DIGIT.search(prompt.text):
            banned.update("" if has_number_words(sentence.text, self.searcher.locales[0]) else string.digits)
        checked = self.beams if len(sentence.text) <= MAX_WIDENED else 1
        no_repeat = NO_REPEAT if self._details(checks.LOOPED) else 0
        return replace(prompt, settings=Settings(checked, "".join(sorted(banned)), no_repeat))


RETRIES: list[Callable[[History], list[Prompt]]] = [
    History.without_added_stop,
    History.with_translated_terms,
    History.with_plain_words,
    History.with_marks_for_losses,
    History.with_other_marks,
    History.without_examples,
    History.without_marks,
    History.in_halves,
]


def best_attempts(searcher: Searcher, first: list[Prompt], options: SearchOptions) -> list[Attempts]:
    """Return the least faulty attempt at each prompt's sentence, or one at each of its halves."""
    histories = [History(searcher, options.beams, attempt) for attempt in searcher.attempts(first, options)]
    for retry in RETRIES:
        plans = {one: prompts for one in histories if (prompts := retry(one)) and one.is_new(prompts[0])}
        attempts = iter(searcher.attempts(list(chain.from_iterable(plans.values())), options))
        for history, prompts in plans.items():
            history.add(list(islice(attempts, len(prompts))))
    return [history.best for history in histories]


def _rank(attempts: Attempts) -> tuple[float, float]:
    """Return a key that orders attempts by their faults' cost, and then by the model's score."""
    return sum(one.cost for one in attempts), -min(one.hypothesis.score for one in attempts)

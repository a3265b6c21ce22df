"""Searching for each sentence's translation: once, and again by other means where a check fails."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from crossdec.engines.interface import Hypothesis
from crossdec.text.form import FINAL_STOP
from crossdec.text.languages import base_language
from crossdec.text.numbers import DIGIT, has_number_words
from crossdec.text.spans import Kind, Masked
from crossdec.text.words import LETTER
from crossdec.translation import checks
from crossdec.translation.checks import Fault
from crossdec.translation.codec import BROKEN, Codec
from crossdec.translation.draft import Draft, read_draft
from crossdec.translation.mbr import by_consensus
from crossdec.translation.options import SearchOptions
from crossdec.translation.prompt import Prompt, choose_marks, make_prompt
from crossdec.translation.vocabulary import Vocabulary

if TYPE_CHECKING:
    from crossdec.direction import Direction
    from crossdec.engines.loaded_model import LoadedModel

GROWTH, SLACK = 3, 5  # a translation has at most GROWTH * its source's tokens + SLACK
MAX_WIDENED = 80  # characters
PLAIN_LETTERS = ["a", "e", "i", "o", "u", "oe"]
MAX_RESPELLED = 4  # characters in a sentence
NO_REPEAT = 4  # tokens, in a retry after a loop


class Request(NamedTuple):
    prompt: Prompt
    bans: frozenset[str] = frozenset()  # kinds of fault that the search itself is to rule out


@dataclass
class Attempt:
    prompt: Prompt
    source: list[int]
    target: list[int]
    score: float
    draft: Draft
    lost: list[int]  # spans
    faults: list[Fault]
    has_stop: bool
    others: list[Hypothesis] = field(default_factory=list)  # of the same search

    @property
    def cost(self) -> float:
        return sum(fault.cost for fault in self.faults)


class Searcher:
    """One direction of a loaded model. It holds nothing about a call."""

    def __init__(
        self,
        model: "LoadedModel",
        direction: "Direction",
        named: tuple[str | None, str | None] = (None, None),
    ) -> None:
        """`named` holds the languages as the user named them, whose regions decide a number's form."""
        self.model, self.direction = model, direction
        self.codec = Codec(model.tokenizer, direction)
        self.vocabulary = Vocabulary(self.codec, direction.source_lang)
        source, target = (
            base_language(code) if code else None for code in (direction.source_lang, direction.target_lang)
        )
        self.languages = (source or "en", target or "en")
        self.locales = (named[0] or direction.source_lang or "", named[1] or direction.target_lang or "")
        self._is_another_language = source != target
        # The start token, a language tag and <eos> take positions too.
        self.longest = model.config.max_position_embeddings - 3

    def best(self, sentences: list[Masked], options: SearchOptions) -> list[Attempt]:
        """For each sentence, the first attempt with no fault, or else the least faulty."""
        placeholders, cost = self.model.config.placeholder_token_ids, self.vocabulary.cost
        prompts = [
            make_prompt(sentence, choose_marks(sentence, placeholders), cost) for sentence in sentences
        ]
        best = self._first(prompts, options)

        # A model that answers without a full stop may never have seen one.
        rows = [row for row, attempt in enumerate(best) if attempt.prompt.stop and not attempt.has_stop]
        as_written = [make_prompt(sentences[row], prompts[row].marks, cost, add_stop=False) for row in rows]
        for row, attempt in zip(rows, self._first(as_written, options), strict=True):
            best[row] = min(best[row], attempt, key=lambda attempt: (attempt.cost, -attempt.score))

        history = {row: [attempt] for row, attempt in enumerate(best) if attempt.cost}
        asked = {row: [Request(best[row].prompt)] for row in history}  # each would give the same answer again
        asked |= {row: [] for row, (first,) in asked.items() if _checks_all_beams(first, options)}
        for plan in (self._protecting, self._with_other_marks, self._without_marks):
            planned = {row: plan(history[row]) for row in history if best[row].cost}
            requests = {row: new for row, new in planned.items() if new and new not in asked[row]}
            for row, attempt in zip(requests, self._again(list(requests.values()), options), strict=True):
                history[row].append(attempt)
                asked[row].append(requests[row])
                best[row] = min(best[row], attempt, key=lambda attempt: attempt.cost)
        return best

    def hypotheses(
        self, sources: list[list[int]], limits: list[int], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        """For each source, best first by the model's score or, with `mbr`, by consensus."""
        if not sources:
            return []
        found = self.model.search(sources, limits, self.direction, beams=options.beams, n_best=options.n_best)
        if not options.mbr:
            return found
        samples = self.model.sample(sources, limits, self.direction, count=options.mbr)
        return [by_consensus(*own, self.codec) for own in zip(found, samples, strict=True)]

    def alternatives(self, best: Attempt) -> list[Attempt]:
        """The other hypotheses of its search, apart from those that do worse by a number or a placeholder."""

        def breaks(attempt: Attempt) -> int:
            return sum(
                fault.kind in ("number", "placeholder") or fault == checks.EMPTY for fault in attempt.faults
            )

        others = [self._judge(best.prompt, best.source, hypothesis) for hypothesis in best.others]
        others = [other for other in others if breaks(other) <= breaks(best)]
        if not best.prompt.stop:
            return others
        # Without their final punctuation, several may be the same.
        texts = [attempt.draft.items for attempt in (best, *others)]
        return [other for at, other in enumerate(others, start=1) if texts.index(texts[at]) == at]

    def _protecting(self, history: list[Attempt]) -> Request:
        """A literal that was lost gets a mark too."""
        return self._request(history, self.model.config.placeholder_token_ids)

    def _with_other_marks(self, history: list[Attempt]) -> Request | None:
        if not history[-1].lost:
            return None
        is_marked = any(index in history[-1].prompt.marks for index in history[-1].lost)
        return (
            self._request(history, [], swap=(not history[-1].prompt.placeholders))
            if is_marked
            else self._protecting(history)
        )

    def _without_marks(self, history: list[Attempt]) -> Request | None:
        """The sentence in its own words, for a model that cannot copy. Alignment will place the spans."""
        first = history[0].prompt
        if not first.marks:
            return None
        return Request(make_prompt(first.sentence, {}, self.vocabulary.cost, add_stop=bool(first.stop)))

    def _request(self, history: list[Attempt], placeholders: list[int], swap: bool = False) -> Request:
        first = history[0].prompt
        lost = {index for attempt in history for index in attempt.lost}
        marks = choose_marks(first.sentence, placeholders, lost, swap)
        prompt = make_prompt(first.sentence, marks, self.vocabulary.cost, add_stop=bool(first.stop))
        bans = {fault.kind for attempt in history for fault in attempt.faults} & {"loop", "number"}
        if "number" in bans and (  # digits are ruled out only where none could be right
            DIGIT.search(prompt.text)
            or any(first.sentence.spans[i].kind is Kind.LITERAL for i in lost)
            or has_number_words(first.sentence.text, self.locales[0])
        ):
            bans.discard("number")
        return Request(prompt, frozenset(bans))

    def _first(self, prompts: list[Prompt], options: SearchOptions) -> list[Attempt]:
        sources, limits = self._encode(prompts)
        attempts = []
        for prompt, source, found in zip(
            prompts, sources, self.hypotheses(sources, limits, options), strict=True
        ):
            attempts.append(self._least_faulty(prompt, source, found, len(found) if options.mbr else 1))
        return attempts

    def _again(self, requests: list[Request], options: SearchOptions) -> list[Attempt]:
        groups: dict[tuple[frozenset[str], bool], list[int]] = defaultdict(list)
        for row, request in enumerate(requests):
            groups[request.bans, _checks_all_beams(request, options)].append(row)
        attempts = {}
        for (bans, all_beams), rows in groups.items():
            sources, limits = self._encode([requests[row].prompt for row in rows])
            considered = options.beams if all_beams else 1
            width = {"beams": options.beams, "n_best": max(considered, options.n_best)}
            found = self.model.search(sources, limits, self.direction, **width, **self._settings(bans))
            for row, source, hypotheses in zip(rows, sources, found, strict=True):
                attempts[row] = self._least_faulty(requests[row].prompt, source, hypotheses, considered)
        return [attempts[row] for row in range(len(requests))]

    def _settings(self, bans: frozenset[str]) -> dict[str, Any]:
        settings: dict[str, Any] = {"no_repeat_ngram_size": NO_REPEAT} if "loop" in bans else {}
        return settings | ({"suppress_tokens": self.vocabulary.digit_ids} if "number" in bans else {})

    def _encode(self, prompts: list[Prompt]) -> tuple[list[list[int]], list[int]]:
        sources = self.codec.encode([(prompt.text, prompt.placeholders) for prompt in prompts])
        return sources, [self._limit(source) for source in sources]

    def _limit(self, source: list[int]) -> int:
        return min(self.longest, GROWTH * len(source) + SLACK)

    def _least_faulty(
        self, prompt: Prompt, source: list[int], hypotheses: list[Hypothesis], considered: int
    ) -> Attempt:
        """Of the first few only, so that asking for alternatives does not change the translation."""
        attempts = []
        for hypothesis in hypotheses[:considered]:
            attempts.append(self._judge(prompt, source, hypothesis))
            if not attempts[-1].cost:
                break
        rank = min(range(len(attempts)), key=lambda rank: attempts[rank].cost)
        attempts[rank].others = hypotheses[rank + 1 :]
        return attempts[rank]

    def _without_accents(self, source: list[int], text: str) -> str:
        """Each <unk> as the plain letter that the model finds likeliest there."""
        for gap in reversed(list(re.finditer(BROKEN, text))[:MAX_RESPELLED]):
            before, after = text[: gap.start()], text[gap.end() :]
            letters = PLAIN_LETTERS if LETTER.search(before) else [each.title() for each in PLAIN_LETTERS]
            if not re.search("[a-zA-Z]", before[-1:] + after[:1]):  # it may be a sign, or of another script
                letters = [BROKEN, *letters]
            texts = [before + letter + after for letter in letters]
            scores = self.model.score([source] * len(texts), self.codec.targets(texts), self.direction)
            text = texts[scores.index(max(scores))]
        return text

    def _judge(self, prompt: Prompt, source: list[int], hypothesis: Hypothesis) -> Attempt:
        own, limit = source[self.codec.own(source)], self._limit(source)
        target = checks.without_loops(hypothesis.ids, limit, self.codec)
        has_ended = len(hypothesis.ids) < limit
        if target != hypothesis.ids and has_ended and checks.without_loops(own, limit, self.codec) != own:
            target = hypothesis.ids  # the source repeats itself too

        text, placeholders = self.codec.decode(target)
        lacks_character = self.model.tokenizer.unk_token_id in target
        if lacks_character and not placeholders:
            text = self._without_accents(source, text)
        draft = read_draft(prompt, text, placeholders, self.locales)
        lost = checks.lost_spans(prompt, draft)
        faults = [
            *checks.invented_numbers(prompt, draft.text, lost, self.locales),
            *checks.word_faults(prompt, draft, self._is_another_language),
            *checks.lost_faults(prompt, lost),
        ]
        if target != hypothesis.ids:
            faults.append(checks.LOOPED)
        elif len(target) >= limit:
            faults.append(checks.CUT_SHORT)
        else:
            faults += checks.length_faults(len(own), len(target))
        if lacks_character or (BROKEN in text and BROKEN not in prompt.text):
            faults.append(checks.UNWRITABLE)
        if hypothesis.score < checks.MIN_SCORE:
            faults.append(checks.UNSURE)
        if checks.EMPTY in faults:  # one such attempt is no better than another
            faults = [checks.EMPTY]
        has_stop = bool(prompt.stop and FINAL_STOP.search(text))
        return Attempt(prompt, source, target, hypothesis.score, draft, lost, faults, has_stop)


def _checks_all_beams(request: Request, options: SearchOptions) -> bool:
    """In a retry. It takes a wider search, and a long sentence gains more from being halved."""
    return options.beams > 1 and len(request.prompt.sentence.text) <= MAX_WIDENED

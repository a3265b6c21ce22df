"""Translating sentences: one pass through the model, and further ones for what came out wrong."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from crossdec.configuration import CrossDecConfig
from crossdec.engines.interface import Hypothesis
from crossdec.text.long_numbers import loses_number, protect_numbers
from crossdec.text.spans import Masked
from crossdec.text.words import WORD
from crossdec.translation.codec import Codec
from crossdec.translation.placement import phrases_to_find, place, without_unsound_tags
from crossdec.translation.prompt import UNWANTED, Draft, Prompt, carrying_prompt, plain_prompt
from crossdec.translation.spacing import write

logger = logging.getLogger(__name__)

SHOUTED = regex.compile(r"(?:\P{L}*+\p{Lu}){4,}+\P{L}*+")
GROWTH, SLACK = 3, 5  # a translation has at most GROWTH * its source's tokens + SLACK
MAX_PERIOD = 24  # tokens in one round of a loop
TOKENS_PER_SPAN = 6  # at most, for a stand-in and its spaces

CUT_SHORT = "The output for %r reached its length limit and may be cut short."
LOOPED = "The translation of %r ran into a loop, which was removed; it may be incomplete."
UNTRANSLATED = "The model gave no translation of %r, so it is kept as it is."

# From sources and their length limits to each one's hypotheses.
Search = Callable[[list[list[int]], list[int]], list[list[Hypothesis]]]


@dataclass(frozen=True)
class Candidate:
    """A translation, and its log-probability per token."""

    text: str
    score: float


@dataclass
class Attempt:
    draft: Draft
    score: float
    trouble: str  # a warning, if it is the one that the user gets
    phrases: dict[int, str] = field(default_factory=dict)
    text: str = ""


class Passes:
    def __init__(self, config: CrossDecConfig, codec: Codec, search: Search) -> None:
        self.config, self.codec, self.search = config, codec, search
        positions = config.max_position_embeddings
        self.longest = positions - 3  # the start token, a language tag and <eos> take positions too
        # A translation needs room to grow.
        self.longest_source = positions if config.task == "text2text" else positions // 2

    def fits(self, sentence: Masked) -> bool:
        text = sentence.fill(span.term for span in sentence.spans)
        room = self.longest_source - TOKENS_PER_SPAN * len(sentence.spans)
        if text.isascii() and len(text) + 4 <= room:  # no token is shorter than a byte
            return True
        return len(self.codec.sources([text])[0]) <= room

    def translate(self, sentences: list[Masked]) -> list[list[Candidate]]:
        """Each sentence's candidates, best first, with its spans and long numbers intact."""
        found = self._with_spans(sentences)
        rows = [
            row
            for row, attempts in enumerate(found)
            if any(loses_number(sentences[row].text, attempt.text) for attempt in attempts)
        ]
        again = self._with_spans([protect_numbers(sentences[row]) for row in rows])
        for row, attempts in zip(rows, again, strict=True):
            found[row] = attempts
        for sentence, attempts in zip(sentences, found, strict=True):
            if attempts[0].trouble:
                logger.warning(attempts[0].trouble, excerpt(sentence.source()))
        return [[Candidate(attempt.text, attempt.score) for attempt in attempts] for attempts in found]

    def transform(self, texts: list[str]) -> list[list[Candidate]]:
        """For a text2text model: the model's own output, of any length that it can write."""
        found = self.search(self.codec.sources(texts), [self.longest] * len(texts))
        for text, hypotheses in zip(texts, found, strict=True):
            if len(hypotheses[0].ids) >= self.longest:
                logger.warning(CUT_SHORT, excerpt(text))
        return [
            [Candidate(UNWANTED.sub(" ", self.codec.text(one.ids)).strip(), one.score) for one in hypotheses]
            for hypotheses in found
        ]

    def _with_spans(self, sentences: list[Masked]) -> list[list[Attempt]]:
        placeholder_ids = self.config.placeholder_token_ids
        calm = [self._calmed(sentence) for sentence in sentences]
        prompts = [carrying_prompt(sentence, placeholder_ids) for sentence in calm]
        found = self._run(prompts)

        # A stand-in that did not come back may have left debris, and a placeholder may silence the model.
        rows = [
            row
            for row, prompt in enumerate(prompts)
            if prompt.carried and not all(_is_usable(attempt.draft, prompt) for attempt in found[row])
        ]
        for row, attempts in zip(rows, self._run([plain_prompt(calm[row]) for row in rows]), strict=True):
            found[row] = attempts

        # The translation of a few words alone shows where they went in the sentence's translation.
        wanted: dict[str, None] = {}
        for sentence, attempts in zip(calm, found, strict=True):
            for attempt in attempts if sentence.spans else ():
                attempt.draft = without_unsound_tags(sentence, attempt.draft)
                attempt.phrases = phrases_to_find(sentence, attempt.draft)
                wanted |= dict.fromkeys(attempt.phrases.values())
        phrases = [phrase for phrase in wanted if self.fits(Masked(phrase))]
        translated = self._run([plain_prompt(Masked(phrase)) for phrase in phrases])
        meaning = {
            phrase: "".join(map(str, best.draft))
            for phrase, (best, *_) in zip(phrases, translated, strict=True)
        }

        for sentence, calmed, attempts in zip(sentences, calm, found, strict=True):
            for attempt in attempts:
                _finish(attempt, sentence, meaning, shout=calmed is not sentence)
        return found

    def _run(self, prompts: list[Prompt]) -> list[list[Attempt]]:
        sources = self.codec.encode([prompt.pieces for prompt in prompts])
        limits = [min(self.longest, GROWTH * len(ids) + SLACK) for ids in sources]
        return [
            [self._read(prompt, hypothesis, limit) for hypothesis in hypotheses]
            for prompt, limit, hypotheses in zip(prompts, limits, self.search(sources, limits), strict=True)
        ]

    def _read(self, prompt: Prompt, hypothesis: Hypothesis, limit: int) -> Attempt:
        ids, trouble = hypothesis.ids, ""
        if len(ids) >= limit:
            ids = _without_loop(ids)
            trouble = CUT_SHORT if len(ids) == len(hypothesis.ids) else LOOPED
        return Attempt(prompt.read(self.codec.decode(ids)), hypothesis.score, trouble)

    def _calmed(self, sentence: Masked) -> Masked:
        """A sentence in capitals goes in as an ordinary one, if that is what the tokenizer knows better."""
        if not SHOUTED.fullmatch(sentence.text):
            return sentence
        calm = sentence.text.capitalize()
        as_given, as_usual = self.codec.sources([sentence.text, calm])
        return Masked(calm, sentence.spans) if len(as_usual) < len(as_given) else sentence


def excerpt(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:120]}…"


def _has_words(draft: Draft) -> bool:
    return any(isinstance(item, str) and WORD.search(item) for item in draft)


def _is_usable(draft: Draft, prompt: Prompt) -> bool:
    stand_ins = [index for mark, index in prompt.carried.items() if isinstance(mark, str)]
    return _has_words(draft) and all(index in draft for index in stand_ins)


def _finish(attempt: Attempt, sentence: Masked, meaning: dict[str, str], *, shout: bool) -> None:
    draft = [item.upper() if shout and isinstance(item, str) else item for item in attempt.draft]
    if not _has_words(draft):
        attempt.text, attempt.trouble = str(sentence), UNTRANSLATED
    elif sentence.spans:
        phrases = {index: meaning.get(phrase, "") for index, phrase in attempt.phrases.items()}
        attempt.text = write(sentence, place(sentence, draft, phrases))
    else:
        attempt.text = "".join(map(str, draft)).strip()


def _without_loop(ids: list[int]) -> list[int]:
    """If the ids end in three or more rounds of a loop, up to the end of its first round."""
    for period in range(1, MAX_PERIOD + 1):
        end = len(ids)
        while end > period and ids[end - 1] == ids[end - 1 - period]:
            end -= 1
        if len(ids) - end >= 2 * period:
            return ids[:end]
    return ids

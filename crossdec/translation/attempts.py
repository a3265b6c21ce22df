"""One attempt at a sentence: the search, and the finished and checked translation that comes of it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
import regex

from crossdec.direction import Direction
from crossdec.engines import Guide, Hypothesis, Rows
from crossdec.engines.loaded_model import LoadedModel
from crossdec.text.form import LETTER, LETTERS, WIDE_CHARACTER, WORD_CHARACTER, Case, in_form_of
from crossdec.text.languages import base_language
from crossdec.text.numbers import CODE, NUMBER, hide_literals
from crossdec.text.protection import TERM
from crossdec.text.segment import HOLE, Segment, Span
from crossdec.translation import checks
from crossdec.translation.alignment import Attention
from crossdec.translation.checks import Fault
from crossdec.translation.memory import words_of
from crossdec.translation.options import SearchOptions
from crossdec.translation.placement import place
from crossdec.translation.prompt import (
    Draft,
    Mark,
    Prompt,
    Settings,
    capitalised,
    choose_marks,
    make_prompt,
    read_draft,
)
from crossdec.translation.vocabulary import BROKEN, Codec, Vocabulary

if TYPE_CHECKING:
    from crossdec.engines.datastore import Datastore

Hypotheses = list[Hypothesis]

GROWTH, SLACK = 3, 5  # a translation has at most GROWTH * its source's tokens + SLACK
MAX_SENTENCE = 512  # tokens; relative positions allow more than a model was trained on
LONGEST_TOKEN = 16  # characters, on average; a text that is far too long need not be tokenized to tell
TOKENS_PER_SPAN = 6  # at most, for a stand-in and its spaces
PROBES, PROBE_LENGTH, PROBE_WORDS = 64, 8, 500

LOOP = re.compile(r"(.{1,24}?)\1{2,}", re.DOTALL)  # over token ids, one character each
MIN_RATIO, MAX_RATIO, LENGTH_SLACK = 0.5, 2.5, 4  # of a translation's tokens to its source's, give or take
MIN_SCORE = -1.5  # log-probability per token
MIN_COPIED_WORDS, COPIED_SHARE = 3, 0.9
SMALL_WORD = re.compile(r"\b[^\W\d_A-Z]{2,}")  # names and abbreviations may well stay
# What a model may take for a name: a short text's first word, and a few words in quotation marks.
LIKE_A_NAME = regex.compile(
    r"^\p{Lu}\p{Ll}{3,}(?![\w\-])(?!.{80})"
    r"""|(?<=(?<!\w)["“«„‘'] ?)\p{L}\p{Ll}{2,}(?: \p{Ll}+){0,3}(?= ?["”»“’'](?!\w))"""
)
CONTROL = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ufffc]")
MANGLED = re.compile(r"[a-z]\?[a-z]")  # T5 learnt "c?ur" from badly decoded text
# The letters that a vocabulary often lacks, and where each language's spelling allows them.
RARE_LETTERS = {
    "fr": {
        "À": r'(?<=^["«( ]*).(?= \w)',
        "Ê": r"(?<!\w).(?=t(?:re|es)s?\b)",
        "Ç": r"(?<!\w).(?=a\b)",
        "œ": r"(?<=(?<!\w)(?:[cnbmsv]|ch|man)?).(?=u[fdrvx]|il)",
        "ë": r"(?<=[ao]|gu).(?=l|[ns]?(?!\w))",
        "ï": r"(?<=[aou]|we).",
    },
    "it": {"È": r'(?<=^["«( ]*).(?= \w)'},
}
PLAIN_LETTERS = ["a", "e", "i", "o", "u", "oe"]
MAX_RESPELLED = 4  # characters in a sentence


@dataclass(eq=False)
class Attempt:
    """One hypothesis for a prompt, as a finished translation with its faults."""

    prompt: Prompt
    source: list[int]
    hypothesis: Hypothesis  # without any loop
    draft: Draft
    finished: Segment  # with every span of the sentence
    answer_faults: list[Fault] = field(default_factory=list)  # found in reading the model's answer
    check_faults: list[Fault] = field(default_factory=list)  # found in the finished translation
    others: Hypotheses = field(default_factory=list)  # of the same search
    with_loops: list[int] | None = None  # the ids that the model wrote, if a loop was cut from them
    retry_of: "Attempt | None" = None  # the first attempt at its sentence, unless it is that one

    @property
    def faults(self) -> list[Fault]:
        return self.answer_faults + self.check_faults

    @property
    def cost(self) -> float:
        return sum(fault.cost for fault in self.faults)

    @property
    def missing(self) -> list[Span]:
        """The spans that the model did not write."""
        return [span for span in self.prompt.sentence.spans if span not in self.draft.items]

    @property
    def lost(self) -> list[Span]:
        """The missing spans that have a part in the grammar."""
        return [span for span in self.missing if span.is_word]

    def written(self, span: Span) -> str:
        """Return the text that comes out for a span."""
        return self.draft.written.get(span) or span.written


class Searcher:
    """Makes attempts in one direction of a model. It holds nothing about a call, so threads may share it."""

    def __init__(self, model: LoadedModel, direction: Direction, tags: tuple[str | None, str | None]) -> None:
        """`tags` holds the languages as the user named them, whose regions decide a number's form."""
        self.model, self.direction = model, direction
        self.codec = Codec(model.tokenizer, direction)
        self.vocabulary = Vocabulary(self.codec, direction.source_lang)
        self.locales = (tags[0] or "", tags[1] or "")
        source, target = map(base_language, self.locales)
        self.languages, self._is_another_language = (source or "en", target or "en"), source != target
        # The start token, a language tag and <eos> take positions too.
        self.longest = model.config.max_position_embeddings - 3

    def fits(self, sentence: Segment) -> bool:
        """Return whether the model can take it in one piece. A translation needs room to grow."""
        positions = self.model.config.max_position_embeddings
        if self.direction.translates:
            positions = min(positions // 2, MAX_SENTENCE)
        text = sentence.fill("" for _ in sentence.spans)
        room = positions - TOKENS_PER_SPAN * len(sentence.spans)
        if text.isascii() and len(self.codec.prefix) + len(text) + 4 <= room:
            return True  # no token is shorter than a byte
        return len(text) <= LONGEST_TOKEN * room and len(self.codec.sources([text])[0]) <= room

    def marks(self, sentence: Segment, lost: Collection[Span] = ()) -> dict[Span, Mark]:
        """Choose this model's marks for the sentence's spans, and for the literals that it has `lost`."""
        return choose_marks(sentence, self.model.config.placeholder_token_ids, self.languages[0], lost=lost)

    def with_literals(self, part: Segment) -> Segment:
        """Return it with the last of its spans: numbers, codes and what this model cannot read."""
        return self.vocabulary.hide_unknown(hide_literals(part, self.locales))

    def prompt(self, sentence: Segment) -> Prompt:
        """Return the prompt of a sentence's first attempt."""
        return make_prompt(sentence, self.marks(sentence), self.vocabulary.cost)

    def attempts(self, prompts: list[Prompt], options: SearchOptions) -> list[Attempt]:
        """Return each prompt's least faulty attempt. The earlier hypothesis wins a tie."""
        sources = self.codec.encode([(prompt.text, prompt.placeholders) for prompt in prompts])
        found = self.search(sources, prompts, options)
        best = []
        for prompt, source, hypotheses in zip(prompts, sources, found, strict=True):
            # Asking for alternatives must not change the translation, and with examples it adds none.
            is_guided = prompt.examples and prompt.examples.guide_the_model and prompt.examples.prepared
            attempts: list[Attempt] = []
            for hypothesis in hypotheses if is_guided else hypotheses[: prompt.settings.checked]:
                if all(attempt.cost for attempt in attempts):
                    attempts.append(self.attempt(prompt, source, hypothesis))
            best.append(min(attempts, key=lambda attempt: attempt.cost))
            best[-1].others = hypotheses[attempts.index(best[-1]) + 1 :]
        return best

    def search(self, sources: Rows, prompts: list[Prompt], options: SearchOptions) -> list[Hypotheses]:
        """Return each source's hypotheses, best first. Equal searches are made once."""
        keys = [
            (one.settings, self._guide(one), tuple(ids)) for one, ids in zip(prompts, sources, strict=True)
        ]
        groups = defaultdict(list)
        for key in dict.fromkeys(keys):
            groups[key[0], bool(key[1].examples), self._may_repeat(key[2])].append(key)
        found: dict[tuple[Any, ...], Hypotheses] = {}
        for (own, has_examples, _), group in groups.items():
            rows = [list(source) for *_, source in group]
            keywords = {"beams": options.beams, **self.generation_settings(own, rows[0])}
            limits = list(map(self.limit, rows))
            if has_examples:
                searched = self._datastore.search(rows, limits, [guide for _, guide, _ in group], **keywords)
            else:
                n_best = max(own.checked, options.n_best)
                searched = self.model.search(rows, limits, self.direction, n_best=n_best, **keywords)
            found |= dict(zip(group, searched, strict=True))
        # The length penalty has ranked them. From here on a score is the log-probability per token.
        power = self.model.length_penalty - 1
        return [
            [Hypothesis(one.ids, one.score * (len(one.ids) + 1) ** power) for one in found[key]]
            for key in keys
        ]

    def generation_settings(self, own: Settings, source: list[int]) -> dict[str, Any]:
        """Return what the search for this source changes in the model's generation config."""
        changes: dict[str, Any] = {}
        if own.no_repeat or self._may_repeat(source):
            changes["no_repeat_ngram_size"] = own.no_repeat
        if own.banned:
            changes["suppress_tokens"] = self.vocabulary.ids_with(own.banned)
        return changes

    def _may_repeat(self, source: Sequence[int]) -> bool:
        """Return whether to lift the model's ban on repeats, which would garble a name that comes twice."""
        ban = self.model.no_repeat_ngram_size
        return ban > 2 and self.direction.translates and len(set(pairwise(source))) < len(source) - 1

    def _guide(self, prompt: Prompt) -> Guide:
        return (
            prompt.examples.guide(words_of(prompt.text), self.vocabulary.cost) if prompt.examples else Guide()
        )

    @cached_property
    def _datastore(self) -> "Datastore":
        """What searches with examples. It probes the model with strings of common words."""
        words, draw = self.vocabulary.common_words(PROBE_WORDS) or range(len(self.codec.tokenizer)), Random(0)
        probes = [draw.choices(words, k=min(PROBE_LENGTH, self.longest // 2)) for _ in range(PROBES)]
        return self.model.datastore(
            self.direction, [self.codec.prefix + ids + self.codec.suffix for ids in probes]
        )

    def limit(self, source: list[int]) -> int:
        """Return the most tokens that the model may write for a source."""
        return min(self.longest, GROWTH * len(source) + SLACK) if self.direction.translates else self.longest

    def attention(self, attempts: list[Attempt]) -> dict[Attempt, Attention]:
        """Return the attention of each attempt, which costs another pass through the model."""
        sources, targets = [one.source for one in attempts], [one.hypothesis.ids for one in attempts]
        found = self.model.attention(sources, targets, self.direction) if attempts else []
        # Heads that a config names are read at the step that writes a token, for which they were chosen.
        first = 0 if self.model.config.alignment_heads else 1
        return {
            one: Attention(self.codec, one.source, one.hypothesis.ids, weights[first:])
            for one, weights in zip(attempts, found, strict=True)
        }

    def attempt(self, prompt: Prompt, source: list[int], hypothesis: Hypothesis) -> Attempt:
        """Read a hypothesis, and finish it well enough to be checked."""
        own, limit = source[self.codec.own(source)], self.limit(source)
        target = self._without_loops(hypothesis.ids, limit)
        if len(target) < len(hypothesis.ids) < limit and self._without_loops(own, limit) != own:
            target = hypothesis.ids  # the source repeats itself too
        answer, placeholders = self.codec.decode(target)
        text, is_spelled = answer, True
        if self.codec.unknown in target:
            text, is_spelled = self._respelled(prompt, source, answer)
        draft = read_draft(prompt, text, placeholders, self.locales)
        attempt = Attempt(prompt, source, Hypothesis(target, hypothesis.score), draft, prompt.sentence)
        attempt.with_loops = None if target == hypothesis.ids else hypothesis.ids
        if not LETTER.search(draft.text):
            attempt.answer_faults = [checks.EMPTY]  # alone, since no such attempt is better than another
            return attempt

        faults = attempt.answer_faults = [*_span_faults(attempt), *self._copy_faults(prompt, draft.text)]
        if prompt.examples:
            faults += prompt.examples.faults(words_of(prompt.text), words_of(text), self.languages)
        if target != hypothesis.ids:
            faults.append(checks.LOOPED)
        elif len(target) >= limit:
            faults.append(checks.CUT_SHORT)
        elif len(target) < MIN_RATIO * (len(own) - LENGTH_SLACK):
            faults.append(checks.TOO_SHORT)
        elif len(target) > MAX_RATIO * len(own) + LENGTH_SLACK:
            faults.append(checks.TOO_LONG)
        if MANGLED.search(text) and not MANGLED.search(prompt.text):
            faults.append(checks.UNWRITABLE._replace(cost=1))
        elif not is_spelled and BROKEN not in prompt.text:
            faults.append(checks.UNWRITABLE)
        if hypothesis.score < MIN_SCORE:
            faults.append(checks.UNSURE)
        self.finish(attempt, None)
        return attempt

    def unchecked_attempts(self, prompts: list[Prompt], options: SearchOptions) -> Iterator[list[Attempt]]:
        """Yield a text2text model's best outputs for each prompt."""
        sources = self.codec.sources([prompt.text for prompt in prompts])
        found = self.search(sources, prompts, options)
        for prompt, source, hypotheses in zip(prompts, sources, found, strict=True):
            yield [self._unchecked(prompt, source, one) for one in hypotheses[: options.n_best]]

    def _unchecked(self, prompt: Prompt, source: list[int], hypothesis: Hypothesis) -> Attempt:
        """Read an output as one line. Its only faults are a cut and unknown characters."""
        output = Segment(CONTROL.sub(" ", self.codec.text(hypothesis.ids)).strip())
        is_found = {
            checks.CUT_SHORT: len(hypothesis.ids) >= self.longest,
            checks.UNKNOWN_CHARACTER: self.codec.unknown in source,
            checks.UNWRITABLE: self.codec.unknown in hypothesis.ids,
        }
        faults = [fault for fault in is_found if is_found[fault]]
        return Attempt(prompt, source, hypothesis, Draft([]), output, faults)

    def finish(self, attempt: Attempt, attention: Attention | None) -> None:
        """Give an attempt its spans and its source's form, and check the result."""
        prompt, sentence = attempt.prompt, attempt.prompt.sentence
        placed = place(prompt, attempt.draft, attention)
        # Title Case is English, and a memory's examples show what the target's capitals should be.
        case = Case.PLAIN if prompt.examples and prompt.case is not Case.CAPITALS else prompt.case
        text = in_form_of(sentence.text, placed.text, case, self.vocabulary.cost)
        text = prompt.examples.typography.apply(text) if prompt.examples else text
        attempt.finished = Segment(text, placed.spans)
        if text.startswith(HOLE) and placed.spans[0].name == TERM:
            attempt.draft.written[placed.spans[0]] = capitalised(placed.spans[0], sentence)

        # The check is shown a glossary's terms on both sides, since they are as the user wants them.
        source = sentence.fill(span.text if span.name == NUMBER else span.written for span in sentence.spans)
        faults = checks.check(source, attempt.finished.fill(map(attempt.written, placed.spans)), self.locales)
        faults += [checks.LOST_CONJUNCTION.of(span.text) for span in attempt.draft.unjoined]
        # The digits in code or in a section's number are meant to stay as they are.
        kept = " ".join(span.text for span in sentence.spans if span.name != NUMBER)
        attempt.check_faults = [f for f in faults if not (f.is_a(checks.MISREAD_NUMBER) and f.detail in kept)]

    def _copy_faults(self, prompt: Prompt, text: str) -> Iterator[Fault]:
        """Find what was left untranslated: the whole sentence, or common words that were taken for names."""
        if not self._is_another_language:
            return
        words, written = SMALL_WORD.findall(prompt.text), set(SMALL_WORD.findall(text))
        copied = [word for word in words if word in written]
        is_mostly_copied = len(words) >= MIN_COPIED_WORDS and len(copied) >= COPIED_SHARE * len(words)
        # A label needs two common words in their old order, since one may be the same in both languages.
        label = LETTERS.findall(text) if SMALL_WORD.search(prompt.sentence.text) and copied == words else []
        common = [word for word in label if len(word) > 2 and self.vocabulary.cost(word.lower()) == 1]
        if is_mostly_copied or (len(common) > 1 and label == LETTERS.findall(prompt.sentence.text)):
            yield checks.COPIED
        if re.search(rf"{HOLE}['’]s\b", prompt.sentence.text) and re.search(r" ['’]s\b", text):
            yield checks.COPIED_ENDING
        for name in LIKE_A_NAME.findall(str(prompt.sentence)):
            is_copied = name.lower() in text.lower() and re.search(rf"(?i)\b{name}\b", text)
            if is_copied and (name.islower() or self.vocabulary.cost(name.split()[0].lower()) == 1):
                yield checks.COPIED_WORDS.of(name)

    def _without_loops(self, ids: list[int], limit: int) -> list[int]:
        """Cut each loop of three or more rounds to one. Within a word ("www"), only an endless one is cut."""

        def first_round(match: re.Match[str]) -> str:
            words = "".join(self.codec.piece(ord(token)) for token in match[1])
            is_loop = (" " in words or WIDE_CHARACTER.search(words)) and WORD_CHARACTER.search(words)
            return match[1] if is_loop else match[0]

        tokens = "".join(map(chr, ids))
        if len(ids) >= limit and (endless := re.search(LOOP.pattern + "(.{0,23})$", tokens, re.DOTALL)):
            tokens = tokens[: endless.end(1)] if endless[1].startswith(endless[2]) else tokens
        return list(map(ord, LOOP.sub(first_round, tokens)))

    def _respelled(self, prompt: Prompt, source: list[int], text: str) -> tuple[str, bool]:
        """Replace each <unk> with a letter. Returns the text, and whether its spelling is now right.

        The plain letter is the one that the source has there, or else the one that the model scores highest.
        If the language's spelling allows a rare letter of that base there, that is what the model meant.
        """
        is_spelled = text.count(BROKEN) <= MAX_RESPELLED
        for gap in reversed(list(re.finditer(BROKEN, text))[:MAX_RESPELLED]):
            before, after = text[: gap.start()], text[gap.end() :]
            rare = {
                unicodedata.normalize("NFD", letter)[0].replace("œ", "oe"): letter
                for letter, place in RARE_LETTERS.get(self.languages[1], {}).items()
                if regex.match(place, text, pos=gap.start())
                and self.codec.unknown in self.codec.targets([letter])[0]
            }
            letters = PLAIN_LETTERS if LETTER.search(before) else [each.title() for each in PLAIN_LETTERS]
            copied = [each for each in letters if before[-4:] + each + after[:1] in prompt.text]
            if not re.search("[a-zA-Z]", before[-1:] + after[:1]):  # it may be a sign, or of another script
                letters, copied = [BROKEN, *letters], []
            best, *others = letters = copied or list(rare) or letters
            if others:
                targets = self.codec.targets([before + letter + after for letter in letters])
                best = letters[np.argmax(self.model.score([source] * len(targets), targets, self.direction))]
            text, is_spelled = before + rare.get(best, best) + after, is_spelled and best in (*rare, "oe")
        return text, is_spelled


def _span_faults(attempt: Attempt) -> Iterator[Fault]:
    for span in attempt.lost:
        fault = checks.LOST_NUMBER if span.name in (NUMBER, CODE) else checks.LOST_PLACEHOLDER
        debris = 0.25 if isinstance(attempt.prompt.marks.get(span), str) else 0  # that a stand-in may leave
        yield fault._replace(detail=span.text, cost=fault.cost + debris)
    if attempt.draft.removed:
        yield checks.INVENTED_PLACEHOLDER.of(" ".join(attempt.draft.removed))

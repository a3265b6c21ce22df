"""One attempt at a sentence: the search, and the finished and checked translation that comes of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from crossdec.engines import Hypothesis
from crossdec.text.form import FINAL_STOP, LETTER, WIDE_CHARACTER, WORD_CHARACTER, in_form_of, is_common
from crossdec.text.languages import base_language
from crossdec.text.numbers import CODE, NUMBER
from crossdec.text.segment import Segment, Span
from crossdec.translation import checks
from crossdec.translation.alignment import Attention
from crossdec.translation.checks import Fault
from crossdec.translation.options import SearchOptions
from crossdec.translation.placement import place
from crossdec.translation.prompt import Draft, Mark, Prompt, choose_marks, read_draft
from crossdec.translation.vocabulary import BROKEN, Codec, Vocabulary

if TYPE_CHECKING:
    from crossdec.direction import Direction
    from crossdec.engines.loaded_model import LoadedModel

Rows = list[list[int]]

GROWTH, SLACK = 3, 5  # a translation has at most GROWTH * its source's tokens + SLACK
MAX_SENTENCE = 512  # tokens; relative positions allow more than a model was trained on
LONGEST_TOKEN = 16  # characters, on average; a text that is far too long need not be tokenized to tell
TOKENS_PER_SPAN = 6  # at most, for a stand-in and its spaces

LOOP = re.compile(r"(.{1,24}?)\1{2,}", re.DOTALL)  # over token ids, one character each
MIN_RATIO, MAX_RATIO, LENGTH_SLACK = 0.5, 2.5, 4  # of a translation's tokens to its source's, give or take
MIN_SCORE = -1.5  # log-probability per token
MIN_COPIED_WORDS, COPIED_SHARE = 3, 0.9
SMALL_WORD = re.compile(r"\b[^\W\d_A-Z]{2,}")  # names and abbreviations may well stay
MANGLED = re.compile(r"[a-z]\?[a-z]")  # T5 learnt "c?ur" from badly decoded text
PLAIN_LETTERS = ["a", "e", "i", "o", "u", "oe"]
MAX_RESPELLED = 4  # characters in a sentence

CHRF_ORDER, CHRF_BETA = 6, 2  # its longest character n-gram, and the weight of recall


class Settings(NamedTuple):
    """How a search differs from the usual one."""

    checked: int = 1  # how many of its hypotheses are checked
    banned: str = ""  # characters that it may not write
    no_repeat: int = 0  # the length of the n-grams that it may not repeat


class Request(NamedTuple):
    prompt: Prompt
    settings: Settings = Settings()


@dataclass(eq=False)
class Attempt:
    """One hypothesis for a prompt, as a finished translation with its faults."""

    prompt: Prompt
    source: list[int]
    target: list[int]
    score: float
    has_stop: bool  # whether the model wrote the full stop that was added to the prompt
    draft: Draft
    faults: list[Fault]
    finished: Segment  # with every span of the sentence
    others: list[Hypothesis] = field(default_factory=list)  # of the same search

    @property
    def cost(self) -> float:
        return sum(fault.cost for fault in self.faults)

    @property
    def lost(self) -> list[Span]:
        """The spans with a part in the grammar that the model did not write."""
        return [span for span in self.prompt.sentence.spans if span.is_word and span not in self.draft.items]

    def written(self, span: Span) -> str:
        """The text that comes out for a span."""
        return self.draft.written.get(span) or span.written


class Searcher:
    """One direction of a loaded model. It holds nothing about a call, so threads may share it."""

    def __init__(
        self, model: "LoadedModel", direction: "Direction", tags: tuple[str | None, str | None]
    ) -> None:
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
        """Whether the model can take it in one piece. A translation needs room to grow."""
        positions = self.model.config.max_position_embeddings
        if self.direction.translates:
            positions = min(positions // 2, MAX_SENTENCE)
        text = sentence.fill("" for _ in sentence.spans)
        room = positions - TOKENS_PER_SPAN * len(sentence.spans)
        if text.isascii() and len(self.codec.prefix) + len(text) + 4 <= room:
            return True  # no token is shorter than a byte
        return len(text) <= LONGEST_TOKEN * room and len(self.codec.sources([text])[0]) <= room

    def marks(self, sentence: Segment, lost: Collection[Span] = ()) -> dict[Span, Mark]:
        """The usual marks for this model, also for the literals that it has `lost`."""
        return choose_marks(sentence, self.model.config.placeholder_token_ids, self.languages[0], lost=lost)

    def attempts(self, requests: list[Request], options: SearchOptions) -> list[Attempt]:
        """For each request, the least faulty of the hypotheses that it checks. Of equals, the first."""
        sources = self.codec.encode([(prompt.text, prompt.placeholders) for prompt, _ in requests])
        found = self.search(sources, [settings for _, settings in requests], options)
        # Only the first few are checked, so that asking for alternatives does not change the translation.
        candidates = [
            [self.read(prompt, source, one) for one in (own if options.mbr else own[: settings.checked])]
            for (prompt, settings), source, own in zip(requests, sources, found, strict=True)
        ]
        self.finish([attempt for own in candidates for attempt in own])
        best = [min(own, key=lambda attempt: attempt.cost) for own in candidates]
        for attempt, own, hypotheses in zip(best, candidates, found, strict=True):
            attempt.others = hypotheses[own.index(attempt) + 1 :]
        return best

    def search(
        self, sources: Rows, settings: list[Settings], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        """Each source's hypotheses, best first by score or by consensus. Equal ones are searched once."""
        keys = list(zip(settings, map(tuple, sources), strict=True))
        groups: dict[Settings, Rows] = defaultdict(list)
        for own, source in dict.fromkeys(keys):
            groups[own].append(list(source))
        found = {}
        for own, rows in groups.items():
            limits = list(map(self.limit, rows))
            changes: dict[str, Any] = {"no_repeat_ngram_size": own.no_repeat} if own.no_repeat else {}
            changes |= {"suppress_tokens": self.vocabulary.ids_with(own.banned)} if own.banned else {}
            n_best = max(own.checked, options.n_best)
            searched = self.model.search(
                rows, limits, self.direction, beams=options.beams, n_best=n_best, **changes
            )
            if options.mbr:
                samples = self.model.sample(rows, limits, self.direction, count=options.mbr)
                searched = [by_consensus(*both, self.codec) for both in zip(searched, samples, strict=True)]
            found |= {(own, tuple(row)): hypotheses for row, hypotheses in zip(rows, searched, strict=True)}
        return [found[key] for key in keys]

    def limit(self, source: list[int]) -> int:
        """The most tokens that the model may write for a source."""
        return min(self.longest, GROWTH * len(source) + SLACK) if self.direction.translates else self.longest

    def attention(self, sources: Rows, targets: Rows) -> list[Attention]:
        """Each pair's attention, which costs another pass through the model."""
        found = self.model.attention(sources, targets, self.direction) if sources else []
        # Heads that a config names are read at the step that writes a token, for which they were chosen.
        first = 0 if self.model.config.alignment_heads else 1
        pairs = zip(sources, targets, found, strict=True)
        return [Attention(self.codec, source, target, weights[first:]) for source, target, weights in pairs]

    def read(self, prompt: Prompt, source: list[int], hypothesis: Hypothesis) -> Attempt:
        """Read a hypothesis and note the faults of the model's own words. `finish` does the rest."""
        own, limit = source[self.codec.own(source)], self.limit(source)
        target = self._without_loops(hypothesis.ids, limit)
        if (
            target != hypothesis.ids
            and len(hypothesis.ids) < limit
            and self._without_loops(own, limit) != own
        ):
            target = hypothesis.ids  # the source repeats itself too
        text, placeholders = self.codec.decode(target)
        lacks_character = self.model.tokenizer.unk_token_id in target
        if lacks_character and not placeholders:
            text = self._without_accents(source, text)
        draft = read_draft(prompt, text, placeholders, self.locales)
        has_stop = bool(prompt.stop and FINAL_STOP.search(text))
        attempt = Attempt(prompt, source, target, hypothesis.score, has_stop, draft, [], prompt.sentence)
        if not LETTER.search(draft.text):
            attempt.faults = [checks.EMPTY]  # and no other, since one such attempt is no better than another
            return attempt

        attempt.faults += self._word_faults(attempt)
        if target != hypothesis.ids:
            attempt.faults.append(checks.LOOPED)
        elif len(target) >= limit:
            attempt.faults.append(checks.CUT_SHORT)
        elif len(target) < MIN_RATIO * (len(own) - LENGTH_SLACK):
            attempt.faults.append(checks.TOO_SHORT)
        elif len(target) > MAX_RATIO * len(own) + LENGTH_SLACK:
            attempt.faults.append(checks.TOO_LONG)
        if lacks_character or (BROKEN in text and BROKEN not in prompt.text):
            attempt.faults.append(checks.UNWRITABLE)
        if hypothesis.score < MIN_SCORE:
            attempt.faults.append(checks.UNSURE)
        return attempt

    def finish(self, attempts: list[Attempt]) -> None:
        """Give each attempt its spans and its source's form, and check the result."""
        attempts = [attempt for attempt in attempts if checks.EMPTY not in attempt.faults]
        lacking = [one for one in attempts if not set(one.prompt.sentence.spans) <= set(one.draft.items)]
        found = self.attention([one.source for one in lacking], [one.target for one in lacking])
        attention = dict(zip(lacking, found, strict=True))
        for attempt in attempts:
            sentence = attempt.prompt.sentence
            placed = place(attempt.prompt, attempt.draft, attention.get(attempt))
            text = in_form_of(sentence.text, placed.text, attempt.prompt.case, self.vocabulary.cost)
            attempt.finished = Segment(text, placed.spans)
            # The check is shown the glossary's terms on both sides, since they are as the user wants them.
            source = sentence.fill(
                span.text if span.name == NUMBER else span.written for span in sentence.spans
            )
            faults = checks.check(
                source, attempt.finished.fill(map(attempt.written, placed.spans)), self.locales
            )
            attempt.faults += (fault for fault in faults if not self._is_intended(fault, sentence))

    def _is_intended(self, fault: Fault, sentence: Segment) -> bool:
        """Digits in code, and a name in quotation marks, are meant to stay as they are."""
        if fault == checks.MISREAD_NUMBER.of(fault.detail):
            return any(fault.detail in span.text for span in sentence.spans if span.name != NUMBER)
        is_quoted_name = fault.kind == checks.COPIED_QUOTATION.kind and fault.detail[0].isupper()
        return is_quoted_name and not is_common(fault.detail.split()[0], self.vocabulary.cost)

    def _word_faults(self, attempt: Attempt) -> Iterator[Fault]:
        prompt, text = attempt.prompt, attempt.draft.text
        for span in attempt.lost:
            fault = checks.LOST_NUMBER if span.name in (NUMBER, CODE) else checks.LOST_PLACEHOLDER
            debris = 0.25 if isinstance(prompt.marks.get(span), str) else 0  # that its stand-in may have left
            yield fault._replace(detail=span.text, cost=fault.cost + debris)
        if attempt.draft.removed:
            yield checks.INVENTED_PLACEHOLDER.of(" ".join(attempt.draft.removed))
        if MANGLED.search(text) and not MANGLED.search(prompt.text):
            yield checks.UNWRITABLE._replace(cost=1)
        words, written = SMALL_WORD.findall(prompt.text), set(SMALL_WORD.findall(text))
        is_copy = sum(word in written for word in words) >= COPIED_SHARE * len(words)
        if self._is_another_language and len(words) >= MIN_COPIED_WORDS and is_copy:
            yield checks.COPIED

    def _without_loops(self, ids: list[int], limit: int) -> list[int]:
        """One round of each loop of three or more. Within a word, as in "www", only an endless one counts."""

        def first_round(match: re.Match[str]) -> str:
            words = "".join(self.codec.piece(ord(token)) for token in match[1])
            is_loop = (" " in words or WIDE_CHARACTER.search(words)) and WORD_CHARACTER.search(words)
            return match[1] if is_loop else match[0]

        tokens = "".join(map(chr, ids))
        if len(ids) >= limit and (endless := re.search(LOOP.pattern + "(.{0,23})$", tokens, re.DOTALL)):
            tokens = tokens[: endless.end(1)] if endless[1].startswith(endless[2]) else tokens
        return list(map(ord, LOOP.sub(first_round, tokens)))

    def _without_accents(self, source: list[int], text: str) -> str:
        """The text with each <unk> as the plain letter that the model finds likeliest there."""
        for gap in reversed(list(re.finditer(BROKEN, text))[:MAX_RESPELLED]):
            before, after = text[: gap.start()], text[gap.end() :]
            letters = PLAIN_LETTERS if LETTER.search(before) else [each.title() for each in PLAIN_LETTERS]
            if not re.search("[a-zA-Z]", before[-1:] + after[:1]):  # it may be a sign, or of another script
                letters = [BROKEN, *letters]
            texts = [before + letter + after for letter in letters]
            scores = self.model.score([source] * len(texts), self.codec.targets(texts), self.direction)
            text = texts[scores.index(max(scores))]
        return text


def by_consensus(searched: list[Hypothesis], samples: list[Hypothesis], codec: Codec) -> list[Hypothesis]:
    """Minimum Bayes risk: all of them, by falling mean chrF against the samples other than themselves."""
    candidates = searched + samples
    scores = pairwise_chrf([codec.decode(candidate.ids)[0] for candidate in candidates])
    counts = 1 - np.eye(len(candidates))
    counts[:, : len(searched)] = 0
    utility = (scores * counts).sum(axis=1) / counts.sum(axis=1)
    return [candidates[row] for row in np.argsort(-utility, kind="stable")]


def pairwise_chrf(texts: list[str]) -> np.ndarray:
    """sacreBLEU's chrF from 0 to 1, (hypotheses, references), with one matmul for each order of n-gram."""
    texts = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for n in range(1, CHRF_ORDER + 1):
        # With a column for each occurrence of an n-gram, a dot product is the clipped count of matches.
        columns: dict[tuple[str, int], int] = {}
        rows = [
            [
                columns.setdefault((gram, occurrence), len(columns))
                for gram, count in Counter(text[at : at + n] for at in range(len(text) - n + 1)).items()
                for occurrence in range(count)
            ]
            for text in texts
        ]
        has = np.zeros((len(texts), len(columns)), np.float32)
        for row, found in enumerate(rows):
            has[row, found] = 1
        matches, sizes = has @ has.T, has.sum(axis=1)
        precision += matches / np.maximum(sizes[:, None], 1)
        recall += matches / np.maximum(sizes[None, :], 1)
        orders += np.outer(sizes > 0, sizes > 0)
    precision, recall = precision / np.maximum(orders, 1), recall / np.maximum(orders, 1)
    return (1 + CHRF_BETA**2) * precision * recall / np.maximum(CHRF_BETA**2 * precision + recall, 1e-16)

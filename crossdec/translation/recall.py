"""A memory's pairs as examples for a model: prepared as a source is, and chosen for a sentence."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from crossdec.engines import Example
from crossdec.text import messages
from crossdec.text.form import LETTER, Case, Cost, ending_of, plain_case, spelled_out
from crossdec.text.protection import Patterns, hide_code, hide_non_prose, merge_spans
from crossdec.text.segment import Segment, Span
from crossdec.text.sentences import divide
from crossdec.translation.attempts import Searcher
from crossdec.translation.examples import Examples, Prepared, words_of
from crossdec.translation.memory import Memory, Pair, similarity
from crossdec.translation.prompt import Prompt, with_readings

CACHED_PAIRS = 50_000
KEYS, KEYS_A_WORD = 128, 16  # a sentence's examples have about so many tokens, and more for each of its words


class Recall:
    """Uses any memory with one direction of a model, and keeps the pairs that it has prepared."""

    def __init__(self, searcher: Searcher, patterns: Patterns) -> None:
        self.searcher, self._patterns = searcher, patterns
        self._prepared = lru_cache(CACHED_PAIRS)(self._prepare)
        self.protected = lru_cache(CACHED_PAIRS)(self._protect)

    def with_examples(self, prompt: Prompt, memory: Memory) -> Prompt:
        """Return the prompt with the memory's closest sentences, if any are like it."""
        if not (memory and (pairs := memory.near(str(prompt.sentence)))):
            return prompt
        own = words_of(prompt.text)
        found = dict.fromkeys(one for pair in pairs for one in self._prepared(pair))
        closest = sorted(found, key=lambda one: -similarity(" ".join(one.read), " ".join(own)))
        if closest and closest[0].read == own:  # other examples could only lead away from its translation
            del closest[1:]
        fitting = sum(
            size < KEYS + KEYS_A_WORD * len(own)
            for size in accumulate(len(one.ids.labels) for one in closest)
        )
        match = pairs[0].match(str(prompt.sentence))
        return replace(prompt, examples=Examples(tuple(closest[: fitting + 1]), memory.typography, match))

    def _protect(self, text: Segment) -> tuple[Segment, messages.Accelerator | None]:
        """Return the text with all its spans but its numbers, and without its accelerator."""
        label, accelerator = messages.take_accelerator(text, self._patterns)
        hidden = hide_non_prose(hide_code(label, self._patterns), None, self.searcher.languages[0])
        return merge_spans(hidden), accelerator

    def _prepare(self, pair: Pair) -> list[Prepared]:
        """Prepare a pair by sentences if both sides have as many, and otherwise by lines."""
        searcher = self.searcher
        if not searcher.direction.translates:
            fits = searcher.fits(pair.source)
            return self._encoded(pair, Prompt(pair.source, str(pair.source)), pair.target, []) if fits else []
        source, accelerator = self.protected(pair.source)
        target = with_spans(Segment.of([messages.without_marker(pair.target, accelerator)[0]]), source.spans)
        for split in (True, False):
            sources = divide(source, searcher.fits, language=searcher.languages[0], split=split)
            targets = divide(target, lambda _: True, language=searcher.languages[1], split=split)
            ours, theirs = _sentences(sources), _sentences(targets)
            if len(ours) == len(theirs):
                return [
                    one
                    for both in zip(ours, theirs, strict=True)
                    for one in self._prepare_sentence(pair, *both)
                ]
        return []

    def _prepare_sentence(self, pair: Pair, source: Segment, target: Segment) -> list[Prepared]:
        """Prepare one sentence, if its translation has a place for each mark."""
        prompt = self.searcher.prompt(self.searcher.with_literals(source))
        target = with_spans(target, [span for span in prompt.marks if span not in target.holes])
        if not prompt.marks.keys() <= target.holes.keys():
            return []
        return self._encoded(pair, prompt, *as_answer(prompt, target, self.searcher.vocabulary.cost))

    def _encoded(self, pair: Pair, prompt: Prompt, target: str, placeholders: list[int]) -> list[Prepared]:
        codec = self.searcher.codec
        (source,) = codec.encode([(prompt.text, prompt.placeholders)])
        ids = Example(tuple(source), tuple(codec.labels(target, placeholders)), pair.may_be_kept)
        fits = len(ids.labels) <= self.searcher.longest
        return [Prepared(ids, words_of(prompt.text), words_of(target))] if fits else []


def as_answer(prompt: Prompt, target: Segment, cost: Cost) -> tuple[str, list[int]]:
    """Return a translation with the prompt's marks, case and full stop, and the ids of its placeholders."""
    words = spelled_out(target.text)
    if prompt.case is Case.CAPITALS:
        words, _ = plain_case(words, cost)
    text = with_readings(Segment(words, target.spans), prompt)
    placeholders = [mark for mark in map(prompt.marks.get, target.spans) if isinstance(mark, int)]
    return text if ending_of(text) else text + prompt.stop, placeholders


def with_spans(text: Segment, spans: Iterable[Span]) -> Segment:
    """Return the text with each span in the first place that spells it, if there is one."""
    pieces = list(text)
    for span in sorted(spans, key=lambda span: -len(span.text)):
        before = r"(?<![a-zA-Z\d])" if span.text[:1].isalnum() else ""
        after = r"(?!\d)" if span.text[-1:].isdigit() else ""
        for at, piece in enumerate(pieces):
            if isinstance(piece, str) and (found := re.search(before + re.escape(span.text) + after, piece)):
                pieces[at : at + 1] = [piece[: found.start()], span, piece[found.end() :]]
                break
    return Segment.of(pieces)


def _sentences(parts: list[Segment | str]) -> list[Segment]:
    return [part for part in parts if isinstance(part, Segment) and LETTER.search(part.text)]

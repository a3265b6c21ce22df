"""Using a translation memory with a model: reusing a stored translation, or preparing pairs as examples."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate, chain

from crossdec.engines import Example
from crossdec.text import messages, numbers
from crossdec.text.form import (
    LETTER,
    WIDE_CHARACTER,
    Case,
    Cost,
    Typography,
    ending_of,
    fold,
    plain,
    plain_case,
    spelled_out,
)
from crossdec.text.protection import MESSAGE, TERM, Glossary, Patterns, hide_code, hide_non_prose, merge_spans
from crossdec.text.segment import Kind, Segment, Span, outputs
from crossdec.text.sentences import divide
from crossdec.translation import checks
from crossdec.translation.attempts import Searcher
from crossdec.translation.memory import Examples, Memory, Pair, Prepared, match_of, similarity, words_of
from crossdec.translation.placement import POSITIONAL
from crossdec.translation.prompt import Prompt, with_readings
from crossdec.translation.results import SegmentTranslation, translation_of

CACHED_PAIRS = 50_000
KEYS, KEYS_A_WORD = 128, 16  # a sentence's examples have about so many tokens, and more for each of its words
# The risks of stored translations are set, not fitted. A disputed source has several in the memory.
IDENTICAL, MENDED, DISPUTED = 0.05, 0.06, 0.4
LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")


class Recall:
    """Uses any memory with one direction of a model, and keeps the pairs that it has prepared."""

    def __init__(self, searcher: Searcher, glossary: Glossary | None, patterns: Patterns) -> None:
        self.searcher, self._glossary, self._patterns = searcher, glossary, patterns
        self._prepared = lru_cache(CACHED_PAIRS)(self._prepare)
        self._protected = lru_cache(CACHED_PAIRS)(self._protect)

    def stored(self, text: Segment, memory: Memory) -> SegmentTranslation | None:
        """Return the translation that the memory has of the text, or of one that differs only in form."""
        if not memory:
            return None
        if pairs := memory.identical(str(text), text.context):
            found: Segment | None = with_spans(Segment.of([_on_lines_of(text, pairs[0].target)]), text.spans)
        else:
            pairs = self._of_the_same_words(text, memory) if self.searcher.direction.translates else []
            found = self._mended(pairs[0], text, memory.typography) if pairs else None
            if found and (_has_other_variables(text, found) or self._lacks_a_term(text, found)):
                return None
        if found is None or _markup(found) != _markup(text):
            return None  # the stored translation lacks some of the file's markup
        match = match_of(str(pairs[0].source), pairs[0].target, str(text))
        rivals = [pair for pair in pairs if pair.source.context == text.context] or pairs
        is_disputed = len({pair.target for pair in rivals if pair.round == rivals[0].round}) > 1
        warnings = [checks.STORED_VARIABLES.warning(str(text))] if _has_other_variables(text, found) else []
        risk = DISPUTED if is_disputed or warnings else IDENTICAL if match.similarity == 1 else MENDED
        return translation_of(found, origin="memory", match=match, risk=risk, warnings=warnings)

    def with_examples(self, prompt: Prompt, memory: Memory) -> Prompt:
        """Return the prompt with the memory's closest sentences, if any are like it."""
        if not (memory and (pairs := memory.near(str(prompt.sentence)))):
            return prompt
        own = words_of(prompt.text)
        found = dict.fromkeys(one for pair in pairs for one in self._prepared(pair))
        closest = sorted(found, key=lambda one: -similarity(" ".join(one.read), " ".join(own)))
        if closest and closest[0].read == own:  # other examples could only lead away from its translation
            del closest[1:]
        sizes = accumulate(len(one.ids.labels) for one in closest)
        fitting = sum(size < KEYS + KEYS_A_WORD * len(own) for size in sizes)
        match = match_of(str(pairs[0].source), pairs[0].target, str(prompt.sentence))
        return replace(prompt, examples=Examples(tuple(closest[: fitting + 1]), memory.typography, match))

    def _protect(self, text: Segment) -> tuple[Segment, messages.Accelerator | None]:
        """Return the text with all its spans but its numbers, and without its accelerator."""
        label, accelerator = messages.take_accelerator(text, self._patterns)
        hidden = hide_non_prose(hide_code(label, self._patterns), None, self.searcher.languages[0])
        return merge_spans(hidden), accelerator

    def _of_the_same_words(self, text: Segment, memory: Memory) -> list[Pair]:
        """Return the pairs of the closest source that differs only in form. Its own context counts first."""

        def words(source: Segment) -> str:
            shape = numbers.hide_literals(self._protected(source)[0], self.searcher.locales).shape
            return _on_lines_of(text, plain(shape.removesuffix(ending_of(shape)).lstrip()))

        near = memory.near(str(text))
        own = words(text) if near else ""
        found = [memory.identical(str(one.source), text.context) for one in near if words(one.source) == own]
        return min(found, key=lambda pairs: pairs[0].source.context != text.context, default=[])

    def _mended(self, pair: Pair, text: Segment, typography: Typography) -> Segment | None:
        """Return the pair's translation with the text's form, or None if that takes more than replacing."""
        (old, old_accelerator), (new, accelerator) = self._protected(pair.source), self._protected(text)
        stored = Segment.of([_on_lines_of(text, pair.target)])
        bare, key = messages.without_marker(stored.text, old_accelerator)
        target = with_spans(Segment.of([bare.lstrip()]), old.spans)
        locales = self.searcher.locales
        old, new = numbers.hide_literals(old, locales), numbers.hide_literals(new, locales)
        found = _with_spans_of(new, old, target, locales)
        found = found and _with_ending_of(new.text, old.text, found, self.searcher.languages[1], typography)
        if found is None:
            return None
        target = messages.without_quoting(found, text)
        if accelerator:
            accelerator = accelerator._replace(letter=key or accelerator.letter)
            at, marker = messages.place_accelerator(target, accelerator)
            start, rest = target.cut([at])
            target = Segment.of([*start, marker, *rest])
        return Segment.of(outputs(target))

    def _lacks_a_term(self, source: Segment, translation: Segment) -> bool:
        terms = source.hide(self._glossary.find(source.text)).spans if self._glossary else ()
        return any(term.name == TERM and fold(term.written) not in fold(translation.text) for term in terms)

    def _prepare(self, pair: Pair) -> list[Prepared]:
        """Prepare a pair by sentences if both sides have as many, and otherwise by lines."""
        searcher = self.searcher
        if not searcher.direction.translates:
            fits = searcher.fits(pair.source)
            return self._encoded(pair, Prompt(pair.source, str(pair.source)), pair.target, []) if fits else []
        source, accelerator = self._protected(pair.source)
        target = with_spans(Segment.of([messages.without_marker(pair.target, accelerator)[0]]), source.spans)
        for split in (True, False):
            sources = divide(source, searcher.fits, language=searcher.languages[0], split=split)
            targets = divide(target, lambda _: True, language=searcher.languages[1], split=split)
            ours, theirs = _sentences(sources), _sentences(targets)
            if len(ours) == len(theirs):
                prepared = map(partial(self._prepare_sentence, pair), ours, theirs)
                return list(chain.from_iterable(prepared))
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


def _has_other_variables(source: Segment, translation: Segment) -> bool:
    if not re.search("[%{$]", source.text + translation.text):
        return False
    return messages.variables(source.text) != messages.variables(translation.text)


def _markup(text: Segment) -> set[Span]:
    """Return the spans that a file gave to the text, and that must come out as spans."""
    return {piece for piece in outputs(text) if isinstance(piece, Span)}


def _on_lines_of(text: Segment, other: str) -> str:
    """Return `other` on one line if the text is, since a stored pair may have been wrapped."""
    return other if LINE_BREAK.search(str(text)) else LINE_BREAK.sub(" ", other)


def _with_spans_of(new: Segment, old: Segment, target: Segment, locales: numbers.Languages) -> Segment | None:
    """Return the old source's translation with the new one's numbers, placeholders and indent, if it can."""
    replaced = dict(zip(old.spans, new.spans, strict=True))
    for before, after in replaced.items():
        if before.kind is Kind.LITERAL:
            twins = {two.text for one, two in replaced.items() if one.text == before.text}
            following = old.text[old.holes[before] + 1 :]
            if len(twins) > 1 or not (found := _with_number(target, before, after, following, locales)):
                return None
            target = found
        elif before.text != after.text and (
            MESSAGE in (before.name, after.name) or before not in target.holes or before.text in target.text
        ):
            return None
    pieces = [replaced.get(piece, piece) if isinstance(piece, Span) else piece for piece in target]
    positional = [span for span in new.spans if POSITIONAL.search(span.text) and span in pieces]
    if positional != [piece for piece in pieces if piece in positional]:
        return None
    return Segment.of([new.text[: len(new.text) - len(new.text.lstrip())], *pieces])


def _with_ending_of(new: str, old: str, target: Segment, language: str, style: Typography) -> Segment | None:
    """Return the old source's translation with the new one's final punctuation, unless words depend on it."""
    if ending_of(new) == ending_of(old):
        return target
    before, after, written = (ending_of(text).strip() for text in (old, new, target.text))
    is_abbreviated = (before == ".") != (written in (".", "。", "।")) or (before == "." and " " not in old)
    # A question has its own word order, Spanish opens one with a sign, and Chinese has signs of its own.
    is_marked = "?" in before or (language == "es" and re.search("[?!]", before + after))
    is_foreign = WIDE_CHARACTER.search(target.text) and style.ending(new).strip() in (".", ":", "!", "?")
    if before != after and (is_abbreviated or is_marked or is_foreign):
        return None
    return Segment(target.text.removesuffix(ending_of(target.text)) + style.ending(new), target.spans)


def _with_number(
    target: Segment, old: Span, new: Span, following: str, locales: numbers.Languages
) -> Segment | None:
    """Return the target with the new number's digits in the old one's place, unless words depend on it.

    `following` is the text after the number in the source.
    """
    place = next(numbers.find_literal(old, target.text, locales), None)
    if place is None or numbers.NUMERAL.sub("0", old.text) != numbers.NUMERAL.sub("0", new.text):
        return target if old.text == new.text else None
    start, end, _ = place
    written, digits = target.text[start:end], iter(numbers.NUMERAL.findall(new.written))
    if old.text != new.text:
        is_time = re.search(r"(?i)\d ?[ap]\.?m\b", old.text + following[:6])  # the clock may have changed
        if is_time or numbers.changes_agreement(old.text, new.text, (following, target.text[end:]), locales):
            return None
        if old.written.replace(".", ",") in written and "." in old.written:  # it was taken for a version
            digits = (numeral.replace(".", ",") for numeral in digits)
        written = numbers.NUMERAL.sub(lambda found: next(digits, found[0]), written)
    before, _, after = target.cut([start, end])
    return Segment.of([*before, replace(new, output=(written,)), *after])

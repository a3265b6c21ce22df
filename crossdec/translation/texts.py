"""From whole texts to their sentences, and from the sentences' translations back to whole texts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from crossdec.errors import InputError
from crossdec.text import messages, protection
from crossdec.text.form import LETTER, Typography
from crossdec.text.protection import MESSAGE, TERM, Glossary, Patterns, hide_code, hide_non_prose, merge_spans
from crossdec.text.segment import HOLE, Piece, Segment, Span
from crossdec.text.sentences import Part, divide, divide_by_length, gap_between, halves
from crossdec.translation import checks
from crossdec.translation.alignment import Attention, character_links, items_of, word_pairs
from crossdec.translation.attempts import Attempt, Searcher
from crossdec.translation.memory import Memory, match_of
from crossdec.translation.options import SearchOptions
from crossdec.translation.prompt import Prompt, capitalised
from crossdec.translation.recall import Recall
from crossdec.translation.results import Link, SegmentTranslation, closest, translation_of
from crossdec.translation.retries import best_attempts
from crossdec.translation.vocabulary import UNKNOWN

Result = SegmentTranslation
Choices = list[Result]  # a translation, and then its alternatives
Messages = dict[Span, Result]  # the translations of ICU messages

SIGNS_AT_END = re.compile(r"(?<=\S) ?[:;!?]\s*$")
MAX_NESTING = 8  # of ICU messages


@dataclass(frozen=True)
class TextTranslator:
    """Translates segments in one direction, with the user's glossary, patterns and memory."""

    searcher: Searcher
    glossary: Glossary | None
    patterns: Patterns
    recall: Recall
    memory: Memory

    def translate(self, texts: list[Segment], options: SearchOptions) -> list[Choices]:
        """Return each text's translation and alternatives. One that the memory has stored has none."""
        stored = [self.recall.stored(text, self.memory) for text in texts]
        rest = [text for text, known in zip(texts, stored, strict=True) if not known]
        decode = self._decode if self.searcher.direction.translates else self._transform
        decoded = iter(decode(rest, options))
        return [
            [known] if known else self._assessed(str(text), next(decoded))
            for text, known in zip(texts, stored, strict=True)
        ]

    def _assessed(self, text: str, choices: Choices) -> Choices:
        """Give the model's translations of a text their risk, and its closest pair if the memory helped."""
        if match := choices[0].match:  # which is that of one sentence
            nearest = [(str(pair.source), pair.target) for pair in self.memory.near(text)[:1]]
            matches = (match_of(*pair, text) for pair in [(match.source, match.target), *nearest])
            match = max(matches, key=lambda one: one.similarity)
        matched = (replace(one, match=match) for one in choices)
        return [replace(one, risk=checks.risk(text, one, self.memory.evidence(text, one))) for one in matched]

    def _decode(self, texts: list[Segment], options: SearchOptions, depth: int = 0) -> list[Choices]:
        """Return the model's translations. `depth` counts the ICU messages around the texts."""
        labels = [messages.take_accelerator(text, self.patterns) for text in texts]
        hidden = [hide_code(source, self.patterns) for source, _ in labels]
        inner = self._translate_messages(hidden, options, depth)
        layouts = [self._lay_out(text, inner, options.split) for text in hidden]
        parts = [part for layout in layouts for part in layout if isinstance(part, Segment)]
        found = iter(self._translate_sentences(parts, options))

        results = []
        for (source, accelerator), text, layout in zip(labels, hidden, layouts, strict=True):
            own = {span.text: inner[span] for span in text.spans if span in inner}
            choices = [_with_messages(one, source, own) for one in self._assemble(layout, found, options)]
            results.append([_with_accelerator(one, source, accelerator) for one in choices])
        return results

    def _translate_messages(self, texts: list[Segment], options: SearchOptions, depth: int) -> Messages:
        """Translate the ICU messages in the texts. Each of their branches is a text of its own."""
        spans = [span for text in texts for span in text.spans if span.name == MESSAGE]
        if not spans:
            return {}
        if depth >= MAX_NESTING:
            raise InputError(f"An ICU message is nested more than {MAX_NESTING} deep; simplify it.")
        language = self.searcher.languages[1]
        parts = {span: messages.message_parts(Segment.of(span.output), language) for span in spans}
        found = self._decode([part for own in parts.values() for part in own], options, depth + 1)
        best = (choices[0] for choices in found)
        return {span: _joined(own, list(islice(best, len(own)))) for span, own in parts.items()}

    def _lay_out(self, text: Segment, inner: Messages, split: bool) -> list[Part]:
        """Finish protecting a text, and divide it. An ICU message is one word, which comes out translated."""
        spans = (replace(s, output=tuple(inner[s].segment)) if s in inner else s for s in text.spans)
        language = self.searcher.languages[0]
        protected = merge_spans(hide_non_prose(Segment(text.text, tuple(spans)), self.glossary, language))
        return divide(protected, self.searcher.fits, language=language, split=split)

    def _translate_sentences(self, parts: list[Segment], options: SearchOptions) -> list[Choices]:
        """Translate each part. One without letters is kept, with its numbers in the target's notation."""
        searcher = self.searcher
        parts = [searcher.with_literals(part) for part in parts]
        rows = [row for row, part in enumerate(parts) if LETTER.search(part.text)]
        prompts = [self.recall.with_examples(searcher.prompt(parts[row]), self.memory) for row in rows]
        best = dict(zip(rows, best_attempts(searcher, prompts, options), strict=True))
        halved = [row for row, own in best.items() if len(own) == 2]
        if options.n_best > 1:
            best |= {row: _with_alternatives(searcher, best[row][0]) for row in rows if row not in halved}
        found = _results(searcher, parts, best, options)
        for row in halved:
            (left, right), clauses = found[row], halves(parts[row])
            found[row] = [_joined(clauses, [left, translation_of(clauses[1]), right])]
        for part, choices in zip(parts, found, strict=True):
            for choice in choices:
                choice.warnings.extend(fault.warning(str(part)) for fault in _unread_words(part))
        return found

    def _transform(self, texts: list[Segment], options: SearchOptions) -> list[Choices]:
        """Return a text2text model's own output for each text, with nothing protected and nothing retried."""
        searcher = self.searcher
        layouts = [divide_by_length(text, searcher.fits) for text in texts]
        parts = [part for layout in layouts for part in layout]
        rows = [row for row, part in enumerate(parts) if part.text.strip() and not part.spans]
        prompts = (Prompt(parts[row], parts[row].text) for row in rows)
        guided = [self.recall.with_examples(prompt, self.memory) for prompt in prompts]
        attempts = dict(zip(rows, searcher.unchecked_attempts(guided, options), strict=True))
        each = iter(_results(searcher, parts, attempts, options))
        results = [self._assemble(layout, each, options) for layout in layouts]
        for text, layout, choices in zip(texts, layouts, results, strict=True):
            if len(layout) > 1 and not text.spans:
                for choice in choices:
                    choice.warnings.insert(0, checks.IN_PARTS.warning(text.text))
        return results

    def _assemble(self, layout: Sequence[Part], found: Iterator[Choices], options: SearchOptions) -> Choices:
        """Return a text's translation from the next of `found` for each of its segments.

        Each alternative changes one sentence, and the smallest loss of score comes first.
        """
        choices: list[Choices] = []
        last = ("", "")  # a sentence and its translation
        for part in layout:
            if isinstance(part, str):
                choices.append([translation_of([gap_between(part, *last)])])
            else:
                choices.append(next(found))
                last = (part.text, choices[-1][0].text) if LETTER.search(part.text) else last
        if any(own[0].match for own in choices):  # the colon of "%s: failed" does not go through the model
            choices = [[_styled(own[0], self.memory.typography), *own[1:]] for own in choices]
        best = [own[0] for own in choices]
        changes = [(at, other) for at, own in enumerate(choices) for other in own[1:]]
        changes.sort(key=lambda change: best[change[0]].score - change[1].score)
        others = [[*best[:at], other, *best[at + 1 :]] for at, other in changes[: options.n_best - 1]]
        return [_joined(layout, parts) for parts in (best, *others)]


def _combined(parts: list[Result], pieces: Iterable[Piece], links: list[Link]) -> Result:
    """Return the translation that these pieces make, with the parts' warnings, mean score and best match."""
    scores = [part.score for part in parts if part.score]  # of those that went through the model
    warnings = [warning for part in parts for warning in part.warnings]
    score = sum(scores) / max(1, len(scores))
    return translation_of(pieces, score=score, alignment=links, warnings=warnings, match=closest(parts))


def _joined(sources: Iterable[Part], parts: list[Result]) -> Result:
    """Join the translations of consecutive sources into one."""
    if len(parts) == 1:
        return parts[0]
    links: list[Link] = []
    read = written = 0
    for source, part in zip(sources, parts, strict=True):
        links += _moved(part.alignment, read, written)
        read, written = read + len(str(source)), written + len(part.text)
    return _combined(parts, (piece for part in parts for piece in part.segment), links)


def _moved(links: list[Link], read: int, written: int) -> list[Link]:
    """Shift links by these offsets in the source and in the target."""
    return [[a + read, b + read, c + written, d + written] for a, b, c, d in links]


def _styled(part: Result, typography: Typography) -> Result:
    """Give a typography to the signs after the span that a part starts with, as long as it has no words."""
    if part.score or not (signs := SIGNS_AT_END.search(part.text)):
        return part
    before, after = part.segment.cut([max(0, len(part.segment.text) - len(signs[0]))])
    if after.spans:
        return part
    return _combined([part], [*before, typography.after_a_word(after.text)], part.alignment)


def _with_messages(whole: Result, source: Segment, inner: dict[str, Result]) -> Result:
    """Add the links, scores and warnings of a text's ICU messages, and make its apostrophes safe."""
    if not (inner or messages.ARGUMENT.search(source.text)):
        return whole
    text, links = str(source), []
    for a, b, c, d in whole.alignment:
        links += _moved(inner[text[a:b]].alignment, a, c) if text[a:b] in inner else [[a, b, c, d]]
    safe = messages.without_quoting(whole.segment, source, "{}#<" if inner else "{")
    return _combined([whole, *inner.values()], safe, links)


def _with_accelerator(whole: Result, source: Segment, accelerator: messages.Accelerator | None) -> Result:
    """Put the accelerator's marker back, and move the links that follow it on each side."""
    if accelerator is None:
        return whole
    at, marker = messages.place_accelerator(whole.segment, accelerator)
    before, after = whole.segment.cut([at])
    read, written = len(str(source.cut([accelerator.offset])[0])), len(str(before))
    links = [
        [x + len(accelerator.marker) if x > read else x for x in link[:2]]
        + [x + len(marker) if x > written else x for x in link[2:]]
        for link in whole.alignment
    ]
    return _combined([whole], [*before, marker, *after], links)


def _with_alternatives(searcher: Searcher, best: Attempt) -> list[Attempt]:
    """Return an attempt and the others of its search that do no worse by a number or a placeholder."""

    def breaks(attempt: Attempt) -> int:
        return sum(one.kind in ("number", "placeholder") or one == checks.EMPTY for one in attempt.faults)

    kept = [best]
    for hypothesis in best.others:
        other = searcher.attempt(best.prompt, best.source, hypothesis)
        # Without their final punctuation, several may be the same.
        is_repeated = best.prompt.stop and any(other.finished == one.finished for one in kept)
        if breaks(other) <= breaks(best) and not is_repeated:
            kept.append(other)
    return kept


def _unread_words(sentence: Segment) -> Iterator[checks.Fault]:
    """Find the unread words that deserve a warning. A name or a quotation in another script does not."""
    yield from map(checks.TAKEN_FOR_CODE.of, protection.possible_prose(sentence))
    for span in sentence.spans:
        if span.name == UNKNOWN and LETTER.search(span.text):
            is_common = span.text.islower() and re.search("[a-z].|.[a-z]", span.text)
            if is_common or not LETTER.search(sentence.text):
                yield checks.UNREADABLE.of(span.text)


def _results(
    searcher: Searcher, parts: list[Segment], chosen: dict[int, list[Attempt]], options: SearchOptions
) -> list[Choices]:
    """Return the translations of each part from its `chosen` attempts. A part without any is kept."""
    align = options.align
    if options.record is not None:
        options.record.extend(one for own in chosen.values() for one in own)
    answered = [one for own in chosen.values() for one in own if checks.EMPTY not in one.faults]
    attention = searcher.attention([attempt for attempt in answered if align or attempt.missing])

    def result(attempt: Attempt) -> Result:
        if attempt in attention and attempt.missing:
            searcher.finish(attempt, attention[attempt])
        sentence, score = attempt.prompt.sentence, attempt.hypothesis.score
        warnings = [fault.warning(str(sentence)) for fault in attempt.faults if fault.template]
        if checks.EMPTY in attempt.faults:
            return replace(_kept(sentence, align), score=score, warnings=warnings)
        pieces = (attempt.draft.written.get(piece, piece) for piece in attempt.finished)
        links = _links(attempt, attention[attempt]) if align else []
        match = attempt.prompt.examples.match if attempt.prompt.examples else None
        return translation_of(pieces, score=score, alignment=links, warnings=warnings, match=match)

    return [list(map(result, chosen.get(row, []))) or [_kept(part, align)] for row, part in enumerate(parts)]


def _links(attempt: Attempt, attention: Attention) -> list[Link]:
    """Return the attempt's alignment. Each span is linked to itself, and the words by attention."""
    prompt, written, missing = attempt.prompt, attempt.draft.written, attempt.missing
    source, target = items_of(prompt.sentence), items_of(attempt.finished)
    spelled = ["" if item in missing else written.get(item) or prompt.reading(item) for item in target]
    weights = attention.between(list(map(prompt.reading, source)), spelled)
    return character_links(source, target, word_pairs(weights, source, target), attempt.written)


def _kept(text: Segment, align: bool) -> Result:
    """Return text that does not go through the model, with each word linked to itself."""
    if text.text.startswith(HOLE) and (first := text.spans[0]).name == TERM:
        text = Segment(text.text, (replace(first, output=(capitalised(first, text),)), *text.spans[1:]))
    items = items_of(text) if align else []
    pairs = [(at, at) for at, item in enumerate(items) if isinstance(item, str) and item.strip()]
    return translation_of(text, alignment=character_links(items, items, pairs, lambda span: span.written))

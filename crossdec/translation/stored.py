"""Reusing a stored translation, if need be with its numbers, placeholders, accelerator and ending mended."""

import re
from dataclasses import replace

from crossdec.text import messages, numbers
from crossdec.text.form import WIDE_CHARACTER, Typography, ending_of, fold, plain
from crossdec.text.protection import MESSAGE, TERM, Glossary
from crossdec.text.segment import Kind, Piece, Segment, Span, outputs
from crossdec.translation import checks
from crossdec.translation.memory import Memory, Pair
from crossdec.translation.placement import POSITIONAL
from crossdec.translation.recall import Recall, with_spans
from crossdec.translation.results import SegmentTranslation, translation_of
from crossdec.translation.risk import DISPUTED, IDENTICAL, MENDED

LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")


def stored_translation(
    text: Segment, memory: Memory, recall: Recall, glossary: Glossary | None
) -> SegmentTranslation | None:
    """Return the translation that the memory has of the text, or of one that differs only in form."""
    if not memory:
        return None
    if pairs := memory.identical(str(text), text.context):
        found: Segment | None = with_spans(_target(pairs[0], text), text.spans)
    else:
        pairs = _of_the_same_words(text, memory, recall) if recall.searcher.direction.translates else []
        found = _mended(pairs[0], text, memory.typography, recall) if pairs else None
        if found and (_has_other_variables(text, found) or _lacks_a_term(text, found, glossary)):
            return None
    if found is None or _markup(found) != _markup(text):
        return None  # the stored translation lacks some of the file's markup
    match = pairs[0].match(str(text))
    rivals = [pair for pair in pairs if pair.source.context == text.context] or pairs
    is_disputed = len({pair.target for pair in rivals if pair.round == rivals[0].round}) > 1
    risk = DISPUTED if is_disputed else IDENTICAL if match.similarity == 1 else MENDED
    warnings = [checks.STORED_VARIABLES.warning(str(text))] if _has_other_variables(text, found) else []
    return translation_of(
        found, origin="memory", match=match, risk=DISPUTED if warnings else risk, warnings=warnings
    )


def _has_other_variables(source: Segment, translation: Segment) -> bool:
    if not re.search("[%{$]", source.text + translation.text):
        return False
    return messages.variables(source.text) != messages.variables(translation.text)


def _lacks_a_term(source: Segment, translation: Segment, glossary: Glossary | None) -> bool:
    terms = source.hide(glossary.find(source.text)).spans if glossary else ()
    return any(term.name == TERM and fold(term.written) not in fold(translation.text) for term in terms)


def _markup(text: Segment) -> set[Span]:
    """Return the spans that a file gave to the text, and that must come out as spans."""
    return {piece for piece in outputs(text) if isinstance(piece, Span)}


def _target(pair: Pair, text: Segment) -> Segment:
    """Return the stored translation, on one line if the text is."""
    return Segment.of([pair.target if LINE_BREAK.search(str(text)) else LINE_BREAK.sub(" ", pair.target)])


def _of_the_same_words(text: Segment, memory: Memory, recall: Recall) -> list[Pair]:
    """Return the pairs of the closest source that differs only in form. Its own context counts first."""

    def words(source: Segment) -> str:
        shape = numbers.hide_literals(recall.protected(source)[0], recall.searcher.locales).shape
        shape = plain(shape.removesuffix(ending_of(shape)).lstrip())
        return (
            shape if LINE_BREAK.search(str(text)) else LINE_BREAK.sub(" ", shape)
        )  # it may have been wrapped

    near = memory.near(str(text))
    own = words(text) if near else ""
    found = [memory.identical(str(pair.source), text.context) for pair in near if words(pair.source) == own]
    return min(found, key=lambda pairs: pairs[0].source.context != text.context, default=[])


def _mended(pair: Pair, text: Segment, typography: Typography, recall: Recall) -> Segment | None:
    """Return the pair's translation with the text's form, or None if that takes more than replacing."""
    (old, old_accelerator), (new, accelerator) = recall.protected(pair.source), recall.protected(text)
    bare, key = messages.without_marker(_target(pair, text).text, old_accelerator)
    target = with_spans(Segment.of([bare.lstrip()]), old.spans)

    locales = recall.searcher.locales
    old, new = numbers.hide_literals(old, locales), numbers.hide_literals(new, locales)
    replaced: dict[Piece, Piece] = {}
    for before, after in zip(old.spans, new.spans, strict=True):
        if before.kind is Kind.LITERAL:
            twins = {
                two.text for one, two in zip(old.spans, new.spans, strict=True) if one.text == before.text
            }
            following = old.text[old.holes[before] + 1 :]
            if len(twins) > 1 or not (found := _with_number(target, before, after, following, locales)):
                return None
            target = found
        elif before.text != after.text and (
            MESSAGE in (before.name, after.name) or before not in target.holes or before.text in target.text
        ):
            return None
        replaced[before] = after
    pieces = [replaced.get(piece, piece) for piece in target]
    positional = [span for span in new.spans if POSITIONAL.search(span.text) and span in pieces]
    if positional != [piece for piece in pieces if piece in positional]:
        return None
    target = Segment.of([new.text[: len(new.text) - len(new.text.lstrip())], *pieces])

    if ending_of(new.text).strip() != ending_of(old.text).strip() and not _may_end_otherwise(
        old.text, new.text, target.text, recall.searcher.languages[1], typography
    ):
        return None
    if ending_of(new.text) != ending_of(old.text):
        body = target.text.removesuffix(ending_of(target.text))
        target = Segment(body + typography.ending(new.text), target.spans)
    target = messages.without_quoting(target, text)
    if accelerator:
        at, marker = messages.place_accelerator(
            target, accelerator._replace(letter=key or accelerator.letter)
        )
        start, rest = target.cut([at])
        target = Segment.of([*start, marker, *rest])
    return Segment.of(outputs(target))


def _may_end_otherwise(old: str, new: str, target: str, language: str, typography: Typography) -> bool:
    """Return whether the old source's translation serves for the new one with only another ending."""
    before, after, written = (ending_of(text).strip() for text in (old, new, target))
    is_abbreviated = (before == ".") != (written in (".", "。", "।")) or (before == "." and " " not in old)
    # A question has its own word order, Spanish opens one with a sign, and Chinese has signs of its own.
    is_marked = "?" in before or (language == "es" and re.search("[?!]", before + after))
    is_foreign = WIDE_CHARACTER.search(target) and typography.ending(new).strip() in (".", ":", "!", "?")
    return not (is_abbreviated or is_marked or is_foreign)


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

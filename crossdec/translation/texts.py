"""From whole texts to sentences and back: layout, the user's own spans, accelerators and ICU branches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from crossdec.errors import InputError
from crossdec.text import icu
from crossdec.text.accelerators import Accelerator, place_accelerator, take_accelerator
from crossdec.text.frames import with_frames
from crossdec.text.glossary import Glossary
from crossdec.text.layout import Gap, Kept, Part, divide, divide_by_length, gap_between
from crossdec.text.masking import Patterns, mask
from crossdec.text.spans import Masked, Span
from crossdec.translation import checks
from crossdec.translation.attempts import Searcher
from crossdec.translation.options import SearchOptions
from crossdec.translation.results import Link, Translation, joined
from crossdec.translation.sentences import fits, kept, transform_texts, translate_sentences

MAX_NESTING = 8  # of ICU messages


@dataclass(frozen=True)
class Message:
    """An ICU message in a text. It is one word of its sentence, and each branch is a text of its own."""

    start: int
    text: str
    branches: list[tuple[icu.Branch, "Layout"]]
    uncounted: icu.Branch | None  # a `one` branch that must become `=1`


@dataclass(frozen=True)
class Layout:
    parts: list[Part]
    accelerator: Accelerator | None = None
    messages: tuple[Message, ...] = ()

    def sentences(self) -> Iterator[Masked]:
        yield from (part for part in self.parts if isinstance(part, Masked))
        for message in self.messages:
            for _, branch in message.branches:
                yield from branch.sentences()


@dataclass(frozen=True)
class TextTranslator:
    searcher: Searcher
    glossary: Glossary
    protected: Patterns

    def translate(self, texts: list[str], options: SearchOptions) -> list[list[Translation]]:
        """Each text's translation, and then its alternatives."""
        translates = self.searcher.direction.translates
        fitting = partial(fits, self.searcher)
        layouts = [
            self._lay_out(text, options.split) if translates else Layout(divide_by_length(text, fitting))
            for text in texts
        ]
        sentences = [list(layout.sentences()) for layout in layouts]
        run = translate_sentences if translates else transform_texts
        found = iter(run(self.searcher, [sentence for own in sentences for sentence in own], options))
        results = []
        for text, layout, own in zip(texts, layouts, sentences, strict=True):
            choices = _combinations([next(found) for _ in own], options.n_best)
            results.append([_assemble(layout, iter(choice), options.align) for choice in choices])
            if not translates and len(own) > 1:
                warning = checks.IN_PARTS.warning(Masked(text))
                results[-1] = [replace(one, warnings=[warning, *one.warnings]) for one in results[-1]]
        return results

    def _lay_out(self, text: str, split: bool, count: Span | None = None, depth: int = 0) -> Layout:
        if depth > MAX_NESTING:
            raise InputError(f"An ICU message is nested more than {MAX_NESTING} deep; simplify it.")
        text, accelerator = take_accelerator(text, self.protected)
        masked = self.glossary.protect(with_frames(mask(text, self.protected, count)))
        messages = []
        grown = 0  # by which the source is longer than the masked text so far
        for hole, span in zip(masked.holes(), masked.spans, strict=True):
            if span.name == icu.MESSAGE:
                branches = [
                    (
                        branch,
                        self._lay_out(span.text[branch.start : branch.end], split, branch.number, depth + 1),
                    )
                    for branch in icu.branches(span.text, count)
                ]
                messages.append(
                    Message(hole + grown, span.text, branches, self._uncounted(span.text, branches))
                )
            grown += len(span.source) - 1
        language, fitting = self.searcher.languages[0], partial(fits, self.searcher)
        return Layout(
            divide(masked, language=language, split=split, fits=fitting), accelerator, tuple(messages)
        )

    def _uncounted(self, message: str, branches: list[tuple[icu.Branch, Layout]]) -> icu.Branch | None:
        """The branch `one {One file}`, if the target language would also take it for 0 or for 21."""
        from crossdec.formats.plurals import is_shared  # Babel takes a while to import

        by_selector = {branch.selector: branch for branch, _ in branches}
        name, kind, rest = (part.strip() for part in message[1:].split(",", 2))
        if kind != "plural" or rest.startswith("offset") or "=1" in by_selector:
            return None
        count = re.compile(rf"#|\{{\s*{name}\s*[,}}]")
        shown = {key: bool(count.search(message, one.start, one.end)) for key, one in by_selector.items()}
        is_wrong = shown.get("other") and not shown.get("one", True)
        if is_wrong and is_shared("one", self.searcher.languages[1], has_zero="=0" in by_selector):
            return by_selector["one"]
        return None


def _combinations(found: list[list[Translation]], n: int) -> list[list[Translation]]:
    """Each sentence's best, and then that with one sentence changed, the smallest loss of score first."""
    best = [own[0] for own in found]
    changes = [(at, other) for at, own in enumerate(found) for other in own[1:]]
    changes.sort(key=lambda change: best[change[0]].score - change[1].score)
    return [best, *([*best[:at], other, *best[at + 1 :]] for at, other in changes[: n - 1])]


def _assemble(layout: Layout, translations: Iterator[Translation], align: bool) -> Translation:
    sources: list[str] = []
    parts: list[Translation | str] = []
    last = ("", "")  # a sentence and its translation
    for part in layout.parts:
        if isinstance(part, Masked):
            parts.append(translation := next(translations))
            last = part.text, translation.text
        elif isinstance(part, Kept):
            parts.append(kept(part.text, align=align))
        else:
            parts.append(gap_between(part, *last) if isinstance(part, Gap) else part)
            last = ("", "")
        sources.append(part if isinstance(part, str) else part.source())
    whole = parts[0] if len(parts) == 1 and not isinstance(parts[0], str) else joined(sources, parts)
    for message in layout.messages:
        whole = _with_branches(whole, message, translations, align)
    source = "".join(sources)
    if layout.messages or icu.ARGUMENT.search(source):
        whole = replace(
            whole, text=icu.without_quoting(whole.text, source, "{}#<" if layout.messages else "{")
        )
    if layout.accelerator and whole.text.strip():
        whole = _with_accelerator(whole, layout.accelerator)
    return whole


def _with_branches(
    whole: Translation, message: Message, translations: Iterator[Translation], align: bool
) -> Translation:
    sources: list[str] = []
    parts: list[Translation | str] = []
    end = 0
    for branch, layout in message.branches:
        translation = _assemble(layout, translations, align)
        sources += [message.text[end : branch.start], message.text[branch.start : branch.end]]
        syntax = "=1".join(sources[-2].rsplit("one", 1)) if branch is message.uncounted else sources[-2]
        parts += [syntax, translation]
        end = branch.end
    inner = joined([*sources, message.text[end:]], [*parts, message.text[end:]])

    at, size = whole.text.index(message.text), len(message.text)
    links = _shifted([link for link in whole.alignment if link[2] != at], 2, at, len(inner.text) - size)
    links += [[a + message.start, b + message.start, c + at, d + at] for a, b, c, d in inner.alignment]
    scores = [score for score in (whole.score, inner.score) if score]
    text = whole.text[:at] + inner.text + whole.text[at + size :]
    return Translation(
        text, sum(scores) / max(1, len(scores)), sorted(links), whole.warnings + inner.warnings
    )


def _with_accelerator(whole: Translation, accelerator: Accelerator) -> Translation:
    at, marker = place_accelerator(whole.text, accelerator)
    links = _shifted(whole.alignment, 0, accelerator.offset, len(accelerator.marker))
    text = whole.text[:at] + marker + whole.text[at:]
    return replace(whole, text=text, alignment=_shifted(links, 2, at, len(marker)))


def _shifted(links: list[Link], side: int, at: int, by: int) -> list[Link]:
    """The links once the source (side 0) or the target (side 2) has grown at an offset."""
    return [[x + by * (side <= i <= side + 1 and x > at) for i, x in enumerate(link)] for link in links]

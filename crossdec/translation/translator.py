"""`Translator`: text in, checked text out."""

import copy
import logging
import math
import os
import queue
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import cached_property
from itertools import accumulate, chain, groupby
from typing import TYPE_CHECKING, Any, TypeVar

from crossdec.direction import Direction, taught_pairs
from crossdec.engines import EngineOptions
from crossdec.engines.loaded_model import LoadedModel
from crossdec.errors import InputError, InputTypeError
from crossdec.storage.choice import choose_model
from crossdec.storage.folder import STARTERS
from crossdec.text.languages import find_language, language_tag
from crossdec.text.protection import Glossary
from crossdec.text.segment import Segment
from crossdec.translation.alignment import choose_heads
from crossdec.translation.attempts import Attempt, Searcher
from crossdec.translation.checks import excerpt
from crossdec.translation.memory import Memory
from crossdec.translation.options import SearchOptions, TranslatorOptions
from crossdec.translation.recall import Recall
from crossdec.translation.results import Translation
from crossdec.translation.texts import Choices, TextTranslator

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from crossdec.configuration import CrossDecConfig
    from crossdec.formats.document import FileWarning

logger = logging.getLogger(__name__)

Name = str | os.PathLike[str]
Text = TypeVar("Text", bound=str | Segment)

WINDOW_LINES = 4096
WINDOW_CHARACTERS = 400_000
PATIENCE = 0.01  # seconds that a window waits for its next line
SHARES, MIN_SHARE = 6, 40  # the most shares of a window, and the fewest texts a share has for each worker


class Translator:
    """A model that translates text as people write it. Threads and forked processes may share one.

    Args:
        model: a folder, a Hub name, "starter", a loaded model with its `tokenizer`, or a list of those that
            share a vocabulary, which makes an ensemble. By default it is the best free model for the
            languages, and without those the starter, for English→French.
        engine: "torch", "ctranslate2", which takes `int8`, or by default "auto", the fastest that can run it.
        source_lang, target_lang: any code or name of a language that the model was taught. By default,
            its first pair. The attributes of the same names hold the model's own codes.
        glossary: terms and their translations, as a mapping or as any file that `load_corpus` reads.
        memory: one or more corpora of reviewed translations, which are reused and followed.
        protect: one or more regular expressions. What they match comes out as it went in.
        beam_threshold: drop beams this far behind the best, in log-probability. None keeps them all.
        shortlist: consider only the tokens of the target language and of names, which is faster.
        device, dtype, threads: by default the best device present, float32 and every allowed core.

    The methods that translate take these `options`:
        beams: the width of the search; 1 is greedy.
        split: False does not divide a line into sentences.
    """

    def __init__(
        self,
        model: "Name | PreTrainedModel | list[Name | PreTrainedModel] | None" = None,
        *,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        **options: Any,
    ) -> None:
        given = TranslatorOptions.from_keywords(options)
        keywords = {each.name: getattr(given, each.name) for each in fields(EngineOptions)}
        model = choose_model(model, given.source_lang, given.target_lang)
        self._model = LoadedModel(model, tokenizer=tokenizer, choose_heads=choose_heads, **keywords)
        direction = self._set_languages(given.source_lang, given.target_lang)
        if not direction.translates and (given.glossary, given.protect) != (None, None):
            name = "protect" if given.glossary is None else "glossary"
            raise InputError(f"A text2text model takes no glossary and protects nothing; leave out `{name}`.")
        self._patterns = given.protect or []
        terms = list(given.glossary.items()) if isinstance(given.glossary, Mapping) else []
        self._memory = Memory()
        if isinstance(given.glossary, str) or given.memory:
            from crossdec.translation import files  # its parsers take a while to import

            if isinstance(given.glossary, str):
                terms = files.glossary_terms(given.glossary, self.source_lang, self.target_lang)
            self._memory = Memory().including(files.memory_pairs(given.memory or [], *self.language_tags))
        self._glossary = Glossary(terms) if terms else None

    @property
    def language_pairs(self) -> list[tuple[str, str]]:
        """The directions that the model was taught, in its own codes. Empty if it names none."""
        return [(source, target) for source, target in self._model.config.language_pairs]

    def for_languages(self, source_lang: str | None, target_lang: str | None) -> "Translator":
        """Return a translator for another direction, which shares the loaded model."""
        other = copy.copy(self)
        other._set_languages(source_lang, target_lang)
        is_same = (other.source_lang, other.target_lang) == (self.source_lang, self.target_lang)
        if is_same and other.language_tags == self.language_tags:
            return self
        if (self._glossary or self._memory) and not is_same:
            name = "glossary" if self._glossary else "memory"
            raise InputError(f"A {name} is for one direction; make a Translator for the other with its own.")
        return other

    def remember(self, sources: Iterable[str | Segment], targets: Iterable[str | Segment]) -> None:
        """Add reviewed pairs to the memory. The next call uses them, and prefers them to earlier ones."""
        self._memory = self.with_memory(sources, targets)._memory

    def with_memory(
        self, sources: Iterable[str | Segment], targets: Iterable[str | Segment], *, cache: bool = True
    ) -> "Translator":
        """Return a translator that shares the loaded model, and also remembers these pairs.

        Without `cache`, nothing that is made of them is written to the disk.
        """
        pairs = ((_segment(source), _segment(target)) for source, target in _pairs(sources, targets))
        other = self.without_memory()
        other._memory = self._memory.including(pairs, cache=cache)
        return other

    def without_memory(self) -> "Translator":
        """Return a translator that shares the loaded model, and remembers nothing."""
        other = copy.copy(self)
        other._texts, other._memory = self._texts, Memory()
        return other

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """Return one translation for each text. Warnings go to the `crossdec` logger."""
        return list(self.stream(texts, **options))

    def stream(self, texts: Iterable[str], **options: Any) -> Iterator[str]:
        """Yield one translation for each text. It reads a window at a time, so that memory stays flat."""
        return _logged(self._run(_checked(texts), SearchOptions.from_keywords(options)))

    def details(self, texts: Iterable[str | Segment], **options: Any) -> list[Translation]:
        """Return each one's `text`, `warnings`, `risk` and more. `align=False` skips the `alignment`."""
        found = self._run(_checked(texts), SearchOptions.from_keywords({"align": True} | options))
        return [best for best, *_ in found]

    def n_best(self, texts: Iterable[str | Segment], n: int, **options: Any) -> list[list[Translation]]:
        """Return each text's translation as `details` does, followed by up to `n` - 1 alternatives."""
        return list(self._run(_checked(texts), SearchOptions.from_keywords(options | {"n_best": n})))

    def with_attempts(self, text: str, **options: Any) -> tuple[Translation, list[Attempt], Searcher]:
        """Return a text's translation, the attempts that it is made of, and what made them, for `explain`."""
        attempts: list[Attempt] = []
        (translation,) = self.details([text], align=False, record=attempts, **options)
        return translation, attempts, self._texts.searcher

    def translate_file(
        self,
        source: Name,
        target: Name,
        *,
        format: str | None = None,
        previous: Name | None = None,
        encoding: str | None = None,
        overwrite: bool = False,
        memory: bool = True,
        report: Name | None = None,
        **options: Any,
    ) -> "list[FileWarning]":
        """Translate a catalogue, subtitles, Markdown, HTML or plain lines. Returns the warnings."""
        from crossdec.translation.files import translate_file  # its parsers take a while to import

        SearchOptions.from_keywords(options)  # a bad one is refused even if the file has nothing to translate
        options |= {"format": format, "previous": previous, "encoding": encoding, "overwrite": overwrite}
        return translate_file(self, source, target, memory=memory, report=report, align=False, **options)

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Return each pair's natural log-probability, summed over tokens, or NaN if it is too long."""
        pairs = _pairs(sources, targets)
        sources, targets = [source for source, _ in pairs], [target for _, target in pairs]
        searcher = self._texts.searcher
        ids = searcher.codec.sources(sources), searcher.codec.targets(targets)
        scores = self._model.score(*ids, searcher.direction)
        for text, score, source, target in zip(map(excerpt, sources), scores, *ids, strict=True):
            if math.isnan(score):
                logger.warning("The pair of %r is too long for this model, so it scores nan.", text)
            elif searcher.codec.unknown in source + target:
                logger.warning("The pair of %r has a character that the model cannot read.", text)
        return scores

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the caches, whose content would change the hash that `datasets` takes of a function."""
        return {name: value for name, value in vars(self).items() if name != "_texts"}

    def _set_languages(self, source_lang: str | None, target_lang: str | None) -> Direction:
        """Set the model's own codes, and tags that keep any region, script or variant that was named."""
        direction = choose_direction(self._model.config, source_lang, target_lang)
        self.source_lang, self.target_lang = direction.source_lang, direction.target_lang
        source_tag = language_tag(source_lang, self.source_lang)
        self.language_tags = source_tag, language_tag(target_lang, self.target_lang)
        return direction

    @cached_property
    def _texts(self) -> TextTranslator:
        direction = Direction(self._model.config, self.source_lang, self.target_lang)
        searcher = Searcher(self._model, direction, self.language_tags)
        recall = Recall(searcher, self._glossary, self._patterns)
        return TextTranslator(searcher, self._glossary, self._patterns, recall, Memory())

    def _run(self, texts: Iterable[str | Segment], options: SearchOptions) -> Iterator[list[Translation]]:
        for window in windows(texts):
            segments = list(map(_segment, window))
            for text, choices in zip(window, self._translate_window(segments, options), strict=True):
                plain = (Translation(*(one[each.name] for each in fields(Translation))) for one in choices)
                yield list(plain if isinstance(text, str) else choices)

    def _translate_window(self, texts: list[Segment], options: SearchOptions) -> list[Choices]:
        """Translate a large window in shares, two at a time and the longest texts first.

        Checks and retries use one core, so meanwhile the other share's search keeps the rest busy.
        """
        translate = replace(self._texts, memory=self._memory).translate
        workers = self._model.parallel_batches  # a GPU has one, and does better with whole batches
        count = min(SHARES, len(texts) // (MIN_SHARE * workers))
        if count < 2 or workers < 2:
            return translate(texts, options)
        order = sorted(range(len(texts)), key=lambda row: -len(texts[row].text))
        ends = dict(zip(order, accumulate(len(texts[row].text) for row in order), strict=True))
        size = ends[order[-1]] // count + 1  # in characters, so that each takes about as long
        shares = [list(rows) for _, rows in groupby(order, key=lambda row: ends[row] // size)]
        pool = ThreadPoolExecutor(2, "crossdec")
        try:
            found = pool.map(lambda rows: translate([texts[r] for r in rows], options), shares)
            by_row = dict(zip(order, chain.from_iterable(found), strict=True))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the shares
        return [by_row[row] for row in range(len(texts))]


def choose_direction(config: "CrossDecConfig", source_lang: str | None, target_lang: str | None) -> Direction:
    """Return the direction in the model's own codes. A language that is left out is the model's default."""
    pairs = taught_pairs(config, named=True)
    if config.task == "text2text" and not pairs and (source_lang or target_lang):
        raise InputError(
            "This is a text2text model, which has no languages; leave out `source_lang` and `target_lang`."
        )
    tags = list(config.language_token_ids)
    sources = [source for source, _ in pairs if source]
    source = (find_language(source_lang, sources or tags) or source_lang) if source_lang else None
    targets = [target for taught, target in pairs if target and (not taught or source in (None, taught))]
    target = (find_language(target_lang, targets or tags) or target_lang) if target_lang else None
    if config.name_or_path in STARTERS.values() and not (targets and target in (None, *targets)):
        taught = ", ".join("→".join(pair) for pair in pairs)
        raise InputError(
            f"The starter model translates {taught}, not {source or 'any'}→{target or 'any'}; make a model "
            "with `crossdec train` or `crossdec convert`, and name it with `model`."
        )
    direction = Direction.choose(config, source, target)
    if pairs and not direction.translates and not config.language_pairs:
        logger.info("No task prefix is added; to translate, give `source_lang` and `target_lang`.")
    return direction


def windows(lines: Iterable[Text | None]) -> Iterator[list[Text]]:
    """Yield consecutive lines, as many as are worth sorting together. A None ends a window early."""
    window: list[Text] = []
    size = 0
    for line in lines:
        if line is not None:
            window.append(line)
            size += len(str(line))
        if window and (line is None or len(window) >= WINDOW_LINES or size >= WINDOW_CHARACTERS):
            yield window
            window, size = [], 0
    if window:
        yield window


def with_pauses(lines: Iterable[str]) -> Iterator[str | None]:
    """Yield the lines, and a None whenever the next one keeps us waiting, as on a terminal or a slow pipe."""
    arrived: queue.Queue[str | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for line in lines:
                arrived.put(line)
            arrived.put(StopIteration())
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=PATIENCE)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            yield None  # the lines before a bad one still get their answers
            raise item
        yield item


def _logged(found: Iterable[list[Translation]]) -> Iterator[str]:
    for best, *_ in found:
        for warning in best.warnings:
            logger.warning("%s", warning.message)
        yield best.text


def _segment(text: str | Segment) -> Segment:
    return Segment.of([text]) if isinstance(text, str) else text


def _pairs(sources: Iterable[Text], targets: Iterable[Text]) -> list[tuple[Text, Text]]:
    sources, targets = list(_checked(sources)), list(_checked(targets))
    if len(sources) != len(targets):
        raise InputError(f"There are {len(sources)} sources and {len(targets)} targets; give pairs.")
    return list(zip(sources, targets, strict=True))


def _checked(texts: Iterable[Text]) -> Iterator[Text]:
    """Return the texts lazily. Each is refused in its turn unless it is a string of Unicode or a segment."""
    if isinstance(texts, str):
        raise InputTypeError("Give a list of texts, not one string: [text].")
    return (_checked_text(number, text) for number, text in enumerate(texts, start=1))


def _checked_text(number: int, text: Text) -> Text:
    if not isinstance(text, str | Segment):
        raise InputTypeError(f"Text {number} is {excerpt(repr(text))}; give only strings.")
    if re.search("[\ud800-\udfff]", str(text)):
        raise InputError(f"Text {number} holds bytes that were not decoded; give it as UTF-8.")
    return text

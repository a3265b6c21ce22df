"""`Translator`: text in, checked text out."""

import copy
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from crossdec.engines.interface import DEFAULT_BEAM_THRESHOLD
from crossdec.engines.loaded_model import LoadedModel
from crossdec.errors import InputError, InputTypeError
from crossdec.text.glossary import Glossary
from crossdec.text.languages import language_tag
from crossdec.text.masking import compile_patterns
from crossdec.text.segment import Kind, Segment, Span
from crossdec.translation.alignment_heads import choose_heads
from crossdec.translation.attempts import Searcher
from crossdec.translation.checks import excerpt
from crossdec.translation.language_choice import choose_direction
from crossdec.translation.options import DEFAULT_BEAMS, MAX_BEAMS, SearchOptions, check_count
from crossdec.translation.results import SegmentTranslation, Translation
from crossdec.translation.texts import TextTranslator
from crossdec.translation.windows import windows

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from crossdec.direction import Direction
    from crossdec.formats.document import FileWarning

logger = logging.getLogger(__name__)

Name = str | os.PathLike[str]


class Translator:
    """A model that translates text as people write it. Threads and forked processes may share one.

    Args:
        model: a folder, a Hub name, "starter" (the default, for English→French), a loaded model with its
            `tokenizer`, or a list of those that share a vocabulary, which makes an ensemble.
        engine: "torch", "ctranslate2", which takes `int8`, or "auto" for the fastest that can run the model.
        source_lang, target_lang: any code or name of a language that the model was taught. By default,
            its first pair. The attributes of the same names hold the model's own codes.
        glossary: terms and their translations, as a mapping or as any file that `load_corpus` reads.
        protect: one or more regular expressions. What they match comes out as it went in.
        beam_threshold: drop beams this far behind the best, in log-probability. None keeps them all.
        shortlist: consider only the tokens that a batch's words call for. A result then depends on its batch.
        device, dtype, threads: by default the best device present, float32 and every allowed core.

    The methods that translate share these options:
        beams: the width of the search; 1 is greedy.
        split: False does not divide a line into sentences.
        mbr: draw this many samples, and prefer the translation that is most like them by chrF.
    """

    def __init__(
        self,
        model: "Name | PreTrainedModel | list[Name | PreTrainedModel] | None" = None,
        *,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        engine: str = "torch",
        source_lang: str | None = None,
        target_lang: str | None = None,
        glossary: Mapping[str, str] | Name | None = None,
        protect: str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None = None,
        int8: bool = False,
        beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD,
        shortlist: bool = False,
        device: "str | torch.device | None" = None,
        dtype: "str | torch.dtype | None" = None,
        threads: int | None = None,
    ) -> None:
        self._protected = compile_patterns(protect)
        self._model = LoadedModel(
            model,
            tokenizer=tokenizer,
            engine=engine,
            int8=int8,
            beam_threshold=beam_threshold,
            shortlist=shortlist,
            device=device,
            dtype=dtype,
            threads=threads,
            choose_heads=choose_heads,
        )
        direction = choose_direction(self._model.config, source_lang, target_lang)
        for name, value in (("glossary", glossary), ("protect", protect)):
            if value is not None and not direction.translates:
                raise InputError(
                    f"A text2text model takes no glossary and protects nothing; leave out `{name}`."
                )
        self.source_lang, self.target_lang = direction.source_lang, direction.target_lang
        self.language_tags = _language_tags(direction, source_lang, target_lang)
        self._terms = _glossary_entries(glossary, self.source_lang, self.target_lang)
        self._prepare()

    @property
    def language_pairs(self) -> list[tuple[str, str]]:
        """The directions that the model was taught, in its own codes. Empty if it names none."""
        return [(source, target) for source, target in self._model.config.language_pairs]

    def for_languages(self, source_lang: str | None, target_lang: str | None) -> "Translator":
        """A translator for another direction, which shares the loaded model."""
        direction = choose_direction(self._model.config, source_lang, target_lang)
        languages = direction.source_lang, direction.target_lang
        tags = _language_tags(direction, source_lang, target_lang)
        if (languages, tags) == ((self.source_lang, self.target_lang), self.language_tags):
            return self
        if self._terms and languages != (self.source_lang, self.target_lang):
            raise InputError("A glossary is for one direction; make a Translator for the other with its own.")
        other = copy.copy(self)
        other.source_lang, other.target_lang = languages
        other.language_tags = tags
        other._prepare()
        return other

    def translate(
        self, texts: Iterable[str], *, beams: int = DEFAULT_BEAMS, split: bool = True, mbr: int | None = None
    ) -> list[str]:
        """One translation for each text. Warnings go to the `crossdec` logger."""
        return list(self.stream(texts, beams=beams, split=split, mbr=mbr))

    def stream(
        self, texts: Iterable[str], *, beams: int = DEFAULT_BEAMS, split: bool = True, mbr: int | None = None
    ) -> Iterator[str]:
        """As `translate`, but reading `texts` a window at a time, so that memory stays flat."""
        found = self._run(texts, SearchOptions(beams=beams, split=split, mbr=mbr))
        return (_logged(best).text for best, *_ in found)

    def details(
        self,
        texts: Iterable[str],
        *,
        beams: int = DEFAULT_BEAMS,
        split: bool = True,
        mbr: int | None = None,
        align: bool = True,
    ) -> list[Translation]:
        """For each: `text`, `score`, `alignment` and `warnings`. `align=False` saves the alignment."""
        return [best for best, *_ in self._run(texts, SearchOptions(beams, 1, mbr, split, align))]

    def n_best(
        self,
        texts: Iterable[str],
        n: int,
        *,
        beams: int | None = None,
        split: bool = True,
        align: bool = False,
    ) -> list[list[Translation]]:
        """For each text, what `details` gives with the same beams, and then up to `n` - 1 alternatives."""
        check_count("n", n, 1, MAX_BEAMS)
        beams = max(DEFAULT_BEAMS, n) if beams is None else beams
        return list(self._run(texts, SearchOptions(beams, n, None, split, align)))

    def translate_file(
        self,
        source: Name,
        target: Name,
        *,
        format: str | None = None,
        previous: Name | None = None,
        encoding: str | None = None,
        overwrite: bool = False,
        beams: int = DEFAULT_BEAMS,
        split: bool = True,
        mbr: int | None = None,
    ) -> "list[FileWarning]":
        """Translate a catalogue, subtitles, Markdown, HTML or plain lines. Returns the warnings."""
        from crossdec.translation.files import translate_file  # its parsers take a while to import

        SearchOptions(beams=beams, mbr=mbr)  # refused even if the file has nothing to translate
        options: dict[str, Any] = {"beams": beams, "split": split, "mbr": mbr, "align": False}
        return translate_file(
            self,
            source,
            target,
            format=format,
            previous=previous,
            encoding=encoding,
            overwrite=overwrite,
            **options,
        )

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Each pair's natural log-probability, summed over tokens. NaN if it is too long for the model."""
        sources, targets = list(_texts(sources)), list(_texts(targets))
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources)} sources and {len(targets)} targets; give pairs.")
        searcher = self._texts.searcher
        ids = searcher.codec.sources(sources), searcher.codec.targets(targets)
        scores = self._model.score(*ids, searcher.direction)
        for text, score, source, target in zip(map(excerpt, sources), scores, *ids, strict=True):
            if math.isnan(score):
                logger.warning("The pair of %r is too long for this model, so it scores nan.", text)
            elif self._model.tokenizer.unk_token_id in source + target:
                logger.warning("The pair of %r has a character that the model cannot read.", text)
        return scores

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches, whose content would change the hash that `datasets` takes of a function."""
        return {name: value for name, value in vars(self).items() if name != "_texts"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def _prepare(self) -> None:
        direction = choose_direction(self._model.config, self.source_lang, self.target_lang)
        searcher = Searcher(self._model, direction, self.language_tags)
        self._texts = TextTranslator(searcher, Glossary(self._terms), self._protected)

    def _run(self, texts: Iterable[str], options: SearchOptions) -> Iterator[list[Translation]]:
        if isinstance(texts, list | tuple) and any(isinstance(text, Segment) for text in texts):
            spelled = [_spelled(text) if isinstance(text, Segment) else text for text in texts]
            return (
                [_parsed(text, one) for one in own] if isinstance(text, Segment) else own
                for text, own in zip(texts, self._run(spelled, options), strict=True)
            )
        return chain.from_iterable(
            self._texts.translate(window, options) for window in windows(_texts(texts))
        )


def _stand_ins(segment: Segment) -> dict[Span, str]:
    forms = {Kind.OPEN: "<9{}>", Kind.CLOSE: "</9{}>", Kind.WORD: "{{x9{}}}"}
    numbers = {span: at for at, span in enumerate(segment.spans)}
    return {
        span: forms.get(span.kind, "<9{}/>").format(min(at, numbers[segment.partners.get(span, span)]))
        for span, at in numbers.items()
    }


def _spelled(segment: Segment) -> str:
    return segment.fill(_stand_ins(segment).values())


def _parsed(source: Segment, found: Translation) -> Translation:
    spans = {text: span for span, text in _stand_ins(source).items()}
    segment = Segment.of(spans.get(part, part) for part in re.split(r"(</?9\d+/?>|\{x9\d+\})", found.text))
    return SegmentTranslation(str(segment), found.score, [], found.warnings, segment)


def _language_tags(
    direction: "Direction", source_lang: str | None, target_lang: str | None
) -> tuple[str | None, str | None]:
    """The direction as language tags, with any region, script or variant that the user named."""
    return language_tag(source_lang, direction.source_lang), language_tag(target_lang, direction.target_lang)


def _logged(translation: Translation) -> Translation:
    for warning in translation.warnings:
        logger.warning("%s", warning.message)
    return translation


def _glossary_entries(
    glossary: Mapping[str, str] | Name | None, source: str | None, target: str | None
) -> list[tuple[str, str]]:
    if glossary is None or isinstance(glossary, Mapping):
        return list((glossary or {}).items())

    from crossdec.data.corpus import load_corpus  # it takes a second to import `datasets`

    source, target = (source, target) if source and target else (None, None)
    try:
        pairs = load_corpus(glossary, source_lang=source, target_lang=target)["translation"]
    except InputError as error:
        raise InputError(
            f"{error} A glossary takes no reading flags: save it as UTF-8, with columns headed "
            f"{source or 'source'} and {target or 'target'}."
        ) from error
    return [(pair[source or "source"], pair[target or "target"]) for pair in pairs]


def _texts(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise InputTypeError("Give a list of texts, not one string: [text].")
    return (_checked(number, text) for number, text in enumerate(texts, start=1))


def _checked(number: int, text: str) -> str:
    if not isinstance(text, str):
        raise InputTypeError(f"Text {number} is {excerpt(repr(text))}; give only strings.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"Text {number} holds bytes that were not decoded; give it as UTF-8.") from None
    return text

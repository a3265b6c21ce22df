"""`Translator`: text in, text out."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from statistics import fmean

import torch

from crossdec.engines.choice import DEFAULT_BEAM_THRESHOLD, open_engine
from crossdec.engines.interface import Hypothesis
from crossdec.engines.workers import Workers
from crossdec.errors import InputError, InputTypeError
from crossdec.storage.loading import load_model, load_shortlist
from crossdec.storage.starter import STARTER_MODEL
from crossdec.system.cores import allowed_cores
from crossdec.text.glossary import Glossary
from crossdec.text.languages import base_language
from crossdec.text.layout import Part, divide, divide_by_length, join
from crossdec.text.spans import Masked, mask
from crossdec.translation.codec import Codec
from crossdec.translation.language_choice import choose_direction
from crossdec.translation.passes import Candidate, Passes, excerpt
from crossdec.translation.results import Translation
from crossdec.translation.scoring import log_probabilities
from crossdec.translation.windows import windows

logger = logging.getLogger(__name__)

DEFAULT_BEAMS = 4
SEARCH_TOKENS = {"torch": 8192, "ctranslate2": 2048}  # in a batch: source tokens times beams
SCORE_LOGITS = 2**24  # in a batch: target tokens times the vocabulary
MAX_TORCH_WORKERS = 4  # they take turns at the interpreter
WIDE_MODEL = 384  # a narrower one gains little from threads in a batch, and on a busy machine loses much


class Translator:
    """A model that translates text as people write it. Several threads may share one.

    Args:
        model: a model's folder or Hub name. By default the starter model, for English→French.
        engine: "torch", or "ctranslate2", which takes `int8`.
        source_lang, target_lang: any code or name of a language that the model was taught. By default,
            its first pair. The attributes of the same names hold the model's own codes.
        glossary: terms and their translations, as a mapping or as any file that `load_corpus` reads.
        beam_threshold: drop beams this far behind the best, in log-probability. None keeps them all.
        shortlist: consider only the tokens that a batch's words call for. A result then depends on its batch.
        device, dtype, threads: by default the best device present, float32 and every allowed core.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        engine: str = "torch",
        source_lang: str | None = None,
        target_lang: str | None = None,
        glossary: Mapping[str, str] | str | os.PathLike[str] | None = None,
        int8: bool = False,
        beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD,
        shortlist: bool = False,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        threads: int | None = None,
    ) -> None:
        model = STARTER_MODEL if model is None else model
        cores = allowed_cores() if threads is None else _counted("threads", threads)
        self._model, tokenizer = load_model(model, device=device, dtype=dtype)
        self._direction = choose_direction(self._model.config, source_lang, target_lang)
        self.source_lang, self.target_lang = self._direction.source_lang, self._direction.target_lang
        self._translates = self._model.config.task == "translation"
        self._language = base_language(self.source_lang or "en") or "en"  # whose abbreviations to know
        self._glossary = Glossary(self._glossary_entries(glossary))
        self._codec = Codec(tokenizer, self._direction)
        listed = load_shortlist(model, self._model.config) if shortlist else None
        if shortlist and listed is None:
            raise InputError(
                f"{model} has no shortlist, since only a translator that `crossdec train` made from nothing "
                "gets one; leave out `shortlist`."
            )

        workers = min(cores, MAX_TORCH_WORKERS) if engine == "torch" else cores
        is_wide = self._model.config.d_model >= WIDE_MODEL
        self._workers = Workers(workers if self._model.device.type == "cpu" else 1, cores, lend=is_wide)
        self._engine = open_engine(
            engine,
            self._model,
            tokenizer,
            int8=int8,
            beam_threshold=beam_threshold,
            shortlist=listed,
            workers=self._workers.count,
            threads=cores // self._workers.count,
        )
        self._search_tokens = SEARCH_TOKENS[engine]
        if shortlist and engine == "ctranslate2":
            self._search_tokens //= 2  # fewer sentences call for fewer tokens

    def translate(self, texts: Iterable[str], *, beams: int = DEFAULT_BEAMS, split: bool = True) -> list[str]:
        """One translation for each text. `split=False` does not divide a line into sentences."""
        return list(self.stream(texts, beams=beams, split=split))

    def stream(
        self, texts: Iterable[str], *, beams: int = DEFAULT_BEAMS, split: bool = True
    ) -> Iterator[str]:
        """As `translate`, but reading `texts` a window at a time, so that memory stays flat."""
        return (found[0].text for found in self._candidates(texts, 1, _counted("beams", beams), split))

    def details(
        self, texts: Iterable[str], *, beams: int = DEFAULT_BEAMS, split: bool = True, align: bool = True
    ) -> list[Translation]:
        found = self._candidates(texts, 1, _counted("beams", beams), split)
        return [Translation(best.text, best.score) for best, *_ in found]

    def n_best(self, texts: Iterable[str], n: int, *, beams: int | None = None) -> list[list[Candidate]]:
        """Up to `n` translations of each whole text, best first, each with a `text` and a `score`."""
        beams = max(DEFAULT_BEAMS, _counted("n", n)) if beams is None else _counted("beams", beams)
        if _counted("n", n) > beams:
            raise InputError(
                f"The {n} best translations need at least {n} beams, not {beams}; raise `beams`."
            )
        return list(self._candidates(texts, n, beams, split=False))

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Each pair's natural log-probability, summed over tokens. NaN if it is too long for the model."""
        sources, targets = list(_texts(sources)), list(_texts(targets))
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources)} sources and {len(targets)} targets; give pairs.")
        left, right = self._codec.sources(sources), self._codec.targets(targets)
        config = self._model.config
        lengths = [max(len(a), len(b)) for a, b in zip(left, right, strict=True)]

        def job(rows: list[int]) -> list[float]:
            fitting = [row for row in rows if lengths[row] <= config.max_position_embeddings]
            pairs = [left[row] for row in fitting], [right[row] for row in fitting]
            scores = log_probabilities(self._model, *pairs, self._direction) if fitting else []
            return [math.nan] * (len(rows) - len(fitting)) + scores  # a batch starts with its longest

        for source, length in zip(sources, lengths, strict=True):
            if length > config.max_position_embeddings:
                logger.warning(
                    "The pair of %r is too long for this model, so it scores nan.", excerpt(source)
                )
        return self._workers.run(job, lengths, min(2048, SCORE_LOGITS // config.vocab_size))

    def _candidates(self, texts: Iterable[str], n: int, beams: int, split: bool) -> Iterator[list[Candidate]]:
        passes = Passes(self._model.config, self._codec, partial(self._search, beams=beams, n=n))
        each = (self._translate_window(window, passes, split) for window in windows(_texts(texts)))
        return chain.from_iterable(each)

    def _translate_window(self, texts: list[str], passes: Passes, split: bool) -> Iterator[list[Candidate]]:
        layouts = [self._divide(text, passes, split) for text in texts]
        sentences = [part for parts in layouts for part in parts if isinstance(part, Masked)]
        found = iter(
            passes.translate(sentences) if self._translates else passes.transform([s.text for s in sentences])
        )
        for parts in layouts:
            own = list(islice(found, sum(isinstance(part, Masked) for part in parts)))
            # The k-th candidate of a text in several parts joins the k-th of each part.
            yield [
                Candidate(join(parts, (one.text for one in rank)), fmean(one.score for one in rank))
                for rank in zip(*own, strict=False)
            ] or [Candidate(join(parts, iter(())), 0.0)]

    def _divide(self, text: str, passes: Passes, split: bool) -> list[Part]:
        if self._translates:
            masked = self._glossary.protect(mask(text))
            return divide(masked, language=self._language, split=split, fits=passes.fits)
        parts = divide_by_length(text, passes.fits)
        if len(parts) > 1:
            logger.warning("%r is too long for this model, so it goes through in parts.", excerpt(text))
        return parts

    def _search(
        self, sources: list[list[int]], limits: list[int], *, beams: int, n: int
    ) -> list[list[Hypothesis]]:
        def job(rows: list[int]) -> list[list[Hypothesis]]:
            batch = [sources[row] for row in rows], [limits[row] for row in rows]
            return self._engine.search(*batch, self._direction, beams, n)

        return self._workers.run(job, [len(ids) for ids in sources], self._search_tokens // beams)

    def _glossary_entries(
        self, glossary: Mapping[str, str] | str | os.PathLike[str] | None
    ) -> Iterable[tuple[str, str]]:
        if glossary is not None and not self._translates:
            raise InputError("A text2text model takes no glossary; leave out `glossary`.")
        if glossary is None or isinstance(glossary, Mapping):
            return (glossary or {}).items()

        from crossdec.data.corpus import load_corpus  # it takes a second to import `datasets`

        source, target = (
            (self.source_lang, self.target_lang) if self.source_lang and self.target_lang else (None, None)
        )
        try:
            pairs = load_corpus(glossary, source_lang=source, target_lang=target)["translation"]
        except ValueError as error:
            raise InputError(
                f"{error} A glossary takes no reading flags: save it as UTF-8, with columns headed "
                f"{source or 'source'} and {target or 'target'}."
            ) from error
        return [(pair[source or "source"], pair[target or "target"]) for pair in pairs]


def _counted(name: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise InputError(f"{name}={value!r} must be a whole number of at least 1.")
    return value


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

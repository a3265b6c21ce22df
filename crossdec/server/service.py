"""The served models, found by their languages, behind one queue of shared batches."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from crossdec.errors import InputError
from crossdec.server.batching import Batcher
from crossdec.server.detection import detect
from crossdec.system.cores import allowed_cores
from crossdec.text.languages import find_language, implies, language_tag, parse_language
from crossdec.translation.options import DEFAULT_BEAMS, MAX_BEAMS, check_count
from crossdec.translation.results import Translation
from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

MAX_BATCHES_AT_ONCE = 4  # more would only make each batch smaller
MAX_OPEN = 256  # directions, of which each region that clients name is one more


@dataclass(frozen=True)
class Candidates:
    """The work of one request. Requests for which it is equal share batches."""

    translator: Translator
    beams: int
    n: int
    align: bool

    def __call__(self, texts: list[str]) -> list[list[Translation]]:
        return self.translator.n_best(texts, self.n, beams=max(self.beams, self.n), align=self.align)


@dataclass(frozen=True)
class QueuedTranslator:
    """One direction. It has what the translation of a file needs of a `Translator`."""

    translator: Translator
    beams: int
    batcher: Batcher
    language_tags: tuple[str, str]

    def candidates(self, texts: Sequence[str], n: int, align: bool) -> list[list[Translation]]:
        return self.batcher.run(Candidates(self.translator, self.beams, n, align), texts)

    def details(self, texts: Sequence[str], *, align: bool = False) -> list[Translation]:
        return [best for (best,) in self.candidates(texts, 1, align)]


class Service:
    def __init__(
        self, models: Sequence[tuple[str, Translator]], *, beams: int = DEFAULT_BEAMS, one_way: bool = False
    ) -> None:
        """`models` holds each model's name and translator. The first that has a direction serves it.

        With `one_way`, a translator serves only the direction that it was made for.
        """
        check_count("beams", beams, 1, MAX_BEAMS)
        self._routes: dict[tuple[str, str], tuple[Translator, str, str]] = {}
        for name, translator in models:
            self._add(name, translator, one_way)
        self._beams = beams
        self._batcher = Batcher(min(allowed_cores(), MAX_BATCHES_AT_ONCE))
        self._open: Callable[..., QueuedTranslator] = lru_cache(MAX_OPEN)(self._open_direction)
        self.pairs = list(self._routes)
        self.codes = list(dict.fromkeys(code for pair in self.pairs for code in pair))

    def _add(self, name: str, translator: Translator, one_way: bool) -> None:
        own: list[Any] = [(translator.source_lang, translator.target_lang)]
        pairs = own if one_way else translator.language_pairs or own
        if not all(pairs[0]):
            raise InputError(f"{name} names no languages; give `source_lang` and `target_lang`.")
        routes = {(_code(source), _code(target)): (translator, source, target) for source, target in pairs}
        added = {pair: route for pair, route in routes.items() if pair not in self._routes}
        if not added:
            raise InputError(f"{name} translates only what an earlier `model` does; leave one of them out.")
        self._routes |= added
        logger.info("%s translates %s.", name, _listed(list(added)))

    def _open_direction(self, source: str, target: str, wanted: str) -> QueuedTranslator:
        """`wanted` is the target with any region, script or variant that the client named."""
        translator, own_source, own_target = self._routes[source, target]
        is_narrower = wanted != target and not implies(target, wanted)
        translator = translator.for_languages(own_source, wanted if is_narrower else own_target)
        return QueuedTranslator(translator, self._beams, self._batcher, (source, wanted))

    def languages(self) -> list[dict[str, Any]]:
        return [{**described(code), "targets": self._targets(code)} for code in self.codes]

    def direction(self, source: str, target: str) -> QueuedTranslator:
        """Any code or name of a language will do."""
        own_source = find_language(source, dict.fromkeys(code for code, _ in self.pairs))
        own_target = find_language(target, self._targets(own_source))
        if own_source is None or own_target is None:
            raise InputError(f"{source}→{target} is not supported; this server has {_listed(self.pairs)}.")
        return self._open(own_source, own_target, language_tag(target, own_target))

    def detect_source(self, text: str, target: str) -> tuple[str, float]:
        """The likeliest language that goes into `target`, and its probability among all that are served."""
        sources = self._sources(target)
        if not sources:
            raise InputError(f"{target} is not supported as a target; this server has {_listed(self.pairs)}.")
        return next(found for found in detect(text, self.codes) if found[0] in sources)

    def close(self) -> None:
        self._batcher.close()

    def _targets(self, source: str | None) -> list[str]:
        return [target for own, target in self.pairs if own == source]

    def _sources(self, target: str) -> list[str]:
        own = find_language(target, dict.fromkeys(code for _, code in self.pairs))
        return [source for source, code in self.pairs if code == own]


def described(code: str) -> dict[str, str]:
    language = parse_language(code)
    return {"code": code, "name": language.display_name() if language else code}


def _code(own_code: str) -> str:
    """Clients expect `fr`, where a model may say `fra_Latn`."""
    return language_tag(own_code) or own_code


def _listed(pairs: list[tuple[str, str]], most: int = 12) -> str:
    more = f" and {len(pairs) - most:,} more" if len(pairs) > most else ""
    return ", ".join(f"{source}→{target}" for source, target in pairs[:most]) + more

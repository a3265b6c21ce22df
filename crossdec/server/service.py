"""The served models: which one takes a direction, what language a text is in, and their shared batches."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from crossdec.errors import InputError
from crossdec.system.processes import allowed_cores
from crossdec.text.languages import base_language, find_language, implies, language_tag
from crossdec.text.segment import Segment
from crossdec.translation.options import DEFAULT_BEAMS
from crossdec.translation.results import Translation
from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

SHORT = 1_000  # characters in a short job
BATCH = 8_000  # characters in a batch, unless one text is longer
MAX_BATCHES_AT_ONCE = 4  # more would only make each batch smaller
MAX_OPEN = 256  # directions, of which each region that clients name is one more
DETECTION_SAMPLE = 2_000  # characters; more would not change the answer

Texts = Sequence[str | Segment]
Work = Callable[[Texts], Sequence[Any]]  # returns one result for each text


@dataclass(frozen=True, eq=False)
class Job:
    """Texts of one request. Jobs can share a batch if their work is equal."""

    work: Work
    texts: Texts
    results: Future[Sequence[Any]] = field(default_factory=Future)


class Queue:
    """Runs jobs in shared batches. Nothing waits for a batch to fill: jobs gather while the threads work."""

    def __init__(self, threads: int) -> None:
        self._waiting: list[Job] = []
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(threads)

    def put(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)
        self._threads.submit(self._run_next_batch)  # once for each job, so that none is left waiting

    def _run_next_batch(self) -> None:
        """Run the oldest job, if any is left, with those behind it that can share its batch."""
        batch: list[Job] = []
        room = BATCH
        with self._lock:
            for job in self._waiting:
                if not batch or (job.work == batch[0].work and _size(job.texts) <= room):
                    batch.append(job)
                    room -= _size(job.texts)
            self._waiting = [job for job in self._waiting if job not in batch]
        if batch:
            self._run(batch)

    def _run(self, batch: list[Job]) -> None:
        try:
            results = iter(batch[0].work([text for job in batch for text in job.texts]))
            by_job = [[next(results) for _ in job.texts] for job in batch]
        except Exception as error:
            if len(batch) == 1:
                batch[0].results.set_exception(error)
            else:  # one request's fault must not fail its neighbours
                for job in batch:
                    self._run([job])
        else:
            for job, found in zip(batch, by_job, strict=True):
                job.results.set_result(found)


class Batcher:
    """A queue for short jobs and one for long ones, so that a document does not hold up a sentence."""

    def __init__(self, threads: int) -> None:
        self._short, self._long = Queue(threads), Queue(1)

    def run(self, work: Work, texts: Texts) -> list[Any]:
        """Wait for the results. Many texts queue a batch at a time, so that long requests take turns."""
        results: list[Any] = []
        while rest := texts[len(results) :]:
            fitting = sum(total <= BATCH for total in accumulate(_size([text]) for text in rest))
            job = Job(work, rest[: max(1, fitting)])
            (self._short if _size(job.texts) <= SHORT else self._long).put(job)
            results += job.results.result()
        return results


def _size(texts: Texts) -> int:
    return sum(len(str(text)) + 1 for text in texts)


@dataclass(frozen=True)
class Search:
    """The work of translating. Equal searches can share a batch."""

    translator: Translator
    n: int
    beams: int
    align: bool

    def __call__(self, texts: Texts) -> list[list[Translation]]:
        return self.translator.n_best(texts, self.n, beams=max(self.beams, self.n), align=self.align)


@dataclass(frozen=True)
class QueuedTranslator:
    """One direction of a model, behind the queues. It can stand for a `Translator` in `translate_file`."""

    translator: Translator
    beams: int
    batcher: Batcher
    language_tags: tuple[str, str]

    def with_memory(self, sources: Texts, targets: Texts) -> "QueuedTranslator":
        """Return it with a file's own translations, which serve no other request and stay off the disk."""
        return replace(self, translator=self.translator.with_memory(sources, targets, cache=False))

    def without_memory(self) -> "QueuedTranslator":
        return replace(self, translator=self.translator.without_memory())

    def n_best(self, texts: Texts, n: int, *, align: bool) -> list[list[Translation]]:
        return self.batcher.run(Search(self.translator, n, self.beams, align), texts)

    def details(self, texts: Texts, *, align: bool = False) -> list[Translation]:
        return [best for (best,) in self.n_best(texts, 1, align=align)]


class Service:
    """The models, each given with its name. The first that has a direction serves it.

    With `one_way`, a translator serves only the direction that it was made for.
    """

    def __init__(
        self, models: Sequence[tuple[str, Translator]], *, beams: int = DEFAULT_BEAMS, one_way: bool = False
    ) -> None:
        self._routes: dict[tuple[str, str], tuple[Translator, str, str]] = {}  # with the model's own codes
        for name, translator in models:
            self._add(name, translator, one_way)
        self._beams = beams
        self._batcher = Batcher(min(allowed_cores(), MAX_BATCHES_AT_ONCE))
        # Requests share a batch only if they get the same translator.
        self._open: Callable[..., QueuedTranslator] = lru_cache(MAX_OPEN)(self._open_direction)
        self.pairs = list(self._routes)
        self.codes = list(dict.fromkeys(code for pair in self.pairs for code in pair))

    def direction(self, source: str, target: str) -> QueuedTranslator:
        """Return the translator between two languages, each given by any code or name."""
        own_source = find_language(source, dict.fromkeys(code for code, _ in self.pairs))
        own_target = find_language(target, self.targets(own_source))
        if own_source is None or own_target is None:
            raise InputError(f"{source}→{target} is not supported; this server has {_listed(self.pairs)}.")
        return self._open(own_source, own_target, language_tag(target, own_target))

    def targets(self, source: str | None) -> list[str]:
        return [target for own, target in self.pairs if own == source]

    def detect_source(self, text: str, target: str) -> tuple[str, float]:
        """Return the likeliest language that goes into `target`, and its probability among those served."""
        own_target = find_language(target, dict.fromkeys(code for _, code in self.pairs))
        if own_target is None:
            raise InputError(f"{target} is not supported as a target; this server has {_listed(self.pairs)}.")
        return next(found for found in detect(text, self.codes) if (found[0], own_target) in self.pairs)

    def _add(self, name: str, translator: Translator, one_way: bool) -> None:
        default: list[Any] = [(translator.source_lang, translator.target_lang)]
        pairs = default if one_way else translator.language_pairs or default
        if not all(pairs[0]):
            raise InputError(f"{name} names no languages; give `source_lang` and `target_lang`.")
        routes = {  # clients expect `fr`, where a model may say `fra_Latn`
            (language_tag(source) or source, language_tag(target) or target): (translator, source, target)
            for source, target in pairs
        }
        added = {pair: route for pair, route in routes.items() if pair not in self._routes}
        if not added:
            raise InputError(f"{name} translates only what an earlier `model` does; leave one of them out.")
        self._routes |= added
        logger.info("%s translates %s.", name, _listed(list(added)))

    def _open_direction(self, source: str, target: str, wanted: str) -> QueuedTranslator:
        """Make the translator for `wanted`: the target, with any region or script that the client named."""
        translator, own_source, own_target = self._routes[source, target]
        is_narrower = wanted != target and not implies(target, wanted)
        translator = translator.for_languages(own_source, wanted if is_narrower else own_target)
        return QueuedTranslator(translator, self._beams, self._batcher, (source, wanted))


def _listed(pairs: list[tuple[str, str]], most: int = 12) -> str:
    more = f" and {len(pairs) - most:,} more" if len(pairs) > most else ""
    return ", ".join(f"{source}→{target}" for source, target in pairs[:most]) + more


def detect(text: str, languages: Sequence[str]) -> list[tuple[str, float]]:
    """Return each language with the probability that the text is in it, the likeliest first.

    A language that the identifier does not know gets the probability of the likeliest one that is not served.
    """
    probability: Counter[str | None] = Counter()
    for label, value in _identifier().rank(text[:DETECTION_SAMPLE]):
        probability[base_language(label)] += value
    bases = {language: base_language(language) for language in languages}
    other = max(value for base, value in probability.items() if base is None or base not in bases.values())
    found = {language: probability.get(base, other) if base else other for language, base in bases.items()}
    total = sum(found.values())
    shares = [(language, value / total if total else 1 / len(found)) for language, value in found.items()]
    return sorted(shares, key=lambda share: -share[1])


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

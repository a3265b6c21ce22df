"""The served models: which one takes a direction, what language a text is in, and their shared batches."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from crossdec.errors import InputError, NetworkError
from crossdec.system.processes import allowed_cores
from crossdec.text.languages import (
    are_different,
    base_language,
    find_language,
    implies,
    language_name,
    language_tag,
)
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
CANDIDATES = 10  # a text's likeliest languages, among which the rest of its list helps to choose
# How many times likelier than any other language a served one is held to be, before the text is seen.
# Without that, four in ten of an interface's English strings are taken for another language.
SOURCE_PRIOR, TARGET_PRIOR = 30, 10
# LibreTranslate's codes, where they differ from the tags.
CODES = {"zh-CN": "zh-Hans", "zh-TW": "zh-Hant", "no": "nb", "nb-NO": "nb", "fil": "tl"}

Texts = Sequence[str | Segment]
Work = Callable[[Texts], Sequence[Any]]  # returns one result for each text


@dataclass(frozen=True, eq=False)
class Job:
    """Texts of one request. Jobs can share a batch if their work is equal."""

    work: Work
    texts: Texts
    gone: threading.Event = field(default_factory=threading.Event)  # set once its client has left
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
        """Run the oldest job with those behind it that can share its batch, and drop any that is unwanted."""
        batch: list[Job] = []
        room = BATCH
        with self._lock:
            for job in self._waiting:
                if job.gone.is_set():
                    job.results.set_result([])
                elif not batch or (job.work == batch[0].work and _size(job.texts) <= room):
                    batch.append(job)
                    room -= _size(job.texts)
            self._waiting = [job for job in self._waiting if job not in batch and not job.results.done()]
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

    def run(self, work: Work, texts: Texts, gone: threading.Event) -> list[Any]:
        """Wait for the results. Many texts queue a batch at a time, so that long requests take turns."""
        results: list[Any] = []
        while rest := texts[len(results) :]:
            fitting = sum(total <= BATCH for total in accumulate(_size([text]) for text in rest))
            job = Job(work, rest[: max(1, fitting)], gone)
            (self._short if _size(job.texts) <= SHORT else self._long).put(job)
            results += job.results.result()
            if gone.is_set():
                raise NetworkError("The client has gone.")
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
    """One request's use of a direction, behind the queues. It stands for a `Translator` in documents."""

    translator: Translator
    beams: int
    batcher: Batcher
    language_tags: tuple[str, str]
    gone: threading.Event
    segments: list[Translation] = field(default_factory=list)  # all that `details` has returned

    def with_memory(self, sources: Texts, targets: Texts) -> "QueuedTranslator":
        """Return it with a file's own translations, which serve no other request and stay off the disk."""
        return replace(self, translator=self.translator.with_memory(sources, targets, cache=False))

    def without_memory(self) -> "QueuedTranslator":
        return replace(self, translator=self.translator.without_memory())

    def n_best(self, texts: Texts, n: int, *, align: bool) -> list[list[Translation]]:
        return self.batcher.run(Search(self.translator, n, self.beams, align), texts, self.gone)

    def details(self, texts: Texts) -> list[Translation]:
        found = [best for (best,) in self.n_best(texts, 1, align=False)]
        self.segments.extend(found)
        return found


class Service:
    """The models, each given with its name. The first that has a direction serves it.

    With `one_way`, a translator serves only the direction that it was made for.
    `memory` says that it has a translation memory, which the replies then tell of.
    """

    def __init__(
        self,
        models: Sequence[tuple[str, Translator]],
        *,
        beams: int = DEFAULT_BEAMS,
        one_way: bool = False,
        memory: bool = False,
    ) -> None:
        self._routes: dict[tuple[str, str], tuple[Translator, str, str]] = {}  # with the model's own codes
        for name, translator in models:
            self._add(name, translator, one_way)
        self._beams, self.has_memory = beams, memory
        self._batcher = Batcher(min(allowed_cores(), MAX_BATCHES_AT_ONCE))
        # Requests share a batch only if they get the same translator.
        self._open: Callable[..., Translator] = lru_cache(MAX_OPEN)(self._open_direction)
        self.pairs = list(self._routes)
        self.codes = list(dict.fromkeys(code for pair in self.pairs for code in pair))

    def direction(self, source: str, target: str, gone: threading.Event) -> QueuedTranslator | None:
        """Return the translator between two languages, each in any code or name. None if they are one."""
        own_source = _find(source, (code for code, _ in self.pairs))
        own_target = _find(target, self.targets(own_source))
        if own_source is None or own_target is None:
            own = _find(source, self.codes)
            if own and own == _find(target, self.codes) and not are_different(source, target):
                return None
            raise InputError(
                f"{source}→{target} is not supported; this server has {_directions(self.pairs)}."
            )
        wanted = language_tag(target, own_target) or own_target
        translator = self._open(own_source, own_target, wanted)
        return QueuedTranslator(translator, self._beams, self._batcher, (own_source, wanted), gone)

    def listed(self, tag: str) -> str:
        """Return a tag as LibreTranslate spells it. Weblate asks only for a code that it finds listed so."""
        base, _, subtags = tag.partition("-")
        has_usual_script = len(subtags) == 4 and base != "zh" and implies(base, tag)
        short = base if has_usual_script else tag
        code = CODES.get(short, short)
        return tag if code in self.codes else code

    def targets(self, source: str | None) -> list[str]:
        return [target for own, target in self.pairs if own == source]

    def detect_sources(self, texts: list[str], target: str) -> list[tuple[str, float]]:
        """Return each text's language and its probability. Refuse any but `target` and its sources."""
        own_target = _find(target, (code for _, code in self.pairs))
        if own_target is None:
            raise InputError(
                f"{target} is not supported as a target; this server has {_directions(self.pairs)}."
            )
        sources = [source for source, own in self.pairs if own == own_target]
        likeliest = [detect(text, sources, [own_target])[:CANDIDATES] for text in texts]
        # A name or a single word tells little, so each text leans to the languages of the whole list.
        shares = sum((Counter(dict(own)) for own in likeliest), Counter())
        found = [max(own, key=lambda one: one[1] * shares[one[0]]) for own in likeliest]
        for number, (language, _) in enumerate(found, start=1):
            if language not in (*sources, own_target):
                name = f"Text {number}" if len(texts) > 1 else "The text"
                raise InputError(
                    f"{name} seems to be in {language_name(language)}, which this server does not translate "
                    f"into {language_name(own_target)}; if that is wrong, choose its language as the source."
                )
        return found

    def _add(self, name: str, translator: Translator, one_way: bool) -> None:
        default: list[Any] = [(translator.source_lang, translator.target_lang)]
        pairs = default if one_way else translator.language_pairs or default
        if not all(pairs[0]):
            raise InputError(f"{name} names no languages; give `source_lang` and `target_lang`.")
        routes = {
            (language_tag(source) or source, language_tag(target) or target): (translator, source, target)
            for source, target in pairs
        }
        added = {pair: route for pair, route in routes.items() if pair not in self._routes}
        if not added:
            raise InputError(f"{name} translates only what an earlier `model` does; leave one of them out.")
        self._routes |= added
        logger.info("%s translates %s.", name, _directions(list(added)))

    def _open_direction(self, source: str, target: str, wanted: str) -> Translator:
        """Make the translator for `wanted`: the target, with any region or script that the client named."""
        translator, own_source, own_target = self._routes[source, target]
        is_narrower = wanted != target and not implies(target, wanted)
        return translator.for_languages(own_source, wanted if is_narrower else own_target)


def _find(language: str, codes: Iterable[str]) -> str | None:
    """Return the code that means the language. Among its varieties that is the usual one, as `zh-Hans` is."""
    codes = dict.fromkeys(codes)
    try:
        return find_language(language, codes)
    except InputError:
        return next((code for code in codes if implies(language, code)), None)


def _directions(pairs: list[tuple[str, str]], most: int = 12) -> str:
    more = f" and {len(pairs) - most:,} more" if len(pairs) > most else ""
    return ", ".join(f"{source}→{target}" for source, target in pairs[:most]) + more


def detect(text: str, sources: Sequence[str], targets: Sequence[str]) -> list[tuple[str, float]]:
    """Return every language with the probability that the text is in it, the likeliest first.

    A served one that the identifier does not know goes just ahead of the likeliest that is not served.
    """
    found: Counter[str] = Counter()
    for label, value in _identifier().rank(text[:DETECTION_SAMPLE]):
        found[_base(label)] += value
    wordless = found.pop("zxx")  # numbers and code, which can stand in a text of any language
    bases = {code: _base(code) for code in (*sources, *targets)}
    others = {base: value for base, value in found.items() if base not in bases.values()}
    weights = {
        code: (found[base] + wordless) * (SOURCE_PRIOR if code in sources else TARGET_PRIOR)
        if base in found
        else max(others.values())
        for code, base in bases.items()
    } | others
    total = sum(weights.values())
    return [(code, weight / total) for code, weight in Counter(weights).most_common()]


@cache
def _base(language: str) -> str:
    """Return the bare code by which a served language is matched with the identifier's."""
    base = base_language(language) or language
    return CODES.get(base, base)


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

"""A model that is ready to run: any number of rows of token ids in, hypotheses or numbers out.

Nothing here imports torch or transformers until it is needed, since they take seconds to load and a model
that CTranslate2 has converted before runs without them.
"""

import copy
import logging
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from crossdec.engines import ctranslate2_cache
from crossdec.engines.ctranslate2_engine import CTranslate2Engine, check_options
from crossdec.engines.interface import WIDE_MODEL, Engine, EngineOptions, Heads, Hypothesis, is_name
from crossdec.engines.workers import ProcessLock, Workers
from crossdec.errors import CrossDecError, InputError
from crossdec.storage.starter import resolve_starter
from crossdec.system.cores import allowed_cores

if TYPE_CHECKING:
    from crossdec.configuration import CrossDecConfig
    from crossdec.direction import Direction
    from crossdec.engines.opening import Opened
    from crossdec.engines.torch_engine import TorchEngine

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Rows = list[list[int]]

SEARCH_TOKENS = {"torch": 8192, "ctranslate2": 2048}  # in a batch: source tokens times beams
FORWARD_TOKENS = 2048  # in a batch whose targets are given
SCORE_LOGITS = 2**24  # in a batch: target tokens times the vocabulary
MAX_TORCH_WORKERS = 4  # they take turns holding the GIL

_LOADING = ProcessLock()  # transformers changes global state while it imports and loads
_FIRST_PROCESS = os.getpid()


class LoadedModel:
    """Threads may share one, a forked child may go on using it, and it can be pickled.

    `model` is a starter's name, a folder, a Hub name, a loaded model with its `tokenizer`, or a list of those
    for an ensemble. The other arguments are the fields of `EngineOptions`.
    """

    config: "CrossDecConfig"  # its fields only, as plain attributes
    tokenizer: Any  # transformers' tokenizer, or the stand-in of light_tokenizer.py
    engine: Engine
    engine_name: str
    _sources: list[Any]  # names or loaded models
    _heads: Heads | None
    _torch_twin: "LoadedModel | None"

    def __init__(self, model: Any = None, *, tokenizer: Any = None, **options: Any) -> None:
        for name in ("device", "dtype"):
            if options.get(name) is not None:
                options[name] = str(options[name]).removeprefix("torch.")
        self.options = EngineOptions(**options)
        given = list(model) if isinstance(model, list | tuple) else [model]
        if not given:
            raise InputError("`model` is an empty list; name at least one model.")
        self._sources = [resolve_starter(each) if each is None or is_name(each) else each for each in given]
        if tokenizer is not None and all(map(is_name, self._sources)):
            raise InputError("`tokenizer` goes with a loaded model, and a folder has its own; leave it out.")
        self._given_tokenizer = tokenizer
        _load(self._copy_loaded_models)
        _load(self._open)
        # A later chdir must not change what a pickled copy opens.
        self._sources = [Path(s).absolute() if is_name(s) and Path(s).is_dir() else s for s in self._sources]
        self._stamps = self._file_stamps()

    def search(
        self,
        sources: Rows,
        max_lengths: list[int],
        direction: "Direction",
        *,
        beams: int,
        n_best: int = 1,
        **settings: Any,  # no_repeat_ngram_size, suppress_tokens, length_penalty or min_new_tokens
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none longer than its max length."""
        budget = self._search_tokens // beams
        if self.engine_name == "ctranslate2":  # it holds no GIL, so a short call is worth sharing out too
            budget = min(
                budget, max(budget // 8, math.ceil(1.25 * sum(map(len, sources)) / self._workers.count))
            )
        return self._in_batches(
            lambda ids, limits: self.engine.search(ids, limits, direction, beams, n_best, **settings),
            (sources, max_lengths),
            [len(ids) for ids in sources],
            budget,
        )

    def sample(
        self, sources: Rows, max_lengths: list[int], direction: "Direction", *, count: int, seed: int = 0
    ) -> list[list[Hypothesis]]:
        """`count` independent samples for each source. The same call gives the same samples."""
        model, engine = self._in_torch()
        return model._in_batches(
            lambda ids, limits: engine.sample(ids, limits, direction, count, seed),
            (sources, max_lengths),
            [len(ids) for ids in sources],
            model._search_tokens // count,
        )

    def score(self, sources: Rows, labels: Rows, direction: "Direction") -> list[float]:
        """The log-probability of labels from `Direction.encode_targets`; NaN for a pair that is too long."""
        lengths = [max(map(len, pair)) for pair in zip(sources, labels, strict=True)]
        rows = [row for row, length in enumerate(lengths) if length <= self.config.max_position_embeddings]
        found = self._in_batches(
            lambda ids, labels: self.engine.score(ids, labels, direction),
            ([sources[row] for row in rows], [labels[row] for row in rows]),
            [lengths[row] for row in rows],
            min(FORWARD_TOKENS, SCORE_LOGITS // self.config.target_vocab_size),
        )
        scores = dict(zip(rows, found, strict=True))
        return [scores.get(row, math.nan) for row in range(len(lengths))]

    def attention(self, sources: Rows, targets: Rows, direction: "Direction") -> list[np.ndarray]:
        """The mean cross-attention of the alignment heads, (len(target) + 1, len(source)) for each pair.

        Row i is the step that writes target[i]. A step past the model's last position is a row of zeros.
        """
        heads = self.alignment_heads
        return self._attend(
            partial(self.engine.attention, direction=direction, heads=heads), sources, targets
        )

    def attention_of_all_heads(
        self, sources: Rows, targets: Rows, direction: "Direction"
    ) -> list[np.ndarray]:
        """As `attention`, but (layers, heads, len(target) + 1, len(source))."""
        model, engine = self._in_torch()
        return model._attend(partial(engine.cross_attention, direction=direction), sources, targets)

    @property
    def alignment_heads(self) -> Heads:
        if self._heads is None:
            config, choose = self.config, self.options.choose_heads
            usual = [[max(0, config.decoder_layers - 2), h] for h in range(config.decoder_attention_heads)]
            heads = config.alignment_heads or (choose and choose(self)) or usual
            self._heads = [[int(layer), int(head)] for layer, head in heads]
        return self._heads

    def __getstate__(self) -> dict[str, Any]:
        """The arguments. The files' stamps are there for `datasets`, whose cache hashes the pickle."""
        return {name: vars(self)[name] for name in ("options", "_sources", "_given_tokenizer", "_stamps")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _load(self._open)
        if self._stamps != self._file_stamps():
            logger.warning("The model's files have changed since it was pickled; using them as they are now.")

    def _in_batches(
        self,
        run: Callable[..., list[Result]],
        columns: tuple[list[Any], ...],
        lengths: list[int],
        budget: int,
    ) -> list[Result]:
        return self._workers.run(
            lambda rows: run(*([column[row] for row in rows] for column in columns)), lengths, budget
        )

    def _attend(self, run: Callable[..., list[np.ndarray]], sources: Rows, targets: Rows) -> list[np.ndarray]:
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        found = self._in_batches(run, (sources, targets), lengths, FORWARD_TOKENS)
        return [
            np.pad(weights, [(0, 0)] * (weights.ndim - 2) + [(0, len(ids) + 1 - weights.shape[-2]), (0, 0)])
            for weights, ids in zip(found, targets, strict=True)
        ]

    def _in_torch(self) -> tuple["LoadedModel", "TorchEngine"]:
        """CTranslate2 cannot seed its sampler or show every head, so those calls load the model in torch."""
        if self.engine_name == "torch":
            return self, self.engine  # type: ignore[return-value]

        def load() -> "LoadedModel":
            if self._torch_twin is None:
                twin = object.__new__(LoadedModel)
                vars(twin).update(
                    self.__getstate__(), options=replace(self.options, engine="torch", int8=False)
                )
                twin._open()
                self._torch_twin = twin
            return self._torch_twin

        return (self._torch_twin or _load(load))._in_torch()

    def _copy_loaded_models(self) -> None:
        if not all(map(is_name, self._sources)):
            from crossdec.engines.opening import own_copy

            tokenizer, options = self._given_tokenizer, self.options
            self._sources = [s if is_name(s) else own_copy(s, tokenizer, options) for s in self._sources]
            self._given_tokenizer = copy.deepcopy(tokenizer)

    def _file_stamps(self) -> list[Any]:
        return [ctranslate2_cache.file_stamps(source) for source in self._sources if is_name(source)]

    def _open(self) -> None:
        self._heads = self._torch_twin = None
        self._cores = self.options.threads or allowed_cores()
        if self.options.engine != "torch":
            try:
                return self._open_ctranslate2()
            except CrossDecError as error:
                if self.options.engine == "ctranslate2" or self.options.int8:
                    raise
                logger.debug("Using the torch engine. %s", error)

        from crossdec.engines.opening import open_models

        self._open_torch(open_models(self._sources, self._given_tokenizer, self.options))

    def _open_torch(self, opened: "Opened") -> None:
        from crossdec.engines.torch_engine import TorchEngine

        engine = TorchEngine(
            *opened.models, beam_threshold=self.options.beam_threshold, shortlist=opened.shortlist
        )
        self.config, self.tokenizer = opened.config, opened.tokenizer  # type: ignore[assignment]
        self._use("torch", engine, min(self._cores, MAX_TORCH_WORKERS) if engine.device.type == "cpu" else 1)

    def _open_ctranslate2(self) -> None:
        check_options(self.options, len(self._sources))
        (source,) = self._sources
        copied = ctranslate2_cache.find(source, self.options) if is_name(source) else None
        if copied is None:
            from crossdec.engines.ctranslate2_export import cached_conversion
            from crossdec.engines.opening import open_models

            def heads() -> Heads:
                self._open_torch(opened)
                return self.alignment_heads

            stamps = ctranslate2_cache.file_stamps(source) if is_name(source) else None
            opened = open_models(self._sources, self._given_tokenizer, self.options)
            copied = cached_conversion(source, stamps, opened, self.options, heads)
        device = self.options.device if is_name(source) else str(source.device)
        engine = CTranslate2Engine(copied, device, self._cores)
        self.config, self._heads = copied.config, copied.alignment_heads  # type: ignore[assignment]
        tokenizer = copied.tokenizer() if is_name(source) else self._given_tokenizer
        self.tokenizer = _read_tokenizer(source) if tokenizer is None else tokenizer
        self._use("ctranslate2", engine, engine.workers)

    def _use(self, name: str, engine: Engine, workers: int) -> None:
        self.engine_name, self.engine = name, engine
        is_wide = self.config.d_model >= WIDE_MODEL
        self._workers = Workers(workers, self._cores, lend=is_wide, use_threads=engine.use_threads)
        self._search_tokens = SEARCH_TOKENS[name]
        if self.options.shortlist and name == "ctranslate2":
            self._search_tokens //= 2  # fewer sentences call for fewer tokens


def _load(load: Callable[[], Result]) -> Result:
    with _LOADING:
        if os.getpid() == _FIRST_PROCESS:
            return load()
        # In the thread that forked, OpenMP would wait for helper threads that stayed in the parent.
        with ThreadPoolExecutor(1) as fresh:
            return fresh.submit(load).result()


def _read_tokenizer(name: Any) -> Any:
    from crossdec.storage.reading import read_tokenizer

    return read_tokenizer(name)

"""A model that is ready to run: any number of rows of token ids in, hypotheses or numbers out."""

import logging
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from crossdec.direction import Direction
from crossdec.engines import SEARCH_TOKENS, EngineOptions, Heads, Hypothesis, Opened, Rows
from crossdec.engines.opening import Opener
from crossdec.engines.workers import ProcessLock, Workers
from crossdec.errors import InputError

if TYPE_CHECKING:
    from crossdec.engines.datastore import Datastore

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

FORWARD_TOKENS = 2048  # in a CPU's batch whose targets are given
SCORE_LOGITS = 2**24  # in a CPU's batch: target tokens times the vocabulary
FILES_CHANGED = "The model's files have changed since it was %s; using them as they are now."

_LOADING = ProcessLock()  # transformers changes global state while it imports and loads
_FIRST_PROCESS = os.getpid()


class LoadedModel:
    """Runs rows through an engine in batches. Threads and forked children may share it, and it pickles.

    `model` is a starter's name, a folder, a Hub name, a loaded model with its `tokenizer`, or a list of those
    for an ensemble. `choose_heads(loaded_model)` returns the alignment heads, if the config names none.
    The other arguments are the fields of `EngineOptions`.
    """

    config: Any  # the fields of its CrossDecConfig, as plain attributes
    _heads: Heads | None

    def __init__(
        self, model: Any = None, *, tokenizer: Any = None, choose_heads: Any = None, **options: Any
    ) -> None:
        self._open(_load(lambda: Opener(model, tokenizer, choose_heads, EngineOptions(**options))))

    def search(
        self,
        sources: Rows,
        limits: list[int],
        direction: Direction,
        *,
        beams: int,
        n_best: int = 1,
        **settings: Any,  # generation settings that replace the saved ones; suppress_tokens add to them
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none with more ids than its limit."""
        budget = SEARCH_TOKENS[self.engine_name] // beams
        job = partial(self.engine.search, direction=direction, beams=beams, n_best=n_best, **settings)
        lengths = list(map(len, sources))
        kinds = list(map(self._covered.issuperset, sources))  # a shortlist serves a whole batch or none of it
        return self._workers.run(job, sources, limits, lengths=lengths, max_tokens=budget, kinds=kinds)

    def datastore(self, direction: Direction, probes: Rows) -> "Datastore":
        """What searches with examples, in torch whichever the engine."""
        from crossdec.engines.datastore import Datastore

        opened = self.in_torch()
        return Datastore(opened.engine, opened.workers, direction, probes)

    def score(self, sources: Rows, labels: Rows, direction: Direction) -> list[float]:
        """The log-probability of each row of labels, without its tag; NaN for a pair that is too long."""
        lengths = [max(map(len, pair)) for pair in zip(sources, labels, strict=True)]
        rows = [row for row, length in enumerate(lengths) if length <= self.config.max_position_embeddings]
        found = self._workers.run(
            partial(self.engine.score, direction=direction),
            [sources[row] for row in rows],
            [labels[row] for row in rows],
            lengths=[lengths[row] for row in rows],
            max_tokens=min(FORWARD_TOKENS, SCORE_LOGITS // self.config.target_vocab_size),
        )
        scores = dict(zip(rows, found, strict=True))
        return [scores.get(row, math.nan) for row in range(len(lengths))]

    def attention(self, sources: Rows, targets: Rows, direction: Direction) -> list[np.ndarray]:
        """The mean cross-attention of the alignment heads, (len(target) + 1, len(source)) for each pair.

        Row i is the step that writes target[i]. A step past the model's last position is a row of zeros.
        """
        job = partial(self.engine.attention, direction=direction, heads=self.alignment_heads)
        return _attend(self._workers, job, sources, targets)

    def attention_of_all_heads(self, sources: Rows, targets: Rows, direction: Direction) -> list[np.ndarray]:
        """As `attention`, but (layers, heads, len(target) + 1, len(source))."""
        opened = self.in_torch()
        job = partial(opened.engine.cross_attention, direction=direction)
        return _attend(opened.workers, job, sources, targets)

    @property
    def parallel_batches(self) -> int:
        """How many batches run at once."""
        return self._workers.count

    @property
    def alignment_heads(self) -> Heads:
        """The heads that the config names, or that `choose_heads` finds, or else the last layer but one's."""
        if self._heads is None:
            config, choose = self.config, self._opener.choose_heads
            usual = [[max(0, config.decoder_layers - 2), h] for h in range(config.decoder_attention_heads)]
            heads = config.alignment_heads or (choose and choose(self)) or usual
            self._heads = [[int(layer), int(head)] for layer, head in heads]
        return self._heads

    def __getstate__(self) -> tuple[Opener, list[Any]]:
        """How to open it again. The files' stamps are there for `datasets`, whose cache hashes the pickle."""
        return self._opener, self._stamps

    def __setstate__(self, state: tuple[Opener, list[Any]]) -> None:
        opener, stamps = state
        self._open(opener)
        if self._stamps != stamps:
            logger.warning(FILES_CHANGED, "pickled")

    def _open(self, opener: Opener) -> None:
        def heads_of(in_torch: Opened) -> Heads:
            self._use(in_torch)
            return self.alignment_heads

        self._opener = opener
        self._use(_load(lambda: opener.open(heads_of)))
        self._stamps = opener.file_stamps()

    def _use(self, opened: Opened) -> None:
        self.engine, self.engine_name = opened.engine, opened.engine_name
        self.config, self.tokenizer = opened.config, opened.tokenizer
        self._workers, self._heads = opened.workers, opened.alignment_heads
        self._covered, settings = opened.engine.covered, opened.engine.settings
        saved = settings if isinstance(settings, dict) else vars(settings)
        self.length_penalty: float = saved["length_penalty"]
        self.no_repeat_ngram_size: int = saved.get("no_repeat_ngram_size") or 0
        self._torch = opened if opened.engine_name == "torch" else None

    def in_torch(self) -> Opened:
        """The model in torch, opened if need be: CTranslate2 shows neither its states nor every head."""

        def open_once() -> Opened:
            if self._torch is None:
                opened = self._opener.open_in_torch()
                if self._opener.file_stamps() != self._stamps:
                    if opened.tokenizer.get_vocab() != self.tokenizer.get_vocab():
                        raise InputError("Another model has replaced this one in its folder; open it again.")
                    logger.warning(FILES_CHANGED, "opened")
                self._torch = opened
            return self._torch

        return self._torch or _load(open_once)


def _attend(
    workers: Workers, job: Callable[..., list[np.ndarray]], sources: Rows, targets: Rows
) -> list[np.ndarray]:
    """Each pair's attention, with zeros for the steps that the model has no positions for."""
    lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
    found = workers.run(job, sources, targets, lengths=lengths, max_tokens=FORWARD_TOKENS)
    return [
        np.pad(weights, [(0, 0)] * (weights.ndim - 2) + [(0, len(ids) + 1 - weights.shape[-2]), (0, 0)])
        for weights, ids in zip(found, targets, strict=True)
    ]


def _load(load: Callable[[], Result]) -> Result:
    """Call a function that may load a model: one at a time, and safely in a forked child."""
    with _LOADING:
        if os.getpid() == _FIRST_PROCESS:
            return load()
        # In the thread that forked, OpenMP would wait for helper threads that stayed in the parent.
        with ThreadPoolExecutor(1) as fresh:
            return fresh.submit(load).result()

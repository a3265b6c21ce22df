"""What a loaded model needs of an engine: one batch of ids in, ids or numbers out."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from crossdec.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from crossdec.direction import Direction

ENGINES = ("torch", "ctranslate2", "auto")
DEFAULT_BEAM_THRESHOLD = 1.5  # kept BLEU on the validation set of Multi30k
MAX_THREADS = 1024
WIDE_MODEL = 384  # a narrower one gains little from threads in a batch, and on a busy machine loses much

Heads = list[list[int]]  # [layer, head] of the decoder's cross-attention, counted from 0


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # the text's tokens: no start token, language tag or <eos>
    score: float  # log-probability over length**length_penalty, as in transformers' beam search


@dataclass(frozen=True)
class EngineOptions:
    """How a model is to be run. `Translator` describes each field."""

    engine: str = "torch"
    int8: bool = False
    beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD
    shortlist: bool = False
    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    choose_heads: Callable[[Any], Heads] | None = None  # for a model whose config names no alignment heads

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(f"`engine` must be auto, torch or ctranslate2, not {self.engine!r}.")
        threshold, threads = self.beam_threshold, self.threads
        if threshold is not None and not (type(threshold) is not bool and _is_at_least(threshold, 0)):
            raise InputError(
                f"`beam_threshold` must be a number of at least 0, or None for no pruning, not {threshold!r}."
            )
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise InputError(
                f"`threads` must be a whole number of at least 1 and at most {MAX_THREADS}, not {threads!r}."
            )
        if self.int8 and self.engine == "torch":
            raise InputError("`int8` belongs to the ctranslate2 engine; add `engine=ctranslate2`.")


class Engine(Protocol):
    """Several threads may call an engine at once."""

    def use_threads(self, count: int) -> None:
        """Let the calling thread's next batches use this many cores."""
        ...

    def search(
        self,
        sources: list[list[int]],
        max_lengths: list[int],
        direction: "Direction",
        beams: int,
        n_best: int,
        **settings: Any,  # they replace the model's generation settings for this call
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none with more ids than its own max length."""
        ...

    def score(self, sources: list[list[int]], labels: list[list[int]], direction: "Direction") -> list[float]:
        """The log-probability of each row of labels. A language tag is given, so it does not count."""
        ...

    def attention(
        self, sources: list[list[int]], targets: list[list[int]], direction: "Direction", heads: Heads
    ) -> "list[np.ndarray]":
        """The mean cross-attention of these heads, (tgt_len + 1, src_len), as far as the positions reach."""
        ...


def led_by(best: Hypothesis, others: list[Hypothesis], n_best: int) -> list[Hypothesis]:
    """An n-best list from two searches, whose first entry is the one that a search for one returns."""
    return [best, *(each for each in others if each.ids != best.ids and each.score <= best.score)][:n_best]


def is_name(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _is_at_least(value: Any, least: int) -> bool:
    try:
        return bool(value >= least)
    except TypeError:
        return False

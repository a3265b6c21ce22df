"""Running a model: token ids in, hypotheses out.

An engine has `search`, `score` and `attention`, each for one batch, and several threads may call it at once.
`opening` chooses an engine for a model, and `loaded_model` runs any number of rows through it.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from crossdec.engines.workers import Workers
from crossdec.errors import InputError
from crossdec.system.options import Choice, HardwareOptions, Number, OptionSet, OrOff, option, switch

Rows = list[list[int]]  # token ids
Heads = list[list[int]]  # [layer, head] of the decoder's cross-attention, counted from 0

SEARCH_TOKENS = {"torch": 8192, "ctranslate2": 4096}  # in a CPU's batch: source tokens times beams
DEFAULT_BEAM_THRESHOLD = 1.5  # kept BLEU on the validation set of Multi30k


@dataclass(frozen=True, kw_only=True)
class PruningOption(OptionSet):
    """How far behind the best a beam may fall."""

    beam_threshold: float | None = option(
        DEFAULT_BEAM_THRESHOLD,
        OrOff(Number(0)),
        "drop beams this far behind the best in log-probability; `off` keeps them all",
    )


@dataclass(frozen=True, kw_only=True)
class EngineOptions(PruningOption, HardwareOptions):
    """Which engine runs a model, on what, and with which shortcuts. Each is a keyword and a flag."""

    engine: str = option(
        "auto", Choice("torch", "ctranslate2", "auto"), "what runs the model; auto is the fastest that can"
    )
    int8: bool = option(False, switch, "faster, and a little worse: 8-bit weights, in CTranslate2")
    shortlist: bool = option(False, switch, "faster: score only the target language's tokens, and names")
    is_short_job: bool = False  # whether the time to start matters most; the commands decide that themselves

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.int8 and self.engine == "torch":
            raise InputError("`int8` belongs to the ctranslate2 engine; choose `engine=ctranslate2`.")


@dataclass(frozen=True)
class Hypothesis:
    """One translation of a source."""

    ids: list[int]  # the text's tokens: no start token, language tag or <eos>
    score: float  # log-probability over length**length_penalty, as in transformers' beam search


class Example(NamedTuple):
    """A translated sentence that a source is decoded with."""

    source: tuple[int, ...]
    labels: tuple[int, ...]  # all that the decoder writes, down to <eos>
    may_be_kept: bool = True  # whether what the model makes of it may go into the cache


class Guide(NamedTuple):
    """The examples of one source."""

    examples: tuple[Example, ...] = ()
    doubt: int = 0  # by how many degrees they count for less, since they cannot show all of its translation


@dataclass(frozen=True)
class Opened:
    """A model in one engine, with the threads that run its batches."""

    engine_name: str
    engine: Any  # a TorchEngine or a CTranslate2Engine
    workers: Workers
    config: SimpleNamespace  # the fields of its CrossDecConfig
    tokenizer: Any  # transformers' tokenizer, or the stand-in of light_tokenizer.py
    alignment_heads: Heads | None = None  # if the engine has fixed them


def led_by(best: Hypothesis, others: list[Hypothesis], n_best: int) -> list[Hypothesis]:
    """An n-best list from two searches, whose first entry is the one that a search for one returns."""
    return [best, *(each for each in others if each.ids != best.ids and each.score <= best.score)][:n_best]

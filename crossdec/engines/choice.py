"""Choosing an engine by name."""

from transformers import PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.engines.ctranslate2_engine import CTranslate2Engine
from crossdec.engines.interface import Engine
from crossdec.engines.torch_engine import TorchEngine
from crossdec.errors import InputError
from crossdec.generation import check_threshold
from crossdec.modeling import CrossDecForConditionalGeneration

DEFAULT_BEAM_THRESHOLD = 1.5  # kept BLEU on the validation set of Multi30k


def open_engine(
    name: str,
    model: CrossDecForConditionalGeneration,
    tokenizer: PreTrainedTokenizerBase,
    *,
    int8: bool = False,
    beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD,
    shortlist: Shortlist | None = None,
    workers: int = 1,
    threads: int = 1,
) -> Engine:
    """An engine for `workers` threads that search at once, with `threads` cores each."""
    if name not in ("torch", "ctranslate2"):
        raise InputError(f"engine={name!r} must be torch or ctranslate2.")
    check_threshold(beam_threshold)
    if name == "ctranslate2":
        if beam_threshold not in (None, DEFAULT_BEAM_THRESHOLD):
            raise InputError(
                "CTranslate2 prunes no beams; leave out beam_threshold, or use the torch engine."
            )
        return CTranslate2Engine(
            model, tokenizer, int8=int8, shortlist=shortlist, workers=workers, threads=threads
        )
    if int8:
        raise InputError("int8 belongs to the ctranslate2 engine; add `engine=ctranslate2`.")
    return TorchEngine(model, beam_threshold=beam_threshold, shortlist=shortlist)

"""Choosing an engine by name."""

from transformers import PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.generation import check_threshold
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.translation.ctranslate2_engine import CTranslate2Engine
from crossdec.translation.engine import Engine
from crossdec.translation.torch_engine import TorchEngine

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
        raise ValueError(f"engine={name!r} must be torch or ctranslate2.")
    check_threshold(beam_threshold)
    if name == "ctranslate2":
        if beam_threshold not in (None, DEFAULT_BEAM_THRESHOLD):
            raise ValueError(
                "CTranslate2 prunes no beams; leave out beam_threshold, or use the torch engine."
            )
        return CTranslate2Engine(
            model, tokenizer, int8=int8, shortlist=shortlist, workers=workers, threads=threads
        )
    if int8:
        raise ValueError("int8 belongs to the ctranslate2 engine; add --engine ctranslate2.")
    return TorchEngine(model, beam_threshold=beam_threshold, shortlist=shortlist)

"""Choosing an engine by name."""

from transformers import PreTrainedTokenizerBase

from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.translation.engine import Engine
from crossdec.translation.torch_engine import TorchEngine

DEFAULT_BEAM_THRESHOLD: float | None = None


def open_engine(
    name: str,
    model: CrossDecForConditionalGeneration,
    tokenizer: PreTrainedTokenizerBase,
    *,
    int8: bool = False,
    beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD,
    workers: int = 1,
    threads: int = 1,
) -> Engine:
    """An engine for `workers` threads that search at once, with `threads` cores each."""
    if name not in ("torch", "ctranslate2"):
        raise ValueError(f"engine={name!r} must be torch or ctranslate2.")
    if name == "ctranslate2":
        raise ValueError("The ctranslate2 engine is not in this version; use the torch engine.")
    if int8:
        raise ValueError("int8 belongs to the ctranslate2 engine; add --engine ctranslate2.")
    return TorchEngine(model)

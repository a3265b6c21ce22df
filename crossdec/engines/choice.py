"""Choosing an engine by name."""

from transformers import PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.engines.ctranslate2_engine import CTranslate2Engine, check_options
from crossdec.engines.ctranslate2_export import cached_conversion
from crossdec.engines.interface import DEFAULT_BEAM_THRESHOLD, Engine, EngineOptions
from crossdec.engines.opening import Opened, plain_config
from crossdec.engines.torch_engine import TorchEngine
from crossdec.modeling import CrossDecForConditionalGeneration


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
    options = EngineOptions(name, int8, beam_threshold, shortlist is not None)
    if name == "torch":
        return TorchEngine(model, beam_threshold=beam_threshold, shortlist=shortlist)
    check_options(options, 1)
    opened = Opened([model], tokenizer, plain_config(model), shortlist)
    return CTranslate2Engine(
        cached_conversion(model, None, opened, options, list), str(model.device), workers
    )

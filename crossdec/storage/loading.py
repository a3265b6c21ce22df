"""Loading a model with its tokenizer, from a folder or the Hub."""

import logging

import torch
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.tokenizer import limit_length
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import conversion, folder, reading
from crossdec.storage.folder import read_shortlist as load_shortlist  # noqa: F401
from crossdec.system.devices import choose_device, choose_dtype

logger = logging.getLogger(__name__)


def load_model(
    name: folder.Name | None,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> tuple[CrossDecForConditionalGeneration, PreTrainedTokenizerBase]:
    """A model of another family is converted on the way. No code in the folder is run."""
    name, target, number_format = folder.resolve(name), choose_device(device), choose_dtype(dtype)
    config = folder.read_config(name)
    if config["model_type"] == CrossDecConfig.model_type:
        model = reading.read_model(CrossDecForConditionalGeneration, name, number_format)
        tokenizer = reading.read_tokenizer(name)
    else:
        conversion.check_family(config)
        tokenizer = reading.read_tokenizer(name)
        model = conversion.convert_saved(name, tokenizer, number_format).to(number_format)
    if number_format == torch.float16 and model.config.original_model_type:
        logger.warning(
            "T5's activations can overflow float16, which garbles its output; use `dtype=bfloat16`."
        )
    limit_length(tokenizer, model.config.max_position_embeddings)
    return model.to(target), tokenizer

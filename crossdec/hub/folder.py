"""Loading a model with its tokenizer, from a folder or the Hub."""

import os

import torch
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from crossdec.hub import registry  # noqa: F401
from crossdec.hub.hardware import choose_device, choose_dtype
from crossdec.modeling import CrossDecForConditionalGeneration


def load_model(
    name: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> tuple[CrossDecForConditionalGeneration, PreTrainedTokenizerBase]:
    target = choose_device(device)
    model = CrossDecForConditionalGeneration.from_pretrained(name, dtype=choose_dtype(dtype))
    return model.to(target), load_tokenizer(name)


def load_tokenizer(name: str | os.PathLike[str]) -> PreTrainedTokenizerBase:
    return AutoTokenizer.from_pretrained(name, trust_remote_code=False)

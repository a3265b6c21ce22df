"""Loading a model with its tokenizer, from a folder or the Hub."""

import torch
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data import shortlist
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import reading
from crossdec.system.devices import choose_device, choose_dtype


def load_model(
    name: reading.Name,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> tuple[CrossDecForConditionalGeneration, PreTrainedTokenizerBase]:
    """A model of another family is converted on the way. No code in the folder is run."""
    target, number_format = choose_device(device), choose_dtype(dtype)
    config = reading.read_config(name)
    if config["model_type"] == CrossDecConfig.model_type:
        model = reading.read_model(CrossDecForConditionalGeneration, name, number_format)
        return model.to(target), reading.read_tokenizer(name)

    from crossdec.storage import conversion  # it loads the tables of languages, which take time

    conversion.check_family(config)
    tokenizer = reading.read_tokenizer(name)
    return conversion.convert(name, tokenizer=tokenizer).to(target, number_format), tokenizer


def load_shortlist(name: reading.Name, config: CrossDecConfig) -> shortlist.Shortlist | None:
    file = reading.find_file(name, shortlist.FILE)
    with reading.reading(name, shortlist.FILE):
        return None if file is None else shortlist.Shortlist.load(file, config.vocab_size)

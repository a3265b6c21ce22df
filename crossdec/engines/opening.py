"""From names and loaded models to torch models of our own, with their tokenizer and shortlist."""

import copy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.engines.interface import EngineOptions, is_name
from crossdec.errors import InputError, InputTypeError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.loading import load_model, load_shortlist
from crossdec.system.devices import choose_device, choose_dtype

# The members of an ensemble read the same ids, so they must agree on these.
SHARED_FIELDS = (
    "vocab_size",
    "target_vocab_size",
    "eos_token_id",
    "decoder_start_token_id",
    "task",
    "language_token_ids",
    "language_tag_position",
    "source_prefixes",
)


@dataclass(frozen=True)
class Opened:
    models: list[CrossDecForConditionalGeneration]  # more than one is an ensemble
    tokenizer: PreTrainedTokenizerBase
    config: SimpleNamespace
    shortlist: Shortlist | None


def open_models(sources: list[Any], tokenizer: Any, options: EngineOptions) -> Opened:
    """Each source is a name, or a model that `own_copy` returned."""
    loaded = [
        load_model(source, device=options.device, dtype=options.dtype)
        if is_name(source)
        else (source, tokenizer)
        for source in sources
    ]
    models, tokenizers = [model for model, _ in loaded], [each for _, each in loaded]
    config = plain_config(models[0])
    for number, (model, other) in enumerate(loaded[1:], start=2):
        _join(config, plain_config(model), number)
        if other.get_vocab() != tokenizers[0].get_vocab():
            raise InputError(
                f"Model {number} has another vocabulary than the first; an ensemble's models must share one. "
                "Train them with the same `tokenizer`."
            )
        if model.device != models[0].device:
            raise InputError("The ensemble's models are on different devices; name one with `device`.")
    return Opened(models, tokenizers[0], config, _shortlist(sources[0], models[0], options))


def own_copy(model: Any, tokenizer: Any, options: EngineOptions) -> CrossDecForConditionalGeneration:
    """A copy in evaluation mode, so that the caller's model keeps its mode and device, and may train on."""
    if hasattr(model, "get_base_model") and not model.active_peft_config.is_prompt_learning:
        model = model.get_base_model()  # peft has put the adapter's layers into it
    if not isinstance(model, PreTrainedModel) or not model.config.is_encoder_decoder:
        raise InputTypeError(
            f"`model` is a {type(model).__name__}; give a folder, a Hub name, a loaded encoder-decoder "
            "model, or a list of them."
        )
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise InputTypeError("A loaded model needs its tokenizer; give it as `tokenizer`.")
    device = None if options.device is None else choose_device(options.device)
    dtype = None if options.dtype is None else choose_dtype(options.dtype)
    if isinstance(model, CrossDecForConditionalGeneration):
        own = copy.deepcopy(model)
    else:
        from crossdec.storage.conversion import convert  # it loads the tables of languages, which take time

        own = copy.deepcopy(convert(model, tokenizer=tokenizer))
        device, dtype = device or model.device, dtype or model.dtype
    if device or dtype:
        torch.nn.Module.to(own, device=device, dtype=dtype)
    return own.eval()


def plain_config(model: CrossDecForConditionalGeneration) -> SimpleNamespace:
    """The config's fields as plain attributes, which can be stored and read without transformers."""
    config = model.config
    fields = {
        name: value
        for name, value in vars(config).items()
        if name[0] != "_" and name != "id2label" and isinstance(value, str | float | int | list | dict | None)
    }
    fields |= {"name_or_path": config.name_or_path, "target_vocab_size": config.target_vocab_size}
    return SimpleNamespace(**copy.deepcopy(fields))


def _join(config: SimpleNamespace, other: SimpleNamespace, number: int) -> None:
    """Narrow `config` to what the other member of the ensemble can do too."""
    for name in SHARED_FIELDS:
        if getattr(config, name) != getattr(other, name):
            raise InputError(
                f"Model {number} differs from the first in {name}; an ensemble's models must share one "
                "vocabulary. Train them with the same `tokenizer` and languages."
            )
    if config.language_pairs and other.language_pairs:
        config.language_pairs = [pair for pair in config.language_pairs if pair in other.language_pairs]
        if not config.language_pairs:
            raise InputError(f"Model {number} has no language pair in common with the others; leave it out.")
    config.language_pairs = config.language_pairs or other.language_pairs
    config.max_position_embeddings = min(config.max_position_embeddings, other.max_position_embeddings)
    if config.placeholder_token_ids != other.placeholder_token_ids:
        config.placeholder_token_ids = []


def _shortlist(
    source: Any, model: CrossDecForConditionalGeneration, options: EngineOptions
) -> Shortlist | None:
    if not options.shortlist:
        return None
    if not is_name(source):
        raise InputError(
            "A shortlist is kept in a model's folder; name the folder, or leave out `shortlist`."
        )
    if (found := load_shortlist(source, model.config)) is None:
        raise InputError(
            f"{source} has no shortlist; learn one with `crossdec convert --shortlist CORPUS`, "
            "or leave out `shortlist`."
        )
    return found

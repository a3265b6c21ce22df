"""Turning a model of another family into a crossdec model that computes the same function."""

import copy
import logging
import os
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction
from crossdec.errors import InputError, InputTypeError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import bart_layout, folder, reading, t5_layout
from crossdec.storage.families import (
    DECODER_TABLE,
    ENCODER_TABLE,
    HEAD,
    SHARED_TABLE,
    Family,
    T5Family,
    find_family,
)
from crossdec.storage.language_tags import language_fields

logger = logging.getLogger(__name__)


def convert(
    model_or_name: PreTrainedModel | str | os.PathLike[str],
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> CrossDecForConditionalGeneration:
    """A Marian, BART, mBART, M2M100/NLLB, Pegasus or T5-family model as a crossdec model, in evaluation mode.

    It goes on using the original's tokenizer. The language codes are read from `tokenizer`, which for a
    folder or a Hub name is the one saved there. `source_lang` and `target_lang` fix one direction.
    A loaded model is copied and left as it was.
    """
    if isinstance(model_or_name, str | os.PathLike):
        check_family(folder.read_config(model_or_name))
        if tokenizer is None and folder.has_tokenizer(model_or_name):
            tokenizer = reading.read_tokenizer(model_or_name)
        return convert_saved(model_or_name, tokenizer, torch.float32, source_lang, target_lang)
    if not isinstance(model_or_name, PreTrainedModel):
        raise InputTypeError(
            f"convert takes a model, a folder or a Hub name, not a {type(model_or_name).__name__}; "
            "an adapter must be merged first."
        )
    original, family = model_or_name, check_family(model_or_name.config.to_dict())
    if not isinstance(original, family.model_class):
        raise InputError(f"A {type(original).__name__} cannot be converted; load a {family.class_name}.")
    if tokenizer is None and os.path.isdir(saved := original.name_or_path):  # noqa: PTH112 (Path("") is ".")
        tokenizer = reading.read_tokenizer(saved) if folder.has_tokenizer(saved) else None
    weights = {key: value.clone() for key, value in original.state_dict().items()}
    return rebuild(original, weights, tokenizer, source_lang, target_lang)


def convert_saved(
    name: folder.Name,
    tokenizer: PreTrainedTokenizerBase | None,
    dtype: torch.dtype,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> CrossDecForConditionalGeneration:
    config = folder.read_config(name)
    with reading.quiet():
        model_class = check_family(config).model_class
    # Before transformers 5, an untied model still had one table for both stacks.
    copies = dict.fromkeys((ENCODER_TABLE, DECODER_TABLE), SHARED_TABLE)
    original = reading.read_model(model_class, name, dtype, copies)
    original.config.tie_word_embeddings = config.get("tie_word_embeddings", True)  # T5's config overrides it
    model = rebuild(original, original.state_dict(), tokenizer, source_lang, target_lang)
    model.name_or_path = model.config.name_or_path = original.name_or_path
    return model


def check_family(config: dict[str, Any]) -> Family:
    """The config's family, unless the config has an option that a crossdec model cannot express."""
    if config["model_type"] == CrossDecConfig.model_type:
        raise InputError("This is a crossdec model already; use it as it is.")
    family = find_family(config["model_type"])
    unsupported = {
        "quantization_config": config.get("quantization_config") is not None,
        "is_encoder_decoder": config.get("is_encoder_decoder") is False,
        "eos_token_id": not isinstance(config.get("eos_token_id", 0), int),
        "pad_token_id": config.get("pad_token_id", 0) is None,
    }
    for option, refused in unsupported.items():
        if refused:
            raise InputError(
                f"A {family.name} model with {option}={config[option]} cannot be converted exactly; "
                "choose a model without that option."
            )
    return family


def layout_of(family: Family) -> Any:
    """The module that has the family's `to_ours`, `obstacles` and `to_theirs`."""
    return t5_layout if isinstance(family, T5Family) else bart_layout


def rebuild(
    original: PreTrainedModel,
    weights: dict[str, Tensor],
    tokenizer: PreTrainedTokenizerBase | None,
    source_lang: str | None,
    target_lang: str | None,
) -> CrossDecForConditionalGeneration:
    family, config = find_family(original.config.model_type), copy.copy(original.config)
    config.decoder_start_token_id = start_token(original, family)
    fields, weights = layout_of(family).to_ours(family, config, weights)
    fields |= tie_tables(weights, declared=fields["tie_word_embeddings"])
    fields |= language_fields(tokenizer, fields, source_lang, target_lang)
    model = assemble(CrossDecForConditionalGeneration, CrossDecConfig(**fields), weights)
    model.generation_config = copy.deepcopy(original.generation_config)
    set_default_direction(model, model.config)
    return model


def start_token(original: PreTrainedModel, family: Family) -> int:
    """Where `generate()` finds the decoder's first token, in its order. A T5 starts from padding."""
    config = original.config
    candidates = (
        original.generation_config.decoder_start_token_id,
        getattr(config, "decoder_start_token_id", None),
        config.pad_token_id if isinstance(family, T5Family) else config.bos_token_id,
    )
    if (start := next((index for index in candidates if index is not None), None)) is None:
        raise InputError(f"A {family.name} model with decoder_start_token_id=None cannot be converted.")
    return start


def tie_tables(weights: dict[str, Tensor], *, declared: bool) -> dict[str, Any]:
    """Make one tensor of the tables that are equal or are declared tied. Returns the fields that say so."""
    encoder, decoder, head = (
        weights.get(key, torch.empty(0)) for key in (ENCODER_TABLE, DECODER_TABLE, HEAD)
    )
    shared, tied = torch.equal(encoder, decoder), torch.equal(decoder, head)
    if declared and not tied:
        # Some OPUS-MT checkpoints hold an output layer that was never trained, and transformers 5 uses it.
        logger.warning(
            "The model's lm_head differs from the embeddings that its config ties it to, so it is left out. "
            "If it was trained, set tie_word_embeddings to false in the original's config."
        )
    tied = tied or declared
    weights[ENCODER_TABLE] = decoder if shared else encoder
    weights[HEAD] = decoder if tied else head
    return {
        "tie_word_embeddings": tied,
        "share_encoder_decoder_embeddings": None if shared == tied else shared,
    }


def assemble(model_class: Any, config: Any, weights: dict[str, Tensor]) -> Any:
    """A model that holds exactly these tensors. One that stands under several names is tied."""
    with reading.quiet(), torch.device("meta"):
        model = model_class(config)
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    unmatched = shapes.items() ^ {key: value.shape for key, value in weights.items()}.items()
    if unmatched:
        raise InputError(
            f"The weights {reading.some({key for key, _ in unmatched})} do not match the model's config; "
            "merge any adapter, and undo any other change to its layers."
        )
    parameters = {id(value): nn.Parameter(value) for value in weights.values()}
    names = dict(model.named_parameters(remove_duplicate=False))
    model.load_state_dict(weights | {key: parameters[id(weights[key])] for key in names}, assign=True)
    return model.eval()


def set_default_direction(model: PreTrainedModel, config: CrossDecConfig) -> None:
    """Make a plain `generate()` translate the first of the config's pairs."""
    model.generation_config._from_model_config = False  # or loading may rebuild it from config.json
    if model.generation_config.decoder_start_token_id is None and not config.language_token_ids:
        model.generation_config.decoder_start_token_id = config.decoder_start_token_id
    if config.language_pairs:
        options = Direction.choose(config, None, None).generate_options()
        model.generation_config.update(**options)
        if "decoder_start_token_id" in options:
            model.config.decoder_start_token_id = options["decoder_start_token_id"]

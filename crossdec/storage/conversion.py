"""Turning a model of one of transformers' own families into an equal crossdec model, and back."""

import copy
import logging
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.families import DECODER_TABLE, ENCODER_TABLE, FAMILIES, HEAD, Family, T5Family, Weights
from crossdec.storage.folder import quiet
from crossdec.storage.language_tags import language_fields

logger = logging.getLogger(__name__)

Pair = tuple[str | None, str | None]  # the source and the target language, if they are given


def check_family(config: dict[str, Any]) -> Family:
    """Return the config's family, and refuse an option that a crossdec model cannot express."""
    if config["model_type"] == CrossDecConfig.model_type:
        raise InputError("This is a crossdec model already; use it as it is.")
    if (family := FAMILIES.get(config["model_type"])) is None:
        names = ", ".join(known.name for known in FAMILIES.values())
        raise InputError(f"A {config['model_type']!r} model cannot be converted; choose one of {names}.")
    unsupported = {
        "quantization_config": config.get("quantization_config") is not None,
        "is_encoder_decoder": config.get("is_encoder_decoder") is False,
        "eos_token_id": not isinstance(config.get("eos_token_id", 0), int),
        "pad_token_id": config.get("pad_token_id", 0) is None,
    }
    for option, refused in unsupported.items():
        if refused:
            raise InputError(f"A {family.name} model with {option}={config[option]} cannot be converted.")
    return family


def from_stock(
    original: PreTrainedModel, weights: Weights, tokenizer: PreTrainedTokenizerBase | None, pair: Pair
) -> CrossDecForConditionalGeneration:
    """Return a crossdec model that computes what `original` does. It takes over the tensors of `weights`."""
    family, config = FAMILIES[original.config.model_type], copy.copy(original.config)
    config.decoder_start_token_id = _start_token(original, family)
    fields, weights = family.to_ours(config, weights)
    fields |= _tie_tables(weights, declared=fields["tie_word_embeddings"])
    fields |= language_fields(tokenizer, fields, *pair)
    model = _assemble(CrossDecForConditionalGeneration, CrossDecConfig(**fields), weights)
    _copy_generation(original, model, model.config)
    return model


def to_stock(model: CrossDecForConditionalGeneration) -> PreTrainedModel:
    """Return an equal model in the first family that can express it. It is for saving, not for running."""
    config = model.config
    own_first = sorted(FAMILIES, key=lambda name: name != config.original_model_type)
    family = min((FAMILIES[name] for name in own_first), key=lambda family: len(family.obstacles(config)))
    if settings := ", ".join(f"{name}={getattr(config, name)}" for name in family.obstacles(config)):
        raise InputError(
            f"No family in transformers has this model's settings: the nearest, {family.name}, cannot have "
            f"{settings}. Publish the model as it is, or export it with `format=ctranslate2`."
        )
    stock = _assemble(family.model_class, *family.to_theirs(model))
    _copy_generation(model, stock, config)
    return stock


def some_names(names: Iterable[str]) -> str:
    """Return the first three names and the number of the others, for a message."""
    ordered = sorted(names)
    return ", ".join(ordered[:3]) + (f" and {len(ordered) - 3} more" if len(ordered) > 3 else "")


def _start_token(original: PreTrainedModel, family: Family) -> int:
    """Return the decoder's first token, looked for in `generate()`'s order. A T5 starts from padding."""
    config = original.config
    candidates = (
        original.generation_config.decoder_start_token_id,
        getattr(config, "decoder_start_token_id", None),
        config.pad_token_id if isinstance(family, T5Family) else config.bos_token_id,
    )
    if (start := next((index for index in candidates if index is not None), None)) is None:
        raise InputError(f"A {family.name} model with decoder_start_token_id=None cannot be converted.")
    return start


def _tie_tables(weights: Weights, *, declared: bool) -> dict[str, Any]:
    """Make one tensor of the tables that are equal or declared tied, and return the fields that say so."""
    absent = torch.empty(0)  # `_assemble` names a table that is missing
    encoder, decoder, head = (weights.get(key, absent) for key in (ENCODER_TABLE, DECODER_TABLE, HEAD))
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


def _assemble(model_class: Any, config: Any, weights: Weights) -> Any:
    """Return a model that holds exactly these tensors. One that stands under several names is tied."""
    with quiet(), torch.device("meta"):
        model = model_class(config)
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    unmatched = shapes.items() ^ {key: value.shape for key, value in weights.items()}.items()
    if unmatched:
        raise InputError(
            f"The weights {some_names({key for key, _ in unmatched})} do not match the model's config; "
            "merge any adapter, and undo any other change to its layers."
        )
    parameters = {id(value): nn.Parameter(value) for value in weights.values()}
    names = dict(model.named_parameters(remove_duplicate=False))
    model.load_state_dict(weights | {key: parameters[id(weights[key])] for key in names}, assign=True)
    return model.eval()


def _copy_generation(original: PreTrainedModel, model: PreTrainedModel, config: CrossDecConfig) -> None:
    """Give `model` the original's generation config, set to translate the first pair of `config`."""
    model.generation_config = copy.deepcopy(original.generation_config)
    model.generation_config._from_model_config = False  # or loading may rebuild it from config.json
    if model.generation_config.decoder_start_token_id is None and not config.language_token_ids:
        model.generation_config.decoder_start_token_id = config.decoder_start_token_id
    if config.language_pairs:
        options = Direction.choose(config, None, None).generate_options()
        model.generation_config.update(**options)
        if "decoder_start_token_id" in options:
            model.config.decoder_start_token_id = options["decoder_start_token_id"]

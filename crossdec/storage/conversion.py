"""Turning a model of another family into a crossdec model that computes the same function."""

import copy
import os
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction
from crossdec.embeddings import sinusoids
from crossdec.errors import InputError, InputTypeError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import families, reading
from crossdec.storage.families import Family
from crossdec.storage.language_tags import language_fields


def convert(
    model_or_name: PreTrainedModel | str | os.PathLike[str],
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> CrossDecForConditionalGeneration:
    """A Marian, BART, mBART, M2M100/NLLB or Pegasus model as a crossdec model, in evaluation mode.

    It goes on using the original's tokenizer. The language codes are read from `tokenizer`, which for a
    folder or a Hub name is the one saved there. `source_lang` and `target_lang` fix one direction.
    A loaded model is copied and left as it was.
    """
    if isinstance(model_or_name, str | os.PathLike):
        config = reading.read_config(model_or_name)
        family = check_family(config)
        if tokenizer is None and reading.has_tokenizer(model_or_name):
            tokenizer = reading.read_tokenizer(model_or_name)
        original = reading.read_model(family.model_class, model_or_name, torch.float32)
        weights = original.state_dict()
    elif isinstance(model_or_name, PreTrainedModel):
        original, family = model_or_name, check_family(model_or_name.config.to_dict())
        if not isinstance(original, family.model_class):
            raise InputError(f"A {type(original).__name__} cannot be converted; load a {family.class_name}.")
        if tokenizer is None and os.path.isdir(saved := original.name_or_path):  # noqa: PTH112 (Path("") is ".")
            tokenizer = reading.read_tokenizer(saved) if reading.has_tokenizer(saved) else None
        weights = {key: value.clone() for key, value in original.state_dict().items()}
    else:
        raise InputTypeError(
            f"convert takes a model, a folder or a Hub name, not a {type(model_or_name).__name__}; "
            "an adapter must be merged first."
        )

    if getattr(tokenizer, "separate_vocabs", False):
        raise InputError("A tokenizer with separate_vocabs cannot be converted: crossdec has one vocabulary.")
    fields = config_fields(original, family)
    fields |= adapt_weights(weights, family, fields)
    fields |= language_fields(tokenizer, fields["vocab_size"], source_lang, target_lang)
    model = assemble(CrossDecForConditionalGeneration, CrossDecConfig(**fields), weights)
    model.generation_config = copy.deepcopy(original.generation_config)
    set_default_direction(model, model.config)
    return model


def check_family(config: dict[str, Any]) -> Family:
    """The config's family, unless the config has an option that a crossdec model cannot express."""
    if config["model_type"] == CrossDecConfig.model_type:
        raise InputError("This is a crossdec model already; use it as it is.")
    family = families.find_family(config["model_type"])
    eos = config.get("eos_token_id", 0)
    unsupported = {
        "quantization_config": config.get("quantization_config") is not None,
        "is_encoder_decoder": config.get("is_encoder_decoder") is False,
        "decoder_vocab_size": config.get("share_encoder_decoder_embeddings") is False
        and config.get("decoder_vocab_size") not in (None, config.get("vocab_size")),
        "eos_token_id": not isinstance(eos, int),
        "pad_token_id": config.get("pad_token_id", 0) is None,
    }
    for option, refused in unsupported.items():
        if refused:
            raise InputError(
                f"A {family.name} model with {option}={config[option]} cannot be converted exactly; "
                "choose a model without that option."
            )
    return family


def config_fields(original: PreTrainedModel, family: Family) -> dict[str, Any]:
    config = original.config
    fields = {name: getattr(config, name, None) for name in families.SHARED_FIELDS}
    # Where generate() finds the first token, in its order.
    starts = (original.generation_config.decoder_start_token_id, config.decoder_start_token_id)
    start = next((index for index in starts if index is not None), fields["bos_token_id"])
    if start is None or (family.position_offset is None and start == config.pad_token_id):
        # M2M100 gives the padding token no position, wherever it stands.
        raise InputError(f"A {family.name} model with decoder_start_token_id={start} cannot be converted.")
    return fields | {
        "decoder_start_token_id": start,
        "normalize_before": family.normalize_before,
        "normalize_embedding": family.normalize_embedding,
        "position_offset": family.first_position(config.pad_token_id),
        "task": family.task,
    }


def adapt_weights(weights: dict[str, Tensor], family: Family, fields: dict[str, Any]) -> dict[str, Any]:
    """Give `weights` our names, in place. Returns the config fields that only the weights can tell."""
    weights.pop(families.SHARED_TABLE, None)  # the model reads only the tables that are tied to it
    first, *others = (weights.get(key, torch.empty(0)) for key in families.TOKEN_TABLES)
    tied = fields["tie_word_embeddings"] and all(torch.equal(first, other) for other in others)
    if not tied:  # two of the three may still be one tensor
        weights |= {key: weights[key].clone() for key in families.TOKEN_TABLES if key in weights}

    # They never train this bias. Where it is zero, leaving it out keeps it so.
    bias = weights.pop(families.THEIR_BIAS, torch.zeros(0))
    if bias.any():
        weights[families.OUR_BIAS] = bias.flatten()

    found = {"tie_word_embeddings": tied, "output_bias": families.OUR_BIAS in weights}
    tables = [weights[key] for key in families.POSITION_TABLES if key in weights]
    if family.sinusoid_layout and all(is_sinusoidal(table, family.sinusoid_layout) for table in tables):
        for key in families.POSITION_TABLES:
            weights.pop(key, None)
        return found | {"sinusoid_layout": family.sinusoid_layout}
    return found | {"position_embedding_type": "learned"}


def is_sinusoidal(table: Tensor, layout: str) -> bool:
    rows, d_model = table.shape
    return torch.allclose(table, sinusoids(rows, d_model, layout, table.device).to(table), rtol=0, atol=1e-6)


def assemble(model_class: Any, config: Any, weights: dict[str, Tensor]) -> Any:
    """A model that holds exactly these tensors."""
    with reading.quiet(), torch.device("meta"):
        model = model_class(config)
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    unmatched = shapes.items() ^ {key: value.shape for key, value in weights.items()}.items()
    if unmatched:
        raise InputError(
            f"The weights {reading.some({key for key, _ in unmatched})} do not match the model's config; "
            "merge any adapter, and undo any other change to its layers."
        )
    if config.tie_word_embeddings:
        tied = (key for key in (*families.TOKEN_TABLES, families.SHARED_TABLE) if key in weights)
        weights = weights | dict.fromkeys(tied, weights[families.TOKEN_TABLES[0]])
    model.load_state_dict(weights, assign=True)
    model.tie_weights()
    return model.eval()


def set_default_direction(model: PreTrainedModel, config: CrossDecConfig) -> None:
    """Make a plain `generate()` translate the first of the config's pairs."""
    model.generation_config._from_model_config = False  # or loading may rebuild it from config.json
    if config.language_pairs:
        options = Direction.choose(config, None, None).generate_options()
        model.generation_config.update(**options)
        if "decoder_start_token_id" in options:
            model.config.decoder_start_token_id = options["decoder_start_token_id"]

"""Turning a crossdec model into one of transformers' own families, which loads without remote code."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

from crossdec.configuration import CrossDecConfig
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import families
from crossdec.storage.conversion import assemble, set_default_direction
from crossdec.storage.families import FAMILIES, Family


def to_stock(model: CrossDecForConditionalGeneration) -> PreTrainedModel:
    """The same function in the first family that can express it. It is for saving, not for running."""
    ours = model.config
    family = choose_family(ours)
    config_class = family.model_class.config_class
    fields = {name: getattr(ours, name) for name in families.SHARED_FIELDS}
    fields |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
    if hasattr(config_class, "forced_eos_token_id"):
        fields["forced_eos_token_id"] = model.generation_config.forced_eos_token_id
    if hasattr(config_class, "share_encoder_decoder_embeddings"):
        fields["share_encoder_decoder_embeddings"] = ours.tie_word_embeddings

    weights = stock_weights(model, family)
    if not fields.get("share_encoder_decoder_embeddings", True):
        del weights[families.SHARED_TABLE]
    stock = assemble(family.model_class, config_class(**fields), weights)
    stock.generation_config = copy.deepcopy(model.generation_config)
    set_default_direction(stock, ours)
    return stock


def choose_family(config: CrossDecConfig) -> Family:
    names = ["normalize_before", "normalize_embedding"]
    alike = [f for f in FAMILIES.values() if all(getattr(f, name) == getattr(config, name) for name in names)]
    for family in alike:
        if has_positions(family, config) and (family.output_bias or not config.output_bias):
            return family
    names += ["position_embedding_type", "sinusoid_layout", "position_offset"]
    raise InputError(
        f"No family in transformers has {', '.join(f'{name}={getattr(config, name)}' for name in names)}; "
        "publish the model as it is, or export it with `format=ctranslate2`."
    )


def has_positions(family: Family, config: CrossDecConfig) -> bool:
    if family.saves_positions:
        return True
    layout = "halves" if config.sinusoid_layout == "interleaved" else config.sinusoid_layout  # see `reorder`
    return (
        config.position_embedding_type == "sinusoidal"
        and layout == family.sinusoid_layout
        and config.position_offset == family.first_position(config.pad_token_id)
        and (family.position_offset is not None or config.decoder_start_token_id != config.pad_token_id)
    )


@torch.no_grad()
def stock_weights(model: CrossDecForConditionalGeneration, family: Family) -> dict[str, Tensor]:
    config, weights = model.config, dict(model.state_dict())
    tokens = weights[families.TOKEN_TABLES[0]]
    bias = weights.pop(families.OUR_BIAS, tokens.new_zeros(config.vocab_size))

    if family.position_offset is not None:  # M2M100 keeps no table among its weights
        positions = (
            torch.arange(config.max_position_embeddings, device=tokens.device) + config.position_offset
        )
        for key, table in zip(families.POSITION_TABLES, model.get_position_embeddings(), strict=True):
            weights[key] = F.pad(table(positions).to(tokens), (0, 0, family.position_offset, 0))
    if not family.saves_positions and config.sinusoid_layout == "interleaved":
        weights = reorder(weights, config.d_model)

    # Untied, their shared table is never read, but it must be there.
    weights[families.SHARED_TABLE] = weights[families.TOKEN_TABLES[0]].clone()
    return weights | ({families.THEIR_BIAS: bias[None]} if family.output_bias else {})


def reorder(weights: dict[str, Tensor], d_model: int) -> dict[str, Tensor]:
    """Put the even dimensions of d_model first, which turns interleaved sinusoids into Marian's halves.

    The model's output stays the same if all that reads or writes those dimensions is reordered alike.
    """
    order = [*range(0, d_model, 2), *range(1, d_model, 2)]
    reordered = {}
    for key, value in weights.items():
        module, kind = key.split(".")[-2:]
        if module in ("out_proj", "fc2") or "norm" in module:  # they write: (d_model, ...)
            value = value[order]
        elif kind == "weight":  # tables, and layers that read: (..., d_model)
            value = value[:, order]
        reordered[key] = value
    return reordered

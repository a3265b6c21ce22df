"""BART's relatives as crossdec models, and back. The weights have the same names on both sides."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedConfig

from crossdec.configuration import CrossDecConfig
from crossdec.embeddings import sinusoids
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.families import DECODER_TABLE, ENCODER_TABLE, HEAD, SHARED_TABLE, BartFamily

# Config fields with the same name and meaning on both sides.
SHARED_FIELDS = (
    "vocab_size",
    "d_model",
    "encoder_layers",
    "decoder_layers",
    "encoder_attention_heads",
    "decoder_attention_heads",
    "encoder_ffn_dim",
    "decoder_ffn_dim",
    "activation_function",
    "dropout",
    "attention_dropout",
    "activation_dropout",
    "encoder_layerdrop",
    "decoder_layerdrop",
    "scale_embedding",
    "max_position_embeddings",
    "tie_word_embeddings",
    "bos_token_id",
    "pad_token_id",
    "eos_token_id",
    "decoder_start_token_id",
)
POSITION_TABLES = ("model.encoder.embed_positions.weight", "model.decoder.embed_positions.weight")
THEIR_BIAS, OUR_BIAS = "final_logits_bias", "lm_head.bias"  # (1, vocab_size) and (vocab_size,)

Weights = dict[str, Tensor]


def to_ours(family: BartFamily, config: PreTrainedConfig, weights: Weights) -> tuple[dict[str, Any], Weights]:
    """Our config's fields and our weights, from theirs."""
    if family.position_offset is None and config.decoder_start_token_id == config.pad_token_id:
        # M2M100 gives the padding token no position, wherever it stands.
        raise InputError(
            f"A {family.name} model with decoder_start_token_id={config.pad_token_id} cannot be converted."
        )
    weights = {key: value for key, value in weights.items() if key != SHARED_TABLE}
    # They never train this bias. Where it is zero, leaving it out keeps it so.
    if (bias := weights.pop(THEIR_BIAS, torch.zeros(0))).any():
        weights[OUR_BIAS] = bias.flatten()

    fields = {name: getattr(config, name, None) for name in SHARED_FIELDS} | {
        "normalize_before": family.normalize_before,
        "normalize_embedding": family.normalize_embedding,
        "position_offset": family.first_position(config.pad_token_id),
        "output_bias": OUR_BIAS in weights,
        "task": family.task,
    }
    has_two_tables = not getattr(config, "share_encoder_decoder_embeddings", True)  # only Marian can
    if has_two_tables and config.decoder_vocab_size != config.vocab_size:
        fields["decoder_vocab_size"] = config.decoder_vocab_size

    tables = [weights[key] for key in POSITION_TABLES if key in weights]
    if family.sinusoid_layout and all(is_sinusoidal(table, family.sinusoid_layout) for table in tables):
        for key in POSITION_TABLES:
            weights.pop(key, None)
        return fields | {"sinusoid_layout": family.sinusoid_layout}, weights
    return fields | {"position_embedding_type": "learned"}, weights


def is_sinusoidal(table: Tensor, layout: str) -> bool:
    rows, d_model = table.shape
    return torch.allclose(table, sinusoids(rows, d_model, layout, table.device).to(table), rtol=0, atol=1e-6)


def obstacles(family: BartFamily, config: CrossDecConfig) -> list[str]:
    """The fields of `config` that the family cannot express."""
    heads = {side: getattr(config, f"{side}_attention_heads") for side in ("encoder", "decoder")}
    allowed: dict[str, list[Any]] = {
        "normalize_before": [family.normalize_before],
        "normalize_embedding": [family.normalize_embedding],
        "norm_type": ["layer_norm"],
        "layer_norm_eps": [1e-5],
        "use_bias": [True],
        "gated_ffn": [False],
        "scale_attention": [True],
        "scale_decoder_outputs": [False],
        "output_bias": [False, family.output_bias],
        "position_embedding_type": ["sinusoidal", *["learned"] * family.saves_positions],
        **{f"{side}_key_value_heads": [None, count] for side, count in heads.items()},
    }
    if any((config.head_dim or 0) * count != config.d_model for count in heads.values()):
        allowed["head_dim"] = [None]
    if not hasattr(family.model_class.config_class, "decoder_vocab_size"):
        allowed["decoder_vocab_size"] = [None, config.vocab_size]
    if not family.saves_positions:
        # See `reorder`.
        allowed["sinusoid_layout"] = [
            family.sinusoid_layout,
            *["interleaved"] * (family.sinusoid_layout == "halves"),
        ]
        allowed["position_offset"] = [family.first_position(config.pad_token_id)]
    if family.position_offset is None and config.decoder_start_token_id == config.pad_token_id:
        allowed["decoder_start_token_id"] = []
    return [name for name, values in allowed.items() if getattr(config, name) not in values]


@torch.no_grad()
def to_theirs(
    family: BartFamily, model: CrossDecForConditionalGeneration
) -> tuple[PreTrainedConfig, Weights]:
    ours, config_class, weights = model.config, family.model_class.config_class, dict(model.state_dict())
    fields = {name: getattr(ours, name) for name in SHARED_FIELDS}
    if hasattr(config_class, "forced_eos_token_id"):
        fields["forced_eos_token_id"] = model.generation_config.forced_eos_token_id

    tokens = weights[DECODER_TABLE]
    bias = weights.pop(OUR_BIAS, tokens.new_zeros(ours.target_vocab_size))
    if family.position_offset is not None:  # M2M100 keeps no table among its weights
        positions = torch.arange(ours.max_position_embeddings, device=tokens.device) + ours.position_offset
        for key, table in zip(POSITION_TABLES, model.get_position_embeddings(), strict=True):
            weights[key] = F.pad(table(positions).to(tokens), (0, 0, family.position_offset, 0))
    if not family.saves_positions and ours.sinusoid_layout == "interleaved":
        weights = reorder(weights, ours.d_model)

    # They tie all three tables or none, except that Marian can tie the decoder's two alone.
    one_table = ours.tie_word_embeddings and ours.shares_embeddings
    if hasattr(config_class, "decoder_vocab_size"):
        fields |= {
            "share_encoder_decoder_embeddings": one_table,
            "decoder_vocab_size": ours.target_vocab_size,
        }
    else:
        fields["tie_word_embeddings"] = one_table
    tables = [ENCODER_TABLE, DECODER_TABLE, HEAD]
    if fields.get("share_encoder_decoder_embeddings", True):  # untied, it is never read, but it must be there
        weights[SHARED_TABLE] = weights[ENCODER_TABLE]
        tables.append(SHARED_TABLE)
    tied = tables if one_table else [DECODER_TABLE, HEAD] * fields["tie_word_embeddings"]
    weights |= {key: weights[DECODER_TABLE] if key in tied else weights[key].clone() for key in tables}
    return config_class(**fields), weights | ({THEIR_BIAS: bias[None]} if family.output_bias else {})


def reorder(weights: Weights, d_model: int) -> Weights:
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

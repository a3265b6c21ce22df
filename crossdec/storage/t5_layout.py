"""T5's relatives as crossdec models, and back: one table of config fields and one of weights' names."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from crossdec.configuration import CrossDecConfig
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.families import DECODER_TABLE, ENCODER_TABLE, HEAD, T5Family

MAX_POSITIONS = 4096  # T5's positions set no limit, and it was trained on at most a quarter of this
TRANSLATION_TASK = re.compile(r"translation_(\w+?)_to_(\w+)")
SHARED_TABLE = "shared.weight"

# What every T5 is.
SETTINGS = {
    "norm_type": "rms_norm",
    "normalize_before": True,
    "normalize_embedding": False,
    "use_bias": False,
    "output_bias": False,
    "scale_embedding": False,
    "scale_attention": False,
    "position_embedding_type": "relative",
}
# Each of their config fields, and ours that have its value.
FIELDS = {
    "vocab_size": ["vocab_size"],
    "d_model": ["d_model"],
    "d_kv": ["head_dim"],
    "d_ff": ["encoder_ffn_dim", "decoder_ffn_dim"],
    "num_layers": ["encoder_layers"],
    "num_decoder_layers": ["decoder_layers"],
    "num_heads": ["encoder_attention_heads", "decoder_attention_heads"],
    "relative_attention_num_buckets": ["relative_attention_num_buckets"],
    "relative_attention_max_distance": ["relative_attention_max_distance"],
    "dropout_rate": ["dropout", "attention_dropout", "activation_dropout"],
    "layer_norm_epsilon": ["layer_norm_eps"],
    "dense_act_fn": ["activation_function"],
    "is_gated_act": ["gated_ffn"],
    "pad_token_id": ["pad_token_id"],
    "eos_token_id": ["eos_token_id"],
    "decoder_start_token_id": ["decoder_start_token_id"],
}

Weights = dict[str, Tensor]


def weight_names(family: T5Family, config: PreTrainedConfig) -> Iterator[tuple[str, list[str]]]:
    """Each of our modules, and those of theirs whose weights, concatenated, are its weight."""
    yield "lm_head", ["lm_head"]
    for side, layers in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
        yield f"model.{side}.embed_tokens", [f"{side}.embed_tokens"]
        yield f"model.{side}.layer_norm", [f"{side}.final_layer_norm"]
        attentions = [("self_attn", "SelfAttention"), ("encoder_attn", "EncDecAttention")]
        for index in range(layers):
            ours, theirs = f"model.{side}.layers.{index}", f"{side}.block.{index}.layer"
            if index == 0 or not family.shares_position_bias:
                table = f"{theirs}.0.SelfAttention.relative_attention_bias"
                yield f"model.{side}.position_bias.tables.{index}", [table]
            last = 1 if side == "encoder" else 2  # the feed-forward sublayer
            for sublayer, (our_name, their_name) in enumerate(attentions[:last]):
                yield f"{ours}.{our_name}_layer_norm", [f"{theirs}.{sublayer}.layer_norm"]
                for matrix in ("q", "k", "v", "out"):
                    yield (
                        f"{ours}.{our_name}.{matrix}_proj",
                        [f"{theirs}.{sublayer}.{their_name}.{matrix[0]}"],
                    )
            inputs = ["wi_0", "wi_1"] if config.is_gated_act else ["wi"]
            yield f"{ours}.final_layer_norm", [f"{theirs}.{last}.layer_norm"]
            yield f"{ours}.fc1", [f"{theirs}.{last}.DenseReluDense.{name}" for name in inputs]
            yield f"{ours}.fc2", [f"{theirs}.{last}.DenseReluDense.wo"]


def to_ours(family: T5Family, config: PreTrainedConfig, weights: Weights) -> tuple[dict[str, Any], Weights]:
    """Our config's fields and our weights, from theirs. A weight that has no place keeps its name."""
    weights = {key: value for key, value in weights.items() if key != SHARED_TABLE}
    dtype = weights[HEAD].dtype  # in float16, they keep one matrix of each layer in float32
    for ours, theirs in weight_names(family, config):
        if all(f"{name}.weight" in weights for name in theirs):
            parts = [weights.pop(f"{name}.weight") for name in theirs]
            weights[f"{ours}.weight"] = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype)

    scales = getattr(config, "scale_decoder_outputs", False)  # mT5 never does
    tasks = getattr(config, "task_specific_params", None) or {}
    fields = {ours: getattr(config, theirs) for theirs, names in FIELDS.items() for ours in names}
    return SETTINGS | fields | {
        "bos_token_id": None,
        "max_position_embeddings": MAX_POSITIONS,
        "share_relative_attention_bias": family.shares_position_bias,
        "scale_decoder_outputs": scales,
        # transformers reports every T5 as tied. Those that are scale their outputs.
        "tie_word_embeddings": scales and config.tie_word_embeddings,
        "task": "text2text",
        "source_prefixes": [
            [*match.groups(), options["prefix"]]
            for task, options in tasks.items()
            if (match := TRANSLATION_TASK.fullmatch(task)) and "prefix" in options
        ],
        "original_model_type": config.model_type,
    }, weights


def obstacles(family: T5Family, config: CrossDecConfig) -> list[str]:
    """The fields of `config` that the family cannot express."""
    allowed: dict[str, list[Any]] = {name: [value] for name, value in SETTINGS.items()} | {
        "share_relative_attention_bias": [family.shares_position_bias],
        "scale_decoder_outputs": [False, family.model_class.config_class.model_type != "mt5"],
        "decoder_vocab_size": [None, config.vocab_size],
        "decoder_ffn_dim": [config.encoder_ffn_dim],
        "decoder_attention_heads": [config.encoder_attention_heads],
        "encoder_key_value_heads": [None, config.encoder_attention_heads],
        "decoder_key_value_heads": [None, config.decoder_attention_heads],
    }
    return [name for name, values in allowed.items() if getattr(config, name) not in values]


def to_theirs(family: T5Family, model: CrossDecForConditionalGeneration) -> tuple[PreTrainedConfig, Weights]:
    ours = model.config
    fields = {theirs: getattr(ours, names[0]) for theirs, names in FIELDS.items()}
    fields["d_kv"] = ours.head_dim or ours.d_model // ours.encoder_attention_heads
    activation = (
        "gelu" if ours.gated_ffn and ours.activation_function == "gelu_new" else ours.activation_function
    )
    fields["feed_forward_proj"] = f"gated-{activation}" if ours.gated_ffn else activation
    if tasks := {f"translation_{a}_to_{b}": {"prefix": text} for a, b, text in ours.source_prefixes}:
        fields["task_specific_params"] = tasks
    config = family.model_class.config_class(**fields)
    # The config's constructor overrides both, and transformers 4 reads only the first.
    config.tie_word_embeddings = ours.tie_word_embeddings and ours.shares_embeddings
    config.scale_decoder_outputs = ours.scale_decoder_outputs

    own, weights = model.state_dict(), {}
    shared = own[ENCODER_TABLE]
    tied = {ENCODER_TABLE: True, DECODER_TABLE: ours.shares_embeddings, HEAD: config.tie_word_embeddings}
    for name, theirs in weight_names(family, config):
        parts = own[f"{name}.weight"].chunk(len(theirs))
        for their_name, part in zip(theirs, parts, strict=True):
            weights[f"{their_name}.weight"] = shared if tied.get(f"{name}.weight") else part.clone()
    return config, weights | {SHARED_TABLE: shared}

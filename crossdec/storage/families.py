"""transformers' own encoder-decoders, and how each one's config and weights map to a crossdec model's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedConfig

from crossdec.configuration import CrossDecConfig
from crossdec.embeddings import sinusoids
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration

Weights = dict[str, Tensor]

# The token embeddings and the output layer, by crossdec's names, which are BART's.
ENCODER_TABLE, DECODER_TABLE = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
HEAD = "lm_head.weight"
SHARED_TABLE = "model.shared.weight"  # theirs only: the table that the three above are tied to


@dataclass(frozen=True)
class Family(ABC):
    """One of transformers' model classes, with its conversion in both directions."""

    name: str
    class_name: str

    @property
    def model_class(self) -> Any:
        return getattr(transformers, self.class_name)

    @abstractmethod
    def to_ours(self, config: PreTrainedConfig, weights: Weights) -> tuple[dict[str, Any], Weights]:
        """Return our config's fields and our weights, from theirs. A weight with no place keeps its name."""

    @abstractmethod
    def to_theirs(self, model: CrossDecForConditionalGeneration) -> tuple[PreTrainedConfig, Weights]:
        """Return their config and their weights, for a model that has no `obstacles`."""

    @abstractmethod
    def allowed_values(self, config: CrossDecConfig) -> dict[str, list[Any]]:
        """Return the values that the family can express, for each field of `config` that it restricts."""

    def obstacles(self, config: CrossDecConfig) -> list[str]:
        """Return the fields of `config` that the family cannot express."""
        allowed = self.allowed_values(config)
        return [name for name, values in allowed.items() if getattr(config, name) not in values]


# Config fields with the same name and meaning on both sides.
BART_FIELDS = (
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


@dataclass(frozen=True, kw_only=True)
class BartFamily(Family):
    """A relative of BART. Its weights have the same names as ours."""

    normalize_before: bool = False
    normalize_embedding: bool = False
    sinusoid_layout: str | None = None  # None for learned positions
    position_offset: int | None = 0  # None for the row after the padding token's id
    saves_positions: bool = True  # its files hold the table, so it can carry any positions
    output_bias: bool = True
    task: str = "translation"

    def first_position(self, pad_token_id: int) -> int:
        return pad_token_id + 1 if self.position_offset is None else self.position_offset

    def to_ours(self, config: PreTrainedConfig, weights: Weights) -> tuple[dict[str, Any], Weights]:
        if self.position_offset is None and config.decoder_start_token_id == config.pad_token_id:
            # M2M100 gives the padding token no position, wherever it stands.
            raise InputError(
                f"A {self.name} model with decoder_start_token_id={config.pad_token_id} cannot be converted."
            )
        weights = {key: value for key, value in weights.items() if key != SHARED_TABLE}
        # transformers never trains this bias. Where it is zero, leaving it out keeps it so.
        if (bias := weights.pop(THEIR_BIAS, torch.zeros(0))).any():
            weights[OUR_BIAS] = bias.flatten()

        fields = {name: getattr(config, name, None) for name in BART_FIELDS} | {
            "normalize_before": self.normalize_before,
            "normalize_embedding": self.normalize_embedding,
            "position_offset": self.first_position(config.pad_token_id),
            "output_bias": OUR_BIAS in weights,
            "task": self.task,
        }
        has_two_tables = not getattr(config, "share_encoder_decoder_embeddings", True)  # only Marian can
        if has_two_tables and config.decoder_vocab_size != config.vocab_size:
            fields["decoder_vocab_size"] = config.decoder_vocab_size

        tables = [weights[key] for key in POSITION_TABLES if key in weights]
        if self.sinusoid_layout and all(_is_sinusoidal(table, self.sinusoid_layout) for table in tables):
            for key in POSITION_TABLES:
                weights.pop(key, None)
            return fields | {"sinusoid_layout": self.sinusoid_layout}, weights
        return fields | {"position_embedding_type": "learned"}, weights

    def allowed_values(self, config: CrossDecConfig) -> dict[str, list[Any]]:
        heads = {side: getattr(config, f"{side}_attention_heads") for side in ("encoder", "decoder")}
        allowed: dict[str, list[Any]] = {
            "normalize_before": [self.normalize_before],
            "normalize_embedding": [self.normalize_embedding],
            "norm_type": ["layer_norm"],
            "layer_norm_eps": [1e-5],
            "use_bias": [True],
            "gated_ffn": [False],
            "scale_attention": [True],
            "scale_decoder_outputs": [False],
            "output_bias": [False, self.output_bias],
            "position_embedding_type": ["sinusoidal", "learned"] if self.saves_positions else ["sinusoidal"],
            **{f"{side}_key_value_heads": [None, count] for side, count in heads.items()},
        }
        if any((config.head_dim or 0) * count != config.d_model for count in heads.values()):
            allowed["head_dim"] = [None]
        if not hasattr(self.model_class.config_class, "decoder_vocab_size"):
            allowed["decoder_vocab_size"] = [None, config.vocab_size]
        if not self.saves_positions:
            allowed["sinusoid_layout"] = [self.sinusoid_layout]
            if self.sinusoid_layout == "halves":
                allowed["sinusoid_layout"].append("interleaved")  # see `_reorder`
            allowed["position_offset"] = [self.first_position(config.pad_token_id)]
        if self.position_offset is None and config.decoder_start_token_id == config.pad_token_id:
            allowed["decoder_start_token_id"] = []
        return allowed

    @torch.no_grad()
    def to_theirs(self, model: CrossDecForConditionalGeneration) -> tuple[PreTrainedConfig, Weights]:
        ours, config_class, weights = model.config, self.model_class.config_class, dict(model.state_dict())
        fields = {name: getattr(ours, name) for name in BART_FIELDS}
        if hasattr(config_class, "forced_eos_token_id"):
            fields["forced_eos_token_id"] = model.generation_config.forced_eos_token_id

        tokens = weights[DECODER_TABLE]
        bias = weights.pop(OUR_BIAS, tokens.new_zeros(ours.target_vocab_size))
        if self.position_offset is not None:  # M2M100 keeps no table among its weights
            positions = torch.arange(ours.max_position_embeddings, device=tokens.device)
            positions += ours.position_offset
            for key, table in zip(POSITION_TABLES, model.get_position_embeddings(), strict=True):
                weights[key] = F.pad(table(positions).to(tokens), (0, 0, self.position_offset, 0))
        if not self.saves_positions and ours.sinusoid_layout == "interleaved":
            weights = _reorder(weights, ours.d_model)

        # They tie all three tables or none, except that Marian can tie the decoder's two alone.
        one_table = ours.tie_word_embeddings and ours.shares_embeddings
        is_marian = hasattr(config_class, "decoder_vocab_size")
        if is_marian:
            fields["share_encoder_decoder_embeddings"] = one_table
            fields["decoder_vocab_size"] = ours.target_vocab_size
        else:
            fields["tie_word_embeddings"] = one_table
        tables = [ENCODER_TABLE, DECODER_TABLE, HEAD]
        if one_table or not is_marian:  # untied, the shared table is never read, but it must be there
            weights[SHARED_TABLE] = weights[ENCODER_TABLE]
            tables.append(SHARED_TABLE)
        decoder_tied = [DECODER_TABLE, HEAD] if fields["tie_word_embeddings"] else []
        tied = tables if one_table else decoder_tied
        weights |= {key: weights[DECODER_TABLE] if key in tied else weights[key].clone() for key in tables}
        return config_class(**fields), weights | ({THEIR_BIAS: bias[None]} if self.output_bias else {})


def _is_sinusoidal(table: Tensor, layout: str) -> bool:
    rows, d_model = table.shape
    return torch.allclose(table, sinusoids(rows, d_model, layout, table.device).to(table), rtol=0, atol=1e-6)


def _reorder(weights: Weights, d_model: int) -> Weights:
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


T5_POSITIONS = 4096  # T5's positions set no limit, and it was trained on at most a quarter of this
TRANSLATION_TASK = re.compile(r"translation_(\w+?)_to_(\w+)")
T5_SHARED_TABLE = "shared.weight"

# The settings that every T5 has.
T5_SETTINGS = {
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
T5_FIELDS = {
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


def task_prefixes(tasks: dict[str, Any] | None) -> list[list[str]]:
    """Return the source, the target and the prefix of each translation in a T5's `task_specific_params`."""
    return [
        [*match.groups(), options["prefix"]]
        for task, options in (tasks or {}).items()
        if (match := TRANSLATION_TASK.fullmatch(task)) and "prefix" in options
    ]


@dataclass(frozen=True, kw_only=True)
class T5Family(Family):
    """A relative of T5. Its config fields and its weights have other names than ours."""

    shares_position_bias: bool = True  # the first layer's table serves the whole stack

    def weight_names(self, config: PreTrainedConfig) -> Iterator[tuple[str, list[str]]]:
        """Yield each of our modules with those of theirs whose weights, concatenated, are its weight."""
        yield "lm_head", ["lm_head"]
        for side, layers in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
            yield f"model.{side}.embed_tokens", [f"{side}.embed_tokens"]
            yield f"model.{side}.layer_norm", [f"{side}.final_layer_norm"]
            attentions = [("self_attn", "SelfAttention"), ("encoder_attn", "EncDecAttention")]
            for index in range(layers):
                ours, theirs = f"model.{side}.layers.{index}", f"{side}.block.{index}.layer"
                if index == 0 or not self.shares_position_bias:
                    table = f"{theirs}.0.SelfAttention.relative_attention_bias"
                    yield f"model.{side}.position_bias.tables.{index}", [table]
                last = 1 if side == "encoder" else 2  # the feed-forward sublayer
                for sublayer, (our_name, their_name) in enumerate(attentions[:last]):
                    attention = f"{theirs}.{sublayer}.{their_name}"
                    yield f"{ours}.{our_name}_layer_norm", [f"{theirs}.{sublayer}.layer_norm"]
                    for matrix in ("q", "k", "v", "out"):
                        yield f"{ours}.{our_name}.{matrix}_proj", [f"{attention}.{matrix[0]}"]
                inputs = ["wi_0", "wi_1"] if config.is_gated_act else ["wi"]
                yield f"{ours}.final_layer_norm", [f"{theirs}.{last}.layer_norm"]
                yield f"{ours}.fc1", [f"{theirs}.{last}.DenseReluDense.{name}" for name in inputs]
                yield f"{ours}.fc2", [f"{theirs}.{last}.DenseReluDense.wo"]

    def to_ours(self, config: PreTrainedConfig, weights: Weights) -> tuple[dict[str, Any], Weights]:
        weights = {key: value for key, value in weights.items() if key != T5_SHARED_TABLE}
        dtype = weights[HEAD].dtype  # in float16, transformers keeps one matrix a layer in float32
        for ours, theirs in self.weight_names(config):
            if all(f"{name}.weight" in weights for name in theirs):
                parts = [weights.pop(f"{name}.weight") for name in theirs]
                weights[f"{ours}.weight"] = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype)

        scales = getattr(config, "scale_decoder_outputs", False)  # mT5 never does
        fields = {ours: getattr(config, theirs) for theirs, names in T5_FIELDS.items() for ours in names}
        return T5_SETTINGS | fields | {
            "bos_token_id": None,
            "max_position_embeddings": T5_POSITIONS,
            "share_relative_attention_bias": self.shares_position_bias,
            "scale_decoder_outputs": scales,
            # transformers reports every T5 as tied. Those that are scale their outputs.
            "tie_word_embeddings": scales and config.tie_word_embeddings,
            "task": "text2text",
            "source_prefixes": task_prefixes(getattr(config, "task_specific_params", None)),
            "original_model_type": config.model_type,
        }, weights

    def allowed_values(self, config: CrossDecConfig) -> dict[str, list[Any]]:
        return {name: [value] for name, value in T5_SETTINGS.items()} | {
            "share_relative_attention_bias": [self.shares_position_bias],
            "scale_decoder_outputs": [False, self.model_class.config_class.model_type != "mt5"],
            "decoder_vocab_size": [None, config.vocab_size],
            "decoder_ffn_dim": [config.encoder_ffn_dim],
            "decoder_attention_heads": [config.encoder_attention_heads],
            "encoder_key_value_heads": [None, config.encoder_attention_heads],
            "decoder_key_value_heads": [None, config.decoder_attention_heads],
        }

    def to_theirs(self, model: CrossDecForConditionalGeneration) -> tuple[PreTrainedConfig, Weights]:
        ours = model.config
        fields = {theirs: getattr(ours, names[0]) for theirs, names in T5_FIELDS.items()}
        fields["d_kv"] = ours.head_dim or ours.d_model // ours.encoder_attention_heads
        activation = ours.activation_function
        if ours.gated_ffn:
            activation = "gated-gelu" if activation == "gelu_new" else f"gated-{activation}"
        fields["feed_forward_proj"] = activation
        if tasks := {f"translation_{a}_to_{b}": {"prefix": text} for a, b, text in ours.source_prefixes}:
            fields["task_specific_params"] = tasks
        config = self.model_class.config_class(**fields)
        # The config's constructor overrides both, and transformers 4 reads only the first.
        config.tie_word_embeddings = ours.tie_word_embeddings and ours.shares_embeddings
        config.scale_decoder_outputs = ours.scale_decoder_outputs

        own, weights = model.state_dict(), {}
        shared = own[ENCODER_TABLE]
        tied = {ENCODER_TABLE: True, DECODER_TABLE: ours.shares_embeddings, HEAD: config.tie_word_embeddings}
        for name, theirs in self.weight_names(config):
            parts = own[f"{name}.weight"].chunk(len(theirs))
            for their_name, part in zip(theirs, parts, strict=True):
                weights[f"{their_name}.weight"] = shared if tied.get(f"{name}.weight") else part.clone()
        return config, weights | {T5_SHARED_TABLE: shared}


# By model_type. An export takes the first that fits.
FAMILIES: dict[str, Family] = {
    "marian": BartFamily("Marian", "MarianMTModel", sinusoid_layout="halves", saves_positions=False),
    "bart": BartFamily(
        "BART", "BartForConditionalGeneration", normalize_embedding=True, position_offset=2, task="text2text"
    ),
    "mbart": BartFamily(
        "mBART",
        "MBartForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=True,
        position_offset=2,
    ),
    "m2m_100": BartFamily(
        "M2M100/NLLB",
        "M2M100ForConditionalGeneration",
        normalize_before=True,
        sinusoid_layout="fairseq",
        position_offset=None,
        saves_positions=False,
        output_bias=False,
    ),
    "pegasus": BartFamily(
        "Pegasus",
        "PegasusForConditionalGeneration",
        normalize_before=True,
        sinusoid_layout="halves",
        task="text2text",
    ),
    "t5": T5Family("T5", "T5ForConditionalGeneration"),  # also v1.1, Flan-T5, ByT5 and MADLAD-400
    "mt5": T5Family("mT5", "MT5ForConditionalGeneration"),
    "umt5": T5Family("UMT5", "UMT5ForConditionalGeneration", shares_position_bias=False),
}

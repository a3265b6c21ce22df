# crossdec core: this file is copied into every saved model.
"""The model's settings. The defaults are the base model of "Attention Is All You Need"."""

import inspect
import math
import sys
from dataclasses import field, fields
from typing import Any

from transformers import PreTrainedConfig
from transformers.activations import ACT2FN

from .errors import InputError

FORMAT_VERSION = 2

LOWEST = {"position_offset": 0, "relative_attention_num_buckets": 4}  # other whole numbers start from 1
CHOICES = {
    "norm_type": ("layer_norm", "rms_norm"),
    "activation_function": tuple(ACT2FN),
    "position_embedding_type": ("sinusoidal", "learned", "rotary", "relative"),
    "sinusoid_layout": ("interleaved", "halves", "fairseq"),
    "task": ("translation", "text2text"),
    "language_tag_position": ("first_target", "decoder_start", "first_source"),
}
ROWS = {
    "language_pairs": ("source", "target"),
    "source_prefixes": ("source", "target", "text"),
    "alignment_heads": ("layer", "head"),
}


def since_2(default: Any) -> Any:
    """Declare a field of format version 2. It is saved only where it differs from its default."""
    if default == []:
        return field(default_factory=list, metadata={"unused": default})
    return field(default=default, metadata={"unused": default})


class CrossDecConfig(PreTrainedConfig):
    """The shape of a crossdec model and what it was taught. docs/reference.md describes each field."""

    model_type = "crossdec"
    keys_to_ignore_at_inference = ["cache"]
    attribute_map = {
        "hidden_size": "d_model",
        # transformers sizes its caches from these two, and only the decoder has a cache.
        "num_hidden_layers": "decoder_layers",
        "num_attention_heads": "decoder_attention_heads",
    }

    format_version: int = 1  # the oldest version that has all the settings in use; `check` sets it

    vocab_size: int = 37000
    decoder_vocab_size: int | None = since_2(None)  # if the target has a vocabulary of its own
    d_model: int = 512
    encoder_layers: int = 6
    decoder_layers: int = 6
    encoder_attention_heads: int = 8
    decoder_attention_heads: int = 8
    encoder_ffn_dim: int = 2048
    decoder_ffn_dim: int = 2048

    head_dim: int | None = since_2(None)  # by default d_model / heads
    encoder_key_value_heads: int | None = since_2(None)  # by default one for each query head
    decoder_key_value_heads: int | None = since_2(None)
    scale_attention: bool = since_2(True)  # divide the scores by √head_dim

    activation_function: str = "relu"
    gated_ffn: bool = since_2(False)  # SwiGLU with "silu", GEGLU with "gelu"
    use_bias: bool = since_2(True)  # in the linear layers and norms of both stacks
    norm_type: str = since_2("layer_norm")
    layer_norm_eps: float = since_2(1e-5)
    normalize_before: bool = False  # pre-norm, with one more norm at the top of each stack

    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    encoder_layerdrop: float = since_2(0.0)  # the probability that a training step skips a layer
    decoder_layerdrop: float = since_2(0.0)

    scale_embedding: bool = True
    normalize_embedding: bool = False
    tie_word_embeddings: bool = True  # the output layer uses the decoder's embeddings
    share_encoder_decoder_embeddings: bool | None = since_2(None)  # by default, as tie_word_embeddings
    scale_decoder_outputs: bool = since_2(False)  # divide by √d_model before the output layer, as T5 does
    output_bias: bool = False

    max_position_embeddings: int = 1024
    position_embedding_type: str = "sinusoidal"
    sinusoid_layout: str = "interleaved"
    position_offset: int = 0  # the first token's row in the table of positions
    rope_theta: float = since_2(10000.0)
    relative_attention_num_buckets: int = since_2(32)
    relative_attention_max_distance: int = since_2(128)
    share_relative_attention_bias: bool = since_2(True)  # one table for all the layers of a stack

    bos_token_id: int | None = 0
    pad_token_id: int = 1
    eos_token_id: int = 2
    decoder_start_token_id: int = 0

    is_encoder_decoder: bool = True
    is_decoder: bool = False
    add_cross_attention: bool = True  # False leaves it out of a decoder that has no encoder
    use_cache: bool = True

    # What the model was taught. The model's classes read none of it.
    task: str = "translation"
    language_pairs: list[list[str]] = field(default_factory=list)  # [source, target], the default first
    language_token_ids: dict[str, int] = field(default_factory=dict)
    language_tag_position: str = "first_target"
    placeholder_token_ids: list[int] = field(default_factory=list)
    source_prefixes: list[list[str]] = since_2([])  # [source, target, text before the source]
    source_language: str | None = since_2(None)  # the one language that a model without language_pairs reads
    target_language: str | None = since_2(None)  # likewise, the one that it writes
    original_model_type: str | None = since_2(None)  # the family that it was converted from
    alignment_heads: list[list[int]] = since_2([])  # [layer, head] of cross-attention, from 0

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check()

    @property
    def target_vocab_size(self) -> int:
        return self.decoder_vocab_size or self.vocab_size

    @property
    def shares_embeddings(self) -> bool:
        """Whether the encoder and the decoder have one table of token embeddings."""
        if self.share_encoder_decoder_embeddings is None:
            return self.tie_word_embeddings and self.decoder_vocab_size is None
        return self.share_encoder_decoder_embeddings

    def head_shape(self, side: str) -> tuple[int, int, int]:
        """The number of query heads in the "encoder" or "decoder", that of key-value heads, and head_dim."""
        heads = getattr(self, f"{side}_attention_heads")
        shared = getattr(self, f"{side}_key_value_heads") or heads
        return heads, shared, self.head_dim or self.d_model // heads

    def to_dict(self) -> dict[str, Any]:
        register_peft_defaults()  # PEFT reads the config through this method, just before it needs them
        unused = {name for name, is_used in self.version_2_fields().items() if not is_used}
        saved = {name: value for name, value in super().to_dict().items() if name not in unused}
        return saved | {"format_version": self.needed_version()}

    def version_2_fields(self) -> dict[str, bool]:
        """For each field that version 2 added, whether this config uses it."""
        added = [each for each in fields(CrossDecConfig) if "unused" in each.metadata]
        return {each.name: getattr(self, each.name) != each.metadata["unused"] for each in added}

    def needed_version(self) -> int:
        absolute = self.position_embedding_type in ("sinusoidal", "learned")
        return 1 if absolute and not any(self.version_2_fields().values()) else 2

    def check(self) -> None:
        """Raise ValueError if no model can have these settings."""
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This model has format_version={self.format_version} and this code reads up to "
                f"{FORMAT_VERSION}: upgrade crossdec, or load the folder with trust_remote_code=True "
                "in a program that does not import crossdec."
            )
        self.format_version = self.needed_version()
        self.check_ranges()
        self.check_heads("encoder")
        self.check_heads("decoder")
        self.check_tokens()
        if self.is_encoder_decoder and not self.add_cross_attention:
            raise InputError("add_cross_attention=False needs is_encoder_decoder=False.")
        for name, parts in ROWS.items():
            rows = getattr(self, name)
            if any(not isinstance(row, list | tuple) or len(row) != len(parts) for row in rows):
                raise InputError(f"{name}={rows} must hold [{', '.join(parts)}] lists.")
        for layer, head in self.alignment_heads:
            if layer not in range(self.decoder_layers) or head not in range(self.decoder_attention_heads):
                raise InputError(f"alignment_heads names layer {layer}, head {head}; the decoder lacks it.")

    def check_ranges(self) -> None:
        """Check each field by itself, going by its type and its name."""
        for name, kind in inspect.get_annotations(CrossDecConfig).items():
            value, lowest = getattr(self, name), LOWEST.get(name, 1)
            is_size = kind is int or (kind == int | None and value is not None)
            if is_size and not name.endswith("token_id") and (not isinstance(value, int) or value < lowest):
                raise InputError(f"{name}={value!r} must be a whole number of at least {lowest}.")
            if name.endswith(("dropout", "layerdrop")) and not 0 <= value < 1:
                raise InputError(f"{name}={value} must be at least 0 and below 1.")
            if name in CHOICES and value not in CHOICES[name]:
                raise InputError(f"{name}={value!r} must be one of {', '.join(CHOICES[name])}.")
        exact = self.relative_attention_num_buckets // 2  # distances that have a bucket to themselves
        bounds = {"layer_norm_eps": 0, "rope_theta": 0, "relative_attention_max_distance": exact}
        for name, bound in bounds.items():
            if not isinstance(value := getattr(self, name), int | float) or not bound < value < math.inf:
                raise InputError(f"{name}={value!r} must be a number above {bound}.")

    def check_heads(self, side: str) -> None:
        name, (heads, shared, head_dim) = f"{side}_attention_heads", self.head_shape(side)
        if self.head_dim is None and self.d_model % heads:
            raise InputError(f"d_model={self.d_model} must be a multiple of {name}={heads}.")
        if heads % shared:
            raise InputError(f"{name}={heads} must be a multiple of {side}_key_value_heads={shared}.")
        if self.position_embedding_type == "rotary" and head_dim % 2:
            raise InputError(f"Rotary positions need an even head_dim, and the {side}'s is {head_dim}.")

    def check_tokens(self) -> None:
        if self.shares_embeddings and self.target_vocab_size != self.vocab_size:
            raise InputError("decoder_vocab_size needs share_encoder_decoder_embeddings=False.")
        size = max(self.vocab_size, self.target_vocab_size)
        names = ("bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id")
        fields = {name: getattr(self, name) for name in (*names, "placeholder_token_ids")}
        fields["language_token_ids"] = list(self.language_token_ids.values())
        for name, value in fields.items():
            for token_id in value if isinstance(value, list) else [value]:
                if token_id is not None and not 0 <= token_id < size:
                    raise InputError(f"{name}={token_id} is outside the vocabulary: vocab_size={size}.")


def register_peft_defaults() -> None:
    """Have PEFT adapt BART's modules by default, if the program has imported it. The core must not."""
    constants = sys.modules.get("peft.utils.constants")
    for table in list(vars(constants).values()) if constants else []:
        if isinstance(table, dict) and "bart" in table:
            table.setdefault("crossdec", table["bart"])

# crossdec core: this file is copied into every saved model.
"""The model's settings. The defaults are the base model of "Attention Is All You Need"."""

from dataclasses import field
from typing import Any

from transformers import PreTrainedConfig
from transformers.activations import ACT2FN

from .errors import InputError

FORMAT_VERSION = 1

SIZES = (
    "vocab_size",
    "d_model",
    "max_position_embeddings",
    "encoder_layers",
    "decoder_layers",
    "encoder_attention_heads",
    "decoder_attention_heads",
    "encoder_ffn_dim",
    "decoder_ffn_dim",
)
CHOICES = {
    "activation_function": tuple(ACT2FN),
    "position_embedding_type": ("sinusoidal", "learned"),
    "sinusoid_layout": ("interleaved", "halves", "fairseq"),
    "task": ("translation", "text2text"),
    "language_tag_position": ("first_target", "decoder_start", "first_source"),
}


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

    format_version: int = 1

    vocab_size: int = 37000
    d_model: int = 512
    encoder_layers: int = 6
    decoder_layers: int = 6
    encoder_attention_heads: int = 8
    decoder_attention_heads: int = 8
    encoder_ffn_dim: int = 2048
    decoder_ffn_dim: int = 2048
    activation_function: str = "relu"
    normalize_before: bool = False  # pre-norm, with one more norm at the top of each stack

    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0

    scale_embedding: bool = True
    normalize_embedding: bool = False
    tie_word_embeddings: bool = True
    output_bias: bool = False

    max_position_embeddings: int = 1024
    position_embedding_type: str = "sinusoidal"
    sinusoid_layout: str = "interleaved"
    position_offset: int = 0  # the first token's row in the table of positions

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

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check()

    def check(self) -> None:
        """Raise ValueError if no model can have these settings."""
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This model has format_version={self.format_version} and this code reads up to "
                f"{FORMAT_VERSION}: upgrade crossdec, or load the folder with trust_remote_code=True "
                "in a program that does not import crossdec."
            )
        for name in (*SIZES, "position_offset"):
            value, least = getattr(self, name), int(name in SIZES)
            if not isinstance(value, int) or value < least:
                raise InputError(f"{name}={value!r} must be a whole number of at least {least}.")
        for name in ("encoder_attention_heads", "decoder_attention_heads"):
            if self.d_model % getattr(self, name):
                raise InputError(
                    f"d_model={self.d_model} must be a multiple of {name}={getattr(self, name)}."
                )
        for name in ("dropout", "attention_dropout", "activation_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name}={getattr(self, name)} must be at least 0 and below 1.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name}={getattr(self, name)!r} must be one of {', '.join(choices)}.")
        if self.is_encoder_decoder and not self.add_cross_attention:
            raise InputError("add_cross_attention=False needs is_encoder_decoder=False.")
        if any(isinstance(pair, str) or len(pair) != 2 for pair in self.language_pairs):
            raise InputError(f"language_pairs={self.language_pairs} must hold [source, target] lists.")
        self._check_token_ids()

    def _check_token_ids(self) -> None:
        names = ("bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id")
        fields = {name: getattr(self, name) for name in (*names, "placeholder_token_ids")}
        fields["language_token_ids"] = list(self.language_token_ids.values())
        for name, value in fields.items():
            for token_id in value if isinstance(value, list) else [value]:
                if token_id is not None and not 0 <= token_id < self.vocab_size:
                    raise InputError(
                        f"{name}={token_id} is outside the vocabulary: vocab_size={self.vocab_size}."
                    )

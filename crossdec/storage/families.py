"""transformers' own encoder-decoders, each described as crossdec settings."""

from dataclasses import dataclass
from typing import Any

import transformers

from crossdec.errors import InputError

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
    "scale_embedding",
    "max_position_embeddings",
    "tie_word_embeddings",
    "bos_token_id",
    "pad_token_id",
    "eos_token_id",
    "decoder_start_token_id",
)

# Weights have the same names on both sides, apart from these.
TOKEN_TABLES = ("model.decoder.embed_tokens.weight", "model.encoder.embed_tokens.weight", "lm_head.weight")
SHARED_TABLE = "model.shared.weight"  # theirs only: the table that the three above are tied to
POSITION_TABLES = ("model.encoder.embed_positions.weight", "model.decoder.embed_positions.weight")
THEIR_BIAS, OUR_BIAS = "final_logits_bias", "lm_head.bias"  # (1, vocab_size) and (vocab_size,)


@dataclass(frozen=True)
class Family:
    name: str
    class_name: str
    normalize_before: bool
    normalize_embedding: bool
    sinusoid_layout: str | None  # None for learned positions
    position_offset: int | None  # None for the row after the padding token's id
    saves_positions: bool  # its files hold the table, so it can carry any positions
    output_bias: bool = True
    task: str = "translation"

    @property
    def model_class(self) -> Any:
        return getattr(transformers, self.class_name)

    def first_position(self, pad_token_id: int) -> int:
        return pad_token_id + 1 if self.position_offset is None else self.position_offset


# By model_type. An export takes the first that fits.
FAMILIES = {
    "marian": Family(
        "Marian",
        "MarianMTModel",
        normalize_before=False,
        normalize_embedding=False,
        sinusoid_layout="halves",
        position_offset=0,
        saves_positions=False,
    ),
    "bart": Family(
        "BART",
        "BartForConditionalGeneration",
        normalize_before=False,
        normalize_embedding=True,
        sinusoid_layout=None,
        position_offset=2,
        saves_positions=True,
        task="text2text",
    ),
    "mbart": Family(
        "mBART",
        "MBartForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=True,
        sinusoid_layout=None,
        position_offset=2,
        saves_positions=True,
    ),
    "m2m_100": Family(
        "M2M100/NLLB",
        "M2M100ForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=False,
        sinusoid_layout="fairseq",
        position_offset=None,
        saves_positions=False,
        output_bias=False,
    ),
    "pegasus": Family(
        "Pegasus",
        "PegasusForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=False,
        sinusoid_layout="halves",
        position_offset=0,
        saves_positions=True,
        task="text2text",
    ),
}


def find_family(model_type: str) -> Family:
    if model_type not in FAMILIES:
        names = ", ".join(family.name for family in FAMILIES.values())
        raise InputError(f"A {model_type!r} model cannot be converted; choose one of the families {names}.")
    return FAMILIES[model_type]

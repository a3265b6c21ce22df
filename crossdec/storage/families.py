"""transformers' own encoder-decoders, each described as crossdec settings."""

from dataclasses import dataclass
from typing import Any

import transformers

from crossdec.errors import InputError

# The token embeddings and the output layer, by crossdec's names, which are BART's.
ENCODER_TABLE, DECODER_TABLE = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
HEAD = "lm_head.weight"
SHARED_TABLE = "model.shared.weight"  # theirs only: the table that the three above are tied to


@dataclass(frozen=True)
class Family:
    name: str
    class_name: str

    @property
    def model_class(self) -> Any:
        return getattr(transformers, self.class_name)


@dataclass(frozen=True)
class BartFamily(Family):
    normalize_before: bool
    normalize_embedding: bool
    sinusoid_layout: str | None  # None for learned positions
    position_offset: int | None  # None for the row after the padding token's id
    saves_positions: bool  # its files hold the table, so it can carry any positions
    output_bias: bool = True
    task: str = "translation"

    def first_position(self, pad_token_id: int) -> int:
        return pad_token_id + 1 if self.position_offset is None else self.position_offset


@dataclass(frozen=True)
class T5Family(Family):
    shares_position_bias: bool = True  # the first layer's table serves the whole stack


# By model_type. An export takes the first that fits.
FAMILIES: dict[str, Family] = {
    "marian": BartFamily(
        "Marian",
        "MarianMTModel",
        normalize_before=False,
        normalize_embedding=False,
        sinusoid_layout="halves",
        position_offset=0,
        saves_positions=False,
    ),
    "bart": BartFamily(
        "BART",
        "BartForConditionalGeneration",
        normalize_before=False,
        normalize_embedding=True,
        sinusoid_layout=None,
        position_offset=2,
        saves_positions=True,
        task="text2text",
    ),
    "mbart": BartFamily(
        "mBART",
        "MBartForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=True,
        sinusoid_layout=None,
        position_offset=2,
        saves_positions=True,
    ),
    "m2m_100": BartFamily(
        "M2M100/NLLB",
        "M2M100ForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=False,
        sinusoid_layout="fairseq",
        position_offset=None,
        saves_positions=False,
        output_bias=False,
    ),
    "pegasus": BartFamily(
        "Pegasus",
        "PegasusForConditionalGeneration",
        normalize_before=True,
        normalize_embedding=False,
        sinusoid_layout="halves",
        position_offset=0,
        saves_positions=True,
        task="text2text",
    ),
    "t5": T5Family("T5", "T5ForConditionalGeneration"),  # also v1.1, Flan-T5, ByT5 and MADLAD-400
    "mt5": T5Family("mT5", "MT5ForConditionalGeneration"),
    "umt5": T5Family("UMT5", "UMT5ForConditionalGeneration", shares_position_bias=False),
}


def find_family(model_type: str) -> Family:
    if model_type not in FAMILIES:
        names = ", ".join(family.name for family in FAMILIES.values())
        raise InputError(f"A {model_type!r} model cannot be converted; choose one of the families {names}.")
    return FAMILIES[model_type]

"""What the user asked of `crossdec train`. Each field is a flag, and None leaves the choice to the plan."""

import difflib
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from crossdec.errors import InputError, InputTypeError
from crossdec.storage.starter import STARTERS
from crossdec.training.recipe.values import parse

DEFAULT_MINUTES = 10.0
SHAPE_FLAGS = ("d_model", "encoder_layers", "decoder_layers", "ffn_dim", "heads")
MODELS = ("base", "teacher")
# These say where and how a run happens, not what it learns, so a resumed run may change them.
CIRCUMSTANCES = (
    *("output", "overwrite", "resume", "dry_run", "save_steps", "cache", "report_to", "license", "shortlist"),
    *("device", "threads", "corpora", "valid"),
)
CONFLICTS = [
    ("base", ("preset", "tokenizer", "vocab_size"), "the model keeps its shape and tokenizer"),
    ("base", ("d_model", "encoder_layers", "ffn_dim", "heads"), "only the decoder's depth can change"),
    ("tokenizer", ("vocab_size",), "the tokenizer has a size already"),
    ("pairs", ("source_lang", "target_lang"), "both name the languages"),
    ("reverse_first", ("pairs", "base", "tokenizer"), "a language tag cannot change sides"),
    ("resume", ("overwrite",), "one continues a run and the other replaces it"),
    ("lora", ("extend_vocabulary", "decoder_layers"), "the adapter would not fit the model it was made for"),
]
# They act only on training steps.
STEP_FLAGS = (
    *("minutes", "weights", "final_weights", "final_share", "temperature", "augment", "select", "metric"),
    *("patience", "average_last", "save_steps", "report_to", "learning_rate", "batch_tokens"),
    *("label_smoothing", "weight_decay", "reverse_first", "consistency_after", "dtype"),
    *("monolingual", "teacher", "retain"),
    *("warmup_steps", "decay_share"),
)


@dataclass(frozen=True, kw_only=True)
class Options:
    corpora: list[str]
    output: Path
    valid: list[str] | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    pairs: list[tuple[str, str]] | None = None
    encoding: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    clean: bool = True
    max_length: int | None = None
    task: str | None = None
    cache: bool = True
    monolingual: list[str] | None = None
    teacher: str | None = None

    weights: list[float] | None = None
    temperature: float = 2.0
    final_weights: list[float] | None = None
    final_share: float | None = None
    select: bool = True
    augment: dict[str, float] | None = None

    minutes: float | None = None
    max_steps: int | None = None
    metric: str | None = None
    patience: int | None = None
    average_last: float = 0.0
    seed: int = 0
    save_steps: int | None = None
    resume: bool = False
    overwrite: bool = False
    dry_run: bool = False
    report_to: list[str] | None = None
    license: str | None = None
    shortlist: bool | None = None

    base: str | None = None
    lora: bool = False
    extend_vocabulary: bool = False
    retain: float | None = None

    preset: str | None = None
    tokenizer: str | None = None
    vocab_size: int | None = None
    d_model: int | None = None
    encoder_layers: int | None = None
    decoder_layers: int | None = None
    ffn_dim: int | None = None
    heads: int | None = None
    dropout: float | None = None
    learning_rate: float | None = None
    warmup_steps: int = 100
    decay_share: float = 0.7
    batch_tokens: int | None = None
    label_smoothing: float = 0.1
    weight_decay: float | None = None
    reverse_first: float | None = None
    consistency_after: float | Literal["off"] | None = None

    device: str | None = None
    dtype: str | None = None
    threads: int | None = None

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "Options":
        """From the command's flags or the function's keywords. None stands for the default."""
        names = [field.name for field in fields(cls)]
        for name in given.keys() - names:
            close = "".join(
                f"; did you mean `{other}`?" for other in difflib.get_close_matches(name, names, 1)
            )
            raise InputTypeError(f"train() has no option {name}{close or '.'}")
        required = ("corpora", "output")
        return cls(
            **{
                name: parse(name, value)
                for name, value in given.items()
                if value is not None or name in required
            }
        )

    def __post_init__(self) -> None:
        for name, others, reason in CONFLICTS:
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    raise InputError(f"`{name}` and `{other}` do not go together: {reason}.")
        for name in ("lora", "extend_vocabulary", "retain"):
            if self.is_given(name) and not self.base:
                raise InputError(f"`{name}` adapts a trained model; name one with `base`.")
        for name in ("weights", "final_weights"):
            if (weights := getattr(self, name)) and len(weights) != len(self.corpora):
                raise InputError(
                    f"`{name}` has {len(weights)} numbers for {len(self.corpora)} corpora; give one each."
                )
        if self.final_weights and self.final_share == 0:
            raise InputError("`final_weights` needs a `final_share` above 0.")
        for name in MODELS:
            if (model := getattr(self, name)) and Path(model).resolve().is_relative_to(self.output.resolve()):
                raise InputError(
                    f"`output` holds the model that `{name}` names; "
                    "choose another folder, so that it is kept."
                )

    @property
    def time_limit(self) -> float | None:
        """In minutes."""
        return DEFAULT_MINUTES if self.minutes is None and self.max_steps is None else self.minutes

    def is_given(self, name: str) -> bool:
        return getattr(self, name) != DEFAULTS[name]

    def recipe(self) -> dict[str, Any]:
        """What settings.json stores, by flag. A starter goes by name, since its folder may move."""
        values = asdict(self)
        values |= {name: STARTER_NAMES.get(values[name], values[name]) for name in MODELS}
        return {flag(name): value for name, value in values.items() if name not in CIRCUMSTANCES}


DEFAULTS = {field.name: field.default for field in fields(Options) if field.default is not MISSING}
STARTER_NAMES = {folder: name for name, folder in STARTERS.items()}


def flag(name: str) -> str:
    return {"base": "--from"}.get(name, "--" + name.replace("_", "-"))

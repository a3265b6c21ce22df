"""What the user asked of `crossdec train`. Each field is a flag, and None leaves the choice to the plan."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from crossdec.errors import InputError
from crossdec.storage.starter import STARTER_MODEL

DEFAULT_MINUTES = 10.0
SHAPE_FLAGS = ("d_model", "encoder_layers", "decoder_layers", "ffn_dim", "heads")
# These say where and how a run happens, not what it learns, so a resumed run may change them.
CIRCUMSTANCES = (
    "output",
    "overwrite",
    "resume",
    "save_steps",
    "device",
    "threads",
    "license",
    "corpora",
    "valid",
)


@dataclass(frozen=True, kw_only=True)
class Options:
    corpora: list[str]
    output: Path
    valid: list[str] | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    pairs: list[tuple[str, str]] | None = None
    weights: list[float] | None = None
    temperature: float = 2.0
    encoding: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    clean: bool = True
    max_length: int | None = None
    task: str | None = None

    minutes: float | None = None
    max_steps: int | None = None
    metric: str | None = None
    patience: int | None = None
    average_last: float = 0.0
    seed: int = 0
    save_steps: int | None = None
    resume: bool = False
    overwrite: bool = False
    license: str | None = None

    base: str | None = None
    lora: bool = False
    extend_vocabulary: bool = False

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
    batch_tokens: int | None = None
    label_smoothing: float = 0.1
    weight_decay: float | None = None
    reverse_first: float | None = None
    consistency_after: float | Literal["off"] | None = None

    device: str | None = None
    dtype: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        conflicts = [
            (
                "base",
                ("preset", "tokenizer", "vocab_size", *SHAPE_FLAGS),
                "the model keeps its shape and tokenizer",
            ),
            ("tokenizer", ("vocab_size",), "the tokenizer has a size already"),
            ("pairs", ("source_lang", "target_lang"), "both name the languages"),
            ("reverse_first", ("pairs", "base", "tokenizer"), "a language tag cannot change sides"),
            ("resume", ("overwrite",), "one continues a run and the other replaces it"),
            ("lora", ("extend_vocabulary",), "the adapter would not fit the model it was made for"),
        ]
        for name, others, reason in conflicts:
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    raise InputError(f"`{name}` and `{other}` do not go together: {reason}.")
        for name in ("lora", "extend_vocabulary"):
            if getattr(self, name) and not self.base:
                raise InputError(f"`{name}` adapts a trained model; name one with `base`.")
        if self.weights and len(self.weights) != len(self.corpora):
            raise InputError(
                f"`weights` has {len(self.weights)} numbers for {len(self.corpora)} corpora; give one each."
            )
        if self.base and Path(self.base).resolve().is_relative_to(self.output.resolve()):
            raise InputError(
                "`output` holds the model that `base` names; choose another folder, so that it is kept."
            )

    @property
    def time_limit(self) -> float | None:
        """In minutes."""
        return DEFAULT_MINUTES if self.minutes is None and self.max_steps is None else self.minutes

    def recipe(self) -> dict[str, Any]:
        fields = asdict(self) | ({"base": "starter"} if self.base == STARTER_MODEL else {})
        return {flag(name): value for name, value in fields.items() if name not in CIRCUMSTANCES}


def flag(name: str) -> str:
    return {"base": "--from"}.get(name, "--" + name.replace("_", "-"))

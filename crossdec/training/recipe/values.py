"""The values that each option of `crossdec train` takes, whether as a flag's text or as a Python keyword."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.errors import InputError, InputTypeError
from crossdec.storage.starter import resolve_starter

Parser = Callable[[str, Any], Any]  # from an option's name and the value as given

CHOICES = {
    "task": ("translation", "text2text"),
    "metric": ("bleu", "chrf", "exact", "loss"),
    "preset": ("tiny", "small", "base", "big", "fast"),
    "dtype": ("float32", "bfloat16", "float16"),
}


@dataclass(frozen=True)
class Whole:
    low: int
    high: int

    def __call__(self, name: str, value: Any) -> int:
        number = as_number(name, value, int)
        if not self.low <= number <= self.high:
            raise InputError(f"`{name}` must be from {self.low:,} to {self.high:,}, not {value}.")
        return number


@dataclass(frozen=True)
class Positive:
    high: float

    def __call__(self, name: str, value: Any) -> float:
        number = as_number(name, value, float)
        if not 0 < number <= self.high:
            raise InputError(f"`{name}` must be a number above 0 and at most {self.high:,}, not {value}.")
        return number


def as_number(name: str, value: Any, kind: type) -> Any:
    wanted = "a whole number" if kind is int else "a number"
    if isinstance(value, bool) or not isinstance(value, str | (Integral if kind is int else Real)):
        raise InputTypeError(f"`{name}` must be {wanted}, not {value!r}.")
    try:
        return kind(value)
    except (ValueError, OverflowError):
        raise InputError(f"`{name}` must be {wanted}, not {value!r}.") from None


def between(name: str, value: Any, low: float, high: float) -> float:
    if not low <= (number := as_number(name, value, float)) <= high:
        raise InputError(f"`{name}` must be from {low:g} to {high:g}, not {value}.")
    return number


def share(name: str, value: Any) -> float:
    if not 0 <= (number := as_number(name, value, float)) < 1:
        raise InputError(f"`{name}` must be at least 0 and below 1, not {value}.")
    return number


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputTypeError(f"`{name}` must be True or False, not {value!r}.")
    return value


def text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputTypeError(f"`{name}` must be a name or a path, not {type(value).__name__}.")
    if not (found := os.fspath(value)):
        raise InputError(f"`{name}` is empty; give it a value or leave it out.")
    return found


def choice(name: str, value: Any) -> str:
    if (word := str(value).removeprefix("torch.")) not in CHOICES[name]:
        raise InputError(f"`{name}` must be one of {', '.join(CHOICES[name])}, not {value}.")
    return word


def texts(name: str, value: Any) -> list[str]:
    if not (found := [text(name, each) for each in (value if isinstance(value, list | tuple) else [value])]):
        raise InputError(f"`{name}` is an empty list; name at least one.")
    return found


def items(name: str, value: Any) -> list[Any]:
    if not isinstance(value, Iterable):
        raise InputTypeError(f"`{name}` must be a list, not {value!r}.")
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else list(value)


def language_pairs(name: str, value: Any) -> list[tuple[str, str]]:
    pairs = [
        pair.split(":" if ":" in pair else "-") if isinstance(pair, str) else items(name, pair)
        for pair in items(name, value)
    ]
    if not pairs or not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise InputError(f"`{name}` must look like en-de,de-en or pt-BR:en, not {value}.")
    return [(text(name, source), text(name, target)) for source, target in pairs]


def weights(name: str, value: Any) -> list[float]:
    """A final stage may leave a corpus out."""
    numbers = [as_number(name, item, float) for item in items(name, value)]
    if not any(numbers):
        raise InputError(f"`{name}` needs a number above 0.")
    return [
        number if number == 0 and name == "final_weights" else between(name, number, 1e-6, 1e6)
        for number in numbers
    ]


def augmentation(name: str, value: Any) -> dict[str, float]:
    """`off`, `on`, and shares as KIND=SHARE, read in order. Other kinds keep their defaults."""
    if isinstance(value, bool):
        value = "on" if value else "off"
    shares: dict[str, float] = {}
    for item in (
        [f"{kind}={n}" for kind, n in value.items()] if isinstance(value, Mapping) else items(name, value)
    ):
        kind, _, number = str(item).partition("=")
        if item == "on":
            shares = {kind: default for kind, default in DEFAULT_SHARES.items() if default}
        elif item == "off":
            shares = dict.fromkeys(DEFAULT_SHARES, 0.0)
        elif kind in DEFAULT_SHARES and number:
            shares[kind] = 0.0 if number == "off" else between(name, number, 0, 1)
        else:
            raise InputError(
                f"`{name}` takes on, off or KIND=SHARE, not {item}; "
                f"the kinds are {', '.join(DEFAULT_SHARES)}."
            )
    return shares


def column(name: str, value: Any) -> str:
    return str(value) if isinstance(value, int) else text(name, value)


STEPS = 10**9
PARSERS: dict[str, Parser] = {
    **dict.fromkeys(CHOICES, choice),
    **dict.fromkeys(["corpora", "valid", "monolingual", "report_to"], texts),
    **dict.fromkeys(["source_lang", "target_lang", "encoding", "license"], text),
    **dict.fromkeys(["source_column", "target_column"], column),
    **dict.fromkeys(
        ["base", "teacher", "tokenizer"], lambda name, value: str(resolve_starter(text(name, value)))
    ),
    **dict.fromkeys(["clean", "cache", "select", "shortlist", "resume", "overwrite", "dry_run"], switch),
    **dict.fromkeys(["lora", "extend_vocabulary"], switch),
    **dict.fromkeys(["weights", "final_weights"], weights),
    **dict.fromkeys(["final_share", "average_last", "dropout", "label_smoothing"], share),
    **dict.fromkeys(["weight_decay", "reverse_first", "retain"], share),
    **dict.fromkeys(["encoder_layers", "decoder_layers"], Whole(1, 256)),
    "output": lambda name, value: Path(text(name, value)).expanduser(),
    "device": lambda name, value: str(value),
    "pairs": language_pairs,
    "augment": augmentation,
    "temperature": lambda name, value: between(name, value, 0.1, 1e6),
    "minutes": Positive(1_000_000),
    "learning_rate": Positive(10),
    "consistency_after": lambda name, value: value if value == "off" else Positive(STEPS)(name, value),
    "decay_share": lambda name, value: between(name, value, 0, 1),
    "warmup_steps": Whole(0, STEPS),
    "max_steps": Whole(0, STEPS),
    "save_steps": Whole(1, STEPS),
    "patience": Whole(1, STEPS),
    "seed": Whole(0, 2**32 - 1),
    "max_length": Whole(1, 65_536),
    "vocab_size": Whole(256, 1_000_000),
    "d_model": Whole(1, 32_768),
    "ffn_dim": Whole(1, 262_144),
    "heads": Whole(1, 1024),
    "batch_tokens": Whole(1, 2**24),
    "threads": Whole(1, 1024),
}


def parse(name: str, value: Any) -> Any:
    return PARSERS[name](name, value)

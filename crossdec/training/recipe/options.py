"""The options of `crossdec train` and `crossdec.train`. A default of None leaves the choice to the plan.

To add one, declare it here and read it where it acts. A resumed run must repeat it, unless `stored=False`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.errors import InputError
from crossdec.storage.folder import STARTERS, resolve_starter
from crossdec.system import options as shared
from crossdec.system.options import Choice, Number, OrOff, Several, Whole, items, option, switch, text
from crossdec.training import AVERAGE_LAST, DECAY_SHARE, LABEL_SMOOTHING, WARMUP_STEPS

DEFAULT_MINUTES = 10.0
MOST_STEPS = 10**9
SHARE = Number(0, below=1, metavar="SHARE")
CORPORA = Several(text, "CORPUS")

# Tags
STEPS = "acts only on training steps, so it is idle with max_steps=0"
REVERSE = "also applies to the reverse model that back-translation trains"
MODEL = "names a trained model, which the output must not replace"
PER_CORPUS = "has a number for each corpus"

ADAPTS = {"base": "it adapts a trained model"}
NEW_MODEL = {"base": "the model keeps its tokenizer and shape"}
shape_option = partial(option, tags=[REVERSE], excludes=NEW_MODEL)
step_option = partial(option, tags=[STEPS])


def model_name(value: Any) -> str:
    """Parses a folder or a Hub name. A starter's name gives its folder."""
    return str(resolve_starter(text(value)))


def language_pairs(value: Any) -> list[tuple[str, str]]:
    """Parses `en-de,pt-BR:en`, or a list of such words or of pairs of codes."""
    pairs = [
        pair.split(":" if ":" in pair else "-") if isinstance(pair, str) else items(pair)
        for pair in items(value)
    ]
    if not pairs or not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise InputError(f"must look like en-de,de-en or pt-BR:en, not {value}")
    return [(text(source), text(target)) for source, target in pairs]


def corpus_weights(value: Any, *, allow_zero: bool = False) -> list[float]:
    """Parses a list of weights."""
    numbers = [Number(0)(item) for item in items(value)]
    if not any(numbers):
        raise InputError("needs a number above 0")
    return [0.0 if allow_zero and not number else Number(1e-6, 10**6)(number) for number in numbers]


def augmentation_shares(value: Any) -> dict[str, float]:
    """Parses `off`, `on` and shares as KIND=SHARE, in order. Other kinds are left to the plan."""
    if isinstance(value, bool):
        value = "on" if value else "off"
    elif isinstance(value, Mapping):
        value = [f"{kind}={share}" for kind, share in value.items()]
    shares: dict[str, float] = {}
    for item in items(value):
        kind, _, share = str(item).partition("=")
        if item == "on":
            shares = dict(DEFAULT_SHARES)
        elif item == "off":
            shares = dict.fromkeys(DEFAULT_SHARES, 0.0)
        elif kind in DEFAULT_SHARES and share:
            shares[kind] = OrOff(Number(0, 1), off=0.0)(share)
        else:
            kinds = ", ".join(DEFAULT_SHARES)
            raise InputError(f"takes on, off or KIND=SHARE, not {item}; the kinds are {kinds}")
    return shares


@dataclass(frozen=True, kw_only=True)
class Options(shared.HardwareOptions, shared.OverwriteOption, shared.ReadingOptions, shared.LanguageOptions):
    """What the user asked of a run."""

    # Resuming compares the corpora by their content, so their names are not among the stored options.
    corpora: list[str] = option(
        shared.REQUIRED,
        CORPORA,
        "a file, the prefix of two aligned files, a folder of those, or hf:owner/name",
        flag="corpora",
        stored=False,
    )
    output: Path = option(shared.REQUIRED, shared.path, "the model's folder", metavar="DIR", stored=False)
    dry_run: bool = option(False, switch, "print the plan, and train nothing", stored=False)
    dtype: str | None = option(
        None, shared.DTYPE, "number format (default: bfloat16 where it is fast)", tags=[STEPS, REVERSE]
    )

    valid: list[str] | None = option(
        None, CORPORA, "validation pairs; may be repeated (default: held out)", stored=False, group="data"
    )
    pairs: list[tuple[str, str]] | None = option(
        None,
        language_pairs,
        "several directions in one model, such as en-de,en-fr,de-en",
        excludes=dict.fromkeys(["source_lang", "target_lang"], "both name the languages"),
    )
    task: str | None = option(None, Choice("translation", "text2text"), "text2text needs no languages")
    clean: bool = option(True, switch, "keep empty, repeated and lopsided pairs")
    max_length: int | None = option(
        None, Whole(1, 65_536), "drop pairs with more tokens (default: 512 for translation)", tags=[REVERSE]
    )
    cache: bool = option(True, switch, "keep no prepared copy of the corpora", stored=False)
    monolingual: list[str] | None = option(
        None, Several(text, "FILE"), "target-language text to back-translate; may be repeated", tags=[STEPS]
    )
    teacher: str | None = option(
        None, model_name, "also learn from this model's translations and distribution", tags=[STEPS, MODEL]
    )

    weights: list[float] | None = option(
        None,
        corpus_weights,
        "how often each corpus's pairs are drawn, such as 1,4 (default: by --temperature)",
        tags=[STEPS, PER_CORPUS],
        group="mixing and augmentation",
    )
    temperature: float = step_option(
        2.0, Number(0.1, 10**6), "1 draws corpora and directions by size, and more evens them"
    )
    final_weights: list[float] | None = option(
        None,
        partial(corpus_weights, allow_zero=True),
        "the weights in a final stage, where 0 leaves a corpus out",
        tags=[STEPS, PER_CORPUS],
    )
    final_share: float | None = step_option(None, SHARE, "a final stage's share of the budget (default: 0.2)")
    select: bool = step_option(True, switch, "draw from all pairs, however short the budget")
    augment: Mapping[str, float] | None = step_option(
        None,
        augmentation_shares,
        f"on, off, or shares of the batches; the kinds are {', '.join(DEFAULT_SHARES)}",
        metavar="KIND=SHARE,...",
    )

    minutes: float | None = step_option(
        None,
        Number(above=0, high=10**6),
        f"wall time of the whole command (default: {DEFAULT_MINUTES:g}, or no limit with --max-steps)",
        group="run",
    )
    max_steps: int | None = option(
        None, Whole(0, MOST_STEPS), "number of updates; 0 saves an untrained model", tags=[REVERSE]
    )
    metric: str | None = step_option(
        None, Choice("bleu", "chrf", "exact", "loss"), "picks the best model (default: chrf)"
    )
    patience: int | None = step_option(None, Whole(1, MOST_STEPS), "stop after N validations with no gain")
    tune_decoding: bool = step_option(
        True, switch, "choose no length penalty and no ban on repeats at the end", stored=False
    )
    average_last: float = step_option(
        AVERAGE_LAST, SHARE, "end on the mean of the weights over this last share of the budget"
    )
    seed: int = option(0, Whole(0, 2**32 - 1), "fixes the weights, batches and dropout", tags=[REVERSE])
    save_steps: int | None = step_option(
        None, Whole(1, MOST_STEPS), "also write a checkpoint every N steps, and keep the last", stored=False
    )
    resume: bool = option(
        False,
        switch,
        "go on from the last checkpoint in DIR",
        excludes={"overwrite": "one continues a run and the other replaces it"},
        stored=False,
    )
    report_to: Sequence[str] | None = step_option(
        None, Several(text, "NAME"), "one of transformers' loggers, such as tensorboard", stored=False
    )
    license: str | None = option(
        None, text, "licence for the model card, such as cc-by-4.0 (default: that of --from)", stored=False
    )
    shortlist: bool | None = option(
        None, switch, "learn a shortlist (default: only for a new translator)", stored=False
    )

    base: str | None = option(
        None,
        model_name,
        "a folder, a Hub model, or `starter`",
        flag="--from",
        metavar="MODEL",
        tags=[MODEL, REVERSE],
        group="fine-tuning",
    )
    retain: float | None = step_option(
        None, SHARE, "MODEL's share of the finished weights (default: 0.5 for a new domain)", needs=ADAPTS
    )
    lora: bool = option(
        False,
        switch,
        "train an adapter, saved in DIR/adapter and merged into DIR",
        needs=ADAPTS,
        excludes={"extend_vocabulary": "the adapter would not fit its model"},
        tags=[REVERSE],
    )
    extend_vocabulary: bool = option(
        False, switch, "add the characters and language codes that MODEL lacks", needs=ADAPTS, tags=[REVERSE]
    )
    new_vocabulary: bool | None = option(
        None,
        switch,
        "keep MODEL's layers and learn a new vocabulary (default: for a language that it spells badly)",
        needs=ADAPTS,
        excludes={
            "lora": "the adapter would not fit its model",
            "extend_vocabulary": "that keeps the old one",
        },
        tags=[REVERSE],
    )

    preset: str | None = shape_option(
        None,
        Choice("tiny", "small", "base", "big", "fast"),
        "a named shape",
        group="model (default: chosen from the corpus, the budget and the device)",
    )
    vocab_size: int | None = shape_option(
        None,
        Whole(256, 10**6),
        "subword tokens to learn; 256 gives plain bytes",
        excludes=NEW_MODEL | {"tokenizer": "the tokenizer has a size already"},
    )
    tokenizer: str | None = shape_option(None, model_name, "a folder or Hub model to take the tokenizer from")
    d_model: int | None = shape_option(None, Whole(1, 32_768), "the model's width")
    encoder_layers: int | None = shape_option(None, Whole(1, 256), "the encoder's depth")
    decoder_layers: int | None = shape_option(None, Whole(1, 256), "the decoder's depth")
    ffn_dim: int | None = shape_option(None, Whole(1, 262_144), "width of the feed-forward layers")
    heads: int | None = shape_option(None, Whole(1, 1024), "attention heads")
    dropout: float | None = option(None, SHARE, "share of the activations to drop", tags=[REVERSE])
    learning_rate: float | None = option(
        None, Number(above=0, high=10), "the peak learning rate", tags=[STEPS, REVERSE]
    )
    warmup_steps: int = step_option(
        WARMUP_STEPS, Whole(0, MOST_STEPS), "steps in which the rate rises, but at most a tenth of the budget"
    )
    decay_share: float = step_option(
        DECAY_SHARE, Number(0, 1), "last share of the budget, in which the rate falls to 0"
    )
    batch_tokens: int | None = option(
        None, Whole(1, 2**24), "tokens in one update, over all processes", tags=[STEPS, REVERSE]
    )
    label_smoothing: float = step_option(LABEL_SMOOTHING, SHARE, "share of a label spread over all tokens")
    weight_decay: float | None = step_option(None, Number(0, below=1), "strength of the weight decay")
    reverse_first: float | None = step_option(
        None,
        SHARE,
        "for this share of the budget, also learn from target to source",
        excludes=dict.fromkeys(["pairs", "base", "tokenizer"], "a language tag cannot change sides"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, weights in self.keywords(PER_CORPUS).items():
            if weights and len(weights) != len(self.corpora):
                raise InputError(
                    f"`{name}` has {len(weights)} numbers for {len(self.corpora)} corpora; give one each."
                )
        if self.final_weights and self.final_share == 0:
            raise InputError("`final_weights` needs a `final_share` above 0.")
        for name, model in self.keywords(MODEL).items():
            if model and Path(model).resolve().is_relative_to(self.output.resolve()):
                raise InputError(
                    f"`output` holds the model that `{name}` names; choose another folder, to keep it."
                )

    @property
    def time_limit(self) -> float | None:
        """The run's minutes, or None if only its steps limit it."""
        return DEFAULT_MINUTES if self.minutes is None and self.max_steps is None else self.minutes

    def minutes_for(self, share: float) -> float | None:
        """Returns a share of the run's minutes, or None if it has no time limit."""
        return self.time_limit and share * self.time_limit

    def recipe(self) -> dict[str, Any]:
        """Returns the stored options by flag. A starter goes by name, since its folder may move."""
        starters = {folder: name for name, folder in STARTERS.items()}
        values = self.keywords()
        values |= {name: starters.get(model, model) for name, model in self.keywords(MODEL).items()}
        stored = {name: each for name, each in self.declared().items() if each.stored}
        return {each.flag or "--" + name.replace("_", "-"): values[name] for name, each in stored.items()}

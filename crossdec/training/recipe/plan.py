"""Choosing the model's shape, vocabulary and regularisation from the corpus, the budget and the device."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from crossdec.configuration import CrossDecConfig
from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.errors import InputError
from crossdec.training.recipe.options import SHAPE_FLAGS, Options


@dataclass(frozen=True)
class Shape:
    d_model: int
    encoder_layers: int
    decoder_layers: int
    ffn_dim: int
    heads: int

    @property
    def weights(self) -> int:
        """In the layers' matrices."""
        attention, feed_forward = 4 * self.d_model**2, 2 * self.d_model * self.ffn_dim
        return self.encoder_layers * (attention + feed_forward) + self.decoder_layers * (
            2 * attention + feed_forward
        )

    @property
    def depth(self) -> float:
        """In encoder layers' worth of activations."""
        return self.encoder_layers + 1.5 * self.decoder_layers


PRESETS = {
    "tiny": Shape(128, 4, 4, 256, 4),
    "small": Shape(256, 4, 4, 1024, 4),
    "base": Shape(512, 6, 6, 2048, 8),
    "big": Shape(1024, 6, 6, 4096, 16),
    "fast": Shape(128, 4, 2, 256, 4),
}
# For a large corpus, widest first. A deep encoder with a shallow decoder learns about as much from a token
# (Kasai et al., 2021), gets through more of them, and decodes faster.
LARGE_CORPUS = 5e6  # tokens
DEEP_ENCODERS = [
    Shape(1024, 12, 3, 4096, 16),
    Shape(768, 12, 3, 3072, 12),
    Shape(512, 12, 3, 2048, 8),
    Shape(384, 8, 2, 1536, 6),
    Shape(256, 6, 2, 1024, 4),
    Shape(256, 4, 2, 768, 4),
    Shape(192, 4, 2, 768, 4),
    Shape(128, 4, 2, 512, 4),
]

# Rough rates, used only to guess how many tokens a time budget will buy.
FLOPS_PER_CORE, FLOPS_PER_GPU = 80e9, 10e12
BFLOAT16_GAIN = 3.5
ACTIVATIONS_PER_CORE = 5e6  # a second, through norms, attention and sums; they bound a narrow model
STEPS_PER_SECOND_PER_GPU = 12  # launching a step's kernels takes this long, however small they are
BYTES_PER_TOKEN = 4.2

# Bytes of text that a tokenizer is learnt from: the least, the most, and for each token.
TOKENIZER_SAMPLES, SAMPLE_PER_TOKEN = (16_000_000, 50_000_000), 2000

# Batches, in tokens for each process.
CPU_BATCHES, GPU_BATCHES = (2048, 4096), (8192, 16384, 32768)
ENOUGH_UPDATES = 5000  # a larger batch is taken only if it leaves this many
BYTES_PER_WEIGHT = 16  # with its gradient and the optimizer's state

# A large validation set is thinned to this share of the tokens that the run trains on, but to no fewer pairs.
VALID_SHARE, FEWEST_VALID = 0.01, 1000

# A short run from scratch needs all its steps to learn to translate. So augmentation grows from nothing to
# its full shares between these numbers of trained tokens, but for the kinds that ordinary input depends on.
AUGMENTED_TOKENS, ALWAYS_AUGMENTED = (1e6, 10e6), ("typography", "placeholders")

# In epochs.
MANY_EPOCHS = 10  # from here on, a run lacks text more than it lacks time
CONSISTENCY_AFTER = 24.0  # until then a new pair teaches more than a second pass
MEMORY = 5  # weight decay fades an update within about this long
SHORTEST_MEMORY = 500  # but in no fewer steps than this
SUBWORD_DROPOUT = 0.25  # the share of the micro-batches, over many epochs


@dataclass(frozen=True)
class Hardware:
    device: str  # its type: cpu, cuda, mps
    cores: int  # of each process
    processes: int
    bfloat16: bool = False  # whether it is fast
    memory: float = math.inf  # bytes on the device

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"


@dataclass(frozen=True)
class Stage:
    """A part of a run with its own mix. The lists have an entry for each corpus in each direction."""

    share: float  # of the budget
    weights: list[float]  # how often a chosen pair comes up in an epoch
    chosen: list[float]  # the share of the pairs that is used, from the most useful down
    passes: list[float]  # expected, over the whole corpus


@dataclass(frozen=True)
class Plan:
    """Stored in settings.json. A field's default is what runs did before there was such a field."""

    shape: Shape
    vocab_size: int
    dropout: float
    muon: bool
    learning_rate: float
    weight_decay: float
    batch_tokens: int  # of one update, over all processes
    batch_parts: int
    reverse_first: float = 0.0
    consistency_after: float | None = None
    epochs: float = 0.0  # expected
    stages: list[Stage] = field(default_factory=list)
    augment: dict[str, float] | None = None  # None teaches placeholders and nothing else
    add_characters: bool = False
    retain: float = 0.0  # the original's share of the finished weights
    only_decoder: bool = False  # whether the encoder and the embeddings are frozen
    valid_stride: int = 1  # validation scores one pair in this many
    tokenizer_sample: int = TOKENIZER_SAMPLES[1]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Plan":
        stages = [Stage(**stage) for stage in fields.get("stages", [])]
        return cls(**{**fields, "shape": Shape(**fields["shape"]), "stages": stages})

    def __str__(self) -> str:
        shape, optimizer = self.shape, "Muon" if self.muon else "AdamW"
        return (
            f"{shape.encoder_layers}+{shape.decoder_layers} layers, width {shape.d_model}, "
            f"feed-forward {shape.ffn_dim}, {shape.heads} heads, a vocabulary of {self.vocab_size:,}, "
            f"dropout {self.dropout}, "
            f"{optimizer} at {self.learning_rate:.2g}, weight decay {self.weight_decay}, "
            f"batches of {self.batch_tokens:,} tokens"
            + f", both directions for the first {self.reverse_first:.0%}" * bool(self.reverse_first)
            + (f", two passes from epoch {self.consistency_after:g}" if self.consistency_after else "")
            + f", retaining {self.retain:.0%} of the original weights" * bool(self.retain)
            + ", training only the decoder's layers" * self.only_decoder
        )


def number_format(options: Options, shape: Shape, hardware: Hardware) -> str:
    """It is no part of the plan, since a run may be resumed on another machine."""
    if options.dtype == "float16" and not hardware.gpu:
        raise InputError("Training in float16 needs a GPU; use bfloat16 or float32.")
    repays = hardware.gpu or shape.d_model >= 128  # a CPU converts narrower matrices in vain
    return options.dtype or ("bfloat16" if hardware.bfloat16 and repays else "float32")


def validation_interval(options: Options, plan: Plan) -> float:
    """In steps, or as a share of the time. A short run validates less often, and a long one more."""
    # Over many epochs a model may pass its best, and more validations find that point more closely.
    times = 20 if options.patience else 10 if plan.epochs >= MANY_EPOCHS and not options.max_steps else 5
    if options.max_steps:
        return min(max(-(-options.max_steps // times), 1000 // times), 2000)
    minutes = options.time_limit or 1.0
    return (1 / 8 if options.patience else 1 / 2) if minutes < 2.5 else min(1 / times, 10 / minutes)


def make_plan(
    options: Options,
    corpus_bytes: int,
    hardware: Hardware,
    base: CrossDecConfig | None,
    tokenizer_size: int | None = None,  # of a tokenizer that the user named
    *,
    translating: bool = True,
) -> Plan:
    """All but its stages. `corpus_bytes` counts one side of the training pairs."""
    corpus_tokens = max(corpus_bytes / BYTES_PER_TOKEN, 1)
    if base is None:
        large = translating and corpus_tokens >= LARGE_CORPUS
        vocab_size = tokenizer_size or options.vocab_size
        plan = choose_shape(options, vocab_size, corpus_tokens, hardware, large=large)
    else:
        layers = base.encoder_layers, base.decoder_layers
        shape = Shape(base.d_model, *layers, base.decoder_ffn_dim, base.decoder_attention_heads)
        plan = fit(shape, base.vocab_size, options, corpus_tokens, hardware)

    # Outside translation, the case of a text or a typing error in it may be the very thing to learn.
    shares = dict(DEFAULT_SHARES) if translating else dict.fromkeys(DEFAULT_SHARES, 0.0)
    if translating and not base:
        shares["subwords"] = SUBWORD_DROPOUT if plan.epochs >= MANY_EPOCHS else 0.0
        low, high = AUGMENTED_TOKENS
        strength = min(max((plan.epochs * corpus_tokens - low) / (high - low), 0), 1)
        shares |= {kind: round(strength * shares[kind], 3) for kind in shares if kind not in ALWAYS_AUGMENTED}
    return replace(
        plan, augment=shares | (options.augment or {}), add_characters=bool(base) and not options.lora
    )


def choose_shape(
    options: Options, vocab_size: int | None, corpus_tokens: float, hardware: Hardware, *, large: bool
) -> Plan:
    """The largest shape that the corpus can fill, the budget can train and the device can hold."""
    shapes = DEEP_ENCODERS if large else [PRESETS[name] for name in ("big", "base", "small", "tiny")]
    # A wider shape's heads would not suit a width that the user gave.
    if width := options.d_model:
        shapes = [
            shape for shape in shapes[:-1] if shape.d_model <= width and width % shape.heads == 0
        ] + shapes[-1:]
    overrides = {name: getattr(options, name) for name in SHAPE_FLAGS if getattr(options, name)}
    tokens_per_weight = 8 if large else 4
    for shape in [PRESETS[options.preset]] if options.preset else shapes:
        shape = replace(shape, **overrides)
        # More text supports more pieces, but the output layer must not outweigh the rest of the model.
        most = max(8000, 31.25 * shape.d_model) if large else 62.5 * shape.d_model
        suited = min(max(round(8 * math.sqrt(corpus_tokens), -3), 1000), most, 62.5 * shape.d_model, 32000)
        plan = fit(shape, vocab_size or int(suited), options, corpus_tokens, hardware)
        trained = plan.epochs * corpus_tokens >= tokens_per_weight * shape.weights
        needed = BYTES_PER_WEIGHT * (shape.weights + shape.d_model * plan.vocab_size)
        if trained and corpus_tokens >= shape.weights / 5 and needed <= hardware.memory / 3:
            break
    if needed > hardware.memory * hardware.processes:
        raise InputError(
            f"Training a model of this shape needs over {needed / 1e9:,.0f} GB, and the device has "
            f"{hardware.memory / 1e9:,.0f}; lower `d_model`, `ffn_dim`, `vocab_size` or the number of layers."
        )
    return plan


def expected_tokens(
    shape: Shape, vocab_size: int, batch_tokens: int, options: Options, hardware: Hardware
) -> float:
    """The target tokens that the budget should buy."""
    flops = FLOPS_PER_GPU if hardware.gpu else FLOPS_PER_CORE
    if number_format(options, shape, hardware) != "float32" and (hardware.bfloat16 or hardware.gpu):
        flops *= BFLOAT16_GAIN
    matmuls = 6 * (shape.weights + shape.d_model * vocab_size) / flops  # seconds for a token
    if hardware.gpu:
        speed = min(hardware.processes / matmuls, STEPS_PER_SECOND_PER_GPU * batch_tokens)
    else:
        the_rest = shape.depth * shape.d_model / ACTIVATIONS_PER_CORE
        speed = hardware.processes * hardware.cores / (matmuls + the_rest)
    return min(
        math.inf if options.time_limit is None else 60 * options.time_limit * speed,
        options.max_steps * batch_tokens if options.max_steps else math.inf,
    )


def choose_batch(
    shape: Shape, vocab_size: int, options: Options, corpus_tokens: float, hardware: Hardware
) -> int:
    """A larger batch uses the device better, and spreads the optimizer's step over more tokens."""
    batch, *larger = [size * hardware.processes for size in GPU_BATCHES] if hardware.gpu else CPU_BATCHES
    # Roughly what a token keeps for the backward pass, in half precision.
    activations = shape.depth * (24 * shape.d_model + 6 * shape.ffn_dim)
    affordable = hardware.processes * hardware.memory / 2 / activations
    for size in larger if corpus_tokens >= LARGE_CORPUS and options.max_steps != 0 else ():
        if (
            size <= affordable
            and expected_tokens(shape, vocab_size, size, options, hardware) >= ENOUGH_UPDATES * size
        ):
            batch = size
    if options.base:  # a few minutes go further in many small updates
        batch //= 2
    # A small corpus needs small batches, or an epoch is only a few updates.
    return min(batch, max(2 ** int(math.log2(min(corpus_tokens / 32 + 1, affordable))), 512))


def fit(shape: Shape, vocab_size: int, options: Options, corpus_tokens: float, hardware: Hardware) -> Plan:
    """The plan for one shape."""
    batch_tokens = options.batch_tokens or choose_batch(shape, vocab_size, options, corpus_tokens, hardware)
    parts = 1 if hardware.gpu or hardware.processes > 1 else 2 if hardware.cores < 4 else 4
    tokens_seen = expected_tokens(shape, vocab_size, batch_tokens, options, hardware)
    if options.max_steps == 0:  # someone else will train it
        tokens_seen = min(tokens_seen, 10 * corpus_tokens)
    epochs = tokens_seen / corpus_tokens
    many_epochs = epochs >= MANY_EPOCHS and options.max_steps != 0 and not options.base
    own_pair = not (options.tokenizer or options.pairs or options.task == "text2text")
    reverse_first = given(options.reverse_first, 0.5 if own_pair and many_epochs else 0.0)
    # The more often the model will see each pair, the more it must be kept from learning them by heart.
    repeats = min(epochs, (epochs + CONSISTENCY_AFTER) / 2) / (2 if reverse_first else 1)
    dropout = min(max(0.05 * math.log2(repeats / 1.5), 0.0), 0.1 if options.base else 0.3)
    dropout = given(options.dropout, round(dropout, 2))
    consistency = options.consistency_after or (CONSISTENCY_AFTER if dropout else "off")

    muon, rate = True, 0.005 * 128 / max(shape.d_model, 128)
    if options.lora:
        muon, rate = False, 0.4 / max(shape.d_model, 128)
    elif options.base and shape.d_model > 256 and not options.decoder_layers:
        # The large pretrained models come from AdamW at low rates. A cut one has too much to learn for that.
        muon, rate = False, 0.05 / shape.d_model
    rate, weight_decay = options.learning_rate or rate, 0.1 if muon else 0.01
    if many_epochs:
        remembered = max(MEMORY * corpus_tokens / batch_tokens, SHORTEST_MEMORY)
        weight_decay = round(min(max(1 / (rate * remembered), 0.1), 0.4), 2)
    return Plan(
        shape=shape,
        vocab_size=vocab_size,
        dropout=dropout,
        muon=muon,
        learning_rate=rate,
        weight_decay=given(options.weight_decay, weight_decay),
        batch_tokens=batch_tokens,
        batch_parts=min(parts, batch_tokens),
        reverse_first=reverse_first,
        consistency_after=None if consistency == "off" else consistency,
        epochs=epochs,
        tokenizer_sample=sorted([*TOKENIZER_SAMPLES, SAMPLE_PER_TOKEN * vocab_size])[1],
    )


def valid_stride(valid_bytes: int, trained_bytes: float) -> int:
    """Both sizes count one side."""
    return math.ceil(valid_bytes / max(VALID_SHARE * trained_bytes, 1)) or 1


def given(flag: float | None, default: float) -> float:
    return default if flag is None else flag

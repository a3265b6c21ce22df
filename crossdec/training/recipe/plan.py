"""Choosing the model's shape, vocabulary and regularisation from the corpus, the budget and the device."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from crossdec.configuration import CrossDecConfig
from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.errors import InputError
from crossdec.training.recipe.options import Options


@dataclass(frozen=True)
class Shape:
    """The size of a model. The fields are named as the options that override them."""

    d_model: int
    encoder_layers: int
    decoder_layers: int
    ffn_dim: int
    heads: int

    @classmethod
    def of(cls, config: CrossDecConfig) -> "Shape":
        layers = config.encoder_layers, config.decoder_layers
        return cls(config.d_model, *layers, config.decoder_ffn_dim, config.decoder_attention_heads)

    @property
    def weights(self) -> int:
        """The number of weights in the layers' matrices."""
        attention = (self.encoder_layers + 2 * self.decoder_layers) * 4 * self.d_model**2
        return attention + (self.encoder_layers + self.decoder_layers) * 2 * self.d_model * self.ffn_dim

    def training_bytes(self, vocab_size: int) -> int:
        """Returns the memory for all the weights, their gradients and the optimizer's state."""
        return BYTES_PER_WEIGHT * (self.weights + self.d_model * vocab_size)

    @property
    def depth(self) -> float:
        """The number of encoder layers that would hold as many activations."""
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

# Rough rates. On a CPU they only compare shapes, once real steps have been timed.
FLOPS_PER_CORE, BFLOAT16_GAIN = 80e9, 3.5
GPU_USE = 0.2  # the share of its matmuls' rate that a GPU reaches in a whole step
ACTIVATIONS_PER_CORE = 5e6  # a second, through norms, attention and sums; they bound a narrow model
STEPS_PER_SECOND_PER_GPU = 12  # launching a step's kernels takes this long, however small they are
BYTES_PER_TOKEN = 4.2

# Bytes of text that a tokenizer is learnt from: the least, the most, and for each token.
TOKENIZER_SAMPLES, SAMPLE_PER_TOKEN = (16_000_000, 50_000_000), 2000

# Batches, in tokens for each process.
CPU_BATCHES, GPU_BATCHES = (2048, 4096), (8192, 16384, 32768)
ENOUGH_UPDATES = 5000  # a larger batch is taken only if it leaves this many
BYTES_PER_WEIGHT = 16  # with its gradient and the optimizer's state

RETAIN = 0.5  # the original's share of the weights, after fine-tuning for a new domain
ADAPTING_RATE = 1 / 3  # of the rate from scratch: the most for a new domain, however little is retained

# A short run from scratch needs all its steps to learn to translate. So augmentation grows from nothing to
# its full shares between these numbers of trained tokens, except the kinds that ordinary input depends on.
AUGMENTED_TOKENS, ALWAYS_AUGMENTED = (1e6, 10e6), ("typography", "placeholders")

# In epochs.
MANY_EPOCHS = 10  # from here on, a run lacks text more than it lacks time
MEMORY = 5  # weight decay fades an update within about this long
SHORTEST_MEMORY = 500  # but in no fewer steps than this


@dataclass(frozen=True)
class Hardware:
    """What a run trains on."""

    device: str  # its type: cpu, cuda, mps
    cores: int  # of each process
    processes: int
    bfloat16: bool = False  # whether it is fast
    memory: float = math.inf  # bytes on the device
    flops: float = 0.0  # of a GPU's large matmuls as measured, in half precision if it has that
    pace: float = 1.0  # the speed of timed steps, over that which the rough rates predict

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
    """What a run chose for itself. It is stored, so a new field's default must be what runs did before."""

    shape: Shape
    vocab_size: int
    dropout: float
    muon: bool
    learning_rate: float
    weight_decay: float
    batch_tokens: int  # of one update, over all processes
    batch_parts: int
    epochs: float  # expected
    augment: dict[str, float]  # the share of the batches for each kind
    reverse_first: float = 0.0
    stages: list[Stage] = field(default_factory=list)
    add_characters: bool = False
    adapting: bool = False  # whether a model that has the directions learns a new domain
    retain: float = 0.0  # the original's share of the finished weights
    new_vocabulary: bool = False  # under a trained model's layers
    metric: str = "bleu"  # picks a translator's best weights, unless the options name another
    valid_from_all: bool = False  # whether all corpora give pairs to validate on, or only the first
    valid_stride: int = 1  # validation scores one pair in this many
    tokenizer_sample: int = TOKENIZER_SAMPLES[1]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Plan":
        stages = [Stage(**stage) for stage in fields["stages"]]
        return cls(**{**fields, "shape": Shape(**fields["shape"]), "stages": stages})

    def __str__(self) -> str:
        shape, optimizer = self.shape, "Muon" if self.muon else "AdamW"
        parts = [
            f"{shape.encoder_layers}+{shape.decoder_layers} layers, width {shape.d_model}",
            f"feed-forward {shape.ffn_dim}, {shape.heads} heads, a vocabulary of {self.vocab_size:,}",
            f"dropout {self.dropout}, {optimizer} at {self.learning_rate:.2g}",
            f"weight decay {self.weight_decay}, batches of {self.batch_tokens:,} tokens",
        ]
        if self.reverse_first:
            parts.append(f"both directions for the first {self.reverse_first:.0%}")
        if self.retain:
            parts.append(f"retaining {self.retain:.0%} of the original weights")
        if self.new_vocabulary:
            parts.append("with the original's layers under a new vocabulary")
        return ", ".join(parts)


def number_format(options: Options, shape: Shape, hardware: Hardware) -> str:
    """Returns the dtype of the matrix products. It is not stored, since a run may resume elsewhere."""
    if options.dtype == "float16" and not hardware.gpu:
        raise InputError("Training in float16 needs a GPU; use bfloat16 or float32.")
    repays = hardware.gpu or shape.d_model >= 128  # a CPU converts narrower matrices in vain
    return options.dtype or ("bfloat16" if hardware.bfloat16 and repays else "float32")


def slowdown(options: Options, plan: Plan) -> float:
    """Returns the factor by which fine-tuning lowers the planned rate, since smaller steps forget less.

    Muon's planned rate is that from scratch. AdamW's is a rate for fine-tuning already.
    """
    if options.learning_rate or not plan.muon:
        return 1.0
    return min((1 - plan.retain) ** 2, ADAPTING_RATE if plan.adapting else 1.0)


@dataclass(frozen=True)
class Planner:
    """Makes a plan. The caller adds the stages and the validation stride, which depend on each corpus."""

    options: Options
    hardware: Hardware
    corpus_bytes: int  # on one side of the training pairs
    translating: bool

    @property
    def corpus_tokens(self) -> float:
        return max(self.corpus_bytes / BYTES_PER_TOKEN, 1)

    def from_scratch(self, tokenizer_size: int | None = None) -> Plan:
        """Plans the largest shape that the corpus can fill, the budget can train and the device can hold."""
        options, hardware, corpus_tokens = self.options, self.hardware, self.corpus_tokens
        large = self.translating and corpus_tokens >= LARGE_CORPUS
        shapes = [*DEEP_ENCODERS] if large else [PRESETS[name] for name in ("big", "base", "small", "tiny")]
        if options.preset:
            shapes = [PRESETS[options.preset]]
        elif width := options.d_model:  # a wider shape's heads would not suit it
            shapes[:-1] = [each for each in shapes[:-1] if each.d_model <= width and width % each.heads == 0]
        overrides = {name: getattr(options, name) for name in vars(shapes[0]) if options.is_given(name)}
        tokens_per_weight = 8 if large else 4
        for shape in shapes:
            shape = replace(shape, **overrides)
            plan = self.for_shape(shape, tokenizer_size or options.vocab_size or self.vocab_size(shape))
            trained = plan.epochs * corpus_tokens >= tokens_per_weight * shape.weights
            needed = shape.training_bytes(plan.vocab_size)
            if trained and corpus_tokens >= shape.weights / 5 and needed <= hardware.memory / 3:
                break
        if needed > hardware.memory * hardware.processes:
            raise InputError(
                f"Training a model of this shape needs over {needed / 1e9:,.0f} GB, and the device has "
                f"{hardware.memory / 1e9:,.0f}; lower `d_model`, `ffn_dim`, `vocab_size` or the layers."
            )
        return plan

    def vocab_size(self, shape: Shape) -> int:
        """Returns the tokens to learn. More text supports more, but they must not outweigh the layers."""
        large = self.translating and self.corpus_tokens >= LARGE_CORPUS
        most = min(62.5 * shape.d_model, max(8000, 31.25 * shape.d_model) if large else math.inf, 32000)
        return int(min(max(round(8 * math.sqrt(self.corpus_tokens), -3), 1000), most))

    def with_new_vocabulary(self, base: CrossDecConfig) -> Plan:
        """Plans a run that keeps only a trained model's layers. It has as much to learn as a new model."""
        options, shape = self.options, Shape.of(base)
        as_new = replace(self, options=replace(options, base=None, retain=None, new_vocabulary=None))
        plan = as_new.for_shape(shape, self.vocab_size(shape))
        return replace(plan, new_vocabulary=True, retain=options.retain or 0.0)

    def fine_tuning(self, base: CrossDecConfig, *, knows_directions: bool) -> Plan:
        """Plans a run that starts from a trained model, and how much of that model it keeps.

        A new domain keeps a share of the original's weights. A new task or language needs the whole of its
        update, and a large corpus is a training in its own right.
        """
        options, plan = self.options, self.for_shape(Shape.of(base), base.vocab_size)
        adapting = knows_directions and self.corpus_tokens < LARGE_CORPUS
        plan = replace(plan, adapting=adapting, retain=given(options.retain, RETAIN if adapting else 0.0))
        rate = plan.learning_rate * slowdown(options, plan)
        return replace(plan, learning_rate=rate, add_characters=not options.lora)  # LoRA freezes embeddings

    def for_shape(self, shape: Shape, vocab_size: int) -> Plan:
        """Plans the batches, the regularisation and the optimizer for one shape."""
        options, hardware = self.options, self.hardware
        batch_tokens = options.batch_tokens or self.batch_tokens(shape, vocab_size)
        parts = 1 if hardware.gpu or hardware.processes > 1 else 2 if hardware.cores < 4 else 4
        tokens_seen = self.expected_tokens(shape, vocab_size, batch_tokens)
        if options.max_steps == 0:  # someone else will train it
            tokens_seen = min(tokens_seen, 10 * self.corpus_tokens)
        epochs = tokens_seen / self.corpus_tokens

        many_epochs = epochs >= MANY_EPOCHS and options.max_steps != 0 and not options.base
        own_pair = not (options.tokenizer or options.pairs or options.task == "text2text")
        reverse_first = given(options.reverse_first, 0.5 if own_pair and many_epochs else 0.0)
        # The more often the model will see each pair, the more it must be kept from learning them by heart.
        repeats = epochs / (2 if reverse_first else 1)
        dropout = min(max(0.05 * math.log2(repeats / 1.5), 0.0), 0.1 if options.base else 0.3)
        dropout = given(options.dropout, round(dropout, 2))

        muon, rate = True, 0.005 * 128 / max(shape.d_model, 128)
        if options.lora:
            muon, rate = False, 0.4 / max(shape.d_model, 128)
        elif options.base and shape.d_model > 256:
            # Large pretrained models come from AdamW at low rates.
            muon, rate = False, 0.05 / shape.d_model
        rate, weight_decay = options.learning_rate or rate, 0.1 if muon else 0.01
        if many_epochs:
            remembered = max(MEMORY * self.corpus_tokens / batch_tokens, SHORTEST_MEMORY)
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
            epochs=epochs,
            augment=self.augmentation(epochs) | dict(options.augment or {}),
            tokenizer_sample=sorted([*TOKENIZER_SAMPLES, SAMPLE_PER_TOKEN * vocab_size])[1],
        )

    def augmentation(self, epochs: float) -> dict[str, float]:
        """Returns the default share of the batches for each kind of augmentation."""
        if not self.translating:  # the case of a text, or its typography, may be the thing to learn
            return dict.fromkeys(DEFAULT_SHARES, 0.0)
        if self.options.base:
            return DEFAULT_SHARES
        low, high = AUGMENTED_TOKENS
        strength = min(max((epochs * self.corpus_tokens - low) / (high - low), 0), 1)
        growing = DEFAULT_SHARES.keys() - ALWAYS_AUGMENTED
        return DEFAULT_SHARES | {kind: round(strength * DEFAULT_SHARES[kind], 3) for kind in growing}

    def batch_tokens(self, shape: Shape, vocab_size: int) -> int:
        """Returns the tokens of an update. A larger one uses the device better, but leaves fewer updates."""
        options, hardware = self.options, self.hardware
        batch, *larger = [size * hardware.processes for size in GPU_BATCHES] if hardware.gpu else CPU_BATCHES
        # Roughly the bytes that a token keeps for the backward pass, in half precision.
        activations = shape.depth * (24 * shape.d_model + 6 * shape.ffn_dim)
        affordable = hardware.processes * hardware.memory / 2 / activations
        for size in larger if self.corpus_tokens >= LARGE_CORPUS and options.max_steps != 0 else ():
            if size <= affordable and self.expected_tokens(shape, vocab_size, size) >= ENOUGH_UPDATES * size:
                batch = size
        if options.base:  # a few minutes go further in many small updates
            batch //= 2
        # A small corpus needs small batches, or an epoch is only a few updates.
        return min(batch, max(2 ** int(math.log2(min(self.corpus_tokens / 32 + 1, affordable))), 512))

    def expected_tokens(self, shape: Shape, vocab_size: int, batch_tokens: int) -> float:
        """Returns the target tokens that the budget should buy."""
        minutes, steps = self.options.time_limit, self.options.max_steps
        return min(
            math.inf if minutes is None else 60 * minutes * self.speed(shape, vocab_size, batch_tokens),
            steps * batch_tokens if steps else math.inf,
        )

    def speed(self, shape: Shape, vocab_size: int, batch_tokens: int) -> float:
        """Returns the target tokens that a second of training should take."""
        options, hardware = self.options, self.hardware
        operations = 6 * (shape.weights + shape.d_model * vocab_size)  # for a token
        half = number_format(options, shape, hardware) != "float32"
        if hardware.gpu:
            flops = GPU_USE * hardware.flops / (2 if hardware.bfloat16 and not half else 1)  # TF32
            speed = min(hardware.processes * flops / operations, STEPS_PER_SECOND_PER_GPU * batch_tokens)
        else:
            flops = FLOPS_PER_CORE * (BFLOAT16_GAIN if hardware.bfloat16 and half else 1)
            the_rest = shape.depth * shape.d_model / ACTIVATIONS_PER_CORE
            speed = hardware.processes * hardware.cores / (operations / flops + the_rest)
        return hardware.pace * speed


def given(value: float | None, default: float) -> float:
    return default if value is None else value

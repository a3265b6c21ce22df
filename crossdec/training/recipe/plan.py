"""Choosing the model's shape, vocabulary and regularisation from the corpus, the budget and the device."""

import math
from dataclasses import dataclass, replace
from typing import Any

from crossdec.configuration import CrossDecConfig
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


PRESETS = {
    "tiny": Shape(128, 4, 4, 256, 4),
    "small": Shape(256, 4, 4, 1024, 4),
    "base": Shape(512, 6, 6, 2048, 8),
    "big": Shape(1024, 6, 6, 4096, 16),
    "fast": Shape(128, 4, 2, 256, 4),
}

# Rough rates, used only to guess how many tokens a time budget will buy.
FLOPS_PER_CORE, FLOPS_PER_GPU = 40e9, 10e12
TOKENS_PER_SECOND_PER_GPU = 100_000  # a small model cannot keep a GPU busy
BFLOAT16_GAIN = 1.75  # on a CPU
BYTES_PER_TOKEN = 4.2

# In epochs.
MANY_EPOCHS = 10  # from here on, a run lacks text more than it lacks time
CONSISTENCY_AFTER = 24.0  # until then a new pair teaches more than a second pass
MEMORY = 5  # weight decay fades an update within about this long
SHORTEST_MEMORY = 500  # but in no fewer steps than this


@dataclass(frozen=True)
class Hardware:
    device: str  # its type: cpu, cuda, mps
    cores: int  # of each process
    processes: int
    bfloat16: bool = False  # whether it is fast

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"


@dataclass(frozen=True)
class Plan:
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

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Plan":
        return cls(**{**fields, "shape": Shape(**fields["shape"])})

    def __str__(self) -> str:
        shape, optimizer = self.shape, "Muon" if self.muon else "AdamW"
        return (
            f"{shape.encoder_layers}+{shape.decoder_layers} layers, width {shape.d_model}, "
            f"feed-forward {shape.ffn_dim}, {shape.heads} heads, dropout {self.dropout}, "
            f"{optimizer} at {self.learning_rate:.2g}, weight decay {self.weight_decay}, "
            f"batches of {self.batch_tokens:,} tokens"
            + f", both directions for the first {self.reverse_first:.0%}" * bool(self.reverse_first)
            + (f", two passes from epoch {self.consistency_after:g}" if self.consistency_after else "")
        )


def number_format(options: Options, shape: Shape, hardware: Hardware) -> str:
    """It is no part of the plan, since a run may be resumed on another machine."""
    if options.dtype == "float16" and not hardware.gpu:
        raise InputError("Training in float16 needs a GPU; use bfloat16 or float32.")
    repays = hardware.gpu or shape.d_model >= 128  # a CPU converts narrower matrices in vain
    return options.dtype or ("bfloat16" if hardware.bfloat16 and repays else "float32")


def make_plan(options: Options, corpus_bytes: int, hardware: Hardware, base: CrossDecConfig | None) -> Plan:
    """`corpus_bytes` counts one side of the training pairs."""
    corpus_tokens = max(corpus_bytes / BYTES_PER_TOKEN, 1)
    if base is not None:
        shape = Shape(
            base.d_model,
            base.encoder_layers,
            base.decoder_layers,
            base.decoder_ffn_dim,
            base.decoder_attention_heads,
        )
        return fit(shape, base.vocab_size, options, corpus_tokens, hardware)[0]

    # The largest shape that the corpus can fill and the budget can train, or else the smallest.
    overrides = {name: getattr(options, name) for name in SHAPE_FLAGS if getattr(options, name)}
    # A wider preset's heads would be too many for a width that the user gave.
    fitting = [
        name for name in ("big", "base", "small") if PRESETS[name].d_model <= (options.d_model or math.inf)
    ]
    for name in [options.preset] if options.preset else [*fitting, "tiny"]:
        shape = replace(PRESETS[name], **overrides)
        # More text supports more pieces, but the output layer must not outweigh the rest of the model.
        vocab_size = min(max(round(8 * math.sqrt(corpus_tokens), -3), 1000), 62.5 * shape.d_model, 32000)
        plan, tokens_seen = fit(
            shape, options.vocab_size or int(vocab_size), options, corpus_tokens, hardware
        )
        if tokens_seen >= 4 * shape.weights and corpus_tokens >= shape.weights / 5:
            break
    return plan


def fit(
    shape: Shape, vocab_size: int, options: Options, corpus_tokens: float, hardware: Hardware
) -> tuple[Plan, float]:
    """The plan for one shape, and the number of target tokens that it should get through."""
    largest_batch = 8192 * hardware.processes if hardware.gpu else 2048
    if options.base:  # a few minutes go further in many small updates
        largest_batch //= 2
    # A small corpus needs small batches, or an epoch is only a few updates.
    suited_batch = max(2 ** int(math.log2(corpus_tokens / 32 + 1)), 512)
    batch_tokens = options.batch_tokens or min(largest_batch, suited_batch)
    parts = 1 if hardware.gpu or hardware.processes > 1 else 2 if hardware.cores < 4 else 4

    flops_per_token = 6 * (shape.weights + shape.d_model * vocab_size)
    speed = hardware.cores * FLOPS_PER_CORE / flops_per_token
    if number_format(options, shape, hardware) == "bfloat16" and hardware.bfloat16:
        speed *= BFLOAT16_GAIN
    if hardware.gpu:
        speed = min(FLOPS_PER_GPU / flops_per_token, TOKENS_PER_SECOND_PER_GPU)
    tokens_seen = min(
        math.inf if options.time_limit is None else 60 * options.time_limit * speed * hardware.processes,
        options.max_steps * batch_tokens if options.max_steps else math.inf,
        math.inf if options.max_steps != 0 else 10 * corpus_tokens,  # for someone else to train
    )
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
    elif options.base and shape.d_model > 256:  # the large pretrained models come from AdamW at low rates
        muon, rate = False, 0.05 / shape.d_model
    rate, weight_decay = options.learning_rate or rate, 0.1 if muon else 0.01
    if many_epochs:
        remembered = max(MEMORY * corpus_tokens / batch_tokens, SHORTEST_MEMORY)
        weight_decay = round(min(max(1 / (rate * remembered), 0.1), 0.4), 2)
    plan = Plan(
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
    )
    return plan, tokens_seen


def given(flag: float | None, default: float) -> float:
    return default if flag is None else flag

"""`CrossDecTrainingArguments`: the arguments of `Seq2SeqTrainer`, with defaults for training from scratch."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Any

from transformers import SchedulerType, Seq2SeqTrainingArguments

from crossdec.errors import InputError

UNLIMITED_STEPS = 10**9


def option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(kw_only=True)
class CrossDecTrainingArguments(Seq2SeqTrainingArguments):
    """With `max_minutes`, an `eval_steps`, `save_steps` or `logging_steps` below 1 is a share of the time."""

    max_minutes: float | None = option(None, "Wall time of `train()`, evaluation included.")
    batch_tokens: int = option(2048, "Tokens in one process's batch: those of the longer side, with padding.")
    batch_parts: int = option(2, "Parts that a batch is cut into. On a CPU they run side by side.")
    muon: bool = option(True, "Muon for the layers' matrices and AdamW for the rest. False uses `optim`.")
    reverse_first: float = option(
        0.0, "Share of the budget in which half the pairs go from target to source."
    )
    consistency_after: float | None = option(
        None, "Epochs after which each pair goes through twice, and the two passes learn to agree."
    )
    average_last: float = option(0.0, "End on the mean of the weights over this last share of the budget.")
    shard: bool = option(False, "Share the weights and the optimizer's state among processes, with FSDP2.")

    learning_rate: float = option(
        0.005, "The peak rate. It suits a width of 128; halve it for each doubling."
    )
    lr_scheduler_type: str = option("warmup_stable_decay", "The rate's schedule.")
    warmup_steps: float = option(100, "Steps of warm-up, or if below 1 their share of the budget.")
    weight_decay: float = option(0.1, "Decoupled weight decay, for matrices and embeddings.")
    adam_beta2: float = option(0.98, "AdamW's second beta.")
    label_smoothing_factor: float = option(0.1, "Label smoothing, in training only.")
    per_device_eval_batch_size: int = option(64, "Pairs in an evaluation batch.")

    def __post_init__(self) -> None:
        if not 1 <= self.batch_parts <= self.batch_tokens:
            raise InputError(
                f"batch_parts={self.batch_parts} must be from 1 to batch_tokens={self.batch_tokens}."
            )
        for name in ("reverse_first", "average_last"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name}={getattr(self, name)} must be from 0 to 1.")
        if self.fsdp and self.fsdp_config:
            warnings.warn("CrossDecTrainer shards layer by layer, and reads no fsdp_config.", stacklevel=3)
        self.shard |= bool(self.fsdp) or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.fsdp: Any = None
        if self.max_minutes is not None:
            if not self.max_minutes > 0:
                raise InputError(f"max_minutes={self.max_minutes} must be above 0.")
            if self.lr_scheduler_type != SchedulerType.WARMUP_STABLE_DECAY:
                raise InputError(
                    f"lr_scheduler_type={self.lr_scheduler_type} cannot follow max_minutes; use max_steps."
                )
            self.max_steps: int = UNLIMITED_STEPS if self.max_steps < 0 else self.max_steps
        super().__post_init__()
        self._n_gpu: int = min(self._n_gpu, 1)  # several GPUs take a process each, never DataParallel

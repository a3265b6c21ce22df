"""`CrossDecTrainingArguments`: the arguments of `Seq2SeqTrainer`, with defaults for training from scratch."""

import math
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from transformers import Seq2SeqTrainingArguments

from crossdec.errors import InputError
from crossdec.training import AVERAGE_LAST, DECAY_SHARE, LABEL_SMOOTHING, WARMUP_STEPS

UNLIMITED_STEPS = 10**9
BATCH_TOKENS = 2048
SCHEDULE = "warmup_stable_decay"

# The values that show a field to be left alone. For any other field of ours that is False.
DEFAULTS = {name: each.default for name, each in Seq2SeqTrainingArguments.__dataclass_fields__.items()}
DEFAULTS |= {"lr_scheduler_type": SCHEDULE, "decay_share": DECAY_SHARE}
# These set up Trainer's own data loader, which makes batches of a fixed number of rows.
LOADER_FIELDS = ["train_sampling_strategy", "length_column_name"]
LOADER_FIELDS += [name for name in DEFAULTS if re.match("dataloader_(?!pin_memory|num_workers)", name)]
OPTIM_FIELDS = ["optim", "optim_args", "optim_target_modules"]
SCHEDULE_FIELDS = ["lr_scheduler_type", "lr_scheduler_kwargs"]
# Each of our fields, with those of Trainer's that it rules out.
CONFLICTS = {
    "batch_tokens": ["per_device_train_batch_size"],
    "muon": OPTIM_FIELDS,
    "max_minutes": SCHEDULE_FIELDS,
    "decay_share": SCHEDULE_FIELDS,
    "keep_before_decay": [*SCHEDULE_FIELDS, "save_only_model"],
    "shard": ["auto_find_batch_size"],
}
REFUSED = {
    "deepspeed": "use `shard=True`, or Seq2SeqTrainer",
    "parallelism_config": "use `shard=True`, or Seq2SeqTrainer",
    "use_liger_kernel": "Liger has no kernels for this model, and the loss is chunked already",
    "liger_kernel_config": "Liger has no kernels for this model, and the loss is chunked already",
    "sortish_sampler": "token batches are sorted by length already",
}


def option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(kw_only=True)
class CrossDecTrainingArguments(Seq2SeqTrainingArguments):
    """The arguments of `CrossDecTrainer`.

    With `max_minutes`, an `eval_steps`, `save_steps` or `logging_steps` below 1 is a share of the time.
    """

    max_minutes: float | None = option(None, "Wall time of `train()`, evaluation included.")
    batch_tokens: int | None = option(
        None,
        "Tokens in one process's batch: those of the longer side, with padding. "
        f"{BATCH_TOKENS} unless `per_device_train_batch_size` is given.",
    )
    batch_parts: int = option(2, "Micro-batches in a batch of tokens. On a CPU they run in parallel.")
    muon: bool | None = option(
        None, "Muon for the layers' matrices and AdamW for the rest. It is on unless `optim` is given."
    )
    decay_share: float = option(DECAY_SHARE, "The last share of the budget, in which the rate falls to zero.")
    keep_before_decay: bool = option(
        False, "Keep a checkpoint of the last step at the peak rate, from which a longer run can go on."
    )
    reverse_first: float = option(
        0.0, "Share of the budget in which half the pairs go from target to source."
    )
    average_last: float = option(AVERAGE_LAST, "End on the mean weights of this last share of the run.")
    retain: float = option(0.0, "Validate and end on weights with this share of the initial ones mixed in.")
    retain_embeddings: float | None = option(None, "That share for the token embeddings, if it is another.")
    shard: bool = option(False, "Share the weights and the optimizer's state among processes, with FSDP2.")

    # None shows that the user left these two alone, and then becomes Trainer's default.
    per_device_train_batch_size: int | None = option(None, "Rows in a batch, in place of `batch_tokens`.")
    optim: str | None = option(None, "One of Trainer's optimizers, in place of Muon.")

    learning_rate: float = option(
        0.005, "The peak rate. It suits a width of 128; halve it for each doubling."
    )
    lr_scheduler_type: str = option(SCHEDULE, "The learning rate's schedule.")
    warmup_steps: float = option(WARMUP_STEPS, "Steps of warm-up, or if below 1 their share of the budget.")
    weight_decay: float = option(0.1, "Decoupled weight decay, for matrices and embeddings.")
    adam_beta2: float = option(0.98, "AdamW's second beta.")
    label_smoothing_factor: float = option(LABEL_SMOOTHING, "Label smoothing, in training only.")
    per_device_eval_batch_size: int = option(64, "Pairs in an evaluation batch.")
    use_cache: bool = option(True, "The model's `use_cache`, which is saved with it. Training uses no cache.")
    logging_nan_inf_filter: bool = option(False, "Unneeded, since a loss that is not finite stops training.")

    def __post_init__(self) -> None:
        if self.per_device_train_batch_size is None:
            self.per_device_train_batch_size = DEFAULTS["per_device_train_batch_size"]
            self.batch_tokens = BATCH_TOKENS if self.batch_tokens is None else self.batch_tokens
        if self.muon is None:
            self.muon = self.optim is None and not self.changed(*OPTIM_FIELDS)
        self.optim = self.optim or DEFAULTS["optim"]
        if self.max_minutes is not None and self.max_steps < 0:
            self.max_steps: int = UNLIMITED_STEPS
        if self.fsdp and self.fsdp_config:
            warnings.warn("CrossDecTrainer shards layer by layer, and reads no fsdp_config.", stacklevel=3)
        self.shard |= bool(self.fsdp) or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.fsdp: Any = None
        self.check()
        super().__post_init__()
        self._n_gpu: int = min(self._n_gpu, 1)  # several GPUs take a process each, never DataParallel

    def changed(self, *names: str) -> list[str]:
        """Return those of the fields that the user has set."""
        return [name for name in names if getattr(self, name) not in (None, {}, DEFAULTS.get(name, False))]

    @property
    def follows_budget(self) -> bool:
        """Whether the learning rate's schedule is ours, and not one of transformers'."""
        return not self.changed(*SCHEDULE_FIELDS)

    def check(self) -> None:
        """Refuse, by name, a field that cannot work or is out of range."""
        for name in self.changed(*REFUSED):
            raise InputError(f"CrossDecTrainer does not support `{name}`: {REFUSED[name]}.")
        if self.optim in ("lomo", "adalomo"):
            raise InputError("This `optim` updates during the backward pass; use it with Seq2SeqTrainer.")
        for name in self.changed(*CONFLICTS):
            for other in self.changed(*CONFLICTS[name]):
                raise InputError(f"`{name}` does not work together with `{other}`; leave one out.")

        def require(name: str, holds: Callable[[float], bool], expected: str) -> None:
            if (value := getattr(self, name)) is not None and not holds(value):
                raise InputError(f"`{name}` is {value}, and must be {expected}.")

        for name in ("reverse_first", "average_last", "decay_share"):
            require(name, lambda share: 0 <= share <= 1, "from 0 to 1")
        for name in ("retain", "retain_embeddings"):
            require(name, lambda share: 0 <= share < 1, "at least 0 and below 1")
        require("max_minutes", lambda minutes: 0 < minutes < math.inf, "a finite number above 0")
        require("batch_parts", lambda parts: parts >= 1, "at least 1")
        require("batch_tokens", lambda tokens: tokens >= self.batch_parts, "at least `batch_parts`")

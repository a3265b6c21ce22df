"""`CrossDecTrainingArguments`: the arguments of `Seq2SeqTrainer`, with defaults for training from scratch."""

import math
import os
import warnings
from dataclasses import dataclass, field
from typing import Any

from transformers import SchedulerType, Seq2SeqTrainingArguments

from crossdec.errors import InputError
from crossdec.training import AVERAGE_LAST, DECAY_SHARE, LABEL_SMOOTHING, WARMUP_STEPS

UNLIMITED_STEPS = 10**9
BATCH_TOKENS = 2048

STOCK = {name: each.default for name, each in Seq2SeqTrainingArguments.__dataclass_fields__.items()}
# These set up Trainer's own data loader, which makes batches of a fixed number of rows.
LOADER_FIELDS = (
    "train_sampling_strategy",
    "length_column_name",
    "dataloader_drop_last",
    "dataloader_num_workers",
    "dataloader_persistent_workers",
    "dataloader_prefetch_factor",
    "dataloader_multiprocessing_context",
    "dataloader_in_order",
)
OPTIM_FIELDS = ("optim", "optim_args", "optim_target_modules")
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
    consistency_after: float | None = option(
        None, "Epochs after which each pair goes through twice, and the two passes learn to agree."
    )
    average_last: float = option(AVERAGE_LAST, "End on the mean weights of this last share of the run.")
    retain: float = option(0.0, "Validate and end on weights with this share of the initial ones mixed in.")
    shard: bool = option(False, "Share the weights and the optimizer's state among processes, with FSDP2.")

    # None shows that the user left these two alone, and then becomes Trainer's default.
    per_device_train_batch_size: int | None = option(None, "Rows in a batch, in place of `batch_tokens`.")
    optim: str | None = option(None, "One of Trainer's optimizers, in place of Muon.")

    learning_rate: float = option(
        0.005, "The peak rate. It suits a width of 128; halve it for each doubling."
    )
    lr_scheduler_type: str = option("warmup_stable_decay", "The learning rate's schedule.")
    warmup_steps: float = option(WARMUP_STEPS, "Steps of warm-up, or if below 1 their share of the budget.")
    weight_decay: float = option(0.1, "Decoupled weight decay, for matrices and embeddings.")
    adam_beta2: float = option(0.98, "AdamW's second beta.")
    label_smoothing_factor: float = option(LABEL_SMOOTHING, "Label smoothing, in training only.")
    per_device_eval_batch_size: int = option(64, "Pairs in an evaluation batch.")
    use_cache: bool = option(True, "The model's `use_cache`, which is saved with it. Training uses no cache.")
    logging_nan_inf_filter: bool = option(False, "Unneeded, since a loss that is not finite stops training.")

    def __post_init__(self) -> None:
        for name in self.changed(*REFUSED):
            raise InputError(f"CrossDecTrainer does not support `{name}`: {REFUSED[name]}.")
        for name in ("reverse_first", "average_last", "decay_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"`{name}` is {getattr(self, name)}, and must be from 0 to 1.")
        if not 0 <= self.retain < 1:
            raise InputError(f"`retain` is {self.retain}, and must be at least 0 and below 1.")
        if self.consistency_after is not None and not self.consistency_after >= 0:
            raise InputError(f"`consistency_after` is {self.consistency_after}, and must be at least 0.")
        self.choose_batches()
        self.choose_optimizer()
        self.check_schedule()
        if self.fsdp and self.fsdp_config:
            warnings.warn("CrossDecTrainer shards layer by layer, and reads no fsdp_config.", stacklevel=3)
        self.shard |= bool(self.fsdp) or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.fsdp: Any = None
        if self.shard and self.auto_find_batch_size:
            raise InputError("`auto_find_batch_size` cannot restart a run with `shard`; leave one out.")
        super().__post_init__()
        self._n_gpu: int = min(self._n_gpu, 1)  # several GPUs take a process each, never DataParallel

    def changed(self, *names: str) -> list[str]:
        """Return those of Trainer's fields that do not have its default."""
        return [name for name in names if getattr(self, name) not in (None, STOCK[name])]

    @property
    def follows_budget(self) -> bool:
        """Whether the learning rate's schedule is ours, and not one of transformers'."""
        return self.lr_scheduler_type == SchedulerType.WARMUP_STABLE_DECAY and not self.lr_scheduler_kwargs

    def choose_batches(self) -> None:
        """Size batches in tokens, unless a number of rows is given."""
        if self.batch_tokens is None and self.per_device_train_batch_size is None:
            self.batch_tokens = BATCH_TOKENS
        if self.per_device_train_batch_size is None:
            self.per_device_train_batch_size = STOCK["per_device_train_batch_size"]
        if self.batch_tokens is None:
            return
        if self.changed("per_device_train_batch_size"):
            raise InputError("`batch_tokens` and `per_device_train_batch_size` both size a batch; give one.")
        if not 1 <= self.batch_parts <= self.batch_tokens:
            raise InputError(
                f"`batch_parts` is {self.batch_parts}, and must be from 1 to `batch_tokens`, "
                f"which is {self.batch_tokens}."
            )

    def choose_optimizer(self) -> None:
        """Take Muon, unless one of Trainer's optimizers is asked for."""
        changed = self.changed(*OPTIM_FIELDS)
        if self.muon is None:
            self.muon = self.optim is None and not changed
        if self.muon and changed:
            raise InputError(f"`{changed[0]}` sets up another optimizer than `muon`; leave one out.")
        self.optim = self.optim or STOCK["optim"]
        if self.optim in ("lomo", "adalomo"):
            raise InputError("This `optim` updates during the backward pass; use it with Seq2SeqTrainer.")

    def check_schedule(self) -> None:
        needs_ours = {
            "max_minutes": self.max_minutes is not None,
            "keep_before_decay": self.keep_before_decay,
            "decay_share": self.decay_share != DECAY_SHARE,
        }
        for name, given in needs_ours.items():
            if given and not self.follows_budget:
                raise InputError(
                    f"`{name}` needs the default schedule; leave out `lr_scheduler_type` and "
                    "`lr_scheduler_kwargs`, or leave it out."
                )
        if self.keep_before_decay and self.save_only_model:
            raise InputError("`keep_before_decay` needs the optimizer's state; leave out `save_only_model`.")
        if self.max_minutes is not None:
            if not 0 < self.max_minutes < math.inf:
                raise InputError(f"`max_minutes` is {self.max_minutes}, and must be a finite number above 0.")
            self.max_steps: int = UNLIMITED_STEPS if self.max_steps < 0 else self.max_steps

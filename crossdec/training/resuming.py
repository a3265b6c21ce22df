"""The layer of `CrossDecTrainer` that writes checkpoints, atomically and without pickles, and resumes."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.trainer_callback import ExportableState

from crossdec.errors import FileError, InputError
from crossdec.system.atomic import finish_files, scratch_folder
from crossdec.training import checkpoint
from crossdec.training.averaging import SLOTS, Averaging
from crossdec.training.budget import Budget, Tally
from crossdec.training.sharding import ShardingTrainer

logger = logging.getLogger(__name__)

# A run cannot be resumed with other values of these.
RESUMED_ARGUMENTS = (
    "seed",
    "data_seed",
    "max_steps",
    "num_train_epochs",
    "per_device_train_batch_size",
    "world_size",
    "gradient_accumulation_steps",
    "muon",
    "optim",
    "learning_rate",
    "warmup_steps",
    "decay_share",
    "weight_decay",
    "label_smoothing_factor",
    "reverse_first",
    "consistency_after",
    "average_last",
    "retain",
)


@dataclass(frozen=True)
class Batching:
    """What fixes a run's batches. A resumed run keeps it, so that it sees the same pairs in each update."""

    batch_tokens: int | None
    batch_parts: int
    round_rows: bool


class Events(TrainerCallback):
    """Calls the trainer's own methods at two points of the training loop."""

    def __init__(self, began: Callable[[], None], stepped: Callable[[], None]) -> None:
        self.began, self.stepped = began, stepped

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.began()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.stepped()


class ResumingTrainer(ShardingTrainer):
    _budget: Budget
    _averaging: Averaging
    _batching: Batching
    _resumed: Path | None = None
    _decayed = False  # whether any update so far was past the peak rate
    _decays_next = False

    def _settings(self) -> dict[str, Any]:
        rows = len(self.train_dataset) if hasattr(self.train_dataset, "__len__") else None
        return {name: getattr(self.args, name) for name in RESUMED_ARGUMENTS} | {"train_rows": rows}

    def _start_from(self, folder: Path | None) -> None:
        """Check a checkpoint against this run, and take what must be known before the first batch."""
        args, head_start = self.args, self._budget.head_start
        self._resumed, self._decayed, self._decays_next = folder, False, False
        self._batching = Batching(args.batch_tokens, args.batch_parts, args.bf16 or args.fp16)
        self._budget.tally = replace(head_start)
        if folder is None:
            return
        state = checkpoint.load_state(folder)
        settings, tally = state["settings"], Tally(**state["tally"])
        self._batching = Batching(
            settings.pop("batch_tokens"), settings.pop("batch_parts"), state.get("round_rows", False)
        )
        self._decayed = state.get("decayed", True)
        if args.follows_budget and not self._decayed:  # so far the run is also the start of a longer one
            for name in ("max_steps", "num_train_epochs"):
                if 0 < settings[name] < getattr(args, name):
                    del settings[name]
            if 0 < (state["max_minutes"] or 0) < (args.max_minutes or 0):
                tally.extend(state["max_minutes"], args.max_minutes)
        checkpoint.check_same(settings, self._settings(), folder)
        self._check_batch_tokens(folder)
        self._budget.tally = replace(
            tally, seconds=tally.seconds + head_start.seconds, closing=head_start.closing
        )

    def _check_batch_tokens(self, folder: Path) -> None:
        was, now = self._batching.batch_tokens, self.args.batch_tokens
        if was == now or not hasattr(self.train_dataset, "__len__"):  # a stream is batched by rows
            return
        if was is None or now is None or now > was:
            raise InputError(
                f"Cannot resume {folder}: `batch_tokens` was {was} and is now {now}, and it may only be "
                "lowered. Repeat it or start a new run."
            )
        logger.info("Each update still has %d tokens, of which the model takes %d at a time.", was, now)

    def _restore(self) -> None:
        """Load the rest of the checkpoint, once Trainer has loaded the weights and made the optimizer."""
        self._averaging.state = {}
        if (folder := self._resumed) is None:
            return
        state = self.state
        state.compute_steps(self.args, state.max_steps)  # the intervals are this run's, not the stored ones
        if state.best_global_step:  # the stored path is wrong if the run's folder has moved
            best = folder.with_name(f"checkpoint-{state.best_global_step}")
            if best.is_dir() and not checkpoint.damage(best, resuming=False):
                state.best_model_checkpoint = str(best)
            else:
                state.best_metric = state.best_global_step = state.best_model_checkpoint = None

        tensors = checkpoint.load_tensors(folder, self.model)
        for parameter, slots in tensors.items():
            self._averaging.state[parameter] = {name: slots.pop(name) for name in SLOTS if name in slots}
        checkpoint.load_optimizer(self.optimizer, tensors)
        if self.accelerator.scaler and (scaler := checkpoint.load_state(folder)["scaler"]):
            self.accelerator.scaler.load_state_dict(scaler)

        # A schedule is a function of the step, so it only has to be moved there.
        self.lr_scheduler.last_epoch = state.global_step - 1
        with warnings.catch_warnings(action="ignore"):  # torch expects an optimizer step to come first
            self.lr_scheduler.step()
        self._decays_next = self._budget.decays_after(state.global_step, state.max_steps)

    def _watch_for_decay(self) -> None:
        """After a step: if it was the last one at the peak rate, a longer run could go on from here."""
        self._decayed |= self._decays_next
        self._decays_next = self._budget.decays_after(self.state.global_step, self.state.max_steps)
        if self._decays_next and not self._decayed and self.args.keep_before_decay:
            self._write_checkpoint(Path(self.args.output_dir, checkpoint.BEFORE_DECAY))
            self._budget.lap()

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        with self._unsharded():
            super().save_model(output_dir, *args, **kwargs)
        if self.args.should_save:
            Path(output_dir or self.args.output_dir, TRAINING_ARGS_NAME).unlink(missing_ok=True)  # a pickle

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        run, step = Path(self._get_output_dir(trial)), self.state.global_step
        folder = run / f"checkpoint-{step}"
        if self.state.best_global_step == step:
            self.state.best_model_checkpoint = str(folder)
        self._write_checkpoint(folder)
        if self.args.should_save:
            if self.args.push_to_hub:
                self._push_from_checkpoint(str(folder))
            checkpoint.rotate(run, step, self.args.save_total_limit, self.state.best_global_step)

    def _write_checkpoint(self, folder: Path) -> None:
        # Every process may hold a shard, so all of them gather and one writes.
        states = () if self.args.save_only_model else (self.optimizer.state, self._averaging.state)
        tensors = checkpoint.named_tensors(self.model, *states)
        with self._unsharded():
            if self.args.should_save:
                try:
                    folder.parent.mkdir(parents=True, exist_ok=True)
                    with (
                        scratch_folder(folder.parent, f".{folder.name}-") as scratch,
                        scratch_folder(folder.parent, f".{folder.name}-") as discarded,
                    ):
                        self._write_files(scratch, tensors)
                        finish_files(scratch)
                        if folder.exists():  # replaced whole, so that files of two steps never mix
                            folder.rename(discarded / folder.name)
                        scratch.rename(folder)
                except (OSError, SafetensorError) as error:
                    raise FileError(
                        f"Could not write {folder} ({error}); earlier checkpoints are kept."
                    ) from error
        self.accelerator.wait_for_everyone()

    def _write_files(self, folder: Path, tensors: dict[str, Tensor]) -> None:
        self.save_model(str(folder), _internal_call=True)
        if not self.args.save_only_model:
            scaler, batching = self.accelerator.scaler, asdict(self._batching)
            checkpoint.save_tensors(folder, tensors)
            state = {
                "tally": asdict(self._budget.tally),
                "round_rows": batching.pop("round_rows"),
                "settings": self._settings() | batching,
                "max_minutes": self.args.max_minutes,
                "decayed": self._decayed,
                "scaler": scaler and scaler.state_dict(),
            }
            checkpoint.save_state(folder, state)
        for callback in (*self.callback_handler.callbacks, self.control):
            if isinstance(callback, ExportableState):
                self.state.stateful_callbacks[type(callback).__name__] = callback.state()
        self.state.save_to_json(str(folder / TRAINER_STATE_NAME))

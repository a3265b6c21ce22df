"""The half of `CrossDecTrainer` that writes checkpoints, atomically and without pickles, and reads them."""

import warnings
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor, nn
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import rotate_checkpoints

from crossdec.errors import FileError
from crossdec.system.atomic import new_folder
from crossdec.training import checkpoint
from crossdec.training.budget import Budget, Tally
from crossdec.training.sharding import ShardingTrainer

# A run cannot be resumed with other values of these.
RESUMED_ARGUMENTS = (
    "seed",
    "max_steps",
    "num_train_epochs",
    "batch_tokens",
    "batch_parts",
    "world_size",
    "gradient_accumulation_steps",
    "muon",
    "learning_rate",
    "warmup_steps",
    "weight_decay",
    "label_smoothing_factor",
    "reverse_first",
    "consistency_after",
    "average_last",
)


class ResumableTrainer(ShardingTrainer):
    _budget: Budget
    _round_rows = False  # it changes the batches, so a resumed run keeps it whatever its number format

    def _settings(self) -> dict[str, Any]:
        rows = len(self.train_dataset) if hasattr(self.train_dataset, "__len__") else None
        return {name: getattr(self.args, name) for name in RESUMED_ARGUMENTS} | {"train_rows": rows}

    def _resume_tally(self, folder: Path) -> Tally:
        state = checkpoint.load_state(folder)
        checkpoint.check_same(state["settings"], self._settings(), folder)
        self._round_rows = state.get("round_rows", False)
        tally = Tally(**state["tally"])
        tally.seconds += self._budget.head_start.seconds
        return tally

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """A tie goes to the later step: BLEU is 0 throughout on short phrases, and the model still learns."""
        name = f"eval_{(self.args.metric_for_best_model or '').removeprefix('eval_')}"
        if name in metrics and metrics[name] == self.state.best_metric:
            self.state.best_metric = None
        return super()._determine_best_metric(metrics, trial)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        super()._save(output_dir, state_dict)
        Path(output_dir or self.args.output_dir, TRAINING_ARGS_NAME).unlink(missing_ok=True)  # a pickle

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        run = Path(self._get_output_dir(trial))
        folder = run / f"checkpoint-{self.state.global_step}"
        if self.state.best_global_step == self.state.global_step:
            self.state.best_model_checkpoint = str(folder)
        trained = self.accelerator.unwrap_model(model, keep_torch_compile=False)
        optimizer = checkpoint.optimizer_tensors(self.optimizer, trained)  # every process may hold a shard
        if self.args.should_save:
            try:
                with new_folder(folder) as scratch:
                    self._write_checkpoint(scratch, optimizer)
            except (OSError, SafetensorError) as error:
                raise FileError(
                    f"Could not write {folder} ({error}); earlier checkpoints are kept."
                ) from error
            if self.args.push_to_hub:
                self._push_from_checkpoint(str(folder))
            rotate_checkpoints(str(run), self.args.save_total_limit, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()

    def _write_checkpoint(self, folder: Path, optimizer: dict[str, Tensor]) -> None:
        self._save(str(folder))
        if not self.args.save_only_model:
            scaler = self.accelerator.scaler
            checkpoint.save_optimizer(folder, optimizer)
            checkpoint.save_state(
                folder, self._budget.tally, self._settings(), scaler and scaler.state_dict(), self._round_rows
            )
        for callback in (*self.callback_handler.callbacks, self.control):
            if isinstance(callback, ExportableState):
                self.state.stateful_callbacks[type(callback).__name__] = callback.state()
        self.state.save_to_json(str(folder / TRAINER_STATE_NAME))

    def _load_optimizer_and_scheduler(self, folder: str | None) -> None:
        if folder is None:
            return
        if self.state.best_global_step:  # the stored path is wrong if the run's folder has moved
            best = Path(folder).with_name(f"checkpoint-{self.state.best_global_step}")
            if best.is_dir():
                self.state.best_model_checkpoint = str(best)
            else:
                self.state.best_metric = self.state.best_global_step = None
        checkpoint.load_optimizer(Path(folder), self.optimizer, self.model)
        if self.accelerator.scaler and (scaler := checkpoint.load_state(Path(folder))["scaler"]):
            self.accelerator.scaler.load_state_dict(scaler)
        # A schedule is a function of the step, so it only has to be moved there.
        self.lr_scheduler.last_epoch = self.state.global_step
        with warnings.catch_warnings(action="ignore"):  # torch expects only its own `step` to ask
            self.lr_scheduler._last_lr = self.lr_scheduler.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self.lr_scheduler._last_lr, strict=True):
            group["lr"] = rate

    def _load_rng_state(self, folder: str | None) -> None:
        """Nothing to load: every training step seeds itself."""

    def _load_best_model(self) -> None:
        if not self._budget.interrupted:  # the latest weights may never have been evaluated
            super()._load_best_model()

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        tied = self.model.all_tied_weights_keys  # stored once, under another name
        missing = [key for key in load_result.missing_keys if key not in tied]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

"""`CrossDecTrainer`: `Seq2SeqTrainer` with token batches, Muon, a time budget and atomic checkpoints."""

import math
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import patch_environment
from accelerate.utils.memory import clear_device_cache
from torch import Tensor, nn
from torch.utils.data import IterableDataset
from transformers import ProgressCallback, TrainerCallback
from transformers.trainer import TRAINING_ARGS_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import TrainOutput

from crossdec.configuration import CrossDecConfig
from crossdec.data.augmentation import Augmenter
from crossdec.data.batches import SIDES, Inputs, PairCollator, Prefetcher, Sampler, TokenBatches, pair_table
from crossdec.errors import InputError, InputTypeError, MissingError
from crossdec.modeling import IGNORED
from crossdec.storage.families import FAMILIES
from crossdec.system.devices import without_cudnn_attention
from crossdec.training import batching, checkpoint, cpu
from crossdec.training.arguments import LOADER_FIELDS, CrossDecTrainingArguments
from crossdec.training.budget import Budget, Progress
from crossdec.training.distributed import HostGroup, ShardedCopy, unprepare
from crossdec.training.objective import RANDOM_FIELDS, Distillation, Objective
from crossdec.training.optimizer import Averaging, MuonWithAdamW
from crossdec.training.validation import ValidatingTrainer

NOISE_ROOM = 1.25  # noise may make a pass this much larger, since dividing it would cost more than it saves


class CrossDecTrainer(ValidatingTrainer):
    """Takes the arguments of `Seq2SeqTrainer`. Datasets hold `input_ids`, `labels` and perhaps `weight`.

    `crossdec train` also passes an `augmenter` for the pairs, a teacher's `distillation`, the share of the
    budget from which a `final_weight` column takes the place of `weight`, and `batch_workers`, which are
    `dataloader_num_workers` for the token batches alone.
    """

    model: Any
    optimizer: Any
    lr_scheduler: Any

    def __init__(
        self,
        model: Any = None,
        args: CrossDecTrainingArguments | None = None,
        data_collator: Any = None,
        *others: Any,
        augmenter: Augmenter | None = None,
        distillation: Distillation | None = None,
        final_stage_at: float | None = None,
        batch_workers: int = 0,
        **kwargs: Any,
    ) -> None:
        args = args or CrossDecTrainingArguments()
        if not isinstance(args, CrossDecTrainingArguments):
            raise InputTypeError(f"`args` must be CrossDecTrainingArguments, not {type(args).__name__}.")
        with patch_environment(ACCELERATE_USE_FSDP="false"):  # or accelerate would shard the user's model
            super().__init__(model, args, data_collator, *others, **kwargs)
        self._refuse_conflicts()
        config = self.model.config
        self.data_collator = data_collator or PairCollator(config.pad_token_id, config.eos_token_id)
        self.label_smoother = None  # the objective smooths, and only in training
        self.augmenter, self.distillation, self.final_stage_at = augmenter, distillation, final_stage_at

        self._processes = HostGroup(args.world_size)
        self.budget = Budget(args, self._processes, self._rehearse_evaluation)
        self._averaging = Averaging(self._progress)
        self._prefetcher, self.batch_workers = Prefetcher(), batch_workers
        self._threads: Executor | None = None  # for parallel passes on a CPU
        self._sharded: ShardedCopy | None = None
        self._resumed: dict[str, Any] | None = None  # the checkpoint.json that this run started from
        self._unchecked_loss: Tensor | float = 0.0
        self.callback_handler.callbacks.insert(1, self.budget)  # after the default flow, before the user's
        if self.pop_callback(ProgressCallback):
            self.add_callback(Progress(self.budget))

    def _refuse_conflicts(self) -> None:
        kind = getattr(getattr(self.model, "config", None), "model_type", None)
        if kind != CrossDecConfig.model_type:
            remedy = "use transformers' Seq2SeqTrainer"
            if kind in FAMILIES:
                remedy = "convert it first, with crossdec.convert(model, tokenizer=tokenizer)"
            name = type(self.model).__name__
            raise InputTypeError(f"CrossDecTrainer trains crossdec's models, and this is a {name}; {remedy}.")
        if self.is_deepspeed_enabled:
            raise InputError("CrossDecTrainer does not run under DeepSpeed; use `shard` or Seq2SeqTrainer.")
        if self.args.shard and self.optimizer is not None:
            raise InputError("An optimizer cannot be made before sharding; pass `optimizer_cls_and_kwargs`.")
        if self.args.reverse_first and self.model.config.language_token_ids:
            raise InputError("`reverse_first` cannot swap sides that have language tags; leave it out.")
        if self.args.retain and self.model_init:
            raise InputError("`retain` needs the initial weights; pass `model`, and not `model_init`.")

    # The run

    def train(
        self, resume_from_checkpoint: str | Path | bool | None = None, *others: Any, **kwargs: Any
    ) -> TrainOutput:
        args, folder = self.args, resume_from_checkpoint
        if folder is True and not (folder := checkpoint.latest_checkpoint(args.output_dir)):
            raise MissingError(f"{args.output_dir} has no checkpoint to resume from.")
        self._resumed = checkpoint.read_resumable(Path(folder), args, self.train_dataset) if folder else None
        self._unchecked_loss = 0.0
        self.budget.start(self._resumed)
        if args.retain:
            self._averaging.remember(self.model)  # before a checkpoint's weights replace them

        with ExitStack() as stack:
            stack.enter_context(without_cudnn_attention())
            stack.callback(lambda: self._prefetcher.close())
            for callback in (self._averaging, AfterStep(self._keep_before_decay)):  # after the user's
                self.add_callback(callback)
                stack.callback(self.remove_callback, callback)
            if self._may_run_in_parallel():
                self._threads = stack.enter_context(cpu.pass_threads(args.batch_parts))
                stack.callback(setattr, self, "_threads", None)
            output = super().train(str(folder) if folder else None, *others, **kwargs)
        tally = self.budget.tally
        output.metrics.update(target_tokens=tally.target_tokens, train_runtime=round(tally.train_runtime, 3))
        for name in ("train_samples_per_second", "total_flos"):  # both assume batches of one size
            output.metrics.pop(name, None)
        return output

    def _progress(self) -> float:
        """Return the share of the budget that is used."""
        return self.budget.share(self.state.global_step, self.state.max_steps)

    def _prepare_for_training(
        self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: Any
    ) -> Any:
        if self.model_wrapped is self.model:
            unprepare(self.model)
        if self.args.shard and self.args.world_size > 1:
            self._sharded = ShardedCopy(self.model, self.args.device, self.args.world_size)
            self._use(self._sharded.model)
            self.optimizer = None  # an earlier run's holds an earlier copy's weights
            self.is_distributed_loading_by_transformers = True  # so Trainer wraps it in nothing more
        prepared = super()._prepare_for_training(max_steps, train_dataloader, resume_from_checkpoint)
        if self._sharded:
            self.is_distributed_loading_by_transformers = False
        self._averaging.state = {}
        if self._resumed:
            self._restore(Path(resume_from_checkpoint), self._resumed)
        return prepared

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        if self._sharded:
            self._use(self._sharded.gather())
            self._sharded = None
        return super()._finalize_training(*args, **kwargs)

    def _use(self, model: nn.Module) -> None:
        self.model = self.model_wrapped = self.callback_handler.model = model

    @contextmanager
    def _unsharded(self) -> Iterator[None]:
        """Make `model` the whole model, with the latest weights, for the time of the block."""
        if not (sharded := self._sharded):
            yield
            return
        self._use(sharded.gather())
        self._sharded = None
        try:
            yield
        finally:
            self.model.cpu()
            self._use(sharded.model)
            self._sharded = sharded

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        with self._unsharded():
            return super().evaluation_loop(*args, **kwargs)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None and self.args.muon:
            self.optimizer = MuonWithAdamW(model or self.model, self.args)
        return super().create_optimizer(model)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None and self.args.follows_budget:
            rate = partial(self.budget.rate, max_steps=num_training_steps)
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, rate)
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

    # Batches

    def get_train_dataloader(self) -> Any:
        dataset, args = self.train_dataset, self.args
        if dataset is None or isinstance(dataset, IterableDataset):
            return super().get_train_dataloader()  # a stream cannot be sorted by length
        if args.batch_tokens is None:
            if len(dataset) and "weight" in dataset[0] and args.remove_unused_columns:
                raise InputError("The weight column needs `batch_tokens`, not `per_device_train_batch_size`.")
            return super().get_train_dataloader()
        if names := args.changed(*LOADER_FIELDS):
            raise InputError(f"Give `per_device_train_batch_size`, or leave out `{'`, `'.join(names)}`.")

        config, pairs, augmenter = self.model.config, pair_table(dataset), None
        columns = batching.kept_columns(dataset, args, self.model, stored=pairs is dataset)
        if pairs is dataset and set(columns) == set(SIDES):  # noise moves tokens away from any other column
            dataset = pairs.select_columns(columns).with_format(None)
            augmenter = batching.with_placeholders(self.augmenter, self.processing_class, config, dataset)
        # The run's first settings fix which pairs an update has. Today's only limit the memory in use.
        first = checkpoint.run_settings(args, dataset, self._resumed)
        seed = args.seed if args.data_seed is None else args.data_seed
        # `auto_find_batch_size` lowers Trainer's number of rows, and the tokens in a pass follow it.
        asked = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        pass_tokens = self.get_total_train_batch_size(args) / asked * (args.batch_tokens // args.batch_parts)
        self._prefetcher.close()
        self._prefetcher = Prefetcher(self.batch_workers or args.dataloader_num_workers)
        return TokenBatches(
            dataset,
            Sampler(pairs, first["batch_tokens"] // first["batch_parts"], seed),
            self.data_collator,
            pass_tokens=NOISE_ROOM * pass_tokens if augmenter else pass_tokens,
            columns=columns,
            parts=first["batch_parts"],
            rank=args.process_index,
            world_size=args.world_size,
            augmenter=augmenter,
            padding_id=None if config.pad_token_id == config.eos_token_id else config.pad_token_id,
            progress=self._progress,
            reverse_until=args.reverse_first,
            final_stage_at=self.final_stage_at,
            prefetcher=self._prefetcher,
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TokenBatches):
            return replace(dataloader, first_step=num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[batching.StepInputs], float]:
        """Return one update's batches, and how many labels they hold on average in a process."""
        args = self.args
        batches = [self._passes(*each) for each in enumerate(islice(epoch_iterator, num_batches))]
        own = sum(each.labels for batch in batches for each in batch.passes)
        total = int(self._processes.reduce([own], "SUM")[0])
        self.budget.tally.target_tokens += total
        return batches, total / args.world_size if args.average_tokens_across_devices else own

    def _passes(self, place: int, batch: Any) -> batching.StepInputs:
        """Make the update's batch at `place` ready to run."""
        args, config, step = self.args, self.model.config, self.state.global_step
        if not isinstance(batch, list):  # Trainer's own data loader gives one padded micro-batch
            reverse = self._progress() < args.reverse_first and (step + args.process_index) % 2
            batch = [[batching.reversed_batch(batch, config.pad_token_id) if reverse else dict(batch)]]
        counts, passes = self._processes.reduce([len(part) for part in batch], "MAX"), []
        for index, (part, count) in enumerate(zip(batch, counts, strict=True)):
            for number, inputs in enumerate(batching.filled_up(part, int(count))):
                if self._has_own_loss():
                    inputs = batching.with_decoder_inputs(inputs, self.model)
                labels = int((inputs["labels"] != IGNORED).sum())
                inputs = batching.to_device(dict(inputs), args.device, config, pin=args.dataloader_pin_memory)
                serial = (number * args.world_size + args.process_index) * len(batch) + index
                passes.append(batching.Pass(inputs, labels, seed=(args.seed, step, place, serial)))
        return batching.StepInputs(passes, counted=list(chain(*batch)))

    # The step

    def _has_own_loss(self) -> bool:
        overridden = getattr(self.compute_loss, "__func__", None) is not CrossDecTrainer.compute_loss
        return overridden or self.compute_loss_func is not None

    def _may_run_in_parallel(self) -> bool:
        """Say whether passes may run in threads.

        DDP hooks one backward pass at a time, a user's loss may not be thread-safe, and the random fields
        would race for the numbers of torch's one generator.
        """
        args, config = self.args, self.model.config
        random = args.neftune_noise_alpha or any(getattr(config, name) for name in RANDOM_FIELDS)
        alone = args.device.type == "cpu" and args.world_size == 1 and not (args.debug or args.fp16)
        return alone and not random and not self._has_own_loss()

    def _tunes_for_cpu(self) -> bool:
        """Say whether `cpu.py` applies. A compiled or recomputed layer needs torch's own operations."""
        recomputed = self.model.is_activation_checkpointing
        return self.args.device.type == "cpu" and not (self.args.torch_compile or recomputed)

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        args, step, tuned = self.args, self.state.global_step, self._tunes_for_cpu()
        torch.manual_seed(int(np.random.SeedSequence(inputs.passes[0].seed).generate_state(1)[0]))
        model.train()
        if callable(getattr(self.optimizer, "train", None)):  # a schedule-free optimizer
            self.optimizer.train()
        if args.torch_empty_cache_steps and step % args.torch_empty_cache_steps == 0:
            clear_device_cache()

        losses = [partial(self._weighted_loss, model, each, num_items_in_batch) for each in inputs.passes]
        teachers = [self.distillation.teacher] if self.distillation else []
        with cpu.tuned_layers(model, *teachers) if tuned else nullcontext():
            if tuned and self._threads:
                total = cpu.accumulate(self._threads, losses, model)
            else:
                total = torch.zeros((), device=args.device)
                for compute in losses:
                    loss = compute()
                    self.accelerator.backward(loss)
                    total += loss.detach()
        self._unchecked_loss = self._unchecked_loss + total
        if total.is_cpu:  # on a GPU, the check waits until the host must wait anyway: to log or to save
            self._check_loss(step + 1)
        return total

    def _weighted_loss(self, model: nn.Module, one: batching.Pass, labels_in_update: float) -> Tensor:
        """Return the mean loss of one pass, times its share of the update's labels.

        `compute_loss` is told that the pass is the whole update. It then returns a mean, whether a user's
        version of it divides by `num_items_in_batch` or takes a mean of its own.
        """
        processes = self.args.world_size if self.args.average_tokens_across_devices else 1
        count = torch.full((), max(one.labels, 1) * processes, device=self.args.device)
        with cpu.seeded_masks(one.seed), self.compute_loss_context_manager():
            loss = self.compute_loss(model, dict(one.inputs), num_items_in_batch=count)
        return loss * (one.labels / labels_in_update) if one.labels else loss.nan_to_num() * 0

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self.compute_loss_func is not None or not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        smoothing = self.args.label_smoothing_factor
        objective = Objective(smoothing, self.distillation, inputs, whole=return_outputs)
        inputs = {**inputs, "loss_fn": objective}
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        return (loss, type(outputs)(**{**outputs, "logits": objective.logits})) if return_outputs else loss

    def _check_loss(self, step: int) -> None:
        loss, self._unchecked_loss = float(self._unchecked_loss), 0.0
        if not math.isfinite(loss):
            raise InputError(
                f"The loss is {loss} at step {step}, so training stopped; the last checkpoint is kept. "
                "Start again with a lower `learning_rate`."
            )

    def log(self, *args: Any, **kwargs: Any) -> None:
        self._check_loss(self.state.global_step)
        super().log(*args, **kwargs)

    def floating_point_ops(self, inputs: Any) -> int:
        """Return 0. Trainer's estimate leaves out the decoder, and counts the parameters on every call."""
        return 0

    # Checkpoints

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

    def _keep_before_decay(self) -> None:
        """After the last step at the peak rate, write the checkpoint from which a longer run can go on."""
        if self.args.keep_before_decay and self.budget.decays_next and not self.budget.decayed:
            self._write_checkpoint(Path(self.args.output_dir, checkpoint.BEFORE_DECAY))
            self.budget.lap()

    def _write_checkpoint(self, folder: Path) -> None:
        self._check_loss(self.state.global_step)
        args, scaler = self.args, self.accelerator.scaler
        for callback in (*self.callback_handler.callbacks, self.control):
            if isinstance(callback, ExportableState):
                self.state.stateful_callbacks[type(callback).__name__] = callback.state()
        state = {
            "tally": asdict(self.budget.tally),
            "settings": checkpoint.run_settings(args, self.train_dataset, self._resumed),
            "max_minutes": args.max_minutes,
            "decayed": self.budget.decayed,
            "scaler": scaler and scaler.state_dict(),
        }
        # Every process may hold a shard, so all of them gather and one writes.
        slots = self.optimizer.state, self._averaging.state
        resuming = None if args.save_only_model else (state, checkpoint.named_tensors(self.model, *slots))
        with self._unsharded():
            if args.should_save:
                save_model = partial(self.save_model, _internal_call=True)
                checkpoint.write(folder, save_model, self.state, resuming)
        self.accelerator.wait_for_everyone()

    def _restore(self, folder: Path, resumed: dict[str, Any]) -> None:
        """Load the rest of a checkpoint, once Trainer has loaded the weights and made the optimizer."""
        state = self.state
        state.compute_steps(self.args, state.max_steps)  # the intervals are this run's, not the stored ones
        checkpoint.relocate_best(state, folder.parent)
        self._averaging.state = checkpoint.load_tensors(folder, self.model, self.optimizer)
        if self.accelerator.scaler and resumed["scaler"]:
            self.accelerator.scaler.load_state_dict(resumed["scaler"])

        # A schedule is a function of the step, so it only has to be moved there.
        self.lr_scheduler.last_epoch = state.global_step - 1
        with warnings.catch_warnings(action="ignore"):  # torch expects an optimizer step to come first
            self.lr_scheduler.step()


class AfterStep(TrainerCallback):
    """Calls a function at the end of each step."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.function()

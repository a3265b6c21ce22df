"""`CrossDecTrainer`: `Seq2SeqTrainer` with token batches, Muon, a time budget and atomic checkpoints."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache
from torch import Tensor, nn
from transformers import ProgressCallback
from transformers.trainer_utils import TrainOutput

from crossdec.errors import InputError, InputTypeError, MissingError
from crossdec.system.devices import without_cudnn_attention
from crossdec.training import columns
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.averaging import Averaging
from crossdec.training.batching import BatchingTrainer
from crossdec.training.budget import Budget
from crossdec.training.checkpoint import latest_checkpoint
from crossdec.training.collectives import HostGroup
from crossdec.training.cpu import ParallelPasses
from crossdec.training.dropout import byte_dropout, seeded_masks
from crossdec.training.half_precision import RoundMatmuls
from crossdec.training.micro_batches import Inputs, MicroBatch, StepInputs
from crossdec.training.objective import RANDOM_FIELDS, Objective, Term
from crossdec.training.optimizer import MuonWithAdamW
from crossdec.training.progress import Progress
from crossdec.training.resuming import Batching, Events


class CrossDecTrainer(BatchingTrainer):
    """Takes the arguments of `Seq2SeqTrainer`. Datasets hold `input_ids`, `labels` and perhaps `weight`."""

    _terms: Sequence[Term] = ()  # of the objective, besides the labels

    def __init__(
        self,
        model: Any = None,
        args: CrossDecTrainingArguments | None = None,
        data_collator: Any = None,
        *others: Any,
        **kwargs: Any,
    ) -> None:
        args = args or CrossDecTrainingArguments()
        if not isinstance(args, CrossDecTrainingArguments):
            raise InputTypeError(f"`args` must be CrossDecTrainingArguments, not {type(args).__name__}.")
        super().__init__(model, args, data_collator, *others, **kwargs)
        self._refuse_conflicts()
        config = self.model.config
        self.data_collator = data_collator or columns.ColumnCollator(config.pad_token_id, config.eos_token_id)
        self.label_smoother = None  # the objective smooths, and only in training
        self._processes = HostGroup(args.world_size)
        self._budget = Budget(args.decay_share, self._processes, self._rehearse_evaluation)
        self._averaging = Averaging(self._budget)
        self._batching = Batching(args.batch_tokens, args.batch_parts, args.bf16 or args.fp16)
        self._parallel: ParallelPasses | None = None
        self._unchecked_loss: Tensor | float = 0.0
        self.callback_handler.callbacks.insert(1, self._budget)  # after the default flow, before the user's
        if self.pop_callback(ProgressCallback):
            self.add_callback(Progress(self._budget))

    def _refuse_conflicts(self) -> None:
        if self.is_deepspeed_enabled:
            raise InputError("CrossDecTrainer does not run under DeepSpeed; use `shard` or Seq2SeqTrainer.")
        if self.args.shard and self.optimizer is not None:
            raise InputError("An optimizer cannot be made before sharding; pass `optimizer_cls_and_kwargs`.")
        if self.args.reverse_first and self.model.config.language_token_ids:
            raise InputError(
                "`reverse_first` cannot swap the sides of a model with language tags; leave it out."
            )
        if self.compute_loss_func and self.args.consistency_after is not None:
            raise InputError("`consistency_after` adds to the loss that `compute_loss_func` replaces.")

    def train(
        self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any
    ) -> TrainOutput:
        self._budget.lap()  # the time budget counts from here
        folder = resume_from_checkpoint
        if folder is True and not (folder := latest_checkpoint(self.args.output_dir)):
            raise MissingError(f"{self.args.output_dir} has no checkpoint to resume from.")
        self._start_from(Path(folder) if folder else None)
        self._unchecked_loss = 0.0
        if self.args.retain and self.model_init:
            raise InputError("`retain` needs the initial weights; pass `model`, and not `model_init`.")
        if self.args.retain:
            self._averaging.remember(self.model)  # before a checkpoint's weights replace them

        with ExitStack() as stack:
            stack.enter_context(without_cudnn_attention())
            averages = [self._averaging] if self.args.average_last or self.args.retain else []
            for callback in (*averages, Events(self._restore, self._after_step)):  # after the user's
                self.add_callback(callback)
                stack.callback(self.remove_callback, callback)
            if self._may_run_in_parallel():
                self._parallel = stack.enter_context(closing(ParallelPasses(self.args.batch_parts)))
                stack.callback(setattr, self, "_parallel", None)
            output = super().train(str(folder) if folder else None, *args, **kwargs)
        tally = self._budget.tally
        output.metrics.update(target_tokens=tally.target_tokens, train_runtime=round(tally.train_runtime, 3))
        for name in ("train_samples_per_second", "total_flos"):  # both assume batches of one size
            output.metrics.pop(name, None)
        return output

    def _has_own_loss(self) -> bool:
        overridden = getattr(self.compute_loss, "__func__", None) is not CrossDecTrainer.compute_loss
        return overridden or self.compute_loss_func is not None

    def _may_run_in_parallel(self) -> bool:
        """Not under DDP, which hooks one backward pass at a time, nor with a user's loss, which may not be
        thread-safe, nor where passes would race for the numbers of torch's one generator.
        """
        args, config = self.args, self.model.config
        random = args.neftune_noise_alpha or any(getattr(config, name) for name in RANDOM_FIELDS)
        alone = args.device.type == "cpu" and args.world_size == 1 and not (args.debug or args.fp16)
        return alone and not random and not self._has_own_loss()

    def training_step(self, model: nn.Module, inputs: StepInputs, num_items_in_batch: Any = None) -> Tensor:
        args, step, batch = self.args, self.state.global_step, inputs.micro_batches
        torch.manual_seed(int(np.random.SeedSequence(batch[0].seed).generate_state(1)[0]))
        model.train()
        if callable(getattr(self.optimizer, "train", None)):  # a schedule-free optimizer
            self.optimizer.train()
        if args.torch_empty_cache_steps and step % args.torch_empty_cache_steps == 0:
            clear_device_cache()

        losses = [partial(self._weighted_loss, model, each, num_items_in_batch) for each in batch]
        fast = self._takes_cpu_shortcuts()
        with byte_dropout(model) if fast else nullcontext():
            if fast and self._parallel is not None:
                trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
                total = self._parallel.accumulate(losses, trainable)
            else:
                total = torch.zeros((), device=args.device)
                for compute in losses:
                    loss = compute()
                    self.accelerator.backward(loss)
                    total += loss.detach()
        self._unchecked_loss = self._unchecked_loss + total
        if total.is_cpu:
            self._check_loss(step + 1)
        return total

    def _takes_cpu_shortcuts(self) -> bool:
        """A layer that is compiled, or recomputed in the backward pass, needs torch's own operations."""
        args = self.args
        return args.device.type == "cpu" and not (
            args.torch_compile or self.model.is_activation_checkpointing
        )

    def _weighted_loss(self, model: nn.Module, batch: MicroBatch, labels_in_update: float) -> Tensor:
        """The micro-batch's mean loss, times its share of the update's labels.

        `compute_loss` is told that the micro-batch is the whole update. It then returns a mean, whether a
        user's version of it divides by `num_items_in_batch` or takes a mean of its own.
        """
        processes = self.args.world_size if self.args.average_tokens_across_devices else 1
        count = torch.full((), max(batch.labels, 1) * processes, device=self.args.device)
        matmuls = RoundMatmuls() if self.args.bf16 and self._takes_cpu_shortcuts() else nullcontext()
        with seeded_masks(batch.seed), matmuls, self.compute_loss_context_manager():
            loss = self.compute_loss(model, dict(batch.inputs), num_items_in_batch=count)
        return loss * (batch.labels / labels_in_update) if batch.labels else loss.nan_to_num() * 0

    def _after_step(self) -> None:
        control = self.control
        if (
            control.should_log
            or control.should_evaluate
            or control.should_save
            or control.should_training_stop
        ):
            self._check_loss(self.state.global_step)  # the host is about to wait for a GPU anyway
        self._watch_for_decay()

    def _check_loss(self, step: int) -> None:
        loss, self._unchecked_loss = float(self._unchecked_loss), 0.0
        if not math.isfinite(loss):
            raise InputError(
                f"The loss is {loss} at step {step}, so training stopped; the last checkpoint is kept. "
                "Start again with a lower `learning_rate`."
            )

    def _write_checkpoint(self, folder: Path) -> None:
        self._check_loss(self.state.global_step)
        super()._write_checkpoint(folder)

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self.compute_loss_func is not None:
            return super().compute_loss(
                model, self._with_decoder_inputs(inputs), return_outputs, num_items_in_batch
            )
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        objective = Objective(
            self.args.label_smoothing_factor,
            self._terms,
            inputs,
            twice=self._twice,
            keep_logits=return_outputs,
        )
        loss, outputs = super().compute_loss(
            model, {**inputs, "loss_fn": objective}, True, num_items_in_batch
        )
        if not return_outputs:
            return loss
        return loss, type(outputs)(**{**outputs, "logits": objective.logits})

    def floating_point_ops(self, inputs: Any) -> int:
        return (
            0  # Trainer's estimate leaves out the decoder's tokens, and counts the parameters on every call
        )

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None and self.args.muon:
            self.optimizer: Any = MuonWithAdamW(
                model or self.model,
                lr=self.args.learning_rate,
                weight_decay=self.args.weight_decay,
                betas=(self.args.adam_beta1, self.args.adam_beta2),
                eps=self.args.adam_epsilon,
                dtype=torch.bfloat16 if self.args.bf16 else torch.float32,
            )
        return super().create_optimizer(model)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None and self.args.follows_budget:
            self.lr_scheduler: Any = torch.optim.lr_scheduler.LambdaLR(
                optimizer or self.optimizer,
                lambda step: self._budget.rate(step, num_training_steps, self.args.warmup_steps),
            )
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

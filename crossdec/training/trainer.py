"""`CrossDecTrainer`: `Seq2SeqTrainer` with token batches, Muon, a time budget and atomic checkpoints."""

import copy
import functools
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from torch import Tensor, nn
from transformers import ProgressCallback, SchedulerType
from transformers.trainer_utils import TrainOutput, get_last_checkpoint

from crossdec.data.batches import Batch, PairCollator, TokenBatches, shuffled_pairs
from crossdec.data.placeholders import SHARE, PlaceholderTeacher
from crossdec.errors import InputError, InputTypeError, MissingError
from crossdec.modeling import IGNORED
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.averaging import Averaging
from crossdec.training.budget import Budget
from crossdec.training.cpu import SideBySide, byte_dropout, seed_dropout
from crossdec.training.loss import SmoothedLoss
from crossdec.training.optimizer import MuonWithAdamW
from crossdec.training.progress import Progress
from crossdec.training.repeats import backwards, twice
from crossdec.training.resumable import ResumableTrainer

TAUGHT_PARTS = 1 / 6  # placeholders lengthen a pair and so pad its whole part; they are gathered in a few


class CrossDecTrainer(ResumableTrainer):
    """Takes the arguments of `Seq2SeqTrainer`. Datasets hold `input_ids`, `labels` and perhaps `weight`."""

    def __init__(
        self,
        model: Any = None,
        args: CrossDecTrainingArguments | None = None,
        data_collator: Any = None,
        **kwargs: Any,
    ) -> None:
        args = args or CrossDecTrainingArguments()
        if not isinstance(args, CrossDecTrainingArguments):
            raise InputTypeError(f"args must be CrossDecTrainingArguments, not {type(args).__name__}.")
        super().__init__(model=model, args=args, data_collator=data_collator, **kwargs)
        if self.is_deepspeed_enabled:
            raise InputError(
                "CrossDecTrainer does not run under DeepSpeed; use shard=True or Seq2SeqTrainer."
            )
        if args.shard and self.optimizer is not None:
            raise InputError("An optimizer cannot be made before sharding; pass optimizer_cls_and_kwargs.")
        config = self.model.config
        if args.reverse_first and config.language_token_ids:
            raise InputError(
                "reverse_first cannot swap the sides of a model with language tags; leave it out."
            )
        self.data_collator = data_collator or PairCollator(config.pad_token_id, config.eos_token_id)
        config.use_cache = True  # Trainer turns it off, and that would be saved
        self.label_smoother = None  # `compute_loss` smooths, and only in training
        # Only torch's own dropout draws the same masks again for a recomputed pass.
        self._own_masks = args.device.type == "cpu" and not (
            args.activation_checkpointing or args.torch_compile
        )
        self._budget = Budget()
        self._side_by_side: SideBySide | None = None
        self._twice = False  # whether this update's batches hold each pair twice
        self.callback_handler.callbacks.insert(1, self._budget)  # after the default flow, before the user's
        if args.average_last:
            self.callback_handler.callbacks.insert(2, Averaging(self._budget))
        if self.pop_callback(ProgressCallback):
            self.add_callback(Progress(self._budget))

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any
    ) -> TrainOutput:
        folder = resume_from_checkpoint
        if folder is True and not (folder := get_last_checkpoint(self.args.output_dir)):
            raise MissingError(f"{self.args.output_dir} has no checkpoint to resume from.")
        self._round_rows = self.args.bf16 or self.args.fp16
        tally = self._resume_tally(Path(str(folder))) if folder else copy.copy(self._budget.head_start)
        self._budget.tally = tally

        with ExitStack() as stack:
            stack.callback(setattr, self, "_side_by_side", None)
            # Attention's dropout draws from torch's one generator, and DDP hooks a single backward pass.
            if self._own_masks and not self.model.config.attention_dropout and self.args.world_size == 1:
                self._side_by_side = stack.enter_context(closing(SideBySide(self.args.batch_parts)))
            output = super().train(str(folder) if folder else None, *args, **kwargs)
        output.metrics.update(target_tokens=tally.target_tokens, train_runtime=round(tally.train_runtime, 3))
        for name in ("train_samples_per_second", "total_flos"):  # both assume batches of one size
            output.metrics.pop(name, None)
        return output

    def get_train_dataloader(self) -> Any:
        dataset = self.train_dataset
        if dataset is None or isinstance(dataset, torch.utils.data.IterableDataset):
            return super().get_train_dataloader()  # a stream cannot be sorted by length
        if not isinstance(dataset, datasets.Dataset):
            dataset = datasets.Dataset.from_list([dataset[index] for index in range(len(dataset))])
        teacher = None
        if self.processing_class is not None and (taught := self.model.config.placeholder_token_ids):
            pairs = shuffled_pairs(dataset)
            teacher = PlaceholderTeacher(
                self.processing_class, taught, pairs=pairs, share=SHARE / TAUGHT_PARTS
            )
        return TokenBatches(
            dataset,
            self.data_collator,
            max_tokens=self.args.batch_tokens // self.args.batch_parts,
            parts=self.args.batch_parts,
            seed=self.args.seed if self.args.data_seed is None else self.args.data_seed,
            rank=self.args.process_index,
            world_size=self.args.world_size,
            augment=teacher,
            augmented_share=TAUGHT_PARTS,
            round_rows=self._round_rows,
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TokenBatches):
            return dataloader.skipping(num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[list[Batch]], Tensor | None]:
        """One update's batches, each a list of parts, and the labels that they hold over all processes."""
        batches = [item if isinstance(item, list) else [item] for item in islice(epoch_iterator, num_batches)]
        if not batches:
            return [], None
        after = self.args.consistency_after
        self._twice = after is not None and (self.state.epoch or 0) >= after
        batches = [self._vary(parts) for parts in batches]
        counts = [(part["labels"] != IGNORED).sum() for parts in batches for part in parts]
        labels = self.accelerator.reduce(torch.stack(counts).sum().to(device), "sum")
        self._budget.tally.target_tokens += int(labels)
        self._batch_in_update = 0
        if device.type == "cuda" and self.args.dataloader_pin_memory:
            batches = [[send_ahead(part, device) for part in parts] for parts in batches]
        return batches, labels

    def _vary(self, parts: list[Batch]) -> list[Batch]:
        step = self.state.global_step
        if self._budget.share(step, self.state.max_steps) < self.args.reverse_first:
            parts = [
                backwards(part, self.model.config.pad_token_id) if place % 2 else part
                for place, part in enumerate(parts, start=step + self.args.process_index * len(parts))
            ]
        return [twice(part) for part in parts] if self._twice else parts

    def training_step(
        self, model: nn.Module, inputs: list[Batch], num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        # Random numbers follow from the position in the run, so a checkpoint needs no generator's state.
        first = self.args.process_index * len(inputs)
        position = (self.args.seed, self.state.global_step, self._batch_in_update)
        seeds = [(*position, first + part) for part in range(len(inputs))]
        self._batch_in_update += 1
        torch.manual_seed(int(np.random.SeedSequence(seeds[0]).generate_state(1)[0]))

        def part_loss(part: Batch, seed: tuple[int, ...]) -> Tensor:
            seed_dropout(seed)
            return self.compute_loss(model, dict(part), num_items_in_batch=num_items_in_batch)

        model.train()
        with byte_dropout(model) if self._own_masks else nullcontext():
            if self._side_by_side is not None:
                losses = [functools.partial(part_loss, *each) for each in zip(inputs, seeds, strict=True)]
                trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
                loss = self._side_by_side.accumulate(losses, trainable)
            else:
                loss = torch.zeros((), device=self.args.device)
                for part, seed in zip(inputs, seeds, strict=True):
                    seed_dropout(seed)
                    loss += super().training_step(model, part, num_items_in_batch)
        if not loss.isfinite():
            raise InputError(
                f"The loss is {loss.item()} at step {self.state.global_step + 1}, so training stopped; the "
                "last checkpoint is kept. Start again with a lower learning rate."
            )
        return loss

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if model.training and self.compute_loss_func is None:
            inputs = {**inputs, "loss_fn": SmoothedLoss(self.args.label_smoothing_factor, self._twice)}
        return super().compute_loss(model, inputs, *args, **kwargs)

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
        own = (
            self.args.lr_scheduler_type == SchedulerType.WARMUP_STABLE_DECAY
            and not self.args.lr_scheduler_kwargs
        )
        if self.lr_scheduler is None and own:
            self.lr_scheduler: Any = torch.optim.lr_scheduler.LambdaLR(
                optimizer or self.optimizer,
                lambda step: self._budget.rate(step, num_training_steps, self.args.warmup_steps),
            )
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

    def prediction_step(
        self,
        model: nn.Module,
        inputs: Batch,
        prediction_loss_only: bool,
        ignore_keys: Any = None,
        **options: Any,
    ) -> Any:
        options = options or {k: v for k, v in getattr(self, "_gen_kwargs", {}).items() if v is not None}
        if "labels" in inputs:
            options = self._generation_options(inputs["labels"], options)
            inputs = {name: value for name, value in inputs.items() if name != "decoder_input_ids"}
        # Seq2SeqTrainer writes transformers' defaults into the generation config, and they would be saved.
        generation_config = self.model.generation_config
        before = copy.copy(vars(generation_config))
        try:
            with full_precision(self.model):
                return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys, **options)
        finally:
            vars(generation_config).update(before)

    def _generation_options(self, labels: Tensor, given: dict[str, Any]) -> dict[str, Any]:
        config, options = self.model.config, dict(given)
        if not {"max_length", "max_new_tokens"} & set(given):
            # A model that loops, as a young one does, would otherwise run to its last position.
            options["max_length"] = min(2 * labels.shape[1] + 10, config.max_position_embeddings)
        if config.language_token_ids and config.language_tag_position == "first_target":
            # Each row's first label is the tag of its own target language.
            start = torch.full_like(labels[:, :1], config.decoder_start_token_id)
            options["decoder_input_ids"] = torch.cat([start, labels[:, :1]], dim=1).to(self.args.device)
        return options


def send_ahead(part: Batch, device: torch.device) -> Batch:
    """From pinned memory a copy does not make the host wait for the device."""
    return {
        name: rows.pin_memory().to(device, non_blocking=True)
        if torch.is_tensor(rows) and rows.is_cpu
        else rows
        for name, rows in part.items()
    }


@contextmanager
def full_precision(model: nn.Module) -> Iterator[None]:
    """Lift the autocast that accelerate puts around `forward`, which would rule out the fast search."""
    original = vars(model).get("_original_forward")
    mixed = vars(model).pop("forward", None) if getattr(original, "__self__", None) is model else None
    try:
        yield
    finally:
        if mixed is not None:
            model.forward = mixed

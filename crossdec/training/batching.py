"""The layer of `CrossDecTrainer` that turns a dataset into each update's micro-batches."""

import inspect
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from transformers.trainer_utils import unwrap_peft_model

from crossdec.data.batches import TokenBatches, shuffled_pairs
from crossdec.data.placeholders import SHARE, PlaceholderTeacher
from crossdec.errors import InputError
from crossdec.training import columns, micro_batches
from crossdec.training.arguments import LOADER_FIELDS
from crossdec.training.collectives import HostGroup
from crossdec.training.evaluation import EvaluatingTrainer
from crossdec.training.micro_batches import Inputs, MicroBatch, StepInputs

# Placeholders lengthen a pair and so pad its whole micro-batch. They are gathered in this share of them.
TAUGHT_SHARE = 1 / 6


class BatchingTrainer(EvaluatingTrainer):
    _processes: HostGroup
    _pieces = 1  # that each micro-batch is cut into, to save memory
    _twice = False  # whether this update's micro-batches hold each pair twice

    def _has_own_loss(self) -> bool:
        raise NotImplementedError

    def get_train_dataloader(self) -> Any:
        dataset, args, batching = self.train_dataset, self.args, self._batching
        self._pieces = 1
        if dataset is None or isinstance(dataset, torch.utils.data.IterableDataset):
            return super().get_train_dataloader()  # a stream cannot be sorted by length
        if batching.batch_tokens is None:
            if len(dataset) and "weight" in dataset[0] and args.remove_unused_columns:
                raise InputError("The weight column needs `batch_tokens`, not `per_device_train_batch_size`.")
            return super().get_train_dataloader()
        if names := args.changed(*LOADER_FIELDS):
            raise InputError(
                f"Batches of `batch_tokens` have no use for `{'`, `'.join(names)}`; leave that out, or give "
                "`per_device_train_batch_size` to use Trainer's own data loader."
            )
        # `auto_find_batch_size` lowers Trainer's number of rows, and the tokens in a pass follow it.
        asked = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        at_once = args.batch_tokens // args.batch_parts * self.get_total_train_batch_size(args) / asked
        max_tokens = batching.batch_tokens // batching.batch_parts
        self._pieces = math.ceil(max_tokens / at_once)
        options = {
            "max_tokens": max_tokens,
            "parts": batching.batch_parts,
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "rank": args.process_index,
            "world_size": args.world_size,
            "round_rows": batching.round_rows,
        }
        accepted = [*inspect.signature(unwrap_peft_model(self.model).forward).parameters, *self.label_names]
        kept = columns.kept_columns(dataset, accepted if args.remove_unused_columns else None)
        pairs = columns.pair_table(dataset)
        if pairs is not dataset or set(kept) != set(columns.PAIR):
            return columns.WholeRowBatches(pairs, self.data_collator, dataset, kept, **options)
        teacher = None
        if self.processing_class is not None and (taught := self.model.config.placeholder_token_ids):
            teacher = PlaceholderTeacher(
                self.processing_class, taught, pairs=shuffled_pairs(pairs), share=SHARE / TAUGHT_SHARE
            )
        return TokenBatches(
            pairs, self.data_collator, augment=teacher, augmented_share=TAUGHT_SHARE, **options
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TokenBatches):
            return dataloader.skipping(num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[StepInputs], float | None]:
        """One update's batches, and how many labels they hold on average in a process."""
        after = self.args.consistency_after
        self._twice = after is not None and (self.state.epoch or 0) >= after
        batches = [
            self._prepare_batch(item if isinstance(item, list) else [item], place, device)
            for place, item in enumerate(islice(epoch_iterator, num_batches))
        ]
        if not batches:
            return [], None
        own = sum(each.labels for batch in batches for each in batch.micro_batches)
        total = self._processes.total(own)
        self._budget.tally.target_tokens += total
        return batches, total / self.args.world_size if self.args.average_tokens_across_devices else own

    def _prepare_batch(self, loaded: list[Inputs], place: int, device: torch.device) -> StepInputs:
        args, config, step = self.args, self.model.config, self.state.global_step
        reversing = self._budget.share(step, self.state.max_steps) < args.reverse_first
        batch = StepInputs()
        if args.include_num_input_tokens_seen != "no":
            for name in {"input_ids", "attention_mask"} & set(loaded[0]):
                batch[name] = torch.cat([inputs[name].flatten() for inputs in loaded])
        batch.micro_batches = []
        for index, inputs in enumerate(map(dict, loaded), start=args.process_index * len(loaded)):
            if reversing and (step + index) % 2:
                inputs = micro_batches.reversed_pairs(inputs, config.pad_token_id)
            pieces = micro_batches.split(inputs, self._pieces, exactly=args.world_size > 1)
            for number, piece in enumerate(pieces):
                piece = micro_batches.doubled(piece) if self._twice else piece
                piece = self._with_decoder_inputs(piece) if self._has_own_loss() else piece
                batch.micro_batches.append(
                    MicroBatch(
                        micro_batches.to_device(piece, device, config, pin=args.dataloader_pin_memory),
                        labels=micro_batches.count_labels(piece),
                        seed=(args.seed, step, place, index, *([number] if number else [])),
                    )
                )
        return batch

    def _with_decoder_inputs(self, inputs: Inputs) -> Inputs:
        """For a loss that takes the labels away before it calls the model."""
        if (
            "decoder_input_ids" in inputs
            or "labels" not in inputs
            or not self.model.config.is_encoder_decoder
        ):
            return inputs
        return {
            **inputs,
            "decoder_input_ids": self.model.prepare_decoder_input_ids_from_labels(inputs["labels"]),
        }

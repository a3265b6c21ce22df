"""The trainer's two ends of `data/batches.py`: what goes into its batches, and making them ready to run."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import datasets
import pyarrow.compute as pc
import torch
from accelerate.utils import recursively_apply
from transformers.trainer_utils import unwrap_peft_model

from crossdec.configuration import CrossDecConfig
from crossdec.data.augmentation import DEFAULT_SHARES, Augmenter
from crossdec.data.batches import Inputs, shuffled_pairs
from crossdec.data.placeholders import SHARE, PlaceholderTeacher
from crossdec.modeling import IGNORED
from crossdec.stack import check_ids
from crossdec.training.arguments import CrossDecTrainingArguments


def kept_columns(dataset: Any, args: CrossDecTrainingArguments, model: Any, *, stored: bool) -> list[str]:
    """Return the columns that the collator must get. `stored` says that the dataset is an Arrow table."""
    accepted = [*inspect.signature(unwrap_peft_model(model).forward).parameters, *(args.label_names or ())]
    kept = [name for name in dataset[0] if name in accepted or not args.remove_unused_columns]
    if stored and "attention_mask" in kept:
        masks = pc.list_flatten(dataset.data.column("attention_mask"))
        if pc.all(masks.cast("bool")).as_py():  # the collator makes the same mask
            kept.remove("attention_mask")
    return kept


def with_placeholders(
    augmenter: Augmenter | None, tokenizer: Any, config: CrossDecConfig, pairs: datasets.Dataset
) -> Augmenter | None:
    """Return the augmenter with a teacher of the model's placeholders. Without one, only those are taught."""
    ids, usual = config.placeholder_token_ids, DEFAULT_SHARES["placeholders"]
    if tokenizer is None or not ids or (augmenter and not augmenter.shares.get("placeholders")):
        return augmenter
    augmenter = augmenter or Augmenter(tokenizer, {"placeholders": usual}, config.max_position_embeddings)
    teacher = PlaceholderTeacher(tokenizer, ids, pairs=shuffled_pairs(pairs), share=SHARE / usual)
    return replace(augmenter, placeholders=teacher)


@dataclass(frozen=True)
class Pass:
    """What goes through the model at once."""

    inputs: Inputs  # on the training device
    labels: int  # how many of them are scored
    seed: tuple[int, ...]  # from its place in the run, so that a checkpoint needs no generator's state


class StepInputs(dict[str, Any]):
    """One batch, as `training_step` gets it. The items are only for Trainer's count of input tokens."""

    def __init__(self, passes: list[Pass], counted: list[Inputs]) -> None:
        self.passes = passes
        for name in ("input_ids", "attention_mask"):
            if name in counted[0]:
                self[name] = torch.cat([inputs[name].flatten() for inputs in counted])


def reversed_batch(inputs: Inputs, pad_token_id: int) -> Inputs:
    """Swap the sides of a batch that Trainer's own data loader has padded already."""
    real = inputs["labels"] != IGNORED
    real_source = inputs.get("attention_mask", inputs["input_ids"] != pad_token_id).bool()
    return {
        **{name: rows for name, rows in inputs.items() if not name.startswith("decoder_")},
        "input_ids": inputs["labels"].masked_fill(~real, pad_token_id),
        "attention_mask": real.long(),
        "labels": inputs["input_ids"].masked_fill(~real_source, IGNORED),
    }


def filled_up(passes: list[Inputs], count: int) -> list[Inputs]:
    """Add passes that score nothing, since every process must make the same number."""
    if len(passes) == count:
        return passes
    filler = {name: rows[:1] if has_rows(rows) else rows for name, rows in passes[0].items()}
    filler["labels"] = torch.full_like(filler["labels"], IGNORED)
    return passes + [filler] * (count - len(passes))


def has_rows(column: Any) -> bool:
    return isinstance(column, list) or (torch.is_tensor(column) and column.ndim > 0)


def with_decoder_inputs(inputs: Inputs, model: Any) -> Inputs:
    """Add the shifted labels, for a loss that takes the labels away before it calls the model."""
    if "decoder_input_ids" in inputs or "labels" not in inputs or not model.config.is_encoder_decoder:
        return inputs
    return {**inputs, "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(inputs["labels"])}


def to_device(inputs: Inputs, device: torch.device, config: CrossDecConfig, *, pin: bool) -> Inputs:
    """Copy without making the host wait. The ids are checked first, since the model would have to wait."""
    if device.type == "cpu":
        return inputs
    for name, size in (("input_ids", config.vocab_size), ("labels", config.target_vocab_size)):
        if name in inputs:
            check_ids(f"The {name}", inputs[name].masked_fill(inputs[name] == IGNORED, 0), size)

    def send(rows: torch.Tensor) -> torch.Tensor:
        pinned = pin and device.type == "cuda" and rows.is_cpu
        return (rows.pin_memory() if pinned else rows).to(device, non_blocking=device.type != "mps")

    return recursively_apply(send, inputs)

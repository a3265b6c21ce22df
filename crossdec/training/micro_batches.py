"""What happens to a micro-batch between the data loader and the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from crossdec.configuration import CrossDecConfig
from crossdec.modeling import IGNORED
from crossdec.stack import check_ids

Inputs = dict[str, Any]  # keyword arguments for the model, with a row for each pair


@dataclass(frozen=True)
class MicroBatch:
    inputs: Inputs  # on the training device
    labels: int  # how many of them are scored
    seed: tuple[int, ...]  # from its place in the run, so that a checkpoint needs no generator's state


class StepInputs(dict[str, Any]):
    """One batch, as `training_step` gets it. The items are only for Trainer's count of input tokens."""

    micro_batches: list[MicroBatch]


def count_labels(inputs: Inputs) -> int:
    return int((inputs["labels"] != IGNORED).sum())


def reversed_pairs(inputs: Inputs, pad_token_id: int) -> Inputs:
    """The same pairs from target to source. The model tells the direction from the language that it reads."""
    real = inputs["labels"] != IGNORED
    real_source = inputs.get("attention_mask", inputs["input_ids"] != pad_token_id).bool()
    return {
        **{name: rows for name, rows in inputs.items() if not name.startswith("decoder_")},
        "input_ids": inputs["labels"].masked_fill(~real, pad_token_id),
        "attention_mask": real.long(),
        "labels": inputs["input_ids"].masked_fill(~real_source, IGNORED),
    }


def take_rows(inputs: Inputs, indices: list[int]) -> Inputs:
    def take(rows: Any) -> Any:
        if torch.is_tensor(rows) and rows.ndim:
            return rows[indices]
        return [rows[index] for index in indices] if isinstance(rows, list) else rows

    return {name: take(rows) for name, rows in inputs.items()}


def doubled(inputs: Inputs) -> Inputs:
    """Each pair twice, for `Objective(twice=True)`."""
    return take_rows(inputs, 2 * list(range(len(inputs["labels"]))))


def split(inputs: Inputs, pieces: int, *, exactly: bool) -> list[Inputs]:
    """Smaller micro-batches, which take less memory.

    Processes must all make the same number of passes, so `exactly` fills up with pairs that score nothing.
    """
    if pieces == 1:
        return [inputs]
    groups = [rows.tolist() for rows in torch.arange(len(inputs["labels"])).tensor_split(pieces)]
    filler = take_rows(inputs, [0])
    filler["labels"] = torch.full_like(filler["labels"], IGNORED)
    return [take_rows(inputs, rows) if rows else filler for rows in groups if rows or exactly]


def to_device(inputs: Inputs, device: torch.device, config: CrossDecConfig, *, pin: bool) -> Inputs:
    """Copy without making the host wait. The ids are checked first, since the model would have to wait."""
    if device.type == "cpu":
        return inputs
    for name, size in (("input_ids", config.vocab_size), ("labels", config.target_vocab_size)):
        if name in inputs:
            check_ids(f"The {name}", inputs[name].masked_fill(inputs[name] == IGNORED, 0), size)

    def send(rows: Any) -> Any:
        if isinstance(rows, Mapping):
            return {name: send(each) for name, each in rows.items()}
        if not (torch.is_tensor(rows) and rows.is_cpu):
            return rows
        pinned = pin and device.type == "cuda"
        return (rows.pin_memory() if pinned else rows).to(device, non_blocking=device.type != "mps")

    return send(inputs)

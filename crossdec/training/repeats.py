"""Two ways to learn more from pairs that the model has seen many times."""

import torch

from crossdec.data.batches import Batch
from crossdec.modeling import IGNORED


def backwards(part: Batch, pad_token_id: int) -> Batch:
    """The same pairs from target to source. The model tells the direction from the language that it reads."""
    real = part["labels"] != IGNORED
    real_source = part.get("attention_mask", part["input_ids"] != pad_token_id).bool()
    return {
        "input_ids": part["labels"].masked_fill(~real, pad_token_id),
        "attention_mask": real.long(),
        "labels": part["input_ids"].masked_fill(~real_source, IGNORED),
    }


def twice(part: Batch) -> Batch:
    """For `SmoothedLoss(twice=True)`."""
    return {name: torch.cat([rows, rows]) if torch.is_tensor(rows) else rows for name, rows in part.items()}

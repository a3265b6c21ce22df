"""Token batches of datasets whose rows hold more than `input_ids` and `labels`, or are made on demand."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc
import torch
from torch.nn.utils.rnn import pad_sequence

from crossdec.data.batches import PairCollator, TokenBatches
from crossdec.errors import InputError

PAIR = ("input_ids", "labels")
WEIGHTS = ("weight", "final_weight")
ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class ColumnCollator:
    """`PairCollator` for the pair. Other lists of numbers are padded on the right, and text stays a list."""

    pad_token_id: int
    eos_token_id: int

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        others = {name: self.stack(name, [row[name] for row in rows]) for name in rows[0] if name not in PAIR}
        batch = PairCollator(self.pad_token_id, self.eos_token_id)(rows)  # type: ignore[arg-type]
        if "attention_mask" in others:
            others["attention_mask"] = others["attention_mask"].long() * batch["attention_mask"]
        return batch | others

    def stack(self, name: str, values: list[Any]) -> Any:
        try:
            tensors = [torch.as_tensor(value) for value in values]
        except (TypeError, ValueError, RuntimeError):  # not numbers
            return values
        if not tensors[0].ndim:
            return torch.stack(tensors)
        fill = self.pad_token_id if name == "decoder_input_ids" else 0
        return pad_sequence(tensors, batch_first=True, padding_value=fill)


class WholeRowBatches(TokenBatches):
    """Reads each micro-batch's rows from the user's dataset, so that its transform runs in every epoch."""

    def __init__(
        self, pairs: datasets.Dataset, collate: Callable[..., Any], rows: Any, kept: list[str], **options: Any
    ) -> None:
        super().__init__(pairs, collate, **options)
        self.whole_rows, self.kept = rows, kept

    def build(self, indices: np.ndarray, place: int) -> Any:
        rows = read_rows(self.whole_rows, indices.tolist())
        return self.collate([{name: row[name] for name in self.kept} for row in rows])


def read_rows(dataset: Any, indices: list[int]) -> list[Mapping[str, Any]]:
    return (
        dataset.__getitems__(indices) if hasattr(dataset, "__getitems__") else [dataset[i] for i in indices]
    )


def is_stored(dataset: Any) -> bool:
    """Whether the rows are those of an Arrow table, and not the result of a transform."""
    return isinstance(dataset, datasets.Dataset) and dataset.format["type"] != "custom"


def pair_table(dataset: Any) -> datasets.Dataset:
    """The pairs and their weights in a table, from which batches are planned."""
    if is_stored(dataset):
        return dataset
    columns: dict[str, list[Any]] = {}
    for start in range(0, len(dataset), ROWS_AT_ONCE):
        for row in read_rows(dataset, list(range(start, min(start + ROWS_AT_ONCE, len(dataset))))):
            if not set(PAIR) <= set(row):
                raise InputError(f"Training needs rows of input_ids and labels, not of {list(row)}.")
            for name in (*PAIR, *WEIGHTS):
                if name in row:
                    columns.setdefault(name, []).append(np.asarray(row[name]).tolist())
    return datasets.Dataset.from_dict(columns)


def kept_columns(dataset: Any, accepted: Collection[str] | None) -> list[str]:
    """The columns that the collator must get: those in `accepted`, or all. A mask of ones says nothing."""
    if not len(dataset):
        return list(PAIR)
    kept = [name for name in dataset[0] if accepted is None or name in accepted]
    if "attention_mask" in kept and is_stored(dataset):
        masks = pc.list_flatten(dataset.data.column("attention_mask"))
        if pc.all(masks.cast("bool")).as_py():
            kept.remove("attention_mask")
    return kept

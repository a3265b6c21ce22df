"""Batches of pairs of similar length, sized by tokens. Their order depends only on the seed and the epoch."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from crossdec.errors import InputError
from crossdec.modeling import IGNORED

Row = dict[str, list[int]]  # input_ids and labels
Batch = dict[str, Tensor]
Augmentation = Callable[[list[int], list[int], np.random.Generator], tuple[list[int], list[int]]]


def pad(rows: Sequence[Sequence[int]], value: int) -> Tensor:
    padded = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return torch.from_numpy(padded)


@dataclass(frozen=True)
class PairCollator:
    pad_token_id: int
    eos_token_id: int

    def __call__(self, rows: Sequence[Row]) -> Batch:
        sources = pad([row["input_ids"] for row in rows], IGNORED)
        padding = sources == IGNORED
        if self.pad_token_id != self.eos_token_id:  # the rows may have been padded already
            padding |= sources == self.pad_token_id
        return {
            "input_ids": sources.masked_fill(padding, self.pad_token_id),
            "attention_mask": (~padding).long(),
            "labels": pad([row["labels"] for row in rows], IGNORED),
        }


def group_by_length(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    max_tokens: int,
    rng: np.random.Generator,
    round_rows: bool = False,
) -> list[np.ndarray]:
    """Every index once, in groups of one pair or with at most `max_tokens` on the longer side, padded.

    `round_rows` makes their sizes round numbers. A CPU compiles a kernel for each shape of a half-precision
    product, and can keep only so many.
    """
    longer = np.maximum(source_lengths, target_lengths).clip(min=1)
    order = np.lexsort((rng.random(len(longer)), target_lengths - source_lengths, longer))
    groups, start = [], 0
    while start < len(order):
        candidates = longer[order[start : start + max_tokens // longer[order[start]]]]
        fitting = int((candidates * np.arange(1, len(candidates) + 1) <= max_tokens).sum())
        if round_rows:
            fitting -= fitting % (8 if fitting >= 32 else 4 if fitting >= 16 else 1)
        groups.append(order[start : start + max(fitting, 1)])
        start += len(groups[-1])
    return groups


def shuffled_pairs(dataset: datasets.Dataset, chunk: int = 500) -> Iterator[tuple[list[int], list[int]]]:
    """The sources and labels in a random order that is always the same."""
    order, dataset = np.random.default_rng(0).permutation(len(dataset)), dataset.with_format(None)
    for start in range(0, len(order), chunk):
        columns = dataset[order[start : start + chunk].tolist()]
        yield from zip(columns["input_ids"], columns["labels"], strict=True)


class TokenBatches:
    """One process's training data. Each item is one step's batch, as a list of `parts` of it.

    The parts of all processes come from one sequence, so two processes with one part each train on the
    same batches as one process with two. A "weight" column is how often a pair comes up in an epoch.
    """

    def __init__(
        self,
        dataset: datasets.Dataset,
        collate: Callable[[list[Row]], Any],
        *,
        max_tokens: int,
        parts: int = 1,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        augment: Augmentation | None = None,
        augmented_share: float = 1.0,
        round_rows: bool = False,
    ) -> None:
        if not len(dataset) or not {"input_ids", "labels"} <= set(dataset.column_names):
            raise InputError(
                f"Training needs rows of input_ids and labels, not {len(dataset)} of {dataset.column_names}."
            )
        self.dataset = dataset.select_columns(["input_ids", "labels"]).with_format(None)
        self.collate, self.augment, self.max_tokens, self.seed = collate, augment, max_tokens, seed
        self.augmented_share, self.round_rows = augmented_share, round_rows
        self.mine = range(rank * parts, (rank + 1) * parts)
        self.stride = parts * world_size
        table = dataset.with_format("arrow")[:]
        self.source_lengths, self.target_lengths = (
            pc.list_value_length(table[name]).to_numpy() for name in ("input_ids", "labels")
        )
        self.weights = table["weight"].to_numpy() if "weight" in table.column_names else np.ones(len(table))
        if not (np.all(self.weights >= 0) and self.weights.sum() >= 1):
            raise InputError("The weight column must hold numbers of at least 0 that add up to at least 1.")
        self.epoch = self.first_step = 0
        self.steps = -(-len(self.groups(epoch=0)) // self.stride)

    def groups(self, epoch: int) -> list[np.ndarray]:
        rng = np.random.default_rng([self.seed, epoch])
        # Systematic sampling: a pair of weight 2.5 comes up two or three times.
        order = rng.permutation(len(self.weights))
        repeats = np.diff(np.floor(np.cumsum(self.weights[order], dtype=np.float64)), prepend=0)
        drawn = np.repeat(order, repeats.astype(np.int64))
        lengths = self.source_lengths[drawn], self.target_lengths[drawn]
        groups = group_by_length(*lengths, self.max_tokens, rng, self.round_rows)
        return [drawn[groups[index]] for index in rng.permutation(len(groups))]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def skipping(self, steps: int) -> "TokenBatches":
        rest = copy.copy(self)
        rest.first_step = steps
        return rest

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[Batch]]:
        groups = self.groups(self.epoch)
        for step in range(self.first_step, self.steps):
            # Every epoch has the same number of steps; the last one is filled from the first.
            places = [step * self.stride + part for part in self.mine]
            yield [self.build(groups[place % len(groups)], place) for place in places]

    def build(self, indices: np.ndarray, place: int) -> Batch:
        columns = self.dataset[indices.tolist()]
        pairs = list(zip(columns["input_ids"], columns["labels"], strict=True))
        rng = np.random.default_rng([self.seed, self.epoch, place])
        if self.augment is not None and rng.random() < self.augmented_share:
            pairs = [self.augment(source, target, rng) for source, target in pairs]
        return self.collate([{"input_ids": source, "labels": target} for source, target in pairs])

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
Pair = tuple[list[int], list[int]]
Augmentation = Callable[[list[int], list[int], np.random.Generator], Pair]
Rewrite = Callable[[list[Pair], np.random.Generator], list[Pair]]

WINDOW = 2_000_000  # rows that are sorted by length together, which bounds the memory for it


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

    `round_rows` makes their sizes round numbers, which suit half-precision matmuls.
    """
    longer = np.maximum(source_lengths, target_lengths).clip(min=1)
    order = np.lexsort((rng.random(len(longer)), target_lengths - source_lengths, longer))
    groups, start = [], 0
    while start < len(order):
        candidates = longer[order[start : start + max_tokens // longer[order[start]]]]
        groups.append(order[start : start + rows_within(candidates, max_tokens, round_rows)])
        start += len(groups[-1])
    return groups


def rows_within(longest: np.ndarray, max_tokens: int, round_rows: bool) -> int:
    """How many rows fit, at least one. `longest[i]` is the greatest length up to row i."""
    rows = int((longest * np.arange(1, len(longest) + 1) <= max_tokens).sum())
    if round_rows:
        rows -= rows % (8 if rows >= 32 else 4 if rows >= 16 else 1)
    return max(rows, 1)


def shuffled_pairs(dataset: datasets.Dataset, chunk: int = 500) -> Iterator[Pair]:
    """The sources and labels in a random order that is always the same."""
    order, dataset = np.random.default_rng(0).permutation(len(dataset)), dataset.with_format(None)
    for start in range(0, len(order), chunk):
        columns = dataset[order[start : start + chunk].tolist()]
        yield from zip(columns["input_ids"], columns["labels"], strict=True)


class TokenBatches:
    """One process's training data. Each item is one step's batch, as a list of `parts` micro-batches.

    The micro-batches of all processes come from one sequence, so two processes with one each train on the
    same batches as one process with two. A "weight" column is how often a pair comes up in an epoch, and a
    "final_weight" column takes its place while `in_final_stage()` is true. `rewrite` may change a whole
    micro-batch, and then `augment` each pair in a share of them.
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
        self.table = dataset.with_format("arrow")[:]
        self.collate, self.augment, self.max_tokens, self.seed = collate, augment, max_tokens, seed
        self.augmented_share, self.round_rows = augmented_share, round_rows
        self.rewrite: Rewrite | None = None
        self.in_final_stage: Callable[[], bool] = lambda: False
        self.mine = range(rank * parts, (rank + 1) * parts)
        self.stride = parts * world_size
        for name in {"weight", "final_weight"} & set(dataset.column_names):
            column = self.table[name]
            if column.null_count or not (
                pc.min(column).as_py() >= 0 and 1 <= pc.sum(column).as_py() < np.inf
            ):
                raise InputError(
                    f"The {name} column must hold numbers of at least 0 that add up to at least 1."
                )
        self.epoch = self.first_step = 0
        self.latest: tuple[tuple[int, str], list[np.ndarray]] | None = None
        self.steps = -(-len(self.groups(epoch=0)) // self.stride)

    def groups(self, epoch: int, column: str = "weight") -> list[np.ndarray]:
        """The rows of each micro-batch of an epoch, in their order."""
        if self.latest is None or self.latest[0] != (epoch, column):
            rng = np.random.default_rng([self.seed, epoch])
            groups = [
                group
                for start in range(0, len(self.table), WINDOW)
                for group in self.draw(start, column, rng)
            ]
            self.latest = (epoch, column), [groups[index] for index in rng.permutation(len(groups))]
        return self.latest[1]

    def draw(self, start: int, column: str, rng: np.random.Generator) -> list[np.ndarray]:
        window = self.table.slice(start, WINDOW)
        weights = window[column].to_numpy() if column in window.column_names else np.ones(len(window))
        # Systematic sampling: a pair of weight 2.5 comes up two or three times.
        order = rng.permutation(len(weights))
        repeats = np.diff(np.floor(np.cumsum(weights[order], dtype=np.float64)), prepend=0)
        drawn = np.repeat(order, repeats.astype(np.int64))
        sources, targets = (
            pc.list_value_length(window[name]).to_numpy()[drawn] for name in ("input_ids", "labels")
        )
        groups = group_by_length(sources, targets, self.max_tokens, rng, self.round_rows)
        return [(start + drawn[group]).astype(np.uint32) for group in groups]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def skipping(self, steps: int) -> "TokenBatches":
        rest = copy.copy(self)
        rest.first_step = steps
        return rest

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[Batch]]:
        epoch = self.epoch
        for step in range(self.first_step, self.steps):
            groups = self.groups(epoch, "final_weight" if self.in_final_stage() else "weight")
            # Every epoch has the same number of steps; the last one is filled from the first.
            places = [step * self.stride + part for part in self.mine]
            yield [self.build(groups[place % len(groups)], place) for place in places]

    def build(self, indices: np.ndarray, place: int) -> Batch:
        columns = self.dataset[indices.tolist()]
        pairs = list(zip(columns["input_ids"], columns["labels"], strict=True))
        if self.rewrite is not None:
            pairs = self.fitting(
                self.rewrite(pairs, np.random.default_rng([self.seed, self.epoch, place, 1]))
            )
        rng = np.random.default_rng([self.seed, self.epoch, place])
        if self.augment is not None and rng.random() < self.augmented_share:
            pairs = [self.augment(source, target, rng) for source, target in pairs]
        return self.collate([{"input_ids": source, "labels": target} for source, target in pairs])

    def fitting(self, pairs: list[Pair]) -> list[Pair]:
        """Pairs that have grown may not all fit into a micro-batch. The rest wait for another epoch."""
        longest = np.maximum.accumulate([max(map(len, pair)) for pair in pairs])
        return pairs[: rows_within(longest, self.max_tokens, self.round_rows)]

"""A training batch's way from a dataset: draw, choose the direction, add noise, group, pad.

Every random choice follows from the seed, the epoch and the step, so a checkpoint stores no generator.
"""

import atexit
import signal
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import datasets
import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from crossdec.data.augmentation import Augmenter, Ids
from crossdec.errors import InputError
from crossdec.modeling import IGNORED

Row = dict[str, Any]  # input_ids, labels and perhaps other columns
Inputs = dict[str, Any]  # padded rows, as keyword arguments for the model

SIDES = ("input_ids", "labels")
WEIGHTS = ("weight", "final_weight")
WINDOW = 2_000_000  # rows that are sorted by length together, which bounds the memory for it
ROWS_AT_ONCE = 500


class Sampler:
    """Draws an epoch's rows by their weights, in micro-batches of one length with at most `max_tokens`."""

    def __init__(self, pairs: datasets.Dataset, max_tokens: int, seed: int) -> None:
        self.table, self.max_tokens, self.seed = pairs.with_format("arrow")[:], max_tokens, seed
        self.draw = lru_cache(maxsize=1)(self.draw_epoch)
        for name in set(WEIGHTS) & set(pairs.column_names):
            weights = self.table[name]
            if weights.null_count or pc.min(weights).as_py() < 0 or not 1 <= pc.sum(weights).as_py() < np.inf:
                raise InputError(f"The {name} column must hold numbers from 0 up, with a sum of at least 1.")

    def draw_epoch(self, epoch: int, column: str) -> list[np.ndarray]:
        """Return the row numbers of each of an epoch's micro-batches, drawn by the weights in `column`."""
        rng, starts = np.random.default_rng([self.seed, epoch]), range(0, len(self.table), WINDOW)
        groups = [group for start in starts for group in self.draw_window(start, column, rng)]
        return [groups[index] for index in rng.permutation(len(groups))]

    def draw_window(self, start: int, column: str, rng: np.random.Generator) -> list[np.ndarray]:
        window = self.table.slice(start, WINDOW)
        weights = window[column].to_numpy() if column in window.column_names else np.ones(len(window))
        # Systematic sampling: a pair of weight 2.5 comes up two or three times.
        order = rng.permutation(len(weights))
        repeats = np.diff(np.floor(np.cumsum(weights[order], dtype=np.float64)), prepend=0)
        drawn = np.repeat(order, repeats.astype(np.int64))
        sources, targets = (pc.list_value_length(window[name]).to_numpy()[drawn] for name in SIDES)
        groups = group_by_length(sources, targets, self.max_tokens, rng)
        return [(start + drawn[group]).astype(np.uint32) for group in groups]


class Phase(NamedTuple):
    """All that a batch takes from the run's progress, which a time budget makes unpredictable."""

    both_directions: bool
    weights: str  # the column that rows are drawn by


class Prefetcher:
    """Makes the coming batches in forked processes. With no `workers`, each is made when it is asked for."""

    def __init__(self, workers: int = 0) -> None:
        self.workers = workers
        self.coming: Iterator[Any] = iter(())
        self.expected: tuple[int, Phase] | None = None  # the number and phase of the next in `coming`

    def get(self, make: Callable[..., Any], number: int, phase: Phase) -> Any:
        """Return `make(number, phase)`. Batches that were made ahead for another phase are thrown away."""
        if not self.workers:
            return make(number, phase)
        if self.expected != (number, phase):
            self.close()
            numbers: Any = range(number, sys.maxsize)
            forking: Any = {"multiprocessing_context": "fork", "worker_init_fn": ignore_stop_signals}
            job = partial(make, phase=phase)
            self.coming = iter(DataLoader(numbers, None, collate_fn=job, num_workers=self.workers, **forking))
            atexit.register(self.close)  # or Python would wait for ever on workers that ignore SIGTERM
        self.expected = number + 1, phase
        return next(self.coming)

    def close(self) -> None:
        """End the workers."""
        self.coming, self.expected = iter(()), None
        atexit.unregister(self.close)


def ignore_stop_signals(worker: int) -> None:
    """Keep a worker alive when the whole job is told to stop, since the run first saves a checkpoint."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@dataclass
class TokenBatches:
    """One process's training batches. Each is a list of `parts` micro-batches.

    A micro-batch is a list of passes through the model: one, unless it holds more than `pass_tokens`. All
    processes draw from one sequence, so two with one micro-batch each train as one process with two.
    """

    rows: Any  # the dataset, which is read for every batch, so that a transform on it runs in every epoch
    sampler: Sampler
    collate: Callable[[list[Row]], Inputs]
    pass_tokens: float
    columns: Collection[str] = SIDES  # those that `collate` gets
    parts: int = 1
    rank: int = 0
    world_size: int = 1
    augmenter: Augmenter | None = None  # only for rows with no other columns
    padding_id: int | None = None  # in sources that were padded already
    progress: Callable[[], float] = lambda: 0.0  # returns the share of the run that is done
    reverse_until: float = 0.0  # until this share, every second micro-batch goes from target to source
    final_stage_at: float | None = None  # from this share, "final_weight" takes the place of "weight"
    prefetcher: Prefetcher = field(default_factory=Prefetcher)
    epoch: int = 0
    first_step: int = 0  # of the epoch, for a run that resumes within it

    def __post_init__(self) -> None:
        self.stride = self.parts * self.world_size
        self.steps = -(-len(self.sampler.draw(0, "weight")) // self.stride)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[list[Inputs]]]:
        for step in range(self.first_step, self.steps):
            done = self.progress()
            final = self.final_stage_at is not None and done >= self.final_stage_at
            phase = Phase(done < self.reverse_until, "final_weight" if final else "weight")
            yield self.prefetcher.get(self.batch, self.epoch * self.steps + step, phase)

    def batch(self, number: int, phase: Phase) -> list[list[Inputs]]:
        """Return this process's micro-batches of one batch, whose number counts through all epochs."""
        first = self.rank * self.parts
        return [self.micro_batch(number, part, phase) for part in range(first, first + self.parts)]

    def micro_batch(self, number: int, part: int, phase: Phase) -> list[Inputs]:
        """Return the passes of one micro-batch. This is the whole pipeline."""
        seed, (epoch, step) = self.sampler.seed, divmod(number, self.steps)
        place = step * self.stride + part
        rng = np.random.default_rng([seed, epoch, place, 1])
        rows = self.draw(epoch, place, phase.weights)
        if phase.both_directions and (number + part) % 2:
            rows = [reversed_row(row, self.padding_id) for row in rows]
        if self.augmenter is not None:
            # All of a step's micro-batches get the same kinds, grow alike, and so finish at the same time.
            kinds = self.augmenter.choose_kinds(np.random.default_rng([seed, epoch, step, 2]))
            pairs = self.augmenter([(row["input_ids"], row["labels"]) for row in rows], kinds, rng)
            rows = [{"input_ids": source, "labels": target} for source, target in pairs]
        return [self.collate(group) for group in self.group(rows, rng)]

    def draw(self, epoch: int, place: int, weights: str) -> list[Row]:
        """Read the rows of the epoch's micro-batch at `place`."""
        drawn = self.sampler.draw(epoch, weights)
        # Every epoch has the same number of steps; the last one is filled from the first.
        rows = read_rows(self.rows, drawn[place % len(drawn)])
        return [{name: row[name] for name in self.columns} for row in rows]

    def group(self, rows: list[Row], rng: np.random.Generator) -> list[list[Row]]:
        """Divide the rows among passes of at most `pass_tokens`. No row is left out."""
        sources, targets = (np.array([len(row[name]) for row in rows]) for name in SIDES)
        if len(rows) * max(sources.max(), targets.max()) <= self.pass_tokens:
            return [rows]
        groups = group_by_length(sources, targets, int(self.pass_tokens), rng)
        return [[rows[index] for index in group] for group in groups]


def group_by_length(
    source_lengths: np.ndarray, target_lengths: np.ndarray, max_tokens: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Put every index into one group, of one pair or with at most `max_tokens` on the longer side, padded."""
    longer = np.maximum(source_lengths, target_lengths).clip(min=1)
    order = np.lexsort((rng.random(len(longer)), target_lengths - source_lengths, longer))
    groups, start = [], 0
    while start < len(order):
        candidates = longer[order[start : start + max_tokens // longer[order[start]]]]
        fitting = (candidates * np.arange(1, len(candidates) + 1) <= max_tokens).sum()
        groups.append(order[start : start + max(fitting, 1)])
        start += len(groups[-1])
    return groups


def reversed_row(row: Row, padding_id: int | None) -> Row:
    """Swap a pair's sides, without any padding. The model tells the direction from the language it reads."""
    mask = row.get("attention_mask", [token != padding_id for token in row["input_ids"]])
    others = {name: row[name] for name in row if not name.startswith(("decoder_", "attention_mask"))}
    return others | {
        "input_ids": [int(token) for token in row["labels"] if token != IGNORED],
        "labels": [int(token) for token, real in zip(row["input_ids"], mask, strict=True) if real],
    }


@dataclass(frozen=True)
class PairCollator:
    """Pads rows on the right. A column that holds no numbers stays a list."""

    pad_token_id: int
    eos_token_id: int

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> Inputs:
        batch = {name: self.stack(name, [row[name] for row in rows]) for name in rows[0] if name not in SIDES}
        sources, labels = (pad([row[name] for row in rows]) for name in SIDES)
        padding = sources == IGNORED
        if self.pad_token_id != self.eos_token_id:  # the rows may have been padded already
            padding |= sources == self.pad_token_id
        return batch | {
            "input_ids": sources.masked_fill(padding, self.pad_token_id),
            "attention_mask": (~padding * batch.get("attention_mask", 1)).long(),
            "labels": labels,
        }

    def stack(self, name: str, values: list[Any]) -> Any:
        try:
            tensors = [torch.as_tensor(value) for value in values]
        except (TypeError, ValueError, RuntimeError):  # not numbers
            return values
        if not tensors[0].ndim:
            return torch.stack(tensors)
        fill = self.pad_token_id if name == "decoder_input_ids" else 0
        return pad_sequence(tensors, batch_first=True, padding_value=fill)


def pad(rows: Sequence[Sequence[int]]) -> Tensor:
    """Stack rows of ids, filled on the right with IGNORED."""
    padded = np.full((len(rows), max(map(len, rows))), IGNORED, dtype=np.int64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return torch.from_numpy(padded)


def read_rows(dataset: Any, indices: np.ndarray) -> list[Row]:
    if hasattr(dataset, "__getitems__"):
        return dataset.__getitems__(indices.tolist())
    return [dataset[index] for index in indices.tolist()]


def all_rows(dataset: Any, order: np.ndarray) -> Iterator[Row]:
    for start in range(0, len(order), ROWS_AT_ONCE):
        yield from read_rows(dataset, order[start : start + ROWS_AT_ONCE])


def shuffled_pairs(dataset: datasets.Dataset) -> Iterator[tuple[Ids, Ids]]:
    """Yield the sources and labels in a random order that is always the same."""
    for row in all_rows(dataset.with_format(None), np.random.default_rng(0).permutation(len(dataset))):
        yield row["input_ids"], row["labels"]


def pair_table(dataset: Any) -> datasets.Dataset:
    """Return the pairs and their weights as an Arrow table, which may be the dataset itself."""
    columns = list(dataset[0]) if len(dataset) else []
    if not set(SIDES) <= set(columns):
        raise InputError(f"Training needs rows of input_ids and labels, not {len(dataset)} of {columns}.")
    if isinstance(dataset, datasets.Dataset) and dataset.format["type"] != "custom":
        return dataset
    table: dict[str, list[Any]] = {name: [] for name in (*SIDES, *WEIGHTS) if name in columns}
    for row in all_rows(dataset, np.arange(len(dataset))):
        for name, values in table.items():
            values.append(np.asarray(row[name]).tolist())
    return datasets.Dataset.from_dict(table)

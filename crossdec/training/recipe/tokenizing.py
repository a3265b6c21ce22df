"""Turning a run's pairs into token ids in Arrow files, with the weights that mix them."""

import uuid
from collections import defaultdict
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from transformers import PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.training.recipe.corpora import Corpora, Languages

SCHEMA = pa.schema(
    [("input_ids", pa.list_(pa.int32())), ("labels", pa.list_(pa.int32())), ("weight", pa.float64())]
)


def encode_training(
    corpora: Corpora,
    directions: dict[Languages, Direction],
    tokenizer: PreTrainedTokenizerBase,
    scratch: Path,
    limit: int,
    temperature: float,
) -> datasets.Dataset:
    parts = []
    for (pairs, _), weight in zip(corpora.train, mixing_weights(corpora, temperature), strict=True):
        parts.append(encode(pairs, directions[pairs.languages], tokenizer, scratch, limit, weight)[0])
    return datasets.concatenate_datasets(parts)


def encode_validation(
    corpora: Corpora,
    directions: dict[Languages, Direction],
    tokenizer: PreTrainedTokenizerBase,
    scratch: Path,
) -> tuple[datasets.Dataset, list[Pairs]]:
    """The ids, and the pairs in the same order: by length, so that a batch's sentences end together."""
    parts = []
    for pairs in corpora.valid:
        direction, by_length = directions[pairs.languages], pairs[pairs.sizes[:, 0].argsort(kind="stable")]
        parts.append(
            encode(by_length, direction, tokenizer, scratch, direction.config.max_position_embeddings)
        )
    return datasets.concatenate_datasets([ids for ids, _ in parts]), [pairs for _, pairs in parts]


def encode(
    pairs: Pairs,
    direction: Direction,
    tokenizer: PreTrainedTokenizerBase,
    scratch: Path,
    limit: int,
    weight: float = 1.0,
) -> tuple[datasets.Dataset, Pairs]:
    """The ids of the pairs that have at most `limit` tokens a side, and those pairs."""
    file, too_long = scratch / f"{uuid.uuid4().hex}.arrow", []
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, SCHEMA) as writer:
        for sources, targets in pairs.texts():
            sides = direction.encode_sources(tokenizer, sources), direction.encode_targets(tokenizer, targets)
            over = np.array([max(map(len, pair)) > limit for pair in zip(*sides, strict=True)])
            writer.write_batch(pa.record_batch([*sides, [weight] * len(over)], schema=SCHEMA).filter(~over))
            too_long.append(over)
    kept = pairs.drop(np.concatenate(too_long), f"longer than {limit} tokens")
    if not len(kept):
        raise InputError(
            f"Every pair of {pairs.name} is longer than {limit} tokens; split them or raise `max_length`."
        )
    return datasets.Dataset.from_file(str(file)), kept


def mixing_weights(corpora: Corpora, temperature: float) -> list[float]:
    """How often each corpus's pairs come up in an epoch. A direction's share follows size^(1/temperature)."""
    sizes: dict[Languages, float] = defaultdict(float)
    for pairs, weight in corpora.train:
        sizes[pairs.languages] += len(pairs) * weight
    largest = max(sizes.values())
    weights = [
        weight * (largest / sizes[pairs.languages]) ** (1 - 1 / temperature)
        for pairs, weight in corpora.train
    ]
    # Only their ratios matter: keep an epoch as long as the corpora.
    counts = np.array([len(pairs) for pairs, _ in corpora.train])
    return (np.array(weights) * counts.sum() / (counts * weights).sum()).tolist()

"""Ranking a corpus's pairs by usefulness, for a budget that cannot take them all."""

from collections.abc import Iterator

import datasets
import numpy as np

from crossdec.data.batches import SIDES
from crossdec.data.cleaning import repeats

CHUNK = 20_000  # pairs
# Three hash functions: sources whose trigrams overlap by J (Jaccard) share a signature with probability J³.
MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
SMOOTHING = 0.5  # the corpus's share in the model of the validation set, which is too small to stand alone


def usefulness(pairs: datasets.Dataset, like: datasets.Dataset | None, vocab_size: int) -> np.ndarray:
    """Return each pair's place from 0, the best, to 1, among pairs of about its length.

    Near-duplicates of an earlier pair come last. The others are ordered by how much likelier their tokens are
    in `like` than in the corpus (Moore and Lewis, 2010, with unigrams), or else at random. Comparing only
    pairs of one length keeps the corpus's mix of lengths in any top share.
    """
    scores = np.random.default_rng(0).random(len(pairs), np.float32) * 1e-6
    for side in SIDES if like is not None else ():
        ours, wanted = (_frequencies(each, side, vocab_size) for each in (pairs, like))
        gains = np.log(SMOOTHING + (1 - SMOOTHING) * wanted / ours.clip(min=1e-12)).astype(np.float32)
        scores += np.concatenate(
            [np.add.reduceat(gains[ids], starts) / lengths for ids, starts, lengths in _chunks(pairs, side)]
        )
    repeated = repeats(_signatures(pairs))
    lengths = np.concatenate([lengths for *_, lengths in _chunks(pairs, "labels")])
    buckets = (2 * np.log2(lengths)).astype(np.int8)

    order = np.lexsort((-scores, repeated, buckets))
    sizes = np.bincount(buckets)
    places = np.empty(len(pairs), np.float32)
    places[order] = (np.arange(len(order)) - (np.cumsum(sizes) - sizes).repeat(sizes)) / sizes.repeat(sizes)
    return places


def _signatures(pairs: datasets.Dataset) -> np.ndarray:
    """Return a MinHash of each source's token trigrams."""
    found = []
    for ids, starts, lengths in _chunks(pairs, "input_ids"):
        tokens = ids.astype(np.uint64) + np.uint64(1)
        trigrams = tokens.copy()
        for back in (1, 2):
            earlier = np.roll(tokens, back)
            earlier[np.arange(len(ids)) - starts.repeat(lengths) < back] = 0  # another pair's tokens
            trigrams += earlier << np.uint64(21 * back)
        signature = np.zeros(len(starts), np.uint64)
        for multiplier in MULTIPLIERS:
            hashed = trigrams * multiplier
            signature += np.minimum.reduceat((hashed ^ (hashed >> np.uint64(32))) * multiplier, starts)
        found.append(signature)
    return np.concatenate(found)


def _frequencies(pairs: datasets.Dataset, side: str, vocab_size: int) -> np.ndarray:
    counts = np.sum([np.bincount(ids, minlength=vocab_size) for ids, *_ in _chunks(pairs, side)], axis=0)
    return counts / counts.sum()


def _chunks(pairs: datasets.Dataset, side: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield one side's ids end to end, with each pair's start and length."""
    for rows in pairs.select_columns([side]).with_format("arrow").iter(CHUNK):
        column = rows[side].combine_chunks()
        lengths = column.value_lengths().to_numpy()
        yield column.flatten().to_numpy(), np.cumsum(lengths) - lengths, lengths

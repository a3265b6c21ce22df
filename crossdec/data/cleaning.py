"""Choosing the pairs to train on: cleaning, holding some out, and ranking the rest for a short budget."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import datasets
import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128

logger = logging.getLogger(__name__)

MAX_RATIO = 3.0  # of the two sides' lengths, relative to the corpus's median ratio
RATIO_SLACK = 20  # bytes added to each side, since the ratio of two short texts says little
MAX_HELD_OUT = 500
FEWEST_TO_HOLD_OUT = 50  # a smaller corpus needs every pair
SIDE_FACTORS = np.array([0x9E3779B97F4A7C15, 1], np.uint64)  # they join two hashes into one

CHUNK = 20_000  # pairs whose ids are in memory while they are ranked
# Three hash functions: sources whose trigrams overlap by J (Jaccard) share a signature with probability J³.
MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
SMOOTHING = 0.5  # the corpus's share in the model of the validation set, which is too small to stand alone


@dataclass(frozen=True)
class Measures:
    """The hashes and sizes of a corpus's rows, which are all that cleaning reads. They may be on disk."""

    hashes: np.ndarray  # (rows, 2): source and target, less the spaces around the text
    sizes: np.ndarray  # (rows, 2): UTF-8 bytes of the same
    digest: str  # of all the text

    def save(self, folder: Path) -> None:
        np.save(folder / "hashes.npy", self.hashes)
        np.save(folder / "sizes.npy", self.sizes)
        (folder / "digest.txt").write_text(self.digest, encoding="ascii")

    @classmethod
    def load(cls, folder: Path) -> "Measures":
        hashes, sizes = (np.load(folder / name, mmap_mode="r") for name in ("hashes.npy", "sizes.npy"))
        return cls(hashes, sizes, (folder / "digest.txt").read_text(encoding="ascii"))


@dataclass(frozen=True)
class Pairs:
    """Some rows of a corpus, read in one direction. The text stays on disk."""

    name: str
    dataset: datasets.Dataset
    languages: tuple[str, str]  # keys of the "translation" column
    rows: np.ndarray  # (pairs,)
    measures: Measures

    @classmethod
    def whole(
        cls, name: str, dataset: datasets.Dataset, languages: tuple[str, str], measures: Measures
    ) -> "Pairs":
        """Return all the rows of a corpus that has been measured."""
        return cls(name, dataset, languages, np.arange(len(dataset), dtype=np.uint32), measures)

    @classmethod
    def measure(cls, name: str, dataset: datasets.Dataset, languages: tuple[str, str]) -> "Pairs":
        """Return all the rows of a corpus, after one pass over its text."""
        hashes, sizes = np.empty((len(dataset), 2), np.uint64), np.empty((len(dataset), 2), np.int32)
        pairs = cls.whole(name, dataset, languages, Measures(hashes, sizes, ""))
        digest, done = xxh3_128(), 0
        for sides in pairs.texts():
            for side, texts in enumerate(sides):
                digest.update("\0".join(texts).encode())
                encoded = [text.strip().encode() for text in texts]
                hashes[done : done + len(texts), side] = [xxh3_64_intdigest(text) for text in encoded]
                sizes[done : done + len(texts), side] = [len(text) for text in encoded]
            digest.update(hashes[done : done + len(sides[0])].tobytes())
            done += len(sides[0])
        return replace(pairs, measures=Measures(hashes, sizes, digest.hexdigest()))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Pairs":
        return replace(self, rows=self.rows[chosen])

    @property
    def hashes(self) -> np.ndarray:
        return self.measures.hashes[self.rows]

    @property
    def sizes(self) -> np.ndarray:
        return self.measures.sizes[self.rows]

    @cached_property
    def size(self) -> int:
        """The number of bytes on both sides."""
        return int(self.sizes.sum())

    @cached_property
    def key(self) -> str:
        """A cache key, which is equal only for the same texts in the same order."""
        return f"{self.measures.digest} {xxh3_128(self.rows.tobytes()).hexdigest()} {self.languages}"

    def reversed(self) -> "Pairs":
        measures = self.measures
        swapped = Measures(measures.hashes[:, ::-1], measures.sizes[:, ::-1], measures.digest)
        return replace(self, languages=self.languages[::-1], measures=swapped)

    def texts(self, chunk: int = 2000) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the sources and the targets, a chunk at a time."""
        table = self.dataset.with_format("arrow")
        for start in range(0, len(self), chunk):
            block = self[start : start + chunk]
            first, end = int(block.rows.min()), int(block.rows.max()) + 1
            if end - first <= 32 * len(block):  # one slice is far quicker than a look-up for each row
                rows = table[first:end]["translation"].combine_chunks().take(block.rows - first)
            else:
                rows = table[block.rows.tolist()]["translation"].combine_chunks()
            yield rows.field(self.languages[0]).to_pylist(), rows.field(self.languages[1]).to_pylist()

    def drop(self, unwanted: np.ndarray, reason: str) -> "Pairs":
        """Return the pairs that are not `unwanted`, and log how many were, with an example."""
        if unwanted.any():
            sides = (texts[0] for texts in next(self[unwanted].texts(chunk=1)))
            example = " → ".join(repr(text if len(text) <= 60 else text[:60] + "…") for text in sides)
            count, number = f"{unwanted.sum():,}", f"{self.rows[unwanted][0] + 1:,}"
            logger.info("%s: dropped %s %s, such as pair %s: %s", self.name, count, reason, number, example)
        return self[~unwanted]


def clean(pairs: Pairs, *, check_ratio: bool) -> Pairs:
    """Drop pairs with an empty side, duplicates, and with `check_ratio` those of an absurd length ratio."""
    pairs = pairs.drop((pairs.sizes == 0).any(axis=1), "with an empty side")
    pairs = pairs.drop(repeats(pairs.hashes @ SIDE_FACTORS), "as duplicates")
    if check_ratio and len(pairs):
        # Against the median, so that the rule holds for Chinese, or any script that is denser than the other.
        ratios = np.log(np.divide(*(pairs.sizes.T + RATIO_SLACK)))
        pairs = pairs.drop(abs(ratios - np.median(ratios)) > np.log(MAX_RATIO), "for an absurd length ratio")
    return pairs


def repeats(hashes: np.ndarray) -> np.ndarray:
    """Return whether each hash has come before."""
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    return repeated


def hold_out(corpora: list[Pairs]) -> tuple[list[Pairs], list[Pairs]]:
    """Return what is left of each corpus, and the validation pairs of those that gave any.

    The corpora take turns, each until it has given a twentieth of its pairs. The choice follows the text, not
    the seed or the direction.
    """
    sizes = [len(pairs) for pairs in corpora]
    turns = sorted(
        (turn, index)
        for index, size in enumerate(sizes)
        for turn in range(min(math.ceil(size / 20), size - 1, MAX_HELD_OUT))
    )
    if sum(sizes) < FEWEST_TO_HOLD_OUT or not turns:
        names = ", ".join(pairs.name for pairs in corpora)
        logger.warning("%s: too few pairs to hold any out, so validation scores the training pairs.", names)
        return corpora, corpora
    counts = Counter(index for _, index in turns[: min(MAX_HELD_OUT, sum(sizes) // 20)])
    train, valid = list(corpora), []
    for index, count in sorted(counts.items()):
        pairs, held = corpora[index], np.zeros(sizes[index], bool)
        held[np.argsort(pairs.hashes.sum(axis=1), kind="stable")[:count]] = True
        logger.info("%s: held out %s pairs for validation.", pairs.name, f"{count:,}")
        train[index] = pairs[~held]
        valid.append(pairs[held])
    return train, valid


def drop_overlap(pairs: Pairs, validation: list[Pairs], *, either_side: bool) -> Pairs:
    """Drop pairs whose source is in the validation set, or with `either_side` whose target is, too."""
    sides = slice(None) if either_side else slice(1)
    known = np.concatenate([valid.hashes[:, sides].ravel() for valid in validation])
    overlap = np.isin(pairs.hashes[:, sides], known).max(axis=1)
    if overlap.all():
        logger.warning("%s: every pair is in the validation set too, so its scores will flatter.", pairs.name)
        return pairs
    return pairs.drop(overlap, "that overlap with the validation set")


def usefulness(pairs: datasets.Dataset, like: datasets.Dataset | None, vocab_size: int) -> np.ndarray:
    """Return each pair's place from 0, the best, to 1, among pairs of about its length.

    Near-duplicates of an earlier pair come last. The others are ordered by how much likelier their tokens are
    in `like` than in the corpus (Moore and Lewis, 2010, with unigrams), or else at random. Comparing only
    pairs of one length keeps the corpus's mix of lengths in any top share.
    """
    scores = np.random.default_rng(0).random(len(pairs), np.float32) * 1e-6
    for side in ("input_ids", "labels") if like is not None else ():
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

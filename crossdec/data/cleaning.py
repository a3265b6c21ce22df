"""Choosing the pairs of a corpus that are worth training on, with a report of the rest."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import datasets
import numpy as np
from xxhash import xxh3_64_intdigest

logger = logging.getLogger(__name__)

MAX_RATIO = 3.0  # of the two sides' lengths, relative to the corpus's median ratio
RATIO_SLACK = 20  # bytes added to each side, since the ratio of two short texts says little
MAX_HELD_OUT = 500
FEWEST_TO_HOLD_OUT = 50  # a smaller corpus needs every pair


@dataclass(frozen=True)
class Pairs:
    """Some rows of a corpus, read in one direction. The text stays on disk."""

    name: str
    dataset: datasets.Dataset
    languages: tuple[str, str]  # keys of the "translation" column
    rows: np.ndarray  # (pairs,)
    hashes: np.ndarray  # (pairs, 2): source and target
    sizes: np.ndarray  # (pairs, 2): UTF-8 bytes, less the spaces around the text

    @classmethod
    def measure(cls, name: str, dataset: datasets.Dataset, languages: tuple[str, str]) -> "Pairs":
        count = len(dataset)
        pairs = cls(
            name,
            dataset,
            languages,
            np.arange(count),
            np.empty((count, 2), np.uint64),
            np.empty((count, 2), np.int32),
        )
        done = 0
        for sides in pairs.texts():
            for side, texts in enumerate(sides):
                encoded = [text.strip().encode() for text in texts]
                pairs.hashes[done : done + len(texts), side] = [xxh3_64_intdigest(text) for text in encoded]
                pairs.sizes[done : done + len(texts), side] = [len(text) for text in encoded]
            done += len(sides[0])
        return pairs

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> "Pairs":
        return replace(self, rows=self.rows[chosen], hashes=self.hashes[chosen], sizes=self.sizes[chosen])

    def reversed(self) -> "Pairs":
        return replace(
            self, languages=self.languages[::-1], hashes=self.hashes[:, ::-1], sizes=self.sizes[:, ::-1]
        )

    def texts(self, chunk: int = 2000) -> Iterator[tuple[list[str], list[str]]]:
        """The sources and the targets, a chunk at a time."""
        table = self.dataset.with_format("arrow")
        for start in range(0, len(self), chunk):
            rows = table[self.rows[start : start + chunk].tolist()]["translation"].combine_chunks()
            yield rows.field(self.languages[0]).to_pylist(), rows.field(self.languages[1]).to_pylist()

    def drop(self, unwanted: np.ndarray, reason: str) -> "Pairs":
        if unwanted.any():
            sources, targets = next(self[unwanted].texts(chunk=1))
            example = " → ".join(
                repr(text[:60] + "…" * (len(text) > 60)) for text in (sources[0], targets[0])
            )
            count, number = f"{unwanted.sum():,}", f"{self.rows[unwanted][0] + 1:,}"
            logger.info("%s: dropped %s %s, such as pair %s: %s", self.name, count, reason, number, example)
        return self[~unwanted]


def clean(pairs: Pairs, *, check_ratio: bool) -> Pairs:
    pairs = pairs.drop((pairs.sizes == 0).any(axis=1), "with an empty side")
    repeated = np.ones(len(pairs), bool)
    repeated[np.unique(pairs.hashes, axis=0, return_index=True)[1]] = False
    pairs = pairs.drop(repeated, "as duplicates")
    if check_ratio and len(pairs):
        # Against the median, so that the rule holds for Chinese, or any script that is denser than the other.
        ratios = np.log((pairs.sizes[:, 0] + RATIO_SLACK) / (pairs.sizes[:, 1] + RATIO_SLACK))
        pairs = pairs.drop(abs(ratios - np.median(ratios)) > np.log(MAX_RATIO), "for an absurd length ratio")
    return pairs


def hold_out(pairs: Pairs) -> tuple[Pairs, Pairs]:
    """Training and validation pairs. The choice follows the text, not the seed or the direction."""
    if len(pairs) < FEWEST_TO_HOLD_OUT:
        logger.warning(
            "%s: too few pairs to hold any out, so validation scores the training pairs.", pairs.name
        )
        return pairs, pairs
    held = np.zeros(len(pairs), bool)
    held[np.argsort(pairs.hashes.sum(axis=1), kind="stable")[: min(MAX_HELD_OUT, len(pairs) // 20)]] = True
    logger.info("%s: held out %s pairs for validation.", pairs.name, f"{held.sum():,}")
    return pairs[~held], pairs[held]


def drop_overlap(pairs: Pairs, validation: list[Pairs], *, either_side: bool) -> Pairs:
    """Drop pairs whose source is in the validation set, or with `either_side` whose target is, too."""
    sides = slice(None) if either_side else slice(1)
    known = np.concatenate([valid.hashes[:, sides].ravel() for valid in validation])
    overlap = np.isin(pairs.hashes[:, sides], known).sum(axis=1) > 0
    if overlap.all():
        logger.warning("%s: every pair is in the validation set too, so its scores will flatter.", pairs.name)
        return pairs
    return pairs.drop(overlap, "that overlap with the validation set")

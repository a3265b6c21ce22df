"""A lexical shortlist: the few target tokens that a batch of sources is likely to need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save

from crossdec.errors import InputError

FILE = "shortlist.safetensors"
FORMAT_VERSION = 2  # the first had no metadata


@dataclass(frozen=True, eq=False)
class Shortlist:
    always: np.ndarray  # target tokens that every batch may use
    sources: np.ndarray  # in order; where sources[i] is in the batch, so may targets[i] be
    targets: np.ndarray

    @classmethod
    def load(cls, file: Path, vocab_size: int) -> tuple["Shortlist", str | None]:
        """The list, and the checksum of the weights that it was learnt for."""
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata() or {}
        if int(metadata.get("format_version", 1)) > FORMAT_VERSION:
            raise InputError("it has a newer format, so upgrade crossdec")
        found = cls(**load_file(file))
        if any(np.any((ids < 0) | (ids >= vocab_size)) for ids in vars(found).values()):
            raise InputError(f"it has ids outside the vocabulary: vocab_size={vocab_size}")
        if found.sources.shape != found.targets.shape or np.any(np.diff(found.sources) < 0):
            raise InputError("its sources are out of order, or do not match its targets")
        return found, metadata.get("weights")

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(self.to_bytes(""))

    def to_bytes(self, weights_checksum: str) -> bytes:
        metadata = {"format_version": str(FORMAT_VERSION), "weights": weights_checksum}
        return save({name: ids.astype(np.int32) for name, ids in vars(self).items()}, metadata)

    def including(self, tokens: Iterable[int]) -> "Shortlist":
        return replace(self, always=np.union1d(self.always, np.fromiter(tokens, np.int32)))

    def allowed(self, batch: list[list[int]]) -> list[int]:
        """In order. The batch's own tokens are among them, so that names can be copied."""
        own = np.concatenate(batch)
        translations = self.targets[np.isin(self.sources, own)]
        return np.unique(np.concatenate([self.always, own, translations])).tolist()

    def translations(self, token: int) -> list[int]:
        start, end = self.sources.searchsorted([token, token + 1])
        return self.targets[start:end].tolist()

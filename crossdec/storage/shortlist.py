"""A lexical shortlist, which holds the few target tokens that a batch is likely to need, and its file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from safetensors import safe_open
from safetensors.numpy import load_file, save

from crossdec.storage.folder import SHORTLIST, Name, find_file, reading, safetensors_files, weights_folder
from crossdec.system.outputs import checksum

if TYPE_CHECKING:
    from crossdec.configuration import CrossDecConfig

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The target tokens that each source token allows, and those that are always allowed."""

    always: np.ndarray
    sources: np.ndarray  # sorted; a batch that has sources[i] may use targets[i]
    targets: np.ndarray

    def including(self, tokens: Iterable[int]) -> "Shortlist":
        """Return a copy that always allows `tokens` too."""
        return replace(self, always=np.union1d(self.always, np.fromiter(tokens, np.int32)))

    def allowed(self, batch: list[list[int]]) -> list[int]:
        """Return the sorted tokens that a batch may use. Its own are among them, so names can be copied."""
        own = np.concatenate(batch)
        translations = self.targets[np.isin(self.sources, own)]
        return np.unique(np.concatenate([self.always, own, translations])).tolist()

    def translations(self, token: int) -> list[int]:
        start, end = self.sources.searchsorted([token, token + 1])
        return self.targets[start:end].tolist()


def read_shortlist(name: Name, config: "CrossDecConfig") -> Shortlist | None:
    """Return the model's shortlist, unless it has none or its weights have changed since it was learnt."""
    if (file := find_file(name, SHORTLIST)) is None:
        return None
    with reading(name, SHORTLIST), safe_open(file, "numpy") as opened:
        metadata = opened.metadata() or {}  # version 1 has none, and so serves any weights
        if int(metadata.get("format_version", 1)) > FORMAT_VERSION:
            raise ValueError("it has a newer format, so upgrade crossdec")
        shortlist = Shortlist(**load_file(file))
        if any(np.any((ids < 0) | (ids >= config.vocab_size)) for ids in vars(shortlist).values()):
            raise ValueError(f"it has ids outside the vocabulary: vocab_size={config.vocab_size}")
        if shortlist.sources.shape != shortlist.targets.shape or np.any(np.diff(shortlist.sources) < 0):
            raise ValueError("its sources are out of order, or do not match its targets")
    learnt_for = metadata.get("weights")
    return shortlist if not learnt_for or learnt_for == _weights_checksum(weights_folder(name)) else None


def write_shortlist(folder: Path, shortlist: Shortlist) -> None:
    """Store a shortlist with the checksum of the folder's weights, which must be written first."""
    arrays = {name: ids.astype(np.int32) for name, ids in vars(shortlist).items()}
    metadata = {"format_version": str(FORMAT_VERSION), "weights": _weights_checksum(folder)}
    (folder / SHORTLIST).write_bytes(save(arrays, metadata))


def _weights_checksum(folder: Path) -> str:
    return xxhash.xxh3_128_hexdigest(" ".join(map(checksum, safetensors_files(folder))).encode())

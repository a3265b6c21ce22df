"""A shortlist, which holds the tokens that a model needs for its target language, and its file."""

from collections.abc import Iterable, Mapping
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

FORMAT_VERSION = 3
WORD_STARTS = ("▁", "Ġ")  # how SentencePiece and byte-level BPE write the space before a word


@dataclass(frozen=True)
class Shortlist:
    """The tokens that a search may write, and the further ones that the corpus showed in its sources.

    A source with any other token may need it copied, so it is translated with the whole vocabulary.
    """

    always: frozenset[int]
    sources: frozenset[int]

    @property
    def covered(self) -> frozenset[int]:
        """The tokens of the sources that the list serves."""
        return self.always | self.sources

    def including(self, tokens: Iterable[int]) -> "Shortlist":
        return replace(self, always=self.always.union(tokens))

    def with_names(self, vocabulary: Mapping[str, int]) -> "Shortlist":
        """Return a copy that can also write the sources' tokens, except for their lower-case words."""
        words = {
            index for token, index in vocabulary.items() if token[:1] in WORD_STARTS and token[1:].islower()
        }
        return self.including(self.sources - words)


def read_shortlist(name: Name, config: "CrossDecConfig") -> Shortlist | None:
    """Return the model's shortlist, unless it has none or its weights have changed since it was learnt."""
    if (file := find_file(name, SHORTLIST)) is None:
        return None
    with reading(name, SHORTLIST), safe_open(file, "numpy") as opened:
        metadata = opened.metadata() or {}  # version 1 has none, and so serves any weights
        if int(metadata.get("format_version", 1)) > FORMAT_VERSION:
            raise ValueError("it has a newer format, so upgrade crossdec")
        arrays = load_file(file)
        if any(np.any((ids < 0) | (ids >= config.vocab_size)) for ids in arrays.values()):
            raise ValueError(f"it has ids outside the vocabulary: vocab_size={config.vocab_size}")
        shortlist = Shortlist(*(frozenset(arrays[name].tolist()) for name in ("always", "sources")))
        # Before version 3, most tokens were in `targets`, beside the source tokens that called for them.
        shortlist = shortlist.including(arrays["targets"].tolist() if "targets" in arrays else [])
    learnt_for = metadata.get("weights")
    return shortlist if not learnt_for or learnt_for == _weights_checksum(weights_folder(name)) else None


def write_shortlist(folder: Path, shortlist: Shortlist) -> None:
    """Store a shortlist with the checksum of the folder's weights, which must be written first."""
    arrays = {name: np.array(sorted(ids), np.int32) for name, ids in vars(shortlist).items()}
    metadata = {"format_version": str(FORMAT_VERSION), "weights": _weights_checksum(folder)}
    (folder / SHORTLIST).write_bytes(save(arrays, metadata))


def _weights_checksum(folder: Path) -> str:
    return xxhash.xxh3_128_hexdigest(" ".join(map(checksum, safetensors_files(folder))).encode())

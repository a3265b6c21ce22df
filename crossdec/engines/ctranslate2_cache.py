"""The converted copies that CTranslate2 runs: where they are kept, and reading one without torch.

A copy's folder is named `IDENTITY-STATE`. The identity is a hash of the model's path and the options. The
state is a hash of its files' sizes and times and of the converter's version. A new state replaces the old.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from crossdec.engines.interface import EngineOptions, Heads
from crossdec.engines.light_tokenizer import LightTokenizer, read_light_tokenizer
from crossdec.errors import FileError
from crossdec.system.caches import private_cache

VERSION = 2  # raise it when the same model would be converted differently
DESCRIPTION = "crossdec.json"


@dataclass(frozen=True)
class Converted:
    """A CTranslate2 model whose tokens are named by their ids, and what else it takes to run it."""

    folder: Path
    config: SimpleNamespace
    settings: dict[str, Any]  # the generation config
    compute_type: str
    starts_from_tag: bool
    has_shortlist: bool
    alignment_heads: Heads
    tokenizer_facts: dict[str, Any] | None  # None if only transformers can run the tokenizer

    @classmethod
    def read(cls, folder: Path) -> "Converted":
        try:
            fields = json.loads((folder / DESCRIPTION).read_bytes())
            return cls(folder, SimpleNamespace(**fields.pop("config")), **fields)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise damaged(folder, error) from error

    def write(self) -> None:
        fields = {**vars(self), "config": vars(self.config)}
        Path(fields.pop("folder"), DESCRIPTION).write_text(json.dumps(fields), "utf-8")

    def tokenizer(self) -> LightTokenizer | None:
        try:
            return read_light_tokenizer(self.folder, self.tokenizer_facts) if self.tokenizer_facts else None
        except Exception as error:  # `tokenizers` raises plain ones
            raise damaged(self.folder, error) from error


def damaged(folder: Path, error: Exception) -> FileError:
    return FileError(f"CTranslate2 cannot load {folder} ({error}); delete it to convert again.")


def find(name: Any, options: EngineOptions) -> Converted | None:
    """The copy that was made from the model's files as they are now."""
    folder = folder_for(name, file_stamps(name), options)
    return Converted.read(folder) if folder.is_dir() else None


def folder_for(name: Any, state: Any, options: EngineOptions) -> Path:
    """For a model that has no name, `name` is a hash of its content."""
    chooser = options.choose_heads
    identity = [
        os.path.realpath(name) if state is not None and Path(name).is_dir() else os.fspath(name),
        [options.int8, options.shortlist, options.dtype or "float32"],
        chooser and f"{chooser.__module__}.{chooser.__qualname__}",
    ]
    versions = [VERSION, version("crossdec"), version("ctranslate2")]
    cache = private_cache(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"), "ctranslate2")
    return cache / f"{_hash(identity)}-{_hash([versions, state])}"


def file_stamps(name: Any) -> list[Any] | None:
    """What changes when any of a model's files does, without reading them. None if it has no folder here."""
    if (folder := _local_folder(name)) is None:
        return None
    files = {file.name: file.stat() for file in sorted(folder.iterdir()) if file.is_file()}
    # Unlike the modification time, the change time cannot be carried over by a copy.
    return [[file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for file, stat in files.items()]


def _local_folder(name: Any) -> Path | None:
    if Path(name).is_dir():
        return Path(name)

    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(os.fspath(name), "config.json")
    except ValueError:
        return None
    return Path(found).parent if isinstance(found, str) else None


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]

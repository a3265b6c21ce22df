"""Keeping the results of preparation, so that a second run on the same text starts at once."""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from filelock import FileLock
from huggingface_hub import constants
from xxhash import xxh3_128

from crossdec.errors import FileError
from crossdec.system.atomic import new_folder
from crossdec.system.outputs import checksum, private_cache

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3  # raise it when the same files would be prepared otherwise
LIBRARIES = ("crossdec", "tokenizers", "transformers")  # a new version of one may prepare the text otherwise
SMALLEST = 1_000_000  # bytes of text: less is prepared in a moment
UNUSED_DAYS = 14  # then an entry is deleted
REPORT = "report.json"


@dataclass(frozen=True)
class Cache:
    """Folders of prepared data, found by what they were made from."""

    scratch: Path  # this process's own, which lasts as long as the run
    enabled: bool
    host_scratch: Path | None = None  # that of the machine's first process, for the entries that are not kept

    @classmethod
    def for_host(cls, scratch: Path, enabled: bool) -> "Cache":
        """Returns a cache whose entries are made once on each machine. Every process must call this."""
        processes = PartialState()
        first = gather_object([scratch])[processes.process_index - processes.local_process_index]
        return cls(scratch, enabled, first if first.is_dir() else None)

    def entry(self, kind: str, key: Any, size: int, build: Callable[[Path], Any]) -> Path:
        """Returns the folder that `build` filled, now or in an earlier run. What it logged is logged again.

        `key` is all that the result depends on, as JSON. `size` is the bytes of text that it is made from.
        """
        is_kept = self.enabled and size >= SMALLEST
        root = shared_folder() if is_kept else self.host_scratch or self.scratch
        folder = root / f"{kind}-{digest([key, [version(name) for name in LIBRARIES]])}"
        with FileLock(f"{folder}.lock"):  # a second process waits for the first one's result
            if (folder / REPORT).exists():
                os.utime(folder)
                for level, template, values in json.loads((folder / REPORT).read_bytes()):
                    logger.log(level, template, *values)
                return folder
            with new_folder(folder) as fresh, recording() as records:
                build(fresh)
                report = [(record.levelno, record.msg, record.args) for record in records]
                (fresh / REPORT).write_text(json.dumps(report, default=str), encoding="utf-8")
        if is_kept:
            remove_unused(root)
        return folder


def shared_folder() -> Path:
    """Returns the folder of the entries that outlast a run."""
    try:
        folder = private_cache("prepared", Path(constants.HF_ASSETS_CACHE)) / f"version-{FORMAT_VERSION}"
        folder.mkdir(exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FileError(
            f"Cannot write the cache of prepared corpora ({error}); set HF_HOME, or pass `cache=False`."
        ) from error
    return folder


def protect_shared_folder() -> None:
    """Makes a cache that an earlier release left readable private, even if this run will not use it."""
    if os.path.isdir(Path(constants.HF_ASSETS_CACHE, "crossdec")):  # noqa: PTH112 (`is_dir` may raise)
        with suppress(FileError):
            shared_folder()


def remove_unused(root: Path) -> None:
    """Deletes the entries, and the folders of other versions, that no run has used for UNUSED_DAYS."""
    for entry in [*root.iterdir(), *root.parent.glob("version-*")]:
        if entry.is_dir() and entry.stat().st_mtime < time.time() - UNUSED_DAYS * 86_400:
            shutil.rmtree(entry, ignore_errors=True)


def digest(value: Any) -> str:
    return xxh3_128(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digests(files: Iterable[Path]) -> list[tuple[str, str]]:
    """Returns each file's name and a hash of its content."""
    return [(file.name, checksum(file)) for file in sorted(files)]


@contextmanager
def recording() -> Iterator[list[logging.LogRecord]]:
    """Collects the package's messages, of every level from INFO, and logs them when the block ends."""
    package, recorder = logging.getLogger("crossdec"), BufferingHandler(sys.maxsize)
    level, handlers, propagate = package.level, package.handlers, package.propagate
    package.setLevel(logging.INFO)
    package.handlers, package.propagate = [recorder], False
    try:
        yield recorder.buffer
    finally:
        package.setLevel(level)
        package.handlers, package.propagate = handlers, propagate
        for record in recorder.buffer:
            logger.log(record.levelno, record.msg, *record.args or ())

"""A command's output folder, which may also hold the user's own files.

A hidden record lists the files that runs wrote there, each with its checksum. A run replaces the files that
it writes, deletes recorded ones that nobody has changed since, and leaves all others alone.
"""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath

import xxhash

from crossdec.errors import ExistsError, FileError, InputError, NotAFolderError
from crossdec.system import atomic

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = ".crossdec-files.json"
OWN_PREFIX = ".crossdec-"  # the record, locks and scratch files
UNSEEN = (OWN_PREFIX, ".DS_Store")  # a folder that holds only these is empty
LOCK, SCRATCH = f"{OWN_PREFIX}lock", f"{OWN_PREFIX}scratch-"


@dataclass(frozen=True)
class Kind:
    """What a folder holds. Only an earlier output of the same kind can be overwritten."""

    name: str
    marks: tuple[str, ...]  # any of these shows an earlier output that has no record
    last: str | None = None  # readers start from this file, so it is valid only when the others are in place
    conflicts: tuple[str, ...] = ()  # left over, these would be read as part of the new output


@contextmanager
def claim_folder(path: Path, kind: Kind, *, overwrite: bool) -> Iterator["Output"]:
    """Hold `path` for one run. Enter it before the work starts, so that a refusal comes at once."""
    if path.exists() and not path.is_dir():
        raise NotAFolderError(f"{path} is a file; name a folder for the output.")
    atomic.check_writable(path)
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        with atomic.locked(path / LOCK, path):
            output = Output(path, kind)
            output.check(overwrite)
            for scratch in path.glob(f"{SCRATCH}*"):  # a killed run leaves it
                shutil.rmtree(scratch)
            yield output
    finally:
        remove_empty(created)


class Output:
    """Made by `claim_folder`. Names are relative to `path`, with forward slashes."""

    def __init__(self, path: Path, kind: Kind) -> None:
        self.path, self.kind = path, kind
        self.recorded_kind, self.files = read_record(path)

    def check(self, overwrite: bool) -> None:
        entries = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(UNSEEN)]
        if not entries:
            return
        if not overwrite:
            raise ExistsError(
                f"{self.path} exists and is not empty; choose another folder or pass `overwrite`."
            )
        if self.recorded_kind:
            earlier = self.recorded_kind == self.kind.name
        else:
            earlier = any(mark in entries for mark in self.kind.marks)
        if not earlier and not all(name.startswith(".") for name in entries):  # such as a new git clone
            raise ExistsError(
                f"{self.path} is not an earlier output of this command (it holds no {self.kind.name}), "
                "so `overwrite` will not write into it; choose another folder."
            )

    @contextmanager
    def replacing(self, *, keep: Iterable[str] = ()) -> Iterator[Path]:
        """Yield an empty folder. If the block ends without an error, its files become the output.

        The recorded files that it lacks are deleted, except those that match a pattern in `keep`.
        """
        with atomic.scratch_folder(self.path, SCRATCH) as scratch:
            yield scratch
            try:
                self._replace(scratch, list(keep))
            except OSError as error:  # Windows, for one, cannot replace a file that a program has open
                kept = scratch.rename(free_name(self.path / "new-files"))
                raise FileError(
                    f"Not all of the new files could be moved into {self.path} ({error}). "
                    f"The rest are in {kept}; move them up one level."
                ) from error

    def record(self, name: str) -> None:
        """Note a file that this run wrote straight into `path`."""
        self.files[name] = checksum(self.path / name)
        self._save_record()

    def _replace(self, scratch: Path, keep: list[str]) -> None:
        written = {name: checksum(scratch / name) for name in atomic.finish_files(scratch)}
        for file in map(self.path.joinpath, written):
            if file.is_dir() or any(parent.is_file() for parent in file.parents):
                raise ExistsError(f"something of yours is in the way of {file}")
        stale = [name for name in self.files if name not in written and not matches(name, keep)]
        self.files |= written
        self._save_record()  # first, so that a run killed from here on can be overwritten
        pending = sorted(written, key=lambda name: name != self.kind.last)
        try:
            self._move_in(scratch, pending, stale)
        except KeyboardInterrupt:  # half of each output would be of no use
            self._move_in(scratch, pending, stale)
            raise

    def _move_in(self, scratch: Path, pending: list[str], stale: list[str]) -> None:
        if self.kind.last in pending and (self.path / pending[0]).is_file():
            with suppress(PermissionError):
                os.truncate(self.path / pending[0], 0)
        self._delete(stale)
        for name in self.kind.conflicts:
            if name not in self.files and (self.path / name).exists():
                aside = (self.path / name).rename(free_name(self.path / f"{name}.old"))
                logger.warning("Renamed %s to %s, or it would be read with the new output.", name, aside)
        while pending:
            if (scratch / pending[-1]).exists():
                atomic.move_into_place(scratch / pending[-1], self.path / pending[-1])
            pending.pop()
        self._save_record()

    def _delete(self, names: list[str]) -> None:
        for name in names:
            file, recorded = self.path / name, self.files.pop(name, None)
            folders = [self.path / parent for parent in Path(name).parents[:-1]]
            # Behind a linked folder is something that the user moved away in order to keep it.
            if file.is_file() and not any(map(Path.is_symlink, folders)) and checksum(file) == recorded:
                file.unlink()
            remove_empty(folders)

    def _save_record(self) -> None:
        record = {"format_version": FORMAT_VERSION, "kind": self.kind.name, "files": self.files}
        # A copy of the folder that is made of links has other files, and so needs a record of its own.
        if (file := self.path / RECORD).is_symlink() or (file.exists() and file.stat().st_nlink > 1):
            file.unlink()
        with atomic.new_text_file(file) as text:
            print(json.dumps(record, indent=2, sort_keys=True), file=text)


def read_record(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The output's kind, and the checksum of each file. A folder without a record gives neither."""
    file = folder / RECORD
    if not file.exists():
        return None, {}
    try:
        record = json.loads(file.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
        kind, files = (None, {}) if newer else (str(record["kind"]), dict(record["files"].items()))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise FileError(f"{file} is damaged; delete it, which loses nothing but a list of files.") from error
    if newer:
        raise InputError(f"{folder} was written by a newer version; upgrade crossdec.")
    # The folder may have come from someone else.
    paths = {name: PureWindowsPath(name) for name in files}
    return kind, {
        name: files[name] for name, path in paths.items() if not (path.anchor or ".." in path.parts)
    }


def checksum(file: Path) -> str:
    digest = xxhash.xxh3_128()
    with file.open("rb") as opened:
        while block := opened.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*") for pattern in patterns)


def free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()

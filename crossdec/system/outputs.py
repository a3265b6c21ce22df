"""What a command may overwrite. It never destroys what it did not write, so it records what it writes.

An output folder holds a hidden record of the files that runs wrote there, with their checksums. A run
replaces the files that it writes, deletes recorded ones that nobody has changed, and leaves all others alone.

A single output file has its record in a private cache: its checksum, those of its sources, and those of the
texts in it that were copied from people's files. Once a file is edited, or if it has no record, all of it
counts as a person's, except in a format without a review state, whose record lists crossdec's own texts.
"""

import gzip
import hashlib
import io
import itertools
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from typing import IO, Any, TextIO

import xxhash

from crossdec.errors import AccessError, ExistsError, FileError, InputError, NotAFolderError
from crossdec.system import atomic

logger = logging.getLogger(__name__)

FOLDER_RECORD_VERSION, FILE_RECORD_VERSION = 1, 1
RECORD = ".crossdec-files.json"
OWN_PREFIX = ".crossdec-"  # of the record, locks and scratch files
LOCK, SCRATCH = f"{OWN_PREFIX}lock", f"{OWN_PREFIX}scratch-"
IGNORED = (OWN_PREFIX, ".DS_Store")  # a folder that holds only these counts as empty
ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")


@dataclass(frozen=True)
class FolderKind:
    """What an output folder holds. Only an earlier output of the same kind can be overwritten."""

    name: str
    marks: tuple[str, ...]  # any of these shows an earlier output that has no record
    last: str | None = None  # the file that loaders open first, which is emptied first and filled last
    conflicts: tuple[str, ...] = ()  # left over, these would be read as part of the new output
    signed: Callable[[Path], list[Path]] = lambda _: []  # finds the files whose content shows them to be ours


@contextmanager
def claim_folder(path: Path, kind: FolderKind, *, overwrite: bool) -> Iterator["ClaimedFolder"]:
    """Lock the output folder `path` for one run. Enter it before the work, so a refusal comes at once."""
    if path.exists() and not path.is_dir():
        raise NotAFolderError(f"{path} is a file; name a folder for the output.")
    atomic.check_writable(path)
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        with atomic.locked(path / LOCK, path):
            output = ClaimedFolder(path, kind)
            output.check(overwrite)
            for scratch in path.glob(f"{SCRATCH}*"):  # a killed run leaves it
                shutil.rmtree(scratch)
            yield output
    finally:
        _remove_empty(created)


class ClaimedFolder:
    """An output folder that this run has locked, with the record of the files that runs wrote there."""

    def __init__(self, path: Path, kind: FolderKind) -> None:
        self.path, self.kind = path, kind
        self.recorded_kind, self.files = _read_record(path)
        if not self.recorded_kind:
            self.files = {file.name: checksum(file) for file in kind.signed(path)}

    def check(self, overwrite: bool) -> None:
        """Refuse a folder that is not empty, unless `overwrite` is set and it holds an earlier output."""
        entries = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(IGNORED)]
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
                kept = scratch.rename(_free_name(self.path / "new-files"))
                raise FileError(
                    f"Not all of the new files could be moved into {self.path} ({error}). "
                    f"The rest are in {kept}; move them up one level."
                ) from error

    def record(self, name: str) -> None:
        """Add to the record a file that this run wrote straight into the folder."""
        self.files[name] = checksum(self.path / name)
        self._save_record()

    def _replace(self, scratch: Path, keep: list[str]) -> None:
        written = {name: checksum(scratch / name) for name in atomic.finish_files(scratch)}
        for file in map(self.path.joinpath, written):
            if file.is_dir() or any(parent.is_file() for parent in file.parents):
                raise ExistsError(f"something of yours is in the way of {file}")
        stale = [name for name in self.files if name not in written and not _matches(name, keep)]
        self.files |= written
        self._save_record()  # first, so that a run killed from here on can be overwritten
        pending = sorted(written, key=lambda name: name != self.kind.last)
        try:
            self._move_in(scratch, pending, stale)
        except KeyboardInterrupt:  # half of each output would be of no use
            self._move_in(scratch, pending, stale)
            raise

    def _move_in(self, scratch: Path, pending: list[str], stale: list[str]) -> None:
        """Delete the `stale` files and move in the `pending` ones, last first. It can be called again."""
        if self.kind.last in pending and (self.path / pending[0]).is_file():
            with suppress(PermissionError):
                os.truncate(self.path / pending[0], 0)
        self._delete(stale)
        for name in self.kind.conflicts:
            if name not in self.files and (self.path / name).exists():
                aside = (self.path / name).rename(_free_name(self.path / f"{name}.old"))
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
            _remove_empty(folders)

    def _save_record(self) -> None:
        record = {"format_version": FOLDER_RECORD_VERSION, "kind": self.kind.name, "files": self.files}
        with atomic.new_file(self.path / RECORD) as opened:
            opened.write(json.dumps(record, indent=2, sort_keys=True).encode() + b"\n")


def _read_record(folder: Path) -> tuple[str | None, dict[str, str]]:
    """Return the kind of an output folder, and the checksum of each recorded file by its relative path."""
    file = folder / RECORD
    if not file.exists():
        return None, {}
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] > FOLDER_RECORD_VERSION:
            raise ValueError("a newer format")
        kind, files = str(record["kind"]), dict(record["files"].items())
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        remedy = "upgrade crossdec, or delete it, which loses nothing but a list of files"
        raise FileError(f"{file} is damaged or of a newer version; {remedy}.") from error
    # The folder may have come from someone else, so a name must not lead out of it.
    paths = {name: PureWindowsPath(name) for name in files}
    inside = [name for name, path in paths.items() if not path.anchor and ".." not in path.parts]
    return kind, {name: files[name] for name in inside}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*") for pattern in patterns)


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@dataclass(frozen=True)
class Merge:
    """Tells which of people's texts, such as translations and comments, a catalogue takes into its output."""

    read: Callable[[Path], set[str]]  # the texts of an existing file of this format
    kept: Callable[[], set[str]]  # the texts that the output takes over from people's files
    remedy: str  # how to keep the others
    own: Callable[[], set[str]] = set  # crossdec's texts in the output, if the format cannot mark them


@contextmanager
def new_output(
    path: Path, *, overwrite: bool, merge: Merge | None = None, sources: dict[str, str] | None = None
) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` when the block ends, compressed if its name ends in `.gz`.

    It refuses before the block, and again after it, since somebody may save the file during a long run.
    `sources` are the digests of the texts that the output is made from, by name, for its `OutputRecord`.
    """
    if path.suffix.lower() in ARCHIVES:
        raise InputError(f"{path} is named as an archive; end it in .gz to compress it.")
    is_stream = atomic.is_stream(path)
    is_guarded = not (overwrite or is_stream)
    kept = merge.kept if merge else set
    with atomic.new_file(path) as file:
        if is_guarded and path.exists():
            _refuse_loss(path, merge, kept())
        is_gzip = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", fileobj=file, mtime=0) if is_gzip else nullcontext(file) as output:
            yield output  # type: ignore[misc]
        copied = kept()
        if is_guarded and path.exists():
            _refuse_loss(path, merge, copied)
        if merge and copied and (earlier := OutputRecord(path)).copied is not None:
            with suppress(InputError):  # crossdec's own texts stay its own through an update
                copied -= {*filter(earlier.is_machine_text, merge.read(path))}
    if not is_stream:
        record: dict[str, Any] = {"checksum": checksum(path), "copied": sorted(map(digest, copied))}
        if sources:
            record["sources"] = {digest(name): text for name, text in sources.items()}
        if merge and (own := merge.own()):
            record["own"] = sorted(map(digest, own))
        with suppress(OSError, RuntimeError):  # without a record, the next run only asks for `overwrite`
            _record_of(path).write_text(json.dumps(record), "ascii")


@contextmanager
def new_text_output(path: Path, *, overwrite: bool) -> Iterator[TextIO]:
    """Like `new_output`, but yield a UTF-8 text file."""
    with (
        new_output(path, overwrite=overwrite) as binary,
        io.TextIOWrapper(binary, "utf-8", newline="\n") as file,
    ):
        yield file


class OutputRecord:
    """What crossdec recorded when it wrote a file. A record that is missing or damaged counts as empty."""

    def __init__(self, path: Path) -> None:
        self.copied: set[str] | None = None  # the digests of people's texts, unless the file has been edited
        self._own: set[str] = set()
        self._sources: dict[str, str] = {}
        with suppress(OSError, RuntimeError, ValueError, TypeError, KeyError):
            record = dict(json.loads(_record_of(path).read_bytes()))
            self._own, self._sources = set(record.get("own", ())), dict(record.get("sources", {}))
            if record["checksum"] == checksum(path):
                self.copied = set(record["copied"])

    def is_machine_text(self, text: str) -> bool:
        """Whether crossdec itself wrote this text, and nobody is known to have reviewed it."""
        return digest(text) in self._own or (self.copied is not None and digest(text) not in self.copied)

    def source(self, name: str) -> str | None:
        """Return the digest that the source of this name had when the file was written."""
        return self._sources.get(digest(name))


def check_apart(output: Path | None, source: str | os.PathLike[str]) -> None:
    """Refuse to replace the text that is being translated, whoever wrote it."""
    if is_same_file(output, source):
        raise InputError(
            f"The translation would replace its source, {output}; choose another output, or pass `overwrite`."
        )


def is_same_file(output: Path | None, other: str | os.PathLike[str] | None) -> bool:
    with suppress(OSError):
        return bool(output and other and output.is_file() and output.samefile(other))
    return False


def _refuse_loss(path: Path, merge: Merge | None, kept: set[str]) -> None:
    """Raise an error if replacing `path` would lose a person's text that is not among `kept`."""
    record = OutputRecord(path)
    if record.copied == set() or not path.stat().st_size:
        return
    way_out = "choose another output, or pass `overwrite`"
    if merge is None:
        raise ExistsError(f"{path} holds text that crossdec has no record of writing; {way_out}.")
    try:
        texts = merge.read(path)
    except InputError as error:
        cause = str(error).rpartition("; ")[0] or str(error)
        raise ExistsError(f"{cause}; the file would be lost, so mend it, {way_out}.") from None
    if lost := sorted(itertools.filterfalse(record.is_machine_text, texts - kept)):
        raise ExistsError(
            f"{path} holds reviewed translations or other texts ({len(lost):,}) that would be lost, "
            f"such as {lost[0][:80]!r}; {merge.remedy}, {way_out}."
        )


def _record_of(path: Path) -> Path:
    name = xxhash.xxh3_128_hexdigest(os.fsencode(atomic.real_path(path)))
    return private_cache("written") / f"{name}.{FILE_RECORD_VERSION}.json"


def digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())


def checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()


def private_cache(name: str, root: Path | None = None) -> Path:
    """Return the folder of the cache `name`, which only its owner may enter.

    It is under `root`, or else under the user's folder for caches.
    Caches hold the user's text and models. The folders above keep their modes, since others may use them too.
    """
    root = root or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = root / "crossdec" / name
    shareable = hasattr(os, "getuid") and os.access(folder.parent, os.W_OK)
    if shareable and folder.exists() and folder.stat().st_uid != os.getuid():  # another account came first
        folder = folder.with_name(f"{name}-{os.getuid()}")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        if os.access(folder, os.W_OK):  # a read-only cache is still of use, and takes nothing new
            raise AccessError(
                f"The cache {folder} cannot be made private ({error.strerror}); "
                "delete it, or keep it on a file system that has permissions."
            ) from error
    return folder

"""Writing files and folders whole or not at all. A replaced file keeps its mode, its owner and its links."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock
import xxhash

from crossdec.errors import AccessError, ExistsError, NotAFileError

MAX_SYMLINKS = 40  # symbolic links in a chain, as on Linux


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` if the block ends without an error. A stream is written directly."""
    check_file(path)
    if is_stream(path):
        descriptor = _descriptor(path)
        # Opening /dev/stdout by name would truncate the file that the shell opened for appending.
        with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as file:
            yield file
        return
    target = real_path(path)
    stem = f".crossdec-{xxhash.xxh64_hexdigest(os.fsencode(os.path.normcase(target.name)))}"
    with locked(target.with_name(f"{stem}.lock"), path):
        fresh = target.with_name(f"{stem}.part")
        fresh.unlink(missing_ok=True)  # a killed run leaves it
        try:
            with fresh.open("xb") as file:
                if target.exists():  # now, so that private text is never readable by others
                    shutil.copymode(target, fresh)
                yield file
            _sync(fresh)
            move_into_place(fresh, target)
        finally:
            fresh.unlink(missing_ok=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `folder` whole if the block ends without an error."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{folder.name}-"
    with scratch_folder(folder.parent, prefix) as fresh, scratch_folder(folder.parent, prefix) as discarded:
        yield fresh
        finish_files(fresh)
        if folder.exists():
            folder.rename(discarded / folder.name)
        fresh.rename(folder)


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new folder in `parent`, and delete it after the block.

    `tempfile` would make a private one, and on Windows a file stays private after it moves out.
    """
    scratch = parent / f"{prefix}{secrets.token_hex(4)}"
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def finish_files(scratch: Path) -> list[str]:
    """Flush a scratch folder's files, apply the umask (safetensors ignores it) and return their names."""
    names = file_names(scratch)
    for name in names:
        (scratch / name).chmod(scratch.stat().st_mode & 0o666)
        _sync(scratch / name)
    return names


def file_names(folder: Path) -> list[str]:
    """Return the paths of all files under `folder`, relative to it and with forward slashes."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _sync(file: Path) -> None:
    with file.open("r+b") as opened:  # Windows flushes only a file that is open for writing
        os.fsync(opened.fileno())


def move_into_place(fresh: Path, path: Path) -> None:
    """Give `path` the content of `fresh`, through any symbolic link."""
    target = real_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        status = target.stat()
        if status.st_nlink > 1 or not target.is_file():  # a rename would cut it off from its other names
            return _copy_over(fresh, target)
        if hasattr(os, "chown"):
            with suppress(OSError):  # only root may give a file to another owner
                os.chown(fresh, -1, status.st_gid)
                os.chown(fresh, status.st_uid, -1)
        shutil.copymode(target, fresh)
    try:
        fresh.replace(target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY):  # a link to another disk, or a mounted file
            raise
        _copy_over(fresh, target)


def _copy_over(fresh: Path, target: Path) -> None:
    """Rewrite a file where it is. It grows first, so that a full disk leaves the old content whole."""
    if not target.is_file():
        with fresh.open("rb") as source, target.open("wb") as file:
            return shutil.copyfileobj(source, file)
    old_size = target.stat().st_size
    with fresh.open("rb") as source:
        source.seek(old_size)
        try:
            with target.open("ab") as file:
                shutil.copyfileobj(source, file)
        except BaseException:
            os.truncate(target, old_size)
            raise
        source.seek(0)
        with target.open("r+b") as file:
            shutil.copyfileobj(source, file)
            file.truncate()


@contextmanager
def locked(lock_file: Path, output: Path) -> Iterator[None]:
    """Refuse a second writer of `output`. The system releases the lock of a process that is killed."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ExistsError(
            f"{output} is being written by another run; wait for it to end, or choose another output."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows it cannot go while it is open, and filelock removes it
            lock_file.unlink()
        lock.release()


def check_file(path: Path) -> None:
    """Raise an error unless the file `path` can be written to, or created."""
    if path.is_dir():
        raise NotAFileError(f"{path} is a folder; name a file for the output.")
    if not is_stream(path):
        if path.exists() and not os.access(path, os.W_OK):
            raise AccessError(f"{path} is read-only; make it writable, or choose another output.")
        check_writable(real_path(path).parent)


def check_writable(folder: Path) -> None:
    """Raise an error unless `folder` can be written to, or created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise AccessError(
            f"{folder} cannot be written, since {nearest} is not a folder that you can write to."
        )


def is_stream(path: Path) -> bool:
    """Whether `path` is a device, a pipe or an open descriptor such as /dev/stdout, and not a file."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """Return the descriptor that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(MAX_SYMLINKS):
        if path.name.isdecimal() and real_path(path.parent) == real_path(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises RuntimeError on a loop of links

"""The rule for an output file: without `overwrite`, a command never destroys text that it did not write.

To tell its own text from a person's, crossdec keeps a record of each file that it writes, in its private
cache. The record has the file's checksum, and those of the texts in it that were copied from people's files.
Once a file is edited, or if it has no record, all of it counts as a person's.
"""

import gzip
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TextIO

import xxhash

from crossdec.errors import ExistsError, InputError
from crossdec.system import atomic
from crossdec.system.caches import private_cache
from crossdec.system.outputs import checksum

FORMAT_VERSION = 1
ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")


@dataclass(frozen=True)
class Merge:
    """Describes an output that keeps people's texts, as a catalogue keeps translations and comments."""

    read: Callable[[Path], set[str]]  # the texts of an existing file of this format
    kept: Callable[[], set[str]]  # the texts that the output takes over from people's files
    remedy: str  # how to keep the others


@contextmanager
def new_output(path: Path, *, overwrite: bool, merge: Merge | None = None) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` when the block ends, compressed if its name ends in `.gz`.

    It refuses before the block, and again after it, since somebody may save the file during a long run.
    """
    if path.suffix.lower() in ARCHIVES:
        raise InputError(
            f"{path} is named as an archive, which is not written; end it in .gz to compress it."
        )
    is_stream = atomic.open_descriptor(path) is not None or (path.exists() and not path.is_file())
    is_guarded = not (overwrite or is_stream)
    kept = merge.kept if merge else set
    with atomic.new_file(path) as file:
        if is_guarded and path.exists():
            _check(path, merge, kept())
        is_gzip = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", fileobj=file, mtime=0) if is_gzip else nullcontext(file) as output:
            yield output  # type: ignore[misc]
        copied = kept()
        if is_guarded and path.exists():
            _check(path, merge, copied)
        if merge and copied and (earlier := _copied_into(path)) is not None:
            with suppress(InputError):  # crossdec's own texts stay its own through an update
                copied -= {text for text in merge.read(path) if _digest(text) not in earlier}
    if not is_stream:
        record = {"checksum": checksum(path), "copied": sorted(map(_digest, copied))}
        with suppress(OSError, RuntimeError):  # without a record, the next run only asks for `overwrite`
            _record_of(path).write_text(json.dumps(record), "ascii")


@contextmanager
def new_text_output(path: Path, *, overwrite: bool) -> Iterator[TextIO]:
    """`new_output` for UTF-8 text."""
    with (
        new_output(path, overwrite=overwrite) as binary,
        io.TextIOWrapper(binary, "utf-8", newline="\n") as file,
    ):
        yield file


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


def _check(path: Path, merge: Merge | None, kept: set[str]) -> None:
    copied = _copied_into(path)
    if copied == set() or not path.stat().st_size:
        return
    way_out = "choose another output, or pass `overwrite`"
    if merge is None:
        raise ExistsError(f"{path} holds text that crossdec has no record of writing; {way_out}.")
    try:
        texts = merge.read(path)
    except InputError as error:
        cause = str(error).rpartition("; ")[0] or str(error)
        raise ExistsError(f"{cause}; the file would be lost, so mend it, {way_out}.") from None
    if lost := sorted(text for text in texts - kept if copied is None or _digest(text) in copied):
        raise ExistsError(
            f"{path} holds reviewed translations or other texts ({len(lost):,}) that would be lost, "
            f"such as {lost[0][:80]!r}; {merge.remedy}, {way_out}."
        )


def _copied_into(path: Path) -> set[str] | None:
    """The digests of people's texts in a file that is as crossdec wrote it. None for any other file."""
    with suppress(OSError, RuntimeError, ValueError, KeyError, TypeError):
        record = json.loads(_record_of(path).read_bytes())
        if record["checksum"] == checksum(path):
            return set(record["copied"])
    return None


def _record_of(path: Path) -> Path:
    name = xxhash.xxh3_128_hexdigest(os.fsencode(atomic.real_path(path)))
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return private_cache(root, "written") / f"{name}.{FORMAT_VERSION}.json"


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())

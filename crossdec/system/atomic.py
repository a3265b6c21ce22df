"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from crossdec.errors import AccessError, ExistsError, NotAFolderError

WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model.bin")


def check_free(folder: Path, *, overwrite: bool, marks: tuple[str, ...] = WEIGHTS) -> None:
    """Refuse a folder that holds anything. With `overwrite`, allow one that has a file named in `marks`."""
    if folder.exists() and not folder.is_dir():
        raise NotAFolderError(f"{folder} is a file; name a folder for the output.")
    parent = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise AccessError(
            f"{folder} cannot be written, since {parent} is not a folder that you can write to."
        )
    if not folder.exists() or not any(folder.iterdir()):
        return
    if not overwrite:
        raise ExistsError(f"{folder} exists and is not empty; choose another folder or pass `overwrite`.")
    if not any((folder / mark).exists() for mark in marks) or Path.cwd().is_relative_to(folder.resolve()):
        raise ExistsError(
            f"{folder} is not an earlier output (it has no {marks[0]}) or you are working in it, "
            "so `overwrite` will not replace it; choose another folder."
        )


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` when the block ends without an error."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # An empty folder is filled where it is: it may be a mount point, or the working folder.
    in_place = folder.exists() and not any(folder.iterdir())
    with tempfile.TemporaryDirectory(
        prefix=f".{folder.name}-", dir=folder if in_place else folder.parent
    ) as scratch:
        fresh, old = Path(scratch, "new"), Path(scratch, "old")
        fresh.mkdir()
        yield fresh
        if in_place:
            for file in list(fresh.iterdir()):
                file.rename(folder / file.name)
            return
        try:
            if folder.exists():
                folder.rename(old)
            fresh.rename(folder)
        except BaseException:
            if old.exists():
                old.rename(folder)
            raise


@contextmanager
def new_text_file(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 file that takes the place of `path` when the block ends without an error."""
    if path.exists() and not path.is_file():  # a device or a pipe has nothing to replace
        with path.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        with fresh.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        if path.exists():
            shutil.copymode(path, fresh)
        fresh.replace(path)

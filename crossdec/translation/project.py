"""Planning a run on files: which are translated, where each one goes, and what it is merged with."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdec.errors import InputError, MissingError, NotAFolderError
from crossdec.formats import BILINGUAL, CATALOGUES, EXTENSIONS, extension_of, format_named, format_of
from crossdec.system.atomic import check_writable, real_path
from crossdec.translation.report import counted

logger = logging.getLogger(__name__)

FOREIGN_FOLDERS = ("node_modules", "__pycache__")  # beside hidden ones, these hold no text of the project's


@dataclass(frozen=True)
class Job:
    """A file to translate."""

    source: Path
    output: Path | None  # None for a stream
    previous: Path | None = None
    format: str | None = None  # by default the extension's
    resumes: bool = False  # whether an output that is there already is kept, and only completed
    is_found: bool = False  # whether the source was found in a folder, and not named
    is_piped: bool = False  # whether the source stands for standard input or the command's arguments

    @property
    def source_name(self) -> str | None:
        return None if self.is_piped else str(self.source)

    @property
    def output_name(self) -> str | None:
        return None if self.output is None else str(self.output)

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.source, self.output, self.previous) if path]


def plan_project(
    inputs: Sequence[Path], output: Path, previous: Path | None, format: str | None, overwrite: bool
) -> list[Job]:
    """Return a job for each of these files, and for each file in these folders that can be translated.

    The outputs have the paths that the sources have below the nearest folder that holds all the inputs.
    """
    if output.exists() and not output.is_dir():
        raise NotAFolderError(f"{output} is a file; with several files, give `output` a folder.")
    check_writable(output)
    format = format and format_named(format)
    folders = [one if one.is_dir() else one.parent for one in inputs]
    root = os.path.commonpath([os.path.normpath(folder.absolute()) for folder in folders])
    is_in_place = real_path(output) == real_path(Path(root))
    apart = {real_path(folder) for folder in (output, previous) if folder}
    sources: dict[Path, Path] = {}  # by their paths below the root
    left_out = []
    for given in inputs:
        for file in _walk(given, apart) if given.is_dir() else [given]:
            if file == given or _is_wanted(file, format, is_in_place):
                sources.setdefault(Path(os.path.relpath(file, root)), file)
            else:
                left_out.append(file)
    kinds = format or ("PO or XLIFF, which alone are filled in place" if is_in_place else "a known format")
    if not sources:
        raise InputError(f"{inputs[0]} holds no file in {kinds}; check `input` and `output`.")
    if left_out:
        logger.info("Left out %s, such as %s, not in %s.", counted(len(left_out), "file"), left_out[0], kinds)
    jobs = [
        Job(
            source,
            output / _output_name(name),
            _previous_of(name, previous, format),
            format,
            resumes=not overwrite,
            is_found=source not in inputs,
        )
        for name, source in sources.items()
    ]
    _check_previous(jobs, previous)
    _check_clashes(jobs)
    return jobs


def _walk(folder: Path, apart: set[Path]) -> Iterator[Path]:
    """Yield the files under a folder in order, without hidden ones and those in the folders `apart`."""
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry
        elif not (entry.is_symlink() or entry.name in FOREIGN_FOLDERS or real_path(entry) in apart):
            yield from _walk(entry, apart)


def _is_wanted(file: Path, format: str | None, is_in_place: bool) -> bool:
    """Whether a file that was found in a folder is translated. A template is not filled in place."""
    if extension_of(file) not in EXTENSIONS or format not in (None, format_of(file)):
        return False
    return not is_in_place or (format_of(file) in BILINGUAL and extension_of(file) != ".pot")


def _output_name(name: Path) -> Path:
    """Return the name of a file's translation. That of a template is a catalogue's."""
    start = name.name.lower().rfind(".pot")
    return (
        name.with_name(f"{name.name[:start]}.po{name.name[start + 4 :]}")
        if extension_of(name) == ".pot"
        else name
    )


def _previous_of(name: Path, previous: Path | None, format: str | None) -> Path | None:
    if previous is None or (format or format_of(name)) not in CATALOGUES:
        return None
    file = previous / _output_name(name) if previous.is_dir() else previous
    return file if file.exists() else None


def _check_previous(jobs: list[Job], previous: Path | None) -> None:
    users = [job for job in jobs if job.previous]
    if previous and not previous.exists():
        raise MissingError(f"There is no folder {previous}; check `previous`.")
    if previous and not previous.is_dir() and len(users) > 1:
        raise InputError(
            f"{previous} is one file, but there are {len(users):,} catalogues; give `previous` a folder "
            "like the output, or give this file as `memory`."
        )
    if previous and not users:
        raise InputError(
            f"{previous} is the earlier translation of no catalogue here; give `previous` a folder in which "
            "each has the path that it has in the output, or leave it out."
        )


def _check_clashes(jobs: list[Job]) -> None:
    """Refuse an output that would replace another source, or another output."""
    owners = {real_path(job.source): job for job in jobs}
    for job in jobs:
        other = owners.setdefault(real_path(job.output or job.source), job)
        if real_path(other.source) != real_path(job.source):
            raise InputError(
                f"The translation of {job.source} would be {job.output}, which {other.source} needs too; "
                "move one of them, or name the files with `input`."
            )

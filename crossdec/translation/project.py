"""A run on files: which are translated, where each one goes, and what a reviewer is told of them."""

import heapq
import html
import json
import logging
import os
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import TextIO

from crossdec.errors import InputError, MissingError, NotAFolderError
from crossdec.formats import (
    BILINGUAL,
    CATALOGUES,
    EXTENSIONS,
    choose_format,
    extension_of,
    format_named,
    format_of,
)
from crossdec.system.atomic import check_writable, is_stream, real_path
from crossdec.system.outputs import new_text_output
from crossdec.system.text_files import json_line, read_lines
from crossdec.translation.results import Translation

logger = logging.getLogger(__name__)

FOREIGN_FOLDERS = ("node_modules", "__pycache__")  # beside hidden ones, these hold no text of the project's
REPORT_VERSION = 1
RISKIEST = 5  # segments that the summary names
MAX_QUOTED = 60  # characters of each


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

    def checked_format(self) -> str:
        """Return the name of the source's format, once the other files are known to go with that."""
        name, output = choose_format(self.source, self.format), self.output
        if self.previous is not None and name not in CATALOGUES:
            raise InputError(f"Only PO, XLIFF and JSON catalogues take `previous`, not {name}; leave it out.")
        if output and self.format is None and name != "text" and format_of(output) not in (name, "text"):
            raise InputError(
                f"{output} is named as {format_of(output)}, but the translation is {name} "
                "like its source; give it the source's extension."
            )
        return name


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
    jobs, resumes = [], not overwrite
    for name, source in sources.items():
        own = _output_name(name)
        is_catalogue = (format or format_of(name)) in CATALOGUES
        earlier = _previous_of(own, previous) if previous and is_catalogue else None
        jobs.append(Job(source, output / own, earlier, format, resumes, is_found=source not in inputs))
    if previous:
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
    if extension_of(name) != ".pot":
        return name
    return name.with_name(re.sub(r"(?i)\.pot(?=(\.gz)?$)", ".po", name.name))


def _previous_of(name: Path, previous: Path) -> Path | None:
    file = previous / name if previous.is_dir() else previous
    return file if file.exists() else None


def _check_previous(jobs: list[Job], previous: Path) -> None:
    users = [job for job in jobs if job.previous]
    if not previous.exists():
        raise MissingError(f"There is no folder {previous}; check `previous`.")
    if not previous.is_dir() and len(users) > 1:
        raise InputError(
            f"{previous} is one file, but there are {len(users):,} catalogues; give `previous` a folder "
            "like the output, or give this file as `memory`."
        )
    if not users:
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


class Report:
    """Counts the translated segments, and writes each to `file` as a line of JSON."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file
        self._counts: Counter[str] = Counter()
        self._riskiest: list[tuple[float, int, str]] = []
        self._recorded: set[tuple[Path, str]] = set()  # each record's output and source

    def add(self, job: Job, source: str, translation: Translation, line: int, output_line: int) -> None:
        """Record a segment, with its line in the source and in the output, from 1."""
        match, risk = translation.match, translation.risk
        self._counts["stored" if translation.origin == "memory" else "helped" if match else "alone"] += 1
        read = f"line {line}" if job.is_piped else f"{job.source}:{line}"
        words = " ".join(source.split())
        quoted = words if len(words) <= MAX_QUOTED else f"{words[: MAX_QUOTED - 1]}…"
        told = f"  {f'{job.output}:{output_line}' if job.output else read}: risk {risk:.2f}: {quoted}"
        self._riskiest = heapq.nlargest(RISKIEST, [*self._riskiest, (risk, -self._counts.total(), told)])
        if self._file:
            record = json_line(
                format_version=REPORT_VERSION,
                file=None if job.is_piped else str(job.source),
                line=line,
                output=job.output and str(job.output),
                output_line=output_line,
                source=source,
                text=translation.text,
                origin=translation.origin,
                match=match and asdict(match),
                risk=risk,
                warnings=list(map(asdict, translation.warnings)),
            )
            print(record, file=self._file)
            if job.output:
                self._recorded.add((job.output.absolute(), source))

    def carry_over(self, earlier: Path, files: set[Path]) -> None:
        """Write again the earlier report's records of these files, where they hold and have no successor."""
        letters, time = cache(Letters), earlier.stat().st_mtime_ns
        for line in read_lines(earlier, encoding="utf-8") if earlier.stat().st_size else ():
            with suppress(ValueError, TypeError, KeyError, OSError):  # it is no record, or its text is gone
                record = json.loads(line)
                output = Path(record["output"]).absolute()
                if real_path(output) not in files or (output, record["source"]) in self._recorded:
                    continue
                if output.stat().st_mtime_ns >= time:  # its lines may have moved
                    read, written, was = letters(Path(record["file"])), letters(output), record["output_line"]
                    record["line"] = read.line_of(record["source"], record["line"])
                    if record["risk"] < 1:  # or else the translation was not used
                        record["output_line"] = written.line_of(record["text"], was)
                    if written.is_bilingual:
                        record["output_line"] = written.line_of(record["source"], was)
                print(json_line(**record), file=self._file)

    def summary(self) -> list[str]:
        """Return how much the memory did, and where a reviewer should start."""
        counts, total = self._counts, self._counts.total()
        if not total:
            return ["There was nothing to translate."]
        return [
            f"Translated {counted(total, 'segment')}: {counts['stored']:,} from the memory, "
            f"{counts['helped']:,} helped by it, {counts['alone']:,} not helped.",
            "The riskiest:",
            *(line for *_, line in self._riskiest),
        ]


class Letters:
    """A file's letters, among which a text is found however the file wraps or escapes it."""

    def __init__(self, path: Path) -> None:
        self.is_bilingual = format_of(path) in BILINGUAL
        lines = list(map(self._of, read_lines(path)))
        self._text, self._ends = "".join(lines), list(accumulate(map(len, lines)))

    def line_of(self, text: str, before: int) -> int:
        """Return the line of a text that was on the line `before`. Raise a ValueError if it is gone."""
        letters, lines, at = self._of(text), [], -1
        while letters and (at := self._text.find(letters, at + 1)) >= 0:
            lines.append(bisect(self._ends, at) + 1)
        line = min(lines, key=lambda line: abs(line - before))
        return before if self.is_bilingual and line == before + 1 else line  # an entry starts above its text

    @staticmethod
    def _of(text: str) -> str:
        text = re.sub(r"\\u([\da-fA-F]{4})|\\+[nrt]", lambda found: chr(int(found[1] or "20", 16)), text)
        return "".join(filter(str.isalpha, html.unescape(text)))


@contextmanager
def new_report(path: Path | None, jobs: list[Job], *, overwrite: bool) -> Iterator[Report]:
    """Yield the report of these jobs, which replaces `path` when the block ends."""
    files = {real_path(one) for job in jobs for one in (job.source, job.output, job.previous) if one}
    if path and not is_stream(path) and real_path(path) in files:
        raise InputError(f"{path} is also an input or an output; give `report` a file of its own.")
    with new_text_output(path, overwrite=overwrite) if path else nullcontext() as file:
        yield (report := Report(file))
        if path and path.is_file() and not (overwrite or is_stream(path)):
            report.carry_over(path, files)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return the count with its noun, whose `plural` is by default made with an s."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"

"""What a reviewer is told of a run: a record for each segment, and a few lines that sum them up."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TextIO

from crossdec.errors import InputError
from crossdec.system.atomic import is_stream, real_path
from crossdec.system.outputs import new_text_output
from crossdec.system.text_files import json_line
from crossdec.translation.results import Translation

REPORT_VERSION = 1
RISKIEST = 5  # segments that the summary names
MAX_QUOTED = 60  # characters of each


class Place(NamedTuple):
    """A line of a file, from 1. Standard input and standard output have no name."""

    file: str | None
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else f"line {self.line}"


class Report:
    """Counts the translated segments, and writes each to `file` as a line of JSON."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file
        self._counts: Counter[str] = Counter()
        self._riskiest: list[tuple[float, int, str]] = []  # a heap

    def add(self, source: str, translation: Translation, read: Place, written: Place) -> None:
        """Record a segment, with its place in the source and in the output."""
        match, risk = translation.match, translation.risk
        self._counts["stored" if translation.origin == "memory" else "helped" if match else "alone"] += 1
        words = " ".join(source.split())
        quoted = words if len(words) <= MAX_QUOTED else f"{words[: MAX_QUOTED - 1]}…"
        line = f"  {written if written.file else read}: risk {risk:.2f}: {quoted}"
        heapq.heappush(self._riskiest, (risk, -self._counts.total(), line))
        if len(self._riskiest) > RISKIEST:
            heapq.heappop(self._riskiest)
        if self._file:
            record = json_line(
                format_version=REPORT_VERSION,
                file=read.file,
                line=read.line,
                output=written.file,
                output_line=written.line,
                source=source,
                text=translation.text,
                origin=translation.origin,
                match=match and asdict(match),
                risk=risk,
                warnings=list(map(asdict, translation.warnings)),
            )
            self._file.write(f"{record}\n")

    def summary(self) -> list[str]:
        """Return how much the memory did, and where a reviewer should start."""
        counts, total = self._counts, self._counts.total()
        if not total:
            return ["There was nothing to translate."]
        return [
            f"Translated {counted(total, 'segment')}: {counts['stored']:,} from the memory, "
            f"{counts['helped']:,} helped by it, {counts['alone']:,} not helped.",
            "The riskiest:",
            *(line for *_, line in sorted(self._riskiest, reverse=True)),
        ]


@contextmanager
def new_report(path: Path | None, *, overwrite: bool, others: Iterable[Path | None]) -> Iterator[Report]:
    """Yield a report, which replaces `path` when the block ends. `others` are the run's other files."""
    if path and not is_stream(path) and real_path(path) in {real_path(one) for one in others if one}:
        raise InputError(f"{path} is also an input or an output; give `report` a file of its own.")
    with new_text_output(path, overwrite=overwrite) if path else nullcontext() as file:
        yield Report(file)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"

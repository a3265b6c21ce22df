"""What a reviewer is told of a run: a record for each segment, and a few lines that sum them up."""

import heapq
import html
import json
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from crossdec.errors import InputError
from crossdec.formats import BILINGUAL, format_of
from crossdec.system.atomic import is_stream, real_path
from crossdec.system.outputs import new_text_output
from crossdec.system.text_files import json_line, read_lines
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
        self._recorded: set[tuple[Path, str]] = set()  # each record's output and source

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
            if written.file:
                self._recorded.add((Path(written.file).absolute(), source))

    def carry_over(self, earlier: Path, files: set[Path]) -> None:
        """Write again the earlier report's records of these files, where they hold and have no successor."""
        letters, time = cache(Letters), earlier.stat().st_mtime_ns
        for line in read_lines(earlier, encoding="utf-8") if earlier.stat().st_size else ():
            with suppress(ValueError, TypeError, KeyError, OSError):  # it is no record, or its text is gone
                record = json.loads(line)
                output = Path(record["output"]).absolute()
                if real_path(output) not in files or (output, record["source"]) in self._recorded:
                    continue
                if output.stat().st_mtime_ns >= time:
                    record |= _places(record, letters(Path(record["file"])), letters(output))
                if self._file:
                    self._file.write(f"{json_line(**record)}\n")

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


def _places(record: dict[str, Any], source: Letters, output: Letters) -> dict[str, int]:
    """Return a record's lines in files that have changed. Raise a ValueError if either text is gone."""
    line = record["output_line"]
    written = output.line_of(record["text"], line) if record["risk"] < 1 else line
    return {
        "line": source.line_of(record["source"], record["line"]),
        "output_line": output.line_of(record["source"], line) if output.is_bilingual else written,
    }


@contextmanager
def new_report(path: Path | None, *, overwrite: bool, others: Iterable[Path | None]) -> Iterator[Report]:
    """Yield a report, which replaces `path` when the block ends. `others` are the run's other files."""
    files = {real_path(one) for one in others if one}
    if path and not is_stream(path) and real_path(path) in files:
        raise InputError(f"{path} is also an input or an output; give `report` a file of its own.")
    with new_text_output(path, overwrite=overwrite) if path else nullcontext() as file:
        yield (report := Report(file))
        if path and path.is_file() and not (overwrite or is_stream(path)):
            report.carry_over(path, files)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return the count with its noun, whose `plural` is by default made with an s."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"

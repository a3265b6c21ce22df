"""TSV and CSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice, tee
from pathlib import Path

from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Pair, Request
from crossdec.data.readers.table import MAX_COLUMNS, SAMPLE_ROWS, Row, read_rows, too_wide, usual_width
from crossdec.errors import InputError
from crossdec.system.text_files import MAX_SEGMENT, Text, open_text

# The rarest in sentences comes first, and wins a tie.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
EXCEL_HINT = re.compile(r"sep=.\r?\n?")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool

    def rows(self, lines: Iterable[str], name: str) -> Iterator[Row]:
        if not self.quoted:
            yield from enumerate((line.rstrip("\r\n").split(self.delimiter) for line in lines), 1)
            return
        spaced = self.delimiter != "\t"  # typed as `a, "b"`
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=spaced, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{name}, line {line}: broken quoting or an endless cell ({error}); "
                "put quotes around the cell and double those inside it."
            ) from None


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SEGMENT))
    with open_text(path, encoding=request.encoding) as text:
        sample = list(islice(filter(str.strip, _lines(text)), SAMPLE_ROWS))
        if not sample:
            report.note("an empty file")
            return
        dialect = _find_dialect(text, sample, path)
        quotes = "quoted cells" if dialect.quoted else "literal quotes"
        report.note(f"table with {DELIMITERS[dialect.delimiter]} and {quotes}", text.encoding)
        yield from read_rows(dialect.rows(_lines(text), report.name), request, report)


def _lines(text: Text) -> Iterator[str]:
    text.rewind()
    for number, line in enumerate(text.lines(), 1):
        if len(line) >= MAX_COLUMNS and _fewest_delimiters(line) >= MAX_COLUMNS:
            raise too_wide(text.name, number)  # before any dialect is tried on it
        yield "\n" if number == 1 and EXCEL_HINT.fullmatch(line) else line


def _fewest_delimiters(line: str) -> int:
    unquoted = "".join(line.split('"')[::2])
    return min(filter(None, map(unquoted.count, DELIMITERS)), default=0)


def _find_dialect(text: Text, sample: list[str], path: Path) -> Dialect:
    """Sniffers are misled by sentences. The right delimiter is the one that gives steady columns."""
    joined = "".join(sample)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    named_table = bool({".csv", ".tsv"} & suffixes)
    dialects = [Dialect("\t", quoted=_saved_with_quotes(_lines(text)))] if "\t" in joined else []
    if dialects and ".tsv" in suffixes and _steadiness(dialects[0], sample) >= 0.5:
        return dialects[0]
    for dialect in (Dialect(mark, quoted=True) for mark in DELIMITERS if mark != "\t" and mark in joined):
        # Under another name this may be prose, where a space follows every comma.
        prose = joined.count(dialect.delimiter) == joined.count(dialect.delimiter + " ")
        if named_table or (not prose and _steadiness(dialect, sample) > 0.9):
            dialects.append(dialect)
    best = max(dialects, key=lambda dialect: _steadiness(dialect, sample), default=None)
    if best is None or _steadiness(best, sample) < 0.5:
        raise InputError(
            f"{path} has no two columns separated by tabs, commas or semicolons; "
            "for aligned files such as train.en and train.fr, give their common prefix, train."
        )
    return best


def _steadiness(dialect: Dialect, sample: list[str]) -> float:
    """The share of rows that have the usual number of cells. Title rows count for little."""
    rows = [line.split(dialect.delimiter) for line in sample]
    if dialect.quoted:
        with suppress(csv.Error):  # not strict: a broken row is reported later, with its line
            rows = list(csv.reader(sample, delimiter=dialect.delimiter, skipinitialspace=True))
    body = list(dropwhile(lambda cells: len(cells) < 2, rows))
    width = usual_width(body)
    return sum(len(cells) == width for cells in body) / (len(body) + (len(rows) - len(body)) / 3)


def _saved_with_quotes(lines: Iterable[str]) -> bool:
    """Whether a TSV's quotes are a spreadsheet's, or its sentences' own. The whole file has a say."""
    parsed, raw = tee(lines)
    reader = csv.reader(parsed, delimiter="\t", strict=True)
    quoted = bare = line = 0
    escapes, follows_commas = False, True
    try:
        for cells in reader:
            row_lines = list(islice(raw, reader.line_num - line))
            line, row, position = reader.line_num, "".join(row_lines), 0
            if len(row_lines) > 1 and all(piece.count("\t") == len(cells) - 1 > 0 for piece in row_lines):
                return False  # whole pairs, inside a quotation that runs over several of them
            for cell in cells:
                if in_quotes := row.startswith('"', position):
                    quoted += 1
                    escapes = escapes or bool(re.search(r'["\t\r\n]', cell))
                    position += 2 + cell.count('"')
                elif '"' in cell:
                    return False  # a spreadsheet would have quoted this cell
                else:
                    bare += any(map(str.isalpha, cell))
                follows_commas = follows_commas and in_quotes == ("," in cell)
                position += len(cell) + 1
    except csv.Error:
        return False
    # Spreadsheets quote the cells that need it, or all text, or (Excel) also every cell with a comma.
    return escapes or quoted > bare or (quoted > 0 and follows_commas)

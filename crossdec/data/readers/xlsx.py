"""Excel workbooks."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from crossdec.data.readers.report import Report, listed
from crossdec.data.readers.request import Pair, Request
from crossdec.data.readers.table import SAMPLE_ROWS, find_header, read_rows
from crossdec.errors import InputError

# A workbook is held in memory, each sheet as a full grid from A1 to its furthest cell.
MAX_UNPACKED = 1_000_000_000  # bytes
MAX_CELLS = 30_000_000
FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]{0,200}?\br=["\']([A-Z]{1,3})(\d{1,10})[^<>]{0,200}(?<!/)>')

Sheet = list[list[str]]


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    report.note("xlsx")
    try:
        _check_size(path)
        sheets = _sheets(path, report)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as xlsx ({error}); save it again, with no password."
        ) from None
    chosen = [name for name, rows in sheets.items() if _has_header(rows, request)]
    if not chosen:
        chosen = [name for name, rows in sheets.items() if len(rows[0]) > 1] or list(sheets)[:1]
        if len(chosen) > 1 and not request.source_column:
            raise InputError(
                f"{path} has the sheets {listed(chosen)} and no header to choose by; add headers, "
                "or read them all with `source_column` and `target_column`."
            )
    for name, rows in sheets.items():
        if name in chosen:
            report.note(f"sheet {name!r}")
            yield from read_rows(enumerate(rows, 1), request, report)
        else:
            report.note(f"sheet {name!r} left out")


def _sheets(path: Path, report: Report) -> dict[str, Sheet]:
    sheets = {}
    with CalamineWorkbook.from_path(path) as workbook:
        for sheet in workbook.sheets_metadata:
            if sheet.visible != SheetVisibleEnum.Visible:
                report.skipped["hidden sheets"] += 1
            elif sheet.typ == SheetTypeEnum.WorkSheet:
                rows = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                sheets[sheet.name] = [[_as_shown(cell) for cell in row] for row in rows]
    return {name: rows for name, rows in sheets.items() if rows}


def _has_header(rows: Sheet, request: Request) -> bool:
    return find_header(list(islice(filter(any, rows), SAMPLE_ROWS)), request) is not None


def _as_shown(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel's own precision, and 7 rather than 7.0
    if isinstance(cell, datetime.date):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def _check_size(path: Path) -> None:
    """One stray cell in the far corner would make calamine allocate billions, and abort the process."""
    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > MAX_UNPACKED:
            raise InputError(f"{path} unpacks to over {MAX_UNPACKED:,} bytes; save it as CSV.")
        cells = 0
        for part in parts:
            height, width, tail = 0, 0, b""
            with archive.open(part) as xml:
                while chunk := xml.read(2**20):
                    if found := FILLED_CELL.findall(tail + chunk):
                        height = max(height, *(int(row) for _, row in found))
                        width = max(width, *map(_column_number, {letters for letters, _ in found}))
                    tail = chunk[-512:]
            cells += height * width
        if cells > MAX_CELLS:
            raise InputError(f"{path} spans over {MAX_CELLS:,} cells; delete stray cells, or save it as CSV.")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))

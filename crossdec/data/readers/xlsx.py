"""Reading Excel workbooks, with each cell as the spreadsheet shows it."""

import datetime
import re
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from zipfile import ZipFile

from lxml import etree
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from crossdec.data.readers import Pair, Reading, library_errors, listed
from crossdec.data.readers.tables import SAMPLE_ROWS, find_header, read_table
from crossdec.errors import InputError

# A workbook is held in memory, each sheet as a full grid from A1 to its furthest cell.
MAX_UNPACKED = 1_000_000_000  # bytes
MAX_CELLS = 30_000_000
FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]{0,200}?\br=["\']([A-Z]{1,3})(\d{1,10})[^<>]{0,200}(?<!/)>')

# The number formats that are read. What any other shows depends on the viewer's regional settings.
BUILT_IN_FORMATS = {0: "general", 1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%", 49: "@"}
PLAIN_NUMBER = re.compile(r"(0+)(\.0+)?( ?%)?")
ISO_DATES = {"yyyy-mm-dd": "%Y-%m-%d", "yyyy-mm-dd hh:mm:ss": "%Y-%m-%d %H:%M:%S"}

Sheet = list[list[str]]


class RawValue(str):
    """The value of a cell whose number format is not read. It is an error only in a chosen column."""

    place = ""

    def strip(self, chars: str | None = None) -> "RawValue":
        return self  # the table strips each cell, and `str.strip` would lose the class


def read_xlsx(reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of every visible sheet that has a header, or else of the only one with two columns."""
    path = reading.name
    reading.note("xlsx")
    with library_errors(path, "save it again as xlsx, with no password"), ZipFile(reading.path) as archive:
        _check_size(archive, path)
        sheets = _sheets(archive, reading)
    chosen = [name for name, rows in sheets.items() if _has_header(rows, reading)]
    if not chosen:
        chosen = [name for name, rows in sheets.items() if len(rows[0]) > 1] or list(sheets)[:1]
        if len(chosen) > 1 and not reading.columns[0]:
            raise InputError(
                f"{path} has the sheets {listed(chosen)} and no header to choose by; add headers, "
                "or read them all with `source_column` and `target_column`."
            )
    for name, rows in sheets.items():
        if name not in chosen:
            reading.note(f"sheet {name!r} left out")
            continue
        reading.note(f"sheet {name!r}")
        for pair in read_table(enumerate(rows, 1), reading):
            if cell := next((cell for cell in pair if isinstance(cell, RawValue)), None):
                raise InputError(
                    f"{path}, sheet {name!r}, {cell.place}: the text that its format makes of {cell} "
                    "is not stored in the file; type it as text, or save the sheet as CSV."
                )
            yield pair


def _sheets(archive: ZipFile, reading: Reading) -> dict[str, Sheet]:
    sheets = {}
    with CalamineWorkbook.from_path(reading.path) as workbook:
        for sheet in workbook.sheets_metadata:
            if sheet.visible != SheetVisibleEnum.Visible:
                reading.skipped["hidden sheets"] += 1
            elif sheet.typ == SheetTypeEnum.WorkSheet:
                grid = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                rows = grid.to_python(skip_empty_area=False)
                formats = _number_formats(archive, sheet.name)
                sheets[sheet.name] = [
                    [_as_shown(cell, formats.get((i, j), "general"), i, j) for j, cell in enumerate(row, 1)]
                    for i, row in enumerate(rows, 1)
                ]
    return {name: rows for name, rows in sheets.items() if rows}


def _has_header(rows: Sheet, reading: Reading) -> bool:
    sample = islice((row for row in enumerate(rows, 1) if any(row[1])), SAMPLE_ROWS)
    return find_header(list(sample), reading) is not None


def _as_shown(cell: object, code: str, row: int, column: int) -> str:
    """Return the text of a cell with the number format `code`."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime.date) and code in ISO_DATES:
        return cell.strftime(ISO_DATES[code])
    if isinstance(cell, int | float):
        cell = f"{cell:.15g}"  # Excel's own precision, and 7 rather than 7.0
        if code in ("general", "@"):
            return cell
        code = re.sub("_.", "", code)  # padding
        if abs(float(cell)) < 999 and "%" not in code:  # too small for a thousands separator
            code = code.removeprefix("#,##")
        if plain := PLAIN_NUMBER.fullmatch(code):
            digits, decimals, percent = plain.groups("")
            value = Decimal(cell) * (100 if percent else 1)
            with localcontext(rounding=ROUND_HALF_UP):
                shown = f"{abs(value):0{len(digits + decimals)}.{len(decimals[1:])}f}"
            return ("-" if value < 0 < Decimal(shown) else "") + shown + percent
    raw = RawValue(cell)
    raw.place = f"row {row}, column {column}"
    return raw


def _number_formats(archive: ZipFile, sheet: str) -> dict[tuple[int, int], str]:
    """Return each styled number's format by its row and column, from 1. calamine does not report it."""

    def elements(part: str, path: str) -> list[etree._Element]:
        content = archive.read(f"xl/{part}") if f"xl/{part}" in archive.namelist() else b"<absent/>"
        return etree.fromstring(content, etree.XMLParser(resolve_entities=False)).findall(path)

    codes = BUILT_IN_FORMATS | {
        int(custom.get("numFmtId")): custom.get("formatCode", "").lower().replace("\\", "").removesuffix(";@")
        for custom in elements("styles.xml", "{*}numFmts/*")
    }
    styles = [codes.get(int(one.get("numFmtId", 0)), "") for one in elements("styles.xml", "{*}cellXfs/*")]
    if set(styles) <= {"general", "@"}:
        return {}
    entry = {entry.get("name"): entry for entry in elements("workbook.xml", "{*}sheets/*")}[sheet]
    parts = {link.get("Id"): link.get("Target") for link in elements("_rels/workbook.xml.rels", "*")}
    part = parts[entry.xpath("string(@*[local-name()='id'])")]
    formats, row = {}, 0
    with archive.open(part[1:] if part.startswith("/") else f"xl/{part}") as xml:
        for _, cells in etree.iterparse(xml, tag="{*}row", resolve_entities=False):
            row, column = int(cells.get("r", row + 1)), 0
            for cell in cells:
                column = _column_number(cell.get("r", "").rstrip("0123456789").encode()) or column + 1
                if cell.get("t", "n") in ("n", "d") and len(cell):
                    formats[row, column] = styles[int(cell.get("s", 0))]
            cells.clear()
    return formats


def _check_size(archive: ZipFile, path: str) -> None:
    """Refuse a workbook that is too large. For a cell in the far corner calamine would abort the process."""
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

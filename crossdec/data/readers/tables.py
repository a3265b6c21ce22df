"""Reading TSV and CSV, and taking pairs from the rows of a table in any format."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, dropwhile, islice, pairwise, tee
from statistics import mode

from crossdec.data.readers import Pair, Reading, columns, errors_at, listed
from crossdec.errors import InputError
from crossdec.system.text_files import MAX_SEGMENT, TextStream
from crossdec.text.languages import find_language

Row = tuple[int, list[str]]  # its line, and its cells

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
FEWEST_PAIRS_ABOVE = 3  # below so many pairs, a row of language names is a pair too
MAX_COLUMNS = 16_384  # as in Excel
# In a tie the first wins, so they are ordered by how rare they are in sentences.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
EXCEL_HINT = re.compile(r"sep=.\r?\n?")


def read_table(rows: Iterable[Row], reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of a table that may have a title, a header, empty rows and more than two columns."""
    filled = _rows_with_text(rows, reading)
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        return
    header = find_header(sample, reading)
    with errors_at(reading.name):
        if header is not None:
            names = sample[header][1]
            width, titles, start = len(names), header, header + 1
            sides = columns.by_header(names, reading)
        else:
            names, width = [], _usual_width(len(cells) for _, cells in sample)
            titles = start = _count_titles(sample)
            sides = columns.by_content([cells for _, cells in sample[start:]], width, reading)
    reading.skipped["title rows"] += titles
    body: Iterable[Row] = chain(sample[start:], filled)
    if not all(map(str.isdecimal, reading.columns)):
        body = _refuse_wider(width, body, reading.name)
    yield from pairs_in_columns((cells for _, cells in body), names, sides, reading)


def pairs_in_columns(
    rows: Iterable[Sequence[str]], names: Sequence[str], sides: tuple[int, int], reading: Reading
) -> Iterator[Pair]:
    """Yield the two chosen cells of each row. A row that stops short has an empty side."""
    source, target = sides
    labels = [listed([names[side]]) if names else side + 1 for side in sides]
    reading.note(("columns {} and {}" if names else "no header, columns {} and {}").format(*labels))
    by_role = names and not reading.columns[0] and columns.role(names[source])
    declared = columns.language_columns(names) if by_role else None
    width = max(len(names), source + 1, target + 1)
    for cells in rows:
        if len(cells) < width:
            cells = [*cells, *[""] * (width - len(cells))]
        if declared:
            languages = cells[declared[0]].strip(), cells[declared[1]].strip()
            yield from reading.oriented((cells[source], cells[target]), languages)
        else:
            yield cells[source], cells[target]


def find_header(sample: Sequence[Row], reading: Reading) -> int | None:
    """Return the place of the row that names the columns, if one does and only titles stand above it."""
    rows = [cells for _, cells in sample]
    if named := [flag for flag in reading.columns if flag and not flag.isdecimal()]:
        places = range(min(len(rows), MAX_TITLE_ROWS + 1))
        return next((i for i in places if all(columns.by_name(rows[i], name) for name in named)), None)
    first = next((cells for cells in rows if sum(map(bool, cells)) > 1), None)
    for i, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # A cell that repeats in its column is data, like `en` in a column of languages.
        near = {entry for row in (*rows[:i][-1:], *rows[i + 1 : i + 2]) for entry in enumerate(row)}
        names = [cell for column, cell in enumerate(cells) if cell and (column, cell) not in near]
        if not columns.is_header(names, reading, first=cells is first):
            continue
        # `English`, `Français` may be a pair from a menu, unlike `English`, `French` or `en`, `fr`.
        may_be_pair = columns.are_autonyms(names)
        pairs_above = sum(_is_like_a_pair(row, cells, strictly=not may_be_pair) for row in rows[:i])
        gaps = [j for j, (row, below) in enumerate(pairwise(sample[: i + 2]), 1) if _has_gap(row, below)]
        if pairs_above <= (0 if may_be_pair else 1) or gaps[-1:] == [i]:
            return i
        is_reversed = reading.languages and find_language(reading.languages[1], names[:1])
        if pairs_above < FEWEST_PAIRS_ABOVE or not may_be_pair or is_reversed:
            raise InputError(
                f"{reading.name}, line {sample[i][0]}: {listed(names)} may be a header under titles "
                "or a pair under pairs; put an empty row between the titles and the header, "
                "or a header above the pairs."
            )
    return None


def _is_like_a_pair(cells: list[str], header: list[str], *, strictly: bool) -> bool:
    """Whether a row holds two texts. `strictly`, it also fills the header and is no label like `Author:`."""
    texts = [cell for cell, name in zip(cells, header, strict=False) if name and any(map(str.isalpha, cell))]
    wide = sum(map(bool, cells)) >= sum(map(bool, header))
    if len(texts) < 2:
        return False
    return not strictly or (wide and (texts[-1].endswith(":") or not texts[0].endswith(":")))


def _has_gap(row: Row, below: Row) -> bool:
    """Whether an empty row lies between the two."""
    return below[0] > row[0] + 1 + "".join(row[1]).count("\n")


def _count_titles(rows: Sequence[Row]) -> int:
    """Count the titles of a table with no header: lone cells with no delimiter, or above an empty row."""
    count = 0
    for i, (row, below) in enumerate(pairwise(rows[: MAX_TITLE_ROWS + 1]), 1):
        if sum(map(bool, row[1])) > 1:
            break
        if len(row[1]) == 1 or _has_gap(row, below):
            count = i
    return count


def _usual_width(widths: Iterable[int]) -> int:
    """Return the commonest width over 1. A tie goes to the narrower, so that a stray delimiter shows."""
    return mode(sorted(width for width in widths if width > 1) or [1])


def _rows_with_text(rows: Iterable[Row], reading: Reading) -> Iterator[Row]:
    """Yield the rows that hold any text, with their cells trimmed."""
    for line, cells in rows:
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{reading.name}, line {line}: over {MAX_COLUMNS:,} cells; keep only the text.")
        if any(map(str.strip, cells)):
            yield line, [cell.strip(" ") for cell in cells]  # padding, which a table does not show
        else:
            reading.skipped["empty rows"] += 1


def _refuse_wider(width: int, rows: Iterable[Row], name: str) -> Iterator[Row]:
    """Refuse a row with more cells than the table, since a delimiter in its text would cut that text."""
    for line, cells in rows:
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells in a table of {width} columns; mend the line, "
                "or number the columns to keep with `source_column` and `target_column`."
            )
        yield line, cells


def read_delimited(reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of a TSV or CSV file, whose delimiter and quoting are found from its content."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SEGMENT))
    with reading.open() as text:
        sample = list(islice(filter(str.strip, _lines(text)), SAMPLE_ROWS))
        if not sample:
            reading.note("an empty file")
            return
        delimiter, quoted = _find_dialect(text, sample, reading.path.suffixes)
        quotes = "quoted cells" if quoted else "literal quotes"
        reading.note(f"table with {DELIMITERS[delimiter]} and {quotes}", text.encoding)
        yield from read_table(_split(_lines(text), delimiter, quoted, reading.name), reading)


def _split(lines: Iterable[str], delimiter: str, quoted: bool, name: str) -> Iterator[Row]:
    if not quoted:
        yield from enumerate((line.rstrip("\r\n").split(delimiter) for line in lines), 1)
        return
    spaced = delimiter != "\t"  # typed as `a, "b"`
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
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


def _lines(text: TextStream) -> Iterator[str]:
    """Yield the lines from the start, with Excel's `sep=;` as an empty one."""
    text.rewind()
    for number, line in enumerate(text.lines(), 1):
        yield "\n" if number == 1 and EXCEL_HINT.fullmatch(line) else line


def _find_dialect(text: TextStream, sample: list[str], endings: list[str]) -> tuple[str, bool]:
    """Return the delimiter that gives the steadiest columns, and whether cells are quoted.

    Sentences mislead `csv.Sniffer`, which counts characters.
    """
    joined = "".join(sample)
    suffixes = {suffix.lower() for suffix in endings}
    dialects = {}
    for delimiter in (mark for mark in DELIMITERS if mark in joined):
        quoted = delimiter != "\t" or _saved_with_quotes(_lines(text))
        steadiness = _steadiness(sample, delimiter, quoted)
        if delimiter == "\t" and ".tsv" in suffixes and steadiness >= 0.5:
            return delimiter, quoted
        # A file that is not named as a table may be prose, where a space follows every comma.
        is_prose = steadiness <= 0.9 or joined.count(delimiter) == joined.count(delimiter + " ")
        if steadiness >= 0.5 and (delimiter == "\t" or suffixes & {".csv", ".tsv"} or not is_prose):
            dialects[delimiter, quoted] = steadiness
    if not dialects:
        raise InputError(
            f"{text.name} has no two columns separated by tabs, commas or semicolons; "
            "for aligned files such as train.en and train.fr, give their common prefix, train."
        )
    return max(dialects, key=dialects.__getitem__)


def _steadiness(sample: list[str], delimiter: str, quoted: bool) -> float:
    """Return the share of rows that have the usual number of cells. Title rows count for little."""
    widths = [line.count(delimiter) + 1 for line in sample]
    if quoted:
        with suppress(csv.Error):  # not strict: a broken row is reported later, with its line
            widths = list(map(len, csv.reader(sample, delimiter=delimiter, skipinitialspace=True)))
    body = list(dropwhile(lambda width: width < 2, widths))
    return body.count(_usual_width(body)) / (len(body) + (len(widths) - len(body)) / 3)


def _saved_with_quotes(lines: Iterable[str]) -> bool:
    """Whether a spreadsheet added a TSV's quotes, or else they are text. It may read the whole file."""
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

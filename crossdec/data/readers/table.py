"""Pairs from rows of cells, whichever format held them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from crossdec.data.readers import columns
from crossdec.data.readers.report import OTHER_LANGUAGES, Report, listed
from crossdec.data.readers.request import Pair, Request

Row = tuple[int, list[str]]  # its line, and its cells
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10


def read_rows(rows: Iterable[Row], request: Request, report: Report) -> Iterator[Pair]:
    """Read a table that may have a title, a header, empty rows and more than two columns."""
    filled = _without_empty(rows, report)
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        return
    header = find_header([cells for _, cells in sample], request)
    try:
        if header is not None:
            names = sample[header][1]
            width, title, start = len(names), header, header + 1
            sides = columns.by_header(names, request)
        else:
            names, width = [], usual_width(cells for _, cells in sample)
            title = start = next((i for i, (_, cells) in enumerate(sample) if len(cells) > 1), 0)
            sides = columns.by_content([cells for _, cells in sample[start:]], width, request)
    except ValueError as error:
        raise ValueError(f"{report.name}: {error}") from None
    report.skipped["title rows"] += title
    body: Iterable[Row] = chain(sample[start:], filled)
    if not all(flag and flag.isdecimal() for flag in (request.source_column, request.target_column)):
        body = _within(width, body, report.name)
    yield from select((cells for _, cells in body), names, sides, request, report)


def select(
    rows: Iterable[Sequence[str]],
    names: Sequence[str],
    sides: tuple[int, int],
    request: Request,
    report: Report,
) -> Iterator[Pair]:
    """The two chosen cells of each row; a row that stops short has an empty side."""
    source, target = sides
    report.note(
        f"columns {listed([names[source]])} and {listed([names[target]])}"
        if names
        else f"no header, columns {source + 1} and {target + 1}"
    )
    by_role = names and not request.source_column and columns.role(names[source])
    declared = columns.language_columns(names) if by_role else None
    width = max(len(names), source + 1, target + 1)
    for cells in rows:
        if len(cells) < width:
            cells = [*cells, *[""] * (width - len(cells))]
        pair: Pair | None = cells[source], cells[target]
        if pair and declared:
            languages = cells[declared[0]].strip(), cells[declared[1]].strip()
            report.saw_languages(languages)
            pair = request.orient(pair, languages)
        if pair:
            yield pair
        else:
            report.skipped[OTHER_LANGUAGES] += 1


def find_header(rows: Sequence[list[str]], request: Request) -> int | None:
    top = rows[: MAX_TITLE_ROWS + 1]
    first = next((cells for cells in top if sum(bool(cell.strip()) for cell in cells) > 1), None)
    return next((i for i, row in enumerate(top) if columns.is_header(row, request, first=row is first)), None)


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    """The commonest number of cells, titles aside. A tie goes to the fewer, so a stray delimiter shows."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(sorted(widths), key=widths.__getitem__, default=1)


def _without_empty(rows: Iterable[Row], report: Report) -> Iterator[Row]:
    for line, cells in rows:
        if any(map(str.strip, cells)):
            yield line, cells
        else:
            report.skipped["empty rows"] += 1


def _within(width: int, rows: Iterable[Row], name: str) -> Iterator[Row]:
    """A row with more cells than the table has a delimiter in its text, and reading it would cut that."""
    for line, cells in rows:
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise ValueError(
                f"{name}, line {line}: {len(cells)} cells in a table of {width} columns; mend the line, "
                "or number the columns to keep with --source-column and --target-column."
            )
        yield line, cells

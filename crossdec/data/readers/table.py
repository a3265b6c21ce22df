"""Pairs from rows of cells, whichever format held them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from crossdec.data.readers import columns
from crossdec.data.readers.report import OTHER_LANGUAGES, Report, listed
from crossdec.data.readers.request import Pair, Request
from crossdec.errors import InputError
from crossdec.text.languages import find_language

Row = tuple[int, list[str]]  # its line, and its cells
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
FEWEST_PAIRS_ABOVE = 3  # below so many pairs, a row of language names is a pair too
MAX_COLUMNS = 16_384  # as in Excel


def read_rows(rows: Iterable[Row], request: Request, report: Report) -> Iterator[Pair]:
    """Read a table that may have a title, a header, empty rows and more than two columns."""
    filled = _filled(rows, report)
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        return
    header = find_header(sample, request, report.name)
    try:
        if header is not None:
            names = sample[header][1]
            width, title, start = len(names), header, header + 1
            sides = columns.by_header(names, request)
        else:
            names, width = [], usual_width(cells for _, cells in sample)
            title = start = _count_titles(sample)
            sides = columns.by_content([cells for _, cells in sample[start:]], width, request)
    except ValueError as error:
        error.args = (f"{report.name}: {error}",)
        raise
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


def find_header(sample: Sequence[Row], request: Request, name: str) -> int | None:
    """The place of the row that names the columns, if one does and only titles stand above it."""
    rows = [cells for _, cells in sample]
    first = next((cells for cells in rows if sum(map(bool, cells)) > 1), None)
    for i, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # A cell that repeats in its column is data, like `en` in a column of languages.
        near = {entry for row in (*rows[:i][-1:], *rows[i + 1 : i + 2]) for entry in enumerate(row)}
        names = [cell for column, cell in enumerate(cells) if cell and (column, cell) not in near]
        if not columns.is_header(names, request, first=cells is first):
            continue
        # `English`, `Français` may well be a pair. `English`, `French` or `en`, `fr` hardly is.
        may_be_pair = columns.are_own_names(names)
        pairs_above = sum(_is_like_a_pair(row, cells, strictly=not may_be_pair) for row in rows[:i])
        gaps = [j for j, (row, below) in enumerate(pairwise(sample[: i + 2]), 1) if _has_gap(row, below)]
        if not pairs_above or gaps[-1:] == [i] or columns.named_columns(request):
            return i
        if pairs_above == 1 and not may_be_pair:
            return i
        is_reversed = request.target_lang and find_language(request.target_lang, names[:1])
        if pairs_above < FEWEST_PAIRS_ABOVE or not may_be_pair or is_reversed:
            raise InputError(
                f"{name}, line {sample[i][0]}: {listed(names)} may be a header under titles or a pair under "
                "pairs; put an empty row between the titles and the header, or a header above the pairs."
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
    """With no header, a lone cell is a title if it has no delimiter, or an empty row sets it apart."""
    count = 0
    for i, (row, below) in enumerate(pairwise(rows[: MAX_TITLE_ROWS + 1]), 1):
        if sum(map(bool, row[1])) > 1:
            break
        if len(row[1]) == 1 or _has_gap(row, below):
            count = i
    return count


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    """The commonest number of cells, titles aside. A tie goes to the fewer, so a stray delimiter shows."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(sorted(widths), key=widths.__getitem__, default=1)


def too_wide(name: str, line: int) -> InputError:
    return InputError(f"{name}, line {line}: over {MAX_COLUMNS:,} cells; keep only the text.")


def _filled(rows: Iterable[Row], report: Report) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) > MAX_COLUMNS:
            raise too_wide(report.name, line)
        if any(map(str.strip, cells)):
            yield line, [cell.strip(" ") for cell in cells]  # padding, which a table does not show
        else:
            report.skipped["empty rows"] += 1


def _within(width: int, rows: Iterable[Row], name: str) -> Iterator[Row]:
    """A row with more cells than the table has a delimiter in its text, and reading it would cut that."""
    for line, cells in rows:
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells in a table of {width} columns; mend the line, "
                "or number the columns to keep with `source_column` and `target_column`."
            )
        yield line, cells

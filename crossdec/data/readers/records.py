"""Reading records with named fields: JSON, JSON Lines, Parquet, and datasets on disk or on the Hub."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossdec.data.readers import Pair, Reading, columns, errors_at, library_errors, listed
from crossdec.data.readers.tables import MAX_COLUMNS, SAMPLE_ROWS, pairs_in_columns, read_table
from crossdec.errors import InputError
from crossdec.formats import json as json_format
from crossdec.system.text_files import MAX_SEGMENT, TextStream, open_text

if TYPE_CHECKING:
    import pyarrow as pa

Record = tuple[str, Any]  # where it is ("a.jsonl, line 3"), and its content

MAX_FIELD_DEPTH = 4
MAX_DOCUMENT = 250_000_000  # characters; a JSON document is held in memory
HUB_DATASET = re.compile(r"hf:(?P<name>[^:@]*/[^:@]+)(:(?P<config>[^@]+))?(@(?P<split>.+))?")


def read_json_pairs(reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of a JSON or JSON Lines file. The content tells which, since both are called .json."""
    with reading.open() as text:
        if _is_json_lines(text):
            reading.note("JSON Lines", text.encoding)
            records: Iterator[Record] = (
                (f"{text.name}, line {number}", json_format.parse(line, text.name, number))
                for number, line in enumerate(text.bare_lines(), 1)
                if line.strip()
            )
        else:
            reading.note("JSON", text.encoding)
            records = _numbered(_unwrap(_parse_whole(text), text.name), f"{text.name}, record")
        first = list(islice(records, 1))
        if first and isinstance(first[0][1], list):
            rows = (_cells(row, place) for place, row in chain(first, records))
            yield from read_table(enumerate(rows, 1), reading)
        else:
            yield from _read_records(chain(first, records), reading)


def read_parquet(reading: Reading) -> Iterator[Pair]:
    import pyarrow.parquet as pq

    reading.note("Parquet")
    with (
        library_errors(reading.name, "fetch the file again, or save it as Parquet"),
        # Without a buffer size, or with pre-buffering, a whole row group is read at once.
        pq.ParquetFile(reading.path, buffer_size=2**20, pre_buffer=False) as file,
    ):
        yield from _read_batches(file.iter_batches(batch_size=1000), reading)


def read_dataset(reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of a `save_to_disk` folder, or of a dataset on the Hub."""
    import datasets

    hub = HUB_DATASET.fullmatch(reading.name)
    if reading.name.startswith("hf:") and not hub:
        raise InputError(f"{reading.name} is not a dataset's name; write hf:owner/name[:config][@split].")
    reading.note("Hub dataset" if hub else "saved dataset")
    form = "hf:owner/name[:config]@SPLIT" if hub else f"{reading.name}/SPLIT"
    with library_errors(reading.name, f"check it against {form}"):
        if hub:  # streamed, to fetch only the split that is asked for and cache nothing
            dataset, split = datasets.load_dataset(hub["name"], hub["config"], streaming=True), hub["split"]
        else:
            dataset, split = datasets.load_from_disk(reading.path), None
        if isinstance(dataset, dict):
            split = split or (next(iter(dataset)) if len(dataset) == 1 else "train")
            if split not in dataset:
                raise LookupError(f"it has no split {split!r}, only {listed(map(str, dataset))}")
            reading.note(f"split {split}")
            dataset = dataset[split]
        # As Arrow, so that no image or sound beside the text is decoded.
        yield from _read_batches(dataset.with_format("arrow").iter(1000), reading)


def holds_pairs(path: Path, encoding: str | None) -> bool:
    """Whether a file is a corpus by itself, and not one language's catalogue."""
    with open_text(path, encoding=encoding) as text:
        if _is_json_lines(text):
            return True
        document = _parse_whole(text)
    try:
        records = _unwrap(document, text.name)
    except InputError:
        return False
    if not isinstance(document, dict) or (records and isinstance(records[0], list)):
        return True
    names = list(_fields(records[0], text.name)) if len(records) > 1 else []
    return columns.is_header(names, Reading(text.name), first=True)


def _read_batches(batches: Iterable["pa.RecordBatch"], reading: Reading) -> Iterator[Pair]:
    rows = (row for batch in batches for row in batch.to_pylist())
    return _read_records(_numbered(rows, f"{reading.name}, row"), reading)


def _numbered(records: Iterable[Any], place: str) -> Iterator[Record]:
    return ((f"{place} {number}", record) for number, record in enumerate(records, 1))


def _read_records(records: Iterable[Record], reading: Reading) -> Iterator[Pair]:
    """Read records as a table whose header is the names of their fields."""
    flat = ((place, _fields(record, place)) for place, record in records)
    sample = list(islice(flat, SAMPLE_ROWS))
    names = list(dict.fromkeys(name for _, record in sample for name in record))
    if not names:
        return
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{reading.name} has over {MAX_COLUMNS:,} fields; give each pair its own record.")
    with errors_at(reading.name):
        sides = columns.by_header(names, reading)
    used = {*sides, *(columns.language_columns(names) or ())}  # other fields may hold anything
    rows = (
        [_as_text(record.get(name), place) if i in used else "" for i, name in enumerate(names)]
        for place, record in chain(sample, flat)
    )
    yield from pairs_in_columns(rows, names, sides, reading)


def _fields(record: object, place: str, prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Return a record's fields by flat names: `{"translation": {"en": ...}}` has `translation.en`."""
    if not isinstance(record, dict):
        raise InputError(f'{place}: not a record; write each pair like {{"en": "Yes", "fr": "Oui"}}.')
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < MAX_FIELD_DEPTH:
            fields |= _fields(value, place, f"{prefix}{key}.", depth + 1)
        else:
            fields[prefix + key] = value
    return fields


def _cells(row: object, place: str) -> list[str]:
    if not isinstance(row, list):
        raise InputError(f"{place}: not a list like the rows before it; write every pair the same way.")
    return [_as_text(cell, place) for cell in row]


def _as_text(value: object, place: str) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value).lower()  # `true`, as JSON spells it
    if not isinstance(value, str):
        raise InputError(f"{place}: a {type(value).__name__} stands where text should; {columns.REMEDY}.")
    if json_format.SURROGATE.search(value):
        raise InputError(f"{place}: the text holds half of a surrogate pair; mend its \\u escape.")
    return value


def _is_json_lines(text: TextStream) -> bool:
    """Whether the first line is a whole value, and more follows."""
    head = text.head(MAX_SEGMENT + 2**16).strip()  # the longest line, and the start of the next
    try:
        _, end = json_format.DECODER.raw_decode(head)
    except (ValueError, RecursionError):
        return not head
    return end < len(head) and "\n" not in head[:end]


def _parse_whole(text: TextStream) -> Any:
    if len(content := text.head(MAX_DOCUMENT + 1)) > MAX_DOCUMENT:
        raise InputError(f"{text.name} is over {MAX_DOCUMENT:,} characters; save it as JSON Lines.")
    return json_format.parse(content, text.name)


def _unwrap(document: Any, name: str) -> list[Any]:
    """Return the records of a list, of a wrapper such as `{"data": [...]}`, or of one list a column."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [key for key, value in lists.items() if isinstance(value[0], dict | list)]
    if len(tables) > 1:
        raise InputError(f"{name} holds several lists ({', '.join(tables[:20])}); save each in its own file.")
    if tables:
        header = [lists["columns"]] if "columns" in lists and tables != ["columns"] else []  # pandas' "split"
        return header + lists[tables[0]]
    if len(lists) > 1:
        if len({len(column) for column in lists.values()}) > 1:
            raise InputError(f"{name} has columns of different lengths; give each one entry for every pair.")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(document) > 1 and all(isinstance(value, dict) for value in document.values()):
        keys = dict.fromkeys(key for value in document.values() for key in value)
        if all(key.isdecimal() for key in keys):  # pandas' default: each column by row number
            return [{column: cells.get(key) for column, cells in document.items()} for key in keys]
        if len(keys) <= max(map(len, document.values())):  # records by their identifiers
            return list(document.values())
    return [document]

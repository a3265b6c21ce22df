"""JSON and JSON Lines, told apart by content, since either may be called `.json`."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from crossdec.data.readers import columns
from crossdec.data.readers.records import Record, as_text, fields, read_records
from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Pair, Request
from crossdec.data.readers.table import read_rows
from crossdec.errors import InputError
from crossdec.formats import json_parser
from crossdec.system.text_files import MAX_SEGMENT, Text, open_text

MAX_DOCUMENT = 250_000_000  # characters; a document is held in memory


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    with open_text(path, encoding=request.encoding) as text:
        by_line = _is_json_lines(text)
        text.rewind()
        report.note("JSON Lines" if by_line else "JSON", text.encoding)
        records = _lines(text) if by_line else _document(text)
        first = list(islice(records, 1))
        records = chain(first, records)
        if first and isinstance(first[0][1], list):
            rows = (_cells(row, f"{text.name}, {place}") for place, row in records)
            yield from read_rows(enumerate(rows, 1), request, report)
        else:
            yield from read_records(records, request, report)


def holds_pairs(path: Path, encoding: str | None) -> bool:
    """Whether a file is a corpus by itself, and not one language's catalogue."""
    with open_text(path, encoding=encoding) as text:
        if _is_json_lines(text):
            return True
        text.rewind()
        document = _whole(text)
    try:
        records = _records(document, text.name)
    except InputError:
        return False
    if not isinstance(document, dict) or (records and isinstance(records[0], list)):
        return True
    names = list(fields(records[0], text.name)) if len(records) > 1 else []
    return columns.is_header(names, Request(), first=True)


def _is_json_lines(text: Text) -> bool:
    """Whether the first line is a whole value, and more follows."""
    head = "".join(islice(text.chunks(), MAX_SEGMENT // 2**16 + 2)).strip()
    try:
        _, end = json_parser.DECODER.raw_decode(head)
    except (ValueError, RecursionError):
        return not head
    return end < len(head) and "\n" not in head[:end]


def _lines(text: Text) -> Iterator[Record]:
    for number, line in enumerate(text.bare_lines(), 1):
        if line.strip():
            yield f"line {number}", json_parser.parse(line, text.name, number)


def _document(text: Text) -> Iterator[Record]:
    for number, record in enumerate(_records(_whole(text), text.name), 1):
        yield f"record {number}", record


def _whole(text: Text) -> Any:
    chunks, size = [], 0
    for chunk in text.chunks():
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_DOCUMENT:
            raise InputError(f"{text.name} is over {MAX_DOCUMENT:,} characters; save it as JSON Lines.")
    return json_parser.parse("".join(chunks), text.name)


def _records(document: Any, name: str) -> list[Any]:
    """The records of a list, of a wrapper such as `{"data": [...]}`, or of one list for each column."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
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


def _cells(row: object, where: str) -> list[str]:
    if not isinstance(row, list):
        raise InputError(f"{where}: not a list like the rows before it; write every pair the same way.")
    return [as_text(cell, where) for cell in row]

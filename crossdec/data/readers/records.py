"""Pairs from records with named fields, as JSON, Parquet and datasets hold them."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from crossdec.data.readers import columns
from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Pair, Request
from crossdec.data.readers.table import MAX_COLUMNS, SAMPLE_ROWS, select
from crossdec.errors import InputError
from crossdec.formats.json_parser import SURROGATE

Record = tuple[str, Any]  # where it is ("line 3"), and its fields
MAX_FIELD_DEPTH = 4


def read_records(records: Iterable[Record], request: Request, report: Report) -> Iterator[Pair]:
    flat = ((place, fields(record, f"{report.name}, {place}")) for place, record in records)
    sample = list(islice(flat, SAMPLE_ROWS))
    names = list(dict.fromkeys(name for _, record in sample for name in record))
    if not names:
        return
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{report.name} has over {MAX_COLUMNS:,} fields; give each pair its own record.")
    try:
        sides = columns.by_header(names, request)
    except ValueError as error:
        error.args = (f"{report.name}: {error}",)
        raise
    used = {*sides, *(columns.language_columns(names) or ())}  # other fields may hold anything

    def cells(place: str, record: dict[str, Any]) -> list[str]:
        where = f"{report.name}, {place}"
        return [as_text(record.get(name), where) if i in used else "" for i, name in enumerate(names)]

    yield from select((cells(*record) for record in chain(sample, flat)), names, sides, request, report)


def as_text(value: object, where: str) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value).lower()  # `true`, as JSON spells it
    if not isinstance(value, str):
        raise InputError(f"{where}: a {type(value).__name__} stands where text should; {columns.FLAGS}.")
    if SURROGATE.search(value):
        raise InputError(f"{where}: the text holds half of a surrogate pair; mend its \\u escape.")
    return value


def fields(record: object, where: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise InputError(f'{where}: not a record; write each pair like {{"en": "Yes", "fr": "Oui"}}.')
    return dict(_flatten(record, "", MAX_FIELD_DEPTH))


def _flatten(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    """`{"translation": {"en": ...}}` has the field `translation.en`."""
    for key, value in record.items():
        if isinstance(value, dict) and depth > 1:
            yield from _flatten(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value

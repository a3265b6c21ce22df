"""Parquet, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from crossdec.data.readers.records import Record, read_records
from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Pair, Request
from crossdec.errors import InputError


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    report.note("Parquet")
    return read_records(_records(path), request, report)


def _records(path: Path) -> Iterator[Record]:
    try:
        # Without a buffer size, or with pre-buffering, a whole row group is read at once.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            rows = (row for batch in file.iter_batches(batch_size=1000) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"row {number}", row
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{path} cannot be read as Parquet ({cause}); fetch or save it again.") from None

"""One reader a format. Each is a generator of pairs, `read(path, request, report)`."""

from collections.abc import Iterator
from pathlib import Path

from crossdec.data.readers import aligned, catalogues, dataset, delimited, json, parquet, po, tmx, xliff, xlsx
from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Pair, Request
from crossdec.errors import InputError

TEXT_READERS = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], json.read),
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"], xliff.read),
    **dict.fromkeys([".po", ".pot"], po.read),
    ".tmx": tmx.read,
}
BINARY_READERS = {".xlsx": xlsx.read, ".xlsm": xlsx.read, ".parquet": parquet.read}
UNREAD = {".xls", ".ods", ".xml", ".mo", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"}


def find_catalogues(location: str, encoding: str | None = None) -> list[catalogues.Family]:
    path = Path(location).expanduser()
    if location.startswith("hf:") or (not path.is_file() and len(aligned.candidates(path)) > 1):
        return []
    return catalogues.families(path, encoding)


def read_pairs(location: str, request: Request, report: Report) -> Iterator[Pair]:
    if location.startswith("hf:"):
        return dataset.read_hub(location.removeprefix("hf:"), request, report)
    path = Path(location).expanduser()
    if dataset.is_saved(path):
        return dataset.read_saved(path, request, report)
    if not (request.source_column or request.target_column) and (
        found := find_catalogues(location, request.encoding)
    ):
        return catalogues.read(path, found, request, report)
    if path.is_dir() or not path.exists():
        return aligned.read(path, request, report)
    if reader := BINARY_READERS.get(path.suffix.lower()):
        return reader(path, request, report)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in UNREAD or suffix in BINARY_READERS:
        raise InputError(
            f"{location} is not in a format that is read; unpack it, or save it as "
            ".tsv, .csv, .xlsx, .json, .jsonl, .parquet, .tmx, .xlf or .po."
        )
    return TEXT_READERS.get(suffix, delimited.read)(path, request, report)

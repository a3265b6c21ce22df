"""Hugging Face datasets: a `save_to_disk` folder, or one on the Hub."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import datasets

from crossdec.data.readers.records import Record, read_records
from crossdec.data.readers.report import Report, listed
from crossdec.data.readers.request import Pair, Request
from crossdec.errors import InputError

HUB_NAME = re.compile(r"(?P<name>[^:@]*/[^:@]+)(:(?P<config>[^@]+))?(@(?P<split>.+))?")


def is_saved(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()


def read_saved(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    report.note("saved dataset")
    records = _records(lambda: datasets.load_from_disk(str(path)), None, f"{path}/SPLIT", report)
    return read_records(records, request, report)


def read_hub(location: str, request: Request, report: Report) -> Iterator[Pair]:
    match = HUB_NAME.fullmatch(location)
    if not match:
        raise InputError(f"hf:{location} is not a dataset's name; write hf:owner/name[:config][@split].")
    report.note("Hub dataset")

    def load() -> Any:  # streamed, to fetch only the split that is asked for and cache nothing
        return datasets.load_dataset(match["name"], match["config"], streaming=True)

    return read_records(
        _records(load, match["split"], "hf:owner/name[:config]@SPLIT", report), request, report
    )


def _records(load: Callable[[], Any], split: str | None, form: str, report: Report) -> Iterator[Record]:
    try:
        dataset = load()
        if isinstance(dataset, dict):
            split = split or (next(iter(dataset)) if len(dataset) == 1 else "train")
            if split not in dataset:
                raise LookupError(f"it has no split {split!r}, only {listed(map(str, dataset))}")
            report.note(f"split {split}")
            dataset = dataset[split]
        # As Arrow, so that no image or sound beside the text is decoded.
        rows = (row for batch in dataset.with_format("arrow").iter(1000) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", row
    except Exception as error:  # datasets, the Hub client and their parsers share no base class
        cause = " ".join(str(error).partition("Example of usage")[0].split())[:400].rstrip(".")
        raise InputError(f"{report.name} cannot be loaded ({cause}); check it against {form}.") from error

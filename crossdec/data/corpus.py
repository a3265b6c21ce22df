"""Choosing the reader for each corpus. `read_pairs` yields its pairs, and `load_corpus` stores them.

`datasets` and pyarrow take a second to import, so only the functions that need them do.
"""

import logging
import os
import tempfile
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from crossdec.data.readers import OTHER_LANGUAGES, LanguagesAbsent, Pair, Reading
from crossdec.data.readers.aligned import aligned_files, find_catalogues, read_aligned, read_catalogues
from crossdec.data.readers.localisation import read_po, read_tmx, read_xliff
from crossdec.data.readers.records import read_dataset, read_json_pairs, read_parquet
from crossdec.data.readers.tables import read_delimited
from crossdec.data.readers.xlsx import read_xlsx
from crossdec.errors import InputError
from crossdec.system.text_files import MAX_SEGMENT
from crossdec.text.languages import parse_language

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

logger = logging.getLogger(__name__)

Location = str | os.PathLike[str]

BATCH = 1000  # pairs that are written at once
TEXT_READERS = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json_pairs),
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"], read_xliff),
    **dict.fromkeys([".po", ".pot"], read_po),
    ".tmx": read_tmx,
}
BINARY_READERS = {".xlsx": read_xlsx, ".xlsm": read_xlsx, ".parquet": read_parquet}
UNREAD = {".xls", ".ods", ".xml", ".mo", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"}


def load_corpus(
    path: Location | Sequence[Location],
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str | None = None,
    source_column: str | int | None = None,
    target_column: str | int | None = None,
) -> "datasets.Dataset":
    """Read one corpus, or several in a row, without cleaning.

    Args:
        path: a file, the common prefix of two aligned files, a `save_to_disk` folder, JSON catalogues,
            `hf:owner/name[:config][@split]`, or a list of these.
        source_lang, target_lang: the languages to read, both or neither.
        encoding: the encoding of text files, detected by default.
        source_column, target_column: a table's columns, by name or by number from 1.

    Returns:
        A dataset with the column "translation": `{source_lang: text, target_lang: text}` in NFC, or
        `{"source": text, "target": text}` without languages. Its file lasts as long as the process.
    """
    languages = _languages(source_lang, target_lang)
    source, target = ("" if column is None else str(column) for column in (source_column, target_column))
    given = [os.fspath(one) for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    locations = given if source or target else distinct_corpora(given, encoding=encoding)
    if not locations:
        raise InputError("No corpus was given; name at least one.")
    readings = [Reading(location, languages, encoding, (source, target)) for location in locations]
    pairs = (pair[:2] for one in readings for pair in _read(one))
    return _store(pairs, keys=languages or ("source", "target"))


def read_pairs(
    location: Location, *, source_lang: str | None, target_lang: str | None
) -> Iterator[tuple[str, str, str]]:
    """Yield the source, target and context of each pair that `load_corpus` would read.

    The context is that of `Segment.context`, and is empty in a format that has none.
    """
    return _read(Reading(os.fspath(location), _languages(source_lang, target_lang)))


def distinct_corpora(locations: Sequence[str], *, encoding: str | None = None) -> list[str]:
    """Drop `fr.json` after `en.json`, since either stands for the catalogue in all its languages."""
    distinct = []
    covered: set[Path] = set()
    for location in locations:
        path = Path(location).expanduser()
        if path.absolute() not in covered:
            distinct.append(location)
            covered.update(_catalogue_files(path, encoding) if len(locations) > 1 else [])
    return distinct


def corpus_files(location: str, *, encoding: str | None = None) -> list[Path]:
    """Return every local file that reading `location` might open."""
    path = Path(location).expanduser()
    if location.startswith("hf:"):
        return []
    if is_saved_dataset(path):
        return sorted(file for file in path.rglob("*") if file.is_file())
    files = [path] if path.exists() and not path.is_dir() else aligned_files(path).values()
    return sorted({*files, *_catalogue_files(path, encoding)})


def write_table(file: Path, schema: "pa.Schema", chunks: "Iterable[pa.Table | pa.RecordBatch]") -> None:
    """Write an Arrow file that `Dataset.from_file` maps into memory, so that it may exceed memory."""
    import pyarrow as pa

    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
        for chunk in chunks:
            writer.write(chunk)


def _languages(source: str | None, target: str | None) -> tuple[str, str] | None:
    if bool(source) != bool(target):
        raise InputError("Only one language was given; give both `source_lang` and `target_lang`.")
    languages = (source, target) if source and target else None
    if languages and len({parse_language(code) or code.casefold() for code in languages}) == 1:
        raise InputError(
            f"The source and target language are both {source!r}; give two different ones, "
            "or none and choose the sides with `source_column` and `target_column`."
        )
    return languages


def _catalogue_files(path: Path, encoding: str | None) -> list[Path]:
    return [file for catalogue in find_catalogues(path, encoding) for file in catalogue.values()]


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()


def _start_reader(reading: Reading) -> Iterator[Pair]:
    path = reading.path
    if reading.name.startswith("hf:") or is_saved_dataset(path):
        return read_dataset(reading)
    if not any(reading.columns) and (found := find_catalogues(path, reading.encoding)):
        return read_catalogues(reading, found)
    if path.is_dir() or not path.exists():
        return read_aligned(reading)
    if reader := BINARY_READERS.get(path.suffix.lower()):
        return reader(reading)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in UNREAD or suffix in BINARY_READERS:
        raise InputError(
            f"{reading.name} is not in a format that is read; unpack it, or save it as "
            ".tsv, .csv, .xlsx, .json, .jsonl, .parquet, .tmx, .xlf or .po."
        )
    return TEXT_READERS.get(suffix, read_delimited)(reading)


def _read(reading: Reading) -> Iterator[tuple[str, str, str]]:
    """Yield one corpus's pairs in NFC with their contexts, and then log its report."""
    name, count = reading.name, 0
    for count, (source, target, *context) in enumerate(_start_reader(reading), 1):
        if max(len(source), len(target)) > MAX_SEGMENT:
            raise InputError(f"{name}, pair {count:,}: longer than {MAX_SEGMENT:,} characters; split it.")
        yield unicodedata.normalize("NFC", source), unicodedata.normalize("NFC", target), "".join(context)
    if not count:
        problem = f"{name} has no pairs ({reading.details()})"
        if reading.skipped[OTHER_LANGUAGES]:
            raise LanguagesAbsent(f"{problem}; choose two languages with `source_lang` and `target_lang`.")
        raise LanguagesAbsent(f"{problem}; give a corpus that holds translated text.")
    logger.info("%s: %s %s (%s)", name, f"{count:,}", "pair" if count == 1 else "pairs", reading.details())


def _store(pairs: Iterator[tuple[str, str]], keys: tuple[str, str]) -> "datasets.Dataset":
    import datasets
    import pyarrow as pa

    sides = pa.struct([(key, pa.string()) for key in keys])
    schema = pa.schema([("translation", sides)])
    file = Path(_scratch().name) / f"{uuid.uuid4().hex}.arrow"
    batches = iter(lambda: list(islice(pairs, BATCH)), [])
    try:
        write_table(file, schema, (pa.table([pa.array(batch, sides)], schema=schema) for batch in batches))
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return datasets.Dataset.from_file(str(file))


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Return the folder for this process's corpora. It goes at exit, with any files that `map` adds."""
    return tempfile.TemporaryDirectory(prefix="crossdec-", ignore_cleanup_errors=True)

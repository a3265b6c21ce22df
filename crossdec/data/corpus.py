"""Any corpus as a `datasets.Dataset` of pairs."""

import logging
import os
import tempfile
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import datasets
import pyarrow as pa

from crossdec.data.readers import aligned, dataset, find_catalogues, read_pairs
from crossdec.data.readers.report import OTHER_LANGUAGES, Report
from crossdec.data.readers.request import LanguagesAbsent, Pair, Request
from crossdec.errors import InputError
from crossdec.system.text_files import MAX_SEGMENT

logger = logging.getLogger(__name__)

Location = str | os.PathLike[str]
BATCH_CHARACTERS = 1_000_000


def load_corpus(
    path: Location | Sequence[Location],
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str | None = None,
    source_column: str | int | None = None,
    target_column: str | int | None = None,
) -> datasets.Dataset:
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
    request = Request(
        source_lang=source_lang,
        target_lang=target_lang,
        encoding=encoding,
        source_column=None if source_column is None else str(source_column),
        target_column=None if target_column is None else str(target_column),
    )
    given = [os.fspath(one) for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    locations = given if source_column or target_column else distinct_corpora(given, encoding=encoding)
    if not locations:
        raise InputError("No corpus was given; name at least one.")
    pairs = (pair for location in locations for pair in _read(location, request))
    return _store(pairs, keys=(source_lang or "source", target_lang or "target"))


def distinct_corpora(locations: Sequence[str], *, encoding: str | None = None) -> list[str]:
    """Without `fr.json` after `en.json`: either one stands for the catalogue in all its languages."""
    distinct = []
    covered: set[Path] = set()
    for location in locations:
        if Path(location).expanduser().absolute() not in covered:
            distinct.append(location)
            families = find_catalogues(location, encoding) if len(locations) > 1 else []
            covered.update(file for family in families for file in family.values())
    return distinct


def corpus_files(location: str, *, encoding: str | None = None) -> list[Path]:
    """Every local file that reading `location` might open."""
    path = Path(location).expanduser()
    if location.startswith("hf:"):
        return []
    if dataset.is_saved(path):
        return sorted(file for file in path.rglob("*") if file.is_file())
    files = [path] if path.exists() and not path.is_dir() else aligned.candidates(path).values()
    return sorted(
        {*files, *(file for family in find_catalogues(location, encoding) for file in family.values())}
    )


def _read(location: str, request: Request) -> Iterator[Pair]:
    report = Report(location)
    for source, target in read_pairs(location, request, report):
        report.pairs += 1
        if max(len(source), len(target)) > MAX_SEGMENT:
            raise InputError(
                f"{location}, pair {report.pairs:,}: longer than {MAX_SEGMENT:,} characters; split it."
            )
        report.half_empty += not (source.strip() and target.strip())
        yield unicodedata.normalize("NFC", source), unicodedata.normalize("NFC", target)
    if not report.pairs:
        raise (LanguagesAbsent if report.skipped[OTHER_LANGUAGES] else InputError)(report.why_empty())
    logger.info("%s", report)


def _store(pairs: Iterable[Pair], keys: tuple[str, str]) -> datasets.Dataset:
    sides = pa.struct([(key, pa.string()) for key in keys])
    schema = pa.schema([("translation", sides)])
    file = Path(_scratch().name) / f"{uuid.uuid4().hex}.arrow"
    try:
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for batch in _batches(pairs):
                writer.write_batch(pa.record_batch([pa.array(batch, sides)], schema=schema))
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return datasets.Dataset.from_file(str(file))


def _batches(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    batch, size = [], 0
    for pair in pairs:
        batch.append(pair)
        size += len(pair[0]) + len(pair[1]) + 2
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Not a cache, so nothing goes stale. It is removed at exit, with the files that `Dataset.map` adds."""
    return tempfile.TemporaryDirectory(prefix="crossdec-", ignore_cleanup_errors=True)

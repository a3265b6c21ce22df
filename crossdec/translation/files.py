"""Translating a whole file: its segments go through a translator in batches, and back into their places."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, Protocol

from tqdm import tqdm

from crossdec.errors import InputError
from crossdec.formats import BILINGUAL, choose_format, document_class, format_named, format_of
from crossdec.formats.catalogue import Catalogue
from crossdec.formats.document import Document, FileWarning, Languages, Source
from crossdec.system.outputs import check_apart, is_same_file, new_output
from crossdec.system.text_files import BOM
from crossdec.text.segment import HOLE, Segment

BATCH_SEGMENTS = 512  # enough for the translator to sort by length, and few enough for the bar to move

Location = str | os.PathLike[str]


class Translates(Protocol):
    """What a file's translation needs of a translator. Each result has `segment` and `warnings`."""

    @property
    def language_tags(self) -> tuple[str | None, str | None]: ...

    def details(self, segments: list[Segment], /) -> Sequence[Any]: ...


def translate_file(
    translator: Translates,
    source: Location,
    target: Location | IO[bytes],
    *,
    format: str | None = None,
    previous: Location | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> list[FileWarning]:
    """Write the translation of `source` to `target`, and return what needs a look, by line.

    Args:
        target: a path, which is replaced only once the translation is whole, or a binary stream.
        format: a name from `formats.FORMATS`. By default the extension of `source` decides.
        previous: an earlier translation of a catalogue, whose unchanged strings are kept.
        encoding: that of `source`, by default declared in it or detected.
        overwrite: replace `target` even if that loses text that crossdec did not write.
        progress: show a progress bar on a terminal.
        options: for `translator.details`.
    """
    name = choose_format(source, format)
    kind = document_class(name)
    if previous is not None and not issubclass(kind, Catalogue):
        raise InputError(f"Only PO, XLIFF and JSON catalogues take `previous`, not {name}; leave it out.")
    path = Path(target) if isinstance(target, str | os.PathLike) else None
    if path and format is None and name != "text" and format_of(path) not in (name, "text"):
        raise InputError(
            f"{path} is named as {format_of(path)}, but the translation is {name} like its source; "
            "give it the source's extension."
        )
    text = Source.read(source, encoding=encoding, declaration=kind.declaration)
    languages = Languages(*translator.language_tags)
    if not overwrite and name not in BILINGUAL:
        check_apart(path, source)
    if issubclass(kind, Catalogue):
        earlier = None if previous is None else Source.read(previous, declaration=kind.declaration)
        earlier = earlier if earlier and earlier.text.strip() else None
        catalogue = kind(text, languages, earlier, is_same_file(path, previous))
        document, merge = catalogue, catalogue.merge(is_same_file(path, source))
    else:
        document, merge = kind(text, languages), None  # type: ignore[assignment]
    # The output is opened first, so that a refusal comes before the work.
    with new_output(path, overwrite=overwrite, merge=merge) if path else nullcontext(target) as file:
        _translate(document, translator, options, progress)
        file.write(document.to_bytes())  # type: ignore[union-attr]
    return _warnings(document)


def translate_string(
    translator: Translates, text: str, format: str, **options: Any
) -> tuple[str, list[FileWarning]]:
    """Translate a document or a fragment that is in memory, and return it with its warnings."""
    source = Source(text.removeprefix(BOM), "The text", bom=text.startswith(BOM))
    document = document_class(format_named(format))(source, Languages(*translator.language_tags))
    _translate(document, translator, options, progress=False)
    return document.to_text(), _warnings(document)


def file_text(path: Location) -> str:
    """Return the text that a file has to translate, without its keys and markup."""
    kind = document_class(choose_format(path))
    document = kind(Source.read(path, declaration=kind.declaration), Languages())
    return "\n".join(passage.segment.text for passage in document.passages).replace(HOLE, " ")


def _translate(document: Document, translator: Translates, options: dict[str, Any], progress: bool) -> None:
    """Give each passage of the document its translation. A text that is repeated is translated once."""
    segments = list(dict.fromkeys(passage.segment for passage in document.passages))
    results: dict[Segment, Any] = {}
    with tqdm(total=len(segments), unit=" segments", disable=None if progress and segments else True) as bar:
        for start in range(0, len(segments), BATCH_SEGMENTS):
            batch = segments[start : start + BATCH_SEGMENTS]
            results.update(zip(batch, translator.details(batch, **options), strict=True))
            bar.update(len(batch))
    for passage in document.passages:
        result = results[passage.segment]
        document.accept(passage, result.segment, [(one.kind, one.message) for one in result.warnings])


def _warnings(document: Document) -> list[FileWarning]:
    return sorted(dict.fromkeys(document.warnings), key=lambda warning: warning.line)

"""Translating a whole file: its segments go through a translator in batches, and back into their places."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from tqdm import tqdm

from crossdec.errors import ExistsError, InputError
from crossdec.formats.document import Bilingual, Document, FileWarning, Languages
from crossdec.formats.names import choose_format, format_named, format_of
from crossdec.formats.registry import DOCUMENTS
from crossdec.formats.segment import Segment
from crossdec.formats.source import Source
from crossdec.system.atomic import new_file
from crossdec.system.text_files import BOM

BATCH_SEGMENTS = 512  # enough for the translator to sort by length, and few enough for the bar to move

Location = str | os.PathLike[str]


class Translates(Protocol):
    """Each result has `text` and `warnings`. `source_lang` and `target_lang` are used if they are there."""

    def details(self, texts: list[str], /) -> Sequence[Any]: ...


def translate_file(
    translator: Translates,
    source: Location,
    target: Location | IO[bytes],
    *,
    format: str | None = None,
    previous: Location | None = None,
    encoding: str | None = None,
    progress: bool = False,
    **options: Any,
) -> list[FileWarning]:
    """Write the translation of `source` to `target`, and return what needs a look, by line.

    Args:
        target: a path, which is replaced only once the translation is whole, or a binary stream.
        format: a name from `formats.names.FORMATS`. By default the extension of `source` decides.
        previous: an earlier translation of a catalogue, whose unchanged strings are kept.
        encoding: that of `source`, by default declared in it or detected.
        progress: show a progress bar on a terminal.
        options: for `translator.details`.
    """
    name = choose_format(source, format)
    kind = DOCUMENTS[name]
    if previous is not None and not kind.takes_previous:
        raise InputError(f"Only PO, XLIFF and JSON catalogues take `previous`, not {name}; leave it out.")
    text = Source.read(source, encoding=encoding, declaration=kind.declaration)
    earlier = None if previous is None else Source.read(previous, declaration=kind.declaration)
    document = kind(text, _languages(translator), earlier)
    if isinstance(target, str | os.PathLike):
        if format is None and name != "text" and format_of(target) not in (name, "text"):
            raise InputError(
                f"{target} is named as {format_of(target)}, but the translation is {name} like its source; "
                "give it the source's extension."
            )
        _check_target(Path(target), Path(source), document)
        with new_file(Path(target)) as file:  # opened first, so that a bad path fails before the work
            _translate(document, translator, options, progress)
            file.write(document.to_bytes())
    else:
        _translate(document, translator, options, progress)
        target.write(document.to_bytes())
    return _warnings(document)


def translate_string(
    translator: Translates, text: str, format: str, **options: Any
) -> tuple[str, list[FileWarning]]:
    """As `translate_file`, for a document or a fragment that is already in memory."""
    source = Source(text.removeprefix(BOM), "The text", bom=text.startswith(BOM))
    document = DOCUMENTS[format_named(format)](source, _languages(translator))
    _translate(document, translator, options, progress=False)
    return document.to_text(), _warnings(document)


def _languages(translator: Translates) -> Languages:
    return Languages(getattr(translator, "source_lang", None), getattr(translator, "target_lang", None))


def _check_target(target: Path, source: Path, document: Document) -> None:
    """Refuse to write over the source text, or over translations that somebody has reviewed."""
    if not target.is_file():
        return
    if target.samefile(source):
        if not isinstance(document, Bilingual):
            raise InputError(f"The translation would replace its source, {source}; write it to another file.")
    elif isinstance(document, Bilingual) and not (
        document.previous and target.samefile(document.previous.name)
    ):
        try:
            lost = document.reviewed(Source.read(target, declaration=document.declaration))
        except InputError:
            return  # it is no catalogue
        for kept in filter(None, [document.source, document.previous] if lost else []):
            lost -= document.reviewed(kept)
        if lost:
            raise ExistsError(
                f"{target} holds reviewed translations ({len(lost):,}) that would be lost; "
                "keep them by also giving it as `previous`, or write to another file."
            )


def _translate(document: Document, translator: Translates, options: dict[str, Any], progress: bool) -> None:
    def results(texts: Iterable[str]) -> dict[str, Any]:
        distinct = list(dict.fromkeys(texts))
        found: dict[str, Any] = {}
        with tqdm(
            total=len(distinct), unit=" segments", disable=None if progress and distinct else True
        ) as bar:
            for start in range(0, len(distinct), BATCH_SEGMENTS):
                batch = distinct[start : start + BATCH_SEGMENTS]
                found.update(zip(batch, translator.details(batch, **options), strict=True))
                bar.update(len(batch))
        return found

    def report(segment: Segment, result: Any) -> None:
        for warning in result.warnings:
            document.warn(segment.line, warning.kind, segment.with_markup(warning.message))

    wholes, failed = results(segment.text for segment in document.segments), []
    for segment in document.segments:
        if segment.accept(wholes[segment.text].text):
            report(segment, wholes[segment.text])
        elif segment.fragments() == [segment.text]:
            document.warn(segment.line, "empty", "The translation has no words, so the source text stays.")
        else:
            failed.append(segment)
    fragments = results(fragment for segment in failed for fragment in segment.fragments())
    for segment in failed:
        segment.accept_fragments({text: fragments[text].text for text in segment.fragments()})
        message = (
            "The translation lost or crossed markup, so the text between the tags is translated in pieces."
        )
        document.warn(segment.line, "markup", message)
        for text in segment.fragments():
            report(segment, fragments[text])


def _warnings(document: Document) -> list[FileWarning]:
    return sorted(dict.fromkeys(document.warnings), key=lambda warning: warning.line)

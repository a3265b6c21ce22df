"""Translating a whole file: its segments go through a translator in batches, and back into their places."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, Protocol

from tqdm import tqdm

from crossdec.errors import InputError
from crossdec.formats import BILINGUAL, choose_format, document_class, format_named, format_of
from crossdec.formats.catalogue import Catalogue
from crossdec.formats.document import Document, FileWarning, Languages, Source
from crossdec.formats.inline import Segment, words
from crossdec.system.overwriting import Merge, check_apart, is_same_file, new_output
from crossdec.system.text_files import BOM

BATCH_SEGMENTS = 512  # enough for the translator to sort by length, and few enough for the bar to move

Location = str | os.PathLike[str]


class Translates(Protocol):
    """What a file's translation needs of a translator. Each result has `text` and `warnings`."""

    @property
    def language_tags(self) -> tuple[str | None, str | None]: ...

    def details(self, texts: list[str], /) -> Sequence[Any]: ...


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
        document, merge = catalogue, _merge(catalogue, is_same_file(path, source))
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
    """As `translate_file`, for a document or a fragment that is already in memory."""
    source = Source(text.removeprefix(BOM), "The text", bom=text.startswith(BOM))
    document = document_class(format_named(format))(source, Languages(*translator.language_tags))
    _translate(document, translator, options, progress=False)
    return document.to_text(), _warnings(document)


def file_text(path: Location) -> str:
    """Return the text that a file has to translate, without its keys and markup."""
    kind = document_class(choose_format(path))
    document = kind(Source.read(path, declaration=kind.declaration), Languages())
    return "\n".join(words(segment.tokens) for segment in document.segments)


def _merge(catalogue: Catalogue, is_in_place: bool) -> Merge:
    """What the catalogue's translation keeps of people's texts. A bare template holds none."""
    origins = [catalogue.previous] if catalogue.previous else []
    if catalogue.previous or catalogue.has_translations or is_in_place:
        origins.append(catalogue.source)

    def texts(source: Source) -> set[str]:
        # The output's own merge may ask for a new review, where a source changed. No other may undo one.
        return catalogue.texts(source) | (set() if catalogue.previous_wins else catalogue.reviewed(source))

    def read(path: Path) -> set[str]:
        encoding = catalogue.source.encoding if is_in_place else None
        return texts(Source.read(path, encoding=encoding, declaration=catalogue.declaration))

    def kept() -> set[str]:
        return copied and copied & texts(Source(catalogue.to_text().removeprefix(BOM), "The translation"))

    copied = {text for origin in origins for text in texts(origin)}
    remedy = "keep them by also giving it as `previous`"
    if catalogue.previous_wins:
        remedy = "; ".join([*catalogue.misfits[:1], "mend or remove them"])
    return Merge(read, kept, remedy)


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

    wholes, failed = results(segment.text for segment in [*document.segments, *document.probes]), []
    for probe in document.probes:
        probe.accept(wholes[probe.text].text)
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

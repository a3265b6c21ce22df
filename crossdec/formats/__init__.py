"""Document formats: a file to segments, and their translations back into the file."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from crossdec.errors import InputError

if TYPE_CHECKING:
    from crossdec.formats.document import Document

FORMATS = {
    "po": (".po", ".pot"),
    "xliff": (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"),
    "json": (".json", ".arb"),
    "srt": (".srt",),
    "vtt": (".vtt",),
    "markdown": (".md", ".markdown", ".mdx"),
    "html": (".html", ".htm", ".xhtml"),
    "text": (".txt",),
}
CATALOGUES = ("po", "xliff", "json")
BILINGUAL = ("po", "xliff")  # these keep the source beside its translation, so they can be filled in place
EXTENSIONS = tuple(extension for extensions in FORMATS.values() for extension in extensions)

# Read as lines, these would come out broken. Each group has the way to a format that is handled.
UNHANDLED = {
    "save it as HTML or text": ".doc .docx .odt .rtf .pdf .epub .ppt .pptx .odp .idml",
    "save the text to translate with one segment a line": ".csv .xls .xlsx .ods .parquet .jsonl .ndjson",
    "convert it to PO, XLIFF or JSON": ".yaml .yml .toml .ini .properties .strings .stringsdict .xcstrings "
    ".resx .ftl .ts .mo .xml .tmx .json5 .jsonc",
    "convert it to Markdown or HTML": ".rst .tex .adoc .ipynb",
    "convert it to SRT or WebVTT": ".ass .ssa .sbv .ttml .dfxp",
    "unpack it": ".zip .tar .tgz .bz2 .xz .zst .7z",
}


def choose_format(path: str | os.PathLike[str], format: str | None = None) -> str:
    """Return the format that is given, or else the extension's. An unknown extension means text."""
    if format is not None:
        return format_named(format)
    extension = extension_of(path)
    for remedy, extensions in UNHANDLED.items():
        if extension in extensions.split():
            raise InputError(
                f"{os.fspath(path)} is a {extension} file, which cannot be translated; {remedy}, "
                "or pass `format=text` if it is plain text."
            )
    return format_of(path)


def format_of(path: str | os.PathLike[str]) -> str:
    return next((name for name, extensions in FORMATS.items() if extension_of(path) in extensions), "text")


def format_named(format: str) -> str:
    """Return the format that has this name or this extension, such as `md`."""
    wanted = str(format).lower().removeprefix(".")
    for name, extensions in FORMATS.items():
        if wanted == name or f".{wanted}" in extensions:
            return name
    raise InputError(f"There is no format {format!r}; give `format` one of {', '.join(FORMATS)}.")


def extension_of(path: str | os.PathLike[str]) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def document_class(name: str) -> "type[Document]":
    """Return the class that reads and writes a format, importing its parser only now."""
    module = {"srt": "subtitles", "vtt": "subtitles", "text": "document"}.get(name, name)
    kind: type[Document] = getattr(import_module(f"{__name__}.{module}"), name.capitalize())
    return kind

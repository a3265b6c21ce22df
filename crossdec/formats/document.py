"""What every format offers: its segments out, and the file with their translations in."""

import codecs
import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from crossdec.errors import InputError
from crossdec.formats.inline import Kind, Part, Segment, Token, plain
from crossdec.system.text_files import BOM, MAX_SEGMENT, open_text
from crossdec.text.languages import are_different, language_tag, parse_language

MAX_DOCUMENT = 50_000_000  # characters; a document is held in memory


@dataclass(frozen=True)
class Edit:
    """What takes the place of `span`. Edits may nest: a slice among the parts gets the edits inside it."""

    span: slice
    parts: Sequence[Part]


class Source:
    """Parsers see `text`, whose lines end in LF, and all positions are positions in it."""

    def __init__(self, raw: str, name: str, *, encoding: str = "utf-8", bom: bool = False) -> None:
        if len(raw) > MAX_DOCUMENT:
            raise InputError(f"{name} is over {MAX_DOCUMENT:,} characters; split it.")
        self.name, self.encoding, self.bom = name, encoding, bom
        self._raw = raw
        first_end = re.search(r"\r\n?|\n", raw)
        self._newline = first_end[0] if first_end else "\n"
        self._crlfs = [match.start() - i for i, match in enumerate(re.finditer("\r\n", raw))]
        self.text = raw.replace("\r\n", "\n").replace(self._newline, "\n")

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        encoding: str | None = None,
        declaration: re.Pattern[bytes] | None = None,
    ) -> "Source":
        chunks, size = [], 0
        with open_text(path, encoding=encoding, declaration=declaration) as text:
            for chunk in text.chunks():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_DOCUMENT:
                    break
        raw = "".join(chunks)
        if "\0" in raw:
            raise InputError(f"{text.name} holds NUL bytes; give a text file, or name its `encoding`.")
        return cls(raw, text.name, encoding=codecs.lookup(text.encoding).name, bom=text.bom)

    @cached_property
    def line_starts(self) -> list[int]:
        """Where each line starts, and where one after the last would."""
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def line_at(self, position: int) -> int:
        return bisect_left(self.line_starts, position + 1)

    def edited(self, edits: Iterable[Edit], span: slice | None = None) -> str:
        """The file with its byte-order mark and its own line ends, or only the stretch `span` of it."""
        # At one position, insertions come first, and then the outermost edit.
        ordered = sorted(edits, key=lambda e: (e.span.start, e.span.stop > e.span.start, -e.span.stop))
        starts = [edit.span.start for edit in ordered]

        def write(start: int, stop: int) -> str:
            written = []
            for edit in ordered[bisect_left(starts, start) : bisect_left(starts, stop)]:
                if edit.span.start < start or edit.span.stop > stop:
                    continue  # inside the edit before it, or around this stretch
                written.append(self._verbatim(start, edit.span.start))
                written += [
                    part.replace("\n", self._newline)
                    if isinstance(part, str)
                    else write(part.start, part.stop)
                    for part in edit.parts
                ]
                start = edit.span.stop
            return "".join(written) + self._verbatim(start, stop)

        return write(span.start, span.stop) if span else BOM * self.bom + write(0, len(self.text) + 1)

    def _verbatim(self, start: int, stop: int) -> str:
        return self._raw[start + bisect_left(self._crlfs, start) : stop + bisect_left(self._crlfs, stop)]


@dataclass(frozen=True)
class FileWarning:
    """Something to review in a translated file. `line` is the source file's, from 1."""

    line: int
    kind: str
    message: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}"


@dataclass(frozen=True)
class Languages:
    """The translator's languages, if it names them."""

    source: str | None = None
    target: str | None = None

    @property
    def target_tag(self) -> str | None:
        """The target as a BCP 47 tag: `fr` for `fra_Latn` or `French`, and `sr-Latn` for `sr@latin`."""
        return language_tag(self.target) if parse_language(self.target or "") else None

    def is_other(self, code: str | None, side: str | None) -> bool:
        """Whether a file's code surely names another language or script than `side`, the source or target."""
        return are_different(code or "", side or "")


class Document(ABC):
    """A parsed file. Give each of `segments` its translation, and then call `to_bytes` or `to_text`."""

    declaration: ClassVar[re.Pattern[bytes] | None] = None  # finds the charset that a file declares
    unencodable: ClassVar[str] = "strict"  # the codecs' error handler for characters outside that charset
    respells_numbers: ClassVar[bool] = True  # also those that stand alone, as in a table's cell

    def __init__(self, source: Source, languages: Languages) -> None:
        self.source, self.languages = source, languages
        self.segments: list[Segment] = []
        self.probes: list[Segment] = []  # translated only to be compared with an earlier translation
        self.warnings: list[FileWarning] = []
        self.parse()

    @abstractmethod
    def parse(self) -> None:
        """Call `add` for each piece of text to translate."""

    @abstractmethod
    def edits(self) -> Iterable[Edit]:
        """The changes that put the segments' translations into the source."""

    def add(self, line: int, tokens: Sequence[Token]) -> Segment:
        segment = Segment(line, tokens)
        if len(segment.text) > MAX_SEGMENT:
            raise self.error(line, f"a text of over {MAX_SEGMENT:,} characters; split it")
        if segment.has_words or (segment.has_separators and self.respells_numbers):
            self.segments.append(segment)
        return segment

    def warn(self, line: int, kind: str, message: str) -> None:
        self.warnings.append(FileWarning(line, kind, message))

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.source.name}, line {line}: {message}.")

    def check_source(self, declared: str | None, line: int) -> None:
        if self.languages.is_other(declared, self.languages.source):
            message = (
                f"The file says that it is in {declared!r}, but the model reads {self.languages.source!r}."
            )
            self.warn(line, "language", message)

    def to_text(self) -> str:
        return self.source.edited(self.edits())

    def to_bytes(self) -> bytes:
        text, encoding = self.to_text(), self.source.encoding
        try:
            return text.encode(encoding, self.unencodable)
        except UnicodeEncodeError:
            if encoding != "ascii":  # which UTF-8 only extends
                self.warn(
                    1, "encoding", f"The translation does not fit in {encoding}, so it is saved as UTF-8."
                )
        content = text.encode()
        if found := self.declaration and self.declaration.search(content):
            return content[: found.start(1)] + b"UTF-8" + content[found.end(1) :]
        return content


LINE = re.compile(r"\S(?:[^\n]*\S)?")


class Text(Document):
    def parse(self) -> None:
        self._lines = [
            (slice(*line.span()), self.add(self.source.line_at(line.start()), [Token(Kind.TEXT, line[0])]))
            for line in LINE.finditer(self.source.text)
        ]

    def edits(self) -> Iterator[Edit]:
        return (Edit(span, [plain(line.translation)]) for span, line in self._lines if line.changed)

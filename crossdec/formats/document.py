"""The base of every format: a file's text, its passages, and edits that leave all other bytes unchanged."""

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
from crossdec.formats.inline import Part, Passage
from crossdec.system.text_files import BOM, MAX_SEGMENT, open_text
from crossdec.text.form import LETTER
from crossdec.text.languages import are_different, language_tag, parse_language
from crossdec.text.segment import Segment

MAX_DOCUMENT = 50_000_000  # characters; a document is held in memory


@dataclass(frozen=True)
class Edit:
    """A replacement for `span`. A slice among its `parts` copies the file, with any edits inside it."""

    span: slice
    parts: Sequence[Part]

    @staticmethod
    def insertion(position: int, *texts: str) -> "Edit":
        return Edit(slice(position, position), texts)


class Source:
    """A file's content. Parsers see `text`, whose lines end in LF, and all positions are positions in it."""

    def __init__(self, raw: str, name: str, *, encoding: str = "utf-8", bom: bool = False) -> None:
        if len(raw) > MAX_DOCUMENT:
            raise InputError(f"{name} is over {MAX_DOCUMENT:,} characters; split it.")
        self.name, self.encoding, self.bom = name, encoding, BOM if bom else ""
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
        raw = ""
        with open_text(path, encoding=encoding, declaration=declaration) as text:
            for chunk in text.chunks():
                raw += chunk
                if len(raw) > MAX_DOCUMENT:
                    break
        if "\0" in raw:
            raise InputError(f"{text.name} holds NUL bytes; give a text file, or name its `encoding`.")
        return cls(raw, text.name, encoding=codecs.lookup(text.encoding).name, bom=text.bom)

    @cached_property
    def line_starts(self) -> list[int]:
        """The position of each line's start, followed by one past the end of the text."""
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def line_at(self, position: int) -> int:
        return bisect_left(self.line_starts, position + 1)

    def indent_at(self, position: int) -> str:
        """Return the white space before a position, with its line break."""
        before = self.text[max(0, position - 200) : position]
        return before[len(before.rstrip()) :]

    def edited(self, edits: Iterable[Edit], span: slice | None = None) -> str:
        """Return the edited file with its byte-order mark and its own line ends, or only its `span`."""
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

        return write(span.start, span.stop) if span else self.bom + write(0, len(self.text) + 1)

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


@dataclass(eq=False)
class Document(ABC):
    """A parsed file. Give each of `passages` its translation, and then call `to_bytes` or `to_text`."""

    declaration: ClassVar[re.Pattern[bytes] | None] = None  # finds the charset that a file declares
    unencodable: ClassVar[str] = "strict"  # the codecs' error handler for characters outside that charset
    respells_numbers: ClassVar[bool] = True  # whether a lone number, as in a table's cell, is translated

    source: Source
    languages: Languages

    def __post_init__(self) -> None:
        self.passages: list[Passage] = []
        self.changes: list[Edit] = []  # the edits that need no translation
        self.warnings: list[FileWarning] = []
        self.parse()

    @abstractmethod
    def parse(self) -> None:
        """Call `add` for each piece of text to translate."""

    def edits(self) -> Iterator[Edit]:
        """Yield the changes that make the source its translation."""
        yield from self.changes
        for passage in self.passages:
            if passage.escape and passage.is_changed:
                yield Edit(passage.place, passage.spell(passage.escape))

    def add(self, line: int, source: Segment, start: int | None = None) -> Passage:
        """Return the passage of some text, which is translated if it has words or a number such as 1,500."""
        if len(source.text) > MAX_SEGMENT:
            raise self.error(line, f"a text of over {MAX_SEGMENT:,} characters; split it")
        passage = Passage(line, source, start)
        text = passage.segment.text
        if LETTER.search(text) or (self.respells_numbers and re.search(r"\d[.,]\d", text)):
            self.passages.append(passage)
        return passage

    def accept(self, passage: Passage, translation: Segment, warnings: Iterable[tuple[str, str]]) -> None:
        """Give a passage its translation, which comes with the kind and the message of each warning."""
        if any(map(str.isalnum, translation.text)):
            passage.accept(translation)
        else:
            warnings = [("empty", "The translation has no words, so the source text stays.")]
        for kind, message in warnings if passage.is_written else ():
            self.warn(passage.line, kind, message)

    def warn(self, line: int, kind: str, message: str) -> None:
        self.warnings.append(FileWarning(line, kind, message))

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.source.name}, line {line}: {message}.")

    def check_source(self, declared: str | None, line: int) -> None:
        """Warn if the file declares another language than the model reads."""
        read = self.languages.source
        if are_different(declared, read):
            message = f"The file says that it is in {declared!r}, but the model reads {read!r}."
            self.warn(line, "language", message)

    def to_text(self) -> str:
        return self.source.edited(self.edits())

    def to_bytes(self) -> bytes:
        """Return the translation in the source's encoding, or in UTF-8 if it does not fit."""
        text, encoding = self.to_text(), self.source.encoding
        try:
            return text.encode(encoding, self.unencodable)
        except UnicodeEncodeError:
            if encoding != "ascii":  # which UTF-8 only extends
                message = f"The translation does not fit in {encoding}, so it is saved as UTF-8."
                self.warn(1, "encoding", message)
        content = text.encode()
        if found := self.declaration and self.declaration.search(content):
            return content[: found.start(1)] + b"UTF-8" + content[found.end(1) :]
        return content


class Text(Document):
    """Plain text, with one line out for each line in."""

    def parse(self) -> None:
        for number, line in enumerate(self.source.text.split("\n"), 1):
            self.add(number, Segment.of([line]), self.source.line_starts[number - 1]).escape = str

"""The base of every format: a file's text, its passages, and edits that leave all other bytes unchanged."""

import codecs
import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

from crossdec.errors import InputError
from crossdec.formats.inline import Part, Passage
from crossdec.system.outputs import digest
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
        return ("" if span else self.bom) + "".join(text for _, text in self._stretches(edits, span))

    def moved_lines(self, edits: Iterable[Edit]) -> Callable[[int], int]:
        """Return a function that gives the line of the edited file to which one of the source has moved."""
        stretches, end = self._stretches(edits), self._newline[-1]
        starts = [span.start for span, _ in stretches]
        first_lines = list(accumulate((text.count(end) for _, text in stretches), initial=1))

        def moved(line: int) -> int:
            start, stop = self.line_starts[line - 1 : line + 1]
            at = bisect_right(starts, start) - 1
            span, text = stretches[at]
            offset = line - self.line_at(span.start)
            if first_lines[at + 1] - first_lines[at] != self.text.count("\n", span.start, span.stop):
                # An edit has added or removed lines around it, so it is found by its text if that stayed.
                lines, own = [one.strip() for one in text.split(end)], self.text[start:stop].strip()
                offset = lines.index(own) if own in lines else min(offset, len(lines) - 1)
            return first_lines[at] + offset

        return moved

    def _stretches(self, edits: Iterable[Edit], span: slice | None = None) -> list[tuple[slice, str]]:
        """Cut the file or its `span` at the outermost edits, and return each stretch with its new text."""
        # At one position, insertions come first, and then the outermost edit.
        ordered = sorted(edits, key=lambda e: (e.span.start, e.span.stop > e.span.start, -e.span.stop))
        starts = [edit.span.start for edit in ordered]

        def spell(part: Part) -> str:
            if isinstance(part, str):
                return part.replace("\n", self._newline)
            return "".join(text for _, text in cut(part.start, part.stop))

        def cut(start: int, stop: int) -> Iterator[tuple[slice, str]]:
            for edit in ordered[bisect_left(starts, start) : bisect_left(starts, stop)]:
                if edit.span.start < start or edit.span.stop > stop:
                    continue  # inside the edit before it, or around this stretch
                yield slice(start, edit.span.start), self._verbatim(start, edit.span.start)
                yield edit.span, "".join(map(spell, edit.parts))
                start = edit.span.stop
            yield slice(start, stop), self._verbatim(start, stop)

        return list(cut(span.start, span.stop) if span else cut(0, len(self.text) + 1))

    def _verbatim(self, start: int, stop: int) -> str:
        return self._raw[start + bisect_left(self._crlfs, start) : stop + bisect_left(self._crlfs, stop)]


@dataclass(frozen=True)
class FileWarning:
    """Something to review in a translated file. `line` is from 1, in the source file as it is afterwards."""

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

    def source_digests(self) -> dict[str, str]:
        """Return the digests, by name, of the texts in which a later run looks for changes."""
        return {"": digest(self.source.text)}

    def fits(self, passage: Passage, translation: Segment) -> bool:
        """Whether a stored translation can stand for a passage. If not, the model translates it."""
        return True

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
            for kind, message in warnings if passage.is_written else ():
                self.warn(passage.line, kind, message)
        elif passage.is_written:
            message = "The translation has no words, so the source text stays."
            self.refuse([passage], passage.line, "empty", message)

    def refuse(self, passages: Iterable[Passage], line: int, kind: str, message: str) -> None:
        """Warn that the translations of these passages are not used, so that a person must write them."""
        self.warn(line, kind, message)
        for passage in passages:
            passage.refusal = kind, message
            passage.provenance = passage.provenance and replace(passage.provenance, risk=1.0)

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

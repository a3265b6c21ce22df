"""A file's text, and edits that leave every other byte of it as it was."""

import codecs
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from crossdec.errors import InputError
from crossdec.system.text_files import BOM, open_text

MAX_DOCUMENT = 50_000_000  # characters; a document is held in memory

Part = str | slice  # new text, or a stretch of the source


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

"""The one place where bytes become text, and text becomes lines."""

import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from crossdec.errors import AccessError, FileError, InputError, MissingError, NotAFileError, NotAFolderError
from crossdec.system.charsets import find_encoding

MAX_SEGMENT = 1_000_000  # characters in a line, or in one side of a pair
DETECTION_WINDOW = 32 * 2**20  # bytes; a file's first accent can come late
BOM = "\ufeff"
BYTE_ORDER_MARKS = {
    BOM.encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
}
LINE_END = re.compile(r"\r\n?|\n")
FILE_ERRORS: dict[type[OSError], type[FileError]] = {
    FileNotFoundError: MissingError,
    PermissionError: AccessError,
    IsADirectoryError: NotAFileError,
    NotADirectoryError: NotAFolderError,
}


class Text:
    """Strictly decoded text whose errors name the file, the line and the remedy."""

    def __init__(self, binary: IO[bytes], encoding: str, name: str) -> None:
        self.name = name
        self.encoding = encoding
        self.bom = False  # known after the first read
        self._line = 1
        self._at_start = True
        try:
            self._stream = io.TextIOWrapper(binary, encoding, newline="")
        except LookupError:
            raise InputError(
                f"{encoding!r} is not a text encoding; give `encoding` a name such as utf-8 or cp1252."
            ) from None

    def __enter__(self) -> "Text":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._stream.closed:
            self._stream.detach()  # whoever opened the bytes closes them

    def rewind(self) -> None:
        self._stream.seek(0)
        self._line, self._at_start = 1, True

    def chunks(self) -> Iterator[str]:
        """The text in pieces, for formats that may be one long line."""
        try:
            while chunk := self._read(self._stream.read, 2**16):
                yield chunk
        except InputError:  # a failed read drops what it had decoded, so the line is found by reading again
            self.rewind()
            while piece := self._read(self._stream.readline, 2**16):
                self._line += piece.endswith(("\r", "\n"))
            raise

    def lines(self) -> Iterator[str]:
        """The lines with their ends.

        A lone CR ends a line only if it ends the first one. Elsewhere it is debris from a crawl,
        and breaking there would shift an alignment.
        """
        line, breaks_at_cr = "", None
        while piece := self._read(self._stream.readline, MAX_SEGMENT + 3):
            line += piece
            if len(line) > MAX_SEGMENT and (len(line) > MAX_SEGMENT + 2 or line[MAX_SEGMENT] not in "\r\n"):
                raise InputError(
                    f"{self.name}, line {self._line}: longer than {MAX_SEGMENT:,} characters; split it."
                )
            if breaks_at_cr is None:
                breaks_at_cr = piece.endswith("\r")
            if breaks_at_cr or not piece.endswith("\r"):
                yield line
                self._line += 1
                line = ""
        if line:
            yield line

    def bare_lines(self) -> Iterator[str]:
        return (line.rstrip("\r\n") for line in self.lines())

    def _read(self, method: Callable[[int], str], size: int) -> str:
        try:
            text = method(size)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the decoder runs a block ahead of the lines
                self._line += len(
                    LINE_END.findall(error.object[: error.start].decode(self.encoding, "ignore"))
                )
            raise InputError(
                f"{self.name}, line {self._line}: not {self.encoding}; "
                "mend the line, or name the file's encoding with `encoding`."
            ) from None
        if self._at_start:
            self.bom, text, self._at_start = text.startswith(BOM), text.removeprefix(BOM), False
        return text


@contextmanager
def open_text(
    path: str | os.PathLike[str], *, encoding: str | None = None, declaration: re.Pattern[bytes] | None = None
) -> Iterator[Text]:
    """Open a file, gzipped or not, in the given encoding, that of its byte-order mark or the detected one."""
    name = os.fspath(path)
    with ExitStack() as stack:
        binary: Any = stack.enter_context(_open_seekable(name))
        gzipped = binary.read(2) == b"\x1f\x8b"
        binary.seek(0)
        if gzipped:
            binary = stack.enter_context(gzip.GzipFile(fileobj=binary, mode="rb"))
        try:
            head = (
                binary.read(4) if encoding else binary.read(DETECTION_WINDOW) + binary.readline(MAX_SEGMENT)
            )
            binary.seek(0)
            if not encoding or encoding.lower().startswith("utf"):
                marked = (codec for mark, codec in BYTE_ORDER_MARKS.items() if head.startswith(mark))
                encoding = next(marked, encoding) or find_encoding(head, declaration)
            yield stack.enter_context(Text(binary, encoding, name))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{name} is a damaged gzip file ({error}); fetch or compress it again."
            ) from None


def read_lines(path: str | os.PathLike[str], *, encoding: str | None = None) -> Iterator[str]:
    """A text file's lines, without their ends."""
    with open_text(path, encoding=encoding) as text:
        yield from text.bare_lines()


def stream_lines(
    binary_stream: IO[bytes], *, encoding: str | None = None, name: str = "standard input"
) -> Iterator[str]:
    """Each line of a stream as soon as it arrives, which leaves no time to detect an encoding."""
    with Text(binary_stream, encoding or "utf-8", name) as text:
        yield from text.bare_lines()


@contextmanager
def _open_seekable(name: str) -> Iterator[IO[bytes]]:
    """A pipe can be read only once, so it is copied."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(name, "rb"))  # noqa: PTH123
        except OSError as error:
            kind = FILE_ERRORS.get(type(error), FileError)
            raise kind(f"cannot read {name} ({error.strerror}); check the path.") from None
        if file.seekable():
            yield file
        else:
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy

"""Text files: finding their encoding, decoding them strictly, and what counts as a line."""

import codecs
import gzip
import io
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import chardet
import webencodings

from crossdec.errors import AccessError, FileError, InputError, MissingError, NotAFileError, NotAFolderError

MAX_SEGMENT = 1_000_000  # characters in a line, or in one side of a pair
DETECTION_WINDOW = 32 * 2**20  # bytes; a file's first accent can come late
BOM = "\ufeff"
BYTE_ORDER_MARKS = {
    BOM.encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
}
LINE_END = re.compile(r"\r\n?|\n")
# JSON allows these unescaped, but many programs would break the line at them.
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
FILE_ERRORS: dict[type[OSError], type[FileError]] = {
    FileNotFoundError: MissingError,
    PermissionError: AccessError,
    IsADirectoryError: NotAFileError,
    NotADirectoryError: NotAFolderError,
}

# What chardet chooses among. With the rest of its hundred encodings, few answers would be sure.
CANDIDATES = (
    "utf-16-le utf-16-be utf-32-le utf-32-be iso2022_jp_2 cp932 euc_jis_2004 gb18030 big5hkscs cp949 cp874 "
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 koi8-r koi8-u "
    "iso8859-2 iso8859-5 iso8859-7 mac-roman cp850 cp866"
)
# chardet scores only a text's start, and ASCII would drown the bytes that tell encodings apart.
LONG_ASCII = re.compile(rb"(?<=[\0-\x7f]{16})[\0-\x7f]+(?=[\0-\x7f]{16})")
CONTROLS = re.compile("[\x80-\x9f]")  # what ISO 8859 makes of Windows' quotes and dashes
# Signs of a wrong reading as Windows-1252: a run of accents, a lone Ñ, a capital or a symbol inside a word.
NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}| [\xd0\xd1] |[a-z][\xc0-\xd6]"
    rb"|[A-Za-z][\x80-\x84\x86-\x89\x99\x9f\xa1-\xac\xbd][a-z]|[a-z][\x93\x94][a-z]"
)
LATIN_9 = re.compile(rb"[\xbc\xbd](?:u|il)|\d[ \xa0]?\xa4")  # œ and €, too rare for chardet to notice
LEAD = 8  # with n non-ASCII bytes, a clear answer scores 1 + LEAD / n times as much as any other reading
# Windows-1252 is by far the commonest, and the usual encoding of the languages that chardet does not know.
OTHER_SCORE, OTHER_LEAD = 0.15, 1.5  # any other answer needs this score, and this lead over Windows-1252
WESTERN_SIZE, WESTERN_SHARE = 256, 0.75  # from so many bytes on, it needs only this share of the best score


class TextStream:
    """A stream of strictly decoded text, whose errors name the file, the line and the remedy."""

    def __init__(self, binary: IO[bytes], encoding: str, name: str) -> None:
        self.name = name
        self.encoding = encoding
        self.bom = False  # known after the first read
        self._line = 1
        self._at_start = True
        try:
            self.stream = io.TextIOWrapper(binary, encoding, newline="")
        except LookupError:
            raise InputError(
                f"{encoding!r} is not a text encoding; give `encoding` a name such as utf-8 or cp1252."
            ) from None

    def rewind(self) -> None:
        self.stream.seek(0)
        self._line, self._at_start = 1, True

    def head(self, size: int) -> str:
        """Return the first `size` characters, and go back to the start."""
        head = next(self.chunks(size), "")
        self.rewind()
        return head

    def chunks(self, size: int = 2**16) -> Iterator[str]:
        """Yield the text in pieces, for formats that may be one long line."""
        try:
            while chunk := self._read(self.stream.read, size):
                yield chunk
        except InputError:  # a failed read drops what it had decoded, so the line is found by reading again
            self.rewind()
            while piece := self._read(self.stream.readline, 2**16):
                self._line += piece.endswith(("\r", "\n"))
            raise

    def lines(self) -> Iterator[str]:
        """Yield the lines with their ends.

        A lone CR ends a line only if it ends the first one. Elsewhere it is debris from a crawl,
        and breaking there would shift an alignment.
        """
        line, breaks_at_cr = "", None
        while piece := self._read(self.stream.readline, MAX_SEGMENT + 3):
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
        """Yield the lines without their ends."""
        return (line.rstrip("\r\n") for line in self.lines())

    def _read(self, method: Callable[[int], str], size: int) -> str:
        try:
            text = method(size)
        except GZIP_ERRORS as error:
            raise _damaged(self.name, error) from None
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the decoder runs a block ahead of the lines
                decoded = error.object[: error.start].decode(self.encoding, "ignore")
                self._line += len(LINE_END.findall(decoded))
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
) -> Iterator[TextStream]:
    """Open a file, gzipped or not, in the given encoding, that of its byte-order mark or the detected one.

    `declaration` captures the encoding that a file of this format names in its own text.
    """
    name = os.fspath(path)
    with ExitStack() as stack:
        try:
            binary: Any = stack.enter_context(open(name, "rb"))  # noqa: PTH123
        except OSError as error:
            kind = FILE_ERRORS.get(type(error), FileError)
            raise kind(f"cannot read {name} ({error.strerror}); check the path.") from None
        if not binary.seekable():  # a pipe is copied, so that it can be read twice
            pipe, binary = binary, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, binary)
            binary.seek(0)
        if binary.peek(2).startswith(b"\x1f\x8b"):
            binary = stack.enter_context(gzip.GzipFile(fileobj=binary, mode="rb"))
        try:
            head = binary.read(4 if encoding else DETECTION_WINDOW) + binary.readline(MAX_SEGMENT)
        except GZIP_ERRORS as error:
            raise _damaged(name, error) from None
        binary.seek(0)
        if not encoding or encoding.lower().startswith("utf"):
            marked = (codec for mark, codec in BYTE_ORDER_MARKS.items() if head.startswith(mark))
            encoding = next(marked, encoding) or _find_encoding(head, declaration)
        yield TextStream(binary, encoding, name)


def read_lines(path: str | os.PathLike[str], *, encoding: str | None = None) -> Iterator[str]:
    """Yield a text file's lines, without their ends."""
    with open_text(path, encoding=encoding) as text:
        yield from text.bare_lines()


def stream_lines(stdin: IO[bytes], *, encoding: str | None = None) -> Iterator[str]:
    """Yield each line of standard input as soon as it arrives. Its encoding is therefore not detected."""
    text = TextStream(stdin, encoding or "utf-8", "standard input")
    try:
        yield from text.bare_lines()
    finally:
        if not stdin.closed:
            text.stream.detach()  # whoever opened the bytes closes them


def json_line(**record: object) -> str:
    """Return the record as one line of JSON Lines."""
    return json.dumps(record, ensure_ascii=False).translate(LINE_BREAKS)


def _damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is a damaged gzip file ({error}); fetch or compress it again.")


def _find_encoding(head: bytes, declaration: re.Pattern[bytes] | None) -> str:
    """Return the encoding of a file that starts with `head`.

    Where nothing else is sure the answer is UTF-8, whose strict decoding refuses the file at the right line.
    """
    if _holds_utf8(head):  # an editor that saves as UTF-8 leaves the old declaration behind
        return "utf-8"
    return _declared(declaration.search(head) if declaration else None) or _detected(head) or "utf-8"


def _holds_utf8(head: bytes) -> bool:
    """Whether more of the text is valid UTF-8 than chance gives: half its characters, or some whole lines."""
    valid, non_ascii = head.decode("utf-8", "ignore"), _non_ascii(head)
    characters, stray_bytes = len(valid) - (len(head) - non_ascii), len(head) - len(valid.encode())
    if not characters or characters >= stray_bytes:
        return characters > 0
    lines = (line for line in head.splitlines() if line.decode("utf-8", "ignore").encode() == line)
    return 20 * _non_ascii(b"".join(lines)) > non_ascii


def _declared(match: re.Match[bytes] | None) -> str | None:
    """Return the encoding that a declaration names. A group `web_label` is read as browsers read it."""
    with suppress(LookupError, ValueError):  # a template says "CHARSET"
        if match:
            name = match[1].decode()
            if match.lastgroup == "web_label":
                web = webencodings.lookup(name) or webencodings.lookup(codecs.lookup(name).name)
                name = web.codec_info.name.replace("gbk", "gb18030") if web else name
            if b"charset".decode(name) == "charset":  # a "UTF-16" that could be read as ASCII is not true
                return name
    return None


def _detected(head: bytes) -> str | None:
    """Return chardet's answer if it is well ahead of the others, since its scores are only similarities."""
    non_ascii = _non_ascii(head)
    sample = LONG_ASCII.sub(b" ", head) if non_ascii and b"\0" not in head else head
    answers = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=max(1, len(sample)),
        include_encodings=CANDIDATES.split(),
        no_match_encoding=None,
        empty_input_encoding=None,
        compat_names=False,
    )
    scores = {answer["encoding"]: answer["confidence"] for answer in answers if answer["encoding"]}
    best = next(iter(scores), None)
    if best is None or best.startswith(("utf", "iso2022")):  # these show in the bytes' structure
        return best
    if not non_ascii:
        return None
    reading = sample.decode(best, "replace")
    others = ((sample.decode(name, "replace"), score) for name, score in scores.items())
    rival = next((score for text, score in others if text != reading and not CONTROLS.search(text)), 0)
    clear, western = scores[best] >= rival * (1 + LEAD / non_ascii), scores.get("cp1252", 0)
    if reading == sample.decode("cp1252", "replace"):
        likely = clear or len(head) >= WESTERN_SIZE
    elif clear and scores[best] >= max(OTHER_SCORE, OTHER_LEAD * western):
        return best
    else:
        likely = len(head) >= WESTERN_SIZE and western >= WESTERN_SHARE * scores[best]
    odd = 50 * len(NOT_WESTERN.findall(sample)) > non_ascii or LATIN_9.search(sample)
    return "cp1252" if likely and not odd else None


def _non_ascii(data: bytes) -> int:
    return len(data.translate(None, bytes(range(128))))

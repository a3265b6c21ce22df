"""What every format offers: its segments out, and the file with their translations in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from crossdec.errors import InputError
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit, Source
from crossdec.formats.tokens import Token
from crossdec.system.text_files import MAX_SEGMENT
from crossdec.text.languages import are_different, implies, language_tag, parse_language

EARLIER = "Earlier translation"  # starts a comment or a note that keeps one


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


class Catalogue(Document):
    """A file of strings, into which an earlier translation is merged with all that people wrote there.

    Where both files translate a string, the source's translation stays, unless `previous_wins`. Even then a
    draft does not take the place of a reviewed translation.
    """

    def __init__(
        self,
        source: Source,
        languages: Languages,
        previous: Source | None = None,
        previous_wins: bool = False,
    ) -> None:
        self.previous, self.previous_wins = previous, previous_wins
        self.has_translations = False  # whether the source itself holds any
        self.misfits: list[str] = []  # why earlier translations could not be kept
        super().__init__(source, languages)

    @classmethod
    @abstractmethod
    def texts(cls, source: Source) -> set[str]:
        """All that people may have written in a translated file: translations, comments and notes."""

    @classmethod
    def reviewed(cls, source: Source) -> set[str]:
        """The translations that a file marks as reviewed, each with its source. That mark is work too."""
        return set()

    def declared_target(self, own: str | None, earlier: str | None) -> str | None:
        """The source's or the earlier file's code for the target, if it says all that the user's tag does.

        A region that the source or the output already names is never changed.
        """
        tag = self.languages.target_tag
        for code, is_fixed in ((own, True), (earlier, self.previous_wins)):
            language = parse_language(code or "")
            if code and (tag is None or implies(code, tag) or (is_fixed and language and language.territory)):
                return code
        return None

    def add(self, line: int, tokens: Sequence[Token]) -> Segment:
        segment = super().add(line, tokens)
        segment.is_message = True
        return segment

    def check_target(self, declared: str | None, source: Source) -> None:
        if self.languages.is_other(declared, self.languages.target):
            raise InputError(
                f"{source.name} is a catalogue for {declared!r}, but the model writes "
                f"{self.languages.target!r}; choose another `model` or `target_lang`, or another file."
            )


def wording(text: str) -> tuple[str, ...]:
    """A source's words and signs. While they stay the same, its earlier translation is worth reviewing."""
    return tuple(re.findall(r"\w+|[%${}<>@#]", re.sub("[&_]", "", text).casefold())) or (text,)

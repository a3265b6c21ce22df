"""Plain text: one line out for each line in."""

import re
from collections.abc import Iterator

from crossdec.formats.document import Document
from crossdec.formats.source import Edit
from crossdec.formats.tokens import Kind, Token, plain

LINE = re.compile(r"\S(?:[^\n]*\S)?")


class PlainText(Document):
    def parse(self) -> None:
        self._lines = [
            (slice(*line.span()), self.add(self.source.line_at(line.start()), [Token(Kind.TEXT, line[0])]))
            for line in LINE.finditer(self.source.text)
        ]

    def edits(self) -> Iterator[Edit]:
        return (Edit(span, [plain(line.translation)]) for span, line in self._lines if line.changed)

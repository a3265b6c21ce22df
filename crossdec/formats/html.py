"""HTML pages and fragments: the text, `alt` and `title` are translated."""

import re
from collections.abc import Iterator
from functools import partial

from crossdec.formats.document import Document
from crossdec.formats.html_tokens import Scanner, blank_out, escape_text
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit
from crossdec.formats.tokens import Token, extent, runs, spell, words

QUOTES = {'"': "&quot;", "'": "&#39;"}


class Html(Document):
    declaration = re.compile(
        rb"\A(?><!--.*?(?:-->|\Z)|.){0,4096}?<(?:meta\s[^<>]{0,200}?charset|\?xml[^<>]{0,80}?encoding)"
        rb"""\s*=\s*["']?(?P<web_label>[\w.:-]+)""",
        re.IGNORECASE | re.DOTALL,
    )
    unencodable = "xmlcharrefreplace"

    def parse(self) -> None:
        scanner = Scanner(self)
        scanner.scan(blank_out(self.source.text), lambda position: position)
        self._texts = HtmlTexts(self)
        self._texts.collect(scanner)

    def edits(self) -> Iterator[Edit]:
        return self._texts.edits()


class HtmlTexts:
    """The segments that a scanner found, written back as HTML."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._segments: list[tuple[Segment, str | None]] = []  # each with its attribute's quote
        self._languages: list[Edit] = []

    def collect(self, scanner: Scanner, *, only_attributes: bool = False) -> None:
        groups: list[tuple[list[Token], str | None]] = [
            (found.tokens, found.quote) for found in scanner.attributes
        ]
        groups += [] if only_attributes else [(scanner.take(), None)]
        for tokens, quote in groups:
            for run in runs(tokens) if quote != "" or len(tokens) == 1 else ():
                line = self._document.source.line_at(extent(run).start)
                self._segments.append((self._document.add(line, run), quote))
        self._languages += scanner.edits
        scanner.attributes, scanner.edits = [], []

    def edits(self) -> Iterator[Edit]:
        yield from self._languages
        for segment, quote in self._segments:
            if segment.changed:
                parts = spell(
                    segment.translation, partial(_escape, source=words(segment.tokens), quote=quote)
                )
                yield Edit(extent(segment.tokens), ['"', *parts, '"'] if quote == "" else parts)


def _escape(text: str, source: str, quote: str | None) -> str:
    text = escape_text(text, source).replace(">", "&gt;")
    return text if quote is None else text.replace(quote or '"', QUOTES[quote or '"'])

"""Where the tags, the text and the comments of some HTML are.

The standard library's tokenizer is used because it gives positions. A tree written back by lxml would differ
from the file in its quotes, its entities, its addresses and the tags that it leaves implied.
"""

import re
from html.parser import HTMLParser


class Tokenizer(HTMLParser):
    """`found` has the start of each tag, text or comment. `end` is that of one that never closes."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[tuple[int, str, str]] = []
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        # `close` would retry each unclosed tag, in quadratic time. A last tag flushes the text before it.
        # Browsers read `<![...>` as a comment, and some versions of the parser fail on it.
        self.feed(re.sub(r"<!\[(?!CDATA\[)", "<!_", text) + "<")
        self.end = min(self._position(), len(text))

    def _position(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def _note(self, kind: str, name: str = "") -> None:
        if kind != "text" or not self.found or self.found[-1][1] != "text":
            self.found.append((self._position(), kind, name))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._note("start", tag)

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self._note("start", tag)

    def handle_endtag(self, tag: str) -> None:
        self._note("end", tag)

    def handle_data(self, data: str) -> None:
        self._note("text")

    def handle_comment(self, data: str) -> None:
        self._note("comment")

    def handle_decl(self, decl: str) -> None:
        self._note("other")

    def handle_pi(self, data: str) -> None:
        self._note("other")

    def unknown_decl(self, data: str) -> None:
        self._note("other")

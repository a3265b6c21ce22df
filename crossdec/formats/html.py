"""HTML pages and fragments: the text, `alt` and `title` are translated."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from html.parser import HTMLParser

from crossdec.formats.document import Document, Edit
from crossdec.formats.inline import (
    ENTITY,
    MAX_NESTING,
    SEPARATOR,
    Kind,
    Segment,
    Token,
    extent,
    runs,
    spell,
    words,
)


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


BLOCKS = {
    "address", "article", "aside", "base", "blockquote", "body", "button", "caption", "center", "col",
    "colgroup", "dd", "details", "dialog", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer",
    "form", "h1", "h2", "h3", "h4", "h5", "h6", "head", "header", "hgroup", "hr", "html", "iframe", "legend",
    "li", "link", "main", "menu", "meta", "nav", "noscript", "ol", "optgroup", "option", "p", "pre", "script",
    "section", "select", "style", "summary", "table", "tbody", "td", "template", "textarea", "tfoot", "th",
    "thead", "title", "tr", "ul", "xmp",
}  # fmt: skip
VOID = {
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track",
    "wbr",
}  # fmt: skip
VERBATIM = {
    "code", "kbd", "math", "pre", "samp", "script", "style", "svg", "textarea", "tt", "var", "xmp",
}  # fmt: skip
# A start tag ends these elements, if one of them is the innermost.
IMPLIED_ENDS = {
    **dict.fromkeys(["dd", "dt"], ("dd", "dt")),
    **dict.fromkeys(["td", "th"], ("td", "th")),
    **{"tr": ("td", "th", "tr"), "li": ("li",), "option": ("option",), "body": ("head",)},
}
LANGUAGE_TAG = re.compile(r"[a-zA-Z]{2,3}([-_]\w+)*")
ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+)))?""")

# Before parsing, a template's code is blanked out with as many of these noncharacters.
FILLERS = {Kind.WORD: "\ufdd0", Kind.MARK: "\ufdd1", Kind.BREAK: "\ufdd2"}
KINDS = {filler: kind for kind, filler in FILLERS.items()}
_CODE = r"(?:(?!</|\{[{%#]|<%|<\?)[^`\n]){0,500}?"
TEMPLATE = re.compile(
    rf"(?P<BREAK>\{{%{_CODE}%\}}|\{{#{_CODE}#\}}|\{{\{{[<%#/]{_CODE}\}}\}}|<%(?!=){_CODE}%>|<\?php{_CODE}\?>)"
    rf"|(?P<WORD>\{{\{{\{{?{_CODE}\}}\}}\}}?|<%={_CODE}%>|<\?={_CODE}\?>)"
)
LAYOUT = re.compile(
    rf"\A{SEPARATOR}(?=\S)|"
    r"(?P<wrap>(?<![ \t])[ \t\r]*+\n[ \t\r\n]*)|\A[ \t]+|(?<![ \t])[ \t]++\Z|\ufdd0+|\ufdd1+|\ufdd2+"
)

Locate = Callable[[int], int]  # from a position in the text being parsed to one in the file


@dataclass
class Attribute:
    """An attribute to translate, or Markdown's title of a link."""

    tokens: list[Token]
    quote: str


@dataclass(eq=False)
class _Element:
    name: str
    hidden: bool  # its text is not translated
    first: int  # its start tag's index among the tokens
    is_plain: bool = True  # it holds no block, and nothing that is translated


def blank_out(text: str, pattern: re.Pattern[str] = TEMPLATE) -> str:
    """Each group of `pattern` is named after the kind of token that its matches become."""
    return pattern.sub(lambda found: FILLERS[Kind[found.lastgroup or ""]] * len(found[0]), text)


def escape_text(text: str, source: str) -> str:
    """`text` as HTML. It may use the entities that `source`, the HTML that it translates, has."""
    own = {entity for entity in ENTITY.findall(source) if html.unescape(entity) != entity}
    text = re.sub(
        rf"{ENTITY.pattern}|&", lambda found: found[0] if found[0] in own else "&amp;" + found[0][1:], text
    )
    return text.replace("<", "&lt;")


class Scanner:
    """Collects tokens and attributes, and knows which elements are open and whether they are translated."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.tokens: list[Token] = []
        self.attributes: list[Attribute] = []
        self.edits: list[Edit] = []
        self._open: list[_Element] = []

    @property
    def hidden(self) -> bool:
        return bool(self._open) and self._open[-1].hidden

    def add(self, kind: Kind, span: slice, *, text: str | None = None, name: str = "") -> Token:
        text = self.document.source.text[span] if text is None else text
        self.tokens.append(Token(Kind.BREAK if self.hidden else kind, text, span, name))
        return self.tokens[-1]

    def add_text(self, text: str, start: int, locate: Locate) -> None:
        for token in self.text_tokens(text, start, locate):
            self.tokens.append(replace(token, kind=Kind.BREAK) if self.hidden else token)

    def text_tokens(self, text: str, start: int, locate: Locate) -> Iterator[Token]:
        cuts = [cut for match in LAYOUT.finditer(text) for cut in match.span()]
        for i, (left, right) in enumerate(zip([0, *cuts], [*cuts, len(text)], strict=True)):
            if piece := text[left:right]:
                span = slice(locate(start + left), locate(start + right))
                if kind := KINDS.get(piece[0]):
                    yield Token(kind, self.document.source.text[span], span)
                elif i % 2 and "\n" in piece:
                    yield Token(Kind.WRAP, "\n", span)
                else:
                    yield Token(Kind.TEXT, re.sub(r"[ \t\r\f]+", " ", piece), span)

    def scan(self, text: str, locate: Locate) -> None:
        """Add the tokens of some HTML, whose templates are already blanked out."""
        events = Tokenizer(text)
        stops = [*(start for start, _, _ in events.found[1:]), events.end]
        for (start, kind, name), stop in zip(events.found, stops, strict=False):
            span = slice(locate(start), locate(stop))
            if kind == "text":
                self.add_text(text[start:stop], start, locate)
            elif kind == "end":
                self._end_tag(name, span)
            elif kind == "start":
                self._start_tag(name, span, text[start:stop], start, locate)
            else:
                self.add(Kind.MARK if kind == "comment" else Kind.BREAK, span)
        if text[events.end :].strip() and not self.hidden:
            line = self.document.source.line_at(locate(events.end))
            self.document.warn(
                line, "skipped", "A tag or comment is never closed, so what follows is not translated."
            )

    def take(self) -> list[Token]:
        """The tokens so far. The elements that are open stay so."""
        tokens, self.tokens = self.tokens, []
        for element in self._open:
            element.is_plain = False
        for i, token in enumerate(tokens):
            if token.name == "br" and token.kind is Kind.MARK:
                # A sentence runs on over a line break only in lower case. Addresses and verses do not.
                before, after = (
                    words(tokens[max(0, i - 3) : i]).rstrip(),
                    words(tokens[i + 1 : i + 4]).lstrip(),
                )
                if not (after[:1].islower() and (before[-1:].isalpha() or before.endswith(","))):
                    token.kind = Kind.BREAK
        return tokens

    def _start_tag(self, name: str, span: slice, tag: str, start: int, locate: Locate) -> None:
        ends = (
            *IMPLIED_ENDS.get(name, ()),
            *(["p"] if name in BLOCKS - {"button", "select", "script"} else []),
        )
        while (
            block := next((e for e in reversed(self._open) if e.name in BLOCKS), None)
        ) and block.name in ends:
            del self._open[self._open.index(block) :]
        found = {match[1].lower(): match for match in reversed(list(ATTRIBUTE.finditer(tag, 1 + len(name))))}
        values = {key: match[match.lastindex or 1] for key, match in found.items() if match.lastindex != 1}
        was_hidden, hidden = self.hidden, self._is_hidden(name, values)
        if not hidden:
            self._read_attributes(name, found, lambda at: locate(start + at))
        if name in BLOCKS or (was_hidden and not hidden):
            for element in self._open:
                element.is_plain = False
        is_empty = name in VOID or tag.endswith("/>")
        kind = (
            Kind.BREAK
            if name in BLOCKS or (hidden and not is_empty)
            else Kind.MARK
            if is_empty
            else Kind.OPEN
        )
        self.add(kind, span, name=name)
        if not is_empty and (
            name in BLOCKS or hidden != was_hidden or any(e.name == name for e in self._open)
        ):
            self._open.append(_Element(name, hidden, len(self.tokens) - 1))
            if len(self._open) > MAX_NESTING:
                line = self.document.source.line_at(span.start)
                raise self.document.error(line, f"elements nested over {MAX_NESTING} deep; close them")

    def _end_tag(self, name: str, span: slice) -> None:
        self.add(Kind.BREAK if name in BLOCKS else Kind.CLOSE, span, name=name)
        element = next((element for element in reversed(self._open) if element.name == name), None)
        if element is None:
            return
        del self._open[self._open.index(element) :]
        if element.hidden and element.is_plain and name not in BLOCKS and not self.hidden:
            start = (self.tokens[element.first].span or span).start
            del self.tokens[element.first :]
            self.add(Kind.MARK if name == "svg" else Kind.WORD, slice(start, span.stop))

    def _is_hidden(self, name: str, values: dict[str, str]) -> bool:
        languages, wanted = self.document.languages, values.get("translate", "").lower()
        if name in ("script", "style") or wanted in ("yes", "no"):
            return wanted != "yes" or name in ("script", "style")
        is_foreign = name not in ("html", "body") and languages.is_other(values.get("lang"), languages.source)
        return (
            self.hidden or is_foreign or name in VERBATIM or "notranslate" in values.get("class", "").split()
        )

    def _read_attributes(self, name: str, found: dict[str, re.Match[str]], locate: Locate) -> None:
        target = self.document.languages.target_tag
        for key, match in found.items():
            group = match.lastindex or 1
            value, start = match[group], match.start(group)
            if group > 1 and key in ("alt", "title") and name != "link":  # a style sheet's title is its name
                tokens = list(self.text_tokens(value, start, locate))
                self.attributes.append(Attribute(tokens, {2: '"', 3: "'"}.get(group, "")))
            elif group > 1 and key in ("lang", "xml:lang") and target and LANGUAGE_TAG.fullmatch(value):
                self.document.check_source(value, self.document.source.line_at(locate(start)))
                self.edits.append(Edit(slice(locate(start), locate(start + len(value))), [target]))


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

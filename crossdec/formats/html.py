"""HTML pages and fragments, whose text and readable attributes are translated. Markdown's HTML is too.

The file is scanned for its tags, and no tree is built: one written back by lxml would differ from the file
in its quotes, its entities, its addresses and the tags that it leaves implied.
"""

import html
import re
from dataclasses import dataclass, replace
from functools import partial

from langcodes import Language

from crossdec.formats import xml
from crossdec.formats.document import Document, Edit
from crossdec.formats.inline import ESCAPE, WRAP, Escape, Passage, passages, split, words_of
from crossdec.text.languages import are_different
from crossdec.text.segment import Kind, Piece, Segment, Span

MAX_NESTING = 200
# No sentence crosses the tags of a block. A control is a block that may stand inside a paragraph.
CONTROLS = {"audio", "button", "input", "label", "script", "select", "textarea", "video"}
BLOCKS = CONTROLS | {
    "address", "article", "aside", "base", "blockquote", "body", "caption", "center", "col", "colgroup", "dd",
    "details", "dialog", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2",
    "h3", "h4", "h5", "h6", "head", "header", "hgroup", "hr", "html", "iframe", "legend", "li", "link",
    "main", "menu", "meta", "nav", "noscript", "ol", "optgroup", "option", "p", "pre", "section", "style",
    "summary", "table", "tbody", "td", "template", "tfoot", "th", "thead", "title", "tr", "ul", "xmp",
}  # fmt: skip
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
RAW_TEXT = {"script", "style", "textarea", "xmp"}  # these hold no tags
VERBATIM = {"code", "kbd", "math", "pre", "samp", "tt", "var", *RAW_TEXT}
# A start tag ends these elements, if one of them is the innermost.
IMPLIED_ENDS = {
    **dict.fromkeys(["dd", "dt"], ("dd", "dt")),
    **dict.fromkeys(["td", "th"], ("td", "th")),
    **{"tr": ("td", "th", "tr"), "li": ("li",), "option": ("option",), "body": ("head",)},
}
# The name or the class of an element whose text is an icon's name.
ICON_TAG, ICON_CLASS = "(?:svg|(?:mat|md|v|q)-icon)", "(?:material-(?:icons|symbols)|google-symbols)"
ICON = re.compile(rf"{ICON_TAG}\s|.*\s{ICON_CLASS}", re.DOTALL)
READABLE = re.compile(
    r"alt|title|label|placeholder|aria-(?:label|(?:role)?description|placeholder|valuetext)"
)
READABLE_META = re.compile(r"(?i)description|(?:og|twitter):(?:title|description|image:alt)")
RIGHT_TO_LEFT = ("Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa")  # scripts
LANGUAGE_TAG = re.compile(r"[a-zA-Z]{2,3}([-_]\w+)*")

TOKEN = re.compile(
    r"""(?P<tag><(?P<slash>/?)(?P<name>[a-zA-Z][^\s/>]*+)(?:=\s*"[^"]*"|=\s*'[^']*'|[^>])*+>)"""
    r"|(?P<comment><!--(?:-?>|.*?--!?>))|<!\[CDATA\[.*?]]>|<(?!!--|!\[CDATA\[|/[a-zA-Z])[!?/][^>]*+>"
    r"|(?P<unclosed><[a-zA-Z!?/].*)|(?P<text>.(?:[^<]++|<(?![a-zA-Z!?/]))*+)",
    re.DOTALL,
)
ATTRIBUTE = re.compile(r"""([^\s/>=]+)\s*=\s*(?P<quote>["']?)(?P<value>(?<=")[^"]*|(?<=')[^']*|[^\s>]+)\2""")
ENTITY = r"&#?\w{1,32};|&(?:nbsp|copy|reg)\b"  # browsers read these three without their semicolon too
QUOTES = {'"': "&quot;", "'": "&#39;"}
# A template's code. Before the scan it is blanked out with the character of the kind that names its group.
_CODE = r"(?:(?!</|\{[{%#]|<%|<\?|\n\n)[^`]){0,1000}?"
TEMPLATE = (
    r"(?P<BREAK>\{(?:%|\{[<%])-?\s*(?P<code>highlight|codeblock|mermaid|katex|comment|schema|javascript|stylesheet)\s"
    r"(?:(?!(?:\{%|\{[<%])-?\s*(?P=code))[\s\S])*?(?:end|/)(?P=code)\s*-?[%>]\}\}?|<\?php(?:(?!<\?php)[\s\S])*?\?>"
    rf"|\{{%{_CODE}%\}}|\{{#{_CODE}#\}}|\{{\{{[<%#/]{_CODE}\}}\}}|<%(?!=){_CODE}%>)"
    rf"|(?P<WORD>\{{\{{\{{?{_CODE}\}}\}}\}}?|<%={_CODE}%>|<\?={_CODE}\?>)"
)
# What is no plain text between two tags. Markdown blanks out a container's fence as a heading.
IN_TEXT = re.compile(
    rf"(?P<WORD>{Kind.WORD}+)|(?P<SYMBOL>{Kind.SYMBOL}+)|(?P<BREAK>(?:# )?{Kind.BREAK}+|(?:&nbsp;){{2,}})"
    rf"|(?P<entity>{ENTITY})|(?P<space>[ \t\r\f\n]{{2,}}|[\t\r\f\n])"
)

Attributes = dict[str, re.Match[str]]  # each one's match in its tag, by its name


class Html(Document):
    declaration = re.compile(
        rb"\A(?><!--.*?(?:-->|\Z)|.){0,4096}?<(?:meta\s[^<>]{0,200}?charset|\?xml[^<>]{0,80}?encoding)"
        rb"""\s*=\s*["']?(?P<web_label>[\w.:-]+)""",
        re.IGNORECASE | re.DOTALL,
    )
    unencodable = "xmlcharrefreplace"

    def parse(self) -> None:
        scanner = Scanner(self)
        scanner.add_html(re.sub(TEMPLATE, blanked, self.source.text))
        scanner.take(xml.escape)


@dataclass(eq=False)
class Element:
    """An element whose end tag has not been read yet."""

    name: str
    is_hidden: bool  # its text is not translated
    first: int  # its start tag's index among the scanner's pieces
    kind: Kind  # a hidden element becomes one span of this kind, unless it is BREAK


class Scanner:
    """Reads a page from `position` on into pieces, and knows which elements are open.

    The methods that add a text are given the file's next characters, with templates blanked out.
    """

    def __init__(self, document: Document) -> None:
        self.document = document
        self.position = 0
        self.pieces: list[Piece] = []
        self.elements: list[Element] = []

    @property
    def is_hidden(self) -> bool:
        return bool(self.elements) and self.elements[-1].is_hidden

    def add(self, length: int, kind: Kind, name: str = "", reading: str = "") -> None:
        """Add the next characters as one span."""
        text = self.document.source.text[self.position : self.position + length]
        self.pieces.append(Span(text, Kind.BREAK) if self.is_hidden else Span(text, kind, name, reading))
        self.position += length

    def add_text(self, text: str) -> None:
        if self.is_hidden:
            return self.add(len(text), Kind.BREAK)
        self.pieces += self.read_text(text, self.position)
        self.position += len(text)

    def add_html(self, text: str) -> None:
        end = 0
        while token := TOKEN.match(text, end):
            name, end = (token["name"] or "").lower(), token.end()
            if token["text"]:
                self.add_text(token[0])
            elif token["slash"]:
                self._end_tag(name, len(token[0]))
            elif name:
                self._start_tag(name, token[0])
            else:
                if token["unclosed"] and not self.is_hidden:
                    message = "A tag or comment is never closed, so what follows is not translated."
                    self.document.warn(self.document.source.line_at(self.position), "skipped", message)
                self.add(len(token[0]), Kind.SYMBOL if token["comment"] else Kind.BREAK)
            if name in RAW_TEXT and not (token["slash"] or token[0].endswith("/>")):
                closing = re.compile(rf"(?i)</{name}\b").search(text, end)
                end = closing.start() if closing else len(text)
                self.add_text(text[token.end() : end])

    def read_text(self, text: str, start: int) -> Segment:
        """Read some text without tags, which is at `start` in the file."""
        own = self.document.source.text[start : start + len(text)]

        def piece_for(found: re.Match[str]) -> Piece:
            spelling = own[found.start() : found.end()]
            if not found["space"]:
                return entity(spelling) if found["entity"] else Span(spelling, Kind[found.lastgroup or ""])
            if spelling.replace(">", "").strip():  # it is only blanked out, and not a quote's marks
                return spelling
            return Span(spelling, Kind.SYMBOL, WRAP if "\n" in spelling else "", " ")

        return split(own, IN_TEXT.finditer(text), piece_for)

    def take(self, escape: Escape | None = None) -> list[Passage]:
        """Add the pieces so far to the document, and return their passages. Open elements stay open."""
        pieces, self.pieces = self.pieces, []
        for element in self.elements:
            element.kind = Kind.BREAK
        for i, piece in enumerate(pieces):
            if isinstance(piece, Span) and piece.name == "br":
                # A sentence runs on over a line break only in lower case. Addresses and verses do not.
                before, after = words_of(pieces[max(0, i - 3) : i]), words_of(pieces[i + 1 : i + 4])
                if not (after[:1].islower() and (before[-1:].isalpha() or before.endswith(","))):
                    pieces[i] = replace(piece, kind=Kind.BREAK)
        page = Segment.of(pieces)
        return self.add_passages(page, self.position - len(str(page)), escape)

    def add_passages(self, text: Segment, start: int, escape: Escape | None = None) -> list[Passage]:
        line_at = self.document.source.line_at
        added = [self.document.add(line_at(at), passage, at) for at, passage in passages(text, start)]
        for passage in added:
            passage.escape = escape
        return added

    def _start_tag(self, name: str, tag: str) -> None:
        ends = [*IMPLIED_ENDS.get(name, ())]
        if name in BLOCKS - CONTROLS:
            ends.append("p")
        while (block := self._innermost(BLOCKS)) and block.name in ends:
            del self.elements[self.elements.index(block) :]
        attributes: Attributes = {}
        for found in ATTRIBUTE.finditer(tag, 1 + len(name)):
            attributes.setdefault(found[1].lower(), found)
        values = {key: found["value"] for key, found in attributes.items()}
        is_excluded, is_icon = self._is_excluded(name, values), ICON.match(f"{name} {values.get('class')}")
        is_code = name in ("script", "style") or (name in VERBATIM and values.get("translate") != "yes")
        is_hidden, was_hidden = is_excluded or is_code or bool(is_icon), self.is_hidden
        if not is_excluded:
            self._add_attributes(name, attributes, values)
            self._set_language(name, attributes, values)
        if name in BLOCKS or (was_hidden and not is_hidden):
            for element in self.elements:
                element.kind = Kind.BREAK
        # In a minified page, the slash of `<a href=/docs/>` belongs to the address.
        if name in VOID or (tag.endswith("/>") and not tag.endswith(f"={values.get('href')}>")):
            return self.add(len(tag), Kind.BREAK if name in BLOCKS else Kind.SYMBOL, name)
        self.add(len(tag), Kind.BREAK if name in BLOCKS or is_hidden else Kind.OPEN, name)
        if name in BLOCKS or is_hidden != was_hidden or self._innermost({name}):
            kind = Kind.BREAK if name in BLOCKS or not is_hidden else Kind.SYMBOL if is_icon else Kind.WORD
            self.elements.append(Element(name, is_hidden, len(self.pieces) - 1, kind))
        if len(self.elements) > MAX_NESTING:
            line = self.document.source.line_at(self.position)
            raise self.document.error(line, f"elements nested over {MAX_NESTING} deep; close them")

    def _end_tag(self, name: str, length: int) -> None:
        self.add(length, Kind.BREAK if name in BLOCKS else Kind.CLOSE, name)
        if element := self._innermost({name}):
            del self.elements[self.elements.index(element) :]
            if element.kind is not Kind.BREAK and not self.is_hidden:
                whole = str(Segment.of(self.pieces[element.first :]))
                self.pieces[element.first :] = [Span(whole, element.kind)]

    def _innermost(self, names: set[str]) -> Element | None:
        return next((element for element in reversed(self.elements) if element.name in names), None)

    def _is_excluded(self, name: str, values: dict[str, str]) -> bool:
        """Whether the page says that an element is not to be translated, or is in another language."""
        if (wanted := values.get("translate", "").lower()) in ("yes", "no"):
            return wanted == "no"
        is_foreign = are_different(values.get("lang"), self.document.languages.source)
        is_marked = "notranslate" in values.get("class", "").split()
        return self.is_hidden or is_marked or (is_foreign and name not in ("html", "body"))

    def _add_attributes(self, name: str, attributes: Attributes, values: dict[str, str]) -> None:
        keys = [key for key in attributes if READABLE.fullmatch(key) and name not in ("link", "style")]
        if name == "input" and values.get("type", "").lower() in ("submit", "button", "reset"):
            keys.append("value")
        if name == "meta" and READABLE_META.fullmatch(values.get("name") or values.get("property", "")):
            keys.append("content")
        for found in sorted(filter(None, map(attributes.get, keys)), key=re.Match.start):
            start, quote, value = self.position + found.start("value"), found["quote"], found["value"]
            # A bare value gets quotes, so it must be one passage.
            if quote or not IN_TEXT.search(value):
                self.add_passages(self.read_text(value, start), start, partial(_escape_value, quote))

    def _set_language(self, name: str, attributes: Attributes, values: dict[str, str]) -> None:
        """Make `lang` the target language, and `dir` its direction."""
        target = self.document.languages.target_tag
        if target is None:
            return
        changes = {key: target for key in ("lang", "xml:lang") if LANGUAGE_TAG.fullmatch(values.get(key, ""))}
        for key in changes:
            self.document.check_source(values[key], self.document.source.line_at(self.position))
        is_rtl = Language.get(target).maximize().script in RIGHT_TO_LEFT
        if values.get("dir") in ("ltr", "rtl") and (changes or name in ("html", "body")):
            changes["dir"] = "rtl" if is_rtl else "ltr"
        elif is_rtl and "dir" not in values and (changes or name == "html"):
            self.document.changes.append(Edit.insertion(self.position + 1 + len(name), ' dir="rtl"'))
        for key, value in changes.items():
            start, stop = (self.position + at for at in attributes[key].span("value"))
            self.document.changes.append(Edit(slice(start, stop), [value]))


def blanked(code: re.Match[str]) -> str:
    """Return as many characters of a span's kind as a match has. Its group's name says which kind."""
    return Kind[code.lastgroup or ""] * len(code[0])


def entity(spelling: str) -> Span:
    """Return the span of a character reference, which reads as its character if it is known."""
    character = html.unescape(spelling)
    if len(character) == 1:
        return Span(spelling, Kind.SYMBOL, ESCAPE, character)
    return Span(spelling, Kind.WORD)


def _escape_value(quote: str, text: str) -> str:
    """Spell the text of an attribute's value, and give it quotes if it has none."""
    text = xml.escape(text).replace(quote or '"', QUOTES[quote or '"'])
    return text if quote else f'"{text}"'

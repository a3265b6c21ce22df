"""What XLIFF 1.2 and 2 say about a unit and its inline elements, for translating and for reading corpora."""

import re
from collections.abc import Iterator
from functools import cached_property

from crossdec.formats import xml
from crossdec.formats.document import Source
from crossdec.formats.inline import OUTER_SPACE, STRING_LAYOUT, Kind, Token, pair_up, string_tokens

UNITS = ("trans-unit", "segment")  # in XLIFF 1.2, and in 2
UNTRANSLATED = ("new", "needs-translation", "initial")
NEEDS_REVIEW = "needs-review-translation"
# These hold the original document's markup, or nothing. Any other inline element (g, pc, mrk, hi) holds text.
CODES = {
    **dict.fromkeys(["bpt", "bx", "sc", "sm"], Kind.OPEN),
    **dict.fromkeys(["ept", "ex", "ec", "em"], Kind.CLOSE),
    **dict.fromkeys(["it", "ut", "cp"], Kind.MARK),
    **dict.fromkeys(["x", "ph"], Kind.WORD),
}
LINE_BREAK = re.compile(r"\b(lb|br|line_break)\b", re.IGNORECASE)
FORMATTING = re.compile(r"(x-)?(image|img|fmt|link|pb|bold|italic|underlined?|b|i|u)|(x-)?html-.*")
# Unless space is preserved, a line break with indentation lays out the file and not the text.
INDENTED = re.compile(rf"(?P<wrap>(?<![ \t])[ \t]*+\n[ \t]+)|{OUTER_SPACE}")


class Tree:
    """A parsed XLIFF file."""

    def __init__(self, source: Source) -> None:
        self.text = source.text
        self.root, self.tags = xml.parse(source.text, "xliff", source.name)
        found = self.root.iter(*("{*}" + tag for tag in UNITS))
        self.units = [u for u in found if u.find("{*}source") is not None and not is_header(u)]
        self.is_version_2 = self.root.get("version", "").startswith("2")
        self._protected = set(self._marked_texts())

    def tokens(self, element: xml.Element) -> list[Token]:
        layout = STRING_LAYOUT if xml.inherited(element, xml.XML + "space") == "preserve" else INDENTED
        tokens, codes = self._text(element.text, self.tags[element].start, layout), []
        for child in element:
            tags = self.tags[child]
            is_protected = child.get("translate") == "no" or child.get("mtype") == "protected"
            if xml.name(child) in CODES:
                codes.append(self._token(tags.whole, *code_kind(child)))
                tokens.append(codes[-1])
            elif is_protected or is_deleted(child) or tags.start == tags.end:
                tokens.append(self._token(tags.whole, Kind.WORD if is_protected else Kind.MARK))
            else:
                opening, closing = self._token(tags.start, Kind.OPEN), self._token(tags.end, Kind.CLOSE)
                opening.partner, closing.partner = closing, opening
                tokens += [opening, *self.tokens(child), closing]
            tokens += self._text(child.tail, tags.end, layout)
        pair_up(codes, Kind.MARK)  # only siblings, since a pair of codes may overlap an element
        return tokens

    def content(self, element: xml.Element | None) -> str:
        """An element's text and inline markup, spelled so that it is the same in any file."""
        tokens = () if element is None else self.tokens(element)
        return "".join(markup_key(token) if token.span else xml.escape(token.text) for token in tokens)

    def is_missing(self, unit: xml.Element, source: xml.Element, target: xml.Element | None) -> bool:
        """Tools fill a new target with a copy of its source. Any other text there is somebody's work."""
        if target is None or not ("".join(target.itertext()).strip() or self._has_variables(target)):
            return True
        is_copy = "".join(target.itertext()).split() == "".join(source.itertext()).split()
        return is_copy and state(unit) in UNTRANSLATED

    @cached_property
    def translated(self) -> list[xml.Element]:
        return [u for u in self.units if not self.is_missing(u, u.find("{*}source"), u.find("{*}target"))]

    def _marked_texts(self) -> Iterator[int]:
        """Where each text starts that lies between an `<sm translate="no"/>` and its `<em/>`.

        The pair may cross other inline elements, and the segments of its unit.
        """
        for mark in self.root.iterfind(".//{*}source//{*}sm[@translate='no']"):
            unit = next(mark.iterancestors("{*}unit"), mark.getparent())
            inline = [element for source in unit.iter("{*}source") for element in source.iter()]
            ends = [one for one in inline if xml.name(one) == "em" and one.get("startRef") == mark.get("id")]
            start, stop = self.tags[mark].start.start, self.tags[ends[0] if ends else unit].end.start
            tags = [tag for element in inline for tag in (self.tags[element].start, self.tags[element].end)]
            yield from (tag.stop for tag in tags if start <= tag.start < stop)

    def _text(self, text: str | None, after: slice, layout: re.Pattern[str]) -> list[Token]:
        if text and text.strip() and after.stop in self._protected:
            return [Token(Kind.WORD, text)]
        return string_tokens(text or "", layout)

    def _has_variables(self, target: xml.Element) -> bool:
        return any(token.kind is Kind.WORD for token in self.tokens(target))

    def _token(self, span: slice, kind: Kind, name: str = "") -> Token:
        return Token(kind, self.text[span], span, name)


def markup_key(token: Token) -> str:
    """An inline element by its name, its id and its text, without the attributes that tools rewrite."""
    tag = token.text.partition(">")[0]
    attributes = {key: value[1:-1] for key, value in xml.ATTRIBUTE.findall(token.text)}
    name = re.sub(r"(?s)<(/?)(?:[^\s:]+:)?([^\s/]+).*", r"\1\2", tag)
    return f"<{name} {attributes.get('id', attributes.get('startRef', ''))}>{xml.MARKUP.sub('', token.text)}"


def is_draft(unit: xml.Element) -> bool:
    return state(unit).startswith("needs-")


def is_header(unit: xml.Element) -> bool:
    return unit.get("restype") == "x-gettext-domain-header"


def state(unit: xml.Element) -> str:
    """The unit's state in the words of XLIFF 1.2. XLIFF 2 says that it needs review in `subState`."""
    target = unit.find("{*}target")
    if unit.get("subState", "").endswith(NEEDS_REVIEW) and unit.get("state") == "translated":
        return NEEDS_REVIEW
    return unit.get("state") or (target is not None and target.get("state")) or ""


def is_locked(element: xml.Element) -> bool:
    """memoQ and Phrase lock a unit, and Trados a sentence, each with a `locked` attribute of its own."""
    values = (value for key, value in element.items() if key.rpartition("}")[2] == "locked")
    return any(value.lower() not in ("", "0", "false", "no") for value in values)


def sentence_states(unit: xml.Element) -> dict[str, xml.Element]:
    """The elements in which SDLXLIFF says whether each sentence is confirmed or locked, by their ids."""
    return {one.get("id", ""): one for one in unit.iterfind("{*}seg-defs/{*}seg")}


def languages(unit: xml.Element) -> tuple[str | None, str | None]:
    target = unit.find("{*}target")
    own = None if target is None else target.get(xml.XML + "lang")
    return xml.inherited(unit, "source-language", "srcLang"), xml.inherited(
        unit, "target-language", "trgLang"
    ) or own


def segments(side: xml.Element | None) -> dict[str, xml.Element]:
    """The sentences that XLIFF 1.2 marks in a `seg-source` or a `target`, by their ids."""
    marks = () if side is None else side.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def is_deleted(element: xml.Element) -> bool:
    """SDLXLIFF keeps the text that a reviewer removed, as a tracked change."""
    return element.get("mtype") == "x-sdl-deleted"


def is_line_break(code: xml.Element) -> bool:
    return bool(LINE_BREAK.search(" ".join([spelling(code), *code.attrib.values()])))


def spelling(code: xml.Element) -> str:
    """What a code stands for in the original document, if the file says."""
    unit = next(code.iterancestors("{*}unit"), None) if code.get("dataRef") else None
    data = () if unit is None else unit.iterfind("{*}originalData/{*}data")
    referred = next((one.text for one in data if one.get("id") == code.get("dataRef")), None)
    is_angular = code.get("equiv", "").isupper()  # there `equiv` is only the placeholder's name
    names = ("equiv-text", *(("disp", "equiv") if is_angular else ("equiv", "disp")))
    return "".join(code.itertext()) or referred or next(filter(None, map(code.get, names)), "")


def code_kind(code: xml.Element) -> tuple[Kind, str]:
    """The part that a code has in the sentence, and the name that pairs it. A WORD is a variable."""
    kind = CODES[xml.name(code)]
    if kind is not Kind.WORD:
        return kind, code.get("startRef") or code.get("rid") or code.get("id", "")
    # Angular writes the tags of a template as placeholders.
    if tag := re.fullmatch(r"(START|CLOSE)_(.+?)(_\d+)?", code.get("equiv") or code.get("id", "")):
        return Kind.OPEN if tag[1] == "START" else Kind.CLOSE, tag[2]
    is_markup = FORMATTING.fullmatch(code.get("ctype") or code.get("type", "")) or is_line_break(code)
    return Kind.MARK if is_markup or re.match(r"\s*<(?!%)|\{?\\", spelling(code)) else Kind.WORD, ""


def is_variable(code: xml.Element) -> bool:
    return code_kind(code)[0] is Kind.WORD

"""Reading the units of XLIFF 1.2 and 2 and their inline elements, for translating and for corpora."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from crossdec.formats import xml
from crossdec.formats.catalogue import TOOL
from crossdec.formats.document import Source
from crossdec.formats.inline import WRAPPED_LINE, paired, split, unwrapped
from crossdec.text.segment import Kind, Piece, Segment, Span

UNTRANSLATED = ("new", "needs-translation", "initial")
NEEDS_REVIEW = "needs-review-translation"
UNCONFIRMED = ("Draft", "RejectedTranslation", "RejectedSignOff")  # Trados's states of a sentence
# The attributes in which memoQ and Phrase say that nobody has confirmed a translation.
UNCONFIRMED_UNIT = {
    "status": ("PreTranslated", "MachineTranslated", "AssembledFromFragments", "PartiallyEdited", "Rejected"),
    "confirmed": ("0",),
}
SUGGESTED = ("mt-suggestion", "leveraged-mt", "tm-suggestion", "fuzzy-match")  # values of `state-qualifier`
# These hold the original document's markup, or nothing. Any other inline element (g, pc, mrk, hi) holds text.
CODES = {
    **dict.fromkeys(["bpt", "bx", "sc", "sm"], Kind.OPEN),
    **dict.fromkeys(["ept", "ex", "ec", "em"], Kind.CLOSE),
    **dict.fromkeys(["it", "ut", "cp"], Kind.SYMBOL),
    **dict.fromkeys(["x", "ph"], Kind.WORD),
}
LINE_BREAK = re.compile(r"\b(lb|br|line_break)\b", re.IGNORECASE)
FORMATTING = re.compile(r"(x-)?(image|img|fmt|link|pb|bold|italic|underlined?|b|i|u)|(x-)?html-.*")
# Angular's names for the blocks of a template, such as a branch of `@if`, and for the tags of HTML's blocks.
ANGULAR_BLOCK = re.compile(
    r"(?:START|CLOSE)_(?:BLOCK_\w+|PARAGRAPH|LIST_ITEM|(?:UN)?ORDERED_LIST|HEADING_LEVEL\d|TABLE\w*|TAG_DIV)(?:_\d+)?"
)
# Unless space is preserved, a line break with indentation lays out the file and not the text.
INDENTED = re.compile(r"(?<![ \t])[ \t]*+\n[ \t]+")
INLINE = re.compile(
    r"<(ph|bpt|ept|it) [^<>]*(?<!/)>[^<>]*</\1>|<(?:g|[be]?x|p[hc]|[se]c) [^<>]*>|</(?:g|pc)>"
)


@dataclass(eq=False)
class Unit:
    """A `trans-unit` of XLIFF 1.2, or a `segment` of XLIFF 2."""

    element: xml.Element
    holder: xml.Element  # of its notes: itself, or in version 2 the `<unit>` around it
    source: xml.Element
    target: xml.Element | None
    segmented: xml.Element | None  # the source with its sentences marked
    key: tuple[str | None, str | None, int]  # its file, its name or id, and how many before it have those
    source_text: str  # as `Tree.content` spells it
    is_translated: bool
    text: xml.Element | None = None  # what is to be translated, if that is not the source

    @property
    def is_segment(self) -> bool:
        return self.holder is not self.element

    @property
    def is_excluded(self) -> bool:
        """Whether it is locked, marked as not to be translated, or empty."""
        is_marked = xml.inherited(self.element, "translate") == "no"
        return is_marked or is_locked(self.element) or not self.source_text.strip()

    @property
    def is_draft(self) -> bool:
        return state(self.element).startswith("needs-")


class Tree:
    """A parsed XLIFF file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.root, self.tags = xml.parse(source.text, "xliff", source.name)
        self.is_version_2 = self.root.get("version", "").startswith("2")
        self._protected = set(self._marked_texts())
        self.units = list(self._units())

    def attributes(self, element: xml.Element) -> dict[str, str]:
        return xml.attributes(self.source.text[self.tags[element].start])

    def pieces(self, element: xml.Element) -> list[Piece]:
        """Return an element's text, with a span for each inline tag as the file spells it."""
        wrap = WRAPPED_LINE if xml.inherited(element, xml.XML + "space") == "preserve" else INDENTED
        # Codes pair only with their siblings, since a pair of them may overlap an element.
        found = [self._span(self.tags[c].whole, *code_kind(c)) for c in element if xml.name(c) in CODES]
        codes = iter(paired(Segment.of(found)).spans)
        pieces = self._text(element.text, self.tags[element].start, wrap)
        for child in element:
            tags = self.tags[child]
            is_protected = child.get("translate") == "no" or child.get("mtype") == "protected"
            if xml.name(child) in CODES:
                pieces.append(next(codes))
            elif is_protected or is_deleted(child) or tags.start == tags.end:
                pieces.append(self._span(tags.whole, Kind.WORD if is_protected else Kind.SYMBOL))
            else:
                is_block = ANGULAR_BLOCK.fullmatch(child.get("equivStart", ""))
                opening = self._span(tags.start, Kind.BREAK if is_block else Kind.OPEN)
                closing = self._span(tags.end, Kind.BREAK if is_block else Kind.CLOSE)
                pieces += [opening, *self.pieces(child), closing]
            pieces += self._text(child.tail, tags.end, wrap)
        return pieces

    def spelled(self, element: xml.Element | None) -> list[str]:
        """Return an element's pieces as XML."""
        pieces = () if element is None else self.pieces(element)
        return [xml.escape(piece) if isinstance(piece, str) else piece.text for piece in pieces]

    def content(self, element: xml.Element | None) -> str:
        """Return an element's text and inline markup, spelled so that it is the same in any file."""
        return "".join(map(markup_key, self.spelled(element)))

    def readable(self, element: xml.Element) -> str:
        return readable(self.pieces(element))

    def is_missing(self, unit: xml.Element, source: xml.Element, target: xml.Element | None) -> bool:
        """Whether a target is absent, empty, or the copy of its source with which tools fill a new one."""
        if target is None:
            return True
        words = "".join(target.itertext()).split()
        if not (words or Kind.WORD in Segment.of(self.pieces(target)).shape):
            return True
        return words == "".join(source.itertext()).split() and state(unit) in UNTRANSLATED

    def _units(self) -> Iterator[Unit]:
        has_several_files = len(self.root.findall("{*}file")) > 1
        counts: Counter[tuple[str | None, str | None]] = Counter()
        for element in self.root.iter("{*}trans-unit", "{*}segment"):
            source, target, segmented = map(element.find, ["{*}source", "{*}target", "{*}seg-source"])
            if source is None or is_header(element):
                continue
            holder = element.getparent() if xml.name(element) == "segment" else element
            name = context(element) or holder.get("id")
            file = xml.inherited(element, "original") if has_several_files else None
            key = file, name, counts[file, name]
            is_translated = not self.is_missing(element, source, target)
            yield Unit(element, holder, source, target, segmented, key, self.content(source), is_translated)
            counts[file, name] += 1

    def _marked_texts(self) -> Iterator[int]:
        """Yield where each text starts that lies between an `<sm translate="no"/>` and its `<em/>`.

        The pair may cross other inline elements, and the segments of its unit.
        """
        for mark in self.root.iterfind(".//{*}source//{*}sm[@translate='no']"):
            unit = next(mark.iterancestors("{*}unit"), mark.getparent())
            inline = [element for source in unit.iter("{*}source") for element in source.iter()]
            ends = [one for one in inline if xml.name(one) == "em" and one.get("startRef") == mark.get("id")]
            start, stop = self.tags[mark].start.start, self.tags[ends[0] if ends else unit].end.start
            tags = [tag for element in inline for tag in (self.tags[element].start, self.tags[element].end)]
            yield from (tag.stop for tag in tags if start <= tag.start < stop)

    def _text(self, text: str | None, after: slice, wrap: re.Pattern[str]) -> list[Piece]:
        if text and text.strip() and after.stop in self._protected:
            return [Span(xml.escape(text), Kind.WORD)]
        return unwrapped(text or "", wrap).pieces()

    def _span(self, place: slice, kind: Kind, name: str = "") -> Span:
        return Span(self.source.text[place], kind, name)


def readable(pieces: Iterable[Piece]) -> str:
    """Return a text without its markup, and with `{ID}` or its own text for each variable."""
    parts = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece)
        elif text := xml.MARKUP.sub("", piece.text):
            parts.append(html.unescape(text))
        elif piece.kind is Kind.WORD:
            parts.append(f"{{{_id(piece.text)}}}")
    return "".join(parts)


def with_codes(text: str) -> Segment:
    """Return a text from another file's memory, with a span for each inline element that it spells."""

    def span(found: re.Match[str]) -> Span:
        return Span(found[0], Kind.WORD if found[0].startswith(("<x ", "<ph ")) else Kind.SYMBOL)

    return split(text, INLINE.finditer(text), span)


def markup_key(text: str) -> str:
    """Spell an inline element by its name, its id and its text, without the attributes that tools rewrite."""
    tag = re.match(r"<(/?)(?:[^\s:>]+:)?([^\s/>]+)", text)
    return f"<{tag[1]}{tag[2]} {_id(text)}>{xml.MARKUP.sub('', text)}" if tag else text


def _id(markup: str) -> str:
    attributes = xml.attributes(markup)
    return attributes.get("id", attributes.get("startRef", ""))


def is_header(unit: xml.Element) -> bool:
    return unit.get("restype") == "x-gettext-domain-header"


def state(unit: xml.Element) -> str:
    """Return the unit's state in the words of XLIFF 1.2. XLIFF 2 says that it needs review in `subState`."""
    target = unit.find("{*}target")
    if unit.get("subState", "").endswith(NEEDS_REVIEW) and unit.get("state") == "translated":
        return NEEDS_REVIEW
    return unit.get("state") or (target is not None and target.get("state")) or ""


def is_reviewed(unit: xml.Element, sentence: str = "") -> bool:
    """Whether a person has written or confirmed a unit's translation, or that of its marked `sentence`."""
    current, target = state(unit), unit.find("{*}target")
    if target is None or current in UNTRANSLATED or current.startswith("needs-"):
        return False
    for key, one in sentence_states(unit).items():
        level = one.get("conf") or ("Draft" if one.get("origin") == "mt" else "")
        if level in UNCONFIRMED and sentence in ("", key):
            return False
    if any(value in UNCONFIRMED_UNIT.get(key.rpartition("}")[2], ()) for key, value in unit.items()):
        return False
    if target.get("state-qualifier") not in SUGGESTED or unit.get("approved") == "yes":
        return True
    # Some tools call their own suggestion "translated". crossdec never does, so there a person has said so.
    is_ours = unit.find(f"{{*}}note[@from='{TOOL}']") is not None
    return current in ("signed-off", "final") or (is_ours and current == "translated")


def context(unit: xml.Element) -> str:
    """Return a unit's name, which is its context in a translation memory. Tools number ids anew."""
    holder = unit.getparent() if xml.name(unit) == "segment" else unit
    return holder.get("resname") or holder.get("name") or ""


def is_locked(element: xml.Element) -> bool:
    """Whether memoQ or Phrase has locked a unit, or Trados a sentence. Each has an attribute of its own."""
    values = (value for key, value in element.items() if key.rpartition("}")[2] == "locked")
    return any(value.lower() not in ("", "0", "false", "no") for value in values)


def sentence_states(unit: xml.Element) -> dict[str, xml.Element]:
    """Return the elements in which Trados says whether each sentence is confirmed or locked, by id."""
    return {one.get("id", ""): one for one in unit.iterfind("{*}seg-defs/{*}seg")}


def languages(unit: xml.Element) -> tuple[str | None, str | None]:
    target = unit.find("{*}target")
    own = None if target is None else target.get(xml.XML + "lang")
    declared = xml.inherited(unit, "target-language", "trgLang")
    return xml.inherited(unit, "source-language", "srcLang"), declared or own


def segments(side: xml.Element | None) -> dict[str, xml.Element]:
    """Return the sentences that XLIFF 1.2 marks in a `seg-source` or a `target`, by their ids."""
    marks = () if side is None else side.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def sentences(unit: xml.Element) -> list[tuple[str, xml.Element | None, xml.Element | None]]:
    """Return the id, source and target of each sentence that both sides mark, or else of the whole unit."""
    target = unit.find("{*}target")
    sources, targets = segments(unit.find("{*}seg-source")), segments(target)
    if sources and targets:
        return [(key, source, targets.get(key)) for key, source in sources.items()]
    return [("", unit.find("{*}source"), target)]


def is_deleted(element: xml.Element) -> bool:
    """Whether it holds text that a reviewer removed, which Trados keeps as a tracked change."""
    return element.get("mtype") == "x-sdl-deleted"


def is_line_break(code: xml.Element) -> bool:
    return bool(LINE_BREAK.search(" ".join([spelling(code), *code.attrib.values()])))


def spelling(code: xml.Element) -> str:
    """Return what a code stands for in the original document, if the file says."""
    unit = next(code.iterancestors("{*}unit"), None) if code.get("dataRef") else None
    data = () if unit is None else unit.iterfind("{*}originalData/{*}data")
    referred = next((one.text for one in data if one.get("id") == code.get("dataRef")), None)
    is_angular = code.get("equiv", "").isupper()  # there `equiv` is only the placeholder's name
    names = ("equiv-text", *(("disp", "equiv") if is_angular else ("equiv", "disp")))
    return "".join(code.itertext()) or referred or next(filter(None, map(code.get, names)), "")


def code_kind(code: xml.Element) -> tuple[Kind, str]:
    """Return the part that a code has in the sentence, and the name that pairs it. A WORD is a variable."""
    kind = CODES[xml.name(code)]
    if kind is not Kind.WORD:
        return kind, code.get("startRef") or code.get("rid") or code.get("id", "")
    # Angular writes the tags of a template as placeholders.
    name = code.get("equiv") or code.get("id", "")
    if ANGULAR_BLOCK.fullmatch(name):
        return Kind.BREAK, ""
    if tag := re.fullmatch(r"(START|CLOSE)_(.+?)(_\d+)?", name):
        return Kind.OPEN if tag[1] == "START" else Kind.CLOSE, tag[2]
    is_markup = FORMATTING.fullmatch(code.get("ctype") or code.get("type", "")) or is_line_break(code)
    return Kind.SYMBOL if is_markup or re.match(r"\s*<(?!%)|\{?\\", spelling(code)) else Kind.WORD, ""


def is_variable(code: xml.Element) -> bool:
    return code_kind(code)[0] is Kind.WORD

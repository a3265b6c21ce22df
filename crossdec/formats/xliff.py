"""XLIFF 1.2 and 2: missing targets are filled and marked for review."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from crossdec.formats import xliff_units, xml
from crossdec.formats.document import Bilingual
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit, Part, Source
from crossdec.formats.tokens import OUTER_SPACE, STRING_LAYOUT, Kind, Token, pair_up, spell, string_tokens
from crossdec.formats.xliff_units import CODES, NEEDS_REVIEW, UNTRANSLATED

# Unless space is preserved, a line break with indentation lays out the file and not the text.
INDENTED = re.compile(rf"(?P<wrap>(?<![ \t])[ \t]*+\n[ \t]+)|{OUTER_SPACE}")
Content = list[Token | Segment]  # of a target: markup as it is, and text to translate


class Tree:
    """A parsed XLIFF file."""

    def __init__(self, source: Source) -> None:
        self.text = source.text
        self.root, self.tags = xml.parse(source.text, "xliff", source.name)
        found = self.root.iter(*("{*}" + tag for tag in xliff_units.UNITS))
        self.units = [u for u in found if u.find("{*}source") is not None and not xliff_units.is_header(u)]

    def tokens(self, element: xml.Element) -> list[Token]:
        layout = STRING_LAYOUT if xml.inherited(element, xml.XML + "space") == "preserve" else INDENTED
        tokens, codes = string_tokens(element.text or "", layout), []
        for child in element:
            tags = self.tags[child]
            is_protected = child.get("translate") == "no" or child.get("mtype") == "protected"
            if xml.name(child) in CODES:
                codes.append(self._token(tags.whole, *xliff_units.code_kind(child)))
                tokens.append(codes[-1])
            elif is_protected or xliff_units.is_deleted(child) or tags.start == tags.end:
                tokens.append(self._token(tags.whole, Kind.WORD if is_protected else Kind.MARK))
            else:
                opening, closing = self._token(tags.start, Kind.OPEN), self._token(tags.end, Kind.CLOSE)
                opening.partner, closing.partner = closing, opening
                tokens += [opening, *self.tokens(child), closing]
            tokens += string_tokens(child.tail or "", layout)
        pair_up(codes, Kind.MARK)  # only siblings, since a pair of codes may overlap an element
        return tokens

    def content(self, element: xml.Element | None) -> str:
        """An element's text and inline markup, spelled so that it is the same in any file."""
        tokens = () if element is None else self.tokens(element)
        return "".join(token.text if token.span else xml.escape(token.text) for token in tokens)

    def is_missing(self, unit: xml.Element, source: xml.Element, target: xml.Element | None) -> bool:
        """Tools fill a new target with a copy of its source. Any other text there is somebody's work."""
        if target is None or not ("".join(target.itertext()).strip() or self._has_variables(target)):
            return True
        is_copy = "".join(target.itertext()).split() == "".join(source.itertext()).split()
        return is_copy and xliff_units.state(unit) in UNTRANSLATED

    def translations(self) -> Iterator[tuple[xml.Element, str, str]]:
        """Each translated unit, with the content of its source and of its target."""
        for unit in self.units:
            source, target = unit.find("{*}source"), unit.find("{*}target")
            if not self.is_missing(unit, source, target):
                yield unit, self.content(source), self.content(target)

    def _has_variables(self, target: xml.Element) -> bool:
        return any(token.kind is Kind.WORD for token in self.tokens(target))

    def _token(self, span: slice, kind: Kind, name: str = "") -> Token:
        return Token(kind, self.text[span], span, name)


@dataclass
class Fill:
    unit: xml.Element
    place: xml.Element | None  # the target, or one marked sentence of it; None if there is no target yet
    content: Content
    earlier: xml.Element | None = None  # the unit whose translation is kept


class Xliff(Bilingual):
    declaration = xml.CHARSET
    unencodable = "xmlcharrefreplace"

    def parse(self) -> None:
        self._tree = tree = Tree(self.source)
        self._known: dict[tuple[str | None, str], tuple[xml.Element, str]] = {}
        if self.previous:
            for unit, source, target in Tree(self.previous).translations():
                self.check_target(xliff_units.languages(unit)[1], self.previous)
                self._known[xml.inherited(unit, "id"), source] = unit, target
                self._known.setdefault((None, source), (unit, target))
        self._fills: list[Fill] = []
        self._retargeted: list[xml.Element] = []
        is_template = next(tree.translations(), None) is None
        holders = [tree.root] if tree.root.get("srcLang") else tree.root.findall("{*}file")
        for holder in holders:
            source = holder.get("source-language") or holder.get("srcLang")
            target = holder.get("target-language") or holder.get("trgLang")
            self.check_source(source, holder.sourceline)
            if not target or (is_template and target == source):
                self._retargeted.append(holder)
            else:
                self.check_target(target, self.source)
        for unit in tree.units:
            if xml.inherited(unit, "translate") != "no":
                self._fills += self._plan(unit)

    def edits(self) -> Iterator[Edit]:
        for holder in self._retargeted if self.languages.target_tag else ():
            key = "trgLang" if holder is self._tree.root else "target-language"
            yield self._set(holder, {key: self.languages.target_tag})
        marked = set()
        for fill in self._fills:
            unit, target = fill.unit, fill.unit.find("{*}target")
            state = _state_attributes(unit, fill.earlier)
            holder = unit if xml.name(unit) == "segment" else target
            if holder is not None and holder is not fill.place and holder not in marked:
                marked.add(holder)
                yield self._set(holder, state)
            yield self._write(fill, state if holder is fill.place else {})

    @classmethod
    def reviewed(cls, source: Source) -> set[object]:
        found = Tree(source).translations()
        return {(old, new) for unit, old, new in found if not xliff_units.state(unit).startswith("needs-")}

    def _plan(self, unit: xml.Element) -> Iterator[Fill]:
        tree, line = self._tree, unit.sourceline
        source, target, segmented = (unit.find("{*}" + tag) for tag in ("source", "target", "seg-source"))
        content = tree.content(source)
        if not content.strip():
            return
        if not tree.is_missing(unit, source, target):
            sentences = xliff_units.segments(segmented)
            for key, place in xliff_units.segments(target).items():
                if key in sentences and tree.is_missing(unit, sentences[key], place):
                    yield Fill(unit, place, [self.add(line, tree.tokens(sentences[key]))])
        elif known := self._known.get((xml.inherited(unit, "id"), content)) or self._known.get(
            (None, content)
        ):
            yield Fill(unit, target, [Token(Kind.MARK, known[1])], earlier=known[0])
        elif sentences := xliff_units.segments(segmented):
            yield Fill(unit, target, self._by_sentence(line, segmented, list(sentences.values())))
        else:
            yield Fill(unit, target, [self.add(line, tree.tokens(source))])

    def _by_sentence(self, line: int, segmented: xml.Element, sentences: list[xml.Element]) -> Content:
        """A target must repeat the marks of its `seg-source`, in their order."""
        content: Content = []
        end = self._tree.tags[segmented].start.stop
        for sentence in sentences:
            tags = self._tree.tags[sentence]
            if tags.start != tags.end and tags.start.start >= end:
                content.append(Token(Kind.MARK, "", slice(end, tags.start.stop)))
                content.append(self.add(line, self._tree.tokens(sentence)))
                end = tags.end.start
        return [*content, Token(Kind.MARK, "", slice(end, self._tree.tags[segmented].end.start))]

    def _set(self, element: xml.Element, values: dict[str, str | None]) -> Edit:
        span = self._tree.tags[element].start
        return Edit(span, [xml.with_attributes(self.source.text[span], values)])

    def _write(self, fill: Fill, attributes: dict[str, str | None]) -> Edit:
        parts: list[Part] = []
        for item in fill.content:
            parts += (
                spell(item.translation, xml.escape) if isinstance(item, Segment) else [item.span or item.text]
            )
        if fill.place is not None:
            span, gap = self._tree.tags[fill.place].whole, ""
            tag = self.source.text[self._tree.tags[fill.place].start]
        else:
            # The target follows the source and its segmented copy, with the same prefix and indentation.
            source = fill.unit.find("{*}source")
            end = self._tree.tags[[source, *fill.unit.findall("{*}seg-source")][-1]].end.stop
            span, gap = slice(end, end), fill.unit.text if (fill.unit.text or "").isspace() else ""
            tag = f"<{source.prefix}:target>" if source.prefix else "<target>"
            attributes = {"xml:space": source.get(xml.XML + "space"), **attributes}
        tag = xml.with_attributes(re.sub(r"\s*/>$", ">", tag), attributes)
        return Edit(span, [gap, tag, *parts, re.sub(r"(?s)<([^\s>]+).*", r"</\1>", tag)])


def _state_attributes(unit: xml.Element, earlier: xml.Element | None) -> dict[str, str | None]:
    state = NEEDS_REVIEW if earlier is None else xliff_units.state(earlier)
    if xml.name(unit) != "segment":
        return {"state": {"reviewed": "signed-off", "initial": "new"}.get(state, state) or None}
    if state.startswith("needs-"):
        return {"state": "translated", "subState": f"crossdec:{NEEDS_REVIEW}"}
    return {"state": {"signed-off": "reviewed", "new": "initial"}.get(state, state) or None, "subState": None}

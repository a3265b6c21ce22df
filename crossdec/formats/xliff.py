"""XLIFF 1.2 and 2: missing targets are filled and marked for review, and an earlier file is merged in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from crossdec.formats import xliff_merge, xliff_units, xml
from crossdec.formats.document import Catalogue
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit, Part, Source
from crossdec.formats.tokens import Kind, Token, spell
from crossdec.formats.xliff_merge import Match
from crossdec.formats.xliff_units import NEEDS_REVIEW, Tree, is_draft

Content = list[Token | Segment]  # of a target: markup as it is, and text to translate
# The attributes in which XLIFF, memoQ, Phrase and Trados approve a translation, and their values for a draft.
DRAFT = {"approved": "no", "mq:status": "PreTranslated", "m:confirmed": "0", "conf": "Draft"}


@dataclass
class Fill:
    unit: xml.Element
    place: xml.Element | None  # the target, or one marked sentence of it; None if there is no target yet
    content: Content
    earlier: xml.Element | None = None  # the unit whose translation and state are kept


class Xliff(Catalogue):
    declaration = xml.CHARSET
    unencodable = "xmlcharrefreplace"

    def parse(self) -> None:
        self._tree = tree = Tree(self.source)
        self._earlier = earlier = Tree(self.previous) if self.previous else None
        self.has_translations = bool(tree.translated)
        self._read_languages()
        matches, self._heirs = xliff_merge.match_units(tree, earlier) if earlier else ({}, {})
        self._placed: set[xml.Element] = set()  # the earlier units whose translations are still their targets
        self._fills = [fill for unit in tree.units for fill in self._plan(unit, matches.get(unit))]

    def edits(self) -> Iterator[Edit]:
        for holder, language in self._retargeted.items():
            yield self._set(holder, {"trgLang" if holder is self._tree.root else "target-language": language})
        marked = set()
        for fill in self._fills:
            unit, target = fill.unit, fill.unit.find("{*}target")
            state = _state_attributes(unit, fill.earlier)
            holder = unit if xml.name(unit) == "segment" else target
            if holder is not None and holder is not fill.place and holder not in marked:
                marked.add(holder)
                yield self._set(holder, state)
            yield self._write(fill, state if holder is fill.place else {})
        yield from self._approvals()
        if self._earlier:
            displaced = [unit for unit in self._earlier.translated if unit not in self._placed]
            yield from xliff_merge.carry_over(self._tree, self._earlier, self._heirs, displaced)

    @classmethod
    def texts(cls, source: Source) -> set[str]:
        return xliff_merge.texts(Tree(source))

    @classmethod
    def reviewed(cls, source: Source) -> set[str]:
        return xliff_merge.reviewed(Tree(source))

    def _read_languages(self) -> None:
        """Refuse a file for another language, and choose the one that a template is to name."""
        units = self._earlier.translated if self._earlier else []
        earlier = list(dict.fromkeys(xliff_units.languages(unit)[1] for unit in units))
        for language in earlier:
            self.check_target(language, self.previous or self.source)
        self._retargeted: dict[xml.Element, str] = {}
        root = self._tree.root
        for holder in [root] if root.get("srcLang") else root.findall("{*}file"):
            source = holder.get("source-language") or holder.get("srcLang")
            target = holder.get("target-language") or holder.get("trgLang")
            self.check_source(source, holder.sourceline)
            if target == source and not self.has_translations:
                target = None
            self.check_target(target, self.source)
            named = self.declared_target(target, next(iter(earlier), None)) or self.languages.target_tag
            if named and named != target and not (target and self.has_translations):
                self._retargeted[holder] = named

    def _plan(self, unit: xml.Element, match: Match | None) -> Iterator[Fill]:
        tree, line = self._tree, unit.sourceline
        source, target, segmented = (unit.find("{*}" + tag) for tag in ("source", "target", "seg-source"))
        is_missing = tree.is_missing(unit, source, target)
        kept = match.old if match and match.is_unchanged else None
        if (
            kept is not None
            and self._earlier
            and tree.content(target) == self._earlier.content(kept.find("{*}target"))
        ):
            self._placed.add(kept)
        is_locked = xml.inherited(unit, "translate") == "no" or xliff_units.is_locked(unit)
        if is_locked or not tree.content(source).strip():
            return
        sentences, places = xliff_units.segments(segmented), xliff_units.segments(target)
        states = xliff_units.sentence_states(unit)
        locked = {key for key, state in states.items() if xliff_units.is_locked(state)}
        wins = self.previous_wins and kept is not None and (is_draft(unit) or not is_draft(kept))
        if match and (is_missing or wins):
            self._placed.add(kept)
            yield Fill(unit, target, [Token(Kind.MARK, match.target)], kept)
        elif not is_missing or (locked and places):
            for key, place in places.items():
                if key in sentences and key not in locked and tree.is_missing(unit, sentences[key], place):
                    yield Fill(unit, place, [self.add(line, tree.tokens(sentences[key]))])
        elif not sentences:
            yield Fill(unit, target, [self.add(line, tree.tokens(source))])
        elif sentences.keys() - locked:
            yield Fill(unit, target, self._by_sentence(line, segmented, sentences, locked))

    def _by_sentence(
        self, line: int, segmented: xml.Element, sentences: dict[str, xml.Element], locked: set[str]
    ) -> Content:
        """A target must repeat the marks of its `seg-source`, in their order. A locked one stays empty."""
        content: Content = []
        end = self._tree.tags[segmented].start.stop
        for key, sentence in sentences.items():
            tags = self._tree.tags[sentence]
            if tags.start != tags.end and tags.start.start >= end:
                content.append(Token(Kind.MARK, "", slice(end, tags.start.stop)))
                if key not in locked:
                    content.append(self.add(line, self._tree.tokens(sentence)))
                end = tags.end.start
        return [*content, Token(Kind.MARK, "", slice(end, self._tree.tags[segmented].end.start))]

    def _approvals(self) -> Iterator[Edit]:
        """A kept translation keeps its approval and its lock, and any other is a draft."""
        changes: dict[xml.Element, dict[str, str | None]] = {}
        for fill in self._fills:
            earlier = {} if fill.earlier is None else xliff_units.sentence_states(fill.earlier)
            pairs = [(fill.unit, fill.earlier)] if xml.name(fill.unit) == "trans-unit" else []
            sentence = None if fill.place is None else fill.place.get("mid")
            olds = iter(earlier.values())  # by position, since Trados numbers sentences through the file
            for key, state in xliff_units.sentence_states(fill.unit).items():
                old = next(olds, None)
                if sentence in (None, key) and not xliff_units.is_locked(state):
                    pairs.append((state, old))
            for element, old in pairs:
                changes[element] = {
                    key: DRAFT[key] for key in _attributes(self._tree, element) if key in DRAFT
                }
                for key, value in _attributes(self._earlier, old).items():
                    prefix, _, name = key.rpartition(":")
                    if (key in DRAFT or name == "locked") and (not prefix or prefix in element.nsmap):
                        changes[element][key] = value
        return (self._set(element, values) for element, values in changes.items() if values)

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


def _attributes(tree: Tree | None, element: xml.Element | None) -> dict[str, str]:
    """An element's attributes, by the names that its file spells."""
    tag = "" if tree is None or element is None else tree.text[tree.tags[element].start]
    return {key: value[1:-1] for key, value in xml.ATTRIBUTE.findall(tag)}


def _state_attributes(unit: xml.Element, earlier: xml.Element | None) -> dict[str, str | None]:
    state = NEEDS_REVIEW if earlier is None else xliff_units.state(earlier)
    if xml.name(unit) != "segment":
        target = None if earlier is None else earlier.find("{*}target")
        return {
            "state": {"reviewed": "signed-off", "initial": "new"}.get(state, state) or None,
            "state-qualifier": None if target is None else target.get("state-qualifier"),
        }
    if state.startswith("needs-"):
        return {"state": "translated", "subState": f"crossdec:{NEEDS_REVIEW}"}
    state = {"signed-off": "reviewed", "new": "initial"}.get(state, state)
    return {"state": state or None, "subState": None if earlier is None else earlier.get("subState")}

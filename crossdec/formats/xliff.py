"""XLIFF 1.2 and 2: missing targets are filled and marked for review, and an earlier file is merged in."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from crossdec.formats import xliff_notes, xliff_units, xml
from crossdec.formats.document import Catalogue, wording
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit, Part, Source
from crossdec.formats.tokens import Kind, Token, spell
from crossdec.formats.xliff_units import NEEDS_REVIEW, Tree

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
        self.has_translations = next(tree.translations(), None) is not None
        self._known = {unit: sides for unit, *sides in earlier.translations()} if earlier else {}
        self._heirs: dict[xml.Element, xml.Element] = {}  # for an earlier unit, the one in its place
        self._placed: set[xml.Element] = set()  # the earlier units whose translations are still targets
        self._fills: list[Fill] = []
        self._read_languages()

        by_id = dict(zip(_identities(earlier), earlier.units, strict=True)) if earlier else {}
        by_source = {source: unit for unit, (source, _) in reversed(self._known.items())}
        by_wording = {wording(source): unit for source, unit in by_source.items()}
        identities = _identities(tree)
        remaining = {by_id[identity] for identity in identities if identity in by_id}
        for unit, identity in zip(tree.units, identities, strict=True):
            source, namesake = tree.content(unit.find("{*}source")), by_id.get(identity)
            # Angular makes an id from the source's text, so there a changed source has a new id too.
            similar = by_wording.get(wording(source))
            found = [namesake, by_source.get(source), None if similar in remaining else similar]
            known = [old for old in found if old in self._known]
            same = [old for old in known if self._known[old][0] == source]
            reworded = [old for old in known if wording(self._known[old][0]) == wording(source)]
            old = [*same, *reworded, None][0]
            if namesake is not None or (old is not None and old not in remaining):
                self._heirs[old if namesake is None else namesake] = unit
            if source.strip():
                self._fills += self._plan(unit, old, is_unchanged=bool(same))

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
            displaced = [unit for unit in self._known if unit not in self._placed]
            yield from xliff_notes.carry_over(self._tree, self._earlier, self._heirs, displaced)

    @classmethod
    def texts(cls, source: Source) -> set[str]:
        return xliff_notes.texts(Tree(source))

    def _read_languages(self) -> None:
        """Refuse a file for another language, and choose the one that a template is to name."""
        earlier = list(dict.fromkeys(xliff_units.languages(unit)[1] for unit in self._known))
        for language in earlier if self.previous else ():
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
            named = next(filter(self.languages.names_target, [target, *earlier]), self.languages.target_tag)
            if named and named != target and not (target and self.has_translations):
                self._retargeted[holder] = named

    def _plan(self, unit: xml.Element, old: xml.Element | None, *, is_unchanged: bool) -> Iterator[Fill]:
        """How to fill a unit, where `old` is an earlier one whose source has the same words."""
        tree, line = self._tree, unit.sourceline
        source, target, segmented = (unit.find("{*}" + tag) for tag in ("source", "target", "seg-source"))
        is_missing = tree.is_missing(unit, source, target)
        if is_unchanged and tree.content(target) == self._known[old][1]:
            self._placed.add(old)
        if xml.inherited(unit, "translate") == "no" or xliff_units.is_locked(unit):
            return
        sentences, places = xliff_units.segments(segmented), xliff_units.segments(target)
        states = xliff_units.sentence_states(unit)
        locked = {key for key, state in states.items() if xliff_units.is_locked(state)}
        wins = self.previous_wins and is_unchanged and (_is_draft(unit) or not _is_draft(old))
        if old is not None and (is_missing or wins):
            if is_unchanged:
                self._placed.add(old)
            yield Fill(unit, target, [Token(Kind.MARK, self._known[old][1])], old if is_unchanged else None)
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
        """A kept translation keeps its approval, and any other is a draft."""
        changes: dict[xml.Element, dict[str, str | None]] = {}
        for fill in self._fills:
            earlier = {} if fill.earlier is None else xliff_units.sentence_states(fill.earlier)
            pairs = [(fill.unit, fill.earlier)] if xml.name(fill.unit) == "trans-unit" else []
            sentence = None if fill.place is None else fill.place.get("mid")
            for key, state in xliff_units.sentence_states(fill.unit).items():
                if sentence in (None, key) and not xliff_units.is_locked(state):
                    pairs.append((state, earlier.get(key)))
            for element, old in pairs:
                own, kept = _attributes(self._tree, element), _attributes(self._earlier, old)
                named = [key for key in DRAFT if key in own or (key in kept and ":" not in key)]
                changes[element] = {key: kept.get(key, DRAFT[key]) for key in named}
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


def _is_draft(unit: xml.Element) -> bool:
    return xliff_units.state(unit).startswith("needs-")


def _identities(tree: Tree) -> list[tuple[str | None, str | None, int]]:
    """For each unit, its file if there are several, its id, and how many before it have those two."""
    has_several = len(tree.root.findall("{*}file")) > 1
    counts: Counter[tuple[str | None, str | None]] = Counter()
    identities = []
    for unit in tree.units:
        whole = unit.getparent() if xml.name(unit) == "segment" else unit
        key = xml.inherited(unit, "original") if has_several else None, whole.get("id")
        identities.append((*key, counts[key]))
        counts[key] += 1
    return identities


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
    return {"state": {"signed-off": "reviewed", "new": "initial"}.get(state, state) or None, "subState": None}

"""XLIFF 1.2 and 2: missing targets are filled and marked for review, and an earlier file is merged in."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from lxml import etree

from crossdec.formats import xliff_units, xml
from crossdec.formats.catalogue import EARLIER, Catalogue, Pair, riskiest, wording
from crossdec.formats.document import Edit, Source
from crossdec.formats.html import ICON_CLASS, ICON_TAG, VERBATIM
from crossdec.formats.inline import Part, Passage, Provenance
from crossdec.formats.xliff_notes import Notes, is_own, provenance_of, segment_id
from crossdec.formats.xliff_units import NEEDS_REVIEW, Tree, Unit, is_locked, markup_key, sentence_states
from crossdec.text.languages import are_different
from crossdec.text.segment import Found, Kind, Segment

# The attributes in which XLIFF, memoQ, Phrase and Trados approve a translation, and their values for a draft.
DRAFT = {"approved": "no", "mq:status": "PreTranslated", "m:confirmed": "0", "conf": "Draft"}
# Extraction tools write these anew each time, so an update need not keep them.
EXTRACTED = ("source", "seg-source", "context", "originalData", "skl", "skeleton", "count")
EXTRACTED_NOTES = ("description", "meaning", "location", "file-source", "developer")  # by Angular and Symfony
# An HTML start tag that an inline element stands for. Each group names the kind of span that its text is.
HOLDS_NO_TEXT = re.compile(
    rf"(?P<SYMBOL>&lt;{ICON_TAG}\b|{ICON_CLASS})|(?P<WORD>&lt;({'|'.join(VERBATIM)})\b)"
)
EARLIER_START = re.compile(rf'^{EARLIER} of "(?:[^"\\]|\\.)*": ')


@dataclass
class Fill:
    """The plan for writing a target, or one marked sentence of it."""

    span: slice  # what it replaces
    gap: str  # the white space before it
    tag: str
    content: list[Part | Passage]
    is_whole: bool
    kept: Unit | None  # the earlier unit whose state it takes over


class Xliff(Catalogue):
    declaration = xml.CHARSET
    unencodable = "xmlcharrefreplace"

    def parse(self) -> None:
        self._tree = tree = Tree(self.source)
        self._earlier = earlier = Tree(self.previous or Source("<xliff/>", ""))
        # The earlier translations that no unit has taken over. Each becomes a note.
        self._displaced = dict.fromkeys(old for old in earlier.units if old.is_translated)
        for unit in tree.units:
            # Symfony's catalogue of the source language has its texts as targets; its sources may be keys.
            source, target = xliff_units.languages(unit.element)
            if unit.is_translated and source == target and are_different(target, self.languages.target):
                unit.text, unit.is_translated = unit.target, False
        self.has_translations = any(unit.is_translated for unit in tree.units)
        self._heirs: dict[Unit, Unit] = {}  # an earlier unit's heir is the new unit that gets its notes
        self._attributes: dict[xml.Element, dict[str, str | None]] = defaultdict(dict)  # to set, or to remove
        self._fills: dict[Unit, list[Fill]] = defaultdict(list)
        self._marks: dict[Passage, str | None] = {}  # the id of each passage that is a marked sentence
        self._remembered: dict[str, Segment] = {}  # each side of the memory's pairs, by its text
        self._set_languages()
        for unit, old, is_same in self._match_units():
            self._plan(unit, old, is_same)

    def edits(self) -> Iterator[Edit]:
        notes = Notes(self._tree)
        self._carry_notes_over(notes)
        for unit, fills in self._fills.items():
            qualifier = self._describe(unit, fills, notes)
            for fill in fills:
                if not fill.is_whole:
                    self._attributes[unit.target] |= qualifier
                tag = xml.with_attributes(fill.tag, qualifier if fill.is_whole else {})
                parts = (one.spell(xml.escape) if isinstance(one, Passage) else [one] for one in fill.content)
                end_tag = re.sub(r"(?s)<([^\s>]+).*", r"</\1>", tag)
                yield Edit(fill.span, [fill.gap, tag, *chain.from_iterable(parts), end_tag])
        for element, values in self._attributes.items():
            span = self._tree.tags[element].start
            yield Edit(span, [xml.with_attributes(self.source.text[span], values)])
        yield from notes.edits()
        yield from self._carry_comments_over()

    @classmethod
    def texts(cls, source: Source) -> tuple[set[str], set[str]]:
        tree = Tree(source)
        written = [comment[0] for comment in _comments(source)]
        missing = {unit.target for unit in tree.units if not unit.is_translated}
        unvisited = [tree.root]
        while unvisited:
            element = unvisited.pop()
            if xml.name(element) == "target":
                written.append("" if element in missing else tree.readable(element))
            elif not _is_extracted(element):
                written.append(EARLIER_START.sub("", element.text or ""))
                written += [child.tail or "" for child in element]
                unvisited += element
        reviewed = set()
        for unit in tree.units:
            if unit.is_translated and not unit.is_draft:
                marks = [unit.key[1], xliff_units.state(unit.element), unit.element.get("approved")]
                state = " ".join(filter(None, marks))
                reviewed.add(f"{unit.source_text} → {tree.content(unit.target)} ({state})")
        return {" ".join(text.split()) for text in written} - {""}, reviewed

    def reviewed_pairs(self) -> Iterator[Pair]:
        # In Symfony's files a source may be a key, whose text only the template has.
        texts = {unit.source_text: unit.text for unit in self._tree.units if unit.text is not None}
        for tree in (self._earlier, self._tree) if self.previous_wins else (self._tree, self._earlier):
            for unit in tree.units:
                if not unit.is_translated or xml.inherited(unit.element, "translate") == "no":
                    continue
                for key, source, target in xliff_units.sentences(unit.element):
                    if target is not None and xliff_units.is_reviewed(unit.element, key):
                        text = texts.get(unit.source_text)
                        side = (tree, unit, source) if text is None else (self._tree, unit, text)
                        yield _segment(*side), _segment(tree, unit, target)

    def memory(self, others: Iterable[Pair]) -> list[Pair]:
        pairs = super().memory(others)
        self._remembered = {str(side): side for pair in pairs for side in pair if side.spans}
        return pairs

    def _set_languages(self) -> None:
        """Refuse a file for another language, and give a template the target language."""
        earlier = list(dict.fromkeys(xliff_units.languages(old.element)[1] for old in self._displaced))
        root = self._tree.root
        for holder in [root] if root.get("srcLang") else root.findall("{*}file"):
            source = holder.get("source-language") or holder.get("srcLang")
            target = holder.get("target-language") or holder.get("trgLang")
            self.check_source(source, holder.sourceline)
            if target == source and not self.has_translations:
                target = None
            named, *_ = [self.target_code(target, code, str) for code in earlier or [None]]
            if named != target:
                self._attributes[holder]["trgLang" if holder is root else "target-language"] = named

    def _match_units(self) -> Iterator[tuple[Unit, Unit | None, bool]]:
        """Yield each unit, the earlier one whose translation serves, and whether that is the same unit.

        Ids alone do not do: some tools number the units anew, and Angular makes an id from the source's text.
        """
        by_key = {old.key: old for old in self._earlier.units}
        namesakes = {by_key[unit.key]: unit for unit in self._tree.units if unit.key in by_key}
        heirs = {old: unit for old, unit in namesakes.items() if old.source_text == unit.source_text}
        moved: dict[object, list[Unit]] = defaultdict(list)
        for old in self._earlier.units:
            if old not in heirs:
                moved[old.source_text].append(old)
                moved[wording(old.source_text)].append(old)
        for unit in self._tree.units:
            match = by_key.get(unit.key)
            is_same = match is not None and heirs.get(match) is unit
            if not is_same:
                alike = moved[unit.source_text] or moved[wording(unit.source_text)]
                match = match if match in alike else next(iter(alike), None)
                is_same = len(moved[unit.source_text]) == 1 and match not in heirs
            if match:
                heirs.setdefault(match, unit)
            yield unit, match if match and match.is_translated else None, is_same
        self._heirs = namesakes | heirs

    def _plan(self, unit: Unit, old: Unit | None, is_same: bool) -> None:
        """Choose between the unit's own translation and the earlier one, and add a passage for each gap."""
        tree, inherited = self._tree, old and self._adapted(old, unit)
        kept = old if inherited and is_same else None
        if kept and tree.content(unit.target) == self._earlier.content(kept.target):
            self._displaced.pop(kept, None)
        if unit.is_excluded:
            return
        sentences, places = xliff_units.segments(unit.segmented), xliff_units.segments(unit.target)
        locked = {key for key, state in sentence_states(unit.element).items() if is_locked(state)}
        wins = kept and self.prefers_previous(unit.is_draft, kept.is_draft)
        if inherited and (wins or not unit.is_translated):
            self._displaced.pop(kept or unit, None)
            self._fill(unit, unit.target, [inherited], kept)
        elif unit.is_translated or (locked and places):
            for key, place in places.items():
                if key in sentences.keys() - locked and tree.is_missing(unit.element, sentences[key], place):
                    self._fill(unit, place, [self._add(unit, sentences[key])])
        elif not sentences:
            self._fill(unit, unit.target, [self._add(unit, unit.source if unit.text is None else unit.text)])
        elif sentences.keys() - locked:
            # A target must repeat the marks of its `seg-source`, in their order. A locked one stays empty.
            content: list[Part | Passage] = []
            end = tree.tags[unit.segmented].start.stop
            for key, sentence in sentences.items():
                tags = tree.tags[sentence]
                if tags.start != tags.end and tags.start.start >= end:
                    content.append(slice(end, tags.start.stop))
                    content.append("" if key in locked else self._add(unit, sentence))
                    end = tags.end.start
            self._fill(unit, unit.target, [*content, slice(end, tree.tags[unit.segmented].end.start)])

    def _add(self, unit: Unit, text: xml.Element) -> Passage:
        passage = self.add(unit.element.sourceline, _segment(self._tree, unit, text))
        self._marks[passage] = text.get("mid")
        return passage

    def _adapted(self, old: Unit, unit: Unit) -> str | None:
        """Return an earlier target's content, with the source's spelling of its codes and its sentences' ids.

        Return None if it has markup of its own that refers to something in the earlier file.
        """
        own = {markup_key(text): text for text in self._tree.spelled(unit.source)}
        renumbered = _renumbered(old, unit)
        declared, parts = {"xml", *unit.element.nsmap}, []
        for text in self._earlier.spelled(old.target):
            if not text.startswith("<"):
                parts.append(text)
            elif mark := renumbered.get(xml.attributes(text).get("mid", "")):
                parts.append(xml.with_attributes(text, {"mid": mark}))
            elif markup_key(text) in own and not text.startswith(("<mrk", "</")):
                parts.append(own[markup_key(text)])
            elif "dataRef" in text or set(re.findall(r"(?:</?|\s)(\w+):\w+[\s=>]", text)) - declared:
                return None
            else:
                parts.append(text)
        return "".join(parts)

    def _fill(
        self, unit: Unit, place: xml.Element | None, content: list[Part | Passage], kept: Unit | None = None
    ) -> None:
        """Fill a target, or one marked sentence of it. It is a draft, unless it has the state of `kept`."""
        tags, state = self._tree.tags, _state_attributes(unit, kept)
        if not unit.is_segment:
            self._approve(unit.element, kept and kept.element)
        # Trados numbers sentences through the whole file, so they are matched by position.
        earlier_states = iter(sentence_states(kept.element).values() if kept else ())
        mark = None if place is None else place.get("mid")
        for key, sentence in sentence_states(unit.element).items():
            earlier = next(earlier_states, None)
            if mark in (None, key) and not is_locked(sentence):
                self._approve(sentence, earlier)
        if unit.is_segment or place is not unit.target:
            self._attributes[unit.element if unit.is_segment else unit.target] |= state
            state = {}
        if place is not None:
            span, gap, tag = tags[place].whole, "", self.source.text[tags[place].start]
        else:
            # The target follows the source and its segmented copy, with the same prefix and indentation.
            end = tags[unit.source if unit.segmented is None else unit.segmented].end.stop
            span, gap = slice(end, end), self.source.indent_at(tags[unit.source].start.start)
            tag = f"<{unit.source.prefix}:target>" if unit.source.prefix else "<target>"
            state = {"xml:space": unit.source.get(xml.XML + "space"), **state}
        tag = xml.with_attributes(re.sub(r"\s*/>$", ">", tag), state)
        self._fills[unit].append(Fill(span, gap, tag, content, place is unit.target, kept))

    def _describe(self, unit: Unit, fills: list[Fill], notes: Notes) -> dict[str, str]:
        """Note where a unit's new translation came from, and return the attributes that its target gains."""
        notes.remove_own(unit)
        passage = riskiest(one for fill in fills for one in fill.content if isinstance(one, Passage))
        provenance, mark = None, None
        if kept := fills[0].kept:
            provenance, mark = provenance_of(kept)
            mark = _renumbered(kept, unit).get(mark or "")
        elif passage and passage.provenance:
            pair = (passage.provenance.source, passage.provenance.target)
            sides = (self._remembered.get(side) or xliff_units.with_codes(side) for side in pair)
            source, target = map(xliff_units.readable, sides)
            provenance, mark = replace(passage.provenance, source=source, target=target), self._marks[passage]
        if provenance is None:
            return {}
        notes.describe(unit, provenance, mark)
        if unit.is_segment and provenance.source:
            self._attributes[unit.element]["id"] = segment_id(unit)
        return {} if kept or unit.is_segment else {"state-qualifier": _qualifier(provenance)}

    def _approve(self, element: xml.Element, earlier: xml.Element | None) -> None:
        """Give a unit or a sentence the approval and the lock that it had, or else make it a draft."""
        values = self._attributes[element]
        values |= {key: DRAFT[key] for key in self._tree.attributes(element) if key in DRAFT}
        for key, value in ({} if earlier is None else self._earlier.attributes(earlier)).items():
            prefix, _, name = key.rpartition(":")
            if (key in DRAFT or name == "locked") and (not prefix or prefix in element.nsmap):
                values[key] = value

    def _carry_notes_over(self, notes: Notes) -> None:
        """Add the earlier notes, and one for each displaced translation, to a unit's heir or its file."""
        tree, earlier = self._tree, self._earlier
        files = {_file_name(file): file for file in reversed(tree.root.findall("{*}file"))}
        holders = {old.holder: new.holder for old, new in self._heirs.items()}
        holders |= {file: files.get(_file_name(file)) for file in earlier.root.findall("{*}file")}
        holders[earlier.root] = tree.root.find("{*}file")

        def holder_of(element: xml.Element) -> xml.Element | None:
            found = map(holders.get, [element, *element.iterancestors()])
            return next((holder for holder in found if holder is not None), None)

        @cache
        def remarks(holder: xml.Element) -> dict[tuple[str, ...], str | None]:
            """Return the words and the id of each note that the source has there."""
            paths = ("{*}note", "{*}alt-trans", "{*}notes/{*}note", "{*}header/{*}note")
            return {_words(one): one.get("id") for path in paths for one in holder.iterfind(path)}

        is_same_version = earlier.root.tag == tree.root.tag and earlier.is_version_2 == tree.is_version_2
        for element in earlier.root.iter("{*}note", "{*}alt-trans"):
            holder = holder_of(element)
            if holder is None or _is_extracted(element) or xml.name(element.getparent()) == "alt-trans":
                continue
            if _words(element) in remarks(holder):
                continue
            if element.get("id") and element.get("id") in remarks(holder).values():
                del element.attrib["id"]
            if is_same_version and (xml.name(element) == "note" or xml.name(holder) == "trans-unit"):
                notes.add(holder, _copied(element, tree.root))
            else:
                for text in element.iter("{*}target", "{*}note"):
                    notes.add_text(holder, earlier.readable(text))
        for old in self._displaced:
            source = json.dumps(" ".join(earlier.readable(old.source).split()), ensure_ascii=False)
            note = f"{EARLIER} of {source}: {earlier.readable(old.target)}"
            if (holder := holder_of(old.element)) is not None and tuple(note.split()) not in remarks(holder):
                notes.add_text(holder, note)

    def _carry_comments_over(self) -> Iterator[Edit]:
        """Put each earlier XML comment before the heir of the unit that it stood in or before."""
        tags, present = self._tree.tags, {comment[0] for comment in _comments(self.source)}
        heirs = {self._earlier.tags[old.holder].end.stop: new.holder for old, new in self._heirs.items()}
        ends = sorted(heirs)
        for comment in _comments(self._earlier.source):
            if comment[0] not in present:
                at = bisect_left(ends, comment.end())
                start = (tags[heirs[ends[at]]].start if at < len(ends) else tags[self._tree.root].end).start
                yield Edit.insertion(start, comment[0], self.source.indent_at(start))


def _segment(tree: Tree, unit: Unit, text: xml.Element) -> Segment:
    """Return the segment of a source or a target, in which a page's code and its icons' names are hidden."""
    segment = Segment.of(tree.pieces(text))
    hidden = [
        Found(segment.holes[tag], segment.holes[partner] + 1, Kind[found.lastgroup or ""])
        for tag, partner in segment.partners.items()
        if (found := HOLDS_NO_TEXT.search(tag.text))
    ]
    return replace(segment.hide(hidden), context=xliff_units.context(unit.element))


def _renumbered(old: Unit, unit: Unit) -> dict[str, str]:
    """Map the ids of an earlier unit's sentences to those of the new unit's."""
    return dict(zip(*(xliff_units.segments(one.segmented) for one in (old, unit)), strict=False))


def _qualifier(provenance: Provenance) -> str:
    if provenance.origin != "memory":
        return "mt-suggestion"
    return "exact-match" if provenance.percent == 100 else "fuzzy-match"


def _state_attributes(unit: Unit, kept: Unit | None) -> dict[str, str | None]:
    """Return the attributes that give a filled unit its state, in the words of its version."""
    state = xliff_units.state(kept.element) if kept else NEEDS_REVIEW
    if not unit.is_segment:
        state = {"reviewed": "signed-off", "initial": "new"}.get(state, state)
        qualifier = kept.target.get("state-qualifier") if kept and kept.target is not None else None
        return {"state": state or None, "state-qualifier": qualifier}
    if state.startswith("needs-"):
        return {"state": "translated", "subState": f"crossdec:{NEEDS_REVIEW}"}
    state = {"signed-off": "reviewed", "new": "initial"}.get(state, state)
    return {"state": state or None, "subState": kept.element.get("subState") if kept else None}


def _copied(element: xml.Element, root: xml.Element) -> str:
    """Return the element as text, without the namespaces that its new `root` declares."""
    text: str = etree.tostring(element, encoding="unicode", with_tail=False)
    for prefix, namespace in root.nsmap.items():
        text = text.replace(f' xmlns{f":{prefix}" if prefix else ""}="{namespace}"', "", 1)
    return text


def _comments(source: Source) -> list[re.Match[str]]:
    return [found for found in xml.MARKUP.finditer(source.text) if found[0].startswith("<!--")]


def _is_extracted(element: xml.Element) -> bool:
    """Whether it is a tool's text and no person's."""
    if is_own(element):
        return True
    if re.search("(?<!auto)comment", element.get("context-type", "")):
        return False
    kind = element.get("from") or element.get("category")
    return xml.name(element) in EXTRACTED or (xml.name(element) == "note" and kind in EXTRACTED_NOTES)


def _file_name(file: xml.Element) -> str | None:
    return file.get("original") or file.get("id")


def _words(element: xml.Element) -> tuple[str, ...]:
    return tuple(" ".join(element.itertext()).split())

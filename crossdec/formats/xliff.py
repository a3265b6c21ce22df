"""XLIFF 1.2 and 2: missing targets are filled and marked for review, and an earlier file is merged in."""

import html
import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from lxml import etree

from crossdec.formats import xliff_units, xml
from crossdec.formats.catalogue import EARLIER, Catalogue, wording
from crossdec.formats.document import Edit, Source
from crossdec.formats.inline import Kind, Part, Segment, Token, spell
from crossdec.formats.xliff_units import NEEDS_REVIEW, Tree, is_draft, markup_key

# Extraction writes these anew each time, so they are nobody's work.
EXTRACTED = ("source", "seg-source", "context", "originalData", "skl", "skeleton", "count")
EXTRACTED_NOTES = ("description", "meaning", "location", "file-source", "developer")  # by Angular and Symfony
EARLIER_START = re.compile(rf'^{EARLIER} of "(?:[^"\\]|\\.)*": ')


@dataclass(frozen=True)
class Match:
    """An earlier unit whose translation serves for a unit of the source."""

    old: xml.Element
    target: str  # its target's content, with the source's own inline markup
    is_unchanged: bool  # it is the same unit with the same source, so its state holds too


def match_units(tree: Tree, earlier: Tree) -> tuple[dict[xml.Element, Match], dict[xml.Element, xml.Element]]:
    """The match of each unit that has one, and for each earlier unit the heir of its notes.

    Ids alone do not do: some tools number the units anew, and Angular makes an id from the source's text.
    """
    sources = {unit: own.content(unit.find("{*}source")) for own in (tree, earlier) for unit in own.units}
    by_id = dict(zip(_identities(earlier), earlier.units, strict=True))
    namesakes = {unit: by_id.get(key) for unit, key in zip(tree.units, _identities(tree), strict=True)}
    heirs = {
        old: unit for unit, old in namesakes.items() if old is not None and sources[old] == sources[unit]
    }
    moved: dict[object, list[xml.Element]] = defaultdict(list)
    for old in earlier.units:
        if old not in heirs:
            moved[sources[old]].append(old)
            moved[wording(sources[old])].append(old)
    translated = set(earlier.translated)
    elsewhere = {sources[old]: old for old in reversed(earlier.translated)}
    matches = {}
    for unit, old in namesakes.items():
        source, is_unchanged = sources[unit], heirs.get(old) is unit
        if not is_unchanged:
            alike = moved[source] or moved[wording(source)]
            old = old if old in alike else next(iter(alike), None)
            is_unchanged = len(moved[source]) == 1 and old not in heirs
            heirs.setdefault(old, unit)
        if old not in translated:
            old, is_unchanged = elsewhere.get(source), False
        if old is not None and (target := _adapted(earlier, old, tree, unit)):
            matches[unit] = Match(old, target, is_unchanged)
    heirs = {old: unit for unit, old in namesakes.items()} | heirs
    return matches, {old: unit for old, unit in heirs.items() if old is not None}


def reviewed(tree: Tree) -> set[str]:
    """Each translation that is no draft, with its source, its unit and its state."""
    names, found = dict(zip(tree.units, _identities(tree), strict=True)), set()
    for unit in tree.translated:
        if not xliff_units.is_draft(unit):
            source, target = (tree.content(unit.find("{*}" + side)) for side in ("source", "target"))
            state = " ".join(filter(None, [names[unit][1], xliff_units.state(unit), unit.get("approved")]))
            found.add(f"{source} → {target} ({state})")
    return found


def texts(tree: Tree) -> set[str]:
    """The file's translations, notes and comments, and any other text that extraction did not write."""
    found = [comment[0] for comment in _comments(tree)]
    unvisited = [tree.root]
    while unvisited:
        element = unvisited.pop()
        if xml.name(element) == "target":
            unit = element.getparent()
            if unit.find("{*}source") is None or not tree.is_missing(unit, unit.find("{*}source"), element):
                found.append(_readable(tree, element))
        elif not _is_extracted(element):
            found += [EARLIER_START.sub("", element.text or ""), *(child.tail or "" for child in element)]
            unvisited += element
    return {" ".join(text.split()) for text in found} - {""}


def carry_over(
    tree: Tree, earlier: Tree, heirs: dict[xml.Element, xml.Element], displaced: list[xml.Element]
) -> Iterator[Edit]:
    """Add the notes and comments of `earlier` to `tree`, and a note for each `displaced` unit's translation.

    They go to a unit's heir, or else to its file.
    """
    files = {_file_name(file): file for file in reversed(tree.root.findall("{*}file"))}
    holders = {_whole_unit(old): _whole_unit(new) for old, new in heirs.items()}
    added: dict[xml.Element, list[str]] = defaultdict(list)

    def holder_of(element: xml.Element) -> xml.Element | None:
        around = [element, *element.iterancestors()]
        file = next((files.get(_file_name(one)) for one in around if xml.name(one) == "file"), None)
        found = [*map(holders.get, around), file, tree.root.find("{*}file")]
        return next((one for one in found if one is not None), None)

    @cache
    def remarks(holder: xml.Element) -> dict[tuple[str, ...], str | None]:
        """The words and the id of each note that the source has there."""
        paths = ("{*}note", "{*}alt-trans", "{*}notes/{*}note", "{*}header/{*}note")
        return {_words(one): one.get("id") for path in paths for one in holder.iterfind(path)}

    prefix = f"{tree.root.prefix}:" if tree.root.prefix else ""
    for element in earlier.root.iter("{*}note", "{*}alt-trans"):
        holder = holder_of(element)
        if holder is None or _is_extracted(element) or xml.name(element.getparent()) == "alt-trans":
            continue
        if _words(element) in remarks(holder):
            continue
        if element.get("id") and element.get("id") in remarks(holder).values():
            del element.attrib["id"]
        fits = xml.name(element) == "note" or xml.name(holder) == "trans-unit"
        if fits and earlier.root.tag == tree.root.tag and earlier.is_version_2 == tree.is_version_2:
            added[holder].append(_copied(element, tree.root))
        else:
            parts = [_readable(earlier, one) for one in element.iter("{*}target", "{*}note")]
            added[holder] += [f"<{prefix}note>{xml.escape(part)}</{prefix}note>" for part in parts]
    for unit in displaced:
        source, target = (_readable(earlier, unit.find("{*}" + side)) for side in ("source", "target"))
        note = f"{EARLIER} of {json.dumps(' '.join(source.split()), ensure_ascii=False)}: {target}"
        if (holder := holder_of(unit)) is not None and tuple(note.split()) not in remarks(holder):
            added[holder].append(f"<{prefix}note>{xml.escape(note)}</{prefix}note>")
    for holder, notes in added.items():
        yield _with_notes(tree, holder, list(dict.fromkeys(notes)), prefix)

    # A comment goes before the unit that it stood in or before.
    present = {comment[0] for comment in _comments(tree)}
    units = sorted(holders, key=lambda unit: earlier.tags[unit].end.stop)
    ends = [earlier.tags[unit].end.stop for unit in units]
    for comment in _comments(earlier):
        if comment[0] not in present:
            at = bisect_left(ends, comment.end())
            tag = tree.tags[holders[units[at]]].start if at < len(units) else tree.tags[tree.root].end
            yield Edit(slice(tag.start, tag.start), [comment[0], _indent(tree, tag.start)])


def _adapted(earlier: Tree, old: xml.Element, tree: Tree, unit: xml.Element) -> str | None:
    """An earlier target's content, with the source's spelling of each inline element and its sentences' ids.

    None if it has markup of its own that refers to something in the earlier file.
    """
    own = {markup_key(token): token.text for token in tree.tokens(unit.find("{*}source")) if token.span}
    marks = [list(xliff_units.segments(one.find("{*}seg-source"))) for one in (old, unit)]
    renumbered = dict(zip(*marks, strict=False))
    declared, parts = {"xml", *unit.nsmap}, []
    for token in earlier.tokens(old.find("{*}target")):
        attributes = dict(xml.ATTRIBUTE.findall(token.text))
        if not token.span:
            parts.append(xml.escape(token.text))
        elif mark := renumbered.get(attributes.get("mid", "")[1:-1]):
            parts.append(xml.with_attributes(token.text, {"mid": mark}))
        elif markup_key(token) in own and not token.text.startswith(("<mrk", "</")):
            parts.append(own[markup_key(token)])
        elif "dataRef" in token.text or set(re.findall(r"(?:</?|\s)(\w+):\w+[\s=>]", token.text)) - declared:
            return None
        else:
            parts.append(token.text)
    return "".join(parts)


def _identities(tree: Tree) -> list[tuple[str | None, str | None, int]]:
    """For each unit, its file if there are several, its name or id, and how many before it have those two."""
    has_several = len(tree.root.findall("{*}file")) > 1
    counts: Counter[tuple[str | None, str | None]] = Counter()
    identities = []
    for unit in map(_whole_unit, tree.units):
        name = unit.get("resname") or unit.get("name") or unit.get("id")
        key = xml.inherited(unit, "original") if has_several else None, name
        identities.append((*key, counts[key]))
        counts[key] += 1
    return identities


def _with_notes(tree: Tree, holder: xml.Element, notes: list[str], prefix: str) -> Edit:
    """Version 2 has `<notes>`. In 1.2 they end a unit, or stand in a file's `<header>`."""
    wrapper = "notes" if tree.is_version_2 else "header" if xml.name(holder) == "file" else None
    parent = holder if wrapper is None else holder.find("{*}" + wrapper)
    if parent is not None and len(parent):
        last = tree.tags[parent[-1]]
        gap = _indent(tree, last.start.start)
        return Edit(slice(last.end.stop, last.end.stop), [gap + note for note in notes])
    wrapped = f"<{prefix}{wrapper}>{''.join(notes)}</{prefix}{wrapper}>"
    if parent is not None:
        return Edit(tree.tags[parent].whole, [wrapped])
    content = ("body", "group", "unit", "originalData", "segment", "ignorable")
    first = next((tree.tags[child].start for child in holder if xml.name(child) in content), None)
    start = (first or tree.tags[holder].end).start
    return Edit(slice(start, start), [wrapped, _indent(tree, start)])


def _copied(element: xml.Element, root: xml.Element) -> str:
    """The element as text, without the namespaces that its new `root` declares."""
    text: str = etree.tostring(element, encoding="unicode", with_tail=False)
    for prefix, namespace in root.nsmap.items():
        text = text.replace(f' xmlns{f":{prefix}" if prefix else ""}="{namespace}"', "", 1)
    return text


def _readable(tree: Tree, element: xml.Element) -> str:
    """An element's text without its markup, and with `{ID}` or its own text for each variable."""
    parts = []
    for token in tree.tokens(element):
        if not token.span:
            parts.append(token.text)
        elif token.kind is Kind.WORD or xml.MARKUP.sub("", token.text):
            key, _, text = markup_key(token).partition(">")
            parts.append(html.unescape(text) or f"{{{key.partition(' ')[2]}}}")
    return "".join(parts)


def _comments(tree: Tree) -> list[re.Match[str]]:
    return [found for found in xml.MARKUP.finditer(tree.text) if found[0].startswith("<!--")]


def _is_extracted(element: xml.Element) -> bool:
    if re.search("(?<!auto)comment", element.get("context-type", "")):
        return False
    kind = element.get("from") or element.get("category")
    return xml.name(element) in EXTRACTED or (xml.name(element) == "note" and kind in EXTRACTED_NOTES)


def _whole_unit(unit: xml.Element) -> xml.Element:
    """In version 2, notes belong to the `<unit>` around a segment."""
    return unit.getparent() if xml.name(unit) == "segment" else unit


def _file_name(file: xml.Element) -> str | None:
    return file.get("original") or file.get("id")


def _words(element: xml.Element) -> tuple[str, ...]:
    return tuple(" ".join(element.itertext()).split())


def _indent(tree: Tree, position: int) -> str:
    before = tree.text[max(0, position - 200) : position]
    return before[len(before.rstrip()) :]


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
        matches, self._heirs = match_units(tree, earlier) if earlier else ({}, {})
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
            yield from carry_over(self._tree, self._earlier, self._heirs, displaced)

    @classmethod
    def texts(cls, source: Source) -> set[str]:
        return texts(Tree(source))

    @classmethod
    def reviewed(cls, source: Source) -> set[str]:
        return reviewed(Tree(source))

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

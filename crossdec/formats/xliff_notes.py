"""What stands beside the translations of an XLIFF file: people's notes, and crossdec's on their provenance.

crossdec's note gives a filled unit's origin and risk. The memory's closest pair goes into an `alt-trans` in
version 1.2, and into a `match` of the Translation Candidates module in version 2.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from crossdec.formats import xml
from crossdec.formats.catalogue import TOOL
from crossdec.formats.document import Edit
from crossdec.formats.inline import Provenance, printable
from crossdec.formats.xliff_units import Tree, Unit

MATCHES = "urn:oasis:names:tc:xliff:matches:2.0"
LABEL = re.compile(r"\Asegment \d+: ")  # starts a note in a unit of several segments
CONTENT = ("body", "group", "unit", "originalData", "segment", "ignorable")  # notes stand before these


class Notes:
    """The notes and matches to add to a file, and those of crossdec's own to remove from it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._element = partial(_element, tree.root.prefix)  # in XLIFF's own namespace
        self._notes: dict[xml.Element, list[str]] = defaultdict(list)  # by their holders
        self._matches: dict[xml.Element, list[str]] = defaultdict(list)
        self._removed: set[xml.Element] = set()

    def add(self, holder: xml.Element, markup: str) -> None:
        self._notes[holder].append(markup)

    def add_text(self, holder: xml.Element, text: str) -> None:
        self.add(holder, self._element("note", xml.escape(text)))

    def remove_own(self, unit: Unit) -> None:
        self._removed.update(_own(unit))

    def describe(self, unit: Unit, provenance: Provenance, mark: str | None) -> None:
        """Say where the translation of a unit came from, or that of its sentence with this `mark`."""
        author = {"category" if unit.is_segment else "from": TOOL}
        self.add(unit.holder, self._element("note", f"{_label(unit)}{provenance}", author))
        if not provenance.source:
            return
        sides = {"source": provenance.source, "target": provenance.target}
        pair = "".join(self._element(name, xml.escape(printable(text))) for name, text in sides.items())
        if unit.is_segment:
            existing = unit.holder.find(f"{{{MATCHES}}}matches")
            prefix = "mtc" if existing is None else existing.prefix
            values = {"ref": f"#{segment_id(unit)}", "similarity": str(provenance.percent), "origin": TOOL}
            self._matches[unit.holder].append(_element(prefix, "match", pair, values))
        else:
            scores = {"match-quality": f"{provenance.percent}%", "origin": TOOL, "mid": mark or None}
            self.add(unit.holder, self._element("alt-trans", pair, scores))

    def edits(self) -> Iterator[Edit]:
        """Yield the changes. Notes go into `<notes>` in version 2, and in 1.2 into a unit or a `<header>`."""
        tags, is_version_2 = self._tree.tags, self._tree.is_version_2
        refilled = set()
        for holder, matches in self._matches.items():
            refilled.add(parent := holder.find(f"{{{MATCHES}}}matches"))
            wrapped = f'<mtc:matches xmlns:mtc="{MATCHES}">{"".join(matches)}</mtc:matches>'
            yield self._put(matches, parent, wrapped, tags[holder[0]].start)
        for holder, added in self._notes.items():
            notes = list(dict.fromkeys(added))
            wrapper = "notes" if is_version_2 else "header" if xml.name(holder) == "file" else ""
            refilled.add(parent := holder.find("{*}" + wrapper) if wrapper else holder)
            content = next((tags[one].start for one in holder if xml.name(one) in CONTENT), tags[holder].end)
            yield self._put(notes, parent, self._element(wrapper, "".join(notes)), content)
        for parent in dict.fromkeys(element.getparent() for element in self._removed):
            is_emptied = parent not in refilled and self._removed.issuperset(parent)  # which is not valid
            for element in [parent] if is_emptied else self._removed.intersection(parent):
                place = tags[element].whole
                yield Edit(slice(place.start - len(self._tree.source.indent_at(place.start)), place.stop), [])

    def _put(self, elements: list[str], parent: xml.Element | None, wrapped: str, before: slice) -> Edit:
        """Add elements to `parent`, before any extensions. Without one, `wrapped` goes `before` a tag."""
        tags, source = self._tree.tags, self._tree.source
        if parent is None:
            return Edit.insertion(before.start, wrapped, source.indent_at(before.start))
        if not len(parent):
            return Edit(tags[parent].whole, [wrapped])
        last = [parent[0], *(child for child in parent if child.prefix == parent.prefix)][-1]
        gap = source.indent_at(tags[last].start.start)
        return Edit.insertion(tags[last].end.stop, *(gap + element for element in elements))


def is_own(element: xml.Element) -> bool:
    """Whether it is a note or a match that crossdec wrote, and to which nobody has added anything."""
    if xml.name(element) == "note":
        return TOOL in (element.get("from"), element.get("category")) and _parsed(element) is not None
    return element.get("origin") == TOOL and list(map(xml.name, element)) == ["source", "target"]


def provenance_of(unit: Unit) -> tuple[Provenance | None, str | None]:
    """Return what `Notes.describe` was given for a unit in an earlier run."""
    own = _own(unit)
    provenance = next((_parsed(element) for element in own if xml.name(element) == "note"), None)
    match = next((element for element in own if xml.name(element) != "note"), None)
    if provenance is None or match is None:
        return provenance, None
    source, target = ("".join(side.itertext()) for side in match)
    return replace(provenance, source=source, target=target), match.get("mid")


def segment_id(unit: Unit) -> str:
    """Return the id by which a match refers to a segment. One that has none must be given this."""
    return unit.element.get("id") or f"{TOOL}-{_number(unit)}"


def _own(unit: Unit) -> list[xml.Element]:
    """Return crossdec's note and match for a unit, or for one segment among several."""
    if not unit.is_segment:
        return list(filter(is_own, unit.element))
    notes, matches = unit.holder.iterfind("{*}notes/{*}note"), unit.holder.iter(f"{{{MATCHES}}}match")
    found = [note for note in notes if (note.text or "").startswith(_label(unit))]
    found += [match for match in matches if match.get("ref") == f"#{segment_id(unit)}"]
    return list(filter(is_own, found))


def _parsed(note: xml.Element) -> Provenance | None:
    return Provenance.parse(LABEL.sub("", " ".join((note.text or "").split())))


def _label(unit: Unit) -> str:
    return f"segment {_number(unit)}: " if len(unit.holder.findall("{*}segment")) > 1 else ""


def _number(unit: Unit) -> int:
    return int(unit.holder.findall("{*}segment").index(unit.element)) + 1


def _element(prefix: str | None, name: str, content: str, attributes: xml.Attributes | None = None) -> str:
    name = f"{prefix}:{name}" if prefix else name
    return f"{xml.with_attributes(f'<{name}>', attributes or {})}{content}</{name}>"

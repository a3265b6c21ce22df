"""Keeping an earlier XLIFF file's notes and comments, and its translations that have lost their place."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from lxml import etree

from crossdec.formats import xml
from crossdec.formats.document import EARLIER
from crossdec.formats.source import Edit
from crossdec.formats.tokens import plain
from crossdec.formats.xliff_units import Tree

# Extraction writes these anew each time, so they are nobody's work.
EXTRACTED = ("source", "seg-source", "context", "context-group", "originalData", "skl", "skeleton", "count")
EXTRACTED_NOTES = ("description", "meaning", "location", "file-source", "developer")  # by Angular and Symfony
EARLIER_START = re.compile(rf'^{EARLIER} of "(?:[^"\\]|\\.)*": ')


def texts(tree: Tree) -> set[str]:
    """The file's translations, notes and comments, and any other text that extraction did not write."""
    found = [comment[0] for comment in _comments(tree)]
    unvisited = [tree.root]
    while unvisited:
        element = unvisited.pop()
        if xml.name(element) == "target":
            unit = element.getparent()
            if unit.find("{*}source") is None or not tree.is_missing(unit, unit.find("{*}source"), element):
                found.append(plain(tree.tokens(element)))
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

    prefix = f"{tree.root.prefix}:" if tree.root.prefix else ""
    for element in earlier.root.iter("{*}note", "{*}alt-trans"):
        holder = holder_of(element)
        if holder is None or _is_extracted(element) or xml.name(element.getparent()) == "alt-trans":
            continue
        if _words(element) in map(_words, _remarks(holder)):
            continue
        fits = xml.name(element) == "note" or xml.name(holder) == "trans-unit"
        if fits and earlier.root.tag == tree.root.tag and earlier.is_version_2 == tree.is_version_2:
            added[holder].append(_copied(element, tree.root))
        else:
            parts = [plain(earlier.tokens(one)) for one in element.iter("{*}target", "{*}note")]
            added[holder] += [f"<{prefix}note>{xml.escape(part)}</{prefix}note>" for part in parts]
    for unit in displaced:
        source, target = (plain(earlier.tokens(unit.find("{*}" + side))) for side in ("source", "target"))
        note = f"{EARLIER} of {json.dumps(' '.join(source.split()), ensure_ascii=False)}: {target}"
        if (holder := holder_of(unit)) is not None and note.split() not in map(_words, _remarks(holder)):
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


def _remarks(holder: xml.Element) -> list[xml.Element]:
    paths = ("{*}note", "{*}alt-trans", "{*}notes/{*}note", "{*}header/{*}note")
    return [remark for path in paths for remark in holder.iterfind(path)]


def _comments(tree: Tree) -> list[re.Match[str]]:
    return [found for found in xml.MARKUP.finditer(tree.text) if found[0].startswith("<!--")]


def _is_extracted(element: xml.Element) -> bool:
    kind = element.get("from") or element.get("category")
    return xml.name(element) in EXTRACTED or (xml.name(element) == "note" and kind in EXTRACTED_NOTES)


def _whole_unit(unit: xml.Element) -> xml.Element:
    """In version 2, notes belong to the `<unit>` around a segment."""
    return unit.getparent() if xml.name(unit) == "segment" else unit


def _file_name(file: xml.Element) -> str | None:
    return file.get("original") or file.get("id")


def _words(element: xml.Element) -> list[str]:
    return " ".join(element.itertext()).split()


def _indent(tree: Tree, position: int) -> str:
    before = tree.text[max(0, position - 200) : position]
    return before[len(before.rstrip()) :]

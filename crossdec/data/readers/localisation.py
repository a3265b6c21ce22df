"""Reading translation memories and bilingual catalogues: TMX, XLIFF 1.2 and 2, and gettext's PO."""

import re
from collections.abc import Iterator
from itertools import product

from lxml import etree

from crossdec.data.readers import OTHER_LANGUAGES, Pair, Reading, errors_at, find_both, listed
from crossdec.errors import InputError
from crossdec.formats import po_entries, xliff_units, xml
from crossdec.formats.po_entries import PluralForms
from crossdec.formats.xml import Element
from crossdec.text.languages import find_language

MAX_UNIT = 20_000_000  # characters from the end of one unit to the end of the next
CODE = "\uffff"  # marks where a code stood; XML cannot hold this character
CODES_AND_SPACES = re.compile(f"(?<! ) *{CODE}[ {CODE}]*")
MACHINE = "MT!"  # the author that CAT tools give to a machine translation in TMX


def read_po(reading: Reading) -> Iterator[Pair]:
    """Yield the reviewed entries of a PO file. Each plural form is a pair."""
    with reading.open(po_entries.CHARSET) as text:
        reading.note("gettext PO", text.encoding)
        catalogue = po_entries.parse(text.bare_lines(), text.name, text.encoding)
    languages = catalogue.metadata.get("X-Source-Language"), catalogue.metadata.get("Language")
    rule = PluralForms.parse(catalogue.metadata.get("Plural-Forms", "")) or PluralForms.of(languages[1])
    for entry in catalogue.entries:
        if entry.is_obsolete or entry.is_fuzzy:
            reading.skipped["obsolete" if entry.is_obsolete else "fuzzy"] += 1
            continue
        for pair in entry.pairs(rule):
            yield from reading.translated(pair, languages)


def read_tmx(reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of a TMX file. With no languages asked for, it must hold only two."""
    wanted, declared_source = reading.languages, ""
    for unit in _units(reading, "tmx", ["header", "tu"]):
        if xml.name(unit) == "header":
            declared_source = unit.get("srclang", "")
            continue
        variants: dict[str, list[Element]] = {}  # a unit may offer several translations into one language
        for variant in unit.iterchildren("{*}tuv"):
            code = variant.get(xml.XML + "lang") or variant.get("lang", "")  # `lang` until TMX 1.3
            variants.setdefault(code.lower(), []).append(variant)
        reading.note_languages(offered := list(variants))
        if len(offered) < 2:
            reading.skipped["untranslated"] += 1
            continue
        with errors_at(f"{reading.name}, line {unit.sourceline}"):
            if not wanted:
                first = find_language(unit.get("srclang", declared_source), offered) or offered[0]
                wanted = first, next(code for code in offered if code != first)
            codes = find_both(wanted, offered)
            if not reading.languages and (codes is None or len(offered) > 2):
                found = listed(sorted(reading.declared))
                raise InputError(f"the file holds {found}; choose two with `source_lang` and `target_lang`.")
            if codes is None:
                reading.skipped[OTHER_LANGUAGES] += 1
                continue
            reading.note("{} to {}".format(*wanted))
            sources, targets = (variants[code] for code in codes)
            if len(sources) > 1 and len(targets) > 1:
                raise InputError("both languages repeat; give each pair a unit.")
        for sides in product(sources, targets):
            if any(map(_is_unreviewed, sides)):
                reading.skipped["fuzzy"] += 1
            else:
                source, target = (variant.find("{*}seg") for variant in sides)
                yield from reading.translated(_pair_text(source, target, reading.name))


def _is_unreviewed(variant: Element) -> bool:
    """Whether a machine was the last to write a TMX variant, or Trados says that it is not confirmed."""
    level = variant.getparent().findtext("{*}prop[@type='x-ConfirmationLevel']")
    author = xml.inherited(variant, "changeid", "creationid")
    return level in xliff_units.UNCONFIRMED or (author == MACHINE and not level)


def read_xliff(reading: Reading) -> Iterator[Pair]:
    """Yield the reviewed sentences of an XLIFF file."""
    # XLIFF 2's segments are read by whole units, since they refer to their unit's data.
    for whole in _units(reading, "xliff", ["trans-unit", "unit"]):
        for unit in whole.findall("{*}segment") if xml.name(whole) == "unit" else [whole]:
            if not xliff_units.is_header(unit):
                yield from _read_xliff_unit(unit, reading)


def _read_xliff_unit(unit: Element, reading: Reading) -> Iterator[Pair]:
    state = xliff_units.state(unit)
    for key, source, target in xliff_units.sentences(unit):
        texts = _pair_text(source, target, reading.name)
        if xml.inherited(unit, "translate") == "no":
            reading.skipped["not to be translated"] += 1
        elif state in xliff_units.UNTRANSLATED or not all(map(str.strip, texts)):
            reading.skipped["untranslated"] += 1
        elif not xliff_units.is_reviewed(unit, key):
            reading.skipped["fuzzy"] += 1
        else:
            yield from reading.oriented((*texts, xliff_units.context(unit)), xliff_units.languages(unit))


def _units(reading: Reading, root: str, tags: list[str]) -> Iterator[Element]:
    """Yield each element named in `tags` once it is complete, and free it when the next is asked for."""
    parser = etree.XMLPullParser(tag=["{*}" + tag for tag in tags], **xml.PARSER_OPTIONS)
    name, held = reading.name, 0
    with reading.open(xml.CHARSET) as text, xml.syntax_errors(name):
        reading.note(root.upper(), text.encoding)
        for chunk in text.chunks():
            parser.feed(chunk.encode())
            held += len(chunk)
            for _, unit in parser.read_events():
                yield unit
                held = 0
                unit.clear()
                for element in (unit, *unit.iterancestors()):
                    while element.getprevious() is not None:
                        del element.getparent()[0]
            if held > MAX_UNIT:
                raise InputError(f"{name} runs for {MAX_UNIT:,} characters without ending a unit; split it.")
        xml.check_root(parser.close(), root, name)


def _pair_text(source: Element | None, target: Element | None, name: str) -> tuple[str, str]:
    """Return both sides' text, with its variables and without its formatting.

    A variable that the file does not spell is written `{id}`, provided that both sides have it.
    """
    if source is None or target is None:
        return "", ""
    ours, theirs = (set(map(_id, side.iter("{*}x", "{*}ph"))) for side in (source, target))
    shared = (ours & theirs) - {""}
    return _text(source, shared, name), _text(target, shared, name)


def _text(segment: Element, shared: set[str], name: str) -> str:
    """Return a segment's text without its formatting codes and the file's indentation."""
    text = "".join(_pieces(segment, shared, name))
    if "\n" in text and xml.inherited(segment, xml.XML + "space") != "preserve":
        # A line break and indentation lay out the file, not the sentence.
        text = re.sub(r"\A\n[ \t\n]*|\n[ \t]*\Z", "", text) if re.match(r"\n[ \t]", text) else text
        text = re.sub(r"\n[ \t]+", " ", text)
    return CODES_AND_SPACES.sub(_close_gap, text) if CODE in text else text


def _close_gap(gap: re.Match[str]) -> str:
    """Return what is left of codes and the spaces around them: one space, if they stood between words."""
    inside = gap.start() > 0 and gap.end() < len(gap.string)
    return " " if inside and " " in gap[0] else ""


def _pieces(element: Element, shared: set[str], name: str) -> Iterator[str]:
    """Yield an element's text and variables, with CODE in the place of each formatting code."""
    yield element.text or ""
    for child in element:
        if xml.name(child) == "cp":  # XLIFF 2's way to write a control character
            if not re.fullmatch(r"0*[0-9a-fA-F]{1,2}", child.get("hex", "")):
                raise InputError(f"{name}, line {child.sourceline}: <cp> is no control code; mend it.")
            yield chr(int(child.get("hex"), 16))
        elif xml.name(child) in xliff_units.CODES:
            variable = xliff_units.spelling(child) or (f"{{{_id(child)}}}" if _id(child) in shared else "")
            if variable and xliff_units.is_variable(child):
                yield variable
            else:
                yield f"{CODE} " if xliff_units.is_line_break(child) else CODE
        elif not xliff_units.is_deleted(child):
            yield from _pieces(child, shared, name)
        yield child.tail or ""


def _id(code: Element) -> str:
    return code.get("id") or code.get("x", "")  # `x` in TMX

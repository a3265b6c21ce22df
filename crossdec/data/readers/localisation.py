"""Reading translation memories and bilingual catalogues: TMX, XLIFF 1.2 and 2, and gettext's PO."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from lxml import etree

from crossdec.data.readers import OTHER_LANGUAGES, Pair, Reading, errors_at, find_both, listed
from crossdec.errors import InputError
from crossdec.formats import po, xliff_units, xml
from crossdec.formats.catalogue import PluralForms
from crossdec.formats.xml import Element
from crossdec.text.languages import find_language

MAX_UNIT = 20_000_000  # characters from the end of one unit to the end of the next
CODE = "\uffff"  # marks where a code stood; XML cannot hold this character
UNCONFIRMED = ("Draft", "RejectedTranslation", "RejectedSignOff")  # SDLXLIFF's states of a sentence


def read_po(path: Path, reading: Reading) -> Iterator[Pair]:
    """Yield the reviewed entries of a PO file. Each plural form is a pair."""
    with reading.open(path, po.CHARSET) as text:
        reading.note("gettext PO", text.encoding)
        catalogue = po.parse(text.bare_lines(), text.name, text.encoding)
    languages = catalogue.metadata.get("X-Source-Language"), catalogue.metadata.get("Language")
    reading.note_languages(languages)
    rule = PluralForms.parse(catalogue.metadata.get("Plural-Forms", ""))
    singular = rule.singular if rule else 0
    for entry in catalogue.entries:
        if entry.is_obsolete or entry.is_fuzzy:
            reading.skipped["obsolete" if entry.is_obsolete else "fuzzy"] += 1
            continue
        for form, translation in enumerate(entry.forms, 0 if entry.msgid_plural else singular):
            message = entry.msgid if form == singular else entry.msgid_plural
            if message and translation:
                yield from reading.oriented((message, translation), languages)
            else:
                reading.skipped["untranslated"] += 1


def read_tmx(path: Path, reading: Reading) -> Iterator[Pair]:
    """Yield the pairs of a TMX file. With no languages asked for, it must hold only two."""
    wanted, declared_source = reading.languages, ""
    for unit in _units(path, "tmx", ["header", "tu"], reading):
        if xml.name(unit) == "header":
            declared_source = unit.get("srclang", "")
            continue
        variants = _variants(unit)
        reading.note_languages(variants)
        if len(variants) < 2:
            reading.skipped["untranslated"] += 1
            continue
        with errors_at(f"{path}, line {unit.sourceline}"):
            wanted = wanted or _own_direction(list(variants), unit.get("srclang", declared_source))
            codes = find_both(wanted, list(variants))
        if not reading.languages and (codes is None or len(variants) > 2):
            raise InputError(
                f"{path} holds the languages {listed(sorted(reading.declared))}; "
                "choose two with `source_lang` and `target_lang`."
            )
        if codes is None:
            reading.skipped[OTHER_LANGUAGES] += 1
            continue
        reading.note("{} to {}".format(*wanted))
        sources, targets = (variants[code] for code in codes)
        if len(sources) > 1 and len(targets) > 1:
            raise InputError(f"{path}, line {unit.sourceline}: both languages repeat; give each pair a unit.")
        for sides in product(sources, targets):
            source, target = _pair_text(*sides, reading)
            if source.strip() and target.strip():
                yield source, target
            else:
                reading.skipped["untranslated"] += 1


def _variants(unit: Element) -> dict[str, list[Element]]:
    """Return a TMX unit's segments by language. It may offer several translations into one."""
    variants: dict[str, list[Element]] = {}
    for variant in unit.iterchildren("{*}tuv"):
        code = variant.get(xml.XML + "lang") or variant.get("lang", "")  # `lang` until TMX 1.3
        variants.setdefault(code.lower(), []).append(variant.find("{*}seg"))
    return variants


def _own_direction(codes: list[str], declared_source: str) -> tuple[str, str]:
    source = find_language(declared_source, codes) or codes[0]
    return source, next(code for code in codes if code != source)


def read_xliff(path: Path, reading: Reading) -> Iterator[Pair]:
    """Yield the reviewed sentences of an XLIFF file."""
    # XLIFF 2's segments are read by whole units, since they refer to their unit's data.
    for whole in _units(path, "xliff", ["trans-unit", "unit"], reading):
        for unit in whole.findall("{*}segment") if xml.name(whole) == "unit" else [whole]:
            if not xliff_units.is_header(unit):
                yield from _read_xliff_unit(unit, reading)


def _read_xliff_unit(unit: Element, reading: Reading) -> Iterator[Pair]:
    languages, state = xliff_units.languages(unit), xliff_units.state(unit)
    reading.note_languages(languages)
    drafts = {key for key, one in xliff_units.sentence_states(unit).items() if one.get("conf") in UNCONFIRMED}
    for key, source, target in _sentences(unit):
        texts = _pair_text(source, target, reading)
        if xml.inherited(unit, "translate") == "no":
            reading.skipped["not to be translated"] += 1
        elif state in xliff_units.UNTRANSLATED or not all(map(str.strip, texts)):
            reading.skipped["untranslated"] += 1
        elif state.startswith("needs-") or key in drafts:
            reading.skipped["fuzzy"] += 1
        else:
            yield from reading.oriented(texts, languages)


def _sentences(unit: Element) -> list[tuple[str, Element | None, Element | None]]:
    """Return the id, source and target of each sentence that both sides mark, or else of the whole unit."""
    target = unit.find("{*}target")
    sources, targets = xliff_units.segments(unit.find("{*}seg-source")), xliff_units.segments(target)
    if sources and targets:
        return [(key, source, targets.get(key)) for key, source in sources.items()]
    return [("", unit.find("{*}source"), target)]


def _units(path: Path, root: str, tags: list[str], reading: Reading) -> Iterator[Element]:
    """Yield each element named in `tags` once it is complete, and free it when the next is asked for."""
    parser = etree.XMLPullParser(tag=["{*}" + tag for tag in tags], **xml.PARSER_OPTIONS)
    with reading.open(path, xml.CHARSET) as text, xml.syntax_errors(str(path)):
        reading.note(root.upper(), text.encoding)
        held = 0
        for chunk in text.chunks():
            parser.feed(chunk.encode())
            held += len(chunk)
            for _, unit in parser.read_events():
                yield unit
                _free(unit)
                held = 0
            if held > MAX_UNIT:
                raise InputError(
                    f"{path} runs for {MAX_UNIT:,} characters without ending a unit; "
                    f"export it as plain {root.upper()}."
                )
        xml.check_root(parser.close(), root, str(path))


def _pair_text(source: Element | None, target: Element | None, reading: Reading) -> Pair:
    """Return both sides' text, with its variables and without its formatting.

    A variable that the file does not spell is written `{id}`, provided that both sides have it.
    """
    ids = [set() if side is None else set(map(_id, side.iter("{*}x", "{*}ph"))) for side in (source, target)]
    shared = (ids[0] & ids[1]) - {""}
    return _text(source, shared, reading), _text(target, shared, reading)


def _text(segment: Element | None, shared: set[str], reading: Reading) -> str:
    """Return a segment's text without its formatting codes and the file's indentation."""
    if segment is None:
        return ""
    text = "".join(_pieces(segment, shared, reading))
    if "\n" in text and xml.inherited(segment, xml.XML + "space") != "preserve":
        # A line break and indentation lay out the file, not the sentence.
        text = re.sub(r"\A\n[ \t\n]*|\n[ \t]*\Z", "", text) if re.match(r"\n[ \t]", text) else text
        text = re.sub(r"\n[ \t]+", " ", text)
    if CODE in text:
        reading.note("inline codes removed")
        # A code takes with it the space that it would leave doubled, or at an end.
        text = re.sub(f"[ {CODE}]+", _close_gap, text)
    return text


def _close_gap(gap: re.Match[str]) -> str:
    if CODE not in gap[0]:
        return gap[0]
    inside = gap.start() > 0 and gap.end() < len(gap.string)
    return " " if inside and " " in gap[0] else ""


def _pieces(element: Element, shared: set[str], reading: Reading) -> Iterator[str]:
    """Yield an element's text and variables, with CODE in the place of each formatting code."""
    yield element.text or ""
    for child in element:
        if xml.name(child) == "cp":  # XLIFF 2's way to write a control character
            if not re.fullmatch(r"0*[0-9a-fA-F]{1,2}", child.get("hex", "")):
                raise InputError(
                    f"{reading.name}, line {child.sourceline}: <cp> is no control code; mend it."
                )
            yield chr(int(child.get("hex"), 16))
        elif xml.name(child) in xliff_units.CODES:
            variable = _variable(child, shared) if xliff_units.is_variable(child) else ""
            yield variable or (f"{CODE} " if xliff_units.is_line_break(child) else CODE)
        elif not xliff_units.is_deleted(child):
            yield from _pieces(child, shared, reading)
        yield child.tail or ""


def _variable(code: Element, shared: set[str]) -> str:
    return xliff_units.spelling(code) or (f"{{{_id(code)}}}" if _id(code) in shared else "")


def _id(code: Element) -> str:
    return code.get("id") or code.get("x", "")  # `x` in TMX


def _free(unit: Element) -> None:
    unit.clear()
    for element in (unit, *unit.iterancestors()):
        while element.getprevious() is not None:
            del element.getparent()[0]

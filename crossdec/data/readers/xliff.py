"""XLIFF 1.2 and 2."""

from collections.abc import Iterator
from pathlib import Path

from crossdec.data.readers import xml_segments
from crossdec.data.readers.report import OTHER_LANGUAGES, Report
from crossdec.data.readers.request import Pair, Request
from crossdec.formats import xliff_units, xml

UNCONFIRMED = ("Draft", "RejectedTranslation", "RejectedSignOff")  # SDLXLIFF's states of a sentence


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    # XLIFF 2's segments are read by whole units, since they refer to their unit's data.
    for whole in xml_segments.units(path, "xliff", ["trans-unit", "unit"], request, report):
        for unit in whole.findall("{*}segment") if xml.name(whole) == "unit" else [whole]:
            if not xliff_units.is_header(unit):
                yield from _read_unit(unit, request, report)


def _read_unit(unit: xml.Element, request: Request, report: Report) -> Iterator[Pair]:
    languages, state = xliff_units.languages(unit), xliff_units.state(unit)
    report.saw_languages(languages)
    drafts = {one.get("id") for one in unit.iterfind("{*}seg-defs/{*}seg") if one.get("conf") in UNCONFIRMED}
    for key, source, target in _sentences(unit):
        texts = xml_segments.pair_text(source, target, report)
        if xml.inherited(unit, "translate") == "no":
            report.skipped["not to be translated"] += 1
        elif state in xliff_units.UNTRANSLATED or not all(map(str.strip, texts)):
            report.skipped["untranslated"] += 1
        elif state.startswith("needs-") or key in drafts:
            report.skipped["fuzzy"] += 1
        elif pair := request.orient(texts, languages):
            yield pair
        else:
            report.skipped[OTHER_LANGUAGES] += 1


def _sentences(unit: xml.Element) -> list[tuple[str, xml.Element | None, xml.Element | None]]:
    """The id, source and target of each sentence that both sides mark, or else of the whole unit."""
    target = unit.find("{*}target")
    sources, targets = xliff_units.segments(unit.find("{*}seg-source")), xliff_units.segments(target)
    if sources and targets:
        return [(key, source, targets.get(key)) for key, source in sources.items()]
    return [("", unit.find("{*}source"), target)]

"""XLIFF 1.2 and 2."""

from collections.abc import Iterator
from pathlib import Path

from crossdec.data.readers import xml
from crossdec.data.readers.report import OTHER_LANGUAGES, Report
from crossdec.data.readers.request import Pair, Request


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    for unit in xml.units(path, "xliff", ["trans-unit", "segment"], request, report):
        if unit.get("restype") == "x-gettext-domain-header":
            continue
        source, target = unit.find("{*}source"), unit.find("{*}target")
        texts = xml.segment_text(source, report), xml.segment_text(target, report)
        languages = (
            xml.inherited(unit, "source-language", "srcLang"),
            xml.inherited(unit, "target-language", "trgLang") or _own_language(target),
        )
        report.saw_languages(languages)
        state = unit.get("state") or (target is not None and target.get("state")) or ""
        if xml.inherited(unit, "translate") == "no":
            report.skipped["not to be translated"] += 1
        elif state in ("new", "needs-translation", "initial") or not all(map(str.strip, texts)):
            report.skipped["untranslated"] += 1
        elif state.startswith("needs-"):
            report.skipped["fuzzy"] += 1
        elif pair := request.orient(texts, languages):
            yield pair
        else:
            report.skipped[OTHER_LANGUAGES] += 1


def _own_language(target: xml.Element | None) -> str | None:
    return None if target is None else target.get(xml.XML + "lang")

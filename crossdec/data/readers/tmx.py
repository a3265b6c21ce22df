"""TMX translation memories."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from crossdec.data.readers import xml_segments
from crossdec.data.readers.report import OTHER_LANGUAGES, Report, listed
from crossdec.data.readers.request import Pair, Request, find_both
from crossdec.errors import InputError
from crossdec.formats import xml
from crossdec.text.languages import find_language


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    wanted, declared_source = request.languages, ""
    for unit in xml_segments.units(path, "tmx", ["header", "tu"], request, report):
        if xml.name(unit) == "header":
            declared_source = unit.get("srclang", "")
            continue
        variants = _variants(unit)
        report.saw_languages(variants)
        if len(variants) < 2:
            report.skipped["untranslated"] += 1
            continue
        try:
            wanted = wanted or _own_direction(list(variants), unit.get("srclang", declared_source))
            codes = find_both(wanted, list(variants))
        except ValueError as error:
            raise InputError(f"{path}, line {unit.sourceline}: {error}") from None
        if not request.languages and (codes is None or len(variants) > 2):
            raise InputError(
                f"{path} holds the languages {listed(sorted(report.languages))}; "
                "choose two with `source_lang` and `target_lang`."
            )
        if codes is None:
            report.skipped[OTHER_LANGUAGES] += 1
            continue
        report.note("{} to {}".format(*wanted))
        sources, targets = (variants[code] for code in codes)
        if len(sources) > 1 and len(targets) > 1:
            raise InputError(f"{path}, line {unit.sourceline}: both languages repeat; give each pair a unit.")
        for sides in product(sources, targets):
            source, target = xml_segments.pair_text(*sides, report)
            if source.strip() and target.strip():
                yield source, target
            else:
                report.skipped["untranslated"] += 1


def _variants(unit: xml.Element) -> dict[str, list[xml.Element]]:
    """The segments by language. A unit may offer several translations into one."""
    variants: dict[str, list[xml.Element]] = {}
    for variant in unit.iterchildren("{*}tuv"):
        code = variant.get(xml.XML + "lang") or variant.get("lang", "")  # `lang` until TMX 1.3
        variants.setdefault(code.lower(), []).append(variant.find("{*}seg"))
    return variants


def _own_direction(codes: list[str], declared_source: str) -> tuple[str, str]:
    source = find_language(declared_source, codes) or codes[0]
    return source, next(code for code in codes if code != source)

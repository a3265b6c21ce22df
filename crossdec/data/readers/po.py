"""gettext catalogues."""

from collections.abc import Iterator
from pathlib import Path

from crossdec.data.readers.report import OTHER_LANGUAGES, Report
from crossdec.data.readers.request import Pair, Request
from crossdec.formats import po_parser
from crossdec.formats.plurals import PluralForms
from crossdec.system.text_files import open_text


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    with open_text(path, encoding=request.encoding, declaration=po_parser.CHARSET) as text:
        report.note("gettext PO", text.encoding)
        catalogue = po_parser.parse(text.bare_lines(), text.name, text.encoding)
    languages = catalogue.metadata.get("X-Source-Language"), catalogue.metadata.get("Language")
    report.saw_languages(languages)
    rule = PluralForms.parse(catalogue.metadata.get("Plural-Forms", ""))
    singular = rule.singular if rule else 0
    for entry, _ in catalogue.entries:
        if entry.fuzzy:
            report.skipped["fuzzy"] += 1
            continue
        for form, translation in (entry.msgstr_plural or {singular: entry.msgstr}).items():
            message = entry.msgid if form == singular else entry.msgid_plural
            if not (message and translation):
                report.skipped["untranslated"] += 1
            elif pair := request.orient((message, translation), languages):
                yield pair
            else:
                report.skipped[OTHER_LANGUAGES] += 1
    report.skipped["obsolete"] += len(catalogue.obsolete)

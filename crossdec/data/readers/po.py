"""gettext catalogues."""

import gettext
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polib

from crossdec.data.readers.report import OTHER_LANGUAGES, Report
from crossdec.data.readers.request import Pair, Request
from crossdec.errors import InputError
from crossdec.system.text_files import Text, open_text

MAX_CATALOGUE = 100_000_000  # characters; a catalogue is held in memory
STATEMENT = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(\[\d\])?)?\s*"(?:[^"\\]|\\.)*+"')


def read(path: Path, request: Request, report: Report) -> Iterator[Pair]:
    with open_text(path, encoding=request.encoding) as text:
        report.note("gettext PO", text.encoding)
        catalogue = _parse(text)
    languages = catalogue.metadata.get("X-Source-Language"), catalogue.metadata.get("Language")
    report.saw_languages(languages)
    singular = _singular_form(catalogue.metadata.get("Plural-Forms", ""))
    for entry in catalogue:
        if entry.obsolete or entry.fuzzy:
            report.skipped["obsolete" if entry.obsolete else "fuzzy"] += 1
            continue
        for form, translation in (entry.msgstr_plural or {singular: entry.msgstr}).items():
            message = entry.msgid if form == singular else entry.msgid_plural
            if not (message and translation):
                report.skipped["untranslated"] += 1
            elif pair := request.orient((message, translation), languages):
                yield pair
            else:
                report.skipped[OTHER_LANGUAGES] += 1


def _parse(text: Text) -> polib.POFile:
    # polib gets a file, since it would break a string at U+2028.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "catalogue.po"
        with copy.open("w", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in _checked_lines(text))
        try:
            return polib.pofile(str(copy), encoding="utf-8")
        except OSError as error:
            line = re.search(r"\(line (\d+)\)", str(error))
            if line is None:
                raise
            raise InputError(f"{text.name}, line {line[1]}: out of place in a PO entry; mend it.") from None


def _checked_lines(text: Text) -> Iterator[str]:
    """polib silently drops a character where a closing quote is missing, and refuses some valid comments."""
    size = 0
    for number, line in enumerate(map(str.strip, text.bare_lines()), 1):
        size += len(line) + 1
        if size > MAX_CATALOGUE:
            raise InputError(f"{text.name} is over {MAX_CATALOGUE:,} characters; split it, or export TMX.")
        if line.startswith("#"):
            yield line if line.startswith(("#, ", "#~ ")) else ""
        elif not line or STATEMENT.fullmatch(line):
            yield line
        else:
            raise InputError(f"{text.name}, line {number}: not a PO keyword and a quoted string; mend it.")


def _singular_form(plural_forms: str) -> int:
    """The form used for one thing. It is not always the first: Arabic starts with zero."""
    with suppress(ValueError, ArithmeticError):
        return gettext.c2py(plural_forms.partition("plural=")[2].strip("; "))(1)
    return 0

"""What TMX and XLIFF share: streamed parsing, and text with its variables but without its formatting."""

import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Pair, Request
from crossdec.errors import InputError
from crossdec.formats import xliff_units, xml
from crossdec.formats.tokens import Kind
from crossdec.formats.xml import Element
from crossdec.system.text_files import open_text

MAX_UNIT = 20_000_000  # characters from the end of one unit to the end of the next
CODE = "\uffff"  # marks where a code stood; XML cannot hold this character


def units(path: Path, root: str, tags: list[str], request: Request, report: Report) -> Iterator[Element]:
    """Each element named in `tags`, once it is complete. It is freed when the next is asked for."""
    parser = etree.XMLPullParser(tag=["{*}" + tag for tag in tags], **xml.PARSER_OPTIONS)
    with (
        open_text(path, encoding=request.encoding, declaration=xml.CHARSET) as text,
        xml.syntax_errors(str(path)),
    ):
        report.note(root.upper(), text.encoding)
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


def pair_text(source: Element | None, target: Element | None, report: Report) -> Pair:
    """A variable that the file does not spell is written `{id}`, provided that both sides have it."""
    ids = [set() if side is None else set(map(_id, side.iter("{*}x", "{*}ph"))) for side in (source, target)]
    shared = (ids[0] & ids[1]) - {""}
    return _text(source, shared, report), _text(target, shared, report)


def _text(segment: Element | None, shared: set[str], report: Report) -> str:
    if segment is None:
        return ""
    text = "".join(_pieces(segment, shared, report))
    if "\n" in text and xml.inherited(segment, xml.XML + "space") != "preserve":
        # A line break and indentation lay out the file, not the sentence.
        text = re.sub(r"\A\n[ \t\n]*|\n[ \t]*\Z", "", text) if re.match(r"\n[ \t]", text) else text
        text = re.sub(r"\n[ \t]+", " ", text)
    if CODE in text:
        report.note("inline codes removed")
        # A code takes with it the space that it would leave doubled, or at an end.
        text = re.sub(f"[ {CODE}]+", _close_gap, text)
    return text


def _close_gap(gap: re.Match[str]) -> str:
    if CODE not in gap[0]:
        return gap[0]
    inside = gap.start() > 0 and gap.end() < len(gap.string)
    return " " if inside and " " in gap[0] else ""


def _pieces(element: Element, shared: set[str], report: Report) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if xml.name(child) == "cp":  # XLIFF 2's way to write a control character
            if not re.fullmatch(r"0*[0-9a-fA-F]{1,2}", child.get("hex", "")):
                raise InputError(f"{report.name}, line {child.sourceline}: <cp> is no control code; mend it.")
            yield chr(int(child.get("hex"), 16))
        elif xml.name(child) in xliff_units.CODES:
            is_variable = xliff_units.code_kind(child)[0] is Kind.WORD
            yield (is_variable and _variable(child, shared)) or CODE + " " * xliff_units.is_line_break(child)
        elif not xliff_units.is_deleted(child):
            yield from _pieces(child, shared, report)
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

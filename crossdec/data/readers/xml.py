"""What TMX and XLIFF share: safe, streamed parsing, and text without inline codes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from crossdec.data.readers.report import Report
from crossdec.data.readers.request import Request
from crossdec.errors import InputError
from crossdec.system.text_files import open_text

Element: TypeAlias = etree._Element
XML = "{http://www.w3.org/XML/1998/namespace}"
MAX_UNIT = 20_000_000  # characters from the end of one unit to the end of the next
# These hold the original document's markup. Any other inline element (g, pc, hi, mrk) holds text.
CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
LINE_BREAK = re.compile(r"\b(lb|br)\b", re.IGNORECASE)
CODE = "\uffff"  # marks where a code stood; XML cannot hold this character


def units(path: Path, root: str, tags: list[str], request: Request, report: Report) -> Iterator[Element]:
    """Each element named in `tags`, once it is complete. It is freed when the next is asked for."""
    parser = etree.XMLPullParser(
        tag=["{*}" + tag for tag in tags],
        encoding="utf-8",  # of what we feed it, whatever the file declares
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    with open_text(path, encoding=request.encoding) as text:
        report.note(root.upper(), text.encoding)
        held = 0
        try:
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
            found = name(parser.close())
        except etree.XMLSyntaxError as error:
            cause = re.sub(r", line \d+, column \d+$", "", error.msg).strip()
            raise InputError(
                f"{path}, line {error.lineno or 1}: XML that is broken or over a limit ({cause}); "
                "mend it or export it again."
            ) from None
    if found != root:
        raise InputError(f"{path} holds <{found}>, not <{root}>; give it the ending of its own format.")


def name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def inherited(element: Element, *attributes: str) -> str | None:
    """One of the attributes, from the element or the nearest ancestor that has it."""
    holders = (element, *element.iterancestors())
    return next((value for holder in holders for key in attributes if (value := holder.get(key))), None)


def segment_text(segment: Element | None, report: Report) -> str:
    if segment is None:
        return ""
    text = "".join(_pieces(segment, report))
    if "\n" in text and inherited(segment, XML + "space") != "preserve":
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


def _pieces(element: Element, report: Report) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if name(child) in CODES:
            kind = " ".join([child.text or "", *child.attrib.values()])
            yield CODE + " " if LINE_BREAK.search(kind) else CODE
        elif name(child) == "cp":  # XLIFF 2's way to write a control character
            if not re.fullmatch(r"0*[0-9a-fA-F]{1,2}", child.get("hex", "")):
                raise InputError(f"{report.name}, line {child.sourceline}: <cp> is no control code; mend it.")
            yield chr(int(child.get("hex"), 16))
        else:
            yield from _pieces(child, report)
        yield child.tail or ""


def _free(unit: Element) -> None:
    unit.clear()
    for element in (unit, *unit.iterancestors()):
        while element.getprevious() is not None:
            del element.getparent()[0]

"""What XLIFF 1.2 and 2 say about a unit and its inline elements, for translating and for reading corpora."""

import re

from crossdec.formats import xml
from crossdec.formats.tokens import Kind

UNITS = ("trans-unit", "segment")  # in XLIFF 1.2, and in 2
UNTRANSLATED = ("new", "needs-translation", "initial")
NEEDS_REVIEW = "needs-review-translation"
# These hold the original document's markup, or nothing. Any other inline element (g, pc, mrk, hi) holds text.
CODES = {
    **dict.fromkeys(["bpt", "bx", "sc", "sm"], Kind.OPEN),
    **dict.fromkeys(["ept", "ex", "ec", "em"], Kind.CLOSE),
    **dict.fromkeys(["it", "ut", "cp"], Kind.MARK),
    **dict.fromkeys(["x", "ph"], Kind.WORD),
}
LINE_BREAK = re.compile(r"\b(lb|br|line_break)\b", re.IGNORECASE)
FORMATTING = re.compile(r"(x-)?(image|img|fmt|link|pb|bold|italic|underlined?|b|i|u)|(x-)?html-.*")


def is_header(unit: xml.Element) -> bool:
    return unit.get("restype") == "x-gettext-domain-header"


def state(unit: xml.Element) -> str:
    """The unit's state in the words of XLIFF 1.2. XLIFF 2 says that it needs review in `subState`."""
    target = unit.find("{*}target")
    if unit.get("subState", "").endswith(NEEDS_REVIEW) and unit.get("state") == "translated":
        return NEEDS_REVIEW
    return unit.get("state") or (target is not None and target.get("state")) or ""


def languages(unit: xml.Element) -> tuple[str | None, str | None]:
    target = unit.find("{*}target")
    own = None if target is None else target.get(xml.XML + "lang")
    return xml.inherited(unit, "source-language", "srcLang"), xml.inherited(
        unit, "target-language", "trgLang"
    ) or own


def segments(side: xml.Element | None) -> dict[str, xml.Element]:
    """The sentences that XLIFF 1.2 marks in a `seg-source` or a `target`, by their ids."""
    marks = () if side is None else side.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def is_deleted(element: xml.Element) -> bool:
    """SDLXLIFF keeps the text that a reviewer removed, as a tracked change."""
    return element.get("mtype") == "x-sdl-deleted"


def is_line_break(code: xml.Element) -> bool:
    return bool(LINE_BREAK.search(" ".join([spelling(code), *code.attrib.values()])))


def spelling(code: xml.Element) -> str:
    """What a code stands for in the original document, if the file says."""
    unit = next(code.iterancestors("{*}unit"), None) if code.get("dataRef") else None
    data = () if unit is None else unit.iterfind("{*}originalData/{*}data")
    referred = next((one.text for one in data if one.get("id") == code.get("dataRef")), None)
    is_angular = code.get("equiv", "").isupper()  # there `equiv` is only the placeholder's name
    names = ("equiv-text", *(("disp", "equiv") if is_angular else ("equiv", "disp")))
    return "".join(code.itertext()) or referred or next(filter(None, map(code.get, names)), "")


def code_kind(code: xml.Element) -> tuple[Kind, str]:
    """The part that a code has in the sentence, and the name that pairs it. A WORD is a variable."""
    kind = CODES[xml.name(code)]
    if kind is not Kind.WORD:
        return kind, code.get("startRef") or code.get("rid") or code.get("id", "")
    # Angular writes the tags of a template as placeholders.
    if tag := re.fullmatch(r"(START|CLOSE)_(.+?)(_\d+)?", code.get("equiv") or code.get("id", "")):
        return Kind.OPEN if tag[1] == "START" else Kind.CLOSE, tag[2]
    is_markup = FORMATTING.fullmatch(code.get("ctype") or code.get("type", "")) or is_line_break(code)
    return Kind.MARK if is_markup or re.match(r"\s*<(?!%)|\{?\\", spelling(code)) else Kind.WORD, ""

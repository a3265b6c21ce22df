"""Numbers and codes, which the model reads as they are, and the forms in which it may write them."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

import regex

from crossdec.text.locales import currency_name, decimal_mark
from crossdec.text.spans import Kind, Masked, Span

_SPACE = "[ \xa0\u202f\u2009]"
_GROUPS = rf"\d{{1,3}}(?:{_SPACE}\d{{3}}(?!\d))+(?:[.,]\d+)?"
_NUMERAL = rf"(?:{_GROUPS}|\d+(?:[.,'’]\d+)*)"
_PHONE = (
    rf"(?:\+\d{{1,3}}|\(\d{{2,4}}\)|0\d{{1,3}})(?:{_SPACE}\(?\d{{1,4}}\)?)+(?:[\-.]\d+)*(?<=\d[\d\W]{{6}})"
)
_UNIT = (
    r"(?:[kcmµμn]?m[²³23]?|(?:mc|[kmµμn])?g|[mcdµμ]?[lL]|[kKMGT]i?B|[kMG]?Hz|[kMGT]?Wh?|[km]V|mAh?|ms|mph|kph"
    r"|[kMG]bps|lbs?|oz|ft|px|IU|mmHg|kcal|dB|rpm|m?mol|ppm)"
)
_SCALE = r"(?:m|bn|k|[KMB])\b|(?= (?i:[mb]illi|trilli|thousand|bn\b))"
_NUMBER = (
    rf"(?P<sign>(?<![^\s(\[=])[\-−–+±](?=\p{{Sc}}?\.?\d))?(?P<currency>\p{{Sc}})?"
    rf"(?P<digits>{_PHONE}|(?:(?<![\w.])\.(?=\d))?{_NUMERAL}(?:[\-–/:x×]{_NUMERAL})*+)"
    rf"(?:(?(currency)(?P<scale>{_SCALE})|(?!))|(?P<ending>(?:st|nd|rd|th|(?<=\d0)s)\b)"
    rf"|{_SPACE}?(?:(?P<clock>(?i:[ap]m\b|[ap]\.m\b(?:\.(?=.))?))|(?P<currency>\p{{Sc}})(?!\d)"
    rf"|(?P<unit>[%‰]|°(?:{_SPACE}?[CF]\b)?|{_UNIT}(?:/(?:{_UNIT}|h|s|min))*(?![\w'’]))))?"
)
# Capitals and digits, as in "A12-B" and "COVID-19", or letters before digits, as in "x86" and "v2.1".
_CODE = (
    r"(?<![a-zA-Z\d])(?=[A-Z\-/]{0,40}\d)(?=[\d\-]{0,40}[A-Z])[A-Z\d]++(?:[\-./][A-Z\d]++)*(?![a-z\d])"
    r"|(?<![a-zA-Z\d])(?:\d*+[a-zA-Z]++\d|[\da-f]{8}-)[a-zA-Z\d]*+(?:(?:\.(?=\d)|-(?=[a-f]*+\d))[a-zA-Z\d]++)*+"
)
LITERAL = regex.compile(
    rf"&#\w+;(*SKIP)(*FAIL)|(?P<number>{_NUMBER})(?![A-Z]|[a-z]++\d|-[A-Z]++\b)|{_CODE}|(?P<number>{_NUMBER})"
)
DIGIT = re.compile(r"\d")
NUMERAL = re.compile(_NUMERAL)
VERSION_OF = re.compile(r"(?i:version|release|section|chapter|figure|table) $|\w [A-Z][a-z]+ $")
# What may stand between two numerals of a range, a time, a date or a size.
JOINS = {":": r"(?:[:.]|\s?[hH時时点]\s?)", "/": r"\s?[/.\-]\s?", "": r"(?![.,]\d)\D{1,9}"}
MYRIAD = re.compile(r"\s?[十百千]?[万萬亿億만억]")
SCALE_WORD = re.compile(rf"\s?(?i:mil|bil|tril|thousand|tausend|тыс|мил|млн|млрд)|{MYRIAD.pattern}")
MIN_LIKENESS = 0.5
CODE, NUMBER = "code", "number"  # the names of such spans


def protect_literals(sentence: Masked) -> Masked:
    if not DIGIT.search(sentence.text):
        return sentence
    return sentence.protect((m.start(), m.end(), _span(m)) for m in LITERAL.finditer(sentence.text))


def _span(match: regex.Match[str]) -> Span:
    before = match.string[max(0, match.start() - 30) : match.start()]
    if not match["number"] or (re.fullmatch(r"\d+\.\d+", match[0]) and VERSION_OF.search(before)):
        return Span(match[0], Kind.LITERAL, CODE)
    if match["ending"]:  # the "rd" of "3rd" is English, and no part of the number
        return Span(match[0].removesuffix(match["ending"]), Kind.LITERAL, NUMBER, term=match[0])
    return Span(match[0], Kind.LITERAL, NUMBER)


def find_literal(span: Span, translation: str, languages: tuple[str, str]) -> tuple[int, int] | None:
    """Where the translation has this code, or this number with its value, sign, unit and currency."""
    match = _accepted(span.text, span.name, languages).search(western_digits(translation))
    return match.span("kept") if match else None


def western_digits(text: str) -> str:
    return text if text.isascii() else DIGIT.sub(lambda match: str(int(match[0])), text)


@lru_cache(maxsize=4096)
def _accepted(text: str, name: str, languages: tuple[str, str]) -> re.Pattern[str]:
    text = western_digits(text)
    parts = LITERAL.fullmatch(text)
    if name == CODE or not parts or not parts["number"]:
        return re.compile(rf"(?<![a-zA-Z\d])(?P<kept>{re.escape(text)})(?![a-zA-Z\d]|[.,]\d)")
    number = _digits(parts["digits"], languages[0]) + r"(?![.,]?\d)"
    after = ""
    if parts["clock"]:
        evening = r"\s?(?i:p\.?\s?m\b)"
        number += evening if parts["clock"][0] in "pP" else f"(?!{evening})"
    elif parts["unit"] == "%":
        number = rf"(?:{number}\s?[%％]|%{number})"
    elif unit := parts["unit"]:  # "5 g" may become "5 grammes", but not "5 gal"
        number += r"\s?" + r"\s?".join(map(re.escape, "".join(unit.split()))).replace("µ", "[µμ]")
        after = r"(?:(?![a-zA-Z])|(?=[^\W\d]{4}))" if len(unit) == 1 else "(?![a-zA-Z])"
    elif currency := parts["currency"]:
        sign = re.escape(currency)
        scale = r"(?:\s?[mbkMBK]n?\b|(?=\s?[^\W\d]))" if parts["scale"] else ""
        # A name will do for the sign, also a little later: "$5 million" is "5 millions de dollars".
        between = r"(?:[^\W\d]+\D{0,12})" + ("" if parts["scale"] else "?")
        forms = [rf"{sign}\s?{number}{scale}", *([] if parts["scale"] else [rf"{number}\s?{sign}"])]
        number = rf"(?:{'|'.join(forms)}|{number}(?=\s?{between}(?i:{_names(currency, languages[1])})))"
    signs = {"+": r"\+", "±": r"±\s?", None: r"(?<![\s(][\-−])(?<!^[\-−])"}.get(parts["sign"], r"[\-−–]")
    return re.compile(rf"(?<!\d)(?<!\d[.,])(?P<kept>{signs}{number}){after}")


def _digits(text: str, language: str) -> str:
    if regex.fullmatch(_PHONE, text):
        return re.escape(text[0]) + r"[\s.\-()]{0,2}".join(["", *re.findall(r"\d", text[1:])])
    pieces = re.split(r"([\-–/:x×])", text)
    return "".join(
        JOINS.get(piece, JOINS[""]) if index % 2 else _numeral(piece, language)
        for index, piece in enumerate(pieces)
    )


def _numeral(text: str, language: str) -> str:
    """`1,299.50` may become `1 299,50` or `1299,50`, and `3.11.9` only itself."""
    decimal = re.fullmatch(r"(\d*|\d{1,3}([^\d])\d{3}(?:\2\d{3})*)(?!\2)([.,])(\d+)", text)
    whole, fraction = (decimal[1], decimal[4]) if decimal else (text, "")
    if decimal and len(fraction) == 3 and re.fullmatch(r"[1-9]\d{0,2}", whole):
        # Only the language says whether "1,500" is one and a half.
        whole, fraction = (whole, fraction) if decimal[3] == decimal_mark(language) else (text, "")
    if not re.fullmatch(r"\d*|\d{1,3}(?:\D\d{2,3})*\D\d{3}", whole):
        return re.escape(text)
    digits = re.sub(r"\D", "", whole)
    groups = [digits[max(0, end - 3) : end] for end in range(len(digits), 0, -3)][::-1]
    pattern = r"[\s.,'’]?".join(groups) or "0?"
    return rf"(?:{pattern}{'[.,٫]' + fraction if fraction else ''}|{re.escape(text)})"


def _names(currency: str, language: str) -> str:
    """A pattern for the currency's sign, and the stems of its name in this language."""
    words = re.findall(r"\w{4,}|[^\0-\u2fff]+", currency_name(currency, language))
    return "|".join([re.escape(currency), *(word[:4] for word in words)])


def mended(span: Span, translation: str, languages: tuple[str, str]) -> tuple[int, int, str] | None:
    """If the translation's only number misspells this one: where it is, and what should be there."""
    parts = LITERAL.fullmatch(span.text)
    if not parts or not parts["number"] or parts["clock"] or not NUMERAL.fullmatch(right := parts["digits"]):
        return None
    strays = list(NUMERAL.finditer(translation))
    if span.term and not strays and right.isdecimal():  # "19th" as "XIXe"
        strays = (
            list(re.finditer(rf"\b{_roman(int(right))}(?=e\b|ème\b)", translation)) if len(right) == 2 else []
        )
    elif len(strays) != 1 or SequenceMatcher(None, right, strays[0][0]).ratio() < MIN_LIKENESS:
        return None
    # The "1" of "1 million" is no misspelling of "1,000,000".
    if not strays or SCALE_WORD.match(translation, strays[0].end()):
        return None
    start, end = strays[0].span()
    corrected = translation[:start] + right + translation[end:]
    if place := find_literal(span, corrected, languages):
        return place[0], place[1] + end - start - len(right), corrected[place[0] : place[1]]
    return None


def find_rescaled(span: Span, after: str, translation: str) -> tuple[int, int] | None:
    """Chinese, Japanese and Korean count in ten thousands, so "3 million" is rightly "300万"."""
    if SCALE_WORD.match(after):
        for stray in NUMERAL.finditer(translation):
            in_myriads = MYRIAD.match(after) or MYRIAD.match(translation, stray.end())
            if (
                in_myriads
                and len({re.sub(r"\D", "", text).strip("0") for text in (span.text, stray[0])}) == 1
            ):
                return stray.span()
    return None


def _roman(number: int) -> str:
    return "X" * (number // 10) + ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"][number % 10]

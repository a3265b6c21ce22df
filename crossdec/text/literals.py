"""Numbers and codes, which the model reads as they are, and the forms in which it may write them."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache

import regex

from crossdec.text.locales import currency_name, large_units
from crossdec.text.numbers import (
    DIGIT,
    NUMERAL,
    SPACE,
    Languages,
    groups_with_stops,
    may_be_label,
    spellings,
    western_digits,
)
from crossdec.text.spans import Kind, Masked, Span
from crossdec.text.typography import plain
from crossdec.text.words import LETTER

_PHONE = (
    rf"(?:\+\d{{1,3}}|\(\d{{2,4}}\)|0\d{{1,3}})(?:{SPACE}\(?\d{{1,4}}\)?)+(?:[\-.]\d+)*(?<=\d[\d\W]{{6}})"
)
UNIT = (
    r"(?:[kcmµμn]?m[²³23]?|(?:mc|[kmµμn])?g|[mcdµμ]?[lL]|[kKMGT]i?B|[kMG]?Hz|[kMGT]?Wh?|[km]V|mAh?|ms|mph|kph"
    r"|[kMG]bps|lbs?|oz|ft|px|IU|mmHg|kcal|dB|rpm|m?mol|ppm)"
)
JOIN = re.compile(r"[\-–/:x×]")
_SCALE = r"(?:m|bn|k|[KMB])\b|(?= (?i:[mb]illi|trilli|thousand|bn\b))"
# "The 80s" and "1980s" are decades, but "30s" alone is seconds.
_DECADE = r"(?<=\d{3}0|(?:['’]|\b(?i:the|h[ie][sr]|their|my|y?our|early|mid|late|and|or)[ \-])\d0)"
_NUMBER = (
    rf"(?P<sign>(?<![^\s(\[=])(?!{_PHONE})[\-−–+±](?=\p{{Sc}}?\.?\d))?(?P<currency>\p{{Sc}})?"
    rf"(?P<digits>(?P<phone>{_PHONE})"
    rf"|(?:(?<![\w.])\.(?=\d))?{NUMERAL.pattern}(?:{JOIN.pattern}{NUMERAL.pattern})*+)"
    rf"(?:(?(currency)(?P<scale>{_SCALE})|(?!))|(?P<ending>(?:st|nd|rd|th|{_DECADE}s)\b)"
    rf"|{SPACE}?(?:(?P<clock>(?i:[ap]m\b|[ap]\.m\b(?:\.(?=.))?))|(?P<currency>\p{{Sc}})(?!\d)"
    rf"|(?P<unit>[%‰]|(?<=\d)s\b|°(?:{SPACE}?[CF]\b)?"
    rf"|{UNIT}(?:/(?:{UNIT}|h|s|min))*(?![\w'’]))))?"
)
# Capitals and digits, as in "A12-B" and "COVID-19", or letters before digits, as in "x86" and "v2.1".
_CODE = (
    r"(?<![a-zA-Z\d])(?=[A-Z\-/]{0,40}\d)(?=[\d\-]{0,40}[A-Z])[A-Z\d]++(?:[\-./][A-Z\d]++)*(?![a-z\d])"
    r"|(?<![a-zA-Z\d])(?:\d*+[a-zA-Z]++\d|[\da-f]{8}-)[a-zA-Z\d]*+(?:(?:\.(?=\d)|-(?=[a-f]*+\d))[a-zA-Z\d]++)*+"
)
LITERAL = regex.compile(
    r"&#\w+;(*SKIP)(*FAIL)|(?<![\w.])\d+(?:\.\d+)?[eE][-+]?\d+(?![\w\-])"  # 6.022e23 is kept as a code
    rf"|(?P<number>{_NUMBER})(?![A-Z]|[a-z]++\d|-[A-Z]++\b)"
    rf"|(?:{_CODE})(?!,\d{{3}}\b)|(?P<number>{_NUMBER})"
)
LABELS = r"(?i:\b(?:sub)?(?:version|release|section|chapter|figure|table|clause|paragraph|article|rule)s?|§)"
PRODUCT = r"(?:\w [A-Z][a-z]|[a-z][A-Z])[A-Za-z]{0,20}"
# Digits with no value: a section's number, a product's version, a timestamp, and those in code or in a list.
NO_VALUE = regex.compile(
    rf"(?<={LABELS} ?(?:[\d.()]{{1,20}},? (?:and |or |to )?){{0,9}})\d+(?:\.\d+)+"
    rf"|(?<={PRODUCT} )\d+\.\d\d?(?!\d)|(?:\d+:)?\d\d:\d\d[.,]\d+"
    r"|(?<=[a-zA-Z][(,]|==)[\d.,]*\d|(?<=\[)[\d,]+(?=\])|[\d.]*\d(?=\(|\.[a-z*]\b)"
)
SCALED = regex.compile(r"[\d.]+ (?:[mb]illion|trillion|per ?cent|times)\b")
# The English words before a bare "2.5" that suggest that it is neither a version nor a time.
COUNTED = regex.compile(
    r"(?<=\b(?:is|are|was|were|has|had|costs?|weighs?|only|nearly) )"
    rf"(?<!{LABELS}.{{0,80}}|(?:\b(?i:it|time|code)|{PRODUCT}) (?:is|was) )\d*\.\d++(?!\.\w)"
)
SEPARATORS = r"[\s.,'’٫٬，．]{0,2}"  # that a model may put between any two digits
# What may stand between two numerals of a range, a time, a date or a size.
JOINS = {":": r"(?:[:.]|\s?[hH時时点]\s?)", "/": r"\s?[/.\-]\s?", "": r"(?![.,]\d)\D{1,9}"}
MYRIAD = "[十百千]?[万萬亿億만억]|lakh|crore"
SCALE_WORD = re.compile(r"\s?(?i:mil|bil|tril|thousand|tausend|тыс|мил|млн|млрд)")
MIN_LIKENESS = 0.5
CODE, NUMBER = "code", "number"  # the names of such spans


def protect_literals(sentence: Masked, languages: Languages) -> Masked:
    """The sentence with a span for each number and code. A span's text is in the target's notation."""
    if not DIGIT.search(sentence.text):
        return sentence
    return sentence.protect(
        (m.start(), m.end(), _span(m, languages)) for m in LITERAL.finditer(sentence.text)
    )


def _span(match: regex.Match[str], languages: Languages) -> Span:
    string, digits = match.string, match.start("digits")
    is_measured = match["number"] and SCALED.match(string, digits)
    code = None if is_measured else NO_VALUE.match(string, match.start())
    if not match["number"] or (code and code[0] == match[0]):
        return Span(match[0], Kind.LITERAL, CODE)
    # That is only a guess, which is worth its risk only where a full stop could be misread.
    is_measured = is_measured or (groups_with_stops(languages[1]) and COUNTED.match(string, digits))
    # The "rd" of "3rd" is English, but without other words there is no model to translate it.
    has_words = match["ending"] and (LETTER.search(string, 0, digits) or LETTER.search(string, match.end()))
    text = match[0].removesuffix(match["ending"]) if has_words else match[0]
    numerals = JOIN.split(match["digits"])
    is_quantity = match["currency"] or match["unit"] or is_measured
    is_label = not is_quantity and all(may_be_label(numeral, languages) for numeral in numerals)
    if not (is_label or match["phone"] or match["clock"]):
        written = _joined(match["digits"], [spellings(numeral, languages)[0] for numeral in numerals])
        text = text.replace(match["digits"], written, 1)
    return Span(text, Kind.LITERAL, NUMBER, term=match[0] if text != match[0] else "")


def _joined(digits: str, numerals: list[str]) -> str:
    """The numerals, with the signs between them that a range, a time or a date has in `digits`."""
    return "".join(a + b for a, b in zip(numerals, [*JOIN.findall(digits), ""], strict=True))


def find_literal(span: Span, translation: str, languages: Languages) -> Iterator[tuple[int, int, str]]:
    """Each place where the translation has this code, or this number's digits, sign, unit and currency.

    With it comes what should be there: the model's text, with the right separators if it chose wrong ones.
    """
    pattern, accepted = _accepted(span, languages)
    for match in pattern.finditer(western_digits(translation)):
        groups = [match.span(group) for group in range(2, pattern.groups + 1) if match[group]]
        text, free = "", match.start("kept")
        for (start, end), forms in zip(groups, accepted, strict=True):
            own = translation[start:end]
            is_right = _comparable(own) in map(_comparable, forms)
            text, free = text + translation[free:start] + (own if is_right else forms[0]), end
        yield *match.span("kept"), text + translation[free : match.end("kept")]


def _comparable(numeral: str) -> str:
    return plain(western_digits(numeral)).replace("٫", ".").replace("٬", ",")


@lru_cache(maxsize=4096)
def _accepted(span: Span, languages: Languages) -> tuple[re.Pattern[str], list[list[str]]]:
    """A pattern with a group for each numeral, and the right spellings of each, the best first."""
    text = western_digits(span.source)
    parts = LITERAL.fullmatch(text)
    if not parts or not parts["number"]:
        return re.compile(rf"(?<![a-zA-Z\d])(?P<kept>{re.escape(text)})(?![a-zA-Z\d]|[.,]\d)"), []
    numerals = [] if parts["phone"] else JOIN.split(parts["digits"])
    # The source's own spelling is right wherever the span kept it.
    accepted = [[numeral] if span.source.startswith(span.text) else [] for numeral in numerals]
    for numeral, forms in zip(numerals, accepted, strict=True):
        if span.name == NUMBER and not parts["clock"]:
            forms += spellings(numeral, languages, may_group=bool(parts["currency"] or parts["unit"]))
    number = _digits(parts) + r"(?![.,]?\d)"
    after = ""
    if parts["clock"]:
        evening = r"\s?(?i:p\.?\s?m\b)"
        number += evening if parts["clock"][0] in "pP" else f"(?!{evening})"
    elif parts["unit"] == "%":
        number = rf"(?:{number}\s?[%％]|%{number})"
    elif unit := parts["unit"]:  # "5 g" may become "5 grammes", but not "5 gal"
        letters = r"\s?".join(map(re.escape, "".join(unit.split()))).replace("µ", "[µμ]")
        number += r"\s?" + ("[sS]" if unit == "s" else letters)  # German has "Sekunden"
        after = r"(?:(?![a-zA-Z])|(?=[^\W\d]{4}))" if len(unit) == 1 else "(?![a-zA-Z])"
    elif currency := parts["currency"]:
        sign = re.escape(currency)
        scale = r"(?:\s?[mbkMBK]n?\b|(?=\s?[^\W\d]))" if parts["scale"] else ""
        # A name will do for the sign, also a little later: "$5 million" is "5 millions de dollars".
        between = r"(?:[^\W\d]+\D{0,12})" + ("" if parts["scale"] else "?")
        forms = [rf"{sign}\s?{number}{scale}", *([] if parts["scale"] else [rf"{number}\s?{sign}"])]
        number = rf"(?:{'|'.join(forms)}|{number}(?=\s?{between}(?i:{_names(currency, languages[1])})))"
    signs = {"+": r"\+", "±": r"±\s?", None: r"(?<![\s(][\-−])(?<!^[\-−])"}.get(parts["sign"], r"[\-−–]")
    return re.compile(rf"(?<!\d)(?<!\d[.,])(?P<kept>{signs}{number}){after}"), accepted


def _digits(parts: regex.Match[str]) -> str:
    text = parts["digits"]
    if parts["phone"]:
        return re.escape(text[0]) + r"[\s.\-()]{0,2}".join(["", *DIGIT.findall(text[1:])])
    groups = [
        f"({'(?<![a-zA-Z])0?[.,٫]' if numeral[0] == '.' else ''}{SEPARATORS.join(DIGIT.findall(numeral))})"
        for numeral in JOIN.split(text)
    ]
    joins = [JOINS.get(sign, JOINS[""]) for sign in JOIN.findall(text)]
    return "".join(group + join for group, join in zip(groups, [*joins, ""], strict=True))


def _names(currency: str, language: str) -> str:
    """A pattern for the currency's sign, and the stems of its name in this language."""
    words = re.findall(r"\w{4,}|[^\0-\u2fff]+", currency_name(currency, language))
    return "|".join([re.escape(currency), *(word[:4] for word in words)])


def mended(span: Span, translation: str, languages: Languages) -> tuple[int, int, str] | None:
    """If the translation's only number misspells this one: where it is, and what should be there."""
    parts = LITERAL.fullmatch(span.source)
    if not parts or not parts["number"] or parts["clock"] or not NUMERAL.fullmatch(right := parts["digits"]):
        return None
    strays = list(NUMERAL.finditer(translation))
    if parts["ending"] and not strays and right.isdecimal():  # "19th" as "XIXe"
        strays = (
            list(re.finditer(rf"\b{_roman(int(right))}(?=e\b|ème\b)", translation)) if len(right) == 2 else []
        )
    elif len(strays) != 1 or SequenceMatcher(None, right, strays[0][0]).ratio() < MIN_LIKENESS:
        return None
    # The "1" of "1 million" is no misspelling of "1,000,000".
    if not strays or any(
        word.match(translation, strays[0].end()) for word in (SCALE_WORD, _myriads(languages))
    ):
        return None
    start, end = strays[0].span()
    for first, last, text in find_literal(span, translation[:start] + right + translation[end:], languages):
        return first, last + end - start - len(right), text
    return None


def find_rescaled(span: Span, after: str, translation: str, languages: Languages) -> tuple[int, int] | None:
    """Where the number is on another scale: "3 million" is "300万" in Chinese and "30 लाख" in Hindi."""
    myriad = _myriads(languages)
    if SCALE_WORD.match(after) or myriad.match(after):
        for stray in NUMERAL.finditer(translation):
            digits = {re.sub(r"\D", "", western_digits(text)).strip("0") for text in (span.text, stray[0])}
            if len(digits) == 1 and (myriad.match(after) or myriad.match(translation, stray.end())):
                return stray.span()
    return None


@lru_cache(maxsize=256)
def _myriads(languages: Languages) -> re.Pattern[str]:
    words = [re.escape(word[:4]) for language in languages for word in large_units(language)]
    return re.compile(rf"\s?(?:{'|'.join([MYRIAD, *words])})")


def _roman(number: int) -> str:
    return "X" * (number // 10) + ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"][number % 10]

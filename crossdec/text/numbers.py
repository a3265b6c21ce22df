"""Numbers and codes: where a sentence has them, their values, and the forms in which a model may write them.

How a language writes a number, in digits or in words, comes from Unicode's locale data.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

import regex
from unicode_rbnf.engine import RbnfEngine, RbnfError

from crossdec.text.form import LETTER, SPACED, plain
from crossdec.text.languages import base_language, locale_of
from crossdec.text.segment import Found, Kind, Segment, Span

Languages = tuple[str, str]  # the source's and the target's, with any region; "" for one that is not named
Place = tuple[int, int, str]  # where a translation has a number, and what should stand there

CODE, NUMBER = "a code", "a number"  # the names of such spans, which no tag can have
CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
MAX_NUMERAL = 40  # characters; a longer one is a row of data
MAX_SPELLED = 15  # digits
MIN_LIKENESS = 0.5  # of a number's misspelling

SPACE = "[ \xa0\u202f\u2009]"
DIGIT = re.compile(r"\d")
NUMERAL = re.compile(rf"(?:\d{{1,3}}(?:{SPACE}\d{{3}}(?!\d))+(?:[.,٫]\d+)?|\d+(?:[.,'’٫٬]\d+)*)")
IP_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?=\d)|$)){4}")
JOIN = re.compile(r"[\-–/:x×]")  # between the numerals of a range, a time, a date or a size
UNIT = (
    r"(?:[kcmµμn]?m[²³23]?|(?:mc|[kmµμn])?g|[mcdµμ]?[lL]|[kKMGT]i?B|[kMG]?Hz|[kMGT]?Wh?|[km]V|mAh?|ms|mph|kph"
    r"|[kMG]bps|lbs?|oz|ft|px|IU|kcal|dB|rpm|m?mol|ppm)"
)
SCALE = r"(?:m|bn|k|[KMB])\b|(?= (?i:[mb]illi|trilli|thousand|bn\b))"
# "The 80s" and "1980s" are decades, but "30s" alone is seconds.
DECADE = r"(?<=\d{3}0|(?:['’]|\b(?i:the|h[ie][sr]|their|my|y?our|early|mid|late|and|or)[ \-])\d0)"
QUANTITY = (
    r"(?P<sign>(?<![^\s(\[=])[\-−–+±](?=\p{Sc}?\.?\d))?(?:(?P<currency>\p{Sc})|(?P<unit>%))?"
    rf"(?P<digits>(?:(?<![\w.])\.(?=\d))?{NUMERAL.pattern}(?:{JOIN.pattern}{NUMERAL.pattern})*+)"
    rf"(?:(?(currency)(?P<scale>{SCALE})|(?!))|(?P<ending>(?:st|nd|rd|th|{DECADE}s)\b)"
    rf"|{SPACE}?(?:(?P<clock>(?i:[ap]m\b|[ap]\.m\b(?:\.(?=.))?))|(?P<currency>\p{{Sc}})(?!\d)"
    rf"|(?P<unit>[%‰]|(?<=\d)s\b|°(?:{SPACE}?[CF]\b)?|{UNIT}(?:/(?:{UNIT}|h|s|min))*(?![\w'’]))))?"
)
PHONE = rf"(?:\+\d{{1,3}}|\(\d{{2,4}}\)|0\d{{1,3}})(?:{SPACE}\(?\d{{1,4}}\)?)+(?:[\-.]\d+)*(?<=\d[\d\W]{{6}})"
EXPONENT = r"(?<![\w.])\d+(?:\.\d+)?[eE][-+]?\d+(?![\w\-])"
# Capitals and digits, as in "A12-B" and "COVID-19", or letters before digits, as in "x86" and "v2.1".
ALPHANUMERIC = (
    r"(?<![a-zA-Z\d])(?=[A-Z\-/]{0,40}\d)(?=[\d\-]{0,40}[A-Z])[A-Z\d]++(?:[\-./][A-Z\d]++)*(?![a-z\d])"
    r"|(?<![a-zA-Z\d])(?:\d*+[a-zA-Z]++\d|[\da-f]{8}-)[a-zA-Z\d]*+(?:(?:\.(?=\d)|-(?=[a-f]*+\d))[a-zA-Z\d]++)*+"
)
LITERAL = regex.compile(
    rf"&#\w+;(*SKIP)(*FAIL)|{PHONE}|{EXPONENT}|(?P<number>{QUANTITY})(?![A-Z]|[a-z]++\d|-[A-Z]++\b)"
    rf"|(?:{ALPHANUMERIC})(?!,\d{{3}}\b)|(?P<number>{QUANTITY})"
)

LABEL = r"(?i:\b(?:sub)?(?:version|release|section|chapter|figure|table|clause|paragraph|article|rule)s?|§)"
PRODUCT = r"(?:\w [A-Z][a-z]|[a-z][A-Z])[A-Za-z]{0,20}"
# Digits with no value: a section's number, a product's version and a timestamp.
NO_VALUE = regex.compile(
    rf"(?<={LABEL} ?(?:(?:[\d.]{{1,20}}|\ufffc),? (?:and |or |to )?){{0,9}})\d+(?:\.\d+)+"
    rf"|(?<={PRODUCT} )\d+\.\d\d?(?!\d)|(?:\d+:)?\d\d:\d\d[.,]\d+"
)
SCALED = regex.compile(r"[\d.]+ (?:[mb]illion|trillion|per ?cent|times)\b")
# The English words before a bare "2.5" that suggest that it is neither a version nor a time.
COUNTED = regex.compile(
    r"(?<=\b(?:is|are|was|were|has|had|costs?|weighs?|only|nearly) )"
    rf"(?<!{LABEL}.{{0,80}}|(?:\b(?i:it|time|code)|{PRODUCT}) (?:is|was) )\d*\.\d++(?!\.\w)"
)

SEPARATORS = r"[\s.,'’٫٬，．]{0,2}"  # that a model may put between any two digits
JOINS = {":": r"(?:[:.]|\s?[hH時时点]\s?)", "/": r"\s?[/.\-]\s?"}  # what a model may write for each
ANY_JOIN = r"(?![.,]\d)\D{1,9}"
SIGNS = {"+": r"\+", "±": r"±\s?", None: r"(?<![\s(][\-−])(?<!^[\-−])"}
MILLIONS = re.compile(r"\s?(?i:mil|bil|tril|thousand|tausend|тыс|мил|млн|млрд)")
MYRIADS = re.compile(r"\s?(?:lakh|crore|[^\W\0-\u052f])")  # such as 万 and लाख
ZEROS = {"hundred": 2, "thousand": 3, "mille": 3, "tausend": 3, "million": 6, "billion": 9}
ROMAN_UNITS = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]

START, END = f"(?<!{SPACED})", f"(?<!{SPACED}(?={SPACED}))"  # of a word, in a script that spaces its words
# English words that another language may well translate with a number.
IMPLIED = {
    r"(?<=t)ies\b": "y",
    r"\b(?:a|the)(?= (?:hundred|thousand|[mb]illion))": "one",
    r"\b(?:decades?|tenfold)\b": "ten",
    r"\b(?:dozens?|noon|midday)\b": "twelve",
    r"\bfortnight": "fourteen fifteen ",
    r"\b(?:clock|midnight)\b": "twenty-four",
    r"\bcentur(?:y|ies)\b": "one hundred",
}


class Notation(NamedTuple):
    """The marks that a language writes in a number."""

    group: str
    decimal: str
    group_size: int = 3  # of the groups before the last


# Any of these may be right in a language that is not named, or that the locale data lacks.
USUAL_NOTATIONS = [Notation(*marks) for marks in (",.", ".,", " ,", " .", "'.")]


class Value(NamedTuple):
    """A number as its digits, so that zeros at either end are kept."""

    whole: str
    fraction: str
    is_grouped: bool

    def written(self, marks: Notation, *, grouped: bool) -> str:
        pattern = rf"\B(?=(?:\d{{{marks.group_size}}})*\d{{3}}$)"
        whole = re.sub(pattern, marks.group, self.whole) if grouped else self.whole
        return (whole or "0") + (marks.decimal + self.fraction if self.fraction else "")


@lru_cache(maxsize=256)
def notation(language: str) -> Notation | None:
    """Return how the language writes a number. None if that is not known."""
    if not (locale := locale_of(language)):
        return None
    symbols = locale.number_symbols["latn"]
    return Notation(symbols["group"], symbols["decimal"], locale.decimal_formats[None].grouping[1])


def groups_with_stops(language: str) -> bool:
    """Return whether the language sets thousands apart with a full stop, as German does."""
    return (marks := notation(language)) is not None and marks.group == "."


def currency_pattern(sign: str, language: str) -> str:
    """Return a pattern for a currency's sign, and for the stems of its name in this language."""
    locale = locale_of(language) or locale_of("en")
    name = locale.currencies.get(CURRENCIES.get(sign), "") if locale else ""
    stems = [word[:4] for word in re.findall(r"\w{4,}|[^\0-\u2fff]+", name)]
    return f"(?i:{'|'.join([re.escape(sign), *stems])})"


def western_digits(text: str) -> str:
    return text if text.isascii() else DIGIT.sub(lambda match: str(int(match[0])), text)


def read(numeral: str, decimal: str) -> Value | None:
    """Parse a numeral that has this decimal mark. None unless all other marks separate thousands."""
    text = plain(western_digits(numeral)).replace("٫", decimal)
    if len(text) > MAX_NUMERAL or IP_ADDRESS.fullmatch(text):
        return None
    whole, _, fraction = text.partition(decimal)
    # In India the groups before the last have two digits.
    is_grouped = bool(re.fullmatch(r"[1-9](?:\d{0,2}(\D)(?:\d{3}\1)*|\d?([,٬])(?:\d\d\2)*)\d{3}", whole))
    if not re.fullmatch(r"\d*", fraction if is_grouped else whole + fraction):
        return None
    return Value(re.sub(r"\D", "", whole), fraction, is_grouped)


def value_of(numeral: str, language: str) -> Value | None:
    """Return the value by the language's decimal mark, or else by the other. A version or a date has none."""
    return read(numeral, _decimal(language)) or read(numeral, ".") or read(numeral, ",")


def _decimal(language: str) -> str:
    return marks.decimal if (marks := notation(language)) else "."


def _spellings(numeral: str, languages: Languages, *, may_group: bool = False) -> list[str]:
    """Return the right ways to write a numeral of the source in the target language, the best first."""
    value, marks = value_of(numeral, languages[0]), notation(languages[1])
    if value is None:
        return [numeral]
    groupings = [value.is_grouped, may_group and not value.is_grouped]  # a year or a postcode takes no groups
    if marks is None:
        return [numeral, *(value.written(one, grouped=how) for one in USUAL_NOTATIONS for how in groupings)]
    return [value.written(marks, grouped=how) for how in groupings]


def hide_literals(sentence: Segment, languages: Languages) -> Segment:
    """Make a span of each number and code. A number's output is in the target's notation."""
    if not DIGIT.search(sentence.text):
        return sentence
    return sentence.hide(_literal(match, languages) for match in LITERAL.finditer(sentence.text))


def _literal(match: regex.Match[str], languages: Languages) -> Found:
    sentence, text, digits = match.string, match[0], match.start("digits")
    is_measured = match["number"] and SCALED.match(sentence, digits)
    label = None if is_measured else NO_VALUE.match(sentence, match.start())
    if not match["number"] or (label and label[0] == text):
        return Found(match.start(), match.end(), Kind.LITERAL, CODE)
    # The "rd" of "3rd" is English, but without other words there is no model to translate it.
    if match["ending"] and (LETTER.search(sentence, 0, digits) or LETTER.search(sentence, match.end())):
        text = text.removesuffix(match["ending"])
    # COUNTED is only a guess, which is worth its risk only where a full stop could be misread.
    is_counted = groups_with_stops(languages[1]) and COUNTED.match(sentence, digits)
    is_quantity = match["currency"] or match["unit"] or is_measured or is_counted
    numerals, joins = JOIN.split(match["digits"]), [*JOIN.findall(match["digits"]), ""]
    if not match["clock"] and (is_quantity or not all(_may_be_label(one, languages) for one in numerals)):
        written = (_spellings(one, languages)[0] + join for one, join in zip(numerals, joins, strict=True))
        text = text.replace(match["digits"], "".join(written), 1)
    return Found(match.start(), match.end(), Kind.LITERAL, NUMBER, output=text)


def _may_be_label(numeral: str, languages: Languages) -> bool:
    """Return whether it may be a version, a time or a phone number, and is not misread if it stays."""
    value, own = value_of(numeral, languages[0]), read(numeral, _decimal(languages[0]))
    # A French reader takes no full stop for a thousands mark.
    is_readable = "." not in numeral or _decimal(languages[1]) == "." or groups_with_stops(languages[1])
    if value is None or (is_readable and read(numeral, _decimal(languages[1])) not in (None, value)):
        return value is None
    return own is None or bool(re.fullmatch(r"[\d\s]+" if value.is_grouped else r"[0-9.]+", numeral))


def find_literal(span: Span, translation: str, languages: Languages) -> Iterator[Place]:
    """Find each place that has this code, or this number's digits, sign, unit and currency.

    What should stand there is the model's text, with the right separators if it chose wrong ones.
    """
    pattern, accepted = _accepted(span.text, span.written, span.name, languages)
    for match in pattern.finditer(western_digits(translation)):
        numerals = [match.span(group) for group in range(2, pattern.groups + 1) if match[group]]
        text, free = "", match.start("kept")
        for (start, end), forms in zip(numerals, accepted, strict=True):
            own = translation[start:end]
            is_right = _comparable(own) in map(_comparable, forms)
            text, free = text + translation[free:start] + (own if is_right else forms[0]), end
        yield *match.span("kept"), text + translation[free : match.end("kept")]


def changes_agreement(old: str, new: str, after: tuple[str, str], languages: Languages) -> bool:
    """Return whether a translation may need other words for the new number. `after` follows it on each side.

    Where the source's next word stays the same in another plural form, the number does not count it.
    """

    def has_other_form(language: str) -> bool:
        locale = locale_of(language)
        counts = [int("".join(DIGIT.findall(text))[-9:]) for text in (old, new)]
        return bool(locale) and len(set(map(locale.plural_form, counts))) > 1  # type: ignore[union-attr]

    ours, theirs = (regex.match(r"\s\p{L}", text) for text in after)
    is_counted = theirs and not (ours and has_other_form(languages[0]))
    return bool(is_counted or LETTER.match(after[1])) and has_other_form(languages[1])


def _comparable(numeral: str) -> str:
    return plain(western_digits(numeral)).replace("٫", ".").replace("٬", ",")


@lru_cache(maxsize=4096)
def _accepted(
    source: str, output: str, name: str, languages: Languages
) -> tuple[re.Pattern[str], list[list[str]]]:
    """Return a literal's pattern, with a group for each numeral, and each numeral's right spellings."""
    is_kept = source.startswith(output)  # as the source spells it, but for the ending of "3rd" or "the 90s"
    text = western_digits(output if is_kept else source)
    parts = LITERAL.fullmatch(text)
    if not parts or not parts["number"]:
        exact = re.escape(plain(text)).replace(r"\ ", r"\s")
        return re.compile(rf"(?<![a-zA-Z\d])(?P<kept>{exact})(?![a-zA-Z\d]|[.,]\d)"), []

    number, accepted = "", []
    for numeral, join in zip(JOIN.split(parts["digits"]), [*JOIN.findall(parts["digits"]), ""], strict=True):
        point = "(?<![a-zA-Z])0?[.,٫]" if numeral[0] == "." else ""
        number += f"({point}{SEPARATORS.join(DIGIT.findall(numeral))})" + (join and JOINS.get(join, ANY_JOIN))
        accepted.append([numeral] if is_kept else [])
        if name == NUMBER and not parts["clock"]:
            accepted[-1] += _spellings(numeral, languages, may_group=bool(parts["currency"] or parts["unit"]))
    sign = SIGNS.get(parts["sign"], r"[\-−–]")
    number = _with_unit(number + r"(?![.,]?\d)", parts, languages[1])
    return re.compile(rf"(?<!\d)(?<!\d[.,])(?P<kept>{sign}{number})"), accepted


def _with_unit(number: str, parts: regex.Match[str], language: str) -> str:
    """Return the pattern for a number, extended by its clock, unit or currency."""
    if parts["clock"]:
        evening = r"\s?(?i:p\.?\s?m\b)"
        return number + (evening if parts["clock"][0] in "pP" else f"(?!{evening})")
    if parts["unit"] == "%":
        return rf"(?:{number}\s?[%％]|%{number})"
    if unit := parts["unit"]:  # "5 g" may become "5 grammes" and "5s" "5 Sekunden", but "5 g" not "5 gal"
        letters = r"\s?".join(map(re.escape, "".join(unit.split()))).replace("µ", "[µμ]")
        end = r"(?:(?![a-zA-Z])|(?=[^\W\d]{4}))" if len(unit) == 1 else "(?![a-zA-Z])"
        return rf"{number}\s?{'[sS]' if unit == 's' else letters}{end}"
    if currency := parts["currency"]:  # a name will do for the sign: "$5 million" is "5 millions de dollars"
        sign, name, words = re.escape(currency), currency_pattern(currency, language), r"(?:[^\W\d]+\D{0,12})"
        if parts["scale"]:
            return rf"(?:{sign}\s?{number}(?:\s?[mbkMBK]n?\b|(?=\s?[^\W\d]))|{number}(?=\s?{words}{name}))"
        return rf"(?:{sign}\s?{number}|{number}\s?{sign}|{number}(?=\s?{words}?{name}))"
    return number


def find_rescaled(span: Span, after: str, translation: str, languages: Languages) -> Iterator[Place]:
    """Find the number on another scale: "3 million" is "300万". `after` follows it in the source."""
    for stray in NUMERAL.finditer(translation):
        digits = {re.sub(r"\D", "", western_digits(text)).strip("0") for text in (span.text, stray[0])}
        units = [(after, translation[stray.end() :]), (translation[stray.end() :], after)]
        is_myriads = any(MILLIONS.match(one) and MYRIADS.match(other) for one, other in units)
        is_rescaled = is_myriads or stray[0] in in_full(span.text + after, translation, languages)
        if len(digits) == 1 and is_rescaled:
            yield *stray.span(), stray[0]


def in_full(source: str, translation: str, languages: Languages) -> dict[str, str]:
    """Map each numeral that writes out a scale, as "14 000" does "14 thousand", to the source's numeral."""
    wanted = {}
    for numeral, word in re.findall(rf"(?<![\d.,])({NUMERAL.pattern}) ({'|'.join(ZEROS)})\b", source):
        if (value := value_of(numeral, languages[0])) and len(value.fraction) <= ZEROS[word]:
            wanted[(value.whole + value.fraction.ljust(ZEROS[word], "0")).lstrip("0"), ""] = numeral
    found = (one for one in NUMERAL.finditer(translation) if not MILLIONS.match(translation, one.end()))
    values = {one[0]: value_of(one[0], languages[1]) for one in found} if wanted else {}
    return {own: wanted[value[:2]] for own, value in values.items() if value and value[:2] in wanted}


def find_misspelled(span: Span, source: str, translation: str, languages: Languages) -> Iterator[Place]:
    """Find the translation's only unexplained number, if it misspells this one."""
    parts = LITERAL.fullmatch(span.text)
    if not parts or not parts["number"] or parts["clock"] or not NUMERAL.fullmatch(right := parts["digits"]):
        return
    strays = [one for one in NUMERAL.finditer(translation) if not is_in_words(one[0], source, languages)]
    if parts["ending"] and not strays and right.isdecimal() and len(right) == 2:  # "19th" as "XIXe"
        roman = "X" * int(right[0]) + ROMAN_UNITS[int(right[1])]
        strays = list(re.finditer(rf"\b{roman}(?=e\b|ème\b)", translation))
    elif len(strays) != 1 or SequenceMatcher(None, right, strays[0][0]).ratio() < MIN_LIKENESS:
        return
    # The "1" of "1 million" is no misspelling of "1,000,000", nor the other way round.
    is_scaled = MILLIONS.search(source) and not MILLIONS.search(translation)
    if strays and not is_scaled and not MILLIONS.match(translation, strays[0].end()):
        start, end = strays[0].span()
        mended = translation[:start] + right + translation[end:]
        for first, last, text in find_literal(span, mended, languages):
            yield first, last + end - start - len(right), text


def is_in_words(numeral: str, source: str, languages: Languages) -> bool:
    """Return whether the source has this numeral of its translation in words, as "nineteenth" for "19e"."""
    value = value_of(numeral, languages[1])
    if value is None or value.fraction or len(value.whole) > MAX_SPELLED:
        return False
    words = "|".join(r"[\s,\-]*".join(form) for form in _in_words(int(value.whole), languages[0]))
    # It must be the whole number: "twenty-five" is neither 20 nor 5. "Million" may stay a word.
    before, after = ("|".join(sorted(_last_words(languages[0], most))) for most in (10**9, 10**3))
    whole = rf"(?<!{START}(?:{before})[\s\-]*)(?:{words}){END}(?![\s\-]*(?:{after}){END})"
    return bool(words) and _has_words(whole, source, languages[0])


def has_number_words(source: str, language: str) -> bool:
    """Return whether it has a word for a number above one. True if the language's words are not known."""
    words = sorted(_last_words(language, 10**9) - _last_words(language, 1))  # "one" is also an article
    if base_language(language or "en") == "en":
        return _has_words(rf"(?:{'|'.join(words)}|half|quarter)s?\b", source, language)
    stems = "|".join(word[:-1] if len(word) > 4 else word for word in words)
    return not stems or _has_words(stems, source, language)


def _has_words(pattern: str, source: str, language: str) -> bool:
    texts = [plain(source).lower()]
    if base_language(language or "en") == "en":
        texts += [re.sub(word, number, texts[0]) for word, number in IMPLIED.items()]
    return bool(regex.search(rf"{START}(?:{pattern})", "; ".join(texts), regex.V1))


@lru_cache(maxsize=64)
def _last_words(language: str, most: int) -> set[str]:
    """Return the words in which the numbers up to `most` end."""
    numbers = [n for n in (*range(1, 101), 10**3, 10**6, 10**9) if n <= most]
    return {form[-1] for n in numbers for form in _in_words(n, language)}


def _in_words(number: int, language: str) -> list[list[str]]:
    """Return the words of the number as a cardinal, an ordinal and a year, in each gender and case."""
    engine, forms = _speller(language), []
    for name, rules in engine.rulesets.items():
        with suppress(RbnfError):
            if name.startswith("spellout") and not rules.is_private:
                forms.append(regex.findall(r"\w+", plain("".join(engine.iter_format_number(number, name)))))
    return [[word.lower() for word in form] for form in forms if form]


@lru_cache(maxsize=16)
def _speller(language: str) -> RbnfEngine:
    base = base_language(language or "en") or ""
    return RbnfEngine.for_language(base) if base in RbnfEngine.get_supported_languages() else RbnfEngine(base)

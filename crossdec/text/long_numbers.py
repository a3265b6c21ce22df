"""Long numbers, which a model may garble with no sign that it did."""

import regex

from crossdec.text.spans import Kind, Masked, Span

SEPARATOR = r"[ .,'’\xa0\u202f\-]"
# At least four digits, with a sign, an account's letters or an area code. "1990s" is a word.
LONG_NUMBER = regex.compile(
    rf"(?:[+\p{{Sc}}]|\b[A-Z]{{1,4}}-?)?(?:\(\d{{2,4}}\) ?(?=\d{{3}}))?\d(?:{SEPARATOR}?\d){{3,}}+"
    r"(?<!\b\d{4}(?=(?:s|er|e|st|nd|rd|th)\b))"
)
DIGITS = regex.compile(r"\d+")


def loses_number(source: str, translation: str) -> bool:
    return not all(_keeps(number, translation) for number in LONG_NUMBER.findall(source))


def protect_numbers(sentence: Masked) -> Masked:
    matches = LONG_NUMBER.finditer(sentence.text)
    return sentence.protect((match.start(), match.end(), Span(match[0], Kind.WORD)) for match in matches)


def _keeps(number: str, translation: str) -> bool:
    """`1,299.50` may become `1 299,50`, and `1990-1995` may become `1990 à 1995`."""
    groups = [f"{SEPARATOR}?".join(_western(group)) for group in DIGITS.findall(number)]
    return bool(regex.search(r"(?<!\d)" + r"\D{0,6}".join(groups) + r"(?!\d)", _western(translation)))


def _western(text: str) -> str:
    return DIGITS.sub(lambda match: "".join(str(int(digit)) for digit in match[0]), text)

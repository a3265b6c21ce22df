"""Judging a translation: its faults, the check that compares it with its source, and its risk.

`check` sees two finished strings and knows nothing of spans. It shares no pattern with protection, so it
finds what protection missed. The other faults are found in attempts.py, while the model's answer is read.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import regex

from crossdec.text import numbers
from crossdec.text.form import scripts_of, spelled_out
from crossdec.text.numbers import Languages
from crossdec.translation.results import Translation, TranslationWarning


class Fault(NamedTuple):
    """Something wrong with a translation. Attempts at one sentence are compared by their faults' costs."""

    kind: str
    cost: float  # under 1, it calls for no general retry
    template: str  # of the warning, if there is one: {0} is the sentence and {1} the detail
    detail: str = ""

    def of(self, detail: str) -> "Fault":
        """Return this fault with the word, number or sign in which it was found."""
        return self._replace(detail=detail)

    def is_a(self, *faults: "Fault") -> bool:
        """Return whether it is one of these faults, whatever its detail and cost."""
        return any((self.kind, self.template) == (fault.kind, fault.template) for fault in faults)

    def warning(self, sentence: str) -> TranslationWarning:
        quoted = (repr(excerpt(text)) for text in (sentence, self.detail))
        return TranslationWarning(self.kind, self.template.format(*quoted))


# What `check` finds.
CHANGED_NUMBER = Fault(
    "number", 1.5, "The translation of {0} lacks the value of {1}, or has it on another scale."
)
MISREAD_NUMBER = Fault("number", 1.5, "The translation of {0} keeps {1}, which now reads as another value.")
INVENTED_NUMBER = Fault("number", 1.5, "The translation of {0} adds or repeats a number: {1}.")
WRONG_CURRENCY = Fault("number", 2, "The translation of {0} adds or loses a currency: {1}.")
WRONG_SCALE = Fault("number", 1.5, "The translation of {0} confuses millions and billions.")
LOST_SIGN = Fault("sign", 1.5, "The translation of {0} lacks {1}.")
INVENTED_SIGN = Fault("sign", 1.5, "The translation of {0} has {1}, which its source lacks.")
LOST_NAME = Fault("name", 1.5, "The translation of {0} lacks or misspells {1}.")
LOST_SENTENCE = Fault("length", 2, "The translation of {0} seems to lack a sentence.")
INVENTED_SENTENCE = Fault("length", 2, "The translation of {0} seems to add a sentence.")

# What is found in the model's answer.
EMPTY = Fault("untranslated", 100, "The model gave no translation of {0}, so it is kept as it is.")
COPIED = Fault("untranslated", 3, "The model copied {0} without translating it.")
UNREADABLE = Fault("untranslated", 0, "The model does not know the letters of {1} in {0}, so it is kept.")
TAKEN_FOR_CODE = Fault("untranslated", 0, "{1} in {0} is kept as code; if it is prose, space its words.")
COPIED_ENDING = Fault("untranslated", 1, "The translation of {0} keeps an English possessive.")
BORROWED = Fault("memory", 0.9, "The translation of {0} may be the memory's translation of {1}.")
STORED_VARIABLES = Fault("placeholder", 0, "The stored translation of {0} has other placeholders than it.")
LOOPED = Fault("loop", 2, "The translation of {0} ran into a loop, which was removed; it may be incomplete.")
CUT_SHORT = Fault("length", 3, "The output for {0} reached its length limit and may be cut short.")
TOO_SHORT = Fault("length", 3, "The translation of {0} is suspiciously short.")
TOO_LONG = Fault("length", 2, "The translation of {0} is suspiciously long.")
IN_PARTS = Fault("length", 0, "{0} is too long for this model, so it goes through in parts.")
LOST_NUMBER = Fault("number", 1, "The model lost {1} in {0}. It was put back by alignment; check its place.")
LOST_PLACEHOLDER = LOST_NUMBER._replace(kind="placeholder")
LOST_CONJUNCTION = LOST_NUMBER._replace(kind="sign")
INVENTED_PLACEHOLDER = Fault("placeholder", 1, "The model invented {1} in translating {0}; it was removed.")
# A search that may not write <unk> writes another word, such as "Israélien" for "Israël".
UNWRITABLE = Fault("character", 0, "The translation of {0} needs a character that the model cannot write.")
UNKNOWN_CHARACTER = Fault("character", 0, "{0} has a character that the model cannot read.")
UNSURE = Fault("confidence", 0, "The model is unsure of its translation of {0}.")
# The two languages may share the word, so this counts against an attempt but gives no warning.
COPIED_WORDS = Fault("untranslated", 0.4, "")
# A memory's examples may not show every translation of a word, so neither does this.
OMITTED = Fault("memory", 0.2, "")

DIGITS = regex.compile(r"\d{1,3}(?: \d{3})+(?!\d)(?:[.,]\d+)?|(?:(?<!\S)\.)?\d+(?:[.,'٫٬]\d+)*")
SCALE = regex.compile(r"(?<![Mm]il )[Mm]illion|[Bb]illion|[Mm]illiard|bn\b")
CURRENCY = regex.compile(r"\p{Sc}")

SIGN = regex.compile(r"[\p{Sm}\p{Sk}\p{So}\p{No}\p{Cc}#%&*@\\_{}\[\]/]")
SIGN_OF_A_NUMBER = regex.compile(r"(?<=\d ?)[%/×]|%(?=\d)")  # a translation may spell these otherwise
MINUS = regex.compile(r"[-–](?<![^\s(].)(?=\d)")
MAY_BE_ADDED = regex.compile(r"[/°−\p{No}]")  # as in "km/h", "n° 5" and "m²"

ACRONYM = regex.compile(r"\b\p{Lu}{2,}\b")
TITLED_NAME = regex.compile(
    r"\b(?:Mr|Mrs|Ms|Dr|Prof|Mme|Herr|Frau|Sra?)\.? (\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)*)"
)

# A surer sign of a new sentence is asked of the side that seems to have more of them.
SURE_STOP = regex.compile(r"(?:\b\p{Ll}{2,}\.|[!?]) \p{Lu}\p{Ll}|[。！？]\p{L}")
ANY_STOP = regex.compile(r"[\p{Sentence_Terminal};:]\W*\w")
SHORTER = 0.8  # a side with fewer sentences may only have joined them, unless it is this much shorter

# A logistic regression on several applications' strings, translated by two models with and without a memory.
# `scripts/benchmark_memory.py DATA fit` prints its weights.
RISK_WEIGHTS = {
    "bias": 2.55,
    "doubt": 1.55,
    "length": -0.61,
    "warning": 0.98,
    "match": 1.25,
    "drift": 2.85,
    "support": -3.29,
}


def excerpt(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:120]}…"


def check(source: str, translation: str, languages: Languages) -> list[Fault]:
    """Return the faults of the translation: numbers, signs, names and sentences that it lost or invented."""
    source, translation = (numbers.western_digits(spelled_out(text)) for text in (source, translation))
    return [
        *_number_faults(source, translation, languages),
        *_scale_faults(source, translation),
        *_currency_faults(source, translation, languages),
        *_sign_faults(source, translation),
        *_name_faults(source, translation),
        *_sentence_faults(source, translation),
    ]


def _number_faults(source: str, translation: str, languages: Languages) -> Iterator[Fault]:
    if not numbers.DIGIT.search(source + translation):
        return
    ours, theirs = Counter(DIGITS.findall(source)), Counter(DIGITS.findall(translation))
    for numeral in filter(lambda numeral: not numeral.isdecimal(), ours & theirs):
        before, after = (_values(numeral, language) for language in languages)
        # Where no language groups with full stops, "3.141" is not misread.
        is_ambiguous = "," in numeral or any(map(numbers.groups_with_stops, languages))
        if before and after and before.isdisjoint(after) and is_ambiguous:
            yield MISREAD_NUMBER.of(numeral)

    lost, added = [], list((theirs - ours).elements())
    in_full = numbers.in_full(source, translation, languages) if added else {}
    for numeral in (ours - theirs).elements():
        own = _values(numeral, languages[0])
        if same := [one for one in added if own & _values(one, languages[1]) or in_full.get(one) == numeral]:
            added.remove(same[0])
        else:
            lost.append(numeral)
    if len(lost) != len(added) and _digit_groups(lost) == _digit_groups(added):
        return  # they are only joined otherwise, as "17:45" and "17.45" are
    yield from map(CHANGED_NUMBER.of, lost)

    added = [numeral for numeral in added if not numbers.is_in_words(numeral, source, languages)]
    if len(added) > len(lost):
        # It may yet be right, as "20 h" is for "eight in the evening". Another search would then trade it
        # for a word that nothing checks, so the fault costs nothing.
        may_be_right = added[0] not in ours and numbers.has_number_words(source, languages[0])
        yield INVENTED_NUMBER._replace(detail=added[0], cost=0 if may_be_right else INVENTED_NUMBER.cost)


def _digit_groups(numerals: list[str]) -> list[str]:
    return sorted(regex.findall(r"\d+", " ".join(numerals)))


def _values(numeral: str, language: str) -> set[tuple[str, str]]:
    """Return the values that a reader may see in a numeral. In an unknown language there may be two."""
    if numbers.notation(language):
        found = [numbers.value_of(numeral, language)]
    else:
        found = [numbers.read(numeral, mark) for mark in ".,"]
    return {(value.whole.lstrip("0"), value.fraction) for value in found if value}


def _scale_faults(source: str, translation: str) -> Iterator[Fault]:
    """Find that one side speaks only of millions, and the other only of billions."""
    ours = {word.lower() == "million" for word in SCALE.findall(source)}
    theirs = {word.lower() == "million" for word in SCALE.findall(translation)}
    if len(ours) == len(theirs) == 1 and ours != theirs:
        yield WRONG_SCALE


def _currency_faults(source: str, translation: str, languages: Languages) -> Iterator[Fault]:
    """Find a currency's sign for which the other side has neither the sign nor the name."""
    for sign in sorted(set(CURRENCY.findall(source + translation))):
        sides = zip((source, translation), languages, strict=True)
        if not all(regex.search(numbers.currency_pattern(sign, language), text) for text, language in sides):
            yield WRONG_CURRENCY.of(sign)


def _sign_faults(source: str, translation: str) -> Iterator[Fault]:
    """Find the signs that prose does not use, and that one side has more often than the other."""
    if not (SIGN.search(source + translation) or MINUS.search(f"{source} {translation}")):
        return
    if lost := _surplus(source, translation):
        yield LOST_SIGN.of(lost)
    if invented := MAY_BE_ADDED.sub("", _surplus(translation, source)):
        yield INVENTED_SIGN.of(invented)


def _surplus(text: str, other: str) -> str:
    """Return the signs that the text has more often, both with and without those that belong to numbers."""
    outside_numbers = _signs(SIGN_OF_A_NUMBER.sub("", text)) - _signs(SIGN_OF_A_NUMBER.sub("", other))
    return "".join((_signs(text) - _signs(other)) & outside_numbers)


def _signs(text: str) -> Counter[str]:
    return Counter(sign for sign in SIGN.findall(MINUS.sub("−", text)) if not sign.isspace())


def _name_faults(source: str, translation: str) -> Iterator[Fault]:
    """Find lost names and acronyms. They are often translated, so only cases beyond doubt count."""
    names, acronyms = TITLED_NAME.findall(source), set(ACRONYM.findall(source))
    if not (names or acronyms) or source.isupper() or scripts_of(source) != scripts_of(translation):
        return
    for name in names:
        if not all(word[:3].lower() in translation.lower() for word in name.split()):  # it may be inflected
            yield LOST_NAME.of(name)
    new = set(ACRONYM.findall(translation)) - acronyms
    for acronym in sorted(acronyms):
        if len(acronym) > 2 and not regex.search(rf"\b{acronym}s?\b", translation):
            is_misspelled = any(len(other) > 2 and other[:2] == acronym[:2] for other in new)
            # One that cannot be read as a word is seldom spelled out.
            if is_misspelled or not (new or regex.search("[AEIOU]", acronym)):
                yield LOST_NAME.of(acronym)


def _sentence_faults(source: str, translation: str) -> Iterator[Fault]:
    sides = {LOST_SENTENCE: (source, translation), INVENTED_SENTENCE: (translation, source)}
    for fault, (more, fewer) in sides.items():
        is_shorter = len(fewer.encode()) < SHORTER * len(more.encode())
        if is_shorter and len(SURE_STOP.findall(more)) > len(ANY_STOP.findall(fewer)):
            yield fault


def risk(source: str, result: Translation, evidence: dict[str, float]) -> float:
    """Return the probability that the model's translation is far from a reviewer's: a chrF under 40."""
    if not result.score:  # the text did not go through the model, which is right unless it was warned of
        return 1.0 if result.warnings else 0.0
    features = risk_features(source, result) | evidence  # which is the memory's, if it helped
    odds = sum(RISK_WEIGHTS[name] * value for name, value in features.items())
    return round(1 / (1 + math.exp(-odds)), 4)


def risk_features(source: str, result: Translation) -> dict[str, float]:
    """Return what the risk is estimated from. A short text is more often far off, since each word counts."""
    return {
        "bias": 1.0,
        "doubt": math.log(0.03 + abs(result.score)),
        "length": math.log(1 + min(len(source), 300)),
        "warning": float(bool(result.warnings)),
    }

"""A number keeps the value that a reader of the target language takes it for."""

import functools
import re
from decimal import Decimal
from itertools import cycle

import pytest
from babel.numbers import format_decimal, parse_decimal
from fake_models import looking_up, rewriting, save_model, with_engine
from hypothesis import given
from hypothesis import strategies as st

from crossdec import Translator

pytestmark = pytest.mark.heavy  # each direction has a model of its own

DEVANAGARI = str.maketrans("0123456789", "०१२३४५६७८९")


@pytest.fixture(scope="module")
def translator_for(tmp_path_factory):
    @functools.cache
    def make(direction):
        """From "en de-CH", a model that was taught en→de and is asked for that region."""
        source, target = direction.split() or (None, None)
        pairs = [[source[:2], target[:2]]] if direction else []
        folder = save_model(tmp_path_factory.mktemp("model"), language_pairs=pairs)
        return Translator(folder, source_lang=source, target_lang=target)

    return make


def checked(translator, text):
    (found,) = translator.details([text])
    return re.sub(r"\s", " ", found.text), [warning.kind for warning in found.warnings]


def garbling(separators, damage):
    """A model that writes these separators in turn, and may also change the digits or lose the number."""

    def garble(number):
        marks = cycle(separators)
        text = re.sub(r"\D", lambda _: next(marks), number[0])
        return {"script": text.translate(DEVANAGARI), "digit": text[1:], "loss": ""}.get(damage, text)

    return rewriting(lambda text: re.sub(r"\d+(?:[., ]\d+)*", garble, text).replace("The car is", "Voici"))


@pytest.mark.parametrize("direction", ["en fr", "en de", "en hi", "de en"])
@given(
    whole=st.integers(1, 12).flatmap(lambda digits: st.integers(0, 10**digits - 1)),
    fraction=st.sampled_from(["", ".5", ".07", ".75", ".141", ".2501"]),
    template=st.sampled_from(["The car is {}.", "The car is {} kg.", "The car is ${}.", "{}%"]),
    separators=st.lists(st.sampled_from([",", ".", " ", "\u202f", "'", ", ", ""]), min_size=1, max_size=6),
    damage=st.sampled_from(["none", "none", "script", "digit", "loss"]),
)
def test_a_number_keeps_its_value_whatever_the_model_makes_of_it(
    translator_for, direction, whole, fraction, template, separators, damage
):
    value, (source, target) = Decimal(f"{whole}{fraction}"), direction.split()
    translator = translator_for(direction)
    with_engine(translator, garbling(separators, damage))
    text, _ = checked(
        translator, template.format(format_decimal(value, locale=source, decimal_quantization=False))
    )
    (number,) = re.findall(r"\d(?:.*\d)?", text)
    number = re.sub(r"\d", lambda digit: str(int(digit[0])), number).replace(" ", "\u202f")
    assert parse_decimal(number, locale=target, strict=True) == value


@pytest.mark.parametrize(
    ("direction", "number", "written", "expected"),
    [
        ("en fr", "2,450,118", "2 450,118", "2 450 118"),
        ("en fr", "1,250,000.75", "1 250 000.75", "1 250 000,75"),
        ("en fr", "1,500", "1,500", "1 500"),
        ("en fr", "1,500", "1500", "1500"),
        ("en de", "3.141", "3.141", "3,141"),
        ("en fr", "3.141", "3.141", "3.141"),  # which no French reader takes for thousands
        ("en fr", "3.10", "3.10", "3.10"),
        ("en de", "110.120.130", "110.120.130", "110.120.130"),
        ("en fr", "110.120.130", "110.120.130", "110.120.130"),
        ("en de", "12.5", "12.5", "12,5"),
        ("en de", "only 12.5 dollars", "nur 12.5 Dollar", "nur 12,5 Dollar"),
        ("en fr", "1,500-2,500", "1,500 à 2 500", "1 500 à 2 500"),
        ("en fr", "$1,299.50", "1,299.50 $", "1 299,50 $"),
        ("en fr", "-12.5%", "-12.5 %", "-12,5 %"),
        ("en fr", ".5 kg", ".5 kg", "0,5 kg"),
        ("en fr", "USD1,500", "USD1,500", "USD1 500"),
        ("en de", "1.5 or 15", "1.5 ou 15", "1,5 ou 15"),
        ("en fr", "1,500", "1,700", "1 500"),
        ("en hi", "2,450,118", "2,450,118", "24,50,118"),
        ("en hi", "2,450,118", "२४,५०,११८", "२४,५०,११८"),
        ("hi fr", "24,50,118.5", "24,50,118.5", "2 450 118,5"),
        ("de en", "1.500", "1.500", "1,500"),
        ("de en", "der Stadt 1.500", "la ville 1.500", "la ville 1,500"),
        ("fr en", "1,500", "1,500", "1.500"),
        ("fr en", "1 500,5", "1 500,5", "1,500.5"),
        ("en es", "1,500.5", "1,500.5", "1.500,5"),
        ("en es-MX", "1,500.5", "1.500,5", "1,500.5"),
        ("es-MX en", "1,500", "1.500", "1,500"),
        ("en pt-BR", "1,500.5", "1,500.5", "1.500,5"),
        ("en de-CH", "1500.125", "1500,125", "1500.125"),
        ("", "1,500.5", "1 500,5", "1 500,5"),  # a model that names no languages may be writing French
        ("", "2,450,118", "2 450,118", "2,450,118"),
        ("en de", "2019", "2.019", "2019"),
        ("en de", "30s", "30 Sekunden", "30 Sekunden"),
        ("en de", "3.11.9", "3,11,9", "3.11.9"),
        ("en de", "iOS 17.2", "iOS 17,2", "iOS 17.2"),
        ("en de", "in Europe 2.5 million", "ici 2.5 Millionen", "ici 2,5 Millionen"),
        ("en de", "version 3.141", "Version 3,141", "Version 3.141"),
    ],
)
def test_a_spoilt_number_is_written_from_its_value(translator_for, direction, number, written, expected):
    translator = translator_for(direction)
    with_engine(translator, looking_up({f"The car is {number}.": f"Voici {written}."}))
    assert checked(translator, f"The car is {number}.") == (f"Voici {expected}.", [])


@pytest.mark.parametrize(
    ("number", "written"), [("6.022e23", "6.02 2 e 23"), ("1e-5", "1e 5"), ("30s", "30")]
)
def test_an_exponent_or_a_unit_that_the_model_spoils_comes_back(translator_for, number, written):
    translator = translator_for("en fr")
    table = {f"The car is {number}.": f"Voici {written}.", "The car is X.": "Voici X."}
    with_engine(translator, looking_up(table))
    assert checked(translator, f"The car is {number}.") == (f"Voici {number}.", [])


def test_a_number_that_a_stand_in_carries_is_written_from_its_value(translator_for):
    translator = translator_for("en de")
    with_engine(translator, looking_up({"The car is 23.": "Voici 23."}, otherwise="Voici rien."))
    assert checked(translator, "The car is 1,500.") == ("Voici 1.500.", [])


@pytest.mark.parametrize(
    ("direction", "text", "expected"),
    [
        ("en fr", "1,500", "1 500"),
        ("en de", "| 3.141 | $1,299.50 | <b>2,500 kg</b>", "| 3,141 | $1.299,50 | <b>2.500 kg</b>"),
        ("en fr", "1960s", "1960s"),
        ("en fr", "3rd", "3rd"),
        ("en fr", "1" + ",234" * 30, "1" + ",234" * 30),
        ("hi fr", "२४,५०,११८", "2 450 118"),
    ],
)
def test_a_number_that_stands_alone_keeps_its_value(translator_for, direction, text, expected):
    translator = translator_for(direction)
    engine = with_engine(translator, list)
    assert (checked(translator, text), engine.batches) == ((expected, []), [])


@pytest.mark.parametrize("direction", ["en de", "de en"])
@pytest.mark.parametrize("loses", [False, True])
def test_digits_that_have_no_value_stay_as_they_are(translator_for, direction, loses):
    translator = translator_for(direction)
    with_engine(translator, garbling(".", "loss") if loses else list)
    labels = ["3.11", "3.11.9", "2019", "90210", "12.05.2020", "10.30 am", "17:45", "555 123 456"]
    labels += [
        "+49 30 123 456",
        "192.168.100.200",
        "10.1000/182",
        "A1.500",
        "1,2,3",
        "12:30:45,123",
        "12:30:45.123",
    ]
    texts = [f"The car of {label} runs." for label in labels]
    texts += [
        "See section 3.141 now.",
        "It is 10.30 now.",
        "The version is 2.5 now.",
        "Use rgb(255,255,255).",
        "Use DECIMAL(18,100) or round(2.675, 2) now.",
        "See [101,102] now.",
        "See subsection 205.001(1), or sections 3.141 and 3.142 now.",
        "The supported Python is 3.10 now.",
        "The host is 10.100.200.x now.",
        "Install foo==1.100 now.",
        "Call +1 555.123.456 now.",
    ]
    for text, found in zip(texts, translator.translate(texts), strict=True):
        assert re.findall(r"\d(?:.*\d)?", found) == re.findall(r"\d(?:.*\d)?", text)


@pytest.mark.parametrize(
    ("direction", "text", "answer"),
    [("en hi", "It is 1.5 million.", "Voici 15 लाख."), ("en zh", "It is 1.5 billion.", "Voici 15亿.")],
)
def test_a_number_on_another_scale_is_not_taken_for_a_spoilt_one(translator_for, direction, text, answer):
    translator = translator_for(direction)
    with_engine(translator, looking_up({text: answer}))
    assert checked(translator, text) == (answer, ["number"])


@pytest.mark.parametrize(
    ("direction", "text", "answer"),
    [
        ("en fr", "In the nineteenth century.", "Au 19e siècle."),
        ("en fr", "She is twenty.", "Elle a 20 ans."),
        ("en fr", "A hundred thousand came.", "100 000 sont venus."),
        ("en fr", "Twenty million came.", "20 millions sont venus."),
        ("en fr", "In the eighties.", "Dans les années 80."),
        ("en fr", "Open around the clock.", "Ouvert 24h/24."),
        ("en fr", "The 2 cars are twenty-five.", "Les 2 voitures ont 25 ans."),
        ("de en", "Im neunzehnten Jahrhundert.", "In the 19th century."),
        ("zh en", "在十九世纪。", "In the 19th century."),
    ],
)
def test_digits_for_a_number_in_words_are_right(translator_for, direction, text, answer):
    translator = translator_for(direction)
    engine = with_engine(translator, looking_up({text: answer}))
    assert (checked(translator, text), len(engine.batches)) == ((answer, []), 1)


@pytest.mark.parametrize(
    ("direction", "text", "answer", "is_retried"),
    [
        ("en fr", "The car is here.", "La voiture 9 est ici.", True),
        ("de en", "Ein Auto ist hier.", "A car 9 is here.", True),
        ("en fr", "The threat is severe.", "La menace 9 est grave.", True),
        ("en fr", "She is twenty-five.", "Elle a 20 ans.", False),
        ("en fr", "She is twenty-five.", "Elle a 5 ans.", False),
        ("en fr", "Take two hundred units.", "Prenez 2 doses.", False),
        ("en fr", "Take half a tablet.", "Prenez 50 doses.", False),
        ("en fr", "She is nineteen.", "Elle a 9 ans.", False),
        ("en fr", "At eight in the evening.", "Le soir, à 20 h.", False),
        ("gn es", "Mokõipa ary.", "Son 20 años.", False),  # whose number words are not known
    ],
)
def test_other_digits_are_named_and_ruled_out_only_where_none_could_be_right(
    translator_for, direction, text, answer, is_retried
):
    translator = translator_for(direction)
    engine = with_engine(translator, looking_up({text: answer}))
    assert checked(translator, text) == (answer, ["number"])
    assert ["suppress_tokens" in settings for settings in engine.settings] == [False] + [True] * is_retried


def test_digits_for_a_word_are_not_taken_for_a_lost_number(translator_for):
    translator = translator_for("en fr")
    table = {"1 car of the nineteenth century.": "Une voiture du 19e siècle."}
    table["23 car of the nineteenth century."] = "23 voiture du 19e siècle."
    with_engine(translator, looking_up(table))
    assert checked(translator, "1 car of the nineteenth century.") == ("1 voiture du 19e siècle.", [])


@pytest.mark.parametrize(
    ("direction", "number", "written", "is_right"),
    [
        ("en fr", "14 thousand", "14 000", True),
        ("en de", "14 thousand", "14.000", True),
        ("en fr", "1.5 million", "1 500 000", True),
        ("en fr", "14 million", "14 000", False),
        ("en de", "14 million", "14.000", False),
        ("en fr", "14 thousand", "14 000 mille", False),
    ],
)
def test_a_scale_may_be_written_out_in_digits(translator_for, direction, number, written, is_right):
    translator = translator_for(direction)
    with_engine(translator, rewriting(lambda _: f"Voici {written} voitures."))
    text, kinds = checked(translator, f"The car is {number}.")
    assert set(kinds) == (set() if is_right else {"number"})
    assert written in text or not is_right

"""Checks, retries, warnings and alignments, through engines whose answers are known."""

import re

import pytest
from fake_models import looking_up, rewriting, save_model, with_engine
from hypothesis import given
from hypothesis import strategies as st

from crossdec import CrossDecError, Translator
from crossdec.engines import Hypothesis
from crossdec.translation.alignment import links_by_cooccurrence

LEXICON = {"la": "the", "voiture": "car", "rouge": "red", "est": "is", "ici": "here"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def translator(folder):
    return Translator(folder)


def checked(translator, text):
    (found,) = translator.details([text])
    return found.text, [warning.kind for warning in found.warnings]


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        ("Take 25 mg.", {"Take 25 mg.": "Prenez 52 mg."}, "Prenez 25 mg."),
        ("Take 2 now.", {"Take 2 now.": "Prenez-en trois.", "Take 23 now.": "Prenez-en 23."}, "Prenez-en 2."),
        ("It is -8.", {"It is -8.": "Il fait 8.", "It is X.": "Il fait X."}, "Il fait -8."),
        ("Pay $7.", {"Pay $7.": "Payez 7 €.", "Pay X.": "Payez X."}, "Payez $7."),
        ("Go at 5 pm.", {"Go at 5 pm.": "Va à 5 h.", "Go at X.": "Va à X."}, "Va à 5 pm."),
        ("(c) The car.", {"The car.": "La voiture."}, "(c) La voiture."),
        ("A &quot;dog&quot;.", {'A "dog".': "Un « chien »."}, "Un &quot;chien&quot;."),
    ],
)
def test_what_a_retry_mends_gets_no_warning(translator, text, table, expected):
    with_engine(translator, looking_up(table))
    assert checked(translator, text) == (expected, [])


@pytest.mark.parametrize(
    ("text", "answer", "expected", "kind"),
    [
        ("The car is 47.", "La voiture est.", "La voiture est 47.", "number"),
        ("The car is here.", "La voiture 9 est ici.", "La voiture 9 est ici.", "number"),
        ("A billion cars.", "Un million de voitures.", "Un million de voitures.", "number"),
        ("The car is {a}.", "La voiture est.", "La voiture est {a}.", "placeholder"),
        ("The car is here.", "La voiture %s est ici.", "La voiture est ici.", "placeholder"),
        ("The red car is here.", "The red car is here.", "The red car is here.", "untranslated"),
        ("A dog runs in the park and a cat sleeps.", "Un", "Un", "length"),
        ("The car/red here.", "Voiture rouge.", "Voiture/rouge.", "sign"),
        ("{a}'s car.", "X's voiture.", "{a}'s voiture.", "untranslated"),
        ("The car", "The car.", "The car", "untranslated"),
        ("The car.", "Le c?ur.", "Le c?ur.", "character"),
    ],
)
def test_what_no_retry_mends_is_a_warning(translator, text, answer, expected, kind):
    with_engine(translator, rewriting(lambda _: answer), LEXICON)
    found, kinds = checked(translator, text)
    assert (found, set(kinds)) == (expected, {kind})


def test_a_low_score_is_a_warning(translator):
    engine = with_engine(translator, looking_up({"The car.": "La voiture."}))
    search = engine.search
    engine.search = lambda *a, **named: [[Hypothesis(best.ids, -3.0)] for (best,) in search(*a, **named)]
    assert checked(translator, "The car.") == ("La voiture.", ["confidence"])


@pytest.mark.heavy
@given(
    st.lists(st.integers(0, 9999), min_size=1, max_size=3), st.sampled_from(["", "7", "1 \\g<0>", "\\g<0>0"])
)
def test_no_number_changes_without_a_warning(translator, numbers, damage):
    with_engine(translator, rewriting(lambda text: re.sub(r"\d+", damage, text).replace("car", "voiture")))
    text, kinds = checked(translator, " ".join(f"car {number}," for number in numbers) + " car.")
    found = sorted(map(int, re.findall(r"\d+", text)))
    assert found == sorted(numbers) or ("number" in kinds and set(numbers) <= set(found))


def test_a_sound_sentence_takes_one_search_and_no_attention(translator):
    engine = with_engine(translator, looking_up({"The 2 cars.": "Les 2 voitures."}))
    assert translator.translate(["The 2 cars."]) == ["Les 2 voitures."]
    assert (engine.seen, engine.attended) == (["The 2 cars."], [])


def test_the_branches_of_an_icu_message_are_translated_with_their_number(translator):
    table = {"See X.": "Vois X.", "1 car.": "1 voiture.", "23 cars.": "23 voitures."}
    with_engine(translator, looking_up(table))
    assert checked(translator, "See {n, plural, one {# car} other {# cars}}.") == (
        "Vois {n, plural, one {# voiture} other {# voitures}}.",
        [],
    )
    with pytest.raises(CrossDecError, match="nested more than 8"):
        translator.translate(["{n, select, other {" * 10 + "car" + "}}" * 10])


def test_the_branches_of_a_java_choice_are_translated(translator):
    table = {"See X.": "Vois X.", "no car.": "pas d'auto.", "X cars.": "X voitures."}
    with_engine(translator, looking_up(table))
    assert checked(translator, "See {0,choice,0#no car|1<{0} cars}.") == (
        "Vois {0,choice,0#pas d’auto|1<{0} voitures}.",
        [],
    )


def test_protect_adds_the_users_own_spans(folder):
    translator = Translator(folder, protect=r"Red \w+")
    with_engine(translator, looking_up({"The X is here.": "La X est ici."}))
    assert checked(translator, "The Red Car is here.") == ("La Red Car est ici.", [])
    with pytest.raises(CrossDecError, match="regular expressions"):
        Translator(folder, protect=["("])


def test_the_alignment_counts_characters_of_the_whole_texts(translator):
    with_engine(translator, looking_up({"The red car is here.": "La voiture rouge est ici."}), LEXICON)
    text = " 😀 The <b>red</b> car is here.\nTHE RED CAR IS HERE"
    (found,) = translator.details([text])
    pairs = [(text[a:b], found.text[c:d]) for a, b, c, d in found.alignment]
    words = [(source, target) for source, target in pairs if source.isalpha()]
    expected = [("the", "la"), ("red", "rouge"), ("car", "voiture"), ("is", "est"), ("here", "ici")]
    assert [(source.lower(), target.lower()) for source, target in words] == expected * 2
    assert {("😀", "😀"), ("<b>", "<b>"), ("</b>", "</b>")} <= set(pairs)
    assert translator.details([text], align=False)[0].alignment == []


def test_cooccurrence_finds_the_links_whatever_the_order():
    sources = [[1, 2], [2, 3], [3, 1], [4, 1], [2, 4]]
    targets = [[10 * word for word in reversed(source)] for source in sources]
    assert links_by_cooccurrence(sources, targets) == [(row, 1 - j, j) for row in range(5) for j in (0, 1)]

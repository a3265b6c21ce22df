"""The model reads only prose, and the check sees by itself what a model broke."""

import random
import re
from collections import Counter

import pytest
from fake_models import looking_up, rewriting, save_model, with_engine
from hypothesis import given, settings
from hypothesis import strategies as st

from crossdec import Translator
from crossdec.text.segment import Kind, Segment, Span
from crossdec.translation import retries
from crossdec.translation.checks import check

SIGNS = "#$%&*+/<=>@\\^_`{|}~≠→₂¤\x07"
SENTENCE = "The dog walks in a park, and a cat sleeps."
LEXICON = {"la": "the", "le": "the", "voiture": "car", "rouge": "red", "est": "is", "ici": "here"}


@pytest.fixture(scope="module", params=[True, False], ids=["taught", "untaught"])
def either(request, tmp_path_factory):
    return Translator(save_model(tmp_path_factory.mktemp("model"), taught=request.param))


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    return Translator(save_model(tmp_path_factory.mktemp("model")))


def careless(seed):
    """A model that drops and repeats the tokens that it reads, and invents words, signs and placeholders."""

    def rewrite(text):
        rng = random.Random(f"{seed} {text}")
        tokens = [
            token for token in re.findall(r"§\d+| ?\w+| ?\S", text) for _ in range(rng.choice([0, 1, 1, 2]))
        ]
        for invented in rng.choices([" chien", " %s", " <b>", " {x}", " |", "*", "\\", " #", "§2"], k=2):
            tokens.insert(rng.randint(0, len(tokens)), invented)
        return "voiture " + "".join(tokens)

    return rewriting(rewrite)


def signs_of(text):
    return Counter(character for character in text if character in SIGNS)


def with_runs(runs):
    text = SENTENCE
    for offset, run in sorted(runs.items(), reverse=True):
        text = text[:offset] + run + text[offset:]
    return text


RUNS = st.dictionaries(st.integers(0, len(SENTENCE)), st.text(SIGNS, min_size=1, max_size=6), max_size=4)


@pytest.mark.heavy
@settings(max_examples=60)
@given(RUNS, st.integers(0, 99))
def test_runs_of_signs_come_out_unchanged_and_once_each_whatever_the_model_does(either, runs, seed):
    with_engine(either, careless(seed))
    text = with_runs(runs)
    out = either.details([text], align=False)[0].text
    assert signs_of(out) == signs_of(text)
    assert [run for run in runs.values() if out.count(run) < text.count(run)] == []


@pytest.mark.heavy
@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(["The", " red", " car", ". Go", " %s", " *a", " b*", "</b>", *Kind]), max_size=12
    ),
    st.integers(0, 99),
)
def test_a_segments_own_spans_come_back_as_the_same_objects_in_nested_pairs(either, parts, seed):
    pieces, unclosed = [], []
    for part in [*parts, *[Kind.CLOSE] * len(parts)]:
        if part is Kind.OPEN:
            unclosed.append(str(len(pieces)))
            pieces.append(Span("<o>", part, unclosed[-1]))
        elif part is Kind.CLOSE:
            pieces += [Span("</o>", part, unclosed.pop())] if unclosed else []
        elif part is not Kind.LITERAL:
            pieces.append(Span("<x/>", part) if isinstance(part, Kind) else part)
    source = Segment.of(pieces)
    with_engine(either, careless(seed))
    (found,) = either.details([source])
    assert Counter(found.segment.spans) == Counter(source.spans)
    assert found.segment.partners == source.partners and found.text == str(found.segment)


def test_equal_sentences_are_searched_once(translator):
    engine = with_engine(translator, looking_up({"The X is here.": "La X est ici."}))
    segments = [Segment.of(["The ", Span(name, Kind.WORD), " is here."]) for name in ("<a/>", "<b/>")]
    assert [one.text for one in translator.details(segments)] == ["La <a/> est ici.", "La <b/> est ici."]
    assert engine.seen == ["The X is here."]


@pytest.mark.parametrize(
    ("text", "answer", "kinds"),
    [
        ("The name %qs is long.", "Le nom est long.", ["sign"]),
        ("Water is H₂O.", "L'eau est HO.", ["sign"]),
        ("Set color=blue now.", "Mets la couleur bleue.", ["sign"]),
        ("The record type.", "Le type[modifier le code].", ["sign"]),
        ("Write YYYY-MM-DD.", "Écris YYY-M-DD.", ["name"]),
        ("The city has 2,450,118 people.", "La ville a 2 450,118 habitants.", ["number"]),
        ("The city has 1,500 people.", "La ville a 1,500 habitants.", ["number"]),
        ("It is -8 here.", "Il fait 8 ici.", ["sign"]),
        ("Pay $20 now.", "Paie 20 € ici.", ["number", "number"]),
        ("The car is {a}, at 2,450,118 or 5%.", "La voiture est {a}, à 2 450 118 ou 5 %.", []),
    ],
)
def test_with_protection_off_the_check_reports_what_the_model_broke(
    translator, monkeypatch, text, answer, kinds
):
    for step in ("texts.hide_code", "texts.hide_non_prose", "attempts.hide_literals"):
        monkeypatch.setattr(f"crossdec.translation.{step}", lambda segment, *_: segment)
    monkeypatch.setattr(retries, "RETRIES", [])  # some of them hide what was lost
    monkeypatch.setattr(translator._texts.searcher.vocabulary, "hide_unknown", lambda segment: segment)
    with_engine(translator, rewriting(lambda _: answer))
    (found,) = translator.details([text])
    assert (found.text, [warning.kind for warning in found.warnings]) == (answer, kinds)


@pytest.mark.parametrize(
    ("source", "translation", "kinds"),
    [
        ("Mrs. Grace Holloway", "Madame la Présidente", ["name"]),
        ("Give the CSS class a name.", "Donnez un nom à la classe CSSS.", ["name"]),
        ("Open the PDF file.", "Ouvrez le fichier.", ["name"]),
        ("I said no. Try again tomorrow.", "J'ai dit non.", ["length"]),
        ("I said no.", "J'ai dit non. Essayez encore demain.", ["length"]),
        ("It costs 20.", "Cela coûte 20 $.", ["number"]),
        ("The UN, NATO and the USA fight AIDS.", "L'ONU, l'OTAN et les États-Unis combattent le sida.", []),
        ("It rains. We stay at home.", "Il pleut et nous restons à la maison.", []),
        ("Pay 20 dollars, or 5 percent, by 17:45.", "Payez 20 $, ou 5 %, avant 17.45.", []),
        ("No. 5 has 3 square metres.", "Le n° 5 a 3 m².", []),
        ("Mr. Smith is here.", "Мистер Смит здесь.", []),
    ],
)
def test_the_check_tells_a_loss_or_an_invention_from_a_free_translation(source, translation, kinds):
    assert [fault.kind for fault in check(source, translation, ("en", "fr"))] == kinds


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        (
            "The CSS car.",
            {"The CSS car.": "La voiture CSSS.", "The X car.": "La voiture X."},
            "La voiture CSS.",
        ),
        (
            'The "red" car.',
            {'The "red" car.': "La voiture « red ».", "The red car.": "La voiture rouge."},
            "La voiture « rouge ».",
        ),
        ("Files here.", {"Files here.": "Files ici.", "files here.": "fichiers ici."}, "Fichiers ici."),
        ('See "%s" here.', {'See "X" here.': "Vois « X » ici."}, "Vois « %s » ici."),
    ],
)
def test_a_name_stays_and_a_word_that_was_taken_for_one_is_translated(translator, text, table, expected):
    with_engine(translator, looking_up(table), LEXICON)
    (found,) = translator.details([text])
    assert (found.text, found.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("text", "prompt", "answer", "expected"),
    [
        ("It isn\\'t here.", "It isn't here.", "Ce n'est pas l'eau.", "Ce n’est pas l’eau."),
        ("Die Lehrer*innen.", "Die Lehrerinnen.", "Les profs.", "Les profs."),
        ("See his/her car.", "See his or her car.", "Vois sa voiture.", "Vois sa voiture."),
        (
            "One-two-three-four.",
            "One, two, three, four.",
            "Un, deux, trois, quatre.",
            "Un, deux, trois, quatre.",
        ),
        ("In the late '90s.", "In the late '90s.", "Fin des années 90.", "Fin des années 90."),
        ("In the 19th century.", "In the 19th century.", "Au XIXe siècle.", "Au 19e siècle."),
    ],
)
def test_a_spelling_need_not_come_out_and_takes_no_retry(translator, text, prompt, answer, expected):
    engine = with_engine(translator, looking_up({prompt: answer}))
    (found,) = translator.details([text])
    assert (found.text, found.warnings, engine.seen) == (expected, [], [prompt])


def test_a_retry_rules_out_the_signs_that_were_invented(translator):
    engine = with_engine(translator, looking_up({"The car.": "La voiture[ici]."}))
    translator.translate(["The car."])
    banned = list(
        map(translator._model.tokenizer.convert_ids_to_tokens, engine.settings[-1]["suppress_tokens"])
    )
    assert banned == ["[", "]"]


def test_heads_that_a_config_names_are_read_at_the_step_that_writes(tmp_path):
    translator = Translator(save_model(tmp_path, alignment_heads=[[0, 0]]))
    engine = with_engine(
        translator, looking_up({"The red car is here.": "La voiture rouge est ici."}), LEXICON
    )
    attention = engine.attention
    engine.attention = lambda *given, **named: [
        weights[[*range(1, len(weights)), 0]] for weights in attention(*given, **named)
    ]
    assert translator.translate(["The <b>red</b> car is here."]) == ["La voiture <b>rouge</b> est ici."]


@pytest.mark.parametrize(
    "run", ["%<name>s", "%<n>5.2f", "{a}5", "5{a}", "{a}<b>5 red</b>", "<b>red 5</b>{a}"]
)
def test_spans_that_touched_still_do(either, run):
    with_engine(either, rewriting(lambda text: text.replace("car", "voiture")))
    (found,) = either.details([f"The car {run} runs."])
    assert (found.text, found.warnings) == (f"The voiture {run} runs.", [])


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("The <a href='%s'>red</a> car %d.", ["%s", "%d"]),
        ("The red (%s) car %d.", ["%s", "%d"]),
        ("The %sred%s car %d.", ["%s", "%s", "%d"]),
        ("The red %<a>s car %<n>d.", ["%<n>d", "%<a>s"]),
    ],
)
def test_only_placeholders_that_go_by_position_keep_their_order_wherever_they_stand(translator, text, order):
    table = {"The red car 23.": "La voiture 23 rouge.", "The red X car 23.": "La voiture 23 rouge X."}
    with_engine(translator, looking_up(table), LEXICON)
    assert re.findall(r"%\S*?[sd]", translator.translate([text])[0]) == order


@pytest.mark.parametrize(
    ("run", "doubted"),
    [
        *[(run, [run]) for run in ("red/green/blue", "one:red", "Red;green", "lower:upper:step")],
        ("(red/green/blue)", ["red/green/blue"]),
        *[(run, []) for run in ("`one:red`", "mine:own", "red/green/blue.txt", "/usr/local/bin", "hh:mm")],
        *[
            (run, [])
            for run in ("https://x.org/red/green/blue", "dd/mm/yyyy", "std::vector", "<b>float:left</b>")
        ],
    ],
)
def test_words_that_are_kept_only_for_their_punctuation_get_a_warning(tmp_path, run, doubted):
    translator = Translator(save_model(tmp_path), protect=["mine:own"])
    with_engine(translator, rewriting(lambda text: text.replace("The car", "La voiture")))
    (found,) = translator.details([f"The car {run}."])
    assert found.text == f"La voiture {run}."
    assert [(one.kind, one.message.split("'")[1]) for one in found.warnings] == [
        ("untranslated", words) for words in doubted
    ]

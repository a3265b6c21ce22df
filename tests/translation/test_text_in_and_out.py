"""Layout, spans, numbers and glossaries, through engines whose answers are known."""

import logging
import random
import re
from xml.etree import ElementTree

import pytest
from fake_models import encode, looking_up, rewriting, save_model, with_engine
from hypothesis import given, settings
from hypothesis import strategies as st

from crossdec import Translator

LINKS = [
    "https://example.com/a_(b)?x=1&y=%20z#top",
    "www.example.org/été",
    "docs.example.io/{id}/edit",
    "jo.o'neil+news@mail.example.co.uk",
    "<https://example.net>",
]
FORMATS = ["{name}", "{0}", "{count:>5d}", "{{ user.name }}", "${price}", "%s", "%(who)s", "%1$d", "%.2f"]
EMOJI = [
    "😀",
    "👩🏽‍💻",
    "👨‍👩‍👧‍👦",
    "🇫🇷",
    "❤️",
    "1️⃣",
    "🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f",
]
MARKUP = ['<img src="a.png" alt="b > c"/>', "&amp;", "<code>x = f(y). Z</code>"]
SPANS = LINKS + FORMATS + EMOJI + MARKUP
WORDS = ["dog", "Cat", "runs", "the", "park", "été", "here,", "now.", "world!", "Hello"]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    return Translator(save_model(tmp_path_factory.mktemp("taught"), taught=True))


@pytest.fixture(scope="module")
def untaught(tmp_path_factory):
    return Translator(save_model(tmp_path_factory.mktemp("untaught")))


@pytest.fixture(scope="module", params=["taught", "untaught"])
def either(request):
    return request.getfixturevalue(request.param)


def one(translator, text, **options):
    return translator.translate([text], **options)[0]


def unruly(seed):
    """Writes its own words and line breaks, and drops, doubles, shuffles and invents placeholders."""

    def rewrite(text):
        rng = random.Random(f"{seed} {text}")
        items = [mark for mark in re.findall(r"§\d+| \d+", text) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        items += rng.choices([" chien", " rouge,", " l'eau", "\n", "\u2028", "§3", "§9", " 中文", "."], k=3)
        rng.shuffle(items)
        return "voiture" + "".join(items)

    return rewriting(rewrite)


@st.composite
def marked_up(draw):
    """Well-formed markup with words in it, and the spans and tags that it holds, each once."""
    spans = draw(st.lists(st.sampled_from(SPANS), unique=True, max_size=12))
    items = draw(st.permutations(spans + draw(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12))))
    tags = draw(st.lists(st.sampled_from(["b", "i", "em", "a", "span", "u"]), unique=True))
    for tag in tags:
        start = draw(st.integers(0, len(items) - 1))
        end = draw(st.integers(start + 1, len(items)))
        items[start:end] = [f'<{tag} id="x">{" ".join(items[start:end])}</{tag}>']
    return " ".join(items), spans


def parents(text, spans):
    for span in spans:
        text = text.replace(span, "")
    return {
        child.tag: parent.tag
        for parent in ElementTree.fromstring(f"<r>{text}</r>").iter()
        for child in parent
    }


@pytest.mark.heavy
@settings(max_examples=40)
@given(marked_up(), st.integers(0, 99), st.booleans())
def test_spans_come_out_once_and_tags_nested_whatever_the_model_does(either, marked, seed, split):
    text, spans = marked
    with_engine(either, unruly(seed))
    (found,) = either.details([text], split=split, align=seed % 2 == 0)
    out = found.text
    assert [out.count(span) for span in spans] == [1] * len(spans)
    assert parents(out, spans) == parents(text, spans)
    # The text may be in Title Case by chance, and a lost span may replace the word that it is aligned with.
    assert "voiture" in out.lower() or "placeholder" in [warning.kind for warning in found.warnings]
    assert not any(word in out for word in ("dog", "runs", "park", "Cat"))
    assert len(out.splitlines()) == 1
    for link in set(spans) & set(LINKS[:4]):
        assert re.search(rf"(^|[\s>(]){re.escape(link)}[.,]*($|[\s<])", out)


@pytest.mark.heavy
@given(marked_up())
def test_a_model_that_copies_gives_the_text_back(either, marked):
    text, _ = marked
    with_engine(either, list)
    assert one(either, text).lower() == text.lower()  # it may be in Title Case by chance


AWKWARD = st.lists(
    st.sampled_from([*SPANS, *WORDS, *'\n\r\t  .<>{}%&"«。中\ufffc\x00\x01', "<b>", "</b>", "<p>", "12345"])
    | st.text(max_size=4),
    max_size=25,
).map("".join)


@pytest.mark.heavy
@settings(max_examples=40)
@given(st.lists(AWKWARD, max_size=3), st.integers(0, 99))
def test_any_text_keeps_its_line_breaks_indentation_and_blank_lines(either, texts, seed):
    def skeleton(text):
        return [re.sub(r"\S(.*\S)?", "x", line, flags=re.DOTALL) for line in text.splitlines(keepends=True)]

    with_engine(either, unruly(seed))
    for text, out in zip(texts, either.translate(texts), strict=True):
        assert skeleton(out) == skeleton(text)


@given(
    st.text(st.characters(categories=["Nl", "No", "P", "S", "Z", "Cc"]))
    | st.from_regex(r"[0-9 :/()%$+\-]+", fullmatch=True).filter(lambda text: not re.search(r"\d \d{3}", text))
    | st.sampled_from(["***", "42", *SPANS])
)
def test_text_without_letters_never_reaches_the_model(either, text):
    engine = with_engine(either, unruly(0))
    assert one(either, text) == text
    assert engine.batches == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("So do I. We left.", "[So do I.] [We left.]"),
        ("Dr. Smith paid 3.50 dollars.  He left! Why?", "[Dr. Smith paid 3.50 dollars.]  [He left!] [Why?]"),
        ("M. Dupont is here. Good.", "[M. Dupont is here.] [Good.]"),
        ('"Stop!" she said. "Go on. Run. Now."', '["Stop!" she said.] "[Go on.] [Run.] [Now.]"'),
        ("(It rains. We stay.)", "([It rains.] [We stay.])"),
        ("  - One\r\n\r\n\t2. Two\tThree ", "  - [One]\r\n\r\n\t2. [Two]\t[Three] "),
        ("  --all      show the files", "  --all      [show the files]"),
        ("<p>One<br>Two. <b>Three.</b></p>", "<p>[One]<br>[Two.] <b>[Three.]</b></p>"),
        ("<i>One. Two.</i> 🎉 Three. 😀", "<i>[One.] [Two.]</i> 🎉 [Three.] 😀"),
        ("It is 100% sure, 20%off, if a < b.", "[It is 100% sure, 20%off, if a < b.]"),
        ("If a != b, stop. Go.", "[If a != b, stop.] [Go.]"),
        ("Add 2 oz. of milk. See No. 5 now.", "[Add 2 oz. of milk.] [See No. 5 now.]"),
        ("[%s] One. [Two]", "[%s] [One.] [[Two]]"),
        ("%s: (a dog runs)", "%s: ([a dog runs])"),
        ("A\xa0dog  runs\xa0!", "[A dog runs !]"),
        ("\x1b[1;31mA dog runs.\x1b[0m", "\x1b[1;31m[A dog runs.]\x1b[0m"),
        ("The caf&eacute; isn&#39;t open", "[The café isn't open]"),
    ],
)
def test_what_counts_as_a_sentence(either, text, expected):
    with_engine(either, rewriting("[{}]".format))
    assert one(either, text) == expected


def test_splitting_can_be_turned_off(either):
    with_engine(either, rewriting("[{}]".format))
    assert one(either, " One. Two.\nThree.", split=False) == " [One. Two.]\n[Three.]"


def test_the_space_between_sentences_follows_the_target_script(tmp_path):
    either = Translator(save_model(tmp_path, language_pairs=[]))
    table = {"你好。": "Hello.", "再见！": "Bye!"}
    with_engine(either, looking_up(table | {value: key for key, value in table.items()}))
    assert either.translate(["你好。再见！", "Hello. Bye!"]) == ["Hello. Bye!", "你好。再见！"]


LEXICON = {
    "la": "the",
    "une": "a",
    "voiture": "car",
    "rouge": "red",
    "noire": "black",
    "est": "is",
    "ici": "here",
}
LEXICON |= {"bonjour": "hello", "entrez": "come", "chien": "dog", "un": "a", "court": "runs", "et": "&"}


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        (
            "The <b>red</b> car of {name}.",
            {"The red car of§0.": "La voiture rouge de§0."},
            "La voiture <b>rouge</b> de {name}.",
        ),
        ("{a}'s {b} (%d/%d)", {"§0's§1.": "Le§1 d'§0."}, "Le {b} d’{a} (%d/%d)"),
        ("%s has %d", {"§0 has 23.": "23 sont à§0."}, "%s sont à %d"),  # these take their values in order
        ("Hi {a}, see x.com.", {"Hi§0, see§1.": "你好§0，见§1吧。"}, "你好{a}，见 x.com 吧。"),
        ("I 🧡 R&amp;D", {"I R&D.": "Je R&D."}, "Je 🧡 R&amp;D"),
        ("Hello {a}, come in.", {"Hello§0, come in.": "Bonjour, entrez."}, "Bonjour {a}, entrez."),
        ("See '{a} {b}', {c}px.", {"See§0,§1.": "Voir§0,§1."}, "Voir '{a} {b}', {c}px."),
        ("See %s (%d) now.", {"See§0 now.": "Vite voir§0."}, "Vite voir %s (%d)."),
        ("%d red car is here.", {"1 red car is here.": "1 voiture est ici."}, "%d voiture est ici."),
        ("{n} dogs, {account}.", {"23 dogs,§0.": "23 chiens,§0."}, "{n} chiens, {account}."),
        ("See {a}.", {"See§0.": "Voir§0 et§0 ou§3."}, "Voir {a} et ou."),
    ],
)
def test_a_taught_model_places_the_spans(taught, text, table, expected):
    with_engine(taught, looking_up(table, otherwise="Bonjour, entrez."), LEXICON)
    assert one(taught, text) == expected


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        ("{a} saw {b}.", {"X saw Y.": "Y fut vu par X."}, "{b} fut vu par {a}."),
        ("{a} is X.", {"Y is X.": "Y est X."}, "{a} est X."),
        ("%d are 23.", {"35 are 23.": "35 ont 23 ans."}, "%d ont 23 ans."),
        ("Hi {a}.", {"Hi X.": "Salut toi.", "Hi 23.": "Salut 23."}, "Salut {a}."),
        (
            "Write to a@b.fr.",
            {
                "Write to X.": "Écrivez-moi.",
                "Write to 23.": "Écrivez à 2 ans.",
                "Write to.": "Écrivez donc à.",
            },
            "Écrivez donc à a@b.fr.",
        ),
        (
            "Yes, 😀 it is so.",
            {"Yes, it is so.": "Mais oui bien sûr, voilà."},
            "Mais oui bien sûr, 😀 voilà.",
        ),
    ],
)
def test_spans_find_their_place_with_a_model_that_was_not_taught(untaught, text, table, expected):
    with_engine(untaught, looking_up(table))
    assert one(untaught, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The <b>red</b> car is here.", "La voiture <b>rouge</b> est ici."),
        ("<i>The red</i> car is here.", "<i>La voiture rouge</i> est ici."),
        ("The <a>red <b>car</b></a> is <i>here</i>.", "La <a><b>voiture</b> rouge</a> est <i>ici</i>."),
        ("The <b>red</b> <i>car</i> is here.", "La <i>voiture</i> <b>rouge</b> est ici."),
        ("The <b>r</b>ed car is here.", "La voiture <b>rouge</b> est ici."),
        ("The **red** car is [here](a.md).", "La voiture **rouge** est [ici](a.md)."),
        ("The _red_ car <1>is here</1>.", "La voiture _rouge_ <1>est ici</1>."),
        ("The red car<2/> is here.", "La voiture rouge<2/> est ici."),
    ],
)
def test_tags_follow_their_words(either, text, expected):
    with_engine(either, looking_up({"The red car is here.": "La voiture rouge est ici."}), LEXICON)
    assert one(either, text) == expected


def test_an_entity_takes_the_place_of_the_word_that_the_model_made_of_it(either):
    with_engine(either, looking_up({"A dog & a car.": "Un chien et une voiture."}), LEXICON)
    assert one(either, "A dog &amp; a car.") == "Un chien &amp; une voiture."


def test_a_link_in_chinese_gets_spaces(tmp_path):
    translator = Translator(save_model(tmp_path, taught=True, language_pairs=[["zh", "en"]]))
    with_engine(translator, looking_up({"请访问§0了解。": "Visit§0to learn."}))
    assert one(translator, "请访问https://x.com了解。") == "Visit https://x.com to learn."


@pytest.mark.parametrize("number", ["$129950", "+33 6 12 34 56 78", "FR7630006000", "(555) 010-9999", "2024"])
def test_a_long_number_keeps_its_digits(either, number):
    with_engine(
        either, rewriting(lambda text: re.sub(r"(?<![§\d])\d\d+", "7", text).replace("It is", "Voici"))
    )
    assert one(either, f"It is {number}.") == f"Voici {number}."


def test_a_number_may_take_the_target_languages_form(either):
    table = {"Pay 1,299.50 in 1990-1995.": "Payez 1 299,50 de 1990 à 1995.", "At 17:45.": "À 17 h 45."}
    with_engine(either, looking_up(table))
    assert either.translate(table) == list(table.values())


@pytest.mark.parametrize("is_taught", [True, False])
def test_glossary_terms_come_out_as_given(tmp_path, is_taught):
    model = save_model(tmp_path / "model", taught=is_taught)
    terms = tmp_path / "terms.csv"
    terms.write_text("fr;en\ntoutou;dog\nHot-Dog;hot dog\nApple Inc.;Apple\nC#;C#\n", encoding="utf-8")
    translator = Translator(model, glossary=terms)
    with_engine(translator, rewriting(lambda text: text.replace("and", "et")))
    assert translator.translate(
        ["A Dog and a hot dog, dogs and C#", "Apple and apple", "dog", "x.com/dog"]
    ) == [
        "A toutou et a Hot-Dog, dogs et C#",
        "Apple Inc. et apple",
        "toutou",
        "x.com/dog",
    ]


def test_a_term_replaces_the_models_own_word_when_its_stand_in_is_lost(tmp_path):
    translator = Translator(save_model(tmp_path), glossary={"dog": "toutou"})
    with_engine(
        translator, looking_up({"A dog runs.": "Un chien court."}, otherwise="Un homme court."), LEXICON
    )
    assert one(translator, "A dog runs.") == "Un toutou court."


def test_capitals_go_in_as_an_ordinary_sentence(either):
    with_engine(either, looking_up({"The red car is here.": "La voiture rouge est ici."}))
    assert one(either, "THE RED CAR IS HERE.") == "LA VOITURE ROUGE EST ICI."


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        ("Monday", {"Monday.": "lundi."}, "Lundi"),
        ("the dog.", {"the dog.": "Le chien."}, "le chien."),
        ("Hello,", {"Hello,": "Bonjour !"}, "Bonjour,"),
        ("The car: {a}", {"The car:": "La voiture ?"}, "La voiture: {a}"),
        ("<b>See the</b> dog.", {"See the dog.": "Vois l'animal."}, "<b>Vois</b> l'animal."),
        ("<b>The</b> dog.", {"The dog.": "L'animal."}, "<b>L'</b>animal."),
    ],
)
def test_the_translation_starts_and_ends_as_its_source(either, text, table, expected):
    with_engine(either, looking_up(table), {"l": "the", "animal": "dog"})
    assert one(either, text) == expected


def test_a_loop_is_removed_and_named(either, caplog):
    with_engine(either, lambda ids: encode("La" + " voiture rouge" * 500))
    with caplog.at_level(logging.WARNING):
        assert one(either, "The car.") == "La voiture rouge"
    assert "'The car.' ran into a loop" in caplog.text


def test_each_sentence_bounds_its_own_translation(either, caplog):
    endless = encode(" ".join(a + b for a in "abcdefghijklmnopqrst" for b in "aeiou"))
    with_engine(either, lambda ids: endless)
    texts = ["Hello", "A dog runs in the park, and a cat sleeps."]
    short, long = either.translate(texts)
    assert short == one(either, texts[0]) and len(short) < len(long) < 3 * len(texts[1])
    assert "'Hello' reached its length limit" in caplog.text


def test_a_sentence_that_the_model_swallows_is_kept_and_named(either, caplog):
    with_engine(either, lambda ids: encode("\n"))
    assert one(either, "Hello {name}.") == "Hello {name}."
    assert "no translation of 'Hello {name}.'" in caplog.text


@pytest.mark.parametrize(
    "text",
    ["dog runs, " * 400 + "now", "z" * 3000, "中文" * 700, " ".join(f"dog {{a{n}}}" for n in range(300))],
)
@pytest.mark.parametrize("split", [True, False])
@pytest.mark.heavy
def test_input_longer_than_the_positions_is_split_and_never_cut(either, text, split):
    with_engine(either, list)
    assert one(either, text, split=split) == text


@pytest.mark.heavy
def test_ntrex_gives_a_line_for_each_line(untaught, data_dir):
    lines = (data_dir / "ntrex" / "news.en").read_text(encoding="utf-8").splitlines()
    with_engine(untaught, list)
    out = untaught.translate(lines, beams=1)
    assert len(out) == 1997
    ours, theirs = ([re.sub(r"\W", "", line) for line in side] for side in (out, lines))
    changed = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    assert len(changed) < 5 and all(a.lower() == b.lower() for a, b in changed)  # Title Case by another rule


def test_text2text_sends_each_text_whole_and_bounds_nothing_by_the_source(tmp_path, caplog):
    model = save_model(tmp_path, task="text2text", language_pairs=[])
    translator = Translator(model)
    caplog.clear()  # of the conversion
    engine = with_engine(translator, lambda ids: encode("forty-two\n" * 12))
    texts = ["42", "One. Two {name} 12345.\nTHREE FOUR"]
    assert translator.translate([*texts, ""]) == [" ".join(["forty-two"] * 12)] * 2 + [""]
    assert engine.seen == sorted(texts) and not caplog.text

    with_engine(translator, list)
    assert one(translator, "1 2 3 " * 200 + "4") == "1 2 3 " * 200 + "4"
    assert "goes through in parts" in caplog.text
    with pytest.raises(ValueError, match="no languages"):
        Translator(model, target_lang="fr")
    with pytest.raises(ValueError, match="no glossary"):
        Translator(model, glossary={"a": "b"})

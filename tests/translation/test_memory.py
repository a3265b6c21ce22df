"""The translation memory: stored translations, decoding with examples, the glossary and the risk."""

import pickle
import re
import sqlite3
import unicodedata
from contextlib import closing

import pytest
from fake_models import SENTENCES, decode, looking_up, save_model, with_engine
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import corpus_bleu, sentence_chrf

from crossdec import Translator
from crossdec.errors import InputError
from crossdec.text.form import Typography
from crossdec.text.segment import Kind, Segment, Span
from crossdec.translation.memory import Examples, Pair, Prepared, words_of
from crossdec.translation.results import Match

# Model-written.
PAIRS = {
    "Save": "Enregistrer",
    "Delete the layer": "Supprimer le calque",
    "Rename the layer": "Renommer le calque",
    "Hide the layer": "Masquer le calque",
    "Show the brush": "Afficher la brosse",
    "Layer name:": "Nom du calque\xa0:",
    "Could not open the backup file '%s'.": "Impossible d’ouvrir le fichier de sauvegarde «\xa0%s\xa0».",
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "crossdec" / "memory"


@pytest.fixture(scope="module")
def starter():
    return Translator("starter")


@pytest.fixture(scope="module")
def helped(starter):
    return starter.with_memory(PAIRS, PAIRS.values())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), taught=True)


def one(translator, text):
    return translator.details([text])[0]


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1), st.text("ab é{}%<\ufffc", min_size=1))
def test_an_identical_source_gets_its_stored_translation(starter, source, target):
    found = one(starter.with_memory([f"x{source}"], [f"y{target}"]), f"x{source}")
    assert (found.text, found.origin, found.match.similarity) == (f"y{target}", "memory", 1)


@pytest.mark.parametrize(
    ("source", "target", "text", "expected"),
    [
        ("Layer 1", "Calque 1", "Layer 2", "Calque 2"),
        ("Page 1 of 3", "Page 1 sur 3", "Page 2 of 12", "Page 2 sur 12"),
        ("Swap 1 and 2", "Échanger 1 et 2", "Swap 2 and 1", "Échanger 2 et 1"),
        ("Zoom to 50%", "Zoom à 50\xa0%", "Zoom to 12.5%", "Zoom à 12,5\xa0%"),
        ("Zoom 1.5", "Zoom 1,5", "Zoom 2.25", "Zoom 2,25"),
        ("Keep 30 files", "Garder 30 fichiers", "Keep 1,500 files", "Garder 1\u202f500 fichiers"),
        ("Hello {name}!", "Bonjour {name} !", "Hello {user}!", "Bonjour {user} !"),
        ("Open '%s'", "Ouvrir « %s »", "Open '%(file)s'", "Ouvrir « %(file)s »"),
        ("{a} likes {b}", "{b} plaît à {a}", "{b} likes {a}", "{a} plaît à {b}"),
        ("Save", "Enregistrer", "&Save", "Enregi&strer"),
        ("_Save", "Enregis_trer", "Save", "Enregistrer"),
        ("_Save", "Enregis_trer", "&Save…", "Enregis&trer…"),
        ("Save as...", "Enregistrer sous...", "Save as", "Enregistrer sous"),
        ("It is saved", "C'est enregistré", "  It is saved.\n", "  C'est enregistré.\n"),
        ("Café", "Bistrot", unicodedata.normalize("NFD", "Café"), "Bistrot"),
        ("Line one\nLine two", "Ligne un\nLigne deux", "Line one Line two", "Ligne un Ligne deux"),
        ("Two lines", "Deux\nlignes", "Two lines", "Deux lignes"),  # one line in gives one line out
    ],
)
def test_a_stored_translation_is_put_right(starter, source, target, text, expected):
    found = one(starter.with_memory([source], [target]), text)
    assert (found.text, found.origin, found.match.source) == (expected, "memory", source)


def test_a_new_ending_is_written_as_the_memory_writes_it(helped):
    assert one(helped, "Delete the layer:").text == "Supprimer le calque\xa0:"


@pytest.mark.parametrize(
    ("languages", "source", "target", "text"),
    [
        ("en fr", "Keep 2 files", "Garder deux fichiers", "Keep 3 files"),
        ("en fr", "Keep 2 files", "Garder 2 fichiers", "Keep 0 files"),
        ("en ru", "Keep 2 files", "Хранить 2 файла", "Keep 5 files"),
        ("en fr", "The 1st file", "Le 1er fichier", "The 21st file"),
        ("en fr", "Selected 2", "2 sélectionnés", "Selected 1"),
        ("en fr", "Move 2 items to box 2", "Dans la boîte 2, mettre 2 objets", "Move 5 items to box 3"),
        ("en fr", "It starts at 9:00 AM", "Il commence à 9:00", "It starts at 12:00 AM"),
        ("en fr", "Sun.", "dim.", "Sun"),
        ("en fr", "Average", "Moy.", "Average:"),
        ("en fr", "You want to quit?", "Voulez-vous quitter ?", "You want to quit."),
        ("en fr", "Hello %s", "Bonjour", "Hello %s!"),
        ("en fr", "Remove {name}", "Retirer {name}", "Remove {n, plural, one {# dog} other {# dogs}}"),
        ("en fr", "It costs $5", "Il coûte 5 $", "It costs €5"),
        ("en fr", "{a} likes {b}", "{b} plaît à {a}", "%s likes %s"),
        ("en fr", "Hello {a}", "Bonjour {a}, cher {a}", "Hello {b}"),
        ("en es", "Save the file", "Guardar el archivo", "Save the file?"),
        ("en zh", "File name", "文件名", "File name:"),
        ("en fr", "Save the file", "Enregistrer le fichier", "Save the files"),
    ],
)
def test_what_replacing_would_get_wrong_goes_to_the_model(tmp_path, languages, source, target, text):
    translator = Translator(save_model(tmp_path, language_pairs=[languages.split()]))
    found = one(translator.with_memory([source], [target]), text)
    assert found.origin == "model"
    assert "plural" in text or found.match.source == source  # a branch alone is like nothing in the memory


def test_a_stored_translation_with_other_placeholders_is_warned_of(starter):
    sources = ["Hello {{name}}", "Found %d files", "%s has %d"]
    found = starter.with_memory(sources, ["Bonjour {{nom}}", "Fichiers trouvés", "%2$d pour %1$s"]).details(
        sources
    )
    assert [[warning.kind for warning in each.warnings] for each in found] == [["placeholder"]] * 2 + [[]]
    assert found[0].risk > found[2].risk


def test_only_an_identical_source_outranks_the_glossary(folder):
    translator = Translator(folder, glossary={"car": "auto", "dog": "chien"})
    translator.remember(["The car", "The dog"], ["La voiture", "Le chien"])
    found = translator.details(["The car", "The car!", "The dog!"])
    assert [each.origin for each in found] == ["memory", "model", "memory"]
    assert "auto" in found[1].text.lower()


def test_context_counts_then_the_latest_round_then_the_most_frequent_then_the_first(starter):
    def choice(translator, context=""):
        return one(translator, Segment("Open", context=context))

    first = starter.with_memory(["Open"] * 2, ["Ouvrir", "Ouvre"])
    most = starter.with_memory(["Open"] * 3, ["Ouvrir", "Ouvre", "Ouvre"])
    latest = most.with_memory(["Open"], ["Ouvrez"])
    named = starter.with_memory([Segment("Open", context="status")], ["Ouvert"]).with_memory(
        ["Open"], ["Ouvrir"]
    )
    found = [choice(first), choice(most), choice(latest), choice(named, "status"), choice(named, "menu")]
    assert [each.text for each in found] == ["Ouvrir", "Ouvre", "Ouvrez", "Ouvert", "Ouvrir"]
    assert found[0].risk == found[1].risk > found[2].risk == found[3].risk  # a correction is no dispute


def test_a_stored_translation_has_the_new_sources_own_markup(starter):
    def bold(opening, words, *rest):
        return Segment.of([Span(opening, Kind.OPEN, "g"), words, Span("</g>", Kind.CLOSE, "g"), *rest])

    translator = starter.with_memory(
        [bold('<g id="1">', "Stop", " it")], [bold("<g id='1'>", "Arrêtez", "-le")]
    )
    for text in bold('<g id="1">', "Stop", " it"), bold('<g id="7">', "Stop", " it"):
        assert list(one(translator, text).segment) == [text.spans[0], "Arrêtez", text.spans[1], "-le"]
    without_tags = starter.with_memory([text], ["Arrêtez-le"])
    assert (found := one(without_tags, text)).origin == "model"
    assert found.segment.spans == text.spans


def test_pairs_are_prepared_as_a_source_is(folder):
    recall = Translator(folder)._texts.recall

    def prepared(source, target):
        found = recall._prepare(Pair(Segment(source), target, 0, True))
        return [(decode(one.ids.source[:-1]).strip(), decode(one.ids.labels[:-1]).strip()) for one in found]

    assert prepared("_Hello {a}, see {b}", "_Voir {b}, {a}") == [("Hello§0, see§1.", "Voir§1,§0.")]
    assert prepared("<b>The</b> car. A dog!", "<b>L’auto</b>. Un chien\xa0!") == [
        ("The car.", "L'auto."),
        ("A dog!", "Un chien !"),
    ]
    assert prepared("Hello {a}", "Bonjour") == []


def test_decoding_follows_the_memorys_terms_and_typography(starter, helped):
    texts = ["Show the Layer", "Hide the layer name:", "Could not open the layer '%s'."]
    assert "calque" not in "".join(starter.translate(texts))
    found = helped.details(texts)
    assert found[0].text == "Afficher le calque"
    assert found[1].text.endswith(" calque\xa0:")
    assert found[2].text == "Impossible d’ouvrir le calque «\xa0%s\xa0»."
    assert {each.origin for each in found} == {"model"}
    assert [each.match.source for each in found[1:]] == ["Hide the layer", list(PAIRS)[-1]]
    assert [each.text for each in found] == [one(helped, text).text for text in texts]
    assert [best.text for best, *_ in helped.n_best(texts, 3)] == [each.text for each in found]
    assert one(helped, "%s: Show the brush").text == "%s\xa0: Afficher la brosse"


@pytest.mark.parametrize("source", list(PAIRS)[:5])
def test_a_negation_is_neither_lost_nor_borrowed(starter, helped, source):
    target, negative = PAIRS[source], re.compile(r"(?i)\b(?:ne|n|pas|jamais)\b")
    for opening in "Do not", "Never", "Don't":
        text = f"{opening} {source.lower()}"
        for translator in helped, starter.with_memory([source], [target]):
            assert negative.search(one(translator, text).text)
    opposite = starter.with_memory([f"Do not {source.lower()}"], [f"Ne pas {target.lower()}"])
    assert not negative.search(one(opposite, source).text)


def test_text_that_is_unlike_the_memory_is_translated_as_without_one(starter, helped):
    texts = ["She has never been to Paris.", "The Weather Is Nice Today", "12", ""]
    assert helped.details(texts) == starter.details(texts)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options",
    [
        {"engine": "ctranslate2", "int8": True},
        {"shortlist": True},
        {"model": ["starter"] * 2},
        {"dtype": "bfloat16"},
    ],
    ids=str,
)
def test_every_engine_setting_decodes_with_a_memory(tmp_path, options):
    corpus = tmp_path / "memory.tsv"
    corpus.write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS.items()), encoding="utf-8")
    translator = Translator(memory=corpus, **options)
    assert translator.translate(["Show the layer", "Save"]) == ["Afficher le calque", "Enregistrer"]
    assert pickle.loads(pickle.dumps(translator)).translate(["Show the layer"], beams=1) == [
        "Afficher le calque"
    ]


def test_a_text2text_model_has_a_memory_too(tmp_path):
    translator = Translator(save_model(tmp_path, task="text2text", language_pairs=[]))
    translator.remember(SENTENCES[:1], SENTENCES[1:2])
    stored, near = translator.details([SENTENCES[0], SENTENCES[0].replace(".", "!")])
    assert (stored.text, stored.origin) == (SENTENCES[1], "memory")
    assert (near.origin, near.match.source) == ("model", SENTENCES[0])


def test_remember_changes_one_translator_and_refuses_what_is_no_pairs(tmp_path):
    translator = Translator(save_model(tmp_path, language_pairs=[["en", "fr"], ["fr", "en"]]))
    other = translator.with_memory(["car"], ["auto"])
    translator.remember(["dog"], ["chien"])
    origins = [[found.origin for found in each.details(["dog", "car"])] for each in (translator, other)]
    assert origins == [["memory", "model"], ["model", "memory"]]
    with pytest.raises(InputError, match="2 sources and 1 targets"):
        translator.remember(["a", "b"], ["c"])
    with pytest.raises(InputError, match="A memory is for one direction"):
        translator.for_languages("fr", "en")


def test_only_pairs_that_may_be_kept_reach_the_private_cache(folder, cache):
    def count_cached(**options):
        Translator(folder).with_memory(SENTENCES[:1], SENTENCES[1:2], **options).translate(["The red car."])
        with closing(sqlite3.connect(cache / "keys-1.sqlite")) as database:
            return database.execute("SELECT count(*) FROM keys").fetchone()[0]

    assert (count_cached(cache=False), count_cached()) == (0, 1)
    assert cache.stat().st_mode & 0o077 == 0


def test_typography_is_that_of_most_targets():
    targets = ["L’an\xa0: „a“", "L’eau\xa0: „b“…", "L'air: ok"]
    typography = Typography((target, target) for target in targets)
    assert typography.apply("""J'ai : "x" et 'y'... à 12:30 ?""") == "J’ai\xa0: „x“ et „y“… à 12:30 ?"
    assert Typography([]).apply("""J'ai : "x"...""") == """J'ai : "x"..."""


def test_unspaced_scripts_have_a_word_for_each_character():
    assert words_of("保存 File-2.") == ("保", "存", "file", "2")


def test_the_model_writes_a_glossarys_term_itself_or_copies_it_and_only_then_is_it_pasted(folder):
    translator = Translator(folder, glossary={"car": "auto"})
    for answers, expected in [
        ({"The car is here.": "L'Auto est ici."}, "L'auto est ici."),
        ({"The auto is here.": "Cette auto est ici."}, "Cette auto est ici."),
        ({"The§0 is here.": "Le§0 est ici."}, "Le auto est ici."),
    ]:
        with_engine(
            translator,
            looking_up({**answers, **{f" {k}": v for k, v in answers.items()}}, "L'autobus est ici."),
        )
        found = one(translator, "The car is here.")
        assert (found.text, found.warnings) == (expected, [])


def test_a_term_spoils_neither_the_article_nor_the_capital():
    translator = Translator(
        "starter", glossary={"workspace": "espace de travail", "save": "enregistrer", "npm": "npm"}
    )
    found = translator.translate(["The workspace is old.", "Save", "save", "Workspace is ready.", "npm"])
    assert found[:3] == ["L'espace de travail est vieux.", "Enregistrer", "enregistrer"]
    assert found[3][0].isupper()
    assert found[4] == "npm"


@pytest.mark.heavy
def test_a_real_memory_doubles_the_score_and_the_risk_finds_the_bad_results(data_dir):
    sources, references = (
        (data_dir / f"gimp-en-fr/valid.{side}").read_text().splitlines() for side in ("en", "fr")
    )
    found = Translator("starter", memory=data_dir / "gimp-en-fr/train").details(sources, align=False)
    assert corpus_bleu([each.text for each in found], [references]).score > 50  # 17 without the memory
    ranked = sorted(zip(found, references, strict=True), key=lambda both: -both[0].risk)
    is_bad = [sentence_chrf(each.text, [reference]).score < 40 for each, reference in ranked]
    assert sum(is_bad[:100]) > 0.7 * sum(is_bad)
    assert sum(each.risk for each in found) == pytest.approx(sum(is_bad), rel=0.3)


@pytest.mark.heavy
def test_a_real_memory_changes_no_sentences_polarity(data_dir):
    texts = {
        "You are not trying to create an image with a size of %s.": True,
        'Reassigning the shortcut will not cause it to be removed from "%s".': True,
        "The rate at which data is not read from the swap": True,
        "Don't delete Brush": True,
        "The active layer does have an alpha channel.": False,
    }
    found = Translator("starter", memory=data_dir / "gimp-en-fr/train").translate(texts)
    assert ["pas" in text.split() for text in found] == list(texts.values())


def test_an_answer_that_is_borrowed_and_has_lost_its_negation_has_one_fault():
    source, target = "Show the grid", "Afficher la grille"
    example = Prepared(None, words_of(source), words_of(target))
    examples = Examples((example,), Typography([]), Match(source, target, 0.8))
    faults = examples.faults(words_of("Do not show the grid"), words_of(target), ("en", "fr"))
    assert [(fault.kind, fault.detail) for fault in faults] == [("memory", "show the grid")]

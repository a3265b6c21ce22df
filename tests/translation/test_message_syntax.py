"""A translation that a program reads as an ICU or a Java message shows the same values as its source."""

import pytest
from fake_models import looking_up, save_model, with_engine

from crossdec import Translator

ANSWERS = {
    "The user X.": "L'usager X.",
    "Photos of X.": "L'album d'X.",
    "Use X now.": "Mets X.",
    "One file.": "Un fichier.",
    "No file.": "Aucun fichier.",
    "1 file.": "1 fichier.",
    "23 files.": "23 fichiers.",
}


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    pairs = [["en", "fr"], ["en", "de"], ["en", "ru"]]
    translator = Translator(save_model(tmp_path_factory.mktemp("model"), language_pairs=pairs))
    with_engine(translator, looking_up(ANSWERS))
    return translator


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("The user {0}.", "L’usager {0}."),
        ("Photos of {name}.", "L'album d’{name}."),
        ("Photos of %s.", "L'album d'%s."),
        ("Use '{' now.", "Mets '{'."),
        ("Use '}' now.", "Mets '}'."),
    ],
)
def test_an_apostrophe_opens_no_quotation(source, expected, translator):
    assert translator.translate([source]) == [expected]


@pytest.mark.parametrize(
    ("language", "branches", "expected"),
    [
        ("fr", "one {One file}", "=1 {Un fichier}"),
        ("fr", "one {# file}", "one {# fichier}"),
        ("fr", "=0 {No file} one {One file}", "=0 {Aucun fichier} one {Un fichier}"),
        ("ru", "=0 {No file} one {One file}", "=0 {Aucun fichier} =1 {Un fichier}"),
        ("de", "one {One file}", "one {Un fichier}"),
    ],
)
def test_a_branch_without_the_count_serves_for_one_count_only(language, branches, expected, translator):
    message = "{{phones, plural, {} other {{# {}}}}}"
    found = translator.for_languages("en", language).translate([message.format(branches, "files")])
    assert found == [message.format(expected, "fichiers")]


def test_a_file_gets_the_region_that_the_user_named(translator, tmp_path):
    (page := tmp_path / "en.html").write_text('<html lang="en">')
    translator.for_languages("en", "fr_ca").translate_file(page, tmp_path / "fr.html")
    assert (tmp_path / "fr.html").read_text() == '<html lang="fr-CA">'

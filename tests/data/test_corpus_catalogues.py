"""Two keyed catalogues are a corpus."""

import json

import pytest
from corpus_files import PAIRS, read, records, save, write

from crossdec.data.corpus import corpus_files

CATALOGUES = {
    "en": {
        "home": {"title": "Hello", "new": "New", "help": "https://example.org"},
        "languages": {"en": "English", "fr": "French"},
        "steps": ["One", "Two"],
        "tips": ["Dropped", "Kept"],
        "size": 3,
    },
    "fr": {
        "steps": ["Un", "Deux"],
        "tips": ["Gardé"],
        "languages": {"fr": "Français", "en": "Anglais"},
        "home": {"old": "Vieux", "title": "Salut", "new": "", "help": "https://example.org/fr"},
    },
    "de": {"home": {"title": "Hallo"}},
}
EXPECTED = [
    ("Hello", "Salut"),
    ("English", "Anglais"),
    ("French", "Français"),
    ("One", "Un"),
    ("Two", "Deux"),
]


def lay_out(folder, pattern, codes=CATALOGUES):
    paths = [folder / pattern.format(code) for code in codes]
    for code, path in zip(codes, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        save(path, json.dumps(CATALOGUES[code], indent=2))
    return paths


@pytest.mark.parametrize("pattern", ["{}.json", "messages.{}.json", "app_{}.arb", "{}/nav.json"])
def test_catalogues_are_named_by_one_file_by_both_or_by_their_folder(pattern, tmp_path, caplog):
    caplog.set_level("INFO", logger="crossdec")
    paths = lay_out(tmp_path, pattern)
    for location in (paths[0], paths[1], paths[:2], paths[1::-1], tmp_path):
        assert read(location) == EXPECTED
    assert "skipped: 1 untranslated, 2 in lists of different lengths, 1 obsolete" in caplog.text
    assert read(tmp_path, "de", "fr") == [("Hallo", "Salut")]
    assert corpus_files(str(paths[0])) == sorted(paths)


def test_catalogues_are_named_by_their_prefix(tmp_path):
    lay_out(tmp_path, "messages.{}.json")
    assert read(tmp_path / "messages") == EXPECTED


def test_without_languages_the_first_of_two_is_the_source(tmp_path):
    paths = lay_out(tmp_path, "{}.json", ["en", "fr"])
    assert read(paths, None, None) == EXPECTED
    assert read(paths[::-1], None, None)[0] == ("Un", "One")


def test_other_languages_are_refused_with_those_there_are(tmp_path):
    lay_out(tmp_path, "{}.json")
    with pytest.raises(ValueError, match=r"'de', 'en', 'fr'.*`source_lang"):
        read(tmp_path, "en", "es")


def test_a_language_as_the_outermost_key_is_not_part_of_the_keys(tmp_path):
    for code, text in (("en", "Yes"), ("fr", "Oui")):
        save(tmp_path / f"{code}.json", json.dumps({code: {"yes": text}}))
    assert read(tmp_path) == [("Yes", "Oui")]


@pytest.mark.parametrize("shape", [records, lambda pairs: {"data": records(pairs)}])
def test_files_of_pairs_stay_corpora_whatever_their_names(shape, tmp_path):
    paths = [save(tmp_path / f"{code}.json", json.dumps(shape(PAIRS))) for code in ("fr", "de")]
    assert read(paths) == PAIRS * 2


def test_the_files_of_other_corpora(tmp_path):
    prefix, table = write(tmp_path, "aligned", PAIRS), write(tmp_path, "plain.tsv", PAIRS)
    assert corpus_files(str(prefix)) == [tmp_path / "aligned.en", tmp_path / "aligned.fr"]
    assert corpus_files(str(table)) == [table]
    assert corpus_files("hf:owner/name") == corpus_files(str(tmp_path / "missing")) == []

import csv
import datetime
import json
from zipfile import ZipFile

import pytest
import xlsxwriter
from corpus_files import PAIRS, json_lines, plain_tsv, read, save, table, workbook

from crossdec import load_corpus

HEADERS = [
    ("EN", "FR"),
    ("en-US", "fr-CA"),
    ("en_XX", "fr_XX"),
    ("English", "French"),
    ("Anglais", "Français"),
    (" English (US) ", "French (Canada)"),
    ("text_en", "text_fr"),
    ("Source (en)", "Target (fr)"),
    ("source", "target"),
    ("SOURCETEXT", "TARGETTEXT"),
    ("English", "Translation"),
    ("English words/sentences", "French words/sentences"),
    ("Text in English", "Version française FR"),
    ("EnglishCaption", "FrenchCaption"),
    ("title_eng", "title_fra"),
]
LAYOUTS = {
    "no header": PAIRS,
    "title": [("Phrases, 2024",), ("", ""), ("en", "fr"), *PAIRS],
    "two-cell title": [("Exported by", "Ann"), ("en", "fr"), *PAIRS],
    "titles set apart": [
        ("Project", "Shop"),
        ("Author", "Ann"),
        ("State", "Draft"),
        (),
        ("French", "English"),
        *[(fr, en) for en, fr in PAIRS],
    ],
    "a title in two cells": [("Shop glossary", "March 2024"), ("English", "French"), *PAIRS],
    "labelled titles": [("Project:", "Shop"), ("Date", "2024-02-01"), ("English", "French"), *PAIRS],
    "narrow titles": [("Project", "Shop"), ("Author", "Ann"), ("English", "French", "Notes"), *PAIRS],
    "title and no header": [("Phrases", ""), ("", ""), *PAIRS],
    "empty rows": [(), ("en", "fr"), ("", ""), *PAIRS[:2], (), *PAIRS[2:]],
    "target first": [("fr", "en"), *[(fr, en) for en, fr in PAIRS]],
    "extra columns": [
        ("id", "source", "en", "de", "French notes", "fr"),
        *[("1", "web", en, "Nein", "", fr) for en, fr in PAIRS],
    ],
    "numbered rows": [(str(i), en, f"fr_{i}", fr) for i, (en, fr) in enumerate(PAIRS)],
    "credits": [(en, fr, f"CC-BY 2.0 #{i}") for i, (en, fr) in enumerate(PAIRS)],
    "empty columns": [("", en, fr, "") for en, fr in PAIRS],
    "padded cells": [(f" {en} ", f" {fr} ") for en, fr in PAIRS],
}


@pytest.mark.parametrize("header", HEADERS)
def test_headers(header, tmp_path):
    rows = [header[::-1], *[(fr, en) for en, fr in PAIRS]]
    assert read(save(tmp_path / "a.csv", table(rows))) == PAIRS


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "xlsx"])
def test_layouts(layout, delimiter, tmp_path):
    if delimiter == "xlsx":
        path = workbook(tmp_path / "a.xlsx", pairs=LAYOUTS[layout])
    else:
        path = save(tmp_path / "a.csv", table(LAYOUTS[layout], delimiter))
    assert read(path) == PAIRS


@pytest.mark.parametrize(
    "pair",
    [
        ("English", "Anglais"),
        ("no", "non"),
        ("yes", "oui"),
        ("Source", "Source"),
        ("I speak English", "Je parle anglais"),
        ("Say it in English.", "Dis-le en français."),
    ],
)
def test_words_that_look_like_a_header_are_a_pair(pair, tmp_path):
    assert read(save(tmp_path / "a.tsv", plain_tsv([pair, *PAIRS]))) == [pair, *PAIRS]


@pytest.mark.parametrize("place", [3, 4, 10])
@pytest.mark.parametrize("saving", ["tsv", "double-spaced", "xlsx"])
def test_language_names_below_pairs_are_a_pair(place, saving, tmp_path):
    pairs = [("Open", "Ouvrir"), ("Name:", "Nom :"), ("Close", "Fermer")] * 4
    pairs.insert(place, ("English", "Français"))
    text = plain_tsv(pairs).replace("\n", "\n\n" if saving == "double-spaced" else "\n")
    path = workbook(tmp_path / "a.xlsx", pairs=pairs) if saving == "xlsx" else save(tmp_path / "a.tsv", text)
    assert read(path) == pairs


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Go."', '"Va."'), ("Yes.", "Oui."), ("No.", "Non.")],
        [('"Go." "Why?"', '"Va." "Pourquoi ?"')],
        [('"It began', "Cela commença"), ('and it ended."', "et cela finit.")],
        [('"Never closed', "Jamais fermé"), ("Yes.", "Oui.")],
        [('"Go, now."', '"Va, vite."'), *[("Yes.", "Oui.")] * 300, ('A "late" quote', "Tard")],
    ],
)
def test_quotes_are_literal_in_a_plain_tsv(pairs, tmp_path):
    assert read(save(tmp_path / "a.tsv", plain_tsv(pairs))) == pairs


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("last", [('"Go."', "Va."), ("One\ntwo", "Un\tdeux"), ("No.", "Non.")])
def test_quotes_are_quoting_in_a_tsv_that_a_spreadsheet_saved(quoting, last, tmp_path):
    pairs = [("Yes.", "Oui.")] * 300 + [last]
    assert read(save(tmp_path / "a.tsv", table(pairs, "\t", quoting=quoting))) == pairs


@pytest.mark.parametrize(
    "text", ['Yes\tOui\n"Go, now"\tVa\n', "sep=;\nYes;Oui\nGo, now;Va\n", 'Yes, "Oui"\n"Go, now", Va\n']
)
def test_habits_of_excel_and_of_typists(text, tmp_path):
    assert read(save(tmp_path / "a.csv", text)) == [("Yes", "Oui"), ("Go, now", "Va")]


def test_a_row_with_an_empty_side_stays(tmp_path):
    path = save(tmp_path / "a.tsv", "One\t\nYes\tOui\n\tNon\nTwo\n")
    assert read(path) == [("One", ""), ("Yes", "Oui"), ("", "Non"), ("Two", "")]


@pytest.mark.parametrize("columns", [("Digits", "words"), ("3", "1"), (3, "words")])
def test_columns_by_name_or_number(columns, tmp_path):
    rows = [("words", "en", "digits", "fr"), ("one", "x", "1", "y"), ("three", "x", "3", "y")]
    path = save(tmp_path / "a.csv", table(rows))
    found = read(path, None, None, source_column=columns[0], target_column=columns[1])
    assert found == [("1", "one"), ("3", "three")]


def test_a_column_of_identifiers_is_not_indonesian(tmp_path):
    path = save(tmp_path / "a.csv", "id,English,Indonesian\n1,Yes,Ya\n")
    assert read(path, "en", "id") == [("Yes", "Ya")]


def test_rows_that_name_their_own_languages(tmp_path):
    text = "sourceLang,targetLang,source,target\nen,fr,Yes,Oui\nfr,en,Non,No\nen,de,Yes,Ja\n"
    assert read(save(tmp_path / "a.csv", text)) == [("Yes", "Oui"), ("No", "Non")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "en,fr-FR,fr-CA\na,b,c\n", "'fr-FR' or 'fr-CA'.*`target_lang"),
        ("a.csv", "en,fr,fr\na,b,c\n", "'en', 'fr', 'fr'.*`source_column"),
        ("a.csv", "Yes,Oui,Ja\nGood,Bon,Gut\n", "'Yes', 'Oui', 'Ja'.*`source_column"),
        ("a.csv", "en,fr,Yes,Oui\nen,fr,Good,Bon\n", "'Yes', 'Oui'.*`source_column"),
        ("a.csv", 'en,fr\n"a\nb",c\n"d,e\nf,g\n', "line 4: broken quoting"),
        ("a.csv", "en,fr\na,b\nWell, yes,Oui\n", "line 3: 3 cells"),
        ("a.tsv", "a\tb\nc\td\te\n", "line 2: 3 cells"),
        (
            "a.csv",
            "Open,Ouvrir\nEnglish,Français\nYes,Oui\n",
            "line 2: 'English', 'Français' may be a header",
        ),
        ("a.csv", "For,Shop\nBy,Ann\nIs,Draft\nFrench,English\nOui,Yes\n", "line 4: .* may be a header"),
        ("a.csv", "For,Shop\nBy,Ann\nIs,Draft\nFrançais,English\nOui,Yes\n", "line 4: .* may be a header"),
        ("a.csv", "Open,Ouvrir\nSave,Sauver\nQuit,Quitter\nen,fr\nYes,Oui\n", "line 4: .* may be a header"),
        ("a.csv", "en,fr\n", "no pairs"),
        ("a.en", "Well, yes.\nOh, no.\n", "common prefix"),
        ("a.jsonl", '{"en": "a", "fr": "b"}\n\n{"en": "a", fr}\n', "line 3: not valid JSON"),
        ("a.jsonl", '{"en": "a", "fr": "b"}\n{"en": ["a"], "fr": "b"}\n', "line 2: a list"),
        ("a.jsonl", '{"en": "a", "fr": "b"}\n"c"\n', "line 2: not a record"),
        ("a.json", '[\n{"en": "a", "fr": "b"},\n]', "line 3: not valid JSON"),
        ("a.json", '[{"en": "\\ud83d", "fr": "b"}]', "record 1.*surrogate"),
        ("a.json", '[{"question": "a", "answer": "b"}]', "'question', 'answer'.*`source_column"),
        ("a.json", '{"en": ["a", "b"], "fr": ["c"]}', "different lengths"),
        ("a.json", '{"train": [["a", "b"]], "test": [["c", "d"]]}', "train, test"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("a.tsv", "a\t" * 20_000, "line 1: over 16,384 cells", id="wide"),
        ("a.pdf", "%PDF", "save it as"),
    ],
)
def test_refusals_name_the_file_and_the_cause(name, text, message, tmp_path):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(save(tmp_path / name, text))


def test_a_header_that_mentions_other_languages_is_not_a_pair(tmp_path):
    path = save(tmp_path / "a.csv", "German words/sentences,French words/sentences\nJa,Oui\n")
    assert read(path, None, None) == [("Ja", "Oui")]
    with pytest.raises(ValueError, match="are 'en' and 'fr'"):
        read(path)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_the_column_limit_holds_for_every_delimiter(delimiter, tmp_path):
    with pytest.raises(ValueError, match="line 2: over 16,384 cells"):
        read(save(tmp_path / "a.csv", f"a{delimiter}b\n" + f"a{delimiter}" * 20_000))


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_commas_inside_a_cell_are_not_columns(delimiter, tmp_path):
    pairs = [("Yes", "Oui"), ("a, " * 20_000 + "b", "c")]
    assert read(save(tmp_path / "a.csv", table(pairs, delimiter))) == pairs


def test_a_missing_column_lists_those_there_are(tmp_path):
    with pytest.raises(ValueError, match="no column 'de' among 'en', 'fr'"):
        read(save(tmp_path / "a.csv", "en,fr\na,b\n"), source_column="en", target_column="de")


FLAT = [{"id": i, "tags": ["x"], "fr": fr, "en": en} for i, (en, fr) in enumerate(PAIRS)]


@pytest.mark.parametrize(
    "document",
    [
        FLAT,
        {"version": 1, "data": FLAT},
        {f"key{i}": record for i, record in enumerate(FLAT)},
        {code: [record[code] for record in FLAT] for code in ("fr", "en")},
        {code: dict(enumerate(record[code] for record in FLAT)) for code in ("fr", "en")},
        {"columns": ["fr", "en"], "data": [(fr, en) for en, fr in PAIRS]},
        PAIRS,
    ],
)
def test_json_shapes(document, tmp_path):
    assert read(save(tmp_path / "a.json", json.dumps(document))) == PAIRS


def test_json_numbers_keep_their_spelling_and_null_is_empty(tmp_path):
    path = save(tmp_path / "a.json", '{"n": 1.50, "s": "x"}\n' + json_lines([{"n": 7, "s": None}]))
    assert read(path, None, None, source_column="n", target_column="s") == [("1.50", "x"), ("7", "")]


def test_a_json_document_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("crossdec.data.readers.records.MAX_DOCUMENT", 100)
    with pytest.raises(ValueError, match="JSON Lines"):
        read(save(tmp_path / "a.json", json.dumps(FLAT)))


def test_xlsx_cells_read_as_they_are_shown(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["en", 7, True])
        sheet.write_column(0, 1, ["fr", 0.1, datetime.date(2024, 2, 1)])
    assert read(tmp_path / "a.xlsx") == [("7", "0.1"), ("TRUE", "2024-02-01")]


def test_language_names_below_labels_are_a_pair(tmp_path):
    pairs = [("Name:", "Nom"), ("Age:", "Âge"), ("Town:", "Ville"), ("English", "Français"), ("Yes", "Oui")]
    assert read(save(tmp_path / "a.tsv", plain_tsv(pairs))) == pairs


def formatted(path, value, code, column):
    """A workbook whose second sheet has one cell with a number format, in its third row."""
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("about").write_column(0, 0, [1, 2, 3])
        sheet = book.add_worksheet("pairs")
        sheet.write_row(1, 0, ["en", "fr", "added"])
        sheet.write_row(2, 0, ["Yes", "Oui"])
        sheet.write(2, column, value, book.add_format({"num_format": code}))
    return path


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.5, "0%", "50%"),
        (0.125, 9, "13%"),
        (-0.0725, "0.0\\ %", "-7.3 %"),
        (7, "000", "007"),
        (-7, "000", "-007"),
        (1.5, 2, "1.50"),
        (-0.001, 2, "0.00"),
        (42, "#,##0", "42"),
        (42, "0_ ", "42"),
        (2.5, "0", "3"),
        (1234, "@", "1234"),
        ("50 %", "#,##0", "50 %"),
        (datetime.datetime(2024, 2, 1, 9, 30), "yyyy\\-mm\\-dd;@", "2024-02-01"),
        (datetime.date(2024, 2, 1), "YYYY-MM-DD HH:MM:SS", "2024-02-01 00:00:00"),
    ],
)
def test_xlsx_plain_number_formats_are_applied(value, code, shown, tmp_path):
    assert read(formatted(tmp_path / "a.xlsx", value, code, column=1)) == [("Yes", shown)]


@pytest.mark.parametrize(
    "code", ["#,##0", '0.00 "€"', "0.00E+00", "# ?/?", "d mmmm yyyy", "h:mm", "[h]:mm", 14, 44]
)
def test_xlsx_other_number_formats_are_refused_only_in_a_pair(code, tmp_path):
    with pytest.raises(ValueError, match=r"sheet 'pairs', row 3, column 2: .*CSV"):
        read(formatted(tmp_path / "a.xlsx", 45000.5, code, column=1))
    assert read(formatted(tmp_path / "a.xlsx", 45000.5, code, column=2)) == [("Yes", "Oui")]


def test_xlsx_sheets_with_a_header_are_read(tmp_path):
    one, two = [("en", "fr"), *PAIRS[:2]], [("English", "French"), *PAIRS[2:]]
    path = workbook(tmp_path / "a.xlsx", about=[("Author", "Ann")], one=one, empty=[], two=two)
    assert read(path) == PAIRS


def test_xlsx_hidden_sheets_are_not_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        for pair in PAIRS[:2]:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["en", "fr"])
            sheet.write_row(1, 0, pair)
        sheet.hide()
    assert read(tmp_path / "a.xlsx") == PAIRS[:1]


def test_xlsx_with_a_malformed_style_is_refused_by_name(tmp_path):
    with (
        ZipFile(formatted(tmp_path / "sound.xlsx", 0.5, "0%", column=1)) as sound,
        ZipFile(tmp_path / "a.xlsx", "w") as damaged,
    ):
        for part in sound.namelist():
            damaged.writestr(part, sound.read(part).replace(b' s="1"', b' s="x"'))
    with pytest.raises(ValueError, match=r"a\.xlsx cannot be read"):
        read(tmp_path / "a.xlsx")


def test_xlsx_sheets_without_headers_need_column_numbers(tmp_path):
    path = workbook(tmp_path / "a.xlsx", one=PAIRS[:2], two=PAIRS[2:])
    with pytest.raises(ValueError, match=r"'one', 'two'.*`source_column"):
        read(path)
    assert read(path, source_column=1, target_column=2) == PAIRS


def test_xlsx_with_a_far_stray_cell_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, PAIRS[0])
        sheet.write("XFD1048576", "stray")
    with pytest.raises(ValueError, match="stray cells"):
        read(tmp_path / "a.xlsx")


def test_a_tsv_is_split_at_tabs_however_steady_its_commas(tmp_path):
    (tmp_path / "pairs.tsv").write_text("Hello, you\tSalut toi\n" * 5 + "Bye, you\n")
    first = load_corpus(tmp_path / "pairs.tsv", source_lang="en", target_lang="fr")[0]
    assert first["translation"] == {"en": "Hello, you", "fr": "Salut toi"}

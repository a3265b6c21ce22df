"""translate on a folder, or on several files."""

import json
from pathlib import Path

import polib
import pytest

from crossdec import Translator
from crossdec.cli import main

HEADER = 'msgid ""\nmsgstr "Language: {}\\nContent-Type: text/plain; charset=UTF-8\\n"\n'


def po(entries, language="fr"):
    return HEADER.format(language) + "".join(f'\nmsgid "{a}"\nmsgstr "{b}"\n' for a, b in entries.items())


def entries(path):
    return {entry.msgid: entry.msgstr for entry in polib.pofile(path)}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


@pytest.fixture
def translate(model, answering, tmp_path, monkeypatch, capsys):
    """Runs the command in a small project. Returns the texts that were translated, and standard error."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    write(
        {
            "en/app.pot": po({"The car.": ""}, ""),
            "en/help/start.md": "# A dog.\n",
            "en/help/notes.txt": "A cat.\n",
            "en/web/texts.json": '{"a": "The park."}',
            "en/logo.svg": "<svg/>",
            "en/.git/notes.txt": "Hidden.\n",
        }
    )
    seen, details = [], Translator.details

    def noting(self, texts, **options):
        seen.extend(map(str, texts))
        return details(self, texts, **options)

    monkeypatch.setattr(Translator, "details", noting)

    def translate(arguments, status=0):
        seen.clear()
        assert main(["translate", "--model", model, *arguments.split()]) == status
        return sorted(seen), capsys.readouterr().err

    return translate


def test_each_file_of_a_folder_comes_out_as_it_would_alone(translate):
    _, told = translate("--input en --output fr --report report.jsonl")
    names = {
        "app.pot": "app.po",
        **{name: name for name in ("help/notes.txt", "help/start.md", "web/texts.json")},
    }
    for source, output in names.items():
        translate(f"--input en/{source} --output alone/{output}")
    assert tree("fr") == tree("alone") and entries("fr/app.po") == {"The car.": "[The car.]"}
    report = list(map(json.loads, Path("report.jsonl").read_text().splitlines()))
    assert [(Path(one["file"]), Path(one["output"])) for one in report] == [
        (Path("en", source), Path("fr", output)) for source, output in names.items()
    ]
    assert "Left out 1 file, such as" in told and "4 files: 4 written." in told
    assert "4 segments: 0 from the memory, 0 helped by it, 4 not helped." in told
    riskiest = max(report, key=lambda one: one["risk"])
    assert told.splitlines()[-4].startswith(f"  {riskiest['output']}:{riskiest['output_line']}: risk")


def test_plain_text_is_reported_too(translate):
    write({"a.txt": "The car.\n\nA dog.\n"})
    _, told = translate("--input a.txt --report report.jsonl")
    report = map(json.loads, Path("report.jsonl").read_text().splitlines())
    assert [(one["file"], one["line"], one["source"], one["text"], one["origin"]) for one in report] == [
        ("a.txt", 1, "The car.", "[The car.]", "model"),
        ("a.txt", 3, "A dog.", "[A dog.]", "model"),
    ]
    assert "  a.txt:3: risk" in told


def test_a_second_run_translates_only_what_is_missing_and_keeps_every_edit(translate):
    translate("--input en --output fr")
    seen, told = translate("--input en --output fr")
    assert seen == [] and "4 files: 4 already translated." in told
    edits = {
        name: text.replace("[", "Relu [", 3) for name, text in tree("fr").items() if name != "help/notes.txt"
    }
    write(
        {f"fr/{name}": text for name, text in (edits | {"app.po": po({"The car.": "La voiture."})}).items()}
    )
    write(
        {
            "en/app.pot": po({"The car.": "", "Hello": ""}, ""),
            "en/help/notes.txt": "A red cat.\n",
            "en/web/texts.json": '{"a": "The park.", "b": "The files."}',
            "en/new.md": "Click here.\n",
        }
    )
    seen, told = translate("--input en --output fr")
    assert (
        seen == ["A red cat.", "Click here.", "Hello", "The files."]
        and "4 written, 1 already translated" in told
    )
    assert entries("fr/app.po")["The car."] == "La voiture."
    assert json.loads(tree("fr")["web/texts.json"])["a"] == "Relu [The park.]"
    assert tree("fr")["help/start.md"] == edits["help/start.md"]

    write({"en/help/start.md": "# A red dog.\n"})
    seen, told = translate("--input en --output fr", status=1)
    assert seen == [] and "start.md failed" in told and tree("fr")["help/start.md"] == edits["help/start.md"]
    assert len(translate("--input en --output fr --overwrite")[0]) == 7


def test_a_file_that_fails_is_named_and_does_not_stop_the_others(translate):
    write({"en/a.json": "{", "en/z.po": 'msgid "Hi'})
    seen, told = translate("--input en --output fr --report report.jsonl", status=1)
    assert len(seen) == len(tree("fr")) == len(Path("report.jsonl").read_text().splitlines()) == 4
    assert "a.json failed" in told and "z.po failed" in told and "2 files failed" in told.splitlines()[-1]


def test_repeated_inputs_keep_their_paths_below_the_folder_that_holds_them(translate):
    translate("--input en/help --input en/web/texts.json --input en/help/start.md --output fr")
    assert set(tree("fr")) == {"help/notes.txt", "help/start.md", "web/texts.json"}
    translate("--input en/app.pot --output one/")
    translate("--input en --format md --output pages")
    assert (set(tree("one")), set(tree("pages"))) == ({"app.po"}, {"help/start.md"})


def test_an_output_inside_the_input_is_not_translated_again(translate):
    for _ in "12":
        translate("--input en --output en/fr")
    assert len(tree("en/fr")) == 4


def test_in_place_only_the_catalogues_of_the_target_language_are_filled(translate):
    write({"en/fr.po": po({"The car.": ""}), "en/de.po": po({"The car.": ""}, "de")})
    before = tree("en")
    _, told = translate("--input en --output en")
    assert {name for name, text in tree("en").items() if text != before.get(name)} == {"fr.po"}
    assert "1 for other languages" in told
    assert "a catalogue for 'de'" in translate("--input en/fr.po --input en/de.po --output en", status=1)[1]


def test_previous_may_be_a_folder_like_the_output(translate):
    write({"old/app.po": po({"The car.": "La voiture."}), "old/web/texts.json": '{"a": "Le parc."}'})
    assert translate("--input en --previous old --output fr")[0] == ["A cat.", "A dog."]
    write({"fr/app.po": po({"The car.": "L’auto."})})
    translate("--input en --previous old --output fr")
    assert (
        entries("fr/app.po") == {"The car.": "L’auto."}
        and tree("fr")["web/texts.json"] == '{"a": "Le parc."}'
    )


def test_a_catalogues_own_translations_are_its_memory_unless_that_is_turned_off(translate):
    write({"fr.po": po({"The car.": "La voiture."}) + '\nmsgctxt "toy"\nmsgid "The car."\nmsgstr ""\n'})
    assert "1 from the memory" in translate("--input fr.po --output a.po")[1]
    assert "1 not helped" in translate("--input fr.po --output b.po --no-memory")[1]
    assert [polib.pofile(name)[1].msgstr for name in ("a.po", "b.po")] == ["La voiture.", "[The car.]"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--input en", "add --output FOLDER"),
        ("--input en --input absent --output fr", "no file or folder absent"),
        ("--input en --output mine", "give --output a folder"),
        ("--input en --output fr --json", "see --report"),
        ("--input en --output fr --previous absent", "no folder absent"),
        ("--input en --output fr --previous mine", "is one file, but there are 2 catalogues"),
        ("--input en --output fr --previous en/help", "the earlier translation of no catalogue"),
        ("--input en --output fr --report en/help/notes.txt --overwrite", "a file of its own"),
        ("--input en/help --output en/help", "holds no file in PO or XLIFF"),
        ("--input two --output fr", "needs too"),
        ("--input two/sub --output two", "needs too"),
    ],
)
def test_a_mistake_in_a_project_gets_one_line_and_writes_nothing(arguments, words, translate):
    write({"mine": "kept", "two/a.po": "", "two/a.pot": "", "two/sub/b.md": "", "two/sub/sub/b.md": ""})
    before = tree(".")
    seen, told = translate(arguments, status=1)
    assert words in told.splitlines()[-1] and not seen and tree(".") == before


def test_another_run_keeps_the_reports_records_that_still_hold(translate):
    def run():
        translate("--input en --output fr --report r.jsonl")
        return {one["source"]: one for one in map(json.loads, Path("r.jsonl").read_text().splitlines())}

    first = run()
    assert len(first) == 4 and run() == run() == first
    write({"en/app.pot": po({"Hello": "", "The car.": ""}, ""), "fr/web/texts.json": '{"a": "Le parc."}'})
    last = run()
    assert set(last) == {"Hello", "The car.", "A cat.", "A dog."}
    for file, line in ("file", "line"), ("output", "output_line"):
        car = last["The car."]
        assert Path(car[file]).read_text().split("\n")[car[line] - 1] == 'msgid "The car."'


def test_a_catalogue_given_as_a_memory_fills_the_same_entries_alike(translate):
    plural = '\n#, c-format\n{}msgid "{}"\nmsgid_plural "{}"\nmsgstr[0] "{}"\nmsgstr[1] "{}"\n'
    java = '\n#, java-format\nmsgid "Cannot open {{0}}"\nmsgstr "{}"\n'
    edged = {"Saved\\n": "Enregistré\\n", "Usage: ": "Emploi : "}
    plurals = [
        ("%d selected", "%d selected", "%d choisi", "%d choisis"),
        ("One file", "%d files", "%d fichier", "%d fichiers"),
        ("%d item", "%d items", "un élément", "%d éléments"),
    ]
    known = (
        po(edged) + java.format("Pas d''accès à {0}") + "".join(plural.format("", *one) for one in plurals)
    )
    empty = "".join(plural.format('msgctxt "x"\n', *one[:2], "", "") for one in plurals)
    write({"m.po": known, "a.po": po(dict.fromkeys(edged, "")) + java.format("") + empty})
    translate("--input a.po --output b.po --memory m.po")
    filled = polib.pofile("b.po")
    assert [entry.msgstr or list(entry.msgstr_plural.values()) for entry in filled] == [
        *["Enregistré\n", "Emploi : ", "Pas d’accès à {0}"],
        *[["%d choisi", "%d choisis"], ["%d fichier", "%d fichiers"], ["[%d item]", "%d éléments"]],
    ]
    (note,) = {entry.tcomment[:-7] for entry in filled[:-1]}
    assert "memory, 100% match" in note
    translate("--memory m.po --output c.txt Saved")
    assert Path("c.txt").read_text() == "Enregistré\n"


def test_an_xliff_memory_keeps_its_codes(translate):
    file = (
        '<xliff version="1.2"><file source-language="{}" target-language="{}"><body>{}</body></file></xliff>'
    )
    unit = '<trans-unit id="1"><source>{}</source><target>{}</target></trans-unit>'
    sides = 'Click <g id="1">here</g>, <x id="N"/>', '<x id="N"/>, cliquez <g id="1">ici</g>'
    write({"m.xlf": file.format("en", "fr", unit.format(*sides))})
    write({"back.xlf": file.format("fr", "en", unit.format(*sides[::-1]))})
    write({"a.xlf": file.format("en", "fr", unit.format(sides[0], ""))})
    for memory in "m.xlf", "back.xlf":
        translate(f"--input a.xlf --output b.xlf --memory {memory}")
        assert f'"exact-match">{sides[1]}</target>' in Path("b.xlf").read_text()
        assert "<target>{N}, cliquez ici</target></alt-trans>" in Path("b.xlf").read_text()

"""A catalogue's reviewed translations are its memory, and what is filled says where it came from."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import polib
import pytest
from file_translators import Rewriter, answering, result, shouting, through_file

from crossdec import CrossDecError
from crossdec.translation.files import translate_file, translate_string
from crossdec.translation.results import Match, TranslationWarning

CASES = Path(__file__).parent / "cases"
HEADER = 'msgid ""\nmsgstr "Language: fr\\nContent-Type: text/plain; charset=UTF-8\\n"\n'
MATCHES = "{urn:oasis:names:tc:xliff:matches:2.0}"
XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file original="a" datatype="plaintext" source-language="en" target-language="fr"><body>
{}
</body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="fr">
<file id="f">
{}
</file></xliff>"""
TEMPLATES = {
    "a.po": f'{HEADER}\nmsgid "Close the door"\nmsgstr ""\n\nmsgid "Stop"\nmsgstr ""\n',
    "1.xlf": XLIFF_1.format(
        '<trans-unit id="a">\n  <source>Close the door</source>\n</trans-unit>\n'
        '<trans-unit id="b">\n  <source>Stop</source>\n  <note>A verb</note>\n</trans-unit>'
    ),
    "2.xlf": XLIFF_2.format(
        '<unit id="a">\n  <segment><source>Close the door</source></segment>\n'
        '  <segment id="s"><source>Stop</source></segment>\n</unit>'
    ),
}
needs_gettext = pytest.mark.skipif(not shutil.which("msgmerge"), reason="gettext is not installed")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


class Helped(Rewriter):
    """Shouts, and finds one pair like any text about a door. A longer text is riskier."""

    def __init__(self, source='Open "the" <door>', target="Ouvrir & entrer"):
        super().__init__(shouting().rewrite)
        self.match = Match(source, target, 0.834)

    def details(self, segments):
        return [
            result(
                self.translate(one),
                match=self.match if "door" in one.text else None,
                risk=len(one.text) / 100,
            )
            for one in segments
        ]


def saved(path, text):
    path.write_text(text, "utf-8")
    return path


def remembered(source, **options):
    translator = shouting()
    translate_file(translator, source, io.BytesIO(), **options)
    return translator.remembered


def test_a_po_files_memory_is_its_reviewed_entries_and_those_of_the_previous_file(tmp_path):
    own = r"""
msgctxt "menu"
msgid " _Open %s\n"
msgstr " _Ouvrir %s\n"

#, fuzzy
msgid "Close"
msgstr "Ouvrir"

#, java-format
msgid "Don''t"
msgstr "N''y va pas"

msgid "One file"
msgid_plural "%d files"
msgstr[0] "%d fichier"
msgstr[1] "%d fichiers"

msgid "translator-credits"
msgstr "Anne"

msgid "New"
msgstr ""

#~ msgid "Old"
#~ msgstr "Vieux"

#~ msgctxt "gone"
#~ msgid "Yes"
#~ msgstr "Ouais"
"""
    source = saved(tmp_path / "a.po", HEADER + own)
    earlier = f'{HEADER}\nmsgid "Yes"\nmsgstr "Oui"\n\n#, fuzzy\nmsgid "No"\nmsgstr "Oui"\n'
    assert remembered(source, previous=saved(tmp_path / "old.po", earlier)) == [
        ("_Open %s", "_Ouvrir %s", "menu"),
        ("Don't", "N'y va pas", ""),
        ("%d file", "%d fichier", ""),
        ("%d files", "%d fichiers", ""),
        ("Yes", "Oui", ""),
        ("Old", "Vieux", ""),
    ]
    assert remembered(source, previous=tmp_path / "old.po", memory=False) == []


def test_plural_forms_that_share_a_source_have_contexts_of_their_own():
    entry = 'msgctxt "{}"\nmsgid "%d cat"\nmsgid_plural "%d cats"\n' + 'msgstr[{}] "{}"\n' * 3
    text = "\n".join(
        [entry.format("a", 0, "%d кот", 1, "%d кота", 2, "%d котов"), entry.format("", 0, "", 1, "", 2, "")]
    )
    translator = shouting("ru")
    translate_string(translator, text, "po")
    assert [context for *_, context in translator.remembered] == ["a", "a[1]", "a[2]"]


def test_an_xliff_files_memory_is_its_reviewed_units_with_their_codes(tmp_path):
    units = """<trans-unit id="1" resname="hi"><source><g id="1">Hi <x id="2"/></g></source>
    <target><g id="1">Salut <x id="2"/></g></target></trans-unit>
    <trans-unit id="2"><source>No</source><target state="needs-review-translation">Oui</target></trans-unit>
    <trans-unit id="3"><source>So</source><target state-qualifier="mt-suggestion">Si</target></trans-unit>
    <trans-unit id="4"><source>Go <x id="1"/></source><target>Va</target></trans-unit>
    <trans-unit id="5"><source>New</source></trans-unit>"""
    source = saved(tmp_path / "a.xlf", XLIFF_1.format(units))
    assert remembered(source) == [('Hi <x id="2"/>', 'Salut <x id="2"/>', "hi")]


def test_symfony_s_keys_are_remembered_by_their_english_texts(tmp_path):
    unit = '<trans-unit id="{0}"><source>{0}</source><target>{1}</target></trans-unit>'
    english = XLIFF_1.replace('"fr"', '"en"').format(unit.format("a.yes", "Yes") + unit.format("a.no", "No"))
    previous = saved(tmp_path / "fr.xlf", XLIFF_1.format(unit.format("a.yes", "Oui")))
    assert remembered(saved(tmp_path / "en.xlf", english), previous=previous) == [("Yes", "Oui", "")]


def test_only_a_json_string_that_a_person_wrote_for_this_source_is_remembered(tmp_path):
    english = {"a": {"b": "Yes"}, "same": "Menu", "list": ["No"], "n": "{n} left", "new": "Go"}
    french = {"a": {"b": "Oui"}, "same": "Menu", "list": ["Non"], "n": "Reste", "gone": "Parti"}
    source, previous = saved(tmp_path / "en.json", json.dumps(english)), tmp_path / "fr.json"
    assert remembered(source, previous=saved(previous, json.dumps(french))) == [("Yes", "Oui", "a.b")]
    translate_file(shouting(), source, own := tmp_path / "own.json", previous=previous)
    saved(source, json.dumps(english | {"newer": "Stop"}))
    assert json.loads(own.read_text())["new"] == "GO"
    assert remembered(source, previous=own) == [("Yes", "Oui", "a.b")]


def test_a_changed_json_source_is_translated_again_unless_a_person_wrote_its_translation(tmp_path):
    source, output = tmp_path / "en.json", saved(tmp_path / "fr.json", '{"a": "Activer"}')
    translate_file(shouting(), saved(source, '{"a": "On", "b": "Up", "c": "In"}'), output, previous=output)
    translator, _ = shouting(), saved(source, '{"a": "Off", "b": "Down", "c": "In"}')
    (warning,) = translate_file(translator, source, output, previous=output)
    assert json.loads(output.read_text()) == {"a": "Activer", "b": "DOWN", "c": "IN"}
    assert (warning.kind, translator.seen, translator.remembered) == ("stale", ["Down"], [])


def test_stale_and_unreviewed_json_strings_stay_out_of_the_memory_until_they_are_edited(tmp_path):
    source, output = tmp_path / "en.json", tmp_path / "fr.json"

    def run(english, **edits):
        saved(output, json.dumps(json.loads(output.read_text()) | edits))
        translator = shouting()
        warnings = translate_file(translator, saved(source, json.dumps(english)), output, previous=output)
        return [warning.kind for warning in warnings], translator.remembered

    saved(output, "{}")
    run({"a": "On", "b": "Up"})
    assert run({"a": "Off", "b": "Up"}, a="Activer") == (["stale"], [])
    assert run(english := {"a": "Off", "b": "Up", "c": "Off"}) == (["stale"], [])
    assert run(english | {"b": "Down"}, a="Couper") == ([], [("Off", "Couper", "a")])
    assert json.loads(output.read_text()) == {"a": "Couper", "b": "DOWN", "c": "OFF"}


def test_a_previous_catalogue_of_another_format_is_a_memory_alone(tmp_path):
    previous = saved(tmp_path / "old.po", f'{HEADER}\nmsgid "Stop"\nmsgstr "Arrêter"\n')
    output, _ = through_file(shouting(), tmp_path / "en.json", '["Stop", "Go"]', previous=previous)
    assert json.loads(output) == ["Arrêter", "GO"]


def test_a_po_entry_shows_its_origin_match_and_risk():
    text, warnings = translate_string(Helped(), TEMPLATES["a.po"], "po")
    assert [(e.tcomment[:-7], e.previous_msgid, e.fuzzy) for e in polib.pofile(text)] == [
        ("crossdec: model, 83% match, risk 0.14", 'Open "the" <door>', True),
        ("crossdec: model, no match, risk 0.04", None, True),
    ]
    assert warnings == []


def test_an_xliff_1_unit_shows_its_origin_match_and_risk():
    source = TEMPLATES["1.xlf"].replace("</source>", '</source><x:own xmlns:x="urn:x"/>', 1)
    first, second = ElementTree.fromstring(translate_string(Helped(), source, "xliff")[0]).iterfind(
        ".//{*}trans-unit"
    )
    assert [child.tag.partition("}")[2] for child in first] == [
        "source",
        "target",
        "note",
        "alt-trans",
        "own",
    ]
    assert first[1].attrib == {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
    assert (first[2].text, first[3].get("match-quality")) == ("model, 83% match, risk 0.14", "83%")
    assert [side.text for side in first[3]] == ['Open "the" <door>', "Ouvrir & entrer"]
    assert [child.text for child in second][2:] == ["A verb", "model, no match, risk 0.04"]


def test_an_xliff_2_match_refers_to_its_segment():
    text, _ = translate_string(Helped(), TEMPLATES["2.xlf"], "xliff")
    matches, notes, first, _ = ElementTree.fromstring(text).find(".//{*}unit")
    (match,) = matches.findall(f"{MATCHES}match")
    assert match.attrib == {"ref": f"#{first.get('id')}", "similarity": "83", "origin": "crossdec"}
    assert [side.text for side in match] == ['Open "the" <door>', "Ouvrir & entrer"]
    assert [note.text for note in notes] == [
        "segment 1: model, 83% match, risk 0.14",
        "segment 2: model, no match, risk 0.04",
    ]


def test_a_match_is_shown_without_its_codes_or_control_characters():
    units = """<trans-unit id="1"><source>A <g id="1">door</g> <x id="n"/></source>
    <target>Une <g id="1">porte</g> <x id="n"/></target></trans-unit>
    <trans-unit id="2"><source>The door</source></trans-unit>"""
    translator = Helped('A <g id="1">door</g> <x id="n"/>', "Une\0porte")
    text, _ = translate_string(translator, XLIFF_1.format(units), "xliff")
    assert [side.text for side in ElementTree.fromstring(text).find(".//{*}alt-trans")] == [
        "A door {n}",
        "Une porte",
    ]


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("way", ["in place", "as previous", "both"])
def test_a_second_run_changes_nothing_and_warns_of_nothing(name, way, tmp_path):
    source, output = saved(tmp_path / name, TEMPLATES[name]), tmp_path / f"fr-{name}"
    first = saved(output, translate_string(Helped(), TEMPLATES[name], output.suffix)[0]).read_text()
    translator, previous = Helped(), None if way == "in place" else output
    assert (
        translate_file(translator, source if way == "as previous" else output, output, previous=previous)
        == []
    )
    assert (output.read_text(), translator.seen, translator.remembered) == (first, [], [])


@pytest.mark.parametrize("name", TEMPLATES)
def test_an_emptied_entry_gets_a_new_note_in_place_of_the_old(name, tmp_path):
    path = saved(tmp_path / name, TEMPLATES[name])
    first, _ = through_file(Helped(), path)
    expected, _ = through_file(shouting(), path)
    assert (
        translate_file(shouting(), saved(path, re.sub("CLOSE THE DOOR|STOP", "", first.decode())), path) == []
    )
    assert path.read_text().replace(' id="crossdec-1"', "") == expected.decode()


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_note_that_a_person_has_added_to_is_theirs(name, tmp_path):
    source = saved(tmp_path / name, TEMPLATES[name])
    text = translate_string(Helped(), TEMPLATES[name], source.suffix)[0]
    output = saved(tmp_path / f"fr-{name}", text)
    other = saved(tmp_path / f"other-{name}", text.replace("risk 0.04", "risk 0.05"))
    translate_file(shouting(), source, output, previous=other)  # only crossdec's notes are lost
    saved(output, text.replace("risk 0.04", "risk 0.04, says Anne"))
    with pytest.raises(CrossDecError, match="says Anne"):
        translate_file(shouting(), source, output, previous=other)
    translate_file(shouting(), source, output, previous=output)
    assert output.read_text().count("says Anne") == 1


def test_a_reviewed_po_entry_loses_its_note_and_joins_the_memory(tmp_path):
    text, _ = translate_string(Helped(), TEMPLATES["a.po"], "po")
    translator, reviewed = shouting(), text.replace("#, fuzzy\n", "", 1) + '\nmsgid "Go"\nmsgstr ""\n'
    first, second, _ = polib.pofile(translate_string(translator, reviewed, "po")[0])
    assert (first.tcomment, first.previous_msgid) == ("", None) and second.tcomment
    assert translator.remembered == [("Close the door", "CLOSE THE DOOR", "")]


def test_a_stale_fuzzy_entry_is_reported_and_kept():
    translator = shouting()
    output, (warning,) = through_file(translator, CASES / "updates" / "partial.fr.po")
    assert (warning.line, warning.kind) == (25, "stale") and "'Enable automatic backups'" in warning.message
    filled = {(entry.msgctxt, entry.msgid): entry for entry in polib.pofile(output.decode())}
    assert filled[None, "Disable automatic backups"].msgstr == "Activer les sauvegardes automatiques"
    assert filled["dialog", "Save changes"].msgstr == "Enregistrer les modifications"
    assert filled["dialog", "Save changes"].fuzzy and len(translator.remembered) == 2


@needs_gettext
@pytest.mark.parametrize("is_reviewed", [False, True])
@pytest.mark.parametrize(("msgid", "kinds"), [("Close the door", []), ("Close the doors", ["stale"])])
def test_after_msgmerge_an_entry_is_stale_only_if_its_source_changed(is_reviewed, msgid, kinds, tmp_path):
    text, _ = translate_string(Helped(), TEMPLATES["a.po"], "po")
    old = saved(tmp_path / "fr.po", text.replace("#, fuzzy\n", "") if is_reviewed else text)
    template = saved(tmp_path / "a.pot", TEMPLATES["a.po"].replace("Close the door", msgid))
    merged = subprocess.check_output(["msgmerge", "--previous", "--quiet", old, template], text=True)
    assert [warning.kind for warning in translate_string(Helped(), merged, "po")[1]] == kinds


def records(translator, source, output, **options):
    translate_file(translator, source, output, report=(report := output.with_name("report.jsonl")), **options)
    return [json.loads(line) for line in report.read_text("utf-8").splitlines()]


def test_a_report_has_the_stored_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = (CASES.parent.parent / "stored" / "report-1.jsonl").read_text("utf-8")
    found = records(Helped(), saved(Path("a.po"), TEMPLATES["a.po"]), Path("fr.po"))
    assert found == list(map(json.loads, stored.splitlines()))


@pytest.mark.parametrize("name", [path.name for path in sorted((CASES / "shouted").iterdir())])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_report_finds_each_segment_in_the_source_and_in_the_output(name, newline, tmp_path):
    (source := tmp_path / name).write_text((CASES / name).read_text("utf-8"), "utf-8", newline=newline)
    translator, output = shouting(), tmp_path / f"fr-{name}"
    found = records(translator, source, output)
    assert len(found) == len(translator.seen)
    before, after = (path.read_text("utf-8").upper().split("\n") for path in (source, output))
    length = 8 if name.endswith((".srt", ".vtt", ".md")) else None  # these wrap their lines anew
    for record in found:
        assert before[record["line"] - 1][:length] == after[record["output_line"] - 1][:length]


def test_the_lines_of_a_file_that_is_filled_in_place_are_its_new_ones(tmp_path):
    path = Path(shutil.copy(CASES / "updates" / "partial.fr.po", tmp_path))
    (warning,) = translate_file(shouting(), path, path, report=tmp_path / "report")
    lines = path.read_text("utf-8").split("\n")
    assert lines[warning.line - 1] == 'msgid "Disable automatic backups"'
    last = json.loads((tmp_path / "report").read_text().splitlines()[-1])
    assert lines[last["line"] - 1] == 'msgid "%d file was deleted"'


def test_a_translation_that_is_not_used_is_the_riskiest(tmp_path):
    source = saved(tmp_path / "a.po", f'{HEADER}\n#, c-format\nmsgid "%s has %d"\nmsgstr ""\n')
    (record,) = records(answering({"%s has %d": "%d à %s"}), source, tmp_path / "fr.po")
    assert record["risk"] == 1 and [TranslationWarning(**one).kind for one in record["warnings"]] == [
        "placeholder"
    ]
    assert "crossdec" not in (tmp_path / "fr.po").read_text()

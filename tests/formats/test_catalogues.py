"""PO, XLIFF and JSON: what is filled, what is kept, and plural forms."""

import json
import shutil
import subprocess

import polib
import pytest
from file_translators import Rewriter, answering, shouting, through_file, translated

from crossdec import CrossDecError
from crossdec.translation.files import translate_file, translate_string

TEMPLATE = """msgid ""
msgstr ""
"Language: \\n"
"Content-Type: text/plain; charset=CHARSET\\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"

"""
REVIEW = 'state="needs-review-translation"'


def po(*entries, language="fr"):
    header = f'msgid ""\nmsgstr "Language: {language}\\nContent-Type: text/plain; charset=UTF-8\\n"\n'
    return header + "".join(f'\n{flags}msgid "{old}"\nmsgstr "{new}"\n' for flags, old, new in entries)


def xliff(*units, languages='source-language="en" target-language="fr"'):
    body = "".join(f'<trans-unit id="{i}">{unit}</trans-unit>' for i, unit in enumerate(units))
    return f'<xliff version="1.2"><file {languages}><body>{body}</body></file></xliff>'


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
def test_django_s_catalogue_emptied_and_filled_passes_msgfmt(data_dir, tmp_path):
    catalogue = polib.pofile(str(data_dir / "formats" / "django-comments.fr.po"))
    for entry in catalogue:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    catalogue.save(path := str(tmp_path / "django.po"))
    assert translate_file(shouting(), path, path) == []
    filled = polib.pofile(path)
    assert len(filled.fuzzy_entries()) == len(catalogue)
    assert all(entry.msgstr or all(entry.msgstr_plural.values()) for entry in filled)
    # Without --use-fuzzy, msgfmt would check none of the new entries.
    subprocess.run(["msgfmt", "--check", "--use-fuzzy", "-o", tmp_path / "django.mo", path], check=True)


@pytest.mark.parametrize(
    ("language", "singular", "forms"),
    [
        ("fr", "One file", ["ONE FILE", "%d FILES"]),
        ("ja", "One file", ["%d FILES"]),
        ("ru", "%d file", ["%d FILE", "%d FILES", "%d FILES"]),
        ("ru", "One file", ["%d FILES"] * 3),  # the first form also serves for 21
        ("ar", "One file", ["%d FILES", "ONE FILE", *["%d FILES"] * 4]),
    ],
)
def test_a_template_gets_the_language_and_its_plural_forms(language, singular, forms):
    entry = f'msgid "{singular}"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    catalogue = polib.pofile(translated(shouting(language), TEMPLATE + entry, "po"))
    assert list(catalogue[0].msgstr_plural.values()) == forms
    assert catalogue.metadata["Plural-Forms"].startswith(f"nplurals={len(forms)};")
    assert catalogue.metadata["Language"] == language
    assert catalogue.metadata["Content-Type"].endswith("charset=UTF-8")


def test_an_unknown_plural_rule_is_reported():
    entry = 'msgid "file"\nmsgid_plural "files"\nmsgstr[0] ""\n'
    text, warnings = translate_string(shouting("gn"), TEMPLATE + entry, "po")
    assert "nplurals=2" in text and [warning.kind for warning in warnings] == ["plural"]


def test_a_format_string_stays_one():
    source = po(("#, c-format\n", "%d of it", ""), ("#, c-format\n", "%s has %d", ""))
    text, warnings = translate_string(
        answering({"%d of it": "%d % de ça", "%s has %d": "%d à %s"}), source, "po"
    )
    assert [entry.msgstr for entry in polib.pofile(text)] == ["%d %% de ça", ""]
    assert [(warning.line, warning.kind) for warning in warnings] == [(9, "placeholder")]


def test_previous_po_entries_keep_their_text_and_their_state(tmp_path):
    (old := tmp_path / "old.po").write_text(
        po(("", "Yes", "Oui"), ("#, fuzzy\n", "No", "Non"), ("", "Go", "Va"))
    )
    new = po(("", "Yes", ""), ("", "No", ""), ("", "Go on", ""))
    output, _ = through_file(shouting(), tmp_path / "new.po", new, previous=old)
    assert output.decode() == po(
        ("", "Yes", "Oui"), ("#, fuzzy\n", "No", "Non"), ("#, fuzzy\n", "Go on", "GO ON")
    )


@pytest.mark.parametrize(
    ("suffix", "empty", "reviewed"),
    [
        (".po", po(("", "Yes", "")), po(("", "Yes", "Oui"))),
        (
            ".xlf",
            xliff("<source>Yes</source>"),
            xliff('<source>Yes</source><target state="final">Oui</target>'),
        ),
    ],
    ids=["po", "xliff"],
)
def test_reviewed_translations_are_not_written_over(suffix, empty, reviewed, tmp_path):
    source, target = tmp_path / f"en{suffix}", tmp_path / f"fr{suffix}"
    source.write_text(empty)
    for _ in "12":  # our own output may be replaced
        translate_file(shouting(), source, target)
    target.write_text(reviewed)
    with pytest.raises(CrossDecError, match="holds reviewed translations"):
        translate_file(shouting(), source, target)
    translate_file(shouting(), source, target, previous=target)
    assert target.read_text() == reviewed


@pytest.mark.parametrize(
    ("format", "text"), [("po", po(("", "Yes", ""))), ("xliff", xliff())], ids=["po", "xliff"]
)
def test_a_catalogue_for_another_language_is_refused(format, text):
    with pytest.raises(CrossDecError, match="a catalogue for 'fr', but the model writes 'de'"):
        translated(shouting("de"), text, format)


@pytest.mark.parametrize(
    ("target", "filled"),
    [
        ("", True),
        ("<target/>", True),
        ('<target state="new">Yes</target>', True),
        ("<target>Yes</target>", False),
        ('<target state="needs-translation">Oui</target>', False),
    ],
)
def test_which_xliff_targets_are_missing(target, filled):
    expected = f"<target {REVIEW}>YES</target>" if filled else target
    assert translated(shouting(), xliff(f"<source>Yes</source>{target}"), "xliff") == xliff(
        f"<source>Yes</source>{expected}"
    )


def test_an_xliff_template_gets_the_language():
    assert translated(shouting(), xliff(languages='source-language="en"'), "xliff") == xliff()


def test_xliff_2_marks_its_segment():
    file = '<xliff version="2.0" srcLang="en"{}><file><unit><segment{}><source>Hi <ph id="1"/></source>{}'
    file += "</segment></unit></file></xliff>"
    state = ' state="translated" subState="crossdec:needs-review-translation"'
    assert translated(shouting(), file.format("", "", ""), "xliff") == file.format(
        ' trgLang="fr"', state, '<target>HI <ph id="1"/></target>'
    )


def test_a_segmented_source_is_translated_by_sentence():
    marked = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'
    unit = f"<source>Hi. Go.</source><seg-source>{marked.format('Hi.', 'Go.')}</seg-source>"
    target = f"<target {REVIEW}>{marked.format('HI.', 'GO.')}</target>"
    assert translated(shouting(), xliff(unit), "xliff") == xliff(unit + target)


def test_xliff_entities_are_neither_loaded_nor_expanded_without_bound(tmp_path):
    (other := tmp_path / "other.txt").write_text("Other")
    growing = "".join(f'<!ENTITY e{i} "{f"&e{i + 1};" * 10}">' for i in range(9)) + '<!ENTITY e9 "ha">'
    for entities in (f'<!ENTITY e0 SYSTEM "{other.as_uri()}">', growing):
        with pytest.raises(CrossDecError, match="broken or over a limit"):
            translated(shouting(), f"<!DOCTYPE xliff [{entities}]>" + xliff("<source>&e0;</source>"), "xliff")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {"a": "Hi", "b": ["#fff", "/a/b", "a@b.org", "icon_home"]},
            {"a": "HI", "b": ["#fff", "/a/b", "a@b.org", "icon_home"]},
        ),
        ({"a": {"message": "Hi", "description": "Note"}}, {"a": {"message": "HI", "description": "Note"}}),
        ({"a": {"title": "Hi", "description": "Text"}}, {"a": {"title": "HI", "description": "TEXT"}}),
        (
            {"@@locale": "en", "a": "Hi", "@a": {"description": "Note"}},
            {"@@locale": "fr", "a": "HI", "@a": {"description": "Note"}},
        ),
    ],
)
def test_json_settings_and_notes_for_translators_stay(before, after):
    assert translated(shouting(), json.dumps(before), "json") == json.dumps(after)


def test_json_keeps_the_spelling_of_what_is_not_translated():
    text = '{ "n" :1.50e3,\t"a":"%s" , "a":"%s"}'
    assert translated(Rewriter("{} é".format), text % ("x", "\\u00e0"), "json") == text % (
        "x \\u00e9",
        "\\u00e0 \\u00e9",
    )


def test_i18next_keys_follow_the_plural_forms():
    output = translated(shouting("ru"), '{"cat_one": "cat", "cat_other": "cats"}', "json")
    assert output == '{"cat_one": "CAT", "cat_few": "CATS", "cat_many": "CATS", "cat_other": "CATS"}'


def test_previous_json_is_matched_by_key(tmp_path):
    (old := tmp_path / "fr.json").write_text(json.dumps({"a": "Oui", "b": "", "c": "Salut {{user}}"}))
    new = json.dumps({"a": "Yes", "b": "No", "c": "Hi {{name}}", "d": "Go"})
    output, warnings = through_file(shouting(), tmp_path / "en.json", new, previous=old)
    assert json.loads(output) == {"a": "Oui", "b": "NO", "c": "HI {{name}}", "d": "GO"}
    assert [warning.kind for warning in warnings] == ["previous"]

"""PO, XLIFF and JSON: what is filled, what is kept, and plural forms."""

import json
import re
import shutil
import subprocess

import polib
import pytest
from file_parts import DIRECTIVES, EVERY_FORMAT
from file_translators import Rewriter, answering, hostile, shouting, through_file, translated, unannotated
from hypothesis import given, settings

from crossdec import CrossDecError
from crossdec.formats import document_class
from crossdec.formats.document import Languages, Source
from crossdec.formats.po_entries import parse
from crossdec.text.segment import Kind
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
        ("de", "One file", ["ONE FILE", "%d FILES"]),
        ("fr", "One file", ["%d FILE", "%d FILES"]),  # the first form also serves for 0
        ("fr", "Just a file", ["JUST %d FILE", "%d FILES"]),
        ("fr", "Only that", ["%d FILES", "%d FILES"]),
        ("pt-PT", "One file", ["ONE FILE", "%d FILES"]),
        ("ja", "One file", ["%d FILES"]),
        ("ru", "%d file", ["%d FILE", "%d FILES", "%d FILES"]),
        ("ru", "One file", ["%d FILE", "%d FILES", "%d FILES"]),  # the first form also serves for 21
        ("ar", "One file", ["%d FILES", "ONE FILE", *["%d FILES"] * 4]),
    ],
)
def test_a_template_gets_the_language_and_its_plural_forms(language, singular, forms):
    entry = f'msgid "{singular}"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    catalogue = polib.pofile(translated(shouting(language), TEMPLATE + entry, "po"))
    assert list(catalogue[0].msgstr_plural.values()) == forms
    assert catalogue.metadata["Plural-Forms"].startswith(f"nplurals={len(forms)};")
    assert catalogue.metadata["Language"] == language.replace("-", "_")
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


@pytest.mark.parametrize(
    ("flag", "answer", "written"),
    [
        ("c", "%2$d chez %1$s à 5 %", "%2$d chez %1$s à 5 %%"),
        ("c", "%1$d chez %2$s", ""),
        ("python", "%2$d chez %1$s", ""),
    ],
)
def test_a_translation_may_number_the_directives_where_the_syntax_allows(flag, answer, written):
    text = translated(answering({"%s has %d": answer}), po((f"#, {flag}-format\n", "%s has %d", "")), "po")
    assert polib.pofile(text)[0].msgstr == written


def test_code_and_the_words_that_a_program_looks_for_are_copied():
    entries = [("", ">>> open(door)"), ("#. type: verbatim\n", " my $door;"), ("", "ltr"), ("", "Go")]
    text = translated(shouting(), po(*((*entry, "") for entry in entries)), "po")
    assert [entry.msgstr for entry in polib.pofile(text)] == [">>> open(door)", " my $door;", "ltr", "GO"]


def test_previous_po_entries_keep_their_text_and_their_state(tmp_path):
    (old := tmp_path / "old.po").write_text(
        po(("", "Yes", "Oui"), ("#, fuzzy\n", "No", "Non"), ("", "Go", "Va"))
    )
    new = po(("", "Yes", ""), ("", "No", ""), ("", "Go on", ""))
    output, _ = through_file(shouting(), tmp_path / "new.po", new, previous=old)
    current = po(("", "Yes", "Oui"), ("#, fuzzy\n", "No", "Non"), ("#, fuzzy\n", "Go on", "GO ON"))
    assert unannotated(output.decode()) == current + '\n#~ msgid "Go"\n#~ msgstr "Va"\n'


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


def test_symfony_s_catalogue_of_the_source_language_is_a_template(tmp_path):
    unit = "<source>door.open</source><target{}>{}</target>"
    english = xliff(unit.format("", "Open it"), languages='source-language="en" target-language="en"')
    output, _ = through_file(shouting(), path := tmp_path / "en.xlf", english)
    assert unannotated(output.decode()) == xliff(unit.format(f" {REVIEW}", "OPEN IT"))
    with pytest.raises(CrossDecError, match="would be lost"):
        translate_file(shouting(), path, path)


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
        (
            {"dir": "rtl", "to": "zh-Hant-TW", "lang": "en", "icon": "home", "a": "home", "key": "key"},
            {"dir": "rtl", "to": "zh-Hant-TW", "lang": "en", "icon": "home", "a": "HOME", "key": "KEY"},
        ),
        (
            {"a": ["Do MMMM YYYY", "d MMM 'at' h:mm a", "Do add a mm"], "timeZone": "Asia/Baku"},
            {"a": ["Do MMMM YYYY", "d MMM 'at' h:mm a", "DO ADD A MM"], "timeZone": "Asia/Baku"},
        ),
        (
            {"_comment": "A note", "href": "about", "target": "_blank", "text": "about"},
            {"_comment": "A note", "href": "about", "target": "_blank", "text": "ABOUT"},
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


@pytest.mark.parametrize(
    ("language", "source", "added"),
    [
        *((code, {}, {"cat_one": "{{count}} CAT", "cat_many": "{{count}} CATS"}) for code in ("fr", "pt-BR")),
        *((code, {}, {"cat_one": "ONE CAT", "cat_many": "{{count}} CATS"}) for code in ("es", "it")),
        ("de", {}, {"cat_one": "ONE CAT"}),
        (
            "fr",
            {"cat_zero": "No cats"},
            {"cat_zero": "NO CATS", "cat_one": "ONE CAT", "cat_many": "{{count}} CATS"},
        ),
        ("lv", {"cat_zero": "No cats"}, {"cat_zero": "{{count}} CATS", "cat_one": "{{count}} CAT"}),  # 10, 21
    ],
)
def test_an_i18next_form_that_several_counts_share_shows_the_count(language, source, added):
    source = {**source, "cat_one": "One cat", "cat_other": "{{count}} cats"}
    output = translated(shouting(language), json.dumps(source), "json")
    assert json.loads(output) == {**added, "cat_other": "{{count}} CATS"}


def accepted_by_msgfmt(text):
    """The translations, once msgfmt has found no fault in them."""
    command = ["msgfmt", "--check", "--use-fuzzy", "--output-file=-", "-"]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return [entry.msgstr for entry in polib.pofile(text)]


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
def test_a_french_sentence_is_written_in_every_format_syntax():
    french = Rewriter(lambda text: re.sub("The .* user", "L'usager à 5 % d'", text).replace("' ", "'"))
    found = dict(zip(DIRECTIVES, accepted_by_msgfmt(translated(french, EVERY_FORMAT, "po")), strict=True))
    assert all(found.values())
    assert found["java"] == "L’usager à 5 % d’{0} has {1} now"
    assert found["c"] == "L'usager à 5 %% d'%s has %d now"


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
@settings(max_examples=30)
@given(translator=hostile())
def test_msgfmt_accepts_every_format_syntax_from_a_hostile_translator(translator):
    accepted_by_msgfmt(translated(translator, EVERY_FORMAT, "po"))


@pytest.mark.parametrize(
    ("source", "read", "answer", "written"),
    [
        ("Don''t open ''{0}''", "Don't open '{0}'", "N'ouvrez pas '{0}'", "N’ouvrez pas ''{0}''"),
        ("Use '{' in {0}", "Use '{' in {0}", "Mets '{' dans l'{0}", "Mets '{' dans l’{0}"),
        ("Use '{' in {0}", "Use '{' in {0}", "Mets { dans {0}", ""),
        ("The user", "The user", "L'usager", "L''usager"),
    ],
)
def test_java_s_quoting(source, read, answer, written):
    text = translated(answering({read: answer}), po(("#, java-format\n", source, "")), "po")
    assert polib.pofile(text)[0].msgstr == written


def test_no_apostrophe_opens_an_icu_quotation():
    answers = {"Of <b>Anna</b>": "D'<b>Anna</b>", "Of {x1}": "D'{x1}", "The tree": "L'arbre 'vert'"}
    output = translated(answering(answers), json.dumps(["Of <b>Anna</b>", "The tree"]), "json")
    assert json.loads(output) == ["D’<b>Anna</b>", "L'arbre 'vert'"]
    assert "D’<ph>{0}</ph>" in translated(
        answering(answers), xliff("<source>Of <ph>{0}</ph></source>"), "xliff"
    )


@pytest.mark.parametrize(
    ("named", "tag", "posix"),
    [
        ("fr-CA", "fr-CA", "fr_CA"),
        ("sr@latin", "sr-Latn", "sr@latin"),
        ("ca@valencia", "ca-valencia", "ca@valencia"),
    ],
)
def test_each_format_spells_the_language_in_its_own_way(named, tag, posix):
    translator = shouting(named)
    for template in (TEMPLATE, po(language=tag[:2])):
        assert polib.pofile(translated(translator, template, "po")).metadata["Language"] == posix
    for declared in ("", f' target-language="{tag[:2]}"'):
        output = translated(translator, xliff(languages=f'source-language="en"{declared}'), "xliff")
        assert output == xliff(languages=f'source-language="en" target-language="{tag}"')
    assert translated(translator, '<html lang="en">', "html") == f'<html lang="{tag}">'
    assert json.loads(translated(translator, '{"@@locale": "en"}', "json")) == {
        "@@locale": tag.replace("-", "_")
    }


def test_a_catalogue_keeps_its_own_region_and_outgrows_ascii():
    template = po(("", "Tea", ""), language="de_AT").replace("UTF-8", "ASCII")
    catalogue = polib.pofile(translated(Rewriter("{} ß".format, "en", "de_DE"), template, "po"))
    assert catalogue.metadata == {"Language": "de_AT", "Content-Type": "text/plain; charset=UTF-8"}


def test_a_catalogue_in_another_script_is_refused():
    with pytest.raises(CrossDecError, match="a catalogue for 'sr@latin', but the model writes 'srp_Cyrl'"):
        translated(shouting("srp_Cyrl"), po(language="sr@latin"), "po")


DIALECTS = (
    'xmlns:mq="MQXliff" xmlns:m="http://www.memsource.com/mxlf/2.0" xmlns:sdl="urn:sdl" target-language="fr"'
)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('mq:locked="locked"', None),
        ('m:locked="true"', None),
        ('m:locked="false" m:confirmed="1"', 'm:locked="false" m:confirmed="0"'),
        ('approved="yes"', 'approved="no"'),
        ('mq:status="Proofread"', 'mq:status="PreTranslated"'),
    ],
)
def test_a_locked_unit_stays_and_a_filled_one_is_not_approved(before, after):
    def file(attributes, target=""):
        return xliff(f"<source>Yes</source>{target}", languages=DIALECTS).replace('id="0"', attributes)

    expected = file(after, f"<target {REVIEW}>YES</target>") if after else file(before)
    assert translated(shouting(), file(before), "xliff") == expected


@pytest.mark.parametrize("has_target", [False, True])
def test_trados_locks_and_confirms_single_sentences(has_target):
    marked = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'
    unit = f"<source>Hi. Go.</source><seg-source>{marked.format('Hi.', 'Go.')}</seg-source>"
    unit += '{}<sdl:seg-defs><sdl:seg id="1" locked="true"/><sdl:seg id="2" conf="{}"/></sdl:seg-defs>'
    source = unit.format(f"<target>{marked.format('', '')}</target>" if has_target else "", "ApprovedSignOff")
    expected = unit.format(f"<target {REVIEW}>{marked.format('', 'GO.')}</target>", "Draft")
    assert translated(shouting(), xliff(source, languages=DIALECTS), "xliff") == xliff(
        expected, languages=DIALECTS
    )


def test_text_between_markers_is_not_translated_even_across_elements_and_segments():
    sources = [
        'Use <sm id="m" translate="no"/>Green <pc id="1">House<em startRef="m"/> now</pc> '
        'or <sm id="n" translate="no"/>Red',
        'Door<em startRef="n"/> and <sm id="o" type="term"/>go<em startRef="o"/>',
    ]
    segments = "".join(f"<segment><source>{source}</source></segment>" for source in sources)
    file = f'<xliff version="2.0" srcLang="en" trgLang="fr"><file><unit>{segments}</unit></file></xliff>'
    targets = re.findall("<target>(.*?)</target>", translated(shouting(), file, "xliff"))
    assert [re.sub("<.*?>", "", target) for target in targets] == [
        "USE Green House NOW OR Red",
        "Door AND GO",
    ]


@pytest.mark.parametrize(
    "branch",
    [
        '<x id="START_BLOCK_{0}"/> {1} <x id="CLOSE_BLOCK_{0}_1"/>',
        '<pc id="{0}" equivStart="START_BLOCK_{0}" equivEnd="CLOSE_BLOCK_{0}"> {1} </pc>',
    ],
)
def test_no_sentence_crosses_a_block_of_angular(branch):
    file = Source(xliff(f"<source>{branch.format('IF', 'Go')}{branch.format('ELSE', 'Stay')}</source>"), "a")
    (passage,) = document_class("xliff")(file, Languages()).passages
    assert passage.segment.shape == f"Go {Kind.BREAK}{Kind.BREAK} Stay"


@pytest.mark.parametrize(
    "pair",
    [
        '<x id="START_TAG_{0}" equiv-text="&lt;{0}&gt;"/>{1}<x id="CLOSE_TAG_{0}" equiv-text="&lt;/{0}>"/>',
        '<pc id="{0}" dispStart="&lt;{0} class=&quot;a&quot;&gt;" dispEnd="&lt;/{0}&gt;">{1}</pc>',
        '<bpt id="{0}">&lt;{0}&gt;</bpt>{1}<ept id="{0}">&lt;/{0}&gt;</ept>',
    ],
)
def test_a_page_s_code_and_icons_stay_in_xliff(pair):
    text = (
        f"{pair.format('mat-icon', 'home')} {{}} {pair.format('code', 'a &lt; b')} {pair.format('b', '{}')}"
    )
    source = f"<source>{text.format('Type', 'now')}</source>"
    target = f"<target {REVIEW}>{text.format('TYPE', 'NOW')}</target>"
    assert translated(shouting(), xliff(source), "xliff") == xliff(source + target)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('msgid "a"\n', "line 1: an entry without msgstr"),
        ('msgid "a"\n\nmsgid "b"\nmsgstr ""\n', "line 3: out of place"),
        ('msgid "a"\nmsgstr ""\nmsgstr ""\n', "line 3: out of place"),
        ('# A comment.\n"a"\n', "line 2: out of place"),
        ('msgid "\\351"\nmsgstr ""\n', "line 1: escaped bytes that are not utf-8"),
    ],
)
def test_a_damaged_po_entry_is_refused(entry, message):
    with pytest.raises(CrossDecError, match=message):
        translated(shouting(), entry, "po")


@pytest.mark.heavy
def test_po_is_read_as_polib_reads_it(data_dir):
    for path in (data_dir / "formats" / "django-comments.fr.po", data_dir / "gimp-en-fr" / "gimp.fr.po"):
        theirs, ours = polib.pofile(str(path)), parse(path.read_text("utf-8").split("\n"), path.name, "utf-8")
        assert ours.metadata == theirs.metadata
        assert [(e.key, e.msgid_plural, e.forms, e.flags, e.is_obsolete) for e in ours.entries] == [
            (
                (e.msgctxt, e.msgid),
                e.msgid_plural,
                [*e.msgstr_plural.values()] or [e.msgstr],
                e.flags,
                e.obsolete,
            )
            for e in theirs
        ]


def test_previous_json_is_matched_by_key(tmp_path):
    (old := tmp_path / "fr.json").write_text(json.dumps({"a": "Oui", "b": "", "c": "Salut {{user}}"}))
    new = json.dumps({"a": "Yes", "b": "No", "c": "Hi {{name}}", "d": "Go"})
    output, warnings = through_file(shouting(), tmp_path / "en.json", new, previous=old)
    assert json.loads(output) == {"a": "Oui", "b": "NO", "c": "HI {{name}}", "d": "GO"}
    assert [warning.kind for warning in warnings] == ["previous"]

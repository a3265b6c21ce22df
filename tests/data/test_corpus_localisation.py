"""TMX, XLIFF and PO."""

import subprocess
import sys

import pytest
from corpus_files import PAIRS, read, save, tmx, tmx_units, xliff1_file, xliff2_file

from crossdec.data.corpus import read_pairs


@pytest.fixture(autouse=True)
def reports(caplog):
    caplog.set_level("INFO", logger="crossdec")


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ('A <bpt i="1">&lt;b></bpt>big<ept i="1">&lt;/b></ept> cat', "A big cat"),
        ('<ph x="1"/> A <ph>&lt;img alt="<sub>dog</sub>"></ph> cat <it pos="end"/>', "A cat"),
        ("One<ph>&lt;br/></ph>two", "One two"),
        ("A <hi>big <hi>black</hi></hi> c<!-- note -->at", "A big black cat"),
        ("<![CDATA[a < b]]> &#233;", "a < b é"),
        ("\n      A wrapped\n      line\n    ", "A wrapped line"),
        ("Two  spaces\nand a break ", "Two  spaces\nand a break "),
    ],
)
def test_tmx_segment_text(xml, text, tmp_path):
    assert read(save(tmp_path / "a.tmx", tmx_units([{"en": xml, "fr": "x"}]))) == [(text, "x")]


def test_tmx_variants(tmp_path, caplog):
    units = [{"en-US": "Car", "fr-FR": "Voiture", "fr-CA": "Char"}, {"en": "No"}, {"en": "Yes", "de": "Ja"}]
    path = save(tmp_path / "a.tmx", tmx_units(units))
    assert read(path, "en", "fr_CA") == [("Car", "Char")]
    assert "skipped: 1 untranslated, 1 in other languages" in caplog.text
    assert read(path, "fr-FR", "fr-CA") == [("Voiture", "Char")]
    with pytest.raises(ValueError, match=r"line 2: 'fr' could mean 'fr-fr' or 'fr-ca'.*`target_lang"):
        read(path)
    with pytest.raises(ValueError, match=r"'en-us', 'fr-ca', 'fr-fr'.*`source_lang"):
        read(path, None, None)


def test_the_narrower_of_two_requests_takes_its_variant_first(tmp_path):
    path = save(tmp_path / "a.tmx", tmx_units([{"en-US": "Color", "en-GB": "Colour"}]))
    assert read(path, "en", "en-GB") == [("Color", "Colour")]
    assert read(path, "en-GB", "en") == [("Colour", "Color")]


@pytest.mark.parametrize(
    ("declared", "saved"),
    [("ISO-8859-1", "latin-1"), ("windows-1252", "cp1252"), ("UTF-16", "utf-8"), ("UTF-8", "utf-16")],
)
def test_xml_declarations_true_and_stale(declared, saved, tmp_path):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n' + tmx(PAIRS[:1])
    assert read(save(tmp_path / "a.tmx", text, saved)) == PAIRS[:1]


def test_internal_entities_are_expanded(tmp_path):
    text = tmx_units(
        [{"en": "Use &app;", "fr": "x"}], '<!DOCTYPE tmx SYSTEM "tmx14.dtd" [<!ENTITY app "Ink">]>'
    )
    assert read(save(tmp_path / "a.tmx", text)) == [("Use Ink", "x")]


@pytest.mark.parametrize(
    "doctype", ['<!DOCTYPE tmx [<!ENTITY e SYSTEM "{}/e.txt">]>', '<!DOCTYPE tmx SYSTEM "{}/e.dtd">']
)
def test_external_entities_are_neither_loaded_nor_dropped(doctype, tmp_path):
    save(tmp_path / "e.txt", "outside")
    save(tmp_path / "e.dtd", '<!ENTITY e "outside">')
    text = tmx_units([{"en": "a &e;", "fr": "x"}], doctype.format(tmp_path.as_uri()))
    with pytest.raises(ValueError, match=r"line 2.*'e' not defined"):
        read(save(tmp_path / "a.tmx", text))


LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            tmx_units([{"en": "&e9;", "fr": "x"}], f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]>'),
            "over a limit",
        ),
        (tmx_units([{"en": "<hi>" * 300 + "</hi>" * 300, "fr": "x"}]), "line 2.*over a limit"),
        (tmx_units([{"en": "a", "fr": "b"}, {"en": "a & b", "fr": "x"}]), "line 3"),
        (tmx(PAIRS)[:-20], "line 7"),
        ("<html/>", "<html>, not <tmx>"),
    ],
    ids=["expansion", "nesting", "ampersand", "truncated", "another format"],
)
def test_broken_xml(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(save(tmp_path / "a.tmx", text))


def test_an_endless_unit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("crossdec.data.readers.localisation.MAX_UNIT", 100_000)
    with pytest.raises(ValueError, match="without ending a unit"):
        read(save(tmp_path / "a.tmx", tmx_units([{"en": "<ph/>" * 50_000, "fr": "x"}])))


def test_xliff_1(tmp_path, caplog):
    body = """
    <trans-unit><source>A <g id="1">big</g> <x id="2"/> cat</source><target>Un <mrk>gros</mrk> chat</target>
      <alt-trans><source>Other</source><target>Autre</target></alt-trans></trans-unit>
    <trans-unit xml:space="preserve"><source>a\n b</source><target state="final">a\n b</target></trans-unit>
    <trans-unit><source>None</source><alt-trans><target>Guess</target></alt-trans></trans-unit>
    <trans-unit><source>Copy</source><target state="new">Copy</target></trans-unit>
    <trans-unit><source>Rough</source><target state="needs-review-translation">Brut</target></trans-unit>
    <group translate="no"><trans-unit><source>Ink</source><target>Ink</target></trans-unit></group>"""
    pairs = read(save(tmp_path / "a.xlf", xliff1_file(body)))
    assert pairs == [("A big cat", "Un gros chat"), ("a\n b", "a\n b")]
    assert "skipped: 2 untranslated, 1 fuzzy, 1 not to be translated" in caplog.text


def test_xliff_2(tmp_path):
    body = """<unit><originalData><data id="d">&lt;b></data></originalData>
    <segment><source><pc id="1">One</pc><ph id="2"/>.</source><target><sc id="1"/>Un<ec/>.</target></segment>
    <ignorable><source> </source></ignorable>
    <segment><source>Two<cp hex="0007"/></source><target>Deux</target></segment>
    <segment state="initial"><source>Copy</source><target>Copy</target></segment></unit>"""
    assert read(save(tmp_path / "a.xlf", xliff2_file(body))) == [("One.", "Un."), ("Two\a", "Deux")]


CATALOGUE = r"""#no space after the mark
msgid ""
msgstr "Language: fr_FR\n"

msgctxt "menu"
msgid ""
"Open "
"\"it\""
msgstr "Ouvrir"

msgid "%d cat"
msgid_plural "%d cats"
msgstr[0] "%d chat"
msgstr[1] "%d chats"

#, fuzzy, c-format
msgid "Rough"
msgstr "Brut"

msgid "None"
msgstr ""

#~ msgid "Old"
#~ msgstr "Vieux"

msgid "OK"
msgstr "OK"
#:
"""


def test_po(tmp_path, caplog):
    pairs = read(save(tmp_path / "a.po", CATALOGUE))
    assert pairs == [('Open "it"', "Ouvrir"), ("%d cat", "%d chat"), ("%d cats", "%d chats"), ("OK", "OK")]
    assert "skipped: 1 fuzzy, 1 untranslated, 1 obsolete" in caplog.text


def test_po_singular_follows_the_plural_rule(tmp_path):
    text = r"""msgid ""
msgstr "Plural-Forms: nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;\n"

msgid "cat"
msgid_plural "cats"
msgstr[0] "zero"
msgstr[1] "one"
msgstr[2] "many"
"""
    assert read(save(tmp_path / "a.po", text)) == [("cats", "zero"), ("cat", "one"), ("cats", "many")]


@pytest.mark.parametrize("line", ['msgstr "Ouvrir', r'msgstr "Ouvrir\"', 'msgctxt "twice"'])
def test_broken_po_names_the_line(line, tmp_path):
    with pytest.raises(ValueError, match=r"a\.po, line 9"):
        read(save(tmp_path / "a.po", CATALOGUE.replace('msgstr "Ouvrir"', line)))


@pytest.mark.parametrize(
    ("charset", "word"), [("macintosh", "été"), ("ISO-8859-15", "œuf à 5 €"), ("KOI8-R", "да")]
)
def test_the_declared_charset_is_believed(charset, word, tmp_path):
    files = {
        "a.po": f'msgid ""\nmsgstr "Content-Type: text/plain; charset={charset}\\n"\n\n'
        f'msgid "a"\nmsgstr "{word}"',
        "a.tmx": f"<?xml version='1.0' encoding='{charset}'?>" + tmx([("a", word)]),
    }
    for name, text in files.items():
        assert read(save(tmp_path / name, text, charset)) == [("a", word)]


@pytest.mark.parametrize(
    ("charset", "escaped"), [("UTF-8", r"\303\251\xc3\xa9"), ("ISO-8859-1", r"\351\xe9")]
)
def test_po_escapes_and_flags_as_gettext_reads_them(charset, escaped, tmp_path):
    text = rf"""msgid ""
msgstr "Content-Type: text/plain; charset={charset}\n"

#,fuzzy
msgid "Rough"
msgstr "Brut"

msgid"\101 \42bell\42\a \\101"
msgstr "{escaped}"
"""
    assert read(save(tmp_path / "a.po", text)) == [('A "bell"\a \\101', "éé")]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ('<x id="1" equiv-text="{name}"/>', "Hi {name} !"),
        ('<ph id="1">%s</ph>', "Hi %s !"),
        ('<x id="INTERPOLATION"/>', "Hi {INTERPOLATION} !"),
        ('<x id="START_BOLD_TEXT" equiv-text="&lt;b>"/>', "Hi !"),
        ('<x id="1" ctype="image"/>', "Hi !"),
        ('<ph id="1">&lt;img/></ph>', "Hi !"),
    ],
)
def test_xliff_1_keeps_variables_and_drops_formatting(code, text, tmp_path):
    body = f"<trans-unit><source>Hi {code} !</source><target>Hi {code} !</target></trans-unit>"
    assert read(save(tmp_path / "a.xlf", xliff1_file(body))) == [(text, text)]


def test_xliff_2_variables_are_spelled_by_their_unit(tmp_path):
    segment = (
        '<segment><source>Hi <ph id="1" dataRef="d"/></source><target>Salut <ph id="1" equiv="%s"/></target>'
    )
    body = f'<unit><originalData><data id="d">%s</data></originalData>{f"{segment}</segment>" * 2}</unit>'
    assert read(save(tmp_path / "a.xlf", xliff2_file(body))) == [("Hi %s", "Salut %s")] * 2


def test_sdlxliff_is_read_by_sentence_without_deleted_text(tmp_path, caplog):
    def marked(*sentences):
        return " ".join(f'<mrk mtype="seg" mid="{i}">{text}</mrk>' for i, text in enumerate(sentences, 1))

    changed = '<mrk mtype="x-sdl-deleted">Trois</mrk><mrk mtype="x-sdl-added">Deux</mrk>.'
    body = f"""<trans-unit xmlns:sdl="urn:sdl"><source>One. Two. Three. Four.</source>
    <seg-source>{marked("One.", "Two.", "Three.", "Four.")}</seg-source>
    <target><g id="1">{marked("Un.", changed, "", "Cinq.")}</g></target>
    <sdl:seg-defs><sdl:seg id="1" conf="Translated"/><sdl:seg id="4" conf="Draft"/></sdl:seg-defs>
    </trans-unit>"""
    assert read(save(tmp_path / "a.sdlxliff", xliff1_file(body))) == [("One.", "Un."), ("Two.", "Deux.")]
    assert "skipped: 1 untranslated, 1 fuzzy" in caplog.text


def memory(path, source="en", target="fr"):
    return list(read_pairs(path, source_lang=source, target_lang=target))


def test_a_memorys_pairs_have_their_contexts_and_their_text_as_written(tmp_path):
    catalogue = r"""msgid ""
    msgstr "Language: ru\nX-Source-Language: en\nPlural-Forms: nplurals=3; plural=n==1 ? 0 : n<5 ? 1 : 2;\n"

    msgctxt "menu"
    msgid " _Open %s\nnow\n"
    msgstr " _Открыть %s\nсейчас\n"

    msgid "%d file"
    msgid_plural "%d files"
    msgstr[0] "%d файл"
    msgstr[1] "%d файла"
    msgstr[2] "%d файлов"
    """
    expected = [
        (" _Open %s\nnow\n", " _Открыть %s\nсейчас\n", "menu"),
        ("%d file", "%d файл", ""),
        ("%d files", "%d файла", "[1]"),
        ("%d files", "%d файлов", "[2]"),
    ]
    assert memory(save(tmp_path / "a.po", catalogue), "en", "ru") == expected
    assert memory(tmp_path / "a.po", "ru", "en") == [(b, a, context) for a, b, context in expected]
    sides = "<source>Open</source><target>Ouvrir</target>"
    save(tmp_path / "1.xlf", xliff1_file(f'<trans-unit id="7" resname="menu.open">{sides}</trans-unit>'))
    save(tmp_path / "2.xlf", xliff2_file(f'<unit id="7" name="menu.open"><segment>{sides}</segment></unit>'))
    save(tmp_path / "en.json", '{"menu": {"open": "Open"}}')
    save(tmp_path / "fr.json", '{"menu": {"open": "Ouvrir"}}')
    for name in ("1.xlf", "2.xlf", "fr.json"):
        assert memory(tmp_path / name) == [("Open", "Ouvrir", "menu.open")]
    assert memory(save(tmp_path / "a.tmx", tmx(PAIRS))) == [(*pair, "") for pair in PAIRS]


@pytest.mark.parametrize(
    ("unit", "target", "note", "is_read"),
    [
        ("", 'state-qualifier="mt-suggestion"', "", False),
        ("", 'state="translated" state-qualifier="leveraged-mt"', "", False),
        ("", 'state="needs-review-translation" state-qualifier="exact-match"', "crossdec", False),
        ("", 'state="translated" state-qualifier="mt-suggestion"', "crossdec", True),
        ("", 'state="final" state-qualifier="mt-suggestion"', "", True),
        ('approved="yes"', 'state-qualifier="mt-suggestion"', "", True),
        ('xmlns:mq="MQXliff" mq:status="MachineTranslated"', "", "", False),
        ('xmlns:mq="MQXliff" mq:status="ManuallyConfirmed"', "", "", True),
        ('xmlns:m="urn:m" m:confirmed="0"', "", "", False),
    ],
)
def test_a_machine_translation_in_xliff_is_read_only_once_reviewed(unit, target, note, is_read, tmp_path):
    body = f"""<trans-unit><source>Yes</source><target>Oui</target></trans-unit>
    <trans-unit {unit}><source>No</source><target {target}>Non</target><note from="{note}"/></trans-unit>"""
    assert read(save(tmp_path / "a.xlf", xliff1_file(body)))[1:] == ([("No", "Non")] if is_read else [])


def test_a_machine_translation_in_tmx_is_read_only_once_a_person_has_changed_it(tmp_path):
    units = tmx([("a", "1"), ("b", "2"), ("c", "3"), ("d", "4")])
    for tag in (
        '<tu creationid="MT!">',
        '<tu creationid="MT!" changeid="anne">',
        '<tu ><prop type="x-ConfirmationLevel">Draft</prop>',
    ):
        units = units.replace("<tu>", tag, 1)
    assert read(save(tmp_path / "a.tmx", units)) == [("b", "2"), ("d", "4")]


@pytest.mark.heavy
def test_reading_a_memory_does_not_import_the_libraries_of_datasets(tmp_path):
    program = """import importlib.util, sys
sys.modules["crossdec"] = importlib.util.module_from_spec(importlib.util.find_spec("crossdec"))
from crossdec.data.corpus import read_pairs
print(len(list(read_pairs(sys.argv[1], source_lang="en", target_lang="fr"))))
print({"datasets", "pyarrow", "torch"} & set(sys.modules))"""
    path = save(tmp_path / "a.tmx", tmx(PAIRS))
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True).split() == ["6", "set()"]

"""Updating a translated catalogue loses nothing that a person wrote. Other parsers are the judges."""

import io
import itertools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import polib
import pytest
from file_translators import answering, shouting, unannotated
from hypothesis import given, settings
from hypothesis import strategies as st

from crossdec import CrossDecError
from crossdec.translation.files import translate_file

CASES = Path(__file__).parent / "cases" / "updates"
needs_gettext = pytest.mark.skipif(not shutil.which("msgmerge"), reason="gettext is not installed")


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    """Each output leaves a record, and these tests write thousands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def update(folder, suffix, source, previous, /, **options):
    """The docs' command, on files with this content. Returns the new content and the warnings."""
    (new := folder / f"en{suffix}").write_text(source, "utf-8")
    (old := folder / f"fr{suffix}").write_text(previous, "utf-8")
    warnings = translate_file(shouting(), new, old, **{"previous": old, **options})
    return old.read_text("utf-8"), warnings


# A history is a list of messages, each with what a person did to it and how its source then changed.
CHANGES = {
    "same": lambda text: text,
    "stop": lambda text: f"{text}.",
    "words": lambda text: f"never {text}",
    "placeholder": lambda text: f"{text} %s",
    "gone": lambda text: None,
}
WRITTEN = st.sampled_from(["été", 'un "mot" \\', "a < b & c", "deux\nlignes", "très long " * 9 + "fin"])


@st.composite
def histories(draw):
    serial = itertools.count()

    def maybe(texts=WRITTEN):
        return f"{draw(texts)} n{next(serial)}n" if draw(st.booleans()) else ""

    remarks = WRITTEN.filter(lambda text: "\n" not in text)
    messages = []
    for i in range(draw(st.integers(1, 5))):
        old = f"open door {i}"
        messages.append(
            {
                "id": f"k{i}",
                "old": None if draw(st.integers(0, 5)) == 5 else old,
                "new": CHANGES[draw(st.sampled_from(list(CHANGES)))](old),
                "translation": maybe(),
                "note": maybe(remarks),
                "state": draw(st.sampled_from(["reviewed", "draft", "odd"])),
                "own": maybe() if draw(st.integers(0, 3)) == 3 else "",  # the source's own translation
            }
        )
    return (
        [m for m in messages if m["old"]],
        [m for m in draw(st.permutations(messages)) if m["new"]],
        maybe(remarks),
    )


def po_pair(before, after, remark):
    old, new = polib.POFile(), polib.POFile()
    new.metadata = {"Content-Type": "text/plain; charset=UTF-8", "Last-Translator": "FULL NAME"}
    old.metadata, old.header = new.metadata | {"Language": "fr", "Last-Translator": remark}, remark
    for m in before:
        flags, is_obsolete = ["fuzzy"] if m["state"] == "draft" else [], m["state"] == "odd"
        texts = {"msgid": m["old"], "msgstr": m["translation"], "tcomment": m["note"]}
        old.append(polib.POEntry(**texts, flags=flags, obsolete=is_obsolete))
    for m in after:
        has_directive = "%s" in m["new"]
        own = "" if has_directive else m["own"]
        new.append(polib.POEntry(msgid=m["new"], msgstr=own, flags=["c-format"] if has_directive else []))
    return str(new), str(old)


def po_text(content):
    file = polib.pofile(content)
    comments = [polib.unescape(entry.tcomment) for entry in file]
    texts = [text for entry in file for text in (entry.msgstr, entry.tcomment)]
    return " ".join([file.header, *file.metadata.values(), *texts, *comments])


def xliff_file(version, units, remark=""):
    def unit(key, source, target, note="", state=""):
        comment = f"<!-- {note} -->" if state == "odd" else ""
        note = f'<note from="reviewer">{escape(note)}</note>' if note and not comment else ""
        state = {"reviewed": ' state="final"', "draft": ' state="translated"'}.get(state, "")
        source, target = f"<source>{source}</source>", escape(target)
        if version == "1.2":
            target = target and f"<target{state}>{target}</target>"
            return f'{comment}<trans-unit id="{key}">{source}{target}{note}</trans-unit>'
        segment = f"<segment{state}>{source}{target and f'<target>{target}</target>'}</segment>"
        return f'<unit id="{key}">{note and f"<notes>{note}</notes>"}{comment}{segment}</unit>'

    body, wrapper = "\n".join(unit(*one) for one in units), "header" if version == "1.2" else "notes"
    notes = remark and f"<{wrapper}><note>{escape(remark)}</note></{wrapper}>"
    root = f'<xliff xmlns="urn:oasis:names:tc:xliff:document:{version}" version="{version}"'
    if version == "1.2":
        return f'{root}><file source-language="en">{notes}<body>{body}</body></file></xliff>'
    return f'{root} srcLang="en"><file id="f">{notes}{body}</file></xliff>'


def xliff_pair(new_version, old_version):
    return lambda before, after, remark: (
        xliff_file(new_version, [(m["id"], m["new"], m["own"]) for m in after]),
        xliff_file(
            old_version,
            [(m["id"], m["old"], m["translation"], m["note"], m["state"]) for m in before],
            remark,
        ),
    )


def xliff_text(content):
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return " ".join(element.text or "" for element in ElementTree.fromstring(content, parser).iter())


def json_pair(before, after, remark):
    def tree(messages, value):
        listed = [value(m) for m in messages if m["state"] == "odd"]
        nested = {m["id"]: value(m) for m in messages if m["state"] == "draft"}
        return {m["id"]: value(m) for m in messages if m["state"] == "reviewed"} | {
            "list": listed,
            "in": nested,
        }

    old = tree(before, lambda m: m["translation"])
    old["in"] |= {f"{m['id']}_note": [m["note"]] for m in before}
    return json.dumps(tree(after, lambda m: m["new"]), indent=2), json.dumps({"about": remark} | old)


def json_text(content):
    def strings(value):
        inner = value.values() if isinstance(value, dict) else value
        return [value] if isinstance(value, str) else [text for one in inner for text in strings(one)]

    return " ".join(strings(json.loads(content)))


FORMATS = {
    "po": (".po", po_pair, po_text),
    "xliff 1": (".xlf", xliff_pair("1.2", "1.2"), xliff_text),
    "xliff 2": (".xlf", xliff_pair("2.0", "2.0"), xliff_text),
    "xliff 1 to 2": (".xlf", xliff_pair("2.0", "1.2"), xliff_text),
    "json": (".json", json_pair, json_text),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=60)
@given(history=histories(), is_named=st.sampled_from([True, True, False]))
def test_what_a_person_wrote_stays_or_the_command_refuses(name, history, is_named):
    suffix, make, read = FORMATS[name]
    source, previous = make(*history)
    written = [m[key] for m in history[0] for key in ("translation", "note")] + [history[2]]
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        try:
            output, _ = update(folder, suffix, source, previous, **({} if is_named else {"previous": None}))
        except FileExistsError:
            assert (folder / f"fr{suffix}").read_text("utf-8") == previous
            assert not is_named or name == "json"  # which alone has nowhere to put a displaced translation
            return
        for text in written:
            assert " ".join(text.split()) in " ".join(read(output).split())
        if is_named:
            assert update(folder, suffix, source, output)[0] == output
        if name == "po" and shutil.which("msgfmt"):
            subprocess.run(
                ["msgfmt", "--check-format", "--use-fuzzy", "-o", folder / "mo", folder / "fr.po"], check=True
            )


HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
TEMPLATE = f"""# SOME DESCRIPTIVE TITLE.
#, fuzzy
{HEADER}"POT-Creation-Date: 2026-02-02\\n"
"Last-Translator: FULL NAME\\n"

#. New note.
#: new.c:1
#, c-format
msgid "Delete %s from the disk?"
msgstr ""

msgctxt "menu"
msgid "Print the page"
msgstr ""

msgid "Back again"
msgstr ""

msgid "Still in doubt"
msgstr ""

msgid "A file"
msgid_plural "Some files"
msgstr[0] ""
msgstr[1] ""
"""
REVIEWED = f"""# The French team.
{HEADER}"POT-Creation-Date: 2026-01-01\\n"
"Last-Translator: French team <fr@example.org>\\n"
"Language: fr\\n"
"Plural-Forms: nplurals=2; plural=(n > 1);\\n"
"X-Style: formal\\n"

# First line.
# Second line.
#. Old note.
#: old.c:1
#, c-format
msgid "Delete %s from the disk"
msgstr "Effacer %s du disque"

msgid "Print the page"
msgstr "Imprimer la page"

#, fuzzy
#| msgid "In doubt"
msgid "Still in doubt"
msgstr "Dans le doute"

msgid "A file"
msgid_plural "Some files"
msgstr[0] "Un fichier"
msgstr[1] "Des fichiers"

# Why it went.
msgctxt "x"
msgid "Zzz"
msgid_plural "Zzzs"
msgstr[0] "Qqq"
msgstr[1] "Qqqs\\n"

msgid "Never translated"
msgstr ""

# It may return.
#~ msgid "Back again"
#~ msgstr "De retour"
"""


@needs_gettext
@pytest.mark.parametrize(
    "contents",
    [
        (TEMPLATE, REVIEWED),
        [(CASES / name).read_text("utf-8") for name in ("template.pot", "reviewed.fr.po")],
    ],
    ids=["every kind of entry", "a full stop"],
)
def test_a_merge_is_that_of_msgmerge(contents, tmp_path):
    def parts(content):
        file = polib.pofile(content)
        fields = (
            "msgctxt",
            "msgid",
            "msgstr",
            "msgstr_plural",
            "tcomment",
            "comment",
            "occurrences",
            "obsolete",
        )
        entries = [[getattr(e, key) for key in (*fields, "previous_msgid")] + sorted(e.flags) for e in file]
        return file.header, file.metadata, bool(file.metadata_is_fuzzy), entries

    (tmp_path / "old.po").write_text(contents[1], "utf-8")
    output, warnings = update(tmp_path, ".po", *contents)
    command = ["msgmerge", "--previous", "--quiet", tmp_path / "old.po", tmp_path / "en.po"]
    assert parts(output) == parts(subprocess.run(command, capture_output=True, check=True).stdout.decode())
    assert [warning.kind for warning in warnings] == ["stale"] * output.count('#| msgid "In doubt"')


def test_a_source_with_other_words_or_directives_does_not_inherit_a_translation(tmp_path):
    source = f'{HEADER}\nmsgid "Disable backups"\nmsgstr ""\n\n#, c-format\nmsgid "%s left"\nmsgstr ""\n'
    previous = f'{HEADER}\nmsgid "Enable backups"\nmsgstr "Activer"\n\nmsgid "%s left"\nmsgstr "Parti"\n'
    output, warnings = update(tmp_path, ".po", source, previous)
    assert [
        (entry.msgstr, entry.tcomment, entry.obsolete) for entry in polib.pofile(unannotated(output))
    ] == [
        ("DISABLE BACKUPS", "", False),
        ("%s LEFT", "Earlier translation: Parti", False),
        ("Activer", "", True),
    ]
    assert [warning.kind for warning in warnings] == ["previous"]


@pytest.mark.parametrize(
    ("state", "is_output", "target", "displaced"),
    [
        ("final", True, "Ouais", None),
        ("final", False, "Oui", "Ouais"),
        ("needs-review-translation", True, "Oui", "Ouais"),
    ],
)
def test_of_two_translations_the_output_s_stays_unless_it_is_a_draft(
    state, is_output, target, displaced, tmp_path
):
    (other := tmp_path / "other").mkdir()
    flag = "" if state == "final" else "#, fuzzy\n"
    unit = '<xliff><file><body><trans-unit id="a"><source>Yes</source><target state="{}">{}</target>'
    unit += "</trans-unit></body></file></xliff>"
    files = {
        ".po": (f'{HEADER}\nmsgid "Yes"\nmsgstr "Oui"\n', f'{HEADER}\n{flag}msgid "Yes"\nmsgstr "Ouais"\n'),
        ".xlf": (unit.format("final", "Oui"), unit.format(state, "Ouais")),
    }
    found = {}
    for suffix, (source, previous) in files.items():
        (copy := other / f"old{suffix}").write_text(previous)
        options = {} if is_output else {"previous": copy, "overwrite": True}
        found[suffix] = update(tmp_path, suffix, source, previous, **options)[0]
    (entry,), root = polib.pofile(found[".po"]), ElementTree.fromstring(found[".xlf"])
    assert (entry.msgstr, entry.tcomment or None) == (
        target,
        displaced and f"Earlier translation: {displaced}",
    )
    assert root.findtext(".//target") == target
    assert root.findtext(".//note") == (displaced and f'Earlier translation of "Yes": {displaced}')


def test_xliff_keeps_states_approvals_notes_and_alternatives(tmp_path):
    alternative = "<alt-trans><target>Ouvrez</target></alt-trans>"
    previous = (CASES / "reviewed.fr.xlf").read_text("utf-8")
    previous = previous.replace("</note>", f"</note>{alternative}").replace(
        "<trans-unit", '<trans-unit approved="yes"'
    )
    output, _ = update(tmp_path, ".xlf", (CASES / "app.en.xlf").read_text("utf-8"), previous)
    assert output.splitlines()[2:4] == [
        '<trans-unit id="a"><source>Close the window.</source><target state="needs-review-translation">'
        'Fermer (relu)</target><note>Earlier translation of "Close the window": Fermer (relu)</note>'
        "</trans-unit>",
        '<trans-unit id="b" approved="yes"><source>Open the door</source><target state="final">Ouvrir (relu)'
        f'</target><note from="reviewer">Legal wording</note>{alternative}</trans-unit>',
    ]


def test_text_in_an_unknown_xliff_extension_is_not_dropped(tmp_path):
    source = (CASES / "app.en.xlf").read_text("utf-8")
    previous = source.replace(
        "</trans-unit>", '<x:remark xmlns:x="urn:x">Ask legal</x:remark></trans-unit>', 1
    )
    with pytest.raises(CrossDecError, match="would be lost, such as 'Ask legal'"):
        update(tmp_path, ".xlf", source, previous)


def test_json_keeps_extra_keys_in_their_places_and_edited_settings(tmp_path):
    source = {"a": "Yes", "help": "/help", "first": 0, "in": {}, "c": "New"}
    previous = {
        "x": [1],
        "a": "Oui",
        "help": "/fr/aide",
        "first": 1,
        "in": {"y": "Y", "z": "Z"},
        "end": "Fin",
    }
    output, warnings = update(tmp_path, ".json", json.dumps(source, indent=1), json.dumps(previous))
    assert list(json.loads(output).items()) == [*list(previous.items())[:-1], ("c", "NEW"), ("end", "Fin")]
    assert [warning.line for warning in warnings] == [3, 4]


@pytest.mark.parametrize(
    ("source", "previous", "cause"),
    [
        (["New", "Yes", "No"], ["Oui", "Non"], "it has 2 items and its source 3"),
        (["No"], ["Oui", "Non"], "it has 2 items and its source 1"),
        ("Left: {n}", "Reste", "placeholder 'n'"),
        ("Left: %d of %d", "Reste %d", "placeholder '2'"),
        ("{n, plural, other {Left for {who}}}", "{n, plural, other {Reste}}", "placeholder 'who'"),
        ({"title": "Yes"}, "Oui", "a JSON string and its source a JSON object"),
    ],
)
def test_json_that_no_longer_fits_is_refused_in_place_and_otherwise_reported(
    source, previous, cause, tmp_path
):
    files = json.dumps({"a": source}), json.dumps({"a": previous})
    with pytest.raises(CrossDecError, match=cause):
        update(tmp_path, ".json", *files)
    fresh = io.BytesIO()
    translate_file(shouting(), tmp_path / "en.json", fresh)
    output, (warning,) = update(tmp_path, ".json", *files, overwrite=True)
    assert output == fresh.getvalue().decode() and cause in warning.message


@pytest.mark.parametrize(
    ("source", "previous"),
    [
        ({"a": ["New", "Yes"]}, {"a": ["Neuf", "Oui"]}),
        ({"a": "%s of %s"}, {"a": "%2$s : %1$s, à 100 % sûr"}),
        ({"a": "{n, plural, one {Book} other {Books}}"}, {"a": "{n, plural, one {Livre} other {# livres}}"}),
        (
            {"a_one": "{{count}} cat", "a_other": "{{count}} cats"},
            {"a_one": "Un", "a_many": "M", "a_other": "{{count}}"},
        ),
    ],
)
def test_json_that_fits_is_kept(source, previous, tmp_path):
    output, warnings = update(tmp_path, ".json", json.dumps(source), json.dumps(previous))
    assert (json.loads(output), warnings) == (previous, [])


def test_json_items_that_moved_are_noticed(tmp_path):
    # The empty answer is never written, so it gets no warning.
    french = answering({"Black": "Noir", "Red": "Rouge", "Green": "Vert", "Blue": ""})
    (previous := tmp_path / "fr.json").write_text('["Rouge", "Vert", "Azur"]')
    for items, count in ((["Red", "Green", "Blue"], 0), (["Black", "Red", "Green"], 1)):
        (source := tmp_path / "en.json").write_text(json.dumps(items))
        warnings = translate_file(french, source, io.BytesIO(), previous=previous)
        assert ["seem to have moved" in warning.message for warning in warnings] == [True] * count
    records = [{"id": 1, "label": "Oui"}, {"id": 2, "label": "Non"}]
    with pytest.raises(CrossDecError, match="other ids or another order"):
        update(tmp_path, ".json", json.dumps(records[::-1]), json.dumps(records))


def test_an_earlier_arb_file_in_another_language_is_refused(tmp_path):
    with pytest.raises(CrossDecError, match="a catalogue for 'de'"):
        update(tmp_path, ".arb", '{"@@locale": "en", "a": "Hi"}', '{"@@locale": "de", "a": "Hallo"}')


def units(*parts):
    body = "".join(f"<trans-unit {attributes}>{content}</trans-unit>" for attributes, content in parts)
    return f'<xliff version="1.2"><file target-language="fr"><body>{body}</body></file></xliff>'


def sides(source, target=None, state="final"):
    return f"<source>{source}</source>" + (f'<target state="{state}">{target}</target>' if target else "")


DRAFT = "needs-review-translation"
CLOSE_AND_QUIT = f'{HEADER}\nmsgid "Close"\nmsgstr "{{}}"\n\n{{}}msgid "Quit"\nmsgstr "{{}}"\n'


@pytest.mark.parametrize(
    ("suffix", "source", "older", "output"),
    [
        (".po", ("", "", ""), ("Fermer", "", ""), ("Fermer", "", "Fermer")),
        (".po", ("", "", ""), ("Quitter", "", "Fermer"), ("Fermer", "", "Quitter")),
        (".po", ("", "", ""), ("Fermer", "#, fuzzy\n", "Quitter"), ("Fermer", "", "Quitter")),
        (".xlf", ("Yes",), ("Yes", "Oui", DRAFT), ("Yes", "Oui")),
    ],
)
def test_an_older_file_does_not_undo_a_review(suffix, source, older, output, tmp_path):
    make = CLOSE_AND_QUIT.format if suffix == ".po" else lambda *texts: units(('id="a"', sides(*texts)))
    (path := tmp_path / f"older{suffix}").write_text(make(*older))
    with pytest.raises(CrossDecError, match="holds reviewed translations"):
        update(tmp_path, suffix, make(*source), make(*output), previous=path)


@pytest.mark.parametrize(("flag", "stop"), [("fuzzy, ", ""), ("", ".")])
def test_a_person_may_number_the_directives_or_leave_out_the_count(flag, stop, tmp_path):
    file = HEADER + '"Plural-Forms: nplurals=2; plural=(n > 1);\\n"\n\n#, {0}c-format\nmsgid "%s has %d{1}"\n'
    file += 'msgstr "{2}"\n\n#, {0}c-format\nmsgid "One file{1}"\nmsgid_plural "%d files"\n'
    file += 'msgstr[0] "{3}"\nmsgstr[1] "{4}"\n'
    written = ["%2$d chez %1$s", "Un fichier", "%d fichiers"]
    output = file.format(flag, "", *written)
    for _ in "12":
        output, warnings = update(tmp_path, ".po", file.format("", stop, "", "", ""), output)
        first, second = polib.pofile(output)
        assert ([first.msgstr, *second.msgstr_plural.values()], warnings) == (written, [])


MARKED = (
    '<seg-source><mrk mtype="seg" mid="{0}">Hi</mrk></seg-source>{1}<seg-defs><seg id="{0}"{2}/></seg-defs>'
)
APPROVED = '<target state="final"><mrk mtype="seg" mid="{}">Salut</mrk></target>'
RECALLED = (
    f'<source>Open</source><target state="{DRAFT}" state-qualifier="exact-match">Ouvrir</target>'
    '<note from="crossdec">memory, 100% match, risk 0.00</note>'
    '<alt-trans match-quality="100%" origin="crossdec">'
    "<source>Open</source><target>Ouvrir</target></alt-trans>"
)
XLIFF_UPDATES = {
    "a second use needs its own review": (
        [('id="a"', sides("Open")), ('id="b"', sides("Open"))],
        [('id="a" approved="yes"', sides("Open", "Ouvrir"))],
        [('id="a" approved="yes"', sides("Open", "Ouvrir")), ('id="b"', RECALLED)],
    ),
    "a name counts for more than a number": (
        [('id="1" resname="is"', sides("Open")), ('id="2" resname="do"', sides("Open"))],
        [('id="1" resname="do"', sides("Open", "Ouvrir")), ('id="2" resname="is"', sides("Open", "Ouvert"))],
        [('id="1" resname="is"', sides("Open", "Ouvert")), ('id="2" resname="do"', sides("Open", "Ouvrir"))],
    ),
    "a note follows its renumbered unit": (
        [('id="1"', sides("New")), ('id="2"', sides("Open"))],
        [('id="1"', sides("Open", "Ouvrir") + "<note>A verb</note>")],
        [('id="1"', sides("New", "NEW", DRAFT)), ('id="2"', sides("Open", "Ouvrir") + "<note>A verb</note>")],
    ),
    "a code takes its new spelling": (
        [('id="a"', sides('Hi <x equiv-text="{b}" id="1" />'))],
        [('id="a"', sides('Hi <x id="1" equiv-text="{a}"/>', '<x id="1" equiv-text="{a}"/> !'))],
        [('id="a"', sides('Hi <x equiv-text="{b}" id="1" />', '<x equiv-text="{b}" id="1" /> !'))],
    ),
    "another placeholder is another source": (
        [('id="a"', sides("%@ items"))],
        [('id="a"', sides("items", "trucs"))],
        [
            (
                'id="a"',
                sides("%@ items", "%@ ITEMS", DRAFT) + '<note>Earlier translation of "items": trucs</note>',
            )
        ],
    ),
    "a sentence takes its new number, and keeps its lock": (
        [('id="a"', sides("Hi") + MARKED.format(7, "", ""))],
        [('id="a"', sides("Hi") + MARKED.format(3, APPROVED.format(3), ' conf="Translated" locked="true"'))],
        [('id="a"', sides("Hi") + MARKED.format(7, APPROVED.format(7), ' conf="Translated" locked="true"'))],
    ),
    "a code that refers to the earlier file goes into a note": (
        [('id="a"', sides("Hi"))],
        [('id="a"', sides("Hi", 'Salut <ph id="1" dataRef="d"/>'))],
        [
            (
                'id="a"',
                sides("Hi", "HI", DRAFT) + '<note>Earlier translation of "Hi": Salut {1}</note>',
            )
        ],
    ),
}


@pytest.mark.parametrize("name", XLIFF_UPDATES)
def test_which_xliff_unit_is_which(name, tmp_path):
    source, previous, expected = (units(*parts) for parts in XLIFF_UPDATES[name])
    assert unannotated(update(tmp_path, ".xlf", source, previous)[0]) == expected

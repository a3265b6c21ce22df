"""The sample files, with real models in both engines. The samples are model-written."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import polib
import pytest
from file_parts import EVERY_FORMAT, PARTS
from file_translators import in_one_batch

from crossdec import Translator
from crossdec.formats import format_of

pytestmark = pytest.mark.heavy

CASES = Path(__file__).parent / "cases"
# For each sample: what its translation must hold, and words that must be gone from its text.
EXPECTED = {
    "messages.po": (['"Fermer cette fenêtre"', "%(name)s", "#, fuzzy, c-format"], "morning|book"),
    "messages.xlf": (['"needs-review-translation"', "Fermer cette fenêtre"], "morning|ready"),
    "messages.json": (["{{name}}", "{count, plural, one {", "https://example.org/help"], "morning|book|door"),
    "film.srt": (["\r\n- ", "matin</i>"], "told|leave|Where|bag"),
    "film.vtt": (["<v Narrator>", "25", "line:85% align:center", "This comment stays"], "late|have"),
    "guide.md": (["slug: first-steps", "`make test`", "12", "| --- | ---: |"], "Begin|chairs|books|black"),
    "page.html": (['lang="fr"', "Green House", "<pre>open the door"], "bought|picture|black"),
}
# For each file in `syntax`: patterns that its translation must match, and one that it must not.
SYNTAX = {
    "apostrophe.html": ([], r"&amp;|rsquo ;|apos ;|#39 ;|folder|door|book"),
    "form.html": (['<i class="material-icons">home</i>', 'type="submit"'], r"bread|back|[Yy]our name|letter"),
    "java.po": ([r"msgstr .*\{0\}.*\{1\}"], r"msgstr .*(?<!')'(?!')|\}.*\nmsgstr \"\"\n(?!\")"),
    "icu.json": (["'{'", "(?s)(<b>[^<>]+</b>.*){2}", r"\{n, plural, one \{# "], r"\w'[<{]|There|open"),
    "nested.json": (
        [
            r'\$t\(cats, \{\\"count\\": \{\{n\}\} \}\)',
            "@.lower:menu.settings",
            r'"\{0\} .*\|\{1\} .*\|\[2,\*\] :count ',
        ],
        "home|Open|book[ |]",
    ),
    "formats.json": (
        ['"ltr"', '"en-US"', '"MMM d, yyyy"', '"DD/MM/YYYY"', '"HH:mm:ss"', r" YYYY-MM-DD\b"],
        "morning|Write",
    ),
    "sphinx.po": (
        [
            r"fuzzy\n.*\nmsgstr [^#]*`[^`]+ <https://example.org/guide.html>`_",
            r"msgstr .*`[^`<]+`_",
            'msgstr .*::"',
            r"msgstr .*\|product\|",
        ],
        "msgstr .*(before|lost|shown|wrote)",
    ),
    "pod.po": (
        [
            "msgstr .*B<--force>.* I<[^<>]+>",
            "msgstr .*L<File::Copy>.*C<open>",
            r"msgstr .*\\\\fB\\\\-v\\\\fR",
        ],
        "msgstr .*(old file|for details|each file)",
    ),
    "mkdocs.md": (
        [
            r'=== "[^"]+"\n\n    \S.*\n\n=== "[^"]+"\n\n    \S',
            r"\]\(news.md\)\{ .md-button .md-button--primary \}",
            " :material-arrow-right: ",
            '\n--8<-- "parts/first-steps.md"\n',
            r"\n\*\[HTML\]: ",
        ],
        "water|Read|Click",
    ),
    "jekyll.md": (
        ['{% highlight python %}\nfor name in names:\n    print\\("good morning"\\)\n{% endh'],
        "says",
    ),
    "docusaurus.md": (
        [
            "^import Tabs from '@theme/Tabs';\nimport TabItem from '@theme/TabItem';\n",
            r"\n:::caution \w.*\n.+\n:::\n",
            r"\n<Card onClick=\{\(\) => open\(true\)\}>\n  \w.*\n</Card>\n",
            r"\{/\* keep this comment \*/\}",
        ],
        "careful|door|shop",
    ),
    "anchor.md": (['^# <a id="how-to-begin"></a>\\w', r"\]\(#how-to-begin\)"], "Begin|start"),
    "angular.xlf": (
        [r"(?s)(<target[^>]*>(<x [^>]*> \w[^<]* <x [^>]*>){2}</target>.*){2}"],
        "<target.* with ",
    ),
    "signs.srt": (["06,800\nPARIS,? 1942\n\n4\n", r"08,800\nOuvr\w+ la fenêtre"], "home|over|window"),
    "rolling.vtt": ([], r"\d>(?:</?c>| )*<\d|bread|apples|garden"),
}


@pytest.fixture(
    scope="module",
    params=[
        (model, engine)
        for model in ("starter", "starter-tatoeba", "google-t5/t5-small")
        for engine in ("torch", "ctranslate2")
    ],
    ids="-".join,
)
def translate(request):
    """Gives each file's translation and its warnings. One batch for all the files takes half the time."""
    model, engine = request.param
    pytest.importorskip(engine)
    translator = Translator(model, engine=engine, source_lang="en", target_lang="fr", device="cpu", threads=1)

    def translate(paths, **options):
        return [
            checked(path, *found)
            for path, found in zip(paths, in_one_batch(translator, paths, **options), strict=True)
        ]

    return translate


@pytest.fixture(scope="module")
def samples(translate):
    """The translation and the warnings of each sample, by its name."""
    paths = [*(CASES / name for name in EXPECTED), *(CASES / "syntax" / name for name in SYNTAX)]
    return dict(zip([*EXPECTED, *SYNTAX], translate(paths), strict=True))


def checked(path, output, warnings):
    if format_of(path) == "po" and shutil.which("msgfmt"):
        command = ["msgfmt", "--check", "--use-fuzzy", "--output-file=-", "-"]
        result = subprocess.run(command, input=output, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
    return output.decode(), warnings


@pytest.fixture(scope="module")
def starter():
    return Translator("starter-tatoeba")


@pytest.mark.parametrize(
    ("name", "content", "is_respelled"),
    [
        ("a.md", "| 1,500 | 3.11.9 |\n| - | - |\n", True),
        ("a.html", "<table><td><b>1,500</b><td>3.11.9", True),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n1,500\n", True),
        ("a.txt", "1,500\n", True),
        ("a.json", '{"limit": "1,500"}', False),
    ],
)
def test_a_number_that_stands_alone_keeps_its_value(starter, name, content, is_respelled, tmp_path):
    (tmp_path / name).write_text(content)
    assert starter.translate_file(tmp_path / name, output := tmp_path / f"fr-{name}") == []
    assert output.read_text("utf-8") == (content.replace("1,500", "1\u202f500") if is_respelled else content)


def test_the_samples_are_translated_and_keep_their_structure(samples):
    for name, (kept, gone) in EXPECTED.items():
        before, (after, warnings) = (CASES / name).read_bytes().decode(), samples[name]
        assert all(text in after for text in kept), after
        (frame, english), (new_frame, french) = (
            PARTS[format_of(name)](text.replace("\r\n", "\n").removeprefix("---")) for text in (before, after)
        )
        assert new_frame == frame, after
        assert set(re.findall(gone, repr(english))) == set(gone.split("|"))
        assert not re.search(gone, repr(french)), after
        assert not [warning for warning in warnings if warning.kind in ("markup", "placeholder", "empty")]


def test_each_kind_of_syntax_keeps_its_form(samples):
    assert set(SYNTAX) == {path.name for path in (CASES / "syntax").iterdir()}
    found = {name: samples[name][0] for name in SYNTAX}
    faults = [
        (fault, found[name])
        for name, (kept, gone) in SYNTAX.items()
        for fault in [*(one for one in kept if not re.search(one, found[name])), re.search(gone, found[name])]
        if fault
    ]
    assert faults == []
    assert all(json.loads(text) for name, text in found.items() if name.endswith(".json"))
    rolling = [
        re.sub("<.*?>", "", line) for line in found["rolling.vtt"].splitlines()[4:] if "-->" not in line
    ]
    first, *_, second, third = lines = list(filter(str.strip, rolling))
    assert lines == [*[first] * 3, *[second] * 3, third]


def test_an_entry_is_filled_under_every_format_flag(translate, tmp_path):
    (path := tmp_path / "flags.po").write_text(EVERY_FORMAT)
    [(text, _)] = translate([path])
    assert [entry.flags for entry in polib.pofile(text) if not entry.msgstr] == []


def test_an_update_keeps_what_people_wrote(translate):
    folder = CASES / "updates"
    [(text, _)] = translate([folder / "template.pot"], previous=folder / "reviewed.fr.po")
    catalogue = polib.pofile(text)
    assert [entry.msgstr for entry in catalogue] == [
        "Fermer cette fenêtre",
        "Ouvrez la porte (relu)",
        "Ancien",
    ]
    assert "French team" in catalogue.header and "Legal asked" in catalogue[0].tcomment
    [(text, _)] = translate([folder / "app.en.xlf"], previous=folder / "reviewed.fr.xlf")
    assert re.findall(">([^<]*)</target>", text) == ["Fermer (relu)", "Ouvrir (relu)"]
    assert '<note from="reviewer">Legal wording</note>' in text

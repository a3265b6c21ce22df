"""What holds for every format: the sample files, the choice of a format, encodings, outputs and warnings."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest
from file_translators import Rewriter, answering, result, shouting, through_file, translated

from crossdec import CrossDecError
from crossdec.formats import document
from crossdec.translation.files import translate_file, translate_string

CASES = Path(__file__).parent / "cases"
# All that the translator is given of each sample. `cases/shouted` has what capitals make of them.
SAMPLES = {
    "messages.po": [
        "Good morning, %(name)s.",
        "This book is too long. I cannot read it today.",
        "You have %d new book.",
        "You have %d new books.",
    ],
    "messages.xlf": ["Good morning, {x1}, your <2>new car</2> is ready."],
    "messages.json": [
        "Good morning, {{name}}!",
        "{count, plural, one {You have # book.} other {You have # books.}}",
        "Open the door.",
        'Say "thank you".',
    ],
    "film.srt": [
        "I told you that we would leave <1>tomorrow morning</1>.",
        "Where is the key?",
        "It is in my bag.",
    ],
    "film.vtt": ["The train is late again.", "We have 25 minutes."],
    "guide.md": [
        "How To Begin",
        "You need a <1>small table</1> and two chairs. Read <2>the letter</2> first.",
        "Open the door.",
        "Write {x1} and wait.",
        "Day",
        "Work",
        "Monday",
        "We read 12 books.",
        "A black dog",
    ],
    "page.html": [
        "See the picture",
        "A black dog",
        "Our new house",
        "I bought a <1>red <2>car</2></1> yesterday.",
        "I like {x1} very much.",
    ],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_only_the_text_of_a_sample_changes(name):
    translator = shouting()
    assert through_file(translator, CASES / name) == ((CASES / "shouted" / name).read_bytes(), [])
    assert translator.seen == SAMPLES[name]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-16-le", "\r\n"), ("utf-16-be", "\n"), ("utf-8", "\r")]
)
def test_the_byte_order_mark_and_line_ends_stay(name, encoding, newline, tmp_path):
    def saved(content):
        return ("\ufeff" + content.decode().replace("\r\n", "\n").replace("\n", newline)).encode(encoding)

    plain, _ = through_file(shouting(), CASES / name)
    assert through_file(shouting(), tmp_path / name, saved((CASES / name).read_bytes())) == (saved(plain), [])


def test_a_character_outside_the_declared_charset(tmp_path):
    translator = answering({"Tea": "thé 茶"})
    page, _ = through_file(translator, tmp_path / "a.html", '<meta charset="iso-8859-1"><p>Tea')
    assert page.endswith(b"<p>th\xe9 &#33590;")
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=ISO-8859-1\\nLanguage: fr\\n"\n\n'
    catalogue, warnings = through_file(translator, tmp_path / "a.po", header + 'msgid "Tea"\nmsgstr ""\n')
    assert "charset=UTF-8" in catalogue.decode() and 'msgstr "thé 茶"' in catalogue.decode()
    assert [warning.kind for warning in warnings] == ["encoding"]


def test_a_file_that_declares_ascii_stays_true_to_its_declaration(tmp_path):
    translator = answering({"Tea": "thé"})
    unit = '<xliff><file><body><trans-unit id="a"><source>Tea</source></trans-unit></body></file></xliff>'
    output, _ = through_file(
        translator, tmp_path / "a.xlf", f'<?xml version="1.0" encoding="us-ascii"?>{unit}'
    )
    assert b">th&#233;</target>" in output
    entries = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=ASCII\\n"\n\nmsgid "Tea"\nmsgstr ""\n'
    output, warnings = through_file(translator, tmp_path / "a.po", entries)
    assert "charset=UTF-8" in output.decode() and '"thé"' in output.decode() and warnings == []


def test_the_format_comes_from_the_flag_or_else_the_extension(tmp_path):
    page = b"<b>hi</b>\n"
    assert through_file(shouting(), tmp_path / "a.HTM", page)[0] == b"<b>HI</b>\n"
    assert through_file(shouting(), tmp_path / "a.html.gz", gzip.compress(page))[0] == b"<b>HI</b>\n"
    assert through_file(shouting(), tmp_path / "a.yaml", page, format="md")[0] == b"<b>HI</b>\n"
    assert through_file(shouting(), tmp_path / "a.html", page, format="text")[0] == b"<B>HI</B>\n"
    assert through_file(shouting(), tmp_path / "train.en", page)[0] == b"<B>HI</B>\n"


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.docx", "PK", {}, r"\.docx file, which cannot be translated"),
        ("a.pdf", "%PDF", {}, "save it as HTML or text"),
        ("a.yml", "a: b", {}, "convert it to PO, XLIFF or JSON"),
        ("a.md", "Hi", {"format": "word"}, "no format 'word'"),
        ("a.md", "Hi", {"previous": "b.md"}, "Only PO, XLIFF and JSON"),
        ("a.md", "Hi there, you\0", {"encoding": "utf-8"}, "NUL bytes"),
        ("a.md", b"Hi\nth\xe9\n", {"encoding": "utf-8"}, "line 2: not utf-8"),
        ("a.md", "> " * 50 + "Hi", {}, "nested over"),
        ("a.md", "word " * 20_001, {}, "line 1: a paragraph of over 100,000"),
        ("a.html", "<div>" * 300, {}, "nested over 200"),
        ("a.json", '{\n"a": "Hi",,}', {}, "line 2: not valid JSON"),
        ("a.json", "[" * 150 + "]" * 150, {}, "nested over 100"),
        ("a.json", "[" * 100_000, {}, "nested too deeply"),
        ("a.json", '["\\ud800"]', {}, "half of a surrogate pair"),
        ("a.po", 'msgid "Hi\nmsgstr ""', {}, "line 1: not a PO keyword"),
        ("a.xlf", "<xliff>\n<file></xliff>", {}, "line 2: XML that is broken"),
        ("a.xlf", "<xliff>" + "<g>" * 300 + "</g>" * 300 + "</xliff>", {}, "over a limit"),
        ("a.xlf", "<tmx/>", {}, "holds <tmx>"),
        ("a.srt", "Hi\n", {}, "line 1: not a cue's number"),
        ("a.srt", "1\n00:00:01,000 --> soon\nHi\n", {}, "line 2: not a start and an end time"),
        ("a.vtt", "00:01.000 --> 00:02.000\nHi\n", {}, "starts with WEBVTT"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(name, content, options, message, tmp_path):
    with pytest.raises(CrossDecError, match=message):
        through_file(shouting(), tmp_path / name, content, **options)


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_DOCUMENT", 100)
    with pytest.raises(CrossDecError, match="over 100 characters"):
        through_file(shouting(), tmp_path / "a.md", "word " * 21)


def test_the_output_is_whole_or_untouched(tmp_path):
    (target := tmp_path / "fr.md").write_text("Avant")
    with pytest.raises(KeyError):
        translate_file(answering({}), CASES / "guide.md", target, overwrite=True)
    assert target.read_text() == "Avant" and list(tmp_path.iterdir()) == [target]
    with pytest.raises(CrossDecError, match="would replace its source"):
        translate_file(shouting(), target, target)


def test_an_output_named_as_another_format_is_refused(tmp_path):
    with pytest.raises(CrossDecError, match=r"is named as vtt, but the translation is srt"):
        translate_file(shouting(), CASES / "film.srt", tmp_path / "film.vtt")
    for name in ("film.out", "film.txt"):
        assert translate_file(shouting(), CASES / "film.srt", tmp_path / name) == []


def test_a_repeated_text_is_translated_once_and_warned_of_on_each_line():
    batches, warning = [], SimpleNamespace(kind="copy", message="It is doubtful.")

    def details(segments):
        batches.append(list(map(str, segments)))
        return [result(one, warnings=[warning] * ("Run" in one.text)) for one in segments]

    translator = SimpleNamespace(details=details, language_tags=(None, None))
    _, warnings = translate_string(translator, "Run\n\nStop\n\n# **Run**\n", "md")
    assert batches == [["Run", "Stop"]]
    assert list(map(str, warnings)) == ["line 1: It is doubtful.", "line 5: It is doubtful."]


def test_tags_follow_their_words():
    translator = answering({"a <1>red</1> <2>car</2>": "une <2>voiture</2> <1>rouge</1>"})
    assert translated(translator, "a <b>red</b> <i>car</i>", "html") == "une <i>voiture</i> <b>rouge</b>"


def test_an_empty_translation_leaves_the_source_and_a_warning():
    text, warnings = translate_string(Rewriter(lambda _: " "), "<p>Hi</p>", "html")
    assert (text, [warning.kind for warning in warnings]) == ("<p>Hi</p>", ["empty"])


@pytest.mark.parametrize("format", ["html", "markdown", "text"])
def test_a_character_that_segments_reserve_stays_text(format):
    text = "a \ufffc b \ufdd0 c \ufdd3\ufdd4 d \ufdd5 e"
    assert translated(shouting(), text, format) == text.upper()

"""Whatever a translator returns, only the text of a file changes. Other parsers are the judges."""

import json
import shutil
import subprocess

import pytest
from file_parts import PARTS, letters
from file_translators import hostile, identity, shouting, translated
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

# The files are small already, and shrinking one takes minutes.
unshrunk = settings(max_examples=25, phases=[Phase.generate])

WORDS = ["open", "the", "door", "Then", "wait,", "café", "it's", "done.", "12", "why?", "so:"]
words = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(lambda some: " ".join(["word", *some]))
strings = st.lists(words | st.sampled_from([*'\n\t"\\<&', "\u2028"]), max_size=4).map(" ".join)


def marked_up(pairs, marks, gaps=(" ",)):
    """Words with marks among them and pairs of tags around some. No pair is inside one of its own kind."""
    item = words | st.sampled_from(marks)
    for opening, closing in pairs:
        inner = st.tuples(words, item, words).map(" ".join) | words
        item = item | inner.map(lambda text, tags=(opening, closing): text.join(tags))
    return st.builds(
        lambda first, rest, gap: gap.join([first, *rest]),
        words,
        st.lists(item, max_size=3),
        st.sampled_from(gaps),
    )


def many(item, head="", gap="\n", tail=""):
    return st.lists(item, min_size=1, max_size=4).map(lambda items: head + gap.join(items) + tail)


def quoted(text):
    return json.dumps(text, ensure_ascii=False).replace("\u2028", "")


@st.composite
def po_files(draw):
    entries = [
        'msgid ""\nmsgstr "Language: fr\\nContent-Type: text/plain; charset=UTF-8\\n"\n'
        '"Plural-Forms: nplurals=2; plural=(n > 1);\\n"'
    ]
    for i in range(draw(st.integers(1, 4))):
        flag, directive = draw(
            st.sampled_from([("", ""), ("#, c-format\n", "%d"), ("#,python-format\n", "%(n)s")])
        )
        text = quoted(f"{draw(words)} {directive} {draw(strings)}")
        forms = draw(st.sampled_from(['msgstr ""', f'msgid_plural {text}\nmsgstr[0] ""\nmsgstr[1] ""']))
        entries.append(f'#. A note.\n{flag}msgctxt "{i}"\nmsgid {text}\n{forms}')
    return "\n\n".join(entries) + '\n\n#~ msgid "Old"\n#~ msgstr "Vieux"\n'


def xliff_files(version, unit, pair, marks):
    text = marked_up([pair], [*marks, "&lt;b&gt;", "<![CDATA[a < b]]>"], (" ", "\n      "))
    head = f'<xliff xmlns="urn:oasis:names:tc:xliff:document:{version}" version="{version}"'
    head += ' srcLang="en" trgLang="fr"><file>' if version == "2.0" else '><file target-language="fr">'
    return many(text.map(unit.format), f"<?xml version='1.0'?>\n<!-- <a> -->{head}", tail="</file></xliff>\n")


def subtitle_files(head, comma, marks):
    text = marked_up([("<i>", "</i>")], marks, (" ", "\n", "\n- "))

    def cues(texts):
        times = (f"00:00:0{i}{comma}000 --> 00:00:0{i}{comma}900" for i in range(9))
        return head + "".join(f"{i}\n{next(times)}\n{text}\n\n" for i, text in enumerate(texts, 1))

    return st.lists(text, min_size=1, max_size=4).map(cues)


html_text = marked_up(
    [("<b>", "</b>"), ("<A HREF='/a b?c&amp;d' title='word one'>", "</A>")],
    ["<br>", '<img src=a.png alt="word two">', "&amp;", "&nbsp;", "<code>keep</code>", "<!-- keep -->"],
    (" ", "\n  "),
)
markdown_text = marked_up(
    [("**", "**"), ("_", "_"), ("[", '](a_b.md "word one")')],
    ["`keep`", "![word two](a.png)", "<https://a.org>", "&amp;", r"\*", "[ref]", "<kbd>keep</kbd>", "a_b"],
    (" ", "\n"),
)
MARKDOWN_BLOCKS = [
    lambda text: text,
    lambda text: "> - " + text.replace("\n", "\n>   "),
    lambda text: "1.\t" + text.replace("\n", "\n\t"),
    lambda text: "## " + text.replace("\n", " ") + " ##",
    lambda text: text + "\n---",
    lambda text: "| word | word \\| |\n|:-|-|\n| word | " + text.replace("\n", " ") + " |",
    lambda text: "```\nkeep\n```",
    lambda text: '<div align="center">\n  <p>word <b>three</b></p>\n</div>',
]
FILES = {
    "po": po_files(),
    "xliff 1": xliff_files(
        "1.2",
        "<trans-unit id='a'><source>{}</source></trans-unit>",
        ('<g id="1">', "</g>"),
        ['<x id="2"/>', "<ph>%s</ph>"],
    ),
    "xliff 2": xliff_files(
        "2.0",
        "<unit><segment><source>{}</source></segment></unit>",
        ('<pc id="1">', "</pc>"),
        ['<ph id="2"/>', '<sc id="3"/>'],
    ),
    "json": st.builds(
        lambda value, indent, ascii: json.dumps({"a": value}, indent=indent, ensure_ascii=ascii),
        st.recursive(
            strings | st.integers() | st.none(),
            lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
            max_leaves=6,
        ),
        st.sampled_from([None, 2]),
        st.booleans(),
    ),
    "srt": subtitle_files("", ",", ["<b>word</b>"]),
    "vtt": subtitle_files("WEBVTT\n\n", ".", ["&amp;", "<c.loud>word</c>"]),
    "html": many(
        st.builds(
            str.format,
            st.sampled_from(["<p class=a>{}</p>", "<ul><li>{}<li>word</ul>", "<div>{}<pre>keep</pre></div>"]),
            html_text,
        ),
        "<!DOCTYPE html>\n<title>word</title><script>a < 'keep'</script><body>",
    ),
    "markdown": many(
        st.builds(lambda block, text: block(text), st.sampled_from(MARKDOWN_BLOCKS), markdown_text),
        gap="\n\n",
        tail="\n\n[ref]: b.md\n",
    ),
    "text": many(strings),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", FILES)
@unshrunk
@given(data=st.data())
def test_a_translator_that_changes_nothing_or_only_the_case(name, data):
    format, content = name.split()[0], data.draw(FILES[name])
    frame, texts = PARTS[format](content)
    same, loud = (translated(translator, content, format) for translator in (identity(), shouting()))
    assert PARTS[format](same) == (frame, texts)
    assert same == content or format in ("po", "xliff")  # these gain their targets
    loud_frame, loud_texts = PARTS[format](loud)
    assert loud_frame == frame
    assert letters(repr(loud_texts)).lower() == letters(repr(texts)).lower()
    assert "word" not in repr(loud_texts) and "KEEP" not in loud
    assert (
        translated(shouting(), content.replace("\n", "\r\n"), format) == loud.replace("\n", "\r\n")
        or "\n" not in content
    )


@pytest.mark.heavy
@pytest.mark.parametrize("name", FILES)
@settings(unshrunk, max_examples=40)
@given(data=st.data(), translator=hostile())
def test_a_hostile_translator_leaves_the_structure_alone(name, data, translator):
    format, content = name.split()[0], data.draw(FILES[name])
    assert PARTS[format](translated(translator, content, format))[0] == PARTS[format](content)[0]


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
@unshrunk
@given(content=po_files(), translator=hostile())
def test_gettext_accepts_even_the_fuzzy_entries_of_a_hostile_translator(content, translator):
    command = ["msgfmt", "--check-format", "--use-fuzzy", "--output-file=-", "-"]
    result = subprocess.run(
        command, input=translated(translator, content, "po").encode(), capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()

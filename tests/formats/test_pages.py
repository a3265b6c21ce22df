"""Markdown and HTML. In each sample, the capitals are what must be translated."""

import pytest
from file_translators import answering, shouting, through_file, translated

from crossdec.translation.files import translate_string


@pytest.mark.parametrize(
    "page",
    [
        "+++\ntitle = 'stays'\n+++\n\nTEXT\n",
        "TEXT\n\n    indented code\n\n~~~\nfenced code\n~~~\n",
        "HEADING\n===\n\n## HEADING {#anchor}\n",
        "- [x] TASK\n  > QUOTE\n",
        "| A \\| B | `c` |\n|-|-|\n| D | [E](f) |\n",
        "HOME | ABOUT\n",
        "* [**HELP**](a) - ASK US\n* `path`: WHERE\n",
        "A **LIST<string>** OF [`names`][] HERE\n\n[`names`]: a.md\n",
        'SEE [THIS](a.md "TITLE"), [THAT][ref] AND <https://a.org>.\n\n[ref]: b.md\n',
        "[![BADGE](a.svg)](b)\n",
        "NOTE[^a] AND $x + y$\n\n[^a]: FOOTNOTE\n",
        '!!! note "TITLE"\n    BODY\n',
        ":::tip\nBODY\n:::\n",
        "HI {{ user.name }}\n\n{% include a.md %}\n",
        "<details>\n<summary>MORE</summary>\n\nBODY <!-- note -->\n\n</details>\n",
        '<div translate="no">\n\nstays\n\n</div>\n\nTEXT\n',
        "LINE  \nBREAK \\* &copy;\n",
    ],
)
def test_markdown(page):
    assert translated(shouting(), page.lower(), "markdown") == page


@pytest.mark.parametrize(
    ("page", "answer", "expected"),
    [
        ("Hi", "a_b * c", "a_b * c"),
        ("Hi", "*a* <b>", r"\*a\* \<b>"),
        ("Hi", "1. a", r"1\. a"),
        ("| Hi |\n|-|", "a | b", "| a \\| b |\n|-|"),
        ("[Hi]\n\n[hi]: a.md", "Salut", "[Salut][Hi]\n\n[hi]: a.md"),
        ("a **Hi**", "l<1>« b »</1>c", "l<strong>« b »</strong>c"),
    ],
)
def test_markdown_is_escaped_only_where_it_must_be(page, answer, expected):
    assert translated(answering({"Hi": answer, "a <1>Hi</1>": answer}), page, "markdown") == expected


def test_a_heading_does_not_become_a_table():
    text, warnings = translate_string(answering({"Hi": "a | b"}), "Hi\n---\n", "markdown")
    assert (text, [warning.kind for warning in warnings]) == ("Hi\n---\n", ["markup"])


@pytest.mark.parametrize(
    "page",
    [
        '<div translate="no">stays <p translate="yes">TEXT</p> stays</div>TEXT',
        '<p class="a notranslate">stays<p>TEXT',
        '<p>SAY <q lang="de">guten tag</q> NOW',
        "<ul><li translate=no>stays<li>TEXT</ul>",
        "<textarea>stays</textarea><svg><text>stays</text></svg><select><option value=a>TEXT</select>",
        "<script>a = '<p>stays</p>'</script><!-- <p>stays</p> -->TEXT",
        '<img alt=\'IT\' title="IT" data-title="stays"><link title=stays>',
        "{% if a > b %}HI {{ name|upper }}{% endif %} <?php echo 'stays' ?>",
        "A&nbsp;B &amp; C",
        "<p>A <b>B <i>C</b> D</i> E</u> F",
        "<p>\xa0HI {% if a %} THERE\xa0</p>",
    ],
)
def test_html(page):
    assert translated(shouting(), page.lower(), "html") == page


@pytest.mark.parametrize(
    ("page", "sentences"),
    [
        ("<p>A long\n  <b>line</b></p>", ["A long <1>line</1>"]),
        ("<a>Home</a> | <a>About</a>", ["Home", "About"]),
        ("Main Street<br>London", ["Main Street", "London"]),
        ('<i class="icon"></i> Save <a href="#a">¶</a>', ["Save"]),
        ("<a><b>Help</b></a> - ask us", ["Help", "ask us"]),
        ("<code>path</code>: where it is", ["where it is"]),
        ("<b>Note:</b> it is late", ["Note:", "it is late"]),
        ("<b>Ann</b> — a friend — came", ["<1>Ann</1> — a friend — came"]),
        ("It goes<br>on", ["It goes<1/>on"]),
    ],
)
def test_where_an_html_sentence_ends(page, sentences):
    translated(translator := shouting(), page, "html")
    assert translator.seen == sentences


def test_an_attribute_stays_one():
    output = translated(answering({"Hi": 'l\'"a" b'}), "<img alt=Hi title='Hi'>", "html")
    assert output == '<img alt="l\'&quot;a&quot; b" title=\'l&#39;"a" b\'>'


@pytest.mark.parametrize(
    ("label", "encoding", "source", "target"),
    [
        ("iso-8859-1", "cp1252", "The dog’s bowl", "L’œuf coûte cher"),
        ("Latin1", "cp1252", "The dog’s bowl", "L’œuf coûte cher"),
        ("latin-1", "cp1252", "The dog’s bowl", "L’œuf coûte cher"),
        ("us-ascii", "cp1252", "The bowl", "L’œuf coûte cher"),
        ("iso-8859-9", "cp1254", "Ayşe’s bowl", "L’œuf d’Ayşe"),
        ("gb2312", "gb18030", "朱镕基的碗", "Le bœuf de 朱镕基"),
        ("shift_jis", "cp932", "髙橋の茶碗", "Le bol de 髙橋"),
        ("iso-8859-15", "iso8859-15", "The œuvre", "Une œuvre"),
        ("utf-16", "utf-8", "The bowl", "L’œuf coûte cher"),
    ],
)
def test_a_charset_label_means_what_it_does_in_a_browser(label, encoding, source, target, tmp_path):
    page = f'<!-- <meta charset="koi8-r"> --><meta charset="{label}"><p>{{}}</p>'
    content = page.format(source).encode(encoding)
    output, _ = through_file(answering({source: target}), tmp_path / "a.html", content)
    assert output.decode(encoding) == page.format(target)

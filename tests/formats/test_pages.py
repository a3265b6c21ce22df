"""Markdown and HTML. In each sample, the capitals are what must be translated."""

import re

import pytest
from file_translators import Rewriter, answering, shouting, through_file, translated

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


IMPORT = "import Tabs from '@theme/Tabs';\n\n"


@pytest.mark.parametrize(
    "page",
    [
        # Docusaurus
        "import {\n  Card,\n} from '@site/Card'\nimport './a.css';\n\nIMPORT DUTIES ARE HIGH\n",
        'IMPORT IT FROM "THE MENU"\n',
        "export const Box = ({text}) => (\n  <p>\n\n    the {text}\n  </p>\n);\n\nEXPORT CONST PRICES\n",
        '<Tabs of={[{label: "one"}]}>\n  <TabItem label="one">\n    **ONE** `<a>`\n    ```\n    code\n\n'
        "    code\n    ```\n    - TWO\n    - THREE\n\n  </TabItem>\n</Tabs>\n",
        IMPORT + "<details>\n  <summary>MORE</summary>\n    ```\n    one\n\n    two\n    ```\n</details>\n",
        IMPORT + '<pre>\none\n\ntwo\n</pre>\n\n<p translate="no">\nthree\n</p>\n\nTEXT\n',
        IMPORT + "<div>\n\n      INDENTED\n\n</div>\n",
        "TEXT\n\n    <Directory /srv>\n    allow from all\n    </Directory>\n",
        "```js\nimport a from 'b';\n```\n\n    indented code\n",
        "<Link to=\"/a\" onClick={() => go('a > b')}>READ</Link> **THIS** <Icon.Arrow\n  size={2} /> NOW\n",
        "<img src={require('./a b.png').default} alt=\"A DOG\" style={{float: 'left'}} />\n",
        "{/*\n  one\n\n  two\n*/}\n\nTEXT {/* three */} GOES ON\n",
        '<CodeBlock title="one">\n{`let two;\n\nlet three;`}\n</CodeBlock>\n',
        "{items.map((a) => <p>four</p>)}\n",
        "::::info GOOD NEWS\n:::note[READ **THIS**]{.big}\n- ITEM\n:::\n::::\n",
        "# TITLE \\{#name}\n\n<>\n  TEXT\n</>\n\n{\n  shown && <p>five</p>\n}\n",
        "> ::: warning STOP\n> BODY\n> :::\n",
        # MkDocs
        '!!! note\n\n    === "ONE"\n\n        TEXT\n\n            code\n\n    ===+ "TWO"\n        TEXT\n',
        '# TITLE { #name }\n\n![A DOG](a.png){ align=left width="300" }\n\n[GO](a){target=_blank} ON\n',
        "-   :material-clock:{ .lg } __FAST__ WITH ++ctrl+del++ :smile:\n",
        '<figure markdown="span">\n  ![A CAT](cat.png)\n  <figcaption>MY CAT</figcaption>\n</figure>\n',
        '--8<-- "one.md"\n\n--8<--\ntwo.md\nthree.md\n--8<--\n\nTEXT\n',
        "::: package.module\n    options:\n      show_source: false\n\n::: package\n    handler: python\n",
        "/// tip | AN IDEA\n    type: warning\n\nTEXT\n///\n\n/// html | div.result\nTEXT\n///\n",
        "TERM\n:   FIRST\n\n    SECOND\n\nWORD\n: MEANING\n",
        "| TYPE | USE |\n|-|-|\n| `a | b` | EITHER |\n",
        "*[one]: FIRST\n*[two]: SECOND\n",
        "SEE [THIS][defined.elsewhere] AND \\(a = \\frac{b}{c}\\) \\(AN ASIDE\\)\n",
        # Jekyll and Hugo
        "{% highlight ruby linenos %}\ndef one\n\n  two\nend\n{% endhighlight %}\n\nTEXT\n",
        "{%- comment -%}\none\n\ntwo\n{%- endcomment -%}\n",
        "{% mermaid %}\na --> b\n{% endmermaid %}\n\n{::comment}\none\n\ntwo\n{:/}\n\nTEXT\n",
        "| A TABLE | WITHOUT A HEAD |\n| KEEPS | ITS ROWS |\n",
        "**STATE:** READY\n**PRICE**: FREE\n",
        "A LIST\n    - OF ITEMS\n    - THAT IS INDENTED\n",
        "{{< highlight go >}}\nthree\n{{< /highlight >}}\n",
        '{% include figure.html\n   caption="a dog" %}\n\n[READ]({% link a b.md %}) [THIS][b]\n{: .note }\n',
        "| {{ a | size }} CATS | TEXT |\n|-|-|\n\n[b]: {{ site.url }}/news\n",
        "<div>\nTEXT\n:::tip\nTEXT\n</div>\n",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", " \n"])
def test_markdown_as_sites_write_it(page, line_end):
    page = re.sub(r"(?<=.)\n", line_end, page)
    source = re.sub(r"\b[A-Z]+\b|(?<=_)[A-Z]+", lambda word: word[0].lower(), page)
    assert translate_string(shouting(), source, "markdown") == (page, [])


def test_attributes_and_icons_do_not_end_a_sentence():
    translated(translator := shouting(), "Open [it](a){ target=_blank } :smile:{ .big } now", "markdown")
    assert translator.seen == ["Open <1>it</1> <2/> now"]


@pytest.mark.parametrize(
    ("page", "anchors"),
    [
        ("# How To Begin\n\n[a](#how-to-begin)", ["how-to-begin"]),
        ("Café & `tea`?\n---\n\n[a](#caf%C3%A9--tea)", ["café--tea"]),  # as GitHub writes it
        ("# Café & [tea](b)?\n\n[a]: page.md#cafe-tea", ["cafe-tea"]),  # as MkDocs does
        ('# Use\n\n# Use\n\n# Use\n\n<a href="#use_2">a</a>', [None, None, "use_2"]),
        ("# Use {#use}\n\n# Go {/* #go */}\n\n[a](#use) [b](#go)", [None, None]),
        ("# 2024\n\n# Use\n\n[a](#2024)", [None, None]),
    ],
)
def test_a_link_to_a_heading_still_leads_there(page, anchors):
    output = translated(Rewriter("mot {}".format), page, "markdown")
    headings = re.findall(r'(?m)^(?=# |.*\n---)(?:# )?(?:<a id="(.*?)"></a>)?', output)
    assert [anchor or None for anchor in headings] == anchors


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
        "A&nbsp;B &amp; C &copy 2020",
        "<p>A <b>B <i>C</b> D</i> E</u> F",
        '<meta name="description" content="ABOUT"><meta property="og:title" content="US">',
        '<meta name="robots" content="stays">',
        '<input type="reset" value="AGAIN"><input value="stays" placeholder="NAME" aria-label="NAME">',
        '<textarea placeholder="WRITE"><b>stays</textarea><button value="stays">GO</button>',
        '<p translate="no"><input placeholder="stays"></p><optgroup label="FRUIT">',
        'PRESS <mat-icon>home</mat-icon> OR <i class="big material-symbols-rounded" title="STOP">close</i>',
        "<?php if ($a->b) {\n echo 'stays';\n} ?>TEXT &unknown; TEXT&nbsp;&nbsp;TEXT",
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
        ("<label>Name</label> <input> or mail <input type=radio> yes", ["Name", "or mail", "yes"]),
        ("Read <a href=/docs/>this</a> now", ["Read <1>this</1> now"]),
    ],
)
def test_where_an_html_sentence_ends(page, sentences):
    translated(translator := shouting(), page, "html")
    assert translator.seen == sentences


@pytest.mark.parametrize("format", ["html", "markdown"])
@pytest.mark.parametrize(
    ("page", "read", "answer", "written"),
    [
        ("Ann&#39;s caf&eacute;", "Ann's café", "L'été à B", "L&#39;&eacute;t&eacute; à B"),
        ("Don&rsquo;t &amp; do", "Don’t & do", "L’un & l'autre", "L&rsquo;un &amp; l'autre"),
        ("Write &lt;b&gt;", "Write <b>", "Écris <b>", "Écris &lt;b&gt;"),
    ],
)
def test_entities_are_read_as_characters_and_written_as_the_source_has_them(
    format, page, read, answer, written
):
    assert translated(answering({read: answer}), page, format) == written


@pytest.mark.parametrize(
    ("language", "page", "expected"),
    [
        ("ar", '<html lang="en"><body><p>', '<html dir="rtl" lang="ar"><body><p>'),
        ("he", "<html><body dir=ltr><pre dir=ltr>", '<html dir="rtl"><body dir=rtl><pre dir=ltr>'),
        ("pa-Arab", '<div lang="en" dir="auto">', '<div lang="pa-Arab" dir="auto">'),
        ("fa", '<div lang="en"><q lang="de">', '<div dir="rtl" lang="fa"><q lang="de">'),
        ("fr", '<html dir="rtl"><p lang="en">', '<html dir="ltr"><p lang="fr">'),
    ],
)
def test_a_page_gets_the_direction_of_its_language(language, page, expected):
    assert translated(shouting(language), page, "html") == expected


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

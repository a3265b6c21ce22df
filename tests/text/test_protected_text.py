"""What is found to be protected, and the forms in which a number may come back."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossdec.text.messages import place_accelerator, take_accelerator
from crossdec.text.numbers import find_literal, hide_literals, notation
from crossdec.text.protection import hide_code, hide_non_prose, merge_spans, protect
from crossdec.text.segment import Kind, Segment
from crossdec.text.sentences import sentence_ends

LANGUAGES = ("en", "fr")


def hidden(text, patterns=()):
    segment = hide_non_prose(hide_code(Segment.of([text]), patterns), language="en")
    return hide_literals(merge_spans(segment), LANGUAGES)


def spans(text, *kinds):
    return [span.text for span in hidden(text).spans if span.kind in kinds]


@pytest.mark.parametrize(
    "word",
    [
        "/etc/app/settings.toml",
        "~/.config/app",
        r"C:\Users\Public\new notes\a.txt",
        "report_final.xlsx",
        "--dry-run",
        "max_length",
        "$name",
        ":attribute",
        "%1$s",
        "{{user.name}}",
        "{n, plural, one {# book} other {# books}}",
        "`open the door`",
        "<code>read the book</code>",
        "<kbd>Ctrl</kbd>+<kbd>C</kbd>",
        '<span translate="no">Green <b>House</b></span>',
        "<b>{name}</b>",
        *["%qs", "%<PRIu64>", "%1%", "$$5", "$1", "~A", "&lt;%s&gt;", "@.lower:menu.settings", "|product|"],
        *["getUserName", "std::vector", "color=blue", 'key="a b"', "H₂O", "src/main/java", "markdown-it-toc"],
        *["YYYY-MM-DD", "MMM d, yyyy", "HH:mm:ss", '$t(cats, {"count": {{n}} })', "{ -brand-name }"],
        *["<name>", "B<--force>", "L<File::Copy>", r"\fB\-v\fR", "`help desk`_", ":func:`open`", "f(x, y)"],
        *[":smile:", "$1st", "%<name>s", "%<n>5.2f", "%<title>s", "%<size>dpx", "%(user name)s", "%(n)5.2f"],
        *["<%= user name %>", "$(date -u)", "List<String>", "Map<String, Integer>", "R&D", "%sname%s.txt"],
        *[
            "[name]",
            "[user name]",
            "[[user name]]",
            "['true', 'false']",
            "fmt.Println",
            "about:config",
            "%50",
        ],
    ],
)
def test_it_is_one_word_of_its_sentence(word):
    assert spans(f"We use {word} today.", *Kind) == spans(f"We use {word}.", Kind.WORD) == [word]


@pytest.mark.parametrize(
    "literal",
    [
        "2",
        "0.25 mg",
        "-18 °C",
        "17:45",
        "63-79",
        "37%",
        "$1,299.50",
        "5 pm",
        "A12-B",
        "3.11.9",
        "COVID-19",
        "F/589",
    ],
)
def test_a_number_or_a_code_is_taken_whole(literal):
    assert spans(f"It is {literal} today.", Kind.LITERAL) == [literal]


@pytest.mark.parametrize(
    "text",
    [
        "The U.S. (and others) [sic], e.g. McDonald's, left... Why?!",
        "A state-of-the-art, five-year-old \"car\"—pre- or post-war -- isn't the users' file(s).",
        "Up 5%, to $1,299.50 or 20 € for 3 m² at -18 °C (§ 2, 17:45, 1/2).",
        "« Qu'est-ce que c'est ? » ¿Qué? „Gut“, sagt’s. Col·lecció",
        "有50%的人, 50%가",
        "I think so.But he can\\'t [laughs], said his/her Lehrer*innen and Schüler:innen.",
        "你好，世界。「こんにちは」、안녕하세요. नमस्ते। مرحبا، كيف؟ צה״ל สวัสดี",
    ],
)
def test_prose_has_no_spans(text):
    assert protect(text).spans == () and spans(text, Kind.WORD, Kind.SYMBOL) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fish & chips, yes/no, a <= b", "Fish ◦ chips, yes◦no, a ◦ b"),
        ("Loading...%d of l'%s, %s's (see x.com).", "Loading...□ of l'□, □'s (see □)."),
        ('Open "%s" or Acme™.', 'Open "□" or Acme◦.'),
        ("Click [b]here[/b] or [X6X]there[X13X].", "Click ‹here› or ‹there›."),
        ("Read the `user guide <https://x.org/a>`_ below::", "Read the ‹user guide› below◦"),
        (r"Use I<the old file> or \fBthe new one\fR.", "Use ‹the old file› or ‹the new one›."),
        ("A **bold *and* [linked](a.md)** word", "A ‹bold ‹and› ‹linked›› word"),
        ("{0} No books|{1} One book|[2,*] :count books", "¶ No books¶ One book¶ □ books"),
        (r"One apple|Many apples\nor pears", "One apple¶Many apples¶or pears"),
        ("# Title\n# of files", "◦ Title\n□ of files"),
        ("Note:This is it..or not!Go on", "Note:This is it..or not!Go on"),
        ("See $2here$3, %1$sthe guide%2$s or {a}this one{b}.", "See ‹here›, ‹the guide› or ‹this one›."),
        ("Width (mm):", "Width ◦:"),
        ("Use %dx%d or {w}px by {h}px.", "Use □ or □ by □."),
        (r"Done.%nSay \"yes\" now", "Done.¶Say ◦yes◦ now"),
        ("A forty-five-minute talk for 1,200+ users", "A forty-five-minute talk for №+ users"),
        (
            "Open Settings→Privacy, Tools ▸ Options or File > Save",
            "Open Settings¶Privacy, Tools ¶ Options or File ¶ Save",
        ),
        ("Use copy/cut/paste, ==this== or ^^that one^^", "Use copy◦cut◦paste, ‹this› or ‹that one›"),
        ("{name}님이 打开%s文件", "□님이 打开□文件"),
    ],
)
def test_the_prose_in_and_around_a_syntax_is_found(text, expected):
    signs = dict(zip(Kind, "□№◦‹›¶", strict=True))
    assert hidden(text).fill(signs[span.kind] for span in hidden(text).spans) == expected


@given(
    st.lists(st.sampled_from([*"a1 .,*_`[]()<>{}%$&#/\\:-", "<b>", "</b>", "x.com", "{n, plural,", "\ufffc"]))
)
def test_masking_loses_nothing(pieces):
    text = "".join(pieces)
    assert str(hidden(text, [re.compile(r"a\W"), re.compile(r"1+")])) == text
    assert "".join(protect(text).pieces()) == text


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("0.25 mg", ["0,25 mg", "0,25mg"], ["0.25 mg", "0,25 g", "25 mg", "0,255 mg", "10,25 mg", "0,25"]),
        ("1,299.50", ["1 299,50", "1299,50"], ["1.299,50", "1 299.50", "1 299,5", "1 299", "129 950"]),
        ("1,500", ["1 500", "1500"], ["1,500", "1,5", "15 000"]),
        ("-18 °C", ["−18 °C", "-18°C"], ["18 °C", "-18 °F"]),
        ("18", ["18"], ["-18", "180", "1,18", "18,5"]),
        ("17:45", ["17 h 45", "17h45"], ["17 h", "17 h 54", "17 45"]),
        ("63-79", ["63 à 79", "63–79"], ["63", "79-63", "63,79"]),
        ("37%", ["37 %"], ["37", "73 %"]),
        ("$5", ["5 $", "$5", "5 dollars"], ["5 €", "5 euros", "5"]),
        ("€5m", ["5 millions d'euros"], ["5 €", "5 millions de dollars"]),
        ("5 pm", ["5 p.m."], ["5 h"]),
        ("A12-B", ["A12-B"], ["A12", "A12-b", "A12-BC"]),
    ],
)
def test_a_number_may_change_its_form_but_not_its_value(source, right, wrong):
    (span,) = hide_literals(Segment(source), LANGUAGES).spans

    def is_accepted(text):
        return any(text[start:end] == due for start, end, due in find_literal(span, text, LANGUAGES))

    assert [form for form in right + wrong if is_accepted(f"Voici {form} ici")] == right


@pytest.mark.parametrize(
    ("text", "translation", "expected"),
    [
        ("&Open", "Ouvrir", "&Ouvrir"),
        ("_Close the window", "Fermer la fenêtre", "_Fermer la fenêtre"),
        ("Save &As...", "Garder comme autre...", "Garder comme &autre..."),
        ("E&xit {name}", "{name} : exit", "{name} : e&xit"),
        ("&amp;Open", "打开...", "打开(&amp;O)..."),
    ],
)
def test_an_accelerator_keeps_its_key_if_it_can(text, translation, expected):
    rest, accelerator = take_accelerator(Segment(text))
    at, marker = place_accelerator(Segment(translation), accelerator)
    assert rest.text == text.replace(accelerator.marker, "")
    assert translation[:at] + marker + translation[at:] == expected


@pytest.mark.parametrize(
    "text", ["R&D", "Fish & chips", "_Very_ good", "Set max_length", "a&nbsp;b", "x.com?a=1&b=2", "_blank"]
)
def test_these_are_no_accelerators(text):
    assert take_accelerator(Segment(text)) == (Segment(text), None)


def test_turkish_writes_its_percent_sign_before_the_number():
    segment = hide_non_prose(Segment("%1 için %50'si, %2,5 indirim"), language="tr")
    found = hide_literals(segment, ("tr", "en")).spans
    assert [(span.kind, span.written) for span in found] == [
        (Kind.WORD, "%1"),
        (Kind.LITERAL, "%50"),
        (Kind.LITERAL, "%2.5"),
    ]
    assert [text for *_, text in find_literal(found[1], "It is 50% off", ("tr", "en"))] == ["50%"]


def test_locale_data_has_a_default_for_a_language_that_it_lacks():
    assert [notation(code) for code in ("fra_Latn", "xyzzy")] == [("\u202f", ",", 3), None]


def sentences(text, language):
    line = merge_spans(protect(text))
    return [str(part).strip() for part in line.cut(sentence_ends(line, language))]


@pytest.mark.parametrize("language", ["en", "de", "fr"])
@pytest.mark.parametrize(
    "last",
    [
        "%d",
        "`x`",
        "a@b.fr",
        "<b>A</b>",
        "(%d != %d)",
        '"no"',
        "(plan B)",
        "5 m",
        "%d min",
        "A12-B",
        "reached",
    ],
)
def test_a_full_stop_after_any_span_ends_a_sentence_whatever_starts_the_next(language, last):
    for first in ["Try", "%d", "<b>Try</b>", "<b>5</b>", "5", "$5", '"Try"']:
        expected = [f"The limit is {last}.", f"{first} again."]
        assert sentences(" ".join(expected), language) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "See No. %d, e.g. `x`, with Mr. {name}."),
        ("en", "It is 5 m. long."),
        ("en", "At 5 p.m. Tom left."),
        ("en", "Come at 5 p.m. Monday to room no. 5."),
        ("en", "Add 2 oz. Parmesan cheese."),
        ("en", "The 30 ft. Christmas tree fell."),
        ("de", "Am %d. Tag kam er."),
        ("de", "Im 19. Jahrhundert kamen ca. 5 Leute."),
        ("pl", "Masz {n}. miejsce."),
    ],
)
def test_an_abbreviation_or_an_ordinal_ends_no_sentence(language, text):
    assert sentences(text, language) == [text]


@pytest.mark.parametrize("first", ["I said no.", "5 p.m.", "Bring pens, paper, etc."])
def test_an_abbreviation_may_end_a_sentence(first):
    assert sentences(f"{first} Try again.", "en") == [first, "Try again."]

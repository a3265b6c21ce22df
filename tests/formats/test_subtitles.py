"""SRT and WebVTT: which lines make a sentence, and how its translation is shared out."""

import pytest
from file_translators import answering, shouting, translated

from crossdec.translation.files import translate_string


def srt(*texts, step=1):
    times = [f"00:00:{i * step:02},000 --> 00:00:{i * step:02},900" for i in range(len(texts))]
    return "".join(f"{i + 1}\n{times[i]}\n{text}\n\n" for i, text in enumerate(texts))


@pytest.mark.parametrize(
    ("file", "sentences"),
    [
        (srt("I saw\nyour", "friend."), ["I saw your friend."]),
        (srt("I saw", "Mary."), ["I saw Mary."]),
        (srt("I saw", "you.", step=10), ["I saw", "you."]),
        (srt("I saw you", "You saw me"), ["I saw you", "You saw me"]),
        (srt("- I saw\n- You did?"), ["I saw", "You did?"]),
        (srt("I saw", "[door slams]"), ["I saw", "door slams"]),
        (srt("(sighs)\nI saw (you)"), ["sighs", "I saw (you)"]),
        (srt("I saw", "- DR. WHO: you did.", "STOP: NOW."), ["I saw", "you did.", "STOP: NOW."]),
        (srt("♪ I saw ♪", "♪ the sea ♪"), ["I saw", "the sea"]),
        (srt("{\\an8}<i>I saw</i>", "<i>you.</i>"), ["I saw you."]),
        (srt("I saw", "- [man] I told\nyou so."), ["I saw", "man<1/> I told you so."]),
        (srt("<i>ANN: (sighs)</i>", "and left."), ["sighs", "and left."]),
        (srt("I saw Dr.", "Jones there."), ["I saw Dr. Jones there."]),
        (srt("1984", "Yes."), ["Yes."]),
        (srt("Go.", "PARIS, 1942", "Open it."), ["Go.", "PARIS, 1942", "Open it."]),
        (srt("Go.", "Three years later", "I am here."), ["Go.", "Three years later", "I am here."]),
        (srt("Go.", "Chapter One", "Hello."), ["Go.", "Chapter One", "Hello."]),
        (srt("NO ENTRY\nOpen it."), ["NO ENTRY", "Open it."]),
        (srt("It is Mary.", "I saw", "Mary there."), ["It is Mary.", "I saw Mary there."]),
        (srt("I work for the", "FBI."), ["I work for the FBI."]),
        (srt("I SAW", "YOUR FRIEND."), ["I SAW YOUR FRIEND."]),
        (srt("we go", "we go\nto town", "to town\nat night"), ["we go", "to town", "at night"]),
        (srt("one\ntwo\nthree", "two\nthree\nfour"), ["one", "two", "three", "four"]),
        (srt("we go", "we go home"), ["we go", "we go home"]),
    ],
    ids=range(24),
)
def test_lines_are_gathered_into_sentences(file, sentences):
    translator = shouting()
    assert translated(translator, file, "srt").lower() == file.lower()
    assert translator.seen == sentences


@pytest.mark.parametrize(
    ("answer", "cues"),
    [
        ("Quand tu viens, <1>on part</1> d'ici.", ["Quand tu viens,", "<i>on part</i> d'ici."]),
        ("<1>Nous partons quand tu</1> viens.", ["<i>Nous partons</i>", "<i>quand tu</i> viens."]),
        ("<1>Partons</1> !", ["<i>Partons</i> !"] * 2),
        ("<1>你来的时候</1>，我们就走。", ["<i>你来的时候</i>，", "我们就走。"]),
    ],
)
def test_a_translation_is_shared_among_its_cues(answer, cues):
    translator = answering({"When you come we <1>go away</1>.": answer})
    assert translated(translator, srt("When you come", "we <i>go away</i>."), "srt") == srt(*cues)


def test_webvtt_keeps_its_other_blocks_and_reports_stray_text():
    file = "WEBVTT - title\n\nSTYLE\n::cue {{ color: red }}\n\nstray\n\nname\n00:01.000 --> 00:02.000\n"
    file += "<v Ann>{} <00:01.500>{} &amp; {}</v>\n"
    text, warnings = translate_string(shouting(), file.format("you", "me", "him"), "vtt")
    assert text == file.format("YOU", "ME", "HIM")
    assert [(warning.line, warning.kind) for warning in warnings] == [(6, "skipped")]


@pytest.mark.parametrize(
    ("answer", "written"),
    [
        ("on part ce soir même", "on part<00:01.200><c> ce</c><00:01.400><c> soir même</c>"),
        ("partons tard", "partons<00:01.200><c> tard</c>"),
        ("partons", "partons"),
    ],
)
def test_word_times_are_spread_over_the_translation(answer, written):
    file = "WEBVTT\n\n00:01.000 --> 00:02.000\n{}\n\n00:02.000 --> 00:03.000\n{}\n"
    source = file.format("people<00:01.200><c> go</c><00:01.400><c> tonight</c>", "people go tonight")
    assert translated(answering({"people go tonight": answer}), source, "vtt") == file.format(written, answer)

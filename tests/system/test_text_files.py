import gzip
import io
import os
from pathlib import Path

import pytest
from corpus_files import save
from hypothesis import given, settings
from hypothesis import strategies as st

import crossdec
from crossdec.system.text_files import MAX_SEGMENT, open_text, read_lines, stream_lines

LINES = st.lists(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n\ufeff")))
DEMO = (
    (Path(crossdec.__file__).parent / "demo" / "train.tsv").read_text("utf-8").replace("'", "’").splitlines()
)
ENGLISH = [line.split("\t")[0] for line in DEMO]
FRENCH = [line.split("\t")[1] for line in DEMO]
# Model-written.
GERMAN = (
    "Die Kinder müssen früh über die Straße gehen.\nDer Bäcker öffnet spät, und das Café hat größere Tische."
)
SPANISH = (
    "¿Dónde está la estación?\nEl niño llegará mañana después de la reunión.\n¡Qué día más bonito, señor!"
)
RUSSIAN = "Мы завтра утром пойдём в школу к нашим друзьям.\nСегодня очень хорошая погода, и я хочу погулять."
POLISH = "Dziękuję, że przyszłaś.\nProszę wziąć książkę, która leży na półce.\nBłąd się już nie powtórzy."
JAPANESE = "明日の朝、友達に会いに学校へ行きます。\n今日はとてもいい天気なので、散歩をしたいです。"


@given(LINES, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_any_lines_stream_back(lines, end, encoding):
    stream = io.BytesIO("".join(line + end for line in lines).encode(encoding))
    assert list(stream_lines(stream)) == lines
    assert not stream.closed


def test_a_line_is_yielded_before_the_next_arrives():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # so that reading ahead fails the test, and does not hang it
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as writer:
        lines = stream_lines(stream)
        for line in ["été", "", "two"]:
            writer.write(line.encode() + b"\n")
            assert next(lines) == line


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_whole_and_its_encoding_detected(pack):
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as writer:
        writer.write(pack("été\nhiver\n".encode("utf-16")))
    with os.fdopen(reading):
        assert list(read_lines(f"/dev/fd/{reading}")) == ["été", "hiver"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("BM is how a bitmap starts\nété", "utf-8"),
        ("plain\n" * 50_000 + "a late été", "utf-8"),
        ("我们明天早上去学校看朋友。\n今天的天气非常好，我想出去走走。", "gb18030"),
    ],
    ids=["magic", "late accent", "chinese"],
)
def test_detection(text, encoding, tmp_path):
    assert list(read_lines(save(tmp_path / "a", text, encoding))) == text.split("\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\n".join(FRENCH[:30]), "cp1252"),
        ("\n".join([*filter(str.isascii, ENGLISH * 3), "She said “it’s late”."]), "cp1252"),
        ("\n".join([GERMAN] * 5), "cp1252"),
        ("\n".join([SPANISH] * 5), "cp1252"),
        ("\n".join(FRENCH), "mac-roman"),
        ("\n".join([POLISH] * 5), "cp1250"),
        ("\n".join([*filter(str.isascii, ENGLISH * 3), RUSSIAN]), "cp1251"),
        (RUSSIAN, "koi8-r"),
        (JAPANESE, "shift_jis"),
        (JAPANESE, "iso2022_jp"),
        ("\n".join(FRENCH[:5]), "utf-16-be"),
        (GERMAN, "utf-32"),
    ],
    ids=lambda value: value[:10],
)
def test_an_ordinary_file_is_read_without_naming_its_encoding(text, encoding, tmp_path):
    assert list(read_lines(save(tmp_path / "a", text, encoding))) == text.split("\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("It’s a naïve idea.", "cp1252"),
        ("Slovène", "cp1252"),
        ("È già qui", "cp1252"),
        ("Boşluğu", "cp1254"),
        ("Plain words.\n" * 30 + "We don’t know.", "mac-roman"),
        ("Le café est fermé, hélas.\n" * 30 + "Ma sœur", "iso8859-15"),
    ],
    ids=lambda value: value[-10:],
)
def test_an_encoding_that_cannot_be_told_is_refused_until_it_is_named(text, encoding, tmp_path):
    path = save(tmp_path / "a", text, encoding)
    with pytest.raises(ValueError, match=r"line \d+: not utf-8.*`encoding`"):
        list(read_lines(path))
    assert list(read_lines(path, encoding=encoding)) == text.split("\n")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 5000), st.integers(128, 255), st.sampled_from(["utf-8", "utf-8-sig"]), st.data())
def test_a_stray_byte_in_utf8_is_refused_with_its_line(tmp_path_factory, count, stray, encoding, data):
    lines = ["Un café".encode(encoding), *(line.encode() for line in (FRENCH * 6)[:count])]
    place = data.draw(st.integers(0, count))
    lines[place] += bytes([stray])
    (path := tmp_path_factory.mktemp("stray") / "a").write_bytes(b"\n".join(lines) + b"\n")
    for method in ("lines", "chunks"):
        with (
            open_text(path) as text,
            pytest.raises(ValueError, match=f"line {place + 1}: not utf-8.*`encoding"),
        ):
            list(getattr(text, method)())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_is_believed_despite_a_bad_byte(encoding, tmp_path):
    (tmp_path / "a").write_bytes(
        "\ufeffone\ntwo".encode(encoding) + b"\xa3\xdc" + "\nthree\n".encode(encoding)
    )
    with pytest.raises(ValueError, match=f"line 2: not {encoding}"):
        list(read_lines(tmp_path / "a"))


def test_utf8_lines_appended_to_windows_1252_are_refused(tmp_path):
    content = "\n".join(FRENCH[:700]).encode("cp1252") + "\n".join(FRENCH[700:]).encode()
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match="not utf-8"):
        list(read_lines(tmp_path / "a"))


def test_an_accent_past_the_window_is_utf8_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("crossdec.system.text_files.DETECTION_WINDOW", 100)
    text = "plain\n" * 5000 + "été\n"
    assert list(read_lines(save(tmp_path / "a", text)))[-1] == "été"
    with pytest.raises(ValueError, match=r"line 5001: not utf-8.*`encoding"):
        list(read_lines(save(tmp_path / "a", text, "cp1252")))


def test_the_longest_line(tmp_path):
    longest = "a" * MAX_SEGMENT
    assert list(read_lines(save(tmp_path / "a", f"{longest}\r\nb"))) == [longest, "b"]
    with pytest.raises(ValueError, match="line 2: longer than"):
        list(read_lines(save(tmp_path / "a", f"b\n{longest}a\n")))


def test_mistakes(tmp_path):
    with pytest.raises(FileNotFoundError, match="check the path"):
        list(read_lines(tmp_path / "a"))
    (tmp_path / "a").write_bytes(gzip.compress(b"line\n" * 100)[:-10])
    with pytest.raises(ValueError, match="damaged gzip"):
        list(read_lines(tmp_path / "a"))
    with pytest.raises(ValueError, match="'utf-9' is not a text encoding"):
        list(read_lines(tmp_path / "a", encoding="utf-9"))
    with pytest.raises(ValueError, match=r"standard input, line 2.*`encoding"):
        list(stream_lines(io.BytesIO(b"one\n\xe9t\xe9\n")))

import gzip
import io
import os

import pytest
from corpus_files import save
from hypothesis import given
from hypothesis import strategies as st

from crossdec.system.text_files import MAX_SEGMENT, read_lines, stream_lines

LINES = st.lists(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n\ufeff")))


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


def test_an_accent_past_the_window_is_refused_not_garbled(tmp_path, monkeypatch):
    monkeypatch.setattr("crossdec.system.text_files.DETECTION_WINDOW", 100)
    path = save(tmp_path / "a", "plain\n" * 5000 + "été\n")
    with pytest.raises(ValueError, match=r"line 5001: not ascii.*`encoding"):
        list(read_lines(path))
    assert list(read_lines(path, encoding="utf-8"))[-1] == "été"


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

"""The same pairs come out of every format, however it was saved."""

import gzip
import unicodedata

import pytest
from corpus_files import FORMATS, PAIRS, TEXT_FORMATS, read, save, write
from hypothesis import given, settings
from hypothesis import strategies as st

from crossdec.errors import CrossDecError

CHARACTERS = st.characters(exclude_categories=["Cc", "Cs", "Cn"]) | st.sampled_from("\"',;|\\<>& é\u2028\x85")
ONE_LINE = {"plain.tsv": "", "aligned": "\t"}


def pair_lists(name):
    breaks = ONE_LINE.get(name, "\t\n")
    characters = CHARACTERS | st.sampled_from(breaks) if breaks else CHARACTERS
    text = st.text(characters, min_size=1, max_size=12).map(str.strip).filter(bool)
    if name.endswith((".tmx", ".xlf", ".xliff")):  # there, indentation after a line break is layout
        text = text.filter(lambda text: "\n " not in text and "\n\t" not in text)
    return st.lists(st.tuples(text, text), max_size=5)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.heavy
@settings(max_examples=25)
@given(data=st.data())
def test_any_pairs_read_back_the_same(name, tmp_path_factory, data):
    pairs = PAIRS[:2] + data.draw(pair_lists(name))
    expected = [tuple(unicodedata.normalize("NFC", text) for text in pair) for pair in pairs]
    assert read(write(tmp_path_factory.mktemp("pairs"), name, pairs)) == expected


SAVINGS = {
    "utf-8 with BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no final line end": lambda text: text.rstrip("\n").encode(),
    "blank lines at the end": lambda text: (text + "\n\n").encode(),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@pytest.mark.parametrize("name", TEXT_FORMATS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_ways_of_saving_text(name, saving, tmp_path):
    (tmp_path / name).write_bytes(SAVINGS[saving](TEXT_FORMATS[name](PAIRS)))
    assert read(tmp_path / name) == PAIRS


@pytest.mark.parametrize("saving", SAVINGS)
def test_aligned_files_need_not_be_saved_alike(saving, tmp_path):
    prefix = write(tmp_path, "aligned", PAIRS)
    french = tmp_path / "aligned.fr"
    french.write_bytes(SAVINGS[saving](french.read_text("utf-8")))
    assert read(prefix) == PAIRS


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_gzip(name, tmp_path):
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(TEXT_FORMATS[name](PAIRS).encode("utf-16")))
    assert read(tmp_path / f"{name}.gz") == PAIRS


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "plain.tsv"])
def test_either_direction_and_any_spelling_of_the_languages(name, tmp_path):
    assert read(write(tmp_path, name, PAIRS), "French", "en_XX") == [(fr, en) for en, fr in PAIRS]


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "plain.tsv"])
def test_other_languages_are_refused_and_the_file_s_own_are_listed(name, tmp_path):
    with pytest.raises(ValueError, match=r"\bfr'.*`source_"):
        read(write(tmp_path, name, PAIRS), "en", "de")


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "aligned"])
def test_without_languages_the_file_s_order_holds(name, tmp_path):
    assert read(write(tmp_path, name, PAIRS), None, None) == PAIRS


@pytest.mark.parametrize("name", [*TEXT_FORMATS, "book.xlsx", "table.parquet"])
@pytest.mark.heavy
@settings(max_examples=15)
@given(data=st.data())
def test_damage_is_read_or_refused_by_name(name, tmp_path_factory, data):
    path = write(tmp_path_factory.mktemp("damaged"), name, PAIRS)
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, len(content)))
    path.write_bytes(content[:start] + data.draw(st.binary(max_size=3)) + content[end:])
    try:
        assert read(path)
    except ValueError as error:
        assert isinstance(error, CrossDecError) and name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_a_segment_past_the_limit_is_refused(name, tmp_path):
    path = save(tmp_path / name, TEXT_FORMATS[name]([*PAIRS, ("a" * 1_000_001, "b")]))
    with pytest.raises(ValueError, match="longer than 1,000,000 characters"):
        read(path)

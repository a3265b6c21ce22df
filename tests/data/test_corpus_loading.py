"""Locations, the dataset that comes back, and the command."""

import gzip
import json
import tracemalloc
from pathlib import Path

import datasets
import pytest
from corpus_files import PAIRS, json_lines, read, records, save, write

from crossdec.cli import main
from crossdec.data.corpus import load_corpus


def test_aligned_lines_never_shift(tmp_path):
    save(tmp_path / "a.en", "one\na\tb\u2028c\x85d\x0ce\rf\n\n last \n")
    save(tmp_path / "a.fr", "un\ndeux\ntrois\n\n")
    assert read(tmp_path / "a") == [
        ("one", "un"),
        ("a\tb\u2028c\x85d\x0ce\rf", "deux"),
        ("", "trois"),
        (" last ", ""),
    ]


@pytest.mark.parametrize(
    ("names", "languages"),
    [
        (("a.eng_Latn", "a.fra_Latn"), ("en", "fr")),
        (("a.en.gz", "a.fr.gz"), ("en", "fr")),
        (("a_en.txt", "a_fr.txt"), ("en", "fr")),
        (("a.xx1", "a.xx2"), ("xx1", "xx2")),
        (("a.src", "a.tgt"), ("en", "fr")),
        (("a.source", "a.target"), (None, None)),
    ],
)
def test_names_of_aligned_files(names, languages, tmp_path):
    for name, line in zip(names, [b"Yes\n", b"Oui\n"], strict=True):
        (tmp_path / name).write_bytes(gzip.compress(line) if name.endswith(".gz") else line)
    assert read(tmp_path / "a", *languages) == [("Yes", "Oui")]


def test_unequal_aligned_files_are_refused_with_both_counts(tmp_path):
    save(tmp_path / "a.en", "1\n2\n3\n4\n")
    save(tmp_path / "a.fr", "1\n2\n")
    with pytest.raises(ValueError, match=r"a\.en has 4 lines and .*a\.fr has 2"):
        read(tmp_path / "a")


@pytest.mark.parametrize("damaged", ["en", "fr"])
def test_the_damaged_one_of_two_gzipped_files_is_named(damaged, tmp_path):
    packed = gzip.compress("".join(f"line {number}\n" for number in range(20_000)).encode())
    for code in ("en", "fr"):
        (tmp_path / f"a.{code}.gz").write_bytes(packed[:-100] if code == damaged else packed)
    with pytest.raises(ValueError, match=rf"a\.{damaged}\.gz is a damaged gzip"):
        read(tmp_path / "a", encoding="utf-8")


def test_corpora_are_concatenated_under_the_caller_s_codes(tmp_path):
    paths = [write(tmp_path, "memory.tmx", PAIRS[:1]), str(write(tmp_path, "aligned", PAIRS[1:]))]
    corpus = load_corpus(paths, source_lang="French", target_lang="EN")
    assert corpus.to_list() == [{"translation": {"French": fr, "EN": en}} for en, fr in PAIRS]


def test_a_changed_file_is_read_again_and_mapped_again(tmp_path):
    def lengths(text):
        corpus = load_corpus(save(tmp_path / "a.tsv", text))
        return corpus.map(lambda row: {"n": len(row["translation"]["source"])})["n"][:]

    assert (lengths("a\tbb\n"), lengths("aa\tb\n")) == ([1], [2])


def test_a_refused_corpus_leaves_no_file(tmp_path):
    scratch = Path(load_corpus(write(tmp_path, "plain.tsv", PAIRS)).cache_files[0]["filename"]).parent
    before = set(scratch.iterdir())
    with pytest.raises(ValueError, match="no pairs"):
        load_corpus(save(tmp_path / "empty.tsv", ""))
    assert set(scratch.iterdir()) == before


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["aligned", "plain.tsv", "lines.jsonl", "memory.tmx", "table.parquet"])
def test_memory_does_not_grow_with_the_file(name, tmp_path):
    def peak(count):
        path = write(tmp_path, name, [("a" * 600, "b" * 600)] * count)
        tracemalloc.start()
        try:
            assert len(load_corpus(path, source_lang="en", target_lang="fr", encoding="utf-8")) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2_000) * 1.5 > peak(6_000)


def test_a_saved_dataset_s_splits(tmp_path):
    splits = {"test": PAIRS[:2], "train": PAIRS[2:]}
    saved = {name: datasets.Dataset.from_list(records(pairs)) for name, pairs in splits.items()}
    datasets.DatasetDict(saved).save_to_disk(tmp_path)
    assert (read(tmp_path), read(tmp_path / "test")) == (splits["train"], splits["test"])


@pytest.fixture
def hub_dataset(tmp_path):
    """A folder laid out as a dataset repository is."""
    card = "---\nconfigs:\n"
    for config, splits in {
        "small": {"train": PAIRS[:1]},
        "large": {"train": PAIRS, "test": PAIRS[3:]},
    }.items():
        card += f"- config_name: {config}\n  data_files:\n"
        for split, pairs in splits.items():
            save(tmp_path / f"{config}-{split}.jsonl", json_lines(records(pairs)))
            card += f"  - split: {split}\n    path: {config}-{split}.jsonl\n"
    save(tmp_path / "README.md", card + "---\n")
    return f"hf:{tmp_path}"


def test_hub_config_and_split(hub_dataset):
    found = [read(hub_dataset + choice) for choice in (":small", ":large", ":large@test")]
    assert found == [PAIRS[:1], PAIRS, PAIRS[3:]]


@pytest.mark.parametrize(("choice", "listing"), [("", "small"), (":huge", "small"), (":large@dev", "'test'")])
def test_hub_mistakes_list_the_choices(hub_dataset, choice, listing):
    with pytest.raises(ValueError, match=f"{listing}.*@SPLIT"):
        read(hub_dataset + choice)


@pytest.mark.parametrize(
    ("path", "languages", "error", "message"),
    [
        ("owner/name", ("en", "fr"), FileNotFoundError, "hf:owner/name"),
        ("folder", ("en", "fr"), IsADirectoryError, "not a saved dataset"),
        ("hf:", ("en", "fr"), ValueError, "hf:owner/name"),
        ([], ("en", "fr"), ValueError, "No corpus"),
        ("aligned", ("en", "EN"), ValueError, "both 'en'.*`source_column"),
        ("aligned", ("en", None), ValueError, "`target_lang"),
        ("aligned", (None, None), ValueError, "'aligned.en', 'aligned.fr'.*`source_lang"),
    ],
)
def test_mistaken_arguments(path, languages, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "aligned", PAIRS)
    (tmp_path / "folder").mkdir()
    with pytest.raises(error, match=message):
        read(path, *languages)


def test_the_command_prints_pairs_and_reports_apart(tmp_path, capsys):
    pairs = [*PAIRS, ("a\u2028b", "c")]
    path = write(tmp_path, "comma.csv", pairs)
    assert main(["corpus", str(path), "--source-lang", "en", "--target-lang", "fr"]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line) for line in out.splitlines()] == records(pairs)
    assert err == f"{path}: 7 pairs (table with commas and quoted cells; utf-8; columns 'en' and 'fr')\n"


def test_the_command_refuses_in_one_line(tmp_path, capsys):
    path = save(tmp_path / "a.tsv", "Yes\tOui\nSummer\tÉté\n", "cp1252")
    assert main(["corpus", str(path), "--encoding", "utf-8"]) == 1
    remedy = "mend the line, or name the file's encoding with --encoding"
    message = f"crossdec corpus: {path}, line 2: not utf-8; {remedy}.\n"
    assert capsys.readouterr() == ("", message)


@pytest.mark.parametrize(
    ("path", "source", "target", "count"),
    [
        ("formats/utf16le-inline-tags.tmx", "en", "fr", 7),
        ("formats/multilingual.tmx", "en-us", "en-gb", 2),
        ("formats/multilingual.tmx", "en", "es", 1),
        ("formats/symfony-validators.fr.xlf", "en", "fr", 116),
        ("formats/xliff2-partial.xlf", "en", "fr", 1),
        ("formats/django-comments.fr.po", "en", "fr", 67),
        ("formats/tico19-terms-google.en-fr.csv", "en", "fr", 336),
        ("formats/hf-wmt16-sample.en-ro.json", "en", "ro", 10),
        ("tico19/all.en-fr.tmx", "en", "fr", 3071),
        ("multi30k/raw/train", "en", "de", 29_000),
        ("ntrex/news", "en", "fr", 1997),
    ],
)
def test_public_files(data_dir, path, source, target, count):
    assert len(load_corpus(data_dir / path, source_lang=source, target_lang=target)) == count


@pytest.mark.parametrize(
    ("path", "target"), [("tatoeba-en-fr/test.tsv", "fr"), ("tatoeba-en-zh/cmn.txt", "zh")]
)
def test_tatoeba_is_its_first_two_columns(data_dir, path, target):
    lines = (data_dir / path).read_text("utf-8").removesuffix("\n").split("\n")
    expected = [tuple(cell.strip(" ") for cell in line.split("\t")[:2]) for line in lines]
    assert read(data_dir / path, "en", target) == expected

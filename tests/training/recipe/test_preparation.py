"""From corpora to weighted token ids: the cache, the mix, the stages and format variables."""

import logging
import os
from collections import Counter

import numpy as np
import pytest

from crossdec import CrossDecConfig, CrossDecError, train_tokenizer
from crossdec.data.tokenizer import PLACEHOLDERS, spare_ids
from crossdec.direction import Direction
from crossdec.training.recipe import cache, corpora, dataset
from crossdec.training.recipe.cache import Cache
from crossdec.training.recipe.corpora import prepare_corpora
from crossdec.training.recipe.dataset import Encoding, encode_corpora, mix, plan_stages
from crossdec.training.recipe.options import Options

EN_FR = ("en", "fr")


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(["Open the file", "Ouvrir le fichier"] * 2, vocab_size=350)


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Reads lists of pairs as corpora. Each call is a new run, and all of them share a cache."""
    (tmp_path / "shared").mkdir()
    monkeypatch.setattr(cache, "shared_folder", lambda: tmp_path / "shared")
    monkeypatch.setattr(cache, "SMALLEST", 1)
    monkeypatch.setattr(corpora, "warn_if_suspect", lambda pairs: None)

    def write(name, pairs):
        (tmp_path / name).write_text("en\tfr\n" + "".join(f"{a}\t{b}\n" for a, b in pairs), "utf-8")
        return tmp_path / name

    def prepare(*parts, valid=(("Valid", "Valide"),), **flags):
        files = [write(f"{index}.tsv", pairs) for index, pairs in enumerate(parts)]
        options = Options(corpora=files, valid=write("valid.tsv", valid), output="o", **flags)
        (scratch := tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}").mkdir()
        return options, prepare_corpora(options, [EN_FR], Cache(scratch, options.cache))

    return prepare


def numbered(count, word="a"):
    return [(f"{word} {index:04}", f"{word} {index:04}.") for index in range(count)]


def encode(found, tokenizer, limit=100, **settings):
    config = CrossDecConfig(placeholder_token_ids=spare_ids(tokenizer, PLACEHOLDERS))
    encoding = Encoding(tokenizer, Direction(config, *EN_FR), limit, **settings)
    return encode_corpora(found, {EN_FR: encoding})


def texts(rows, tokenizer):
    return [tuple(tokenizer.decode([row["input_ids"][:-1], row["labels"][:-1]])) for row in rows]


def test_a_second_run_prepares_nothing_and_reports_the_same(prepare, tokenizer, monkeypatch, caplog):
    pairs = [*numbered(5), ("long " * 30, "long " * 30)]
    with caplog.at_level(logging.ERROR, "crossdec"):
        first = encode(prepare(pairs)[1], tokenizer)
    monkeypatch.setattr(corpora, "load_corpus", None)
    monkeypatch.setattr(
        Encoding,
        "write",
        lambda self, pairs, file, write=Encoding.write: (
            write(self, pairs, file) if file.name.startswith("valid") else pytest.fail("encoded again")
        ),
    )
    with caplog.at_level(logging.INFO, "crossdec"):
        second = encode(prepare(pairs)[1], tokenizer)
    assert texts(first.train[0], tokenizer) == texts(second.train[0], tokenizer) == pairs[:5]
    assert "0.tsv: 6 pairs" in caplog.text
    assert "dropped 1 longer than 100 tokens, such as pair 6" in caplog.text


def test_the_cache_follows_the_text_the_tokenizer_and_the_settings(prepare, tokenizer):
    def ids(pairs, tokenizer, **settings):
        return encode(prepare(pairs)[1], tokenizer, **settings).train[0]["input_ids"][:]

    other = train_tokenizer(["It’s late"] * 2)
    for source, each in [("It’s late", tokenizer), ("It’s Late", tokenizer), ("It’s late", other)]:
        assert ids([(source, "Tard")], each) == [each(source)["input_ids"]]
    assert ids([("It’s late", "Tard")], other, plain_sources=True) == [other("It's late")["input_ids"]]


def test_the_cache_can_be_left_out_and_forgets_what_is_not_used(prepare, tmp_path):
    prepare(numbered(3), cache=False)
    assert not list((tmp_path / "shared").iterdir())
    prepare(numbered(3))
    entries = [entry for entry in (tmp_path / "shared").glob("corpus-*") if entry.is_dir()]
    for entry in entries:
        os.utime(entry, (0, 0))
    prepare(numbered(4), valid=numbered(1, "b"))
    assert [entry.exists() for entry in entries] == [False, False]


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache.constants, "HF_ASSETS_CACHE", str(tmp_path / "file"))
    with pytest.raises(CrossDecError, match="`cache=False`"):
        Cache(tmp_path, True).entry("ids", 0, 10**9, print)


def test_chunks_are_encoded_in_order_and_lose_only_their_long_pairs(prepare, tokenizer, monkeypatch):
    monkeypatch.setattr(dataset, "CHUNK", 7)
    pairs = numbered(100)
    for place in (0, 7, 30, 103):
        pairs.insert(place, (f"long {place} " * 30,) * 2)
    ids = encode(prepare(pairs)[1], tokenizer)
    assert texts(ids.train[0], tokenizer) == numbered(100)


def test_variables_are_taught_as_placeholders_and_never_invented(prepare, tokenizer):
    kept = [("It is 5% more", "5 % de plus"), ("Show %s", "Afficher %1$s")]
    masked = [(f"{index} Open %s in {{dir}}", f"{index} Dans {{dir}} ouvrir %s") for index in range(40)]
    _, found = prepare([("One file", "%d fichier"), *kept, *masked])
    rows = texts(encode(found, tokenizer, mask_variables=True, drop_invented=True).train[0], tokenizer)
    assert rows[:2] == kept
    forms = Counter(tuple(text.split(" ", 1)[1] for text in row) for row in rows[2:])
    hidden = ("Open<placeholder_0> in<placeholder_1>", "Dans<placeholder_1> ouvrir<placeholder_0>")
    assert forms[hidden] + forms["Open %s in {dir}", "Dans {dir} ouvrir %s"] == 40
    assert 20 < forms[hidden] < 40


def shares(found, stage):
    drawn = np.array([pairs.size for pairs in found.train]) * stage.weights * stage.chosen
    return drawn / drawn.sum()


@pytest.mark.parametrize(
    ("flags", "epochs", "ratio"),
    [
        ({}, 0.5, 4),  # the square root of 16
        ({"temperature": 1}, 0.5, 16),
        ({"weights": "1,16"}, 0.5, 1),
        ({}, 30, 8),  # a long run would learn the small corpus by heart
    ],
)
def test_a_large_corpus_does_not_drown_a_small_one(prepare, flags, epochs, ratio):
    options, found = prepare(numbered(160), numbered(10, "b"), **flags)
    large, small = shares(found, plan_stages(options, found, epochs)[0])
    assert large / small == pytest.approx(ratio)


def test_a_short_run_takes_the_best_pairs_and_ends_on_fewer_of_them(prepare, tokenizer):
    random = np.random.default_rng(0)
    unlike, like = (
        [("".join(random.choice(list(each), 9)),) * 2 for _ in range(110)]
        for each in ("ABCDEFGHIJKLM", "NPQRSTUVWXYZ")
    )
    options, found = prepare(unlike[:100] + like[:100], valid=like[100:])
    ids, stages = encode(found, tokenizer), plan_stages(options, found, 0.25)
    mixed = mix(found, ids, stages, len(tokenizer))
    first, final = (set(np.flatnonzero(mixed[name][:])) for name in ("weight", "final_weight"))
    assert final < first < set(range(100, 200))
    assert (len(first), len(final)) == pytest.approx((80, 20), abs=1)  # twice what each stage should reach

    options, found = prepare(unlike, select=False)
    assert [stage.chosen for stage in plan_stages(options, found, 0.25)] == [[1]]


def test_a_large_validation_set_is_thinned_with_its_ids(prepare, tokenizer, monkeypatch):
    monkeypatch.setattr(dataset, "FEWEST_VALID", 10)
    ids = encode(prepare(numbered(3), valid=numbered(30, "b"))[1], tokenizer)
    for stride, step in [(1, 1), (2, 2), (50, 3)]:
        (pairs,), rows = ids.validation(stride)
        assert (
            list(zip(*next(pairs.texts()), strict=True))
            == texts(rows, tokenizer)
            == numbered(30, "b")[::step]
        )


def read_folder(folder, tmp_path, **flags):
    options = Options(corpora=[folder], output=folder / "model", **flags)
    (scratch := tmp_path / f"run-{len(flags)}").mkdir()
    found = prepare_corpora(options, [EN_FR], Cache(scratch, enabled=False))
    names = [[os.path.relpath(pairs.name, folder) for pairs in part] for part in (found.train, found.valid)]
    return *names, found.origins


def test_a_folder_stands_for_its_corpora_but_not_for_its_test_sets(tmp_path, caplog):
    files = {
        "news.en": "One",
        "news.fr": "Un",
        "greatest_en.txt": "Two",
        "greatest_fr.txt": "Deux",
        "app/fr.po": 'msgid ""\nmsgstr "Language: fr\\n"\n\nmsgid "Dog"\nmsgstr "Chien"',
        "app/de.po": 'msgid ""\nmsgstr "Language: de\\n"\n\nmsgid "Dog"\nmsgstr "Hund"',
        "app/en.po": 'msgid ""\nmsgstr "Language: en\\n"\n\nmsgid "Dog"\nmsgstr ""',
        "talks.en-fr.tsv": "Cat\tChat",
        "talks.en-de.tsv": "Cat\tKatze",
        "en_es/talks.csv": "Cat,Gato",
        "dev.tsv": "Three\tTrois",
        "test/a.tsv": "Four\tQuatre",
        "newstest2014.tsv": "Five\tCinq",
        "README.md": "Read me",
        ".hidden.tsv": "Six\tSix",
        "model/log.jsonl": '{"step": 1}',
    }
    for name, text in files.items():
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    with caplog.at_level(logging.INFO, "crossdec"):
        found = read_folder(tmp_path / "data", tmp_path)
    assert found == (["app/fr.po", "greatest", "news", "talks.en-fr.tsv"], ["dev.tsv"], [0] * 4)
    left_out = " ".join(message for message in caplog.messages if message.startswith("Leaving out"))
    for name in ("app/de.po", "en-de.tsv", "en_es/talks.csv", "test/a.tsv", "newstest2014.tsv", "README.md"):
        assert name in left_out
    assert "Found 'app/fr.po', 'greatest', 'news', 'talks.en-fr.tsv' to train on." in caplog.messages
    assert read_folder(tmp_path / "data", tmp_path, valid=tmp_path / "data/test")[1] == ["test/a.tsv"]


def test_each_table_of_a_folder_is_read_in_the_direction_that_its_name_gives(tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "talks.en-fr.tsv").write_text("Cat\tChat\n")
    (folder / "talks.en-de.tsv").write_text("Dog\tHund\n")
    options = Options(corpora=[folder], output=tmp_path / "model")
    found = prepare_corpora(options, [EN_FR, ("en", "de")], Cache(tmp_path, enabled=False))
    read = {pairs.languages: next(pairs.texts()) for pairs in found.train}
    assert read == {EN_FR: (["Cat"], ["Chat"]), ("en", "de"): (["Dog"], ["Hund"])}


@pytest.mark.parametrize("name", ["notes.md", "valid.tsv", "test.tsv", "train.en-de.tsv"])
def test_a_folder_with_nothing_to_train_on_is_refused(name, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / name).write_text("One\tUn\n")
    with pytest.raises(CrossDecError, match="holds no corpus to train on"):
        read_folder(tmp_path / "data", tmp_path)

"""Ranking pairs by usefulness, and the word-by-word encoder that prepares them."""

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossdec import train_tokenizer
from crossdec.data import cleaning
from crossdec.data.cleaning import usefulness
from crossdec.data.tokenizer import WordEncoder


def dataset(rows):
    return datasets.Dataset.from_dict({"input_ids": rows, "labels": rows})


def drawn(low, high, count, length=12, seed=0):
    return np.random.default_rng(seed).integers(low, high, (count, length)).tolist()


def test_pairs_like_the_validation_set_come_first():
    places = usefulness(
        dataset(drawn(0, 50, 70) + drawn(50, 100, 30)), dataset(drawn(50, 100, 40, seed=1)), 100
    )
    assert set(np.flatnonzero(places < 0.295)) == set(range(70, 100))


def test_near_duplicates_come_last_however_the_corpus_is_chunked(monkeypatch):
    originals = drawn(0, 1000, 100, length=40)
    pairs = dataset(originals + [[*row[:-1], 1000] for row in originals[:50]])
    places = usefulness(pairs, None, 1001)
    assert (places[100:] >= 2 / 3).mean() > 0.75  # the MinHash should match 85% of them
    monkeypatch.setattr(cleaning, "CHUNK", 7)
    assert (usefulness(pairs, None, 1001) == places).all()


def test_the_best_share_keeps_the_mix_of_lengths():
    pairs = dataset(drawn(0, 50, 40, length=4) + drawn(50, 100, 60, length=30))
    chosen = usefulness(pairs, dataset(drawn(0, 50, 20, seed=1)), 100) < 0.5
    assert (chosen[:40].sum(), chosen[40:].sum()) == (20, 30)


@given(st.lists(st.integers(0, 20), max_size=40))
def test_repeats_are_all_but_the_first(numbers):
    found = cleaning.repeats(np.array(numbers, np.uint64))
    assert found.tolist() == [number in numbers[:at] for at, number in enumerate(numbers)]


PIECES = [*"ab1.'é\u0301東 \t\n\r\x0b\x0c\x1c\x85\xa0\u2003\u2028\u200d", " ", " ", "<eos>", " ab"]


@pytest.fixture(scope="module")
def tokenizer():
    random = np.random.default_rng(0)
    return train_tokenizer(["".join(random.choice(PIECES, 30)) for _ in range(200)], vocab_size=500)


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(), min_size=1, max_size=30)
)
def test_encoding_by_words_equals_the_tokenizer(tokenizer, texts):
    assert WordEncoder.suits(tokenizer)
    encode, expected = WordEncoder(tokenizer), [[7, *ids] for ids in tokenizer(texts)["input_ids"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crossdec.data.tokenizer.MAX_WORDS", 20)
        assert encode(texts, [7], [2]).to_pylist() == encode(texts, [7], [2]).to_pylist() == expected


def test_a_tokenizer_with_added_words_is_not_encoded_by_words():
    tokenizer = train_tokenizer(["a b"])
    tokenizer.add_tokens(["a b"])
    assert not WordEncoder.suits(tokenizer)

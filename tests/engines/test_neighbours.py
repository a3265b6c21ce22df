"""Nearest-neighbour decoding, against its formula, and the cache of its keys."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from decoding_models import ending_model
from engine_models import LIMITS, ROWS, ids_of, loaded

from crossdec.direction import Direction
from crossdec.engines import Example, Guide, datastore, neighbours
from crossdec.engines.torch_engine import ForwardDecoding, TorchEngine

EXAMPLES = [Example(tuple(row), (20 + at, 30 - at, 7, 2)) for at, row in enumerate(ROWS)]
GUIDES = [Guide(tuple(EXAMPLES[: at + 1]), doubt=at % 3) for at in range(len(ROWS))]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "crossdec" / "memory" / "keys-1.sqlite"


def store_of(model):
    return loaded("torch", model).datastore(Direction.choose(model.config, None, None), ROWS)


@torch.no_grad()
def log_probability(model, standardise, source, guide, labels):
    """By the formula, in float64, for one sentence and from whole passes through the model."""

    def states(source, labels):
        inputs = torch.tensor([[0, *labels[:-1]]])
        return model.model(torch.tensor([source]), decoder_input_ids=inputs).last_hidden_state[0]

    def kernel(a, b):
        return np.exp(neighbours.SHARPNESS * (a.double().numpy() @ b.double().numpy().T - 1))

    keys = torch.cat([standardise(states(one.source, one.labels)).half() for one in guide.examples])
    following = np.eye(model.config.vocab_size)[[token for one in guide.examples for token in one.labels]]
    queries = states(source, labels)
    gram = kernel(keys, keys) + neighbours.RIDGE * np.eye(len(keys))
    votes = (kernel(standardise(queries), keys) @ np.linalg.inv(gram) @ following).clip(min=0)
    own = model.lm_head(queries).double().softmax(-1).numpy()
    odds = neighbours.BASE - neighbours.DOUBT * guide.doubt + neighbours.SURENESS * own.max(1, keepdims=True)
    agreement = own.clip(min=np.exp(neighbours.LEAST_AGREEMENT)) ** neighbours.AGREEMENT
    mixed = own + np.exp(odds + neighbours.VOTE * votes) * votes**neighbours.LOG_VOTE * agreement
    return np.log(mixed / mixed.sum(1, keepdims=True))[range(len(labels)), labels].sum()


@pytest.mark.parametrize("is_hooked", [False, True])
def test_each_hypothesis_scores_as_the_formula_says(is_hooked):
    model = ending_model()
    if is_hooked:
        model.lm_head.register_forward_hook(lambda *_: None)
    store = store_of(model)
    assert isinstance(store._engine._start(ROWS, None, 1), ForwardDecoding) == is_hooked
    found = store.search(ROWS, LIMITS, GUIDES, beams=3)
    for source, limit, guide, hypotheses in zip(ROWS, LIMITS, GUIDES, found, strict=True):
        assert len(hypotheses) == 3
        for each in hypotheses:
            labels = [*each.ids, 2][:limit]
            expected = log_probability(model, store._standardise, source, guide, labels)
            assert each.score * len(labels) == pytest.approx(expected, abs=0.02)


def test_keys_are_made_once_for_each_model(cache, monkeypatch):
    first = store_of(ending_model()).search(ROWS, LIMITS, GUIDES, beams=2)
    same, other = store_of(ending_model()), store_of(ending_model(seed=5))
    monkeypatch.setattr(TorchEngine, "states", None)
    assert same.search(ROWS, LIMITS, GUIDES, beams=2) == first
    assert not other._cache.read(EXAMPLES)


def test_the_cache_is_of_its_first_format_and_keeps_the_latest_examples_that_may_be_kept(cache, monkeypatch):
    monkeypatch.setattr(datastore, "MAX_CACHED", 3)
    store = store_of(ending_model())
    cache.parent.mkdir(parents=True)
    with closing(sqlite3.connect(cache)) as database, database:
        database.execute("CREATE TABLE keys (name BLOB UNIQUE, content BLOB)")
        database.execute("INSERT INTO keys VALUES (?, ?)", (store._cache._name(EXAMPLES[0]), b"\0\x3c" * 8))
    assert store._keys({EXAMPLES[0]})[EXAMPLES[0]].tolist() == [[1, 1]] * 4
    for example in [*EXAMPLES[1:5], EXAMPLES[5]._replace(may_be_kept=False)]:
        store._keys({example})
    assert list(store._cache.read(EXAMPLES)) == EXAMPLES[2:5]


def test_a_damaged_cache_costs_one_warning_and_nothing_else(cache, caplog):
    expected = ids_of(store_of(ending_model()).search(ROWS, LIMITS, GUIDES, beams=2))
    cache.write_bytes(b"no database" * 100)
    assert ids_of(store_of(ending_model()).search(ROWS, LIMITS, GUIDES, beams=2)) == expected
    assert caplog.text.count("is not used") == 1

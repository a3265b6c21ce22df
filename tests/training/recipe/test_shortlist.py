"""Learning a shortlist, and its way from `crossdec train` to a translation."""

import shutil
from collections import Counter

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import DEMO, EN_FR, SMALL, run
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoTokenizer

from crossdec import STARTER_MODEL, Translator
from crossdec.data import word_alignment
from crossdec.hub.push import files_to_push
from crossdec.storage.folder import SHORTLIST, TATOEBA_STARTER
from crossdec.storage.shortlist import read_shortlist
from crossdec.training.recipe import shortlist as learning

SENTENCE = st.lists(st.integers(0, 5), min_size=1, max_size=4)


def dataset(pairs):
    return datasets.Dataset.from_list([{"input_ids": source, "labels": target} for source, target in pairs])


@given(st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=5))
def test_alignment_equals_model_1_written_as_loops(pairs):
    probability = {(s, t): 1.0 for source, target in pairs for s in source for t in target}
    for _ in range(word_alignment.ITERATIONS):
        counts, totals = Counter(), Counter()
        for source, target in pairs:
            for t in target:
                for s in source:
                    share = probability[s, t] / sum(probability[other, t] for other in source)
                    counts[s, t] += share
                    totals[s] += share
        probability = {(s, t): count / totals[s] for (s, t), count in counts.items()}
    links = word_alignment.Links(pairs, 6)
    found = {(s, t): n for s, t, n in zip(links.sources, links.targets, links.counts(), strict=True)}
    assert found == pytest.approx(dict(counts))


@pytest.mark.parametrize("links", [word_alignment.MAX_LINKS, 300])
def test_a_cipher_s_words_call_for_their_own_translations(links, monkeypatch):
    monkeypatch.setattr(word_alignment, "MAX_LINKS", links)
    monkeypatch.setattr(learning, "FREQUENT", 0)
    tokenizer = AutoTokenizer.from_pretrained(TATOEBA_STARTER)
    words = np.random.default_rng(0).integers(1000, 1200, (3000, 3))
    pairs = dataset(zip(words.tolist(), (words + 1000).tolist(), strict=True))
    shortlist = learning.learn_shortlist(pairs, tokenizer, len(tokenizer))
    allowed = set(shortlist.allowed([[1005, 1100], [1199]]))
    assert allowed >= {1005, 1100, 1199, 2005, 2100, 2199}
    # What a small sample missed is always allowed.
    assert len(allowed) > 100 if links == 300 else len(allowed) < 10


def test_coverage_always_allows_the_most_common_tokens(monkeypatch):
    monkeypatch.setattr(learning, "FREQUENT", 0)
    tokenizer = AutoTokenizer.from_pretrained(STARTER_MODEL)
    pairs = dataset([([1000], [2000])] * 6 + [([1001], [2001])] * 3 + [([1002], [2002])])
    plain, covering = (learning.learn_shortlist(pairs, tokenizer, 3000, share).always for share in (0, 0.95))
    assert (plain.tolist(), covering.tolist()) == ([], [2000, 2001])


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_names_numbers_and_spans_come_out_as_without_it(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    texts = ["Tom lives in Boston.", "I have 37 books.", "Mary is 81 years old.", "I saw <b>{name}</b>."]
    full, listed = (Translator(engine=engine, shortlist=flag) for flag in (False, True))
    for text in texts:
        ((expected,),), ((found,),) = full.n_best([text], 1), listed.n_best([text], 1)
        assert found.text == expected.text
        assert found.score > expected.score  # the other tokens' share goes to those listed


def test_training_saves_one_and_fine_tuning_over_it_removes_it(tmp_path, capsys):
    command = ["train", DEMO / "valid.tsv", *EN_FR, "--max-steps", 0, "--output", tmp_path / "model"]
    assert run(*command, *SMALL) == 0
    shortlist = read_shortlist(tmp_path / "model", AutoConfig.from_pretrained(tmp_path / "model"))
    source, target = (DEMO / "valid.tsv").read_text("utf-8").splitlines()[0].split("\t")
    ids = AutoTokenizer.from_pretrained(tmp_path / "model")([source, target])["input_ids"]
    assert set(ids[1]) <= set(shortlist.allowed(ids[:1]))
    assert SHORTLIST in files_to_push(tmp_path / "model")

    assert run(*command, "--from", "starter", "--overwrite") == 0
    assert run("translate", "Hello.", "--model", tmp_path / "model", "--shortlist") == 1
    assert "has no shortlist" in capsys.readouterr().err


def test_plain_ctranslate2_uses_the_exported_one(tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    assert run("export", "starter", tmp_path / "model", "--format", "ctranslate2") == 0
    tokenizer = AutoTokenizer.from_pretrained(STARTER_MODEL)
    source = tokenizer.convert_ids_to_tokens(tokenizer("I am tired.")["input_ids"])
    (result,) = ctranslate2.Translator(str(tmp_path / "model")).translate_batch(
        [source], beam_size=1, use_vmap=True, return_scores=True
    )
    ((expected,),) = Translator(shortlist=True).n_best(["I am tired."], 1, beams=1)
    assert tokenizer.convert_tokens_to_string(result.hypotheses[0]).strip() == expected.text
    assert result.scores[0] == pytest.approx(expected.score, abs=1e-3)


@pytest.mark.parametrize(
    "arrays",
    [
        {"always": [1], "sources": [3], "targets": [99999]},
        {"always": [1], "sources": [4, 3], "targets": [5, 5]},
        {"always": [1], "sources": [3]},
    ],
)
def test_a_damaged_one_is_refused_by_name(arrays, tmp_path):
    shutil.copytree(STARTER_MODEL, tmp_path / "model")
    save_file({name: np.array(ids) for name, ids in arrays.items()}, tmp_path / "model" / SHORTLIST)
    with pytest.raises(OSError, match=f"{SHORTLIST} of .* cannot be read"):
        Translator(tmp_path / "model", shortlist=True)

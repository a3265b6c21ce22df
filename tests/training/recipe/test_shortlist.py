"""Learning a shortlist, and its way from `crossdec train` to a translation."""

import shutil

import numpy as np
import pytest
from running import DEMO, EN_FR, SMALL, run
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoTokenizer

from crossdec import STARTER_MODEL, Translator
from crossdec.hub.push import files_to_push
from crossdec.storage.folder import SHORTLIST
from crossdec.storage.shortlist import Shortlist, read_shortlist


def test_a_list_takes_in_what_names_and_numbers_are_spelled_with():
    target, copied, words, unseen = ["▁le"], ["▁Paris", "ton", "▁12", "-"], ["▁the", "Ġthe"], ["▁Rome"]
    vocabulary = {token: index for index, token in enumerate(target + copied + words + unseen)}
    shortlist = Shortlist(frozenset({0}), frozenset(range(1, 7))).with_names(vocabulary)
    assert (shortlist.always, shortlist.covered) == (set(range(5)), set(range(7)))


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_a_translation_does_not_depend_on_its_batch(engine):
    texts = [line.split("\t")[0] for line in (DEMO / "valid.tsv").read_text("utf-8").splitlines()[:12]]
    translator = Translator("starter-tatoeba", engine=engine, shortlist=True)
    together = translator.details(texts, align=False)
    alone = [translator.details([text], align=False)[0] for text in texts]
    assert [one.text for one in together] == [one.text for one in alone]
    assert [one.score for one in together] == pytest.approx([one.score for one in alone], abs=1e-5)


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
    assert set(ids[1]) <= shortlist.always and shortlist.always < shortlist.covered >= set(ids[0])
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
        {"always": [-1], "sources": [3], "targets": [5]},
        {"always": [1]},
    ],
)
def test_a_damaged_one_is_refused_by_name(arrays, tmp_path):
    shutil.copytree(STARTER_MODEL, tmp_path / "model")
    save_file({name: np.array(ids) for name, ids in arrays.items()}, tmp_path / "model" / SHORTLIST)
    with pytest.raises(OSError, match=f"{SHORTLIST} of .* cannot be read"):
        Translator(tmp_path / "model", shortlist=True)

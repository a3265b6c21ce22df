"""An adapter's folder is a model, on any machine."""

import json
from pathlib import Path

import peft
import pytest
import torch
from models import random_ids
from originals import change_json, save_original, save_ours, save_t5
from running import EN_FR, run
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from crossdec import STARTER_MODEL, CrossDecError, CrossDecForConditionalGeneration, Translator
from crossdec.storage.loading import load_model

IDS = {"input_ids": random_ids([6, 6]), "decoder_input_ids": random_ids([4, 4])}
TEXTS = ["The cat sleeps on the warm bread."]


def adapt(model, folder, targets=("q_proj", "v_proj", "fc1"), **options):
    """Saves a random adapter, and returns the unmerged model."""
    torch.manual_seed(len(folder.name))
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, target_modules=targets, **options)
    adapted = peft.get_peft_model(model, config).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data.add_(torch.randn_like(weight), alpha=0.03)
    adapted.save_pretrained(folder)
    return adapted


@torch.no_grad()
def assert_same_logits(model, expected):
    torch.testing.assert_close(model(**IDS).logits, expected(**IDS).logits, atol=2e-4, rtol=0)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "elsewhere",
    ["/absent/lib/site-packages/crossdec/starter_general", r"C:\Lib\site-packages\crossdec\starter_general"],
)
def test_an_adapter_of_the_starter_loads_in_another_installation(elsewhere, tmp_path, capsys):
    adapted = adapt(AutoModelForSeq2SeqLM.from_pretrained(STARTER_MODEL), folder := tmp_path / "adapter")
    change_json(folder / "adapter_config.json", base_model_name_or_path=elsewhere)
    assert_same_logits(load_model(folder)[0], adapted)
    assert_same_logits(peft.AutoPeftModelForSeq2SeqLM.from_pretrained(folder), adapted)
    assert_same_logits(AutoModelForSeq2SeqLM.from_pretrained(folder), adapted)
    assert_same_logits(CrossDecForConditionalGeneration.from_pretrained(folder), adapted)
    assert AutoTokenizer.from_pretrained(elsewhere).name_or_path == STARTER_MODEL

    expected = Translator(adapted, tokenizer=AutoTokenizer.from_pretrained(STARTER_MODEL)).translate(TEXTS)
    assert run("translate", *TEXTS, "--model", folder) == 0
    assert capsys.readouterr().out.splitlines() == expected
    assert run("export", folder, tmp_path / "merged") == 0
    assert_same_logits(AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "merged"), adapted)
    assert "license: cc-by-sa-4.0" in (tmp_path / "merged" / "README.md").read_text("utf-8")


@pytest.mark.heavy
@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("family", ["opus", "t5"])
def test_an_adapter_made_before_or_after_converting_its_base_is_merged(family, converted, tmp_path):
    base = save_t5(tmp_path) if family == "t5" else save_original(family, tmp_path)
    model = load_model(base)[0] if converted else AutoModelForSeq2SeqLM.from_pretrained(base)
    adapted = adapt(model, tmp_path / "adapter", ["q", "wi", "q_proj", "fc1"])
    assert_same_logits(load_model(tmp_path / "adapter")[0], adapted)
    assert run("translate", "the cat", *EN_FR, "--model", tmp_path / "adapter") == 0


@pytest.mark.heavy
def test_an_adapter_brings_its_larger_vocabulary(tmp_path):
    model, tokenizer = load_model(save_ours(tmp_path / "base"))
    tokenizer.add_tokens(["Guaraní"])
    model.resize_token_embeddings(len(tokenizer))
    adapted = adapt(model, tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    merged, loaded = load_model(tmp_path / "adapter")
    assert_same_logits(merged, adapted)
    assert loaded.get_vocab() == tokenizer.get_vocab()


@pytest.mark.heavy
def test_ctranslate2s_copy_follows_the_adapter_and_its_base(tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    base, folder, scores = save_ours(tmp_path / "base"), tmp_path / "adapter", []
    for change in (
        lambda: adapt(load_model(base)[0], folder),
        lambda: adapt(load_model(base)[0], folder, ["fc2"]),
        lambda: save_ours(base, seed=1),
    ):
        change()
        fast, plain = (
            Translator(folder, engine=each).score(TEXTS, TEXTS) for each in ("ctranslate2", "torch")
        )
        assert fast == pytest.approx(plain, abs=0.01)
        scores += plain
    assert len({round(score, 1) for score in scores}) == 3


def without_a_weight(folder):
    weights = load_file(folder / "adapter_model.safetensors")
    save_file(dict(list(weights.items())[1:]), folder / "adapter_model.safetensors")


def with_fields(**fields):
    return lambda folder: change_json(folder / "adapter_config.json", **fields)


def with_prompts(folder):
    base = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
    config = peft.PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=2)
    peft.get_peft_model(load_model(base)[0], config).save_pretrained(folder)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (with_fields(base_model_name_or_path="/absent/base"), "/absent/base, is not here"),
        (with_fields(base_model_name_or_path=None), "which it does not name"),
        (with_fields(base_model_name_or_path="adapter"), "not a whole model"),
        (with_fields(base_model_name_or_path="starter"), "weights of adapter cannot be read"),
        (with_fields(megatron_config={"a": 1}, megatron_core="this"), "names code"),
        (without_a_weight, "does not match its base"),
        (lambda folder: (folder / "adapter_model.safetensors").unlink(), "has no adapter_model"),
        (with_prompts, "cannot be merged"),
        (lambda folder: adapt(load_model("base")[0], folder, ["lm_head"]), "cannot be merged"),
    ],
)
def test_an_adapter_that_cannot_be_merged_exactly_is_refused(spoil, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adapt(load_model(save_ours(Path("base")))[0], Path("adapter"))
    spoil(Path("adapter"))
    with pytest.raises(CrossDecError, match=message):
        load_model("adapter")

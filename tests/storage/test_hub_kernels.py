"""No kernel is fetched from the Hub unless the user asks. Spies stand in for the two ways to fetch one."""

import pytest
from models import small_model
from originals import change_json, save_original, save_ours
from running import DEMO, EN_FR, run
from trainers import VOCABULARY, our_trainer
from transformers import AutoModelForSeq2SeqLM, modeling_utils

import crossdec
from crossdec.storage.loading import load_model


@pytest.fixture
def fetches(monkeypatch):
    seen = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(modeling_utils, "kernelize", lambda *_, **__: seen.append("layers"))
    monkeypatch.setattr(modeling_utils, "lazy_import_flash_attention", lambda name, **_: seen.append(name))
    return seen


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return save_ours(tmp_path_factory.mktemp("ours"), activation_function="gelu")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_original("opus", tmp_path_factory.mktemp("original"))


@pytest.mark.heavy
def test_no_command_or_function_fetches_one(fetches, ours, original, tmp_path):
    crossdec.Translator(ours, engine="torch").translate(["the cat"])
    crossdec.trace("the cat", model=ours)
    assert run("convert", original, tmp_path / "converted") == 0
    tuning = ["--from", ours, "--max-steps", 1, "--output", tmp_path / "tuned"]
    assert run("train", DEMO / "unseen.tsv", *EN_FR, *tuning, "--teacher", ours) == 0
    assert fetches == []


def test_a_model_that_the_user_loads_trains_without_one(fetches, tmp_path):
    small_model(activation_function="gelu", **VOCABULARY).save_pretrained(tmp_path)
    our_trainer(tmp_path, AutoModelForSeq2SeqLM.from_pretrained(tmp_path), max_steps=1).train()
    assert fetches == []


@pytest.mark.parametrize(
    "attention", ["kernels-community/flash-attn2", "flash_attention_2", {"": "owner/name"}]
)
def test_a_config_cannot_ask_for_one(attention, fetches, tmp_path):
    change_json(save_ours(tmp_path) / "config.json", attn_implementation=attention)
    assert load_model(tmp_path)[0].config._attn_implementation == "sdpa"
    change_json(tmp_path / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(crossdec.CrossDecError, match="USE_HUB_KERNELS=YES"):
        load_model(tmp_path)
    assert fetches == []


def test_the_user_can_ask_and_other_models_keep_their_default(fetches, ours, original, monkeypatch):
    AutoModelForSeq2SeqLM.from_pretrained(original)
    AutoModelForSeq2SeqLM.from_pretrained(ours, use_kernels=True)
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    AutoModelForSeq2SeqLM.from_pretrained(ours)
    load_model(ours)
    assert fetches == ["layers"] * 4

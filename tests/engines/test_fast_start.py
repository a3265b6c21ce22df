"""A converted model starts without torch or transformers, and translates as it does with them."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from originals import ENGLISH, FRENCH, original_tokenizer
from transformers import AutoTokenizer

from crossdec import STARTER_MODEL, Translator
from crossdec.engines.light_tokenizer import read_light_tokenizer, save_light_tokenizer
from crossdec.engines.opening import Opener
from crossdec.engines.options import EngineOptions
from crossdec.storage.folder import TATOEBA_STARTER

COMMAND = """
import sys, crossdec_launcher
status = crossdec_launcher.main()
sys.exit(status or ", ".join({"torch", "transformers", "datasets"} & set(sys.modules)) or 0)
"""
TEXTS = st.lists(
    st.sampled_from([*" ".join(ENGLISH + FRENCH).split(), " ", "  ", "</s>", "<unk>", "<eos>"])
    | st.text(max_size=3)
).map("".join)


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ["ctranslate2", "auto"])
def test_the_command_imports_neither_torch_nor_transformers_for_a_model_used_before(engine):
    pytest.importorskip("ctranslate2")
    texts = ["I am good.", "Click <b>here</b> to see 12 files."]
    expected = Translator("starter-tatoeba", engine="ctranslate2", device="cpu").translate(texts)
    flags = ["--model", "starter-tatoeba", "--engine", engine, "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", COMMAND, "translate", *texts, *flags],
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == expected


@pytest.fixture(scope="module", params=["starter", "opus-multi", "nllb", "mbart25"])
def tokenizers(request, tmp_path_factory):
    if request.param == "starter":
        real = AutoTokenizer.from_pretrained(TATOEBA_STARTER)
    else:
        real = original_tokenizer(request.param, tmp_path_factory.mktemp("real"))
    folder = tmp_path_factory.mktemp("light")
    return real, read_light_tokenizer(folder, save_light_tokenizer(real, folder))


@pytest.mark.heavy
@given(text=TEXTS | TEXTS.map(">>fra<< {}".format), special=st.booleans())
def test_the_stand_in_equals_transformers_tokenizer(tokenizers, text, special):
    def behaviour(tokenizer):
        ids = tokenizer(text, add_special_tokens=special)["input_ids"]
        return [
            ids,
            list(map(tokenizer.convert_ids_to_tokens, ids)),
            tokenizer.decode(ids, skip_special_tokens=special),
            hasattr(tokenizer, "src_lang") or tokenizer(text_target=[text])["input_ids"],
        ]

    real, light = tokenizers
    assert behaviour(light) == behaviour(real)


def test_a_tokenizer_that_the_stand_in_would_not_match_gets_none(tmp_path):
    tokenizer = original_tokenizer("opus", tmp_path)
    assert save_light_tokenizer(tokenizer, tmp_path)
    tokenizer.clean_up_tokenization_spaces = True
    tokenizer.add_tokens([" ,"])
    assert save_light_tokenizer(tokenizer, tmp_path) is None
    assert save_light_tokenizer(original_tokenizer("m2m100", tmp_path), tmp_path) is None


def test_a_hub_models_files_are_stamped_without_a_request(monkeypatch):
    config = Path(STARTER_MODEL, "config.json")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("it asked the Hub"))
    for cached, folder in ((str(config), sorted(config.parent.iterdir())), (None, [])):
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, found=cached: found)
        stamps = Opener("me/model", None, None, EngineOptions()).file_stamps()
        assert [name for name, *_ in stamps] == [file.name for file in folder]

"""A converted model starts without torch or transformers, and translates as it does with them."""

import subprocess
import sys
from pathlib import Path

import pytest
from decoding_models import ending_model
from hypothesis import given
from hypothesis import strategies as st
from originals import ENGLISH, FRENCH, original_tokenizer
from running import EN_FR, run
from transformers import AutoTokenizer

from crossdec import STARTER_MODEL, Translator
from crossdec.cli.translate import SHORT_JOB
from crossdec.engines import EngineOptions
from crossdec.engines.light_tokenizer import LightTokenizer, read_light_tokenizer, save_light_tokenizer
from crossdec.engines.loaded_model import LoadedModel
from crossdec.engines.opening import Opener
from crossdec.errors import InputError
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
@pytest.mark.parametrize(
    "name", ["starter-tatoeba", pytest.param("google-t5/t5-small", marks=pytest.mark.slow)]
)
def test_the_command_imports_neither_torch_nor_transformers_for_a_model_used_before(name):
    pytest.importorskip("ctranslate2")
    texts = ["Where is the station?", "Click <b>here</b> to see 12 files."]
    expected = Translator(
        name, engine="ctranslate2", device="cpu", source_lang="en", target_lang="fr"
    ).translate(texts)
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "utf8",
            "-c",
            COMMAND,
            "translate",
            *texts,
            "--model",
            name,
            *EN_FR,
            "--device=cpu",
        ],
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == expected


@pytest.mark.parametrize(("size", "is_short"), [(10, True), (SHORT_JOB, False)])
def test_the_command_tells_a_short_job_from_a_long_one(size, is_short, tmp_path, monkeypatch):
    def refuse(opener, _):
        raise InputError(f"is_short_job={opener.options.is_short_job}")

    monkeypatch.setattr(Opener, "open", refuse)
    monkeypatch.setenv("CROSSDEC_TRACEBACK", "1")
    (tmp_path / "text.txt").write_text("a" * size)
    with pytest.raises(InputError, match=f"is_short_job={is_short}"):
        run("translate", "--input", tmp_path / "text.txt")


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_a_tokenizer_that_cleans_up_spaces_keeps_the_french_ones(engine, tmp_path):
    real = original_tokenizer("opus", tmp_path)
    real.clean_up_tokenization_spaces = True
    real.add_tokens([" ?"])
    ending_model(vocab_size=len(real)).save_pretrained(tmp_path / "model")
    real.save_pretrained(tmp_path / "model")
    ids = real("chat ?", add_special_tokens=False)["input_ids"]
    tokenizer = LoadedModel(tmp_path / "model", engine=engine).tokenizer
    assert (real.decode(ids), tokenizer.decode(ids)) == ("chat?", "chat ?")
    assert isinstance(tokenizer, LightTokenizer) == (engine == "ctranslate2")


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

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from originals import change_json, save_original, save_ours
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel
from transformers.utils import logging

from crossdec import CrossDecConfig
from crossdec.storage.folder import (
    SHORTLIST,
    STARTERS,
    local_folder,
    read_config,
    read_json,
)
from crossdec.storage.loading import load_model, save_model
from crossdec.storage.shortlist import Shortlist, read_shortlist

LISTED = Shortlist(frozenset({5, 7}), frozenset({6}))


@pytest.fixture(scope="module", params=["ours", "opus"])
def whole(request, tmp_path_factory):
    parent = tmp_path_factory.mktemp("whole")
    return save_ours(parent) if request.param == "ours" else save_original(request.param, parent)


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "model")


def refusal(name):
    with pytest.raises((ValueError, OSError)) as raised:
        load_model(name)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def change_config(folder, **changes):
    change_json(folder / "config.json", **changes)


def test_loading_is_silent_and_leaves_transformers_as_it_was(folder, capfd, recwarn):
    capfd.readouterr()
    recwarn.clear()
    before = logging.get_verbosity(), logging.is_progress_bar_enabled()
    model, _ = load_model(folder, dtype="bfloat16")
    assert (capfd.readouterr(), list(recwarn)) == (("", ""), [])
    assert (logging.get_verbosity(), logging.is_progress_bar_enabled()) == before
    assert (model.dtype, model.training) == (torch.bfloat16, False)


def test_what_is_not_a_model_is_named(folder):
    assert "There is no folder" in refusal(folder / "typo")
    assert "There is no folder" in refusal("")
    assert "is a file" in refusal(folder / "config.json")
    assert "no config.json" in refusal(folder.parent)
    change_config(folder, model_type="gpt2")
    assert "'gpt2' model cannot be converted" in refusal(folder)
    change_config(folder, model_type=None)
    assert "no model_type" in refusal(folder)


@pytest.mark.heavy
def test_any_damaged_file_is_refused(folder):
    for file in sorted(folder.iterdir()):
        if file.suffix != ".py":
            content = file.read_bytes()
            file.write_bytes(content[: len(content) // 3])
            assert "cannot be read" in refusal(folder), file.name
            file.write_bytes(content)


@pytest.mark.heavy
def test_missing_parts_are_not_made_up(folder):
    weights = load_file(folder / "model.safetensors")
    name = "model.decoder.layers.1.fc1.bias"
    for changed, message in [
        ({key: value for key, value in weights.items() if key != name}, f"lacks the weights {name}"),
        (weights | {name: torch.zeros(3)}, f"wrong shape for {name}"),
        (weights | {"model.gate.weight": torch.zeros(3)}, "no place for model.gate.weight"),
    ]:
        save_file(changed, folder / "model.safetensors")
        assert message in refusal(folder)
    (folder / "model.safetensors").unlink()
    assert "no file named model.safetensors" in refusal(folder)
    save_file(weights, folder / "model.safetensors")
    for file in ("tokenizer.json", "vocab.json"):
        (folder / file).unlink(missing_ok=True)
    assert "has no tokenizer" in refusal(folder)


def test_a_bad_field_is_named(folder):
    change_config(folder, d_model="wide")
    assert "d_model" in refusal(folder)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    change_config(save_ours(tmp_path), format_version=99)
    assert "upgrade crossdec" in refusal(tmp_path)


@pytest.mark.heavy
def test_threads_that_load_at_once_leave_torch_and_transformers_as_they_were(folder):
    def state():
        patched = PreTrainedModel.tie_weights, torch.nn.init.normal_, torch.linspace
        return (*patched, torch.get_default_dtype(), logging.get_verbosity())

    before, expected = state(), load_model(folder, dtype="bfloat16")[0].state_dict()
    with ThreadPoolExecutor(4) as threads:
        for model, _ in threads.map(lambda _: load_model(folder, dtype="bfloat16"), range(4)):
            torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)
    assert state() == before


def test_a_starter_is_found_by_name_unless_a_folder_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, place in STARTERS.items():
        assert (local_folder(name), read_config(name)) == (Path(place), read_config(place))
    save_ours(tmp_path / "starter-tatoeba")
    assert load_model("starter-tatoeba")[0].config.d_model == 24


def test_a_shortlist_serves_only_the_weights_that_it_was_learnt_for(tmp_path):
    model, tokenizer = load_model(save_ours(tmp_path / "first"))
    save_model(tmp_path / "listed", model, tokenizer, LISTED)
    assert read_shortlist(tmp_path / "listed", model.config) == LISTED
    other = save_ours(tmp_path / "other", seed=1)
    shutil.copy(tmp_path / "listed" / SHORTLIST, other)
    assert read_shortlist(other, model.config) is None


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_shortlist_opens(version, tmp_path):
    stored = Path(__file__).parents[1] / "stored"
    shutil.copy(stored / "version-1" / "checkpoint-100" / "model.safetensors", tmp_path)
    shutil.copy(stored / f"shortlist-{version}.safetensors", tmp_path / SHORTLIST)
    assert read_shortlist(tmp_path, CrossDecConfig()) == LISTED


def test_the_saved_tokenizer_truncates_to_the_models_positions(whole, tmp_path):
    save_model(tmp_path, *load_model(whole))
    assert read_json(tmp_path, "tokenizer_config.json")["model_max_length"] == 64

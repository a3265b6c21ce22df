import json
import shutil

import pytest
import torch
from originals import save_original, save_ours
from safetensors.torch import load_file, save_file
from transformers.utils import logging

from crossdec.storage.loading import load_model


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
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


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


def test_any_damaged_file_is_refused(folder):
    for file in sorted(folder.iterdir()):
        if file.suffix != ".py":
            content = file.read_bytes()
            file.write_bytes(content[: len(content) // 3])
            assert "cannot be read" in refusal(folder), file.name
            file.write_bytes(content)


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

"""What a released version stored still opens. Never rewrite these folders: add one for each new version.

Each is the output of COMMAND, stopped at step 100, without its copies of the core. The expected texts are
what that version wrote.
"""

import json
import shutil
from pathlib import Path

import pytest
from running import EN_FR, run
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

STORED = Path(__file__).parents[1] / "stored"
SHAPE = ["--d-model", 16, "--encoder-layers", 1, "--decoder-layers", 1, "--ffn-dim", 16, "--heads", 2]
RUN = ["--learning-rate", 0.03, "--dropout", 0, "--max-steps", 102, "--save-steps", 100, "--no-clean"]
COMMAND = ["train", STORED / "pairs.tsv", *EN_FR, *SHAPE, *RUN]
EXPECTED = {"I am good": "Je vais bien", "I am tired": "Je suis fatigué", "She is good": "Elle va bien"}


def translations(folder):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = model.generate(**tokenizer(list(EXPECTED), padding=True, return_tensors="pt"))
    return dict(zip(EXPECTED, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))


@pytest.mark.parametrize("version", [1])
def test_a_stored_model_translates_as_it_did(version):
    folder = STORED / f"version-{version}" / "checkpoint-100"
    assert json.loads((folder / "config.json").read_text())["format_version"] == version
    assert translations(folder) == EXPECTED


@pytest.mark.heavy
@pytest.mark.parametrize(
    "runs", [{".": 1}, {".": 2}, {".": 3}, {".": 1, ".crossdec-run-1": 2}], ids=["1", "2", "3", "staged"]
)
def test_a_stored_run_resumes(runs, tmp_path):
    folder = tmp_path / "run"
    for place, version in runs.items():
        shutil.copytree(STORED / f"version-{version}", folder / place)
    assert run(*COMMAND, "--output", folder, "--resume") == 0
    results = json.loads((folder / "train_results.json").read_text())
    assert results["steps"] == 102
    assert results["train_loss"] < 1.5  # of the last two steps; from scratch it would be over 5
    assert translations(folder) == EXPECTED
    assert not (folder / ".crossdec-run-1").exists()

"""The default recipe on a real corpus, for a fixed number of steps. `.ci/run` runs it by itself."""

import json

import pytest

import crossdec

FLOOR = 49  # two seeds, one in float32 and one in bfloat16, gave 52.3; a third of the learning rate gave 26


@pytest.mark.slow
def test_the_default_recipe_holds_its_floor_of_chrf(data_dir, tmp_path):
    options = {"source_lang": "en", "target_lang": "fr", "max_steps": 200, "cache": False}
    folder = crossdec.train(data_dir / "multi30k/raw/train", output=tmp_path, **options)
    assert json.loads((folder / "train_results.json").read_text())["eval_chrf"] > FLOOR

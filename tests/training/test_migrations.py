"""What earlier releases stored about a run, read as today's format."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import crossdec
from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.errors import InputError
from crossdec.training.migrations import SETTINGS_VERSION, migrate_checkpoint, migrate_plan, migrate_recipe
from crossdec.training.recipe import run
from crossdec.training.recipe.corpora import prepare_corpora
from crossdec.training.recipe.fitting import Monitor
from crossdec.training.recipe.options import augmentation_shares
from crossdec.training.recipe.plan import Plan

STORED = Path(__file__).parents[1] / "stored"
SHAPE = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "ffn_dim": 16, "heads": 2}
RUN = {"source_lang": "en", "target_lang": "fr", "learning_rate": 0.03, "dropout": 0, "clean": False, **SHAPE}


@pytest.mark.parametrize(("version", "meant"), [({}, "starter-tatoeba"), ({"format_version": 2}, "starter")])
def test_the_starter_is_the_one_that_had_that_name(version, meant):
    settings = {**version, "recipe": {"--from": "starter"}}
    recipe = migrate_recipe(settings, {"--from": None, "--later": 3}, Path("run"))
    assert recipe == {"--from": meant, "--later": 3}


@pytest.mark.parametrize(
    ("marks", "counts_rows"),
    [({"format_version": 1}, False), ({"round_rows": True}, False), ({}, True)],
)
def test_only_a_checkpoint_of_an_earlier_release_may_resume_on_other_rows(marks, counts_rows):
    state = migrate_checkpoint({"format_version": 2, "settings": {"seed": 0, "train_rows": 9}, **marks})
    assert state["settings"] == ({"seed": 0, "train_rows": 9} if counts_rows else {"seed": 0})
    assert "round_rows" not in state


def test_a_run_goes_on_without_what_was_removed():
    settings = json.loads((STORED / "version-2" / "settings.json").read_text())
    settings["recipe"]["--augment"] = dict.fromkeys(settings["plan"]["augment"], 0.0)  # as `off` was stored
    assert "typos" in settings["recipe"]["--augment"]
    assert migrate_recipe(settings, {}, Path("run"))["--augment"] == augmentation_shares("off")
    settings["recipe"]["--augment"] = {"typos": 0.2}
    assert migrate_recipe(settings, {}, Path("run"))["--augment"] is None
    assert Plan.from_dict(migrate_plan(settings, dict)).augment.keys() == DEFAULT_SHARES.keys()


def test_a_run_that_cut_a_decoder_is_told_how_to_go_on():
    with pytest.raises(InputError, match="its last checkpoint with `base`"):
        migrate_recipe({"recipe": {"--from": "my-model", "--decoder-layers": 1}}, {}, Path("run"))


def test_a_run_of_a_newer_version_is_refused():
    with pytest.raises(InputError, match="run holds a run of a newer version"):
        migrate_recipe({"format_version": SETTINGS_VERSION + 1, "recipe": {}}, {}, Path("run"))


@pytest.mark.heavy
@pytest.mark.parametrize(("weights", "shares"), [(None, ["75.0%", "25.0%"]), ([1, 9], ["25.0%", "75.0%"])])
def test_the_first_format_drew_from_all_pairs_and_taught_only_placeholders(weights, shares, tmp_path, capsys):
    corpora, folder = [tmp_path / "large.tsv", tmp_path / "small.tsv"], tmp_path / "run"
    for file, count in zip(corpora, (30, 10), strict=True):
        file.write_text("".join(f"{file.stem} {number:02}\tphrase {number:02}\n" for number in range(count)))
    options = {"output": folder, "weights": weights, "max_steps": 1, "batch_tokens": 16, **RUN}
    options["valid"] = STORED / "pairs.tsv"
    crossdec.train(corpora, **options)
    settings = json.loads((folder / "settings.json").read_text())
    settings["plan"] = json.loads((STORED / "version-1" / "settings.json").read_text())["plan"]
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "train_results.json").unlink()
    capsys.readouterr()

    crossdec.train(corpora, resume=True, dry_run=True, **options)
    *_, large, small, augmented = capsys.readouterr().out.splitlines()
    for line, share in zip((large, small), shares, strict=True):
        assert f"{share} of the text" in line
        assert "best" not in line
    assert augmented == f"Batches to augment: placeholders {DEFAULT_SHARES['placeholders']:.1%}."


@pytest.mark.heavy
def test_a_run_of_the_second_format_goes_on_validating_on_its_first_corpus_by_bleu(tmp_path, monkeypatch):
    corpora, folder = [tmp_path / "first.tsv", tmp_path / "second.tsv"], tmp_path / "run"
    for file in corpora:
        file.write_text("".join(f"{file.stem} {number}\t{number} {file.stem}\n" for number in range(60)))
    with monkeypatch.context() as patch:
        patch.setattr(
            run, "prepare_corpora", lambda *given, **_: prepare_corpora(*given, valid_from_all=False)
        )
        crossdec.train(corpora, output=folder, max_steps=4, **RUN)
    settings = json.loads((folder / "settings.json").read_text()) | {"format_version": 2}
    for name in ("metric", "valid_from_all", "new_vocabulary", "adapting"):
        del settings["plan"][name]
    (folder / "settings.json").write_text(json.dumps(settings))

    crossdec.train(corpora, output=folder, max_steps=5, resume=True, **RUN)
    settings = json.loads((folder / "settings.json").read_text())
    assert settings["recipe"]["the validation data"].startswith("3 pairs")
    assert (settings["plan"]["metric"], settings["plan"]["valid_from_all"]) == ("bleu", False)


@pytest.mark.heavy
def test_a_run_that_the_release_began_beside_a_model_keeps_it_until_the_end(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "version-2", tmp_path / "run")
    settings = json.loads((folder / "settings.json").read_text())
    (folder / "settings.json").write_text(json.dumps(settings | {"replaces_a_model": True}))
    (folder / "model.safetensors").write_text("the earlier model")
    monkeypatch.setattr(Monitor, "on_step_begin", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        crossdec.train(STORED / "pairs.tsv", output=folder, max_steps=102, resume=True, **RUN)
    assert (folder / "model.safetensors").read_text() == "the earlier model"
    assert json.loads((folder / "settings.json").read_text())["replaces_a_model"]

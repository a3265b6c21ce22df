"""An earlier output stays, byte for byte, until the run that replaces it has finished."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from forks import in_two_processes, started
from running import DEMO, EN_FR, SMALL, run

from crossdec.hub.card import Card
from crossdec.system.atomic import file_names
from crossdec.training.recipe.fitting import Monitor
from crossdec.training.recipe.output import OutputFolder

pytestmark = pytest.mark.heavy

TRAIN = ["train", DEMO / "valid.tsv", "--valid", DEMO / "unseen.tsv", *EN_FR, *SMALL, "--threads", 1]
EARLIER = [*TRAIN, "--max-steps", 7, "--save-steps", 3]
NEW = [*TRAIN, "--max-steps", 6, "--save-steps", 2, "--seed", 1]


def entries(folder):
    return {entry.name for entry in folder.iterdir()}


def held(folder, *, staged=True):
    names = [name for name in file_names(folder) if staged or not name.startswith(".crossdec-run-")]
    return {name: (folder / name).read_bytes() for name in names}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    parent = tmp_path_factory.mktemp("finished")
    assert run(*EARLIER, "--output", parent / "earlier") == 0
    assert run(*NEW, "--output", parent / "new") == 0
    assert {"checkpoint-7", "before-decay.zip", "curves.svg"} <= entries(parent / "earlier")
    return parent


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    monkeypatch.setattr("crossdec.training.recipe.output.draw_curves", lambda history: "")
    return shutil.copytree(finished / "earlier", tmp_path / "model")


def assert_is_the_new_run(folder, finished):
    now, alone = held(folder), held(finished / "new")
    assert entries(folder) == entries(finished / "new")
    assert now.keys() == alone.keys()
    assert now["model.safetensors"] == alone["model.safetensors"]
    assert json.loads(now["settings.json"])["recipe"] == json.loads(alone["settings.json"])["recipe"]
    record = json.loads(now[".crossdec-files.json"])["files"]
    assert record.keys() == json.loads(alone[".crossdec-files.json"])["files"].keys()


def full_disk(*arguments, **keywords):
    raise OSError("No space left on device")


def stopped(step, stop, *command):
    """Run the command, and call `stop` before that step."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Monitor,
            "on_step_begin",
            lambda _, args, state, *a, **k: stop() if state.global_step == step else None,
        )
        return run(*command)


def test_a_run_that_fails_before_a_checkpoint_leaves_no_trace(folder, capsys):
    def run_out():
        raise torch.OutOfMemoryError("CUDA out of memory.")

    before, names = held(folder), entries(folder)
    assert run("train", "missing.tsv", *EN_FR, "--output", folder, "--overwrite") == 1
    assert stopped(1, run_out, *NEW, "--output", folder, "--overwrite") == 1
    assert "repeat it with a --batch-tokens" in capsys.readouterr().err
    assert (held(folder), entries(folder)) == (before, names)


@pytest.mark.parametrize("fault", ["error", "Ctrl-C", "saving", "tidying"])
def test_a_run_that_stops_later_resumes(fault, folder, finished, monkeypatch):
    before, command = held(folder), [*NEW, "--output", folder]
    with monkeypatch.context() as patch:
        if fault == "saving":
            patch.setattr(Card, "write", full_disk)
        if fault == "tidying":
            patch.setattr(OutputFolder, "leave_stage", full_disk)
        stops = {"error": full_disk, "Ctrl-C": lambda: signal.raise_signal(signal.SIGINT)}
        assert stopped(3, stops.get(fault, lambda: None), *command, "--overwrite") in (1, 130)
    if fault != "tidying":  # by then the new model is in place
        assert held(folder, staged=False) == before
    assert stopped(0, lambda: pytest.fail("It began again."), *command, "--resume") == 0
    assert_is_the_new_run(folder, finished)


def test_an_unfinished_run_is_kept_too_and_the_last_one_resumes(folder, finished):
    shutil.rmtree(folder)
    for flags in (["--seed", 2], ["--seed", 3, "--overwrite"], ["--overwrite"]):
        before = held(folder)
        assert stopped(3, full_disk, *NEW, "--output", folder, *flags) == 1
        assert before.items() < held(folder).items()
    assert run(*NEW, "--output", folder) == 1
    assert run(*NEW, "--output", folder, "--resume") == 0
    assert_is_the_new_run(folder, finished)


def test_a_longer_run_that_fails_leaves_the_finished_one(folder):
    before, command = held(folder), [*EARLIER, "--max-steps", 14, "--output", folder, "--resume"]
    assert stopped(8, full_disk, *command) == 1
    assert held(folder, staged=False) == before
    assert run(*command) == 0
    assert json.loads((folder / "train_results.json").read_text())["steps"] == 14


def test_a_logger_s_files_move_up_with_the_run(folder, monkeypatch):
    def log(self, args, *others, **keywords):
        Path(args.output_dir, "runs").mkdir()
        Path(args.output_dir, "runs", "events").write_text("logged")

    monkeypatch.setattr(Monitor, "on_train_begin", log)
    assert run(*NEW, "--output", folder, "--overwrite") == 0
    assert (folder / "runs" / "events").read_text() == "logged"


def test_a_killed_run_changes_nothing_and_two_processes_replace_both(folder):
    before, command = held(folder), [*NEW, "--output", folder, "--overwrite"]
    with started("crossdec", *command, "--max-steps", 900) as (process, report):
        while not any(folder.glob(".crossdec-run-1/checkpoint-?0")):
            assert process.is_alive(), report()
            time.sleep(0.002)
    assert before.items() < held(folder).items()
    in_two_processes("crossdec", *command)
    assert json.loads((folder / "train_results.json").read_text())["steps"] == 6
    assert {entry.name for entry in folder.iterdir() if entry.is_dir()} == {"checkpoint-4", "checkpoint-6"}

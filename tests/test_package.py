"""The package as it is installed."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from running import EN_FR, QUICKLY, SMALL, python, run

import crossdec
from crossdec.cli import COMMANDS

ROOT = Path(__file__).parent.parent


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_loads_no_heavy_library():
    output, modules = imported(shutil.which("crossdec", path=Path(sys.executable).parent), "--help")
    assert all(command in output for command in COMMANDS)
    assert "argparse" in modules
    assert not modules & {"torch", "transformers", "datasets", "numpy"}


@pytest.mark.parametrize("command", ["translate", "train"])
def test_help_is_written_whatever_the_consoles_encoding(command):
    program = shutil.which("crossdec", path=Path(sys.executable).parent)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([program, command, "--help"], capture_output=True, env=environment, check=True)
    assert "--source-lang" in done.stdout.decode()


@pytest.mark.heavy
def test_importing_the_package_loads_no_training_or_data_library():
    _, modules = imported("-c", f"{QUICKLY}import crossdec")
    assert "crossdec.modeling" in modules
    assert not modules & {"datasets", "evaluate", "sacrebleu", "peft", "transformers.trainer", "crossdec.cli"}


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    for name in crossdec.__all__:
        assert name.isupper() or getattr(crossdec, name).__name__ == name
        assert name in reference


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_explained_in_the_help(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    assert run(command, "--help") == 0
    entries = re.split(r"\n  (?=-)", capsys.readouterr().out)[1:]
    assert entries
    assert [entry for entry in entries if not re.search(r"\S\s{2,}\w", entry.partition("\n\n")[0])] == []


def test_flags_cannot_be_abbreviated(capsys):
    assert run("train", "corpus", "--output", "model", "--min", "1") == 2
    assert "--min" in capsys.readouterr().err


# Runs an installed script several times. The first run, a training, must load all that it needs by itself.
RUNS = """
import json, runpy, sys

script, runs = sys.argv[1:]
for arguments in json.loads(runs):
    sys.argv = [script, *arguments]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, arguments
    print("---")
"""


@pytest.mark.heavy
def test_the_built_wheel_trains_and_translates_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "crossdec", source / "crossdec", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "crossdec_launcher.py"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", source)
    (wheel,) = (source / "dist").glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    shipped = {file.relative_to(site) for file in (site / "crossdec").rglob("*") if file.is_file()}
    assert {
        file.relative_to(source) for file in (source / "crossdec").rglob("*") if file.is_file()
    } <= shipped

    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}}
    where = python(
        "-c", "from importlib.util import find_spec; print(find_spec('crossdec').origin)", **outside
    )
    assert Path(where.strip()).is_relative_to(site)
    corpus = str(site / "crossdec" / "demo" / "train.tsv")
    runs = [
        ["train", corpus, *EN_FR, *SMALL, "--max-steps", "2", "--output", "model"],
        ["translate", "--model", "model", "I am", "good"],
        ["translate", "I am tired."],
    ]
    output = python("-c", RUNS, site / "bin" / "crossdec", json.dumps(runs), **outside)
    _, trained, starter, _ = output.split("---\n")
    assert (trained.count("\n"), starter) == (2, "Je suis fatigué.\n")

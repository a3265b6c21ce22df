"""Running the command line and other programs from tests."""

import os
import subprocess
import sys
from pathlib import Path

import crossdec
from crossdec.cli import main

DEMO = Path(crossdec.__file__).parent / "demo"
EN_FR = ["--source-lang", "en", "--target-lang", "fr"]
SMALL = [
    "--d-model",
    "32",
    "--encoder-layers",
    "1",
    "--decoder-layers",
    "1",
    "--ffn-dim",
    "64",
    "--heads",
    "2",
]
# Begins a program that imports torch and transformers, and saves it a third of that time.
QUICKLY = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)\n"


def demo_pairs(name="train"):
    return [tuple(line.split("\t")) for line in (DEMO / f"{name}.tsv").read_text("utf-8").splitlines()]


def run(*arguments):
    """The command, in this process. Returns its exit status."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def python(*arguments, cwd=None, env=None):
    """A separate Python, which must succeed. Returns its standard output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout

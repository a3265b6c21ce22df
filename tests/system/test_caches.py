"""Only their owner can read the caches, and nothing else changes its mode."""

import os
import stat
import sys

import pytest
from huggingface_hub import constants
from running import DEMO, EN_FR, SMALL, run

from crossdec.system.outputs import private_cache
from crossdec.training.recipe import cache

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")

TRAIN = ["train", DEMO / "valid.tsv", *EN_FR, *SMALL, "--max-steps", 0]


@pytest.fixture
def root(tmp_path, monkeypatch):
    umask, root = os.umask(0o022), tmp_path / "caches"
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(root))
    monkeypatch.setenv("XDG_CACHE_HOME", str(root))
    yield root
    os.umask(umask)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(folder):
    """The files that another account can reach from this folder."""
    entries = [entry for entry in folder.iterdir() if mode(entry) & 0o077]
    return [file for entry in entries for file in (open_to_others(entry) if entry.is_dir() else [entry])]


@pytest.mark.heavy
def test_new_and_existing_caches_are_private_and_the_output_is_not(root, tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    monkeypatch.setattr(cache, "SMALLEST", 1)
    model = tmp_path / "model"
    for flags in ([], ["--no-cache", "--dry-run"]):
        assert run(*TRAIN, "--output", model, *flags) == 0
        assert run("translate", "I am", "--model", model, "--engine", "ctranslate2") == 0
        assert any(root.rglob("*.arrow")) and any(root.rglob("model.bin"))
        assert open_to_others(root) == []
        for folder in (root / "crossdec").iterdir():  # as the first release left them
            folder.chmod(0o755)
    assert {mode(root), mode(root / "crossdec"), mode(model)} == {0o755}
    assert {mode(file) for file in model.iterdir()} == {0o644}


def test_accounts_that_share_a_root_each_get_a_cache(root, monkeypatch):
    first, other = private_cache("text", root), os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    second = private_cache("text", root)
    assert (second, mode(second)) == (first.with_name(f"text-{other}"), 0o700)

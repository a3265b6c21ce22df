"""`crossdec train` killed, interrupted and spread over two processes."""

import json
import signal
import subprocess
import sys
import time

import pytest
from running import DEMO, EN_FR, SMALL, python, run
from safetensors.torch import load_file
from torch.testing import assert_close

from crossdec import Translator

COMMAND = ["train", DEMO / "train.tsv", *EN_FR, *SMALL, "--dropout", 0.1, "--max-steps", 60, "--threads", 1]


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run(*COMMAND, "--output", folder) == 0
    return folder


def start_and_signal(folder, number, when):
    command = [sys.executable, "-m", "crossdec", *map(str, COMMAND), "--save-steps", "1", "--output", folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not any(folder.glob(when)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.send_signal(number)
        report = process.communicate(timeout=120)[1]
    return process.returncode, report


def test_a_run_killed_while_saving_resumes_to_the_same_weights(unbroken, tmp_path, capsys):
    status, _ = start_and_signal(tmp_path, signal.SIGKILL, when=".checkpoint-[23]?-*")
    assert status == -signal.SIGKILL

    assert run(*COMMAND, "--output", tmp_path) == 1
    assert "--resume" in capsys.readouterr().err
    assert run(*COMMAND, "--output", tmp_path, "--resume", "--seed", 7) == 1
    assert "--seed was 0 and is now 7" in capsys.readouterr().err
    assert run(COMMAND[0], DEMO / "valid.tsv", *COMMAND[2:], "--output", tmp_path, "--resume") == 1
    assert "the training data was" in capsys.readouterr().err

    assert run(*COMMAND, "--output", tmp_path, "--resume") == 0
    assert_close(weights(tmp_path), weights(unbroken), atol=0, rtol=0)
    assert not list(tmp_path.glob("*checkpoint*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_a_model_and_resumes(number, unbroken, tmp_path):
    status, report = start_and_signal(tmp_path, number, when="checkpoint-1?")
    assert status == 130
    assert "--resume" in report
    assert "Traceback" not in report
    assert len(Translator(tmp_path).translate(["I am good"])) == 1
    assert run(*COMMAND, "--output", tmp_path, "--resume") == 0
    assert_close(weights(tmp_path), weights(unbroken), atol=0, rtol=0)


def test_two_processes_equal_one(unbroken, tmp_path):
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        2,
    ]
    python(*launch, "-m", "crossdec", *COMMAND, "--output", tmp_path)
    both, alone = (json.loads((folder / "train_results.json").read_text()) for folder in (tmp_path, unbroken))
    assert both["target_tokens"] == alone["target_tokens"]
    assert both["train_loss"] == pytest.approx(alone["train_loss"], rel=1e-3)
    assert_close(weights(tmp_path), weights(unbroken), atol=0.01, rtol=0)

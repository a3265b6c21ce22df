"""`crossdec train` killed, interrupted and spread over two processes."""

import json
import os
import shutil
import signal
import socket
import time

import pytest
from forks import in_two_processes, started
from running import DEMO, EN_FR, QUICKLY, SMALL, run
from safetensors.torch import load_file
from torch.testing import assert_close

from crossdec import Translator

pytestmark = pytest.mark.heavy

COMMAND = ["train", DEMO / "train.tsv", *EN_FR, *SMALL, "--dropout", 0.1, "--max-steps", 30, "--threads", 1]


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run(*COMMAND, "--output", folder) == 0
    return folder


def start_and_signal(folder, number, when):
    with started("crossdec", *COMMAND, "--save-steps", 1, "--output", folder) as (process, report):
        while not any(folder.glob(when)):
            assert process.is_alive(), report()
            time.sleep(0.002)
        os.kill(process.pid, number)
        written = report()
        return process.exitcode, written


def test_a_run_killed_while_saving_resumes_to_the_same_weights(unbroken, tmp_path, capsys):
    status, _ = start_and_signal(tmp_path, signal.SIGKILL, when=".checkpoint-[12]?-*")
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


def assert_equal_within_rounding(folder, unbroken):
    both, alone = (json.loads((each / "train_results.json").read_text()) for each in (folder, unbroken))
    assert both["target_tokens"] == alone["target_tokens"]
    assert both["eval_loss"] == pytest.approx(alone["eval_loss"], rel=0.01)
    assert_close(weights(folder), weights(unbroken), atol=0.01, rtol=0)


def test_two_processes_equal_one(unbroken, tmp_path):
    in_two_processes("crossdec", *COMMAND, "--output", tmp_path)
    assert_equal_within_rounding(tmp_path, unbroken)


@pytest.mark.parametrize("launcher", [{}, {"ACCELERATE_USE_FSDP": "true"}], ids=["DDP", "FSDP"])
def test_two_processes_fine_tune_as_one_does(launcher, unbroken, tmp_path):
    """Fine-tuning validates first, which must not leave each process training a model of its own."""
    command = ["train", DEMO / "train.tsv", "--from", unbroken, "--max-steps", 20, "--threads", 1, "--output"]
    assert run(*command, tmp_path / "one") == 0
    in_two_processes("crossdec", *command, tmp_path / "two", env=launcher)
    assert_equal_within_rounding(tmp_path / "two", tmp_path / "one")


# The command, which also checks at each step that this process holds half of a layer and of its momentum.
SHARDED = """
import sys
from crossdec.cli import main
from crossdec.training.recipe.fitting import Monitor

def on_optimizer_step(self, args, state, control, model, optimizer, **kwargs):
    weight = model.model.decoder.layers[0].fc1.weight
    for tensor in (weight, weight.grad, optimizer.state[weight]["momentum"]):
        assert (tensor.shape, tensor.to_local().shape) == ((64, 32), (32, 32))
    assert len(model.lm_head.weight.to_local()) < model.config.vocab_size
    sys.stdout.write("It is sharded.\\n")

Monitor.on_optimizer_step = on_optimizer_step
sys.exit(main(sys.argv[1:]))
"""


def test_two_shards_equal_one_process_and_resume(unbroken, tmp_path):
    script, folder = tmp_path / "sharded.py", tmp_path / "model"
    script.write_text(QUICKLY + SHARDED)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = ["--main_process_ip", "127.0.0.1", "--main_process_port", unused.getsockname()[1]]
    launch = ["accelerate.commands.launch", "--use_fsdp", "--num_processes", 2, *address]
    command = [script, *COMMAND, "--device", "cpu", "--save-steps", 20, "--output", folder]
    with started(*launch, *command) as (launcher, report):
        written = report()
        assert (launcher.exitcode, written.count("is sharded")) == (0, 2 * 30), written[-4000:]
    assert_equal_within_rounding(folder, unbroken)

    finished = {name: value.clone() for name, value in weights(folder).items()}
    shutil.rmtree(folder / "checkpoint-30")
    (folder / "train_results.json").unlink()
    written = in_two_processes(*command, "--resume", env={"ACCELERATE_USE_FSDP": "true"})
    assert written.count("is sharded") == 2 * 10
    assert_close(weights(folder), finished, atol=0, rtol=0)

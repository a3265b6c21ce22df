"""A GPU gives what the CPU gives, and training never waits for it. `pytest -m gpu` runs these."""

import json

import pytest
import torch
from models import MODERN, T5, random_batch, small_model
from running import DEMO, EN_FR, demo_pairs, run
from torch.testing import assert_close
from trainers import PLAIN_SGD, VOCABULARY, our_trainer, weights
from transformers import TrainerCallback

import crossdec
from crossdec.training.objective import Distillation

pytestmark = pytest.mark.gpu
VARIANTS = pytest.mark.parametrize("fields", [{}, T5, MODERN], ids=["paper", "T5", "modern"])
ON_GPU = {"use_cpu": False}
SOURCES, TARGETS = map(list, zip(*demo_pairs("valid")[:24], strict=True))
MARKED = ["Click <b>Save</b> to keep %s files.", "The small dog ate 1,500 biscuits."]


@pytest.fixture(autouse=True)
def full_precision():
    """The command switches on TF32 for its whole process."""
    torch.backends.fp32_precision = "ieee"


def gradient(model, batch):
    loss = model(**{name: rows.to(model.device) for name, rows in batch.items()}).loss
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))]).cpu()


@VARIANTS
@pytest.mark.parametrize(("half", "tolerance"), [(None, 1e-4), (torch.float16, 0.03), (torch.bfloat16, 0.15)])
def test_the_gradient_is_that_of_the_cpu(fields, half, tolerance):
    model, batch = small_model(**fields | {"head_dim": 16}), random_batch()
    expected = gradient(model.double(), batch)
    with torch.autocast("cuda", half, enabled=half is not None):
        found = gradient(model.to("cuda", torch.float32), batch)
    assert (found - expected).norm() / expected.norm() < tolerance


@pytest.mark.parametrize(
    "options",
    [PLAIN_SGD, PLAIN_SGD | {"reverse_first": 1, "dataloader_num_workers": 2}],
    ids=["plain", "every term"],
)
def test_training_ends_on_the_weights_of_the_cpu(options, tmp_path):
    def trained(device):
        teacher = Distillation(small_model(seed=1, **VOCABULARY).to(device))
        trainer = our_trainer(
            tmp_path, small_model(**VOCABULARY), max_steps=3, use_cpu=device == "cpu", tf32=False, **options
        )
        trainer.distillation = teacher if "reverse_first" in options else None
        found = weights(trainer)
        assert trainer.model.device.type == device
        return found

    assert_close(trained("cuda"), trained("cpu"), check_device=False, atol=1e-4, rtol=0)


@VARIANTS
def test_a_step_does_not_wait_for_the_device(fields, tmp_path):
    class Forbid(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            torch.cuda.set_sync_debug_mode("error" if 2 <= state.global_step < 5 else "default")

    model = small_model(**VOCABULARY | fields | {"dropout": 0.1})
    options = {"max_steps": 5, "bf16": True, "average_last": 0.9}
    try:
        assert our_trainer(tmp_path, model, [Forbid()], **ON_GPU | options).train().global_step == 5
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("precision", [{}, {"bf16": True}, {"fp16": True}], ids=str)
def test_a_resumed_run_ends_on_the_same_weights(precision, tmp_path):
    options = {"max_steps": 6, "save_strategy": "steps", "save_steps": 3, **ON_GPU, **precision}
    unbroken = weights(our_trainer(tmp_path, **options))
    resumed = our_trainer(tmp_path / "resumed", **options)
    resumed.train(tmp_path / "checkpoint-3")
    assert_close(resumed.model.state_dict(), unbroken)


@pytest.mark.parametrize("options", [{}, {"shortlist": True}, {"beam_threshold": None}], ids=str)
def test_the_starter_translates_as_on_the_cpu(options):
    on_gpu, on_cpu = (crossdec.Translator(engine="torch", device=each, **options) for each in ("cuda", "cpu"))
    assert on_gpu.translate(SOURCES + MARKED) == on_cpu.translate(SOURCES + MARKED)
    assert on_gpu.score(SOURCES, TARGETS) == pytest.approx(on_cpu.score(SOURCES, TARGETS), abs=0.05)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_changes_few_translations(dtype):
    half, full = (crossdec.Translator(device="cuda", dtype=each).translate(SOURCES) for each in (dtype, None))
    assert sum(a == b for a, b in zip(half, full, strict=True)) >= 0.8 * len(SOURCES)


@pytest.mark.parametrize(
    "flags",
    [[], ["--dtype", "float16"], ["--from", "starter", "--lora"], ["--teacher", "starter-tatoeba"]],
    ids=str,
)
def test_the_command_trains_a_translator_after_a_run_on_the_cpu(flags, tmp_path, capsys):
    corpora = [DEMO / "train.tsv", "--valid", DEMO / "valid.tsv", *EN_FR]
    assert not run("train", *corpora, "--max-steps", 1, "--device", "cpu", "--output", tmp_path / "cpu")
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    assert not run("train", *corpora, "--max-steps", 200, *flags, "--output", tmp_path / "gpu")
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before > 200 * 100
    capsys.readouterr()
    assert not run("evaluate", DEMO / "valid.tsv", "--model", tmp_path / "gpu", *EN_FR, "--json")
    assert json.loads(capsys.readouterr().out)["chrf"] > 50

"""Resuming after a fault, with less memory or with more time; averaged weights; a busy machine."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from models import small_model
from safetensors.torch import load_file
from torch.testing import assert_close
from trainers import PLAIN_SGD, VOCABULARY, our_trainer, weights
from transformers import EarlyStoppingCallback, TrainerCallback

from crossdec import CrossDecError
from crossdec.training import budget, checkpoint

EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}
EXACTLY = {"atol": 0, "rtol": 0}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, weights(our_trainer(folder, max_steps=3, **EVERY_STEP))


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    "name", ["model.safetensors", "optimizer.safetensors", "checkpoint.json", "trainer_state.json"]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, missing, finished, tmp_path, caplog):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    file = folder / "checkpoint-3" / name
    file.unlink() if missing else file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(CrossDecError, match=name if name != "model.safetensors" else "weights|model"):
        our_trainer(folder, max_steps=3).train(folder / "checkpoint-3")

    trainer = our_trainer(folder, max_steps=3, **EVERY_STEP)
    trainer.train(True)
    assert "resumes from checkpoint-2" in caplog.text
    assert_close(trainer.model.state_dict(), finished[1], **EXACTLY)
    assert checkpoint.latest_checkpoint(folder).name == "checkpoint-3"


def test_a_run_with_only_damaged_checkpoints_is_refused(finished, tmp_path):
    folder = shutil.copytree(finished[0] / "checkpoint-1", tmp_path / "checkpoint-1")
    (folder / "model.safetensors").write_bytes(b"")
    with pytest.raises(CrossDecError, match="no whole checkpoint"):
        our_trainer(tmp_path, max_steps=3).train(True)


def test_a_damaged_later_checkpoint_does_not_push_out_new_ones(tmp_path):
    for step in (1, 2, 3, 9):
        (tmp_path / f"checkpoint-{step}").mkdir()
    checkpoint.rotate(tmp_path, step=3, limit=2, best_step=1)
    assert list(checkpoint.checkpoints(tmp_path)) == [1, 3, 9]


def largest_pass(model, fails_above=None):
    """A list that gets the tokens of each training pass."""
    sizes = []

    def note(module, arguments, inputs):
        sizes.append(max(inputs["input_ids"].numel(), inputs["labels"].numel()))
        if fails_above and sizes[-1] > fails_above:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.register_forward_pre_hook(note, with_kwargs=True)
    return sizes


@pytest.mark.heavy
def test_a_smaller_batch_resumes_with_the_same_updates_in_smaller_passes(tmp_path):
    def trainer(**options):
        return our_trainer(tmp_path, small_model(**VOCABULARY), max_steps=4, **PLAIN_SGD | options)

    expected = weights(trainer(batch_tokens=120, **EVERY_STEP))
    for step, tokens in ((1, 40), (2, 60)):  # the second resumes from what the first wrote
        resumed = trainer(batch_tokens=tokens, **EVERY_STEP)
        sizes = largest_pass(resumed.model)
        resumed.train(tmp_path / f"checkpoint-{step}")
        assert max(sizes) <= 0.7 * tokens
        assert_close(resumed.model.state_dict(), expected)
    with pytest.raises(ValueError, match="`batch_tokens` was 120 and is now 121"):
        trainer(batch_tokens=121).train(True)


def test_auto_find_batch_size_cuts_the_passes_until_they_fit(tmp_path):
    def trainer(**options):
        model = small_model(**VOCABULARY)
        return our_trainer(tmp_path, model, max_steps=2, batch_tokens=120, **PLAIN_SGD | options)

    found = trainer(auto_find_batch_size=True)
    sizes = largest_pass(found.model, fails_above=40)
    assert_close(weights(found), weights(trainer()))
    assert sizes[0] > 40


@pytest.mark.heavy
def test_a_finished_run_goes_on_from_its_peak_as_a_longer_run_would(tmp_path):
    options = {"warmup_steps": 1, "keep_before_decay": True, "save_strategy": "steps", "save_steps": 7}
    our_trainer(tmp_path / "run", max_steps=8, **options).train()
    peak = tmp_path / "run" / "before-decay"
    assert json.loads((peak / "trainer_state.json").read_text())["global_step"] == 3  # 3/8 is past 0.3
    with pytest.raises(ValueError, match="max_steps was 8 and is now 14"):
        our_trainer(tmp_path / "run", max_steps=14, **options).train(True)

    longer = our_trainer(tmp_path / "run", max_steps=14, **options)
    longer.train(peak)
    unbroken = our_trainer(tmp_path, max_steps=14, warmup_steps=1)
    assert_close(longer.model.state_dict(), weights(unbroken), **EXACTLY)
    assert json.loads((peak / "trainer_state.json").read_text())["global_step"] == 5


def timed(trainer, monkeypatch, step_seconds, batch_seconds=lambda now: 0):
    """A clock that only training passes and evaluation batches advance, each by a function of the time."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def advance(module, arguments):
        clock.now += (step_seconds if module.training else batch_seconds)(clock.now)

    monkeypatch.setattr(budget, "time", clock)
    trainer.model.register_forward_pre_hook(advance)
    return clock


def test_more_minutes_give_the_rates_of_a_longer_run(tmp_path, monkeypatch):
    def rates(minutes, resume=None):
        options = {"batch_parts": 1, "warmup_steps": 1, "logging_steps": 1, "keep_before_decay": True}
        trainer = our_trainer(tmp_path, max_minutes=minutes, **options)
        timed(trainer, monkeypatch, lambda now: 7)
        trainer.train(resume)
        return [entry["learning_rate"] for entry in trainer.state.log_history if "learning_rate" in entry]

    expected = rates(2)
    assert len(rates(1)) == 8
    assert rates(2, tmp_path / "before-decay")[-14:] == pytest.approx(expected[3:])


@pytest.mark.parametrize(
    ("step_seconds", "batch_seconds", "evaluations"),
    [
        (lambda now: 2, lambda now: 0.1, 5),
        (lambda now: 2, lambda now: 3.5, 1),
        (lambda now: 2 if now < 30 else 6, lambda now: 1 if now < 30 else 3, 1),
    ],
    ids=["quick evaluation", "slow evaluation", "the machine gets busy"],
)
def test_a_run_ends_on_time(step_seconds, batch_seconds, evaluations, tmp_path, monkeypatch):
    steps = {"eval_strategy": "steps", "eval_steps": 0.2, "per_device_eval_batch_size": 2}
    trainer = our_trainer(tmp_path, max_minutes=1.5, batch_parts=1, **steps)
    trainer.budget.head_start.closing = 2
    clock = timed(trainer, monkeypatch, step_seconds, batch_seconds)
    trainer.train()
    assert 75 < clock.now <= 88
    assert sum("eval_loss" in entry for entry in trainer.state.log_history) == evaluations


def test_each_validation_is_logged_with_the_seconds_and_tokens_used(tmp_path, monkeypatch):
    trainer = our_trainer(tmp_path, max_steps=4, batch_parts=1, eval_strategy="steps", eval_steps=2)
    timed(trainer, monkeypatch, lambda now: 2, lambda now: 3)
    tokens = trainer.train().metrics["target_tokens"]
    first, last = (entry for entry in trainer.state.log_history if "eval_loss" in entry)
    assert (first["seconds"], last["seconds"]) == (4, 11)
    assert 0 < first["target_tokens"] < last["target_tokens"] == tokens


def test_a_run_that_stops_early_ends_on_averaged_weights(tmp_path):
    steps = {"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "steps", "save_steps": 4}
    # The worse the better, so that the first evaluation is the best.
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    options = {"max_steps": 30, "warmup_steps": 1}
    stopping = our_trainer(
        tmp_path / "early", callbacks=[EarlyStoppingCallback(1)], average_last=0.75, **options | steps | best
    )
    kept = weights(stopping)
    assert (stopping.state.global_step, stopping.state.best_global_step) == (8, 4)

    seen = []

    class Note(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            seen.append(model.lm_head.weight.detach().clone())
            control.should_training_stop = len(seen) == 4

    our_trainer(tmp_path, callbacks=[Note()], **options).train()
    mean = seen[0]
    for step in (2, 3, 4):
        mean = mean.lerp(seen[step - 1], 2 / (0.75 * step + 1))
    assert_close(kept["lm_head.weight"], mean)
    assert not torch.allclose(mean, seen[3])


@pytest.mark.parametrize("embeddings", [None, 0.8])
def test_validation_sees_retained_weights_and_leaves_training_alone(embeddings, tmp_path):
    initial = small_model(dropout=0.2, **VOCABULARY).state_dict()
    plain = weights(our_trainer(tmp_path, max_steps=6))
    options = {"max_steps": 6, "retain": 0.25, "eval_strategy": "steps", "eval_steps": 2}
    options["retain_embeddings"] = embeddings
    trainer = our_trainer(tmp_path, **options | EVERY_STEP)
    expected = {name: 0.75 * plain[name] + 0.25 * initial[name] for name in plain}
    for name in ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight"):
        expected[name] = plain[name].lerp(initial[name], embeddings or 0.25)
    assert_close(weights(trainer), expected)
    assert trainer.state.log_history[-2]["eval_loss"] == pytest.approx(trainer.evaluate()["eval_loss"])
    for name, saved in load_file(tmp_path / "checkpoint-6" / "model.safetensors").items():
        assert_close(saved, expected[name])
    for step in (3, 4):
        resumed = our_trainer(tmp_path, **options)
        resumed.train(tmp_path / f"checkpoint-{step}")
        assert_close(resumed.model.state_dict(), trainer.model.state_dict(), **EXACTLY)

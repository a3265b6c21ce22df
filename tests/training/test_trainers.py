"""The models under transformers' own trainers, and CrossDecTrainer against them."""

import itertools
import json

import datasets
import pytest
import torch
from models import small_config, small_model
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch.testing import assert_close
from trainers import DATASET, PAIRS, PLAIN_SGD, QUIET, TOKENIZER, VOCABULARY, our_trainer, update_by_hand
from transformers import (
    AutoModelForSeq2SeqLM,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    EarlyStoppingCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    Trainer,
    TrainingArguments,
)

from crossdec import (
    CrossDecForCausalLM,
    CrossDecForConditionalGeneration,
    CrossDecTrainer,
    CrossDecTrainingArguments,
    TranslationMetrics,
)
from crossdec.training import budget, checkpoint


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("accumulation", [1, 4])
@pytest.mark.parametrize("kind", ["Trainer", "Seq2SeqTrainer", "streamed", "CrossDecTrainer streamed"])
def test_accumulated_steps_equal_one_large_batch(kind, accumulation, smoothing, tmp_path):
    model = small_model(**VOCABULARY)
    collator = DataCollatorForSeq2Seq(TOKENIZER, model=model)
    batch = collator(list(DATASET))
    expected = update_by_hand(model, batch, batch["labels"], smoothing)
    trainer, arguments, extra = {
        "Trainer": (Trainer, TrainingArguments, {}),
        "CrossDecTrainer streamed": (CrossDecTrainer, CrossDecTrainingArguments, {"muon": False}),
    }.get(kind, (Seq2SeqTrainer, Seq2SeqTrainingArguments, {}))
    args = arguments(
        output_dir=tmp_path,
        max_steps=1,
        per_device_train_batch_size=16 // accumulation,
        gradient_accumulation_steps=accumulation,
        label_smoothing_factor=smoothing,
        **PLAIN_SGD | QUIET | extra,
    )
    dataset = DATASET.to_iterable_dataset() if "streamed" in kind else DATASET
    trainer(model, args, collator, train_dataset=dataset).train()
    assert_close(model.state_dict(), expected)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_language_model_is_trained_on_the_next_token(smoothing, tmp_path):
    model, dataset = small_model(CrossDecForCausalLM, **VOCABULARY), DATASET.remove_columns("labels")
    collator = DataCollatorForLanguageModeling(TOKENIZER, mlm=False)
    batch = collator(list(dataset))
    next_tokens = torch.nn.functional.pad(batch.pop("labels")[:, 1:], (0, 1), value=-100)
    expected = update_by_hand(model, batch, next_tokens, smoothing)
    args = TrainingArguments(
        tmp_path,
        max_steps=1,
        gradient_accumulation_steps=2,
        label_smoothing_factor=smoothing,
        **PLAIN_SGD | QUIET,
    )
    Trainer(model, args, collator, train_dataset=dataset).train()
    assert_close(model.state_dict(), expected)


@pytest.mark.heavy
def test_the_stock_trainer_learns_scores_and_saves(tmp_path):
    torch.manual_seed(0)
    model = CrossDecForConditionalGeneration(small_config(normalize_before=True, **VOCABULARY))
    args = Seq2SeqTrainingArguments(
        tmp_path,
        max_steps=150,
        learning_rate=0.02,
        per_device_train_batch_size=16,
        predict_with_generate=True,
        **QUIET,
    )
    trainer = Seq2SeqTrainer(
        model,
        args,
        DataCollatorForSeq2Seq(TOKENIZER, model=model),
        train_dataset=DATASET,
        processing_class=TOKENIZER,
        compute_metrics=TranslationMetrics(TOKENIZER),
    )
    assert trainer.evaluate(DATASET)["eval_exact"] == 0
    trainer.train()
    scores = trainer.evaluate(DATASET)
    assert (scores["eval_bleu"], scores["eval_chrf"], scores["eval_exact"]) == pytest.approx((100, 100, 100))

    trainer.save_model()
    saved = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert (saved.generation_config.max_length, saved.generation_config.use_cache) == (32, True)
    ids = saved.generate(**TOKENIZER("I am good", return_tensors="pt"))
    assert TOKENIZER.decode(ids[0]) == "<sos> Je vais bien<eos>"


@pytest.mark.parametrize(
    "options",
    [
        {"batch_parts": 1},
        {"batch_parts": 4},
        {"batch_parts": 4, "activation_checkpointing": True},
        {"batch_parts": 2, "gradient_accumulation_steps": 2},
    ],
)
def test_an_update_from_token_batches_equals_one_large_batch(options, tmp_path):
    model = small_model(**VOCABULARY)
    # Sixteen pairs of one length make four parts of four, or one of sixteen.
    dataset = DATASET.map(
        lambda row: {"input_ids": row["input_ids"][:4], "labels": row["labels"][:3]},
        remove_columns="attention_mask",
    )
    batch = DataCollatorForSeq2Seq(TOKENIZER)(list(dataset))
    expected = update_by_hand(model, batch, batch["labels"], 0.1)
    tokens = 64 // options.get("gradient_accumulation_steps", 1)
    trainer = our_trainer(
        tmp_path, model, max_steps=1, muon=False, batch_tokens=tokens, **PLAIN_SGD | options
    )
    trainer.train_dataset = dataset
    assert trainer.train().metrics["target_tokens"] == 48
    assert_close(model.state_dict(), expected)


@pytest.mark.heavy
def test_threads_change_no_weight_and_leave_torchs_setting(tmp_path):
    before, weights = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            trainer = our_trainer(tmp_path, max_steps=4)
            trainer.train()
            weights.append(trainer.model.state_dict())
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_close(*weights, atol=1e-3, rtol=0)  # Adam magnifies the rounding of near-zero gradients


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_accumulation_steps": 2},
        {"muon": False, "lr_scheduler_type": "cosine"},
        {"reverse_first": 0.5, "average_last": 0.7},
    ],
)
@pytest.mark.heavy
def test_resuming_from_any_step_ends_on_the_same_weights(options, tmp_path):
    options = {"max_steps": 9, "warmup_steps": 2, **options}
    unbroken = our_trainer(tmp_path, save_strategy="steps", save_steps=1, **options)
    tokens = unbroken.train().metrics["target_tokens"]
    assert unbroken.state.epoch > 2
    assert not [file for file in tmp_path.rglob("*") if file.suffix in {".bin", ".pt", ".pth"}]
    for step in (1, 4, 5, 8):
        resumed = our_trainer(tmp_path, **options)
        assert resumed.train(str(tmp_path / f"checkpoint-{step}")).metrics["target_tokens"] == tokens
        assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)
    with pytest.raises(ValueError, match="seed was 42 and is now 1"):
        our_trainer(tmp_path, seed=1, **options).train(str(tmp_path / "checkpoint-4"))


@pytest.mark.heavy
def test_a_run_resumed_in_another_number_format_keeps_its_batches(tmp_path):
    def tokens(resume=None, **options):
        trainer = our_trainer(tmp_path, max_steps=3, batch_tokens=200, batch_parts=1, **options)
        trainer.train_dataset = datasets.Dataset.from_list([{"input_ids": [5] * 10, "labels": [6] * 11}] * 90)
        return trainer.train(resume).metrics["target_tokens"]

    assert tokens(bf16=True) == tokens(save_strategy="steps", save_steps=1) == 3 * 18 * 11
    assert tokens(str(tmp_path / "checkpoint-1"), bf16=True) == 3 * 18 * 11


@pytest.mark.parametrize("muon", [True, False])
@pytest.mark.heavy
def test_averaging_ends_on_the_mean_of_the_last_weights(muon, tmp_path):
    our_trainer(tmp_path, max_steps=8, muon=muon, save_strategy="steps", save_steps=1).train()
    last = [load_file(tmp_path / f"checkpoint-{step}/model.safetensors") for step in (5, 6, 7, 8)]
    trainer = our_trainer(tmp_path, max_steps=8, muon=muon, average_last=0.5)
    trainer.train()
    mean = {name: torch.stack([weights[name] for weights in last]).mean(dim=0) for name in last[0]}
    assert_close({name: trainer.model.state_dict()[name] for name in mean}, mean)


@pytest.mark.parametrize(
    ("options", "passes", "reversed_steps"),
    [({}, 20, [0, 1, 2, 3]), ({"per_device_train_batch_size": 4}, 10, [1, 3])],
    ids=["token batches", "Trainer's loader"],
)
def test_the_first_share_of_a_run_also_goes_from_target_to_source(options, passes, reversed_steps, tmp_path):
    trainer = our_trainer(tmp_path, max_steps=10, reverse_first=0.4, **options)
    seen = []

    def note(module, arguments, batch):
        sides = batch["input_ids"][0][batch["attention_mask"][0] == 1], batch["labels"][0].clamp(min=1)
        pair = tuple(TOKENIZER.decode(ids, skip_special_tokens=True).strip() for ids in sides)
        assert pair in PAIRS or pair[::-1] in PAIRS
        seen.append((trainer.state.global_step, pair in PAIRS))

    trainer.model.register_forward_pre_hook(note, with_kwargs=True)
    trainer.train()
    assert len(seen) == passes
    assert [step for step, forwards in seen if not forwards] == reversed_steps


@pytest.fixture
def clock(monkeypatch):
    """Every reading of the budget's clock is one second later."""
    ticks = itertools.count()
    monkeypatch.setattr(
        budget, "time", type("Clock", (), {"monotonic": staticmethod(lambda: float(next(ticks)))})
    )


@pytest.mark.heavy
def test_a_time_budget_fits_the_schedule_and_resumes_with_what_was_left(clock, tmp_path):
    options = {"max_minutes": 0.5, "logging_steps": 1, "eval_strategy": "steps", "eval_steps": 0.5}
    trainer = our_trainer(tmp_path, save_strategy="steps", save_steps=0.5, **options)
    steps = trainer.train().global_step
    history = trainer.state.log_history
    rates = [entry["learning_rate"] for entry in history if "learning_rate" in entry]
    assert max(rates) == 0.005
    assert rates[-1] < max(rates) / 4
    halfway, last = [entry["step"] for entry in history if "eval_loss" in entry]
    assert (halfway, last) == (pytest.approx(15, abs=1), steps)
    assert (
        json.loads((tmp_path / f"checkpoint-{steps}/checkpoint.json").read_text())["tally"]["seconds"] <= 30
    )
    resumed = our_trainer(tmp_path, **options).train(str(tmp_path / f"checkpoint-{halfway}"))
    assert 24 <= steps <= resumed.global_step <= 30


@pytest.mark.heavy
def test_a_slow_evaluation_waits_for_ten_times_as_much_training(clock, tmp_path):
    trainer = our_trainer(tmp_path, max_minutes=1, eval_strategy="steps", eval_steps=0.05)
    trainer.train()
    *steps, _ = [entry["step"] for entry in trainer.state.log_history if "eval_loss" in entry]
    # A step and an evaluation each take one second, and an evaluation is due every three.
    assert len(steps) >= 4
    assert all(10 < later - earlier <= 14 for earlier, later in itertools.pairwise(steps))


def test_early_stopping_keeps_the_best_model(tmp_path):
    steps = {
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_strategy": "steps",
        "save_steps": 2,
        "save_total_limit": 1,
    }
    # The worse the better, so that the first evaluation is the best.
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = our_trainer(tmp_path, callbacks=[EarlyStoppingCallback(2)], max_steps=30, **steps | best)
    assert trainer.train().global_step == 6
    assert trainer.state.best_global_step == 2
    assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric)


def test_a_tie_goes_to_the_later_step_and_the_best_survives_a_moved_folder(tmp_path):
    def trainer(folder, scores):
        steps = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
        best = {"load_best_model_at_end": True, "metric_for_best_model": "score"}
        made = our_trainer(folder, max_steps=4, **steps | best)
        made.compute_metrics = lambda _: {"score": scores[made.state.global_step - 1]}
        return made

    first = trainer(tmp_path / "run", [5, 5, 1, 1])
    first.train()
    assert first.state.best_global_step == 2
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    resumed = trainer(moved, [5, 5, 1, 1])
    resumed.train(str(moved / "checkpoint-3"))
    assert_close(resumed.model.state_dict(), first.model.state_dict(), atol=0, rtol=0)


def test_a_full_disk_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    save_file, calls = checkpoint.save_file, itertools.count()

    def fill_up(*arguments):
        if next(calls):
            raise SafetensorError("No space left on device")
        save_file(*arguments)

    monkeypatch.setattr(checkpoint, "save_file", fill_up)
    with pytest.raises(OSError, match=r"checkpoint-2 \(No space left"):
        our_trainer(tmp_path, max_steps=3, save_strategy="steps", save_steps=1, save_total_limit=1).train()
    assert [entry.name for entry in tmp_path.iterdir()] == ["checkpoint-1"]


def test_a_loss_that_is_not_finite_stops_training(tmp_path):
    trainer = our_trainer(tmp_path, max_steps=3)
    trainer.model.lm_head.weight.data[0] = torch.inf
    with pytest.raises(ValueError, match="The loss is nan at step 1"):
        trainer.train()

"""`crossdec.train`, and the options that shape a run: stages, dry runs, longer runs, loggers and T5."""

import argparse
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import PartialState
from originals import ENGLISH, FRENCH, save_original, train_pieces
from running import DEMO, EN_FR, SMALL, demo_pairs, run
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers.integrations import INTEGRATION_TO_CALLBACK, integration_utils

import crossdec
from crossdec.system.options import Whole, option
from crossdec.training.recipe import fitting
from crossdec.training.recipe.fitting import Monitor
from crossdec.training.recipe.options import STEPS, Options
from crossdec.training.recipe.run import run_training, take_hardware

pytestmark = pytest.mark.heavy

CORPUS = DEMO / "valid.tsv"
LANGUAGES = {"source_lang": "en", "target_lang": "fr"}
TINY = {**LANGUAGES, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "ffn_dim": 16, "heads": 2}


@pytest.fixture(autouse=True)
def no_picture(monkeypatch):
    monkeypatch.setattr("crossdec.training.recipe.output.draw_curves", lambda history: "")


@pytest.fixture
def batches(monkeypatch):
    """Each micro-batch's step, sources and targets, as text."""
    seen, step = [], crossdec.CrossDecTrainer.training_step

    def training_step(self, model, inputs, *others):
        for batch in inputs.passes:
            sides = (batch.inputs["input_ids"], batch.inputs["labels"].clamp(min=0))
            texts = (self.processing_class.decode(side, skip_special_tokens=True) for side in sides)
            seen.append((self.state.global_step, *texts))
        return step(self, model, inputs, *others)

    monkeypatch.setattr(crossdec.CrossDecTrainer, "training_step", training_step)
    return seen


def weights(folder):
    return {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}


def write_pairs(file, pairs):
    file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return file


def test_the_function_equals_the_command(tmp_path):
    folder = crossdec.train(CORPUS, output=tmp_path / "function", max_steps=3, augment=True, seed=4, **TINY)
    flags = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", value)]
    flags += ["--max-steps", 3, "--augment", "on", "--seed", 4]
    assert run("train", CORPUS, *flags, "--output", tmp_path / "command") == 0
    assert_close(weights(folder), weights(tmp_path / "command"), atol=0, rtol=0)


@dataclass(frozen=True, kw_only=True)
class LaterOptions(Options):
    """As a later version might declare them."""

    clip: int = option(1, Whole(1, 9), "a limit", tags=[STEPS], needs={"dropout": "it says so"})
    colour: int = option(0, Whole(0, 9), "of the progress bar", stored=False)


def test_a_new_option_takes_one_declaration(tmp_path, monkeypatch, caplog):
    def train(folder, **options):
        return crossdec.train(CORPUS, output=tmp_path / folder, dropout=0.1, **options, **TINY)

    train("old", max_steps=4)
    monkeypatch.setattr("crossdec.training.recipe.run.Options", LaterOptions)
    LaterOptions.add_flags(parser := argparse.ArgumentParser())
    assert "--clip N a limit (default: 1)" in " ".join(parser.format_help().split())
    flags = parser.parse_args(["c", "--output", "o", "--dropout", "0", "--clip", "2"])
    assert LaterOptions.from_flags(flags).clip == 2
    with pytest.raises(crossdec.CrossDecError, match="`clip` needs `dropout`"):
        crossdec.train(CORPUS, output=tmp_path / "new", clip=2)
    with pytest.raises(crossdec.CrossDecError, match="`clip` must be at least 1 and at most 9"):
        train("new", clip=10)
    train("new", max_steps=0, clip=2, dry_run=True)
    assert "`clip` has no effect, since there are no steps." in caplog.messages

    # A run from before the option goes on, as one that did not give it.
    with pytest.raises(crossdec.CrossDecError, match="--clip was 1 and is now 2"):
        train("old", max_steps=5, resume=True, clip=2)
    folder = train("old", max_steps=5, resume=True, colour=3)
    recipe = json.loads((folder / "settings.json").read_text())["recipe"]
    assert (recipe["--max-steps"], recipe["--clip"], "--colour" in recipe) == (5, 1, False)


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path, capsys):
    corpora = [DEMO / "train.tsv", DEMO / "unseen.tsv"]
    flags = ["--max-steps", 100, "--batch-tokens", 500, "--weights", "1,3", "--dry-run"]
    assert run("train", *corpora, *EN_FR, *SMALL, *flags, "--output", tmp_path / "model") == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Plan: 1+1 layers", "passes over", "unseen.tsv: "))
    assert not list(tmp_path.iterdir())


def test_the_final_stage_draws_from_its_own_corpora_and_is_augmented(tmp_path, batches):
    corpora = [
        write_pairs(tmp_path / f"{name}.tsv", [(f"One {name}.", f"Un {name}.")]) for name in ("cat", "dog")
    ]
    stages = {"weights": [1, 1], "final_weights": [0, 1], "final_share": 0.5, "reverse_first": 0}
    crossdec.train(
        corpora, output=tmp_path / "model", max_steps=4, augment="off,capitals=1", **stages, **TINY
    )
    first, final = ({text for step, _, texts in batches if step // 2 == n for text in texts} for n in (0, 1))
    assert (first, final) == ({"UN CAT.", "UN DOG."}, {"UN DOG."})


def test_a_finished_run_with_more_steps_equals_one_that_had_them_from_the_start(tmp_path, batches):
    settings = {"dropout": 0.1, "weight_decay": 0.1, "reverse_first": 0, "warmup_steps": 0, **TINY}
    settings |= {"augment": "on", "select": False}
    crossdec.train(CORPUS, output=tmp_path / "long", max_steps=14, **settings)
    crossdec.train(CORPUS, output=tmp_path / "staged", max_steps=7, **settings)
    batches.clear()
    crossdec.train(CORPUS, output=tmp_path / "staged", max_steps=14, resume=True, **settings)
    assert batches[0][0] == 3  # the rate falls from 30% of seven steps
    assert_close(weights(tmp_path / "staged"), weights(tmp_path / "long"), atol=0, rtol=0)
    with pytest.raises(crossdec.CrossDecError, match="--max-steps was 14 and is now 9"):
        crossdec.train(CORPUS, output=tmp_path / "staged", max_steps=9, resume=True, **settings)


def test_a_finished_run_goes_on_only_with_a_larger_budget_and_its_peak(tmp_path, caplog, batches):
    crossdec.train(CORPUS, output=tmp_path, max_steps=4, **TINY)
    batches.clear()
    with caplog.at_level("INFO", "crossdec"):
        crossdec.train(CORPUS, output=tmp_path, max_steps=4, resume=True, **TINY)
    assert "is finished already" in caplog.text
    (tmp_path / "before-decay.zip").write_text("truncated")
    with pytest.raises(crossdec.CrossDecError, match=r"before-decay\.zip cannot be resumed"):
        crossdec.train(CORPUS, output=tmp_path, max_steps=8, resume=True, **TINY)
    (tmp_path / "before-decay.zip").unlink()
    with pytest.raises(crossdec.CrossDecError, match="its budget cannot grow"):
        crossdec.train(CORPUS, output=tmp_path, max_steps=8, resume=True, **TINY)
    assert not batches
    assert not [entry for entry in tmp_path.iterdir() if entry.is_dir()]


def test_a_language_that_the_model_lacks_is_added_only_on_request(tmp_path):
    corpus = write_pairs(tmp_path / "pairs.tsv", [("the cat.", "ar c'hazh.")])
    base = save_original("m2m100", tmp_path / "original")
    settings = {"output": tmp_path / "tuned", "source_lang": "en", "target_lang": "tlh", "max_steps": 1}
    with pytest.raises(crossdec.CrossDecError, match="no tag for tlh"):
        crossdec.train(corpus, base=base, **settings)
    with pytest.raises(TypeError, match="base"):
        crossdec.train(corpus, base=base, from_=base, **settings)
    folder = crossdec.train(corpus, base=base, extend_vocabulary=True, **settings)
    tag = crossdec.CrossDecConfig.from_pretrained(folder).language_token_ids["tlh"]
    assert transformers.GenerationConfig.from_pretrained(folder).forced_bos_token_id == tag
    assert "tlh" in transformers.AutoTokenizer.from_pretrained(folder).convert_ids_to_tokens(tag)


def test_a_run_out_of_memory_goes_on_with_a_smaller_batch(tmp_path, monkeypatch, batches):
    settings = {"max_steps": 4, "save_steps": 2, "dropout": 0, "select": False, **TINY}
    crossdec.train(CORPUS, output=tmp_path / "whole", batch_tokens=200, **settings)
    whole = [batch for batch in batches if batch[0] >= 2]

    def sources(micro_batches):
        return sorted((step, text) for step, texts, _ in micro_batches for text in texts)

    def run_out(self, args, state, control, **others):
        if state.global_step == 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "on_step_begin", run_out)
        with pytest.raises(crossdec.CrossDecError, match="`batch_tokens` below 200"):
            crossdec.train(CORPUS, output=tmp_path / "run", batch_tokens=200, **settings)
    batches.clear()
    crossdec.train(CORPUS, output=tmp_path / "run", batch_tokens=100, resume=True, **settings)
    assert sources(batches) == sources(whole)
    assert len(batches) > len(whole)
    assert max(len(texts) for _, texts, _ in batches) < max(len(texts) for _, texts, _ in whole)
    losses = [json.loads((tmp_path / name / "train_results.json").read_text()) for name in ("run", "whole")]
    assert losses[0]["eval_loss"] == pytest.approx(losses[1]["eval_loss"], rel=1e-3)


def test_patience_keeps_averaged_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "validation_interval", lambda *_: 4)
    valid = write_pairs(tmp_path / "other.tsv", [("Quick", "ZZZ QQQ")])
    settings = {"valid": valid, "metric": "loss", "patience": 1, "max_steps": 200, "warmup_steps": 0, **TINY}
    plain, averaged = (
        crossdec.train(
            CORPUS, output=tmp_path / str(share), average_last=share, learning_rate=0.05, **settings
        )
        for share in (0, 0.5)
    )
    results = [json.loads((folder / "train_results.json").read_text()) for folder in (plain, averaged)]
    assert [(each["best_step"], each["steps"]) for each in results] == [(4, 8)] * 2
    name = "model.decoder.layers.0.fc1.weight"
    assert not torch.allclose(weights(plain)[name], weights(averaged)[name], atol=1e-4)


def test_the_minutes_include_the_preparation(tmp_path, monkeypatch, caplog):
    options = Options(corpora=CORPUS, output=tmp_path, minutes=60, **TINY)
    run_training(options, started=time.monotonic() - 3600)
    assert json.loads((tmp_path / "train_results.json").read_text())["steps"] == 1
    assert "leaves little for training" in caplog.text


def test_a_second_run_on_one_output_is_refused(tmp_path, monkeypatch, capsys):
    statuses = []
    second = ["train", CORPUS, *EN_FR, *SMALL, "--max-steps", 0, "--overwrite", "--output", tmp_path]
    monkeypatch.setattr(Monitor, "on_step_begin", lambda *_, **__: statuses.append(run(*second)))
    crossdec.train(CORPUS, output=tmp_path, max_steps=1, **TINY)
    assert statuses == [1]
    assert crossdec.CrossDecConfig.from_pretrained(tmp_path).d_model == 16


def test_overwriting_leaves_the_user_s_own_files(tmp_path):
    crossdec.train(CORPUS, output=tmp_path, max_steps=0, **TINY)
    own = [tmp_path / "adapter" / "notes.txt", tmp_path / "vocab.json"]
    own[0].parent.mkdir()
    for file in own:
        file.write_text("{}")
    crossdec.train(CORPUS, output=tmp_path, max_steps=0, overwrite=True, **TINY)
    assert [file.read_text() for file in own] == ["{}"] * 2


def test_options_that_can_do_nothing_are_named(tmp_path, caplog):
    idle = {"weights": [2], "patience": 30, "temperature": 5}
    crossdec.train(CORPUS, output=tmp_path, max_steps=900, dropout=0, dry_run=True, **idle, **TINY)
    assert {message.split("`")[1] for message in caplog.messages if "has no effect" in message} == set(idle)


def test_a_corpus_that_looks_bad_gets_a_warning(tmp_path, caplog):
    sources, targets = zip(*demo_pairs(), strict=True)
    shifted = write_pairs(tmp_path / "shifted.tsv", zip(sources, targets[300:] + targets[:300], strict=True))
    crossdec.train([DEMO / "train.tsv", shifted], output=tmp_path / "model", dry_run=True, **TINY)
    assert [message.split(": ")[0] for message in caplog.messages if "--audit" in message] == [str(shifted)]


def test_a_logger_gets_the_scores(tmp_path, monkeypatch):
    logged = {}

    class Logger(transformers.TrainerCallback):
        def on_log(self, *others, logs, **rest):
            logged.update(logs)

    monkeypatch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", Logger)
    monkeypatch.setattr(integration_utils, "is_tensorboard_available", lambda: True)
    crossdec.train(CORPUS, output=tmp_path, max_steps=1, report_to="tensorboard", **TINY)
    assert logged["eval_loss"] == json.loads((tmp_path / "train_results.json").read_text())["eval_loss"]
    with pytest.raises(crossdec.CrossDecError, match=r"must be one of .*tensorboard"):
        crossdec.train(CORPUS, output=tmp_path, report_to="board", **TINY)


def test_a_t5_is_tuned_with_its_prefix_and_gains_the_characters_that_it_lacks(tmp_path, batches):
    prefix = "translate English to French: "
    pieces = train_pieces([*ENGLISH, *FRENCH, prefix], tmp_path / "p.model")
    tokenizer = transformers.T5Tokenizer(
        [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces], extra_ids=0
    )
    shape = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    tasks = {"translation_en_to_fr": {"prefix": prefix}}
    config = transformers.T5Config(vocab_size=len(tokenizer), task_specific_params=tasks, **shape)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path / "t5")
    tokenizer.save_pretrained(tmp_path / "t5")
    assert tokenizer.unk_token_id in tokenizer("Ÿ")["input_ids"]

    corpus = write_pairs(tmp_path / "pairs.tsv", [("the cat", "le chat Ÿ")])
    settings = {"from_": tmp_path / "t5", "augment": "off", **LANGUAGES}
    folder = crossdec.train(corpus, output=tmp_path / "tuned", max_steps=1, **settings)
    assert batches[0][1:] == ([prefix + "the cat"], ["le chat Ÿ"])
    tuned = crossdec.CrossDecConfig.from_pretrained(folder)
    assert (tuned.language_pairs[0], tuned.source_prefixes) == (["en", "fr"], [["en", "fr", prefix]])
    assert tokenizer.unk_token_id not in transformers.AutoTokenizer.from_pretrained(folder)("Ÿ")["input_ids"]


def test_a_run_does_not_inherit_the_device_of_an_earlier_one(monkeypatch):
    monkeypatch.setattr(PartialState(cpu=True), "device", torch.device("meta"))
    with ExitStack() as stack:
        take_hardware(Options(corpora=["c"], output=Path("o"), device="cpu"), stack)
    assert PartialState().device.type == "cpu"

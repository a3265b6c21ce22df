"""`crossdec train`, as a user runs it."""

import json
import shutil
import signal
from xml.etree import ElementTree

import pytest
import torch
from peft import PeftModel
from running import DEMO, EN_FR, SMALL, demo_pairs, run
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from crossdec import Translator, generation
from crossdec.training.recipe.fitting import Monitor

pytestmark = pytest.mark.heavy

CORPUS = DEMO / "train.tsv"
VALID = ["--valid", DEMO / "valid.tsv"]
LEARNS = [*SMALL, "--learning-rate", 0.02, "--dropout", 0, "--reverse-first", 0, "--max-steps", 250]


def results(folder):
    return json.loads((folder / "train_results.json").read_text())


def write_pairs(file, pairs):
    file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return file


def plain_generate(folder, text):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    return tokenizer.decode(
        model.generate(**tokenizer(text, return_tensors="pt"))[0], skip_special_tokens=True
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    assert run("train", CORPUS, *EN_FR, *VALID, *LEARNS, "--output", folder) == 0
    return folder


def test_it_learns_i_am_good_and_sentences_that_it_never_saw(trained):
    sources, targets = zip(*demo_pairs("unseen"), strict=True)
    assert not set(sources) & {source for source, _ in demo_pairs()}
    assert Translator(trained).translate(list(sources)) == list(targets)
    assert plain_generate(trained, "I am good") == "Je vais bien"


def test_the_folder_is_a_finished_model(trained, capsys):
    assert not [file for file in trained.iterdir() if file.is_dir() or file.suffix in {".bin", ".pt"}]
    config = AutoConfig.from_pretrained(trained)
    assert (config.language_pairs, config.language_token_ids, config.use_cache) == ([["en", "fr"]], {}, True)
    assert json.loads((trained / "generation_config.json").read_text())["max_length"] == 1024
    assert run("evaluate", DEMO / "valid.tsv", "--model", trained, "--beams", 1, "--json") == 0
    assert json.loads(capsys.readouterr().out)["bleu"] == pytest.approx(
        results(trained)["eval_bleu"], abs=0.01
    )


def test_the_picture_has_a_point_for_each_validation(trained):
    log = [json.loads(line) for line in (trained / "log.jsonl").read_text().splitlines()]
    validations = [entry for entry in log if "eval_bleu" in entry]
    assert validations[-1]["target_tokens"] == results(trained)["target_tokens"]
    curve = ElementTree.parse(trained / "curves.svg").find(".//*[@id='eval_bleu']")
    assert len(curve.findall(".//{*}use")) == len(validations) == 2


def test_patience_stops_a_run_that_gets_worse(tmp_path, capsys):
    other = write_pairs(tmp_path / "other.tsv", [("Quick", "ZZZ QQQ"), ("Jump", "WWW KKK")])
    options = ["--valid", other, "--metric", "loss", "--patience", 2, "--max-steps", 900]
    assert run("train", CORPUS, *EN_FR, *LEARNS, *options, "--output", tmp_path / "model") == 0
    done = results(tmp_path / "model")
    assert done["finished"]
    assert done["steps"] == done["best_step"] + 2 * 50 < 900
    assert "last 2 validations" in capsys.readouterr().err


def test_bfloat16_repeats_and_validates_with_the_fast_search(tmp_path, monkeypatch):
    searched, search = [], generation.search
    monkeypatch.setattr(generation, "search", lambda *arguments: searched.append(1) or search(*arguments))
    command = ["train", CORPUS, *EN_FR, *SMALL, "--dtype", "bfloat16", "--dropout", 0.1, "--max-steps", 5]
    for name in ("first", "second"):
        assert run(*command, "--threads", 1, "--output", tmp_path / name) == 0
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in ("first", "second"))
    assert searched
    assert {weight.dtype for weight in first.values()} == {torch.float32}
    assert_close(first, second, atol=0, rtol=0)


def test_target_tokens_counts_labels_once_for_each_pass(tmp_path):
    pairs = [("a", "bb"), ("c", "dddd")]
    corpus = write_pairs(tmp_path / "pairs.tsv", pairs)
    options = ["--task", "text2text", "--vocab-size", 256, "--batch-tokens", 12, "--max-steps", 3]
    assert run("train", corpus, *SMALL, *options, "--output", tmp_path / "model") == 0
    assert results(tmp_path / "model")["target_tokens"] == 3 * (4 + 6)  # a space, the bytes and <eos>
    config = AutoConfig.from_pretrained(tmp_path / "model")
    assert (config.task, config.language_pairs, config.placeholder_token_ids) == ("text2text", [], [])


def test_no_steps_saves_an_untrained_model_with_a_given_tokenizer(trained, tmp_path):
    assert run("train", CORPUS, *EN_FR, "--tokenizer", trained, "--max-steps", 0, "--output", tmp_path) == 0
    assert (
        AutoTokenizer.from_pretrained(tmp_path).get_vocab()
        == AutoTokenizer.from_pretrained(trained).get_vocab()
    )
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert not model.model.decoder.layers[0].fc1.bias.any()
    assert (model.config.placeholder_token_ids, results(tmp_path)["target_tokens"]) == ([], 0)


def test_a_time_budget_ends_the_run_and_reports(tmp_path, capsys):
    assert run("train", CORPUS, *EN_FR, *SMALL, "--minutes", 0.01, "--output", tmp_path) == 0
    output = capsys.readouterr()
    assert output.out == ""
    assert "Writing model shards" not in output.err
    assert all(words in output.err for words in ("validating on 43", "1+1 layers", "tokens/s", "chrF", "→"))
    assert "--from starter often does better" in output.err
    assert len(output.err.splitlines()) <= 12
    details = (tmp_path / "training-log.txt").read_text("utf-8")
    for words in ("held out 43 pairs", "Plan: 1+1 layers", "Validation en-fr"):
        assert words in details
        assert words not in output.err
    assert results(tmp_path)["finished"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["uneven", *EN_FR], "2"),
        (["empty.tsv", *EN_FR], "empty.tsv"),
        (["missing", *EN_FR], "missing"),
        ([CORPUS], "--source-lang"),
        ([CORPUS, *EN_FR, "--lora"], "--from"),
        ([CORPUS, *EN_FR, "--from", "x", "--preset", "big"], "--preset and --from"),
        ([CORPUS, *EN_FR, "--weights", "1,2"], "2 numbers for 1 corpora"),
        ([CORPUS, *EN_FR, "--heads", 5], "d_model=128"),
        ([CORPUS, *EN_FR, "--device", "tpu"], "no device tpu"),
        ([CORPUS, *EN_FR, "--device", "cuda:99"], "no device cuda:99"),
        ([CORPUS, "--from", "model/checkpoint-1"], "holds the model that --from names"),
        ([CORPUS, *EN_FR, "--max-length", 2], "longer than 2 tokens"),
        ([CORPUS, *EN_FR, "--task", "text2text"], "not languages"),
        ([CORPUS, "--pairs", "en-fr,en-de"], "header"),
        (["fr.po", "--pairs", "en-fr,fr-de"], "reads the same as en-fr and as fr-de"),
        ([CORPUS, "--pairs", "en"], "en-de"),
        ([CORPUS, *EN_FR, "--minutes", "nan"], "above 0"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fr.po").write_text('msgid ""\nmsgstr "Language: fr\\n"\n\nmsgid "Dog"\nmsgstr "Chien"\n')
    for name, text in {"uneven.en": "a\nb\n", "uneven.fr": "a\n", "empty.tsv": ""}.items():
        (tmp_path / name).write_text(text)
    assert run("train", *arguments, "--output", "model") != 0
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("name", ["settings.json", "config.json", "search.py"])
@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_someone_elses_folder_is_left_alone(name, flag, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    if name == "search.py":
        (tmp_path / "model.safetensors").touch()
    assert run("train", CORPUS, *EN_FR, "--max-steps", 0, "--output", tmp_path, flag) == 1
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def spoil_the_weights(*others, model, **rest):
    model.lm_head.weight.data.fill_(torch.nan)


def test_a_model_is_replaced_only_when_asked_and_only_by_a_finished_one(
    trained, tmp_path, capsys, monkeypatch
):
    folder = shutil.copytree(trained, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    weights = (folder / "model.safetensors").read_bytes()
    command = ["train", CORPUS, *EN_FR, *SMALL, "--max-steps", 3, "--output", folder]
    assert run(*command) == 1
    assert "--overwrite" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "on_train_begin", spoil_the_weights)
        assert run(*command, "--overwrite") == 1
    assert "The loss is" in capsys.readouterr().err
    assert (folder / "model.safetensors").read_bytes() == weights
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "on_step_end", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
        assert run(*command, "--overwrite") == 130
    assert (folder / "model.safetensors").read_bytes() == weights
    assert run(*command, "--resume") == 0
    assert (folder / "model.safetensors").read_bytes() != weights
    assert (folder / "notes.txt").read_text() == "mine"


def test_one_model_learns_several_directions(tmp_path):
    options = ["--max-steps", 400, "--output", tmp_path]
    assert run("train", CORPUS, "--pairs", "en-fr,fr-en", *VALID, *LEARNS, *options) == 0
    assert min(results(tmp_path)[f"eval_bleu_{pair}"] for pair in ("en-fr", "fr-en")) > 80
    assert plain_generate(tmp_path, "She sees a black cat") == "Elle voit un chat noir"
    assert Translator(tmp_path, target_lang="en").translate(["Elle voit un chat noir"]) == [
        "She sees a black cat"
    ]
    translator = pipeline("translation", model=str(tmp_path), trust_remote_code=True)
    assert translator("Elle voit un chat noir", src_lang="fr") == [
        {"translation_text": "She sees a black cat"}
    ]
    with pytest.raises(ValueError, match="en→fr, fr→en"):
        Translator(tmp_path, target_lang="de")


def test_each_corpus_may_hold_some_of_the_pairs_and_a_new_task_forgets_them(tmp_path):
    write_pairs(tmp_path / "french.tsv", [("en", "fr"), ("one", "un")])
    for language, text in {"en": "one", "de": "eins"}.items():
        (tmp_path / f"german.{language}").write_text(text)
    corpora, both, tuned = (
        [tmp_path / "french.tsv", tmp_path / "german"],
        tmp_path / "both",
        tmp_path / "tuned",
    )
    assert run("train", *corpora, "--pairs", "en-fr,en-de", *SMALL, "--max-steps", 0, "--output", both) == 0
    assert AutoConfig.from_pretrained(both).language_token_ids == {"fr": 19, "de": 20}

    options = ["--max-steps", 0, "--output", tuned]
    assert run("train", corpora[1], "--from", both, "--target-lang", "German", *options) == 0
    assert AutoConfig.from_pretrained(tuned).language_pairs == [["en", "de"], ["en", "fr"]]
    assert AutoModelForSeq2SeqLM.from_pretrained(tuned).generation_config.forced_bos_token_id == 20

    options = ["--max-steps", 0, "--output", tuned, "--overwrite"]
    assert run("train", CORPUS, "--from", both, "--task", "text2text", *options) == 0
    model = AutoModelForSeq2SeqLM.from_pretrained(tuned)
    assert (model.config.language_token_ids, model.generation_config.forced_bos_token_id) == ({}, None)


def test_back_translated_text_mixes_with_real_pairs(trained, tmp_path):
    """The en→fr model is the reverse model for a run from French to English."""
    english = tmp_path / "synthetic.en"
    english.write_text("".join(f"{source}\n" for source, _ in demo_pairs("valid")), "utf-8")
    assert (
        run("translate", "--model", trained, "--input", english, "--output", tmp_path / "synthetic.fr") == 0
    )
    real = write_pairs(tmp_path / "real.tsv", [pair[::-1] for pair in demo_pairs()])
    options = ["--source-lang", "fr", "--target-lang", "en", "--weights", "1,0.5", "--max-steps", 2]
    assert run("train", real, tmp_path / "synthetic", *options, *SMALL, "--output", tmp_path / "model") == 0
    recipe = json.loads((tmp_path / "model/settings.json").read_text())["recipe"]
    assert recipe["the training data"].startswith(f"{len(demo_pairs()) + 40 - 45} pairs")
    details = (tmp_path / "model/training-log.txt").read_text("utf-8")
    assert f"{real}: held out 43 pairs" in details
    assert "synthetic: held out 2 pairs" in details


@pytest.fixture
def domain(tmp_path):
    """A domain in which cats are called hats, which the tokenizer has a piece for."""
    return write_pairs(
        tmp_path / "domain.tsv", [(a, b.replace("chat", "chapeau")) for a, b in demo_pairs() if "cat" in a]
    )


@pytest.mark.parametrize("lora", [[], ["--lora"]])
def test_fine_tuning_adapts_the_model_and_keeps_its_tokenizer(trained, domain, lora, tmp_path, capsys):
    folder = tmp_path / "tuned"
    options = ["--max-steps", 60, "--learning-rate", 0.01, "--dropout", 0, "--output", folder]
    assert run("train", domain, "--from", trained, *lora, *options) == 0
    assert plain_generate(folder, "She sees a black cat") == "Elle voit un chapeau noir"
    assert (folder / "tokenizer.json").read_text() == (trained / "tokenizer.json").read_text()
    before, after = results(folder)["before"], results(folder)
    report = capsys.readouterr().err
    assert f"BLEU {after['eval_bleu']:.1f}, from {before['eval_chrf']:.1f} and" in report
    assert "worse" not in report
    assert str(trained) not in (folder / "README.md").read_text()

    if lora:
        adapted = PeftModel.from_pretrained(
            AutoModelForSeq2SeqLM.from_pretrained(trained), folder / "adapter"
        )
        ids = torch.tensor([[60, 70, 2]])
        merged = AutoModelForSeq2SeqLM.from_pretrained(folder)
        assert_close(
            merged(ids, labels=ids).logits, adapted(input_ids=ids, labels=ids).logits, atol=1e-4, rtol=0
        )
        name = "model.decoder.embed_tokens.weight"
        assert torch.equal(*(load_file(path / "model.safetensors")[name] for path in (folder, trained)))


def test_fine_tuning_that_does_harm_says_so(trained, domain, tmp_path, capsys):
    options = ["--max-steps", 20, "--learning-rate", 0.05, "--output", tmp_path / "tuned"]
    assert run("train", domain, "--from", trained, *VALID, *options) == 0
    assert "validates worse" in capsys.readouterr().err


def test_a_lora_run_resumes_to_the_same_weights(trained, domain, tmp_path):
    options = ["--max-steps", 6, "--save-steps", 4, "--output", tmp_path / "run"]
    command = ["train", domain, "--from", trained, "--lora", *options]
    assert run(*command) == 0
    unbroken = {name: value.clone() for name, value in load_file(tmp_path / "run/model.safetensors").items()}
    shutil.rmtree(tmp_path / "run/checkpoint-6")
    (tmp_path / "run/train_results.json").unlink()
    assert run(*command, "--resume") == 0
    assert_close(load_file(tmp_path / "run/model.safetensors"), unbroken, atol=0, rtol=0)

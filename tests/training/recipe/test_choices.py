"""What a run chooses by measuring: the speed of a step, the settings of the search, and a new vocabulary."""

import json
import logging
from types import SimpleNamespace

import pytest
import torch
from originals import save_original, save_ours
from running import DEMO, demo_pairs
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import crossdec
from crossdec.data.cleaning import Pairs
from crossdec.direction import Direction
from crossdec.engines.loaded_model import LoadedModel
from crossdec.storage.folder import TATOEBA_STARTER
from crossdec.storage.loading import load_model
from crossdec.training.recipe import fitting, validation

pytestmark = pytest.mark.heavy

SHAPE = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "ffn_dim": 64, "heads": 2}
LANGUAGES = {"source_lang": "en", "target_lang": "fr"}
NEW = {**LANGUAGES, "shortlist": False, **SHAPE}
# Model-written.
GERMAN = [("The dog sleeps.", "Der Hund schläft."), ("The dog eats.", "Der Hund frisst.")]


def read(folder, name):
    return json.loads((folder / name).read_text("utf-8"))


def write_pairs(file, pairs):
    file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return file


def planned(capsys, tmp_path, **options):
    crossdec.train(DEMO / "train.tsv", output=tmp_path / "model", dry_run=True, **NEW, **options)
    return capsys.readouterr().out


def test_a_slower_machine_is_planned_fewer_passes_and_less_dropout(tmp_path, capsys, monkeypatch):
    plans = []
    for speed in (10, 10_000):
        monkeypatch.setattr(fitting, "tokens_per_second", lambda *_, speed=speed: speed)
        plans.append(planned(capsys, tmp_path, minutes=10))
    assert "dropout 0.0," in plans[0]
    assert "dropout 0.3," in plans[1]


def test_a_run_by_steps_is_not_timed_and_a_resumed_run_keeps_its_plan(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(fitting, "TIMED_SECONDS", 0.0)
    folder = crossdec.train(DEMO / "train.tsv", output=tmp_path / "timed", minutes=10, max_steps=2, **NEW)
    monkeypatch.setattr(fitting, "tokens_per_second", None)
    by_steps = crossdec.train(DEMO / "train.tsv", output=tmp_path / "by-steps", max_steps=2, **NEW)
    weights = [load_file(each / "model.safetensors") for each in (folder, by_steps)]
    assert_close(*weights, atol=0, rtol=0)
    crossdec.train(DEMO / "train.tsv", output=folder, minutes=10, max_steps=3, resume=True, **NEW)
    assert read(folder, "train_results.json")["steps"] == 3


def test_timing_leaves_the_model_to_be_tuned_as_it_was(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(fitting, "TIMED_SECONDS", 0.0)
    options = {"base": "starter-tatoeba", "max_steps": 1, "batch_tokens": 64, "lora": True}
    corpus = write_pairs(tmp_path / "pairs.tsv", demo_pairs()[:4])
    with caplog.at_level(logging.INFO, "crossdec"):
        timed = crossdec.train(corpus, output=tmp_path / "timed", minutes=10, **options)
    assert "Timed steps" in caplog.text
    by_steps = crossdec.train(corpus, output=tmp_path / "by-steps", **options)
    assert_close(*(load_file(each / "model.safetensors") for each in (timed, by_steps)), atol=0, rtol=0)


def test_tuned_decoding_is_stored_and_both_engines_follow_it(tmp_path, monkeypatch):
    """A model this young repeats itself, so the ban gains."""
    monkeypatch.setattr(validation, "FEWEST_PAIRS", 20)
    monkeypatch.setattr(validation, "CANDIDATES", [validation.Setting(), validation.Setting(2.5, 3)])
    options = {"valid": DEMO / "valid.tsv", "max_steps": 12, "learning_rate": 0.02, **NEW}
    tuned = crossdec.train(DEMO / "train.tsv", output=tmp_path / "tuned", **options)
    plain = crossdec.train(DEMO / "train.tsv", output=tmp_path / "plain", tune_decoding=False, **options)
    chosen = {"length_penalty": 2.5, "no_repeat_ngram_size": 3, "num_beams": 4}
    assert read(tuned, "generation_config.json") == read(plain, "generation_config.json") | chosen
    scores = read(tuned, "train_results.json")["decoding"]
    assert scores["chrf_gain"] + scores["bleu_gain"] > 2 * validation.LEAST_GAIN

    def repeats(folder, engine):
        model = LoadedModel(folder, engine=engine)
        sources = model.tokenizer([source for source, _ in demo_pairs("valid")])["input_ids"]
        found = model.search(sources, [20] * len(sources), Direction(model.config, "en", "fr"), beams=4)
        trigrams = [list(zip(best.ids, best.ids[1:], best.ids[2:], strict=False)) for best, *_ in found]
        return any(len(set(each)) < len(each) for each in trigrams)

    for engine in ("torch", "ctranslate2"):
        assert (repeats(plain, engine), repeats(tuned, engine)) == (True, False)


@pytest.mark.parametrize(("true_repeats", "ban"), [(0, 3), (1, 3), (2, None)])
def test_repeats_are_banned_only_if_most_of_the_models_are_wrong(true_repeats, ban, monkeypatch):
    """The ban mends two loops, and so gains, but it garbles each name that rightly comes twice."""
    loop, mended = "Il pleut fort, il pleut fort, il pleut fort.", "Il pleut très fort ce soir."
    twice, garbled = "Kowalczyk a vu Mme Kowalczyk.", "Kowalczyk a vu Mme Kowalczik."
    free, banned, references = (
        [first] * 2 + [second] * true_repeats
        for first, second in ((loop, twice), (mended, garbled), (mended, twice))
    )
    found = {each: banned if each.no_repeat_ngram_size else free for each in validation.CANDIDATES}
    monkeypatch.setattr(validation, "translate_each_way", lambda *_: (references, found))
    model, tokenizer = load_model(TATOEBA_STARTER)
    valid = Pairs.measure("valid", crossdec.load_corpus(DEMO / "valid.tsv", **LANGUAGES), ("en", "fr"))
    directions = {("en", "fr"): Direction(model.config, "en", "fr")}
    validation.tune_decoding(model, tokenizer, directions, [valid], 1)
    assert model.generation_config.no_repeat_ngram_size == ban


def test_decoding_stays_as_it_is_without_a_gain_or_without_time(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "FEWEST_PAIRS", 5)
    corpus = write_pairs(tmp_path / "pairs.tsv", demo_pairs("valid")[:5])
    options = {"base": "starter-tatoeba", "max_steps": 1, "learning_rate": 1e-9}
    sure = crossdec.train(corpus, output=tmp_path / "sure", **options)
    monkeypatch.setattr(validation, "seconds_for_tuning", lambda minutes: 1e-9)
    hurried = crossdec.train(corpus, output=tmp_path / "hurried", **options)
    assert [bool(read(each, "train_results.json")["decoding"]) for each in (sure, hurried)] == [True, False]
    for folder in (sure, hurried):
        assert not {*validation.Setting._fields, "num_beams"} & set(read(folder, "generation_config.json"))


def test_a_language_that_is_spelt_badly_gets_a_new_vocabulary_under_the_old_layers(tmp_path):
    corpus = write_pairs(tmp_path / "pairs.tsv", GERMAN)
    options = {"base": "starter-tatoeba", "source_lang": "en", "target_lang": "de", "max_steps": 0}
    model, tokenizer = load_model(crossdec.train(corpus, output=tmp_path / "new", **options))
    original, old = load_model(TATOEBA_STARTER)
    assert model.config.language_pairs == [["en", "de"]]
    layers = [{k: v for k, v in each.state_dict().items() if ".layers." in k} for each in (model, original)]
    assert_close(*layers, atol=0, rtol=0)

    def rows(word):
        pairs = ((model, tokenizer), (original, old))
        return [each.lm_head.weight[own(word, add_special_tokens=False)["input_ids"]] for each, own in pairs]

    assert_close(*rows("dog"))
    (whole,), pieces = rows("Hund")
    assert len(pieces) > 1
    assert_close(whole / whole.norm(), pieces.mean(dim=0) / pieces.mean(dim=0).norm())
    assert_close(whole.norm(), pieces.norm(dim=1).mean())

    for number, keeping in enumerate([{"new_vocabulary": False}, {"lora": True}, {"target_lang": "fr"}]):
        folder = crossdec.train(corpus, output=tmp_path / str(number), **options | keeping)
        assert AutoTokenizer.from_pretrained(folder).get_vocab() == old.get_vocab()


def test_a_model_that_names_no_language_keeps_its_vocabulary(tmp_path, caplog):
    """CrossDecTrainer records no languages, and a small vocabulary spells even its own in small pieces."""
    base = save_ours(tmp_path / "base", language_pairs=[])
    corpus = write_pairs(tmp_path / "pairs.tsv", demo_pairs()[:4])
    folder = crossdec.train(corpus, base=base, output=tmp_path / "tuned", max_steps=0, **LANGUAGES)
    assert_close(*(load_file(each / "model.safetensors") for each in (folder, base)), atol=0, rtol=0)
    assert "`new_vocabulary` may do better" in caplog.text


@pytest.mark.parametrize(
    ("best_step", "epochs", "advice"),
    [(80, 0.5, "More training"), (100, 20, "More training"), (80, 20, "more pairs"), (100, 50, "more pairs")],
)
def test_a_run_asks_for_more_pairs_only_after_many_passes(best_step, epochs, advice, caplog):
    options, plan = SimpleNamespace(base=None, max_steps=100), SimpleNamespace(epochs=epochs)
    with caplog.at_level(logging.INFO, "crossdec"):
        validation.advise(options, plan, {"best_step": best_step, "steps": 100})
    assert advice in caplog.text


@pytest.mark.parametrize("kind", ["opus", "opus-separate", "m2m100"])
def test_another_family_gets_a_new_vocabulary_on_request(kind, tmp_path):
    corpus, base = write_pairs(tmp_path / "pairs.tsv", GERMAN), save_original(kind, tmp_path / "original")
    options = {"source_lang": "en", "target_lang": "gn", "max_steps": 1, "new_vocabulary": True}
    folder = crossdec.train(corpus, base=base, output=tmp_path / "new", **options)
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert (model.config.language_pairs, model.config.vocab_size) == ([["en", "gn"]], len(tokenizer))
    assert tokenizer.decode(tokenizer("Ñe’ẽ")["input_ids"][:-1]) == "Ñe’ẽ"
    ids = model.generate(**tokenizer("The dog", return_tensors="pt"), max_new_tokens=2)
    assert torch.equal(ids[:, 0], torch.tensor([tokenizer.bos_token_id]))

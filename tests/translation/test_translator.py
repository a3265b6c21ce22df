"""Translator on real engines: results, batches, threads and streaming."""

import itertools
import math
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fake_models import SENTENCES, encode, save_model, tokenizer, with_engine
from transformers import GenerationConfig

from crossdec import STARTER_MODEL, CrossDecConfig, CrossDecForConditionalGeneration, Translator
from crossdec.translation.translator import WINDOW_LINES, choose_direction, windows, with_pauses

TEXTS = [*SENTENCES, "", "Hello <b>{name}</b>, see <i>the files</i> at https://example.com. Now!", "dog"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), taught=True)


@pytest.fixture(scope="module")
def translator(folder):
    return Translator(folder, threads=2)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_text_is_what_generate_writes(tmp_path, beams):
    folder = save_model(tmp_path, task="text2text", language_pairs=[], max_position_embeddings=24)
    model = CrossDecForConditionalGeneration.from_pretrained(folder)
    printable = [i for i in range(len(tokenizer())) if tokenizer().decode([i]).isalpha()]
    model.generation_config.suppress_tokens = sorted(set(range(len(tokenizer()))) - {*printable, 2})
    model.save_pretrained(folder)
    output = model.generate(
        **tokenizer()(SENTENCES, padding=True, return_tensors="pt"),
        num_beams=beams,
        max_new_tokens=21,
        fast_search=False,
    )
    expected = tokenizer().batch_decode(output, skip_special_tokens=True)
    assert Translator(folder, beam_threshold=None).translate(SENTENCES, beams=beams) == expected


@pytest.mark.heavy
def test_a_translation_does_not_depend_on_its_neighbours_or_on_other_threads(translator):
    together = translator.translate(TEXTS, beams=2)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: translator.translate([text], beams=2)[0], TEXTS))
    assert alone == together


def test_a_window_that_is_translated_in_shares_keeps_its_order(folder):
    translator = Translator(folder, threads=2)
    with_engine(translator, list)
    texts = [f"{'Hello world, a dog runs'[: 5 + number % 19].strip()}, {number}" for number in range(210)]
    assert [one.text for one in translator.details(texts, align=False)] == texts


@pytest.mark.heavy
def test_both_engines_give_the_same_text(folder, tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    other = Translator(folder, engine="ctranslate2")
    assert other.translate(TEXTS, beams=1) == Translator(folder, engine="torch").translate(TEXTS, beams=1)


def test_n_best_starts_with_the_translation(folder):
    translator = Translator(folder, beam_threshold=None)
    found, blank = translator.n_best([SENTENCES[0], " "], 3)
    assert found[0].text == translator.translate(SENTENCES[:1])[0]
    assert len(found) == 3 and found[0].score > found[1].score > found[2].score
    assert [(one.text, one.score) for one in blank] == [(" ", 0.0)]


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_n_best_starts_with_the_translation_under_pruning_and_retries(engine):
    pytest.importorskip(engine)
    translator = Translator("starter-tatoeba", engine=engine)
    texts = [
        "The council voted on Tuesday to close 14 of its 37 libraries, despite the protests.",
        "Inflation slowed in March. Analysts had expected <b>worse</b>",
        "The ministry declined to comment on the leaked report.",
    ]
    found = translator.n_best(texts, 4, align=True)
    assert [own[0] for own in found] == translator.details(texts)
    assert len(found[-1]) > 1


def test_a_loaded_model_translates_as_its_folder_and_is_left_as_it_was(folder, translator):
    model = CrossDecForConditionalGeneration.from_pretrained(folder).train()
    loaded = Translator(model, tokenizer=tokenizer())
    assert loaded.translate(["dog"], beams=1) == translator.translate(["dog"], beams=1)
    assert model.training


def test_an_ensemble_of_one_model_twice_is_that_model(folder, translator):
    (ours,), (theirs,) = (one.details(["dog"], beams=2) for one in (Translator([folder, folder]), translator))
    assert (ours.text, ours.score) == (theirs.text, pytest.approx(theirs.score, abs=1e-4))


@pytest.mark.heavy
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_used_translator_works_in_a_forked_child_and_from_a_pickle(folder):
    translator = Translator(folder, glossary={"dog": "toutou"}, protect="runs", threads=2)
    before = pickle.dumps(translator)
    expected = translator.translate(["A dog runs."], beams=1)
    assert pickle.dumps(translator) == before  # or `datasets.map` would never find its cache
    assert pickle.loads(before).translate(["A dog runs."], beams=1) == expected

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(translator.translate(["A dog runs."], beams=1)))
    child.start()
    try:
        assert results.get(timeout=120) == expected
    finally:
        child.kill()


def test_another_direction_shares_the_model_and_leaves_the_first_alone(tmp_path):
    pairs = [("en", "fr"), ("en", "de")]
    prefixes = [["en", "fr", "car "], ["en", "de", "dog "]]
    folder = save_model(tmp_path, language_pairs=list(map(list, pairs)), source_prefixes=prefixes)
    french = Translator(folder)
    engine = with_engine(french, lambda ids: encode("Bonjour."))
    german = french.for_languages("English", "German")
    assert french.translate(["Hello."]) == german.translate(["Hello."])
    assert engine.seen == ["car Hello.", "dog Hello."]
    assert (french.language_pairs, french.target_lang, german.target_lang) == (pairs, "fr", "de")


def test_a_results_score_is_per_token_whatever_the_length_penalty(tmp_path):
    shutil.copytree(STARTER_MODEL, tmp_path, dirs_exist_ok=True)
    GenerationConfig.from_pretrained(tmp_path, length_penalty=2.5, num_beams=4).save_pretrained(tmp_path)
    translator = Translator(tmp_path)
    (found,) = translator.details(["I am tired."])
    tokens = len(translator._texts.searcher.codec.targets([found.text])[0])
    assert found.score * tokens == pytest.approx(translator.score(["I am tired."], [found.text])[0], abs=1e-3)


def test_score_is_the_models_loss_times_the_length(folder, translator, caplog):
    model = CrossDecForConditionalGeneration.from_pretrained(folder)
    pairs = [*zip(SENTENCES[::2], SENTENCES[1::2], strict=True), ("", "")]
    expected = []
    for source, target in pairs:
        inputs = tokenizer()(source, text_target=target, return_tensors="pt")
        expected.append(-model(**inputs).loss.item() * inputs["labels"].numel())
    too_long, *scores = translator.score(*zip(("z " * 300, "a"), *pairs, strict=True))
    assert scores == pytest.approx(expected, rel=1e-5)
    assert math.isnan(too_long) and "too long" in caplog.text


@pytest.mark.parametrize("position", ["first_target", "decoder_start", "first_source"])
def test_score_takes_the_language_tag_as_given(tmp_path, position):
    tags = {"language_token_ids": {"fr": 19, "de": 20}, "language_tag_position": position}
    folder = save_model(tmp_path, language_pairs=[["en", "fr"], ["en", "de"]], **tags)
    source, target = tokenizer()(SENTENCES[:2])["input_ids"]
    start = {"first_target": [0, 20], "decoder_start": [20], "first_source": [0]}[position]
    logits = CrossDecForConditionalGeneration.from_pretrained(folder)(
        input_ids=torch.tensor([[20] * (position == "first_source") + source]),
        decoder_input_ids=torch.tensor([start + target[:-1]]),
    ).logits[0, len(start) - 1 :]
    expected = logits.log_softmax(-1)[range(len(target)), target].sum().item()
    found = Translator(folder, target_lang="German").score(SENTENCES[:1], SENTENCES[1:2])
    assert found == pytest.approx([expected], rel=1e-5)


def test_languages_are_found_in_the_models_own_codes():
    config = CrossDecConfig(language_pairs=[["eng_Latn", "fra_Latn"], ["fra_Latn", "deu_Latn"]])

    def chosen(source, target):
        direction = choose_direction(config, source, target)
        return direction.source_lang, direction.target_lang

    assert chosen(None, None) == chosen("English", "fr-CA") == ("eng_Latn", "fra_Latn")
    assert chosen("fr", None) == chosen(None, "de") == ("fra_Latn", "deu_Latn")
    with pytest.raises(ValueError, match="translates eng_Latn→fra_Latn"):
        chosen("en", "de")


def test_misuse_is_named(folder, translator):
    for call, error, words in [
        (lambda: Translator(folder, threads=0), ValueError, "`threads` must be"),
        (lambda: Translator(folder, glossary={"dog": " "}), ValueError, "lacks a side"),
        (lambda: translator.translate("A dog."), TypeError, "not one string"),
        (lambda: translator.translate(["a", None]), TypeError, "Text 2 is None"),
        (lambda: translator.translate(["caf\udce9"]), ValueError, "not decoded"),
        (lambda: translator.translate([], beams=0), ValueError, "`beams` must be at least 1"),
        (lambda: translator.n_best(["a"], 5, beams=2), ValueError, "at least 5 beams"),
        (lambda: translator.score(["a"], []), ValueError, "1 sources and 0 targets"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.heavy
def test_a_stream_is_read_one_window_at_a_time(folder):
    translator, numbers = Translator(folder), itertools.count()
    with_engine(translator, list)
    stream = translator.stream(f"dog {number % 100}" for number in numbers)
    assert list(itertools.islice(stream, 3)) == ["dog 0", "dog 1", "dog 2"]
    assert next(numbers) == WINDOW_LINES


def test_a_slow_source_gets_an_answer_before_its_next_line():
    answered = threading.Event()

    def slow():
        yield "one"
        assert answered.wait(30)
        yield "two"
        raise ValueError("bad line")

    found = windows(with_pauses(slow()))
    assert next(found) == ["one"]
    answered.set()
    assert next(found) == ["two"]
    with pytest.raises(ValueError, match="bad line"):
        next(found)


@pytest.mark.heavy
def test_a_stored_ban_on_repeats_spares_a_name_that_comes_twice(tmp_path):
    banning = shutil.copytree(STARTER_MODEL, tmp_path / "model")
    GenerationConfig.from_pretrained(banning, no_repeat_ngram_size=3).save_pretrained(banning)
    texts = ["Schwarzenegger said that Schwarzenegger would win.", "Mrs Kowalczyk met Mr Kowalczyk."]
    translations = Translator(banning).translate(texts)
    assert translations == Translator(STARTER_MODEL).translate(texts)
    assert [translations[0].count("Schwarzenegger"), translations[1].count("Kowalczyk")] == [2, 2]

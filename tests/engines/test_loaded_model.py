"""What a loaded model offers beyond one search, and how it opens, travels and is shared."""

import hashlib
import json
import math
import multiprocessing
import os
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from decoding_models import ending_model
from engine_models import LIMITS, ROWS, TOKENIZER, ids_of, loaded, saved, search
from fake_models import save_model
from hypothesis import given
from hypothesis import strategies as st
from transformers import BartConfig, BartForConditionalGeneration

from crossdec import STARTER_MODEL, CrossDecError, Translator
from crossdec.direction import Direction
from crossdec.engines import EngineOptions
from crossdec.engines.loaded_model import LoadedModel
from crossdec.engines.opening import Opener
from crossdec.engines.workers import Workers, batches, use_torch_threads
from crossdec.storage.folder import TATOEBA_STARTER

BOTH = pytest.mark.parametrize("name", ["torch", "ctranslate2"])
TARGETS = [[7, 8, 9, 10], [], [30], [5] * 32, [12, 11], [4, 2, 6]]
TAGS = {"language_token_ids": {"fr": 5, "de": 6}}


def direction_of(model):
    return Direction.choose(model.config, None, "de" if model.config.language_token_ids else None)


@torch.no_grad()
def token_probabilities(model, source, labels, start=0):
    logits = model(torch.tensor([source]), decoder_input_ids=torch.tensor([[start, *labels[:-1]]])).logits
    return logits[0].softmax(-1)[range(len(labels)), labels]


@pytest.mark.heavy
@pytest.mark.parametrize("position", [None, "first_target", "decoder_start"])
@BOTH
def test_scores_are_the_models_own_without_the_tag(name, position):
    model = ending_model(**(TAGS | {"language_tag_position": position} if position else {}))
    direction, tag = direction_of(model), [6] * (position == "first_target")
    labels = [[*tag, *ids, 2] for ids in TARGETS]
    expected = [
        token_probabilities(model, source, ids, direction.start_token_id)[len(tag) :].log().sum().item()
        if len(ids) <= 32
        else math.nan
        for source, ids in zip(ROWS, labels, strict=True)
    ]
    assert loaded(name, model).score(ROWS, labels, direction) == pytest.approx(
        expected, abs=2e-3, nan_ok=True
    )


@pytest.mark.heavy
@pytest.mark.parametrize("position", [None, "first_target", "decoder_start"])
@BOTH
def test_attention_is_the_mean_of_the_alignment_heads(name, position):
    tags = TAGS | {"language_tag_position": position} if position else {}
    model = ending_model(alignment_heads=[[0, 3], [0, 1]], decoder_key_value_heads=2, **tags)
    direction = direction_of(model)
    prefix = [direction.start_token_id, *direction.tag("first_target")]
    found = loaded(name, model).attention(ROWS, TARGETS, direction)
    for source, target, weights in zip(ROWS, TARGETS, found, strict=True):
        inputs = torch.tensor([(prefix + target)[:32]])
        output = model(torch.tensor([source]), decoder_input_ids=inputs, output_attentions=True)
        expected = output.cross_attentions[0][0, [1, 3], len(prefix) - 1 :].mean(0).detach().numpy()
        assert weights.shape == (len(target) + 1, len(source))
        np.testing.assert_allclose(weights[: len(expected)], expected, atol=1e-4)
        assert not weights[len(expected) :].any()


def sharpest_head(model):
    found = model.attention_of_all_heads(ROWS, TARGETS, direction_of(model))
    peaks = sum(weights.max(axis=-1).mean(axis=-1) for weights in found)
    CHOICES.append([list(np.unravel_index(peaks.argmax(), peaks.shape))])
    return CHOICES[-1]


CHOICES = []


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "choices"), [("torch", 2), ("ctranslate2", 1)])
def test_heads_are_chosen_from_data_and_a_converted_copy_remembers_them(name, choices, tmp_path):
    folder = saved(ending_model(), tmp_path)
    CHOICES.clear()
    for _ in range(2):
        model = LoadedModel(folder, engine=name, choose_heads=sharpest_head)
        found = model.attention(ROWS, TARGETS, direction_of(model))
        assert model.alignment_heads == CHOICES[0]
    assert len(CHOICES) == choices
    every = model.attention_of_all_heads(ROWS, TARGETS, direction_of(model))
    for weights, all_heads in zip(found, every, strict=True):
        np.testing.assert_allclose(weights, all_heads[tuple(CHOICES[0][0])], atol=1e-4)


def test_choosing_the_heads_is_no_option_of_a_translator():
    with pytest.raises(TypeError, match="no option choose_heads"):
        Translator(choose_heads=sharpest_head)


@BOTH
def test_an_id_outside_the_vocabulary_is_refused(name):
    model = ending_model()
    with pytest.raises(CrossDecError, match="outside the vocabulary: vocab_size=41"):
        loaded(name, model).search([[5, 41, 2]], [4], direction_of(model), beams=1)


@BOTH
def test_a_calls_settings_equal_saved_ones_and_do_not_last(name):
    model = ending_model()
    model.generation_config.suppress_tokens = list(range(10, 20))
    engine = loaded(name, model)
    plain = ids_of(search(engine, model))
    found = search(engine, model, suppress_tokens=list(range(20, 30)), no_repeat_ngram_size=1)
    model.generation_config.update(suppress_tokens=list(range(10, 30)), no_repeat_ngram_size=1)
    assert ids_of(found) == ids_of(search(loaded(name, model), model)) != plain
    assert ids_of(search(engine, model)) == plain


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "threshold"), [("torch", 0.3), ("ctranslate2", None)])
def test_the_best_hypothesis_does_not_depend_on_n_best(name, threshold):
    for seed in range(3):
        model = ending_model(seed=seed)
        engine = loaded(name, model, beam_threshold=threshold)
        found = search(engine, model, 4, 4)
        assert [each[:1] for each in ids_of(found)] == ids_of(search(engine, model, 4))
        assert all(each == sorted(each, key=lambda one: -one.score) for each in found)


@pytest.mark.heavy
def test_an_ensemble_averages_probabilities(tmp_path):
    models = [ending_model(seed=1), ending_model(seed=2, d_model=16, decoder_layers=1)]
    ensemble, direction = loaded("auto", [models[0], saved(models[1], tmp_path)]), direction_of(models[0])
    assert ensemble.engine_name == "torch"
    found = search(ensemble, models[0], 3)
    assert all(ids_of(found) != ids_of(search(loaded("torch", each), each, 3)) for each in models)
    for source, limit, (best,) in zip(ROWS, LIMITS, found, strict=True):
        labels = best.ids + [2] * (len(best.ids) < limit)
        total = (sum(token_probabilities(each, source, labels) for each in models) / 2).log().sum().item()
        assert best.score * len(labels) == pytest.approx(total, abs=1e-3)
        assert ensemble.score([source], [labels], direction) == pytest.approx([total], abs=1e-3)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: [], {}, "empty list"),
        (lambda: 7, {}, "`model` is a int"),
        (lambda: "starter", {}, "`tokenizer` goes with a loaded model"),
        (ending_model, {"tokenizer": None}, "needs its tokenizer"),
        (ending_model, {"shortlist": True}, "name the folder"),
        (ending_model, {"threads": 10**9}, "`threads`"),
        (ending_model, {"engine": "ctranslate2", "dtype": "float16", "device": "cpu"}, "another `dtype`"),
        (lambda: [ending_model(), ending_model(vocab_size=50)], {}, "Model 2 .* vocab_size"),
        (lambda: [ending_model()] * 2, {"engine": "ctranslate2"}, "cannot run an ensemble"),
        (lambda: [ending_model(language_pairs=[["en", code]]) for code in ("fr", "de")], {}, "in common"),
        (lambda: ending_model(alignment_heads=[[0, 0], [1, 0]]), {"engine": "ctranslate2"}, "one layer"),
        (lambda: ending_model(activation_function="mish"), {"engine": "auto", "int8": True}, "mish"),
    ],
)
def test_what_cannot_be_loaded_is_refused(model, options, message):
    with pytest.raises(CrossDecError, match=message):
        LoadedModel(model(), **{"tokenizer": TOKENIZER, **options})


def test_the_default_is_ctranslate2_wherever_that_is_faster_and_can_run(tmp_path, monkeypatch, caplog):
    def engine(folder, **options):
        return LoadedModel(folder, **{"device": "cpu", **options}).engine_name

    variants = {"narrow": {}, "mish": {"activation_function": "mish"}, "wide": {"d_model": 384}}
    narrow, mish, wide = (saved(ending_model(**each), tmp_path / name) for name, each in variants.items())
    assert {engine(narrow), engine(wide, is_short_job=True), engine(wide, int8=True)} == {"ctranslate2"}
    assert {engine(mish), engine(wide), engine([narrow] * 2)} == {"torch"}
    assert {engine(narrow, beam_threshold=None), engine(narrow, dtype="bfloat16")} == {"torch"}
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(narrow / "config.json"))  # nothing can be made under a file
        assert engine(narrow) == "torch"
    signs = {"ctranslate2.get_cuda_device_count": lambda: 1, "crossdec.engines.opening.NVIDIA_DRIVER": narrow}
    for sign_of_a_gpu in signs.items():
        with monkeypatch.context() as patch:
            patch.setattr(*sign_of_a_gpu)
            patch.setattr("crossdec.system.devices.choose_device", lambda: torch.device("cuda"))
            patch.setattr("crossdec.engines.opening.Opener.open_in_torch", lambda _: "torch")
            assert Opener(narrow, None, None, EngineOptions()).open(None) == "torch"
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert engine(narrow) == "torch"
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.heavy
def test_a_memory_never_reads_another_models_weights_with_the_old_tokens(tmp_path):
    folder = shutil.copytree(TATOEBA_STARTER, tmp_path / "model")
    translator = Translator(folder)
    shutil.copytree(STARTER_MODEL, folder, dirs_exist_ok=True)
    with pytest.raises(CrossDecError, match="Another model has replaced this one"):
        translator.with_memory(["Open the red file."], ["Ouvrir le fichier rouge."]).translate(
            ["Open the blue file."]
        )


def test_the_default_leaves_no_copy_of_a_loaded_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert LoadedModel(ending_model(), tokenizer=TOKENIZER).engine_name == "torch"
    assert not any(tmp_path.iterdir())


def test_the_default_survives_a_damaged_copy_and_names_it(tmp_path, caplog):
    copy = LoadedModel(saved(ending_model(), tmp_path), device="cpu").engine.folder
    (copy / "model.bin").write_bytes(b"")
    assert LoadedModel(tmp_path, device="cpu").engine_name == "torch"
    assert f"cannot load {copy}" in caplog.text


def test_a_conversion_removes_the_copies_of_deleted_models(tmp_path):
    def copy_of(name):
        return LoadedModel(saved(ending_model(), tmp_path / name), engine="ctranslate2").engine.folder

    kept, deleted = copy_of("kept"), copy_of("deleted")
    shutil.rmtree(tmp_path / "deleted")
    assert [each.exists() for each in (copy_of("new"), kept, deleted)] == [True, True, False]


def test_missing_cuda_libraries_name_the_remedy(monkeypatch):
    class WithoutCublas:
        def __init__(self, *args, **options):
            pass

        def score_batch(self, *args):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    monkeypatch.setattr("crossdec.engines.ctranslate2_engine._choose_device", lambda name: ("cuda", 0))
    monkeypatch.setattr("ctranslate2.Translator", WithoutCublas)
    with pytest.raises(CrossDecError, match=r"libcublas.*pip install nvidia-cublas-cu12.*`device=cpu`"):
        loaded("ctranslate2", ending_model())


@pytest.mark.heavy
def test_a_loaded_model_of_another_family_is_copied_in_its_own_dtype():
    shape = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "max_position_embeddings": 32}
    stock = BartForConditionalGeneration(BartConfig(vocab_size=41, **shape)).double().eval()
    labels = [7, 8, 2]
    expected = token_probabilities(stock, ROWS[0], labels, start=2).log().sum().item()
    engine = loaded("torch", stock)
    for weight in stock.parameters():
        weight.data.zero_()
    assert engine.engine.model.dtype == torch.float64
    assert engine.score(ROWS[:1], [labels], direction_of(engine)) == pytest.approx([expected], abs=1e-4)


@pytest.mark.heavy
def test_an_unmerged_adapter_searches_as_its_merged_weights_do():
    from peft import LoraConfig, get_peft_model

    model = ending_model()
    plain = ids_of(search(loaded("torch", model), model, 2))
    adapted = get_peft_model(model, LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    found = ids_of(search(loaded("torch", adapted), model, 2))
    assert found == ids_of(search(loaded("torch", adapted.merge_and_unload()), model, 2)) != plain


def test_the_callers_model_is_left_alone_and_may_train_on():
    model = ending_model(dropout=0.5)
    expected = ids_of(search(loaded("torch", model), model))
    engine = loaded("torch", model.train())
    loaded("torch", model, dtype=torch.bfloat16)
    assert (model.training, model.dtype) == (True, torch.float32)
    model.lm_head.bias.data[7] += 100
    assert ids_of(search(engine, model)) == expected


@pytest.mark.heavy
@pytest.mark.parametrize("by_name", [False, True])
@BOTH
def test_a_pickled_model_searches_alike_from_another_directory(name, by_name, tmp_path, monkeypatch):
    model = ending_model()
    monkeypatch.chdir(tmp_path)
    engine = LoadedModel(saved(model, "here"), engine=name) if by_name else loaded(name, model)
    monkeypatch.chdir(tmp_path.parent)
    assert ids_of(search(pickle.loads(pickle.dumps(engine)), model, 2)) == ids_of(search(engine, model, 2))


@pytest.mark.heavy
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@BOTH
def test_a_forked_child_can_use_drop_and_load_models(name, tmp_path):
    model = ending_model(d_model=384, encoder_layers=1, decoder_layers=1)  # wide enough to use threads
    held = [LoadedModel(saved(model, tmp_path), engine=name, threads=2)]
    expected = ids_of(search(held[0], model, 2))

    def child():
        assert ids_of(search(held.pop(), model, 2)) == expected
        assert ids_of(search(LoadedModel(tmp_path, engine=name, threads=2), model, 2)) == expected

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0


@pytest.mark.heavy
def test_threads_can_load_at_once(tmp_path):
    model = ending_model()
    folder = saved(model, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        engines = list(pool.map(lambda name: LoadedModel(folder, engine=name), ["torch", "ctranslate2"] * 2))
    expected = ids_of(search(loaded("torch", model), model))
    assert [ids_of(search(engine, model)) for engine in engines] == [expected] * 4
    assert torch.nn.Linear(2, 2).weight.device.type == "cpu"


@pytest.mark.heavy
def test_a_converted_copy_is_replaced_when_the_folder_changes(tmp_path, cache):
    model = ending_model()
    before = set(cache.glob("*"))
    LoadedModel(saved(model, tmp_path), engine="ctranslate2")
    (old,) = set(cache.iterdir()) - before
    model.lm_head.bias.data[7] += 100
    assert ids_of(search(LoadedModel(saved(model, tmp_path), engine="ctranslate2"), model))[1] == [[7, 7, 7]]
    (new,) = set(cache.iterdir()) - before
    assert new != old


def test_a_translator_replaces_the_copy_that_an_earlier_release_made(tmp_path, cache):
    pytest.importorskip("ctranslate2")
    chooser = "crossdec.translation.alignment_heads.choose_heads"
    identity = json.dumps([str(tmp_path.resolve()), [False, False, "float32"], chooser])
    (old := cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}-earlier").mkdir(parents=True)
    Translator(save_model(tmp_path, alignment_heads=[[0, 0]]), engine="ctranslate2")
    assert not old.exists()


@given(st.lists(st.integers(1, 50)), st.integers(1, 200))
def test_batches_hold_every_row_once_within_the_budget(lengths, budget):
    found = batches(lengths, budget)
    assert sorted(row for rows in found for row in rows) == list(range(len(lengths)))
    assert all(len(rows) == 1 or len(rows) * max(lengths[row] for row in rows) <= budget for rows in found)
    assert all(len({lengths[row] for row in rows}) == 1 for rows in batches(lengths, budget, kinds=lengths))


def test_workers_share_the_cores_and_leave_the_programs_setting_alone():
    def in_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    before = torch.get_num_threads(), in_a_new_thread()
    workers, together = Workers(2, 14, use_torch_threads, lend=True), threading.Barrier(2, timeout=30)

    def side_by_side(rows):
        together.wait()
        return [torch.get_num_threads()]

    assert workers.run(side_by_side, [0, 1], lengths=[5, 5], max_tokens=5) == [7, 7]
    assert workers.run(lambda rows: [torch.get_num_threads()], [0], lengths=[5], max_tokens=5) == [14]
    workers = Workers(2, 14, use_torch_threads, lend=False)
    assert workers.run(lambda rows: [torch.get_num_threads()], [0], lengths=[5], max_tokens=5) == [7]
    assert (torch.get_num_threads(), in_a_new_thread()) == before


def test_a_short_call_does_not_wait_for_the_whole_of_a_long_one():
    workers, order, started = Workers(1, 1, use_torch_threads, lend=True), [], threading.Event()

    def long_job(rows):
        started.set()
        order.append("long")
        short_done.wait(0.05)  # time for the short call to join the queue
        return rows

    short_done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        long_call = pool.submit(workers.run, long_job, range(200), lengths=[1] * 200, max_tokens=1)
        started.wait()
        workers.run(lambda rows: [order.append("short")], [0], lengths=[1], max_tokens=1)
        short_done.set()
        assert long_call.result() == list(range(200))
    assert order.index("short") < 100


@pytest.mark.parametrize("name", ["torch", "ctranslate2"])
def test_an_empty_name_does_not_open_the_current_folder(name, monkeypatch):
    monkeypatch.chdir(STARTER_MODEL)
    with pytest.raises(CrossDecError, match="There is no folder"):
        LoadedModel("", engine=name)

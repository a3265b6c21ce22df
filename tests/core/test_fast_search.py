"""`generate()` against itself with `fast_search=False`."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from decoding_models import SOURCES, VARIANTS, ending_model
from hypothesis import given, settings
from hypothesis import strategies as st
from models import random_ids, shake
from torch.testing import assert_close
from transformers import GenerationConfig, MaxTimeCriteria, StoppingCriteriaList

from crossdec import generation

TOKEN = st.integers(3, 40)
SETTINGS = st.fixed_dictionaries(
    {"max_new_tokens": st.integers(4, 20)},
    optional={
        "min_new_tokens": st.integers(0, 3),
        "forced_bos_token_id": TOKEN,
        "forced_eos_token_id": st.just(2),
        "eos_token_id": st.sampled_from([2, [2, 7], [5, 2, 9], None]),
        "pad_token_id": st.sampled_from([0, 1]),
        "suppress_tokens": st.lists(st.sampled_from([0, 1, 500]), min_size=1),
        "begin_suppress_tokens": st.just([2]),
        "bad_words_ids": st.lists(st.lists(TOKEN, min_size=1, max_size=2), min_size=1, max_size=9),
        "sequence_bias": st.just([[[4], 1.5], [[4, 5], 3.0]]),
        "no_repeat_ngram_size": st.integers(1, 3),
        "repetition_penalty": st.sampled_from([0.8, 1.3]),
        "renormalize_logits": st.booleans(),
        "exponential_decay_length_penalty": st.just((4, 1.1)),
    },
).filter(
    lambda drawn: (
        [drawn.get("forced_bos_token_id")] not in drawn.get("bad_words_ids", [])
        and drawn.get("forced_bos_token_id") not in (5, 7, 9)
        and not (drawn.get("eos_token_id", 2) is None and "exponential_decay_length_penalty" in drawn)
        and not ("forced_eos_token_id" in drawn and "exponential_decay_length_penalty" in drawn)
    )
)


@pytest.fixture(autouse=True, scope="module")
def blocks_for_small_vocabularies():
    with mock.patch("crossdec.search.FEW", 0):
        yield


def generate(model, *args, fast=True, **options):
    """Generate, and check which search ran."""
    with mock.patch.object(generation, "search", wraps=generation.search) as search:
        output = model.generate(*args, **options)
    assert search.called == fast
    return output


def assert_same(model, *args, fast=True, **options):
    expected = generate(model, *args, fast=False, fast_search=False, **options)
    assert_close(generate(model, *args, fast=fast, **options), expected)
    return expected


@st.composite
def inputs(draw):
    lengths = draw(st.lists(st.integers(1, 9), min_size=1, max_size=5))
    drawn = {"input_ids": random_ids(lengths, draw(st.integers(0, 9)))}
    if draw(st.booleans()):
        drawn["input_ids"] = drawn["input_ids"].flip(1)  # padded on the left
    if prefix := draw(st.sampled_from([0, 0, 1, 3])):
        drawn["decoder_input_ids"] = random_ids([prefix] * len(lengths), 5)
    return drawn


@pytest.mark.heavy
@settings(max_examples=25)
@given(variant=VARIANTS, batch=inputs(), options=SETTINGS)
def test_greedy_search_equals_transformers(variant, batch, options):
    assert_same(ending_model(**variant).double(), **batch, **options)


@pytest.mark.heavy
@settings(max_examples=60)
@given(
    variant=VARIANTS,
    batch=inputs(),
    options=SETTINGS,
    beams=st.integers(2, 6),
    n_best=st.integers(1, 6),
    penalty=st.sampled_from([-0.5, 0.0, 0.6, 1.0, 2.0]),
    early=st.sampled_from([False, True, "never"]),
)
def test_beam_search_equals_transformers(variant, batch, options, beams, n_best, penalty, early):
    model = ending_model(**variant).double()
    options = dict(options, num_beams=beams, length_penalty=penalty, early_stopping=early, **batch)
    options["num_return_sequences"] = min(n_best, beams)
    whole = {"return_dict_in_generate": True, "output_scores": True}
    expected = generate(model, fast=False, fast_search=False, **options, **whole)
    assert_close(generate(model, **options), expected.sequences)
    actual = generate(model, **options, **whole)
    for field in ("sequences", "sequences_scores", "beam_indices"):
        assert_close(actual[field], expected[field], atol=1e-4, rtol=1e-5)
    assert_close(
        *(model.compute_transition_scores(o.sequences, o.scores, o.beam_indices) for o in (actual, expected)),
        atol=1e-4,
        rtol=1e-5,
    )


def test_every_beams_scores_equal_transformers():
    model, options = ending_model(), {"num_beams": 3, "return_dict_in_generate": True, "output_scores": True}
    expected = model.generate(SOURCES, fast_search=False, **options)
    assert len(set((expected.beam_indices >= 0).sum(1).tolist())) > 1
    assert_close(generate(model, SOURCES, **options).scores, expected.scores, atol=1e-4, rtol=0)


@pytest.mark.parametrize("beams", [1, 3])
def test_other_ways_to_pass_inputs_and_settings(beams):
    model, mask = ending_model(), SOURCES != 1
    expected = assert_same(model, SOURCES, num_beams=beams, min_length=5, max_length=9)
    config = GenerationConfig(num_beams=beams, min_length=5, max_length=9)
    assert_close(generate(model, SOURCES, config), expected)
    assert_close(
        generate(model, SOURCES, generation_config=config, synced_gpus=False, labels=SOURCES), expected
    )
    for source in (
        {"inputs_embeds": model.get_input_embeddings()(SOURCES)},
        {"encoder_outputs": model.get_encoder()(SOURCES)},
    ):
        assert_close(generate(model, **source, attention_mask=mask, generation_config=config), expected)
    model.generation_config.update(num_beams=beams, min_length=5, max_length=9)
    output = generate(model, SOURCES)
    assert_close(output, expected)
    assert not output.is_inference()  # or it could not be trained on
    model.generation_config.fast_search = False
    assert_close(generate(model, SOURCES, fast=False), expected)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options",
    [
        {"use_cache": False},
        {"encoder_no_repeat_ngram_size": 1},
        {"encoder_repetition_penalty": 2.0},
        {"prefix_allowed_tokens_fn": lambda sentence, ids: [2, 3 + sentence, 20]},
        {"logits_processor": [lambda ids, scores: scores.flip(0)]},
        {"stopping_criteria": StoppingCriteriaList([MaxTimeCriteria(0)])},
        {"decoder_input_ids": SOURCES[:, :2], "decoder_attention_mask": torch.tensor([[0, 1]] * 6)},
    ],
    ids=lambda options: list(options)[-1],
)
def test_other_arguments_go_to_transformers(options):
    assert_same(ending_model(), SOURCES, fast=False, num_beams=2, max_length=8, **options)
    with pytest.raises(ValueError, match=f"beam_threshold .* {list(options)[-1]}"):
        ending_model().generate(SOURCES, num_beams=2, beam_threshold=1, **options)


def hooked(model, folder):
    model.model.decoder.layers[0].fc1.register_forward_hook(lambda module, args, output: -output)
    return model


def with_lora(model, folder):
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["v_proj"], init_lora_weights=False)
    return get_peft_model(model, config).eval()


def offloaded(model, folder):
    from accelerate import disk_offload

    return disk_offload(model, folder, execution_device=torch.device("cpu"))


def subclassed(model, folder):
    class Negated(torch.nn.Linear):
        def forward(self, x):
            return -super().forward(x)

    model.lm_head.__class__ = Negated
    return model


@pytest.mark.heavy
@pytest.mark.parametrize("change", [hooked, with_lora, offloaded, subclassed, lambda model, _: model.train()])
def test_changed_models_go_to_transformers(change, tmp_path):
    model = change(ending_model(), tmp_path)
    assert_same(model, input_ids=SOURCES, fast=False, num_beams=2, max_length=6)
    with pytest.raises(ValueError, match="beam_threshold needs"):
        model.generate(input_ids=SOURCES, num_beams=2, beam_threshold=1)


def test_autocast_goes_to_transformers():
    model = ending_model()
    with torch.autocast("cpu"):
        assert_same(model, SOURCES, fast=False, max_length=6)


@pytest.mark.heavy
def test_results_follow_changes_to_the_weights():
    model = ending_model()
    before = assert_same(model, SOURCES, num_beams=2)
    assert assert_same(shake(model, 7, 0.3), SOURCES, num_beams=2).tolist() != before.tolist()
    assert_same(model.double(), SOURCES, num_beams=2)


@pytest.mark.heavy
def test_the_copy_of_the_code_in_a_saved_model_has_the_search(tmp_path, monkeypatch):
    model = ending_model()
    model.save_pretrained(tmp_path / "saved_with_search")
    monkeypatch.syspath_prepend(tmp_path)
    copied = importlib.import_module("saved_with_search.modeling").CrossDecForConditionalGeneration
    loaded = copied.from_pretrained(tmp_path / "saved_with_search")
    assert_close(*(each.generate(SOURCES, num_beams=3, beam_threshold=1) for each in (loaded, model)))


@pytest.mark.heavy
def test_threads_can_share_a_model():
    model = ending_model()
    batches = [random_ids([3 + seed, 5, 2], seed) for seed in range(8)]
    expected = [model.generate(batch, num_beams=3) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda batch: model.generate(batch, num_beams=3), batches)), expected)


def test_pruned_hypotheses_keep_their_true_scores():
    model = ending_model()
    options = {
        "num_beams": 4,
        "num_return_sequences": 2,
        "return_dict_in_generate": True,
        "output_scores": True,
    }
    output = generate(model, SOURCES, beam_threshold=0.2, **options)
    assert output.sequences.tolist() != model.generate(SOURCES, **options).sequences.tolist()
    for index, (row, path) in enumerate(zip(output.sequences, output.beam_indices, strict=True)):
        loss = model(SOURCES[None, index // 2], labels=row[None, 1:][:, path >= 0]).loss
        assert_close(-loss, output.sequences_scores[index], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_threshold": -1}, "at least 0"),
        ({"beam_threshold": float("nan")}, "at least 0"),
        ({"beam_threshold": 1, "fast_search": False}, "fast_search=False"),
        ({"beam_threshold": 1, "do_sample": True}, "do_sample"),
        ({"num_baems": 2}, "num_baems"),
        ({"max_length": 40, "suppress_tokens": [2]}, "max_position_embeddings=32"),
        ({"decoder_input_ids": torch.full((6, 1), 41)}, "outside the vocabulary"),
        ({"decoder_input_ids": torch.full((1, 1), 0)}, "6 sources and 1"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ending_model().generate(SOURCES, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("beams", [1, 4])
def test_the_search_equals_transformers_on_cuda(beams):
    options = {"num_beams": beams, "no_repeat_ngram_size": 2, "suppress_tokens": [0], "min_length": 3}
    assert_same(ending_model().to("cuda", torch.float64), SOURCES.cuda(), **options)

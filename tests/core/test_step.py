"""The fast decoder against `forward`."""

import random

import pytest
import torch
from decoding_models import SOURCES, VARIANTS
from hypothesis import given, settings
from hypothesis import strategies as st
from models import MODERN, T5, small_model
from torch.testing import assert_close

from crossdec.engines import cpu_tuning
from crossdec.step import Step, StepDecoding


@torch.no_grad()
def walk(model, seed, steps=24, sources=SOURCES, beams=4, **tolerance):
    """Copy, reorder and drop rows at random, and compare every step with one whole pass."""
    generator, sources = random.Random(seed), sources.to(model.device)
    batch = StepDecoding(Step(model), model.get_encoder()(sources).last_hidden_state, sources != 1, beams)
    rows, seen, found = [(index, []) for index in range(len(sources))], [], []
    for _ in range(steps):
        rows = [(index, [*tokens, generator.randrange(41)]) for index, tokens in rows]
        seen += rows
        found.append(batch.step(sources.new_tensor([tokens[-1] for _, tokens in rows])))
        parents = []
        for sentence in sorted({index for index, _ in rows}):
            own = [row for row, (index, _) in enumerate(rows) if index == sentence]
            if generator.random() > 0.08:
                parents += generator.choices(own, k=generator.randint(1, 5))
        parents = parents or [0]
        batch.select(parents)
        rows = [rows[parent] for parent in parents]

    ids = sources.new_tensor([tokens + [0] * (steps - len(tokens)) for _, tokens in seen])
    logits = model(sources[[index for index, _ in seen]], decoder_input_ids=ids).logits
    expected = logits[range(len(seen)), [len(tokens) - 1 for _, tokens in seen]]
    assert_close(torch.cat(found), expected, **tolerance)
    return batch


@pytest.mark.heavy
@settings(max_examples=15)
@given(variant=VARIANTS, tied=st.booleans(), bias=st.booleans(), beams=st.sampled_from([1, 4]))
def test_steps_equal_forward(variant, tied, bias, beams):
    model = small_model(**variant, tie_word_embeddings=tied, output_bias=bias).double()
    walk(model, variant["seed"], beams=beams)


@pytest.mark.heavy
@settings(max_examples=15)
@given(variant=VARIANTS, sentence=st.integers(0, len(SOURCES) - 1))
def test_one_sentence_alone_equals_forward(variant, sentence):
    model, source = small_model(**variant).double(), SOURCES[sentence : sentence + 1]
    assert walk(model, variant["seed"], steps=30, sources=source).folded


def test_the_cache_drops_the_keys_of_abandoned_beams():
    model, steps = small_model(max_position_embeddings=128), 100
    with torch.no_grad():
        batch = StepDecoding(Step(model), model.get_encoder()(SOURCES[:1]).last_hidden_state, None, 4)
        for _ in range(steps):
            batch.select([0] * 4)
            batch.step(torch.arange(4))
    assert steps < batch.target[0][0].shape[2] < 2 * steps  # of 400 that were written


@pytest.mark.parametrize("sentences", [1, 6])
@pytest.mark.parametrize(
    "variant",
    [T5, T5 | {"share_relative_attention_bias": False}, MODERN, MODERN | {"decoder_key_value_heads": 4}],
    ids=["t5", "umt5", "grouped", "rotary"],
)
def test_steps_equal_forward_in_other_architectures(variant, sentences):
    walk(small_model(**variant).double(), 1, steps=30, sources=SOURCES[:sentences], atol=1e-6, rtol=0)


def test_steps_equal_forward_with_every_matmul_large(monkeypatch):
    monkeypatch.setattr(cpu_tuning, "LARGE_PACKED", 1)
    monkeypatch.setattr(cpu_tuning, "INTEL", False)
    walk(small_model(), 0, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.15), (torch.float16, 0.02)])
@pytest.mark.parametrize("variant", [{}, T5, MODERN], ids=["paper", "t5", "modern"])
def test_steps_equal_forward_in_half_precision(dtype, tolerance, variant):
    walk(small_model(**variant).to(dtype), 0, steps=8, atol=tolerance, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 0.03)])
def test_steps_equal_forward_on_cuda(dtype, tolerance):
    walk(small_model(d_model=64).to("cuda", dtype), 0, atol=tolerance, rtol=0)

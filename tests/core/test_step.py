"""The fast decoder against `forward`."""

import random

import pytest
import torch
from decoding_models import SOURCES, VARIANTS
from hypothesis import given, settings
from hypothesis import strategies as st
from models import small_model
from torch.testing import assert_close

from crossdec import fused
from crossdec.step import Single, Step


@torch.no_grad()
def walk(model, seed, steps=24, sources=SOURCES, **tolerance):
    """Copy, reorder and drop rows at random, and compare each step with a whole pass."""
    generator, sources = random.Random(seed), sources.to(model.device)
    batch = Step(model).start(model.get_encoder()(sources).last_hidden_state, sources != 1)
    rows = [(index, []) for index in range(len(sources))]
    for _ in range(steps):
        rows = [(index, [*tokens, generator.randrange(41)]) for index, tokens in rows]
        ids = sources.new_tensor([tokens for _, tokens in rows])
        expected = model(sources[[index for index, _ in rows]], decoder_input_ids=ids).logits[:, -1]
        assert_close(batch.step(ids[:, -1]), expected, **tolerance)
        parents = []
        for sentence in sorted({index for index, _ in rows}):
            own = [row for row, (index, _) in enumerate(rows) if index == sentence]
            if generator.random() > 0.08:
                parents += generator.choices(own, k=generator.randint(1, 5))
        parents = parents or [0]
        batch.select(parents)
        rows = [rows[parent] for parent in parents]
    return batch


@settings(max_examples=15)
@given(variant=VARIANTS, tied=st.booleans(), bias=st.booleans())
def test_steps_equal_forward(variant, tied, bias):
    walk(small_model(**variant, tie_word_embeddings=tied, output_bias=bias).double(), variant["seed"])


@settings(max_examples=15)
@given(variant=VARIANTS, sentence=st.integers(0, len(SOURCES) - 1))
def test_one_sentence_alone_equals_forward(variant, sentence):
    model, source = small_model(**variant).double(), SOURCES[sentence : sentence + 1]
    assert isinstance(walk(model, variant["seed"], steps=30, sources=source), Single)


@pytest.mark.parametrize("rows", [1, 5, 20, 100])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("intel", [True, False])
def test_large_products_equal_the_layer(rows, bias, intel, monkeypatch):
    monkeypatch.setattr(fused, "INTEL", intel)
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(512, fused.LARGE // 2048, bias=bias), torch.randn(rows, 512)
    with torch.inference_mode():
        assert_close(fused.linear(layer)(x), layer(x))


def test_an_encoder_with_products_equals_the_original_and_shares_its_weights(monkeypatch):
    monkeypatch.setattr(fused, "LARGE", 1)
    monkeypatch.setattr(fused, "INTEL", False)
    encoder, ids = small_model().get_encoder(), torch.tensor([[5, 6, 7, 8, 2], [9, 2, 1, 1, 1]])
    copied = fused.with_products(encoder)
    with torch.inference_mode():
        assert_close(copied(ids).last_hidden_state, encoder(ids).last_hidden_state, atol=1e-4, rtol=0)
    assert all(a is b for a, b in zip(copied.parameters(), encoder.parameters(), strict=True))
    assert not any("forward" in vars(module) for module in encoder.modules())


def test_products_take_few_shapes_and_little_padding():
    rounded = {size: fused.round_up(size) for size in range(1, 8193)}
    assert len(set(rounded.values())) <= 40
    assert all(size <= padded <= max(size + 3, 1.25 * size) for size, padded in rounded.items())


def test_steps_equal_forward_with_every_product_large(monkeypatch):
    monkeypatch.setattr(fused, "LARGE", 1)
    monkeypatch.setattr(fused, "INTEL", False)
    walk(small_model(), 0, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.15), (torch.float16, 0.02)])
def test_steps_equal_forward_in_half_precision(dtype, tolerance):
    walk(small_model().to(dtype), 0, steps=8, atol=tolerance, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 0.03)])
def test_steps_equal_forward_on_cuda(dtype, tolerance):
    walk(small_model(d_model=64).to("cuda", dtype), 0, atol=tolerance, rtol=0)

"""The tuned matmuls against torch's own."""

import pytest
import torch
from decoding_models import SOURCES, ending_model
from torch.testing import assert_close

from crossdec.engines import cpu_tuning
from crossdec.step import Kernels, Step
from crossdec.system.devices import has_bfloat16


@pytest.fixture
def calls(monkeypatch):
    """Make every matmul count as large, and note for each that reaches oneDNN whether it was packed."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    calls, onednn = [], cpu_tuning.ONEDNN

    def counted(x, weight, *rest):
        calls.append(weight.is_mkldnn)
        return onednn(x, weight, *rest)

    for name, value in {"ONEDNN": counted, "LARGE": 1, "LARGE_PACKED": 1, "WIDE": 1, "INTEL": False}.items():
        monkeypatch.setattr(cpu_tuning, name, value)
    return calls


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("outputs", [70, 96])
@pytest.mark.parametrize(("intel", "wide"), [(True, 1), (True, 2**19), (False, 1)])
def test_each_kernel_equals_the_layer(bias, outputs, intel, wide, calls, monkeypatch):
    monkeypatch.setattr(cpu_tuning, "WIDE", wide)
    monkeypatch.setattr(cpu_tuning, "INTEL", intel)
    model, layer = ending_model(), torch.nn.Linear(256, outputs, bias=bias)
    lasting, brief = cpu_tuning.TunedKernels(model, None), cpu_tuning.TunedKernels(model, 1)
    some = torch.arange(3, 70, 3)
    with torch.inference_mode():
        for rows in (1, 5, 21, 100):
            x, arguments = torch.randn(rows, 256), (layer.weight, layer.bias)
            assert_close(brief.linear(*arguments)(x), layer(x))
            assert_close(lasting.linear(*arguments)(x), layer(x))
            assert_close(lasting.linear(*arguments, some)(x), layer(x)[:, some])
    assert set(calls) == ({False} if wide > 1 else {False, True})


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this CPU has no bfloat16")
def test_packed_bfloat16_weights_equal_the_layer(calls):
    layer, x = torch.nn.Linear(256, 70).bfloat16(), torch.randn(21, 256).bfloat16()
    with torch.inference_mode():
        assert_close(
            cpu_tuning.TunedKernels(ending_model(), None).linear(layer.weight, layer.bias)(x), layer(x)
        )
    assert calls == [True]


def test_the_encoder_gives_the_same_vectors_through_onednn(calls):
    encoder = ending_model().get_encoder()
    with torch.inference_mode():
        expected = encoder(SOURCES).last_hidden_state
        with cpu_tuning.TunedLinears():
            assert_close(encoder(SOURCES).last_hidden_state, expected)
    assert len(calls) == 6 * len(encoder.layers)


@pytest.mark.parametrize(("length", "packs"), [(5, False), (20, True)])
def test_generate_gives_the_same_tokens_with_and_without_it(length, packs, calls, monkeypatch):
    model = ending_model()
    tuned = model.generate(SOURCES, num_beams=3, max_length=length)
    assert calls
    assert any(calls) == packs
    calls.clear()
    monkeypatch.setattr(Step, "Kernels", Kernels)
    assert torch.equal(model.generate(SOURCES, num_beams=3, max_length=length), tuned)
    assert not calls


def test_matmuls_take_few_shapes_and_little_padding():
    rounded = {size: cpu_tuning.round_up(size) for size in range(1, 8193)}
    assert len(set(rounded.values())) == 88
    assert all(size <= padded <= 1.125 * size for size, padded in rounded.items())

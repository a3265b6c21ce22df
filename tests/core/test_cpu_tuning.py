"""The tuned matmuls against torch's own."""

import pytest
import torch
from decoding_models import SOURCES, ending_model
from torch.testing import assert_close

from crossdec.engines import cpu_tuning
from crossdec.step import Step
from crossdec.step_weights import Matmuls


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


def test_importing_the_package_switches_the_tuning_on():
    import crossdec

    assert crossdec.cpu_tuning.TunedMatmuls is Step.Matmuls


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("outputs", [70, 96])
@pytest.mark.parametrize(("intel", "wide"), [(True, 1), (True, 2**19), (False, 1)])
def test_each_kernel_equals_the_layer(bias, outputs, intel, wide, calls, monkeypatch):
    monkeypatch.setattr(cpu_tuning, "WIDE", wide)
    monkeypatch.setattr(cpu_tuning, "INTEL", intel)
    matmuls, layer = cpu_tuning.TunedMatmuls(ending_model(), None), torch.nn.Linear(256, outputs, bias=bias)
    some = torch.arange(3, 70, 3)
    with torch.inference_mode():
        for rows in (1, 5, 21, 100):
            x, arguments = torch.randn(rows, 256), (layer.weight, layer.bias)
            assert_close(matmuls.once(*arguments)(x), layer(x))
            assert_close(matmuls.repeated(*arguments)(x), layer(x))
            assert_close(matmuls.some_rows(*arguments, some)(x), layer(x)[:, some])
    assert set(calls) == ({False} if wide > 1 else {False, True})


@pytest.mark.parametrize(("length", "packs"), [(5, False), (20, True)])
def test_generate_gives_the_same_tokens_with_and_without_it(length, packs, calls, monkeypatch):
    model = ending_model()
    tuned = model.generate(SOURCES, num_beams=3, max_length=length)
    assert calls
    assert any(calls) == packs
    calls.clear()
    monkeypatch.setattr(Step, "Matmuls", Matmuls)
    assert torch.equal(model.generate(SOURCES, num_beams=3, max_length=length), tuned)
    assert not calls


def test_the_encoder_is_tuned_only_inside_the_context(calls):
    encoder = ending_model().get_encoder()
    with torch.inference_mode():
        with Step.Matmuls.encoding(SOURCES):
            tuned = encoder(SOURCES)[0]
        assert_close(tuned, encoder(SOURCES)[0], atol=1e-4, rtol=0)
    assert len(calls) == 6 * len(encoder.layers)


def test_matmuls_take_few_shapes_and_little_padding():
    rounded = {size: cpu_tuning.round_up(size) for size in range(1, 8193)}
    assert len(set(rounded.values())) <= 48
    assert all(size <= padded <= 1.25 * size for size, padded in rounded.items())

import pytest
import torch

from crossdec.system.devices import LARGEST_SCALE, batch_scale, choose_device


@pytest.mark.parametrize(("present", "default"), [("cuda", "cuda"), ("mps", "cpu")])
def test_mps_is_used_only_if_it_is_named(present, default, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(present))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    assert (choose_device().type, choose_device(present).type) == (default, present)
    with pytest.raises(ValueError, match=f"one of cpu, {present}, {present}:0"):
        choose_device(f"{present}:1")


@pytest.mark.parametrize(("free", "scale"), [(1, 1), (13, 3), (10**6, LARGEST_SCALE)])
def test_a_gpus_batches_fill_at_most_half_of_its_free_memory(free, scale, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 10**9))
    assert batch_scale(torch.device("cuda"), batch_bytes=2) == scale
    assert batch_scale(torch.device("cpu"), batch_bytes=2) == 1

import pytest
import torch

from crossdec.system.devices import choose_device


@pytest.mark.parametrize(("present", "default"), [("cuda", "cuda"), ("mps", "cpu")])
def test_mps_is_used_only_if_it_is_named(present, default, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(present))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    assert (choose_device().type, choose_device(present).type) == (default, present)
    with pytest.raises(ValueError, match=f"one of cpu, {present}, {present}:0"):
        choose_device(f"{present}:1")

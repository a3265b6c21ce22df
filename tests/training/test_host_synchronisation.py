"""A training step never makes the host wait for the device. The meta device stands in for a GPU."""

import traceback

import pytest
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from models import MODERN, T5, small_model
from torch.utils._python_dispatch import TorchDispatchMode
from trainers import VOCABULARY, our_trainer
from transformers import TrainerCallback

from crossdec.training.objective import Distillation

aten = torch.ops.aten
pytestmark = pytest.mark.heavy


class Waits(TorchDispatchMode):
    """Notes each operator that blocks on a GPU: reading a value, a shape that depends on values, a copy."""

    def __init__(self):
        super().__init__()
        self.places = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        first = args[0] if args and torch.is_tensor(args[0]) else None
        if first is not None and first.is_meta and operator is aten._local_scalar_dense.default:
            self.note()
            return 0
        if operator is aten._to_copy.default and not kwargs.get("non_blocking"):
            if kwargs.get("device", first.device) != first.device:
                self.note()
        elif operator is aten.copy_.default and args[1].device != first.device:
            self.note()
        return operator(*args, **kwargs)  # a mask as an index, or `tolist`, raises on the meta device

    def note(self):
        self.places.append("".join(traceback.format_stack(limit=6)[:-2]))


@pytest.fixture
def meta_device(monkeypatch):
    for shared in (PartialState, AcceleratorState, GradientState):
        monkeypatch.setattr(shared, "_shared_state", {})
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    meta = property(lambda args: args._setup_devices and torch.device("meta"))
    monkeypatch.setattr("crossdec.CrossDecTrainingArguments.device", meta)


def test_the_count_sees_each_kind_of_wait():
    values = torch.ones(3, device="meta")
    with Waits() as waits:
        bool(values.any()), float(values.sum()), torch.ones(3).to("meta")
        with pytest.raises((NotImplementedError, RuntimeError)):
            values[values > 0]
    assert len(waits.places) == 3


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (T5, {"reverse_first": 1, "average_last": 0.9, "teacher": True}),
        (MODERN, {"gradient_accumulation_steps": 2}),
    ],
    ids=["T5 with every term", "accumulated"],
)
def test_only_a_step_that_logs_waits_for_the_device(fields, options, meta_device, tmp_path):
    waits, counts, options = Waits(), {}, dict(options)

    class Count(TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            counts[state.global_step] = waits.places.copy()
            waits.places.clear()
            assert not torch.backends.cuda.cudnn_sdp_enabled()

    def model():
        return small_model(**VOCABULARY | fields | {"dropout": 0.1, "encoder_layers": 1, "decoder_layers": 1})

    distillation = Distillation(model().to("meta")) if options.pop("teacher", False) else None
    trainer = our_trainer(
        tmp_path, model(), [Count()], max_steps=4, logging_steps=3, batch_parts=1, **options
    )
    trainer.distillation = distillation
    with waits:
        trainer.train()
    assert trainer.model.device.type == "meta"
    assert counts[2] == []  # the first step also copies the positional encoding, once
    assert counts[3]
    assert torch.backends.cuda.cudnn_sdp_enabled()

"""Fast dropout for a CPU, with masks that each thread draws from a generator of its own."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from crossdec.errors import InputError

_thread = threading.local()


@contextmanager
def seeded_masks(seed: Sequence[int]) -> Iterator[None]:
    """Fix the masks that this thread draws in one forward pass, whatever the other threads do."""
    _thread.bits = np.random.SFC64(seed)
    try:
        yield
    finally:
        del _thread.bits


class ByteDropout(nn.Module):
    """Dropout from one random byte an element, several times faster than torch's. p is rounded to n/256."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.threshold = min(round(p * 256), 255)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if not hasattr(_thread, "bits"):  # other masks than the first time would give wrong gradients
            raise InputError(
                "A layer with dropout is recomputed in the backward pass; ask for that with "
                "`activation_checkpointing=True`, and not with a wrapper of your own."
            )
        draws = _thread.bits.random_raw(-(-x.numel() // 8)).view(np.uint8)[: x.numel()]
        kept = torch.from_numpy((draws >= self.threshold).view(np.uint8)).view(x.shape)
        return x * kept.to(x.dtype).mul_(256 / (256 - self.threshold))


@contextmanager
def byte_dropout(model: nn.Module) -> Iterator[None]:
    """Put ByteDropout in the place of the model's dropout layers, for the time of the block."""
    layers = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if type(child) is nn.Dropout and child.p > 0
    ]
    for parent, name, child in layers:
        setattr(parent, name, ByteDropout(child.p))
    try:
        yield
    finally:
        for parent, name, child in layers:
            setattr(parent, name, child)

"""What makes a training step fast on a CPU: cheap dropout masks, and the parts of a batch side by side."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

_thread = threading.local()


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again.

    It holds for the whole process, so only the command asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for parameter, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)


def seed_dropout(seed: Sequence[int]) -> None:
    """Fix the masks that this thread draws next, whatever the other threads do."""
    _thread.bits = np.random.SFC64(seed)


class ByteDropout(nn.Module):
    """Dropout from one random byte an element, several times faster than torch's. p is rounded to n/256."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.threshold = min(round(p * 256), 255)

    def forward(self, x: Tensor) -> Tensor:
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


class SideBySide:
    """Runs forward and backward passes in threads that share the cores.

    A small model's operations are too short to split between cores, but torch lets go of Python's lock
    inside each, so two passes on a core each finish sooner than one after the other on both.
    """

    def __init__(self, parts: int) -> None:
        self.cores = torch.get_num_threads()
        workers = min(parts, self.cores)
        self.pool = ThreadPoolExecutor(
            workers, initializer=self.take_cores, initargs=(self.cores // workers,)
        )

    @staticmethod
    def take_cores(cores: int) -> None:
        torch.get_num_threads()  # a thread's first call resets its count, so make it now
        torch.set_num_threads(cores)

    def accumulate(self, losses: Sequence[Callable[[], Tensor]], parameters: list[nn.Parameter]) -> Tensor:
        """Add the gradient of each loss to the parameters' `grad`, always in the same order."""

        def run(compute_loss: Callable[[], Tensor]) -> tuple[Tensor, Sequence[Tensor | None]]:
            loss = compute_loss()
            return loss.detach(), torch.autograd.grad(loss, parameters, allow_unused=True)

        results = list(self.pool.map(run, losses))
        for _, gradients in results:
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
        return torch.stack([loss for loss, _ in results]).sum()

    def close(self) -> None:
        self.pool.shutdown()
        torch.set_num_threads(self.cores)  # new threads start with the count that was set last

"""What makes a training step fast on a CPU: micro-batches in parallel, and memory that is reused."""

import ctypes
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again.

    It holds for the whole process, so only the command asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for parameter, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)


class ParallelPasses:
    """Runs forward and backward passes in threads that share the cores.

    A small model's operations are too short to split between cores, but torch releases the GIL
    inside each, so two passes on a core each finish sooner than one after the other on both.
    """

    def __init__(self, micro_batches: int) -> None:
        self.cores = torch.get_num_threads()
        workers = min(micro_batches, self.cores)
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

        values = []
        for loss, gradients in self.pool.map(run, losses):
            values.append(loss)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
        return torch.stack(values).sum()

    def close(self) -> None:
        self.pool.shutdown()
        torch.set_num_threads(self.cores)  # new threads start with the count that was set last

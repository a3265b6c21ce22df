"""What makes a training step fast on a CPU: reused memory, parallel passes, dropout, and matmul kernels."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from crossdec.engines.cpu_tuning import AMD, ONEDNN, suits_onednn
from crossdec.errors import InputError

_thread = threading.local()  # holds the generator of a forward pass's dropout masks


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again.

    It holds for the whole process, so only the command asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for parameter, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)


@contextmanager
def pass_threads(micro_batches: int) -> Iterator[Executor]:
    """Yield threads that share the cores, for `accumulate`.

    A small model's operations are too short to split between cores, but torch releases the GIL
    inside each, so two passes on a core each finish sooner than one after the other on both.
    """
    cores = torch.get_num_threads()
    workers = min(micro_batches, cores)

    def take_cores() -> None:
        torch.get_num_threads()  # a thread's first call resets its count, so make it now
        torch.set_num_threads(cores // workers)

    try:
        with ThreadPoolExecutor(workers, initializer=take_cores) as threads:
            yield threads
    finally:
        torch.set_num_threads(cores)  # new threads start with the count that was set last


def accumulate(threads: Executor, losses: Sequence[Callable[[], Tensor]], model: nn.Module) -> Tensor:
    """Add the gradient of each loss to the model's, always in the same order. Return the losses' sum."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def run(compute_loss: Callable[[], Tensor]) -> tuple[Tensor, Sequence[Tensor | None]]:
        loss = compute_loss()
        return loss.detach(), torch.autograd.grad(loss, parameters, allow_unused=True)

    total = torch.zeros(())
    for loss, gradients in threads.map(run, losses):
        total += loss
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
    return total


class ByteDropout(nn.Dropout):
    """Dropout from one random byte an element, with p rounded to n/256.

    It is faster than torch's, and parallel passes do not race for the numbers of one generator.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if not hasattr(_thread, "bits"):  # other masks than the first time would give wrong gradients
            raise InputError(
                "A layer with dropout is recomputed in the backward pass; ask for that with "
                "`activation_checkpointing=True`, and not with a wrapper of your own."
            )
        threshold = min(round(self.p * 256), 255)
        draws = _thread.bits.random_raw(-(-x.numel() // 8)).view(np.uint8)[: x.numel()]
        kept = torch.from_numpy((draws >= threshold).view(np.uint8)).view(x.shape)
        return x * kept.to(x.dtype).mul_(256 / (256 - threshold))


@contextmanager
def seeded_masks(seed: Sequence[int]) -> Iterator[None]:
    """Fix the masks that `ByteDropout` draws in this thread, whatever the other threads do."""
    _thread.bits = np.random.SFC64(seed)
    try:
        yield
    finally:
        del _thread.bits


@contextmanager
def byte_dropout(model: nn.Module) -> Iterator[None]:
    """Turn the model's dropout layers into `ByteDropout`, for the time of the block."""
    layers = [layer for layer in model.modules() if type(layer) is nn.Dropout and layer.p > 0]
    for layer in layers:
        layer.__class__ = ByteDropout
    try:
        yield
    finally:
        for layer in layers:
            layer.__class__ = nn.Dropout


def rounded(rows: int) -> int:
    """Round up to a multiple of 32 that is one of eight sizes in each doubling."""
    step = max(2 ** rows.bit_length() // 16, 32)
    return rows + -rows % step


def prefers_onednn(x: Tensor) -> bool:
    """Say whether oneDNN multiplies this tensor faster than MKL, which is slow on AMD's CPUs."""
    plain = type(x) in (Tensor, nn.Parameter)  # a quantised tensor has matmuls of its own
    return AMD and plain and suits_onednn(x) and not torch.is_autocast_enabled("cpu")


def compiles_kernels(x: Tensor) -> bool:
    """Say whether a kernel is compiled for each shape of a matmul. About a thousand of them are kept."""
    return x.is_cpu and (torch.is_autocast_enabled("cpu") or prefers_onednn(x))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·Wᵀ + b by the faster library, without a gradient."""
    return ONEDNN(x, weight, bias, "none", [], "") if prefers_onednn(x) else F.linear(x, weight, bias)


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """Return the gradient of a linear layer's weight. oneDNN copies its first factor, so x comes first."""
    return linear(x.T, gradient.T).T if prefers_onednn(x) else gradient.T @ x


class OneDnnLinear(torch.autograd.Function):
    """`linear` with a backward pass, which torch does not have for oneDNN's operator."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight, of_bias = ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if of_x else None,
            weight_gradient(gradient, x).contiguous() if of_weight else None,
            gradient.sum(dim=0) if of_bias else None,
        )


class TunedMatmuls(TorchFunctionMode):
    """Runs each linear layer by the faster library, on a `rounded` number of rows where shapes cost time."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.linear or kwargs or not compiles_kernels(args[1]):
            return func(*args, **(kwargs or {}))
        x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
        multiply: Any = OneDnnLinear.apply if prefers_onednn(weight) else F.linear
        rows = x if prefers_onednn(weight) else x.to(torch.get_autocast_dtype("cpu"))
        rows = rows.reshape(-1, x.shape[-1])
        padded = F.pad(rows, (0, 0, 0, rounded(len(rows)) - len(rows)))
        return multiply(padded, weight, bias)[: len(rows)].view(*x.shape[:-1], len(weight))

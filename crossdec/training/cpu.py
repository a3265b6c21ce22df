"""What makes a training step fast on a CPU: reused memory, parallel passes, and faster layers."""

import ctypes
import math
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

from crossdec.engines.cpu_tuning import AMD, ONEDNN, pad_rows, suits_onednn
from crossdec.errors import InputError

ROW_STEP = 32  # the rows of a matmul are padded to a multiple of this

_thread = threading.local()  # a forward pass's generator of dropout masks, and its latest padded rows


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


class StandIn:
    """A class that a layer has for one step. A copy that is made meanwhile gets torch's own class."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (type(self).__bases__[-1],), vars(self)


class ByteDropout(StandIn, nn.Dropout):
    """Dropout from one random byte an element, with p rounded to n/256.

    It is faster than torch's, and parallel passes do not race for the numbers of one generator.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        if not hasattr(_thread, "bits"):  # other masks than the first time would give wrong gradients
            raise InputError(
                "A layer with dropout is recomputed in the backward pass; ask for that with "
                "`activation_checkpointing=True`, and not with a wrapper of your own."
            )
        threshold = min(round(self.p * 256), 255)
        draws = _thread.bits.random_raw(-(-x.numel() // 8)).view(np.uint8)[: x.numel()]
        kept = torch.from_numpy((draws >= threshold).view(np.uint8).reshape(x.shape))
        return x * kept.to(x.dtype).mul_(256 / (256 - threshold))


def prefers_onednn(x: Tensor) -> bool:
    """Say whether oneDNN multiplies this tensor faster than MKL, which is slow on AMD's CPUs."""
    return AMD and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and suits_onednn(x)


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


class PaddedLinear(StandIn, nn.Linear):
    """A linear layer that uses the faster library, on a rounded number of rows where shapes cost time.

    Parallel passes wait for the GIL around every operation, so layers that read the same input in a row,
    as the projections of attention do, pad it only once.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not compiles_kernels(weight := self.weight) or x.is_inference():  # which has no version
            return F.linear(x, weight, self.bias)
        by_onednn = prefers_onednn(weight)
        dtype = x.dtype if by_onednn else torch.get_autocast_dtype("cpu")
        state, (*shape, width) = (x._version, dtype, torch.is_grad_enabled()), x.shape
        if getattr(_thread, "x", None) is not x or _thread.state != state:
            _thread.x, _thread.state = x, state
            _thread.rows = pad_rows(x.to(dtype).reshape(-1, width), ROW_STEP)
        multiply: Any = OneDnnLinear.apply if by_onednn else F.linear
        return multiply(_thread.rows, weight, self.bias)[: math.prod(shape)].view(*shape, self.out_features)


FASTER: dict[type, type] = {nn.Dropout: ByteDropout, nn.Linear: PaddedLinear}


@contextmanager
def seeded_masks(seed: Sequence[int]) -> Iterator[None]:
    """Fix the masks that `ByteDropout` draws in this thread, whatever the other threads do."""
    _thread.bits = np.random.SFC64(seed)
    try:
        yield
    finally:
        vars(_thread).clear()


@contextmanager
def tuned_layers(*models: nn.Module) -> Iterator[None]:
    """Turn the models' layers into `ByteDropout` and `PaddedLinear`, for the time of the block."""
    layers = {layer: type(layer) for model in models for layer in model.modules() if type(layer) in FASTER}
    for layer, kind in layers.items():
        layer.__class__ = FASTER[kind]
    try:
        yield
    finally:
        for layer, kind in layers.items():
            layer.__class__ = kind

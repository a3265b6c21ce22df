"""Faster float32 matmuls for decoding on a CPU. Importing this module switches them on.

torch's `F.linear` calls MKL, which is slow on few rows, and on AMD's CPUs on any number. oneDNN is up to
three times as fast there, but torch offers it only through private operators. So this stays out of the core,
whose copies in saved models can never be mended.
"""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from crossdec.step import Step
from crossdec.step_weights import Function, Matmuls

INTEL = hasattr(torch.cpu, "get_capabilities") and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
ONEDNN: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
PACK: Any = getattr(torch.ops.mkldnn, "_reorder_linear_weight", None)

LARGE = 3 * 2**20  # multiply-adds from which oneDNN repays the cost of calling it
LARGE_PACKED = 2**20  # the same, once the weights are in oneDNN's own layout
FEWEST_STEPS = 12  # that repay packing the weights for one batch
MOST_PACKED = 2**28  # weights; packing copies them, which a larger decoder may have no memory for


class TunedMatmuls(Matmuls):
    def __init__(self, model: Any, steps: int | None) -> None:
        size = sum(weight.numel() for weight in model.model.decoder.parameters())
        self.lasting = steps is None
        self.packs = bool(PACK) and not INTEL and size <= MOST_PACKED and (steps or math.inf) >= FEWEST_STEPS

    def repeated(self, weight: Tensor, bias: Tensor | None) -> Function:
        return packed(weight, bias, self.lasting) if self.packs and suits(weight) else unpacked(weight, bias)

    def once(self, weight: Tensor, bias: Tensor | None) -> Function:
        return unpacked(weight, bias)

    def some_rows(self, weight: Tensor, bias: Tensor | None, rows: Tensor) -> Function:
        padded = F.pad(rows, (0, round_up(len(rows)) - len(rows)))  # or each batch has a new shape
        weight, bias = weight[padded], None if bias is None else bias[padded]
        multiply = packed(weight, bias, False) if self.packs and suits(weight) else unpacked(weight, bias)
        return lambda x: multiply(x)[:, : len(rows)].contiguous()

    @staticmethod
    def encoding(source: Tensor) -> AbstractContextManager[Any]:
        return TunedLinear() if source.is_cpu and not INTEL else nullcontext()


class TunedLinear(TorchFunctionMode):
    """Sends this thread's calls of `F.linear` to oneDNN where that is faster. It is only for inference."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not F.linear or kwargs or len(args) != 3:
            return func(*args, **kwargs or {})
        x, weight, bias = args
        return unpacked(weight, bias)(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def suits(weight: Tensor) -> bool:
    return bool(ONEDNN) and torch.backends.mkldnn.enabled and weight.is_cpu and weight.dtype == torch.float32


def unpacked(weight: Tensor, bias: Tensor | None) -> Function:
    """x·Wᵀ + b, for x of (rows, inputs), by the kernel that suits its size."""
    few = weight.shape[1] // 8  # rows
    fewest, most = max(1, LARGE // weight.numel()), math.inf
    if INTEL:  # there F.linear is as fast, except on some tens of rows, or fewer for a large vocabulary
        fewest, most = max(fewest, 2 if weight.numel() > 2**23 else 16), few
    if not (suits(weight) and fewest < most):
        return lambda x: F.linear(x, weight, bias)

    def multiply(x: Tensor) -> Tensor:
        if not fewest <= (rows := x.shape[0]) <= most:
            return F.linear(x, weight, bias)
        if rows > few or not INTEL:
            return onednn(x, weight, bias)
        # oneDNN rearranges its second factor on every call, so that had better be the small one.
        y = ONEDNN(weight, pad_rows(x), None, "none", [], "").T[:rows].contiguous()
        return y if bias is None else y.add_(bias)

    return multiply


def packed(weight: Tensor, bias: Tensor | None, lasting: bool) -> Function:
    """The same, with the weights rearranged at the first call that gains by it."""
    fewest = max(LARGE_PACKED // weight.numel(), 1 if lasting else 2)
    rearranged, plain = functools.cache(lambda: PACK(weight.detach(), 32)), unpacked(weight, bias)
    return lambda x: onednn(x, rearranged(), bias) if x.shape[0] >= fewest else plain(x)


def onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padded = pad_rows(x)
    y = ONEDNN(padded, weight, bias, "none", [], "")
    return y if padded is x else y[: x.shape[0]]


def pad_rows(x: Tensor) -> Tensor:
    spare = round_up(x.shape[0]) - x.shape[0]
    return F.pad(x, (0, 0, 0, spare)) if spare else x


def round_up(size: int) -> int:
    """To one of four sizes in each doubling, since oneDNN compiles and keeps a kernel for every shape."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


Step.Matmuls = TunedMatmuls

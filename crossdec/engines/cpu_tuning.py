"""Faster matmuls for decoding on a CPU. Importing this module switches them on.

torch's `F.linear` calls MKL, which is slow on few rows, and on AMD's CPUs on any number. oneDNN is up to
three times as fast there, but torch offers it only through private operators. So this stays out of the core,
whose copies in saved models can never be mended.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from crossdec.step import Function, Kernels, Step
from crossdec.system.devices import has_bfloat16, without_cudnn_attention

CPU_NAME = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
INTEL, AMD = "Intel" in CPU_NAME, "AMD" in CPU_NAME
ONEDNN: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
PACK: Any = getattr(torch.ops.mkldnn, "_reorder_linear_weight", None)

LARGE = 3 * 2**20  # multiply-adds from which oneDNN repays the cost of calling it
LARGE_PACKED = 2**20  # the same, once the weights are in oneDNN's own layout
WIDE = 2**19  # weights from which packing them pays on Intel's CPUs too
BLOCK = 32  # outputs in each matmul of `in_blocks`
FEWEST_STEPS = 12  # that repay packing the weights for one batch
MOST_PACKED = 2**28  # weights; packing copies them, which a larger decoder may have no memory for


class TunedKernels(Kernels):
    """Chooses each matmul's kernel and weight layout by its shape and the CPU."""

    context = without_cudnn_attention

    def __init__(self, model: Any, steps: int | None) -> None:
        size = sum(weight.numel() for weight in model.model.decoder.parameters())
        self.lasting = steps is None
        self.may_copy = size <= MOST_PACKED and (steps or math.inf) >= FEWEST_STEPS

    def linear(self, weight: Tensor, bias: Tensor | None, outputs: Tensor | None = None) -> Function:
        if outputs is not None:
            weight, bias = weight[outputs], None if bias is None else bias[outputs]
        return prepared(weight, bias, self.lasting) if self.may_copy else unpacked(weight, bias)


class TunedLinears(TorchFunctionMode):
    """Runs this thread's linear layers as `unpacked` does, for the time of a block without gradients."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.linear or len(args) != 3:
            return func(*args, **(kwargs or {}))
        x, weight, bias = args
        return unpacked(weight, bias)(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)


def suits_onednn(weight: Tensor) -> bool:
    """Whether oneDNN can multiply by this weight. A quantised tensor has matmuls of its own."""
    is_plain = weight.is_cpu and type(weight) in (Tensor, Parameter)
    if not (ONEDNN and torch.backends.mkldnn.enabled and is_plain):
        return False
    return weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and has_bfloat16(weight.device))


def unpacked(weight: Tensor, bias: Tensor | None) -> Function:
    """x·Wᵀ + b, for x of (rows, inputs), by the kernel that suits its size."""
    few = weight.shape[1] // 8  # rows
    fewest, most = max(1, LARGE // weight.numel()), math.inf
    if INTEL:  # there F.linear is as fast, except on some tens of rows, or fewer for a large vocabulary
        fewest, most = max(fewest, 2 if weight.numel() > 2**23 else 16), few
    if not (suits_onednn(weight) and fewest < most) or weight.itemsize < 4:  # then F.linear calls oneDNN
        return lambda x: F.linear(x, weight, bias)
    has_blocks = INTEL and weight.numel() >= WIDE and len(weight) % BLOCK == 0

    def multiply(x: Tensor) -> Tensor:
        rows = x.shape[0]
        if has_blocks and 4 <= rows <= 8:
            return in_blocks(x, weight, bias)
        if not fewest <= rows <= most:
            return F.linear(x, weight, bias)
        if rows > few or not INTEL:
            return onednn(x, weight, bias)
        # oneDNN rearranges its second factor on every call, so that had better be the small one.
        y = ONEDNN(weight, pad_rows(x), None, "none", [], "").T[:rows].contiguous()
        return y if bias is None else y.add_(bias)

    return multiply


def in_blocks(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x·Wᵀ + b by small blocks of W, which MKL reads in place. From four rows on it copies a large W."""
    blocks = weight.unflatten(0, (-1, BLOCK)).mT
    y = torch.bmm(x.expand(len(blocks), -1, -1), blocks).transpose(0, 1).flatten(1)
    return y if bias is None else y.add_(bias)


def prepared(weight: Tensor, bias: Tensor | None, lasting: bool) -> Function:
    """As `unpacked`, but with a copy of the weights in a faster layout, wherever making it pays."""
    if not (PACK and suits_onednn(weight)):
        return unpacked(weight, bias)
    if not INTEL or weight.itemsize < 4:
        return packed(weight, bias, max(LARGE_PACKED // weight.numel(), 1 if lasting else 2))
    if weight.numel() >= WIDE:
        return packed(weight, bias, 4 if lasting else 16)
    stored = weight.T.contiguous().T if lasting else weight  # MKL is faster when it need not transpose
    return lambda x: F.linear(x, stored, bias)


def packed(weight: Tensor, bias: Tensor | None, fewest: int) -> Function:
    """x·Wᵀ + b, with W in oneDNN's layout for `fewest` rows or more. The first such call makes the copy."""
    rearranged, plain = functools.cache(lambda: PACK(weight.detach(), 32)), unpacked(weight, bias)
    return lambda x: onednn(x, rearranged(), bias) if x.shape[0] >= fewest else plain(x)


def onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padded = pad_rows(x)
    y = ONEDNN(padded, weight, bias, "none", [], "")
    return y if padded is x else y[: x.shape[0]]


def pad_rows(x: Tensor, multiple: int = 1, fill: int = 0) -> Tensor:
    """Add rows to x until their number is `round_up`'s."""
    spare = round_up(x.shape[0], multiple) - x.shape[0]
    return F.pad(x, (0, 0, 0, spare), value=fill) if spare else x


def round_up(size: int, multiple: int = 1) -> int:
    """Round up to one of eight sizes in each doubling, since oneDNN compiles a kernel for every shape."""
    return size + -size % max(2 ** size.bit_length() // 16, multiple)


Step.Kernels = TunedKernels

"""A training step's matmuls on a CPU: by the faster library, and in few different shapes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from crossdec.engines.cpu_tuning import AMD, ONEDNN, suits_onednn

ROW_STEP = 32  # rows are padded to a multiple of this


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

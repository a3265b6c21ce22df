"""Half-precision matmuls on a CPU, in few shapes.

A CPU compiles a kernel for each shape of such a matmul, and keeps about a thousand of them. Batches of
sentences have more shapes than that, so the rows are padded to round numbers.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

SIGNIFICANT_BITS, SMALLEST_STEP = 4, 32


def rounded(rows: int) -> int:
    """The next of eight sizes in each doubling."""
    step = max(1 << max(rows.bit_length() - SIGNIFICANT_BITS, 0), SMALLEST_STEP)
    return rows + -rows % step


def round_matrix(x: Tensor, dtype: torch.dtype) -> Tensor:  # (..., size) -> (rounded rows, size)
    """Converts and pads in one copy."""
    rows = x.shape[:-1].numel()
    matrix = x.new_empty((rounded(rows), x.shape[-1]), dtype=dtype)
    matrix[:rows].view(x.shape).copy_(x)
    matrix[rows:] = 0
    return matrix


def shaped_like(matrix: Tensor, shape: torch.Size) -> Tensor:
    """The inverse of `round_matrix`. Autograd would not let a view of the result be changed in place."""
    return matrix[: shape.numel()].view(*shape, matrix.shape[1]).detach()


class RoundLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu")
        matrix, weight = round_matrix(x, dtype), weight.to(dtype)
        ctx.save_for_backward(matrix if ctx.needs_input_grad[1] else None, weight)
        return shaped_like(F.linear(matrix, weight, bias), x.shape[:-1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        matrix = round_matrix(gradient, weight.dtype)
        return (
            shaped_like(matrix @ weight, gradient.shape[:-1]) if needed[0] else None,
            matrix.T @ x if needed[1] else None,
            matrix.sum(dim=0) if any(needed[2:]) else None,
        )


class RoundMatmuls(TorchFunctionMode):
    """Within it, this thread's linear layers run as `RoundLinear` under a CPU's autocast."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs and torch.is_autocast_enabled("cpu"):
            return RoundLinear.apply(*args)
        return func(*args, **(kwargs or {}))

# crossdec core: this file is copied into every saved model.
"""A model's weights as plain functions for decoding, with the projections of self-attention fused."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LARGE = 3 * 2**20  # multiplications from which oneDNN's product repays the cost of calling it
INTEL = hasattr(torch.cpu, "get_capabilities") and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")

Function = Callable[[Tensor], Tensor]


def linear(*layers: Any) -> Function:
    """The layers side by side, as one product."""
    if len(layers) == 1:
        return product(layers[0].weight, layers[0].bias)
    return product(torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers]))


def product(weight: Tensor, bias: Tensor | None) -> Function:
    """x·Wᵀ + b, for x of (rows, inputs), by the kernel that suits its size."""
    onednn = torch.backends.mkldnn.enabled and getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    few = weight.shape[1] // 8  # rows
    fewest, most = max(2, LARGE // weight.numel()), math.inf
    if INTEL:  # there F.linear is as fast, except on some tens of rows, or fewer for a large vocabulary
        fewest, most = fewest if weight.numel() > 2**23 else max(fewest, 16), few
    if not (onednn and weight.is_cpu and weight.dtype == torch.float32 and fewest < most):
        return lambda x: F.linear(x, weight, bias)

    def multiply(x: Tensor) -> Tensor:
        if not fewest <= (rows := x.shape[0]) <= most:
            return F.linear(x, weight, bias)
        if spare := round_up(rows) - rows:
            x = F.pad(x, (0, 0, 0, spare))
        if rows > few:
            return onednn(x, weight, bias, "none", [], "")[:rows]
        # oneDNN rearranges its second factor on every call, so that had better be the small one.
        y = onednn(weight, x, None, "none", [], "").T[:rows].contiguous()
        return y if bias is None else y.add_(bias)

    return multiply


def with_products(module: Any) -> Any:
    """A copy that shares the module's weights, and whose linear layers use `product`."""
    module = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            layer.__dict__["forward"] = functools.partial(on_rows, linear(layer))
    return module


def on_rows(function: Function, x: Tensor) -> Tensor:
    return function(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def round_up(size: int) -> int:
    """To one of four sizes in each doubling, since oneDNN compiles and keeps a kernel for every shape."""
    step = max(4, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


def norm(module: nn.Module) -> Function:
    if not isinstance(module, nn.LayerNorm):
        return lambda x: x
    arguments = module.normalized_shape, module.weight, module.bias, module.eps
    return lambda x: torch.layer_norm(x, *arguments)


class FusedLayer:
    def __init__(self, layer: Any) -> None:
        own, cross = layer.self_attn, layer.encoder_attn
        self.qkv, self.self_out = linear(own.q_proj, own.k_proj, own.v_proj), linear(own.out_proj)
        self.cross_q, self.cross_out = linear(cross.q_proj), linear(cross.out_proj)
        self.cross = cross
        self.cross_kv = linear(cross.k_proj), linear(cross.v_proj)
        self.fc1, self.fc2 = linear(layer.fc1), linear(layer.fc2)
        self.activation = torch.relu_ if isinstance(layer.activation, nn.ReLU) else layer.activation
        norms = layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm
        self.norms = [norm(module) for module in norms]

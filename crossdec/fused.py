# crossdec core: this file is copied into every saved model.
"""A decoder's weights as plain functions for step.py, with the projections of self-attention fused."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LARGE = 2**19  # weights from which oneDNN's product repays the cost of calling it

Function = Callable[[Tensor], Tensor]


def linear(*layers: Any) -> Function:
    """The layers side by side, as one product over (rows, d_model)."""
    weight, bias = layers[0].weight, layers[0].bias
    if len(layers) > 1:
        weight, bias = (torch.cat([getattr(each, name) for each in layers]) for name in ("weight", "bias"))
    onednn = torch.backends.mkldnn.enabled and getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    if not (onednn and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= LARGE):
        return lambda x: F.linear(x, weight, bias)

    def product(x: Tensor) -> Tensor:
        if len(x) == 1 or len(x) * weight.numel() < 8 * LARGE:
            return F.linear(x, weight, bias)
        if len(x) > weight.shape[1] // 8:
            return onednn(x, weight, bias, "none", [], "")
        # oneDNN rearranges its second factor on every call, so that had better be the small one.
        y = onednn(weight, x, None, "none", [], "").T.contiguous()
        return y if bias is None else y.add_(bias)

    return product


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

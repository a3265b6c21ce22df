# crossdec core: this file is copied into every saved model.
"""A model's weights as plain functions for step.py, with the projections of self-attention fused."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Function = Callable[[Tensor], Tensor]


class Matmuls:
    """How decoding multiplies by weights. The installed package has a subclass that is tuned for CPUs."""

    def __init__(self, model: Any, steps: int | None) -> None:
        """The weights will serve one batch for at most that many steps, or with None many batches."""

    def repeated(self, weight: Tensor, bias: Tensor | None) -> Function:
        """x·Wᵀ + b, for x of (rows, inputs), at every step."""
        return lambda x: F.linear(x, weight, bias)

    def once(self, weight: Tensor, bias: Tensor | None) -> Function:
        """The same, where preparing the weights would not pay."""
        return lambda x: F.linear(x, weight, bias)

    def some_rows(self, weight: Tensor, bias: Tensor | None, rows: Tensor) -> Function:
        """Those outputs only, at every step of one batch."""
        return self.once(weight[rows], None if bias is None else bias[rows])

    @staticmethod
    def encoding(source: Tensor) -> AbstractContextManager[Any]:
        """The context in which the encoder runs on these ids."""
        return nullcontext()

    @staticmethod
    def decoding(source: Tensor) -> AbstractContextManager[Any]:
        """The context in which the search runs."""
        return nullcontext()


def side_by_side(*layers: Any) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of one linear layer that does the work of these."""
    if len(layers) == 1:
        return layers[0].weight, layers[0].bias
    weight = torch.cat([layer.weight for layer in layers])
    if all(layer.bias is None for layer in layers):
        return weight, None
    biases = [weight.new_zeros(len(each.weight)) if each.bias is None else each.bias for each in layers]
    return weight, torch.cat(biases)


def as_function(module: nn.Module) -> Function:
    """Calling a module takes as long as a small operation, so the common ones are bypassed."""
    if type(module) is nn.LayerNorm:
        arguments = module.normalized_shape, module.weight, module.bias, module.eps
        return lambda x: torch.layer_norm(x, *arguments)
    return torch.relu_ if type(module) is nn.ReLU else module.forward


class LayerWeights:
    def __init__(self, layer: Any, matmuls: Matmuls) -> None:
        def linear(*layers: Any) -> Function:
            return matmuls.repeated(*side_by_side(*layers))

        self.own, self.cross = own, cross = layer.self_attn, layer.encoder_attn
        self.qkv, self.self_out = linear(own.q_proj, own.k_proj, own.v_proj), linear(own.out_proj)
        self.cross_q, self.cross_out = linear(cross.q_proj), linear(cross.out_proj)
        self.cross_kv = [matmuls.once(each.weight, each.bias) for each in (cross.k_proj, cross.v_proj)]
        self.fc1, self.fc2 = linear(layer.fc1), linear(layer.fc2)
        self.activation = as_function(layer.activation)
        norms = layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm
        self.norms = [as_function(module) for module in norms]
        self.normalize_before = layer.normalize_before

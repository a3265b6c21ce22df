"""Muon (Jordan et al., 2024) for the layers' matrices, and AdamW for everything else."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAMW_RMS = 0.2  # of a typical AdamW update; Muon's is scaled to it, so that one rate serves both


def orthogonalize(matrices: Tensor) -> Tensor:  # (count, rows, columns)
    """Move every singular value close to 1, keeping the singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False) else x
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class MuonWithAdamW(torch.optim.Optimizer):
    """Matrices of one shape are orthogonalized together, which for small ones is much faster."""

    def __init__(
        self, model: nn.Module, *, lr: float, weight_decay: float, betas: tuple[float, float], eps: float
    ) -> None:
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                matrix = parameter.ndim == 2
                groups[matrix and ".layers." in name, matrix].append(parameter)
        super().__init__(
            [
                {"params": parameters, "muon": muon, "weight_decay": weight_decay if matrix else 0.0}
                for (muon, matrix), parameters in groups.items()
            ],
            {"lr": lr, "betas": betas, "eps": eps},
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            (self.muon if group["muon"] else self.adam)(parameters, group)

    def slots(self, parameters: list[Any], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = (
                    torch.tensor(0.0) if name == "step" else torch.zeros_like(parameter)
                )
        return [self.state[parameter][name] for parameter in parameters]

    def muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        gradients, momenta = [p.grad for p in parameters], self.slots(parameters, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, MOMENTUM)
        by_shape = defaultdict(list)
        for index, parameter in enumerate(parameters):
            by_shape[parameter.shape].append(index)
        for shape, indices in by_shape.items():
            updates = orthogonalize(torch.stack([nesterov[index] for index in indices]))
            rate = group["lr"] * ADAMW_RMS * math.sqrt(max(shape))
            torch._foreach_add_([parameters[index] for index in indices], updates.unbind(), alpha=-rate)

    def adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        adam(
            parameters,
            [p.grad for p in parameters],
            self.slots(parameters, "exp_avg"),
            self.slots(parameters, "exp_avg_sq"),
            [],
            self.slots(parameters, "step"),
            foreach=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=group["eps"],
            maximize=False,
        )

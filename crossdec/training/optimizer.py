"""Muon (Jordan et al., 2024) for the layers' matrices, and AdamW for everything else."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from crossdec.training.sharding import shard_like, whole

MOMENTUM = 0.95
# Each iteration maps a singular value s to a·s + b·s³ + c·s⁵. Steep at first, then flat around 1.
NEWTON_SCHULZ = ((4.0848, -6.8946, 2.9270), (3.7418, -5.5913, 2.3037), (2.8366, -3.0525, 1.2012))
ADAMW_RMS = 0.2  # of a typical AdamW update; Muon's is scaled to it, so that one rate serves both


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:  # (count, rows, columns)
    """Move the singular values close to 1, with matmuls in `dtype`.

    Scaling each row by its overlap with the others (Boissin et al., 2025) starts them at most 1, and much
    nearer to it than dividing by the norm does, so that three iterations do the work of five.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    gram = x @ x.mT
    scale = gram.abs().sum(dim=-1, keepdim=True).clamp(min=1e-12).rsqrt()
    x, gram = x * scale, gram * scale * scale.mT
    for iteration, (a, b, c) in enumerate(NEWTON_SCHULZ):
        gram = x @ x.mT if iteration else gram
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class MuonWithAdamW(torch.optim.Optimizer):
    """Matrices of one shape are orthogonalized together, which for small ones is much faster."""

    def __init__(
        self,
        model: nn.Module,
        *,
        lr: float,
        weight_decay: float,
        betas: tuple[float, float],
        eps: float,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.dtype = dtype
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
            {"lr": lr, "betas": betas, "eps": eps, "fused": True},  # so that `step` loads onto the device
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
                    torch.zeros((), device=parameter.device)
                    if name == "step"
                    else torch.zeros_like(parameter)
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
            alike = [parameters[index] for index in indices]
            updates = orthogonalize(torch.stack([whole(nesterov[index]) for index in indices]), self.dtype)
            rate = group["lr"] * ADAMW_RMS * math.sqrt(max(shape))
            torch._foreach_add_(alike, list(map(shard_like, updates, alike)), alpha=-rate)

    def adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        adam(
            parameters,
            [p.grad.contiguous() for p in parameters],
            self.slots(parameters, "exp_avg"),
            self.slots(parameters, "exp_avg_sq"),
            [],
            self.slots(parameters, "step"),
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=group["eps"],
            maximize=False,
        )

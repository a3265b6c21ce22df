"""How the weights change: Muon (Jordan et al., 2024) with AdamW, and averaging the weights of a run."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from transformers import TrainerCallback, TrainingArguments

from crossdec.training.distributed import shard_like, whole

MOMENTUM = 0.95
# Each iteration maps a singular value s to a·s + b·s³ + c·s⁵. Steep at first, then flat around 1.
NEWTON_SCHULZ = ((4.0848, -6.8946, 2.9270), (3.7418, -5.5913, 2.3037), (2.8366, -3.0525, 1.2012))
ADAMW_RMS = 0.2  # of a typical AdamW update; Muon's is scaled to it, so that one rate serves both
# What a checkpoint stores for each parameter, beside the optimizer's state: the running mean, the number of
# steps in the final mean, and the optimizer's own weights while the model holds the averaged ones.
AVERAGING_SLOTS = ("average", "averaged", "trained")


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
    """Muon for the layers' matrices, batched by shape for speed, and fused AdamW for everything else."""

    def __init__(self, model: nn.Module, args: TrainingArguments) -> None:
        self.dtype = torch.bfloat16 if args.bf16 else torch.float32
        betas = args.adam_beta1, args.adam_beta2
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                matrix = parameter.ndim == 2
                groups[matrix and ".layers." in name, matrix].append(parameter)
        super().__init__(  # with `fused`, a stored `step` is loaded onto the device
            [
                {"params": parameters, "muon": muon, "weight_decay": args.weight_decay if matrix else 0.0}
                for (muon, matrix), parameters in groups.items()
            ],
            {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon, "fused": True},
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
        """Return each parameter's tensor of this name in the state, which starts as zeros."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                zero = torch.zeros((), device=parameter.device)
                self.state[parameter][name] = zero if name == "step" else torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]

    def muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        gradients, momenta = [p.grad for p in parameters], self.slots(parameters, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch._foreach_mul(momenta, MOMENTUM)  # torch 2.10 has no `_foreach_lerp` for shards
        torch._foreach_add_(nesterov, gradients, alpha=1 - MOMENTUM)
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


class Averaging(TrainerCallback):
    """Validates and ends a run on averaged weights, while training goes on from the optimizer's own.

    `average_last` takes the mean over the last steps, which evens out the noise of single updates. `retain`
    mixes in the initial weights (Wortsman et al., 2022), so that a fine-tuned model keeps what it knew. This
    callback must follow the user's, so that it sees whether any of them asks to evaluate or stop.
    """

    def __init__(self, progress: Callable[[], float]) -> None:
        self.progress = progress  # returns the share of the budget that is used
        self.initial: dict[str, Tensor] = {}  # by name, in host memory
        self.state: dict[nn.Parameter, dict[str, Tensor]] = {}  # see AVERAGING_SLOTS

    def remember(self, model: nn.Module) -> None:
        """Keep the initial weights, for `retain`."""
        self.initial = {name: each.detach().to("cpu", copy=True) for name, each in trainable(model).items()}

    @torch.no_grad()
    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        """Give the model the optimizer's own weights back."""
        for parameter, slots in self.state.items():
            if "trained" in slots:
                parameter.copy_(slots.pop("trained"))

    @torch.no_grad()
    def on_step_end(self, args: Any, state: Any, control: Any, *, model: nn.Module, **kwargs: Any) -> None:
        """Add the latest weights to the mean, which in the budget's last share is exact.

        Before it, early stopping may end the run on any step. So older weights then fade, at the rate that
        gives them the same mean age as that share of the steps so far has.
        """
        if args.average_last:
            final, span = self.progress() > 1 - args.average_last, args.average_last * state.global_step
            for parameter in trainable(model).values():
                slots = self.state.setdefault(parameter, {})
                if "average" not in slots:
                    slots["average"], slots["averaged"] = parameter.detach().clone(), torch.tensor(0.0)
                slots["averaged"] = slots["averaged"] + 1 if final else torch.tensor(0.0)
                weight = 1 / float(slots["averaged"]) if final else min(2 / (span + 1), 1.0)
                slots["average"].lerp_(parameter, weight)
        self.on_epoch_end(args, state, control, model=model)

    @torch.no_grad()
    def on_epoch_end(self, args: Any, state: Any, control: Any, *, model: nn.Module, **kwargs: Any) -> None:
        """Put the averaged weights into the model, if it is about to be validated or the run ends."""
        needed = control.should_evaluate or control.should_training_stop
        if not (needed and (args.average_last or args.retain)):
            return
        for name, parameter in trainable(model).items():
            slots = self.state.setdefault(parameter, {})
            if "trained" in slots:
                continue
            slots["trained"] = parameter.detach().clone()
            if args.average_last:
                parameter.copy_(slots.get("average", parameter))
            if args.retain:
                initial = shard_like(self.initial[name].to(parameter.device), parameter)
                own = args.retain_embeddings if "embed_tokens" in name or "lm_head" in name else None
                parameter.lerp_(initial, args.retain if own is None else own)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.initial, self.state = {}, {}


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}

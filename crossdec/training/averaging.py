"""Validating and ending a run on averaged weights, while training goes on from the optimizer's own.

`average_last` takes the mean over the last steps, which evens out the noise of single updates. `retain` mixes
in the initial weights (Wortsman et al., 2022), so that a fine-tuned model keeps what it knew.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState

from crossdec.training.budget import Budget
from crossdec.training.sharding import shard_like

# What a checkpoint stores for each parameter, beside the optimizer's state: the running mean, the number of
# steps in the final mean, and the optimizer's own weights while the model holds the averaged ones.
SLOTS = ("average", "averaged", "trained")


class Averaging(TrainerCallback):
    """It must be the last callback, so that it sees whether any other asks to evaluate or stop."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.initial: dict[str, Tensor] = {}  # by name, in host memory
        self.state: dict[nn.Parameter, dict[str, Tensor]] = {}

    def remember(self, model: nn.Module) -> None:
        self.initial = {name: each.detach().to("cpu", copy=True) for name, each in trainable(model).items()}

    @torch.no_grad()
    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        for parameter, slots in self.state.items():
            if "trained" in slots:
                parameter.copy_(slots.pop("trained"))

    @torch.no_grad()
    def on_step_end(
        self, args: Any, state: TrainerState, control: TrainerControl, *, model: nn.Module, **kwargs: Any
    ) -> None:
        if args.average_last:
            share = self.budget.share(state.global_step, state.max_steps)
            self.add_to_mean(
                model, final=share > 1 - args.average_last, span=args.average_last * state.global_step
            )
        self.on_epoch_end(args, state, control, model=model)

    def add_to_mean(self, model: nn.Module, *, final: bool, span: float) -> None:
        """In the budget's last share the mean is exact.

        Before it, early stopping may end the run on any step. So older weights then fade, at the rate that
        gives them the same mean age as the last `span` steps have.
        """
        for parameter in trainable(model).values():
            slots = self.state.setdefault(parameter, {})
            if "average" not in slots:
                slots["average"], slots["averaged"] = parameter.detach().clone(), torch.tensor(0.0)
            slots["averaged"] = slots["averaged"] + 1 if final else torch.tensor(0.0)
            weight = 1 / float(slots["averaged"]) if final else min(2 / (span + 1), 1.0)
            slots["average"].lerp_(parameter, weight)

    @torch.no_grad()
    def on_epoch_end(
        self, args: Any, state: TrainerState, control: TrainerControl, *, model: nn.Module, **kwargs: Any
    ) -> None:
        if not (control.should_evaluate or control.should_training_stop):
            return
        for name, parameter in trainable(model).items():
            slots = self.state.setdefault(parameter, {})
            if "trained" in slots:
                continue
            slots["trained"] = parameter.detach().clone()
            if args.average_last:
                parameter.copy_(slots.get("average", parameter))
            if args.retain:
                parameter.lerp_(shard_like(self.initial[name].to(parameter.device), parameter), args.retain)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.initial, self.state = {}, {}


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}

"""Ending a run on the mean of its last weights, which evens out the noise of single updates."""

from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from crossdec.training.budget import Budget


class Averaging(TrainerCallback):
    """The running mean lives in the optimizer's state, and so in every checkpoint."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    @torch.no_grad()
    def on_step_end(
        self, args: Any, state: TrainerState, control: TrainerControl, *, optimizer: Any, **kwargs: Any
    ) -> None:
        share = self.budget.share(state.global_step, state.max_steps)
        if share <= 1 - args.average_last:
            return
        for parameter, slots in optimizer.state.items():
            if "average" not in slots:
                slots["average"], slots["averaged"] = torch.zeros_like(parameter), torch.tensor(0.0)
            slots["averaged"] = slots["averaged"].float().cpu() + 1
            slots["average"].lerp_(parameter, 1 / float(slots["averaged"]))
            if share >= 1:
                parameter.copy_(slots["average"])

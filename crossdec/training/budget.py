"""How much of a run's steps or minutes is used, and the learning rate that follows from it."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed
from transformers import TrainerCallback, TrainerControl, TrainerState

from crossdec.training.arguments import CrossDecTrainingArguments

DECAY_SHARE = 0.7  # the rate falls in a line to zero over this last part of the budget
LONGEST_WARMUP = 0.1  # of the budget, so that a short run reaches its peak rate
LONGEST_PAUSE = 0.05  # of a time budget: a slower evaluation runs only at the end


@dataclass
class Tally:
    """What a run has used so far. Checkpoints store it."""

    target_tokens: int = 0
    train_runtime: float = 0.0  # seconds in training steps
    seconds: float = 0.0  # of the time budget
    time_share: float = 0.0  # from 0 at the first step to 1 at the last
    pause: float = 0.0  # seconds that the latest evaluation and its checkpoint took


class Budget(TrainerCallback):
    def __init__(self) -> None:
        self.tally = Tally()
        self.head_start = Tally()  # what the caller used before `train()`
        self.last_lap = time.monotonic()
        self.evaluating = False  # between the steps of a run
        self.stop_requested = False  # may be set at any moment, as by a signal handler
        self.interrupted = False  # the request, once every process has heard of it

    def share(self, step: int, max_steps: int) -> float:
        return min(max(step / max_steps, self.tally.time_share), 1.0)

    def rate(self, step: int, max_steps: int, warmup_steps: float) -> float:
        """The share of the peak learning rate for the update after `step` steps: up, flat, then down."""
        share, next_share = self.share(step, max_steps), self.share(step + 1, max_steps)
        if warmup_steps >= 1:
            warmup = max((step + 1) / warmup_steps, next_share / LONGEST_WARMUP)
        else:
            warmup = next_share / warmup_steps if warmup_steps else 1.0
        return min(warmup, 1.0, (1 - share) / DECAY_SHARE)

    def lap(self) -> float:
        now = time.monotonic()
        seconds, self.last_lap = now - self.last_lap, now
        self.tally.seconds += seconds
        return seconds

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.last_lap = time.monotonic()

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.evaluating:
            self.tally.pause = self.lap()

    def on_save(self, *args: Any, **kwargs: Any) -> None:
        seconds = self.lap()
        self.tally.pause += seconds if self.evaluating else 0.0

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.evaluating = False

    def on_step_end(
        self, args: CrossDecTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        tally, step_seconds = self.tally, self.lap()
        tally.train_runtime += step_seconds
        share_before = tally.time_share
        if args.max_minutes is not None:
            # Keep time for the last evaluation, and stop rather than start a step that would not fit.
            left = 60 * args.max_minutes - tally.seconds - tally.pause
            tally.time_share += (
                (1 - share_before) * step_seconds / (step_seconds + left) if left > step_seconds else 1
            )

        agreed = [min(tally.time_share, 1.0), tally.pause, float(self.stop_requested)]
        if args.world_size > 1:  # clocks differ, and every process must do the same at the same step
            values = torch.tensor(agreed, dtype=torch.float64, device=args.device)
            distributed.all_reduce(values, distributed.ReduceOp.MAX)
            agreed = values.tolist()
        tally.time_share, tally.pause, self.interrupted = agreed[0], agreed[1], bool(agreed[2])

        if args.max_minutes is not None:
            self.follow_the_clock(
                args, control, share_before, quick=tally.pause < LONGEST_PAUSE * 60 * args.max_minutes
            )
        if self.interrupted and control.should_training_stop:
            self.interrupted = False  # this was the last step anyway
        elif self.interrupted:
            control.should_save = control.should_training_stop = True
        self.evaluating = control.should_evaluate

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.log_history and self.evaluating:
            state.log_history[-1].update(
                seconds=round(self.tally.seconds, 1), target_tokens=self.tally.target_tokens
            )

    def follow_the_clock(
        self, args: CrossDecTrainingArguments, control: TrainerControl, share_before: float, *, quick: bool
    ) -> None:
        share = self.tally.time_share
        last = share >= 1

        def due(strategy: str, every: float | None) -> bool:
            if strategy == "no" or last:
                return strategy != "no"
            if strategy != "steps" or not every or every >= 1:
                return False
            return math.floor(share / every) > math.floor(share_before / every)

        control.should_training_stop |= last
        control.should_log |= due(args.logging_strategy, args.logging_steps)
        control.should_evaluate |= due(args.eval_strategy, args.eval_steps) and (quick or last)
        control.should_save |= due(args.save_strategy, args.save_steps)

"""The progress bar: the share of the budget, time left, speed, loss and the latest validation score."""

import sys
import time
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerState

from crossdec.training.budget import Budget

LAYOUT = "{percentage:3.0f}%|{bar:20}| {desc} left{postfix}"
SECONDS_BETWEEN_LINES = 30  # a file or a pipe gets whole lines, since it cannot redraw one


class Progress(TrainerCallback):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.figures: dict[str, str] = {}

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.began = self.printed = time.monotonic()
        self.first_share = self.budget.share(state.global_step, state.max_steps)
        drawn = state.is_world_process_zero and sys.stderr.isatty()
        self.bar = tqdm(bar_format="{desc}", disable=not drawn)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        now, tally = time.monotonic(), self.budget.tally
        speed = f"{tally.target_tokens / max(tally.train_runtime, 1e-9):,.0f} tokens/s"
        share, elapsed = self.budget.share(state.global_step, state.max_steps), now - self.began
        left = elapsed * (1 - share) / max(share - self.first_share, 1e-9)
        if args.max_minutes is not None and share == tally.time_share < 1:  # the clock will end this run
            left = max(60 * args.max_minutes - tally.seconds, 0.0)
        line = tqdm.format_meter(
            share,
            total=1.0,
            elapsed=elapsed,
            prefix=tqdm.format_interval(left),
            bar_format=LAYOUT,
            postfix=", ".join([f"step {state.global_step}", speed, *self.figures.values()]),
        )
        if not self.bar.disable:
            self.bar.set_description_str(line)
        elif state.is_world_process_zero and (
            now - self.printed > SECONDS_BETWEEN_LINES or control.should_training_stop
        ):
            print(line, file=sys.stderr, flush=True)
            self.printed = now

    def on_log(
        self, args: Any, state: TrainerState, control: Any, logs: dict[str, float], **kwargs: Any
    ) -> None:
        for key, name in (("loss", "loss"), ("eval_bleu", "BLEU")):
            if key in logs:
                self.figures[key] = f"{name} {logs[key]:.2f}"

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

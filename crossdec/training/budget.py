"""How much of a run's steps or minutes is used, the learning rate that follows, and the progress bar."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.distributed import HostGroup

LONGEST_WARMUP = 0.1  # of the budget, so that a short run reaches its peak rate
LONGEST_PAUSE = 0.1  # of the training since the latest evaluation: a slower one waits for a later turn
# At these shares of a time budget, one batch is evaluated to estimate how long a whole evaluation takes.
REHEARSALS = (0.04, 0.85)
PACE_WINDOW = 10.0  # seconds of training steps over which the machine's speed is measured
WORST_SLOWDOWN = 4.0  # a longer step is a stall, as after Ctrl-Z, and says nothing of the next ones
BAR_LAYOUT = "{percentage:3.0f}%|{bar:20}| {desc} left{postfix}"
SECONDS_BETWEEN_LINES = 30  # a file or a pipe gets whole lines, since it cannot redraw one


@dataclass
class Tally:
    """What a run has used so far. Checkpoints store it."""

    target_tokens: int = 0
    train_runtime: float = 0.0  # seconds in training steps
    seconds: float = 0.0  # of the time budget
    time_share: float = 0.0  # from 0 at the first step to 1 at the last
    pause: float = 0.0  # seconds that the latest evaluation and its checkpoint took
    closing: float = 0.0  # seconds that the caller needs after `train()`


class Budget(TrainerCallback):
    """Counts a run's steps and time, and under `max_minutes` says when to log, evaluate, save and stop.

    `rehearse` evaluates a sample, and returns how many times larger the whole evaluation is, or else 0.
    """

    def __init__(
        self, args: CrossDecTrainingArguments, processes: HostGroup, rehearse: Callable[[], float]
    ) -> None:
        self.args, self.processes, self.rehearse = args, processes, rehearse
        self.head_start = Tally()  # what the caller used before `train()`, and needs after it
        self.stop_requested = False  # may be set at any moment, as by a signal handler
        self.start()

    def start(self, resumed: dict[str, Any] | None = None) -> None:
        """Begin a run from the head start, and from the state of a checkpoint that it resumes."""
        self.tally, self.last_lap = replace(self.head_start), time.monotonic()
        self.unevaluated = 0.0  # seconds of training since the latest evaluation
        self.recent_seconds = self.recent_steps = 0.0  # sums in which older steps fade
        self.pace_at_pause = 0.0  # seconds a step, when `tally.pause` was measured
        self.interrupted = False  # `stop_requested`, once every process has heard of it
        self.decayed = False  # whether any update so far was past the peak rate
        self.decays_next = False  # whether the next one is
        if resumed:
            self.tally = tally = Tally(**resumed["tally"])
            self.decayed = resumed["decayed"]
            before, now = 60 * (resumed["max_minutes"] or 0), 60 * (self.args.max_minutes or 0)
            if 0 < before < now and not self.decayed:  # so far the run is also the start of a longer one
                left = max(before - tally.seconds, 0.0)
                tally.time_share *= left / (left + (1 - tally.time_share) * (now - before))
            tally.seconds += self.head_start.seconds
            tally.closing = self.head_start.closing

    def share(self, step: int, max_steps: int) -> float:
        """Return the share of the budget that is used: of the steps or of the time, whichever is larger."""
        return min(max(step / max_steps, self.tally.time_share), 1.0)

    def rate(self, step: int, max_steps: int) -> float:
        """Return the share of the peak rate for the update after `step` steps: up, flat, then down."""
        warmup_steps, decay_share = self.args.warmup_steps, self.args.decay_share
        share, next_share = self.share(step, max_steps), self.share(step + 1, max_steps)
        if warmup_steps >= 1:
            warmup = max((step + 1) / warmup_steps, next_share / LONGEST_WARMUP)
        else:
            warmup = next_share / warmup_steps if warmup_steps else 1.0
        return min(warmup, 1.0, (1 - share) / decay_share if decay_share else 1.0)

    def look_ahead(self, state: TrainerState) -> None:
        """Note whether the next update is past the peak rate."""
        share = self.share(state.global_step, state.max_steps)
        self.decays_next = share >= 1 or share > 1 - self.args.decay_share

    def lap(self) -> float:
        """Add the seconds since the last call to the tally, and return them."""
        now = time.monotonic()
        seconds, self.last_lap = now - self.last_lap, now
        self.tally.seconds += seconds
        return seconds

    @property
    def pace(self) -> float:
        """The seconds that a step has taken lately."""
        return self.recent_seconds / self.recent_steps if self.recent_steps else 0.0

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.look_ahead(state)
        self.lap()

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        tally = self.tally
        state.log_history[-1].update(seconds=round(tally.seconds, 1), target_tokens=tally.target_tokens)
        if self.unevaluated:  # or else this is a further set of the same evaluation
            tally.pause = 0.0
        tally.pause += self.lap()
        self.unevaluated, self.pace_at_pause = 0.0, self.pace

    def on_save(self, *args: Any, **kwargs: Any) -> None:
        seconds = self.lap()
        self.tally.pause += 0.0 if self.unevaluated else seconds

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.interrupted:  # the run ends on its latest weights, which may never have been evaluated
            state.best_model_checkpoint = None

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        tally, step_seconds = self.tally, self.lap()
        tally.train_runtime += step_seconds
        self.unevaluated += step_seconds
        share_before, quick = tally.time_share, True
        if args.max_minutes is not None:
            quick = self.spend(step_seconds, 60 * args.max_minutes)
        # Clocks differ, and every process must do the same at the same step.
        agreed = self.processes.reduce([tally.time_share, not quick, self.stop_requested], "MAX")
        tally.time_share, quick, self.interrupted = agreed[0], not agreed[1], bool(agreed[2])
        self.decayed |= self.decays_next
        self.look_ahead(state)

        if args.max_minutes is not None:
            may_evaluate = (quick or tally.time_share >= 1) and state.global_step >= args.eval_delay
            self.follow_the_clock(control, share_before, may_evaluate)
        if control.should_training_stop:
            self.interrupted = False  # this was the last step anyway
        elif self.interrupted:
            control.should_save = control.should_training_stop = True

    def spend(self, step_seconds: float, budget: float) -> bool:
        """Advance `time_share` by one step. Return whether there is time to evaluate before the end."""
        tally, kept = self.tally, math.exp(-step_seconds / PACE_WINDOW)
        self.recent_seconds = kept * self.recent_seconds + step_seconds
        self.recent_steps = kept * self.recent_steps + 1
        slowdown = min(max(self.pace / self.pace_at_pause, 1.0), WORST_SLOWDOWN) if self.pace_at_pause else 1
        # Keep time for the last evaluation, and stop rather than start a step that would not fit.
        left = budget - tally.seconds - (tally.pause + tally.closing) * slowdown
        gained = (1 - tally.time_share) * step_seconds / (step_seconds + left) if left > step_seconds else 1
        tally.time_share = min(tally.time_share + gained, 1.0)
        return tally.pause * slowdown < min(LONGEST_PAUSE * self.unevaluated, left)

    def follow_the_clock(self, control: TrainerControl, share_before: float, may_evaluate: bool) -> None:
        """Ask for whatever the latest step has made due, where an interval below 1 is a share of the time."""
        args, share = self.args, self.tally.time_share
        last = share >= 1

        def due(strategy: str, every: Any) -> bool:
            if last:
                return strategy != "no"
            return strategy == "steps" and 0 < every < 1 and int(share / every) > int(share_before / every)

        control.should_training_stop |= last
        control.should_log |= due(args.logging_strategy, args.logging_steps)
        control.should_evaluate |= may_evaluate and due(args.eval_strategy, args.eval_steps)
        control.should_save |= due(args.save_strategy, args.save_steps)

        rehearsal = any(share_before < each <= share for each in REHEARSALS)
        rehearsal &= args.eval_strategy != "no" and not (last or control.should_evaluate)
        if rehearsal and (times := self.rehearse()):
            self.tally.pause, self.pace_at_pause = times * self.lap(), self.pace


class Progress(TrainerCallback):
    """Shows the share of the budget, the time left, the speed, the loss and the latest BLEU."""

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
            bar_format=BAR_LAYOUT,
            postfix=", ".join([f"step {state.global_step}", speed, *self.figures.values()]),
        )
        line_is_due = now - self.printed > SECONDS_BETWEEN_LINES or control.should_training_stop
        if not self.bar.disable:
            self.bar.set_description_str(line)
        elif state.is_world_process_zero and line_is_due:
            print(line, file=sys.stderr, flush=True)
            self.printed = now

    def on_log(self, *args: Any, logs: dict[str, float], **kwargs: Any) -> None:
        for key, name in (("loss", "loss"), ("eval_bleu", "BLEU")):
            if key in logs:
                self.figures[key] = f"{name} {logs[key]:.2f}"

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

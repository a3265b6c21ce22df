"""How much of a run's steps or minutes is used, the learning rate that follows, and the progress bar."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from crossdec.training import DECAY_SHARE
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

    def extend(self, minutes: float, new_minutes: float) -> None:
        """Make `time_share` a share of a longer budget."""
        left = max(60 * minutes - self.seconds, 0.0)
        self.time_share *= left / (left + (1 - self.time_share) * 60 * (new_minutes - minutes))


class Pace:
    """Measures how much slower the latest steps are than those before the latest `mark`."""

    def __init__(self) -> None:
        self.seconds = self.steps = 0.0  # sums in which older steps fade
        self.marked = 0.0

    def add(self, seconds: float) -> None:
        kept = math.exp(-seconds / PACE_WINDOW)
        self.seconds, self.steps = kept * self.seconds + seconds, kept * self.steps + 1

    def mark(self) -> None:
        self.marked = self.seconds / self.steps if self.steps else 0.0

    @property
    def slowdown(self) -> float:
        ratio = self.seconds / self.steps / self.marked if self.marked else 1.0
        return min(max(ratio, 1.0), WORST_SLOWDOWN)


class Budget(TrainerCallback):
    """Counts a run's steps and time, and under `max_minutes` says when to log, evaluate, save and stop.

    `rehearse` evaluates a sample, and returns how many times larger the whole evaluation is, or else 0.
    """

    def __init__(
        self,
        decay_share: float = DECAY_SHARE,
        processes: HostGroup | None = None,
        rehearse: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self.decay_share, self.processes, self.rehearse = decay_share, processes or HostGroup(1), rehearse
        self.tally, self.pace = Tally(), Pace()
        self.head_start = Tally()  # what the caller used before `train()`, and needs after it
        self.last_lap = time.monotonic()
        self.unevaluated = 0.0  # seconds of training since the latest evaluation
        self.evaluating = False  # between the steps of a run
        self.stop_requested = False  # may be set at any moment, as by a signal handler
        self.interrupted = False  # the request, once every process has heard of it
        self.decayed = False  # whether any update so far was past the peak rate
        self.decays_next = False  # whether the next one is

    def start(self, max_minutes: float | None, resumed: dict[str, Any] | None) -> None:
        """Begin a run's tally from the head start, and from the state of a checkpoint that it resumes."""
        self.tally, self.decayed = replace(self.head_start), False
        if resumed:
            self.tally, self.decayed = Tally(**resumed["tally"]), resumed["decayed"]
            before, now = resumed["max_minutes"] or 0, max_minutes or 0
            if 0 < before < now and not self.decayed:  # so far the run is also the start of a longer one
                self.tally.extend(before, now)
            self.tally.seconds += self.head_start.seconds
            self.tally.closing = self.head_start.closing

    def count(self, target_tokens: int) -> None:
        self.tally.target_tokens += target_tokens

    def share(self, step: int, max_steps: int) -> float:
        """Return the share of the budget that is used: of the steps or of the time, whichever is larger."""
        return min(max(step / max_steps, self.tally.time_share), 1.0)

    def rate(self, step: int, max_steps: int, warmup_steps: float) -> float:
        """Return the share of the peak rate for the update after `step` steps: up, flat, then down."""
        share, next_share = self.share(step, max_steps), self.share(step + 1, max_steps)
        if warmup_steps >= 1:
            warmup = max((step + 1) / warmup_steps, next_share / LONGEST_WARMUP)
        else:
            warmup = next_share / warmup_steps if warmup_steps else 1.0
        return min(warmup, 1.0, (1 - share) / self.decay_share if self.decay_share else 1.0)

    def look_ahead(self, state: TrainerState) -> None:
        """Note whether the next update is past the peak rate."""
        share = self.share(state.global_step, state.max_steps)
        self.decays_next = share >= 1 or share > 1 - self.decay_share

    @property
    def leaves_peak(self) -> bool:
        """Whether the latest update was the last at the peak rate."""
        return self.decays_next and not self.decayed

    def lap(self) -> float:
        """Add the seconds since the last call to the tally, and return them."""
        now = time.monotonic()
        seconds, self.last_lap = now - self.last_lap, now
        self.tally.seconds += seconds
        return seconds

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.pace, self.unevaluated, self.interrupted = Pace(), 0.0, False
        self.look_ahead(state)
        self.lap()

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.evaluating:
            self.tally.pause += self.lap()  # each of several evaluation sets adds its time
            self.unevaluated = 0.0
            self.pace.mark()

    def on_save(self, *args: Any, **kwargs: Any) -> None:
        seconds = self.lap()
        self.tally.pause += seconds if self.evaluating else 0.0

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if control.should_evaluate:
            self.evaluating, self.tally.pause = True, 0.0
        if self.interrupted:  # the run ends on its latest weights, which may never have been evaluated
            state.best_model_checkpoint = None

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.evaluating = False

    def on_step_end(
        self, args: CrossDecTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        tally, step_seconds = self.tally, self.lap()
        tally.train_runtime += step_seconds
        self.unevaluated += step_seconds
        self.pace.add(step_seconds)
        share_before, quick = tally.time_share, True
        if args.max_minutes is not None:
            quick = self.spend(step_seconds, 60 * args.max_minutes)
        # Clocks differ, and every process must do the same at the same step.
        agreed = self.processes.maximum([tally.time_share, not quick, self.stop_requested])
        tally.time_share, quick, self.interrupted = agreed[0], not agreed[1], bool(agreed[2])
        self.decayed |= self.decays_next
        self.look_ahead(state)

        if args.max_minutes is not None:
            may_evaluate = (quick or tally.time_share >= 1) and state.global_step >= args.eval_delay
            self.follow_the_clock(args, control, share_before, may_evaluate)
        if self.interrupted and control.should_training_stop:
            self.interrupted = False  # this was the last step anyway
        elif self.interrupted:
            control.should_save = control.should_training_stop = True
        self.evaluating = control.should_evaluate
        if self.evaluating:
            tally.pause = 0.0

    def spend(self, step_seconds: float, budget: float) -> bool:
        """Advance `time_share` by one step. Return whether there is time to evaluate before the end."""
        tally = self.tally
        pause = tally.pause * self.pace.slowdown
        # Keep time for the last evaluation, and stop rather than start a step that would not fit.
        left = budget - tally.seconds - pause - tally.closing * self.pace.slowdown
        gained = (1 - tally.time_share) * step_seconds / (step_seconds + left) if left > step_seconds else 1
        tally.time_share = min(tally.time_share + gained, 1.0)
        return pause < min(LONGEST_PAUSE * self.unevaluated, left)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.log_history and self.evaluating:
            state.log_history[-1].update(
                seconds=round(self.tally.seconds, 1), target_tokens=self.tally.target_tokens
            )

    def follow_the_clock(
        self,
        args: CrossDecTrainingArguments,
        control: TrainerControl,
        share_before: float,
        may_evaluate: bool,
    ) -> None:
        """Ask for whatever the latest step has made due, where an interval below 1 is a share of the time."""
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
        control.should_evaluate |= may_evaluate and due(args.eval_strategy, args.eval_steps)
        control.should_save |= due(args.save_strategy, args.save_steps)

        rehearsal = any(share_before < each <= share for each in REHEARSALS)
        rehearsal &= args.eval_strategy != "no" and not (last or control.should_evaluate)
        if rehearsal and (times := self.rehearse()):
            self.tally.pause = times * self.lap()
            self.pace.mark()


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

"""Watching a run of `crossdec train`: its records on disk, and stopping it early."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState
from transformers.utils.logging import EmptyTqdm, set_tqdm_hook

from crossdec.training.budget import Budget
from crossdec.training.recipe.output import OutputFolder

logger = logging.getLogger(__name__)


class Records(TrainerCallback):
    """Keeps the log and its picture on disk, and asks for the checkpoints of `--save-steps`."""

    def __init__(self, folder: OutputFolder, save_steps: int | None) -> None:
        self.folder, self.save_steps = folder, save_steps

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        control.should_save |= bool(self.save_steps and state.global_step % self.save_steps == 0)

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.folder.write_log(state.log_history)
            if state.log_history and "eval_loss" in state.log_history[-1]:
                self.folder.write_curves(state.log_history)


class Patience(TrainerCallback):
    """Stops once so many validations have followed the best. It reads them from the log, so it resumes."""

    def __init__(self, validations: int | None) -> None:
        self.validations = validations

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        best = state.best_global_step or state.global_step
        worse = sum("eval_loss" in entry and entry["step"] > best for entry in state.log_history)
        if self.validations and worse >= self.validations and not control.should_training_stop:
            logger.info("Stopping, since the last %d validations found no better model.", worse)
            control.should_training_stop = True


@contextmanager
def one_progress_bar() -> Iterator[None]:
    """Reports go above the run's bar, and transformers draws none for each checkpoint that it saves."""
    hook = set_tqdm_hook(lambda _, args, kwargs: EmptyTqdm(*args, **kwargs))
    try:
        with logging_redirect_tqdm([logging.getLogger("crossdec")]):
            yield
    finally:
        set_tqdm_hook(hook)


@contextmanager
def stopping_on_signals(budget: Budget) -> Iterator[None]:
    """Ctrl-C and SIGTERM end training after the current step. A second Ctrl-C does not wait."""

    def request_stop(number: int, frame: Any) -> None:
        if budget.stop_requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        budget.stop_requested = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

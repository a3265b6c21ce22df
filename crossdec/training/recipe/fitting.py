"""Setting up the trainer for a run of `crossdec train`, and seeing it through."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import datasets
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState
from transformers.trainer_utils import get_last_checkpoint
from transformers.utils import is_torch_tf32_available

from crossdec.errors import InputError
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.budget import Budget
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import OutputFolder
from crossdec.training.recipe.plan import Hardware, Plan, number_format
from crossdec.training.trainer import CrossDecTrainer

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 6.0  # of the time budget, kept for saving the model and leaving
EVALUATION_LOGITS = 2**27


def training_arguments(
    options: Options, plan: Plan, hardware: Hardware, task: str, evaluation_rows: int
) -> CrossDecTrainingArguments:
    dtype = number_format(options, plan.shape, hardware)
    minutes, every = options.time_limit, validation_interval(options)
    return CrossDecTrainingArguments(
        output_dir=str(options.output),
        max_minutes=minutes and max(minutes - CLOSING_SECONDS / 60, 1e-9),
        max_steps=options.max_steps or -1,
        seed=options.seed,
        batch_tokens=max(plan.batch_tokens // hardware.processes, plan.batch_parts),
        batch_parts=plan.batch_parts,
        muon=plan.muon,
        learning_rate=plan.learning_rate,
        weight_decay=plan.weight_decay,
        label_smoothing_factor=options.label_smoothing,
        reverse_first=plan.reverse_first,
        consistency_after=plan.consistency_after,
        average_last=options.average_last,
        use_cpu=not hardware.gpu,
        bf16=dtype == "bfloat16",
        fp16=dtype == "float16",
        tf32=is_torch_tf32_available() or None,
        eval_strategy="steps",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        logging_steps=20,
        per_device_eval_batch_size=evaluation_rows,
        predict_with_generate=True,
        generation_num_beams=1,
        load_best_model_at_end=True,
        metric_for_best_model=options.metric or ("chrf" if task == "text2text" else "bleu"),
        ddp_find_unused_parameters=False,
        disable_tqdm=False,
        report_to="none",
    )


def evaluation_rows(valid: datasets.Dataset, vocab_size: int) -> int:
    """Pairs in a validation batch, which holds all of its logits at once."""
    longest = max(map(len, valid["labels"]))
    return min(max(EVALUATION_LOGITS // (longest * vocab_size), 1), 64)


def validation_interval(options: Options) -> float:
    """In steps, or as a share of the time. A short run validates less often, and a long one more."""
    times = 20 if options.patience else 5
    if options.max_steps:
        return min(max(-(-options.max_steps // times), 1000 // times), 2000)
    minutes = options.time_limit or 1.0
    return 2.5 / times if minutes < 2.5 else min(1 / times, 10 / minutes)


def fit(trainer: CrossDecTrainer, options: Options, started: float) -> dict[str, Any]:
    """Train, and return what goes into train_results.json."""
    results: dict[str, Any] = {"finished": True, "steps": 0, "target_tokens": 0, "train_runtime": 0.0}
    if options.max_steps == 0:
        return results
    budget = trainer._budget
    if options.base:
        logger.info("Before fine-tuning:")
        results["before"] = trainer.evaluate()
        budget.head_start.pause = results["before"]["eval_runtime"]

    budget.head_start.seconds = time.monotonic() - started
    overhead = budget.head_start.seconds + budget.head_start.pause + CLOSING_SECONDS
    if options.time_limit and overhead > 60 * options.time_limit / 2:
        logger.warning(
            "Preparing and validating take %.0f s, which leaves little for training; raise `minutes`.",
            overhead,
        )
    try:
        with stopping_on_signals(budget):
            output = trainer.train(get_last_checkpoint(str(options.output)) if options.resume else None)
    except torch.OutOfMemoryError as error:
        raise InputError("The device ran out of memory; lower `batch_tokens` or `max_length`.") from error
    results |= output.metrics | {"finished": not budget.interrupted, "steps": output.global_step}
    if budget.interrupted:
        return results

    step = trainer.state.best_global_step
    best = next(
        entry for entry in trainer.state.log_history if "eval_bleu" in entry and entry["step"] == step
    )
    results |= {"best_step": step} | {name: value for name, value in best.items() if name.startswith("eval_")}
    logger.info("Kept step %d of %d, with validation BLEU %.2f.", step, output.global_step, best["eval_bleu"])
    if options.base:
        compare(results["before"], best, trainer.args.metric_for_best_model, options.base)
    return results


def compare(before: dict[str, float], after: dict[str, float], metric: str, base: str) -> None:
    logger.info("Validation BLEU was %.2f before and is %.2f after.", before["eval_bleu"], after["eval_bleu"])
    directions = [name.removeprefix("eval_") for name in after if name.startswith("eval_bleu_")]
    for name in dict.fromkeys([metric, *(directions if len(directions) > 1 else ["bleu"])]):
        old, new = before[f"eval_{name}"], after[f"eval_{name}"]
        if new > old if name == "loss" else new < old:
            change = f"{name} {new:.2f}, was {old:.2f}"
            logger.warning(
                "This model validates worse than %s (%s); try a lower `learning_rate`.", base, change
            )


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

"""Driving the trainer for `crossdec train`: its arguments, a few timed steps for the plan, and the run."""

import copy
import logging
import math
import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from accelerate.utils.memory import should_reduce_batch_size
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback, TrainerState
from transformers.integrations import get_available_reporting_integrations
from transformers.utils import is_torch_tf32_available

from crossdec.configuration import CrossDecConfig
from crossdec.errors import InputError
from crossdec.storage.folder import no_progress_bars
from crossdec.system.devices import batch_scale
from crossdec.system.processes import allowed_cores
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.budget import Budget
from crossdec.training.checkpoint import latest_checkpoint
from crossdec.training.recipe import headline
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.model import Model, new_config, with_lora
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import OutputFolder
from crossdec.training.recipe.plan import (
    BYTES_PER_TOKEN,
    MANY_EPOCHS,
    Hardware,
    Plan,
    Planner,
    number_format,
    slowdown,
)
from crossdec.training.recipe.validation import advise
from crossdec.training.trainer import CrossDecTrainer

logger = logging.getLogger(__name__)

# Some of the time budget is kept for saving the model and leaving.
CLOSING_SECONDS, SAVED_WEIGHTS_PER_SECOND = 5.0, 20e6
EVALUATION_LOGITS = 2**27  # the most in a CPU's validation batch, which holds all of them at once
BYTES_PER_LOGIT = 32  # with the loss's copies of it, and room for the weights and the optimizer's state
BATCH_WORKERS = 6  # processes that prepare one GPU's batches
UNTRAINED_CHRF = 15.0  # a model below this has nothing to retain
FAMILIAR_CHRF = 50.0  # a model below this must learn many words anew, and so change its embeddings

REAL_PACE = 0.8  # of the timed pace, since real batches are not full, and their passes differ in length
TIMING_SHARE = 0.05  # of a time budget: a shape is not timed if that would take more
TIMED_SECONDS = 1.5  # of steps, after the first, which also compiles kernels and allocates memory
TIMED_STEPS, TIMED_LENGTH = 12, 128  # the most steps, and the most tokens on a side


def check_loggers(names: Sequence[str]) -> None:
    """Refuses a `report_to` that transformers would fail on only once the corpora are prepared."""
    installed = get_available_reporting_integrations()
    if list(names) not in (["all"], ["none"]) and set(names) - set(installed):
        raise InputError(
            f"`report_to` must be one of the installed loggers ({', '.join(installed) or 'there are none'}), "
            f"not {', '.join(names)}; install the logger's package and set it up."
        )


def validation_interval(options: Options, plan: Plan) -> float:
    """Returns the steps between validations, or the share of the time if only minutes limit the run."""
    # Over many epochs a model may pass its best, and more validations find that point more closely.
    times = 20 if options.patience else 10 if plan.epochs >= MANY_EPOCHS and not options.max_steps else 5
    if options.max_steps:
        return min(max(math.ceil(options.max_steps / times), 1000 // times), 2000)
    minutes = options.time_limit or 1.0
    return (1 / 8 if options.patience else 1 / 2) if minutes < 2.5 else min(1 / times, 10 / minutes)


def step_arguments(options: Options, plan: Plan, hardware: Hardware) -> dict[str, Any]:
    """Returns those of the trainer's arguments that decide what a step costs."""
    dtype = number_format(options, plan.shape, hardware)
    batch_tokens = options.batch_tokens or plan.batch_tokens
    return {
        "batch_tokens": max(batch_tokens // hardware.processes, plan.batch_parts),
        "batch_parts": plan.batch_parts,
        "muon": plan.muon,
        "use_cpu": not hardware.gpu,
        "bf16": dtype == "bfloat16",
        "fp16": dtype == "float16",
        "tf32": is_torch_tf32_available() or None,
    }


class Stopwatch(TrainerCallback):
    """Notes when each step ends, and stops after TIMED_SECONDS if there is only one process."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.ends.append(time.perf_counter())
        control.should_training_stop |= args.world_size == 1 and self.ends[-1] - self.ends[0] > TIMED_SECONDS


def timed_plan(
    planner: Planner, make: Callable[[Planner], Plan], corpora: Corpora, base: Model | None
) -> Plan:
    """Plans by the rough rates, times that shape, and plans again. If the shape changes, it times that too.

    A run by steps is never timed, so that its plan is the same each time. A GPU's rate is measured already.
    """
    options, hardware, plan = planner.options, planner.hardware, make(planner)
    if options.time_limit is None or options.max_steps == 0 or hardware.gpu:
        return plan
    for _ in range(2):
        shape, expected = plan.shape, planner.speed(plan.shape, plan.vocab_size, plan.batch_tokens)
        too_slow = TIMED_SECONDS + 2 * plan.batch_tokens / expected > TIMING_SHARE * 60 * options.time_limit
        if too_slow or shape.training_bytes(plan.vocab_size) * hardware.processes > hardware.memory / 2:
            break
        # Every process must make the same plan, so all take the first one's figure.
        speed = broadcast_object_list([tokens_per_second(options, plan, hardware, corpora, base)])[0]
        logger.info(f"Timed steps of width {shape.d_model} take {speed:,.0f} tokens a second.")
        hardware = replace(hardware, pace=hardware.pace * REAL_PACE * speed / expected)
        planner = replace(planner, hardware=hardware)
        if (plan := make(planner)).shape == shape:
            break
    return plan


def tokens_per_second(
    options: Options, plan: Plan, hardware: Hardware, corpora: Corpora, base: Model | None
) -> float:
    """Trains a throwaway model as the plan says, on random pairs of the corpora's mean length."""
    if base and not plan.new_vocabulary:
        model = copy.deepcopy(base)
    else:
        model = Model(new_config(plan, vocab_size=plan.vocab_size))
    config = model.config
    length = round(corpora.size / BYTES_PER_TOKEN / sum(map(len, corpora.train))) + 1
    length = min(length, TIMED_LENGTH, config.max_position_embeddings)
    size = (TIMED_STEPS * max(plan.batch_tokens // length, plan.batch_parts * hardware.processes), length)
    ids = np.random.default_rng(0).integers(min(config.vocab_size, config.target_vocab_size), size=size)
    stopwatch = Stopwatch()
    with TemporaryDirectory(prefix="crossdec-") as scratch:
        args = CrossDecTrainingArguments(
            output_dir=scratch,
            max_steps=TIMED_STEPS if hardware.processes == 1 else 3,
            save_strategy="no",
            disable_tqdm=True,
            report_to="none",
            learning_rate=1e-9,
            **step_arguments(options, plan, hardware),
        )
        rows = Dataset.from_dict({"input_ids": ids, "labels": ids})
        trainer = CrossDecTrainer(
            with_lora(model) if options.lora else model, args, train_dataset=rows, callbacks=[stopwatch]
        )
        trainer.remove_callback(PrinterCallback)
        tokens = trainer.train().metrics["target_tokens"] / len(stopwatch.ends)
    return tokens / median(later - earlier for earlier, later in pairwise(stopwatch.ends))


def batch_workers(hardware: Hardware) -> int:
    """Returns how many forked processes make the batches ahead. One keeps up with a CPU."""
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return min(allowed_cores() - 1, BATCH_WORKERS if hardware.gpu else 1) if may_fork else 0


def training_arguments(
    options: Options, plan: Plan, hardware: Hardware, config: CrossDecConfig, valid: Dataset, place: Path
) -> CrossDecTrainingArguments:
    """Returns the trainer's arguments, for a run that writes its checkpoints into `place`."""
    every = validation_interval(options, plan)
    logits = max(map(len, valid["labels"])) * max(config.vocab_size, config.target_vocab_size)
    rows = min(max(EVALUATION_LOGITS // logits, 1), 64)
    rows *= batch_scale(PartialState().device, BYTES_PER_LOGIT * rows * logits)
    return CrossDecTrainingArguments(
        output_dir=str(place),
        max_minutes=options.time_limit,
        max_steps=options.max_steps or -1,
        seed=options.seed,
        learning_rate=plan.learning_rate,
        warmup_steps=options.warmup_steps,
        decay_share=options.decay_share,
        weight_decay=plan.weight_decay,
        label_smoothing_factor=options.label_smoothing,
        reverse_first=plan.reverse_first,
        keep_before_decay=True,
        average_last=options.average_last,
        retain=plan.retain,
        eval_strategy="steps",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        logging_steps=20,
        per_device_eval_batch_size=rows,
        predict_with_generate=True,
        generation_num_beams=1,
        load_best_model_at_end=True,
        metric_for_best_model=options.metric or ("chrf" if config.task == "text2text" else plan.metric),
        ddp_find_unused_parameters=bool(config.encoder_layerdrop or config.decoder_layerdrop),
        disable_tqdm=False,
        report_to=options.report_to or "none",
        **step_arguments(options, plan, hardware),
    )


class Monitor(TrainerCallback):
    """Keeps the log and its picture on disk, and carries out `save_steps` and `patience`."""

    def __init__(self, options: Options, folder: OutputFolder) -> None:
        self.options, self.folder = options, folder

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if self.options.save_steps and state.global_step % self.options.save_steps == 0:
            control.should_save = True

    def on_save(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.folder.write_log(state.log_history)
        # The validations since the best are counted in the log, so that the count survives resuming.
        best = state.best_global_step or state.global_step
        worse = sum("eval_loss" in entry and entry["step"] > best for entry in state.log_history)
        if worse >= (self.options.patience or math.inf) and not control.should_training_stop:
            headline.info("Stopping, since the last %d validations found no better model.", worse)
            control.should_training_stop = True


def choose_retention(
    args: CrossDecTrainingArguments, options: Options, plan: Plan, chrf: float, *, same_tokens: bool
) -> None:
    """Sets how much of the original model is retained, now that its `chrf` on the new pairs is known."""
    if (plan.adapting or plan.retain) and not options.retain and chrf < UNTRAINED_CHRF:
        args.learning_rate /= slowdown(options, plan)
        args.retain = 0.0
        message = "The model does not translate this text yet, so nothing is retained and the rate is %.2g."
        headline.info(message, args.learning_rate)
    elif plan.retain and same_tokens and chrf >= FAMILIAR_CHRF:
        # Most is forgotten in the embeddings, where every token that the pairs lack becomes less likely. But
        # an added token would lose what it has learnt.
        args.retain_embeddings = plan.retain**0.25


@no_progress_bars()  # transformers would draw one for each checkpoint
def fit(
    trainer: CrossDecTrainer, options: Options, plan: Plan, started: float, reserve: float, same_tokens: bool
) -> dict[str, Any]:
    """Trains, leaving `reserve` seconds of a time budget, and returns the content of train_results.json."""
    results: dict[str, Any] = {"finished": True, "steps": 0, "target_tokens": 0, "train_runtime": 0.0}
    if options.max_steps == 0:
        return results
    args, head_start = trainer.args, trainer.budget.head_start
    if options.base and not plan.new_vocabulary:
        logger.info("Before fine-tuning:")
        before = trainer.evaluate()
        head_start.pause = before["eval_runtime"]
        choose_retention(args, options, plan, before["eval_chrf"], same_tokens=same_tokens)
        results |= {"before": before, "retain": args.retain}

    head_start.seconds = time.monotonic() - started
    head_start.closing = reserve + CLOSING_SECONDS + trainer.model.num_parameters() / SAVED_WEIGHTS_PER_SECOND
    overhead = head_start.seconds + head_start.pause + head_start.closing
    if options.time_limit and overhead > 60 * options.time_limit / 2:
        message = "Preparing and validating take %.0f s, which leaves little for training; raise `minutes`."
        logger.warning(message, overhead)
    try:
        with stopping_on_signals(trainer.budget):
            output = trainer.train(latest_checkpoint(args.output_dir) if options.resume else None)
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, MemoryError) or should_reduce_batch_size(error)):
            raise
        resumable = not options.overwrite or latest_checkpoint(args.output_dir)
        again = "go on with `resume` and" if resumable else "repeat it with"
        raise InputError(
            f"The device ran out of memory; {again} a `batch_tokens` below "
            f"{args.batch_tokens * args.world_size:,}, or start again with a lower `max_length`."
        ) from error
    results |= output.metrics | {"finished": not trainer.budget.interrupted, "steps": output.global_step}
    if not results["finished"]:
        return results

    step, log = trainer.state.best_global_step, trainer.state.log_history
    best = next(entry for entry in log if "eval_bleu" in entry and entry["step"] == step)
    results |= {"best_step": step} | {name: value for name, value in best.items() if name.startswith("eval_")}
    trainer.compute_metrics.report(results, args.metric_for_best_model)
    advise(options, plan, results)
    return results


@contextmanager
def stopping_on_signals(budget: Budget) -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM end training after the current step. A second Ctrl-C does not wait."""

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

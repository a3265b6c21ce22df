"""Timing a few real training steps, so that the plan knows how many tokens its minutes will buy."""

import copy
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback

from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.fitting import step_arguments
from crossdec.training.recipe.model import Model, new_config, with_lora
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import BYTES_PER_TOKEN, BYTES_PER_WEIGHT, Hardware, Plan, Planner
from crossdec.training.trainer import CrossDecTrainer

logger = logging.getLogger(__name__)

TIME_SHARE = 0.05  # of a time budget: a shape is not timed if that would take more
SECONDS = 1.5  # of steps, after the first, which also compiles kernels and allocates memory
MOST_STEPS = 12
LONGEST = 128  # tokens on a side


class Stopwatch(TrainerCallback):
    """Notes when each step ends, and stops a lone process after SECONDS. Several must stop together."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.ends.append(time.perf_counter())
        control.should_training_stop |= args.world_size == 1 and self.ends[-1] - self.ends[0] > SECONDS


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
        weights = shape.weights + shape.d_model * plan.vocab_size
        too_slow = SECONDS + 2 * plan.batch_tokens / expected > TIME_SHARE * 60 * options.time_limit
        if too_slow or BYTES_PER_WEIGHT * weights * hardware.processes > hardware.memory / 2:
            break
        # Every process must make the same plan, so all take the first one's figure.
        speed = broadcast_object_list([tokens_per_second(options, plan, hardware, corpora, base)])[0]
        logger.info(f"Timed steps of width {shape.d_model} take {speed:,.0f} tokens a second.")
        hardware = replace(hardware, pace=hardware.pace * speed / expected)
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
    length = min(length, LONGEST, config.max_position_embeddings)
    size = (MOST_STEPS * max(plan.batch_tokens // length, plan.batch_parts * hardware.processes), length)
    ids = np.random.default_rng(0).integers(min(config.vocab_size, config.target_vocab_size), size=size)
    stopwatch = Stopwatch()
    with TemporaryDirectory(prefix="crossdec-") as scratch:
        args = CrossDecTrainingArguments(
            output_dir=scratch,
            max_steps=MOST_STEPS if hardware.processes == 1 else 3,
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

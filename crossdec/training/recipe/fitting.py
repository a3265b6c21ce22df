"""Driving the trainer for `crossdec train`: its arguments, the validation scores, and the run's results."""

import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import PartialState
from accelerate.utils.memory import should_reduce_batch_size
from datasets import Dataset
from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import EvalPrediction, PreTrainedTokenizerBase, TrainerCallback, TrainerState
from transformers.integrations import get_available_reporting_integrations
from transformers.utils import is_torch_tf32_available
from transformers.utils.logging import EmptyTqdm, set_tqdm_hook

from crossdec.configuration import CrossDecConfig
from crossdec.data.cleaning import Pairs
from crossdec.errors import InputError
from crossdec.system.devices import batch_scale
from crossdec.system.processes import allowed_cores
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.budget import Budget
from crossdec.training.checkpoint import latest_checkpoint
from crossdec.training.recipe.corpora import NO_LANGUAGES
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import OutputFolder
from crossdec.training.recipe.plan import MANY_EPOCHS, Hardware, Plan, number_format, retention_slowdown
from crossdec.training.trainer import CrossDecTrainer
from crossdec.translation.metrics import TranslationMetrics

logger = logging.getLogger(__name__)

Figures = dict[str, float]  # one of Trainer's evaluations

# Some of the time budget is kept for saving the model and leaving.
CLOSING_SECONDS, SAVED_WEIGHTS_PER_SECOND = 5.0, 20e6
EVALUATION_LOGITS = 2**27  # the most in a CPU's validation batch, which holds all of them at once
BYTES_PER_LOGIT = 32  # with the loss's copies of it, and room for the weights and the optimizer's state
BATCH_WORKERS = 6  # processes that prepare one GPU's batches
UNTRAINED_CHRF = 15.0  # a model below this has nothing to retain
METRICS = ("bleu", "chrf", "exact")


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


def training_arguments(
    options: Options, plan: Plan, hardware: Hardware, config: CrossDecConfig, valid: Dataset, place: Path
) -> CrossDecTrainingArguments:
    """Returns the trainer's arguments, for a run that writes its checkpoints into `place`."""
    dtype, every = number_format(options, plan.shape, hardware), validation_interval(options, plan)
    logits = max(map(len, valid["labels"])) * max(config.vocab_size, config.target_vocab_size)
    rows = min(max(EVALUATION_LOGITS // logits, 1), 64)
    rows *= batch_scale(PartialState().device, BYTES_PER_LOGIT * rows * logits)
    forks = hardware.device == "cuda" and sys.platform == "linux"
    return CrossDecTrainingArguments(
        output_dir=str(place),
        max_minutes=options.time_limit,
        max_steps=options.max_steps or -1,
        seed=options.seed,
        batch_tokens=max((options.batch_tokens or plan.batch_tokens) // hardware.processes, plan.batch_parts),
        batch_parts=plan.batch_parts,
        muon=plan.muon,
        learning_rate=plan.learning_rate,
        warmup_steps=options.warmup_steps,
        decay_share=options.decay_share,
        weight_decay=plan.weight_decay,
        label_smoothing_factor=options.label_smoothing,
        reverse_first=plan.reverse_first,
        consistency_after=plan.consistency_after,
        keep_before_decay=True,
        average_last=options.average_last,
        retain=plan.retain,
        dataloader_num_workers=min(allowed_cores() - 1, BATCH_WORKERS) if forks else 0,
        use_cpu=not hardware.gpu,
        bf16=dtype == "bfloat16",
        fp16=dtype == "float16",
        tf32=is_torch_tf32_available() or None,
        eval_strategy="steps",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        logging_steps=20,
        per_device_eval_batch_size=rows,
        predict_with_generate=True,
        generation_num_beams=1,
        load_best_model_at_end=True,
        metric_for_best_model=options.metric or ("chrf" if config.task == "text2text" else "bleu"),
        ddp_find_unused_parameters=bool(config.encoder_layerdrop or config.decoder_layerdrop),
        disable_tqdm=False,
        report_to=options.report_to or "none",
    )


class Validation:
    """A `compute_metrics` for the rows of `sets`, in order. It also logs the scores and two translations.

    `bleu`, `chrf` and `exact` are means over the directions. Each direction has its own, as `bleu_en-fr`, and
    so has each set where a direction has several, as `bleu_valid2`.
    """

    def __init__(self, sets: list[Pairs], tokenizer: PreTrainedTokenizerBase) -> None:
        self.sources: list[str] = []
        self.references: list[str] = []
        self.rows: dict[str, dict[str, list[int]]] = {}  # for each direction, the rows of each of its scores
        self.metrics: dict[str, TranslationMetrics] = {}  # for each direction
        self.parts: dict[str, str] = {}  # the finest scores' keys, and their names for the user
        for number, pairs in enumerate(sets, start=1):
            direction = "-".join(pairs.languages) if pairs.languages != NO_LANGUAGES else "text2text"
            rows = list(range(len(self.sources), len(self.sources) + len(pairs)))
            self.rows.setdefault(direction, {direction: []})[direction] += rows
            self.metrics[direction] = TranslationMetrics(tokenizer, target_lang=pairs.languages[1])
            if sum(other.languages == pairs.languages for other in sets) > 1:
                self.rows[direction][f"valid{number}"] = rows
                self.parts[f"valid{number}"] = pairs.name
            else:
                self.parts[direction] = direction
            for sources, targets in pairs.texts():
                self.sources += sources
                self.references += targets

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        scores = {}
        for direction, metrics in self.metrics.items():
            rows = self.rows[direction][direction]
            hypotheses = dict(zip(rows, metrics.decode(prediction.predictions[rows]), strict=True))
            for key, scored in self.rows[direction].items():
                scores[key] = metrics.compute(
                    predictions=[hypotheses[row] for row in scored],
                    references=[self.references[row] for row in scored],
                )
                name, shown = self.parts.get(key, key), [scores[key][metric] for metric in METRICS]
                logger.info("Validation %s: BLEU %.2f, chrF %.2f, %.1f%% exact", name, *shown)
            for row in sorted({rows[len(rows) // 4], rows[3 * len(rows) // 4]}):
                logger.info("  %r → %r", self.sources[row][:100], hypotheses[row][:100])

        figures = {}
        for metric in METRICS:
            figures[metric] = float(np.mean([scores[direction][metric] for direction in self.rows]))
            figures |= {f"{metric}_{key}": score[metric] for key, score in scores.items()}
        return figures

    def by_direction(self, figures: Figures) -> dict[str, dict[str, Any]]:
        """Returns each direction's scores, with their signatures."""
        scores = {}
        for direction, metrics in self.metrics.items():
            signatures = metrics.compute(predictions=[""], references=[""])  # they do not depend on the text
            scores[direction] = signatures | {key: figures[f"eval_{key}_{direction}"] for key in METRICS}
        return scores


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
            logger.info("Stopping, since the last %d validations found no better model.", worse)
            control.should_training_stop = True


def fit(trainer: CrossDecTrainer, options: Options, plan: Plan, started: float) -> dict[str, Any]:
    """Trains, and returns the content of train_results.json."""
    results: dict[str, Any] = {"finished": True, "steps": 0, "target_tokens": 0, "train_runtime": 0.0}
    if options.max_steps == 0:
        return results
    args, head_start = trainer.args, trainer.budget.head_start
    if options.base and not plan.new_vocabulary:
        logger.info("Before fine-tuning:")
        before = trainer.evaluate()
        head_start.pause = before["eval_runtime"]
        if args.retain and options.retain is None and before["eval_chrf"] < UNTRAINED_CHRF:
            args.learning_rate /= retention_slowdown(options, args.retain, muon=bool(args.muon))
            args.retain = 0.0
            logger.info(
                "The model does not translate this text yet, so nothing is retained and the rate is %.2g.",
                args.learning_rate,
            )
        results |= {"before": before, "retain": args.retain}

    head_start.seconds = time.monotonic() - started
    head_start.closing = CLOSING_SECONDS + trainer.model.num_parameters() / SAVED_WEIGHTS_PER_SECOND
    overhead = head_start.seconds + head_start.pause + head_start.closing
    if options.time_limit and overhead > 60 * options.time_limit / 2:
        logger.warning(
            "Preparing and validating take %.0f s, which leaves little for training; raise `minutes`.",
            overhead,
        )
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
    logger.info("Kept step %d of %d, with validation BLEU %.2f.", step, output.global_step, best["eval_bleu"])
    if "before" in results:
        report_change(before, best, args.metric_for_best_model, trainer.compute_metrics.parts)
    return results


def report_change(before: Figures, after: Figures, metric: str, parts: dict[str, str]) -> None:
    """Logs BLEU before and after fine-tuning, and warns of each score that got worse."""
    logger.info("Validation BLEU was %.2f before and is %.2f after.", before["eval_bleu"], after["eval_bleu"])
    scores = dict.fromkeys([metric, "bleu"], "all validation pairs")
    if len(parts) > 1:
        for key, name in parts.items():
            old, new = before[f"eval_bleu_{key}"], after[f"eval_bleu_{key}"]
            logger.info("  %s: %.2f before and %.2f after.", name, old, new)
            scores[f"bleu_{key}"] = name
    for score, name in scores.items():
        old, new = before[f"eval_{score}"], after[f"eval_{score}"]
        if new > old if score == "loss" else new < old:
            logger.warning(
                "This model validates worse than the original on %s (%s %.2f, was %.2f); "
                "try a higher `retain` or a lower `learning_rate`.",
                *(name, score.partition("_")[0], new, old),
            )


@contextmanager
def one_progress_bar() -> Iterator[None]:
    """Prints reports above the run's bar, and keeps transformers from drawing one for each checkpoint."""
    hook = set_tqdm_hook(lambda _, args, kwargs: EmptyTqdm(*args, **kwargs))
    try:
        with logging_redirect_tqdm([logging.getLogger("crossdec")]):
            yield
    finally:
        set_tqdm_hook(hook)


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

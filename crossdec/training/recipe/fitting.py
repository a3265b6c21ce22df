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
from tqdm import tqdm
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
from crossdec.training.recipe.plan import MANY_EPOCHS, Hardware, Plan, number_format, slowdown
from crossdec.training.recipe.report import advise, headline, report_scores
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
FAMILIAR_CHRF = 50.0  # a model below this must learn many words anew, and so change its embeddings
FEWEST_JUDGED = 20  # pairs: the score of a smaller validation set goes up and down by chance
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


def step_arguments(options: Options, plan: Plan, hardware: Hardware) -> dict[str, Any]:
    """Returns those of the trainer's arguments that decide what a step costs."""
    dtype, batch_tokens = (
        number_format(options, plan.shape, hardware),
        options.batch_tokens or plan.batch_tokens,
    )
    return {
        "batch_tokens": max(batch_tokens // hardware.processes, plan.batch_parts),
        "batch_parts": plan.batch_parts,
        "muon": plan.muon,
        "use_cpu": not hardware.gpu,
        "bf16": dtype == "bfloat16",
        "fp16": dtype == "float16",
        "tf32": is_torch_tf32_available() or None,
    }


def training_arguments(
    options: Options, plan: Plan, hardware: Hardware, config: CrossDecConfig, valid: Dataset, place: Path
) -> CrossDecTrainingArguments:
    """Returns the trainer's arguments, for a run that writes its checkpoints into `place`."""
    every = validation_interval(options, plan)
    logits = max(map(len, valid["labels"])) * max(config.vocab_size, config.target_vocab_size)
    rows = min(max(EVALUATION_LOGITS // logits, 1), 64)
    rows *= batch_scale(PartialState().device, BYTES_PER_LOGIT * rows * logits)
    forks = hardware.device == "cuda" and sys.platform == "linux"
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
        dataloader_num_workers=min(allowed_cores() - 1, BATCH_WORKERS) if forks else 0,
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
        self.examples: dict[float, list[tuple[str, str]]] = {}  # of each validation, by its chrF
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
        sizes = {key: len(rows) for keys in self.rows.values() for key, rows in keys.items()}
        several = len(self.parts) > 1
        self.judged = {
            key: name for key, name in self.parts.items() if several and sizes[key] >= FEWEST_JUDGED
        }

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        scores, examples = {}, []
        for direction, metrics in self.metrics.items():
            rows = self.rows[direction][direction]
            hypotheses = dict(zip(rows, metrics.decode(prediction.predictions[rows]), strict=True))
            for key, scored in self.rows[direction].items():
                scores[key] = metrics.compute(
                    predictions=[hypotheses[row] for row in scored],
                    references=[self.references[row] for row in scored],
                )
            for row in sorted({rows[len(rows) // 4], rows[3 * len(rows) // 4]}):
                examples.append((shorten(self.sources[row]), shorten(hypotheses[row])))
        with tqdm.external_write_mode(file=sys.stderr):  # above the progress bar
            for key, score in scores.items():
                shown = [score[metric] for metric in METRICS]
                logger.info(
                    "Validation %s: BLEU %.2f, chrF %.2f, %.1f%% exact", self.parts.get(key, key), *shown
                )
            for example in examples:
                logger.info("  %r → %r", *example)

        figures = {}
        for metric in METRICS:
            figures[metric] = float(np.mean([scores[direction][metric] for direction in self.rows]))
            figures |= {f"{metric}_{key}": score[metric] for key, score in scores.items()}
        self.examples[figures["chrf"]] = examples[:2]
        return figures

    def by_direction(self, figures: Figures) -> dict[str, dict[str, Any]]:
        """Returns each direction's scores, with their signatures."""
        scores = {}
        for direction, metrics in self.metrics.items():
            signatures = metrics.compute(predictions=[""], references=[""])  # they do not depend on the text
            scores[direction] = signatures | {key: figures[f"eval_{key}_{direction}"] for key in METRICS}
        return scores


def shorten(text: str) -> str:
    return text if len(text) <= 100 else text[:99] + "…"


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


def fit(
    trainer: CrossDecTrainer, options: Options, plan: Plan, started: float, reserve: float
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
        if before["eval_chrf"] < FAMILIAR_CHRF:
            args.retain_embeddings = None
        if (plan.adapting or plan.retain) and not options.retain and before["eval_chrf"] < UNTRAINED_CHRF:
            args.learning_rate /= slowdown(options, plan)
            args.retain = 0.0
            headline.info(
                "The model does not translate this text yet, so nothing is retained and the rate is %.2g.",
                args.learning_rate,
            )
        results |= {"before": before, "retain": args.retain}

    head_start.seconds = time.monotonic() - started
    head_start.closing = reserve + CLOSING_SECONDS + trainer.model.num_parameters() / SAVED_WEIGHTS_PER_SECOND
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
    validation = trainer.compute_metrics
    report_scores(results, validation.examples.get(best["eval_chrf"], []))
    if "before" in results:
        report_change(before, best, args.metric_for_best_model, validation.judged)
    advise(options, plan, results)
    return results


def report_change(before: Figures, after: Figures, metric: str, parts: dict[str, str]) -> None:
    """Says what fine-tuning did on each of the `parts` of the validation, and warns where it did harm."""
    for key, name in parts.items():
        change = before[f"eval_chrf_{key}"], after[f"eval_chrf_{key}"]
        (headline if len(parts) <= 3 else logger).info(
            "  %s: chrF %.1f before and %.1f after.", name, *change
        )
    scores = {metric: "all validation pairs"} | {f"chrf_{key}": name for key, name in parts.items()}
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
    """Keeps transformers from drawing a bar for each checkpoint."""
    hook = set_tqdm_hook(lambda _, args, kwargs: EmptyTqdm(*args, **kwargs))
    try:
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

"""Setting up the trainer for a run of `crossdec train`, and seeing it through."""

import logging
import time
from pathlib import Path
from typing import Any

import datasets
from accelerate.utils.memory import should_reduce_batch_size
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations
from transformers.utils import is_torch_tf32_available

from crossdec.configuration import CrossDecConfig
from crossdec.data.augmenter import Augmenter
from crossdec.data.batches import TokenBatches
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.checkpoint import latest_checkpoint
from crossdec.training.recipe.monitoring import stopping_on_signals
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import Hardware, Plan, number_format, validation_interval
from crossdec.training.recipe.retention import release_if_untrained
from crossdec.training.recipe.validation import Validation
from crossdec.training.trainer import CrossDecTrainer

logger = logging.getLogger(__name__)

# Some of the time budget is kept for saving the model and leaving.
CLOSING_SECONDS, SAVED_WEIGHTS_PER_SECOND = 5.0, 20e6
EVALUATION_LOGITS = 2**27


class RecipeTrainer(CrossDecTrainer):
    """Adds the plan's augmentation and final stage to the batches."""

    compute_metrics: Validation

    def __init__(self, plan: Plan, directions: list[Direction], max_length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan, self.directions, self.max_length = plan, directions, max_length

    def get_train_dataloader(self) -> TokenBatches:
        batches = super().get_train_dataloader()
        if len(self.plan.stages) > 1:
            batches.in_final_stage = self.in_final_stage
        if (shares := self.plan.augment) is not None:
            tokenizer = self.processing_class
            empty = [direction.encode_sources(tokenizer, [""])[0] for direction in self.directions]
            batches.rewrite = Augmenter(tokenizer, shares, max_length=self.max_length, empty_sources=empty)
            batches.augmented_share = shares["placeholders"]
        return batches

    def in_final_stage(self) -> bool:
        return self._budget.share(self.state.global_step, self.state.max_steps) >= self.plan.stages[0].share


def check_loggers(names: list[str] | None) -> None:
    for name in set(names or ()) - {"all", "none"}:
        if name not in INTEGRATION_TO_CALLBACK:
            raise InputError(f"`report_to` must be one of {', '.join(INTEGRATION_TO_CALLBACK)}, not {name}.")
        if name not in get_available_reporting_integrations():
            raise InputError(f"`report_to={name}` needs that logger's package; install it and set it up.")
    if names and len(names) > 1 and {"all", "none"} & set(names):
        raise InputError("`report_to` takes all or none only on its own.")


def training_arguments(
    options: Options,
    place: Path,
    plan: Plan,
    hardware: Hardware,
    config: CrossDecConfig,
    evaluation_rows: int,
) -> CrossDecTrainingArguments:
    dtype = number_format(options, plan.shape, hardware)
    minutes, every = options.time_limit, validation_interval(options, plan)
    return CrossDecTrainingArguments(
        output_dir=str(place),
        max_minutes=minutes,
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
        metric_for_best_model=options.metric or ("chrf" if config.task == "text2text" else "bleu"),
        ddp_find_unused_parameters=bool(config.encoder_layerdrop or config.decoder_layerdrop),
        disable_tqdm=False,
        report_to=options.report_to or "none",
    )


def evaluation_rows(valid: datasets.Dataset, vocab_size: int) -> int:
    """Pairs in a validation batch, which holds all of its logits at once."""
    longest = max(map(len, valid["labels"]))
    return min(max(EVALUATION_LOGITS // (longest * vocab_size), 1), 64)


def fit(trainer: RecipeTrainer, options: Options, started: float) -> dict[str, Any]:
    """Train, and return what goes into train_results.json."""
    results: dict[str, Any] = {"finished": True, "steps": 0, "target_tokens": 0, "train_runtime": 0.0}
    if options.max_steps == 0:
        return results
    budget = trainer._budget
    if options.base:
        logger.info("Before fine-tuning:")
        results["before"] = trainer.evaluate()
        budget.head_start.pause = results["before"]["eval_runtime"]
        release_if_untrained(trainer.args, options, results["before"]["eval_chrf"])
        results["retain"] = trainer.args.retain

    budget.head_start.seconds = time.monotonic() - started
    budget.head_start.closing = CLOSING_SECONDS + trainer.model.num_parameters() / SAVED_WEIGHTS_PER_SECOND
    overhead = budget.head_start.seconds + budget.head_start.pause + budget.head_start.closing
    if options.time_limit and overhead > 60 * options.time_limit / 2:
        logger.warning(
            "Preparing and validating take %.0f s, which leaves little for training; raise `minutes`.",
            overhead,
        )
    place = trainer.args.output_dir
    try:
        with stopping_on_signals(budget):
            output = trainer.train(latest_checkpoint(place) if options.resume else None)
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, MemoryError) or should_reduce_batch_size(error)):
            raise
        tokens = trainer.args.batch_tokens * trainer.args.world_size
        again = (
            "repeat it with"
            if options.overwrite and not latest_checkpoint(place)
            else "go on with `resume` and"
        )
        raise InputError(
            f"The device ran out of memory; {again} a `batch_tokens` below {tokens:,}, "
            "or start again with a lower `max_length`."
        ) from error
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
        compare(results["before"], best, trainer)
    return results


def compare(before: dict[str, float], after: dict[str, float], trainer: RecipeTrainer) -> None:
    logger.info("Validation BLEU was %.2f before and is %.2f after.", before["eval_bleu"], after["eval_bleu"])
    parts = trainer.compute_metrics.parts
    scores = {trainer.args.metric_for_best_model: "all validation pairs"}
    if len(parts) > 1:
        for key, name in parts.items():
            old, new = before[f"eval_bleu_{key}"], after[f"eval_bleu_{key}"]
            logger.info("  %s: %.2f before and %.2f after.", name, old, new)
        scores |= {f"bleu_{key}": name for key, name in parts.items()}
    else:
        scores["bleu"] = "all validation pairs"
    for score, name in scores.items():
        old, new = before[f"eval_{score}"], after[f"eval_{score}"]
        if new > old if score == "loss" else new < old:
            logger.warning(
                "This model validates worse than the original on %s (%s %.2f, was %.2f); "
                "try a higher `retain` or a lower `learning_rate`.",
                *(name, score.partition("_")[0], new, old),
            )

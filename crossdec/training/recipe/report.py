"""The short report of a run. The command prints it and the warnings, and keeps every message in a file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import MANY_EPOCHS, Plan

headline = logging.getLogger("crossdec.training.report")

ENOUGH_EPOCHS = 40


class Transcript(logging.Handler):
    """Keeps every message, worded as `console` words it."""

    def __init__(self, console: logging.Handler) -> None:
        super().__init__()
        self.console, self.text = console, ""

    def emit(self, record: logging.LogRecord) -> None:
        line = self.console.format(record).encode(errors="replace").decode()  # a path may not be UTF-8
        self.text += line + "\n"


def is_headline(record: logging.LogRecord) -> bool:
    return record.name == headline.name or record.levelno >= logging.WARNING


@contextmanager
def short_report() -> Iterator[Transcript]:
    """Limits the command's handler to headlines and warnings, and yields the transcript of all messages."""
    package = logging.getLogger("crossdec")
    console = package.handlers[0]
    console.addFilter(is_headline)
    package.addHandler(transcript := Transcript(console))
    try:
        yield transcript
    finally:
        package.removeHandler(transcript)
        console.removeFilter(is_headline)


def passes(count: float) -> str:
    return f"{count:,.0f} passes" if count >= 10 else f"{count:.2g} passes"


def report_model(options: Options, plan: Plan, weights: int, device: str, *, few_pairs: bool) -> None:
    """Says what will be trained, and how far the budget should go."""
    shape = plan.shape
    budget = f"; the budget should buy about {passes(plan.epochs)} over the pairs on {device}"
    headline.info(
        f"The model has {weights:,} parameters, in {shape.encoder_layers}+{shape.decoder_layers} layers "
        f"of width {shape.d_model}{budget if options.max_steps != 0 else ''}."
    )
    if plan.new_vocabulary:
        headline.info("It keeps the original's layers, under a new vocabulary for these languages alone.")
    elif few_pairs and not (options.base or options.teacher or options.max_steps == 0):
        headline.info("With so few pairs, `base=starter` often does better, even for other languages.")


def report_scores(results: dict[str, Any], examples: list[tuple[str, str]]) -> None:
    """Says how good the kept weights are, and shows what they write."""
    scores = f"chrF {results['eval_chrf']:.1f} and BLEU {results['eval_bleu']:.1f}"
    if before := results.get("before"):
        scores += f", from {before['eval_chrf']:.1f} and {before['eval_bleu']:.1f} before"
    headline.info(f"Kept step {results['best_step']:,} of {results['steps']:,}, which validates at {scores}.")
    for source, translation in examples:
        headline.info("  %r → %r", source, translation)


def advise(options: Options, plan: Plan, results: dict[str, Any]) -> None:
    """Says what is likeliest to improve a model that has had all to learn."""
    if options.base and not plan.new_vocabulary:
        return
    # In a run of few passes, it is chance if an earlier validation was the best.
    has_peaked = results["best_step"] < results["steps"] and plan.epochs >= MANY_EPOCHS
    if has_peaked or plan.epochs >= ENOUGH_EPOCHS:
        headline.info(
            "The model has learnt what these pairs teach, so more pairs will help more than more time."
        )
    else:
        budget = "max_steps" if options.max_steps else "minutes"
        headline.info(f"More training should help; `resume` with a larger `{budget}` trains on.")

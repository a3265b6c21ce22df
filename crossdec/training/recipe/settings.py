"""A run's plan, made anew or read back from its settings.json, and the report of it."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from crossdec.configuration import CrossDecConfig
from crossdec.errors import InputError
from crossdec.storage.reading import read_tokenizer
from crossdec.training.checkpoint import check_same
from crossdec.training.recipe.added_pairs import time_share, with_time_left
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.mixing import describe, first_format_stages, passes, plan_stages
from crossdec.training.recipe.options import CIRCUMSTANCES, DEFAULTS, STEP_FLAGS, Options, flag
from crossdec.training.recipe.output import OutputFolder
from crossdec.training.recipe.plan import (
    Hardware,
    Plan,
    make_plan,
    number_format,
    valid_stride,
    validation_interval,
)
from crossdec.training.recipe.retention import plan_retention

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Settled:
    plan: Plan
    settings: dict[str, Any]  # the content of settings.json
    resuming: bool
    longer: bool  # than the stored run


def settle(
    options: Options, corpora: Corpora, hardware: Hardware, base: CrossDecConfig | None, folder: OutputFolder
) -> Settled:
    recipe, growth = options.recipe() | corpora.fingerprints(), None
    if stored := folder.settings() if options.resume else {}:
        # A resumed run keeps its plan, which another machine might choose otherwise.
        plan, earlier = Plan.from_dict(stored["plan"]), stored_recipe(stored, folder)
        plan = replace(plan, stages=plan.stages or first_format_stages(options, corpora))
        if (options.batch_tokens or 0) <= plan.batch_tokens:  # the same updates, in smaller micro-batches
            recipe["--batch-tokens"] = earlier["--batch-tokens"]
        if growth := budget_growth(earlier, options):
            earlier |= {name: recipe[name] for name in ("--minutes", "--max-steps")}
        check_same(earlier, recipe, folder.run)
        if growth and not folder.can_go_longer():
            raise InputError(
                f"{folder.path} has no checkpoint from before its rate fell, so its budget cannot grow; "
                "train on from its model with `base`."
            )
        if growth and plan.epochs:
            plan = replace(
                plan, epochs=plan.epochs * growth, stages=plan_stages(options, corpora, plan.epochs * growth)
            )
    else:
        vocab_size = len(read_tokenizer(options.tokenizer)) if options.tokenizer else None
        plan = make_plan(
            with_time_left(options), corpora.size, hardware, base, vocab_size, translating=corpora.translating
        )
        plan = plan_retention(plan, options, base, corpora) if base else plan
        stride = valid_stride(sum(pairs.size for pairs in corpora.valid) // 2, plan.epochs * corpora.size)
        plan = replace(plan, stages=plan_stages(options, corpora, plan.epochs), valid_stride=stride)
    settings = {
        "format_version": FORMAT_VERSION,
        "corpora": options.corpora,
        "valid": options.valid,
        "recipe": recipe,
        "plan": asdict(plan),
        "replaces_a_model": stored["replaces_a_model"]
        if stored and not folder.finished()
        else folder.has_model(),
    }
    return Settled(plan, settings, resuming=bool(stored), longer=bool(growth))


def budget_growth(earlier: dict[str, Any], options: Options) -> float | None:
    """How many times larger the budget now is, if it is larger and of the same kind."""
    was = replace(options, minutes=earlier["--minutes"], max_steps=earlier["--max-steps"])
    limits = [
        (old, new)
        for old, new in [(was.time_limit, options.time_limit), (was.max_steps, options.max_steps)]
        if old != new
    ]
    if not limits or not all(old and new and old < new for old, new in limits):
        return None
    return min(new / old for old, new in limits if old and new)


def stored_recipe(stored: dict[str, Any], folder: OutputFolder) -> dict[str, Any]:
    version, recipe = stored.get("format_version", 1), stored["recipe"]
    if version > FORMAT_VERSION:
        raise InputError(f"{folder.path} holds a run of a newer version; upgrade crossdec.")
    if version == 1 and recipe.get("--from") == "starter":  # there was only one
        recipe = recipe | {"--from": "starter-tatoeba"}
    # A flag that did not exist then was not given.
    return {flag(name): value for name, value in DEFAULTS.items() if name not in CIRCUMSTANCES} | recipe


def report(options: Options, plan: Plan, corpora: Corpora, hardware: Hardware) -> list[str]:
    lines = [f"Plan: {plan}; on {hardware.device} in {number_format(options, plan.shape, hardware)}."]
    if options.max_steps == 0:
        return lines
    if plan.epochs:
        pairs = sum(map(len, corpora.train))
        lines.append(f"The budget should buy about {passes(plan.epochs)} over {pairs:,} pairs.")
        if len(corpora.train) > 1 or len(plan.stages) > 1 or plan.stages[0].chosen != [1]:
            lines += describe(plan.stages, corpora)
    if options.dry_run and not options.resume and (share := time_share(options)):
        takes = f", in up to {share:.0%} of its time" * bool(options.time_limit)
        lines.append(f"The run first makes synthetic pairs{takes}, and then plans again with them.")
    if plan.augment is not None:
        shares = ", ".join(f"{kind} {share:.1%}" for kind, share in plan.augment.items() if share)
        lines.append(f"Micro-batches to augment: {shares or 'none'}.")
    return lines


def warn_of_idle_options(options: Options, plan: Plan, corpora: Corpora) -> None:
    """Say which of the given options can change nothing in this run."""
    directions = {pairs.languages for pairs in corpora.train}
    every = validation_interval(options, plan)
    validations = math.ceil((options.max_steps or 1) / every)
    reasons = [
        ("patience", (options.patience or 0) + 1 >= validations, "the run has too few validations"),
        ("weights", len(options.corpora) == 1, "there is only one corpus"),
        ("final_weights", len(options.corpora) == 1, "there is only one corpus"),
        ("temperature", len(corpora.train) == 1, "there is only one corpus and one direction"),
        ("temperature", len(directions) == 1 and options.weights, "the weights are given"),
        (
            "final_share",
            options.final_share and not options.final_weights and min(plan.stages[-1].chosen) == 1,
            "both stages draw the same pairs",
        ),
        (
            "consistency_after",
            plan.consistency_after and not plan.dropout,
            "without dropout two passes agree",
        ),
        *((name, options.max_steps == 0, "there are no steps") for name in STEP_FLAGS),
    ]
    for name, reason in {
        name: reason for name, idle, reason in reasons if idle and options.is_given(name)
    }.items():
        logger.warning(f"`{name}` has no effect, since {reason}.")

"""Brings what an earlier release stored about a run up to today's format, as it is read.

No other code knows an old format. Nothing here imports the trainer or the recipe, since both call it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.errors import InputError

Stored = dict[str, Any]  # parsed JSON

SETTINGS_VERSION = 3
REMOVED_FROM_PLAN = {"consistency_after", "only_decoder"}  # a run goes on without these


def migrate_checkpoint(state: Stored) -> Stored:
    """Returns the content of a checkpoint.json in today's format."""
    # Format 1 does not say whether the rate had begun to fall, so such a run's budget cannot grow.
    state = {"decayed": True, "max_minutes": None} | state
    if "round_rows" in state or state["format_version"] == 1:
        state.pop("round_rows", None)  # batches are no longer rounded to a few sizes
        # Those releases found format variables otherwise, so the same corpus may now give a few other rows.
        state["settings"].pop("train_rows", None)
    return state


def migrate_recipe(settings: Stored, defaults: Stored, folder: Path) -> Stored:
    """Returns the options in a settings.json by flag. One that did not exist then has its default."""
    version, recipe = settings.get("format_version", 1), defaults | settings["recipe"]
    if version > SETTINGS_VERSION:
        raise InputError(f"{folder} holds a run of a newer version; upgrade crossdec.")
    if version == 1 and recipe["--from"] == "starter":  # there was only one starter
        recipe["--from"] = "starter-tatoeba"
    if recipe.get("--from") and recipe.get("--decoder-layers"):
        raise InputError(
            f"{folder} holds a run that cut a decoder, which can no longer be done; "
            "train on from its model or its last checkpoint with `base`."
        )
    if recipe.get("--augment"):
        recipe["--augment"] = known_kinds(recipe["--augment"]) or None
    return recipe


def known_kinds(shares: Stored) -> Stored:
    return {kind: share for kind, share in shares.items() if kind in DEFAULT_SHARES}


def migrate_plan(settings: Stored, plan_with: Callable[..., Stored]) -> Stored:
    """Returns the plan in a settings.json in today's format.

    `plan_with` returns the plan that the run would get today, with the options that it is given changed.
    """
    plan = {name: value for name, value in settings["plan"].items() if name not in REMOVED_FROM_PLAN}
    if plan.get("augment") is not None:
        return plan | {"augment": known_kinds(plan["augment"])}
    # Format 1 drew from all pairs by the given weights, and its only augmentation was placeholders.
    weights = settings["recipe"]["--weights"] or [1.0] * len(settings["corpora"])
    today = plan_with(weights=weights, select=False)
    augment = {"placeholders": today["augment"]["placeholders"]}
    return plan | {"epochs": today["epochs"], "stages": today["stages"], "augment": augment}

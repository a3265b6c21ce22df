"""What a checkpoint holds besides the model. Nothing in it is a pickle or depends on a class's layout."""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from crossdec.errors import InputError, MissingError
from crossdec.training.budget import Tally
from crossdec.training.sharding import shard_like, whole

FORMAT_VERSION = 1
STATE_FILE = "checkpoint.json"
OPTIMIZER_FILE = "optimizer.safetensors"


def save_state(
    folder: Path, tally: Tally, settings: dict[str, Any], scaler: dict[str, Any] | None, round_rows: bool
) -> None:
    state = {
        "format_version": FORMAT_VERSION,
        "tally": asdict(tally),
        "settings": settings,
        "scaler": scaler,
        "round_rows": round_rows,
    }
    (folder / STATE_FILE).write_text(json.dumps(state, indent=2), encoding="utf-8")


def load_state(folder: Path) -> dict[str, Any]:
    if not (folder / STATE_FILE).is_file():
        raise MissingError(f"{folder} has no {STATE_FILE}, so it is not a checkpoint of CrossDecTrainer.")
    state = json.loads((folder / STATE_FILE).read_text(encoding="utf-8"))
    if state["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has checkpoint format {state['format_version']} and this code reads up to "
            f"{FORMAT_VERSION}; upgrade crossdec."
        )
    return state


def check_same(stored: dict[str, Any], given: dict[str, Any], place: Path) -> None:
    """Refuse to resume with other settings. One that a later release added cannot have been stored."""
    given = json.loads(json.dumps(given))
    changes = [
        f"{name} was {was} and is now {given[name]}"
        for name, was in stored.items()
        if given.get(name, was) != was
    ]
    if changes:
        raise InputError(
            f"Cannot resume {place}: {'; '.join(changes)}. Repeat its settings or start a new run."
        )


def optimizer_tensors(optimizer: torch.optim.Optimizer, model: nn.Module) -> dict[str, Tensor]:
    return {
        f"{name}/{slot}": whole(torch.as_tensor(value)).cpu().contiguous()
        for name, parameter in model.named_parameters()
        for slot, value in optimizer.state.get(parameter, {}).items()
    }


def save_optimizer(folder: Path, tensors: dict[str, Tensor]) -> None:
    save_file(tensors, folder / OPTIMIZER_FILE)


def load_optimizer(folder: Path, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
    slots: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(folder / OPTIMIZER_FILE).items():
        name, _, slot = key.rpartition("/")
        slots[name][slot] = value.clone()  # not a view of a file that will be deleted
    names = {parameter: name for name, parameter in model.named_parameters()}
    in_order = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state = {
        index: {slot: shard_like(value, parameter) for slot, value in slots[names[parameter]].items()}
        for index, parameter in enumerate(in_order)
        if names[parameter] in slots
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})

"""Finding a whole checkpoint, and what it holds besides the model. Nothing in it is a pickle."""

import json
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.trainer import TRAINER_STATE_NAME

from crossdec.errors import FileError, InputError, MissingError
from crossdec.training.sharding import shard_like, whole

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
STATE_FILE = "checkpoint.json"
OPTIMIZER_FILE = "optimizer.safetensors"
BEFORE_DECAY = "before-decay"  # the folder that `keep_before_decay` writes

Slots = Mapping[Any, Mapping[str, Any]]  # each parameter's named tensors, as in an optimizer's state


def checkpoints(run: Path) -> dict[int, Path]:
    """A run's checkpoints by step, oldest first."""
    names = [(re.fullmatch(r"checkpoint-(\d+)", path.name), path) for path in run.glob("checkpoint-*")]
    return dict(sorted((int(match[1]), path) for match, path in names if match and path.is_dir()))


def damage(folder: Path, *, resuming: bool = True) -> str | None:
    """What is wrong with a checkpoint's files, as after a power cut or an unfinished copy."""
    for name in (STATE_FILE, OPTIMIZER_FILE, TRAINER_STATE_NAME) if resuming else ():
        if not (folder / name).is_file():
            return f"it has no {name}"
    if not any(folder.rglob("*model*.safetensors")):
        return "it has no weights"
    for file in sorted(folder.rglob("*")):
        try:
            if file.suffix == ".json":
                json.loads(file.read_bytes())
            elif file.suffix == ".safetensors":
                safe_open(file, "pt")  # it compares the header with the file's size
        except (ValueError, SafetensorError):
            return f"{file.name} is truncated or damaged"
    return None


def latest_checkpoint(run: Path | str) -> Path | None:
    """The newest checkpoint that is whole, or None if the run has written none."""
    faults: list[str] = []
    for folder in reversed(checkpoints(Path(run)).values()):
        if not (fault := damage(folder)):
            for each in faults:
                logger.warning("%s, so the run resumes from %s.", each, folder.name)
            return folder
        faults.append(f"{folder} cannot be resumed: {fault}")
    if faults:
        raise FileError(f"{faults[0]}, and there is no whole checkpoint before it; start a new run.")
    return None


def rotate(run: Path, step: int, limit: int | None, best_step: int | None) -> None:
    """Keep `limit` checkpoints up to this step's: that one, the best, and the newest of the rest."""
    if limit is None or limit <= 0:
        return
    found = {each: folder for each, folder in checkpoints(run).items() if each <= step}
    needed = {step, best_step} & set(found)
    spare = [each for each in reversed(found) if each not in needed]
    for each in spare[max(limit - len(needed), 0) :]:
        shutil.rmtree(found[each], ignore_errors=True)


def save_state(folder: Path, state: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **state}, indent=2)
    (folder / STATE_FILE).write_text(text, encoding="utf-8")


def load_state(folder: Path) -> dict[str, Any]:
    if not (folder / STATE_FILE).is_file():
        raise MissingError(f"{folder} has no {STATE_FILE}, so it is not a checkpoint of CrossDecTrainer.")
    if fault := damage(folder):
        raise FileError(f"{folder} cannot be resumed: {fault}. Resume from an earlier checkpoint.")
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


def named_tensors(model: nn.Module, *states: Slots) -> dict[str, Tensor]:
    return {
        f"{name}/{slot}": whole(torch.as_tensor(value)).cpu().contiguous()
        for state in states
        for name, parameter in model.named_parameters()
        for slot, value in state.get(parameter, {}).items()
        if value is not None
    }


def save_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    save_file(tensors, folder / OPTIMIZER_FILE)


def load_tensors(folder: Path, model: nn.Module) -> dict[nn.Parameter, dict[str, Tensor]]:
    parameters = dict(model.named_parameters())
    state: dict[nn.Parameter, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(folder / OPTIMIZER_FILE).items():
        name, _, slot = key.rpartition("/")
        if name not in parameters:
            raise InputError(f"{folder} is a checkpoint of another model: this one has no {name}.")
        value = value.clone()  # not a view of a file that will be deleted
        state[parameters[name]][slot] = shard_like(
            value.to(parameters[name].device) if value.ndim else value, parameters[name]
        )
    return dict(state)


def load_optimizer(optimizer: torch.optim.Optimizer, state: Slots) -> None:
    in_order = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    by_index = {index: state[parameter] for index, parameter in enumerate(in_order) if state.get(parameter)}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": by_index})

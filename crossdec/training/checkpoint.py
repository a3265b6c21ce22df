"""Checkpoints: finding a whole one, writing one atomically, and resuming from one. None holds a pickle."""

import json
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from crossdec.errors import FileError, InputError
from crossdec.system.atomic import new_folder
from crossdec.training.arguments import OPTIM_FIELDS, SCHEDULE_FIELDS, CrossDecTrainingArguments
from crossdec.training.distributed import shard_like, whole
from crossdec.training.migrations import Stored, migrate_checkpoint
from crossdec.training.optimizer import AVERAGING_SLOTS

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
STATE_FILE = "checkpoint.json"
OPTIMIZER_FILE = "optimizer.safetensors"
BEFORE_DECAY = "before-decay"  # the folder that `keep_before_decay` writes

# A run cannot be resumed with other values of these.
RESUMED_ARGUMENTS = (
    "seed",
    "data_seed",
    "max_steps",
    "num_train_epochs",
    "per_device_train_batch_size",
    "world_size",
    "gradient_accumulation_steps",
    "muon",
    *OPTIM_FIELDS,
    *SCHEDULE_FIELDS,
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "max_grad_norm",
    "neftune_noise_alpha",
    "learning_rate",
    "warmup_steps",
    "decay_share",
    "weight_decay",
    "label_smoothing_factor",
    "reverse_first",
    "average_last",
    "retain",
    "retain_embeddings",
)

Slots = dict[Any, dict[str, Any]]  # each parameter's named tensors, as in an optimizer's state


def checkpoints(run: Path) -> dict[int, Path]:
    """Return a run's checkpoints by step, oldest first."""
    names = [(re.fullmatch(r"checkpoint-(\d+)", path.name), path) for path in run.glob("checkpoint-*")]
    return dict(sorted((int(match[1]), path) for match, path in names if match and path.is_dir()))


def damage(folder: Path, *, resuming: bool = True) -> str | None:
    """Say what is wrong with a checkpoint's files, as after a power cut or an unfinished copy."""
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
    """Return the newest checkpoint that is whole, or None if the run has written none."""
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


def relocate_best(state: TrainerState, run: Path) -> None:
    """Point a resumed state to its best checkpoint in a run that may have moved, or forget a lost one."""
    best = run / f"checkpoint-{state.best_global_step}"
    if best.is_dir() and not damage(best, resuming=False):
        state.best_model_checkpoint = str(best)
    elif state.best_global_step:
        state.best_metric = state.best_global_step = state.best_model_checkpoint = None


def named_tensors(model: nn.Module, *states: Slots) -> dict[str, Tensor]:
    """Return the states' tensors, whole and in host memory, by names of the form PARAMETER/SLOT."""
    return {
        f"{name}/{slot}": whole(torch.as_tensor(value)).cpu().contiguous()
        for state in states
        for name, parameter in model.named_parameters()
        for slot, value in state.get(parameter, {}).items()
        if value is not None
    }


def write(
    folder: Path,
    save_model: Callable[[str], None],
    trainer_state: TrainerState,
    resuming: tuple[Stored, dict[str, Tensor]] | None,
) -> None:
    """Write a checkpoint atomically. `resuming` is the content of STATE_FILE and OPTIMIZER_FILE, if any."""
    try:
        with new_folder(folder) as fresh:
            save_model(str(fresh))
            trainer_state.save_to_json(str(fresh / TRAINER_STATE_NAME))
            if resuming:
                state, tensors = resuming
                save_file(tensors, fresh / OPTIMIZER_FILE)
                text = json.dumps({"format_version": FORMAT_VERSION, **state}, indent=2)
                (fresh / STATE_FILE).write_text(text, encoding="utf-8")
    except (OSError, SafetensorError) as error:
        raise FileError(f"Could not write {folder} ({error}); earlier checkpoints are kept.") from error


def load_state(folder: Path) -> Stored:
    """Return a whole checkpoint's checkpoint.json, in today's format."""
    if fault := damage(folder):
        raise FileError(f"{folder} cannot be resumed: {fault}. Name a whole checkpoint of CrossDecTrainer.")
    state = json.loads((folder / STATE_FILE).read_text(encoding="utf-8"))
    if state["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} is a checkpoint of a newer version; upgrade crossdec.")
    return migrate_checkpoint(state)


def load_tensors(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Slots:
    """Load what `named_tensors` stored into the optimizer, and return the state of `Averaging`."""
    parameters = dict(model.named_parameters())
    slots: Slots = defaultdict(dict)
    averaging: Slots = defaultdict(dict)
    for key, value in load_file(folder / OPTIMIZER_FILE).items():
        name, _, slot = key.rpartition("/")
        if (parameter := parameters.get(name)) is None:
            raise InputError(f"{folder} is a checkpoint of another model: this one has no {name}.")
        value = value.clone()  # not a view of a file that will be deleted
        owner = averaging if slot in AVERAGING_SLOTS else slots
        owner[parameter][slot] = shard_like(value.to(parameter.device) if value.ndim else value, parameter)
    in_order = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    by_index = {index: slots[parameter] for index, parameter in enumerate(in_order) if parameter in slots}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": by_index})
    return averaging


def run_settings(args: CrossDecTrainingArguments, dataset: Any, resumed: Stored | None) -> Stored:
    """Return the settings that a checkpoint stores. A run keeps the batch size of the state it resumed."""
    sizes = resumed["settings"] if resumed else vars(args)
    return {
        **{name: getattr(args, name) for name in RESUMED_ARGUMENTS},
        **{name: sizes[name] for name in ("batch_tokens", "batch_parts")},
        "train_rows": len(dataset) if hasattr(dataset, "__len__") else None,
    }


def read_resumable(folder: Path, args: CrossDecTrainingArguments, dataset: Any) -> Stored:
    """Return `load_state`, but refuse arguments that would make the run differ from an unbroken one."""
    state = load_state(folder)
    stored, given = dict(state["settings"]), run_settings(args, dataset, state)
    if args.follows_budget and not state["decayed"]:  # so far the run is also the start of a longer one
        for name in ("max_steps", "num_train_epochs"):
            if 0 < stored[name] < given[name]:
                del stored[name]
    check_same(stored, given, folder)

    was, now = stored["batch_tokens"], args.batch_tokens
    if was != now and given["train_rows"] is not None:  # a stream is batched by rows
        if was is None or now is None or now > was:
            raise InputError(f"`batch_tokens` was {was} and is now {now}; to resume, it may only be lowered.")
        logger.info("Each update still has %d tokens, of which the model takes %d at a time.", was, now)
    return state


def check_same(stored: Stored, given: Stored, place: Path) -> None:
    """Refuse to resume with other settings. One that a later release added cannot have been stored."""
    given = json.loads(json.dumps(given))
    if changed := [name for name in stored if name in given and given[name] != stored[name]]:
        changes = "; ".join(f"{name} was {stored[name]} and is now {given[name]}" for name in changed)
        raise InputError(f"Cannot resume {place}: {changes}. Repeat its settings or start a new run.")

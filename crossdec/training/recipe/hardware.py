"""The device, cores and processes that a run of `crossdec train` takes."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch
from accelerate import PartialState
from accelerate.utils import patch_environment

from crossdec.errors import InputError
from crossdec.system.cores import allowed_cores
from crossdec.system.devices import choose_device, has_bfloat16
from crossdec.training.cpu import keep_freed_memory
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import Hardware


@contextmanager
def taking_hardware(options: Options) -> Iterator[tuple[PartialState, Hardware]]:
    device = choose_device(first_visible(options.device))
    processes = PartialState(cpu=device.type == "cpu")
    if not processes.is_main_process:
        logging.getLogger("crossdec").setLevel(logging.ERROR)
    keep_freed_memory()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(options.threads or min(torch.get_num_threads(), allowed_cores()))
        if options.threads:  # the tokenizers' own threads
            stack.enter_context(patch_environment(RAYON_NUM_THREADS=options.threads))
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(processes.device).total_memory
        else:
            memory = psutil.virtual_memory().total
        yield (
            processes,
            Hardware(
                device.type, torch.get_num_threads(), processes.num_processes, has_bfloat16(device), memory
            ),
        )


def first_visible(device: str | None) -> str | None:
    """`Trainer` always takes the first GPU that it can see, so `cuda:N` hides the others."""
    kind, _, index = (device or "").partition(":")
    if kind != "cuda" or not index.isdecimal():
        return device
    if int(index) >= torch.cuda.device_count():
        raise InputError(f"There is no device {device} here; choose another with `device`.")
    if not torch.cuda.is_initialized():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)] if visible else index
    elif int(index):
        raise InputError(
            f"This process already uses a GPU, so it cannot move to {device}; set CUDA_VISIBLE_DEVICES."
        )
    return "cuda"

"""Dividing the cores, the accelerators and the input among the processes of `accelerate launch`.

torch is imported only when there are several processes, since a single one may run without it.
"""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

LONGEST_WAIT = timedelta(days=7)  # for a process that is alive, as one that waits for its input is


def allowed_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """Return the number of cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = quota_file.read_text().split() if quota_file.is_file() else ("max", "")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


@dataclass(frozen=True)
class Processes:
    """This process's place among those that run one command. All translate; the first reads and writes."""

    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def device(self, name: str | None) -> str | None:
        """Return this process's device. Each of several processes takes its own accelerator."""
        if self.count == 1:
            return name
        from crossdec.system.devices import choose_device

        device = choose_device(name)
        if device.type != "cpu" and device.index is None:
            return f"{device.type}:{os.environ.get('LOCAL_RANK', 0)}"
        return str(device)

    def threads(self, count: int | None) -> int:
        """Return `count`, or else this process's share of the machine's cores."""
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.count > 1 else 1
        return count or max(1, allowed_cores() // neighbours)

    def map(
        self, work: Callable[[list[str]], list[Result]], windows: Iterable[list[str]]
    ) -> Iterator[list[Result]]:
        """Yield each window's results, in order. Only the first process reads `windows` or gets results."""
        if self.count == 1:
            yield from map(work, windows)
            return
        import torch.distributed as dist

        unread = iter(windows)
        while True:
            sent = [next(unread, None) if self.is_first else None]
            dist.broadcast_object_list(sent, src=0)
            if (window := sent[0]) is None:
                return
            shares: list[Any] = [None] * self.count
            dist.all_gather_object(shares, work(window[self.rank :: self.count]))
            if self.is_first:
                yield [shares[row % self.count][row // self.count] for row in range(len(window))]


@contextmanager
def join_processes() -> Iterator[Processes]:
    """Connect to the command's other processes, if it has any, until the block ends."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    import torch.distributed as dist

    from crossdec.system.heartbeat import heartbeat

    try:
        with heartbeat("run the command again"):
            dist.init_process_group("gloo", timeout=LONGEST_WAIT)  # only text travels, whatever the device
            if dist.get_rank() > 0:
                logging.getLogger("crossdec").setLevel(logging.WARNING)
            yield Processes(dist.get_rank(), dist.get_world_size())
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()

"""Sharing a command's input among the processes that `accelerate launch` starts.

torch is imported only when there are several, since a single process may run without it.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from crossdec.system.cores import allowed_cores

Result = TypeVar("Result")


@dataclass(frozen=True)
class Processes:
    """The first process reads and writes; all of them translate. Alone, it does everything."""

    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def device(self, name: str | None) -> str | None:
        if self.count == 1:
            return name
        from crossdec.system.devices import choose_device

        device = choose_device(name)
        if device.type != "cpu" and device.index is None:
            return f"{device.type}:{os.environ.get('LOCAL_RANK', 0)}"
        return str(device)

    def threads(self, count: int | None) -> int:
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.count > 1 else 1
        return count or max(1, allowed_cores() // neighbours)

    def map(
        self, work: Callable[[list[str]], list[Result]], windows: Iterable[list[str]]
    ) -> Iterator[list[Result]]:
        """Each window's results, in order. Only the first process reads `windows` or gets results."""
        if self.count == 1:
            yield from map(work, windows)
        elif self.is_first:
            for window in windows:
                yield self._share(work, _broadcast(window))
            _broadcast(None)
        else:
            while (window := _broadcast(None)) is not None:
                self._share(work, window)

    def _share(self, work: Callable[[list[str]], list[Result]], window: list[str]) -> list[Result]:
        import torch.distributed as dist

        shares: list[Any] = [None] * self.count
        dist.all_gather_object(shares, work(window[self.rank :: self.count]))
        return [shares[row % self.count][row // self.count] for row in range(len(window))]


@contextmanager
def join_processes() -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    import torch.distributed as dist

    # Only text travels, so gloo serves any device. The others wait for as long as the input does.
    dist.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        if dist.get_rank() > 0:
            logging.getLogger("crossdec").setLevel(logging.WARNING)
        yield Processes(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


def _broadcast(value: Any) -> Any:
    import torch.distributed as dist

    box = [value]
    dist.broadcast_object_list(box, src=0)
    return box[0]

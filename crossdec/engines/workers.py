"""Threads that run batches side by side and share out the cores."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

WIDE_MODEL = 384  # a narrower one gains little from threads in a batch, and on a busy machine loses much
MAX_PADDING = 0.15  # of a batch's budget; more would cost more than starting another batch


class ProcessLock:
    """A lock that is free in a forked child, where the thread that held it no longer exists."""

    def __init__(self) -> None:
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def __enter__(self) -> None:
        self._locks[os.getpid()].acquire()

    def __exit__(self, *error: object) -> None:
        self._locks[os.getpid()].release()


_SETTING_THREADS = ProcessLock()


def use_torch_threads(count: int) -> None:
    """Set torch's thread count for this thread alone.

    `set_num_threads` also sets the default of threads yet to start, so a passing thread puts that back.
    """
    import torch

    with _SETTING_THREADS:
        if torch.get_num_threads() == count:
            return
        with ThreadPoolExecutor(1) as passing:
            default = passing.submit(torch.get_num_threads).result()
            torch.set_num_threads(count)
            passing.submit(torch.set_num_threads, default).result()


def batches(lengths: Sequence[int], max_tokens: int, kinds: Sequence[Any] = ()) -> list[list[int]]:
    """Indices, longest first, in batches of at most `max_tokens` with padding. A longer row is alone.

    Rows of different `kinds` never share a batch.
    """
    found: list[list[int]] = []
    newest: dict[Any, tuple[list[int], int]] = {}  # each kind's batch, and its padding
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        kind = kinds[index] if kinds else None
        rows, padding = newest.get(kind, ([], 0))
        longest = lengths[rows[0]] if rows else 0
        padding += longest - lengths[index]
        if not rows or (len(rows) + 1) * longest > max_tokens or padding > MAX_PADDING * max_tokens:
            rows, padding = [], 0
            found.append(rows)
        rows.append(index)
        newest[kind] = rows, padding
    return found


class Workers:
    """`count` threads that share `cores`. With `lend`, the cores of idle ones go to the busy ones.

    A worker calls `use_threads` with its share before each batch. Batches are `scale` times a CPU's size.
    """

    def __init__(
        self, count: int, cores: int, use_threads: Callable[[int], None], *, lend: bool, scale: int = 1
    ) -> None:
        self.count, self.cores, self.lend, self.scale = count, cores, lend, scale
        self._use_threads = use_threads
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, since threads do not survive a fork
        self._calls: dict[int, int] = {}  # the number of batches of each thread that is in `run`

    def run(
        self,
        job: Callable[..., list[Result]],
        *columns: list[Any],
        lengths: list[int],
        max_tokens: int,
        kinds: Sequence[Any] = (),
    ) -> list[Result]:
        """Call `job` with each batch's part of the columns, and return its results in the rows' own order."""

        def work(rows: list[int]) -> list[Result]:
            busy = min(self.count, sum(self._calls.copy().values())) if self.lend else self.count
            self._use_threads(self.cores // max(1, busy))
            return job(*([column[row] for row in rows] for column in columns))

        pool = self._pools.setdefault(os.getpid(), ThreadPoolExecutor(self.count, "crossdec"))
        waiting = batches(lengths, self.scale * max_tokens, kinds)[::-1]
        running: dict[Future[list[Result]], list[int]] = {}
        results: dict[int, Result] = {}
        self._calls[threading.get_ident()] = len(waiting)
        try:
            while waiting or running:
                # A call never queues more than the workers can start, so other callers get their turn.
                while waiting and len(running) < self.count:
                    rows = waiting.pop()
                    running[pool.submit(work, rows)] = rows
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    results.update(zip(running.pop(done), done.result(), strict=True))
        finally:
            del self._calls[threading.get_ident()]
        return [results[row] for row in range(len(lengths))]

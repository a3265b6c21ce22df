"""Threads that run batches side by side and share out the cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")

_SETTING_THREADS = threading.Lock()


def batches(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Indices, longest first, in batches of at most `max_tokens` with padding. A longer row is alone."""
    found: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if not found or (len(found[-1]) + 1) * lengths[found[-1][0]] > max_tokens:
            found.append([])
        found[-1].append(index)
    return found


class Workers:
    def __init__(self, count: int, cores: int, *, lend: bool = True) -> None:
        """With `lend`, the cores of idle workers go to the busy ones."""
        self.count, self.cores, self.lend = count, cores, lend
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="crossdec")

    def run(
        self, job: Callable[[list[int]], list[Result]], lengths: list[int], max_tokens: int
    ) -> list[Result]:
        """Call `job` on batches of row numbers, and return each row's result in the rows' own order."""
        groups = batches(lengths, max_tokens)
        threads = self.cores // (max(1, min(self.count, len(groups))) if self.lend else self.count)

        def work(rows: list[int]) -> list[Result]:
            _use_threads(threads)
            return job(rows)

        results: dict[int, Result] = {}
        for rows, found in zip(groups, self._pool.map(work, groups), strict=True):
            results.update(zip(rows, found, strict=True))
        return [results[row] for row in range(len(lengths))]


def _use_threads(count: int) -> None:
    """Set torch's thread count for this thread alone.

    `set_num_threads` also sets the default of threads yet to start, so a passing thread puts that back.
    """
    with _SETTING_THREADS:
        if torch.get_num_threads() == count:
            return
        with ThreadPoolExecutor(1) as passing:
            default = passing.submit(torch.get_num_threads).result()
            torch.set_num_threads(count)
            passing.submit(torch.set_num_threads, default).result()

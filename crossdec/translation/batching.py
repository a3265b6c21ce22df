"""Grouping work: a stream into windows, and a window into batches of like length."""

import queue
import threading
from collections.abc import Iterable, Iterator, Sequence

WINDOW_LINES = 4096
WINDOW_CHARACTERS = 400_000
PATIENCE = 0.01  # seconds that a window waits for its next line


def batches(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Indices, longest first, in batches of at most `max_tokens` with padding. A longer row is alone."""
    found: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if not found or (len(found[-1]) + 1) * lengths[found[-1][0]] > max_tokens:
            found.append([])
        found[-1].append(index)
    return found


def windows(lines: Iterable[str | None]) -> Iterator[list[str]]:
    """Consecutive lines, as many as are worth sorting together. A None ends a window early."""
    window: list[str] = []
    size = 0
    for line in lines:
        if line is not None:
            window.append(line)
            size += len(line)
        if window and (line is None or len(window) >= WINDOW_LINES or size >= WINDOW_CHARACTERS):
            yield window
            window, size = [], 0
    if window:
        yield window


def with_pauses(lines: Iterable[str]) -> Iterator[str | None]:
    """The lines, and a None whenever the next one keeps us waiting, as on a terminal or a slow pipe."""
    arrived: queue.Queue[str | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for line in lines:
                arrived.put(line)
            arrived.put(StopIteration())
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=PATIENCE)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            yield None  # the lines before a bad one still get their answers
            raise item
        yield item

"""Cutting a stream of lines into windows, which are sorted and translated together."""

import queue
import threading
from collections.abc import Iterable, Iterator

WINDOW_LINES = 4096
WINDOW_CHARACTERS = 400_000
PATIENCE = 0.01  # seconds that a window waits for its next line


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

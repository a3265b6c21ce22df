"""Batches that requests share. Short and long work have a queue each, so that neither waits for the other."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

SHORT = 1_000  # characters in a short job
BATCH = 8_000  # characters in a batch, unless one text is longer

# It gives one result for each text. Jobs share a batch if their work is equal.
Work = Callable[[list[str]], Sequence[Any]]


@dataclass
class Job:
    work: Work
    texts: list[str]
    results: Future[Sequence[Any]] = field(default_factory=Future)

    @property
    def size(self) -> int:
        return sum(len(text) + 1 for text in self.texts)


class Queue:
    """A free thread takes the oldest job, with those behind it that can share its batch.

    Nothing waits for a batch to fill: jobs gather while the threads are busy.
    """

    def __init__(self, threads: int) -> None:
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def put(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while batch := self._take():
            _run(batch)

    def _take(self) -> list[Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            batch: list[Job] = []
            room = BATCH
            for _ in range(len(self._jobs)):
                job = self._jobs.popleft()
                if not batch or (job.work == batch[0].work and job.size <= room):
                    batch.append(job)
                    room -= job.size
                else:
                    self._jobs.append(job)
            return batch


def _run(batch: list[Job]) -> None:
    try:
        results = iter(batch[0].work([text for job in batch for text in job.texts]))
        own = [[next(results) for _ in job.texts] for job in batch]
    except Exception as error:
        if len(batch) == 1:
            batch[0].results.set_exception(error)
        else:  # one request's fault must not fail its neighbours
            for job in batch:
                _run([job])
        return
    for job, found in zip(batch, own, strict=True):
        job.results.set_result(found)


class Batcher:
    def __init__(self, threads: int) -> None:
        self._short, self._long = Queue(threads), Queue(1)

    def run(self, work: Work, texts: Sequence[str]) -> list[Any]:
        """Wait for the results. Many texts queue a batch at a time, so that long requests take turns."""
        results: list[Any] = []
        for part in _parts(texts):
            job = Job(work, part)
            (self._short if job.size <= SHORT else self._long).put(job)
            results += job.results.result()
        return results

    def close(self) -> None:
        self._short.close()
        self._long.close()


def _parts(texts: Sequence[str]) -> Iterator[list[str]]:
    part: list[str] = []
    room = BATCH
    for text in texts:
        if part and len(text) + 1 > room:
            yield part
            part, room = [], BATCH
        part.append(text)
        room -= len(text) + 1
    if part:
        yield part

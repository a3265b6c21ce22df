"""The cores that a process may use, and the processes of `accelerate launch`: their input and their contact.

torch is imported only when there are several processes, since a single one may run without it.
"""

import itertools
import logging
import math
import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from crossdec.errors import InputError, NetworkError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

PEER_TIMEOUT = "60"  # seconds without a heartbeat, after which a process counts as lost
START_TIMEOUTS = 10  # at the start, the wait is this many times as long
BEAT_SECONDS = 0.25
GRACE_SECONDS = 5  # for the main thread to stop by itself, once a process is lost
RUNNING, FINISHED, FAILED = range(3)
GROUP_NUMBERS = itertools.count()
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

    try:
        with heartbeat("run the command again"):
            dist.init_process_group("gloo", timeout=LONGEST_WAIT)  # only text travels, whatever the device
            if dist.get_rank() > 0:
                logging.getLogger("crossdec").setLevel(logging.WARNING)
            yield Processes(dist.get_rank(), dist.get_world_size())
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def heartbeat(remedy: str) -> Iterator[None]:
    """Stop this process if another one of the command fails, dies or is cut off before the block ends.

    A collective's own timeout cannot tell a lost process from a busy one. So a thread of each process
    all-reduces its status in a group of their own, until one of them has finished or failed.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    import torch
    import torch.distributed as dist

    message = f"Another process has stopped or cannot be reached; see each machine's output, and {remedy}."
    try:
        group = heartbeat_group()
    except RuntimeError as error:
        raise NetworkError(message) from error
    status, leaving, lost = RUNNING, threading.Event(), threading.Event()

    def beat() -> None:
        worst = RUNNING
        while worst == RUNNING:
            leaving.wait(BEAT_SECONDS)
            statuses = torch.tensor([sent := status])
            try:
                group.allreduce(statuses, dist.ReduceOp.MAX).wait()
                worst = int(statuses)
            except RuntimeError:  # a closed connection, or the timeout
                worst, sent = FAILED, RUNNING
        if worst == FINISHED:
            with suppress(RuntimeError):
                group.barrier().wait()  # all must have heard it before a connection closes
        elif sent == RUNNING:
            lost.set()
            if not leaving.wait(GRACE_SECONDS):  # nothing can interrupt a thread that waits in a collective
                logger.error(message)
                weakref.finalize._exitfunc()  # type: ignore[attr-defined]  # removes the temporary folders
                os._exit(1)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        try:
            yield
            status = FINISHED
        finally:
            status = status or FAILED
            leaving.set()
            thread.join()
    except RuntimeError as error:  # as a collective raises when its connection closes
        if lost.is_set():
            raise NetworkError(message) from error
        raise


def heartbeat_group() -> Any:
    """Connect all processes in a gloo group with a short timeout. It leaves torch's default group alone."""
    import torch.distributed as dist

    if not (seconds := os.environ.get("CROSSDEC_PEER_TIMEOUT", PEER_TIMEOUT)).isdecimal() or not int(seconds):
        raise InputError(f"CROSSDEC_PEER_TIMEOUT is {seconds!r}; set it to a whole number of seconds from 1.")
    timeout = timedelta(seconds=int(seconds))
    store, rank, count = next(dist.rendezvous("env://", timeout=START_TIMEOUTS * timeout))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # the launcher's store outlasts its processes
    store = dist.PrefixStore(f"crossdec-{attempt}-{next(GROUP_NUMBERS)}", store)
    choose_interface(store, rank, count)
    group: Any = dist.ProcessGroupGloo(store, rank, count, START_TIMEOUTS * timeout)
    group.set_timeout(timeout)
    return group


def choose_interface(store: Any, rank: int, count: int) -> None:
    """Point gloo to the network interface that leads to the other machines, unless the user has named one.

    Its own choice is the address of the machine's name, which on Debian and Ubuntu is a loopback address.
    """
    import psutil

    def own_address(towards: str) -> str:
        family, kind, _, _, address = socket.getaddrinfo(towards, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # this only looks up the route
            return probe.getsockname()[0]

    if (neighbours := int(os.environ.get("LOCAL_WORLD_SIZE", count))) == count:
        return
    if rank < neighbours:  # the first machine
        address = own_address(store.get("address").decode())
    else:
        store.set("address", address := own_address(os.environ["MASTER_ADDR"]))
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)

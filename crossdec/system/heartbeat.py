"""The heartbeat by which the processes of one command notice that another has failed or is cut off."""

import itertools
import logging
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist

from crossdec.errors import InputError, NetworkError

logger = logging.getLogger(__name__)

PEER_TIMEOUT = "60"  # seconds without a heartbeat, after which a process counts as lost
START_TIMEOUTS = 10  # at the start, the wait is this many times as long
BEAT_SECONDS = 0.25
GRACE_SECONDS = 5  # for the main thread to stop by itself, once a process is lost
RUNNING, FINISHED, FAILED = range(3)
GROUP_NUMBERS = itertools.count()


@contextmanager
def heartbeat(remedy: str) -> Iterator[None]:
    """Stop this process if another one of the command fails, dies or is cut off before the block ends.

    A collective's own timeout cannot tell a lost process from a busy one. So a thread of each process
    all-reduces its status in a group of their own, until one of them has finished or failed.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return

    message = f"Another process has stopped or cannot be reached; see each machine's output, and {remedy}."
    try:
        group = _connect()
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


def _connect() -> Any:
    """Connect all processes in a gloo group with a short timeout. It leaves torch's default group alone."""
    if not (seconds := os.environ.get("CROSSDEC_PEER_TIMEOUT", PEER_TIMEOUT)).isdecimal() or not int(seconds):
        raise InputError(f"CROSSDEC_PEER_TIMEOUT is {seconds!r}; set it to a whole number of seconds from 1.")
    timeout = timedelta(seconds=int(seconds))
    store, rank, count = next(dist.rendezvous("env://", timeout=START_TIMEOUTS * timeout))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # the launcher's store outlasts its processes
    store = dist.PrefixStore(f"crossdec-{attempt}-{next(GROUP_NUMBERS)}", store)
    _choose_interface(store, rank, count)
    group: Any = dist.ProcessGroupGloo(store, rank, count, START_TIMEOUTS * timeout)
    group.set_timeout(timeout)
    return group


def _choose_interface(store: Any, rank: int, count: int) -> None:
    """Point gloo to the network interface that leads to the other machines, unless the user has named one.

    Its own choice is the address of the machine's name, which on Debian and Ubuntu is a loopback address.
    """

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

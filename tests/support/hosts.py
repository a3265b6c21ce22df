"""Two hosts on this machine: network namespaces joined by a veth pair, with no route to anywhere else.

Each has its own working folder, temporary folder and caches, and in the first of these `shared` is the one
folder that both see. Run as a script, this file enters a host and runs a module or a script there.
"""

import ctypes
import os
import runpy
import secrets
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
from forks import started

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
# Debian gives a machine's own name a loopback address, so that is what the first host's name means on it.
FIRST_HOST = ["127.0.1.1", ADDRESSES[0]]
PORTS = count(29500)
CLONE_NEWNET = 0x40000000


def ip(*arguments):
    return subprocess.run(["ip", *arguments], capture_output=True, text=True, check=True).stdout


@dataclass
class Host:
    name: str
    folder: Path

    def link(self, state):
        ip("-netns", self.name, "link", "set", "eth0", state)

    def kill(self):
        for pid in ip("netns", "pids", self.name).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def start(self, *arguments, env):
        places = {"TMPDIR": "tmp", "HF_HOME": "huggingface", "XDG_CACHE_HOME": "cache"}
        env = env | {name: str(self.folder / place) for name, place in places.items()}
        return started(__file__, self.name, self.folder, *arguments, env=env | {"OMP_NUM_THREADS": "1"})


@dataclass
class Job:
    """The processes that one command started on a host, each with the function that waits for its output."""

    processes: list

    def is_running(self):
        return all(process.is_alive() for process, _ in self.processes)

    def wait(self):
        """Returns the set of their exit statuses, and all that they wrote."""
        written = "".join(report() for _, report in self.processes)
        return {process.exitcode for process, _ in self.processes}, written


@dataclass
class Cluster:
    hosts: list[Host]
    shared: Path

    @contextmanager
    def start(self, *arguments, mode="--multi_gpu", each=1, accelerate=False, env=None):
        """Runs `each` processes of a module or a script on each host, and yields the hosts' jobs.

        With `accelerate`, its launcher starts them. Otherwise they get the variables that it would set, and
        are forked, which saves each of them the imports.
        """
        port, total, env = next(PORTS), each * len(self.hosts), env or {}

        def launched(number):
            launch = ["accelerate.commands.launch", mode, "--num_machines", len(self.hosts)]
            launch += ["--num_processes", total, "--machine_rank", number]
            launch += ["--main_process_ip", FIRST_HOST[number], "--main_process_port", port]
            launch += [] if str(arguments[0]).endswith(".py") else ["-m"]
            yield self.hosts[number].start(*launch, *arguments, env=env)

        def forked(number):
            for local in range(each):
                variables = {"RANK": number * each + local, "LOCAL_RANK": local, "MASTER_PORT": port}
                variables |= {"WORLD_SIZE": total, "LOCAL_WORLD_SIZE": each}
                variables |= {"MASTER_ADDR": FIRST_HOST[number], "ACCELERATE_USE_FSDP": mode == "--use_fsdp"}
                variables = {name: str(value) for name, value in variables.items()}
                yield self.hosts[number].start(*arguments, env=env | variables)

        with ExitStack() as stack:
            for host in self.hosts:
                host.link("up")
                stack.callback(host.kill)  # a launcher's processes outlive it
            processes = map(launched if accelerate else forked, range(len(self.hosts)))
            yield [Job([stack.enter_context(process) for process in own]) for own in processes]

    def run(self, *arguments, **options):
        """Like `start`, but waits, and returns what each host wrote. All must succeed."""
        with self.start(*arguments, **options) as jobs:
            statuses, written = zip(*(job.wait() for job in jobs), strict=True)
        assert statuses == ({0}, {0}), "\n".join(text[-4000:] for text in written)
        return written


def wait_for(path, jobs):
    deadline = time.monotonic() + 300
    while not path.exists():
        assert all(job.is_running() for job in jobs) and time.monotonic() < deadline, jobs[0].wait()[1]
        time.sleep(0.005)


@contextmanager
def two_hosts(folder):
    """Yields a cluster that keeps its files in `folder`, or skips the test."""
    hosts = [Host(f"crossdec-{secrets.token_hex(4)}", folder / name) for name in ("first", "second")]
    (shared := folder / "shared").mkdir()
    with ExitStack() as stack:
        try:
            for host in hosts:
                ip("netns", "add", host.name)
                stack.callback(ip, "netns", "delete", host.name)  # and with it the link
            first, second = (["name", "eth0", "netns", host.name] for host in hosts)
            ip("link", "add", *first, "type", "veth", "peer", *second)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or str(error)
            pytest.skip(f"making network namespaces takes Linux, iproute2 and root: {cause.strip()}")
        for host, address in zip(hosts, ADDRESSES, strict=True):
            ip("-netns", host.name, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-netns", host.name, "link", "set", "lo", "up")
            (host.folder / "tmp").mkdir(parents=True)
            (host.folder / "shared").symlink_to(shared)
        yield Cluster(hosts, shared)


if __name__ == "__main__":
    from huggingface_hub import constants

    _, name, folder, *sys.argv = sys.argv
    with Path("/run/netns", name).open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"Cannot enter {name}")
    os.chdir(folder)
    constants.HF_ASSETS_CACHE = str(Path(os.environ["HF_HOME"], "assets"))  # the fork server read its own
    (runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")

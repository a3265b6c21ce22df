"""Processes that start at once, since they fork from a server that has imported the libraries."""

import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")


def _start_server():
    CONTEXT.set_forkserver_preload(["preloaded"])
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    with patch.dict(os.environ, PYTHONPATH=path):  # the server does not inherit sys.path
        forkserver.ensure_running()


def _main(arguments, environment, folder, log, pipes):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None  # so that TMPDIR is read again
    with log.open("wb") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if pipes:
        sys.stdin, sys.stdout = (
            os.fdopen(os.dup(pipes[0].fileno())),
            os.fdopen(os.dup(pipes[1].fileno()), "w"),
        )
    sys.argv = arguments
    if arguments[0].endswith(".py"):
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        runpy.run_module(arguments[0], run_name="__main__")


@contextmanager
def started(*arguments, env=None, pipes=()):
    """Runs a script or a module. Yields its process, and a function that waits and returns what it wrote.

    `pipes` are the ends of two `multiprocessing.Pipe`s that become its standard input and output.
    """
    if sys.platform == "linux":
        _start_server()
    with tempfile.TemporaryDirectory() as scratch:
        log, environment = Path(scratch, "log"), {**os.environ, "TMPDIR": scratch, **(env or {})}
        given = list(map(str, arguments)), environment, Path.cwd(), log, pipes
        process = CONTEXT.Process(target=_main, args=given)
        process.start()

        def report():
            process.join(300)
            return log.read_text("utf-8")

        try:
            yield process, report
        finally:
            process.kill()
            process.join()


@contextmanager
def piped(*arguments, env=None):
    """Runs a script or a module. Yields its process, and its standard input and output as text files."""
    (its_input, writer), (reader, its_output) = CONTEXT.Pipe(duplex=False), CONTEXT.Pipe(duplex=False)
    with ExitStack() as stack:
        with its_input, writer, reader, its_output:
            process, report = stack.enter_context(started(*arguments, env=env, pipes=(its_input, its_output)))
            stdin = stack.enter_context(os.fdopen(os.dup(writer.fileno()), "w", encoding="utf-8"))
            stdout = stack.enter_context(os.fdopen(os.dup(reader.fileno()), encoding="utf-8"))
        try:
            yield process, stdin, stdout
        except AssertionError:
            process.kill()
            print(report())
            raise


def two_ranks():
    """Returns the variables that a launcher sets for each of two processes."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused.getsockname()[1])}
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", **address}
    return [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]


def in_two_processes(*arguments, env=None):
    """Runs a script or a module as a launcher would, and returns what both wrote. Both must succeed."""
    with ExitStack() as stack:
        both = [stack.enter_context(started(*arguments, env=rank | (env or {}))) for rank in two_ranks()]
        written = "".join(report() for _, report in both)
        assert [process.exitcode for process, _ in both] == [0, 0], written[-4000:]
    return written

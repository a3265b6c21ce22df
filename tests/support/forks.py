"""Processes that train. They fork from a server that has imported the libraries, which takes ten seconds."""

import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

if sys.platform == "linux":
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload(["crossdec.cli", "crossdec.training.recipe.run"])
else:
    CONTEXT = multiprocessing.get_context("spawn")


def _main(arguments, environment, folder, log):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None  # so that TMPDIR is read again
    with log.open("wb") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv = arguments
    if arguments[0].endswith(".py"):
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        runpy.run_module(arguments[0], run_name="__main__")


@contextmanager
def started(*arguments, env=None):
    """Runs a script or a module. Yields its process, and a function that waits and returns what it wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        given = list(map(str, arguments)), {**os.environ, "TMPDIR": scratch, **(env or {})}, Path.cwd(), log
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


def in_two_processes(*arguments, env=None):
    """With the variables that a launcher sets. Both must succeed. Returns what they wrote."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused.getsockname()[1])}
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", **address, **(env or {})}
    with ExitStack() as stack:
        both = [
            stack.enter_context(started(*arguments, env=shared | {"RANK": rank, "LOCAL_RANK": rank}))
            for rank in "01"
        ]
        written = "".join(report() for _, report in both)
        assert [process.exitcode for process, _ in both] == [0, 0], written[-4000:]
    return written

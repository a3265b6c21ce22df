"""What the benchmarks share: their flags, and how they sample, time and print."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
CHECKOUT = Path(__file__).parent.parent
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def new_parser(description: str | None, *, target_lang: str = "fr") -> argparse.ArgumentParser:
    """Return a parser with the language flags, whose help is the script's docstring."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--source-lang", default="en")
    parser.add_argument("--target-lang", default=target_lang)
    return parser


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `open_translator` and `model_flags` read."""
    parser.add_argument("--model", default="starter", help="a folder, a Hub name or a starter")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--threads", type=int, default=CORES)


def checkout(text: str) -> Path:
    """Check that a flag names a checkout of crossdec."""
    if not Path(text, "crossdec", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} holds no crossdec package")
    return Path(text).resolve()


def language_flags(args: argparse.Namespace) -> list[str]:
    return ["--source-lang", args.source_lang, "--target-lang", args.target_lang]


def model_flags(args: argparse.Namespace) -> list[str]:
    flags = ["--model", args.model, "--engine", args.engine, "--threads", str(args.threads)]
    return [*flags, *language_flags(args), *(["--int8"] if args.int8 else [])]


def open_translator(args: argparse.Namespace) -> Any:
    """Return a `Translator` that has already loaded all that it loads only once."""
    from crossdec import Translator

    names = ("source_lang", "target_lang", "engine", "int8", "threads")
    translator = Translator(args.model, **{name: getattr(args, name) for name in names})
    translator.details(["Pay <b>1,500</b> to Zoë 東京."])
    return translator


# Sampling


def read_pairs(corpus: str | Path, source_lang: str, target_lang: str) -> list[tuple[str, str]]:
    from crossdec import load_corpus

    pairs = load_corpus(corpus, source_lang=source_lang, target_lang=target_lang)["translation"]
    return [(pair[source_lang], pair[target_lang]) for pair in pairs]


def spread(items: Sequence[T], count: int | None, run: int = 1) -> list[T]:
    """Return about `count` of the items, or all for None, as runs of neighbours that are evenly spread."""
    if count is None or count >= len(items):
        return list(items)
    run = min(run, count)
    runs = count // run
    starts = [(2 * index + 1) * len(items) // (2 * runs) - run // 2 for index in range(runs)]
    return [item for start in starts for item in items[start : start + run]]


# Timing


def timed(function: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def take_turns(names: Sequence[str], rounds: int, run: Callable[[str, int], T]) -> dict[str, list[T]]:
    """Call `run(name, round)` for each system in each round, and return each system's results.

    The order is reversed every round, so that a drift in the machine's speed falls on all alike.
    """
    results: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in reversed(names) if turn % 2 else names:
            results[name].append(run(name, turn))
    return results


@dataclass(frozen=True)
class Run:
    """The cost and the standard output of one command."""

    seconds: float
    resident_mb: float  # the peak, with memory-mapped files
    private_mb: float  # the peak without them, since the system can drop their pages
    output: str


def command(*arguments: Any) -> list[str]:
    """Return the command line that runs `crossdec` from the checkout on PYTHONPATH."""
    launch = "import sys, crossdec_launcher; sys.exit(crossdec_launcher.main())"
    return [sys.executable, "-P", "-c", launch, *map(str, arguments)]


def run_crossdec(
    *arguments: Any, code: Path = CHECKOUT, until: Callable[[], bool] | None = None, **environment: str
) -> Run:
    """Run a command of the checkout `code` to its end, or kill it as soon as `until()` holds (Linux only)."""
    resident = private = 0
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output").open("w+b") as output:
        path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
        # A killed command leaves its temporary files, so they go into the scratch folder.
        environment = os.environ | {"PYTHONPATH": path, "TMPDIR": scratch} | environment
        start = time.perf_counter()
        with psutil.Popen(command(*arguments), stdout=output, env=environment) as process:
            while process.poll() is None and not (until and until()):
                with suppress(psutil.NoSuchProcess):
                    memory = process.memory_info()
                    resident, private = max(resident, memory.rss), max(private, memory.rss - memory.shared)
                time.sleep(0.02)
            seconds, status = time.perf_counter() - start, process.poll()
            if status is None:
                process.kill()
            elif status or until:
                raise subprocess.CalledProcessError(status, ["crossdec", *arguments])
        output.seek(0)
        return Run(seconds, resident / 1e6, private / 1e6, output.read().decode())


def first_step(*arguments: Any, **environment: str) -> Run:
    """Run `crossdec train` until the checkpoint of its first step appears."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "model")
        flags = [*arguments, "--save-steps", 1, "--output", output]
        return run_crossdec("train", *flags, until=lambda: any(output.glob("checkpoint-*")), **environment)


# Printing


def speed_ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Say how many times faster ours is, as the median and range of the rounds, given their seconds."""
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f}" + (f" ({min(ratios):.2f} to {max(ratios):.2f})" if ratios[1:] else "")


def cpu_name() -> str:
    from crossdec.engines.cpu_tuning import CPU_NAME

    return CPU_NAME or "a CPU that this torch cannot name"


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    """Print rows that have the same keys as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(_cell, row.values()) for row in rows)]
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n", flush=True)


def print_machine() -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    print(f"Measured on {CORES} cores of {cpu_name()}, with {libraries}.", flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)

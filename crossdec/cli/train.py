"""Train a model from scratch, or fine-tune one."""

import argparse
import sys
import time
from contextlib import nullcontext

from crossdec.training.recipe.options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Options.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    started = time.monotonic() - seconds_before_parsing()
    options = Options.from_flags(args)

    from crossdec.training.recipe.output import short_report
    from crossdec.training.recipe.run import run_training

    with nullcontext() if options.dry_run else short_report() as transcript:
        run_training(options, started, transcript)


def seconds_before_parsing() -> float:
    """Returns the time that `python -m crossdec` took to import the package, and so torch."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) != "crossdec.__main__":
        return 0.0
    import psutil

    return max(time.time() - psutil.Process().create_time(), 0.0)

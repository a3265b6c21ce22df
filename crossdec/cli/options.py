"""FORWARD: until train.py has moved."""

import argparse
import math
from collections.abc import Callable

from crossdec.storage.starter import resolve_starter


class OneFile(argparse.Action):
    """Refuses a second input file, where argparse would silently drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        if getattr(args, self.dest) not in (self.default, value):
            parser.error(f"{flag} takes one file, but was given twice")
        setattr(args, self.dest, value)


def at_least(low: int, *, at_most: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < low:
            raise argparse.ArgumentTypeError(f"must be at least {low}, not {text}")
        if int(text) > at_most:
            raise argparse.ArgumentTypeError(f"must be at most {at_most:,}, not {text}")
        return int(text)

    return integer


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def model(text: str) -> str:
    return str(resolve_starter(text))


def add_languages(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source-lang", metavar="CODE", help="language to translate from, such as en")
    parser.add_argument("--target-lang", metavar="CODE", help="language to translate into, such as fr")


def add_reading(parser: argparse.ArgumentParser) -> None:
    add_encoding(parser)
    parser.add_argument("--source-column", metavar="NAME", help="a table's source column, by name or number")
    parser.add_argument("--target-column", metavar="NAME", help="a table's target column, by name or number")


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="encoding of the input files (default: detected)")


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:1, mps (default: a GPU if there is one, but not mps)"
    )
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], help="number format")
    parser.add_argument("--threads", type=at_least(1), metavar="N", help="CPU cores to use (default: all)")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")

"""The command line. A command is a module with a docstring, `add_arguments(parser)` and `run(args)`.

Commands import the libraries inside `run`, so that parsing stays instant.
"""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from crossdec.cli.messages import FlagFormatter, with_flags
from crossdec.errors import CrossDecError

COMMANDS = (
    "train",
    "translate",
    "evaluate",
    "score",
    "explain",
    "serve",
    "corpus",
    "convert",
    "export",
    "push",
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(
        prog="crossdec", description="Train, run and publish translation models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"crossdec {version('crossdec')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # before parsing, since the help is not all ASCII either
        sys.stdout.reconfigure(encoding="utf-8")
    args = build_parser().parse_args(argv)
    # Reports are log records, so that the library is silent in other people's programs.
    logger = logging.getLogger("crossdec")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.handlers[0].setFormatter(FlagFormatter(args.parser))
    logger.setLevel(logging.INFO)
    try:
        args.run(args)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (CrossDecError, OSError) as error:  # any other is a bug, and keeps its traceback
        if os.environ.get("CROSSDEC_TRACEBACK"):
            raise
        print(f"crossdec {args.command}: {with_flags(str(error), args.parser)}", file=sys.stderr)
        return 1
    return 0

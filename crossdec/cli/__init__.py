"""The command line. A command is a module with a docstring, `add_arguments(parser)` and `run(args)`.

Commands import the libraries inside `run`, so that parsing stays instant.
"""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from crossdec.errors import CrossDecError

COMMANDS = (
    *("train", "translate", "evaluate", "score", "explain", "serve"),
    *("corpus", "convert", "export", "push"),
)
ARGUMENT = re.compile(r"`(\w+)(?:=([^`]*))?`")  # as the library's messages name one


class Parser(argparse.ArgumentParser):
    """A parser that reports a mistake in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`.\n")

    def with_flags(self, message: str) -> str:
        """Return the message with `source_lang` as --source-lang and `engine=torch` as --engine torch."""
        flags = {action.dest: action for action in self._actions if action.option_strings}

        def as_flag(match: re.Match[str]) -> str:
            name, value = match.groups()
            if name not in flags:
                return match[0]
            flag = flags[name].option_strings[0]
            return flag if value is None or flags[name].nargs == 0 else f"{flag} {value}"

        return ARGUMENT.sub(as_flag, message)


class Reports(logging.StreamHandler):
    """Writes the library's log records to standard error, with a command's flags in place of arguments."""

    def __init__(self, command: Parser) -> None:
        super().__init__()
        self.command = command

    def format(self, record: logging.LogRecord) -> str:
        # Only the template is reworded, since its values may be the user's text.
        template = self.command.with_flags(str(record.msg))
        return template % record.args if record.args else template


def build_parser() -> Parser:
    parser = Parser("crossdec", description="Train, run and publish translation models.", allow_abbrev=False)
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
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # before parsing, since the help is not all ASCII either
        sys.stdout.reconfigure(encoding="utf-8")
    args = build_parser().parse_args(argv)
    # A full garbage collection walks all that torch and transformers have imported. Without these two lines,
    # those during the imports and at exit take a quarter of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    # Reports are log records, so that the library is silent in other people's programs.
    logger = logging.getLogger("crossdec")
    logger.handlers = [Reports(args.parser)]
    logger.setLevel(logging.INFO)
    # By default SIGTERM ends Python before scratch files are removed.
    earlier_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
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
        print(f"crossdec {args.command}: {args.parser.with_flags(str(error))}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    return 0

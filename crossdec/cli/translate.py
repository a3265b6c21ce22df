"""Translate arguments, a file or standard input: one line out for each line in."""

import argparse
import json
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from crossdec.cli import options, running
from crossdec.cli.corpus import LINE_BREAKS
from crossdec.errors import InputError, MissingError, NotAFileError

if TYPE_CHECKING:
    from crossdec.translation.translator import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="*", metavar="TEXT", help="text to translate (default: standard input)")
    parser.add_argument("--input", type=Path, metavar="FILE", help="translate this text file")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write here (default: standard output)")
    parser.add_argument("--no-split", action="store_true", help="translate each line whole, not by sentence")
    parser.add_argument(
        "--n-best",
        type=options.at_least(1),
        metavar="N",
        help="print each whole line's N best translations and their scores, as JSON Lines",
    )
    running.add_model(parser)
    running.add_search(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    _check_files(args)

    from tqdm import tqdm

    from crossdec.system.atomic import new_text_file
    from crossdec.system.processes import join_processes
    from crossdec.translation.windows import windows

    with join_processes() as processes, ExitStack() as stack:
        translator = running.open_translator(args, processes)
        lines, total = _read(args) if processes.is_first else ([], None)
        to_file = args.output and processes.is_first
        output = stack.enter_context(new_text_file(args.output)) if to_file else sys.stdout
        # A bar would break up translations that go to the same terminal. None: only on a terminal.
        hide = True if total is None or output.isatty() else None
        bar = stack.enter_context(tqdm(total=total, unit=" lines", disable=hide))
        for answers in processes.map(lambda window: _answer(window, translator, args), windows(lines)):
            output.writelines(f"{answer}\n" for answer in answers)
            output.flush()
            bar.update(len(answers))


def _check_files(args: argparse.Namespace) -> None:
    if args.text and args.input:
        raise InputError("Both TEXT and --input were given; give one of them.")
    if args.input and (not args.input.exists() or args.input.is_dir()):
        raise MissingError(f"There is no file {args.input}; check the path after --input.")
    if args.output and args.output.is_dir():
        raise NotAFileError(f"{args.output} is a folder; give --output a file name.")
    if args.input and args.output and args.output.is_file() and args.output.samefile(args.input):
        raise InputError(f"The translation would replace its source, {args.input}; choose another --output.")


def _read(args: argparse.Namespace) -> tuple[Iterable[str | None], int | None]:
    """The lines, and their number if they come from a file."""
    from crossdec.system.text_files import read_lines, stream_lines
    from crossdec.translation.windows import with_pauses

    if args.text:
        return args.text, None
    if args.input and args.input.is_file():
        # Counting also finds a byte that does not decode, before any work is done.
        total = sum(1 for _ in read_lines(args.input, encoding=args.encoding))
        return read_lines(args.input, encoding=args.encoding), total
    if args.input:
        return read_lines(args.input, encoding=args.encoding), None
    # Unbuffered, since Python aborts at exit if a waiting thread holds the buffer's lock.
    stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return with_pauses(stream_lines(stdin, encoding=args.encoding)), None


def _answer(lines: list[str], translator: "Translator", args: argparse.Namespace) -> list[str]:
    from crossdec.translation.translator import DEFAULT_BEAMS

    if not args.n_best:
        return translator.translate(lines, beams=args.beams or DEFAULT_BEAMS, split=not args.no_split)
    records = [
        {"source": line, "texts": [one.text for one in found], "scores": [one.score for one in found]}
        for line, found in zip(lines, translator.n_best(lines, args.n_best, beams=args.beams), strict=True)
    ]
    return [json.dumps(record, ensure_ascii=False).translate(LINE_BREAKS) for record in records]

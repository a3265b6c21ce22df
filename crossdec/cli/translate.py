"""Translate arguments, standard input, or a file: text, a catalogue, subtitles, Markdown or HTML."""

import argparse
import logging
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any

from crossdec.cli import shared
from crossdec.errors import InputError, MissingError
from crossdec.formats import BILINGUAL, FORMATS, choose_format
from crossdec.system.atomic import check_file
from crossdec.system.options import OverwriteOption, ReadingOptions, path
from crossdec.system.outputs import check_apart, new_text_output
from crossdec.system.processes import Processes, join_processes
from crossdec.system.text_files import json_line, read_lines, stream_lines
from crossdec.translation.options import SearchOptions, TranslatorOptions

if TYPE_CHECKING:
    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

STANDARD_INPUT = Path("/dev/stdin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="*", metavar="TEXT", help="text to translate (default: standard input)")
    shared.add_flag(parser, "input", None, path, "translate this file", metavar="FILE", once=True)
    shared.add_flag(parser, "output", None, path, "write here (default: standard output)", metavar="FILE")
    OverwriteOption.add_flags(parser)
    parser.add_argument(
        "--format", metavar="NAME", help=f"{', '.join(FORMATS)} (default: by --input's extension)"
    )
    ReadingOptions.add_flags(parser, skip=["source_column", "target_column"])
    earlier = "a catalogue's earlier translation, kept where unchanged"
    shared.add_flag(parser, "previous", None, path, earlier, metavar="FILE", once=True)
    parser.add_argument(
        "--json", action="store_true", help="print each line's text, score, alignment and warnings, as JSON"
    )
    parser.add_argument("--strict", action="store_true", help="exit with status 1 if there is any warning")
    shared.add_models(parser)
    TranslatorOptions.add_flags(parser)
    SearchOptions.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    format = choose_format(args.input or STANDARD_INPUT, args.format)
    _check_flags(args, format)
    search = SearchOptions.from_flags(args).keywords()
    if format == "text":
        warnings = _translate_lines(args, search)
    else:
        warnings = _translate_document(args, search, format)
    if args.strict and warnings:
        count = "is 1 warning" if warnings == 1 else f"are {warnings:,} warnings"
        raise InputError(f"The translation was written, but there {count}; check those lines.")


def _check_flags(args: argparse.Namespace, format: str) -> None:
    """Refuse, before the model is loaded, a flag that would be ignored and a path that cannot be used."""
    if args.text and (args.input or args.encoding):
        raise InputError("TEXT goes with neither --input nor --encoding; give one or the other.")
    if args.n_best and args.json:
        raise InputError("--n-best and --json do not go together; give one.")
    if args.overwrite and not args.output:
        raise InputError("--overwrite does nothing without --output; add that, or leave it out.")
    if format != "text" and (args.json or args.n_best):
        flag = "--json" if args.json else "--n-best"
        raise InputError(f"{flag} is for lines of text, not {format}; leave it out, or add --format text.")
    if format == "text" and args.previous:
        raise InputError("Only PO, XLIFF and JSON catalogues take --previous, not text; leave it out.")
    if args.output:
        check_file(args.output)
    if args.input and (not args.input.exists() or args.input.is_dir()):
        raise MissingError(f"There is no file {args.input}; check the path after --input.")
    if not (args.text or args.overwrite or format in BILINGUAL):
        check_apart(args.output, args.input or STANDARD_INPUT)


def _translate_lines(args: argparse.Namespace, search: dict[str, Any]) -> int:
    """Write one line for each line that is read, as the lines come. Returns the number of warnings."""
    from tqdm import tqdm

    from crossdec.translation.translator import windows

    done = warned = 0
    with join_processes() as processes, ExitStack() as stack:
        lines, total = _read(args) if processes.is_first else ([], None)
        output: IO[str] = sys.stdout
        if args.output and processes.is_first:
            output = stack.enter_context(new_text_output(args.output, overwrite=args.overwrite))
        translator = shared.open_translator(args, processes)  # last, so that a refusal comes at once
        # A bar would break up translations that go to the same terminal. None: only on a terminal.
        hide = True if total is None or output.isatty() else None
        bar = stack.enter_context(tqdm(total=total, unit=" lines", disable=hide))
        for answers in processes.map(lambda part: _answers(part, translator, args, search), windows(lines)):
            output.writelines(f"{answer}\n" for answer, _ in answers)
            output.flush()
            bar.clear()
            for line, (_, warnings) in enumerate(answers, start=done + 1):
                warned += len(warnings)
                for warning in warnings:
                    logger.warning("line %d: %s", line, warning.message)
            done += len(answers)
            bar.update(len(answers))
    return warned


def _read(args: argparse.Namespace) -> tuple[Iterable[str | None], int | None]:
    """Return the lines, and their number if they come from a regular file."""
    from crossdec.translation.translator import with_pauses

    if args.text:
        return args.text, None
    if args.input:
        total = None
        if args.input.is_file():  # counting also finds a byte that does not decode, before any work is done
            total = sum(1 for _ in read_lines(args.input, encoding=args.encoding))
        return read_lines(args.input, encoding=args.encoding), total
    # Unbuffered, since Python aborts at exit if a waiting thread holds the buffer's lock.
    stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return with_pauses(stream_lines(stdin, encoding=args.encoding)), None


def _answers(
    lines: list[str], translator: "Translator", args: argparse.Namespace, search: dict[str, Any]
) -> list[tuple[str, list[Any]]]:
    """Return what to print for each line, and its warnings."""
    if not args.n_best:
        found = translator.details(lines, align=args.json, **search)
        return [(json_line(**asdict(one)) if args.json else one.text, one.warnings) for one in found]
    answers = []
    for line, best in zip(lines, translator.n_best(lines, args.n_best, **search), strict=True):
        texts, scores = [one.text for one in best], [one.score for one in best]
        answers.append((json_line(source=line, texts=texts, scores=scores), best[0].warnings))
    return answers


def _translate_document(args: argparse.Namespace, search: dict[str, Any], format: str) -> int:
    """Write the translation of a whole file. Returns the number of warnings."""
    from crossdec.translation.files import translate_file

    shared.refuse_launcher(f"One process translates a {format} file")
    translator = shared.open_translator(args, Processes())
    with TemporaryDirectory() as scratch:
        source = args.input or Path(scratch, "input")
        if not args.input:
            content = os.fsencode("\n".join([*args.text, ""])) if args.text else sys.stdin.buffer.read()
            source.write_bytes(content)
        warnings = translate_file(
            translator,
            source,
            args.output or sys.stdout.buffer,
            format=format,
            previous=args.previous,
            encoding=args.encoding,
            overwrite=args.overwrite,
            progress=True,
            align=False,
            **search,
        )
    sys.stdout.flush()
    for warning in warnings:
        logger.warning("%s", warning)
    return len(warnings)

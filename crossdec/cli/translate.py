"""Translate arguments, standard input, or a file: text, a catalogue, subtitles, Markdown or HTML."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import IO, TYPE_CHECKING

from crossdec.cli import options, running
from crossdec.cli.corpus import LINE_BREAKS
from crossdec.errors import InputError, MissingError, NotAFileError
from crossdec.formats.names import BILINGUAL, FORMATS, choose_format, format_named

if TYPE_CHECKING:
    from crossdec.translation.results import TranslationWarning
    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

STANDARD_INPUT = Path("/dev/stdin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="*", metavar="TEXT", help="text to translate (default: standard input)")
    parser.add_argument(
        "--input", type=Path, action=options.OneFile, metavar="FILE", help="translate this file"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="write here (default: standard output)",
    )
    parser.add_argument(
        "--format", metavar="NAME", help=f"{', '.join(FORMATS)} (default: by --input's extension)"
    )
    parser.add_argument(
        "--previous",
        type=Path,
        action=options.OneFile,
        metavar="FILE",
        help="a catalogue's earlier translation, kept where unchanged",
    )
    options.add_overwrite(parser)
    parser.add_argument("--no-split", action="store_true", help="translate each line whole, not by sentence")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print each line's text, score, alignment and warnings, as JSON Lines",
    )
    parser.add_argument(
        "--n-best",
        type=options.at_least(1),
        metavar="N",
        help="print each line's N best translations and their scores, as JSON Lines",
    )
    parser.add_argument("--strict", action="store_true", help="exit with status 1 if there is any warning")
    running.add_model(parser)
    running.add_search(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    _check_files(args)
    format = choose_format(args.input, args.format) if args.input else format_named(args.format or "text")
    _check_flags(args, format)
    warnings = _translate_lines(args) if format == "text" else _translate_document(args, format)
    if args.strict and warnings:
        count = "is 1 warning" if warnings == 1 else f"are {warnings:,} warnings"
        raise InputError(f"The translation was written, but there {count}; check those lines.")


def _translate_lines(args: argparse.Namespace) -> int:
    """One line out for each line in. Returns the number of warnings."""
    from tqdm import tqdm

    from crossdec.system.overwriting import new_text_output
    from crossdec.system.processes import join_processes
    from crossdec.translation.windows import windows

    done = warned = 0
    with join_processes() as processes, ExitStack() as stack:
        translator = running.open_translator(args, processes)
        _answer([], translator, args)  # checks the search's options, even if no line comes
        lines, total = _read(args) if processes.is_first else ([], None)
        output: IO[str] = sys.stdout
        if args.output and processes.is_first:
            output = stack.enter_context(new_text_output(args.output, overwrite=args.overwrite))
        # A bar would break up translations that go to the same terminal. None: only on a terminal.
        hide = True if total is None or output.isatty() else None
        bar = stack.enter_context(tqdm(total=total, unit=" lines", disable=hide))
        for answers in processes.map(lambda window: _answer(window, translator, args), windows(lines)):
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


def _translate_document(args: argparse.Namespace, format: str) -> int:
    """Returns the number of warnings."""
    from tempfile import TemporaryDirectory

    from crossdec.system.processes import Processes
    from crossdec.translation.files import translate_file

    translator = running.open_translator(args, Processes())
    target: Path | IO[bytes] = args.output or sys.stdout.buffer
    with TemporaryDirectory() as scratch:
        source = args.input or Path(scratch, "input")
        if not args.input:
            source.write_bytes(
                os.fsencode("\n".join([*args.text, ""])) if args.text else sys.stdin.buffer.read()
            )
        warnings = translate_file(
            translator,
            source,
            target,
            format=format,
            previous=args.previous,
            encoding=args.encoding,
            overwrite=args.overwrite,
            progress=True,
            split=not args.no_split,
            align=False,
            **running.search_options(args),
        )
    sys.stdout.flush()
    for warning in warnings:
        logger.warning("%s", warning)
    return len(warnings)


def _check_flags(args: argparse.Namespace, format: str) -> None:
    """No flag is ignored in silence."""
    from crossdec.system.overwriting import check_apart

    if args.overwrite and not args.output:
        raise InputError("--overwrite does nothing without --output; add that, or leave it out.")
    if args.n_best and (args.json or args.mbr):
        raise InputError(f"--n-best and {'--json' if args.json else '--mbr'} do not go together; give one.")
    if args.text and args.encoding:
        raise InputError("--encoding is for a file or standard input, not for TEXT; leave it out.")
    if not (args.text or args.overwrite or format in BILINGUAL):
        check_apart(args.output, args.input or STANDARD_INPUT)
    if format == "text":
        if args.previous:
            raise InputError("Only PO, XLIFF and JSON catalogues take --previous, not text; leave it out.")
    elif args.json or args.n_best:
        flag = "--json" if args.json else "--n-best"
        raise InputError(f"{flag} is for lines of text, not {format}; leave it out, or add --format text.")
    elif int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(f"One process translates a {format} file; run this command without a launcher.")


def _check_files(args: argparse.Namespace) -> None:
    if args.text and args.input:
        raise InputError("Both TEXT and --input were given; give one of them.")
    if args.input and (not args.input.exists() or args.input.is_dir()):
        raise MissingError(f"There is no file {args.input}; check the path after --input.")
    if args.output and args.output.is_dir():
        raise NotAFileError(f"{args.output} is a folder; give --output a file name.")


def _read(args: argparse.Namespace) -> tuple[Iterable[str | None], int | None]:
    """The lines, and their number if they come from a file."""
    if args.text:
        return args.text, None

    from crossdec.system.text_files import read_lines, stream_lines
    from crossdec.translation.windows import with_pauses

    if args.input and args.input.is_file():
        # Counting also finds a byte that does not decode, before any work is done.
        total = sum(1 for _ in read_lines(args.input, encoding=args.encoding))
        return read_lines(args.input, encoding=args.encoding), total
    if args.input:
        return read_lines(args.input, encoding=args.encoding), None
    # Unbuffered, since Python aborts at exit if a waiting thread holds the buffer's lock.
    stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return with_pauses(stream_lines(stdin, encoding=args.encoding)), None


def _answer(
    lines: list[str], translator: "Translator", args: argparse.Namespace
) -> list[tuple[str, list["TranslationWarning"]]]:
    """What to print for each line, and its warnings."""
    search = running.search_options(args) | {"split": not args.no_split}
    if not args.n_best:
        found = translator.details(lines, align=args.json, **search)
        return [(_as_json(asdict(one)) if args.json else one.text, one.warnings) for one in found]
    answers = []
    for line, own in zip(lines, translator.n_best(lines, args.n_best, **search), strict=True):
        record = {"source": line, "texts": [one.text for one in own], "scores": [one.score for one in own]}
        answers.append((_as_json(record), own[0].warnings))
    return answers


def _as_json(record: object) -> str:
    return json.dumps(record, ensure_ascii=False).translate(LINE_BREAKS)

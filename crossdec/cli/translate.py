"""Translate arguments, standard input, files or folders: text, catalogues, subtitles, Markdown or HTML."""

import argparse
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from crossdec.cli import shared
from crossdec.errors import InputError, MissingError
from crossdec.formats import BILINGUAL, FORMATS
from crossdec.system.atomic import check_file
from crossdec.system.options import OverwriteOption, ReadingOptions, Several, path, switch, text
from crossdec.system.outputs import check_apart, new_text_output
from crossdec.system.processes import Processes, join_processes
from crossdec.system.text_files import json_line, read_lines, stream_lines
from crossdec.translation.options import SearchOptions, TranslatorOptions
from crossdec.translation.project import Job, Report, counted, new_report, plan_project
from crossdec.translation.results import Translation

if TYPE_CHECKING:
    from crossdec.translation.files import Outcome
    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

STANDARD_INPUT = Path("/dev/stdin")
SHORT_JOB = 40_000  # bytes of input, below which a faster engine would not repay its start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="*", metavar="TEXT", help="text to translate (default: standard input)")
    read = "translate this file, or the files in this folder; may be repeated"
    shared.add_flag(parser, "input", None, Several(path), read, metavar="PATH")
    written = "the file to write, or the folder for several (default: standard output)"
    shared.add_flag(parser, "output", None, text, written, metavar="PATH")
    OverwriteOption.add_flags(parser)
    formats = f"{', '.join(FORMATS)} (default: by --input's extension)"
    parser.add_argument("--format", metavar="NAME", help=formats)
    ReadingOptions.add_flags(parser, skip=["source_column", "target_column"])
    earlier = "a catalogue's earlier translation, kept where unchanged, or a folder of them"
    shared.add_flag(parser, "previous", None, path, earlier, metavar="PATH", once=True)
    own = "do not use a catalogue's own translations, or those of --previous, as a memory"
    shared.add_flag(parser, "own_memory", True, switch, own, flag="--no-memory")
    fields = "write each segment's file, line, origin, match and risk here, as JSON Lines"
    shared.add_flag(parser, "report", None, path, fields, metavar="FILE", once=True)
    details = "print each line's text, score, alignment, warnings, origin, match and risk"
    parser.add_argument("--json", action="store_true", help=details)
    parser.add_argument("--strict", action="store_true", help="exit with status 1 if there is any warning")
    shared.add_models(parser)
    TranslatorOptions.add_flags(parser)
    SearchOptions.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    _check_flags(args)
    with join_processes() as processes:
        if not processes.is_first:  # the first alone reads and writes, and sends the others their lines
            list(_translated(args, _open(args, [], processes), [], processes))
            return
        is_project = _is_project(args)
        jobs = _project_jobs(args) if is_project else [_single_job(args)]
        with new_report(args.report, jobs, overwrite=args.overwrite) as report:
            # One text is read and written as its lines come, so that it may be endless.
            if not is_project and jobs[0].checked_format() == "text":
                warnings, failures = _translate_lines(args, jobs[0], processes, report), 0
            else:
                shared.refuse_launcher("Only a single file of plain text is shared among processes")
                warnings, failures = _tell(args, _translate_documents(args, jobs, report), is_project)
    for line in report.summary() if args.input else ():
        logger.info("%s", line)
    if failures:
        raise InputError(f"{counted(failures, 'file')} failed; mend what is named above, and run this again.")
    if args.strict and warnings:
        count = "is 1 warning" if warnings == 1 else f"are {warnings:,} warnings"
        raise InputError(f"The translation was written, but there {count}; check those lines.")


def _check_flags(args: argparse.Namespace) -> None:
    """Refuse, before the model is loaded, flags that do not go together."""
    SearchOptions.from_flags(args)
    if args.text and (args.input or args.encoding):
        raise InputError("TEXT goes with neither --input nor --encoding; give one or the other.")
    if args.n_best and args.json:
        raise InputError("--n-best and --json do not go together; give one.")
    if args.overwrite and not (args.output or args.report):
        raise InputError("--overwrite does nothing without --output; add that, or leave it out.")


def _is_project(args: argparse.Namespace) -> bool:
    """Whether the output is a folder. A final slash tells one that is still to be made from a file."""
    inputs, output = args.input or [], args.output
    if absent := [one for one in inputs if not one.exists()]:
        raise MissingError(f"There is no file or folder {absent[0]}; check the path after --input.")
    is_folder = bool(output and (path(output).is_dir() or output.endswith(("/", os.sep))))
    return len(inputs) > 1 or any(is_folder or one.is_dir() for one in inputs)


def _project_jobs(args: argparse.Namespace) -> list[Job]:
    """Return the jobs for a folder or several files, and refuse the flags that are for a single one."""
    if not args.output:
        raise InputError("A folder, or several files, cannot go to standard output; add --output FOLDER.")
    if args.json or args.n_best:
        flag = "--json" if args.json else "--n-best"
        raise InputError(f"{flag} is for one file of text; leave it out, and see --report.")
    return plan_project(args.input, path(args.output), args.previous, args.format, args.overwrite)


def _single_job(args: argparse.Namespace) -> Job:
    """Return the job for a single input, and refuse a flag or an output that does not go with its format."""
    source, output = args.input[0] if args.input else STANDARD_INPUT, args.output and path(args.output)
    job = Job(source, output, args.previous, args.format, is_piped=not args.input)
    format = job.checked_format()
    if format != "text" and (args.json or args.n_best):
        flag = "--json" if args.json else "--n-best"
        raise InputError(f"{flag} is for lines of text, not {format}; leave it out, or add --format text.")
    if job.previous and job.previous.is_dir():
        raise InputError(
            f"{job.previous} is a folder; give --previous a file, or give --output a folder too."
        )
    if output:
        check_file(output)
    if not (args.text or args.overwrite or format in BILINGUAL):
        check_apart(output, source)
    return job


def _open(args: argparse.Namespace, jobs: list[Job], processes: Processes) -> "Translator":
    """Open the translator, in the engine that suits the size of the input. A pipe counts as short."""
    files = [] if args.text else [job.source for job in jobs if job.source.is_file()]
    is_short = processes.count == 1 and sum(file.stat().st_size for file in files) < SHORT_JOB
    return shared.open_translator(args, processes, is_short_job=is_short)


def _translate_lines(args: argparse.Namespace, job: Job, processes: Processes, report: Report) -> int:
    """Write one line for each line that is read, as the lines come. Returns the number of warnings."""
    from tqdm import tqdm

    lines, total = _read(args, job)
    done = warned = 0
    opened = new_text_output(job.output, overwrite=args.overwrite) if job.output else nullcontext(sys.stdout)
    with opened as output:
        translator = _open(args, [job], processes)  # last, so that a refusal comes at once
        # A bar would break up translations that go to the same terminal. None: only on a terminal.
        with tqdm(total=total, unit=" lines", disable=total is None or output.isatty() or None) as bar:
            for answers in _translated(args, translator, lines, processes):
                output.writelines(f"{_printed(args, *answer)}\n" for answer in answers)
                output.flush()
                bar.clear()
                for line, (source, (best, *_)) in enumerate(answers, start=done + 1):
                    if source.strip():
                        report.add(job, source, best, line, line)
                    warned += len(best.warnings)
                    for warning in best.warnings:
                        logger.warning("line %d: %s", line, warning.message)
                done += len(answers)
                bar.update(len(answers))
    return warned


def _read(args: argparse.Namespace, job: Job) -> tuple[Iterable[str | None], int | None]:
    """Return the lines, and their number if they come from a regular file."""
    from crossdec.translation.translator import with_pauses

    if args.text:
        return args.text, None
    if args.input:
        total = None
        if job.source.is_file():  # counting also finds a byte that does not decode, before any work is done
            total = sum(1 for _ in read_lines(job.source, encoding=args.encoding))
        return read_lines(job.source, encoding=args.encoding), total
    # Unbuffered, since Python aborts at exit if a waiting thread holds the buffer's lock.
    stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return with_pauses(stream_lines(stdin, encoding=args.encoding)), None


def _translated(
    args: argparse.Namespace, translator: "Translator", lines: Iterable[str | None], processes: Processes
) -> Iterator[list[tuple[str, list[Translation]]]]:
    """Yield the lines with their best translations, a window at a time. All processes must call this."""
    from crossdec.translation.translator import windows

    options = SearchOptions.from_flags(args).keywords() | {"align": args.json}

    def translate(own: list[str]) -> list[tuple[str, list[Translation]]]:
        if args.n_best:
            return list(zip(own, translator.n_best(own, args.n_best, **options), strict=True))
        return [(line, [best]) for line, best in zip(own, translator.details(own, **options), strict=True)]

    return processes.map(translate, windows(lines))


def _printed(args: argparse.Namespace, line: str, found: list[Translation]) -> str:
    """Return what is written for a line's translations."""
    if args.n_best:
        return json_line(source=line, texts=[one.text for one in found], scores=[one.score for one in found])
    return json_line(**asdict(found[0])) if args.json else found[0].text


def _translate_documents(args: argparse.Namespace, jobs: list[Job], report: Report) -> Iterator["Outcome"]:
    """Write the translation of each whole file, and yield what became of it."""
    from crossdec.translation.files import translate_files

    translator = _open(args, jobs, Processes())
    with TemporaryDirectory() as scratch:
        if not args.input:
            content = os.fsencode("\n".join([*args.text, ""])) if args.text else sys.stdin.buffer.read()
            jobs = [replace(jobs[0], source=Path(scratch, "input"))]
            jobs[0].source.write_bytes(content)
        options = SearchOptions.from_flags(args).keywords()
        options.update(encoding=args.encoding, overwrite=args.overwrite, memory=args.own_memory, align=False)
        yield from translate_files(translator, jobs, report, sys.stdout.buffer, progress=True, **options)


def _tell(args: argparse.Namespace, outcomes: Iterable["Outcome"], is_project: bool) -> tuple[int, int]:
    """Log the warnings and failures as they come, and return how many there are of each."""
    from crossdec.formats.catalogue import OtherLanguage

    warned = 0
    counts = {"written": 0, "already translated": 0, "for other languages": 0, "failed": 0}
    for outcome in outcomes:
        source, error = outcome.job.source, outcome.error
        if error and not is_project:
            raise error
        sys.stdout.flush()
        warned += len(outcome.warnings)
        for warning in outcome.warnings:
            logger.warning("%s", f"{source}:{warning.line}: {warning.message}" if is_project else warning)
        if isinstance(error, OtherLanguage) and outcome.job.is_found:
            counts["for other languages"] += 1
        elif error:
            counts["failed"] += 1
            logger.error("%s failed: %s", source, args.parser.with_flags(str(error)))
        else:
            counts["already translated" if outcome.is_complete else "written"] += 1
    if counts["for other languages"] == sum(counts.values()):
        raise InputError(
            "Every catalogue is for another language than the model writes; check --target-lang."
        )
    if is_project:
        details = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        logger.info("%s: %s.", counted(sum(counts.values()), "file"), details)
    return warned, counts["failed"]

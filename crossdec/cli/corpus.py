"""Print the pairs of a corpus as they are read, uncleaned, as JSON Lines, or audit them."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

from crossdec.cli.shared import CORPUS_HELP, add_flag
from crossdec.errors import InputError
from crossdec.system.options import LanguageOptions, OverwriteOption, ReadingOptions, path
from crossdec.system.outputs import new_text_output
from crossdec.system.text_files import json_line

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", nargs="+", metavar="CORPUS", help=CORPUS_HELP)
    parser.add_argument("--audit", action="store_true", help="report the suspect pairs, and print the rest")
    add_flag(parser, "rejects", None, path, "write the audit's suspect pairs here", metavar="FILE")
    parser.add_argument("--valid", action="append", metavar="CORPUS", help="audit for overlap with this set")
    for options in (OverwriteOption, LanguageOptions, ReadingOptions):
        options.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    for name, needs in (("rejects", "audit"), ("valid", "audit"), ("overwrite", "rejects")):
        if getattr(args, name) and not getattr(args, needs):
            raise InputError(f"`{name}` does nothing without `{needs}`; add that, or leave it out.")
    if args.audit:
        _audit(args)
    else:
        for pair in _pairs(_load(args.corpus, args)):
            print(json_line(translation=pair))


def _audit(args: argparse.Namespace) -> None:
    """Print the sound pairs, write the others to --rejects, and log the report."""
    from crossdec.data.audit import Reason, audit
    from crossdec.data.cleaning import Pairs

    languages = (args.source_lang or "source", args.target_lang or "target")
    output = new_text_output(args.rejects, overwrite=args.overwrite) if args.rejects else nullcontext()
    with output as rejects:
        corpus = _load(args.corpus, args)
        validation = [Pairs.measure("validation", _load(args.valid, args), languages)] if args.valid else []
        findings = audit(Pairs.measure("corpus", corpus, languages), validation=validation, progress=True)
        if rejects:
            lines = findings.reasons.nonzero()[0]
            for row, pair in zip(lines.tolist(), _pairs(corpus.select(lines)), strict=True):
                reason = Reason(findings.reasons[row]).label
                print(json_line(line=row + 1, reason=reason, translation=pair), file=rejects)
    try:
        for reason, pair in zip(findings.reasons, _pairs(corpus), strict=True):
            if not reason:
                print(json_line(translation=pair))
    finally:  # the report comes last, where it is seen, even if `head` has closed the pipe
        logger.info("%s", findings)
        for advice in findings.advice():
            logger.warning(advice)


def _load(locations: list[str], args: argparse.Namespace) -> "Dataset":
    from crossdec.data.corpus import load_corpus

    reading = ReadingOptions.from_flags(args).keywords()
    return load_corpus(locations, source_lang=args.source_lang, target_lang=args.target_lang, **reading)


def _pairs(corpus: "Dataset") -> Iterator[dict[str, str]]:
    for batch in corpus.iter(batch_size=1000):
        yield from batch["translation"]

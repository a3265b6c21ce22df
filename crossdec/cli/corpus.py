"""Print the pairs of a corpus as they are read, uncleaned, as JSON Lines, or audit them."""

import argparse
import json
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from crossdec.cli import options
from crossdec.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

# JSON allows these unescaped, but many programs would break the line at them.
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="a file, the common prefix of two aligned files, or hf:owner/name[:config][@split]",
    )
    options.add_languages(parser)
    options.add_reading(parser)
    parser.add_argument(
        "--audit", action="store_true", help="report the suspect pairs, and print only the rest"
    )
    parser.add_argument(
        "--rejects",
        type=Path,
        metavar="FILE",
        help="write the audit's suspect pairs here",
    )
    parser.add_argument(
        "--valid",
        action="append",
        metavar="CORPUS",
        help="a validation or test set to audit for overlap with",
    )
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    for name, needs in (("rejects", "audit"), ("valid", "audit"), ("overwrite", "rejects")):
        if getattr(args, name) and not getattr(args, needs):
            raise InputError(f"`{name}` does nothing without `{needs}`; add that, or leave it out.")
    if args.audit:
        _audit(args)
    else:
        for pair in _pairs(_load(args.corpus, args)):
            print(_json_line(translation=pair))


def _audit(args: argparse.Namespace) -> None:
    from crossdec.data.audit import Reason, audit
    from crossdec.data.cleaning import Pairs
    from crossdec.system.overwriting import new_text_output

    languages = (args.source_lang or "source", args.target_lang or "target")
    with (
        new_text_output(args.rejects, overwrite=args.overwrite) if args.rejects else nullcontext() as rejects
    ):
        corpus = _load(args.corpus, args)
        validation = [Pairs.measure("validation", _load(args.valid, args), languages)] if args.valid else []
        findings = audit(Pairs.measure("corpus", corpus, languages), validation=validation, progress=True)
        if rejects:
            lines = findings.reasons.nonzero()[0]
            for row, pair in zip(lines.tolist(), _pairs(corpus.select(lines)), strict=True):
                reason = Reason(findings.reasons[row]).label
                print(_json_line(line=row + 1, reason=reason, translation=pair), file=rejects)
    try:
        for reason, pair in zip(findings.reasons, _pairs(corpus), strict=True):
            if not reason:
                print(_json_line(translation=pair))
    finally:  # the report comes last, where it is seen, even if `head` has closed the pipe
        logger.info("%s", findings)
        for advice in findings.advice():
            logger.warning(advice)


def _load(locations: list[str], args: argparse.Namespace) -> "Dataset":
    from crossdec.data.corpus import load_corpus

    return load_corpus(
        locations,
        source_lang=args.source_lang,
        target_lang=args.target_lang,
        encoding=args.encoding,
        source_column=args.source_column,
        target_column=args.target_column,
    )


def _pairs(corpus: "Dataset") -> Iterator[dict[str, str]]:
    for batch in corpus.iter(batch_size=1000):
        yield from batch["translation"]


def _json_line(**record: object) -> str:
    return json.dumps(record, ensure_ascii=False).translate(LINE_BREAKS)

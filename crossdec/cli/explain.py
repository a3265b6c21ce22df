"""Write a page that walks through one translation with the model's own numbers."""

import argparse
import logging
from pathlib import Path

from crossdec.cli import options, running
from crossdec.errors import NotAFileError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="one sentence to translate")
    parser.add_argument("--target", metavar="TEXT", help="a translation for the decoder to be scored on")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("explanation.html"),
        metavar="PAGE",
        help="write here (default: explanation.html)",
    )
    parser.add_argument(
        "--layers", type=numbers, metavar="N,N", help="layers to keep, from 1 (default: all that fit in 5 MB)"
    )
    options.add_overwrite(parser)
    running.add_beams(parser)
    running.add_model(parser, repeated=None)


def numbers(text: str) -> list[int]:
    parts = text.split(",")
    if not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"must be numbers with commas between them, such as 1,6, not {text}")
    return [int(part) for part in parts]


def run(args: argparse.Namespace) -> None:
    if args.output.is_dir():
        raise NotAFileError(f"{args.output} is a folder; give --output a file name.")

    import torch
    from transformers.utils.logging import disable_progress_bar

    from crossdec.explain.tracing import trace
    from crossdec.translation.options import DEFAULT_BEAMS

    disable_progress_bar()  # the one for loading weights
    if args.threads is not None:
        torch.set_num_threads(args.threads)
    names = ("model", "target", "source_lang", "target_lang", "beam_threshold", "device", "dtype")
    given = {name: getattr(args, name) for name in names if name in args}
    traced = trace(args.text, beams=args.beams or DEFAULT_BEAMS, **given)
    traced.save(args.output, layers=args.layers, overwrite=args.overwrite)
    print(traced.translation)
    logger.info("Wrote %s; open it in a browser.", args.output)

"""Write a page that walks through one translation with the model's own numbers."""

import argparse
import logging
from pathlib import Path

from crossdec.cli import shared
from crossdec.explain import TraceOptions
from crossdec.system.atomic import check_file
from crossdec.system.options import OverwriteOption, Whole, items, path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="a sentence or a few, to translate")
    parser.add_argument("--target", metavar="TEXT", help="a translation for the decoder to be scored on")
    shared.add_flag(parser, "output", Path("explanation.html"), path, "write here", metavar="PAGE")
    shared.add_flag(parser, "layers", None, layer_numbers, "those to keep, as in 1,6 (default: all that fit)")
    OverwriteOption.add_flags(parser)
    parser.add_argument("--model", help=shared.MODEL_HELP)
    TraceOptions.add_flags(parser)


def layer_numbers(value: str) -> list[int]:
    """Parses whole numbers with commas between them."""
    return list(map(Whole(), items(value)))


def run(args: argparse.Namespace) -> None:
    from crossdec.explain.tracing import trace

    check_file(args.output)  # before the model is loaded
    options = TraceOptions.from_flags(args).keywords()
    traced = trace(args.text, model=args.model, target=args.target, is_short_job=True, **options)
    traced.save(args.output, layers=args.layers, overwrite=args.overwrite)
    print(traced.translation)
    logger.info("Wrote %s; open it in a browser.", args.output)

"""Turn a Marian (OPUS-MT), BART, mBART, M2M100, NLLB, Pegasus or T5-family model into a crossdec folder."""

import argparse
from pathlib import Path

from crossdec.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model's folder, or owner/name on the Hub")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder to write")
    options.add_languages(parser)
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from crossdec.hub.export import write_converted

    write_converted(
        args.source,
        args.folder,
        source_lang=args.source_lang,
        target_lang=args.target_lang,
        overwrite=args.overwrite,
    )

"""Write a model in a format that runs without crossdec's code."""

import argparse
from pathlib import Path

from crossdec.system.options import OverwriteOption


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder or Hub name, or `starter`")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder to write")
    parser.add_argument(
        "--format",
        choices=["transformers", "ctranslate2"],
        default="transformers",
        help="one of transformers' own architectures (the default), or a CTranslate2 model",
    )
    OverwriteOption.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    from crossdec.hub.export import export

    export(args.model, args.folder, args.format, overwrite=args.overwrite)

"""Turn a Marian (OPUS-MT), BART, mBART, M2M100, NLLB, Pegasus or T5-family model into a crossdec folder."""

import argparse
import functools
from pathlib import Path
from typing import Any

from crossdec.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model's folder, or owner/name on the Hub")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder to write")
    parser.add_argument(
        "--shortlist", metavar="CORPUS", help="learn a shortlist from these pairs, in the languages given"
    )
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
        learn_shortlist=None if args.shortlist is None else functools.partial(shortlist_for, args),
    )


def shortlist_for(args: argparse.Namespace, config: Any, tokenizer: Any) -> Any:
    from crossdec.training.recipe.shortlist import learn_from_corpus

    return learn_from_corpus(args.shortlist, config, tokenizer, args.source_lang, args.target_lang)

"""Turn a Marian (OPUS-MT), BART, mBART, M2M100, NLLB, Pegasus or T5-family model into a crossdec folder."""

import argparse
from pathlib import Path
from typing import Any

from crossdec.system.options import LanguageOptions, OverwriteOption


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model's folder, or owner/name on the Hub")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder to write")
    parser.add_argument(
        "--shortlist", metavar="CORPUS", help="learn a shortlist from these pairs, in the languages given"
    )
    LanguageOptions.add_flags(parser)
    OverwriteOption.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    from crossdec.hub.export import write_converted

    def learn_shortlist(config: Any, tokenizer: Any) -> Any:
        from crossdec.training.recipe.shortlist import learn_from_corpus

        return learn_from_corpus(args.shortlist, config, tokenizer, args.source_lang, args.target_lang)

    learn = None if args.shortlist is None else learn_shortlist
    languages = LanguageOptions.from_flags(args)
    write_converted(args.source, args.folder, languages, overwrite=args.overwrite, learn_shortlist=learn)

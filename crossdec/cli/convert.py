"""Turn a Marian (OPUS-MT), BART, mBART, M2M100, NLLB, Pegasus or T5-family model into a crossdec folder."""

import argparse
import logging

from crossdec.cli.shared import add_folder, new_model_folder
from crossdec.errors import InputError
from crossdec.storage.folder import has_tokenizer, read_config
from crossdec.system.options import LanguageOptions

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model's folder, or owner/name on the Hub")
    add_folder(parser)
    parser.add_argument(
        "--shortlist", metavar="CORPUS", help="learn a shortlist from these pairs, in the languages given"
    )
    LanguageOptions.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    from crossdec.hub.card import Card
    from crossdec.storage.conversion import check_family
    from crossdec.storage.language_tags import set_default_languages
    from crossdec.storage.loading import convert, read_tokenizer, save_model

    source, languages, shortlist = args.source, LanguageOptions.from_flags(args).keywords(), None
    with new_model_folder(source, args) as scratch:
        check_family(read_config(source))  # before the tokenizer is fetched
        tokenizer = read_tokenizer(source) if args.shortlist or has_tokenizer(source) else None
        if args.shortlist and getattr(tokenizer, "separate_vocabs", False):
            raise InputError("A shortlist needs one vocabulary for both languages; leave out `shortlist`.")
        model = convert(source, tokenizer=tokenizer, **languages)
        if tokenizer is None:
            logger.warning("%s has no tokenizer; save one into %s before translating.", source, args.folder)
        else:
            set_default_languages(tokenizer, model.config)
        if args.shortlist is not None:
            from crossdec.training.recipe.dataset import learn_from_corpus

            shortlist = learn_from_corpus(args.shortlist, model.config, tokenizer, **languages)
        save_model(scratch, model, tokenizer, shortlist)
        Card.of(model, source).write(scratch, args.folder)
    logger.info("Wrote %s: %s parameters.", args.folder, f"{model.num_parameters():,}")

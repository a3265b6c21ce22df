"""Write a model in a format that runs without crossdec's code."""

import argparse
import logging

from crossdec.cli.shared import add_folder, new_model_folder

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder or Hub name, or `starter`")
    add_folder(parser)
    parser.add_argument(
        "--format",
        choices=["transformers", "ctranslate2"],
        default="transformers",
        help="one of transformers' own architectures (the default), or a CTranslate2 model",
    )


def run(args: argparse.Namespace) -> None:
    from crossdec.engines.ctranslate2_export import export_ctranslate2
    from crossdec.hub.card import Card
    from crossdec.storage.conversion import to_stock
    from crossdec.storage.language_tags import set_default_languages
    from crossdec.storage.loading import load_model, save_model
    from crossdec.storage.shortlist import read_shortlist

    with new_model_folder(args.model, args) as scratch:
        model, tokenizer = load_model(args.model, device="cpu")
        if args.format == "ctranslate2":
            export_ctranslate2(model, tokenizer, scratch, read_shortlist(args.model, model.config))
            kind = "for CTranslate2"
        else:
            stock = to_stock(model)
            set_default_languages(tokenizer, model.config)
            save_model(scratch, stock, tokenizer)
            Card.of(model, args.model, is_stock=True).write(scratch, args.folder)
            kind = f"as a {type(stock).__name__}"
    logger.info("Wrote %s %s.", args.folder, kind)

"""Print the log-probability that a model gives to each pair of a corpus, one number a line."""

import argparse
import sys

from crossdec.cli import shared
from crossdec.system.options import HardwareOptions, LanguageOptions, ReadingOptions
from crossdec.system.processes import Processes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help=shared.CORPUS_HELP)
    shared.add_models(parser)
    for options in (LanguageOptions, ReadingOptions, HardwareOptions):
        options.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from crossdec.translation.translator import WINDOW_LINES

    shared.refuse_launcher("Every process would print every score")
    translator = shared.open_translator(args, Processes())
    corpus = shared.open_corpus(args, translator)
    with tqdm(total=len(corpus), unit=" pairs", disable=sys.stdout.isatty() or None, leave=False) as bar:
        for pairs in corpus.iter(batch_size=WINDOW_LINES):
            scores = translator.score(pairs["source"], pairs["target"])
            print("\n".join(f"{score:.4f}" for score in scores), flush=True)
            bar.update(len(scores))

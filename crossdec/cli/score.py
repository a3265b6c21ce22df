"""Print the log-probability that a model gives to each pair of a corpus, one number a line."""

import argparse
import os
import sys

from crossdec.cli import running
from crossdec.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_corpus(parser)
    running.add_model(parser)


def run(args: argparse.Namespace) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("Every process would print every score; run this command without a launcher.")

    from tqdm import tqdm

    from crossdec.system.processes import Processes
    from crossdec.translation.windows import WINDOW_LINES

    translator = running.open_translator(args, Processes())
    corpus = running.open_corpus(args, translator)
    with tqdm(total=len(corpus), unit=" pairs", disable=sys.stdout.isatty() or None, leave=False) as bar:
        for pairs in corpus.iter(batch_size=WINDOW_LINES):
            scores = translator.score(pairs["source"], pairs["target"])
            print("\n".join(f"{score:.4f}" for score in scores), flush=True)
            bar.update(len(scores))

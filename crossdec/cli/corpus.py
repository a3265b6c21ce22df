"""Print the pairs of a corpus as they are read, uncleaned, as JSON Lines."""

import argparse
import json

from crossdec.cli import options

# JSON allows these unescaped, but many programs would break the line at them.
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="a file, the common prefix of two aligned files, or hf:owner/name[:config][@split]",
    )
    options.add_languages(parser)
    options.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    from crossdec.data.corpus import load_corpus

    corpus = load_corpus(
        args.corpus,
        source_lang=args.source_lang,
        target_lang=args.target_lang,
        encoding=args.encoding,
        source_column=args.source_column,
        target_column=args.target_column,
    )
    for batch in corpus.iter(batch_size=1000):
        for pair in batch["translation"]:
            print(json.dumps({"translation": pair}, ensure_ascii=False).translate(LINE_BREAKS))

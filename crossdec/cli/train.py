"""Train a model from scratch, or fine-tune one."""

import argparse
import dataclasses
import sys
import time

from crossdec.cli import options as flags
from crossdec.data.augmentation import DEFAULT_SHARES
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.values import CHOICES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """`Options.parse` reads and checks the values, for the command and the function alike."""
    add = parser.add_argument
    add(
        "corpora",
        nargs="+",
        metavar="CORPUS",
        help="a file, the prefix of two aligned files, or hf:owner/name",
    )
    add("--output", required=True, metavar="DIR", help="the folder for the finished model")
    add("--dry-run", action="store_true", help="print the plan and its expected passes, and train nothing")
    flags.add_overwrite(parser)
    flags.add_languages(parser)
    flags.add_reading(parser)
    flags.add_hardware(parser)

    add = parser.add_argument_group("data").add_argument
    add("--valid", action="append", metavar="CORPUS", help="validation pairs (default: hold some out)")
    add("--pairs", help="several directions in one model, such as en-de,en-fr,de-en")
    add("--task", choices=CHOICES["task"], help="text2text needs no languages")
    add("--no-clean", dest="clean", action="store_false", help="keep empty, repeated and lopsided pairs")
    add(
        "--max-length",
        metavar="N",
        help="drop pairs with more tokens on a side (default: 512 for translation)",
    )
    add("--no-cache", dest="cache", action="store_false", help="keep no prepared copy of the corpora")
    add("--monolingual", action="append", metavar="FILE", help="target-language text, to back-translate")
    add("--teacher", metavar="MODEL", help="also learn from this model's translations and distribution")

    add = parser.add_argument_group("mixing and augmentation").add_argument
    add(
        "--weights", metavar="W,W", help="how often each corpus's pairs are drawn (default: by --temperature)"
    )
    add(
        "--temperature",
        metavar="T",
        help="1 draws corpora and directions by size, more evens them (default: 2)",
    )
    add("--final-weights", metavar="W,W", help="the weights in the final stage; 0 leaves a corpus out")
    add(
        "--final-share",
        metavar="SHARE",
        help="the final stage's share of the budget (default: 0.2 if there is one)",
    )
    add(
        "--no-select",
        dest="select",
        action="store_false",
        help="draw from all pairs, however short the budget",
    )
    add(
        "--augment",
        metavar="KIND=SHARE,...",
        help=f"shares of the micro-batches, or off; the kinds are {', '.join(DEFAULT_SHARES)}",
    )

    add = parser.add_argument_group("run").add_argument
    add("--minutes", metavar="N", help="wall time of the whole command (default: 10)")
    add("--max-steps", metavar="N", help="number of updates; 0 saves an untrained model")
    add(
        "--metric",
        choices=CHOICES["metric"],
        help="chooses the best model (default: bleu, or chrf for text2text)",
    )
    add("--patience", metavar="N", help="stop after N validations without a better model")
    add(
        "--average-last", metavar="SHARE", help="end on the mean of the weights over this share of the budget"
    )
    add("--seed", metavar="N", help="default: 0")
    add("--save-steps", metavar="N", help="also write a checkpoint every N steps, and keep the last")
    add("--resume", action="store_true", help="go on from the last checkpoint in DIR")
    add(
        "--report-to",
        action="append",
        metavar="NAME",
        help="one of transformers' loggers, such as tensorboard",
    )
    add("--license", metavar="ID", help="licence for the model card, such as cc-by-4.0")
    add(
        "--shortlist",
        action=argparse.BooleanOptionalAction,
        help="learn a lexical shortlist (default: only for a translator trained from scratch)",
    )

    add = parser.add_argument_group("fine-tuning").add_argument
    add("--from", dest="base", metavar="MODEL", help="a folder, a Hub model, or `starter`")
    add(
        "--retain",
        metavar="SHARE",
        help="MODEL's share of the finished weights (default: 0.5 for a new domain)",
    )
    add("--lora", action="store_true", help="train an adapter, saved in DIR/adapter and merged into DIR")
    add(
        "--extend-vocabulary",
        action="store_true",
        help="add the characters and language codes that MODEL lacks",
    )

    add = parser.add_argument_group(
        "model (default: chosen from the corpus, the budget and the device)"
    ).add_argument
    add("--preset", choices=CHOICES["preset"], help="the shape")
    add("--vocab-size", metavar="N", help="subword tokens to learn; 256 gives plain bytes")
    add("--tokenizer", metavar="NAME", help="use this folder's or Hub model's tokenizer")
    add("--d-model", metavar="N", help="width")
    add("--encoder-layers", metavar="N")
    add("--decoder-layers", metavar="N", help="with --from, cut MODEL's decoder down and heal it")
    add("--ffn-dim", metavar="N", help="width of the feed-forward layers")
    add("--heads", metavar="N", help="attention heads")
    add("--dropout", metavar="P")
    add("--learning-rate", metavar="RATE", help="the peak rate")
    add("--warmup-steps", metavar="N", help="default: 100, and at most a tenth of the budget")
    add(
        "--decay-share", metavar="SHARE", help="of the budget, in which the rate falls to zero (default: 0.7)"
    )
    add("--batch-tokens", metavar="N", help="tokens in one update")
    add("--label-smoothing", metavar="P", help="default: 0.1")
    add("--weight-decay", metavar="W")
    add(
        "--reverse-first",
        metavar="SHARE",
        help="for this share of the budget, also learn from target to source",
    )
    add(
        "--consistency-after",
        metavar="EPOCHS",
        help="from then on, pass each pair twice and teach the passes to agree, or `off` (default: 24)",
    )


def run(args: argparse.Namespace) -> None:
    started = time.monotonic() - seconds_before_parsing()
    options = Options.parse({field.name: getattr(args, field.name) for field in dataclasses.fields(Options)})

    from crossdec.training.recipe.run import run_training

    run_training(options, started)


def seconds_before_parsing() -> float:
    """`python -m crossdec` imports the package, and so torch, before it gets here."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) != "crossdec.__main__":
        return 0.0
    import psutil

    return max(time.time() - psutil.Process().create_time(), 0.0)

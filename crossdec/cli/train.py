"""Train a model from scratch, or fine-tune one."""

import argparse
import dataclasses
import os
import time
from pathlib import Path

from crossdec.cli import options as flags
from crossdec.cli.options import at_least, positive
from crossdec.errors import InputError
from crossdec.training.recipe.options import Options


def language_pairs(text: str) -> list[tuple[str, str]]:
    pairs = [pair.strip().split(":" if ":" in pair else "-") for pair in text.split(",")]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise argparse.ArgumentTypeError(f"must look like en-de,de-en or pt-BR:en, not {text}")
    return [(source, target) for source, target in pairs]


def weights(text: str) -> list[float]:
    return [positive(number) for number in text.split(",")]


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 0 and below 1, not {text}")
    return float(text)


def epochs_or_off(text: str) -> float | str:
    return text if text == "off" else positive(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to {2**32 - 1}, not {text}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count = at_least(1)
    add = parser.add_argument
    add(
        "corpora",
        nargs="+",
        metavar="CORPUS",
        help="a file, the prefix of two aligned files, or hf:owner/name",
    )
    add("--output", type=Path, required=True, metavar="DIR", help="the folder for the finished model")
    flags.add_overwrite(parser)
    flags.add_languages(parser)
    flags.add_reading(parser)
    flags.add_hardware(parser)

    add = parser.add_argument_group("data").add_argument
    add("--valid", action="append", metavar="CORPUS", help="validation pairs (default: hold some out)")
    add("--pairs", type=language_pairs, help="several directions in one model, such as en-de,en-fr,de-en")
    add(
        "--weights",
        type=weights,
        metavar="W,W",
        help="how often each corpus's pairs are drawn (default: 1 each)",
    )
    add(
        "--temperature",
        type=positive,
        metavar="T",
        help="1 draws directions by size, more evens them (default: 2)",
    )
    add("--task", choices=["translation", "text2text"], help="text2text needs no languages")
    add("--no-clean", dest="clean", action="store_false", help="keep empty, repeated and lopsided pairs")
    add(
        "--max-length",
        type=count,
        metavar="N",
        help="drop pairs with more tokens on a side (default: 512 for translation)",
    )

    add = parser.add_argument_group("run").add_argument
    add("--minutes", type=positive, metavar="N", help="wall time of the whole command (default: 10)")
    add("--max-steps", type=at_least(0), metavar="N", help="number of updates; 0 saves an untrained model")
    add(
        "--metric",
        choices=["bleu", "chrf", "exact", "loss"],
        help="chooses the best model (default: bleu, or chrf for text2text)",
    )
    add("--patience", type=count, metavar="N", help="stop after N validations without a better model")
    add(
        "--average-last",
        type=share,
        metavar="SHARE",
        help="end on the mean of the weights over this share of the budget (default: 0)",
    )
    add("--seed", type=seed, metavar="N", help="default: 0")
    add(
        "--save-steps",
        type=count,
        metavar="N",
        help="also write a checkpoint every N steps, and keep the last",
    )
    add("--resume", action="store_true", help="go on from the last checkpoint in DIR")
    add("--license", metavar="ID", help="licence for the model card, such as cc-by-4.0")

    add = parser.add_argument_group("fine-tuning").add_argument
    add("--from", dest="base", type=flags.model, metavar="MODEL", help="a folder, a Hub model, or `starter`")
    add("--lora", action="store_true", help="train an adapter, saved in DIR/adapter and merged into DIR")
    add(
        "--extend-vocabulary",
        action="store_true",
        help="add the characters and language codes that MODEL lacks",
    )

    add = parser.add_argument_group(
        "model (default: chosen from the corpus, the budget and the device)"
    ).add_argument
    add("--preset", choices=["tiny", "small", "base", "big", "fast"], help="the shape")
    add(
        "--vocab-size", type=at_least(256), metavar="N", help="subword tokens to learn; 256 gives plain bytes"
    )
    add("--tokenizer", metavar="NAME", help="use this folder's or Hub model's tokenizer")
    add("--d-model", type=count, metavar="N", help="width")
    add("--encoder-layers", type=count, metavar="N")
    add("--decoder-layers", type=count, metavar="N")
    add("--ffn-dim", type=count, metavar="N", help="width of the feed-forward layers")
    add("--heads", type=count, metavar="N", help="attention heads")
    add("--dropout", type=share, metavar="P")
    add("--learning-rate", type=positive, metavar="RATE", help="the peak rate")
    add("--batch-tokens", type=count, metavar="N", help="tokens in one update")
    add("--label-smoothing", type=share, metavar="P", help="default: 0.1")
    add("--weight-decay", type=share, metavar="W")
    add(
        "--reverse-first",
        type=share,
        metavar="SHARE",
        help="for this share of the budget, also learn from target to source",
    )
    add(
        "--consistency-after",
        type=epochs_or_off,
        metavar="EPOCHS",
        help="from then on, pass each pair twice and teach the passes to agree, or `off` (default: 24)",
    )


def run(args: argparse.Namespace) -> None:
    started = time.monotonic()
    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Options)}
    kind, _, index = (args.device or "").partition(":")
    if kind == "cuda" and index.isdigit():  # Trainer always takes the first GPU that it can see
        import torch

        if int(index) >= torch.cuda.device_count():
            raise InputError(f"There is no device {args.device} here; choose another with --device.")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)] if visible else index
        given["device"] = "cuda"
    options = Options(**{name: value for name, value in given.items() if value is not None})

    from crossdec.training.recipe.run import run_training

    run_training(options, started)

"""What the commands that run a model share: their flags, the model and the corpus."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from crossdec.cli import options

if TYPE_CHECKING:
    from datasets import Dataset

    from crossdec.system.processes import Processes
    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

TRANSLATOR_FLAGS = (
    *("model", "source_lang", "target_lang", "dtype"),
    *("engine", "int8", "beam_threshold", "shortlist", "glossary", "protect"),
)


def add_model(parser: argparse.ArgumentParser, *, repeated: str | None = "for an ensemble") -> None:
    """`repeated` says what giving several is for, if the command takes several."""
    parser.add_argument(
        "--model",
        type=options.model,
        action="append" if repeated else "store",
        metavar="MODEL",
        help="a model's folder or Hub name (default: starter, for en→fr)"
        + (f"; repeat {repeated}" if repeated else ""),
    )
    options.add_languages(parser)
    options.add_hardware(parser)


def add_beams(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--beams", type=options.at_least(1), metavar="N", help="beam width; 1 is greedy (default: 4)"
    )
    parser.add_argument(
        "--beam-threshold",
        type=threshold,
        default=argparse.SUPPRESS,
        metavar="X",
        help="drop beams this far behind the best in log-probability; `off` keeps them all",
    )


def add_search(parser: argparse.ArgumentParser, *, mbr: bool = True) -> None:
    add_beams(parser)
    if mbr:
        parser.add_argument(
            "--mbr",
            type=options.at_least(2),
            metavar="N",
            help="draw N samples, and prefer the translation that is most like them by chrF",
        )
    parser.add_argument(
        "--engine",
        choices=["torch", "ctranslate2", "auto"],
        default="torch",
        help="what runs the model; auto takes the fastest that can (default: torch)",
    )
    parser.add_argument("--int8", action="store_true", help="8-bit weights, with --engine ctranslate2")
    parser.add_argument(
        "--shortlist", action="store_true", help="faster: consider only the tokens that a batch calls for"
    )
    parser.add_argument(
        "--glossary",
        action=options.OneFile,
        metavar="FILE",
        help="terms and their translations, read as a corpus",
    )
    parser.add_argument(
        "--protect", action="append", metavar="REGEX", help="keep what this matches as it is; may be repeated"
    )


def add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        metavar="CORPUS",
        help="a file, the common prefix of two aligned files, or hf:owner/name[:config][@split]",
    )
    options.add_reading(parser)


def threshold(text: str) -> float | None:
    if text != "off" and not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"must be a number of at least 0, or off, not {text}")
    return None if text == "off" else float(text)


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of a call to `Translator` that were given as flags."""
    return {name: getattr(args, name) for name in ("beams", "mbr") if vars(args).get(name) is not None}


def open_translator(args: argparse.Namespace, processes: "Processes", **changes: Any) -> "Translator":
    """`changes` are arguments of `Translator` that take the place of their flags."""
    from crossdec.translation.translator import Translator

    given = {name: getattr(args, name) for name in TRANSLATOR_FLAGS if name in args} | changes
    translator = Translator(
        **given, device=processes.device(args.device), threads=processes.threads(args.threads)
    )
    if given["model"] is None and "corpus" in args:  # a score does not show whose it is
        logger.info("Using the starter model, since --model names no other.")
    return translator


def open_corpus(args: argparse.Namespace, translator: "Translator") -> "Dataset":
    """The corpus as columns "source" and "target", in the languages asked for or else the model's."""
    from crossdec.data.audit import refuse_swapped
    from crossdec.data.corpus import load_corpus

    source, target = args.source_lang or translator.source_lang, args.target_lang or translator.target_lang
    corpus = load_corpus(
        args.corpus,
        source_lang=source,
        target_lang=target,
        encoding=args.encoding,
        source_column=args.source_column,
        target_column=args.target_column,
    )
    if source and target:
        refuse_swapped(args.corpus, corpus, (source, target))
    return corpus.flatten().rename_columns(
        {f"translation.{source or 'source'}": "source", f"translation.{target or 'target'}": "target"}
    )

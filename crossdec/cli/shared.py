"""What several commands share: flags, and the translator, the corpus and the folder that those name."""

import argparse
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossdec.errors import ExistsError, InputError
from crossdec.storage.folder import MODEL, cached_folders
from crossdec.system.options import REQUIRED, Option, OverwriteOption, ReadingOptions, Several, path, text
from crossdec.system.outputs import claim_folder
from crossdec.system.processes import Processes
from crossdec.translation.options import TranslatorOptions

if TYPE_CHECKING:
    from datasets import Dataset

    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

MODEL_HELP = "a model's folder or Hub name (default: the best free one for the languages, or else starter)"
CORPUS_HELP = "a file, the common prefix of two aligned files, or hf:owner/name[:config][@split]"


def add_flag(parser: argparse.ArgumentParser, name: str, *declaration: Any, **details: Any) -> None:
    """Add a flag of one command alone, which is declared and checked as an `Option` is."""
    Option(*declaration, **details).add_flag(parser, name)


def add_models(parser: argparse.ArgumentParser, purpose: str = "for an ensemble") -> None:
    """Add --model, which may be repeated for this purpose."""
    add_flag(parser, "model", None, Several(text), f"{MODEL_HELP}; repeat {purpose}")


def add_folder(parser: argparse.ArgumentParser) -> None:
    """Add the argument DIR, which `new_model_folder` writes, and --overwrite."""
    add_flag(parser, "folder", REQUIRED, path, "the folder to write", flag="folder", metavar="DIR")
    OverwriteOption.add_flags(parser)


def open_translator(args: argparse.Namespace, processes: Processes, **changes: Any) -> "Translator":
    """Open the translator that the flags describe. `changes` replace the flags of the same names."""
    from crossdec.translation.translator import Translator

    keywords = {"model": args.model, **TranslatorOptions.from_flags(args).keywords(), **changes}
    keywords |= {"device": processes.device(args.device), "threads": processes.threads(args.threads)}
    return Translator(**keywords)


def languages(args: argparse.Namespace, translator: "Translator") -> tuple[str | None, str | None]:
    """Return the source and the target language: those that the flags name, or else the model's."""
    return args.source_lang or translator.source_lang, args.target_lang or translator.target_lang


def open_corpus(args: argparse.Namespace, translator: "Translator") -> "Dataset":
    """Read the corpus, and return it as columns "source" and "target"."""
    from crossdec.data.audit import refuse_swapped
    from crossdec.data.corpus import load_corpus

    if not (args.model or args.source_lang or args.target_lang):  # a score does not show whose it is
        logger.info("Using the starter model, since --model names no other.")
    source, target = languages(args, translator)
    reading = ReadingOptions.from_flags(args).keywords()
    corpus = load_corpus(args.corpus, source_lang=source, target_lang=target, **reading)
    if source and target:
        refuse_swapped(args.corpus, corpus, (source, target))
    return corpus.flatten().rename_columns(
        {f"translation.{source or 'source'}": "source", f"translation.{target or 'target'}": "target"}
    )


@contextmanager
def new_model_folder(source: str, args: argparse.Namespace) -> Iterator[Path]:
    """Yield a scratch folder for a model made from `source`. Its files move into DIR when the block ends."""
    if args.folder.exists() and any(map(args.folder.samefile, cached_folders(source))):
        raise ExistsError(f"Writing {args.folder} would replace {source} itself; choose another folder.")
    with claim_folder(args.folder, MODEL, overwrite=args.overwrite) as output, output.replacing() as scratch:
        yield scratch


def refuse_launcher(reason: str) -> None:
    """Raise an error that gives this reason, if the command runs in several processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(f"{reason}; run this command without a launcher.")

"""Reading a config, weights and a tokenizer from a folder or the Hub: whole, quietly, or not at all."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file, logging

from crossdec.errors import FileError, InputError, MissingError, NotAFolderError
from crossdec.storage import registry  # noqa: F401

Name = str | os.PathLike[str]

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
VOCABULARIES = ("tokenizer.json", "vocab.json", "sentencepiece.bpe.model", "spiece.model", "vocab.txt")
# Old checkpoints hold these. They are bookkeeping, or tables that the model computes.
NOT_WEIGHTS = re.compile(r"\.(version|_float_tensor|embed_positions\.weights)$")


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back transformers' progress bars and advice; what matters in them is raised instead."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    no_hub_bars = are_progress_bars_disabled()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        logging.set_verbosity(logging.CRITICAL)
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
            if no_hub_bars:
                disable_progress_bars()


@contextmanager
def reading(name: Name, part: str) -> Iterator[None]:
    """Each parser has exceptions of its own for a damaged file, and `tokenizers` raises plain ones."""
    try:
        with quiet():
            yield
    except UnpicklingError as error:
        raise InputError(
            f"The {part} of {name} are damaged, or are a pickle that holds more than tensors and could run "
            "code; get a copy with safetensors weights."
        ) from error
    except Exception as error:
        raise FileError(
            f"The {part} of {name} cannot be read ({first_line(error)}); copy or download the model again."
        ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(". ")


def some(names: Iterable[str]) -> str:
    first = sorted(names)
    return ", ".join(first[:3]) + (f" and {len(first) - 3} more" if len(first) > 3 else "")


def is_hub_name(name: Name) -> bool:
    """`owner/name`, unless `owner` is here on disk: a mistyped path should not become a request."""
    return isinstance(name, str) and bool(HUB_NAME.fullmatch(name)) and not Path(name).parent.exists()


def find_file(name: Name, file: str) -> Path | None:
    """The local copy of one of a model's files, if it has that file."""
    if is_hub_name(name):
        try:
            with quiet():
                found = cached_file(name, file, _raise_exceptions_for_missing_entries=file == "config.json")
        except OSError as error:
            raise MissingError(
                f"There is no folder {name}, and the Hub gave no model of that name; check the spelling "
                "and the connection, and run `hf auth login` if the model is private or gated."
            ) from error
        return Path(found) if found else None
    if Path(name).is_file():
        raise NotAFolderError(f"{name} is a file; name the model's folder.")
    if not os.fspath(name) or not Path(name).is_dir():
        raise MissingError(f"There is no folder {name}; name a model's folder, or owner/name on the Hub.")
    return Path(name, file) if Path(name, file).is_file() else None


def read_config(name: Name) -> dict[str, Any]:
    file = find_file(name, "config.json")
    if file is None:
        raise MissingError(f"{name} is not a model, since it has no config.json; name a model's folder.")
    with reading(name, "config.json"):
        config = dict(json.loads(file.read_bytes()))
    if not isinstance(config.get("model_type"), str):
        raise InputError(
            f"{name} is not a transformers model, since its config.json has no model_type; "
            "name the folder that was trained or converted."
        )
    return config


def read_model(model_class: Any, name: Name, dtype: torch.dtype) -> PreTrainedModel:
    """transformers fills missing weights with random numbers and drops unknown ones; this refuses both."""
    try:
        with quiet():
            config = model_class.config_class.from_dict(read_config(name))
    except ValueError:  # the config's own checks name the field and the remedy
        raise
    except Exception as error:
        raise InputError(
            f"The config.json of {name} is not valid ({first_line(error)}); correct it."
        ) from error
    if file := find_file(name, "generation_config.json"):  # transformers would ignore a damaged one
        with reading(name, "generation_config.json"):
            json.loads(file.read_bytes())
    with reading(name, "weights"):
        model, report = model_class.from_pretrained(
            os.fspath(name),
            config=config,
            dtype=dtype,
            weights_only=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    faults = {
        "lacks the weights": report["missing_keys"],
        "has the wrong shape for": [key for key, *_ in report["mismatched_keys"]],
        "has no place for": [key for key in report["unexpected_keys"] if not NOT_WEIGHTS.search(key)],
    }
    for fault, keys in faults.items():
        if keys:
            raise InputError(
                f"{name} {fault} {some(keys)}; it must be a whole {model_class.__name__} "
                "whose weights match its config.json."
            )
    return model


def has_tokenizer(name: Name) -> bool:
    return any(find_file(name, file) for file in VOCABULARIES)


def read_tokenizer(name: Name) -> PreTrainedTokenizerBase:
    if not has_tokenizer(name):  # transformers would make up an empty one
        find_file(name, "config.json")  # an unknown Hub name has a message of its own
        raise MissingError(f"{name} has no tokenizer; save the model's tokenizer into that folder.")
    with reading(name, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(os.fspath(name), trust_remote_code=False)
    # M2M100's tokenizer numbers its tags after the vocabulary, and may not know them to be special.
    if tags := [
        t for t in getattr(tokenizer, "lang_token_to_id", ()) if t not in tokenizer.get_added_vocab()
    ]:
        tokenizer.add_special_tokens({"extra_special_tokens": tags}, replace_extra_special_tokens=False)
    return tokenizer

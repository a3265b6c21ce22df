"""Opening a model: from names or loaded models to an engine that is ready to run.

Nothing here imports torch or transformers until it is needed, since they take seconds to load and a model
that CTranslate2 has converted before runs without them.
"""

import copy
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from crossdec.engines import Heads
from crossdec.engines.ctranslate2_engine import (
    Converted,
    CTranslate2Engine,
    cache_folder,
    require_ctranslate2,
)
from crossdec.engines.options import DEFAULT_BEAM_THRESHOLD, EngineOptions
from crossdec.engines.workers import WIDE_MODEL, Workers, use_torch_threads
from crossdec.errors import CrossDecError, InputError, InputTypeError
from crossdec.storage.folder import resolve_starter
from crossdec.system.processes import allowed_cores

logger = logging.getLogger(__name__)

MAX_TORCH_WORKERS = 4  # they take turns holding the GIL
# The members of an ensemble read the same ids, so they must agree on these.
SHARED_FIELDS = (
    "vocab_size",
    "target_vocab_size",
    "eos_token_id",
    "decoder_start_token_id",
    "task",
    "language_token_ids",
    "language_tag_position",
    "source_prefixes",
)


@dataclass(frozen=True)
class Opened:
    """A model in one engine, with the threads that run its batches."""

    engine_name: str
    engine: Any  # a TorchEngine or a CTranslate2Engine
    workers: Workers
    config: SimpleNamespace  # the fields of its CrossDecConfig
    tokenizer: Any  # transformers' tokenizer, or the stand-in of light_tokenizer.py
    alignment_heads: Heads | None = None  # if the engine has fixed them


class Opener:
    """All that it takes to open a model, and to open it again in another engine or another process."""

    def __init__(self, model: Any, tokenizer: Any, options: EngineOptions) -> None:
        given = list(model) if isinstance(model, list | tuple) else [model]
        if not given:
            raise InputError("`model` is an empty list; name at least one model.")
        self.sources = [  # names, or loaded models of our own
            _lasting_name(each) if each is None or is_name(each) else _own_copy(each, tokenizer, options)
            for each in given
        ]
        if tokenizer is not None and all(map(is_name, self.sources)):
            raise InputError("`tokenizer` goes with a loaded model, and a folder has its own; leave it out.")
        self.tokenizer, self.options = copy.deepcopy(tokenizer), options

    def open(self, choose_heads: Callable[[Opened], Heads]) -> Opened:
        """Open the engine that the options call for. A conversion needs `choose_heads`, run in torch."""
        if self.options.engine != "torch":
            try:
                return self._open_in_ctranslate2(choose_heads)
            except CrossDecError as error:
                if self.options.engine == "ctranslate2" or self.options.int8:
                    raise
                logger.debug("Using the torch engine. %s", error)
        return self.open_in_torch()

    def open_in_torch(self) -> Opened:
        """Open the torch engine, whichever the options call for."""
        from crossdec.engines.torch_engine import TorchEngine
        from crossdec.storage.loading import load_model

        options = self.options
        loaded = [
            load_model(source, device=options.device, dtype=options.dtype)
            if is_name(source)
            else (source, self.tokenizer)
            for source in self.sources
        ]
        (first, tokenizer), config = loaded[0], _shared_config(loaded)
        shortlist = _read_shortlist(self.sources[0], first.config) if options.shortlist else None
        models = (model for model, _ in loaded)
        engine = TorchEngine(*models, beam_threshold=options.beam_threshold, shortlist=shortlist)
        cores = options.threads or allowed_cores()
        count = min(cores, MAX_TORCH_WORKERS) if engine.device.type == "cpu" else 1
        workers = Workers(count, cores, use_torch_threads, lend=config.d_model >= WIDE_MODEL)
        return Opened("torch", engine, workers, config, tokenizer)

    def file_stamps(self) -> list[Any]:
        """A value that changes when a file of any of the named models does."""
        return [_file_stamps(source) for source in self.sources if is_name(source)]

    def _open_in_ctranslate2(self, choose_heads: Callable[[Opened], Heads]) -> Opened:
        (source, *others), options = self.sources, self.options
        require_ctranslate2()
        if options.beam_threshold not in (None, DEFAULT_BEAM_THRESHOLD):
            raise InputError(
                "CTranslate2 prunes no beams; leave out `beam_threshold`, or use `engine=torch`."
            )
        if others:
            raise InputError("CTranslate2 cannot run an ensemble; use `engine=torch`, or give one `model`.")

        converted, cores = self._converted(choose_heads), options.threads or allowed_cores()
        device = options.device if is_name(source) else str(source.device)
        engine = CTranslate2Engine(converted, device, cores)
        tokenizer = converted.light_tokenizer() if is_name(source) else self.tokenizer
        if tokenizer is None:
            from crossdec.storage.loading import read_tokenizer

            tokenizer = read_tokenizer(source)
        config, heads = converted.config, converted.alignment_heads
        workers = Workers(engine.workers, cores, engine.use_threads, lend=config.d_model >= WIDE_MODEL)
        return Opened("ctranslate2", engine, workers, config, tokenizer, heads)

    def _converted(self, choose_heads: Callable[[Opened], Heads]) -> Converted:
        """The copy that CTranslate2 runs: from the cache, or made now."""
        (source,), options = self.sources, self.options
        if is_name(source) and (folder := _cache_folder_of(source, options)).is_dir():
            return Converted.read(folder)

        from crossdec.engines import ctranslate2_export as export

        opened = self.open_in_torch()
        engine, config, tokenizer = opened.engine, opened.config, opened.tokenizer
        export.check_model(engine.model)
        export.check_settings(engine)
        if not is_name(source):
            folder = cache_folder(export.content_hash(engine, config, tokenizer.unk_token_id), None, options)
        elif not Path(source).is_dir():  # a Hub model may have been downloaded or updated just now
            folder = _cache_folder_of(source, options)
        if not folder.is_dir():
            logger.info("Converting the model for CTranslate2, into %s", folder)
            heads = choose_heads(opened)
            export.write_converted(
                folder, engine, config, tokenizer, heads, int8=options.int8, with_tokenizer=is_name(source)
            )
        return Converted.read(folder)


def is_name(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _lasting_name(name: Any) -> Any:
    """A Hub name, or a folder's absolute path, so that a later chdir does not change what it opens."""
    name = resolve_starter(name)
    return Path(name).absolute() if Path(name).is_dir() else name


def _own_copy(model: Any, tokenizer: Any, options: EngineOptions) -> Any:
    """A copy in evaluation mode, so that the caller's model keeps its mode and device, and may train on."""
    import torch
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from crossdec.modeling import CrossDecForConditionalGeneration
    from crossdec.storage.loading import convert
    from crossdec.system.devices import choose_device, choose_dtype

    if hasattr(model, "get_base_model") and not model.active_peft_config.is_prompt_learning:
        model = model.get_base_model()  # peft has put the adapter's layers into it
    if not isinstance(model, PreTrainedModel) or not model.config.is_encoder_decoder:
        raise InputTypeError(
            f"`model` is a {type(model).__name__}; give a folder, a Hub name, a loaded encoder-decoder "
            "model, or a list of them."
        )
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise InputTypeError("A loaded model needs its tokenizer; give it as `tokenizer`.")
    device = None if options.device is None else choose_device(options.device)
    dtype = None if options.dtype is None else choose_dtype(options.dtype)
    if isinstance(model, CrossDecForConditionalGeneration):
        own = copy.deepcopy(model)
    else:
        own = copy.deepcopy(convert(model, tokenizer=tokenizer))
        device, dtype = device or model.device, dtype or model.dtype
    if device or dtype:
        torch.nn.Module.to(own, device=device, dtype=dtype)
    return own.eval()


def _shared_config(loaded: list[tuple[Any, Any]]) -> SimpleNamespace:
    """The first model's config, narrowed to what all can do, for pairs of a model and its tokenizer.

    Its fields are plain attributes, which can be stored and read without transformers.
    """
    first, tokenizer = loaded[0]
    fields = {
        name: value
        for name, value in vars(first.config).items()
        if name[0] != "_" and name != "id2label" and isinstance(value, str | float | int | list | dict | None)
    }
    fields |= {name: getattr(first.config, name) for name in ("name_or_path", "target_vocab_size")}
    config = SimpleNamespace(**copy.deepcopy(fields))
    for number, (model, other) in enumerate(loaded[1:], start=2):
        _join(config, model.config, number)
        if other.get_vocab() != tokenizer.get_vocab():
            raise InputError(
                f"Model {number} has another vocabulary than the first; an ensemble's models must share one. "
                "Train them with the same `tokenizer`."
            )
        if model.device != first.device:
            raise InputError("The ensemble's models are on different devices; name one with `device`.")
    return config


def _join(config: SimpleNamespace, other: Any, number: int) -> None:
    """Narrow `config` to what the other member of the ensemble can do too."""
    for name in SHARED_FIELDS:
        if getattr(config, name) != getattr(other, name):
            raise InputError(
                f"Model {number} differs from the first in {name}; an ensemble's models must share one "
                "vocabulary. Train them with the same `tokenizer` and languages."
            )
    if config.language_pairs and other.language_pairs:
        config.language_pairs = [pair for pair in config.language_pairs if pair in other.language_pairs]
        if not config.language_pairs:
            raise InputError(f"Model {number} has no language pair in common with the others; leave it out.")
    config.language_pairs = config.language_pairs or other.language_pairs
    config.max_position_embeddings = min(config.max_position_embeddings, other.max_position_embeddings)
    if config.placeholder_token_ids != other.placeholder_token_ids:
        config.placeholder_token_ids = []


def _read_shortlist(source: Any, config: Any) -> Any:
    """The shortlist in a model's folder, which must have one."""
    from crossdec.storage.shortlist import read_shortlist

    if not is_name(source):
        raise InputError(
            "A shortlist is kept in a model's folder; name the folder, or leave out `shortlist`."
        )
    if (found := read_shortlist(source, config)) is None:
        raise InputError(
            f"{source} has no shortlist; learn one with `crossdec convert --shortlist CORPUS`, "
            "or leave out `shortlist`."
        )
    return found


def _cache_folder_of(name: Any, options: EngineOptions) -> Path:
    """Where the copy belongs that is made from a named model's files as they are now."""
    identity = os.path.realpath(name) if Path(name).is_dir() else os.fspath(name)
    return cache_folder(identity, _file_stamps(name), options)


def _file_stamps(name: Any) -> list[Any] | None:
    """The names, sizes and times of a model's files, or None if it has no folder on this machine."""
    if (folder := _local_folder(name)) is None:
        return None
    files = {file.name: file.stat() for file in sorted(folder.iterdir()) if file.is_file()}
    # Unlike the modification time, the change time cannot be carried over by a copy.
    return [[file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for file, stat in files.items()]


def _local_folder(name: Any) -> Path | None:
    if Path(name).is_dir():
        return Path(name)

    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(os.fspath(name), "config.json")
    except ValueError:
        return None
    return Path(found).parent if isinstance(found, str) else None

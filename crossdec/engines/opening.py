"""Opening a model: from names or loaded models to an engine that is ready to run.

Nothing here imports torch or transformers until it is needed, since they take seconds to load and a model
that CTranslate2 has converted before runs without them.
"""

import copy
import hashlib
import inspect
import json
import logging
import os
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from crossdec.engines import DEFAULT_BEAM_THRESHOLD, EngineOptions, Heads, Opened
from crossdec.engines.ctranslate2_engine import CTranslate2Engine, largest_int8, require_ctranslate2
from crossdec.engines.workers import WIDE_MODEL, Workers, use_torch_threads
from crossdec.errors import CrossDecError, InputError, InputTypeError
from crossdec.storage.folder import CONFIG, cached_folders, read_json, resolve_starter
from crossdec.system.outputs import private_cache
from crossdec.system.processes import allowed_cores

logger = logging.getLogger(__name__)

CACHE_VERSION = 7  # raise it when the same model would be converted differently
NVIDIA_DRIVER = Path("/dev/nvidiactl")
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


class Opener:
    """All that it takes to open a model, and to open it again in another engine or another process."""

    def __init__(self, model: Any, tokenizer: Any, choose_heads: Any, options: EngineOptions) -> None:
        given = list(model) if isinstance(model, list | tuple) else [model]
        if not given:
            raise InputError("`model` is an empty list; name at least one model.")
        self.sources = [  # names, or loaded models of our own
            _lasting_name(each) if each is None or is_name(each) else _own_copy(each, tokenizer, options)
            for each in given
        ]
        if tokenizer is not None and all(map(is_name, self.sources)):
            raise InputError("`tokenizer` goes with a loaded model, and a folder has its own; leave it out.")
        self.tokenizer, self.choose_heads, self.options = copy.deepcopy(tokenizer), choose_heads, options

    def open(self, heads_of: Callable[[Opened], Heads]) -> Opened:
        """Open the engine that the options call for. A conversion asks `heads_of` the model in torch."""
        options = self.options
        is_required = options.engine == "ctranslate2" or options.int8
        if is_required:
            self._check_for_ctranslate2()
        elif options.engine == "torch" or not self._suits_ctranslate2():
            return self.open_in_torch()
        (source,) = self.sources
        folder = self._cache_folder(source) if is_name(source) else None
        in_torch = None if folder and folder.is_dir() else self.open_in_torch()
        if in_torch and not is_required and not self._suits_ctranslate2():  # now that it is downloaded
            return in_torch
        try:
            if in_torch:
                folder = self._converted(in_torch, heads_of, folder if _is_folder(source) else None)
            assert folder is not None
            return self._open_in_ctranslate2(folder)
        except CrossDecError as error:
            if is_required:
                raise
            # A damaged copy or a full disk can be mended, unlike a model that CTranslate2 cannot run.
            level = logging.WARNING if isinstance(error, OSError) else logging.DEBUG
            logger.log(level, "Using the torch engine. %s", error)
        return in_torch or self.open_in_torch()

    def open_in_torch(self) -> Opened:
        """Open the torch engine, whichever the options call for."""
        from crossdec.engines.torch_engine import TorchEngine, search_bytes
        from crossdec.storage.loading import load_model
        from crossdec.system.devices import batch_scale

        options = self.options
        loaded = [
            load_model(source, device=options.device, dtype=options.dtype)
            if is_name(source)
            else (source, self.tokenizer)
            for source in self.sources
        ]
        models, tokenizers = zip(*loaded, strict=True)
        config = _shared_config(models, tokenizers)
        shortlist = _read_shortlist(self.sources[0], config, tokenizers[0]) if options.shortlist else None
        engine = TorchEngine(*models, beam_threshold=options.beam_threshold, shortlist=shortlist)
        cores = options.threads or allowed_cores()
        count = min(cores, MAX_TORCH_WORKERS) if engine.device.type == "cpu" else 1
        scale = batch_scale(engine.device, sum(map(search_bytes, models)))
        workers = Workers(count, cores, use_torch_threads, lend=config.d_model >= WIDE_MODEL, scale=scale)
        return Opened("torch", engine, workers, config, _keeping_spaces(tokenizers[0]))

    def file_stamps(self) -> list[Any]:
        """The names, sizes and times of the named models' files, as far as these are on this machine."""
        folders = [each for name in filter(is_name, self.sources) for each in cached_folders(name)]
        files = {file: file.stat() for each in folders for file in sorted(each.iterdir()) if file.is_file()}
        # Unlike the modification time, the change time cannot be carried over by a copy.
        return [[file.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for file, stat in files.items()]

    def _check_for_ctranslate2(self) -> None:
        require_ctranslate2()
        if self.options.beam_threshold not in (None, DEFAULT_BEAM_THRESHOLD):
            raise InputError("CTranslate2 prunes no beams; drop `beam_threshold`, or use `engine=torch`.")
        if len(self.sources) > 1:
            raise InputError("CTranslate2 cannot run an ensemble; use `engine=torch`, or give one `model`.")

    def _suits_ctranslate2(self) -> bool:
        """Whether CTranslate2 is the faster engine, as far as the files on this machine tell.

        It starts at once, but a wide model's time goes into matmuls, and torch's pruned search has fewer.
        A model that is given loaded may never be used again, so it is not worth a copy in the cache.
        """
        source, options = self.sources[0], self.options
        if (
            not is_name(source)
            or options.dtype not in (None, "float32")
            or options.is_given("beam_threshold")
        ):
            return False
        try:
            widths = [read_json(each, CONFIG).get("d_model") for each in cached_folders(source)]
            if not options.is_short_job and any(
                isinstance(each, int) and each >= WIDE_MODEL for each in widths
            ):
                return False
            self._check_for_ctranslate2()
            folder = self._cache_folder(source)
            return _is_cpu(options.device) and (folder.is_dir() or os.access(folder.parent, os.W_OK))
        except (CrossDecError, OSError, RuntimeError) as error:  # the last if there is no home folder
            logger.debug("Using the torch engine. %s", error)
            return False

    def _open_in_ctranslate2(self, folder: Path) -> Opened:
        (source,), options = self.sources, self.options
        device = options.device if is_name(source) else str(source.device)
        engine = CTranslate2Engine(folder, device, options.threads or allowed_cores())
        tokenizer = engine.tokenizer if is_name(source) else self.tokenizer
        if tokenizer is None:
            from crossdec.storage.loading import read_tokenizer

            tokenizer = _keeping_spaces(read_tokenizer(source))
        is_wide = engine.config.d_model >= WIDE_MODEL
        workers = Workers(engine.workers, engine.cores, engine.use_threads, lend=is_wide)
        return Opened("ctranslate2", engine, workers, engine.config, tokenizer, engine.alignment_heads)

    def _converted(self, in_torch: Opened, heads_of: Callable[[Opened], Heads], folder: Path | None) -> Path:
        """The folder of the copy that CTranslate2 runs, which is made now unless the cache has it."""
        from crossdec.engines import ctranslate2_export as export

        (source,) = self.sources
        export.check_model(in_torch.engine.model)
        export.check_settings(in_torch.engine)
        # A Hub model may have been downloaded or updated just now, so only a folder's copy is named already.
        folder = folder or self._cache_folder(source if is_name(source) else export.content_hash(in_torch))
        if not folder.is_dir():
            logger.info("Converting the model for CTranslate2, into %s", folder)
            heads = heads_of(in_torch)
            export.write_converted(folder, in_torch, heads, self.options.int8, is_name(source))
        return folder

    def _cache_folder(self, name: Any) -> Path:
        """Where a copy belongs, given the model's folder, its Hub name or a hash of its content.

        The folder's name is IDENTITY-STATE, two hashes. A copy replaces those that have the same identity,
        so that must be made alike in every release.
        """
        options = self.options
        name = os.path.realpath(name) if _is_folder(name) else os.fspath(name)
        chooser = self.choose_heads and "crossdec.translation.alignment_heads.choose_heads"  # a stored name
        identity = [name, [options.int8, options.shortlist, options.dtype or "float32"], chooser]
        state = [CACHE_VERSION, version("crossdec"), version("ctranslate2"), self.file_stamps()]
        state += [largest_int8()] if options.int8 else []
        cache = private_cache("ctranslate2")
        hashes = (hashlib.sha256(json.dumps(each).encode()).hexdigest()[:16] for each in (identity, state))
        return cache / "-".join(hashes)


def is_name(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _is_folder(name: Any) -> bool:
    """Whether a name is a folder's. An empty one is not, though `Path` takes it for the current folder."""
    return is_name(name) and bool(name) and Path(name).is_dir()


def _is_cpu(device: str | None) -> bool:
    """Whether the named device, or else the best one, is the CPU. Without a GPU this imports no torch."""
    import ctranslate2

    has_nvidia = NVIDIA_DRIVER.exists()  # some builds of CTranslate2 lack CUDA, and so count no device
    if device is None and (
        has_nvidia or ctranslate2.get_cuda_device_count() or re.search("rocm|xpu", version("torch"))
    ):
        from crossdec.system.devices import choose_device

        device = choose_device().type
    return device in (None, "cpu")


def _keeping_spaces(tokenizer: Any) -> Any:
    """The tokenizer, set to decode what the model wrote. T5's would drop the French space before ! and ?."""
    tokenizer.clean_up_tokenization_spaces = False
    return tokenizer


def _lasting_name(name: Any) -> Any:
    """A Hub name, or a folder's absolute path, so that a later chdir does not change what it opens."""
    name = resolve_starter(name)
    return Path(name).absolute() if _is_folder(name) else name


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
    is_ours = isinstance(model, CrossDecForConditionalGeneration)
    own = copy.deepcopy(model) if is_ours else convert(model, tokenizer=tokenizer)
    if device or dtype:
        torch.nn.Module.to(own, device=device, dtype=dtype)
    return own.eval()


def _shared_config(models: tuple[Any, ...], tokenizers: tuple[Any, ...]) -> SimpleNamespace:
    """The first model's config, narrowed to what all the models of an ensemble can do.

    Its fields are plain attributes, which can be stored and read without transformers.
    """
    from crossdec.configuration import CrossDecConfig

    first = models[0]
    names = [*inspect.get_annotations(CrossDecConfig), "name_or_path", "target_vocab_size"]
    config = SimpleNamespace(**{name: getattr(first.config, name) for name in names})
    for number, (model, tokenizer) in enumerate(zip(models[1:], tokenizers[1:], strict=True), start=2):
        other = model.config
        differing = [name for name in SHARED_FIELDS if getattr(other, name) != getattr(config, name)]
        if differing or tokenizer.get_vocab() != tokenizers[0].get_vocab():
            raise InputError(
                f"Model {number} has another {', '.join(differing) or 'vocabulary'} than the first; "
                "train an ensemble's models with the same `tokenizer` and languages."
            )
        if model.device != first.device:
            raise InputError("The ensemble's models are on different devices; name one with `device`.")
        common = [pair for pair in config.language_pairs if pair in other.language_pairs]
        if config.language_pairs and other.language_pairs and not common:
            raise InputError(f"Model {number} has no language pair in common with the others; leave it out.")
        config.language_pairs = common or config.language_pairs or other.language_pairs
        config.max_position_embeddings = min(config.max_position_embeddings, other.max_position_embeddings)
        if config.placeholder_token_ids != other.placeholder_token_ids:
            config.placeholder_token_ids = []
    return config


def _read_shortlist(source: Any, config: Any, tokenizer: Any) -> Any:
    """The shortlist in a model's folder, which must have one."""
    from crossdec.storage.shortlist import read_shortlist

    if not is_name(source):
        raise InputError("A shortlist is kept in a model's folder; name the folder, or drop `shortlist`.")
    if (found := read_shortlist(source, config)) is None:
        raise InputError(
            f"{source} has no shortlist; learn one with `crossdec convert --shortlist CORPUS`, "
            "or leave out `shortlist`."
        )
    return found.with_names(tokenizer.get_vocab())

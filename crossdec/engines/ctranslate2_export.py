"""Writing a model for CTranslate2: as an export for other programs, or as the engine's cached copy."""

import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.engines.ctranslate2_cache import Converted, file_stamps, folder_for
from crossdec.engines.ctranslate2_engine import FOLLOWED, UNSUPPORTED, require_ctranslate2
from crossdec.engines.interface import EngineOptions, Heads, is_name
from crossdec.engines.light_tokenizer import save_light_tokenizer
from crossdec.engines.opening import Opened
from crossdec.engines.settings import named_tokens, saved_settings, starts_from_tag
from crossdec.errors import FileError
from crossdec.modeling import CrossDecForConditionalGeneration

logger = logging.getLogger(__name__)


def export_ctranslate2(
    model: CrossDecForConditionalGeneration,
    tokenizer: PreTrainedTokenizerBase,
    folder: str | os.PathLike[str],
    shortlist: Shortlist | None = None,
) -> None:
    """Fill an empty folder with a float32 model that `ctranslate2.Translator` loads, and the tokenizer."""
    require_ctranslate2()
    from crossdec.engines.ctranslate2_spec import build_spec, check_model

    check_model(model)
    config, known = model.config, tokenizer.get_vocab()
    sources = _row_names(known, config.vocab_size)
    targets = _row_names(getattr(tokenizer, "target_encoder", known), config.target_vocab_size)
    spec = build_spec(model, sources, targets, tokenizer.unk_token_id, config.alignment_heads)
    _save(spec, Path(folder), _vocabulary_map(shortlist, model, sources, targets))
    tokenizer.save_pretrained(folder)


def cached_conversion(
    source: Any, stamps: Any, opened: Opened, options: EngineOptions, heads: Callable[[], Heads]
) -> Converted:
    """Convert the model unless that has been done. `stamps` are its files' from before they were read."""
    from crossdec.engines.ctranslate2_spec import build_spec, check_model, round_to_int8

    (model,), config = opened.models, opened.config
    check_model(model)
    saved = saved_settings(model, "ctranslate2", UNSUPPORTED)
    settings = {name: getattr(saved, name) for name in FOLLOWED}
    if is_name(source):  # a Hub model may have been downloaded or updated just now
        folder = folder_for(source, stamps if Path(source).is_dir() else file_stamps(source), options)
    else:
        folder = folder_for(_content_hash(opened, settings), None, options)
    if folder.is_dir():
        return Converted.read(folder)

    logger.info("Converting the model for CTranslate2, into %s", folder)
    chosen = heads()
    sources, targets = (list(map(str, range(size))) for size in (config.vocab_size, config.target_vocab_size))
    spec = build_spec(model, sources, targets, opened.tokenizer.unk_token_id, chosen)
    if options.int8:
        round_to_int8(spec)

    def write(fresh: Path) -> None:
        _save(spec, fresh, _vocabulary_map(opened.shortlist, model, sources, targets))
        Converted(
            fresh,
            config,
            settings,
            compute_type="int8" if options.int8 else str(model.dtype).removeprefix("torch."),
            starts_from_tag=starts_from_tag(model.config),
            has_shortlist=opened.shortlist is not None,
            alignment_heads=chosen,
            tokenizer_facts=save_light_tokenizer(opened.tokenizer, fresh) if is_name(source) else None,
        ).write()

    try:
        _publish(write, folder)
    except OSError as error:
        raise FileError(
            f"The converted model cannot be written to {folder.parent} ({error.strerror}); "
            "set XDG_CACHE_HOME to a folder that has room and may be written."
        ) from error
    return Converted.read(folder)


def _publish(write: Callable[[Path], None], folder: Path) -> None:
    """The folder appears whole, and replaces the copies of the same model's earlier states."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        fresh = Path(scratch, "model")
        fresh.mkdir()
        write(fresh)
        try:
            fresh.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process got there first, and may be reading it
                raise
    for stale in set(folder.parent.glob(f"{folder.name.partition('-')[0]}-*")) - {folder}:
        shutil.rmtree(stale, ignore_errors=True)


def _save(spec: Any, folder: Path, vocabulary_map: str | None) -> None:
    spec.validate()
    spec.optimize()
    spec.save(os.fspath(folder))
    if vocabulary_map:
        (folder / "vmap.txt").write_bytes(vocabulary_map.encode())


def _row_names(vocabulary: dict[str, int], rows: int) -> list[str]:
    """A name for each row of an embedding, which may have more rows than the tokenizer has tokens."""
    names = {index: token for token, index in sorted(vocabulary.items())}
    return [names.get(index, f"<unused row {index}>") for index in range(rows)]


def _vocabulary_map(
    shortlist: Shortlist | None,
    model: CrossDecForConditionalGeneration,
    sources: list[str],
    targets: list[str],
) -> str | None:
    """The shortlist as CTranslate2 reads it: a source token, or none for always, a tab, and target tokens."""
    if shortlist is None:
        return None
    readable, writable = (
        {index: token for index, token in enumerate(tokens) if not re.search(r"[ \t\r\n]", token)}
        for tokens in (sources, targets)
    )
    lines = {"": shortlist.including(named_tokens(model.generation_config, model.config)).always.tolist()}
    lines |= {token: [index, *shortlist.translations(index)] for index, token in readable.items()}
    return "".join(
        f"{source}\t{' '.join(writable[index] for index in listed if index in writable)}\n"
        for source, listed in lines.items()
    )


def _content_hash(opened: Opened, settings: dict[str, Any]) -> str:
    described = [vars(opened.config), settings, opened.tokenizer.unk_token_id]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name, weight in opened.models[0].named_parameters():
        digest.update(f"{name} {weight.dtype}".encode())
        digest.update(weight.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()

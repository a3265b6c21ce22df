"""The model folder: its files' names, where a model's name leads, and what is read from it without torch."""

import json
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from pickle import UnpicklingError
from typing import Any

from crossdec.errors import CrossDecError, FileError, InputError, MissingError, NetworkError, NotAFolderError
from crossdec.system.outputs import FolderKind

Name = str | os.PathLike[str]

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)

# The English→French models in the package. Adapters name these folders as their base, so neither moves.
PACKAGE = Path(__file__).resolve().parent.parent
STARTER_MODEL, TATOEBA_STARTER = str(PACKAGE / "starter_general"), str(PACKAGE / "starter")
STARTERS = {"starter": STARTER_MODEL, "starter-tatoeba": TATOEBA_STARTER}

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
CARD, LICENSES = "README.md", ("LICENSE", "LICENSE.md", "LICENSE.txt")
SHORTLIST, VOCABULARY_MAP = "shortlist.safetensors", "vmap.txt"  # the second is CTranslate2's form of it

SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")  # one file, or the index of its shards
WEIGHTS = (*SAFETENSORS, "pytorch_model.bin", "pytorch_model.bin.index.json")  # in transformers' order
CTRANSLATE2_WEIGHTS = "model.bin"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")

TOKENIZER, TOKENIZER_CONFIG, PIECE_IDS = "tokenizer.json", "tokenizer_config.json", "vocab.json"
ADDED_TOKENS = ("added_tokens.json", "special_tokens_map.json")  # from older releases of transformers
SENTENCEPIECE_MODELS = ("sentencepiece.bpe.model", "spiece.model", "source.spm", "target.spm")
# A folder that has any of these has a tokenizer.
VOCABULARIES = (TOKENIZER, PIECE_IDS, "sentencepiece.bpe.model", "spiece.model", "vocab.txt")


def saved_core(folder: Path) -> list[Path]:
    """Return the files of the core that this release or an earlier one saved in the folder."""
    from crossdec.pretrained import CORE_MARK, FORMER_CORE_FILES, core_files

    files = map(folder.joinpath, [*FORMER_CORE_FILES, *(file.name for file in core_files())])
    return [file for file in files if file.is_file() and file.read_bytes().startswith(CORE_MARK)]


MODEL = FolderKind(
    "model",
    marks=(*SAFETENSORS, CTRANSLATE2_WEIGHTS),
    last=CONFIG,
    conflicts=(
        *SAFETENSORS,
        GENERATION_CONFIG,
        ADAPTER_CONFIG,
        TOKENIZER,
        *ADDED_TOKENS,
        SHORTLIST,
        VOCABULARY_MAP,
    ),
    signed=saved_core,
)

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock, or the patches, of another thread
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def resolve_starter(name: Name | None) -> Name:
    """Return the folder that None or a starter's name stands for. Any other name is returned as it is.

    A folder of the user's that has a starter's name comes first.
    """
    if name is None:
        return STARTER_MODEL
    return STARTERS[name] if isinstance(name, str) and name in STARTERS and not Path(name).is_dir() else name


def moved_starter(name: Name) -> str | None:
    """Return this installation's starter, if `name` is its folder in an installation that is absent."""
    ending = PureWindowsPath(name).parts[-2:]  # which splits at either kind of slash
    found = next((place for place in STARTERS.values() if Path(place).parts[-2:] == ending), None)
    return found if found and not Path(name).exists() else None


def is_hub_name(name: Name) -> bool:
    """Whether `name` is `owner/name` with no folder `owner`: a mistyped path must not become a request."""
    return isinstance(name, str) and bool(HUB_NAME.fullmatch(name)) and not Path(name).parent.exists()


def local_folder(name: Name) -> Path:
    """Return the folder that holds the model's config.json, which for a Hub name is in the Hub's cache."""
    if (file := find_file(name, CONFIG)) is None:
        if find_file(name, ADAPTER_CONFIG):
            raise MissingError(f"{name} is an adapter, not a whole model; merge it with `crossdec export`.")
        raise MissingError(f"{name} is not a model, since it has no {CONFIG}; name a model's folder.")
    return file.parent


def adapter_base(name: Name) -> Name | None:
    """Return the model that a PEFT adapter was made on, or None if `name` is no adapter."""
    try:
        local_folder(name)
        return None
    except MissingError:
        if (file := find_file(name, ADAPTER_CONFIG)) is None:
            raise
    stored = stored_base(file.parent)
    base = stored and (moved_starter(stored) or resolve_starter(stored))
    if not base or not (is_hub_name(base) or Path(base).is_dir()):
        raise MissingError(
            f"The base of the adapter {name}, {stored or 'which it does not name'}, is not here; "
            f"give its folder or Hub name as base_model_name_or_path in {ADAPTER_CONFIG}."
        )
    return base


def stored_base(place: Path) -> str | None:
    """Return the base as the adapter in a folder spells it. A folder that has a whole model has none."""
    if not (place / ADAPTER_CONFIG).is_file() or (place / CONFIG).is_file():
        return None
    base = read_json(place, ADAPTER_CONFIG).get("base_model_name_or_path")
    return base if isinstance(base, str) else None


def cached_folders(name: Name) -> list[Path]:
    """Return the model's folder, or an adapter's and its base's, as far as they are here, with no request."""

    def find(name: Name, file: str) -> Path | None:
        if is_hub_name(name := resolve_starter(name)):
            return cached_snapshot(str(name), file)
        return Path(name) if Path(name, file).is_file() else None

    place = find(name, CONFIG) or find(name, ADAPTER_CONFIG)
    base = stored_base(place) if place else None
    return [each for each in (place, base and find(moved_starter(base) or base, CONFIG)) if each]


def cached_snapshot(repo: str, file: str = CONFIG, commit: str | None = None) -> Path | None:
    """Return the folder in the Hub's cache that has a repository's file, by default of the latest commit."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(repo, file, None, commit)
    return Path(cached).parent if isinstance(cached, str) else None


def find_file(name: Name, file: str) -> Path | None:
    """Return the local copy of one of a model's files, or None if the model has no such file."""
    if is_hub_name(name := resolve_starter(name)):
        return download(str(name), file)
    if Path(name).is_file():
        raise NotAFolderError(f"{name} is a file; name the model's folder.")
    if not os.fspath(name) or not Path(name).is_dir():
        raise MissingError(f"There is no folder {name}; name a model's folder, or owner/name on the Hub.")
    return Path(name, file) if Path(name, file).is_file() else None


def download(repo: str, file: str, commit: str | None = None) -> Path | None:
    """Fetch a file into the Hub's cache and return its path, or None if the repository lacks it."""
    from huggingface_hub import errors, hf_hub_download

    with downloading(repo, file):
        try:
            return Path(hf_hub_download(repo, file, revision=commit))
        # Offline, the first of these is all that a file outside the cache gives.
        except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            if file != CONFIG and isinstance(error, errors.EntryNotFoundError):
                return None
            raise MissingError(
                f"There is no folder {repo}, and the Hub gave no model of that name; check the spelling "
                "and the connection, and run `hf auth login` if the model is private or gated."
            ) from error


@contextmanager
def downloading(repo: str, file: str) -> Iterator[None]:
    """Turn any error of the Hub's client inside the block into one that names the file."""
    try:
        yield
    except CrossDecError:
        raise
    except Exception as error:  # the client raises its HTTP library's errors
        raise NetworkError(
            f"The download of {repo}'s {file} failed ({first_line(error)}); run the same command again."
        ) from error


def weights_folder(name: Name) -> Path:
    """Return a local folder with the model's configs and weights. One format is fetched, from one commit."""
    if not is_hub_name(name := resolve_starter(name)):
        return Path(name)
    repo, snapshot = str(name), local_folder(name)
    download(repo, GENERATION_CONFIG, snapshot.name)
    if not any((snapshot / file).exists() for file in WEIGHTS):
        download(repo, CARD, snapshot.name)  # so that the licence of a cached model is known offline
    for file in sorted(WEIGHTS, key=lambda file: not (snapshot / file).exists()):
        if found := download(repo, file, snapshot.name):
            shards = _shard_names(found) if found.suffix == ".json" else []
            if all(download(repo, shard, snapshot.name) for shard in shards):
                return snapshot
    raise MissingError(
        f"The Hub gave no {WEIGHTS[0]} or {WEIGHTS[2]} for {repo}; check the connection, "
        "or choose a model that has PyTorch weights."
    )


def _shard_names(index: Path) -> list[str]:
    with reading(index.parent, index.name):
        return sorted({Path(shard).name for shard in json.loads(index.read_bytes())["weight_map"].values()})


def safetensors_files(folder: Path) -> list[Path]:
    """Return the files that hold the weights, which leaves out any shard of an earlier model."""
    whole, index = (folder / file for file in SAFETENSORS)
    if whole.is_file():
        return [whole]
    return [index, *(folder / shard for shard in _shard_names(index))] if index.is_file() else []


def read_config(name: Name) -> dict[str, Any]:
    """Return the fields of the model's config.json."""
    config = read_json(local_folder(name), CONFIG)
    if not isinstance(config.get("model_type"), str):
        raise InputError(
            f"{name} is not a transformers model, since its {CONFIG} has no model_type; "
            "name the folder that was trained or converted."
        )
    return config


def read_json(name: Name, file: str) -> dict[str, Any]:
    """Return one of the model's optional JSON files. An absent one is empty, and a damaged one is refused."""
    found = find_file(name, file)
    with reading(name, file):
        return dict(json.loads(found.read_bytes())) if found else {}


def has_tokenizer(name: Name) -> bool:
    if any(find_file(name, file) for file in VOCABULARIES):
        return True
    return read_json(name, TOKENIZER_CONFIG).get("tokenizer_class") == "ByT5Tokenizer"  # it needs no file


@contextmanager
def reading(name: Name, part: str) -> Iterator[None]:
    """Turn any error inside the block into one that names the damaged `part` of the model.

    Each parser has exceptions of its own, and `tokenizers` raises plain ones.
    """
    try:
        yield
    except CrossDecError:  # it names the cause and the remedy already
        raise
    except UnpicklingError as error:
        raise InputError(
            f"The {part} of {name} are damaged, or are a pickle that holds more than tensors and could run "
            "code; get a copy with safetensors weights."
        ) from error
    except Exception as error:
        raise FileError(
            f"The {part} of {name} cannot be read ({first_line(error)}); mend it, or get the model again."
        ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back transformers' progress bars and advice; what matters in them is raised instead.

    One thread enters at a time. While transformers builds a model it patches its own classes and torch's
    functions, and two threads would restore each other's patches for good.
    """
    from transformers.utils import logging

    with _lock, warnings.catch_warnings(), no_progress_bars():
        warnings.simplefilter("ignore", UserWarning)
        verbosity = logging.get_verbosity()
        logging.set_verbosity(logging.CRITICAL)
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide transformers' progress bars. Unlike `disable_progress_bar`, this keeps those of downloads."""
    from transformers.utils import logging

    hook = logging.set_tqdm_hook(lambda _, args, kwargs: logging.EmptyTqdm(*args, **kwargs))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(". ")

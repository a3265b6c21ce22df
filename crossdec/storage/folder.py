"""The model folder: its files' names, where a model's name leads, and all that is read without torch."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Any

import xxhash

from crossdec.data.shortlist import Shortlist
from crossdec.errors import FileError, InputError, MissingError, NetworkError, NotAFolderError
from crossdec.storage.starter import resolve_starter
from crossdec.system.outputs import Kind, checksum

if TYPE_CHECKING:
    from crossdec.configuration import CrossDecConfig

Name = str | os.PathLike[str]

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
CARD, LICENSES = "README.md", ("LICENSE", "LICENSE.md", "LICENSE.txt")
SHORTLIST, VOCABULARY_MAP = "shortlist.safetensors", "vmap.txt"  # the second is CTranslate2's form of it

SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")  # one file, or the index of its shards
WEIGHTS = (*SAFETENSORS, "pytorch_model.bin", "pytorch_model.bin.index.json")  # in transformers' order
CTRANSLATE2_WEIGHTS = "model.bin"

TOKENIZER, TOKENIZER_CONFIG, PIECE_IDS = "tokenizer.json", "tokenizer_config.json", "vocab.json"
ADDED_TOKENS = ("added_tokens.json", "special_tokens_map.json")  # from older releases of transformers
SENTENCEPIECE_MODELS = ("sentencepiece.bpe.model", "spiece.model", "source.spm", "target.spm")
VOCABULARIES = (
    TOKENIZER,
    PIECE_IDS,
    "sentencepiece.bpe.model",
    "spiece.model",
    "vocab.txt",
)  # any one will do

MODEL = Kind(
    "model",
    marks=(*SAFETENSORS, CTRANSLATE2_WEIGHTS),
    last=CONFIG,
    conflicts=(
        *SAFETENSORS,
        GENERATION_CONFIG,
        "adapter_config.json",
        TOKENIZER,
        *ADDED_TOKENS,
        SHORTLIST,
        VOCABULARY_MAP,
    ),
)


def resolve(name: Name | None) -> Name:
    """A folder or a Hub name. None and the starters' names lead to the models in the package."""
    return resolve_starter(name)


def is_hub_name(name: Name) -> bool:
    """`owner/name`, unless `owner` is here on disk: a mistyped path should not become a request."""
    return isinstance(name, str) and bool(HUB_NAME.fullmatch(name)) and not Path(name).parent.exists()


def local_folder(name: Name | None) -> Path | None:
    """The folder that holds a model, if it is on disk or in the Hub's cache. It makes no request."""
    if not is_hub_name(name := resolve(name)):
        return Path(name) if Path(name, CONFIG).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(str(name), CONFIG)
    return Path(cached).parent if isinstance(cached, str) else None


def find_file(name: Name, file: str) -> Path | None:
    """The local copy of one of a model's files, if it has that file."""
    if is_hub_name(name := resolve(name)):
        return download(str(name), file)
    if Path(name).is_file():
        raise NotAFolderError(f"{name} is a file; name the model's folder.")
    if not os.fspath(name) or not Path(name).is_dir():
        raise MissingError(f"There is no folder {name}; name a model's folder, or owner/name on the Hub.")
    return Path(name, file) if Path(name, file).is_file() else None


def download(repo: str, file: str, commit: str | None = None) -> Path | None:
    """The Hub's client shows its progress if standard error is a terminal."""
    from huggingface_hub import errors, hf_hub_download

    unknown = MissingError(
        f"There is no folder {repo}, and the Hub gave no model of that name; check the spelling "
        "and the connection, and run `hf auth login` if the model is private or gated."
    )
    try:
        return Path(hf_hub_download(repo, file, revision=commit))
    except errors.EntryNotFoundError as error:  # offline, this is all that a file outside the cache gives
        if file == CONFIG:
            raise unknown from error
        return None
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise unknown from error
    except Exception as error:  # the client raises its HTTP library's errors
        raise NetworkError(
            f"The download of {repo}'s {file} failed ({first_line(error)}); run the same command again."
        ) from error


def weights_folder(name: Name) -> Path:
    """A local folder with the model's configs and weights. One format is downloaded, from one commit."""
    if not is_hub_name(name := resolve(name)):
        return Path(name)
    repo, snapshot = str(name), config_file(name).parent
    download(repo, GENERATION_CONFIG, snapshot.name)
    for file in sorted(WEIGHTS, key=lambda file: not (snapshot / file).exists()):
        if found := download(repo, file, snapshot.name):
            shards = shard_names(found) if found.suffix == ".json" else []
            if all(download(repo, shard, snapshot.name) for shard in shards):
                return snapshot
    raise MissingError(
        f"The Hub gave no {WEIGHTS[0]} or {WEIGHTS[2]} for {repo}; check the connection, "
        "or choose a model that has PyTorch weights."
    )


def shard_names(index: Path) -> list[str]:
    with reading(index.parent, index.name):
        return sorted({Path(shard).name for shard in json.loads(index.read_bytes())["weight_map"].values()})


def safetensors_files(folder: Path) -> list[Path]:
    """The files that hold the weights, which leaves out any shard of an earlier model."""
    whole, index = (folder / file for file in SAFETENSORS)
    if whole.is_file():
        return [whole]
    return [index, *(folder / shard for shard in shard_names(index))] if index.is_file() else []


def config_file(name: Name) -> Path:
    if (file := find_file(name, CONFIG)) is None:
        raise MissingError(f"{name} is not a model, since it has no {CONFIG}; name a model's folder.")
    return file


def read_config(name: Name) -> dict[str, Any]:
    file = config_file(name)
    with reading(name, CONFIG):
        config = dict(json.loads(file.read_bytes()))
    if not isinstance(config.get("model_type"), str):
        raise InputError(
            f"{name} is not a transformers model, since its {CONFIG} has no model_type; "
            "name the folder that was trained or converted."
        )
    return config


def read_json(name: Name, file: str) -> dict[str, Any]:
    """One of the model's optional JSON files. An absent one is empty, and a damaged one is refused."""
    found = find_file(name, file)
    with reading(name, file):
        return dict(json.loads(found.read_bytes())) if found else {}


def has_tokenizer(name: Name) -> bool:
    if any(find_file(name, file) for file in VOCABULARIES):
        return True
    return read_json(name, TOKENIZER_CONFIG).get("tokenizer_class") == "ByT5Tokenizer"  # it needs no file


def read_shortlist(name: Name, config: "CrossDecConfig") -> Shortlist | None:
    """The model's shortlist, unless it has none or the weights have changed since it was learnt."""
    if (file := find_file(name, SHORTLIST)) is None:
        return None
    with reading(name, SHORTLIST):
        shortlist, learnt_for = Shortlist.load(file, config.vocab_size)
    # The first release recorded no checksum.
    return shortlist if not learnt_for or learnt_for == weights_checksum(weights_folder(name)) else None


def write_shortlist(folder: Path, shortlist: Shortlist) -> None:
    """Call it after the weights are written, since it belongs to those alone."""
    (folder / SHORTLIST).write_bytes(shortlist.to_bytes(weights_checksum(folder)))


def weights_checksum(folder: Path) -> str:
    return xxhash.xxh3_128_hexdigest(" ".join(map(checksum, safetensors_files(folder))).encode())


@contextmanager
def reading(name: Name, part: str) -> Iterator[None]:
    """Each parser has exceptions of its own for a damaged file, and `tokenizers` raises plain ones."""
    try:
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

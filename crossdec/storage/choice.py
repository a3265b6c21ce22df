"""Which model translates a pair of languages, when the user names the languages and no model.

A choice is remembered, and a remembered one is opened with no request and without importing torch.
"""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from crossdec.errors import CrossDecError, InputError, MissingError, NetworkError
from crossdec.storage import folder
from crossdec.system.atomic import new_file
from crossdec.system.outputs import private_cache
from crossdec.text.languages import base_language, language_tag

logger = logging.getLogger(__name__)

Model = TypeVar("Model")

STARTER_ONLY = "CROSSDEC_STARTER_ONLY"  # the environment variable that switches choosing off
STARTER_PAIR, STARTER_LICENSE = ("en", "fr"), "cc-by-sa-4.0"
FORMAT_VERSION = 1

# The Hub's names of the licences that allow commercial use. Any other is taken to forbid it.
COMMERCIAL = re.compile(r"mit|apache-2\.0|bsd(-[23]-clause)?|cc0-1\.0|cc-by(-sa)?-\d\.\d")
OPUS_SPELLINGS = {"fil": "tl", "nb": "no"}
T5_TARGETS = ("de", "fr", "ro")
WHOLE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # no candidate has shards
SMALL_FILES = (
    *(folder.CONFIG, folder.GENERATION_CONFIG, folder.TOKENIZER, folder.TOKENIZER_CONFIG, folder.PIECE_IDS),
    *(*folder.ADDED_TOKENS, *folder.SENTENCEPIECE_MODELS, "target_vocab.json"),
)


@dataclass(frozen=True)
class Choice:
    """A model on this machine, with what the user is told about it."""

    name: str
    license: str
    place: Path
    size: int  # of its weights, in bytes

    def announce(self, pair: tuple[str, str], verb: str = "Using", reason: str = "") -> None:
        """Say which model this is. It is a warning, so that it also shows in a Python program."""
        facts = verb, self.name, f"{self.size / 1e6:,.0f}", self.license, *pair, reason, self.name
        logger.warning("%s %s (%s MB, licence %s) for %s→%s%s; pin it with `model=%s`.", *facts)


def choose_model(model: Model, source_lang: str | None, target_lang: str | None) -> Model | str:
    """Return `model` if it is given or no language is, and otherwise the folder of the best free model.

    A source language that is left out is English.
    """
    if model is not None or not (source_lang or target_lang) or os.environ.get(STARTER_ONLY):
        return model
    source, target = pair = _whole_pair(source_lang, target_lang)
    tags = language_tag(source) or source, language_tag(target) or target
    if choice := _remembered(tags):
        choice.announce(tags)
        return str(choice.place)

    is_online = True
    for repo, _ in candidates(source, target):
        try:
            files = _list_files(repo)
        except NetworkError:
            is_online = False
            break
        if choice := _download(repo, files, pair, tags):
            _remember(tags, choice)
            return str(choice.place)

    # What follows is not remembered, so that a better model is looked for again.
    cached = (_cached(repo, license, pair) for repo, license in candidates(source, target))
    if choice := next(filter(None, cached), None) or _starter(pair):
        choice.announce(
            tags, reason=", since the Hub " + ("gave no other" if is_online else "is out of reach")
        )
        return str(choice.place)
    if is_online:
        raise MissingError(
            f"The Hub gave no model for {'→'.join(tags)} whose licence allows commercial use; "
            "name one with `model`, or make one with `crossdec train`."
        )
    first, *_, last = (repo for repo, _ in candidates(source, target))
    raise NetworkError(
        f"The Hub is out of reach, and no model for {'→'.join(tags)} is cached; run this once with a "
        f"connection, or get {first} (if there is none, {last}) with `hf download`."
    )


def candidates(source: str, target: str) -> Iterator[tuple[str, str]]:
    """Yield the Hub names that may translate a pair, best first, each with its makers' usual licence."""
    pairs = [f"{one}-{other}" for one in _opus_codes(source) for other in _opus_codes(target)]
    yield from ((f"Helsinki-NLP/opus-mt-{pair}", "cc-by-4.0") for pair in pairs)
    bases = base_language(source), base_language(target)
    if "ko" not in bases:  # the large model for Korean was published with a wrong vocabulary
        yield from ((f"Helsinki-NLP/opus-mt-tc-big-{pair}", "cc-by-4.0") for pair in pairs)
    if bases[0] == "en" and bases[1] in T5_TARGETS:
        # t5-base is about 2 BLEU better, but nearly four times the download and three times as slow.
        yield from (("google-t5/t5-small", "apache-2.0"), ("google-t5/t5-base", "apache-2.0"))
    yield "facebook/m2m100_418M", "mit"


def _opus_codes(language: str) -> list[str]:
    """Return the ways in which a language may be spelled in an OPUS-MT model's name."""
    base = str(base_language(language))
    own = [language] if re.fullmatch("[a-z]{2,3}", language) else []  # such as `bcl`, whose base is `bik`
    return list(dict.fromkeys([OPUS_SPELLINGS.get(base, base), *own]))


def _whole_pair(source: str | None, target: str | None) -> tuple[str, str]:
    """Return two different languages. One that is left out is the starter's, where that makes sense."""
    for name, label in (("source_lang", source), ("target_lang", target)):
        if label and base_language(label) is None:
            raise InputError(f"`{name}` {label!r} names no language; give a code such as de, or a `model`.")
    source = source or STARTER_PAIR[0]
    if not target and base_language(source) != STARTER_PAIR[0]:
        raise InputError("A model is chosen by both its languages; give `target_lang` too, or a `model`.")
    target = target or STARTER_PAIR[1]
    if base_language(source) == base_language(target):
        raise InputError(
            f"No model is chosen to translate {source} into {target}; "
            "give two languages with `source_lang` and `target_lang`, or name a `model`."
        )
    return source, target


def _list_files(repo: str) -> set[str]:
    """Return a repository's files, or none if the Hub lacks it or withholds it. It asks only once."""
    from huggingface_hub import constants, errors, model_info

    try:
        info = model_info(repo, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # the client raises its HTTP library's errors
        if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            return set()
        raise NetworkError(folder.first_line(error)) from error
    return set() if info.gated else {file.rfilename for file in info.siblings or ()}


def _download(repo: str, files: set[str], pair: tuple[str, str], tags: tuple[str, str]) -> Choice | None:
    """Fetch a model from one commit. Its weights come last, and only if its licence and languages suit."""
    from huggingface_hub import hf_hub_download

    weights = [file for file in WHOLE_WEIGHTS if file in files]
    if not weights or not files >= {folder.CONFIG, folder.CARD}:
        return None

    def fetch(file: str, commit: str | None) -> Path:
        if (found := folder.download(repo, file, commit)) is None:
            raise NetworkError(f"The download of {repo}'s {file} failed; run the same command again.")
        return found

    place = fetch(folder.CARD, None).parent  # a snapshot, which is named after its commit
    if (license := _commercial_license(place)) is None:
        return None
    for file in sorted(files.intersection(SMALL_FILES)):
        fetch(file, place.name)
    if not _has_pair(place, pair):
        return None
    weights.sort(key=lambda file: not (place / file).exists())
    with folder.downloading(repo, weights[0]):
        planned = hf_hub_download(repo, weights[0], revision=place.name, dry_run=True)
    choice = Choice(repo, license, place, planned.file_size or 0)
    choice.announce(tags, "Downloading" if planned.will_download else "Using")
    fetch(weights[0], place.name)
    return choice


def _cached(repo: str, usual_license: str, pair: tuple[str, str]) -> Choice | None:
    """Return a model that is whole in the Hub's cache. transformers leaves one there without its card."""
    if (place := folder.cached_snapshot(repo)) is None or not (size := _weights_size(place)):
        return None
    license = _commercial_license(place) if (place / folder.CARD).is_file() else usual_license
    return Choice(repo, license, place, size) if license and _has_pair(place, pair) else None


def _starter(pair: tuple[str, str]) -> Choice | None:
    if tuple(map(base_language, pair)) != STARTER_PAIR:
        return None
    place = Path(folder.STARTER_MODEL)
    return Choice("starter", STARTER_LICENSE, place, _weights_size(place))


def _weights_size(place: Path) -> int:
    return next((file.stat().st_size for file in map(place.joinpath, WHOLE_WEIGHTS) if file.is_file()), 0)


def _commercial_license(place: Path) -> str | None:
    """Return the licence in a model's card, if the card names only such as allow commercial use."""
    import yaml
    from huggingface_hub import metadata_load

    try:
        named = (metadata_load(place / folder.CARD) or {}).get("license")
    except (ValueError, yaml.YAMLError):
        return None
    licenses = [str(each).lower() for each in (named if isinstance(named, list) else [named])]
    return " and ".join(licenses) if licenses and all(map(COMMERCIAL.fullmatch, licenses)) else None


def _has_pair(place: Path, pair: tuple[str, str]) -> bool:
    """Whether a model's tokenizer can be read, and it or the task prefixes offer both languages."""
    from crossdec.storage.families import task_prefixes
    from crossdec.storage.language_tags import language_fields
    from crossdec.storage.loading import read_tokenizer

    try:
        config = folder.read_config(place)
        prefixes = task_prefixes(config.get("task_specific_params"))
        language_fields(read_tokenizer(place), config | {"source_prefixes": prefixes}, *pair)
    except CrossDecError:
        return False
    return True


def _record(tags: tuple[str, str]) -> Path:
    """Return the file that holds the choice for a pair."""
    return private_cache("choices") / f"{'_'.join(tags)}.json"


def _remember(tags: tuple[str, str], choice: Choice) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "model": choice.name,
        "commit": choice.place.name,
        "license": choice.license,
        "files": sorted(file.name for file in choice.place.iterdir()),
    }
    # The cache may be read-only, or another process may be writing the same choice.
    with suppress(OSError), new_file(_record(tags)) as file:
        file.write(f"{json.dumps(record, indent=2)}\n".encode())


def _remembered(tags: tuple[str, str]) -> Choice | None:
    """Return the earlier choice for a pair, if its record can be read and all its files are still cached."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(_record(tags).read_bytes())
        if record["format_version"] != FORMAT_VERSION:
            return None
        place = folder.cached_snapshot(record["model"], commit=record["commit"])
        if place and all((place / file).exists() for file in record["files"]):
            return Choice(record["model"], record["license"], place, _weights_size(place))
    return None

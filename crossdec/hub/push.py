"""Publishing a model folder on the Hub, in one commit."""

import json
import logging
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, cast

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from crossdec.errors import AccessError, InputError, MissingError, NetworkError
from crossdec.hub.card import Card, for_repository, is_unedited
from crossdec.pretrained import AUTO_MAP, CORE_MARK, FORMER_CORE_FILES, PIPELINES, core_files
from crossdec.storage import folder as stored
from crossdec.storage.folder import CARD, CONFIG, SHORTLIST
from crossdec.storage.loading import load_model
from crossdec.storage.shortlist import read_shortlist

logger = logging.getLogger(__name__)

Files = dict[str, Path | bytes]  # by their names in the repository


def push(name: stored.Name, repo: str, *, private: bool = False) -> str:
    """Publish a model and return its address. A push that fails commits nothing, and can be run again."""
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise InputError(f"{repo!r} is not a repository's name; write it as owner/name.") from error
    if get_token() is None:
        raise AccessError("There is no Hub token; run `hf auth login`, or set HF_TOKEN to a write token.")
    files = files_to_push(Path(stored.resolve_starter(name)))

    api = HfApi()
    try:
        # With `exist_ok` the client accepts a token that may write to the repository but not create one.
        url = api.create_repo(repo, private=private or None, exist_ok=True)
        if not private or api.model_info(url.repo_id).private:
            _commit(api, url.repo_id, files)
            return str(url)
    except Exception as error:  # the client raises its HTTP library's errors, and wraps some in others
        raise _users_error(error, repo) from error
    raise AccessError(f"{repo} exists and is public, so nothing was sent; make it private or drop `private`.")


def files_to_push(folder: Path) -> Files:
    """Return the files that the model needs, chosen by name so that nothing else in the folder can leak."""
    model, tokenizer = load_model(folder, device="cpu")  # which also shows that the model is whole
    is_stock = stored.read_config(folder)["model_type"] != model.config.model_type
    if not (weights := stored.safetensors_files(folder)):
        raise MissingError(
            f"{folder} has no {stored.SAFETENSORS[0]}, and pickles are never sent; push a folder that "
            "`crossdec train`, `convert` or `export --format transformers` wrote."
        )
    names = [*tokenizer.vocab_files_names.values(), stored.TOKENIZER, *stored.ADDED_TOKENS, *stored.LICENSES]
    if read_shortlist(folder, model.config):
        names.append(SHORTLIST)
    elif (folder / SHORTLIST).exists():
        logger.warning("The shortlist is not sent, since the weights have changed since it was learnt.")
    files: Files = {path.name: path for path in (*weights, *map(folder.joinpath, names)) if path.is_file()}
    for name in (CONFIG, stored.GENERATION_CONFIG, stored.TOKENIZER_CONFIG):
        if (folder / name).is_file():
            files[name] = _without_paths(stored.read_json(folder, name))
    files[CARD] = _read_card(folder) or Card.of(model, folder, is_stock=is_stock).text().encode()
    return files if is_stock else files | _code_to_push(folder)


def _code_to_push(folder: Path) -> Files:
    """Return the folder's copy of the core, or else the package's, with a config that points to it."""
    own = [path for path in folder.glob("*.py") if path.read_bytes().startswith(CORE_MARK)]
    if folder / "modeling.py" in own:
        return {path.name: path for path in own}
    if (folder / "modeling.py").exists():
        raise InputError(f"{folder} holds a modeling.py of your own; upload it with `hf upload` instead.")
    config = stored.read_config(folder) | {"auto_map": AUTO_MAP, "custom_pipelines": PIPELINES}
    return {**{path.name: path for path in core_files()}, CONFIG: _without_paths(config)}


def _without_paths(config: dict[str, Any]) -> bytes:
    """Return the config as JSON, without the fields in which transformers records local paths."""

    def is_path(key: str, value: object) -> bool:
        if not isinstance(value, str) or key.endswith("token"):
            return False
        is_absolute = PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute()
        return is_absolute or key.endswith(("name_or_path", "_file"))

    kept = {key: value for key, value in config.items() if not is_path(key, value)}
    return f"{json.dumps(kept, indent=2, ensure_ascii=False)}\n".encode()


def _read_card(folder: Path) -> bytes | None:
    """Return the folder's card, if it has one. One that names a local path, as Trainer's does, is refused."""
    if not (folder / CARD).is_file():
        return None
    card = (folder / CARD).read_bytes()
    places = "|".join(re.escape(str(path)) for path in (folder.resolve(), Path.home()) if path.name)
    if found := re.search(rf"(?<=base_model: )/\S+|(?<![\w/.])({places})\b", card.decode(errors="replace")):
        raise InputError(f"{folder / CARD} holds the local path {found[0]}; take it out, or delete the card.")
    return card


def _commit(api: HfApi, repo: str, files: Files) -> None:
    """Send the files, and delete an earlier model's code and whatever of it would be loaded with them."""

    def published(name: str) -> bytes:
        return Path(api.hf_hub_download(repo, name)).read_bytes()

    card, present = cast(bytes, files.pop(CARD)), set(api.list_repo_files(repo))
    if is_unedited(card) and CARD in present and _is_someones_card(published(CARD)):
        logger.info("Kept the card that was written or edited on the Hub.")
    else:
        files[CARD] = for_repository(card, repo)
    logger.info("Sending %d files to %s.", len(files), repo)
    operations: list[Any] = [CommitOperationAdd(name, content) for name, content in sorted(files.items())]
    stale = present.intersection(stored.MODEL.conflicts)
    stale |= {name for name in present & set(FORMER_CORE_FILES) if published(name).startswith(CORE_MARK)}
    for name in sorted(stale.difference(files)):
        logger.info("Removing the earlier model's %s, which stays in the repository's history.", name)
        operations.append(CommitOperationDelete(name))
    api.create_commit(repo, operations, commit_message="Upload the model with crossdec")


def _is_someones_card(card: bytes) -> bool:
    """Whether a person wrote or edited a card that is on the Hub."""
    # The Hub starts a repository with metadata alone, and transformers with a template.
    is_blank = re.fullmatch(rb"(---\n((?!---).*\n)*---)?\s*", card) or b"automatically generated" in card
    return not (is_blank or is_unedited(card))


def _users_error(error: BaseException, repo: str) -> OSError:
    """Return what to raise for an error of the Hub's client: its cause and the remedy, in one sentence."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, HfHubHTTPError):
        cause = cause.__cause__
    status = cause.response.status_code if cause else None
    if status == 401:
        return AccessError("The Hub does not accept your token; run `hf auth login` with a write token.")
    if cause and status in (403, 404):
        reason = " ".join(f"{status} {cause.server_message or ''}".split())
        return AccessError(f"The Hub refused to write to {repo} ({reason}); check the owner and your token.")
    reason = " ".join(str(error).split())
    remedy = "mend any fault that this names, and run the same command again"
    return NetworkError(f"The push to {repo} failed ({reason}); {remedy}.")

"""Publishing a model folder on the Hub, in one commit."""

import json
import logging
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import cast

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoUrl, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import validate_repo_id
from transformers import PreTrainedModel

from crossdec.errors import AccessError, FileError, InputError, MissingError, NetworkError
from crossdec.hub import card
from crossdec.pretrained import AUTO_MAP, CORE_MARK, PIPELINES, core_files
from crossdec.storage.folder import (
    ADDED_TOKENS,
    CARD,
    CONFIG,
    GENERATION_CONFIG,
    LICENSES,
    MODEL,
    SAFETENSORS,
    SHORTLIST,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Name,
    first_line,
    read_config,
    read_shortlist,
    resolve,
    safetensors_files,
)
from crossdec.storage.loading import load_model

logger = logging.getLogger(__name__)

Files = dict[str, Path | bytes]  # by their names in the repository


def push(name: Name, repo: str, *, private: bool = False) -> str:
    """Returns the repository's address. A push that fails commits nothing, and can be run again."""
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise InputError(f"{repo!r} is not a repository's name; write it as owner/name.") from error
    if get_token() is None:
        raise AccessError("There is no Hub token; run `hf auth login`, or set HF_TOKEN to a write token.")
    files = files_to_push(Path(resolve(name)))

    api = HfApi()
    try:
        url = create_repository(api, repo, private)
        if url is not None:
            commit(api, url.repo_id, files)
    except Exception as error:  # the client raises its HTTP library's errors, and wraps some in others
        raise explain(error, repo) from error
    if url is None:
        raise AccessError(
            f"{repo} exists and is public, so nothing was sent; make it private or drop `private`."
        )
    return str(url)


def files_to_push(folder: Path) -> Files:
    """Only what the model needs is named, so that nothing else in a training folder can leak."""
    model, tokenizer = load_model(folder, device="cpu")  # which also shows that the model is whole
    if not (weights := safetensors_files(folder)):
        raise MissingError(
            f"{folder} has no {SAFETENSORS[0]}, and pickles are never sent; push a folder that "
            "`crossdec train`, `convert` or `export --format transformers` wrote."
        )
    names = [*tokenizer.vocab_files_names.values(), TOKENIZER, *ADDED_TOKENS, *LICENSES]
    if read_shortlist(folder, model.config):
        names.append(SHORTLIST)
    elif (folder / SHORTLIST).exists():
        logger.warning("The shortlist is not sent, since the weights have changed since it was learnt.")
    files: Files = {path.name: path for path in (*weights, *map(folder.joinpath, names)) if path.is_file()}
    files[CARD] = read_card(folder, model)
    for name in (CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG):
        if (folder / name).is_file():
            files[name] = without_paths((folder / name).read_bytes())
    return files | (
        code_to_push(folder) if read_config(folder)["model_type"] == model.config.model_type else {}
    )


def code_to_push(folder: Path) -> Files:
    files: Files = {
        path.name: path for path in folder.glob("*.py") if path.read_bytes().startswith(CORE_MARK)
    }
    if "modeling.py" in files:
        return files
    if (folder / "modeling.py").exists():
        raise InputError(f"{folder} holds a modeling.py of your own; upload it with `hf upload` instead.")
    # The starter model has no code of its own, and a repository must load without the package.
    config = read_config(folder) | {"auto_map": AUTO_MAP, "custom_pipelines": PIPELINES}
    files = {path.name: path for path in core_files()}
    return files | {CONFIG: without_paths(json.dumps(config, indent=2).encode())}


def without_paths(config: bytes) -> bytes:
    """Some releases of transformers record where a model's files were read from."""
    fields = json.loads(config)
    kept = {key: value for key, value in fields.items() if not is_path(key, value)}
    return config if kept == fields else json.dumps(kept, indent=2).encode()


def is_path(key: str, value: object) -> bool:
    if not isinstance(value, str) or key.endswith("token"):
        return False
    absolute = PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute()
    return absolute or key.endswith(("name_or_path", "_file"))


def read_card(folder: Path, model: PreTrainedModel) -> bytes:
    """The folder's card, or a new one."""
    if not (folder / CARD).is_file():
        stock = read_config(folder)["model_type"] != model.config.model_type
        return card.render(card.facts_of(model, folder), model.config, stock=stock).encode()
    readme = (folder / CARD).read_bytes()
    # Trainer's card names the folder that the model came from.
    places = "|".join(re.escape(str(path)) for path in (folder.resolve(), Path.home()) if path.name)
    if found := re.search(rf"(?<=base_model: )/\S+|(?<![\w/.])({places})\b", readme.decode(errors="replace")):
        raise InputError(f"{folder / CARD} holds the local path {found[0]}; take it out, or delete the card.")
    return readme


def create_repository(api: HfApi, repo: str, private: bool) -> RepoUrl | None:
    """None if it should be private but is there already, in public: creating it again would not hide it."""
    # With `exist_ok` the client also accepts a token that may write to the repository but may not create one.
    url = api.create_repo(repo, private=private or None, exist_ok=True)
    return None if private and not api.model_info(url.repo_id).private else url


def commit(api: HfApi, repo: str, files: Files) -> None:
    readme = cast(bytes, files.pop(CARD))
    if card.is_untouched(readme) and has_edited_card(api, repo):
        logger.info("Kept the card that was written or edited on the Hub.")
    else:
        files = files | {CARD: card.for_repository(readme, repo)}
    logger.info("Sending %d files to %s.", len(files), repo)
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        CommitOperationAdd(name, content) for name, content in sorted(files.items())
    ]
    for name in sorted(set(api.list_repo_files(repo)).intersection(MODEL.conflicts).difference(files)):
        logger.info("Removing the earlier model's %s, which stays in the repository's history.", name)
        operations.append(CommitOperationDelete(name))
    api.create_commit(repo, operations, commit_message="Upload the model with crossdec")


def has_edited_card(api: HfApi, repo: str) -> bool:
    try:
        published = Path(api.hf_hub_download(repo, CARD)).read_bytes()
    except RemoteEntryNotFoundError:
        return False
    # The Hub starts a repository with metadata alone, and transformers with a template.
    blank = (
        re.fullmatch(rb"(---\n((?!---).*\n)*---)?\s*", published) or b"automatically generated" in published
    )
    return not (blank or card.is_untouched(published))


def explain(error: BaseException, repo: str) -> OSError:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, HfHubHTTPError):
        cause = cause.__cause__
    status = cause.response.status_code if cause else None
    if status == 401:
        return AccessError("The Hub does not accept your token; run `hf auth login` with a write token.")
    if status in (403, 404):
        return AccessError(
            f"The Hub refused to write to {repo} ({status}{said(cause)}); "
            "check the owner's name, and that your token may write there."
        )
    if isinstance(error, ValueError) or (status and status < 500 and status != 429):
        reason = " ".join(str(error).split())
        return FileError(f"The Hub refused the push ({reason}); correct that and run the same command again.")
    return NetworkError(
        f"The push to {repo} was cut short ({first_line(error)}); run the same command again to finish it."
    )


def said(error: HfHubHTTPError | None) -> str:
    return f": {' '.join(error.server_message.split())}" if error and error.server_message else ""

"""Publishing a model folder on the Hub, in one commit."""

import json
import logging
import re
from pathlib import Path, PurePosixPath, PureWindowsPath

from huggingface_hub import CommitOperationAdd, HfApi, RepoUrl, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import validate_repo_id

from crossdec.data import shortlist
from crossdec.errors import AccessError, FileError, InputError, MissingError, NetworkError
from crossdec.hub import card
from crossdec.pretrained import AUTO_MAP, CORE_MARK, PIPELINES, core_files
from crossdec.storage import reading
from crossdec.storage.loading import load_model

logger = logging.getLogger(__name__)

# All that is sent besides the model's code and card, so that nothing else in a training folder can leak.
CONFIGS = ("config.json", "generation_config.json", "tokenizer_config.json")
FILES = (
    *reading.VOCABULARIES,
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    shortlist.FILE,
    "merges.txt",
    "source.spm",
    "target.spm",
    "added_tokens.json",
    "special_tokens_map.json",
    "LICENSE",
    "LICENSE.md",
    "LICENSE.txt",
)


def push(folder: Path, repo: str, *, private: bool = False) -> str:
    """Returns the repository's address. A push that fails commits nothing, and can be run again."""
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise InputError(f"{repo!r} is not a repository's name; write it as owner/name.") from error
    if get_token() is None:
        raise AccessError("There is no Hub token; run `hf auth login`, or set HF_TOKEN to a write token.")
    files = files_to_push(folder)
    readme = read_card(folder)

    api = HfApi()
    try:
        url = create_repository(api, repo, private)
        if url is not None:
            commit(api, url.repo_id, files, readme)
    except Exception as error:  # the client raises its HTTP library's errors, and wraps some in others
        raise explain(error, repo) from error
    if url is None:
        raise AccessError(
            f"{repo} exists and is public, so nothing was sent; make it private or drop `private`."
        )
    return str(url)


def files_to_push(folder: Path) -> dict[str, Path | bytes]:
    reading.read_config(folder)
    if not any(folder.glob("model*.safetensors")):
        raise MissingError(
            f"{folder} has no model.safetensors, and pickles are never sent; push a folder that "
            "`crossdec train`, `convert` or `export --format transformers` wrote."
        )
    files: dict[str, Path | bytes] = {path.name: path for pattern in FILES for path in folder.glob(pattern)}
    files |= {path.name: path for path in folder.glob("*.py") if path.read_bytes().startswith(CORE_MARK)}
    for name in CONFIGS:
        if (folder / name).is_file():
            with reading.reading(folder, name):
                files[name] = without_paths((folder / name).read_bytes())
    if reading.read_config(folder)["model_type"] == "crossdec" and "modeling.py" not in files:
        if (folder / "modeling.py").exists():
            raise InputError(f"{folder} holds a modeling.py of your own; upload it with `hf upload` instead.")
        # The starter model has no code of its own, and a repository must load without the package.
        files |= {path.name: path for path in core_files()}
        config = reading.read_config(folder) | {"auto_map": AUTO_MAP, "custom_pipelines": PIPELINES}
        files["config.json"] = without_paths(json.dumps(config, indent=2).encode())
    return files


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


def read_card(folder: Path) -> bytes:
    """The folder's card, or a new one. Loading the model also shows that it is whole."""
    model, _ = load_model(folder, device="cpu")
    if not (folder / card.CARD).is_file():
        stock = reading.read_config(folder)["model_type"] != model.config.model_type
        return card.render(card.facts_of(model, folder), model.config, stock=stock).encode()
    readme = (folder / card.CARD).read_bytes()
    # Trainer's card names the folder that the model came from.
    places = "|".join(re.escape(str(path)) for path in (folder.resolve(), Path.home()) if path.name)
    if found := re.search(rf"(?<=base_model: )/\S+|(?<![\w/.])({places})\b", readme.decode(errors="replace")):
        raise InputError(
            f"{folder / card.CARD} holds the local path {found[0]}; take it out, or delete the card."
        )
    return readme


def create_repository(api: HfApi, repo: str, private: bool) -> RepoUrl | None:
    """None if it should be private but is there already, in public: creating it again would not hide it."""
    try:
        return api.create_repo(repo, private=private or None, exist_ok=not private)
    except HfHubHTTPError as error:
        if error.response.status_code != 409:
            raise
    url = api.create_repo(repo, private=True, exist_ok=True)
    return url if api.model_info(url.repo_id).private else None


def commit(api: HfApi, repo: str, files: dict[str, Path | bytes], readme: bytes) -> None:
    if card.is_untouched(readme) and has_edited_card(api, repo):
        logger.info("Kept the card that was written or edited on the Hub.")
    else:
        files = files | {card.CARD: card.for_repository(readme, repo)}
    logger.info("Sending %d files to %s.", len(files), repo)
    operations = [CommitOperationAdd(name, content) for name, content in sorted(files.items())]
    api.create_commit(repo, operations, commit_message="Upload the model with crossdec")


def has_edited_card(api: HfApi, repo: str) -> bool:
    try:
        with reading.quiet():
            published = Path(api.hf_hub_download(repo, card.CARD)).read_bytes()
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
        f"The push to {repo} was cut short ({reading.first_line(error)}); "
        "run the same command again to finish it."
    )


def said(error: HfHubHTTPError | None) -> str:
    return f": {' '.join(error.server_message.split())}" if error and error.server_message else ""

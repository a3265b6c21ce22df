"""From the languages that a user names to a direction in the model's own codes."""

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.storage.starter import STARTER_MODEL
from crossdec.text.languages import find_language


def choose_direction(config: CrossDecConfig, source_lang: str | None, target_lang: str | None) -> Direction:
    """`fr` finds `fra_Latn`. A language left out is the model's default; one never taught is refused."""
    if config.task == "text2text" and not config.language_pairs and (source_lang or target_lang):
        raise InputError(
            "This is a text2text model, which has no languages; leave out `source_lang` and `target_lang`."
        )
    tags = list(config.language_token_ids)
    source = _own_code(source_lang, [source for source, _ in config.language_pairs] or tags)
    targets = [target for taught, target in config.language_pairs if source in (None, taught)]
    target = _own_code(target_lang, targets or tags)
    if config.name_or_path == STARTER_MODEL and not (targets and target in (None, *targets)):
        raise InputError(
            f"The starter model translates en→fr, not {source or 'any'}→{target or 'any'}; make a model with "
            "`crossdec train` or `crossdec convert`, and name it with `model`."
        )
    return Direction.choose(config, source, target)


def _own_code(wanted: str | None, codes: list[str]) -> str | None:
    return (find_language(wanted, codes) or wanted) if wanted else None

"""From the languages that a user names to a direction in the model's own codes."""

import logging
from typing import TYPE_CHECKING

from crossdec.direction import Direction, taught_pairs
from crossdec.errors import InputError
from crossdec.storage.starter import STARTERS
from crossdec.text.languages import find_language

if TYPE_CHECKING:
    from crossdec.configuration import CrossDecConfig

logger = logging.getLogger(__name__)


def choose_direction(config: "CrossDecConfig", source_lang: str | None, target_lang: str | None) -> Direction:
    """`fr` finds `fra_Latn`. A language left out is the model's default; one never taught is refused."""
    pairs = taught_pairs(config, named=True)
    if config.task == "text2text" and not pairs and (source_lang or target_lang):
        raise InputError(
            "This is a text2text model, which has no languages; leave out `source_lang` and `target_lang`."
        )
    tags = list(config.language_token_ids)
    source = _own_code(source_lang, [source for source, _ in pairs if source] or tags)
    targets = [target for taught, target in pairs if target and (not taught or source in (None, taught))]
    target = _own_code(target_lang, targets or tags)
    if config.name_or_path in STARTERS.values() and not (targets and target in (None, *targets)):
        taught = ", ".join("→".join(pair) for pair in pairs)
        raise InputError(
            f"The starter model translates {taught}, not {source or 'any'}→{target or 'any'}; make a model "
            "with `crossdec train` or `crossdec convert`, and name it with `model`."
        )
    direction = Direction.choose(config, source, target)
    if pairs and not direction.translates and not config.language_pairs:
        logger.info(
            "No task prefix is added to the text; to translate, give `source_lang` and `target_lang`."
        )
    return direction


def _own_code(wanted: str | None, codes: list[str]) -> str | None:
    return (find_language(wanted, codes) or wanted) if wanted else None

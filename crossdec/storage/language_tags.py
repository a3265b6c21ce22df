"""What another family's tokenizer says about the model's languages, as crossdec config fields."""

import functools
import logging
import re
from typing import Any

from langcodes.registry_parser import parse_registry
from transformers import MBartTokenizer, PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.direction import adds_tags
from crossdec.errors import InputError
from crossdec.text.languages import base_language, find_language

logger = logging.getLogger(__name__)

MARIAN_TAG = re.compile(r">>(.+)<<")
FAIRSEQ_TAG = re.compile(r"__(.+)__|([a-z]{2,3}_[A-Za-z]{2,4})")  # __fr__, fr_XX, fra_Latn


def language_fields(
    tokenizer: PreTrainedTokenizerBase | None, vocab_size: int, source: str | None, target: str | None
) -> dict[str, Any]:
    """`source` and `target` fix the direction. Without them a model with many targets keeps them all."""
    tags_source = adds_tags(tokenizer)
    own_source, own_target = (
        one_language(getattr(tokenizer, side, None)) for side in ("source_lang", "target_lang")
    )
    tags = {code: index for code, index in find_tags(tokenizer).items() if index < vocab_size}
    # OPUS-MT's zh→en may share a vocabulary, and so its tags, with en→zh.
    if own_target and base_language(own_target) not in map(base_language, tags):
        tags = {}

    sources = list(tags) if tags_source else [own_source] if own_source else []
    targets = list(tags) or ([own_target] if own_target else [])
    pair = [own_code(source, sources), own_code(target, targets)]
    if (source or target) and not all(pair):
        raise InputError("This model does not fix the other language: give `source_lang` and `target_lang`.")

    fields: dict[str, Any] = {"language_token_ids": tags}
    if all(pair):
        fields |= {"language_pairs": [pair], "task": "translation"}
    if tags and not tags_source:
        fields["language_tag_position"] = "first_source"
    elif isinstance(tokenizer, MBartTokenizer):  # mBART-25; mBART-50 has a class of its own
        fields["language_tag_position"] = "decoder_start"
    return fields


def set_default_languages(tokenizer: PreTrainedTokenizerBase, config: CrossDecConfig) -> None:
    """Make a tokenizer that adds tags of its own add those of the model's first pair, if it can."""
    if not (config.language_pairs and adds_tags(tokenizer)):
        return
    known = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.get_added_vocab()
    for side, code in zip(("src_lang", "tgt_lang"), config.language_pairs[0], strict=True):
        tag = config.language_token_ids.get(code)
        names = (code, None if tag is None else tokenizer.convert_ids_to_tokens(tag))
        if name := next((name for name in names if name in known), None):
            setattr(tokenizer, side, name)
        elif side == "src_lang":
            logger.warning("This tokenizer cannot tag %s by itself; use Translator or the pipeline.", code)


def find_tags(tokenizer: PreTrainedTokenizerBase | None) -> dict[str, int]:
    """Each language's code, and its tag's id."""
    if tokenizer is None:
        return {}
    if adds_tags(tokenizer):
        pattern, tokens = FAIRSEQ_TAG, tokenizer.get_added_vocab()
    else:
        pattern, tokens = MARIAN_TAG, tokenizer.get_vocab() if hasattr(tokenizer, "spm_source") else {}
    matches = ((pattern.fullmatch(token), index) for token, index in tokens.items())
    tags = {match[match.lastindex or 0]: index for match, index in matches if match}
    tags |= getattr(tokenizer, "lang_code_to_id", {})
    return {code: tags[code] for code in sorted(tags) if tags[code] != tokenizer.unk_token_id}


def one_language(code: str | None) -> str | None:
    """OPUS-MT also names groups, such as `ROMANCE`, `gem` and `mul`, which no text is written in."""
    if not code or not re.fullmatch(r"[a-z]{2,3}(_\w+)?", code) or base_language(code) is None:
        return None
    return None if code in group_codes() else code


@functools.cache
def group_codes() -> set[str]:
    return {entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in ("collection", "special")}


def own_code(wanted: str | None, offered: list[str]) -> str | None:
    if wanted is None or not offered:
        return wanted or (offered[0] if len(offered) == 1 else None)
    if (code := find_language(wanted, offered)) is None:
        raise InputError(f"This model has no language {wanted} on that side, only {', '.join(offered)}.")
    return code

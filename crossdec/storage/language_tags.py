"""What another family's tokenizer says about the model's languages, as crossdec config fields."""

import functools
import logging
import re
from typing import Any

from langcodes.registry_parser import parse_registry
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.direction import adds_tags
from crossdec.errors import InputError
from crossdec.text.languages import base_language, find_language, is_variety, language_name

logger = logging.getLogger(__name__)

MARIAN_TAG = re.compile(r">>(.+)<<")
# MADLAD's other tags name scripts, regions and tasks, as <2Latn>, <2CA> and <2translate> do.
MADLAD_TAG = re.compile(r"<2([a-z]{2,3}(?:_[A-Z][A-Za-z]+)*)>")
FAIRSEQ_TAG = re.compile(r"__(.+)__|([a-z]{2,3}_[A-Za-z]{2,4})")  # __fr__, fr_XX, fra_Latn


def language_fields(
    tokenizer: PreTrainedTokenizerBase | None, config: dict[str, Any], source: str | None, target: str | None
) -> dict[str, Any]:
    """Return the config fields that say which languages a converted model reads and writes.

    `source` and `target` fix the direction. Without them a model with many targets keeps them all.
    """
    tags_source = adds_tags(tokenizer)
    own_source, own_target = (
        _one_language(getattr(tokenizer, side, None)) for side in ("source_lang", "target_lang")
    )
    tags = {code: index for code, index in _find_tags(tokenizer).items() if index < config["vocab_size"]}
    # OPUS-MT's zh→en may share a vocabulary, and so its tags, with en→zh.
    if own_target and not any(is_variety(code, own_target) for code in tags):
        tags = {}

    prompted = [] if tags else config.get("source_prefixes", [])
    sources = list(tags) if tags_source else [own_source] if own_source else [row[0] for row in prompted]
    pair = [_offered_code(source, sources) if source or target or not prompted else None]
    targets = list(tags) or (
        [own_target] if own_target else [row[1] for row in prompted if row[0] == pair[0]]
    )
    pair.append(_offered_code(target, targets))
    if (source or target) and not all(pair):
        raise InputError("This model does not fix the other language: give `source_lang` and `target_lang`.")

    fields: dict[str, Any] = {"language_token_ids": tags}
    if all(pair):
        fields["language_pairs"] = [pair]
    else:  # mul-en writes only English, and en-ROMANCE reads only English
        fields |= {"source_language": own_source, "target_language": None if tags else own_target}
    if tags and not tags_source:
        fields["language_tag_position"] = "first_source"
    elif type(tokenizer).__name__ == "MBartTokenizer":  # mBART-25; mBART-50 has a class of its own
        fields["language_tag_position"] = "decoder_start"
    if all(pair) or (tags and not tags_source):
        fields["task"] = "translation"
    return fields


def add_prefixes(config: CrossDecConfig, pairs: list[list[str]]) -> None:
    """Give a T5 a task prefix for each of `pairs`: the one that it knows, or a new one in the same words."""
    for pair in pairs:
        known = (row for row in config.source_prefixes if all(map(find_language, pair, ([row[0]], [row[1]]))))
        row = next(known, None)
        if row is None or row[:2] != list(pair):
            text = row[2] if row else "translate {} to {}: ".format(*map(language_name, pair))
            config.source_prefixes = [*config.source_prefixes, [*pair, text]]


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


def _find_tags(tokenizer: PreTrainedTokenizerBase | None) -> dict[str, int]:
    """Return the id of each language's tag, by the language's code."""
    if tokenizer is None:
        return {}
    if adds_tags(tokenizer):
        pattern, tokens = FAIRSEQ_TAG, tokenizer.get_added_vocab()
    else:
        pattern = MARIAN_TAG if hasattr(tokenizer, "spm_source") else MADLAD_TAG
        tokens = tokenizer.get_vocab()
    matches = ((pattern.fullmatch(token), index) for token, index in tokens.items())
    tags = {match[match.lastindex or 0]: index for match, index in matches if match}
    tags |= getattr(tokenizer, "lang_code_to_id", {})
    return {code: tags[code] for code in sorted(tags) if tags[code] != tokenizer.unk_token_id}


def _one_language(code: str | None) -> str | None:
    """Return `code` if it is one language's. OPUS-MT also names groups, such as `ROMANCE` and `mul`."""
    if not code or not re.fullmatch(r"[a-z]{2,3}(_\w+)?", code) or base_language(code) is None:
        return None
    return None if code in _group_codes() else code


@functools.cache
def _group_codes() -> set[str]:
    return {entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in ("collection", "special")}


def _offered_code(wanted: str | None, offered: list[str]) -> str | None:
    """Return the model's own code for the `wanted` language, or its only language if none is wanted."""
    offered = list(dict.fromkeys(offered))
    if wanted is None or not offered:
        return wanted or (offered[0] if len(offered) == 1 else None)
    if (code := find_language(wanted, offered)) is None:
        raise InputError(f"This model has no language {wanted} on that side, only {', '.join(offered)}.")
    return code

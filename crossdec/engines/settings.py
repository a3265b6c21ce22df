"""A model's saved generation config, as the engines read it."""

import copy
from collections.abc import Callable
from typing import Any

from transformers import GenerationConfig

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction
from crossdec.eligibility import merge_settings, setting_obstacle
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration

# These choose how `generate()` works or what else it returns, and not the tokens.
IRRELEVANT = (
    "use_cache",
    "cache_implementation",
    "output_attentions",
    "output_hidden_states",
    "output_logits",
)
NAMING_TOKENS = (
    "decoder_start_token_id",
    "eos_token_id",
    "forced_bos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
    "bad_words_ids",
    "sequence_bias",
)


def saved_settings(
    model: CrossDecForConditionalGeneration, engine: str, unsupported: dict[str, Any]
) -> GenerationConfig:
    """The model's generation config with its defaults filled in, if the engine can follow all of it."""
    settings = merge_settings(model.generation_config, **dict.fromkeys(IRRELEVANT))
    used = (name for name, unused in unsupported.items() if settings.get(name, unused) != unused)
    name = setting_obstacle(settings) or next(used, None)
    if name is not None:
        raise InputError(
            f"The {engine} engine cannot follow {name}={settings[name]!r}; "
            "remove it from the model's generation_config.json, or call generate()."
        )
    config, _ = model._prepare_generation_config(None)
    for name in ("eos_token_id", "pad_token_id", "decoder_start_token_id"):
        if getattr(config, name) is None:
            setattr(config, name, getattr(model.config, name))
    return config


def first_tokens(config: GenerationConfig, direction: Direction) -> tuple[int, int | None]:
    """The token that the decoder starts from, and the one that it is forced to write first."""
    options = direction.generate_options()
    return (
        options.get("decoder_start_token_id", config.decoder_start_token_id),
        options.get("forced_bos_token_id", config.forced_bos_token_id),
    )


def renumbered(config: GenerationConfig, number: Callable[[int], int | None]) -> GenerationConfig:
    """A copy in which every token id has gone through `number`."""

    def visit(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(visit, value))
        if isinstance(value, dict):
            return {visit(tokens): bias for tokens, bias in value.items()}
        return number(value) if isinstance(value, int) else value

    config = copy.copy(config)
    for name in NAMING_TOKENS:
        setattr(config, name, visit(getattr(config, name)))
    return config


def named_tokens(config: GenerationConfig, model_config: CrossDecConfig) -> list[int]:
    """The tokens that a search may refer to, which a shortlist must therefore hold."""
    named = list(model_config.language_token_ids.values())
    renumbered(config, named.append)
    return [token for token in named if 0 <= token < model_config.target_vocab_size]


def starts_from_tag(config: CrossDecConfig) -> bool:
    """Whether the start token depends on the direction, so that an export cannot fix it."""
    return bool(config.language_token_ids) and config.language_tag_position == "decoder_start"

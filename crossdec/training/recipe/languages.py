"""The directions that a run trains, and how its model is told them apart."""

from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.tokenizer import LANGUAGE_TAGS, spare_ids
from crossdec.direction import Direction, adds_tags
from crossdec.errors import InputError
from crossdec.storage import vocabulary
from crossdec.storage.language_tags import add_prefixes, set_default_languages
from crossdec.text.languages import find_language
from crossdec.training.recipe.corpora import NO_LANGUAGES, Languages
from crossdec.training.recipe.initial_model import Model
from crossdec.training.recipe.options import Options


def choose_languages(options: Options, base: CrossDecConfig | None) -> list[Languages]:
    """The directions to train, in the user's codes."""
    source, target = options.source_lang, options.target_lang
    named = options.pairs or source or target
    if (options.task or (base.task if base and not named else "translation")) == "text2text":
        if named:
            raise InputError("`task=text2text` takes `source_column` and `target_column`, not languages.")
        return [NO_LANGUAGES]
    if options.pairs:
        return list(dict.fromkeys(options.pairs))
    if source and target:
        return [(source, target)]
    for taught in base.language_pairs if base else []:
        if all(
            not code or find_language(code, [own]) for code, own in zip((source, target), taught, strict=True)
        ):
            return [(source or taught[0], target or taught[1])]
    raise InputError("Name the languages with `source_lang` and `target_lang`, or use `task=text2text`.")


def teach_languages(
    model: Model, tokenizer: PreTrainedTokenizerBase, wanted: list[Languages], options: Options
) -> tuple[PreTrainedTokenizerBase, dict[Languages, Direction]]:
    """Record the directions in the model, with a tag for each target language if there are several."""
    config = model.config
    if wanted == [NO_LANGUAGES]:
        return tokenizer, {NO_LANGUAGES: Direction(config, None, None)}
    prefixed = [] if config.language_token_ids else [row[:2] for row in config.source_prefixes]
    known = {
        *config.language_token_ids,
        *(code for pair in config.language_pairs + prefixed for code in pair),
    }
    own = {code: find_language(code, known) or code for pair in wanted for code in pair}
    if len(set(own.values())) < len(own):  # pt-BR and pt-PT must not both become the model's pt
        own = {code: code if list(own.values()).count(found) > 1 else found for code, found in own.items()}
    pairs = [[own[source], own[target]] for source, target in wanted]
    targets = list(dict.fromkeys(target for _, target in pairs))
    if len(targets) > 1 and config.language_tag_position == "decoder_start":
        raise InputError(
            "This model starts decoding from a language tag, so it trains on one target language at a time."
        )

    tagged = list(dict.fromkeys(own.values())) if adds_tags(tokenizer) else targets
    is_t5 = "t5" in (config.original_model_type or "")
    if not config.language_token_ids and (config.source_prefixes or (is_t5 and len(targets) > 1)):
        add_prefixes(config, pairs)
    elif config.language_token_ids or len(targets) > 1:
        for code in tagged:
            if code not in config.language_token_ids:
                tokenizer = add_tag(model, tokenizer, code, extend=options.extend_vocabulary)

    # Earlier directions stay if the model can still be told to take them.
    earlier = [pair for pair in config.language_pairs if pair[1] in (*config.language_token_ids, *targets)]
    config.language_pairs = [list(pair) for pair in dict.fromkeys(map(tuple, pairs + earlier + prefixed))]
    directions = {languages: Direction(config, *pair) for languages, pair in zip(wanted, pairs, strict=True)}
    # Plain `tokenizer(text)` and `generate()` take the first direction.
    default = directions[wanted[0]]
    model.generation_config.update(**default.generate_options())
    config.decoder_start_token_id = default.start_token_id
    set_default_languages(tokenizer, config)
    return tokenizer, directions


def add_tag(
    model: Model, tokenizer: PreTrainedTokenizerBase, code: str, *, extend: bool
) -> PreTrainedTokenizerBase:
    tags = model.config.language_token_ids
    if free := [tag for tag in spare_ids(tokenizer, LANGUAGE_TAGS) if tag not in tags.values()]:
        tags[code] = free[0]
        return tokenizer
    if not tags:
        raise InputError("This tokenizer has no language tags; train one target language at a time.")
    if not extend:
        raise InputError(f"The tokenizer has no tag for {code}; with `base`, `extend_vocabulary` adds one.")
    return vocabulary.add_language(model, tokenizer, code)

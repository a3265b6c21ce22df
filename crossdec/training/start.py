"""The model that a run starts from: a new one, or a trained one made ready for the run's languages."""

import logging

from torch import nn
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.languages import find_language
from crossdec.data.tokenizer import LANGUAGE_TAGS, PLACEHOLDERS, adopt_tokenizer, spare_ids, train_tokenizer
from crossdec.direction import Direction, adds_tags
from crossdec.hub.folder import load_tokenizer
from crossdec.hub.tags import set_default_languages
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.training import vocabulary
from crossdec.training.corpora import NO_LANGUAGES, Corpora, Languages
from crossdec.training.options import Options
from crossdec.training.plan import Plan

logger = logging.getLogger(__name__)

Model = CrossDecForConditionalGeneration
MAX_LENGTH = 512  # tokens on a side of a training pair, unless the user says otherwise
POSITIONS = 1024
SPARE_POSITIONS = 16  # teaching placeholders makes a pair a little longer
LORA_RANK = 16
LORA_LAYERS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


def choose_languages(options: Options, base: CrossDecConfig | None) -> list[Languages]:
    """The directions to train, in the user's codes."""
    named = options.pairs or options.source_lang or options.target_lang
    if (options.task or (base.task if base and not named else "translation")) == "text2text":
        if named:
            raise ValueError("--task text2text takes --source-column and --target-column, not languages.")
        return [NO_LANGUAGES]
    if options.pairs:
        return list(dict.fromkeys(options.pairs))
    source, target = base.language_pairs[0] if base and base.language_pairs else (None, None)
    source, target = options.source_lang or source, options.target_lang or target
    if not source or not target:
        raise ValueError("Name the languages with --source-lang and --target-lang, or use --task text2text.")
    return [(source, target)]


def new_model(
    options: Options, plan: Plan, corpora: Corpora, task: str
) -> tuple[Model, PreTrainedTokenizerBase]:
    if options.tokenizer:
        tokenizer = adopt_tokenizer(load_tokenizer(options.tokenizer))
    else:
        tokenizer = train_tokenizer(corpora.sample(), plan.vocab_size)
    shape, taught = plan.shape, task == "translation" and options.max_steps != 0
    config = CrossDecConfig(
        vocab_size=max(tokenizer.get_vocab().values()) + 1,
        d_model=shape.d_model,
        encoder_layers=shape.encoder_layers,
        decoder_layers=shape.decoder_layers,
        encoder_attention_heads=shape.heads,
        decoder_attention_heads=shape.heads,
        encoder_ffn_dim=shape.ffn_dim,
        decoder_ffn_dim=shape.ffn_dim,
        normalize_before=True,  # trains at high rates without a long warm-up
        dropout=plan.dropout,
        max_position_embeddings=max(POSITIONS, (options.max_length or 0) + SPARE_POSITIONS),
        bos_token_id=tokenizer.bos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.pad_token_id
        if tokenizer.bos_token_id is None
        else tokenizer.bos_token_id,
        task=task,
        placeholder_token_ids=spare_ids(tokenizer, PLACEHOLDERS) if taught else [],
    )
    return Model(config), tokenizer


def adapt_model(
    model: Model,
    tokenizer: PreTrainedTokenizerBase,
    options: Options,
    plan: Plan,
    corpora: Corpora,
    task: str,
) -> PreTrainedTokenizerBase:
    config = model.config
    if task != config.task:
        config.task, config.language_pairs, config.placeholder_token_ids = task, [], []
    config.dropout = plan.dropout
    for name, module in model.named_modules():
        if name.endswith(".dropout") and isinstance(module, nn.Dropout):
            module.p = plan.dropout

    if unknown := vocabulary.unknown_characters(tokenizer, corpora.sample()):
        listed = ", ".join(f"{character!r} ({count:,})" for character, count in unknown.most_common(20))
        listed += f" and {len(unknown) - 20:,} more" * (len(unknown) > 20)
        if options.extend_vocabulary:
            logger.info("Adding to the vocabulary: %s.", listed)
            return vocabulary.add_characters(model, tokenizer, list(unknown))
        logger.warning("The tokenizer turns these into <unk>: %s. --extend-vocabulary adds them.", listed)
    return tokenizer


def teach_languages(
    model: Model, tokenizer: PreTrainedTokenizerBase, wanted: list[Languages], options: Options
) -> tuple[PreTrainedTokenizerBase, dict[Languages, Direction]]:
    """Record the directions in the model, with a tag for each target language if there are several."""
    config = model.config
    if wanted == [NO_LANGUAGES]:
        return tokenizer, {NO_LANGUAGES: Direction(config, None, None)}
    known = {*config.language_token_ids, *(code for pair in config.language_pairs for code in pair)}
    own = {code: find_language(code, known) or code for pair in wanted for code in pair}
    pairs = [[own[source], own[target]] for source, target in wanted]
    targets = list(dict.fromkeys(target for _, target in pairs))
    if len(targets) > 1 and config.language_tag_position == "decoder_start":
        raise ValueError(
            "This model starts decoding from a language tag, so it trains on one target language at a time."
        )

    tagged = list(dict.fromkeys(own.values())) if adds_tags(tokenizer) else targets
    if config.language_token_ids or len(targets) > 1:
        for code in tagged:
            if code not in config.language_token_ids:
                tokenizer = add_tag(model, tokenizer, code, extend=options.extend_vocabulary)

    # Earlier directions stay if the model can still be told to take them.
    config.language_pairs = pairs + [
        pair
        for pair in config.language_pairs
        if pair not in pairs and pair[1] in (*config.language_token_ids, *targets)
    ]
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
    if not extend:
        raise ValueError(f"The tokenizer has no tag for {code}; with --from, --extend-vocabulary adds one.")
    return vocabulary.add_language(model, tokenizer, code)


def length_limit(options: Options, config: CrossDecConfig) -> int:
    most = config.max_position_embeddings - SPARE_POSITIONS * bool(config.placeholder_token_ids)
    if options.max_length and options.max_length > most:
        raise ValueError(
            f"--max-length {options.max_length} is more than the {most} tokens that the model takes."
        )
    return options.max_length or (most if config.task == "text2text" else min(most, MAX_LENGTH))


def with_lora(model: Model) -> nn.Module:
    from peft import LoraConfig, get_peft_model  # takes a second to import

    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM", r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=LORA_LAYERS
    )
    return get_peft_model(model, config)

"""The model that a run starts from: a new one, or a trained one made ready for its task and languages."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from torch import nn
from transformers import PreTrainedTokenizerBase, set_seed

from crossdec.configuration import CrossDecConfig
from crossdec.data import tokenizer as tokens
from crossdec.direction import Direction, adds_tags
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import vocabulary
from crossdec.storage.language_tags import add_prefixes, set_default_languages
from crossdec.storage.loading import read_tokenizer
from crossdec.text.languages import find_language
from crossdec.training.recipe.corpora import NO_LANGUAGES, Corpora, Languages, thinned
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import Plan
from crossdec.translation.translator import choose_direction

logger = logging.getLogger(__name__)

Model = CrossDecForConditionalGeneration
MAX_LENGTH = 512  # tokens on a side of a training pair, unless the user says otherwise
POSITIONS = 1024
SPARE_POSITIONS = 16  # teaching placeholders makes a pair a little longer
INITIAL_SCALE = 0.5  # of the usual random weights, which a short run must first outgrow
LORA_RANK = 16
LORA_LAYERS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
TOKENIZER, CHARACTERS = "tokenizer.json", "characters.json"  # in the cache
# The starter's tokens hold 3.0 to 3.6 bytes of English or French, 2.4 of Spanish and 2.1 of German.
FEWEST_BYTES_PER_TOKEN = 2.75
SAMPLE = 500  # pairs of each corpus, on which that is measured
LOST = "The tokenizer turns these into <unk>: %s."


def initial_model(
    base: tuple[Model, PreTrainedTokenizerBase] | None, options: Options, plan: Plan, corpora: Corpora
) -> tuple[Model, PreTrainedTokenizerBase, dict[Languages, Direction]]:
    """Returns the model to train, its tokenizer, and how it is told each direction."""
    set_seed(options.seed)
    if base and plan.new_vocabulary:
        tokenizer = learn_tokenizer(corpora, plan)
        base = vocabulary.with_vocabulary(*base, tokenizer), tokenizer
        if not plan.augment["placeholders"]:
            base[0].config.placeholder_token_ids = []
    if base:
        model, tokenizer = base[0], adapt_model(*base, options, plan, corpora)
    else:
        model, tokenizer = new_model(options, plan, corpora)
    return model, *teach_languages(model, tokenizer, corpora.directions, options)


def new_model(options: Options, plan: Plan, corpora: Corpora) -> tuple[Model, PreTrainedTokenizerBase]:
    """Returns a model of the planned shape with random weights, and its tokenizer."""
    if options.tokenizer:
        tokenizer = tokens.adopt_tokenizer(read_tokenizer(options.tokenizer))
        if unknown := lost_characters(tokenizer, corpora):
            logger.warning(f"{LOST} Leave out `tokenizer` to keep them.", commonest(unknown))
    else:
        tokenizer = learn_tokenizer(corpora, plan)
        if options.vocab_size and len(tokenizer) < options.vocab_size:
            logger.warning(f"The corpus gives only {len(tokenizer):,} tokens, fewer than `vocab_size`.")
    taught = plan.augment["placeholders"] and options.max_steps != 0
    start = tokenizer.pad_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    config = new_config(
        plan,
        vocab_size=max(tokenizer.get_vocab().values()) + 1,
        max_position_embeddings=max(POSITIONS, (options.max_length or 0) + SPARE_POSITIONS),
        bos_token_id=tokenizer.bos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=start,
        task=corpora.task,
        placeholder_token_ids=tokens.spare_ids(tokenizer, tokens.PLACEHOLDERS) if taught else [],
    )
    model = Model(config)
    for parameter in model.parameters():
        if parameter.ndim == 2:
            parameter.data *= INITIAL_SCALE
    return model, tokenizer


def new_config(plan: Plan, **fields: Any) -> CrossDecConfig:
    shape = plan.shape
    return CrossDecConfig(
        d_model=shape.d_model,
        encoder_layers=shape.encoder_layers,
        decoder_layers=shape.decoder_layers,
        encoder_attention_heads=shape.heads,
        decoder_attention_heads=shape.heads,
        encoder_ffn_dim=shape.ffn_dim,
        decoder_ffn_dim=shape.ffn_dim,
        normalize_before=True,  # trains at high rates without a long warm-up
        dropout=plan.dropout,
        **fields,
    )


def adapt_model(
    model: Model, tokenizer: PreTrainedTokenizerBase, options: Options, plan: Plan, corpora: Corpora
) -> PreTrainedTokenizerBase:
    """Gives a trained model the run's task, dropout and characters, and returns its new tokenizer."""
    config = model.config
    if corpora.task != config.task:
        change_task(model, corpora.task)
    if model.generation_config.min_length:  # the model learns from the new targets when to stop
        logger.info("Leaving out the model's min_length of %d.", model.generation_config.min_length)
        model.generation_config.min_length = None
    config.dropout = plan.dropout
    for name, module in model.named_modules():
        if name.endswith(".dropout") and isinstance(module, nn.Dropout):
            module.p = plan.dropout

    if unknown := lost_characters(tokenizer, corpora):
        if options.extend_vocabulary or (plan.add_characters and vocabulary.can_add_characters(tokenizer)):
            logger.info("Adding to the vocabulary: %s.", commonest(unknown))
            return vocabulary.add_characters(model, tokenizer, list(unknown))
        advice = " Without `lora` they are added." if options.lora else ""
        logger.warning(LOST + advice, commonest(unknown))
    return tokenizer


def learn_tokenizer(corpora: Corpora, plan: Plan) -> PreTrainedTokenizerBase:
    def build(folder: Path) -> None:
        tokenizer = tokens.train_tokenizer(corpora.sample(plan.tokenizer_sample), plan.vocab_size)
        tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))

    folder = corpora.cached("tokenizer", [plan.vocab_size, plan.tokenizer_sample], build)
    backend = Tokenizer.from_file(str(folder / TOKENIZER))
    return tokens.wrap(backend, bos=tokens.SOS, pad=tokens.PAD, eos=tokens.EOS)


def lost_characters(tokenizer: PreTrainedTokenizerBase, corpora: Corpora) -> Counter[str]:
    """Counts the characters of the training pairs that the tokenizer turns into <unk>."""
    if tokenizer.unk_token_id is None:
        return Counter()

    def build(folder: Path) -> None:
        (folder / CHARACTERS).write_text(json.dumps(corpora.characters()), encoding="ascii")

    counts = json.loads((corpora.cached("characters", None, build) / CHARACTERS).read_bytes())
    return Counter({each: counts[each] for each in tokens.unknown_characters(tokenizer, counts)})


def needs_new_vocabulary(
    options: Options, config: CrossDecConfig, tokenizer: PreTrainedTokenizerBase, corpora: Corpora
) -> bool:
    """Whether the run should replace the model's vocabulary.

    Another family's is replaced only on request. So is that of a model which names no language, since it may
    have been taught these.
    """
    if options.new_vocabulary is not None:
        return options.new_vocabulary
    keeping = options.lora or options.extend_vocabulary or options.retain
    if keeping or options.teacher or not corpora.translating:
        return False
    named = (*config.language_pairs, *(row[:2] for row in config.source_prefixes))
    known = set(config.language_token_ids).union(*named)
    known |= {code for code in (config.source_language, config.target_language) if code}
    bad = [code for code in badly_spelt(tokenizer, corpora) if not find_language(code, known)]
    replaceable = tokenizer.bos_token == tokens.SOS and bool(known)
    if bad and not replaceable:
        message = "The model's tokenizer cuts %s into small pieces; `new_vocabulary` may do better."
        logger.warning(message, " and ".join(bad))
    return bool(bad) and replaceable


def badly_spelt(tokenizer: PreTrainedTokenizerBase, corpora: Corpora) -> Iterator[str]:
    """Yields the languages whose text the tokenizer cuts into small pieces."""
    samples: dict[str, list[str]] = defaultdict(list)
    for pairs in corpora.train:
        for code, texts in zip(pairs.languages, next(thinned(pairs, SAMPLE).texts(SAMPLE)), strict=True):
            samples[code] += texts
    for code, texts in samples.items():
        encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        if len(" ".join(texts).encode()) < FEWEST_BYTES_PER_TOKEN * max(sum(map(len, encoded)), 1):
            yield code


def translates(config: CrossDecConfig, corpora: Corpora) -> bool:
    """Whether a model takes all of the corpora's directions already."""
    try:
        directions = (choose_direction(config, *languages) for languages in corpora.directions)
        return corpora.translating and all(direction.translates for direction in directions)
    except InputError:
        return False


def change_task(model: Model, task: str) -> None:
    """Forgets the old task's languages, and the search settings that were chosen for it."""
    config, generation = model.config, model.generation_config
    if task == "text2text":
        if generation.forced_bos_token_id in config.language_token_ids.values():
            generation.forced_bos_token_id = None
        config.language_token_ids = {}
    config.task, config.language_pairs, config.placeholder_token_ids = task, [], []
    generation.no_repeat_ngram_size = generation.length_penalty = None
    generation.max_length = config.max_position_embeddings


def commonest(characters: Counter[str], most: int = 20) -> str:
    shown = ", ".join(f"{character!r} ({count:,})" for character, count in characters.most_common(most))
    return f"{shown} and {len(characters) - most:,} more" if len(characters) > most else shown


def length_limit(options: Options, config: CrossDecConfig) -> int:
    """Returns the most tokens on a side of a training pair."""
    most = config.max_position_embeddings - (SPARE_POSITIONS if config.placeholder_token_ids else 0)
    if options.max_length and options.max_length > most:
        raise InputError(
            f"`max_length` {options.max_length} is more than the {most} tokens that the model takes."
        )
    return options.max_length or (most if config.task == "text2text" else min(most, MAX_LENGTH))


def with_lora(model: Model) -> nn.Module:
    from peft import LoraConfig, get_peft_model  # takes a second to import

    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM", r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=LORA_LAYERS
    )
    return get_peft_model(model, config)


def teach_languages(
    model: Model, tokenizer: PreTrainedTokenizerBase, wanted: list[Languages], options: Options
) -> tuple[PreTrainedTokenizerBase, dict[Languages, Direction]]:
    """Records the directions in the model, with a tag for each target language if there are several."""
    config = model.config
    if wanted == [NO_LANGUAGES]:
        return tokenizer, {NO_LANGUAGES: Direction(config, None, None)}
    prefixed = [] if config.language_token_ids else [row[:2] for row in config.source_prefixes]
    known = set(config.language_token_ids).union(*config.language_pairs, *prefixed)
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
    """Gives a language one of the tokenizer's spare tags, or with `extend` a new token."""
    tags = model.config.language_token_ids
    if free := [tag for tag in tokens.spare_ids(tokenizer, tokens.LANGUAGE_TAGS) if tag not in tags.values()]:
        tags[code] = free[0]
        return tokenizer
    if not tags:
        raise InputError("This tokenizer has no language tags; train one target language at a time.")
    if not extend:
        raise InputError(f"The tokenizer has no tag for {code}; with `base`, `extend_vocabulary` adds one.")
    return vocabulary.add_language(model, tokenizer, code)

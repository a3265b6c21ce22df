"""The model that a run starts from: a new one, or a trained one made ready for the run's task."""

import json
import logging
from collections import Counter
from pathlib import Path

from tokenizers import Tokenizer
from torch import nn
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.characters import unknown_characters
from crossdec.data.tokenizer import (
    EOS,
    PAD,
    PLACEHOLDERS,
    SOS,
    adopt_tokenizer,
    spare_ids,
    train_tokenizer,
    wrap,
)
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage import vocabulary
from crossdec.storage.reading import read_tokenizer
from crossdec.training.recipe.cache import Cache
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import Plan

logger = logging.getLogger(__name__)

Model = CrossDecForConditionalGeneration
MAX_LENGTH = 512  # tokens on a side of a training pair, unless the user says otherwise
POSITIONS = 1024
SPARE_POSITIONS = 16  # teaching placeholders makes a pair a little longer
INITIAL_SCALE = 0.5  # of the usual random weights, which a short run must first outgrow
LORA_RANK = 16
LORA_LAYERS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
TOKENIZER, CHARACTERS = "tokenizer.json", "characters.json"  # in the cache


def new_model(
    options: Options, plan: Plan, corpora: Corpora, cache: Cache
) -> tuple[Model, PreTrainedTokenizerBase]:
    if options.tokenizer:
        tokenizer = adopt_tokenizer(read_tokenizer(options.tokenizer))
        if unknown := lost_characters(tokenizer, corpora, cache):
            logger.warning(
                "The tokenizer turns these into <unk>: %s. Leave out `tokenizer` to keep them.",
                listed(unknown),
            )
    else:
        tokenizer = learn_tokenizer(corpora, plan, cache)
        if options.vocab_size and len(tokenizer) < options.vocab_size:
            logger.warning(
                "The corpus is too small for that `vocab_size`: it gives %s tokens.", f"{len(tokenizer):,}"
            )
    shape = plan.shape
    taught = options.max_steps != 0 and (
        corpora.translating if plan.augment is None else plan.augment["placeholders"]
    )
    start = tokenizer.pad_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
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
        decoder_start_token_id=start,
        task=corpora.task,
        placeholder_token_ids=spare_ids(tokenizer, PLACEHOLDERS) if taught else [],
    )
    model = Model(config)
    for parameter in model.parameters():
        if parameter.ndim == 2:
            parameter.data *= INITIAL_SCALE
    return model, tokenizer


def adapt_model(
    model: Model,
    tokenizer: PreTrainedTokenizerBase,
    options: Options,
    plan: Plan,
    corpora: Corpora,
    cache: Cache,
) -> PreTrainedTokenizerBase:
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

    if unknown := lost_characters(tokenizer, corpora, cache):
        if options.extend_vocabulary or (plan.add_characters and vocabulary.can_add_characters(tokenizer)):
            logger.info("Adding to the vocabulary: %s.", listed(unknown))
            return vocabulary.add_characters(model, tokenizer, list(unknown))
        advice = " Without `lora` they are added." if options.lora else ""
        advice += " `extend_vocabulary` adds them." * plan.only_decoder
        logger.warning(f"The tokenizer turns these into <unk>: %s.{advice}", listed(unknown))
    return tokenizer


def learn_tokenizer(corpora: Corpora, plan: Plan, cache: Cache) -> PreTrainedTokenizerBase:
    def build(folder: Path) -> None:
        tokenizer = train_tokenizer(corpora.sample(plan.tokenizer_sample), plan.vocab_size)
        tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))

    folder = cache.entry(
        "tokenizer", [corpora.key, plan.vocab_size, plan.tokenizer_sample], corpora.size, build
    )
    return wrap(Tokenizer.from_file(str(folder / TOKENIZER)), bos=SOS, pad=PAD, eos=EOS)


def lost_characters(tokenizer: PreTrainedTokenizerBase, corpora: Corpora, cache: Cache) -> Counter[str]:
    if tokenizer.unk_token_id is None:
        return Counter()

    def build(folder: Path) -> None:
        (folder / CHARACTERS).write_text(json.dumps(corpora.characters()), encoding="ascii")

    counts = json.loads(
        (cache.entry("characters", corpora.key, corpora.size, build) / CHARACTERS).read_bytes()
    )
    return Counter({character: counts[character] for character in unknown_characters(tokenizer, counts)})


def change_task(model: Model, task: str) -> None:
    """Forget the old task's languages, and the search settings that were chosen for it."""
    config, generation = model.config, model.generation_config
    if task == "text2text":
        if generation.forced_bos_token_id in config.language_token_ids.values():
            generation.forced_bos_token_id = None
        config.language_token_ids = {}
    config.task, config.language_pairs, config.placeholder_token_ids = task, [], []
    generation.no_repeat_ngram_size = generation.length_penalty = None
    generation.max_length = config.max_position_embeddings


def listed(characters: Counter[str], most: int = 20) -> str:
    shown = ", ".join(f"{character!r} ({count:,})" for character, count in characters.most_common(most))
    return shown + f" and {len(characters) - most:,} more" * (len(characters) > most)


def length_limit(options: Options, config: CrossDecConfig) -> int:
    most = config.max_position_embeddings - SPARE_POSITIONS * bool(config.placeholder_token_ids)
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

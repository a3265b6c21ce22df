"""A new vocabulary for a trained model whose tokenizer spells a language badly, under the old layers."""

import logging
import math

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data import tokenizer as tokens
from crossdec.modeling import CrossDecForConditionalGeneration as Model
from crossdec.text.languages import find_language
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.options import Options

logger = logging.getLogger(__name__)

# The starter's tokens hold 3.0 to 3.6 bytes of English or French, 2.4 of Spanish and 2.1 of German.
FEWEST_BYTES_PER_TOKEN = 2.75
SAMPLE = 500  # pairs of each corpus
TABLES = ("embed_tokens.weight", "lm_head.weight", "lm_head.bias")  # the weights with a row for each token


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
    known = set(config.language_token_ids).union(
        *config.language_pairs, *(p[:2] for p in config.source_prefixes)
    )
    known |= {code for code in (config.source_language, config.target_language) if code}
    spelling = bytes_per_token(tokenizer, corpora)
    bad = [
        code
        for code in spelling
        if spelling[code] < FEWEST_BYTES_PER_TOKEN and not find_language(code, known)
    ]
    replaceable = tokenizer.bos_token == tokens.SOS and bool(known)
    if bad and not replaceable:
        logger.warning(
            "The model's tokenizer cuts %s into small pieces; `new_vocabulary` may do better.",
            " and ".join(bad),
        )
    return bool(bad) and replaceable


def bytes_per_token(tokenizer: PreTrainedTokenizerBase, corpora: Corpora) -> dict[str, float]:
    """Returns how much of each language's text a token holds, on a sample of the training pairs."""
    samples: dict[str, list[str]] = {}
    for pairs in corpora.train:
        sides = next(pairs[:: math.ceil(len(pairs) / SAMPLE)].texts(SAMPLE))
        for code, texts in zip(pairs.languages, sides, strict=True):
            samples.setdefault(code, []).extend(texts)
    spelling = {}
    for code, texts in samples.items():
        encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        spelling[code] = len(" ".join(texts).encode()) / max(sum(map(len, encoded)), 1)
    return spelling


def with_vocabulary(model: Model, old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase) -> Model:
    """Returns a model with the same layers, for the tokenizer `new`. It has no languages yet.

    Each token starts as the mean of the pieces that `old` cuts it into.
    """
    pieces = old_pieces(model.config, old, new)
    blank = CrossDecConfig(vocab_size=len(new))
    taught = ("language_pairs", "language_token_ids", "language_tag_position", "source_prefixes")
    origin = ("source_language", "target_language", "original_model_type", "alignment_heads")
    ids = ("vocab_size", "bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id")
    fields = {name: getattr(blank, name) for name in (*taught, *origin, *ids)}
    fields |= {"decoder_vocab_size": None, "share_encoder_decoder_embeddings": None}
    if model.config.shares_embeddings != model.config.tie_word_embeddings:
        fields["share_encoder_decoder_embeddings"] = model.config.shares_embeddings
    fields["placeholder_token_ids"] = tokens.spare_ids(new, tokens.PLACEHOLDERS)
    renewed = Model(CrossDecConfig.from_dict(model.config.to_dict() | fields))
    weights = model.state_dict()
    for name in weights:
        if name.endswith(TABLES):
            weights[name] = mean_rows(weights[name], pieces[not name.startswith("model.encoder")])
    renewed.load_state_dict(weights)
    return renewed


def old_pieces(
    config: CrossDecConfig, old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase
) -> list[list[list[int]]]:
    """Returns the old ids that spell each new token, in a source and in a target."""
    names = new.convert_ids_to_tokens(list(range(len(new))))
    special = len(tokens.SPECIAL_TOKENS)
    if old.bos_token == tokens.SOS:  # both spell in bytes, so even a part of a word or a character is exact
        split = old.backend_tokenizer.model.tokenize
        ids = [[index] for index in range(special)] + [
            [each.id for each in split(n)] for n in names[special:]
        ]
        return [ids, ids]
    frame = [[config.decoder_start_token_id], [config.pad_token_id], [config.eos_token_id]]
    texts = [new.convert_tokens_to_string([name]) for name in names[len(frame) :]]
    sides = ("text", "text_target" if config.decoder_vocab_size else "text")
    spelt = (old(**{side: texts}, add_special_tokens=False)["input_ids"] for side in sides)
    return [frame + [ids or [config.pad_token_id] for ids in side] for side in spelt]


def mean_rows(table: Tensor, pieces: list[list[int]]) -> Tensor:
    """Returns the mean of each list of rows. A vector is scaled to their mean length, which a mean lacks."""
    means = torch.stack([table[ids].mean(dim=0) for ids in pieces])
    if table.ndim == 1:
        return means
    lengths = mean_rows(table.norm(dim=1), pieces)
    return means * (lengths / means.norm(dim=1).clamp(min=1e-12))[:, None]

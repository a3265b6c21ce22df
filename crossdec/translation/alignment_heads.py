"""Choosing the cross-attention heads that align words, for any model and without a corpus.

The model translates random strings of its own common words. Each word occurs in several of them, so a target
token that turns up wherever one source word does is that word's translation. The heads that attend from such
tokens to their words are the ones that align. Others attend to <eos>, or to the word before or after.
"""

import random
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from crossdec.direction import Direction, taught_pairs
from crossdec.engines.interface import Heads
from crossdec.text.languages import base_language
from crossdec.translation.codec import Codec
from crossdec.translation.vocabulary import Vocabulary

if TYPE_CHECKING:
    from crossdec.engines.loaded_model import LoadedModel

WORDS, LENGTH, ROUNDS = 36, 6, 4  # each round deals all the words into strings of this length
MIN_DICE = 0.65  # between a target token and a source word, for one to count as the other's translation
MIN_LINKS = 10  # fewer say nothing, as with a model that does not translate


def choose_heads(model: "LoadedModel") -> Heads:
    """The better half of one layer's heads, since CTranslate2 shows only one layer. Empty if in doubt."""
    direction = _some_direction(model)
    if not direction.translates:
        return []
    codec = Codec(model.tokenizer, direction)
    words = Vocabulary(codec, direction.source_lang).common_words(WORDS)
    if len(words) < WORDS or model.config.max_position_embeddings < len(codec.prefix) + 4 * LENGTH:
        return []
    rng = random.Random(0)
    dealt = list(chain.from_iterable(rng.sample(words, WORDS) for _ in range(ROUNDS)))
    strings = [dealt[at : at + LENGTH] for at in range(0, len(dealt), LENGTH)]
    sources = [codec.prefix + string + codec.inner_ids(".") + codec.suffix for string in strings]
    targets = [own[0].ids for own in model.search(sources, [3 * LENGTH] * len(sources), direction, beams=1)]
    links = links_by_cooccurrence(strings, targets)
    if len(links) < MIN_LINKS:
        return []

    weights = model.attention_of_all_heads(sources, targets, direction)
    first = len(codec.prefix)
    agreement = np.mean([weights[row][:, :, j, first + i] for row, i, j in links], axis=0)  # (layers, heads)
    # The mean of several heads is steadier on real sentences than the one that does best here.
    best = np.argsort(-agreement, axis=1)[:, : (agreement.shape[1] + 1) // 2]
    layer = int(np.take_along_axis(agreement, best, axis=1).sum(axis=1).argmax())
    return [[layer, int(head)] for head in sorted(best[layer])]


def links_by_cooccurrence(sources: list[list[int]], targets: list[list[int]]) -> list[tuple[int, int, int]]:
    """(row, source position, target position), for each target token that goes with one source token."""
    reads, writes = _rows_by_token(sources), _rows_by_token(targets)
    links = []
    for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
        for j, token in enumerate(target):
            rows = writes[token]
            dice = [2 * len(rows & reads[word]) / (len(rows) + len(reads[word])) for word in source]
            if max(dice) >= MIN_DICE and dice.count(max(dice)) == target.count(token) == 1:
                links.append((row, dice.index(max(dice)), j))
    return links


def _rows_by_token(rows: list[list[int]]) -> dict[int, set[int]]:
    found: dict[int, set[int]] = {}
    for row, ids in enumerate(rows):
        for token in ids:
            found.setdefault(token, set()).add(row)
    return found


def _some_direction(model: "LoadedModel") -> Direction:
    """The model's first. One that takes any language goes from English to French if it can."""
    config = model.config
    tags = {base_language(tag): tag for tag in config.language_token_ids}
    usual = [tags.get("en"), tags.get("fr") or next(iter(tags.values()), None)]
    source, target = next(iter(taught_pairs(config, named=True)), usual)
    return Direction(config, source, target or usual[1])

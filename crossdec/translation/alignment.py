"""Word alignment, from the decoder's cross-attention.

A target token is aligned by the step that reads it (Chen et al. 2020). The step before, which writes "petit",
is still choosing, and looks at "fish" as much as at "small".
"""

import random
from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import accumulate, chain

import numpy as np

from crossdec.direction import Direction, taught_pairs
from crossdec.engines import Heads
from crossdec.engines.loaded_model import LoadedModel
from crossdec.text.form import ATOM, WORD_CHARACTER, fold
from crossdec.text.languages import base_language
from crossdec.text.segment import Piece, Segment, Span
from crossdec.translation.results import Link
from crossdec.translation.vocabulary import Codec, Vocabulary

SAME_SPELLING = 0.5  # added for a word that each side has once, such as a name or a comma
MIN_WEIGHT = 0.1  # of a link

WORDS, LENGTH, ROUNDS = 36, 6, 4  # to choose heads, each round deals the words into strings of this length
MIN_DICE = 0.65  # between a target token and a source word, for one to count as the other's translation
MIN_LINKS = 10  # fewer say nothing, as with a model that does not translate


def items_of(segment: Segment) -> list[Piece]:
    """Return the segment's words, spaces, punctuation marks and spans, which are what is aligned."""
    groups = (ATOM.findall(piece) if isinstance(piece, str) else [piece] for piece in segment)
    return list(chain.from_iterable(groups))


class Attention:
    """The alignment heads' cross-attention for one source and its translation."""

    def __init__(self, codec: Codec, source: list[int], target: list[int], weights: np.ndarray) -> None:
        """`weights` has a row for each token of the target, and a column for each of the source."""
        own = codec.own(source)
        self._source, self._target = _token_words(codec, source[own]), _token_words(codec, target)
        self._weights = weights[: len(target), own]  # (tgt_len, src_len)

    def between(self, source: list[str], target: list[str]) -> np.ndarray:
        """Return weights (target words, source words). The words need only resemble the model's own."""
        reads, writes = _membership(*self._source, source), _membership(*self._target, target)
        weights = writes.T @ self._weights @ reads / np.maximum(writes.sum(axis=0), 1)[:, None]
        # Heads rest on a few source words when they have nothing to look for, which says little.
        weights /= np.sqrt(np.maximum(weights.sum(axis=0), 1))
        left, right = _unique_words(source), _unique_words(target)
        for word in left.keys() & right.keys():
            weights[right[word], left[word]] += SAME_SPELLING
        return weights


def character_links(
    source: list[Piece], target: list[Piece], pairs: list[tuple[int, int]], written: Callable[[Span], str]
) -> list[Link]:
    """Return the offsets of these pairs of items, and of each span in the source and in the target."""
    spans = {item: i for i, item in enumerate(source) if isinstance(item, Span)}
    pairs = pairs + [(spans[item], j) for j, item in enumerate(target) if isinstance(item, Span)]
    reads = [0, *accumulate(len(item if isinstance(item, str) else item.text) for item in source)]
    writes = [0, *accumulate(len(item if isinstance(item, str) else written(item)) for item in target)]
    return sorted([reads[i], reads[i + 1], writes[j], writes[j + 1]] for i, j in pairs)


def word_pairs(weights: np.ndarray, source: list[Piece], target: list[Piece]) -> list[tuple[int, int]]:
    """Return each target word with its likeliest source word, and each source word left over with its own."""

    def classes(items: list[Piece], span: int) -> np.ndarray:
        return np.array([bool(WORD_CHARACTER.search(i)) if isinstance(i, str) else span for i in items], int)

    # Words go with words and punctuation with punctuation. A span goes with neither.
    weights = weights * (classes(target, 2)[:, None] == classes(source, 3)[None, :])
    if not weights.size:
        return []
    pairs = [(int(row.argmax()), j) for j, row in enumerate(weights) if row.max() >= MIN_WEIGHT]
    linked = {i for i, _ in pairs}
    left_over = ((i, column) for i, column in enumerate(weights.T) if i not in linked)
    return pairs + [(i, int(column.argmax())) for i, column in left_over if column.max() >= 2 * MIN_WEIGHT]


def _token_words(codec: Codec, ids: list[int]) -> tuple[list[str], np.ndarray]:
    """Return the words that the tokens spell, and which token is part of which, (tokens, words)."""
    pieces = codec.pieces(ids)
    ends = list(accumulate(len(text) for text, _ in pieces))
    words = [match for match in ATOM.finditer("".join(text for text, _ in pieces)) if not match[0].isspace()]
    belongs = np.zeros((len(ids), len(words)), np.float32)
    firsts = np.searchsorted(ends, [word.start() for word in words], side="right")
    lasts = np.searchsorted(ends, [word.end() for word in words], side="left")
    for column, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        belongs[pieces[first][1].start : pieces[last][1].stop, column] = 1
    return [fold(word[0]) for word in words], belongs


def _membership(spelled: list[str], belongs: np.ndarray, words: list[str]) -> np.ndarray:
    """Return which token is part of which of `words`, (tokens, words), given that for `spelled`."""
    parts = [(fold(atom), at) for at, word in enumerate(words) for atom in ATOM.findall(word) if atom.strip()]
    same = np.zeros((len(spelled), len(words)), np.float32)
    matcher = SequenceMatcher(None, spelled, [atom for atom, _ in parts], autojunk=False)
    for _, first, stop, other_first, other_stop in matcher.get_opcodes():
        # Stretches that differ, as where a number was mended, are matched in proportion.
        size, other_size = stop - first, other_stop - other_first
        steps = max(size, other_size) if size and other_size else 0
        for step in range(steps):
            same[first + step * size // steps, parts[other_first + step * other_size // steps][1]] = 1
    return np.minimum(belongs @ same, 1)


def _unique_words(words: list[str]) -> dict[str, int]:
    """Map each word that occurs once to its place. Short ones are left out, as they match by chance."""
    folded = [fold(word) for word in words]
    counts = Counter(folded)
    once = {word: at for at, word in enumerate(folded) if counts[word] == 1 and word.strip("'- ")}
    return {word: at for word, at in once.items() if len(word) > 3 or not word.isalpha()}


def choose_heads(model: LoadedModel) -> Heads:
    """Choose the heads that align words, without a corpus. They are of one layer, as CTranslate2 needs.

    The model translates random strings of its own common words. Each word occurs in several of them, so a
    target token that turns up wherever one source word does is that word's translation. The heads that
    attend from such tokens to their words are the ones that align. In doubt, the first layer's are taken.
    """
    first_layer = [[0, head] for head in range(model.config.decoder_attention_heads)]
    direction = _some_direction(model)
    if not direction.translates:
        return first_layer
    codec = Codec(model.tokenizer, direction)
    words = Vocabulary(codec, direction.source_lang).common_words(WORDS)
    if len(words) < WORDS or model.config.max_position_embeddings < len(codec.prefix) + 4 * LENGTH:
        return first_layer
    rng = random.Random(0)
    dealt = list(chain.from_iterable(rng.sample(words, WORDS) for _ in range(ROUNDS)))
    strings = [dealt[at : at + LENGTH] for at in range(0, len(dealt), LENGTH)]
    sources = [codec.prefix + string + codec.inner_ids(".") + codec.suffix for string in strings]
    targets = [own[0].ids for own in model.search(sources, [3 * LENGTH] * len(sources), direction, beams=1)]
    links = links_by_cooccurrence(strings, targets)
    if len(links) < MIN_LINKS:
        return first_layer

    weights = model.attention_of_all_heads(sources, targets, direction)
    first = len(codec.prefix)
    # (layers, heads); step j + 1 reads target token j
    agreement = np.mean([weights[row][:, :, j + 1, first + i] for row, i, j in links], axis=0)
    # The mean of several heads is steadier on real sentences than the one that does best here.
    best = np.argsort(-agreement, axis=1)[:, : (agreement.shape[1] + 1) // 2]
    layer = int(np.take_along_axis(agreement, best, axis=1).sum(axis=1).argmax())
    return [[layer, int(head)] for head in sorted(best[layer])]


def links_by_cooccurrence(sources: list[list[int]], targets: list[list[int]]) -> list[tuple[int, int, int]]:
    """Return (row, source position, target position) for tokens that mostly occur in the same rows."""
    reads, writes = (
        {token: {row for row, ids in enumerate(side) if token in ids} for token in chain(*side)}
        for side in (sources, targets)
    )
    links = []
    for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
        for j, token in enumerate(target):
            rows = writes[token]
            dice = [2 * len(rows & reads[word]) / (len(rows) + len(reads[word])) for word in source]
            if max(dice) >= MIN_DICE and dice.count(max(dice)) == target.count(token) == 1:
                links.append((row, dice.index(max(dice)), j))
    return links


def _some_direction(model: LoadedModel) -> Direction:
    """Return the model's first direction, or English to French if it takes any language."""
    config = model.config
    tags = {base_language(tag): tag for tag in config.language_token_ids}
    usual = [tags.get("en"), tags.get("fr") or next(iter(tags.values()), None)]
    source, target = next(iter(taught_pairs(config, named=True)), usual)
    return Direction(config, source, target or usual[1])

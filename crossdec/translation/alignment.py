"""Word alignment: from the cross-attention between tokens to weights between words."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import accumulate

import numpy as np

from crossdec.text.words import ATOM, WORD, fold
from crossdec.translation.codec import Codec

SAME_SPELLING = 0.5  # added for a word that each side has once, such as a name or a comma
MIN_WEIGHT = 0.1  # of a link


class Attention:
    """The alignment heads' cross-attention for one source and its translation."""

    def __init__(self, codec: Codec, source: list[int], target: list[int], weights: np.ndarray) -> None:
        own = codec.own(source)
        self._source, self._target = _token_words(codec, source[own]), _token_words(codec, target)
        self._weights = weights[: len(target), own]  # (tgt_len, src_len)

    def between(self, source: list[str], target: list[str]) -> np.ndarray:
        """Weights (target words, source words). The words need only resemble those that the model saw."""
        reads, writes = _membership(*self._source, source), _membership(*self._target, target)
        weights = writes.T @ self._weights @ reads / np.maximum(writes.sum(axis=0), 1)[:, None]
        # Heads rest on a few source words when they have nothing to look for, which says little.
        weights /= np.sqrt(np.maximum(weights.sum(axis=0), 1))
        left, right = _unrepeated(source), _unrepeated(target)
        for word in left.keys() & right.keys():
            weights[right[word], left[word]] += SAME_SPELLING
        return weights


def word_links(weights: np.ndarray, source: list[str], target: list[str]) -> list[tuple[int, int]]:
    """Each target word with its likeliest source word, and each source word left over with its own."""
    is_word = [np.array([bool(WORD.search(word)) for word in side], bool) for side in (target, source)]
    weights = weights * (is_word[0][:, None] == is_word[1][None, :])  # punctuation goes with punctuation
    if not weights.size:
        return []
    links = [(int(row.argmax()), j) for j, row in enumerate(weights) if row.max() >= MIN_WEIGHT]
    linked = {i for i, _ in links}
    return links + [
        (i, int(column.argmax()))
        for i, column in enumerate(weights.T)
        if i not in linked and column.max() >= 2 * MIN_WEIGHT
    ]


def _token_words(codec: Codec, ids: list[int]) -> tuple[list[str], np.ndarray]:
    """The words that the tokens spell, and which token is part of which, (tokens, words)."""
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
    """Which token is part of which of `words`, (tokens, words). One of them may be several of `spelled`."""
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


def _unrepeated(words: list[str]) -> dict[str, int]:
    """Without short words, since the "a" or "on" of two languages is seldom the same word."""
    folded = [fold(word) for word in words]
    counts = Counter(folded)
    return {
        word: at
        for at, word in enumerate(folded)
        if counts[word] == 1 and word.strip("'-") and (len(word) > 3 or not word.isalpha())
    }

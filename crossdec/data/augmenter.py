"""Applying augmentation to micro-batches of token ids: decode, rewrite the text, and encode it again."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random

import numpy as np
from transformers import PreTrainedTokenizerBase

from crossdec.data.augmentation import REWRITES, Context

Ids = list[int]
SPLIT_SHARE = 0.1  # of the tokens, in a micro-batch that gets subword dropout


class Augmenter:
    """Draws each kind for a whole micro-batch, whose pairs then grow alike and need little padding.

    `shares` is the share of the micro-batches for each kind. `empty_sources` are an empty text's ids in each
    direction: a task prefix in them stays as it is, like the special tokens at either end. No side grows past
    `max_length`.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        shares: Mapping[str, float],
        *,
        max_length: int,
        empty_sources: Sequence[Ids] = (),
    ) -> None:
        self.tokenizer, self.shares, self.max_length = tokenizer, shares, max_length
        added = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.special = frozenset({*added, *tokenizer.all_special_ids})
        self.frame = self.special - {tokenizer.unk_token_id}
        self.prefixes = [[token for token in ids if token not in self.frame] for ids in empty_sources]
        for prefix in self.prefixes:  # a space at its end becomes part of the text's first token
            if prefix and not self.decode(prefix[-1:]).strip():
                prefix.pop()

    def __call__(self, pairs: list[tuple[Ids, Ids]], rng: np.random.Generator) -> list[tuple[Ids, Ids]]:
        random = Random(int(rng.integers(2**63)))
        drawn = [kind for kind in (*REWRITES, "subwords") if random.random() < self.shares.get(kind, 0)]
        new = pairs
        if kinds := [kind for kind in drawn if kind in REWRITES]:
            new = self.rewrite(new, kinds, random)
        if "subwords" in drawn:
            new = [(self.split(source, random), self.split(target, random)) for source, target in new]
        return [
            pair if max(map(len, pair)) <= self.max_length else old
            for pair, old in zip(new, pairs, strict=True)
        ]

    def rewrite(
        self, pairs: list[tuple[Ids, Ids]], kinds: list[str], random: Random
    ) -> list[tuple[Ids, Ids]]:
        framed = {
            row: (self.unframe(source), self.unframe(target)) for row, (source, target) in enumerate(pairs)
        }
        # Text would not bring back an <unk> or a placeholder.
        framed = {
            row: sides
            for row, sides in framed.items()
            if all(text and self.special.isdisjoint(text) for _, text, _ in sides)
        }
        old = {
            row: (self.decode(source[1]), self.decode(target[1])) for row, (source, target) in framed.items()
        }
        context, new = Context(list(old.values()), random), old
        for kind in kinds:
            new = {row: REWRITES[kind](source, target, context) for row, (source, target) in new.items()}

        result = [list(pair) for pair in pairs]
        spoilt = set()
        for side, argument in enumerate(("text", "text_target")):
            if rows := [row for row in new if new[row][side] != old[row][side]]:
                texts = {argument: [new[row][side] for row in rows]}
                encoded = self.tokenizer(**texts, add_special_tokens=False, verbose=False)["input_ids"]
                for row, ids in zip(rows, encoded, strict=True):
                    before, _, after = framed[row][side]
                    result[row][side] = before + ids + after
                    if not self.special.isdisjoint(ids):  # a character that the tokenizer lacks
                        spoilt.add(row)
        return [
            pairs[row] if row in spoilt else (source, target) for row, (source, target) in enumerate(result)
        ]

    def decode(self, ids: Ids) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def unframe(self, ids: Ids) -> tuple[Ids, Ids, Ids]:
        """The tags and task prefix, the text's own tokens, and the end."""
        start, end = 0, len(ids)
        while start < end and ids[start] in self.frame:
            start += 1
        start += max(
            (len(prefix) for prefix in self.prefixes if ids[start : start + len(prefix)] == prefix), default=0
        )
        while start < end and ids[end - 1] in self.frame:
            end -= 1
        return ids[:start], ids[start:end], ids[end:]

    def split(self, ids: Ids, random: Random) -> Ids:
        """Subword dropout: some tokens give way to two that spell the same text."""
        before, text, after = self.unframe(ids)
        pieces: Ids = []
        for token in text:
            halves = self.halves.get(token) if random.random() < SPLIT_SHARE else None
            pieces += random.choice(halves) if halves else (token,)
        return before + pieces + after

    @cached_property
    def halves(self) -> dict[int, list[tuple[int, int]]]:
        ids = {
            piece: index for piece, index in self.tokenizer.get_vocab().items() if index not in self.special
        }
        return {
            index: [
                (ids[piece[:at]], ids[piece[at:]])
                for at in range(1, len(piece))
                if piece[:at] in ids and piece[at:] in ids
            ]
            for piece, index in ids.items()
        }

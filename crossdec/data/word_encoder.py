"""Encoding a large corpus with one of our own tokenizers, by tokenizing each distinct word only once.

No piece of such a tokenizer crosses a space, so a text's ids are those of its words end to end.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from crossdec.data.tokenizer import train_tokenizer

IDS = pa.list_(pa.int32())
MAX_WORDS = 500_000  # that are remembered


class WordEncoder:
    """Encodes texts as its tokenizer does, from a table of the words that it has seen. For one thread."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True
        self.known: dict[str, list[int]] = {}

    @staticmethod
    def suits(tokenizer: PreTrainedTokenizerBase) -> bool:
        """Whether `tokenizer` splits text as ours do, and has no added word that could span a space."""
        return (
            tokenizer.is_fast
            and tokenizer.split_special_tokens
            and _splitting(tokenizer.backend_tokenizer) == _splitting(train_tokenizer([]).backend_tokenizer)
            and all(token.special for token in tokenizer.added_tokens_decoder.values())
        )

    def __call__(self, texts: list[str], before: list[int], after: list[int]) -> pa.ListArray:
        """Return each text's ids, between the ids `before` and `after`."""
        # White space that runs on over a space is one piece, so such a text goes in whole, as one long word.
        whole = pa.array(texts, pa.large_string())
        split = pc.split_pattern(whole, " ")
        uneven = pc.match_substring_regex(whole, r"(^|[\s\p{Z}\x0b\x85]) | $").to_numpy(zero_copy_only=False)
        if uneven.any():
            split = pc.if_else(uneven, pa.ListArray.from_arrays(np.arange(len(texts) + 1), whole), split)
        words = split.flatten().dictionary_encode()
        table = pa.array([*self._encode(words.dictionary.to_pylist()), before, after], IDS)

        counts = split.value_lengths().to_numpy() + 2
        ends = np.cumsum(counts)
        rows = np.full(ends[-1], -1)  # of `table`, for each text: before, its words, after
        rows[ends - counts], rows[ends - 1] = len(table) - 2, len(table) - 1
        rows[rows < 0] = words.indices.to_numpy()
        pieces = table.take(rows)
        return pa.ListArray.from_arrays(pieces.offsets.take(np.concatenate([[0], ends])), pieces.flatten())

    def _encode(self, words: list[str]) -> list[list[int]]:
        if len(self.known) > MAX_WORDS:
            self.known.clear()
        new = [word for word in words if word not in self.known]
        encodings = self.backend.encode_batch_fast(new, add_special_tokens=False)
        self.known |= {word: encoding.ids for word, encoding in zip(new, encodings, strict=True)}
        return [self.known[word] for word in words]


def _splitting(backend: Tokenizer) -> list[bytes | None]:
    return [
        None if step is None else step.__getstate__() for step in (backend.normalizer, backend.pre_tokenizer)
    ]

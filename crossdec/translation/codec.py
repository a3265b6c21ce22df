"""Between text and ids, with placeholders put in and read out by id. Safe to share among threads."""

import threading
import unicodedata
from itertools import groupby

from transformers import PreTrainedTokenizerBase

from crossdec.direction import Direction

Pieces = list[str | int]  # text, and placeholders' ids

# A tokenizer treats a text's start apart from the rest, so text after a placeholder is put after this.
LEAD = "0"


class Codec:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, direction: Direction) -> None:
        self._tokenizer, self._direction = tokenizer, direction
        self._placeholders = frozenset(direction.config.placeholder_token_ids)
        self._lock = threading.RLock()  # a call changes some tokenizers' settings
        self._lead = self._bare(LEAD)
        whole = self.sources([LEAD])[0]
        at = next(at for at in range(len(whole)) if whole[at : at + len(self._lead)] == self._lead)
        self._prefix, self._suffix = whole[:at], whole[at + len(self._lead) :]

    def sources(self, texts: list[str]) -> list[list[int]]:
        with self._lock:
            return self._direction.encode_sources(self._tokenizer, _composed(texts)) if texts else []

    def targets(self, texts: list[str]) -> list[list[int]]:
        with self._lock:
            return self._direction.encode_targets(self._tokenizer, _composed(texts)) if texts else []

    def encode(self, sentences: list[Pieces]) -> list[list[int]]:
        """Among placeholders, a piece of text that starts a word starts with a space, even the first."""
        texts = [pieces[0] if len(pieces) == 1 else None for pieces in sentences]
        plain = iter(self.sources([text for text in texts if isinstance(text, str)]))
        return [
            next(plain) if isinstance(text, str) else self._encode_pieces(pieces)
            for text, pieces in zip(texts, sentences, strict=True)
        ]

    def decode(self, ids: list[int]) -> Pieces:
        pieces: Pieces = []
        for are_placeholders, run in groupby(ids, self._placeholders.__contains__):
            if are_placeholders:
                pieces += run
            elif pieces:
                pieces.append(self.text([*self._lead, *run]).removeprefix(LEAD))
            else:
                pieces.append(self.text(list(run)))
        return pieces

    def text(self, ids: list[int]) -> str:
        with self._lock:
            return self._tokenizer.decode(ids, skip_special_tokens=True)

    def _encode_pieces(self, pieces: Pieces) -> list[int]:
        ids, size = list(self._prefix), len(self._lead)
        for piece in pieces:
            if isinstance(piece, int):
                ids.append(piece)
            elif (continued := self._bare(LEAD + piece))[:size] == self._lead:
                ids += continued[size:]
            else:
                ids += self._bare(piece.lstrip())
        return ids + self._suffix

    def _bare(self, text: str) -> list[int]:
        with self._lock:
            return self._tokenizer(_composed([text])[0], add_special_tokens=False, verbose=False)["input_ids"]


def _composed(texts: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts]

"""Between text and ids, with placeholders put in and read out by id. Safe to share among threads."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from crossdec.engines.workers import ProcessLock
from crossdec.text.spans import HOLE

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from crossdec.direction import Direction

# A tokenizer treats a text's start apart from the rest, so text after a placeholder is put after this.
LEAD = "0"
BROKEN = "\ufffd"  # how a token that holds part of a character decodes

_TOKENIZING = ProcessLock()  # a call changes some tokenizers' settings


class Codec:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", direction: "Direction") -> None:
        self.tokenizer, self._direction = tokenizer, direction
        self._placeholders = frozenset(direction.config.placeholder_token_ids)
        self._signs = {tokenizer.unk_token_id: BROKEN} | dict.fromkeys(self._placeholders, HOLE)
        self._pieces: dict[int, str] = {}
        self._lead = self._bare(LEAD)
        whole = self.sources([LEAD])[0]
        at = max(at for at in range(len(whole)) if whole[at : at + len(self._lead)] == self._lead)
        # What every source starts and ends with: language tags, a task's prefix, <eos>.
        self.prefix, self.suffix = whole[:at], whole[at + len(self._lead) :]

    def sources(self, texts: list[str]) -> list[list[int]]:
        with _TOKENIZING:
            return self._direction.encode_sources(self.tokenizer, _composed(texts)) if texts else []

    def targets(self, texts: list[str]) -> list[list[int]]:
        with _TOKENIZING:
            return self._direction.encode_targets(self.tokenizer, _composed(texts)) if texts else []

    def encode(self, prompts: Sequence[tuple[str, Sequence[int]]]) -> list[list[int]]:
        """Sources from texts that have a HOLE for each of their placeholders' ids."""
        plain = iter(self.sources([text for text, placeholders in prompts if not placeholders]))
        return [self._around(text, ids) if ids else next(plain) for text, ids in prompts]

    def decode(self, ids: list[int]) -> tuple[str, list[int]]:
        """The text with a HOLE for each placeholder and BROKEN for <unk>, and those placeholders' ids."""
        text, placeholders = "", []
        for sign, group in groupby(ids, self._signs.get):
            run = list(group)
            if sign:
                text += sign * len(run)
                placeholders += run if sign == HOLE else []
            else:
                text += (self.inner_text(run) if text else self.text(run)).replace(HOLE, " ")
        return text, placeholders

    def text(self, ids: list[int]) -> str:
        with _TOKENIZING:
            return str(self.tokenizer.decode(ids, skip_special_tokens=True))

    def inner_text(self, ids: list[int]) -> str:
        """As `text`, for ids from the middle of a sentence: a space at their start is kept."""
        return self.text([*self._lead, *ids]).removeprefix(LEAD)

    def inner_ids(self, text: str) -> list[int]:
        continued = self._bare(LEAD + text)
        size = len(self._lead)
        return continued[size:] if continued[:size] == self._lead else self._bare(text.lstrip())

    def own(self, source: list[int]) -> slice:
        """The part of a source that its text gave."""
        return slice(len(self.prefix), len(source) - len(self.suffix))

    def piece(self, token: int) -> str:
        if token not in self._pieces:
            self._pieces[token] = f" {HOLE}" if token in self._placeholders else self.inner_text([token])
        return self._pieces[token]

    def pieces(self, ids: list[int]) -> list[tuple[str, range]]:
        """The text piece by piece, each with its tokens: one, or the several that make up a character."""
        found, start = [], 0
        for end in range(1, len(ids) + 1):
            text = self.piece(ids[start]) if end - start == 1 else self.inner_text(ids[start:end])
            if not text.endswith(BROKEN) or end - start == 8 or end == len(ids):
                found.append((text, range(start, end)))
                start = end
        return found

    def _around(self, text: str, placeholders: Sequence[int]) -> list[int]:
        """The form of data/placeholders.py: a placeholder takes the space before it."""
        ids = list(self.prefix)
        for piece, placeholder in zip(f" {text}".split(HOLE), [*placeholders, None], strict=True):
            ids += self.inner_ids(piece.rstrip()) if piece.strip() else []
            ids += [] if placeholder is None else [placeholder]
        return ids + self.suffix

    def _bare(self, text: str) -> list[int]:
        with _TOKENIZING:
            return self.tokenizer(_composed([text])[0], add_special_tokens=False, verbose=False)["input_ids"]


def _composed(texts: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts]

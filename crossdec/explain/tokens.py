"""Tokens as people read them: a tokenizer's own spelling of " été" is "ĠÃ©tÃ©" or "▁été".

A token that holds only some of a character's UTF-8 bytes is spelled with that character: `東[1/3]` is the
first of its three bytes. A byte whose character is never completed is spelled `[0xE6]`.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse

import regex
from transformers import ByT5Tokenizer, PreTrainedTokenizerBase, TokenizersBackend
from transformers.convert_slow_tokenizer import bytes_to_unicode

BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}
FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's token for one byte
ENDS_INCOMPLETE = re.compile(r"\[0x[0-9A-F]{2}\]$")
IGNORABLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")  # such as a variation selector
CONTEXT = 3  # tokens on either side that can share a character with a token


class Spelling:
    """Spells the tokens of a source, or of a `target`. `tags` has the id of each language's tag."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, tags: dict[str, int], *, target: bool = False
    ) -> None:
        separate = target and getattr(tokenizer, "separate_vocabs", False)  # as some Marian models have
        vocabulary = tokenizer.get_tgt_vocab() if separate else tokenizer.get_vocab()
        self._tokens = {token_id: token for token, token_id in vocabulary.items()}
        added = tokenizer.get_added_vocab()
        self._verbatim = {token_id: token for token, token_id in vocabulary.items() if token in added}
        self._verbatim |= {token_id: f"<{code}>" for code, token_id in tags.items()}
        decoder = tokenizer.backend_tokenizer.decoder if isinstance(tokenizer, TokenizersBackend) else None
        self._byte_level = "ByteLevel" in repr(decoder)
        self._latin_1 = isinstance(tokenizer, ByT5Tokenizer)

    def __call__(self, ids: Sequence[int]) -> list[str]:
        """Spell each token. A word's first piece keeps its space, and invisible characters are escaped."""
        pieces = [self._bytes(token_id) for token_id in ids]
        owners = [index for index, piece in enumerate(pieces) for _ in piece]
        spelled, start = [""] * len(pieces), 0
        for character in b"".join(pieces).decode(errors="surrogateescape"):
            encoded = character.encode(errors="surrogateescape")
            holders = owners[start : start + len(encoded)]
            start += len(encoded)
            for index in dict.fromkeys(holders):
                spelled[index] += _visible(character) + _share(holders, index)
        return spelled

    def last(self, ids: tuple[int, ...], sequences: Iterable[tuple[int, ...]]) -> str:
        """Spell the last token. The first of `sequences` that goes on to complete its character names it."""
        window, end = ids[-1 - CONTEXT :], len(ids)
        sequels = (each[end : end + CONTEXT] for each in sequences if each[:end] == ids)
        names = (self([*window, *sequel])[len(window) - 1] for sequel in chain([()], sequels))
        return next(filterfalse(ENDS_INCOMPLETE.search, names), self(window)[-1])

    def _bytes(self, token_id: int) -> bytes:
        if token_id in self._verbatim:
            return self._verbatim[token_id].replace("▁", " ").encode()
        if token_id not in self._tokens:  # a model's vocabulary may be padded
            return f"<id {token_id}>".encode()
        token = self._tokens[token_id]
        if self._byte_level:
            return bytes(BYTE_OF[character] for character in token)
        if self._latin_1:
            return token.encode("latin-1")
        if byte := FALLBACK_BYTE.fullmatch(token):
            return bytes.fromhex(byte[1])
        return token.replace("▁", " ").encode()


def _visible(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # how `surrogateescape` returns a stray byte
        return f"[0x{ord(character) - 0xDC00:02X}]"
    return character if character.isprintable() and not IGNORABLE.match(character) else ascii(character)[1:-1]


def _share(holders: list[int], token: int) -> str:
    """Return a label like `[1/3]` for a token with part of a character. `holders` has each byte's token."""
    first, count = holders.index(token) + 1, holders.count(token)
    if count == len(holders):
        return ""
    return f"[{first}{f'-{first + count - 1}' if count > 1 else ''}/{len(holders)}]"

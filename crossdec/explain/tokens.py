"""Tokens as people read them: a tokenizer's own spelling of " été" is "ĠÃ©tÃ©" or "▁été"."""

from transformers import PreTrainedTokenizerBase, TokenizersBackend
from transformers.convert_slow_tokenizer import bytes_to_unicode

BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


class Spelling:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, tags: dict[str, int]) -> None:
        self._tokenizer = tokenizer
        self._added = tokenizer.get_added_vocab()
        self._tags = {token_id: f"<{code}>" for code, token_id in tags.items()}
        decoder = tokenizer.backend_tokenizer.decoder if isinstance(tokenizer, TokenizersBackend) else None
        self._of_bytes = "ByteLevel" in repr(decoder)

    def __call__(self, token_id: int) -> str:
        """A word's first piece keeps its space. Part of a character, or an invisible one, is escaped."""
        if token_id in self._tags:
            return self._tags[token_id]
        if token_id >= len(self._tokenizer):  # a model's vocabulary may be padded
            return f"<id {token_id}>"
        token = self._tokenizer.convert_ids_to_tokens(token_id)
        if self._of_bytes and token not in self._added:
            token = bytes(BYTE_OF[character] for character in token).decode(errors="backslashreplace")
        else:
            token = token.replace("▁", " ")
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in token)

"""The part of a transformers tokenizer that translating needs, without importing transformers."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

FILE = "tokenizer.json"
# Only the tokenizers that tag each text with a language have the last two.
ATTRIBUTES = ("eos_token_id", "unk_token_id", "pad_token_id", "all_special_ids", "src_lang", "prefix_tokens")
PROBE = " I do n't know , said Zoë .  L'été 12 東京 🙂 </s> <eos> <unk> ! "


class LightTokenizer:
    is_fast = True

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self.backend_tokenizer = Tokenizer.from_file(str(folder / FILE))
        self.backend_tokenizer.no_padding()
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.encode_special_tokens = facts["split_special_tokens"]
        vars(self).update(facts)

    def __call__(
        self,
        text: str | list[str] | None = None,
        *,
        text_target: str | list[str] | None = None,
        add_special_tokens: bool = True,
        return_offsets_mapping: bool = False,
        verbose: bool = False,
    ) -> dict[str, Any]:
        given = text_target if text is None else text
        texts = [given] if isinstance(given, str) else given
        encodings = self.backend_tokenizer.encode_batch(texts, add_special_tokens=add_special_tokens)
        found = {"input_ids": [each.ids for each in encodings]}
        if return_offsets_mapping:
            found["offset_mapping"] = [each.offsets for each in encodings]
        return {name: rows[0] for name, rows in found.items()} if isinstance(given, str) else found

    def __len__(self) -> int:
        return self.backend_tokenizer.get_vocab_size()

    def decode(self, ids: list[int], skip_special_tokens: bool = False) -> str:
        return self.backend_tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def get_vocab(self) -> dict[str, int]:
        return self.backend_tokenizer.get_vocab()

    def convert_ids_to_tokens(self, ids: int | list[int]) -> Any:
        token = self.backend_tokenizer.id_to_token
        return token(ids) if isinstance(ids, int) else [token(each) for each in ids]

    def convert_tokens_to_ids(self, tokens: str | list[str]) -> Any:
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        found = self.backend_tokenizer.token_to_id(tokens)
        return vars(self)["unk_token_id"] if found is None else found


def save_light_tokenizer(tokenizer: Any, folder: Path) -> dict[str, Any] | None:
    """Write the stand-in's file and return its facts, or None if it would differ from the real tokenizer."""
    if not tokenizer.is_fast:
        return None
    tokenizer.backend_tokenizer.save(str(folder / FILE))
    facts = {name: getattr(tokenizer, name) for name in ATTRIBUTES if hasattr(tokenizer, name)}
    facts["split_special_tokens"] = tokenizer.split_special_tokens
    return facts if _behaviour(LightTokenizer(folder, facts)) == _behaviour(tokenizer) else None


def _behaviour(tokenizer: Any) -> list[Any]:
    ids = tokenizer(PROBE, verbose=False)["input_ids"]
    # A tokenizer that adds language tags is never asked for targets.
    target = None if hasattr(tokenizer, "src_lang") else tokenizer(text_target=PROBE)["input_ids"]
    return [ids, target, *(tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True))]

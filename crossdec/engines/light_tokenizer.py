"""The part of a transformers tokenizer that translating needs, without importing transformers."""

import json
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

# Only the tokenizers that tag each text with a language have the last two.
ATTRIBUTES = ("eos_token_id", "unk_token_id", "pad_token_id", "all_special_ids", "src_lang", "prefix_tokens")
PROBE = " I do n't know , said Zoë .  L'été 12 東京 🙂 </s> <eos> <unk> ! "


class LightTokenizer(ABC):
    is_fast: bool
    unk_token_id: int | None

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
        texts = [given] if isinstance(given, str) else given or []
        found = self._encode(texts, text is None, add_special_tokens, return_offsets_mapping)
        return {name: rows[0] for name, rows in found.items()} if isinstance(given, str) else found

    def __len__(self) -> int:
        return len(self.get_vocab())

    def convert_ids_to_tokens(self, ids: int | list[int]) -> Any:
        return self._token(ids) if isinstance(ids, int) else list(map(self._token, ids))

    def convert_tokens_to_ids(self, tokens: str | list[str]) -> Any:
        if not isinstance(tokens, str):
            return list(map(self.convert_tokens_to_ids, tokens))
        return self.unk_token_id if (found := self._id(tokens)) is None else found

    @abstractmethod
    def decode(self, ids: list[int], skip_special_tokens: bool = False) -> str: ...

    @abstractmethod
    def get_vocab(self) -> dict[str, int]: ...

    @abstractmethod
    def _encode(
        self, texts: list[str], are_targets: bool, special: bool, offsets: bool
    ) -> dict[str, Any]: ...

    @abstractmethod
    def _token(self, index: int) -> str | None: ...

    @abstractmethod
    def _id(self, token: str) -> int | None: ...


class LightFastTokenizer(LightTokenizer):
    """For any tokenizer that the `tokenizers` library runs."""

    is_fast = True

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        vars(self).update(facts)
        self.backend_tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.backend_tokenizer.no_padding()
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.encode_special_tokens = facts["split_special_tokens"]

    @staticmethod
    def save(tokenizer: Any, folder: Path) -> None:
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))

    def decode(self, ids: list[int], skip_special_tokens: bool = False) -> str:
        return self.backend_tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def get_vocab(self) -> dict[str, int]:
        return self.backend_tokenizer.get_vocab()

    def _encode(self, texts: list[str], are_targets: bool, special: bool, offsets: bool) -> dict[str, Any]:
        encodings = self.backend_tokenizer.encode_batch(texts, add_special_tokens=special)
        found = {"input_ids": [each.ids for each in encodings]}
        return found | {"offset_mapping": [each.offsets for each in encodings]} if offsets else found

    def _token(self, index: int) -> str | None:
        return self.backend_tokenizer.id_to_token(index)

    def _id(self, token: str) -> int | None:
        return self.backend_tokenizer.token_to_id(token)


class LightMarianTokenizer(LightTokenizer):
    """For OPUS-MT: a SentencePiece model for each side, whose pieces one vocabulary numbers."""

    is_fast = False
    eos_token_id: int
    all_special_ids: list[int]

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        from sentencepiece import SentencePieceProcessor

        vars(self).update(facts)
        self._source, self._target = (
            SentencePieceProcessor(model_proto=(folder / f"{side}.spm").read_bytes())
            for side in ("source", "target")
        )
        self._ids, added = json.loads((folder / "pieces.json").read_bytes())
        self._tokens = {index: token for token, index in self._ids.items()}
        whole = [] if facts["split_special_tokens"] else sorted(added, key=len, reverse=True)
        # Added tokens and a leading language tag are never split into pieces.
        self._whole = re.compile("({})".format("|".join([*map(re.escape, whole), r"(?s:^>>.*?<<)"])))

    @staticmethod
    def save(tokenizer: Any, folder: Path) -> None:
        (folder / "source.spm").write_bytes(tokenizer.spm_source.serialized_model_proto())
        (folder / "target.spm").write_bytes(tokenizer.spm_target.serialized_model_proto())
        pieces = [tokenizer.get_vocab(), list(tokenizer.get_added_vocab())]
        (folder / "pieces.json").write_text(json.dumps(pieces), "utf-8")

    def decode(self, ids: list[int], skip_special_tokens: bool = False) -> str:
        text, run = "", []
        for index in ids:
            if index not in self.all_special_ids:
                run.append(self._tokens.get(index, ""))
            elif not skip_special_tokens:
                text, run = f"{text}{self._source.decode_pieces(run)}{self._tokens[index]} ", []
        return (text + self._source.decode_pieces(run)).replace("▁", " ").strip()

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def _encode(self, texts: list[str], are_targets: bool, special: bool, offsets: bool) -> dict[str, Any]:
        model, rows = self._target if are_targets else self._source, []
        for text in texts:
            pieces: list[str] = []
            for number, part in enumerate(self._whole.split(text)):
                pieces += [part] if number % 2 else model.encode(part, out_type=str)
            rows.append(self.convert_tokens_to_ids(pieces) + [self.eos_token_id] * special)
        return {"input_ids": rows}

    def _token(self, index: int) -> str | None:
        return self._tokens.get(index)

    def _id(self, token: str) -> int | None:
        return self._ids.get(token)


def read_light_tokenizer(folder: Path, facts: dict[str, Any]) -> LightTokenizer:
    return (LightFastTokenizer if facts["is_fast"] else LightMarianTokenizer)(folder, facts)


def save_light_tokenizer(tokenizer: Any, folder: Path) -> dict[str, Any] | None:
    """Write a stand-in's files and return its facts, or None if none behaves as the real tokenizer does."""
    if tokenizer.is_fast:
        LightFastTokenizer.save(tokenizer, folder)
    elif type(tokenizer).__name__ == "MarianTokenizer" and not tokenizer.separate_vocabs:
        LightMarianTokenizer.save(tokenizer, folder)
    else:
        return None
    names = (*ATTRIBUTES, "is_fast", "split_special_tokens")
    facts = {name: getattr(tokenizer, name) for name in names if hasattr(tokenizer, name)}
    probe = PROBE + " a ".join(tokenizer.get_added_vocab())
    is_same = _behaviour(read_light_tokenizer(folder, facts), probe) == _behaviour(tokenizer, probe)
    return facts if is_same else None


def _behaviour(tokenizer: Any, text: str) -> list[Any]:
    ids = tokenizer(text, verbose=False)["input_ids"]
    # A tokenizer that adds language tags is never asked for targets.
    target = (
        None if hasattr(tokenizer, "src_lang") else tokenizer(text_target=text, verbose=False)["input_ids"]
    )
    return [ids, target, *(tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True))]

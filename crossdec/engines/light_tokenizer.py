"""The part of a transformers tokenizer that translating needs, without importing transformers.

That import would take nine tenths of the time in which the CTranslate2 engine says its first word.
"""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from crossdec.direction import adds_tags

# Only the tokenizers that tag each text with a language have the last two.
ATTRIBUTES = ("eos_token_id", "unk_token_id", "pad_token_id", "all_special_ids", "src_lang", "prefix_tokens")
PROBE = " I do n't know , said Zoë .  L'été 12 東京 🙂 </s> <eos> <unk> ! "


class LightTokenizer:
    """Stands in for a transformers tokenizer that the `tokenizers` library runs, under the same names."""

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        vars(self).update(facts)
        self._backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = facts["split_special_tokens"]

    def __call__(
        self, text: Any = None, text_target: Any = None, add_special_tokens: bool = True, verbose: Any = None
    ) -> dict[str, Any]:
        given = text_target if text is None else text
        rows = self._encode([given] if isinstance(given, str) else given, text is None, add_special_tokens)
        return {"input_ids": rows[0] if isinstance(given, str) else rows}

    def __len__(self) -> int:
        return len(self.get_vocab())

    def decode(self, ids: list[int], skip_special_tokens: bool = False) -> str:
        return self._backend.decode(ids, skip_special_tokens=skip_special_tokens)

    def convert_ids_to_tokens(self, index: int) -> str | None:
        return self._backend.id_to_token(index)

    def get_vocab(self) -> dict[str, int]:
        return self._backend.get_vocab()

    def _encode(self, texts: list[str], are_targets: bool, special: bool) -> list[list[int]]:
        return [each.ids for each in self._backend.encode_batch(texts, add_special_tokens=special)]


class LightMarianTokenizer(LightTokenizer):
    """For OPUS-MT: a SentencePiece model for each side, whose pieces one vocabulary numbers."""

    eos_token_id: int
    unk_token_id: int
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

    def decode(self, ids: list[int], skip_special_tokens: bool = False) -> str:
        text, run = "", []
        for index in ids:
            if index not in self.all_special_ids:
                run.append(self._tokens.get(index, ""))
            elif not skip_special_tokens:
                text, run = f"{text}{self._source.decode_pieces(run)}{self._tokens[index]} ", []
        return (text + self._source.decode_pieces(run)).replace("▁", " ").strip()

    def convert_ids_to_tokens(self, index: int) -> str | None:
        return self._tokens.get(index)

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def _encode(self, texts: list[str], are_targets: bool, special: bool) -> list[list[int]]:
        model, rows = self._target if are_targets else self._source, []
        for text in texts:
            pieces: list[str] = []
            for number, part in enumerate(self._whole.split(text)):
                pieces += [part] if number % 2 else model.encode(part, out_type=str)
            ids = [self._ids.get(piece, self.unk_token_id) for piece in pieces]
            rows.append([*ids, self.eos_token_id] if special else ids)
        return rows


def read_light_tokenizer(folder: Path, facts: dict[str, Any] | None) -> LightTokenizer | None:
    """The stand-in that `save_light_tokenizer` wrote, if it wrote one."""
    kind = LightTokenizer if facts and facts["is_fast"] else LightMarianTokenizer
    return kind(folder, facts) if facts else None


def save_light_tokenizer(tokenizer: Any, folder: Path) -> dict[str, Any] | None:
    """Write a stand-in's files and return its facts, or None if none behaves as the real tokenizer does."""
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    elif type(tokenizer).__name__ == "MarianTokenizer" and not tokenizer.separate_vocabs:
        (folder / "source.spm").write_bytes(tokenizer.spm_source.serialized_model_proto())
        (folder / "target.spm").write_bytes(tokenizer.spm_target.serialized_model_proto())
        pieces = [tokenizer.get_vocab(), list(tokenizer.get_added_vocab())]
        (folder / "pieces.json").write_text(json.dumps(pieces), "utf-8")
    else:
        return None
    names = (*ATTRIBUTES, "is_fast", "split_special_tokens")
    facts = {name: getattr(tokenizer, name) for name in names if hasattr(tokenizer, name)}
    probe = PROBE + " a ".join(tokenizer.get_added_vocab())
    is_same = _behaviour(read_light_tokenizer(folder, facts), probe) == _behaviour(tokenizer, probe)
    return facts if is_same else None


def _behaviour(tokenizer: Any, text: str) -> list[Any]:
    """How a tokenizer encodes a text and decodes it again."""
    ids = tokenizer(text, verbose=False)["input_ids"]
    # A tokenizer that adds language tags is never asked for targets.
    target = None if adds_tags(tokenizer) else tokenizer(text_target=text, verbose=False)["input_ids"]
    return [ids, target, *(tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True))]

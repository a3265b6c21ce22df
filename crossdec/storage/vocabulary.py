"""Changing a trained model's vocabulary: adding characters or a language, or replacing all of it."""

import atexit
import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.tokenizer import PLACEHOLDERS, SOS, SPECIAL_TOKENS, spare_ids, unknown_characters
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration as Model
from crossdec.storage import folder
from crossdec.storage.language_tags import FAIRSEQ_TAG

TABLES = ("embed_tokens.weight", "lm_head.weight", "lm_head.bias")  # the weights with a row for each token


def can_add_characters(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether `add_characters` can extend this kind of tokenizer."""
    if tokenizer.is_fast:
        return type(tokenizer.backend_tokenizer.model).__name__ in ("BPE", "Unigram")
    has_one_vocabulary = not getattr(tokenizer, "separate_vocabs", False)
    return has_one_vocabulary and folder.PIECE_IDS in tokenizer.vocab_files_names.values()


def add_characters(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, characters: Iterable[str]
) -> PreTrainedTokenizerBase:
    """Give the model a row for each unknown character, and return the tokenizer to use from now on.

    `add_tokens` would make each one a word of its own, with spaces around it when decoded. So they go
    into the subword model itself, through its files.
    """
    if not (unknown := sorted(unknown_characters(tokenizer, characters))):
        return tokenizer
    if not can_add_characters(tokenizer):
        raise InputError(
            f"Characters cannot be added to this {type(tokenizer).__name__}; train without adding them."
        )
    place = Path(tempfile.mkdtemp(prefix="crossdec-tokenizer-"))
    atexit.register(shutil.rmtree, place, ignore_errors=True)  # copies of the tokenizer reopen its files
    tokenizer.save_pretrained(place)
    extend = _extend_tokenizer_json if tokenizer.is_fast else _extend_sentencepiece
    first_id, count = extend(tokenizer, place, unknown)
    with folder.quiet():
        extended = type(tokenizer).from_pretrained(place)
    _insert_rows(model, first_id, count)
    return extended


def add_language(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, code: str
) -> PreTrainedTokenizerBase:
    """Give a model that has language tags a new one for `code`, and return the tokenizer to use."""
    tags = model.config.language_token_ids
    if not re.fullmatch(r"[\w-]+", code):
        raise InputError(f"{code!r} is not a language code; use letters, digits, - and _, as in bre_Latn.")
    if model.config.language_tag_position == "first_source":
        token = f">>{code}<<" if hasattr(tokenizer, "spm_source") else f"<2{code}>"
    else:  # a bare `br` would be found inside "bread"
        token = code if FAIRSEQ_TAG.fullmatch(code) else f"__{code}__"
    size = len(tokenizer.get_vocab())
    tokenizer.add_special_tokens({"extra_special_tokens": [token]}, replace_extra_special_tokens=False)
    token_id = tokenizer.convert_tokens_to_ids(token)
    if len(tokenizer.get_vocab()) > size:
        _insert_rows(model, token_id, 1, like=list(tags.values()))
    model.config.language_token_ids[code] = token_id
    return tokenizer


def _extend_tokenizer_json(tokenizer: Any, place: Path, characters: list[str]) -> tuple[int, int]:
    """Add the characters to the saved tokenizer.json, and return the first new id and their number."""
    normalizer, known = tokenizer.backend_tokenizer.normalizer, tokenizer.get_vocab()
    seen = "".join(normalizer.normalize_str(c) if normalizer else c for c in characters)
    new = [c for c in dict.fromkeys(seen) if c not in known and not c.isspace()]

    saved = folder.read_json(place, folder.TOKENIZER)
    kind, vocab = saved["model"]["type"], saved["model"]["vocab"]
    # Added tokens are numbered from the end of the subwords. As subwords they keep their ids.
    pieces = [token for token in sorted(known, key=known.get) if known[token] >= len(vocab)] + new
    if kind == "BPE":
        vocab |= {piece: index for index, piece in enumerate(pieces, len(vocab))}
    else:
        rarest = min(score for _, score in vocab)
        vocab += [[piece, rarest] for piece in pieces]
    _write_json(place / folder.TOKENIZER, saved)
    return len(vocab) - len(new), len(new)


def _extend_sentencepiece(tokenizer: Any, place: Path, characters: list[str]) -> tuple[int, int]:
    """Add the characters to Marian's or M2M100's saved files. Return the first new id and their number."""
    from sentencepiece import SentencePieceProcessor
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    files = [place / name for name in folder.SENTENCEPIECE_MODELS if (place / name).exists()]
    needed: set[str] = set()
    for file in files:
        proto = ModelProto.FromString(file.read_bytes())
        normalized = SentencePieceProcessor(model_proto=file.read_bytes()).normalize(characters)
        rarest = min(piece.score for piece in proto.pieces)
        for character in sorted(set("".join(normalized)) - {piece.piece for piece in proto.pieces}):
            proto.pieces.add(piece=character, score=rarest)
        file.write_bytes(proto.SerializeToString())
        cut = SentencePieceProcessor(model_proto=file.read_bytes()).encode(characters, out_type=str)
        needed.update(*cut, *normalized)

    vocab = folder.read_json(place, folder.PIECE_IDS)
    first_id, new = len(vocab), sorted(needed - vocab.keys())
    _write_json(place / folder.PIECE_IDS, vocab | {piece: index for index, piece in enumerate(new, first_id)})
    # M2M100's tags are numbered from the end of vocab.json, so all that follows it moves up.
    config = folder.read_json(place, folder.TOKENIZER_CONFIG)
    config["added_tokens_decoder"] = {
        _moved(int(index), first_id, len(new)): token
        for index, token in config["added_tokens_decoder"].items()
    }
    _write_json(place / folder.TOKENIZER_CONFIG, config)
    (place / folder.ADDED_TOKENS[0]).unlink(missing_ok=True)  # an older copy of the same list
    return first_id, len(new)


def _insert_rows(model: PreTrainedModel, first_id: int, count: int, like: list[int] | None = None) -> None:
    """Insert `count` rows at `first_id` into the embeddings and the output layer.

    New rows start near the mean of the rows `like`, or of all, so that none becomes a likely output.
    """
    size = model.config.vocab_size
    with folder.quiet():
        model.resize_token_embeddings(max(size, first_id) + count, mean_resizing=False)
    stacks = (model.get_encoder(), model.get_decoder())
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for table in dict.fromkeys([*(s.embed_tokens.weight for s in stacks), *model.lm_head.parameters()]):
            old = table[:size] if like is None else table[like]
            noise = torch.randn(count, *table.shape[1:], generator=generator).to(table)
            rows = old.mean(dim=0) + 0.1 * old.std(correction=0) * noise
            table[first_id + count :] = table[first_id:size].clone()
            table[first_id : first_id + count] = rows

    for config in (model.config, model.generation_config):
        for name, value in vars(config).items():
            if name.endswith(("_token_id", "_token_ids", "_words_ids", "suppress_tokens")):
                setattr(config, name, _moved(value, first_id, count))


def _moved(ids: Any, first_id: int, count: int) -> Any:
    """Return what an id, or a list or dict of them, becomes when `count` ids are inserted at `first_id`."""
    if isinstance(ids, dict):
        return {key: _moved(value, first_id, count) for key, value in ids.items()}
    if isinstance(ids, list):
        return [_moved(value, first_id, count) for value in ids]
    return ids + count if ids is not None and ids >= first_id else ids


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content), encoding="utf-8")


def with_vocabulary(model: Model, old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase) -> Model:
    """Return a model with the same layers, for the tokenizer `new`. It has no languages yet.

    Each token starts as the mean of the pieces that `old` cuts it into.
    """
    source_pieces, target_pieces = _old_pieces(model.config, old, new)
    blank = CrossDecConfig(vocab_size=len(new))
    taught = ("language_pairs", "language_token_ids", "language_tag_position", "source_prefixes")
    origin = ("source_language", "target_language", "original_model_type", "alignment_heads")
    ids = ("vocab_size", "bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id")
    fields = {name: getattr(blank, name) for name in (*taught, *origin, *ids)}
    fields |= {"decoder_vocab_size": None, "share_encoder_decoder_embeddings": None}
    if model.config.shares_embeddings != model.config.tie_word_embeddings:
        fields["share_encoder_decoder_embeddings"] = model.config.shares_embeddings
    fields["placeholder_token_ids"] = spare_ids(new, PLACEHOLDERS)
    renewed = Model(CrossDecConfig.from_dict(model.config.to_dict() | fields))
    weights = model.state_dict()
    for name in weights:
        if name.endswith(TABLES):
            pieces = source_pieces if name.startswith("model.encoder") else target_pieces
            weights[name] = _mean_rows(weights[name], pieces)
    renewed.load_state_dict(weights)
    return renewed


def _old_pieces(
    config: CrossDecConfig, old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase
) -> list[list[list[int]]]:
    """Return the old ids that spell each new token, in a source and in a target."""
    names = new.convert_ids_to_tokens(list(range(len(new))))
    special = len(SPECIAL_TOKENS)
    if old.bos_token == SOS:  # both spell in bytes, so even a part of a word or a character is exact
        split = old.backend_tokenizer.model.tokenize
        ids = [[index] for index in range(special)]
        ids += [[piece.id for piece in split(name)] for name in names[special:]]
        return [ids, ids]
    frame = [[config.decoder_start_token_id], [config.pad_token_id], [config.eos_token_id]]
    texts = [new.convert_tokens_to_string([name]) for name in names[len(frame) :]]
    sides = ("text", "text_target" if config.decoder_vocab_size else "text")
    spelt = (old(**{side: texts}, add_special_tokens=False)["input_ids"] for side in sides)
    return [frame + [ids or [config.pad_token_id] for ids in side] for side in spelt]


def _mean_rows(table: Tensor, pieces: list[list[int]]) -> Tensor:
    """Return the mean of each list of rows, scaled up to the mean of those rows' lengths."""
    means = torch.stack([table[ids].mean(dim=0) for ids in pieces])
    if table.ndim == 1:
        return means
    lengths = _mean_rows(table.norm(dim=1), pieces)
    return means * (lengths / means.norm(dim=1).clamp(min=1e-12))[:, None]

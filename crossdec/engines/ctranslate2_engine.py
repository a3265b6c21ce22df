"""Exporting a model to CTranslate2, and the engine that runs the export."""

import hashlib
import importlib.util
import json
import logging
import os
import re
import tempfile
from pathlib import Path

import torch
from transformers import PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.direction import Direction
from crossdec.engines.interface import Hypothesis
from crossdec.engines.settings import first_tokens, named_tokens, saved_settings, starts_from_tag
from crossdec.errors import FileError, InputError
from crossdec.generation import id_list
from crossdec.modeling import CrossDecForConditionalGeneration

logger = logging.getLogger(__name__)

EXPORT_VERSION = 1  # raise it when the same model would be exported differently
# Settings that CTranslate2 lacks or defines differently, each with the value that leaves it unused.
UNSUPPORTED: dict[str, object] = {
    "begin_suppress_tokens": [],
    "sequence_bias": None,
    "renormalize_logits": False,
    "repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
}


def require_ctranslate2() -> None:
    if importlib.util.find_spec("ctranslate2") is None:
        raise InputError("CTranslate2 is not installed; run `pip install ctranslate2`.")


def export_ctranslate2(
    model: CrossDecForConditionalGeneration,
    tokenizer: PreTrainedTokenizerBase,
    folder: str | os.PathLike[str],
    shortlist: Shortlist | None = None,
) -> None:
    """Fill an empty folder with a float32 model that `ctranslate2.Translator` loads, and the tokenizer."""
    tokens = vocabulary(model, tokenizer)
    vmap = vocabulary_map(shortlist, model, tokens) if shortlist else None
    save_model(model, tokens, tokenizer.unk_token_id, vmap, folder, int8=False)
    tokenizer.save_pretrained(folder)


def save_model(
    model: CrossDecForConditionalGeneration,
    tokens: list[str],
    unk: int | None,
    vmap: str | None,
    folder: str | os.PathLike[str],
    int8: bool,
) -> None:
    require_ctranslate2()
    from crossdec.engines.ctranslate2_spec import build_spec, round_to_int8

    spec = build_spec(model, tokens, unk)
    if int8:
        round_to_int8(spec)
    spec.validate()
    spec.optimize()
    spec.save(os.fspath(folder))
    if vmap:
        Path(folder, "vmap.txt").write_bytes(vmap.encode())


def vocabulary(model: CrossDecForConditionalGeneration, tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """A name for each row of the embedding, which may have more rows than the tokenizer has tokens."""
    names = {index: token for token, index in sorted(tokenizer.get_vocab().items())}
    return [names.get(index, f"<unused row {index}>") for index in range(model.config.vocab_size)]


def vocabulary_map(shortlist: Shortlist, model: CrossDecForConditionalGeneration, tokens: list[str]) -> str:
    """The shortlist as CTranslate2 reads it: a source token, or none for always, a tab, and target tokens."""
    writable = {index: token for index, token in enumerate(tokens) if not re.search(r"[ \t\r\n]", token)}
    lines = {"": shortlist.including(named_tokens(model.generation_config, model.config)).always.tolist()}
    lines |= {token: [index, *shortlist.translations(index)] for index, token in writable.items()}
    return "".join(
        f"{source}\t{' '.join(writable[index] for index in targets if index in writable)}\n"
        for source, targets in lines.items()
    )


def cached_export(
    model: CrossDecForConditionalGeneration, tokens: list[str], unk: int | None, vmap: str | None, int8: bool
) -> Path:
    """The folder of this model's export, which is named after everything that goes into it."""
    config = {name: value for name, value in model.config.to_dict().items() if name[0] != "_"}
    start = model.generation_config.decoder_start_token_id
    described = [EXPORT_VERSION, config, start, tokens, unk, vmap, int8]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    for name, weight in model.named_parameters():
        if weight.is_meta:
            raise InputError(
                "CTranslate2 cannot take an offloaded model; load it whole, or use the torch engine."
            )
        digest.update(f"{name} {weight.dtype}".encode())
        digest.update(weight.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "crossdec", "ctranslate2")
    folder = cache / digest.hexdigest()[:32]
    if not folder.is_dir():
        logger.info("Converting the model for CTranslate2, into %s", folder)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
            fresh = Path(scratch, "model")
            fresh.mkdir()
            save_model(model, tokens, unk, vmap, fresh, int8)
            try:
                fresh.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another process got there first, and may be reading it
                    raise
    return folder


class CTranslate2Engine:
    def __init__(
        self,
        model: CrossDecForConditionalGeneration,
        tokenizer: PreTrainedTokenizerBase,
        *,
        int8: bool = False,
        shortlist: Shortlist | None = None,
        workers: int = 1,
        threads: int = 1,
    ) -> None:
        require_ctranslate2()
        import ctranslate2

        self.settings = settings = saved_settings(model, "ctranslate2", UNSUPPORTED)
        self.config = model.config
        self.tokens = vocabulary(model, tokenizer)
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.eos = id_list(settings.eos_token_id)
        banned = [[token] for token in id_list(settings.suppress_tokens) if 0 <= token < len(self.tokens)]
        banned += [word for word in settings.bad_words_ids or [] if len(word) > 1 or word[0] not in self.eos]
        self.banned = [self.names(word) for word in banned]

        vmap = vocabulary_map(shortlist, model, self.tokens) if shortlist else None
        self.use_vmap = vmap is not None
        folder = cached_export(model, self.tokens, tokenizer.unk_token_id, vmap, int8)
        cuda = model.device.type == "cuda"
        try:
            self.translator = ctranslate2.Translator(
                str(folder),
                device="cuda" if cuda else "cpu",
                device_index=model.device.index if cuda else 0,
                compute_type="int8" if int8 else str(model.dtype).removeprefix("torch."),
                inter_threads=workers,
                intra_threads=threads,
            )
        except RuntimeError as error:
            raise FileError(
                f"CTranslate2 cannot load {folder} ({error}); delete it to convert again."
            ) from error

    def names(self, ids: list[int]) -> list[str]:
        if not all(0 <= index < len(self.tokens) for index in ids):
            raise InputError(f"The ids {ids} are not all in the vocabulary: vocab_size={len(self.tokens)}.")
        return [self.tokens[index] for index in ids]

    def search(
        self, sources: list[list[int]], max_lengths: list[int], direction: Direction, beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        highest = max(max_lengths)
        found = self.search_up_to(sources, highest, direction, beams, n_best)
        # CTranslate2 has one limit for a batch, so a sentence that reaches its own is searched again.
        for index, limit in enumerate(max_lengths):
            if limit < highest and any(len(hypothesis.ids) >= limit for hypothesis in found[index]):
                (found[index],) = self.search_up_to([sources[index]], limit, direction, beams, n_best)
        return found

    def search_up_to(
        self, sources: list[list[int]], limit: int, direction: Direction, beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        settings, positions = self.settings, self.config.max_position_embeddings
        if max(len(source) for source in sources) > positions:
            raise InputError(f"A source has more tokens than max_position_embeddings={positions}; split it.")
        start, first = first_tokens(settings, direction)
        forced = [] if first is None else [first]
        prefix = [start, *forced] if starts_from_tag(self.config) else forced
        longest = min(limit + len(forced), positions)
        shortest = settings.min_length - 1 if settings.min_new_tokens is None else settings.min_new_tokens
        results = self.translator.translate_batch(
            [self.names(source) for source in sources],
            [self.names(prefix)] * len(sources) if prefix else None,
            beam_size=beams,
            num_hypotheses=n_best,
            length_penalty=settings.length_penalty,
            no_repeat_ngram_size=settings.no_repeat_ngram_size,
            suppress_sequences=self.banned or None,
            end_token=self.eos,
            max_input_length=0,
            max_decoding_length=longest,
            min_decoding_length=min(max(shortest, 0), longest),
            use_vmap=self.use_vmap,
            return_scores=True,
        )
        return [
            [
                Hypothesis([self.ids[token] for token in tokens[len(forced) :]], score)
                for tokens, score in zip(result.hypotheses, result.scores, strict=True)
            ]
            for result in results
        ]

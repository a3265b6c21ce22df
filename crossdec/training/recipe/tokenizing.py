"""Turning a run's pairs into token ids in Arrow files."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from transformers import PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.data.word_encoder import IDS, WordEncoder
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.text.typography import plain
from crossdec.training.recipe.cache import Cache, digest, file_digests, read_table, write_table
from crossdec.training.recipe.corpora import Corpora, Languages
from crossdec.training.recipe.variables import Frame, MaskedVariables, invents_variables, may_have_variables

Chunk = tuple[pa.RecordBatch, np.ndarray]  # the rows to keep, and (2, pairs): too long, invents a variable

SCHEMA = pa.schema([("input_ids", IDS), ("labels", IDS)])
FILE = "ids.arrow"
CHUNK, CHUNK_BYTES = 10_000, 2_000_000  # the most pairs and text that are encoded at once
PROBE = "Probe 0."  # its ids show a direction's tags and prefix


@dataclass(frozen=True)
class Encoded:
    """The lists follow those of `Corpora`."""

    train: list[datasets.Dataset]
    keys: list[str]  # equal only for the same ids
    valid: list[datasets.Dataset]
    valid_pairs: list[Pairs]  # in the order of their ids: by length, so that a batch's sentences end together


@dataclass(frozen=True)
class Encoding:
    """How a corpus becomes ids."""

    tokenizer: PreTrainedTokenizerBase
    direction: Direction
    limit: int  # tokens on a side
    threads: int
    plain_sources: bool = False  # in the typography that `Translator` gives a model
    mask_variables: bool = False
    drop_invented: bool = False

    def key(self) -> list[Any]:
        """All but the tokenizer."""
        probes = [encode(self.tokenizer, [PROBE]) for encode in self.sides]
        placeholders = self.mask_variables and self.direction.config.placeholder_token_ids
        return [probes, self.limit, self.plain_sources, placeholders, self.drop_invented]

    @property
    def sides(self) -> tuple[Callable[..., list[list[int]]], ...]:
        return self.direction.encode_sources, self.direction.encode_targets

    def frames(self) -> list[Frame]:
        """For each side, the ids before and after a text's own."""
        bare = self.tokenizer(PROBE, add_special_tokens=False)["input_ids"]
        frames = []
        for encode in self.sides:
            whole = encode(self.tokenizer, [PROBE])[0]
            at = next(at for at in range(len(whole)) if whole[at : at + len(bare)] == bare)
            frames.append((whole[:at], whole[at + len(bare) :]))
        return frames

    def encoder(self, words: WordEncoder | None) -> Callable[[list[str], list[str]], Chunk]:
        """A function for one thread, since a call changes some tokenizers' settings."""
        tokenizer = copy.deepcopy(self.tokenizer) if self.threads > 1 else self.tokenizer
        placeholders = self.direction.config.placeholder_token_ids if self.mask_variables else []
        frames = self.frames() if words or placeholders else []
        masking = MaskedVariables(tokenizer, placeholders, frames) if placeholders else None

        def encode(sources: list[str], targets: list[str]) -> Chunk:
            texts = [plain(source) for source in sources] if self.plain_sources else sources, targets
            if words:
                sides = [words(side, *frame) for side, frame in zip(texts, frames, strict=True)]
            else:
                sides = [
                    pa.array(each(tokenizer, side), IDS) for side, each in zip(texts, self.sides, strict=True)
                ]
            rows = pa.record_batch(sides, schema=SCHEMA)

            special = {
                row: (texts[0][row], text) for row, text in enumerate(targets) if may_have_variables(text)
            }
            invented = np.zeros(len(targets), bool)
            invented[list(special)] = [
                self.drop_invented and invents_variables(*pair) for pair in special.values()
            ]
            if masking:
                rows = with_rows(
                    rows, {row: ids for row, pair in special.items() if (ids := masking.encode(*pair))}
                )
            too_long = np.maximum(*(side.value_lengths().to_numpy() for side in rows.columns)) > self.limit
            return rows.filter(~(too_long | invented)), np.stack([too_long, invented])

        return encode

    def write(self, pairs: Pairs, file: Path) -> Pairs:
        """Returns the pairs that it kept."""
        threads = min(self.threads, len(pairs) // CHUNK + 1)
        by_word = WordEncoder.suits(self.tokenizer) and not self.direction.prefix
        words = WordEncoder(self.tokenizer) if by_word else None
        idle = SimpleQueue[Callable[..., Chunk]]()
        for _ in range(threads):
            idle.put(replace(self, threads=threads).encoder(words))

        def encode(texts: tuple[list[str], list[str]]) -> Chunk:
            encoder = idle.get()
            try:
                return encoder(*texts)
            finally:
                idle.put(encoder)

        def kept_rows() -> Iterator[pa.RecordBatch]:
            chunk = min(CHUNK, CHUNK_BYTES * len(pairs) // (pairs.size + 1) + 1)
            for rows, flags in in_order(encode, pairs.texts(chunk), threads):
                dropped.append(flags)
                yield rows

        dropped: list[np.ndarray] = []
        write_table(file, SCHEMA, kept_rows())
        too_long, invented = np.concatenate(dropped, axis=1)
        if too_long.all():
            raise InputError(
                f"Every pair of {pairs.name} is longer than {self.limit} tokens; "
                "split them or raise `max_length`."
            )
        kept = pairs.drop(too_long, f"longer than {self.limit} tokens")
        kept = kept.drop(invented[~too_long], "whose target has a variable that the source lacks")
        if not len(kept):
            raise InputError(
                f"Every target of {pairs.name} has a variable that its source lacks; pass `clean=False`."
            )
        return kept


def with_rows(rows: pa.RecordBatch, new: dict[int, tuple[list[int], list[int]]]) -> pa.RecordBatch:
    if not new:
        return rows
    places = np.arange(len(rows))
    places[list(new)] = len(rows) + np.arange(len(new))
    added = pa.record_batch([list(side) for side in zip(*new.values(), strict=True)], schema=SCHEMA)
    return pa.concat_batches([rows, added]).take(places)


def encode_corpora(corpora: Corpora, encodings: dict[Languages, Encoding], cache: Cache) -> Encoded:
    tokenizer = next(iter(encodings.values())).tokenizer
    tokenizer.save_pretrained(saved := cache.scratch / "tokenizer")
    # Its config also records how it was loaded, and the probe in `Encoding.key` shows what of it matters.
    vocabulary = file_digests(file for file in saved.iterdir() if file.name != "tokenizer_config.json")
    encoded = Encoded([], [], [], [])

    def add(pairs: Pairs, encoding: Encoding) -> None:
        key = digest([pairs.name, pairs.key, type(tokenizer).__name__, vocabulary, encoding.key()])
        folder = cache.entry("ids", key, pairs.size, lambda new: encoding.write(pairs, new / FILE))
        encoded.train.append(read_table(folder / FILE))
        encoded.keys.append(key)

    for pairs in corpora.train:
        add(pairs, encodings[pairs.languages])
    for index, pairs in enumerate(corpora.valid):
        encoding, file = encodings[pairs.languages], cache.scratch / f"valid-{index}.arrow"
        limit = encoding.direction.config.max_position_embeddings
        encoding = replace(encoding, limit=limit, mask_variables=False, drop_invented=False)
        encoded.valid_pairs.append(encoding.write(pairs[pairs.sizes[:, 0].argsort(kind="stable")], file))
        encoded.valid.append(read_table(file))
    return encoded


def in_order(function: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Any]:
    """As `Executor.map`, which would read all of the items at once."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Any]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

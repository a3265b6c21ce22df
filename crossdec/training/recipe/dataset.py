"""From a run's pairs to token ids in Arrow files, their shortlist, and how often each pair is drawn."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, concatenate_datasets
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.batches import WEIGHTS
from crossdec.data.cleaning import Pairs, usefulness
from crossdec.data.corpus import load_corpus, write_table
from crossdec.data.placeholders import Frame, MaskedVariables, invents_variables, may_have_variables
from crossdec.data.tokenizer import WordEncoder
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.storage.shortlist import Shortlist
from crossdec.text.form import plain
from crossdec.training.recipe.cache import digest, file_digests
from crossdec.training.recipe.corpora import Corpora, Languages
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import Stage
from crossdec.translation.translator import choose_direction

logger = logging.getLogger(__name__)

SCHEMA = pa.schema([(side, pa.list_(pa.int32())) for side in ("input_ids", "labels")])
IDS_FILE, RANKS_FILE = "ids.arrow", "ranks.npy"  # in the cache
CHUNK, CHUNK_BYTES = 10_000, 2_000_000  # the most pairs and text that are encoded at once
PROBE = "Probe 0."  # its ids show a direction's tags and prefix
FEWEST_VALID = 1000  # pairs that thinning leaves in a validation set

FINAL_SHARE = 0.2
FREE_PASSES = 4  # up to here a repeated pair is worth nearly as much as a new one (Muennighoff et al., 2023)
BOOSTS = (2, 16)  # bounds on how much more often a small corpus's pairs are drawn than a large one's
SLACK = 2  # a stage chooses this many times the pairs that it should reach, since its speed is a guess
NARROWEST = 0.1  # and at least this share of a corpus


@dataclass(frozen=True)
class Encoding:
    """Turns the pairs of one direction into token ids."""

    tokenizer: PreTrainedTokenizerBase
    direction: Direction
    limit: int  # tokens on a side
    plain_sources: bool = False  # in the typography that `Translator` gives a model
    mask_variables: bool = False
    drop_invented: bool = False

    def key(self) -> list[Any]:
        """Returns all that the ids depend on, besides the text and the tokenizer's files."""
        probes = probe_ids(self.direction, self.tokenizer)
        placeholders = self.mask_variables and self.direction.config.placeholder_token_ids
        return [probes, self.limit, self.plain_sources, placeholders, self.drop_invented]

    @cached_property
    def frames(self) -> list[Frame]:
        """For each side, the ids before and after a text's own."""
        bare = self.tokenizer(PROBE, add_special_tokens=False)["input_ids"]
        frames = []
        for whole in probe_ids(self.direction, self.tokenizer):
            at = next(at for at in range(len(whole)) if whole[at : at + len(bare)] == bare)
            frames.append((whole[:at], whole[at + len(bare) :]))
        return frames

    @cached_property
    def word_encoder(self) -> WordEncoder | None:
        by_word = WordEncoder.suits(self.tokenizer) and not self.direction.prefix
        return WordEncoder(self.tokenizer) if by_word else None

    def encode(self, sources: list[str], targets: list[str]) -> pa.RecordBatch:
        if words := self.word_encoder:
            inputs, labels = words(sources, *self.frames[0]), words(targets, *self.frames[1])
        else:
            inputs = self.direction.encode_sources(self.tokenizer, sources)
            labels = self.direction.encode_targets(self.tokenizer, targets)
        return pa.record_batch([inputs, labels], schema=SCHEMA)

    def write(self, pairs: Pairs, file: Path) -> Pairs:
        """Writes the ids of the pairs that a model can learn from, and returns those pairs."""
        placeholders = self.direction.config.placeholder_token_ids if self.mask_variables else []
        masking = MaskedVariables(self.tokenizer, placeholders, self.frames) if placeholders else None
        too_long, invented = np.zeros((2, len(pairs)), bool)

        def kept_rows() -> Iterator[pa.RecordBatch]:
            size = min(CHUNK, CHUNK_BYTES * len(pairs) // (pairs.size + 1) + 1)
            for number, (sources, targets) in enumerate(pairs.texts(size)):
                chunk = slice(number * size, (number + 1) * size)
                sources = [plain(source) for source in sources] if self.plain_sources else sources
                masked = {}
                for row, target in enumerate(targets):
                    if may_have_variables(target):
                        invented[chunk][row] = self.drop_invented and invents_variables(sources[row], target)
                        if masking and (ids := masking.encode(sources[row], target)):
                            masked[row] = ids
                rows = with_rows(self.encode(sources, targets), masked)
                lengths = [side.value_lengths().to_numpy() for side in rows.columns]
                too_long[chunk] = np.maximum(*lengths) > self.limit
                yield rows.filter(~(too_long[chunk] | invented[chunk]))

        write_table(file, SCHEMA, kept_rows())
        reason = f"longer than {self.limit} tokens"
        kept = pairs.drop(too_long, reason)
        kept = kept.drop(invented[~too_long], "whose target has a variable that the source lacks")
        if not len(kept):
            remedy = "split them or raise `max_length`" if too_long.all() else "pass `clean=False`"
            fault = f"is {reason}" if too_long.all() else "has a variable in its target alone"
            raise InputError(f"Every pair of {pairs.name} {fault}; {remedy}.")
        return kept


def probe_ids(direction: Direction, tokenizer: PreTrainedTokenizerBase) -> list[list[int]]:
    """Returns the ids of one text as a source and as a target."""
    return direction.encode_sources(tokenizer, [PROBE]) + direction.encode_targets(tokenizer, [PROBE])


def with_rows(rows: pa.RecordBatch, new: dict[int, tuple[list[int], list[int]]]) -> pa.RecordBatch:
    """Returns the rows with those at the keys of `new` replaced."""
    if not new:
        return rows
    places = np.arange(len(rows))
    places[list(new)] = len(rows) + np.arange(len(new))
    added = pa.record_batch([list(side) for side in zip(*new.values(), strict=True)], schema=SCHEMA)
    return pa.concat_batches([rows, added]).take(places)


@dataclass(frozen=True)
class Encoded:
    """The token ids of a run. The lists follow those of `Corpora`."""

    train: list[Dataset]
    keys: list[str]  # equal only for the same ids
    valid: list[Dataset]
    valid_pairs: list[Pairs]  # in the order of their ids: by length, so that a batch's sentences end together

    def validation(self, stride: int) -> tuple[list[Pairs], Dataset]:
        """Returns the validation sets and all of their ids, with one pair in `stride` of a large set."""
        sets, rows = [], []
        for pairs, ids in zip(self.valid_pairs, self.valid, strict=True):
            if (step := min(stride, len(pairs) // FEWEST_VALID)) > 1:
                pairs, ids = pairs[::step], ids.select(range(0, len(ids), step), keep_in_memory=True)
                logger.info("%s: validating on %s of its pairs, to save time.", pairs.name, f"{len(pairs):,}")
            sets.append(pairs)
            rows.append(ids)
        return sets, concatenate_datasets(rows)


def encode_corpora(corpora: Corpora, encodings: dict[Languages, Encoding]) -> Encoded:
    """Encodes the validation pairs, and the training pairs unless the cache has them."""
    tokenizer, cache = next(iter(encodings.values())).tokenizer, corpora.cache
    tokenizer.save_pretrained(saved := cache.scratch / "tokenizer")
    # Its config also records how it was loaded, and the probe in `Encoding.key` shows what of it matters.
    vocabulary = file_digests(file for file in saved.iterdir() if file.name != "tokenizer_config.json")
    encoded = Encoded([], [], [], [])

    def add(pairs: Pairs, encoding: Encoding) -> None:
        key = digest([pairs.name, pairs.key, type(tokenizer).__name__, vocabulary, encoding.key()])
        folder = cache.entry("ids", key, pairs.size, lambda new: encoding.write(pairs, new / IDS_FILE))
        encoded.train.append(Dataset.from_file(str(folder / IDS_FILE)))
        encoded.keys.append(key)

    for pairs in corpora.train:
        add(pairs, encodings[pairs.languages])
    for index, pairs in enumerate(corpora.valid):
        encoding, file = encodings[pairs.languages], cache.scratch / f"valid-{index}.arrow"
        limit = encoding.direction.config.max_position_embeddings
        encoding = replace(encoding, limit=limit, mask_variables=False, drop_invented=False)
        encoded.valid_pairs.append(encoding.write(pairs[pairs.sizes[:, 0].argsort(kind="stable")], file))
        encoded.valid.append(Dataset.from_file(str(file)))
    return encoded


def learn_shortlist(corpora: Iterable[Dataset]) -> Shortlist:
    """Returns the tokens that each side uses, from the columns `input_ids` and `labels`."""
    used: dict[str, set[int]] = {"input_ids": set(), "labels": set()}
    for pairs in corpora:
        for rows in pairs.with_format("arrow").iter(10_000):
            for column, tokens in used.items():
                tokens.update(np.unique(rows[column].combine_chunks().flatten()).tolist())
    return Shortlist(frozenset(used["labels"]), frozenset(used["input_ids"] - used["labels"]))


def learn_from_corpus(
    corpus: str,
    config: CrossDecConfig,
    tokenizer: PreTrainedTokenizerBase,
    source_lang: str | None,
    target_lang: str | None,
) -> Shortlist:
    """Learns a shortlist for a model that was trained elsewhere, which must have just one direction."""
    if len(config.language_pairs) != 1:
        raise InputError("A shortlist is learnt for one direction; give `source_lang` and `target_lang`.")
    direction = choose_direction(config, source_lang, target_lang)
    source, target = source_lang or direction.source_lang, target_lang or direction.target_lang

    def encode(rows: list[dict[str, str]]) -> dict[str, list[list[int]]]:
        return {
            "input_ids": direction.encode_sources(tokenizer, [row[source or "source"] for row in rows]),
            "labels": direction.encode_targets(tokenizer, [row[target or "target"] for row in rows]),
        }

    pairs = load_corpus(corpus, source_lang=source, target_lang=target)
    ids = pairs.map(encode, batched=True, input_columns="translation", remove_columns=pairs.column_names)
    return learn_shortlist([ids])


def plan_stages(options: Options, corpora: Corpora, epochs: float) -> list[Stage]:
    """Returns the one or two stages of a run whose budget should buy `epochs` passes over all the text."""
    sizes = np.array([pairs.size for pairs in corpora.train])

    def stage(share: float, given: Sequence[float] | None) -> Stage:
        weights = np.array(pair_weights(corpora, options.temperature, given, epochs))
        expected = share * epochs * weights * sizes.sum() / (weights * sizes).sum()
        chosen = np.clip(SLACK * expected, NARROWEST, 1) if options.select else np.ones(len(sizes))
        # An epoch shrinks with the choice, so that it does not hold the chosen pairs several times over.
        weights *= chosen[(weights * sizes).argmax()] / chosen
        return Stage(share, weights.tolist(), chosen.tolist(), expected.tolist())

    final = options.final_share
    if final is None:
        choosing = corpora.given_valid and min(stage(1, options.weights).chosen) < 1
        final = FINAL_SHARE if options.final_weights or choosing else 0.0
    first = stage(1 - final, options.weights)
    return [first, stage(final, options.final_weights or options.weights)] if final else [first]


def pair_weights(
    corpora: Corpora, temperature: float, given: Sequence[float] | None, epochs: float
) -> list[float]:
    """Returns how often an epoch draws a pair of each entry of `corpora.train`.

    A direction's share follows size^(1/temperature). So does a corpus's share within its direction, unless
    that repeats it too often, or the user has `given` a weight for each corpus.
    """
    exponent = 1 - 1 / temperature
    if given:
        boosts = [given[origin] for origin in corpora.origins]
    else:
        largest = {pairs.languages: pairs.size for pairs in sorted(corpora.train, key=lambda each: each.size)}
        most = float(np.clip(FREE_PASSES / epochs, *BOOSTS))
        boosts = [min((largest[pairs.languages] / pairs.size) ** exponent, most) for pairs in corpora.real]
        boosts += [1.0] * corpora.synthetic  # however few, they are worth no more than real pairs

    sizes: dict[Languages, float] = defaultdict(float)
    for pairs, boost in zip(corpora.train, boosts, strict=True):
        sizes[pairs.languages] += len(pairs) * boost
    weights = [
        boost and boost * (max(sizes.values()) / sizes[pairs.languages]) ** exponent
        for pairs, boost in zip(corpora.train, boosts, strict=True)
    ]
    # Only their ratios matter: keep an epoch as long as the corpora.
    counts = np.array([len(pairs) for pairs in corpora.train])
    return (np.array(weights) * counts.sum() / (counts * weights).sum()).tolist()


def mix(corpora: Corpora, ids: Encoded, stages: list[Stage], vocab_size: int) -> Dataset:
    """Returns the training ids in one dataset, with a column of weights for each stage."""
    parts = []
    for index, rows in enumerate(ids.train):
        choosing = any(stage.chosen[index] < 1 and stage.weights[index] for stage in stages)
        places = ranks(corpora, ids, index, vocab_size) if choosing else np.zeros(len(rows), np.float32)
        columns = [(places < stage.chosen[index]) * stage.weights[index] for stage in stages]
        weights = pa.table(columns, WEIGHTS[: len(stages)])
        write_table(file := corpora.cache.scratch / f"weights-{index}.arrow", weights.schema, [weights])
        parts.append(concatenate_datasets([rows, Dataset.from_file(str(file))], axis=1))
    return concatenate_datasets(parts)


def ranks(corpora: Corpora, ids: Encoded, index: int, vocab_size: int) -> np.ndarray:
    """Returns each pair's place in `corpora.train[index]`, from 0 for the most useful to 1."""
    pairs = corpora.train[index]
    named = [at for at in range(corpora.given_valid) if corpora.valid[at].languages == pairs.languages]

    def build(folder: Path) -> None:
        like = concatenate_datasets([ids.valid[at] for at in named]) if named else None
        np.save(folder / RANKS_FILE, usefulness(ids.train[index], like, vocab_size))

    key = [ids.keys[index], [corpora.valid[at].key for at in named]]
    return np.load(corpora.cache.entry("ranks", key, pairs.size, build) / RANKS_FILE, mmap_mode="r")


def describe_mix(corpora: Corpora, stages: list[Stage], epochs: float) -> list[str]:
    """Returns the lines of the report that say how many passes the run will make, and over which corpus."""
    sizes = np.array([pairs.size for pairs in corpora.train])

    def part(stage: Stage, index: int) -> str:
        count, chosen = stage.passes[index], stage.chosen[index]
        share = count * sizes[index] / (sizes * stage.passes).sum()
        over = f" over its best {chosen:.0%}" if chosen < 1 else ""
        return f"{share:.1%} of the text, {passes(count / chosen)}{over}" if count else "unused"

    lines = [f"The budget should buy about {passes(epochs)} over {sum(map(len, corpora.train)):,} pairs."]
    if len(stages) > 1 or stages[0].chosen != [1]:
        for index, pairs in enumerate(corpora.train):
            final = "".join(f"; in the last {stage.share:.0%}, {part(stage, index)}" for stage in stages[1:])
            lines.append(f"{pairs.name}: {len(pairs):,} pairs; {part(stages[0], index)}{final}.")
    return lines


def passes(count: float) -> str:
    return f"{count:,.0f} passes" if count >= 10 else f"{count:.2g} passes"

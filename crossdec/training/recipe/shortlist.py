"""Learning a shortlist from the training pairs, by IBM Model 1 (Brown et al., 1993)."""

from pathlib import Path

import datasets
import numpy as np
from safetensors.numpy import load_file, save_file
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.batches import shuffled_pairs
from crossdec.data.corpus import load_corpus
from crossdec.data.word_alignment import Links
from crossdec.errors import InputError
from crossdec.storage.shortlist import Shortlist
from crossdec.training.recipe.corpora import Corpora
from crossdec.training.recipe.dataset import Encoded
from crossdec.translation.translator import choose_direction

LIKELY = 0.005  # a translation is listed if it has this share of its source token's
EXPLAINS = 0.1  # or if that source token accounts for this share of its uses
FREQUENT = 100  # the most common target tokens are always allowed
# With a vocabulary made for other text, words are cut into pieces that the alignment predicts badly.
PRETRAINED_COVERAGE = 0.99
FILE = "arrays.safetensors"  # in the cache


def learn_from_run(
    corpora: Corpora, ids: Encoded, tokenizer: PreTrainedTokenizerBase, size: int
) -> Shortlist:
    """Learns a shortlist from a run's training pairs, or takes it from the cache."""

    def build(folder: Path) -> None:
        shortlist = learn_shortlist(datasets.concatenate_datasets(ids.train), tokenizer, size)
        save_file(vars(shortlist), folder / FILE)

    return Shortlist(**load_file(corpora.cached("shortlist", [ids.keys, size], build) / FILE))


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
    return learn_shortlist(ids, tokenizer, config.vocab_size, PRETRAINED_COVERAGE)


def learn_shortlist(
    pairs: datasets.Dataset, tokenizer: PreTrainedTokenizerBase, size: int, coverage: float = 0
) -> Shortlist:
    """Learns a shortlist from the columns `input_ids` and `labels`, whose ids are all below `size`.

    The most common tokens are always allowed, up to those that make up the share `coverage` of the labels.
    """
    links = Links(shuffled_pairs(pairs), size)
    sources, targets, counts = links.sources, links.targets, links.counts()
    likely = counts >= LIKELY * np.bincount(sources, counts)[sources]
    explains = counts >= EXPLAINS * np.bincount(targets, counts)[targets]
    sources, targets = sources[likely | explains], targets[likely | explains]

    uses = np.zeros(size, dtype=np.int64)
    for rows in pairs.with_format("arrow").iter(10_000):
        uses += np.bincount(rows["labels"].combine_chunks().flatten(), minlength=size)
    used = np.flatnonzero(uses)
    # Single characters spell any name or number, whatever pieces it had in the source.
    characters = [token for token in used.tolist() if len(tokenizer.decode([token]).strip().encode()) <= 1]
    unexplained = np.setdiff1d(used, targets)  # no one word calls for these, or the sample missed them
    ranked = used[np.argsort(-uses[used], kind="stable")]
    frequent = ranked[: max(FREQUENT, int(uses[ranked].cumsum().searchsorted(coverage * uses.sum())))]
    always = np.unique([*characters, *unexplained, *frequent])
    listed = ~np.isin(targets, always)
    return Shortlist(always, sources[listed], targets[listed])

"""Learning a shortlist, which is the tokens that each side of a corpus uses."""

from collections.abc import Iterable

import datasets
import numpy as np
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.corpus import load_corpus
from crossdec.errors import InputError
from crossdec.storage.shortlist import Shortlist
from crossdec.translation.translator import choose_direction


def learn_shortlist(corpora: Iterable[datasets.Dataset]) -> Shortlist:
    """Learns a shortlist from the columns `input_ids` and `labels`."""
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

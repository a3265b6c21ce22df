"""Learning a shortlist from the training pairs, by IBM Model 1 (Brown et al., 1993)."""

import datasets
import numpy as np
from transformers import PreTrainedTokenizerBase

from crossdec.data.batches import shuffled_pairs
from crossdec.data.shortlist import Shortlist

MAX_LINKS = 10_000_000  # between a source token and a target token of one pair; it bounds time and memory
ITERATIONS = 3
LIKELY = 0.005  # a translation is listed if it has this share of its source token's
EXPLAINS = 0.1  # or if that source token accounts for this share of its uses
FREQUENT = 100  # the most common target tokens are always allowed


def learn_shortlist(pairs: datasets.Dataset, tokenizer: PreTrainedTokenizerBase, size: int) -> Shortlist:
    """`pairs` holds `input_ids` and `labels`, all below `size`."""
    sources, targets, counts = align(pairs, size)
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
    frequent = used[np.argsort(-uses[used], kind="stable")[:FREQUENT]]
    always = np.unique([*characters, *unexplained, *frequent])
    listed = ~np.isin(targets, always)
    return Shortlist(always, sources[listed], targets[listed])


def align(pairs: datasets.Dataset, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Source tokens, target tokens, and how often the one is expected to have given rise to the other."""
    links, widths, total = [], [], 0
    for source, target in shuffled_pairs(pairs):
        links.append(np.add.outer(target, np.multiply(source, size)).ravel())
        widths += [len(source)] * len(target)  # each target token's links lie together
        if (total := total + len(links[-1])) >= MAX_LINKS:
            break
    distinct, kinds = np.unique(np.concatenate(links), return_inverse=True)
    sources, targets = np.divmod(distinct, size)
    starts = np.cumsum(widths) - widths

    probabilities = np.ones(len(distinct))  # of the target token, given the source token
    for _ in range(ITERATIONS):
        shares = probabilities[kinds]
        shares /= np.add.reduceat(shares, starts).repeat(widths)
        counts = np.bincount(kinds, shares)
        probabilities = counts / np.bincount(sources, counts)[sources]
    return sources, targets, counts

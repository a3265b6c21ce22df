"""Minimum Bayes risk: of several translations, prefer the one that is most like the model's samples."""

from collections import Counter

import numpy as np

from crossdec.engines.interface import Hypothesis
from crossdec.translation.codec import Codec

ORDER, BETA = 6, 2  # chrF's longest character n-gram, and the weight of recall


def by_consensus(searched: list[Hypothesis], samples: list[Hypothesis], codec: Codec) -> list[Hypothesis]:
    """All of them, by falling mean chrF against the samples. No sample is compared with itself."""
    candidates = searched + samples
    scores = pairwise_chrf([codec.decode(candidate.ids)[0] for candidate in candidates])
    counts = 1 - np.eye(len(candidates))
    counts[:, : len(searched)] = 0
    utility = (scores * counts).sum(axis=1) / counts.sum(axis=1)
    return [candidates[row] for row in np.argsort(-utility, kind="stable")]


def pairwise_chrf(texts: list[str]) -> np.ndarray:
    """sacreBLEU's chrF from 0 to 1, (hypotheses, references), with one matmul for each order of n-gram."""
    texts = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for n in range(1, ORDER + 1):
        # With a column for each occurrence of an n-gram, a dot product is the clipped count of matches.
        columns: dict[tuple[str, int], int] = {}
        rows = [
            [
                columns.setdefault((gram, occurrence), len(columns))
                for gram, count in Counter(text[at : at + n] for at in range(len(text) - n + 1)).items()
                for occurrence in range(count)
            ]
            for text in texts
        ]
        has = np.zeros((len(texts), len(columns)), np.float32)
        for row, found in enumerate(rows):
            has[row, found] = 1
        matches, sizes = has @ has.T, has.sum(axis=1)
        precision += matches / np.maximum(sizes[:, None], 1)
        recall += matches / np.maximum(sizes[None, :], 1)
        orders += np.outer(sizes > 0, sizes > 0)
    precision, recall = precision / np.maximum(orders, 1), recall / np.maximum(orders, 1)
    return (1 + BETA**2) * precision * recall / np.maximum(BETA**2 * precision + recall, 1e-16)

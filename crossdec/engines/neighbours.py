"""Nearest-neighbour decoding (kNN-MT, Khandelwal et al. 2021), with a few examples for each sentence.

A key is the decoder's last state before it writes a token of an example. At each step the keys that are
nearest to the present state vote for their tokens, and the vote is mixed with the model's own distribution.
The constants were chosen on the validation sets of several applications, for two models at once.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from crossdec.engines import Example
from crossdec.search import Decoding

NEIGHBOURS = 16
# A key's score weighs its cosine, its example's similarity and the model's log-probability of its token.
COSINE, SIMILARITY, AGREEMENT, LEAST_AGREEMENT = 12.3, 3.0, 0.18, -10.0
# The vote's log-odds rise with the keys' total score, and fall with the model's highest probability.
TRUST, SURE_MODEL, BASE_ODDS, MAX_ODDS = 0.74, -2.8, -6.5, 4.0


class ShowsStates(Decoding, Protocol):
    """A decoding that keeps the decoder's last states of its latest step, (rows, d_model)."""

    @property
    def states(self) -> Tensor: ...


class Standardiser:
    """Makes states comparable by their cosine: each dimension is standardised as in a `sample` of them."""

    def __init__(self, sample: Tensor) -> None:
        self.mean, self.spread = sample.float().mean(dim=0), sample.float().std(dim=0) + 1e-6

    def __call__(self, states: Tensor) -> Tensor:
        return F.normalize((states.float() - self.mean) / self.spread, dim=-1)


class NeighbourDecoding:
    """A decoding in which each sentence's examples have a vote. `keys` has those of each example."""

    def __init__(
        self,
        examples: Sequence[Sequence[Example]],
        keys: Sequence[Sequence[np.ndarray]],  # each is (len(labels), d_model)
        standardise: Standardiser,
        decoding: ShowsStates,
    ) -> None:
        self.decoding, self.standardise, device = decoding, standardise, standardise.mean.device
        sizes = [sum(map(len, own)) for own in keys]
        shape = len(sizes), max(sizes)  # (batch, keys). A key that only pads has no weight in a vote.
        padded = np.zeros((*shape, len(standardise.mean)), np.float16)
        tokens, priors = np.zeros(shape, np.int64), np.full(shape, -1e4, np.float32)
        for row, (own, size) in enumerate(zip(examples, sizes, strict=True)):
            np.concatenate(keys[row], out=padded[row, :size])
            tokens[row, :size] = [token for one in own for token in one.labels]
            priors[row, :size] = [SIMILARITY * one.similarity for one in own for _ in one.labels]
        self.keys = torch.as_tensor(padded, device=device).float()
        self.tokens, self.priors = (torch.as_tensor(each, device=device) for each in (tokens, priors))
        self.sentences = torch.arange(len(sizes), device=device)  # of each row

    def step(self, tokens: Tensor) -> Tensor:
        logits = self.decoding.step(tokens).float()
        scores, voted = self.nearest(self.standardise(self.decoding.states))  # (rows, neighbours)
        total, own = logits.logsumexp(dim=1, keepdim=True), logits.gather(1, voted)
        scores += AGREEMENT * (own - total).clamp(min=LEAST_AGREEMENT)

        sureness = (logits.amax(dim=1, keepdim=True) - total).exp()
        odds = TRUST * scores.logsumexp(dim=1, keepdim=True) + SURE_MODEL * sureness + BASE_ODDS
        shares = (scores.softmax(dim=1)[:, None] * (voted[:, :, None] == voted[:, None])).sum(dim=2)
        # Once the search has normalised them, these are (model + odds · vote) / (1 + odds).
        return logits.scatter_(
            1, voted, torch.logaddexp(own, total + odds.clamp(max=MAX_ODDS) + shares.log())
        )

    def nearest(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and the tokens of each row's best keys. A sentence's beams query them in one matmul."""
        sentences = self.sentences
        beams = torch.arange(len(sentences), device=sentences.device) - torch.searchsorted(
            sentences, sentences
        )
        grid = queries.new_zeros(len(self.keys), int(beams.max()) + 1, queries.shape[1])
        grid[sentences, beams] = queries
        scores = torch.baddbmm(self.priors[:, None], grid, self.keys.mT, alpha=COSINE)[sentences, beams]
        best, places = scores.topk(min(NEIGHBOURS, scores.shape[1]))
        return best, self.tokens[sentences[:, None], places]

    def select(self, parents: list[int]) -> None:
        self.decoding.select(parents)
        self.sentences = self.sentences[parents]
        live, renumbered = self.sentences.unique(return_inverse=True)
        if len(live) <= 0.5 * len(self.keys):  # enough have finished to repay copying the others
            self.keys, self.tokens, self.priors = self.keys[live], self.tokens[live], self.priors[live]
            self.sentences = renumbered

"""Nearest-neighbour decoding (kNN-MT, Khandelwal et al. 2021), with a few examples for each sentence.

A key is the decoder's last state before it writes a token of an example. At each step the keys vote for their
tokens, the more the nearer they are to the present state. The vote is mixed with the model's distribution.

The vote is a kernel ridge regression, where the paper takes a weighted mean. Keys that are alike but
disagree, as those of "Load the file" and "Save the file" do, then count only by what tells them apart.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from crossdec.engines import Guide
from crossdec.search import Decoding

# These were chosen on the validation sets of three applications, for two models at once.
SHARPNESS, RIDGE = 1.5, 0.1  # of the kernel, exp(SHARPNESS · (cosine − 1)), and of the regression
# A token's log-odds against the whole model rise with its vote, and with the model's log-probability of it.
# They fall with the model's highest probability.
BASE, VOTE, LOG_VOTE, AGREEMENT, SURENESS = 2.0, 3.0, 2.0, 0.1, -3.0
LEAST_AGREEMENT = -10.0
DOUBT = 3.0  # is taken from the log-odds for each degree of doubt, so that a sure model has its way


class ShowsStates(Decoding, Protocol):
    """A decoding that keeps the decoder's last states of its latest step, (rows, d_model)."""

    @property
    def states(self) -> Tensor: ...


class Standardiser:
    """Makes states comparable by their cosine: each dimension is standardised as in a `sample` of them."""

    def __init__(self, sample: Tensor) -> None:
        self._mean, self._spread = sample.float().mean(dim=0), sample.float().std(dim=0) + 1e-6

    def __call__(self, states: Tensor) -> Tensor:
        return F.normalize((states.float() - self._mean) / self._spread, dim=-1)


class NeighbourDecoding:
    """A decoding in which each sentence's examples have a vote."""

    def __init__(
        self,
        guides: Sequence[Guide],
        keys: Sequence[Tensor],  # for each sentence, those of all its examples: (keys, d_model)
        standardise: Standardiser,
        decoding: ShowsStates,
    ) -> None:
        self.decoding, self.standardise = decoding, standardise
        self.keys = pad_sequence(list(keys), batch_first=True)  # (batch, keys, d_model)
        self.bases = self.keys.new_tensor([[BASE - DOUBT * guide.doubt] for guide in guides])
        labels = [[token for example in guide.examples for token in example.labels] for guide in guides]
        candidates = [list(dict.fromkeys(own)) for own in labels]
        width = max(map(len, candidates))
        # A short list repeats its first token, and that token's column of the weights.
        self.tokens = torch.tensor([own + own[:1] * (width - len(own)) for own in candidates]).to(
            self.keys.device
        )
        weights = []
        for own, following, tokens in zip(keys, labels, self.tokens, strict=True):
            gram = kernel(own @ own.T)
            gram.diagonal().add_(RIDGE)
            is_followed = tokens.new_tensor(following)[:, None] == tokens
            weights.append(torch.cholesky_solve(is_followed.float(), torch.linalg.cholesky(gram)))
        self.weights = pad_sequence(weights, batch_first=True)  # (batch, keys, candidates)
        self.sentences = torch.arange(len(keys), device=self.keys.device)  # of each row

    def step(self, tokens: Tensor) -> Tensor:
        logits = self.decoding.step(tokens).float()
        candidates, votes = self.tokens[self.sentences], self.votes(self.standardise(self.decoding.states))
        own, total = logits.gather(1, candidates), logits.logsumexp(dim=1, keepdim=True)
        odds = self.bases[self.sentences] + VOTE * votes + LOG_VOTE * votes.clamp(min=0).log()
        odds += AGREEMENT * (own - total).clamp(min=LEAST_AGREEMENT)
        odds += SURENESS * (logits.amax(dim=1, keepdim=True) - total).exp()
        mixed = torch.logaddexp(own, total + odds)  # the search normalises them
        return logits.scatter_(1, candidates, mixed)

    def votes(self, queries: Tensor) -> Tensor:
        """Each row's votes for its sentence's candidates. A token whose key is the query gets about 1."""
        rows = self.sentences
        beams = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        grid = queries.new_zeros(len(self.keys), int(beams.max()) + 1, queries.shape[1])
        grid[rows, beams] = queries
        return (kernel(grid @ self.keys.mT) @ self.weights)[rows, beams]

    def select(self, parents: list[int]) -> None:
        self.decoding.select(parents)
        self.sentences = self.sentences[parents]
        live, renumbered = self.sentences.unique(return_inverse=True)
        if len(live) <= 0.5 * len(self.keys):  # enough have finished to repay copying the others
            self.keys, self.tokens, self.weights = self.keys[live], self.tokens[live], self.weights[live]
            self.sentences = renumbered
            self.bases = self.bases[live]


def kernel(cosines: Tensor) -> Tensor:
    return cosines.sub_(1).mul_(SHARPNESS).exp_()

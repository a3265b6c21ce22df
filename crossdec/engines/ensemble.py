"""Several models as one, for the search."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from crossdec.search import Decoding


class Ensemble:
    """Averages its members' probabilities at each step. They must share a target vocabulary."""

    def __init__(self, members: Sequence[Decoding]) -> None:
        self.members = members

    def step(self, tokens: Tensor) -> Tensor:
        scores = torch.stack([member.step(tokens).float().log_softmax(dim=-1) for member in self.members])
        return scores.logsumexp(dim=0) - math.log(len(self.members))

    def select(self, parents: list[int]) -> None:
        for member in self.members:
            member.select(parents)

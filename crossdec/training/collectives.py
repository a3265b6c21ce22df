"""Agreeing on a few numbers among the processes, without making any of them wait for its GPU."""

from collections.abc import Sequence

import torch
from torch import distributed


class HostGroup:
    """All-reduce in host memory, through gloo. Every process must make the same calls in the same order."""

    def __init__(self, processes: int) -> None:
        self.group = distributed.new_group(backend="gloo") if processes > 1 else None

    def maximum(self, values: Sequence[float]) -> list[float]:
        return self.reduce(values, "MAX")

    def total(self, value: int) -> int:
        return int(self.reduce([value], "SUM")[0])

    def reduce(self, values: Sequence[float], operation: str) -> list[float]:
        if self.group is None:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation), self.group)
        return tensor.tolist()

# crossdec core: this file is copied into every saved model.
"""Positions that self-attention sees as distances: rotary embeddings, and T5's relative position bias."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .configuration import CrossDecConfig


class Rotary(nn.Module):
    """Turns each query and key by angles that grow with its position (Su et al., 2021).

    A score then depends on the distance between the two. Dimension i is paired with i + head_dim / 2.
    """

    def __init__(self, head_dim: int, theta: float) -> None:
        super().__init__()
        self.head_dim, self.theta = head_dim, theta

    def waves(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:  # (length, head_dim)
        i = torch.arange(0, self.head_dim, 2, device=positions.device, dtype=torch.float32)
        angle = positions[:, None] / self.theta ** (i / self.head_dim)
        cos, sin = angle.cos().to(dtype), angle.sin().to(dtype)
        return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)

    def forward(self, query: Tensor, key: Tensor, past_len: int | Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = self.waves(torch.arange(query.shape[2], device=query.device) + past_len, query.dtype)
        return turn(query, cos, sin), turn(key, cos, sin)


def turn(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x * cos + x.roll(x.shape[-1] // 2, dims=-1) * sin


class NoRotation(nn.Module):
    def forward(self, query: Tensor, key: Tensor, past_len: int | Tensor) -> tuple[Tensor, Tensor]:
        return query, key


def rotation(config: CrossDecConfig, head_dim: int) -> nn.Module:
    return Rotary(head_dim, config.rope_theta) if config.position_embedding_type == "rotary" else NoRotation()


class RelativeBias(nn.Module):
    """A learned number for each head and range of distances, added to the scores (Raffel et al., 2020)."""

    def __init__(self, config: CrossDecConfig, heads: int, layers: int, is_causal: bool) -> None:
        super().__init__()
        self.buckets, self.is_causal = config.relative_attention_num_buckets, is_causal
        self.max_distance = config.relative_attention_max_distance
        count = 1 if config.share_relative_attention_bias else layers
        self.tables = nn.ModuleList(nn.Embedding(self.buckets, heads) for _ in range(count))

    def bucket(self, offset: Tensor) -> Tensor:
        """The row for a key that is `offset` places after its query.

        Half of the rows hold one short distance each, and the rest hold ranges that widen geometrically.
        The encoder has one such set of rows for earlier keys and one for later keys.
        """
        rows = self.buckets if self.is_causal else self.buckets // 2
        distance = (-offset).clamp(min=0) if self.is_causal else offset.abs()
        exact = rows // 2
        share = (distance.clamp(min=exact).float() / exact).log() / math.log(self.max_distance / exact)
        far = (exact + (share * (rows - exact)).long()).clamp(max=rows - 1)
        row = torch.where(distance < exact, distance, far)
        return row if self.is_causal else row + rows * (offset > 0)

    def for_layers(self, past_len: int, length: int, key_len: int, device: torch.device) -> Iterator[Tensor]:
        """Each layer's bias in turn, (1, heads, length, key_len)."""
        queries, keys = torch.arange(length, device=device) + past_len, torch.arange(key_len, device=device)
        rows = self.bucket(keys - queries[:, None])
        biases = (table(rows).permute(2, 0, 1)[None].contiguous() for table in self.tables)
        return itertools.repeat(next(biases)) if len(self.tables) == 1 else biases


class NoBias(nn.Module):
    def for_layers(self, past_len: int, length: int, key_len: int, device: torch.device) -> Iterator[None]:
        return itertools.repeat(None)


def position_bias(config: CrossDecConfig, heads: int, layers: int, is_causal: bool) -> RelativeBias | NoBias:
    relative = config.position_embedding_type == "relative"
    return RelativeBias(config, heads, layers, is_causal) if relative else NoBias()

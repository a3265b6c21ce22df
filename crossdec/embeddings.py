# crossdec core: this file is copied into every saved model.
"""Token embeddings and positions (sections 3.4 and 3.5 of the paper).

The paper adds a positional encoding to each embedding. Rotary positions and T5's relative bias act inside
self-attention instead.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration import CrossDecConfig


class TokenEmbedding(nn.Embedding):
    """A token's row of the table, times √d_model. As in BART, `inputs_embeds` stand for this result."""

    def __init__(self, config: CrossDecConfig, vocab_size: int) -> None:
        super().__init__(vocab_size, config.d_model)
        # PEFT reads this attribute by its name.
        self.embed_scale = math.sqrt(config.d_model) if config.scale_embedding else 1.0

    def forward(self, input_ids: Tensor) -> Tensor:
        return super().forward(input_ids) * self.embed_scale


def sinusoids(rows: int, d_model: int, layout: str, device: torch.device) -> Tensor:  # (rows, d_model)
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is its cosine.

    "interleaved" is the paper's order. "halves" puts all the sines first, as Marian does. "fairseq" does
    too, and spreads the wavelengths so that the last divisor is exactly 10000.
    """
    position = torch.arange(rows, dtype=torch.float64, device="cpu")[:, None]
    i = torch.arange((d_model + 1) // 2, dtype=torch.float64, device="cpu")
    if layout == "fairseq":
        angle = position / 10000 ** (i[: d_model // 2] / max(d_model // 2 - 1, 1))
        table = F.pad(torch.cat([angle.sin(), angle.cos()], dim=-1), (0, d_model % 2))
    else:
        angle = position / 10000 ** (2 * i / d_model)
        waves = [angle.sin(), angle.cos()]
        joined = torch.cat(waves, dim=-1) if layout == "halves" else torch.stack(waves, dim=-1).flatten(1)
        table = joined[:, :d_model]
    return table.float().to(device)


cached_sinusoids = functools.lru_cache(maxsize=16)(sinusoids)


class SinusoidalPositions(nn.Module):
    """Looks positions up in `sinusoids`. As a buffer, the table would load uninitialised or be rounded."""

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__()
        self.rows = config.position_offset + config.max_position_embeddings
        self.d_model = config.d_model
        self.layout = config.sinusoid_layout

    def forward(self, positions: Tensor) -> Tensor:
        # Tracing, as in torch.export, makes tensors without values, which must stay out of the cache.
        traced = torch.compiler.is_compiling() or type(positions) is not Tensor
        table = sinusoids if traced else cached_sinusoids
        return table(self.rows, self.d_model, self.layout, positions.device)[positions]


class NoPositions(nn.Module):
    """Adds nothing, for a model with rotary positions or a relative bias."""

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__()
        self.d_model = config.d_model

    def forward(self, positions: Tensor) -> Tensor:
        return torch.zeros(self.d_model, device=positions.device).expand(*positions.shape, -1)


def position_embedding(config: CrossDecConfig) -> nn.Module:
    if config.position_embedding_type == "learned":
        return nn.Embedding(config.position_offset + config.max_position_embeddings, config.d_model)
    if config.position_embedding_type == "sinusoidal":
        return SinusoidalPositions(config)
    return NoPositions(config)


def count_positions(real: Tensor | None, past_len: int, length: int, device: torch.device) -> Tensor:
    """Each token's position, (batch or 1, length), counted from its row's first token that is not padding."""
    positions = torch.arange(length, device=device)[None] + past_len
    if real is None:
        return positions
    return (positions - real.bool().int().argmax(dim=-1, keepdim=True).to(device)).clamp(min=0)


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
    """Rotate each pair of dimensions by the angles that `Rotary.waves` gave."""
    return x * cos + x.roll(x.shape[-1] // 2, dims=-1) * sin


class RelativeBias(nn.Module):
    """A learned number for each head and range of distances, added to the scores (Raffel et al., 2020)."""

    def __init__(self, config: CrossDecConfig, side: str, layers: int) -> None:
        super().__init__()
        self.buckets, self.is_causal = config.relative_attention_num_buckets, side == "decoder"
        self.max_distance = config.relative_attention_max_distance
        heads, count = config.head_shape(side)[0], 1 if config.share_relative_attention_bias else layers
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

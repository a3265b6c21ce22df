# crossdec core: this file is copied into every saved model.
"""Positional encodings (section 3.5 of the paper)."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration import CrossDecConfig


@functools.lru_cache(maxsize=16)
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


class SinusoidalPositions(nn.Module):
    """The table is no buffer, because transformers would load one uninitialised and round it to bf16."""

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__()
        self.rows = config.position_offset + config.max_position_embeddings
        self.d_model = config.d_model
        self.layout = config.sinusoid_layout

    def forward(self, positions: Tensor) -> Tensor:
        return sinusoids(self.rows, self.d_model, self.layout, positions.device)[positions]


def position_embedding(config: CrossDecConfig) -> nn.Module:
    if config.position_embedding_type == "learned":
        return nn.Embedding(config.position_offset + config.max_position_embeddings, config.d_model)
    return SinusoidalPositions(config)


def count_positions(real: Tensor | None, past_len: int, length: int, device: torch.device) -> Tensor:
    """(batch or 1, length), from each row's first real token, so that left padding changes nothing."""
    positions = torch.arange(length, device=device)[None] + past_len
    if real is None:
        return positions
    return (positions - real.bool().int().argmax(dim=-1, keepdim=True).to(device)).clamp(min=0)

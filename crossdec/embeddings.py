# crossdec core: this file is copied into every saved model.
"""Token embeddings and the positional encodings that are added to them (sections 3.4 and 3.5)."""

import functools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration import CrossDecConfig


class TokenEmbedding(nn.Embedding):
    """A token's row of the table, times √d_model. As in BART, `inputs_embeds` stand for this result."""

    def __init__(self, config: CrossDecConfig, vocab_size: int) -> None:
        super().__init__(vocab_size, config.d_model)
        self.embed_scale = (
            math.sqrt(config.d_model) if config.scale_embedding else 1.0
        )  # PEFT reads this name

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
    """The table is not a buffer, because transformers would load one uninitialised and round it to bf16."""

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
    """Adds nothing, for the models whose self-attention knows the positions: see relative_positions.py."""

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__()
        self.d_model = config.d_model

    def forward(self, positions: Tensor) -> Tensor:
        return torch.zeros(self.d_model, device=positions.device).expand(*positions.shape, -1)


def position_embedding(config: CrossDecConfig) -> nn.Module:
    if config.position_embedding_type == "learned":
        return nn.Embedding(config.position_offset + config.max_position_embeddings, config.d_model)
    return (
        SinusoidalPositions(config) if config.position_embedding_type == "sinusoidal" else NoPositions(config)
    )


def count_positions(real: Tensor | None, past_len: int, length: int, device: torch.device) -> Tensor:
    """(batch or 1, length), from each row's first real token, so that left padding changes nothing."""
    positions = torch.arange(length, device=device)[None] + past_len
    if real is None:
        return positions
    return (positions - real.bool().int().argmax(dim=-1, keepdim=True).to(device)).clamp(min=0)

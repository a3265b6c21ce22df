# crossdec core: this file is copied into every saved model.
"""Multi-head attention (section 3.2 of the paper). In every mask, True means "may be looked at"."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache, EncoderDecoderCache

from .configuration import CrossDecConfig

Recorder = Callable[..., None]  # is given every stage of the formula, by keyword


def attend(
    query: Tensor,  # (batch, heads, tgt_len, head_dim)
    key: Tensor,  # (batch, heads, src_len, head_dim)
    value: Tensor,  # (batch, heads, src_len, head_dim)
    visible: Tensor | None,  # broadcasts to (batch, heads, tgt_len, src_len)
    *,
    dropout: float = 0.0,
    fused: bool = False,
    record: Recorder | None = None,
) -> Tensor:  # (batch, heads, tgt_len, head_dim)
    """Z = softmax(Q·Kᵀ / √d_k) · V, for every head at once."""
    if fused and record is None:  # the same formula in one kernel, which keeps no stage
        return fused_attend(query, key, value, visible, dropout)

    scores = query @ key.transpose(-2, -1)
    scaled = scores / math.sqrt(query.shape[-1])
    masked = scaled if visible is None else scaled.masked_fill(~visible, -math.inf)
    weights = masked.softmax(dim=-1)
    z = F.dropout(weights, dropout) @ value

    if record is not None:
        record(
            query=query,
            key=key,
            value=value,
            scores=scores,
            scaled=scaled,
            masked=masked,
            weights=weights,
            z=z,
        )
    return z


def fused_attend(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, dropout: float) -> Tensor:
    if query.is_cpu and query.requires_grad and query.itemsize < 4:
        # On a CPU the kernel's backward pass is many times slower in half precision.
        with torch.autocast("cpu", enabled=False):
            return fused_attend(query.float(), key.float(), value.float(), visible, dropout).to(query.dtype)
    return F.scaled_dot_product_attention(query, key, value, visible, dropout, is_causal=False)


class MultiHeadAttention(nn.Module):
    """The projections around `attend`: Wq, Wk, Wv before it and W_0 after."""

    def __init__(self, config: CrossDecConfig, heads: int, layer_index: int) -> None:
        super().__init__()
        self.config = config
        self.heads = heads
        self.layer_index = layer_index
        self.q_proj = nn.Linear(config.d_model, config.d_model)
        self.k_proj = nn.Linear(config.d_model, config.d_model)
        self.v_proj = nn.Linear(config.d_model, config.d_model)
        self.out_proj = nn.Linear(config.d_model, config.d_model)

    def split_heads(self, x: Tensor) -> Tensor:
        """(batch, length, d_model) -> (batch, heads, length, head_dim)"""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.split_heads(self.k_proj(x)), self.split_heads(self.v_proj(x))

    def look(
        self, x: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, record: Recorder | None
    ) -> Tensor:
        """M = Concat(Z_1 … Z_h) · W_0, with the queries taken from x."""
        z = attend(
            self.split_heads(self.q_proj(x)),
            key,
            value,
            visible,
            dropout=self.config.attention_dropout if self.training else 0.0,
            fused=self.config._attn_implementation == "sdpa",
            record=record,
        )
        return self.out_proj(z.transpose(1, 2).flatten(2))


class SelfAttention(MultiHeadAttention):
    """A sequence looks at itself. The cache holds the keys and values of its earlier tokens."""

    def forward(
        self, x: Tensor, visible: Tensor | None, cache: Cache | None = None, record: Recorder | None = None
    ) -> Tensor:
        key, value = self.keys_and_values(x)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_index)
        return self.look(x, key, value, visible, record)


class CrossAttention(MultiHeadAttention):
    """The target looks at the encoder's output, whose keys and values are the same at every step."""

    def forward(
        self,
        x: Tensor,
        source: Tensor,
        visible: Tensor | None,
        cache: EncoderDecoderCache | None = None,
        record: Recorder | None = None,
    ) -> Tensor:
        if cache is not None and cache.is_updated.get(self.layer_index):
            stored = cache.cross_attention_cache.layers[self.layer_index]
            key, value = stored.keys, stored.values
        else:
            key, value = self.keys_and_values(source)
            if cache is not None:
                cache.cross_attention_cache.update(key, value, self.layer_index)
                cache.is_updated[self.layer_index] = True
        return self.look(x, key, value, visible, record)


class WeightsRecorder:
    """Keeps the attention weights, layer after layer, for `output_attentions`."""

    def __init__(self) -> None:
        self.weights: tuple[Tensor, ...] = ()

    def __call__(self, weights: Tensor, **other_stages: Tensor) -> None:
        self.weights += (weights,)


def padding_mask(real: Tensor | None) -> Tensor | None:
    """Hide padding: (batch, src_len) -> (batch, 1, 1, src_len)."""
    if real is None:
        return None
    real = real.bool()
    # A softmax over nothing is NaN, so a row of padding alone sees all of it.
    return (real | ~real.any(dim=-1, keepdim=True))[:, None, None, :]


def causal_mask(
    real: Tensor | None, past_len: int, tgt_len: int, key_len: int, device: torch.device
) -> Tensor:
    """Hide later positions and padding: (batch, past_len + tgt_len) -> (batch, 1, tgt_len, key_len)."""
    queries = torch.arange(tgt_len, device=device)[:, None] + past_len
    keys = torch.arange(key_len, device=device)
    visible = (keys <= queries)[None, None]
    if real is None:
        return visible
    # A cache of fixed size has more keys than there are tokens yet.
    visible = visible & F.pad(real.bool(), (0, key_len - real.shape[1]))[:, None, None, :]
    # Padding before the first token would see nothing, so it sees itself.
    return visible | ((keys == queries) & ~visible.any(dim=-1, keepdim=True))

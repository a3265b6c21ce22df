# crossdec core: this file is copied into every saved model.
"""Multi-head attention and its masks (section 3.2 of the paper). True in a mask lets a query see a key."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache, EncoderDecoderCache

from .attention_kernels import needs_formula, repeat_heads, run_kernel
from .configuration import CrossDecConfig
from .embeddings import Rotary

Recorder = Callable[..., None]  # is given every stage of the formula, by keyword


def attend(
    query: Tensor,  # (batch, heads, tgt_len, head_dim)
    key: Tensor,  # (batch, heads, src_len, head_dim)
    value: Tensor,  # (batch, heads, src_len, head_dim)
    visible: Tensor | None,  # broadcasts to (batch, heads, tgt_len, src_len); False hides a key
    bias: Tensor | None,  # (1, heads, tgt_len, src_len): T5's relative position bias
    scale: float,  # 1 / √d_k
    dropout: float = 0.0,
    record: Recorder | None = None,
) -> Tensor:  # (batch, heads, tgt_len, head_dim)
    """Z = softmax(Q·Kᵀ / √d_k) · V, for every head at once."""
    scores = query @ key.transpose(-2, -1)
    scaled = scores * scale
    biased = scaled if bias is None else scaled + bias
    masked = biased if visible is None else biased.masked_fill(~visible, -math.inf)
    weights = masked.softmax(dim=-1)
    z = F.dropout(weights, dropout) @ value

    if record is not None:
        stages = {"scores": scores, "scaled": scaled, "bias": bias, "masked": masked, "weights": weights}
        record(query=query, key=key, value=value, z=z, **stages)
    return z


class MultiHeadAttention(nn.Module):
    """The projections around `attend`: Wq, Wk, Wv before it and W_0 after."""

    is_causal = False

    def __init__(self, config: CrossDecConfig, side: str, layer_idx: int) -> None:
        super().__init__()
        self.config, self.layer_idx = config, layer_idx
        self.heads, self.key_value_heads, self.head_dim = config.head_shape(side)
        self.num_key_value_groups = self.heads // self.key_value_heads  # transformers' kernels read this name
        self.scale = 1 / math.sqrt(self.head_dim) if config.scale_attention else 1.0
        self.q_proj = nn.Linear(config.d_model, self.heads * self.head_dim, config.use_bias)
        self.k_proj = nn.Linear(config.d_model, self.key_value_heads * self.head_dim, config.use_bias)
        self.v_proj = nn.Linear(config.d_model, self.key_value_heads * self.head_dim, config.use_bias)
        self.out_proj = nn.Linear(self.heads * self.head_dim, config.d_model, config.use_bias)

    def split_heads(self, x: Tensor) -> Tensor:
        """(batch, length, heads * head_dim) -> (batch, heads, length, head_dim)"""
        return x.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """K = X·Wk and V = X·Wv, each (batch, key_value_heads, length, head_dim)."""
        return self.split_heads(self.k_proj(x)), self.split_heads(self.v_proj(x))

    def multi_head(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        visible: Tensor | None,
        bias: Tensor | None,
        record: Recorder | None,
    ) -> Tensor:
        """M = Concat(Z_1 … Z_h) · W_0"""
        dropout = self.config.attention_dropout if self.training else 0.0
        if needs_formula(self.config, recording=record is not None):
            key, value = repeat_heads(key, self.heads), repeat_heads(value, self.heads)
            z = attend(query, key, value, visible, bias, self.scale, dropout, record)
        else:  # the same formula in one kernel, or a function that the user has registered
            z = run_kernel(self, query, key, value, visible, bias, dropout, record)
        return self.out_proj(z.transpose(1, 2).flatten(2))


class SelfAttention(MultiHeadAttention):
    """A sequence attends to itself. The cache holds the keys and values of its earlier tokens."""

    def __init__(self, config: CrossDecConfig, side: str, layer_idx: int) -> None:
        super().__init__(config, side, layer_idx)
        self.is_causal = side == "decoder"
        is_rotary = config.position_embedding_type == "rotary"
        self.rotate = Rotary(self.head_dim, config.rope_theta) if is_rotary else None

    def forward(
        self,
        x: Tensor,
        visible: Tensor | None,
        bias: Tensor | None = None,
        cache: Cache | None = None,
        record: Recorder | None = None,
    ) -> Tensor:
        cache = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
        query, (key, value) = self.split_heads(self.q_proj(x)), self.keys_and_values(x)
        if self.rotate:
            query, key = self.rotate(query, key, 0 if cache is None else cache.get_seq_length(self.layer_idx))
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)
        return self.multi_head(query, key, value, visible, bias, record)


class CrossAttention(MultiHeadAttention):
    """The target attends to the encoder's output, whose keys and values are the same at every step."""

    is_cross_attention = True

    def forward(
        self,
        x: Tensor,
        source: Tensor,
        visible: Tensor | None,
        cache: Cache | None = None,
        record: Recorder | None = None,
    ) -> Tensor:
        if not isinstance(cache, EncoderDecoderCache):
            key, value = self.keys_and_values(source)
        elif cache.is_updated.get(self.layer_idx):
            stored = cache.cross_attention_cache.layers[self.layer_idx]
            key, value = stored.keys, stored.values
        else:
            key, value = self.keys_and_values(source)
            cache.cross_attention_cache.update(key, value, self.layer_idx)
            cache.is_updated[self.layer_idx] = True
        return self.multi_head(self.split_heads(self.q_proj(x)), key, value, visible, None, record)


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
    """Hide later positions and padding: (batch, past_len + tgt_len) -> (batch, 1, tgt_len, key_len).

    Without padding the mask is (tgt_len, key_len), by which a kernel knows that it is only causal.
    """
    queries = torch.arange(tgt_len, device=device)[:, None] + past_len
    keys = torch.arange(key_len, device=device)
    visible = keys <= queries
    if real is None:
        return visible
    # A cache of fixed size has more keys than there are tokens yet.
    visible = visible & F.pad(real.bool(), (0, key_len - real.shape[1]))[:, None, None, :]
    # Padding before the first token would see nothing, so it sees itself.
    return visible | ((keys == queries) & ~visible.any(dim=-1, keepdim=True))

# crossdec core: this file is copied into every saved model.
"""Attention masks. In every mask, True means that the query may attend to the key."""

import torch
from torch import Tensor
from torch.nn import functional as F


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

# crossdec core: this file is copied into every saved model.
"""`attn_implementation`: the fused kernels that stand in for `attend`, and functions that users register."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .configuration import CrossDecConfig
from .errors import InputError


def implementation(config: CrossDecConfig) -> Callable[..., Any] | None:
    """The function that transformers has under the config's name for it, or None for "eager"."""
    return ALL_ATTENTION_FUNCTIONS.get(config._attn_implementation)


def is_standard(config: CrossDecConfig) -> bool:
    """Whether attention computes the paper's formula. A function of the user's may compute anything."""
    function = implementation(config)
    return function is None or getattr(function, "__module__", "").startswith("transformers.integrations.")


def needs_formula(config: CrossDecConfig, recording: bool) -> bool:
    """Whether to run `attend` and not a kernel. Recording needs it, since a kernel keeps no stages."""
    return is_standard(config) if recording else implementation(config) is None


def repeat_heads(x: Tensor, heads: int) -> Tensor:
    """Give each query head a copy of the key or value head that its group shares."""
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], dim=1)


def run_kernel(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visible: Tensor | None,
    bias: Tensor | None,
    dropout: float,
    record: Callable[..., None] | None,
) -> Tensor:  # (batch, heads, tgt_len, head_dim)
    """Z, as `attend` gives it, from the function that `attn_implementation` names."""
    name = module.config._attn_implementation
    function = ALL_ATTENTION_FUNCTIONS[name]
    flash = "flash" in name and is_standard(module.config)
    if flash and bias is not None:
        raise InputError(f"{name} cannot add a relative position bias; use attn_implementation='sdpa'.")
    # transformers' flash attention applies the padding of the keys to the queries too.
    if function is sdpa_attention_forward or (flash and hasattr(module, "is_cross_attention")):
        key, value = repeat_heads(key, module.heads), repeat_heads(value, module.heads)
        if bias is not None:
            visible = bias if visible is None else bias.masked_fill(~visible, -math.inf)
        return sdpa(query, key, value, visible, dropout, module.scale)

    mask = kernel_mask(module.config, query, key, visible)
    extras = {} if bias is None else {"position_bias": bias.expand(len(query), -1, -1, -1)}
    z, weights = function(module, query, key, value, mask, dropout=dropout, scaling=module.scale, **extras)
    if record is not None:
        if weights is None:
            raise InputError(f"{name!r} returns no attention weights; use attn_implementation='eager'.")
        record(weights=weights)
    return z.transpose(1, 2)


def sdpa(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, scale: float
) -> Tensor:
    if query.is_cpu and query.requires_grad and query.itemsize < 4:
        # On a CPU the kernel's backward pass is many times slower in half precision.
        mask = mask.float() if mask is not None and mask.is_floating_point() else mask
        with torch.autocast("cpu", enabled=False):
            return sdpa(query.float(), key.float(), value.float(), mask, dropout, scale).to(query.dtype)
    if mask is not None and mask.ndim == 2 and query.shape[2] == key.shape[2]:  # flash takes no mask
        return F.scaled_dot_product_attention(query, key, value, None, dropout, is_causal=True, scale=scale)
    return F.scaled_dot_product_attention(query, key, value, mask, dropout, scale=scale)


def kernel_mask(config: CrossDecConfig, query: Tensor, key: Tensor, visible: Tensor | None) -> Any:
    """The mask in the form that is registered with the function, or else one to add to the scores."""
    if visible is None:
        return None
    batch, tgt_len, src_len = len(query), query.shape[2], key.shape[2]
    table = visible.expand(batch, 1, tgt_len, src_len)[:, 0].contiguous()
    make = ALL_MASK_ATTENTION_FUNCTIONS.get(
        config._attn_implementation, ALL_MASK_ATTENTION_FUNCTIONS["eager"]
    )
    return make(
        batch_size=batch,
        q_length=tgt_len,
        kv_length=src_len,
        mask_function=lambda sentence, head, row, column: table[sentence, row, column],
        attention_mask=table[:, -1],  # the last query sees every key that is not padding
        allow_is_causal_skip=False,
        dtype=query.dtype,
        device=query.device,
        config=config,
    )

# crossdec core: this file is copied into every saved model.
"""The decoder again, one token at a time and only for speed. decoder.py says what it computes.

All the beams of a sentence share its keys and values, and attend as that sentence's queries. This holds for
the target too: each step appends every beam's key, and a mask shows each beam its own ancestors. So choosing
beams moves the mask and never the cache.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import padding_mask

CACHE_BLOCK = 64  # keys that the cache has room for at first; it doubles when full
LARGE = 2**20  # weights from which oneDNN's product repays the cost of calling it

Function = Callable[[Tensor], Tensor]


def linear(*layers: Any) -> Function:
    """The layers side by side, as one product over (rows, d_model)."""
    weight, bias = layers[0].weight, layers[0].bias
    if len(layers) > 1:
        weight, bias = (torch.cat([getattr(each, name) for each in layers]) for name in ("weight", "bias"))
    onednn = torch.backends.mkldnn.enabled and getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    if not (onednn and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= LARGE):
        return lambda x: F.linear(x, weight, bias)

    def product(x: Tensor) -> Tensor:
        if len(x) == 1:
            return F.linear(x, weight, bias)
        if len(x) > 64:
            return onednn(x, weight, bias, "none", [], "")
        # oneDNN rearranges its second factor on every call, so that had better be the small one.
        y = onednn(weight, x, None, "none", [], "").T.contiguous()
        return y if bias is None else y.add_(bias)

    return product


def norm(module: nn.Module) -> Function:
    if not isinstance(module, nn.LayerNorm):
        return lambda x: x
    arguments = module.normalized_shape, module.weight, module.bias, module.eps
    return lambda x: torch.layer_norm(x, *arguments)


class StepLayer:
    def __init__(self, layer: Any) -> None:
        own, cross = layer.self_attn, layer.encoder_attn
        self.qkv, self.self_out = linear(own.q_proj, own.k_proj, own.v_proj), linear(own.out_proj)
        self.cross_q, self.cross_out = linear(cross.q_proj), linear(cross.out_proj)
        self.cross_kv = linear(cross.k_proj), linear(cross.v_proj)
        self.fc1, self.fc2 = linear(layer.fc1), linear(layer.fc2)
        self.activation = torch.relu_ if isinstance(layer.activation, nn.ReLU) else layer.activation
        norms = layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm
        self.norms = [norm(module) for module in norms]


class Step:
    """A model's weights as they are now. It holds nothing about a batch, so threads can share it."""

    def __init__(self, model: Any) -> None:
        decoder, config = model.model.decoder, model.config
        self.heads, self.normalize_before = config.decoder_attention_heads, config.normalize_before
        self.embeddings, self.embed_scale = decoder.embed_tokens.weight, decoder.embed_scale
        positions = torch.arange(config.max_position_embeddings, device=self.embeddings.device)
        self.positions = decoder.embed_positions(positions + config.position_offset).to(self.embeddings)
        self.first_norm, self.last_norm = norm(decoder.layernorm_embedding), norm(decoder.layer_norm)
        self.layers = [StepLayer(layer) for layer in decoder.layers]
        self.lm_head = linear(model.lm_head)

    def start(self, source: Tensor, real: Tensor | None) -> "Batch":
        """Begin on the encoder's output, (batch, src_len, d_model), and its mask, (batch, src_len)."""
        return Batch(self, source, real)


class Batch:
    """The search's `Decoding`. Products run on the live rows, and attention on a grid of (batch, beams)."""

    def __init__(self, weights: Step, source: Tensor, real: Tensor | None) -> None:
        self.weights, self.heads = weights, weights.heads
        self.batch, src_len, d_model = source.shape
        self.head_dim = d_model // self.heads
        self.position = 0

        # Keys and values, for each layer: (batch * heads, length, head_dim). Masks are 0 or −∞.
        flat, shape = source.flatten(0, 1), (self.batch, src_len, self.heads, self.head_dim)
        self.source = [
            [
                project(flat).view(shape).transpose(1, 2).flatten(0, 1).contiguous()
                for project in layer.cross_kv
            ]
            for layer in weights.layers
        ]
        self.source_mask = source.new_zeros(self.batch, self.heads, 1, src_len)
        if (visible := padding_mask(real)) is not None:
            self.source_mask.masked_fill_(~visible.to(source.device), -math.inf)
        self.source_mask = self.source_mask.flatten(0, 1)
        self.target = [[key[:, :0], value[:, :0]] for key, value in self.source]
        self.ancestors = source.new_zeros(self.batch, 0)  # (rows, keys so far)

        self.sentences: list[int] = []
        self.arrange(list(range(self.batch)))

    def step(self, tokens: Tensor) -> Tensor:  # (rows,) -> (rows, vocab)
        weights = self.weights
        if self.position == len(weights.positions):
            raise ValueError(
                f"The decoder's input has {self.position + 1} tokens, and it takes from 1 to "
                f"max_position_embeddings={self.position}."
            )
        x = (
            weights.embeddings.index_select(0, tokens) * weights.embed_scale
            + weights.positions[self.position]
        )
        x = weights.first_norm(x)
        self.position += 1
        self.extend()

        sublayers = self.self_attention, self.cross_attention, self.feed_forward
        for index, layer in enumerate(weights.layers):
            for sublayer, normalize in zip(sublayers, layer.norms, strict=True):
                if weights.normalize_before:
                    x = sublayer(normalize(x), layer, index).add_(x)
                else:
                    x = normalize(sublayer(x, layer, index).add_(x))
        return weights.lm_head(weights.last_norm(x))

    def self_attention(self, x: Tensor, layer: StepLayer, index: int) -> Tensor:
        query, key, value = self.to_grid(layer.qkv(x))
        length = self.ancestors.shape[1]
        keys, values = self.target[index]
        keys.narrow(1, length - self.beams, self.beams).copy_(key)
        values.narrow(1, length - self.beams, self.beams).copy_(value)
        z = attend(query, keys.narrow(1, 0, length), values.narrow(1, 0, length), self.target_mask)
        return layer.self_out(self.to_rows(z))

    def cross_attention(self, x: Tensor, layer: StepLayer, index: int) -> Tensor:
        (query,), (keys, values) = self.to_grid(layer.cross_q(x)), self.source[index]
        return layer.cross_out(self.to_rows(attend(query, keys, values, self.source_mask)))

    def feed_forward(self, x: Tensor, layer: StepLayer, index: int) -> Tensor:
        return layer.fc2(layer.activation(layer.fc1(x)))

    def to_grid(self, x: Tensor) -> tuple[Tensor, ...]:
        """(rows, n * d_model) -> n times (batch * heads, beams, head_dim)"""
        if self.row_of_cell is not None:
            x = x.index_select(0, self.row_of_cell)
        x = x.view(self.batch, self.beams, -1, self.heads, self.head_dim).permute(2, 0, 3, 1, 4)
        return x.reshape(-1, self.batch * self.heads, self.beams, self.head_dim).unbind()

    def to_rows(self, z: Tensor) -> Tensor:
        """(batch * heads, beams, head_dim) -> (rows, d_model)"""
        z = (
            z.view(self.batch, self.heads, self.beams, -1)
            .transpose(1, 2)
            .reshape(self.batch * self.beams, -1)
        )
        return z if self.row_of_cell is None else z.index_select(0, self.cell_of_row)

    def extend(self) -> None:
        """Make room for one more key from each beam, which that beam alone may look at."""
        used = self.ancestors.shape[1]
        if used + self.beams > self.target[0][0].shape[1]:
            room = max(CACHE_BLOCK, 2 * used, used + self.beams)
            for pair in self.target:
                for index, old in enumerate(pair):
                    pair[index] = old.new_empty(len(old), room, self.head_dim)
                    pair[index][:, :used] = old[:, :used]
        mask = self.ancestors = torch.cat([self.ancestors, self.own_key], dim=1)
        if self.row_of_cell is not None:
            mask = mask.index_select(0, self.row_of_cell)
        self.target_mask = (
            mask.view(self.batch, 1, self.beams, -1).expand(-1, self.heads, -1, -1).flatten(0, 1)
        )

    def select(self, parents: list[int]) -> None:
        self.ancestors = self.ancestors.index_select(0, self.indices(parents))
        sentences = [self.sentences[row] for row in parents]
        live = sorted(set(sentences))
        if len(live) <= 0.7 * self.batch:  # enough have finished to repay copying the others
            kept = self.indices([each * self.heads + head for each in live for head in range(self.heads)])
            for pair in (*self.source, *self.target):
                pair[:] = [tensor.index_select(0, kept) for tensor in pair]
            self.source_mask = self.source_mask.index_select(0, kept)
            renumbered = {old: new for new, old in enumerate(live)}
            self.batch, self.sentences, sentences = len(live), [], [renumbered[old] for old in sentences]
        if sentences != self.sentences:
            self.arrange(sentences)

    def arrange(self, sentences: list[int]) -> None:
        """Give each row a cell of the grid. An empty cell repeats another row, and its result is dropped."""
        beams = [0] * len(sentences)
        for row in range(1, len(sentences)):
            if sentences[row] == sentences[row - 1]:
                beams[row] = beams[row - 1] + 1
        self.sentences, self.beams = sentences, max(beams) + 1
        self.own_key = self.source_mask.new_full((self.beams, self.beams), -math.inf).fill_diagonal_(0)
        self.own_key = self.own_key.index_select(0, self.indices(beams))
        self.row_of_cell: Tensor | None = None
        if len(sentences) < self.batch * self.beams:
            cells = [sentence * self.beams + beam for sentence, beam in zip(sentences, beams, strict=True)]
            rows = {cell: row for row, cell in enumerate(cells)}
            self.cell_of_row = self.indices(cells)
            self.row_of_cell = self.indices([rows.get(cell, 0) for cell in range(self.batch * self.beams)])

    def indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.source_mask.device)


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    if query.is_cpu and query.itemsize >= 4:  # for so few queries, faster than the fused kernel
        scores = torch.baddbmm(mask, query, keys.mT, alpha=query.shape[-1] ** -0.5)
        return torch.bmm(scores.softmax(dim=-1), values)
    return F.scaled_dot_product_attention(query[None], keys[None], values[None], mask[None])[0]

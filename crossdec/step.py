# crossdec core: this file is copied into every saved model.
"""The decoder again, one token at a time and only for speed. decoder.py says what it computes.

All the beams of a sentence share its keys and values, and attend as that sentence's queries. This holds for
the target too: each step appends every beam's key, and a mask shows each beam its own ancestors. So choosing
beams moves the mask and never the cache.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .errors import InputError
from .fused import FusedLayer, norm, product, round_up
from .masks import padding_mask

CACHE_BLOCK = 16  # keys that the cache has room for at first; it doubles when full


class Step:
    """A model's weights as they are now. It holds nothing about a batch, so threads can share it."""

    def __init__(self, model: Any) -> None:
        decoder, config = model.model.decoder, model.config
        self.heads, self.normalize_before = config.decoder_attention_heads, config.normalize_before
        self.embeddings, self.embed_scale = decoder.embed_tokens.weight, decoder.embed_tokens.embed_scale
        positions = torch.arange(config.max_position_embeddings, device=self.embeddings.device)
        self.positions = decoder.embed_positions(positions + config.position_offset).to(self.embeddings)
        self.first_norm, self.last_norm = norm(decoder.layernorm_embedding), norm(decoder.layer_norm)
        self.layers = [FusedLayer(layer) for layer in decoder.layers]
        self.output = model.lm_head.weight, model.lm_head.bias
        self.lm_head = product(*self.output)

    def only(self, tokens: Tensor) -> "Step":
        """The same decoder with a smaller vocabulary, whose token i is tokens[i]."""
        step, (weight, bias) = copy.copy(self), self.output
        step.embeddings = self.embeddings[tokens]
        padded = F.pad(tokens, (0, round_up(len(tokens)) - len(tokens)))  # or each batch has a new shape
        lm_head = product(weight[padded], None if bias is None else bias[padded])
        step.lm_head = lambda x: lm_head(x)[:, : len(tokens)].contiguous()
        return step

    def start(self, source: Tensor, real: Tensor | None) -> "Stepping":
        """Begin on the encoder's output, (batch, src_len, d_model), and its mask, (batch, src_len)."""
        batch, src_len, d_model = source.shape
        if batch == 1 and source.is_cpu and source.itemsize >= 4 and self.heads * src_len <= 2 * d_model:
            return Single(self, source[0], real)
        return Batch(self, source, real)


class Stepping(ABC):
    """The search's `Decoding`: one token through the layers. A subclass keeps the keys and values."""

    def __init__(self, weights: Step) -> None:
        self.weights, self.heads, self.position = weights, weights.heads, 0

    def step(self, tokens: Tensor) -> Tensor:  # (rows,) -> (rows, vocab)
        weights = self.weights
        if self.position == len(weights.positions):
            raise InputError(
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

    def feed_forward(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor:
        return layer.fc2(layer.activation(layer.fc1(x)))

    @abstractmethod
    def extend(self) -> None:
        """Make room for one more key from each beam, which that beam alone may look at."""

    @abstractmethod
    def self_attention(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor: ...

    @abstractmethod
    def cross_attention(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor: ...

    @abstractmethod
    def select(self, parents: list[int]) -> None: ...


class Batch(Stepping):
    """Products run on the live rows, and attention on a grid of (batch, beams).

    Fewer keys than CACHE_BLOCK are padded to that many, since a CPU's kernels are slow on shorter rows.
    """

    def __init__(self, weights: Step, source: Tensor, real: Tensor | None) -> None:
        super().__init__(weights)
        self.batch, src_len, d_model = source.shape
        self.head_dim = d_model // self.heads

        # Keys and values, for each layer: (batch * heads, length, head_dim). Masks are 0 or −∞.
        flat, shape = source.flatten(0, 1), (self.batch, src_len, self.heads, self.head_dim)
        self.source = [
            [
                lengthen(project(flat).view(shape).transpose(1, 2), 2, 0).flatten(0, 1).contiguous()
                for project in layer.cross_kv
            ]
            for layer in weights.layers
        ]
        self.source_mask = source.new_zeros(self.batch, self.heads, 1, src_len)
        if (visible := padding_mask(real)) is not None:
            self.source_mask.masked_fill_(~visible.to(source.device), -math.inf)
        self.source_mask = lengthen(self.source_mask.flatten(0, 1), 2, -math.inf)
        self.target = [[lengthen(each[:, :0], 1, 0) for each in pair] for pair in self.source]
        self.ancestors = source.new_zeros(self.batch, 0)  # (rows, keys so far)

        self.sentences: list[int] = []
        self.arrange(list(range(self.batch)))

    def self_attention(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor:
        query, key, value = self.to_grid(layer.qkv(x))
        length = self.ancestors.shape[1]
        keys, values = self.target[index]
        keys.narrow(1, length - self.beams, self.beams).copy_(key)
        values.narrow(1, length - self.beams, self.beams).copy_(value)
        length = self.target_mask.shape[2]
        z = attend(query, keys.narrow(1, 0, length), values.narrow(1, 0, length), self.target_mask)
        return layer.self_out(self.to_rows(z))

    def cross_attention(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor:
        (query,), (keys, values) = self.to_grid(layer.cross_q(x)), self.source[index]
        return layer.cross_out(self.to_rows(attend(query, keys, values, self.source_mask)))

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
        used = self.ancestors.shape[1]
        if used + self.beams > self.target[0][0].shape[1]:
            room = max(2 * self.target[0][0].shape[1], used + self.beams)
            for pair in self.target:
                for index, old in enumerate(pair):
                    pair[index] = old.new_empty(len(old), room, self.head_dim)
                    pair[index][:, :used] = old[:, :used]
        self.ancestors = torch.cat([self.ancestors, self.own_key], dim=1)
        mask = lengthen(self.ancestors, 1, -math.inf)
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


class Single(Stepping):
    """One short sentence on a CPU, where the time goes into starting operations, so it starts fewer."""

    def __init__(self, weights: Step, source: Tensor, real: Tensor | None) -> None:  # (src_len, d_model)
        super().__init__(weights)
        visible = padding_mask(real)
        source = source if visible is None else source[visible.flatten()]
        self.source = [self.fold(layer, source) for layer in weights.layers]
        self.ancestors = source.new_zeros(1, 0)  # (beams, keys so far)
        self.own_key = source.new_zeros(1, 1)
        self.allocate(source.new_empty(len(weights.layers), 4 * CACHE_BLOCK, 3 * source.shape[1]))

    def fold(self, layer: FusedLayer, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Wq goes into the keys and W_0 into the values, which leaves cross-attention two products."""
        keys, values = (
            each(source).unflatten(1, (self.heads, -1)).transpose(0, 1) for each in layer.cross_kv
        )
        keys, query, out = keys * keys.shape[-1] ** -0.5, layer.cross.q_proj, layer.cross.out_proj
        bias = keys @ query.bias.view(self.heads, -1, 1)
        keys = keys @ query.weight.unflatten(0, (self.heads, -1))
        # Each head's weights add up to 1, so each can carry its share of the bias.
        values = torch.baddbmm(out.bias / self.heads, values, out.weight.T.unflatten(0, (self.heads, -1)))
        return keys.flatten(0, 1), bias.flatten(), values.flatten(0, 1)  # (heads * src_len, ...)

    def allocate(self, cache: Tensor) -> None:
        """The cache holds the rows of the fused projection, and the heads are views of it."""
        self.cache = cache  # (layers, room, 3 * d_model)
        heads = cache.unflatten(2, (3, self.heads, -1)).permute(0, 2, 3, 1, 4)
        self.target = [
            (rows, query, key.mT, value) for rows, (query, key, value) in zip(cache, heads, strict=True)
        ]

    def extend(self) -> None:
        self.ancestors = torch.cat([self.ancestors, self.own_key], dim=1)
        if (length := self.ancestors.shape[1]) > self.cache.shape[1]:
            self.allocate(F.pad(self.cache, (0, 0, 0, length)))

    def self_attention(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor:
        (beams, length), (rows, queries, keys, values) = self.ancestors.shape, self.target[index]
        rows.narrow(0, length - beams, beams).copy_(layer.qkv(x))
        query, keys = queries.narrow(1, length - beams, beams), keys.narrow(2, 0, length)
        scores = torch.baddbmm(self.ancestors, query, keys, alpha=query.shape[-1] ** -0.5)
        z = torch.bmm(scores.softmax(dim=-1), values.narrow(1, 0, length))
        return layer.self_out(z.transpose(0, 1).flatten(1))

    def cross_attention(self, x: Tensor, layer: FusedLayer, index: int) -> Tensor:
        keys, bias, values = self.source[index]
        weights = F.linear(x, keys, bias).view(x.shape[0], self.heads, -1).softmax(dim=-1)
        return torch.mm(weights.flatten(1), values)

    def select(self, parents: list[int]) -> None:
        if len(parents) > 1 or len(self.ancestors) > 1:
            self.ancestors = self.ancestors.index_select(0, torch.tensor(parents, device="cpu"))
        if len(parents) != len(self.own_key):
            self.own_key = self.own_key.new_full((len(parents),) * 2, -math.inf).fill_diagonal_(0)


def lengthen(x: Tensor, dim: int, value: float) -> Tensor:
    """Pad that dimension to at least CACHE_BLOCK."""
    missing = CACHE_BLOCK - x.shape[dim]
    return F.pad(x, [0, 0] * (x.dim() - 1 - dim) + [0, missing], value=value) if missing > 0 else x


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    if query.is_cpu and query.itemsize >= 4:  # for so few queries, faster than the fused kernel
        scores = torch.baddbmm(mask, query, keys.mT, alpha=query.shape[-1] ** -0.5)
        return torch.bmm(scores.softmax(dim=-1), values)
    return F.scaled_dot_product_attention(query[None], keys[None], values[None], mask[None])[0]

# crossdec core: this file is copied into every saved model.
"""The decoder again, one token at a time and only for speed. decoder.py says what it computes.

All the beams of a sentence share its keys and values, and attend as that sentence's queries. This holds for
the target too: each step appends every beam's key, and a mask shows each beam its own ancestors. So choosing
beams moves the mask and never the cache. Masks here are added to the scores: 0 shows a key and −∞ hides it.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .errors import InputError
from .masks import padding_mask
from .relative_positions import RelativeBias, Rotary, turn
from .step_weights import LayerWeights, Matmuls, as_function

CACHE_BLOCK = 16  # keys that the cache has room for at first; it more than doubles when full


class Step:
    """A model's weights as they are now. It holds nothing about a batch, so threads can share it."""

    Matmuls = Matmuls

    def __init__(self, model: Any, steps: int | None = None) -> None:
        """With `steps` it serves one batch, for at most that many steps."""
        decoder, config = model.model.decoder, model.config
        self.matmuls = self.Matmuls(model, steps)
        attention = decoder.layers[0].self_attn
        self.heads, self.key_value_heads = attention.heads, attention.key_value_heads
        self.head_dim = attention.head_dim
        self.embeddings = decoder.embed_tokens.weight
        self.embed_scale = getattr(decoder.embed_tokens, "embed_scale", 1)
        self.first_norm = as_function(decoder.layernorm_embedding)
        self.layers = [LayerWeights(layer, self.matmuls) for layer in decoder.layers]
        self.last_norm = as_function(decoder.layer_norm)
        self.output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1
        self.output = model.lm_head.weight, model.lm_head.bias
        self.lm_head = self.matmuls.repeated(*self.output)

        length = min(steps or math.inf, config.max_position_embeddings)
        positions = torch.arange(length, device=self.embeddings.device)
        self.positions = decoder.embed_positions(positions + config.position_offset).to(self.embeddings)
        self.waves = self.bias = None
        if isinstance(attention.rotate, Rotary):
            self.waves = attention.rotate.waves(positions, self.embeddings.dtype)
        if isinstance(relative := decoder.position_bias, RelativeBias):  # (tables, heads, 1, distance)
            rows = relative.bucket(-positions)
            self.bias = torch.stack([table(rows).T[:, None] for table in relative.tables])

    def only(self, tokens: Tensor) -> "Step":
        """The same decoder with a smaller vocabulary, whose token i is tokens[i]."""
        step, (weight, bias) = copy.copy(self), self.output
        step.embeddings = self.embeddings[tokens]
        step.lm_head = self.matmuls.some_rows(weight, bias, tokens)
        return step

    def start(self, source: Tensor, real: Tensor | None, beams: int = 1) -> "Stepping":
        """Begin on the encoder's output, (batch, src_len, d_model), and its mask, (batch, src_len).

        `beams` only chooses how the cache is stored.
        """
        batch, src_len, _ = source.shape
        short = batch == 1 and src_len <= 2 * self.head_dim and self.heads == self.key_value_heads
        if short and prefers_matmuls(source):
            return Single(self, source[0], real)
        return Batch(self, source, real, transposes_keys=beams > 1 and prefers_matmuls(source))


class Stepping(ABC):
    """The search's `Decoding`: one token through the layers. A subclass keeps the keys and values."""

    def __init__(self, weights: Step) -> None:
        self.weights, self.heads, self.position = weights, weights.heads, 0
        self.key_positions = weights.embeddings.new_zeros(0, dtype=torch.long)

    def step(self, tokens: Tensor) -> Tensor:  # (rows,) -> (rows, vocab)
        weights = self.weights
        if self.position == len(weights.positions):
            raise InputError(
                f"The decoder's input has {self.position + 1} tokens, and it takes from 1 to "
                f"max_position_embeddings={self.position}."
            )
        embedded = weights.embeddings.index_select(0, tokens)
        x = weights.first_norm(weights.positions[self.position].add(embedded, alpha=weights.embed_scale))
        self.extend()

        sublayers = self.self_attention, self.cross_attention, self.feed_forward
        for index, layer in enumerate(weights.layers):
            for sublayer, normalize in zip(sublayers, layer.norms, strict=True):
                if layer.normalize_before:
                    x = sublayer(normalize(x), layer, index).add_(x)
                else:
                    x = normalize(sublayer(x, layer, index).add_(x))
        self.position += 1
        x = weights.last_norm(x)
        return weights.lm_head(x if weights.output_scale == 1 else x * weights.output_scale)

    def feed_forward(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        return layer.fc2(layer.activation(layer.fc1(x)))

    def project(self, x: Tensor, layer: LayerWeights) -> Tensor:
        """Each row's queries, keys and values side by side, with rotary positions if the model has them."""
        qkv, weights = layer.qkv(x), self.weights
        if weights.waves is not None:
            heads = qkv.unflatten(1, (-1, weights.head_dim))[:, : -weights.key_value_heads]
            heads.copy_(turn(heads, *(wave[self.position] for wave in weights.waves)))
        return qkv

    def layer_masks(self, mask: Tensor, keys: int) -> list[Tensor]:
        """The mask of self-attention over the first `keys` keys, with each table's position bias added."""
        if self.weights.bias is None:
            return [mask]
        self.key_positions = F.pad(
            self.key_positions, (0, keys - len(self.key_positions)), value=self.position
        )
        distances = F.pad(self.position - self.key_positions, (0, mask.shape[-1] - keys))
        return [mask + bias for bias in self.weights.bias[..., distances]]

    @abstractmethod
    def extend(self) -> None:
        """Make room for one more key from each beam, which that beam alone may attend to."""

    @abstractmethod
    def self_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor: ...

    @abstractmethod
    def cross_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor: ...

    @abstractmethod
    def select(self, parents: list[int]) -> None: ...


class Batch(Stepping):
    """Linear layers run on the live rows, and attention on a grid of (batch, beams).

    Fewer keys than CACHE_BLOCK are padded to that many, since a CPU's kernels are slow on shorter rows.
    """

    def __init__(self, weights: Step, source: Tensor, real: Tensor | None, transposes_keys: bool) -> None:
        super().__init__(weights)
        self.batch, src_len, _ = source.shape
        self.transposes_keys = transposes_keys  # with several queries, Q·Kᵀ is up to four times as fast

        # For each layer, keys and values of (batch, key_value_heads, length, head_dim).
        flat, shape = source.flatten(0, 1), (self.batch, src_len, -1, weights.head_dim)
        self.source = []
        for layer in weights.layers:
            keys, values = (project(flat).view(shape).transpose(1, 2) for project in layer.cross_kv)
            self.source.append(self.with_room(keys, values, src_len))
        self.source_mask = source.new_zeros(self.batch, 1, 1, src_len)
        if (visible := padding_mask(real)) is not None:
            self.source_mask.masked_fill_(~visible.to(source.device), -math.inf)
        self.source_mask = lengthen(self.source_mask, 3, -math.inf)
        self.target = [self.with_room(keys[:, :, :0], values[:, :, :0], 0) for keys, values in self.source]
        self.ancestors = source.new_zeros(self.batch, 0)  # (rows, keys so far)

        self.sentences: list[int] = []
        self.arrange(list(range(self.batch)))

    def with_room(self, keys: Tensor, values: Tensor, room: int) -> list[Tensor]:
        """Copies whose length is `room`, or at least CACHE_BLOCK."""
        batch, heads, used, head_dim = keys.shape
        copies = [values.new_empty(batch, heads, max(room, CACHE_BLOCK), head_dim) for _ in range(2)]
        if self.transposes_keys:
            copies[0] = copies[0].view(batch, heads, head_dim, -1).mT
        for new, old in zip(copies, (keys, values), strict=True):
            new[:, :, :used] = old
            new[:, :, used:CACHE_BLOCK] = 0  # the padding is read, though it is masked
        return copies

    def self_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        shared, used = self.weights.key_value_heads, self.ancestors.shape[1]
        query, key, value = self.to_grid(self.project(x, layer)).split_with_sizes(
            (self.heads, shared, shared), 1
        )
        keys, values = self.target[index]
        keys.narrow(2, used - self.beams, self.beams).copy_(key)
        values.narrow(2, used - self.beams, self.beams).copy_(value)
        mask = self.masks[index % len(self.masks)]
        keys, values = keys.narrow(2, 0, mask.shape[3]), values.narrow(2, 0, mask.shape[3])
        return layer.self_out(self.to_rows(attend(query, keys, values, mask, layer.own.scale)))

    def cross_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        query, (keys, values) = self.to_grid(layer.cross_q(x)), self.source[index]
        return layer.cross_out(self.to_rows(attend(query, keys, values, self.source_mask, layer.cross.scale)))

    def to_grid(self, x: Tensor) -> Tensor:
        """(rows, heads * head_dim) -> (batch, heads, beams, head_dim)"""
        if self.row_of_cell is not None:
            x = x.index_select(0, self.row_of_cell)
        return x.view(self.batch, self.beams, -1, self.weights.head_dim).transpose(1, 2)

    def to_rows(self, z: Tensor) -> Tensor:
        z = z.transpose(1, 2).reshape(self.batch * self.beams, -1)
        return z if self.row_of_cell is None else z.index_select(0, self.cell_of_row)

    def extend(self) -> None:
        used, room = self.ancestors.shape[1], self.target[0][0].shape[2]
        if used + self.beams > room:
            room = max(2 * room + CACHE_BLOCK, used + self.beams)
            for pair in self.target:
                pair[:] = self.with_room(pair[0][:, :, :used], pair[1][:, :, :used], room)
        self.ancestors = torch.cat([self.ancestors, self.own_key], dim=1)
        mask = lengthen(self.ancestors, 1, -math.inf)
        if self.row_of_cell is not None:
            mask = mask.index_select(0, self.row_of_cell)
        self.masks = self.layer_masks(mask.view(self.batch, 1, self.beams, -1), used + self.beams)

    def select(self, parents: list[int]) -> None:
        self.ancestors = self.ancestors.index_select(0, self.indices(parents))
        sentences = [self.sentences[row] for row in parents]
        live = sorted(set(sentences))
        if len(live) <= 0.7 * self.batch:  # enough have finished to repay copying the others
            kept = self.indices(live)
            for pair in (*self.source, *self.target):
                pair[:] = [keep_sentences(tensor, kept) for tensor in pair]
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
        self.allocate(
            source.new_empty(len(weights.layers), 4 * CACHE_BLOCK, 3 * self.heads * weights.head_dim)
        )

    def fold(self, layer: LayerWeights, source: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """Wq goes into the keys and W_0 into the values, which leaves cross-attention two matmuls."""
        keys, values = (
            each(source).unflatten(1, (self.heads, -1)).transpose(0, 1) for each in layer.cross_kv
        )
        keys, query, out = keys * layer.cross.scale, layer.cross.q_proj, layer.cross.out_proj
        bias = None if query.bias is None else (keys @ query.bias.view(self.heads, -1, 1)).flatten()
        keys = keys @ query.weight.unflatten(0, (self.heads, -1))
        values = values @ out.weight.T.unflatten(0, (self.heads, -1))
        if out.bias is not None:  # each head's weights add up to 1, so each can carry its share of the bias
            values += out.bias / self.heads
        return keys.flatten(0, 1), bias, values.flatten(0, 1)  # (heads * src_len, ...)

    def allocate(self, cache: Tensor) -> None:
        """The cache holds the rows of the fused projection, and the heads are views of it."""
        self.cache = cache  # (layers, room, 3 * heads * head_dim)
        heads = cache.unflatten(2, (3, self.heads, -1)).permute(0, 2, 3, 1, 4)
        self.target = [
            (rows, query, key.mT, value) for rows, (query, key, value) in zip(cache, heads, strict=True)
        ]

    def extend(self) -> None:
        self.ancestors = torch.cat([self.ancestors, self.own_key], dim=1)
        if (length := self.ancestors.shape[1]) > self.cache.shape[1]:
            self.allocate(F.pad(self.cache, (0, 0, 0, length)))
        self.masks = self.layer_masks(self.ancestors, length)

    def self_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        (beams, length), (rows, queries, keys, values) = self.ancestors.shape, self.target[index]
        rows.narrow(0, length - beams, beams).copy_(self.project(x, layer))
        query, keys = queries.narrow(1, length - beams, beams), keys.narrow(2, 0, length)
        scores = torch.baddbmm(self.masks[index % len(self.masks)], query, keys, alpha=layer.own.scale)
        z = torch.bmm(scores.softmax(dim=-1), values.narrow(1, 0, length))
        return layer.self_out(z.transpose(0, 1).flatten(1))

    def cross_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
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


def prefers_matmuls(x: Tensor) -> bool:
    """For so few queries, a CPU does two matmuls faster than the fused kernel, except in half precision."""
    return x.is_cpu and x.itemsize >= 4


def keep_sentences(x: Tensor, kept: Tensor) -> Tensor:
    """x[kept], stored in the same order as x."""
    return x.index_select(0, kept) if x.is_contiguous() else x.mT.index_select(0, kept).mT


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """On (batch, heads, length, head_dim). Query heads that share their keys attend as one longer head."""
    batch, heads, beams, head_dim = query.shape
    if not prefers_matmuls(query):
        grouped = heads != keys.shape[1]
        return F.scaled_dot_product_attention(query, keys, values, mask, scale=scale, enable_gqa=grouped)
    keys, values = keys.flatten(0, 1), values.flatten(0, 1)
    scores = torch.bmm(query.reshape(len(keys), -1, head_dim), keys.mT)
    weights = mask.add(scores.view(batch, heads, beams, -1), alpha=scale).softmax(dim=-1)
    return torch.bmm(weights.view(scores.shape), values).view(query.shape)

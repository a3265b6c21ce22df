# crossdec core: this file is copied into every saved model.
"""A faster copy of decoder.py's computation, which the search runs one token at a time.

All the beams of a sentence share its keys and values, and attend as that sentence's queries. This holds for
the target too: each step appends every beam's key, and a mask shows each beam its own ancestors. So choosing
beams moves the mask and never the cache, which drops the keys of abandoned beams only when it is full.
Masks here are added to the scores: 0 shows a key and −∞ hides it.
"""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import padding_mask
from .attention_kernels import repeat_heads
from .embeddings import turn
from .errors import InputError

Function = Callable[[Tensor], Tensor]
Cache = Sequence[Tensor]  # the keys and the values

SPARE_KEYS = 32  # that a new cache has room for, beyond half as many again as it holds


class Kernels:
    """How decoding calls torch. The installed package replaces this with a class that is tuned for CPUs."""

    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # in which `generate()` runs

    def __init__(self, model: Any, steps: int | None) -> None:
        """The weights will serve one batch for at most that many steps, or with None many batches."""

    def linear(self, weight: Tensor, bias: Tensor | None, outputs: Tensor | None = None) -> Function:
        """The function x·Wᵀ + b, for x of (rows, inputs). With `outputs` it computes only those."""
        if outputs is not None:
            weight, bias = weight[outputs], None if bias is None else bias[outputs]
        return lambda x: F.linear(x, weight, bias)


class LayerWeights:
    """A decoder layer as plain functions, with the projections of self-attention fused into one."""

    def __init__(self, layer: Any, kernels: Kernels) -> None:
        self.own, self.cross = own, cross = layer.self_attn, layer.encoder_attn
        self.qkv = kernels.linear(*fuse(own.q_proj, own.k_proj, own.v_proj))
        self.self_out, self.cross_q, self.cross_out, self.fc1, self.fc2 = (
            kernels.linear(each.weight, each.bias)
            for each in (own.out_proj, cross.q_proj, cross.out_proj, layer.fc1, layer.fc2)
        )
        self.activation = as_function(layer.activation)
        norms = layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm
        self.norms = [as_function(module) for module in norms]
        self.normalize_before = layer.normalize_before


class Step:
    """The decoder's weights as they are now. It holds nothing about a batch, so threads can share it."""

    Kernels = Kernels

    def __init__(self, model: Any, steps: int | None = None) -> None:
        """With `steps` it serves one batch, for at most that many steps."""
        decoder, config = model.model.decoder, model.config
        self.kernels = self.Kernels(model, steps)
        self.embeddings = decoder.embed_tokens.weight
        self.embed_scale = getattr(decoder.embed_tokens, "embed_scale", 1)
        self.first_norm = as_function(decoder.layernorm_embedding)
        self.layers = [LayerWeights(layer, self.kernels) for layer in decoder.layers]
        self.last_norm = as_function(decoder.layer_norm)
        self.output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1
        self.output = model.lm_head.weight, model.lm_head.bias
        self.lm_head = self.kernels.linear(*self.output)

        length = min(steps or math.inf, config.max_position_embeddings)
        positions = torch.arange(length, device=self.embeddings.device)
        self.positions = decoder.embed_positions(positions + config.position_offset).to(self.embeddings)
        self.waves = self.bias = None
        if rotary := decoder.layers[0].self_attn.rotate:
            self.waves = rotary.waves(positions, self.embeddings.dtype)
        if relative := decoder.position_bias:  # (tables, heads, 1, distance)
            rows = relative.bucket(-positions)
            self.bias = torch.stack([table(rows).T[:, None] for table in relative.tables])

    def only(self, tokens: Tensor) -> "Step":
        """The same decoder with a smaller vocabulary, whose token i is tokens[i]."""
        step = copy.copy(self)
        step.embeddings, step.lm_head = self.embeddings[tokens], self.kernels.linear(*self.output, tokens)
        return step


class StepDecoding:
    """The search's `Decoding` for one batch. Its rows are the running beams of all the sentences.

    Linear layers run on the rows, and attention on a grid of (batch, beams).
    """

    def __init__(self, weights: Step, source: Tensor, real: Tensor | None, beams: int) -> None:
        """Begin on the encoder's output, (batch, src_len, d_model), and its mask, (batch, src_len).

        `beams` only chooses the faster way to attend.
        """
        self.weights, self.position, (self.batch, src_len, _) = weights, 0, source.shape
        own = weights.layers[0].own
        self.heads, self.key_value_heads, self.head_dim = own.heads, own.key_value_heads, own.head_dim

        # For a few queries, a CPU does two matmuls faster than the fused kernel, except in half precision.
        suits_matmuls = source.is_cpu and source.itemsize >= 4
        self.by_matmuls = suits_matmuls and beams > 1
        # For each layer, the keys and the values: (batch, key_value_heads, length, head_dim).
        self.source = [
            self.with_room(layer.cross.keys_and_values(source), src_len) for layer in weights.layers
        ]
        self.target: list[Cache] = [[each[:, :, :0] for each in cached] for cached in self.source]
        self.source_mask = source.new_zeros(self.batch, 1, 1, src_len)
        visible = padding_mask(real)
        self.is_padded = visible is not None and not visible.all()
        if visible is not None:
            self.source_mask.masked_fill_(~visible.to(source.device), -math.inf)
        self.ancestors = source.new_zeros(self.batch, 0)  # the mask of self-attention, (rows, keys so far)
        self.key_positions = self.indices([]).expand(self.batch, 0)  # (batch, keys so far)
        self.arrange(list(range(self.batch)))

        self.folded: list[Function] = []
        if self.batch == 1 and src_len <= 2 * self.head_dim and suits_matmuls:
            pairs = zip(weights.layers, self.source, strict=True)
            self.folded = [fold(layer.cross, each, self.source_mask) for layer, each in pairs]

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
        self.states = x = weights.last_norm(x)
        return weights.lm_head(x if weights.output_scale == 1 else x * weights.output_scale)

    def self_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        qkv, used = self.to_grid(layer.qkv(x)), self.ancestors.shape[1]
        if self.weights.waves is not None:
            rotated = qkv[:, : self.heads + self.key_value_heads]
            rotated.copy_(turn(rotated, *(wave[self.position] for wave in self.weights.waves)))
        query, *new = qkv.split_with_sizes((self.heads, self.key_value_heads, self.key_value_heads), dim=1)
        cached = [each.narrow(2, 0, used) for each in self.target[index]]
        for each, latest in zip(cached, new, strict=True):
            each.narrow(2, used - self.beams, self.beams).copy_(latest)
        mask = self.masks[index % len(self.masks)]
        matters = used > self.position + 1 or self.weights.bias is not None  # a row sees one key of each step
        return layer.self_out(self.attend(query, cached, mask, matters, layer.own.scale))

    def cross_attention(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        if self.folded:
            return self.folded[index](x)
        query = self.to_grid(layer.cross_q(x))
        z = self.attend(query, self.source[index], self.source_mask, self.is_padded, layer.cross.scale)
        return layer.cross_out(z)

    def feed_forward(self, x: Tensor, layer: LayerWeights, index: int) -> Tensor:
        return layer.fc2(layer.activation(layer.fc1(x)))

    def to_grid(self, x: Tensor) -> Tensor:
        """(rows, heads * head_dim) -> (batch, heads, beams, head_dim)"""
        if self.row_of_cell is not None:
            x = x.index_select(0, self.row_of_cell)
        return x.view(self.batch, self.beams, -1, self.head_dim).transpose(1, 2)

    def attend(self, query: Tensor, cached: Cache, mask: Tensor, mask_matters: bool, scale: float) -> Tensor:
        """Attend on the grid, and return each row's heads side by side: (rows, heads * head_dim)."""
        (keys, values), grouped = cached, self.heads != self.key_value_heads
        if self.by_matmuls:
            # Query heads that share their keys attend as one longer head.
            keys, values = keys.flatten(0, 1), values.flatten(0, 1)
            scores = torch.bmm(query.reshape(len(keys), -1, self.head_dim), keys.mT)
            weights = mask.add(scores.view(*query.shape[:3], -1), alpha=scale).softmax(dim=-1)
            z = torch.bmm(weights.view(scores.shape), values).view(query.shape)
        else:
            given = mask if mask_matters else None  # flash attention takes none
            z = F.scaled_dot_product_attention(query, keys, values, given, scale=scale, enable_gqa=grouped)
        z = z.transpose(1, 2).reshape(self.batch * self.beams, -1)
        return z if self.row_of_cell is None else z.index_select(0, self.cell_of_row)

    def extend(self) -> None:
        """Make room for one more key from each beam, and a mask that shows it to that beam alone."""
        if self.ancestors.shape[1] + self.beams > self.target[0][0].shape[2]:
            self.compact(self.sentences, list(range(self.batch)))
        self.ancestors = torch.cat([self.ancestors, self.own_key], dim=1)
        mask = self.ancestors if self.row_of_cell is None else self.ancestors[self.row_of_cell]
        self.masks = [mask.view(self.batch, 1, self.beams, -1)]
        if self.weights.bias is not None:  # then there is a mask for each table of position biases
            self.key_positions = F.pad(self.key_positions, (0, self.beams), value=self.position)
            biases = self.weights.bias[..., self.position - self.key_positions].movedim(3, 1)
            self.masks = [self.masks[0] + bias for bias in biases]

    def compact(self, sentence_of_row: list[int], kept: list[int]) -> None:
        """Copy the `kept` sentences' keys that a row still sees into a new cache."""
        owners, batch = self.indices(sentence_of_row), self.indices(kept)[:, None]
        seen = self.ancestors.new_zeros(self.batch, self.ancestors.shape[1])
        seen = seen.index_add_(0, owners, self.ancestors.exp()) > 0
        # A sentence that needs fewer keys than another is filled up with hidden ones.
        keys = seen.argsort(dim=1, descending=True, stable=True)[:, : int(seen.sum(dim=1).max())]
        self.ancestors, keys = self.ancestors.gather(1, keys[owners]), keys[batch[:, 0]]
        if self.weights.bias is not None:
            self.key_positions = self.key_positions[batch, keys]
        room = keys.shape[1] * 3 // 2 + self.beams + SPARE_KEYS
        self.target = [
            self.with_room([each[batch, :, keys].transpose(1, 2) for each in cached], room)
            for cached in self.target
        ]

    def with_room(self, cached: Cache, length: int) -> Cache:
        """A copy of the cache with room for `length` keys. The new room is written before it is read."""
        batch, heads, used, head_dim = cached[0].shape
        keys, values = (each.new_empty(batch, heads, length, head_dim) for each in cached)
        if self.by_matmuls:  # Q·Kᵀ is faster if the keys are stored transposed
            keys = keys.view(batch, heads, head_dim, length).mT
        keys[:, :, :used], values[:, :, :used] = cached
        return keys, values

    def select(self, parents: list[int]) -> None:
        self.ancestors = self.ancestors.index_select(0, self.indices(parents))
        sentences = [self.sentences[row] for row in parents]
        live = sorted(set(sentences))
        if len(live) <= 0.7 * self.batch:  # enough have finished to repay copying the others
            self.compact(sentences, live)
            kept = self.indices(live)
            self.source = [[keep(each, kept) for each in cached] for cached in self.source]
            self.batch, self.source_mask = len(live), self.source_mask.index_select(0, kept)
            renumbered = {old: new for new, old in enumerate(live)}
            self.arrange([renumbered[old] for old in sentences])
        elif sentences != self.sentences:
            self.arrange(sentences)

    def arrange(self, sentences: list[int]) -> None:
        """Give each row a cell of the grid. An empty cell repeats another row, and its result is dropped."""
        beams = [0] * len(sentences)
        for row in range(1, len(sentences)):
            if sentences[row] == sentences[row - 1]:
                beams[row] = beams[row - 1] + 1
        self.sentences, self.beams = sentences, max(beams) + 1
        self.own_key = self.source_mask.new_full((self.beams, self.beams), -math.inf).fill_diagonal_(0)
        self.own_key = self.own_key.index_select(0, self.indices(beams))  # each row's mask for a step's keys
        self.row_of_cell: Tensor | None = None  # None if the rows fill the grid
        if len(sentences) < self.batch * self.beams:
            cells = [sentence * self.beams + beam for sentence, beam in zip(sentences, beams, strict=True)]
            rows = {cell: row for row, cell in enumerate(cells)}
            self.cell_of_row = self.indices(cells)
            self.row_of_cell = self.indices([rows.get(cell, 0) for cell in range(self.batch * self.beams)])

    def indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.source_mask.device)


def keep(x: Tensor, kept: Tensor) -> Tensor:
    """x[kept], stored in the same order as x."""
    return x.index_select(0, kept) if x.is_contiguous() else x.mT.index_select(0, kept).mT


def fold(attention: Any, cached: Cache, mask: Tensor) -> Function:
    """Cross-attention to one short sentence as two matmuls, with Wq in the keys and W_0 in the values.

    On a CPU such a step's time goes into reading weights and starting operations, and this spares both.
    """
    heads, query, out = attention.heads, attention.q_proj, attention.out_proj
    keys, values = (repeat_heads(each, heads)[0] for each in cached)
    keys, bias = keys * attention.scale, mask.flatten().repeat(heads)
    if query.bias is not None:
        bias += (keys @ query.bias.view(heads, -1, 1)).flatten()
    keys = (keys @ query.weight.unflatten(0, (heads, -1))).flatten(0, 1)  # (heads * src_len, d_model)
    values = (values @ out.weight.T.unflatten(0, (heads, -1))).flatten(0, 1)
    if out.bias is not None:  # each head's weights add up to 1, so each can carry its share of the bias
        values += out.bias / heads

    def cross_attention(x: Tensor) -> Tensor:
        weights = F.linear(x, keys, bias).view(x.shape[0], heads, -1).softmax(dim=-1)
        return torch.mm(weights.flatten(1), values)

    return cross_attention


def fuse(*layers: Any) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of one linear layer whose output is that of these layers side by side."""
    weight = torch.cat([layer.weight for layer in layers])
    if all(layer.bias is None for layer in layers):
        return weight, None
    biases = [weight.new_zeros(len(each.weight)) if each.bias is None else each.bias for each in layers]
    return weight, torch.cat(biases)


def as_function(module: nn.Module) -> Function:
    """What the module computes, without the cost of calling it, which is that of a small operation."""
    if type(module) is nn.LayerNorm:
        arguments = module.normalized_shape, module.weight, module.bias, module.eps
        return lambda x: torch.layer_norm(x, *arguments)
    return torch.relu_ if type(module) is nn.ReLU else module.forward

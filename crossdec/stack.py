# crossdec core: this file is copied into every saved model.
"""What the encoder and the decoder share: the embedded input, sublayers and the feed-forward network."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration import CrossDecConfig
from .embeddings import count_positions, position_embedding
from .errors import InputError


class Layer(GradientCheckpointingLayer):
    def __init__(self, config: CrossDecConfig, ffn_dim: int) -> None:
        super().__init__()
        self.normalize_before = config.normalize_before
        self.dropout = nn.Dropout(config.dropout)
        self.fc1 = nn.Linear(config.d_model, ffn_dim)
        self.activation = ACT2FN[config.activation_function]
        self.activation_dropout = nn.Dropout(config.activation_dropout)
        self.fc2 = nn.Linear(ffn_dim, config.d_model)
        self.final_layer_norm = nn.LayerNorm(config.d_model)

    def add_and_norm(self, x: Tensor, sublayer: Callable[[Tensor], Tensor], norm: nn.Module) -> Tensor:
        """LayerNorm(x + Sublayer(x)) as in the paper, or x + Sublayer(LayerNorm(x)) with pre-norm."""
        if self.normalize_before:
            return x + self.dropout(sublayer(norm(x)))
        return norm(x + self.dropout(sublayer(x)))

    def feed_forward(self, x: Tensor) -> Tensor:
        """FFN(x) = max(0, x·W1 + b1)·W2 + b2, if the activation is ReLU."""
        return self.fc2(self.activation_dropout(self.activation(self.fc1(x))))


class Stack(nn.Module):
    main_input_name = "input_ids"

    def __init__(self, config: CrossDecConfig, layers: list[Layer]) -> None:
        super().__init__()
        self.config = config
        self.embed_scale = math.sqrt(config.d_model) if config.scale_embedding else 1.0
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)
        self.embed_positions = position_embedding(config)
        self.layernorm_embedding = (
            nn.LayerNorm(config.d_model) if config.normalize_embedding else nn.Identity()
        )
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(layers)
        self.layer_norm = nn.LayerNorm(config.d_model) if config.normalize_before else nn.Identity()

    def embed(
        self, input_ids: Tensor | None, inputs_embeds: Tensor | None, real: Tensor | None, past_len: int = 0
    ) -> Tensor:  # (batch, length, d_model)
        """X = the tokens' embeddings, times √d_model, plus the positional encoding."""
        side = type(self).__name__.lower()
        if input_ids is not None and inputs_embeds is None:
            check_ids(f"The {side}'s input_ids", input_ids, self.config.vocab_size)
            inputs_embeds = self.embed_tokens(input_ids)
        elif input_ids is not None or inputs_embeds is None:
            raise InputError(f"The {side} needs either input_ids or inputs_embeds, and not both.")

        batch, length = inputs_embeds.shape[:2]
        if not 0 < past_len + length <= self.config.max_position_embeddings:
            raise InputError(
                f"The {side}'s input has {past_len + length} tokens, and it takes from 1 to "
                f"max_position_embeddings={self.config.max_position_embeddings}."
            )
        if real is not None and real.shape != (batch, past_len + length):
            shapes = f"{tuple(real.shape)}, not {(batch, past_len + length)}"
            raise InputError(f"The {side}'s attention_mask has shape {shapes}.")

        positions = (
            count_positions(real, past_len, length, inputs_embeds.device) + self.config.position_offset
        )
        x = inputs_embeds * self.embed_scale + self.embed_positions(positions).to(inputs_embeds)
        return self.dropout(self.layernorm_embedding(x))

    def wants(self, name: str, asked: bool | None) -> bool:
        """An argument such as `output_attentions`, or else the config's field of that name."""
        return getattr(self.config, name) if asked is None else asked


def check_ids(name: str, ids: Tensor, vocab_size: int) -> None:
    """On a GPU an id out of range would end the process with a device-side assertion."""
    if torch.compiler.is_compiling():
        return
    outside = (ids < 0) | (ids >= vocab_size)
    if outside.any():
        raise InputError(
            f"{name} hold {int(ids[outside][0])}, outside the vocabulary: vocab_size={vocab_size}."
        )

# crossdec core: this file is copied into every saved model.
"""What the encoder and the decoder share: the embedded input, sublayers and the feed-forward network."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import padding_mask
from .configuration import CrossDecConfig
from .embeddings import RelativeBias, TokenEmbedding, count_positions, position_embedding
from .errors import InputError
from .pretrained import CrossDecPreTrainedModel


def make_norm(config: CrossDecConfig) -> nn.Module:
    if config.norm_type == "rms_norm":
        return nn.RMSNorm(config.d_model, config.layer_norm_eps)
    return nn.LayerNorm(config.d_model, config.layer_norm_eps, bias=config.use_bias)


class Gated(nn.Module):
    """Activates one half of its input and multiplies it by the other half (Shazeer, 2020)."""

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        gate, linear = x.chunk(2, dim=-1)
        return self.activation(gate) * linear


class Layer(GradientCheckpointingLayer):
    """The parts of every layer: the feed-forward network, and the residual and norm around a sublayer."""

    def __init__(self, config: CrossDecConfig, ffn_dim: int) -> None:
        super().__init__()
        activation = ACT2FN[config.activation_function]
        self.normalize_before = config.normalize_before
        self.dropout = nn.Dropout(config.dropout)
        self.fc1 = nn.Linear(config.d_model, 2 * ffn_dim if config.gated_ffn else ffn_dim, config.use_bias)
        self.activation = Gated(activation) if config.gated_ffn else activation
        self.activation_dropout = nn.Dropout(config.activation_dropout)
        self.fc2 = nn.Linear(ffn_dim, config.d_model, config.use_bias)
        self.final_layer_norm = make_norm(config)

    def pre_norm(self, norm: nn.Module, x: Tensor) -> Tensor:
        """What a sublayer reads: x as in the paper, or LayerNorm(x) with pre-norm."""
        return norm(x) if self.normalize_before else x

    def add_and_norm(self, norm: nn.Module, x: Tensor, update: Tensor) -> Tensor:
        """LayerNorm(x + Sublayer(x)) as in the paper. With pre-norm, the norm has been applied already."""
        x = x + self.dropout(update)
        return x if self.normalize_before else norm(x)

    def feed_forward(self, x: Tensor) -> Tensor:
        """FFN(x) = max(0, x·W1 + b1)·W2 + b2, if the activation is ReLU."""
        return self.fc2(self.activation_dropout(self.activation(self.fc1(x))))


class Stack(CrossDecPreTrainedModel):
    """The encoder or the decoder: embeddings and positions, then N layers."""

    side: str  # "encoder" or "decoder"

    def __init__(self, config: CrossDecConfig, layers: list[Layer]) -> None:
        super().__init__(config)
        self.embed_tokens = TokenEmbedding(config, self.table_size())
        self.embed_positions = position_embedding(config)
        is_relative = config.position_embedding_type == "relative"
        self.position_bias = RelativeBias(config, self.side, len(layers)) if is_relative else None
        self.layernorm_embedding = make_norm(config) if config.normalize_embedding else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(layers)
        self.layer_norm = make_norm(config) if config.normalize_before else nn.Identity()
        self.post_init()

    def stacks(self) -> list[Any]:
        return [self]

    def table_size(self) -> int:
        return self.config.target_vocab_size if self.side == "decoder" else self.config.vocab_size

    def embed(
        self, input_ids: Tensor | None, inputs_embeds: Tensor | None, real: Tensor | None, past_len: int = 0
    ) -> Tensor:  # (batch, length, d_model)
        """X = the tokens' embeddings plus the positional encoding."""
        if input_ids is not None and inputs_embeds is None:
            check_ids(f"The {self.side}'s input_ids", input_ids, self.table_size(), self.training)
            inputs_embeds = self.embed_tokens(input_ids)
        elif input_ids is not None or inputs_embeds is None:
            raise InputError(f"The {self.side} needs either input_ids or inputs_embeds, and not both.")

        batch, length = inputs_embeds.shape[:2]
        if not 0 < past_len + length <= self.config.max_position_embeddings:
            raise InputError(
                f"The {self.side}'s input has {past_len + length} tokens, and it takes from 1 to "
                f"max_position_embeddings={self.config.max_position_embeddings}."
            )
        if real is not None and real.shape != (batch, past_len + length):
            shapes = f"{tuple(real.shape)}, not {(batch, past_len + length)}"
            raise InputError(f"The {self.side}'s attention_mask has shape {shapes}.")

        positions = count_positions(real, past_len, length, inputs_embeds.device)
        x = inputs_embeds + self.embed_positions(positions + self.config.position_offset).to(inputs_embeds)
        return self.dropout(self.layernorm_embedding(x))

    def layers_to_run(
        self, x: Tensor, past_len: int, key_len: int, may_skip: bool = True
    ) -> Iterator[tuple[nn.Module, Tensor | None]]:
        """Each layer with its position bias, if it has one. In training, LayerDrop skips some at random."""
        layerdrop = getattr(self.config, f"{self.side}_layerdrop") if self.training and may_skip else 0
        biases = self.position_bias and self.position_bias.for_layers(past_len, x.shape[1], key_len, x.device)
        for layer in self.layers:
            bias = next(biases) if biases else None
            if not layerdrop or torch.rand((), device="cpu") >= layerdrop:
                yield layer, bias

    def hide_padding(self, real: Tensor | None) -> Tensor | None:
        """The `padding_mask`, or None if nothing is padded, since flash attention takes no mask."""
        is_full = real is not None and may_read(real, self.training) and real.all()
        return None if is_full else padding_mask(real)

    def wants(self, name: str, asked: bool | None) -> bool:
        """An argument such as `output_attentions`, or else the config's field of that name."""
        return getattr(self.config, name) if asked is None else asked


class Collected:
    """Collects a tensor from each layer, if `output_attentions` or `output_hidden_states` wants them."""

    def __init__(self, wanted: bool) -> None:
        self.tensors: tuple[Tensor, ...] | None = () if wanted else None

    def add(self, weights: Tensor, **other_stages: Any) -> None:
        if self.tensors is not None:
            self.tensors += (weights,)

    @property
    def recorder(self) -> Callable[..., None] | None:
        return None if self.tensors is None else self.add


def may_read(tensor: Tensor, training: bool) -> bool:
    """Whether a check may look at the values. Tracing has none, and a GPU's training step must not wait."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    has_values = not (is_traced or tensor.is_meta) and type(tensor) is Tensor
    return has_values and (tensor.is_cpu or not training)


def check_ids(name: str, ids: Tensor, vocab_size: int, training: bool = False) -> None:
    """Refuse an id outside the vocabulary, which on a GPU would end the process with an assertion."""
    if may_read(ids, training) and (outside := (ids < 0) | (ids >= vocab_size)).any():
        raise InputError(f"{name} hold {ids[outside][0]}, outside the vocabulary: vocab_size={vocab_size}.")

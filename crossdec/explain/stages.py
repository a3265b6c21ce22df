"""Every stage of one forward pass, read off the model by hooks. No tensor here has a batch axis."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from crossdec.attention import MultiHeadAttention
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.stack import Stack


@dataclass(frozen=True, eq=False, repr=False)
class Sublayer:
    """What passes through a residual connection and its norm. Each is (length, d_model)."""

    input: Tensor
    x: Tensor  # what the sublayer reads: the input, or with pre-norm its norm
    update: Tensor  # what it returns; for attention, M
    output: Tensor  # after the addition, and with post-norm the norm


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Sublayer):
    """The stages of `attend`: (heads, length, head_dim), or from scores to weights (heads, queries, keys)."""

    query: Tensor
    key: Tensor
    value: Tensor
    scores: Tensor
    scaled: Tensor
    bias: Tensor | None  # the relative position bias, if this attention has one
    masked: Tensor
    weights: Tensor
    z: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class FeedForward(Sublayer):
    hidden: Tensor  # (length, ffn_dim), after the activation and any gate


@dataclass(frozen=True, eq=False, repr=False)
class LayerTrace:
    self_attention: Attention
    cross_attention: Attention | None  # None in the encoder
    feed_forward: FeedForward


@dataclass(frozen=True, eq=False, repr=False)
class StackTrace:
    """The encoder or the decoder. Each tensor is (length, d_model)."""

    ids: list[int]
    tokens: list[str]
    embeddings: Tensor  # times √d_model, if the model scales them
    positions: Tensor  # zeros if the model gives positions to self-attention instead
    x: Tensor
    layers: list[LayerTrace]
    output: Tensor


class Probes:
    """Forward hooks that save each module's input and output, and the stages that `attend` records."""

    def __init__(self) -> None:
        self.inputs: dict[nn.Module, Tensor] = {}
        self.outputs: dict[nn.Module, Tensor] = {}
        self.stages: dict[nn.Module, dict[str, Any]] = {}
        self.embeddings: dict[nn.Module, Tensor] = {}  # by stack, since both may call one module
        self.logits = torch.empty(0)

    def run(self, model: CrossDecForConditionalGeneration, source: list[int], target: list[int]) -> None:
        input_ids, decoder_input_ids = (torch.tensor([ids], device=model.device) for ids in (source, target))
        with ExitStack() as hooks:
            for module in model.modules():
                hooks.enter_context(module.register_forward_hook(self._save))
                if isinstance(module, MultiHeadAttention):
                    hooks.enter_context(
                        module.register_forward_pre_hook(self._pass_recorder, with_kwargs=True)
                    )
            output = model(
                input_ids=input_ids,
                attention_mask=torch.ones_like(input_ids),
                decoder_input_ids=decoder_input_ids,
                use_cache=False,
                return_dict=True,
            )
        self.logits = _unbatched(output.logits)

    def stack(self, stack: Any, ids: list[int], tokens: list[str]) -> StackTrace:
        return StackTrace(
            ids=ids,
            tokens=tokens,
            embeddings=self.embeddings[stack],
            positions=self.outputs[stack.embed_positions],
            x=self.outputs[stack.layernorm_embedding],
            layers=[self._layer(layer) for layer in stack.layers],
            output=self.outputs[stack.layer_norm],
        )

    def _layer(self, layer: Any) -> LayerTrace:
        names = [name for name in ("self_attn", "encoder_attn") if hasattr(layer, name)]
        attentions = [getattr(layer, name) for name in names]
        norms = [*(getattr(layer, f"{name}_layer_norm") for name in names), layer.final_layer_norm]
        # The residual stream, before each sublayer and after the last.
        if layer.normalize_before:
            stream = [*(self.inputs[norm] for norm in norms), self.outputs[layer]]
        else:
            stream = [self.inputs[layer], *(self.outputs[norm] for norm in norms)]

        own, *cross = (
            Attention(stream[at], self.inputs[each], self.outputs[each], stream[at + 1], **self.stages[each])
            for at, each in enumerate(attentions)
        )
        feed_forward = FeedForward(
            stream[-2], self.inputs[layer.fc1], self.outputs[layer.fc2], stream[-1], self.inputs[layer.fc2]
        )
        return LayerTrace(own, cross[0] if cross else None, feed_forward)

    def _save(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if isinstance(module, Stack):
            self.embeddings[module] = self.outputs[module.embed_tokens]
        elif args and isinstance(args[0], Tensor) and isinstance(output, Tensor):
            self.inputs[module], self.outputs[module] = _unbatched(args[0]), _unbatched(output)

    def _pass_recorder(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Any]:
        def record(**stages: Tensor | None) -> None:
            self.stages[module] = {
                name: None if each is None else _unbatched(each) for name, each in stages.items()
            }

        return args, {**kwargs, "record": record}


def _unbatched(batch: Tensor) -> Tensor:
    return batch[0].to("cpu", torch.float32)

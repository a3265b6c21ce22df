"""A crossdec model in CTranslate2's terms."""

from typing import Any

import numpy as np
import torch
from ctranslate2 import specs
from ctranslate2.specs.common_spec import Activation, LinearSpec
from ctranslate2.specs.model_spec import visit_spec
from torch import Tensor, nn

from crossdec.engines.settings import starts_from_tag
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration

ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_python": Activation.GELU,
    "gelu_new": Activation.GELUTanh,
    "gelu_fast": Activation.GELUTanh,
    "gelu_pytorch_tanh": Activation.GELUTanh,
    "quick_gelu": Activation.GELUSigmoid,
    "silu": Activation.SWISH,
    "swish": Activation.SWISH,
}


def build_spec(model: CrossDecForConditionalGeneration, tokens: list[str], unk: int | None) -> Any:
    config = model.config
    if config.activation_function not in ACTIVATIONS:
        raise InputError(
            f"CTranslate2 has no activation_function={config.activation_function!r}; use the torch engine."
        )
    shared = {
        "pre_norm": config.normalize_before,
        "activation": ACTIVATIONS[config.activation_function],
        "layernorm_embedding": config.normalize_embedding,
    }
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, config.encoder_attention_heads, **shared)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, config.decoder_attention_heads, **shared)
    set_stack(encoder, encoder.embeddings[0], model.model.encoder)
    set_stack(decoder, decoder.embeddings, model.model.decoder)
    set_linear(decoder.projection, model.lm_head)

    spec = specs.TransformerSpec(encoder, decoder)
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    start = model.generation_config.decoder_start_token_id
    start = config.decoder_start_token_id if start is None else start
    spec.config.decoder_start_token = None if starts_from_tag(config) else tokens[start]
    spec.config.bos_token = tokens[start if config.bos_token_id is None else config.bos_token_id]
    spec.config.eos_token = tokens[config.eos_token_id]
    spec.config.unk_token = tokens[config.pad_token_id if unk is None or unk >= len(tokens) else unk]
    spec.config.layer_norm_epsilon = 1e-5  # torch's default
    return spec


def round_to_int8(spec: Any) -> None:
    """Quantise every linear layer to 7 of its 8 bits.

    A CPU without VNNI adds pairs of int8 products in 16 bits, and CTranslate2's own rounding overflows them.
    """

    def visit(layer: Any, path: str, value: Any) -> None:
        if isinstance(layer, LinearSpec) and path.endswith("/weight"):
            peaks = np.abs(value).max(axis=1)
            layer.weight_scale = 64 / np.where(peaks > 0, peaks, np.float32(1))
            layer.weight = np.rint(value * layer.weight_scale[:, None]).astype(np.int8)

    visit_spec(spec, visit)


def set_stack(spec: Any, embeddings: Any, stack: Any) -> None:
    config = stack.config
    embeddings.weight = array(plain(stack.embed_tokens, nn.Embedding).weight)
    spec.scale_embeddings = config.scale_embedding
    positions = torch.arange(config.max_position_embeddings, device=stack.embed_tokens.weight.device)
    spec.position_encodings.encodings = array(stack.embed_positions(positions + config.position_offset))
    if config.normalize_embedding:
        set_norm(spec.layernorm_embedding, stack.layernorm_embedding)
    if config.normalize_before:
        set_norm(spec.layer_norm, stack.layer_norm)
    for layer_spec, layer in zip(spec.layer, stack.layers, strict=True):
        own = layer.self_attn
        set_linear(layer_spec.self_attention.linear[0], own.q_proj, own.k_proj, own.v_proj)
        set_linear(layer_spec.self_attention.linear[1], own.out_proj)
        set_norm(layer_spec.self_attention.layer_norm, layer.self_attn_layer_norm)
        if cross := getattr(layer, "encoder_attn", None):
            set_linear(layer_spec.attention.linear[0], cross.q_proj)
            set_linear(layer_spec.attention.linear[1], cross.k_proj, cross.v_proj)
            set_linear(layer_spec.attention.linear[2], cross.out_proj)
            set_norm(layer_spec.attention.layer_norm, layer.encoder_attn_layer_norm)
        set_linear(layer_spec.ffn.linear_0, layer.fc1)
        set_linear(layer_spec.ffn.linear_1, layer.fc2)
        set_norm(layer_spec.ffn.layer_norm, layer.final_layer_norm)


def set_linear(spec: Any, *layers: nn.Linear) -> None:
    spec.weight = array(torch.cat([plain(layer, nn.Linear).weight for layer in layers]))
    if layers[0].bias is not None:
        spec.bias = array(torch.cat([layer.bias for layer in layers]))


def set_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = array(plain(norm, nn.LayerNorm).weight), array(norm.bias)


def plain(module: Any, expected: Any) -> Any:
    """An adapter's layer has a `weight` too, but that is the weight without the adapter."""
    if type(module) is not expected or module.weight.is_meta:
        raise InputError(
            "CTranslate2 cannot take adapters or quantised or offloaded layers; "
            "merge the adapter and load the model whole, or use the torch engine."
        )
    return module


def array(tensor: Tensor) -> Any:
    return tensor.detach().to("cpu", torch.float32).numpy()

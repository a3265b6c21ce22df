"""Writing a model for CTranslate2: as an export for other programs, or as the engine's cached copy.

Some platforms lack CTranslate2, so the functions that need it import it.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from crossdec.engines import Heads, Opened
from crossdec.engines.ctranslate2_engine import (
    DESCRIPTION,
    largest_int8,
    require_ctranslate2,
    starts_from_tag,
)
from crossdec.engines.light_tokenizer import save_light_tokenizer
from crossdec.engines.torch_engine import TorchEngine, named_tokens
from crossdec.errors import FileError, InputError
from crossdec.generation import model_obstacle
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.folder import VOCABULARY_MAP
from crossdec.storage.shortlist import Shortlist

# The generation settings that CTranslate2 lacks or defines differently, each with the value that leaves it
# unused. It always renormalizes after banning tokens, so `renormalize_logits` needs nothing.
UNSUPPORTED: dict[str, object] = {
    "begin_suppress_tokens": [],
    "sequence_bias": None,
    "repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
}
ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "gelu_python": "GELU",
    "gelu_new": "GELUTanh",
    "gelu_fast": "GELUTanh",
    "gelu_pytorch_tanh": "GELUTanh",
    "quick_gelu": "GELUSigmoid",
    "silu": "SWISH",
    "swish": "SWISH",
}


def export_ctranslate2(
    model: CrossDecForConditionalGeneration,
    tokenizer: PreTrainedTokenizerBase,
    folder: Path,
    shortlist: Shortlist | None = None,
) -> None:
    """Fill an empty folder with a float32 model that `ctranslate2.Translator` loads, and the tokenizer."""
    require_ctranslate2()
    check_model(model)
    config, known = model.config, tokenizer.get_vocab()
    sources = _row_names(known, config.vocab_size)
    targets = _row_names(getattr(tokenizer, "target_encoder", known), config.target_vocab_size)
    spec = build_spec(model, sources, targets, tokenizer.unk_token_id, config.alignment_heads)
    named = named_tokens(model.generation_config, config)
    _save(spec, folder, shortlist and shortlist.with_names(known).including(named), targets)
    tokenizer.save_pretrained(folder)


def write_converted(folder: Path, opened: Opened, heads: Heads, int8: bool, is_named: bool) -> None:
    """Put the copy that the CTranslate2 engine runs into the cache, in place of the model's earlier ones."""
    engine, model, config, tokenizer = opened.engine, opened.engine.model, opened.config, opened.tokenizer
    sources, targets = (list(map(str, range(size))) for size in (config.vocab_size, config.target_vocab_size))
    spec = build_spec(model, sources, targets, tokenizer.unk_token_id, heads)
    if int8:
        round_to_int8(spec)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            (fresh := Path(scratch, "model")).mkdir()
            _save(spec, fresh, engine.shortlist, targets)
            described = {
                "config": vars(config),
                "settings": engine.settings.to_dict(),
                "compute_type": "int8" if int8 else str(model.dtype).removeprefix("torch."),
                "alignment_heads": heads,
                "covered": sorted(engine.covered),
                "origin": config.name_or_path
                if is_named and Path(config.name_or_path).is_absolute()
                else None,
                "tokenizer_facts": save_light_tokenizer(tokenizer, fresh) if is_named else None,
            }
            (fresh / DESCRIPTION).write_text(json.dumps(described), "utf-8")
            fresh.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # otherwise another process got there first, and may be reading it
            raise FileError(
                f"The converted model cannot be written to {folder.parent} ({error.strerror}); "
                "set XDG_CACHE_HOME to a folder that has room and may be written."
            ) from error
    _remove_stale_copies(folder)


def _remove_stale_copies(folder: Path) -> None:
    """Remove the earlier copies of this folder's model, and those whose models' folders are gone."""
    for other in set(folder.parent.glob("[!.]*")) - {folder}:
        origin = None
        with suppress(OSError, ValueError):
            origin = json.loads((other / DESCRIPTION).read_bytes()).get("origin")
        is_earlier = other.name.partition("-")[0] == folder.name.partition("-")[0]
        if is_earlier or (origin and not os.path.isdir(origin)):  # noqa: PTH112, since Path's may raise
            shutil.rmtree(other, ignore_errors=True)


def content_hash(opened: Opened) -> str:
    """A name in the cache for a loaded model: a hash of all that goes into its copy."""
    described = [vars(opened.config), opened.engine.settings.to_dict(), opened.tokenizer.unk_token_id]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name, weight in opened.engine.model.named_parameters():
        digest.update(f"{name} {weight.dtype}".encode())
        digest.update(weight.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def check_settings(engine: TorchEngine) -> None:
    """Refuse a generation setting that the torch engine follows and CTranslate2 cannot."""
    for name, unused in UNSUPPORTED.items():
        if (value := getattr(engine.settings, name)) not in (None, unused):
            raise InputError(
                f"The ctranslate2 engine cannot follow {name}={value!r}; "
                "remove it from the model's generation_config.json, or use `engine=torch`."
            )


def _row_names(vocabulary: dict[str, int], rows: int) -> list[str]:
    """A name for each row of an embedding, which may have more rows than the tokenizer has tokens."""
    names = {index: token for token, index in sorted(vocabulary.items())}
    return [names.get(index, f"<unused row {index}>") for index in range(rows)]


def _save(spec: Any, folder: Path, shortlist: Shortlist | None, targets: list[str]) -> None:
    """Write the model, and any shortlist as lines of a source token (none for always), a tab and targets."""
    spec.validate()
    spec.optimize()
    spec.save(str(folder))
    if shortlist:
        tokens = {index: token for index, token in enumerate(targets) if not re.search(r"[ \t\r\n]", token)}
        lines = ["\t" + " ".join(token for index, token in tokens.items() if index in shortlist.always)]
        # Only other programs use the map for a source with such a token, which they can then copy.
        lines += [f"{tokens[index]}\t{tokens[index]}" for index in sorted(tokens.keys() - shortlist.covered)]
        (folder / VOCABULARY_MAP).write_bytes("\n".join([*lines, ""]).encode())


def check_model(model: CrossDecForConditionalGeneration) -> None:
    """Refuse a model whose computation CTranslate2 cannot express."""
    if (activation := model.config.activation_function) not in ACTIVATIONS:
        raise InputError(f"CTranslate2 has no activation_function={activation!r}; use `engine=torch`.")
    if obstacle := model_obstacle(model):
        raise InputError(
            f"CTranslate2 takes only a model's weights, so it cannot run one with {obstacle}; "
            "merge the adapter if there is one and load the model whole, or use `engine=torch`."
        )
    if any(weight.isnan().any() for weight in model.parameters()):  # CTranslate2 would write nonsense
        raise InputError("The model's weights hold NaN; train it again, or take an earlier checkpoint.")


def build_spec(model: Any, sources: list[str], targets: list[str], unk: int | None, aligned: Heads) -> Any:
    """CTranslate2's `TransformerSpec` for a model, the tokens of its two sides and its alignment heads."""
    from ctranslate2 import specs

    config = model.config
    layers, heads = {layer for layer, _ in aligned}, sorted({head for _, head in aligned})
    if len(layers) > 1:
        raise InputError(
            f"CTranslate2 reads attention from one layer, and alignment_heads={aligned} names "
            "several; keep one layer's heads in config.json, or use `engine=torch`."
        )
    aligning = {"alignment_layer": min(layers), "alignment_heads": len(heads)} if layers else {}
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, **stack_options(model.model.encoder))
    decoder = specs.TransformerDecoderSpec(
        config.decoder_layers, **stack_options(model.model.decoder), **aligning
    )
    set_stack(encoder, encoder.embeddings[0], model.model.encoder)
    set_stack(decoder, decoder.embeddings, model.model.decoder)
    for index, (layer_spec, layer) in enumerate(zip(decoder.layer, model.model.decoder.layers, strict=True)):
        set_attention(layer_spec.attention, layer.encoder_attn, first=heads if index in layers else [])
        set_norm(layer_spec.attention.layer_norm, layer.encoder_attn_layer_norm)
    set_linear(decoder.projection, model.lm_head.weight, model.lm_head.bias)
    if config.scale_decoder_outputs:
        decoder.scale_outputs = np.float32(config.d_model**-0.5)

    spec = specs.TransformerSpec(encoder, decoder)
    spec.register_source_vocabulary(sources)
    spec.register_target_vocabulary(targets)
    start = model.generation_config.decoder_start_token_id
    start = config.decoder_start_token_id if start is None else start
    # CTranslate2 adds the unknown token to a vocabulary that lacks it, so it must be in both.
    shared = min(len(sources), len(targets))
    unk = next(index for index in (unk, config.pad_token_id, 0) if index is not None and index < shared)
    spec.config.decoder_start_token = None if starts_from_tag(config) else targets[start]
    spec.config.bos_token = targets[start if config.bos_token_id is None else config.bos_token_id]
    spec.config.eos_token = targets[config.eos_token_id]
    spec.config.unk_token = targets[unk]
    spec.config.layer_norm_epsilon = config.layer_norm_eps
    return spec


def round_to_int8(spec: Any) -> None:
    """Quantise the embeddings and the linear layers, each row by its peak."""
    from ctranslate2.specs.common_spec import EmbeddingsSpec, LinearSpec
    from ctranslate2.specs.model_spec import visit_spec

    def visit(layer: Any, path: str, value: Any) -> None:
        if isinstance(layer, LinearSpec | EmbeddingsSpec) and path.endswith("/weight"):
            peaks, top = np.abs(value).max(axis=1), largest_int8() if isinstance(layer, LinearSpec) else 127
            layer.weight_scale = top / np.where(peaks > 1e-30, peaks, np.float32(1))
            layer.weight = np.rint(value * layer.weight_scale[:, None]).astype(np.int8)

    visit_spec(spec, visit)


def stack_options(stack: Any) -> dict[str, Any]:
    """The arguments that CTranslate2's encoder and decoder specs share."""
    from ctranslate2.specs import Activation

    config, attention = stack.config, stack.layers[0].self_attn
    options = {
        "num_heads": attention.heads,
        "head_dim": config.head_dim,
        "pre_norm": config.normalize_before,
        "activation": Activation[ACTIVATIONS[config.activation_function]],
        "layernorm_embedding": config.normalize_embedding,
        "rms_norm": config.norm_type == "rms_norm",
        "ffn_glu": config.gated_ffn,
        "relative_attention_bias": config.position_embedding_type == "relative",
    }
    if config.position_embedding_type == "rotary":
        options.update(rotary_dim=attention.head_dim, rotary_interleave=False, rotary_base=config.rope_theta)
    return options


def set_stack(spec: Any, embeddings: Any, stack: Any) -> None:
    config = stack.config
    embeddings.weight = array(stack.embed_tokens.weight)
    spec.scale_embeddings = config.scale_embedding
    if hasattr(spec, "position_encodings"):
        positions = torch.arange(config.max_position_embeddings, device=stack.embed_tokens.weight.device)
        spec.position_encodings.encodings = array(stack.embed_positions(positions + config.position_offset))
    if config.normalize_embedding:
        set_norm(spec.layernorm_embedding, stack.layernorm_embedding)
    if config.normalize_before:
        set_norm(spec.layer_norm, stack.layer_norm)
    for index, (layer_spec, layer) in enumerate(zip(spec.layer, stack.layers, strict=True)):
        attention = layer_spec.self_attention
        set_attention(attention, layer.self_attn, first=[])
        set_norm(attention.layer_norm, layer.self_attn_layer_norm)
        if config.position_embedding_type == "relative":
            table = stack.position_bias.tables[0 if config.share_relative_attention_bias else index]
            attention.relative_attention_bias = array(table.weight)
            attention.relative_attention_max_distance = np.int32(config.relative_attention_max_distance)
        set_feed_forward(layer_spec.ffn, layer, config.gated_ffn)


def set_attention(spec: Any, attention: Any, first: list[int]) -> None:
    """Copy the projections, with the heads in `first` in front, since CTranslate2 aligns by those.

    Each query head gets its own copy of a key-value head that it shares, so that any order is possible.
    """
    order = torch.tensor(first + [head for head in range(attention.heads) if head not in first])
    shared = order // (attention.heads // attention.key_value_heads)
    query, key, value = (attention.q_proj, order), (attention.k_proj, shared), (attention.v_proj, shared)

    def reordered(rows: Tensor, heads: Tensor) -> Tensor:
        return rows.unflatten(0, (-1, attention.head_dim))[heads].flatten(0, 1)

    groups = [[query, key, value]] if len(spec.linear) == 2 else [[query], [key, value]]
    for linear, group in zip(spec.linear[:-1], groups, strict=True):
        weight = torch.cat([reordered(layer.weight, heads) for layer, heads in group])
        has_bias = attention.q_proj.bias is not None
        bias = torch.cat([reordered(layer.bias, heads) for layer, heads in group]) if has_bias else None
        set_linear(linear, weight, bias)
    set_linear(spec.linear[-1], reordered(attention.out_proj.weight.T, order).T, attention.out_proj.bias)
    spec.queries_scale = np.float32(attention.scale)


def set_feed_forward(spec: Any, layer: Any, is_gated: bool) -> None:
    halves = [spec.linear_0, spec.linear_0_noact] if is_gated else [spec.linear_0]
    for index, half in enumerate(halves):
        bias = None if layer.fc1.bias is None else layer.fc1.bias.chunk(len(halves))[index]
        set_linear(half, layer.fc1.weight.chunk(len(halves))[index], bias)
    set_linear(spec.linear_1, layer.fc2.weight, layer.fc2.bias)
    set_norm(spec.layer_norm, layer.final_layer_norm)


def set_linear(spec: Any, weight: Tensor, bias: Tensor | None) -> None:
    spec.weight = array(weight)
    if bias is not None:
        spec.bias = array(bias)


def set_norm(spec: Any, norm: Any) -> None:
    spec.gamma = array(norm.weight)
    if hasattr(spec, "beta"):
        spec.beta = np.zeros_like(spec.gamma) if norm.bias is None else array(norm.bias)


def array(tensor: Tensor) -> Any:
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()

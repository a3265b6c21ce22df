"""A trace as one HTML file: the files in assets/, with the numbers as JSON."""

import base64
import dataclasses
import hashlib
import html
import json
import logging
import math
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from torch import Tensor

from crossdec.errors import InputError

if TYPE_CHECKING:
    from crossdec.explain.stages import StackTrace
    from crossdec.explain.tracing import Trace

logger = logging.getLogger(__name__)

MAX_BYTES = 5_000_000
# They share one scope, in this order.
SCRIPTS = (
    *("trace", "address", "controls", "heatmap", "theme"),
    *("stack", "decoding", "teacher_forcing", "embedding", "attention", "output"),
)
# The page holds these alone: the rest of a config can name local paths.
CONFIG_FIELDS = (
    "activation_function",
    "d_model",
    "decoder_attention_heads",
    "decoder_ffn_dim",
    "decoder_key_value_heads",
    "decoder_layers",
    "encoder_attention_heads",
    "encoder_key_value_heads",
    "encoder_layers",
    "gated_ffn",
    "norm_type",
    "normalize_before",
    "normalize_embedding",
    "output_bias",
    "position_embedding_type",
    "position_offset",
    "scale_attention",
    "scale_decoder_outputs",
    "scale_embedding",
    "share_relative_attention_bias",
    "sinusoid_layout",
    "target_vocab_size",
    "tie_word_embeddings",
    "use_bias",
)


def render(trace: "Trace", layers: Iterable[int] | None) -> str:
    depth = max(len(trace.encoder.layers), len(trace.decoder.layers))
    if layers is not None:
        chosen = _checked(list(layers), depth, len(trace.decoder.layers))
        if _size(page := _page(trace, chosen)) >= MAX_BYTES:
            remedy = "name fewer `layers`" if len(chosen) > 1 else "give a shorter sentence"
            raise InputError(f"{_too_large(page)} with layers {_listed(chosen)}; {remedy}.")
        return page

    # The decoder's last layer decides the output, and its first reads X. The others follow from the top.
    order = list(dict.fromkeys([len(trace.decoder.layers), 1, *range(depth, 0, -1)]))
    page, chosen = _page(trace, order[:1]), order[:1]
    if _size(page) >= MAX_BYTES:
        raise InputError(f"{_too_large(page)} even with one layer; give a shorter sentence.")
    for number in order[1:]:
        if _size(larger := _page(trace, [*chosen, number])) >= MAX_BYTES:
            logger.warning(
                "To stay under %g MB the page holds layers %s of %d; choose others with `layers`.",
                *(MAX_BYTES / 1e6, _listed(chosen), depth),
            )
            break
        page, chosen = larger, [*chosen, number]
    return page


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts must not meet the page's."""
    return (
        '<iframe title="crossdec explain" sandbox="allow-scripts" style="width:100%;height:800px;border:0" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )


def _checked(layers: list[int], depth: int, decoder_depth: int) -> list[int]:
    for number in layers:
        if not isinstance(number, int) or not 1 <= number <= depth:
            raise InputError(f"This model has no layer {number!r}; choose from 1 to {depth}.")
    if not any(number <= decoder_depth for number in layers):
        raise InputError(f"The page needs a layer of the decoder; name one from 1 to {decoder_depth}.")
    return sorted(set(layers))


def _page(trace: "Trace", layers: list[int]) -> str:
    assets = files(__package__) / "assets"
    style = (assets / "page.css").read_text("utf-8")
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    data = json.dumps(_data(trace, layers), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(trace.source),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # so that no text can close the element
    )


def _data(trace: "Trace", layers: list[int]) -> dict[str, Any]:
    blobs: dict[str, int] = {}  # many stages are another's input, and are stored once

    def plain(value: Any) -> Any:
        if isinstance(value, Tensor):
            blob, scale = _half_precision(value)
            return {"blob": blobs.setdefault(blob, len(blobs)), "scale": scale, "shape": list(value.shape)}
        if dataclasses.is_dataclass(value):
            return plain(vars(value))
        if hasattr(value, "_asdict"):
            return plain(value._asdict())
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        if isinstance(value, list):
            return [plain(each) for each in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def chosen(stack: "StackTrace") -> dict[str, Any]:
        kept = [layer if number in layers else None for number, layer in enumerate(stack.layers, start=1)]
        return {**vars(stack), "layers": kept}

    names = (
        "source",
        "translation",
        "unknown",
        "target",
        "source_lang",
        "target_lang",
        "search",
        "predictions",
    )
    data = plain(
        {
            **{name: getattr(trace, name) for name in names},
            "config": {name: getattr(trace.config, name) for name in CONFIG_FIELDS},
            "encoder": chosen(trace.encoder),
            "decoder": chosen(trace.decoder),
            "log_sums": trace.logits.logsumexp(dim=-1).tolist(),  # a logit is its log-probability plus this
        }
    )
    return {**data, "blobs": list(blobs)}


def _half_precision(tensor: Tensor) -> tuple[str, float]:
    """Base64 of float16 values, and the power of two that restores them, so that no value overflows."""
    largest = float(tensor.nan_to_num(0, 0, 0).abs().max())
    scale = 2.0 ** (math.frexp(largest)[1] - 15)
    return base64.b64encode((tensor.double() / scale).numpy().astype("<f2").tobytes()).decode(), scale


def _size(page: str) -> int:
    return len(page.encode())


def _too_large(page: str) -> str:
    return f"The page would take {_size(page) / 1e6:.1f} MB, over its limit of {MAX_BYTES / 1e6:g} MB,"


def _listed(layers: list[int]) -> str:
    return ",".join(map(str, sorted(layers)))

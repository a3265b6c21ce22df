"""A trace as one HTML file: the files in assets/, with the trace's fields as JSON."""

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
from typing import Any

from torch import Tensor

from crossdec.errors import InputError
from crossdec.explain.beams import Beam

logger = logging.getLogger(__name__)

MAX_BYTES = 5_000_000
# They share one scope, in this order.
SCRIPTS = (
    *("trace", "address", "controls", "heatmap", "heading"),
    *("stack", "decoding", "teacher_forcing", "embedding", "attention", "output"),
)
# The page holds a config's numbers and switches, and these words. Any other text may name a local path.
CONFIG_WORDS = ("activation_function", "norm_type", "position_embedding_type", "sinusoid_layout")


def render(trace: dict[str, Any], layers: Iterable[int] | None) -> str:
    """Return the page for the fields of a `Trace`, with these layers, or else with as many as fit."""
    decoder_depth = len(trace["decoder"].layers)
    depth = max(len(trace["encoder"].layers), decoder_depth)
    if layers is None:
        # The decoder's last layer decides the output, and its first reads X. The others follow from the top.
        last, *optional = dict.fromkeys([decoder_depth, 1, *range(depth, 0, -1)])
        chosen = [last]
    else:
        chosen, optional = list(layers), []
    for number in chosen:
        if number not in range(1, depth + 1):
            raise InputError(f"This model has no layer {number!r}; choose from 1 to {depth}.")
    if not any(number <= decoder_depth for number in chosen):
        raise InputError(f"The page needs a layer of the decoder; name one from 1 to {decoder_depth}.")

    page = _page(trace, chosen)
    if (size := len(page.encode())) >= MAX_BYTES:
        remedy = "; name fewer `layers`" if len(chosen) > 1 else " even with one layer; shorten the sentence"
        problem = f"The page would take {size / 1e6:.1f} MB, over its limit of {MAX_BYTES / 1e6:g} MB"
        raise InputError(f"{problem}{remedy}.")
    for number in optional:
        larger = _page(trace, [*chosen, number])
        if len(larger.encode()) >= MAX_BYTES:
            message = "To stay under %g MB the page holds layers %s of %d; choose others with `layers`."
            logger.warning(message, MAX_BYTES / 1e6, ",".join(map(str, sorted(chosen))), depth)
            break
        page, chosen = larger, [*chosen, number]
    return page


def _page(trace: dict[str, Any], layers: list[int]) -> str:
    assets = files(__package__) / "assets"
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    data = json.dumps(_data(trace, layers), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(trace["source"]),
        style=(assets / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # so that no text can close the element
    )


def _data(trace: dict[str, Any], layers: list[int]) -> dict[str, Any]:
    """Return what the page's scripts read, as plain values. A layer that is left out is None."""
    shown, config = dict(trace), trace["config"]
    shown["log_sums"] = shown.pop("logits").logsumexp(dim=-1).tolist()  # a logit less its log-probability
    numbers = [name for name, value in vars(config).items() if isinstance(value, int | float | None)]
    shown["config"] = {name: getattr(config, name) for name in (*numbers, "target_vocab_size", *CONFIG_WORDS)}
    for name in ("encoder", "decoder"):
        kept = [layer if number in layers else None for number, layer in enumerate(trace[name].layers, 1)]
        shown[name] = vars(trace[name]) | {"layers": kept}

    blobs: dict[str, int] = {}  # many stages are another's input, and are stored once

    def plain(value: Any) -> Any:
        if isinstance(value, Tensor):
            blob, scale = _half_precision(value)
            return {"blob": blobs.setdefault(blob, len(blobs)), "scale": scale, "shape": list(value.shape)}
        if isinstance(value, Beam):  # the page finds its tokens in the steps before
            return plain({"likeliest": value.likeliest})
        if dataclasses.is_dataclass(value):
            return plain(vars(value))
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        if isinstance(value, list):
            return [plain(each) for each in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {**plain(shown), "blobs": list(blobs)}


def _half_precision(tensor: Tensor) -> tuple[str, float]:
    """Return base64 of float16 values, scaled so that none overflows, and the factor that restores them."""
    largest = float(tensor.nan_to_num(0, 0, 0).abs().max())
    scale = 2.0 ** (math.frexp(largest)[1] - 15)
    return base64.b64encode((tensor.double() / scale).numpy().astype("<f2").tobytes()).decode(), scale

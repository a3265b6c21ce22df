"""`trace`: translate one sentence, and keep every stage of the model and of the search.

The stages are read off the model by hooks. No tensor here has a batch axis.
"""

import html
import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from crossdec.attention import MultiHeadAttention
from crossdec.configuration import CrossDecConfig
from crossdec.data.tokenizer import unknown_characters
from crossdec.engines.torch_engine import TorchEngine
from crossdec.errors import InputError, InputTypeError
from crossdec.explain import TraceOptions, page
from crossdec.explain.beams import Choice, SearchTrace, likeliest, trace_search
from crossdec.explain.tokens import Spelling
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.stack import Stack
from crossdec.storage.choice import choose_model
from crossdec.storage.loading import load_model
from crossdec.system.outputs import new_text_output
from crossdec.translation.attempts import GROWTH, SLACK
from crossdec.translation.translator import choose_direction
from crossdec.translation.vocabulary import Codec

logger = logging.getLogger(__name__)

MAX_TOKENS = 128  # on either side; the attention matrices grow with its square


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


@dataclass(frozen=True)
class Prediction:
    """What one position of the decoder predicted, beside the token that follows it."""

    label: Choice
    rank: int  # the label's, from 1
    likeliest: list[Choice]


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One search, and one forward pass: over the target if there is one, or else over the translation."""

    source: str
    translation: str
    unknown: list[str]  # the source's characters that the tokenizer lacks
    target: str | None
    source_lang: str | None
    target_lang: str | None
    config: CrossDecConfig
    search: SearchTrace
    encoder: StackTrace
    decoder: StackTrace
    logits: Tensor  # (tgt_len, vocab)
    labels: list[int]
    predictions: list[Prediction]

    @property
    def losses(self) -> Tensor:
        """The cross-entropy at each position, (tgt_len,)."""
        return torch.tensor([-each.label.log_probability for each in self.predictions])

    def to_html(self, *, layers: Iterable[int] | None = None) -> str:
        """Return the page with these layers, counted from 1, or by default as many as fit in 5 MB."""
        return page.render(vars(self), layers)

    def save(
        self, path: str | os.PathLike[str], *, layers: Iterable[int] | None = None, overwrite: bool = False
    ) -> None:
        """Write the page to a file. Without `overwrite`, it replaces only a file that crossdec wrote."""
        text = self.to_html(layers=layers)
        with new_text_output(Path(path), overwrite=overwrite) as file:
            file.write(text)

    def _repr_html_(self) -> str:
        """Return the page in a sandboxed frame, so that a notebook's styles and scripts do not meet it."""
        frame = 'title="crossdec explain" sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.to_html())}"></iframe>'

    def __repr__(self) -> str:
        return f"<Trace {self.source!r} → {self.translation!r}>"


def trace(
    text: str,
    *,
    model: str | os.PathLike[str] | CrossDecForConditionalGeneration | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    target: str | None = None,
    **keywords: Any,
) -> Trace:
    """Translate one sentence and record every stage. In a notebook the result shows as a page.

    Args:
        model: a folder, a Hub name, or a loaded model together with its `tokenizer`. By default the one
            that `Translator` would take for these languages.
        target: a translation for the decoder to read in place of its own, as it would in training.
        keywords: `source_lang`, `target_lang`, `beams`, `beam_threshold` and `threads`, as for `Translator`,
            and for a model that is named, `device` and `dtype`.
    """
    options = TraceOptions.from_keywords(keywords)
    _check_text("text", text)
    if target is not None:
        _check_text("target", target)
    if model is None or isinstance(model, str | os.PathLike):
        name = choose_model(model, options.source_lang, options.target_lang)
        model, own_tokenizer = load_model(name, device=options.device, dtype=options.dtype)
        tokenizer = own_tokenizer if tokenizer is None else tokenizer
    elif not isinstance(model, CrossDecForConditionalGeneration):
        raise InputTypeError(f"A {type(model).__name__} cannot be traced; give a folder, or `convert` it.")
    elif tokenizer is None or options.device or options.dtype:
        raise InputError("A loaded model runs as it is; give its tokenizer, and neither device nor dtype.")

    modes, threads = {module: module.training for module in model.modules()}, torch.get_num_threads()
    try:
        torch.set_num_threads(options.threads or threads)
        return _record(model.eval(), tokenizer, text, target, options)
    finally:
        torch.set_num_threads(threads)
        for module, training in modes.items():
            module.training = training


def _check_text(name: str, text: str) -> None:
    if not isinstance(text, str):
        raise InputTypeError(f"The {name} must be one string, not a {type(text).__name__}.")
    if not text.strip():
        raise InputError(f"The {name} is empty; give a sentence.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The {name} holds bytes that were not decoded; give it as UTF-8.") from None


@torch.no_grad()
def _record(model: Any, tokenizer: Any, text: str, target: str | None, options: TraceOptions) -> Trace:
    """Run the search, and then the forward pass."""
    config, engine = model.config, TorchEngine(model, beam_threshold=options.beam_threshold)
    direction = choose_direction(config, options.source_lang, options.target_lang)
    codec, tags = Codec(tokenizer, direction), config.language_token_ids
    source_spelling, spelling = Spelling(tokenizer, tags), Spelling(tokenizer, tags, target=True)
    source = codec.sources([text])[0]
    labels = [] if target is None else codec.targets([target])[0]
    longest = min(MAX_TOKENS, config.max_position_embeddings)
    for name, ids in (("text", source), ("target", labels)):
        if len(ids) > longest:
            raise InputError(f"The {name} has {len(ids)} tokens; give a sentence of at most {longest}.")
    has_unknown = tokenizer.unk_token_id in source
    unknown = list(unknown_characters(tokenizer, [text], ["text"])) if has_unknown else []
    if unknown:
        logger.warning("The model reads %s as %s: it lacks them.", " ".join(unknown), tokenizer.unk_token)

    limit = min(longest, GROWTH * len(source) + SLACK) if config.task == "translation" else longest
    search = trace_search(engine, source, limit, direction, options.beams, spelling, codec.text)
    if search.cut:
        logger.warning("The translation was cut off after %d tokens, the most that are allowed here.", limit)

    labels = labels or search.finished[0].ids
    shifted = [engine.first_tokens(direction)[0], *labels[:-1]]
    forward = ForwardPass(model, source, shifted)
    tokens, spell = spelling(labels), partial(spelling.next_token, sequence=labels)
    predictions = []
    for at, (label, row) in enumerate(zip(labels, forward.logits.log_softmax(dim=-1), strict=True)):
        choice, rank = Choice(label, tokens[at], float(row[label])), 1 + int((row > row[label]).sum())
        predictions.append(Prediction(choice, rank, likeliest(row, labels[:at], spell)))
    return Trace(
        source=text,
        translation=search.finished[0].text,
        unknown=unknown,
        target=target,
        source_lang=direction.source_lang,
        target_lang=direction.target_lang,
        config=config,
        search=search,
        encoder=forward.stack(model.model.encoder, source, source_spelling(source)),
        decoder=forward.stack(model.model.decoder, shifted, spelling(shifted[:1]) + tokens[:-1]),
        logits=forward.logits,
        labels=labels,
        predictions=predictions,
    )


class ForwardPass:
    """One pass through the model: each module's input and output, and the stages that `attend` records."""

    def __init__(self, model: CrossDecForConditionalGeneration, source: list[int], target: list[int]) -> None:
        self.inputs: dict[nn.Module, Tensor] = {}
        self.outputs: dict[nn.Module, Tensor] = {}
        self.stages: dict[nn.Module, dict[str, Any]] = {}
        self.embeddings: dict[nn.Module, Tensor] = {}  # by stack, since both may call one module
        ids, decoder_ids = (torch.tensor([each], device=model.device) for each in (source, target))
        with ExitStack() as hooks:
            for module in model.modules():
                hooks.enter_context(module.register_forward_hook(self._save))
                if isinstance(module, MultiHeadAttention):
                    hooks.enter_context(module.register_forward_pre_hook(self._add_record, with_kwargs=True))
            output = model(ids, torch.ones_like(ids), decoder_ids, use_cache=False, return_dict=True)
        self.logits = _unbatched(output.logits)

    def stack(self, stack: Any, ids: list[int], tokens: list[str]) -> StackTrace:
        """Return the stages of the encoder or the decoder, which read these tokens."""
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

    def _add_record(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Add the function `record` to an attention's arguments, to which `attend` passes its stages."""

        def record(**stages: Tensor | None) -> None:
            self.stages[module] = {name: None if x is None else _unbatched(x) for name, x in stages.items()}

        return args, {**kwargs, "record": record}


def _unbatched(batch: Tensor) -> Tensor:
    return batch[0].to("cpu", torch.float32)

"""`trace`: translate a text, and keep every stage of the model and of the search for one of its sentences.

The stages are read off the model by hooks. No tensor here has a batch axis.
"""

import html
import logging
import os
import re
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
from crossdec.errors import InputError, InputTypeError
from crossdec.explain import TraceOptions, page
from crossdec.explain.beams import Choice, Ids, SearchTrace, likeliest, trace_search
from crossdec.explain.tokens import Spelling
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.stack import Stack
from crossdec.system.outputs import new_text_output
from crossdec.text.form import LETTER, Case
from crossdec.text.segment import Segment
from crossdec.text.sentences import divide
from crossdec.translation.attempts import Attempt, Searcher
from crossdec.translation.recall import as_answer, with_spans
from crossdec.translation.translator import Translator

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
    """One search, and one forward pass: over the target if there is one, or else over the model's answer."""

    source: str
    translation: str  # as `Translator` gives it
    warnings: list[str]
    sentences: list[str]  # the parts of the source that went to the model
    sentence: int  # the number of the one that is traced, from 1
    reading: dict[str, Any]  # how that was prepared for the model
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
    """Translate a text as `Translator` does, and record every stage. In a notebook it shows as a page.

    Args:
        model: a folder, a Hub name, or a loaded model together with its `tokenizer`. By default the one
            that `Translator` would take for these languages.
        target: a translation for the decoder to read in place of its own, as it would in training.
        keywords: `sentence`, the one to follow, from 1. And as for `Translator`: `source_lang`,
            `target_lang`, `beams`, `beam_threshold`, `engine`, `device`, `dtype` and `threads`.
    """
    options = TraceOptions.from_keywords(keywords)
    _check_text("text", text)
    if target is not None:
        _check_text("target", target)
    if isinstance(model, list | tuple):
        raise InputTypeError("An ensemble cannot be traced; give one `model`.")
    shared = {name: value for name, value in vars(options).items() if name not in ("beams", "sentence")}
    translator, threads = Translator(model, tokenizer=tokenizer, **shared), torch.get_num_threads()
    try:
        torch.set_num_threads(options.threads or threads)
        return _record(translator, text, target, options)
    finally:
        torch.set_num_threads(threads)


def _check_text(name: str, text: str) -> None:
    if not isinstance(text, str):
        raise InputTypeError(f"The {name} must be one string, not a {type(text).__name__}.")
    if not text.strip():
        raise InputError(f"The {name} is empty; give a sentence.")
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"The {name} holds bytes that were not decoded; give it as UTF-8.")


@torch.no_grad()
def _record(translator: Translator, text: str, target: str | None, options: TraceOptions) -> Trace:
    """Translate the text, and repeat one sentence's search and forward pass in torch."""
    result, attempts, searcher = translator.with_attempts(text, beams=options.beams)
    if not attempts:
        raise InputError(
            f"The text has no words for the model, and becomes {result.text!r}; give a sentence."
        )
    if options.sentence > len(attempts):
        raise InputError(f"`sentence` must be at most {len(attempts)}, the number that the model reads here.")
    attempt, opened = attempts[options.sentence - 1], searcher.model.in_torch()
    model, tags = opened.engine.model, opened.config.language_token_ids
    source_spelling, spelling = (
        Spelling(opened.tokenizer, tags),
        Spelling(opened.tokenizer, tags, target=True),
    )
    sentences = [str(each.prompt.sentence) for each in attempts]
    longest_first = sorted(sentences, key=len, reverse=True)  # since one may begin with another
    between = re.split("|".join(map(re.escape, longest_first)), text)  # such as an emoji at the end
    outside = [part.strip() for part in between if part.strip() and all(each in text for each in sentences)]
    labels = () if target is None else _labels(target, outside, searcher, attempts, attempt)
    longest = min(MAX_TOKENS, model.config.max_position_embeddings)
    for name, count in (("text", len(attempt.source)), ("target", len(labels))):
        if count > longest:
            raise InputError(f"The {name} has {count} tokens; give a sentence of at most {longest}.")
    for warning in result.warnings:
        logger.warning("%s", warning.message)

    search = trace_search(searcher, attempt, options.beams, labels, spelling)
    written = search.finished[search.chosen or 0]
    tokens = spelling(labels) or written.tokens[:MAX_TOKENS]
    labels = labels or tuple(written.ids[:MAX_TOKENS])
    shifted = [opened.engine.first_tokens(searcher.direction)[0], *labels[:-1]]
    forward, spell = ForwardPass(model, attempt.source, shifted), partial(spelling.last, sequences=[labels])
    predictions = []
    for at, (label, row) in enumerate(zip(labels, forward.logits.log_softmax(dim=-1), strict=True)):
        choice, rank = Choice(label, tokens[at], float(row[label])), 1 + int((row > row[label]).sum())
        predictions.append(Prediction(choice, rank, likeliest(row, labels[:at], spell)))
    return Trace(
        source=text,
        translation=result.text,
        warnings=[warning.message for warning in result.warnings],
        sentences=sentences,
        sentence=options.sentence,
        reading=_reading(attempt, source_spelling) | {"outside": outside},
        unknown=list(unknown_characters(opened.tokenizer, [text], ["text"])),
        target=target,
        source_lang=translator.source_lang,
        target_lang=translator.target_lang,
        config=model.config,
        search=search,
        encoder=forward.stack(model.model.encoder, attempt.source, source_spelling(attempt.source)),
        decoder=forward.stack(model.model.decoder, shifted, spelling(shifted[:1]) + tokens[:-1]),
        logits=forward.logits,
        labels=list(labels),
        predictions=predictions,
    )


def _labels(target: str, outside: list[str], searcher: Searcher, used: list[Attempt], own: Attempt) -> Ids:
    """Return the target as the model would write it. It may translate the whole text, or this sentence."""
    if not searcher.direction.translates:
        return tuple(searcher.codec.targets([target])[0])
    parts = divide(Segment.of([target]), lambda _: True, language=searcher.languages[1], split=True)
    sentences = [str(part) for part in parts if isinstance(part, Segment) and LETTER.search(part.text)]
    if len(sentences) == len(used) > 1:
        target = sentences[used.index(own)]
    for part in outside:
        target = target.strip().removeprefix(part).removesuffix(part)
    marked = with_spans(Segment.of([target]), own.prompt.sentence.spans)
    return tuple(searcher.codec.labels(*as_answer(own.prompt, marked, searcher.vocabulary.cost)))


def _reading(attempt: Attempt, spelling: Spelling) -> dict[str, Any]:
    """Return what `Translator` did around the model, for the page to put into words."""
    prompt, first = attempt.prompt, attempt.retry_of
    placeholders = {span: spelling([mark])[0] for span, mark in prompt.marks.items() if isinstance(mark, int)}
    return {
        "spans": [
            [
                span.text,
                placeholders.get(span, prompt.reading(span)),
                attempt.written(span),
                span in attempt.missing,
            ]
            for span in prompt.sentence.spans
        ],
        "stop": prompt.stop,
        "recased": prompt.case is not Case.PLAIN,
        "banned": prompt.settings.banned,
        "looped": attempt.with_loops is not None,
        "first": first and {"text": str(first.finished), "faults": [fault.kind for fault in first.faults]},
    }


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

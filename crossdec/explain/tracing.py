"""`trace`: translate one sentence, and keep what the model and the search did."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.characters import unknown_characters
from crossdec.direction import Direction
from crossdec.engines.interface import DEFAULT_BEAM_THRESHOLD
from crossdec.engines.settings import first_tokens
from crossdec.engines.torch_engine import TorchEngine
from crossdec.errors import InputError, InputTypeError
from crossdec.explain import page
from crossdec.explain.beams import Choice, SearchTrace, likeliest, trace_search
from crossdec.explain.stages import Probes, StackTrace
from crossdec.explain.tokens import Spelling
from crossdec.generation import check_threshold
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.loading import load_model
from crossdec.storage.starter import STARTER_MODEL
from crossdec.system.overwriting import new_text_output
from crossdec.translation.attempts import GROWTH, SLACK
from crossdec.translation.codec import Codec
from crossdec.translation.language_choice import choose_direction
from crossdec.translation.options import DEFAULT_BEAMS

logger = logging.getLogger(__name__)

MAX_TOKENS = 128  # on either side; the attention matrices grow with its square
MAX_BEAMS = 16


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
    losses: Tensor  # (tgt_len,)
    predictions: list[Prediction]

    def to_html(self, *, layers: Iterable[int] | None = None) -> str:
        """The page, with these layers of each stack, counted from 1. By default, as many as fit in 5 MB."""
        return page.render(self, layers)

    def save(
        self, path: str | os.PathLike[str], *, layers: Iterable[int] | None = None, overwrite: bool = False
    ) -> None:
        """Write the page to a file. Without `overwrite`, it replaces only a file that crossdec wrote."""
        text = self.to_html(layers=layers)
        with new_text_output(Path(path), overwrite=overwrite) as file:
            file.write(text)

    def _repr_html_(self) -> str:
        return page.framed(self.to_html())

    def __repr__(self) -> str:
        return f"<Trace {self.source!r} → {self.translation!r}>"


def trace(
    text: str,
    *,
    model: str | os.PathLike[str] | CrossDecForConditionalGeneration | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    target: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    beams: int = DEFAULT_BEAMS,
    beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> Trace:
    """Translate one sentence and record every stage. In a notebook the result shows as a page.

    Args:
        model: a model's folder or Hub name, or a loaded model together with its `tokenizer`.
            By default the starter model.
        target: a translation for the decoder to read in place of its own, as it would in training.
        source_lang, target_lang, beams, beam_threshold: as for `Translator`.
        device, dtype: for a model that is named.
    """
    _check_text("text", text)
    if target is not None:
        _check_text("target", target)
    if not isinstance(beams, int) or not 1 <= beams <= MAX_BEAMS:
        raise InputError(f"`beams` must be a whole number from 1 to {MAX_BEAMS}, not {beams!r}.")
    check_threshold(beam_threshold)

    model = STARTER_MODEL if model is None else model
    if isinstance(model, str | os.PathLike):
        model, own_tokenizer = load_model(model, device=device, dtype=dtype)
        tokenizer = own_tokenizer if tokenizer is None else tokenizer
    elif not isinstance(model, CrossDecForConditionalGeneration):
        raise InputTypeError(
            f"A {type(model).__name__} cannot be traced; give a folder or a CrossDecForConditionalGeneration."
        )
    elif tokenizer is None or device is not None or dtype is not None:
        raise InputError("A loaded model runs as it is; give its tokenizer, and neither device nor dtype.")

    direction = choose_direction(model.config, source_lang, target_lang)
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            engine = TorchEngine(model.eval(), beam_threshold=beam_threshold)
            return _record(engine, tokenizer, direction, text, target, beams)
    finally:
        for module, training in modes.items():
            module.training = training


def _record(
    engine: TorchEngine,
    tokenizer: PreTrainedTokenizerBase,
    direction: Direction,
    text: str,
    target: str | None,
    beams: int,
) -> Trace:
    model, config = engine.model, engine.model.config
    codec, tags = Codec(tokenizer, direction), config.language_token_ids
    source_spelling, spelling = Spelling(tokenizer, tags), Spelling(tokenizer, tags, target=True)
    longest = min(MAX_TOKENS, config.max_position_embeddings)
    source = codec.sources([text])[0]
    labels = [] if target is None else codec.targets([target])[0]
    for name, ids in (("text", source), ("target", labels)):
        if len(ids) > longest:
            raise InputError(
                f"The {name} has {len(ids)} tokens, and at most {longest} can be explained; "
                "give one shorter sentence."
            )

    limit = min(longest, GROWTH * len(source) + SLACK) if config.task == "translation" else longest
    search = trace_search(engine, source, limit, direction, beams, spelling, codec.text)
    if search.cut:
        logger.warning(
            "The translation was cut off after %d tokens, the most that the search allows here.", limit
        )
    unknown = (
        list(unknown_characters(tokenizer, [text], ["text"])) if tokenizer.unk_token_id in source else []
    )
    if unknown:
        logger.warning(
            "The model reads %s as %s, since its tokenizer lacks them.",
            " ".join(unknown),
            tokenizer.unk_token,
        )
    labels = labels or search.finished[0].ids
    shifted = [first_tokens(engine.settings, direction)[0], *labels[:-1]]

    probes = Probes()
    probes.run(model, source, shifted)
    log_probabilities = probes.logits.log_softmax(dim=-1)
    label_tokens = spelling(labels)

    def spell(prefix: Sequence[int], token: int) -> str:
        return spelling.next_token(prefix, token, labels)

    return Trace(
        source=text,
        translation=search.finished[0].text,
        unknown=unknown,
        target=target,
        source_lang=direction.source_lang,
        target_lang=direction.target_lang,
        config=config,
        search=search,
        encoder=probes.stack(model.model.encoder, source, source_spelling(source)),
        decoder=probes.stack(model.model.decoder, shifted, spelling(shifted[:1]) + label_tokens[:-1]),
        logits=probes.logits,
        labels=labels,
        losses=F.nll_loss(log_probabilities, torch.tensor(labels), reduction="none"),
        predictions=[
            Prediction(
                Choice(label, label_tokens[at], float(row[label])),
                1 + int((row > row[label]).sum()),
                likeliest(row, labels[:at], spell),
            )
            for at, (label, row) in enumerate(zip(labels, log_probabilities, strict=True))
        ],
    )


def _check_text(name: str, text: str) -> None:
    if not isinstance(text, str):
        raise InputTypeError(f"The {name} must be one string, not a {type(text).__name__}.")
    if not text.strip():
        raise InputError(f"The {name} is empty; give a sentence.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The {name} holds bytes that were not decoded; give it as UTF-8.") from None

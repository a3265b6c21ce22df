"""The engine that runs the model in torch, with the search behind `generate()`."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from crossdec.configuration import CrossDecConfig
from crossdec.direction import Direction
from crossdec.engines import SEARCH_TOKENS, Heads, Hypothesis, Rows, led_by
from crossdec.engines.cpu_tuning import TunedLinears
from crossdec.engines.neighbours import ShowsStates
from crossdec.engines.workers import batches
from crossdec.errors import InputError
from crossdec.generation import id_list, merge_settings, model_obstacle, search_options, setting_obstacle
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.search import Decoding, SearchOptions, search
from crossdec.search import Hypothesis as RawHypothesis
from crossdec.step import Step, StepDecoding
from crossdec.storage.shortlist import Shortlist
from crossdec.system.devices import without_cudnn_attention

GUIDED_THRESHOLD = 2  # times the usual one, since a vote makes the best beam seem surer than it is
ENCODER_TOKENS = 512  # at a time on a CPU, so that the activations stay in its cache
TUNED_TOKENS = 128  # in a batch of sources, from which the faster kernels repay their overhead
# These choose how `generate()` works or what else it returns, and not the tokens.
IRRELEVANT = (
    "use_cache",
    "cache_implementation",
    "output_attentions",
    "output_hidden_states",
    "output_logits",
)
NAMING_TOKENS = (
    "decoder_start_token_id",
    "eos_token_id",
    "forced_bos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
    "bad_words_ids",
    "sequence_bias",
)


class Searched(NamedTuple):
    """What a search found, in its own terms, with the rules that it followed."""

    found: list[list[RawHypothesis]]
    options: SearchOptions
    limits: list[int]
    forced: int  # tokens at the start of each hypothesis that the model did not choose


class TorchEngine:
    """Runs torch models, which must not change while it is in use.

    Several models are an ensemble, which follows the first one's generation config.
    """

    def __init__(
        self,
        *models: CrossDecForConditionalGeneration,
        beam_threshold: float | None = None,
        shortlist: Shortlist | None = None,
    ) -> None:
        self.models, self.model, self.beam_threshold = models, models[0], beam_threshold
        self.settings = saved_settings(self.model)
        self.shortlist = shortlist and shortlist.including(named_tokens(self.settings, self.model.config))
        self.covered = self.shortlist.covered if self.shortlist else frozenset()
        self._listed = sorted(self.shortlist.always) if self.shortlist else []
        self.device = torch.device("cpu") if self.model.device.type == "meta" else self.model.device
        self.positions = min(model.config.max_position_embeddings for model in models)
        self.steps: list[Step | None] = []  # None for a model that has to run through `forward`
        for model in models:
            if (obstacle := model_obstacle(model)) and shortlist:
                raise InputError(f"`shortlist` cannot be used with {obstacle}; leave out one of the two.")
            with torch.no_grad():
                self.steps.append(None if obstacle else Step(model))
        with torch.no_grad():
            listed = torch.tensor(self._listed, device=self.device)
            self._listed_steps = [step and step.only(listed) for step in self.steps if shortlist]

    def search(
        self, sources: Rows, limits: list[int], direction: Direction, beams: int, n_best: int, **settings: Any
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none with more ids than its limit."""
        find: Any = functools.partial(self._find, sources, limits, direction, **settings)
        if n_best == 1 or self.beam_threshold is None:
            return find(beams, n_best)
        # Beams that pruning keeps only to fill the list can overtake the winner of the plain search. So the
        # rest of the list comes from a second search, wide enough to spare those that do.
        pairs = zip(find(beams, 1), find(max(beams, 2 * n_best), 2 * n_best), strict=True)
        return [led_by(best, others, n_best) for (best,), others in pairs]

    def search_through(
        self,
        wrap: Callable[[ShowsStates], Decoding],
        sources: Rows,
        limits: list[int],
        direction: Direction,
        beams: int,
        **settings: Any,
    ) -> list[list[Hypothesis]]:
        """All the hypotheses that finish when the model is seen through `wrap`, without any shortlist."""
        return self._find(sources, limits, direction, beams, beams, wrap=wrap, **settings)

    @torch.inference_mode()
    @without_cudnn_attention()
    def score(self, sources: Rows, labels: Rows, direction: Direction) -> list[float]:
        (source_ids, real), (label_ids, counted) = self._padded(sources), self._padded(labels)
        inputs, _ = self._padded([[direction.start_token_id, *ids[:-1]] for ids in labels])
        scores = []
        for model in self.models:
            logits = model(source_ids, real, decoder_input_ids=inputs, use_cache=False).logits
            scores.append(logits.float().log_softmax(dim=-1).gather(2, label_ids[..., None])[..., 0])
        given = len(direction.tag("first_target"))
        return log_mean(scores).masked_fill(~counted, 0)[:, given:].sum(dim=1).tolist()

    @torch.inference_mode()
    @without_cudnn_attention()
    def states(self, sources: Rows, labels: Rows, direction: Direction) -> list[Tensor]:
        """The first model's last state before it writes each label, (len(labels), d_model) for each pair."""
        inputs, _ = self._padded([[direction.start_token_id, *ids[:-1]] for ids in labels])
        output = self.model.model(*self._padded(sources), decoder_input_ids=inputs, use_cache=False)
        return [each[: len(ids)] for each, ids in zip(output.last_hidden_state, labels, strict=True)]

    def attention(self, sources: Rows, targets: Rows, direction: Direction, heads: Heads) -> list[np.ndarray]:
        chosen = tuple(zip(*heads, strict=True))
        return [each[chosen].mean(axis=0) for each in self.cross_attention(sources, targets, direction)]

    @torch.inference_mode()
    @without_cudnn_attention()
    def cross_attention(self, sources: Rows, targets: Rows, direction: Direction) -> list[np.ndarray]:
        """The first model's cross-attention, (layers, heads, tgt_len + 1, src_len) for each pair."""
        prefix = [token for token in self.first_tokens(direction) if token is not None]
        inputs = [(prefix + ids)[: self.positions] for ids in targets]
        ids, real = self._padded(sources)
        output = self.model.model(
            attention_mask=real,
            encoder_outputs=self.model.get_encoder()(ids, real),
            decoder_input_ids=self._padded(inputs)[0],
            use_cache=False,
            output_attentions=True,
        )
        weights = torch.stack(output.cross_attentions, dim=1).float().cpu().numpy()
        return [
            each[:, :, len(prefix) - 1 : len(target), : len(source)]
            for each, source, target in zip(weights, sources, inputs, strict=True)
        ]

    def first_tokens(self, direction: Direction) -> tuple[int, int | None]:
        """The token that the decoder starts from, and the one that it is forced to write first."""
        settings = vars(self.settings) | direction.generate_options()
        return settings["decoder_start_token_id"], settings["forced_bos_token_id"]

    @torch.inference_mode()
    @without_cudnn_attention()
    def run(
        self,
        sources: Rows,
        limits: list[int],
        direction: Direction,
        beams: int,
        n_best: int,
        history: list[Tensor] | None = None,
        allowed: list[int] | None = None,  # the search and its result then number tokens by their place here
        wrap: Callable[[ShowsStates], Decoding] | None = None,
        **changes: Any,  # to the generation config
    ) -> Searched:
        """Encode the sources and run the core's search, whose hypotheses keep their tags and <eos>."""
        settings = self._settings_for(direction, allowed, changes)
        processors = self.model._get_logits_processor(settings, input_ids_seq_length=1, device=self.device)
        options = search_options(self.model, settings, processors, self.beam_threshold)
        options = dataclasses.replace(options, beams=beams, n_best=n_best)
        if wrap and options.threshold is not None:
            threshold = GUIDED_THRESHOLD * options.threshold
            options = dataclasses.replace(options, threshold=threshold, fills_n_best=False)

        forced = int(settings.forced_bos_token_id is not None)
        prefix = torch.full((len(sources), 1), settings.decoder_start_token_id, device=self.device)
        limits = [min(limit + forced, self.positions) for limit in limits]
        decoding = self._start(sources, allowed, beams)
        found = search(wrap(decoding) if wrap else decoding, prefix, limits, options, history)
        if any(hypotheses[0].score == -math.inf for hypotheses in found):
            raise InputError(
                "The model allows no next token: its weights hold NaN, `dtype` is too narrow for it, "
                "or its generation_config.json forbids every token."
            )
        return Searched(found, options, limits, forced)

    def _find(
        self, sources: Rows, limits: list[int], direction: Direction, beams: int, n_best: int, **options: Any
    ) -> list[list[Hypothesis]]:
        """As `run`, but within the shortlist if that covers the sources, and giving only the text's ids."""
        is_listed = "wrap" not in options and all(map(self.covered.issuperset, sources))
        allowed = self._listed if is_listed else None
        if allowed and options.get("suppress_tokens"):  # a token that is off the list has no number
            options["suppress_tokens"] = sorted({*options["suppress_tokens"]} & {*allowed})
        done = self.run(sources, limits, direction, beams, n_best, allowed=allowed, **options)
        ids = allowed or range(self.model.config.target_vocab_size)

        def text_of(hypothesis: RawHypothesis) -> Hypothesis:
            tokens = [token for token in hypothesis.tokens[done.forced :] if token not in done.options.eos]
            return Hypothesis([ids[token] for token in tokens], hypothesis.score)

        return [list(map(text_of, hypotheses)) for hypotheses in done.found]

    def _start(self, sources: Rows, allowed: list[int] | None, beams: int) -> ShowsStates:
        """Run each model's encoder, and return the decoder before its first step."""
        ids, real = self._padded(sources)
        decodings: list[ShowsStates] = []
        for model, step in zip(self.models, self._listed_steps if allowed else self.steps, strict=True):
            with TunedLinears() if ids.is_cpu and ids.numel() >= TUNED_TOKENS else nullcontext():
                source = encode(model, ids, real)
                if step is None:
                    decodings.append(ForwardDecoding(model, source, real))
                else:
                    decodings.append(StepDecoding(step, source, real, beams))
        return Ensemble(decodings) if len(decodings) > 1 else decodings[0]

    def _settings_for(
        self, direction: Direction, allowed: list[int] | None, changes: dict[str, Any]
    ) -> GenerationConfig:
        """The generation config of one search."""
        settings = copy.copy(self.settings)
        suppressed = id_list(settings.suppress_tokens) + id_list(changes.get("suppress_tokens"))
        vars(settings).update(changes, suppress_tokens=suppressed or None)
        settings.decoder_start_token_id, settings.forced_bos_token_id = self.first_tokens(direction)
        if settings.min_new_tokens is not None:
            settings.min_length = settings.min_new_tokens + 1
        if allowed is not None:
            places = {token: place for place, token in enumerate(allowed)}
            settings = renumbered(settings, lambda token: places.get(token, token))
        self.model._prepare_special_tokens(settings, device=self.device)
        return settings

    def _padded(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The ids, and a mask that is True on real tokens, each (batch, length)."""
        lengths = torch.tensor([len(row) for row in rows], device=self.device)
        longest = max(map(len, rows))
        ids = lengths.new_tensor([row + [0] * (longest - len(row)) for row in rows])
        return ids, torch.arange(longest, device=self.device) < lengths[:, None]


def search_bytes(model: CrossDecForConditionalGeneration) -> int:
    """Roughly the most memory that a search takes for a batch of a CPU's size.

    For each source token, a beam's cache may have room for eight keys and values in every layer. In a batch
    of very short sentences the logits take more.
    """
    config = model.config
    _, heads, head_dim = config.head_shape("decoder")
    cache = 16 * config.decoder_layers * heads * head_dim * model.dtype.itemsize
    return SEARCH_TOKENS["torch"] * (cache + 4 * config.target_vocab_size)


def encode(model: CrossDecForConditionalGeneration, ids: Tensor, real: Tensor) -> Tensor:
    """The encoder's output, (batch, src_len, d_model). A CPU does better on a few rows of like length."""
    encoder = model.get_encoder()
    if not ids.is_cpu or ids.numel() <= ENCODER_TOKENS:
        return encoder(ids, real, return_dict=True).last_hidden_state
    lengths = real.sum(dim=1).tolist()
    vectors: dict[int, Tensor] = {}
    for rows in batches(lengths, ENCODER_TOKENS):
        longest = lengths[rows[0]]
        piece = encoder(ids[rows, :longest], real[rows, :longest], return_dict=True).last_hidden_state
        vectors |= dict(zip(rows, piece, strict=True))
    return torch.nn.utils.rnn.pad_sequence([vectors[row] for row in range(len(ids))], batch_first=True)


class ForwardDecoding:
    """Decoding through `forward`, for adapters, hooks and whatever else step.py would skip."""

    def __init__(self, model: CrossDecForConditionalGeneration, source: Tensor, real: Tensor) -> None:
        self.model, self.source, self.real = model, source, real
        self.cache: Any = None

    def step(self, tokens: Tensor) -> Tensor:
        output = self.model(
            encoder_outputs=(self.source,),
            attention_mask=self.real,
            decoder_input_ids=tokens[:, None],
            cache=self.cache,
            use_cache=True,
            output_hidden_states=True,
            return_dict=True,
        )
        self.cache, self.states = output.cache, output.decoder_hidden_states[-1][:, -1].to(tokens.device)
        return output.logits[:, -1].to(tokens.device)

    def select(self, parents: list[int]) -> None:
        self.source, self.real = self.source[parents], self.real[parents]
        self.cache.reorder_cache(torch.tensor(parents))


class Ensemble:
    """Several decodings as one, which averages their probabilities. They must share a target vocabulary."""

    def __init__(self, members: Sequence[ShowsStates]) -> None:
        self.members = members

    @property
    def states(self) -> Tensor:
        return self.members[0].states

    def step(self, tokens: Tensor) -> Tensor:
        return log_mean([member.step(tokens).float().log_softmax(dim=-1) for member in self.members])

    def select(self, parents: list[int]) -> None:
        for member in self.members:
            member.select(parents)


def log_mean(log_probabilities: list[Tensor]) -> Tensor:
    """The logarithm of the mean of the probabilities."""
    return torch.stack(log_probabilities).logsumexp(dim=0) - math.log(len(log_probabilities))


def saved_settings(model: CrossDecForConditionalGeneration) -> GenerationConfig:
    """The model's generation config with its defaults filled in, if the search can follow all of it."""
    settings = merge_settings(model.generation_config, **dict.fromkeys(IRRELEVANT))
    if name := setting_obstacle(settings):
        raise InputError(
            f"Neither engine can follow {name}={settings[name]!r}; "
            "remove it from the model's generation_config.json, or call generate()."
        )
    config, _ = model._prepare_generation_config(None)
    for name in ("eos_token_id", "pad_token_id", "decoder_start_token_id"):
        if getattr(config, name) is None:
            setattr(config, name, getattr(model.config, name))
    config.forced_eos_token_id = None  # each sentence ends at its own limit, without <eos>
    return config


def renumbered(config: GenerationConfig, number: Callable[[int], int | None]) -> GenerationConfig:
    """A copy in which every token id has gone through `number`."""

    def visit(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(visit, value))
        if isinstance(value, dict):
            return {visit(tokens): bias for tokens, bias in value.items()}
        return number(value) if isinstance(value, int) else value

    config = copy.copy(config)
    for name in NAMING_TOKENS:
        setattr(config, name, visit(getattr(config, name)))
    return config


def named_tokens(config: GenerationConfig, model_config: CrossDecConfig) -> list[int]:
    """The tokens that a search may refer to, which a shortlist must therefore hold."""
    named = [*model_config.language_token_ids.values(), *model_config.placeholder_token_ids]
    renumbered(config, named.append)
    return [token for token in named if 0 <= token < model_config.target_vocab_size]

"""The engine that runs the model in torch, with the search behind `generate()`."""

import copy
import dataclasses
import math
import zlib
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, GenerationConfig

from crossdec.data.shortlist import Shortlist
from crossdec.direction import Direction
from crossdec.eligibility import model_obstacle
from crossdec.engines import teacher_forcing
from crossdec.engines.cpu_tuning import TunedMatmuls
from crossdec.engines.ensemble import Ensemble
from crossdec.engines.interface import Heads, Hypothesis, led_by
from crossdec.engines.sampling import Sampling, sample
from crossdec.engines.settings import first_tokens, named_tokens, renumbered, saved_settings
from crossdec.engines.workers import batches, use_torch_threads
from crossdec.errors import InputError
from crossdec.generation import id_list, search_options
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.search import Decoding, SearchOptions, search
from crossdec.search import Hypothesis as RawHypothesis
from crossdec.step import Step
from crossdec.system.devices import without_cudnn_attention

ENCODER_TOKENS = 512  # at a time on a CPU, so that the activations stay in its cache
SAMPLING_EPSILON = 0.02  # less likely tokens are never drawn, so that no sample is wasted on nonsense


class Searched(NamedTuple):
    found: list[list[RawHypothesis]]
    options: SearchOptions
    limits: list[int]
    forced: int  # tokens at the start of each hypothesis that the model did not choose


class ForwardDecoding:
    """Decoding through `forward`, for adapters, hooks and whatever else step.py would skip."""

    def __init__(self, model: CrossDecForConditionalGeneration, source: Tensor, real: Tensor) -> None:
        self.model, self.source, self.real = model, source, real
        self.cache: Cache | None = None

    def step(self, tokens: Tensor) -> Tensor:
        output = self.model(
            encoder_outputs=(self.source,),
            attention_mask=self.real,
            decoder_input_ids=tokens[:, None],
            cache=self.cache,
            use_cache=True,
            return_dict=True,
        )
        self.cache = output.cache
        return output.logits[:, -1].to(tokens.device)

    def select(self, parents: list[int]) -> None:
        assert self.cache is not None
        self.source, self.real = self.source[parents], self.real[parents]
        self.cache.reorder_cache(torch.tensor(parents))


class Member:
    """One model with its weights fused, so it must not change while it is in use."""

    def __init__(self, model: CrossDecForConditionalGeneration) -> None:
        self.model, self.obstacle = model, model_obstacle(model)
        with torch.no_grad():
            self.step = None if self.obstacle else Step(model)

    def encode(self, ids: Tensor, real: Tensor) -> Tensor:  # (batch, src_len, d_model)
        with nullcontext() if self.obstacle else TunedMatmuls.encoding(ids):
            return self.model.get_encoder()(ids, real, return_dict=True).last_hidden_state

    def encode_in_pieces(self, ids: Tensor, real: Tensor) -> Tensor:
        """The decoder needs many rows to be efficient. The encoder does better on a few of like length."""
        lengths, source = real.sum(dim=1).tolist(), None
        for rows in batches(lengths, ENCODER_TOKENS):
            longest = lengths[rows[0]]
            piece = self.encode(ids[rows, :longest], real[rows, :longest])
            source = piece.new_zeros(*ids.shape, piece.shape[2]) if source is None else source
            source[rows, :longest] = piece
        assert source is not None
        return source

    def start(self, ids: Tensor, real: Tensor, allowed: list[int] | None, beams: int) -> Decoding:
        is_large = ids.is_cpu and ids.numel() > ENCODER_TOKENS
        source = self.encode_in_pieces(ids, real) if is_large else self.encode(ids, real)
        if self.step is None:
            return ForwardDecoding(self.model, source, real)
        step = self.step if allowed is None else self.step.only(ids.new_tensor(allowed))
        return step.start(source, real, beams)


class TorchEngine:
    """Several models are an ensemble, which follows the first one's generation config."""

    use_threads = staticmethod(use_torch_threads)

    def __init__(
        self,
        *models: CrossDecForConditionalGeneration,
        beam_threshold: float | None = None,
        shortlist: Shortlist | None = None,
    ) -> None:
        self.models, self.model, self.beam_threshold = models, models[0], beam_threshold
        self.settings = saved_settings(self.model, "torch", {})
        self.settings.forced_eos_token_id = None  # each sentence ends at its own limit, without <eos>
        self.shortlist = shortlist and shortlist.including(named_tokens(self.settings, self.model.config))
        self.device = torch.device("cpu") if self.model.device.type == "meta" else self.model.device
        self.positions = min(model.config.max_position_embeddings for model in models)
        self.members = [Member(model) for model in models]
        if shortlist and (obstacle := next(filter(None, (each.obstacle for each in self.members)), None)):
            raise InputError(f"`shortlist` cannot be used with {obstacle}; leave out one of the two.")

    def search(
        self,
        sources: list[list[int]],
        max_lengths: list[int],
        direction: Direction,
        beams: int,
        n_best: int,
        **settings: Any,
    ) -> list[list[Hypothesis]]:
        def find(beams: int, n_best: int) -> list[list[Hypothesis]]:
            return self.find(sources, max_lengths, direction, beams, n_best, **settings)

        if n_best == 1 or self.beam_threshold is None:
            return find(beams, n_best)
        # Beams that pruning keeps only to fill the list can overtake the winner of the plain search. So the
        # rest of the list comes from a second search, wide enough to spare those that do.
        pairs = zip(find(beams, 1), find(max(beams, 2 * n_best), 2 * n_best), strict=True)
        return [led_by(best, others, n_best) for (best,), others in pairs]

    def find(
        self,
        sources: list[list[int]],
        max_lengths: list[int],
        direction: Direction,
        beams: int,
        n_best: int,
        sampling: Sampling | None = None,
        **settings: Any,
    ) -> list[list[Hypothesis]]:
        allowed = self.shortlist.allowed(sources) if self.shortlist else None
        if allowed and settings.get("suppress_tokens"):  # a token that is off the list has no number
            settings["suppress_tokens"] = sorted({*settings["suppress_tokens"]} & {*allowed})
        done = self.run(sources, max_lengths, direction, beams, n_best, None, allowed, sampling, **settings)
        ids, eos = allowed or range(self.model.config.target_vocab_size), done.options.eos
        return [
            [
                Hypothesis(
                    [ids[token] for token in each.tokens[done.forced :] if token not in eos], each.score
                )
                for each in hypotheses
            ]
            for hypotheses in done.found
        ]

    def sample(
        self, sources: list[list[int]], max_lengths: list[int], direction: Direction, count: int, seed: int
    ) -> list[list[Hypothesis]]:
        sampling = Sampling([zlib.crc32(repr((seed, ids)).encode()) for ids in sources], SAMPLING_EPSILON)
        return self.find(sources, max_lengths, direction, count, count, sampling)

    def score(self, sources: list[list[int]], labels: list[list[int]], direction: Direction) -> list[float]:
        start, given = direction.start_token_id, len(direction.tag("first_target"))
        return teacher_forcing.log_probabilities(self.models, sources, labels, start, given, self.device)

    def attention(
        self, sources: list[list[int]], targets: list[list[int]], direction: Direction, heads: Heads
    ) -> list[np.ndarray]:
        chosen = tuple(zip(*heads, strict=True))
        return [each[chosen].mean(axis=0) for each in self.cross_attention(sources, targets, direction)]

    def cross_attention(
        self, sources: list[list[int]], targets: list[list[int]], direction: Direction
    ) -> list[np.ndarray]:
        """The first model's, (layers, heads, tgt_len + 1, src_len) for each pair."""
        prefix = [token for token in first_tokens(self.settings, direction) if token is not None]
        inputs = [(prefix + ids)[: self.positions] for ids in targets]
        found = teacher_forcing.cross_attention(self.model, sources, inputs, self.device)
        return [weights[:, :, len(prefix) - 1 :] for weights in found]

    @torch.inference_mode()
    @without_cudnn_attention()
    def run(
        self,
        sources: list[list[int]],
        max_lengths: list[int],
        direction: Direction,
        beams: int,
        n_best: int,
        history: list[Tensor] | None = None,
        allowed: list[int] | None = None,  # the search and its result then number tokens by their place here
        sampling: Sampling | None = None,
        **changes: Any,  # to the generation config
    ) -> Searched:
        model, settings = self.model, self.settings_for(direction, allowed, changes)
        processors = model._get_logits_processor(settings, input_ids_seq_length=1, device=self.device)
        options = search_options(model, settings, processors, self.beam_threshold)
        options = dataclasses.replace(options, beams=beams, n_best=n_best)

        forced = int(settings.forced_bos_token_id is not None)
        prefix = torch.full((len(sources), 1), settings.decoder_start_token_id, device=self.device)
        limits = [min(limit + forced, self.positions) for limit in max_lengths]
        ids, real = teacher_forcing.padded(sources, self.device)
        decodings = [member.start(ids, real, allowed, beams) for member in self.members]
        decoding = Ensemble(decodings) if len(decodings) > 1 else decodings[0]
        if sampling:
            found = sample(decoding, prefix, limits, options, sampling)
        else:
            found = search(decoding, prefix, limits, options, history)
        if any(hypotheses[0].score == -math.inf for hypotheses in found):
            raise InputError(
                "The model allows no next token: its weights hold NaN, `dtype` is too narrow for it, "
                "or its generation_config.json forbids every token."
            )
        return Searched(found, options, limits, forced)

    def settings_for(
        self, direction: Direction, allowed: list[int] | None, changes: dict[str, Any]
    ) -> GenerationConfig:
        settings = copy.copy(self.settings)
        suppressed = id_list(settings.suppress_tokens) + id_list(changes.get("suppress_tokens"))
        vars(settings).update(changes, suppress_tokens=suppressed or None)
        settings.decoder_start_token_id, settings.forced_bos_token_id = first_tokens(settings, direction)
        if settings.min_new_tokens is not None:
            settings.min_length = settings.min_new_tokens + 1
        if allowed is not None:
            places = {token: place for place, token in enumerate(allowed)}
            settings = renumbered(settings, lambda token: places.get(token, token))
        self.model._prepare_special_tokens(settings, device=self.device)
        return settings

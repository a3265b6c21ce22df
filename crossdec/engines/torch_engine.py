"""The engine that runs the model in torch, with the search behind `generate()`."""

import copy
import dataclasses
import math
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig

from crossdec.data.shortlist import Shortlist
from crossdec.direction import Direction
from crossdec.eligibility import model_obstacle
from crossdec.engines.interface import Hypothesis
from crossdec.engines.settings import first_tokens, named_tokens, renumbered, saved_settings
from crossdec.errors import InputError
from crossdec.fused import with_products
from crossdec.generation import search_options
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.search import Decoding, SearchOptions, search
from crossdec.search import Hypothesis as RawHypothesis
from crossdec.step import Step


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


class TorchEngine:
    """It keeps the weights fused, so the model must not change while it is in use."""

    def __init__(
        self,
        model: CrossDecForConditionalGeneration,
        *,
        beam_threshold: float | None = None,
        shortlist: Shortlist | None = None,
    ) -> None:
        self.model, self.beam_threshold = model, beam_threshold
        self.settings = saved_settings(model, "torch", {})
        self.settings.forced_eos_token_id = None  # each sentence ends at its own limit, without <eos>
        self.shortlist = shortlist and shortlist.including(named_tokens(self.settings, model.config))
        self.device = torch.device("cpu") if model.device.type == "meta" else model.device
        obstacle = model_obstacle(model)
        if shortlist and obstacle:
            raise InputError(f"A shortlist cannot be used with {obstacle}; leave out one of the two.")
        with torch.no_grad():
            self.step = None if obstacle else Step(model)
        self.encoder = model.get_encoder() if obstacle else with_products(model.get_encoder())

    def search(
        self, sources: list[list[int]], max_lengths: list[int], direction: Direction, beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        allowed = self.shortlist.allowed(sources) if self.shortlist else None
        done = self.run(sources, max_lengths, direction, beams, n_best, allowed=allowed)
        ids, eos = allowed or range(self.model.config.vocab_size), done.options.eos
        return [
            [
                Hypothesis([ids[token] for token in tokens[done.forced :] if token not in eos], score)
                for score, tokens, _ in hypotheses
            ]
            for hypotheses in done.found
        ]

    @torch.inference_mode()
    def run(
        self,
        sources: list[list[int]],
        max_lengths: list[int],
        direction: Direction,
        beams: int,
        n_best: int,
        history: list[Tensor] | None = None,
        allowed: list[int] | None = None,  # the search and its result then number tokens by their place here
    ) -> Searched:
        model, settings = self.model, self.settings_for(direction, allowed)
        processors = model._get_logits_processor(settings, input_ids_seq_length=1, device=self.device)
        options = search_options(model, settings, processors, self.beam_threshold)
        options = dataclasses.replace(options, beams=beams, n_best=n_best)

        forced = int(settings.forced_bos_token_id is not None)
        prefix = torch.full((len(sources), 1), settings.decoder_start_token_id, device=self.device)
        limits = [min(limit + forced, model.config.max_position_embeddings) for limit in max_lengths]
        found = search(self.start(sources, allowed), prefix, limits, options, history)
        if any(hypotheses[0].score == -math.inf for hypotheses in found):
            raise InputError(
                "The model allows no next token: its weights hold NaN, `dtype` is too narrow for it, "
                "or its generation_config.json forbids every token."
            )
        return Searched(found, options, limits, forced)

    def settings_for(self, direction: Direction, allowed: list[int] | None) -> GenerationConfig:
        settings = copy.copy(self.settings)
        settings.decoder_start_token_id, settings.forced_bos_token_id = first_tokens(settings, direction)
        if settings.min_new_tokens is not None:
            settings.min_length = settings.min_new_tokens + 1
        if allowed is not None:
            places = {token: place for place, token in enumerate(allowed)}
            settings = renumbered(settings, lambda token: places.get(token, token))
        self.model._prepare_special_tokens(settings, device=self.device)
        return settings

    def start(self, sources: list[list[int]], allowed: list[int] | None) -> Decoding:
        lengths = torch.tensor([len(source) for source in sources], device=self.device)
        longest = max(len(source) for source in sources)
        ids = lengths.new_tensor([source + [0] * (longest - len(source)) for source in sources])
        real = torch.arange(longest, device=self.device) < lengths[:, None]
        source = self.encoder(ids, real).last_hidden_state
        if self.step is None:
            return ForwardDecoding(self.model, source, real)
        return (self.step if allowed is None else self.step.only(ids.new_tensor(allowed))).start(source, real)

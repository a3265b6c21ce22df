"""The engine that runs the model in torch, with the search behind `generate()`."""

import copy
import dataclasses
import math
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from crossdec.direction import Direction
from crossdec.eligibility import model_obstacle
from crossdec.generation import search_options
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.search import Decoding, SearchOptions, search
from crossdec.search import Hypothesis as RawHypothesis
from crossdec.step import Step
from crossdec.translation.engine import Hypothesis
from crossdec.translation.engine_settings import first_tokens, saved_settings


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
        self, model: CrossDecForConditionalGeneration, *, beam_threshold: float | None = None
    ) -> None:
        self.model, self.beam_threshold = model, beam_threshold
        self.settings = saved_settings(model, "torch", {})
        self.settings.forced_eos_token_id = None  # each sentence ends at its own limit, without <eos>
        self.device = torch.device("cpu") if model.device.type == "meta" else model.device
        model._prepare_special_tokens(self.settings, device=self.device)
        with torch.no_grad():
            self.step = None if model_obstacle(model) else Step(model)

    def search(
        self, sources: list[list[int]], max_lengths: list[int], direction: Direction, beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        done = self.run(sources, max_lengths, direction, beams, n_best)
        return [
            [
                Hypothesis([token for token in tokens[done.forced :] if token not in done.options.eos], score)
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
    ) -> Searched:
        model, settings = self.model, copy.copy(self.settings)
        start, settings.forced_bos_token_id = first_tokens(settings, direction)
        forced = int(settings.forced_bos_token_id is not None)
        if settings.min_new_tokens is not None:
            settings.min_length = settings.min_new_tokens + 1
        processors = model._get_logits_processor(settings, input_ids_seq_length=1, device=self.device)
        options = search_options(model, settings, processors, self.beam_threshold)
        options = dataclasses.replace(options, beams=beams, n_best=n_best)

        prefix = torch.full((len(sources), 1), start, device=self.device)
        limits = [min(limit + forced, model.config.max_position_embeddings) for limit in max_lengths]
        found = search(self.start(sources), prefix, limits, options, history)
        if any(hypotheses[0].score == -math.inf for hypotheses in found):
            raise ValueError(
                "The model allows no next token: its weights hold NaN, --dtype is too narrow for it, "
                "or its generation_config.json forbids every token."
            )
        return Searched(found, options, limits, forced)

    def start(self, sources: list[list[int]]) -> Decoding:
        lengths = torch.tensor([len(source) for source in sources], device=self.device)
        longest = max(len(source) for source in sources)
        ids = lengths.new_tensor([source + [0] * (longest - len(source)) for source in sources])
        real = torch.arange(longest, device=self.device) < lengths[:, None]
        source = self.model.get_encoder()(ids, real).last_hidden_state
        return (
            ForwardDecoding(self.model, source, real) if self.step is None else self.step.start(source, real)
        )

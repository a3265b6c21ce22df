# crossdec core: this file is copied into every saved model.
"""`generate()`: transformers reads the arguments, and our search runs wherever it gives the same result."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import (
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    NoBadWordsLogitsProcessor,
    SuppressTokensLogitsProcessor,
)
from transformers.generation import GenerateBeamEncoderDecoderOutput

from .eligibility import merge_settings, model_obstacle, setting_obstacle
from .encoder import source_mask
from .errors import InputError
from .search import Hypothesis, SearchOptions, search
from .stack import check_ids
from .step import Step

POSITIONAL = list(inspect.signature(GenerationMixin.generate).parameters)[2:]
OTHER_SOURCES = ("encoder_outputs", "inputs_embeds")
MISSING = Hypothesis(-1e9)  # transformers' score for a place in the n-best list that nothing fills


class CrossDecGenerationMixin(GenerationMixin):
    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """transformers' `generate()`. Padding in the source is hidden even where no mask is given.

        `fast_search=False` runs transformers' own search. `beam_threshold=1.5` drops beams that far behind
        the best in log-probability, which is faster and can change the result.
        """
        input_ids = kwargs.get("input_ids") if inputs is None else inputs
        if self.config.is_encoder_decoder:
            kwargs["attention_mask"] = source_mask(self.config, input_ids, kwargs.get("attention_mask"))
        if kwargs.get("max_new_tokens") is not None:
            kwargs.setdefault("max_length", None)  # or the saved one draws a warning on every call

        given = {**dict(zip(POSITIONAL, args, strict=False)), **kwargs}
        settings = merge_settings(self.generation_config, given.get("generation_config"), **given)
        kwargs.pop("fast_search", None)
        kwargs.pop("beam_threshold", None)
        threshold = check_threshold(settings.get("beam_threshold"))
        obstacle = self.search_obstacle(settings)
        if obstacle is None:
            if input_ids is not None and all(kwargs.get(name) is None for name in OTHER_SOURCES):
                with torch.inference_mode(), Step.Matmuls.encoding(input_ids):
                    encoder = self.get_encoder()
                    kwargs["encoder_outputs"] = encoder(input_ids, kwargs["attention_mask"], return_dict=True)
            kwargs["custom_generate"] = functools.partial(run_search, threshold)
            if given.get("generation_config") is None:  # beside one, a setting draws a warning
                kwargs["use_cache"] = False  # spares building transformers' cache
        elif threshold is not None:
            raise InputError(
                f"beam_threshold needs crossdec's own search, which cannot run with {obstacle}; "
                "leave out one of the two."
            )
        return super().generate(inputs, *args, **kwargs)

    def search_obstacle(self, settings: dict[str, Any]) -> str | None:
        if settings.get("fast_search") not in (None, True):
            return "fast_search=False"
        if settings.get("return_dict_in_generate") and settings.get("num_beams") in (None, 1):
            return "return_dict_in_generate in greedy search"  # which returns a cache to continue from
        return setting_obstacle(settings) or model_obstacle(self)

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None, **kwargs: Any) -> Tensor | None:
        """With a static cache transformers would build the causal mask; the decoder builds its own."""
        return attention_mask


def check_threshold(threshold: Any) -> float | None:
    if threshold is not None and (isinstance(threshold, bool | str) or not threshold >= 0):
        raise InputError(
            f"beam_threshold={threshold!r} must be a number of at least 0, or None for no pruning."
        )
    return threshold


def run_search(
    threshold: float | None,
    model: Any,
    input_ids: Tensor,  # (batch * beams, tgt_len); transformers has repeated the source's tensors too
    logits_processor: LogitsProcessorList,
    generation_config: GenerationConfig,
    **inputs: Any,
) -> Any:
    config, beams = generation_config, generation_config.num_beams or 1
    source, real = inputs["encoder_outputs"][0][::beams], inputs.get("attention_mask")
    prefix = input_ids[::beams].to(source.device, torch.long)
    if len(prefix) != len(source):
        raise InputError(f"The batch has {len(source)} sources and {len(prefix)} decoder_input_ids.")
    check_ids("The decoder's input_ids", prefix, model.config.target_vocab_size)
    options = search_options(model, config, logits_processor, threshold)
    history: list[Tensor] | None = [] if config.return_dict_in_generate and config.output_scores else None
    with torch.inference_mode(), Step.Matmuls.decoding(source):
        real = None if real is None else real[::beams]
        decoding = Step(model, config.max_length).start(source, real, beams)
        found = search(
            decoding, prefix, [config.max_length - prefix.shape[1]] * len(prefix), options, history
        )

    n_best = options.n_best
    flat = [hypothesis for each in found for hypothesis in each + [MISSING] * (n_best - len(each))]
    length = max(len(hypothesis.tokens) for hypothesis in flat)
    pad = padding_id(config)
    tokens = input_ids.new_tensor([[*each.tokens, *[pad] * (length - len(each.tokens))] for each in flat])
    sequences = torch.cat([prefix.repeat_interleave(n_best, dim=0).to(tokens.device), tokens], dim=1)
    if not config.return_dict_in_generate:
        return sequences
    paths = [
        [index // n_best * beams + beam for beam in each.path] + [-1] * (length - len(each.path))
        for index, each in enumerate(flat)
    ]
    scores = sequences.new_tensor([each.score for each in flat], dtype=torch.float32)
    return GenerateBeamEncoderDecoderOutput(
        sequences=sequences,
        sequences_scores=None if history is None else scores,
        scores=None
        if history is None
        else tuple(step.flatten(0, 1).to(tokens.device, copy=True) for step in history),
        beam_indices=sequences.new_tensor(paths, dtype=torch.int32),
    )


def id_list(ids: Any) -> list[int]:
    return [] if ids is None else torch.as_tensor(ids).flatten().tolist()


def padding_id(config: GenerationConfig) -> int:
    """transformers' choice: its beam search takes a `<pad>` of 0 for none, and pads with `<eos>`."""
    pad = [token for token in id_list(config.pad_token_id) if token or config.num_beams in (None, 1)]
    return [*pad, *id_list(config.eos_token_id), -1][0]


def in_place(processor: Any, vocab_size: int, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """The same processor. Those that ban a few tokens would copy every score to do it."""
    until = math.inf
    if type(processor) is SuppressTokensLogitsProcessor:
        tokens = id_list(processor.suppress_tokens)
    elif type(processor) is MinLengthLogitsProcessor:
        tokens, until = id_list(processor.eos_token_id), processor.min_length
    elif type(processor) is MinNewTokensLengthLogitsProcessor:
        tokens = id_list(processor.eos_token_id)
        until = processor.prompt_length_to_skip + processor.min_new_tokens
    elif type(processor) is NoBadWordsLogitsProcessor and all(
        len(word) == 1 and word[0] < vocab_size for word in processor.sequence_bias
    ):
        tokens = [word[0] for word in processor.sequence_bias]
    else:
        return processor
    banned = torch.tensor(
        [each for each in tokens if 0 <= each < vocab_size], dtype=torch.long, device=device
    )
    return lambda ids, scores: scores.index_fill_(1, banned, -math.inf) if ids.shape[1] < until else scores


def search_options(
    model: Any, config: GenerationConfig, processors: LogitsProcessorList, threshold: float | None
) -> SearchOptions:
    return SearchOptions(
        eos=frozenset(id_list(config.eos_token_id)),
        beams=config.num_beams or 1,
        n_best=config.num_return_sequences,
        length_penalty=config.length_penalty,
        early_stopping=config.early_stopping,
        threshold=threshold,
        constraints=[in_place(each, model.config.target_vocab_size, model.device) for each in processors],
    )

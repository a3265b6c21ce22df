# crossdec core: this file is copied into every saved model.
"""`generate()`: transformers reads the arguments, and our search runs wherever it gives the same result.

Any setting or module that is not known to give the same result is an obstacle, and transformers searches.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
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

from .attention_kernels import is_standard
from .encoder import source_mask
from .errors import InputError
from .search import Hypothesis, SearchOptions, search
from .stack import check_ids
from .step import Step, StepDecoding

POSITIONAL = list(inspect.signature(GenerationMixin.generate).parameters)[2:]
MISSING = Hypothesis(-1e9)  # transformers' score for a place in the n-best list that nothing fills

# Arguments that the search follows, directly or through transformers' logits processors.
FOLLOWED = frozenset(
    """inputs input_ids inputs_embeds attention_mask encoder_outputs decoder_input_ids generation_config
    max_length max_new_tokens min_length min_new_tokens num_beams num_return_sequences early_stopping
    length_penalty bos_token_id pad_token_id eos_token_id decoder_start_token_id forced_bos_token_id
    forced_eos_token_id suppress_tokens begin_suppress_tokens bad_words_ids sequence_bias no_repeat_ngram_size
    repetition_penalty renormalize_logits remove_invalid_values exponential_decay_length_penalty
    return_dict_in_generate output_scores fast_search beam_threshold""".split()  # noqa: SIM905
)
# Those that change nothing in transformers' greedy and beam search either.
IDLE = frozenset({"labels", "temperature", "top_k", "top_p", "transformers_version"})
# The value that leaves an argument unused, where that is not None or False.
NEUTRAL = {
    "use_cache": True,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "typical_p": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}
PLAIN = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding, nn.Dropout, nn.Identity, nn.ModuleList)
ACTIVATIONS = ("torch.nn.modules.activation", "transformers.activations")
FORWARD_PASS = ("modeling", "encoder", "decoder", "stack", "attention", "attention_kernels", "embeddings")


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
        threshold = settings.get("beam_threshold")
        if threshold is not None and (isinstance(threshold, bool | str) or not threshold >= 0):
            raise InputError(f"beam_threshold={threshold!r} must be a number of at least 0, or None.")
        obstacle = self.search_obstacle(settings)
        if obstacle is None:
            kwargs["custom_generate"] = functools.partial(run_search, threshold)
            if given.get("generation_config") is None:  # beside one, a setting draws a warning
                kwargs["use_cache"] = False  # spares building transformers' cache
            with Step.Kernels.context():
                return super().generate(inputs, *args, **kwargs)
        if threshold is not None:
            raise InputError(
                f"beam_threshold needs crossdec's own search, which cannot run with {obstacle}; "
                "leave out one of the two."
            )
        return super().generate(inputs, *args, **kwargs)

    def search_obstacle(self, settings: dict[str, Any]) -> str | None:
        """The first reason why transformers' search must run, or None if ours can."""
        if settings.get("fast_search") not in (None, True):
            return "fast_search=False"
        if settings.get("return_dict_in_generate") and settings.get("num_beams") in (None, 1):
            return "return_dict_in_generate in greedy search"  # which returns a cache to continue from
        return setting_obstacle(settings) or model_obstacle(self)

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None, **kwargs: Any) -> Tensor | None:
        """Pass the mask on unchanged, even with a static cache: the decoder builds its own causal mask."""
        return attention_mask


def run_search(
    threshold: float | None,
    model: Any,
    input_ids: Tensor,  # (batch * beams, tgt_len); transformers has repeated the source's tensors too
    logits_processor: LogitsProcessorList,
    generation_config: GenerationConfig,
    **inputs: Any,
) -> Any:
    """Search on the arguments that transformers has prepared, and return what its own search would."""
    config, beams = generation_config, generation_config.num_beams or 1
    source, real = inputs["encoder_outputs"][0][::beams], inputs.get("attention_mask")
    prefix = input_ids[::beams].to(source.device, torch.long)
    if len(prefix) != len(source):
        raise InputError(f"The batch has {len(source)} sources and {len(prefix)} decoder_input_ids.")
    check_ids("The decoder's input_ids", prefix, model.config.target_vocab_size)
    options = search_options(model, config, logits_processor, threshold)
    limits = [config.max_length - prefix.shape[1]] * len(prefix)
    history: list[Tensor] | None = [] if config.return_dict_in_generate and config.output_scores else None
    with torch.inference_mode():
        real = None if real is None else real[::beams]
        decoding = StepDecoding(Step(model, config.max_length), source, real, beams)
        found = search(decoding, prefix, limits, options, history)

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
    scores: dict[str, Any] = {}
    if history is not None:
        scores["sequences_scores"] = sequences.new_tensor([each.score for each in flat], dtype=torch.float32)
        scores["scores"] = tuple(step.flatten(0, 1).to(tokens.device, copy=True) for step in history)
    beam_indices = sequences.new_tensor(paths, dtype=torch.int32)
    return GenerateBeamEncoderDecoderOutput(sequences, beam_indices=beam_indices, **scores)


def id_list(ids: Any) -> list[int]:
    return [] if ids is None else torch.as_tensor(ids).flatten().tolist()


def padding_id(config: GenerationConfig) -> int:
    """The id that transformers pads with. Its beam search takes a `<pad>` of 0 for none, and uses `<eos>`."""
    pad = [token for token in id_list(config.pad_token_id) if token or config.num_beams in (None, 1)]
    return [*pad, *id_list(config.eos_token_id), -1][0]


def in_place(processor: Any, vocab_size: int, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """The same processor, without the copy of every score that those make which ban a few tokens."""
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
    tokens = [each for each in tokens if 0 <= each < vocab_size]
    banned = torch.tensor(tokens, dtype=torch.long, device=device)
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


def merge_settings(*configs: GenerationConfig | None, **arguments: Any) -> dict[str, Any]:
    """What `generate()` will use: later configs override earlier ones, and arguments override both."""
    saved = (item for config in configs if config is not None for item in vars(config).items())
    return {**{name: value for name, value in saved if value is not None and name[0] != "_"}, **arguments}


def setting_obstacle(settings: dict[str, Any]) -> str | None:
    """The first setting that only transformers' search can follow."""
    for name, value in settings.items():
        unused = value is None or (isinstance(value, int | float) and value == NEUTRAL.get(name, False))
        if not (unused or name in FOLLOWED or name in IDLE):
            return name
    return None


def hook_tables() -> tuple[list[str], list[dict[int, Any]]]:
    """Where a module keeps its forward hooks, and the tables of global ones.

    torch has no way to list hooks, so this registers one and sees where it goes.
    """

    def probe(*arguments: Any) -> None: ...

    module, everywhere = nn.Identity(), nn.modules.module
    module.register_forward_hook(probe)
    module.register_forward_pre_hook(probe)
    names = [name for name, held in vars(module).items() if isinstance(held, dict) and probe in held.values()]
    with (
        everywhere.register_module_forward_hook(probe) as after,
        everywhere.register_module_forward_pre_hook(probe) as before,
    ):
        return names, [after.hooks_dict_ref() or {}, before.hooks_dict_ref() or {}]


HOOK_TABLES, GLOBAL_HOOKS = hook_tables()
ORIGINALS: dict[tuple[Any, str], Any] = {}  # by module or class, and name
METHODS = {"forward", "prepare_inputs_for_generation"}  # PEFT adds its prompts in the second


def remember_forward_pass() -> None:
    """Note every function of the forward pass, so that `model_obstacle` sees when one has been replaced."""
    files = {f"{__package__}.{name}" for name in FORWARD_PASS}

    def functions(owner: Any) -> list[str]:
        found = vars(owner).items()
        return [name for name, value in found if inspect.isfunction(value) and value.__module__ in files]

    for file in (sys.modules[name] for name in files):
        ORIGINALS.update({(file, name): getattr(file, name) for name in functions(file)})
        for cls in vars(file).values():
            if isinstance(cls, type) and issubclass(cls, nn.Module) and cls.__module__ in files:
                names = {name for base in cls.__mro__ for name in functions(base)} - {"__init__"}
                METHODS.update(names)
                ORIGINALS.update({(cls, name): getattr(cls, name) for name in names})


def is_plain(cls: Any) -> bool:
    """Whether step.py knows what a module of this class computes."""
    if cls in PLAIN or cls.__module__ in ACTIVATIONS:
        home = getattr(cls.forward, "__globals__", {}).get("__name__", "")
        return home.startswith(("torch.nn.", "transformers."))
    return cls.__module__.rpartition(".")[0] == __package__


def model_obstacle(model: Any) -> str | None:
    """The first reason why reading the weights, as step.py does, could differ from calling the model."""
    if not model.config.is_encoder_decoder:
        return "a decoder without an encoder"
    if any(GLOBAL_HOOKS):
        return "a global hook"
    if not is_standard(model.config):
        return "a registered attention function"
    for (owner, name), original in ORIGINALS.items():
        if getattr(owner, name) is not original:
            return f"a patched {owner.__name__}.{name}"
    modules = list(model.modules())
    for cls in dict.fromkeys(map(type, modules)):
        if not is_plain(cls):
            return f"the layer {cls.__module__}.{cls.__name__}"
    for module in modules:
        attributes = vars(module)
        if module.training:
            return "training mode"
        if any(map(attributes.get, HOOK_TABLES)) or not METHODS.isdisjoint(attributes):
            return "a hook, an adapter or offloading"
    first = model.lm_head.weight
    kind = nn.Parameter, first.dtype, first.device
    if any((type(weight), weight.dtype, weight.device) != kind for weight in model.parameters()):
        return "quantised, sharded or mixed weights"
    if torch.amp.is_autocast_available(first.device.type) and torch.is_autocast_enabled(first.device.type):
        return "autocast"
    return None

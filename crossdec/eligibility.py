# crossdec core: this file is copied into every saved model.
"""When our search gives what transformers' would. Whatever is not known to be safe is an obstacle."""

from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig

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
PLAIN = (nn.Linear, nn.LayerNorm, nn.Embedding, nn.Dropout, nn.Identity, nn.ModuleList)
ACTIVATIONS = ("torch.nn.modules.activation", "transformers.activations")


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


def model_obstacle(model: Any) -> str | None:
    """The first reason why reading the weights, as step.py does, could differ from calling the model."""
    if not model.config.is_encoder_decoder:
        return "a decoder without an encoder"
    first = model.lm_head.weight
    if torch.amp.is_autocast_available(first.device.type) and torch.is_autocast_enabled(first.device.type):
        return "autocast"
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return "a global hook"
    if "prepare_inputs_for_generation" in vars(model):  # where peft adds its prompts
        return "an adapter"
    modules, kind = [model], (nn.Parameter, first.dtype, first.device)
    for module in modules:
        cls = type(module)
        if not (
            cls in PLAIN or cls.__module__ in ACTIVATIONS or cls.__module__.rpartition(".")[0] == __package__
        ):
            return f"the layer {cls.__module__}.{cls.__name__}"
        if module.training:
            return "training mode"
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            return "a hook, or offloading"
        for weight in module._parameters.values():
            if weight is not None and (type(weight), weight.dtype, weight.device) != kind:
                return "quantised, sharded or mixed weights"
        modules += [child for child in module._modules.values() if child is not None]
    return None

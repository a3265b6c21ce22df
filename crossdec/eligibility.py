# crossdec core: this file is copied into every saved model.
"""When our search gives what transformers' would. Whatever is not known to be safe is an obstacle."""

import inspect
import sys
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig

from .attention_kernels import is_standard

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
FORWARD_PASS = (
    "modeling",
    "encoder",
    "decoder",
    "stack",
    "attention",
    "attention_kernels",
    "masks",
    "embeddings",
    "relative_positions",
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
    names = [
        name for name, table in vars(module).items() if isinstance(table, dict) and probe in table.values()
    ]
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

# crossdec core: this file is copied into every saved model.
"""What every crossdec model does besides its forward pass: initialise, resize and save itself."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from transformers import PreTrainedModel, initialization
from transformers.dynamic_module_utils import get_relative_import_files

from .configuration import CrossDecConfig
from .embeddings import position_embedding
from .errors import ExistsError, InputError
from .stack import Stack

if TYPE_CHECKING:  # transformers saves the files that are imported, and the folder needs this one
    from .pipeline import TranslationPipeline  # noqa: F401

AUTO_MAP = {
    "AutoConfig": "configuration.CrossDecConfig",
    "AutoModel": "modeling.CrossDecModel",
    "AutoModelForSeq2SeqLM": "modeling.CrossDecForConditionalGeneration",
    "AutoModelForCausalLM": "modeling.CrossDecForCausalLM",
}
PIPELINES = {"translation": {"impl": "pipeline.TranslationPipeline", "pt": ["AutoModelForSeq2SeqLM"]}}
CORE_MARK = b"# crossdec core"  # how each of these files starts, in every release


class CrossDecPreTrainedModel(PreTrainedModel):
    config: CrossDecConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]
    _skip_keys_device_placement = ["cache", "past_key_values"]

    def __init__(self, config: CrossDecConfig) -> None:
        config.check()  # again, since `from_pretrained(d_model=...)` sets fields on a finished config
        super().__init__(config)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding) or module is getattr(self, "lm_head", None):
            # Times √d_model, an embedding then has the size of the positional encoding.
            initialization.normal_(module.weight, std=1 / math.sqrt(self.config.d_model))
        elif isinstance(module, nn.Linear):
            initialization.xavier_uniform_(module.weight)
        elif isinstance(module, nn.LayerNorm):
            initialization.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is not None:
            initialization.zeros_(module.bias)

    def _stacks(self) -> list[Stack]:
        return [module for module in self.modules() if isinstance(module, Stack)]

    def get_input_embeddings(self) -> nn.Embedding:
        return self._stacks()[0].embed_tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        stacks = self._stacks()
        for stack in stacks if self.config.tie_word_embeddings else stacks[:1]:
            stack.embed_tokens = value

    def _resize_token_embeddings(
        self, new_num_tokens: int | None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        # transformers resizes the first stack's embedding and the head; an untied decoder has a third table.
        first = super()._resize_token_embeddings(new_num_tokens, pad_to_multiple_of, mean_resizing)
        for stack in self._stacks()[1:]:
            stack.embed_tokens = self._get_resized_embeddings(
                stack.embed_tokens, first.num_embeddings, mean_resizing=mean_resizing
            )
        return first

    def get_position_embeddings(self) -> tuple[nn.Module, ...]:
        return tuple(stack.embed_positions for stack in self._stacks())

    def resize_position_embeddings(self, new_num_position_embeddings: int) -> None:
        """Change the longest input. Learned positions keep their rows, and new rows start at random."""
        if new_num_position_embeddings < 1:
            raise InputError(f"max_position_embeddings={new_num_position_embeddings} must be at least 1.")
        self.config.max_position_embeddings = new_num_position_embeddings
        for stack in self._stacks():
            old, new = stack.embed_positions, position_embedding(self.config)
            if isinstance(old, nn.Embedding) and isinstance(new, nn.Embedding):
                self._init_weights(new.to(old.weight).requires_grad_(old.weight.requires_grad))
                kept = min(old.num_embeddings, new.num_embeddings)
                with torch.no_grad():
                    new.weight[:kept] = old.weight[:kept]
            stack.embed_positions = new
        if self.can_generate() and self.generation_config.max_length:
            self.generation_config.max_length = min(
                self.generation_config.max_length, new_num_position_embeddings
            )

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the weights and configs, and the code that loads them where crossdec is not installed."""
        check_no_own_code(save_directory)
        self.config.auto_map = dict(AUTO_MAP)
        self.config.custom_pipelines = dict(PIPELINES) if self.config.is_encoder_decoder else {}
        super().save_pretrained(save_directory, *args, **kwargs)


def core_files() -> list[Path]:
    modeling = Path(__file__).with_name("modeling.py")
    return [modeling, *map(Path, get_relative_import_files(modeling))]


def check_no_own_code(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder in which a file of the user's has the name of one of the core's."""
    for file in core_files():
        copy = Path(folder, file.name)
        if copy.exists() and not copy.read_bytes().startswith(CORE_MARK):
            raise ExistsError(f"Saving would overwrite your own {copy}; choose another folder.")

# crossdec core: this file is copied into every saved model.
"""What every crossdec model does besides its forward pass: initialise, resize, load and save itself."""

import hashlib
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.dynamic_module_utils import get_relative_import_files

from .configuration import CrossDecConfig
from .embeddings import TokenEmbedding, position_embedding
from .errors import ExistsError, InputError, NotAFolderError

AUTO_MAP = {
    "AutoConfig": "configuration.CrossDecConfig",
    "AutoModel": "modeling.CrossDecModel",
    "AutoModelForSeq2SeqLM": "modeling.CrossDecForConditionalGeneration",
    "AutoModelForCausalLM": "modeling.CrossDecForCausalLM",
}
PIPELINES = {"translation": {"impl": "pipeline.TranslationPipeline", "pt": ["AutoModelForSeq2SeqLM"]}}
CORE_MARK = b"# crossdec core"  # how each of these files starts, in every release
# Earlier releases saved these too. Nothing imports them once the other files have been replaced.
FORMER_CORE_FILES = (
    "eligibility.py",
    "masks.py",
    "peft_defaults.py",
    "relative_positions.py",
    "step_weights.py",
)
SHORTLIST = "shortlist.safetensors"
WEIGHTS = "*model*.safetensors"  # whole, in shards, or an adapter's
PUSH_OPTIONS = ("commit_message", "create_pr", "max_shard_size", "private", "token")


class CrossDecPreTrainedModel(PreTrainedModel):
    config: CrossDecConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]
    _skip_keys_device_placement = ["cache", "past_key_values"]

    def __init__(self, config: CrossDecConfig) -> None:
        config.check()  # again, since `from_pretrained(d_model=...)` sets fields on a finished config
        super().__init__(config)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """Load a model. Unlike transformers' own, it fetches kernels from the Hub only if the caller asks."""
        if kwargs.get("use_kernels") is None:
            kwargs["use_kernels"] = hub_kernels_wanted() or kwargs.get("kernel_config") is not None
        return super().from_pretrained(*args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding) or module is getattr(self, "lm_head", None):
            # Times √d_model, an embedding then has the size of the positional encoding.
            initialization.normal_(module.weight, std=1 / math.sqrt(self.config.d_model))
        elif isinstance(module, nn.Linear):
            initialization.xavier_uniform_(module.weight)
        elif isinstance(module, nn.LayerNorm | nn.RMSNorm):
            initialization.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is not None:
            initialization.zeros_(module.bias)

    def stacks(self) -> list[Any]:
        """The encoder, if there is one, and the decoder."""
        encoders = [self.get_encoder()] if self.config.is_encoder_decoder else []
        return [*encoders, self.get_decoder()]

    def get_input_embeddings(self) -> nn.Embedding:
        return self.stacks()[0].embed_tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        if type(value) is nn.Embedding:  # a bare table, which still has to be scaled
            with torch.device("meta"):
                scaled = TokenEmbedding(self.config, value.num_embeddings)
            scaled.weight, scaled.padding_idx = value.weight, value.padding_idx
            value = scaled.train(self.training)
        for stack in self.stacks() if self.config.shares_embeddings else self.stacks()[:1]:
            stack.embed_tokens = value

    def resize_token_embeddings(
        self,
        new_num_tokens: int | None = None,
        pad_to_multiple_of: int | None = None,
        mean_resizing: bool = True,
    ) -> nn.Embedding:
        """Resize every table and the output layer, or as in Marian only the source's if it has its own."""
        first, *others = self.stacks()
        arguments = new_num_tokens, pad_to_multiple_of, mean_resizing
        if others and self.config.decoder_vocab_size is not None and not self.config.shares_embeddings:
            return first.resize_token_embeddings(*arguments)
        if others and not self.config.shares_embeddings:  # transformers knows of only the first table
            others[0].resize_token_embeddings(*arguments)
        elif others:
            self.config.decoder_vocab_size = None
        return super().resize_token_embeddings(*arguments)

    def get_position_embeddings(self) -> tuple[nn.Module, ...]:
        return tuple(stack.embed_positions for stack in self.stacks())

    def resize_position_embeddings(self, new_num_position_embeddings: int) -> None:
        """Change the longest input. Learned positions keep their rows, and new rows start at random."""
        if new_num_position_embeddings < 1:
            raise InputError(f"max_position_embeddings={new_num_position_embeddings} must be at least 1.")
        self.config.max_position_embeddings = new_num_position_embeddings
        for stack in self.stacks():
            old, new = stack.embed_positions, position_embedding(self.config)
            if isinstance(old, nn.Embedding) and isinstance(new, nn.Embedding):
                self._init_weights(new.to(old.weight).requires_grad_(old.weight.requires_grad))
                kept = min(old.num_embeddings, new.num_embeddings)
                with torch.no_grad():
                    new.weight[:kept] = old.weight[:kept]
            stack.embed_positions = new.train(stack.training)
        if self.can_generate() and (longest := self.generation_config.max_length):
            self.generation_config.max_length = min(longest, new_num_position_embeddings)

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Load weights, giving tied ones all their names, since a file holds each under only one."""
        names = dict(self.named_parameters(remove_duplicate=False))
        given = {id(weight): state_dict[name] for name, weight in names.items() if name in state_dict}
        tied = {name: given[id(weight)] for name, weight in names.items() if id(weight) in given}
        return super().load_state_dict({**tied, **state_dict}, *args, **kwargs)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: dict[str, Tensor] | None = None,
        push_to_hub: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Save the weights and configs, and the code that loads them where crossdec is not installed."""
        folder = Path(save_directory)
        check_no_own_code(folder)
        self.config.auto_map = dict(AUTO_MAP)
        self.config.custom_pipelines = dict(PIPELINES) if self.config.is_encoder_decoder else {}
        writes = self.should_save_on_this_rank(is_main_process)
        with completing(folder) if writes else nullcontext():
            super().save_pretrained(save_directory, is_main_process, state_dict, False, *args, **kwargs)
        if push_to_hub and writes:  # transformers' own option would upload the folder without the code
            if state_dict is not None or kwargs.get("variant"):
                raise InputError("push_to_hub=True takes no state_dict or variant; upload the saved folder.")
            options = {name: kwargs[name] for name in PUSH_OPTIONS if name in kwargs}
            self.push_to_hub(kwargs.get("repo_id", folder.name), **options)


def hub_kernels_wanted() -> bool:
    """Whether the user has turned on transformers' variable for them, which it takes to be on when unset."""
    return os.environ.get("USE_HUB_KERNELS", "").lower() in ("1", "on", "true", "y", "yes")


def core_files() -> list[Path]:
    """The files that a saved model gets: modeling.py and all that it imports."""
    modeling = Path(__file__).with_name("modeling.py")
    return sorted({modeling, *map(Path, get_relative_import_files(modeling))})


def check_no_own_code(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder in which a file of the user's has the name of one of the core's."""
    if Path(folder).is_file():
        raise NotAFolderError(f"{folder} is a file; a model is saved in a folder.")
    for file in core_files():
        copy = Path(folder, file.name)
        if copy.exists() and not copy.read_bytes().startswith(CORE_MARK):
            raise ExistsError(f"Saving would overwrite your own {copy}; choose another folder.")


@contextmanager
def completing(folder: Path) -> Iterator[None]:
    """After transformers has saved: replace the core, apply the umask and remove a stale shortlist."""
    shortlist = folder / SHORTLIST
    before = digests(folder) if shortlist.exists() else None
    modes = {file: file.stat().st_mode for file in folder.glob(WEIGHTS)}
    yield
    for file in core_files():
        (folder / file.name).write_bytes(file.read_bytes())
    remove_former_core(folder)
    usual = (folder / "modeling.py").stat().st_mode
    for file in folder.glob(WEIGHTS):  # safetensors lets only the owner read its files
        if file.stat().st_mode != (mode := modes.get(file, usual)):
            file.chmod(mode)
    if before is not None and digests(folder) != before:
        shortlist.unlink()
        warnings.warn(f"Removed {shortlist}, which was made for other weights.", stacklevel=4)


def remove_former_core(folder: Path) -> None:
    """Delete the core files that only earlier releases had, from a folder whose model has been replaced."""
    for file in map(folder.joinpath, FORMER_CORE_FILES):
        if file.is_file() and file.read_bytes().startswith(CORE_MARK):
            file.unlink()


def digests(folder: Path) -> dict[str, bytes]:
    """The checksum of each file of weights, by its name."""
    found = {}
    for path in folder.glob(WEIGHTS):
        with path.open("rb") as file:
            found[path.name] = hashlib.file_digest(file, "sha256").digest()
    return found

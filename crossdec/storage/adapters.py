"""PEFT adapters: merging one into its base, and finding the starter that one made elsewhere names."""

import functools
import os
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from crossdec.errors import InputError, MissingError
from crossdec.storage import folder
from crossdec.storage.conversion import some_names
from crossdec.storage.folder import Name, quiet

PEFT_PREFIX = "base_model.model."  # before the name of each weight in an adapter's file


class Adapter:
    """A saved adapter, in a folder or on the Hub."""

    def __init__(self, name: Name) -> None:
        from peft import PeftConfig, load_peft_weights  # takes a second to import

        self.name = name
        found = next(filter(None, (folder.find_file(name, file) for file in folder.ADAPTER_WEIGHTS)), None)
        if found is None:
            raise MissingError(f"The adapter {name} has no {folder.ADAPTER_WEIGHTS[0]}; save it again.")
        self.place = os.fspath(found.parent)
        with folder.reading(name, "adapter's files"), quiet():
            self.config = PeftConfig.from_pretrained(self.place)
            self.keys = [key.removeprefix(PEFT_PREFIX) for key in load_peft_weights(self.place, device="cpu")]
        if getattr(self.config, "megatron_config", None):
            raise InputError(f"The adapter {name} names code for PEFT to import; merge it with PEFT first.")
        if self.config.is_prompt_learning:
            raise self._unmergeable()

    def fits(self, model: PreTrainedModel) -> bool:
        """Whether it was made on a model with these names. A T5's change when it is converted."""
        return {key.partition(".")[0] for key in self.keys} <= dict(model.named_children()).keys()

    @torch.no_grad()
    def merge_into(self, model: PreTrainedModel, tokens: int) -> PreTrainedModel:
        """Return the model with the adapter in its weights. It grows to a vocabulary of `tokens` first."""
        from peft import get_peft_model

        with folder.reading(self.name, "adapter's weights"), quiet(), torch.random.fork_rng(devices=[]):
            if tokens > model.get_input_embeddings().num_embeddings:
                model.resize_token_embeddings(tokens, mean_resizing=False)
            adapted = get_peft_model(model, self.config)
            report = adapted.load_adapter(self.place, "default", torch_device="cpu")
            if unmatched := [*report.missing_keys, *report.unexpected_keys]:
                raise InputError(
                    f"The adapter {self.name} does not match its base at {some_names(unmatched)}; "
                    f"correct base_model_name_or_path in its {folder.ADAPTER_CONFIG}."
                )
            ids = torch.arange(3, 11)[None]
            before = adapted(input_ids=ids, decoder_input_ids=ids).logits
            try:
                merged = adapted.merge_and_unload()
            except (AttributeError, NotImplementedError, ValueError) as error:  # it depends on the method
                raise self._unmergeable() from error
        # Merging into an embedding also changes the layers that are tied to it.
        if (
            merged(input_ids=ids, decoder_input_ids=ids).logits - before
        ).abs().max() > 1e-3 * before.abs().max():
            raise self._unmergeable()
        vars(merged).pop("peft_config", None)
        return merged.requires_grad_(True).eval()

    def _unmergeable(self) -> InputError:
        return InputError(
            f"The adapter {self.name} cannot be merged exactly into its base's weights; run it with PEFT."
        )


def follow_moved_starters(loader: Any, *, is_model: bool) -> None:
    """Let a class load the starter by its path in another installation, and a model class its adapters too.

    PEFT stores the path that a base was loaded from, and reads the files there when it saves or loads, so no
    name of ours can stand in for it. Only a call that would have failed is changed.
    """
    original = loader.from_pretrained.__func__

    @functools.wraps(original)
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = pretrained_model_name_or_path
        if not isinstance(name, str | os.PathLike):
            return original(cls, name, *args, **kwargs)
        if not is_model or not (base := folder.moved_starter(folder.stored_base(Path(name)) or "")):
            return original(cls, folder.moved_starter(name) or name, *args, **kwargs)
        loaded = original(cls, base, *args, **kwargs)  # with `output_loading_info`, a pair
        (loaded[0] if isinstance(loaded, tuple) else loaded).load_adapter(os.fspath(name))
        return loaded

    loader.from_pretrained = classmethod(from_pretrained)

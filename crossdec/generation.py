# crossdec core: this file is copied into every saved model.
"""`generate()` for the crossdec models."""

from typing import Any

from torch import Tensor
from transformers import GenerationMixin

from .encoder import source_mask


class CrossDecGenerationMixin(GenerationMixin):
    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """transformers' `generate()`. Padding in the source is hidden even where no mask is given."""
        if self.config.is_encoder_decoder:
            input_ids = kwargs.get("input_ids") if inputs is None else inputs
            kwargs["attention_mask"] = source_mask(self.config, input_ids, kwargs.get("attention_mask"))
        if kwargs.get("max_new_tokens") is not None:
            kwargs.setdefault("max_length", None)  # or the saved one draws a warning on every call
        return super().generate(inputs, *args, **kwargs)

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None, **kwargs: Any) -> Tensor | None:
        """With a static cache transformers would build the causal mask; the decoder builds its own."""
        return attention_mask

# crossdec core: this file is copied into every saved model.
"""The models: the encoder with the decoder, those two with an output layer, and the decoder alone."""

import copy
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.modeling_outputs import (
    BaseModelOutput,
    CausalLMOutputWithCrossAttentions,
    Seq2SeqLMOutput,
    Seq2SeqModelOutput,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import can_return_tuple

from .configuration import CrossDecConfig
from .decoder import Decoder
from .encoder import Encoder, source_mask
from .errors import InputError
from .generation import CrossDecGenerationMixin, remember_forward_pass
from .pretrained import CrossDecPreTrainedModel
from .stack import check_ids, may_read

if TYPE_CHECKING:  # a saved folder gets the files that this one imports, and it needs the pipeline too
    from .pipeline import TranslationPipeline  # noqa: F401

IGNORED = -100  # a label that is not scored

# (the decoder's output, lm_head, labels) -> the loss, summed over the scored labels
LossFunction = Callable[[Tensor, nn.Linear, Tensor], Tensor]


class CrossDecModel(CrossDecPreTrainedModel):
    """The encoder and the decoder. Returns one vector for each target position."""

    _tied_weights_keys = {"encoder.embed_tokens.weight": "decoder.embed_tokens.weight"}

    def __init__(self, config: CrossDecConfig) -> None:
        if not config.is_encoder_decoder:
            raise InputError("is_encoder_decoder=False describes a decoder alone: use AutoModelForCausalLM.")
        super().__init__(config)
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.post_init()

    def get_expanded_tied_weights_keys(self, all_submodels: bool = False) -> dict[str, str]:
        """transformers has one switch for all ties, but T5 v1.1 ties only these two tables."""
        return dict(self._tied_weights_keys) if self.config.shares_embeddings else {}

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,  # (batch, src_len)
        attention_mask: Tensor | None = None,  # (batch, src_len), 0 on padding
        decoder_input_ids: Tensor | None = None,  # (batch, tgt_len), from <sos>
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: BaseModelOutput | tuple[Tensor, ...] | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Seq2SeqModelOutput:
        if decoder_input_ids is None and decoder_inputs_embeds is None:
            raise InputError("Give decoder_input_ids or labels; `get_encoder()` encodes a source alone.")
        attention_mask = source_mask(self.config, input_ids, attention_mask)
        if encoder_outputs is None:
            encoded = self.encoder(input_ids, attention_mask, inputs_embeds, return_dict=True, **kwargs)
        elif isinstance(encoder_outputs, tuple | list):
            encoded = BaseModelOutput(*encoder_outputs)
        else:
            encoded = encoder_outputs

        decoded = self.decoder(
            input_ids=decoder_input_ids,
            attention_mask=decoder_attention_mask,
            encoder_hidden_states=encoded.last_hidden_state,
            encoder_attention_mask=attention_mask,
            cache=cache,
            inputs_embeds=decoder_inputs_embeds,
            use_cache=use_cache,
            return_dict=True,
            **kwargs,
        )
        return Seq2SeqModelOutput(
            last_hidden_state=decoded.last_hidden_state,
            cache=decoded.cache,
            decoder_hidden_states=decoded.hidden_states,
            decoder_attentions=decoded.attentions,
            cross_attentions=decoded.cross_attentions,
            encoder_last_hidden_state=encoded.last_hidden_state,
            encoder_hidden_states=encoded.hidden_states,
            encoder_attentions=encoded.attentions,
        )


class CrossDecForConditionalGeneration(CrossDecPreTrainedModel, CrossDecGenerationMixin):
    """The encoder, the decoder and the output layer. Returns the next token's logits at each position."""

    _tied_weights_keys = {"lm_head.weight": "model.decoder.embed_tokens.weight"}

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__(config)
        self.model = CrossDecModel(config)
        self.lm_head = nn.Linear(config.d_model, config.target_vocab_size, bias=config.output_bias)
        self.generation_config.max_length = config.max_position_embeddings  # transformers would stop at 20
        self.checks_shift = True
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,  # (batch, src_len)
        attention_mask: Tensor | None = None,  # (batch, src_len), 0 on padding
        decoder_input_ids: Tensor | None = None,  # (batch, tgt_len); by default the labels, shifted
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: BaseModelOutput | tuple[Tensor, ...] | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,  # (batch, tgt_len), -100 on padding
        use_cache: bool | None = None,
        loss_fn: LossFunction | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        if labels is not None:
            use_cache = bool(use_cache)
            if decoder_input_ids is None and decoder_inputs_embeds is None:
                decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
            elif decoder_input_ids is not None and self.checks_shift:
                self.warn_if_unshifted(decoder_input_ids, labels)
            check_labels(self, labels)

        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=decoder_input_ids,
            decoder_attention_mask=decoder_attention_mask,
            encoder_outputs=encoder_outputs,
            cache=cache,
            inputs_embeds=inputs_embeds,
            decoder_inputs_embeds=decoder_inputs_embeds,
            use_cache=use_cache,
            return_dict=True,
            **kwargs,
        )
        rest = dict(outputs)
        loss, logits = predict(self, rest.pop("last_hidden_state"), labels, loss_fn, num_items_in_batch)
        return Seq2SeqLMOutput(loss=loss, logits=logits, **rest)

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """Teacher forcing: to be scored on `Je vais bien <eos>`, the decoder reads `<sos> Je vais bien`."""
        shifted = F.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == IGNORED, self.config.pad_token_id)

    def warn_if_unshifted(self, decoder_input_ids: Tensor, labels: Tensor) -> None:
        """Warn once of a common mistake, with which the loss falls and nothing is learnt."""
        if decoder_input_ids.shape != labels.shape or not may_read(labels, self.training):
            return
        scored = labels != IGNORED
        if scored[:, 1:].any() and torch.equal(decoder_input_ids.to(labels)[scored], labels[scored]):
            self.checks_shift = False
            warnings.warn(
                "decoder_input_ids equal the labels, so the model learns to copy its input. Leave out "
                "decoder_input_ids, and the model makes them by shifting the labels one place to the right.",
                stacklevel=2,
            )


class CrossDecForCausalLM(CrossDecPreTrainedModel, CrossDecGenerationMixin):
    """The decoder and the output layer: a language model, or the decoder for any other encoder."""

    _tied_weights_keys = {"lm_head.weight": "model.decoder.embed_tokens.weight"}
    _keys_to_ignore_on_load_unexpected = [r"^model\.encoder\."]

    def __init__(self, config: CrossDecConfig) -> None:
        config = copy.deepcopy(config)  # the caller may build a whole model from it too
        config.is_encoder_decoder, config.is_decoder = False, True
        config.vocab_size, config.decoder_vocab_size = config.target_vocab_size, None
        # Trainer's label smoothing shifts the labels only for the classes in this list. Without the shift
        # the model would learn to copy its input.
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.setdefault(f"crossdec.{type(self).__name__}", type(self).__name__)
        super().__init__(config)
        self.model: Any = nn.ModuleDict({"decoder": Decoder(config)})  # so that a whole model's weights load
        self.lm_head = nn.Linear(config.d_model, config.target_vocab_size, bias=config.output_bias)
        self.post_init()

    def get_decoder(self) -> Decoder:
        return self.model.decoder

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,  # (batch, tgt_len)
        attention_mask: Tensor | None = None,
        encoder_hidden_states: Tensor | None = None,  # (batch, src_len, d_model)
        encoder_attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,  # (batch, tgt_len), aligned with input_ids, as for GPT-2
        use_cache: bool | None = None,
        loss_fn: LossFunction | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> CausalLMOutputWithCrossAttentions:
        if labels is not None:
            use_cache = bool(use_cache)
            check_labels(self, labels)
            labels = F.pad(labels[:, 1:], (0, 1), value=IGNORED)  # each position is scored on the next token

        outputs = self.model.decoder(
            input_ids=input_ids,
            attention_mask=attention_mask,
            encoder_hidden_states=encoder_hidden_states,
            encoder_attention_mask=encoder_attention_mask,
            cache=cache,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            return_dict=True,
            **kwargs,
        )
        rest = dict(outputs)
        loss, logits = predict(self, rest.pop("last_hidden_state"), labels, loss_fn, num_items_in_batch)
        return CausalLMOutputWithCrossAttentions(loss=loss, logits=logits, **rest)


def check_labels(model: CrossDecPreTrainedModel, labels: Tensor) -> None:
    tokens = labels.masked_fill(labels == IGNORED, 0)
    check_ids("The labels", tokens, model.config.target_vocab_size, model.training)


def predict(
    model: CrossDecPreTrainedModel,
    x: Tensor,  # (batch, tgt_len, d_model)
    labels: Tensor | None,
    loss_fn: LossFunction | None,
    num_items_in_batch: Tensor | int | None,
) -> tuple[Tensor | None, Tensor | None]:
    """The mean loss over the labels, and the logits. A `loss_fn` applies lm_head itself, so gives none."""
    lm_head = model.lm_head
    if model.config.scale_decoder_outputs:
        x = x * model.config.d_model**-0.5
    if labels is None:
        return None, lm_head(x)
    if loss_fn is None:
        logits = lm_head(x)
        wide = logits.float() if logits.itemsize < 4 else logits
        total = F.cross_entropy(wide.flatten(0, 1), labels.flatten().to(logits.device), reduction="sum")
    else:
        logits, total = None, loss_fn(x, lm_head, labels)
    # Trainer counts the labels over all the batches and processes that share one update.
    count = (labels != IGNORED).sum().clamp(min=1) if num_items_in_batch is None else num_items_in_batch
    return total / (count.to(total.device) if isinstance(count, Tensor) else count), logits


remember_forward_pass()

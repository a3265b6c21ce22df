# crossdec core: this file is copied into every saved model.
"""The encoder: N layers that turn the source into one vector for each of its tokens."""

from typing import Any

from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import can_return_tuple

from .attention import Recorder, SelfAttention
from .configuration import CrossDecConfig
from .stack import Collected, Layer, Stack, make_norm


class EncoderLayer(Layer):
    """Two sublayers: multi-head self-attention, and the feed-forward network."""

    def __init__(self, config: CrossDecConfig, index: int) -> None:
        super().__init__(config, config.encoder_ffn_dim)
        self.self_attn = SelfAttention(config, "encoder", index)
        self.self_attn_layer_norm = make_norm(config)

    def forward(
        self,
        x: Tensor,  # (batch, src_len, d_model)
        visible: Tensor | None,  # (batch, 1, 1, src_len)
        bias: Tensor | None = None,  # (1, heads, src_len, src_len)
        record: Recorder | None = None,
    ) -> Tensor:
        m = self.self_attn(self.pre_norm(self.self_attn_layer_norm, x), visible, bias, record=record)
        x = self.add_and_norm(self.self_attn_layer_norm, x, m)

        m = self.feed_forward(self.pre_norm(self.final_layer_norm, x))
        return self.add_and_norm(self.final_layer_norm, x, m)


class Encoder(Stack):
    side = "encoder"

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__(config, [EncoderLayer(config, index) for index in range(config.encoder_layers)])

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,  # (batch, src_len)
        attention_mask: Tensor | None = None,  # (batch, src_len), 0 on padding
        inputs_embeds: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        attention_mask = source_mask(self.config, input_ids, attention_mask)
        x = self.embed(input_ids, inputs_embeds, attention_mask)
        visible = self.hide_padding(attention_mask)

        weights = Collected(self.wants("output_attentions", output_attentions))
        states = Collected(self.wants("output_hidden_states", output_hidden_states))
        for layer, bias in self.layers_to_run(x, 0, x.shape[1]):
            states.add(x)
            x = layer(x, visible, bias, record=weights.recorder)
        x = self.layer_norm(x)
        states.add(x)
        return BaseModelOutput(last_hidden_state=x, hidden_states=states.tensors, attentions=weights.tensors)


def source_mask(config: CrossDecConfig, input_ids: Tensor | None, given: Tensor | None) -> Tensor | None:
    """The mask that was given, or else one that hides `<pad>`: transformers infers none for an encoder."""
    if given is not None or input_ids is None or config.pad_token_id in (None, config.eos_token_id):
        return given
    return input_ids != config.pad_token_id

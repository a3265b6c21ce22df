# crossdec core: this file is copied into every saved model.
"""The encoder: N layers that turn the source into one vector for each of its tokens."""

from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .attention import Recorder, SelfAttention, WeightsRecorder, padding_mask
from .configuration import CrossDecConfig
from .stack import Layer, Stack


class EncoderLayer(Layer):
    def __init__(self, config: CrossDecConfig, index: int) -> None:
        super().__init__(config, config.encoder_ffn_dim)
        self.self_attn = SelfAttention(config, config.encoder_attention_heads, index)
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)

    def forward(
        self,
        x: Tensor,  # (batch, src_len, d_model)
        visible: Tensor | None,  # (batch, 1, 1, src_len)
        record: Recorder | None = None,
    ) -> Tensor:
        def self_attention(x: Tensor) -> Tensor:
            return self.self_attn(x, visible, record=record)

        x = self.add_and_norm(x, self_attention, self.self_attn_layer_norm)
        return self.add_and_norm(x, self.feed_forward, self.final_layer_norm)


class Encoder(Stack):
    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__(config, [EncoderLayer(config, index) for index in range(config.encoder_layers)])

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
        visible = padding_mask(attention_mask)

        record = WeightsRecorder() if self.wants("output_attentions", output_attentions) else None
        keep_states = self.wants("output_hidden_states", output_hidden_states)
        states = []
        for layer in self.layers:
            if keep_states:
                states.append(x)
            x = layer(x, visible, record)
        x = self.layer_norm(x)

        return BaseModelOutput(
            last_hidden_state=x,
            hidden_states=(*states, x) if keep_states else None,
            attentions=record and record.weights,
        )


def source_mask(config: CrossDecConfig, input_ids: Tensor | None, given: Tensor | None) -> Tensor | None:
    """The mask that was given, or else one that hides `<pad>`: transformers infers none for an encoder."""
    if given is not None or input_ids is None or config.pad_token_id in (None, config.eos_token_id):
        return given
    return input_ids != config.pad_token_id

# crossdec core: this file is copied into every saved model.
"""The decoder: N layers, each of which reads the layer before it and the encoder's output."""

from typing import Any

from torch import Tensor, nn
from transformers import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from .attention import CrossAttention, Recorder, SelfAttention, WeightsRecorder, causal_mask, padding_mask
from .configuration import CrossDecConfig
from .errors import InputError
from .stack import Layer, Stack


class DecoderLayer(Layer):
    def __init__(self, config: CrossDecConfig, index: int) -> None:
        super().__init__(config, config.decoder_ffn_dim)
        self.self_attn = SelfAttention(config, config.decoder_attention_heads, index)
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)
        if config.add_cross_attention:
            self.encoder_attn = CrossAttention(config, config.decoder_attention_heads, index)
            self.encoder_attn_layer_norm = nn.LayerNorm(config.d_model)

    def forward(
        self,
        x: Tensor,  # (batch, tgt_len, d_model)
        target_visible: Tensor,  # (batch, 1, tgt_len, tgt_len)
        source: Tensor | None,  # (batch, src_len, d_model): the encoder's output
        source_visible: Tensor | None,  # (batch, 1, 1, src_len)
        cache: Cache | None = None,
        record_self: Recorder | None = None,
        record_cross: Recorder | None = None,
    ) -> Tensor:
        def masked_self_attention(x: Tensor) -> Tensor:
            return self.self_attn(x, target_visible, cache=target_cache(cache), record=record_self)

        def cross_attention(x: Tensor) -> Tensor:
            return self.encoder_attn(
                x, source, source_visible, cache=source_cache(cache), record=record_cross
            )

        x = self.add_and_norm(x, masked_self_attention, self.self_attn_layer_norm)
        if source is not None:
            x = self.add_and_norm(x, cross_attention, self.encoder_attn_layer_norm)
        return self.add_and_norm(x, self.feed_forward, self.final_layer_norm)


class Decoder(Stack):
    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__(config, [DecoderLayer(config, index) for index in range(config.decoder_layers)])

    def forward(
        self,
        input_ids: Tensor | None = None,  # (batch, tgt_len): the tokens that the cache does not hold yet
        attention_mask: Tensor | None = None,  # (batch, past_len + tgt_len), 0 on padding
        encoder_hidden_states: Tensor | None = None,  # (batch, src_len, d_model)
        encoder_attention_mask: Tensor | None = None,  # (batch, src_len)
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        past_key_values: Cache | None = None,  # transformers' older name for `cache`
        **kwargs: Any,
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        source = encoder_hidden_states
        if source is not None and not self.config.add_cross_attention:
            raise InputError("This decoder has add_cross_attention=False, so it cannot read an encoder.")
        cache = past_key_values if cache is None else cache
        if cache is None and self.wants("use_cache", use_cache) and (use_cache or not self.training):
            cache = DynamicCache() if source is None else EncoderDecoderCache(DynamicCache(), DynamicCache())

        past_len = 0 if cache is None else int(cache.get_seq_length())
        x = self.embed(input_ids, inputs_embeds, attention_mask, past_len)
        tgt_len = x.shape[1]
        key_len = tgt_len if cache is None else cache.get_mask_sizes(tgt_len, 0)[0]
        target_visible = causal_mask(attention_mask, past_len, tgt_len, key_len, x.device)
        source_visible = padding_mask(encoder_attention_mask)

        keep_weights = self.wants("output_attentions", output_attentions)
        record_self, record_cross = (WeightsRecorder(), WeightsRecorder()) if keep_weights else (None, None)
        keep_states = self.wants("output_hidden_states", output_hidden_states)
        states = []
        for layer in self.layers:
            if keep_states:
                states.append(x)
            x = layer(
                x,
                target_visible,
                source,
                source_visible,
                cache=cache,
                record_self=record_self,
                record_cross=record_cross,
            )
        x = self.layer_norm(x)

        return BaseModelOutputWithPastAndCrossAttentions(
            last_hidden_state=x,
            cache=cache,
            hidden_states=(*states, x) if keep_states else None,
            attentions=record_self and record_self.weights,
            cross_attentions=record_cross and record_cross.weights,
        )


def target_cache(cache: Cache | None) -> Cache | None:
    return cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache


def source_cache(cache: Cache | None) -> EncoderDecoderCache | None:
    return cache if isinstance(cache, EncoderDecoderCache) else None

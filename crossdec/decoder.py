# crossdec core: this file is copied into every saved model.
"""The decoder: N layers, each of which reads the layer before it and the encoder's output."""

from typing import Any

from torch import Tensor
from transformers import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions
from transformers.utils import can_return_tuple

from .attention import CrossAttention, Recorder, SelfAttention, causal_mask
from .configuration import CrossDecConfig
from .errors import InputError
from .stack import Collected, Layer, Stack, make_norm


class DecoderLayer(Layer):
    """Three sublayers: masked self-attention, attention over the encoder's output, and feed-forward."""

    def __init__(self, config: CrossDecConfig, index: int) -> None:
        super().__init__(config, config.decoder_ffn_dim)
        self.self_attn = SelfAttention(config, "decoder", index)
        self.self_attn_layer_norm = make_norm(config)
        if config.add_cross_attention:
            self.encoder_attn = CrossAttention(config, "decoder", index)
            self.encoder_attn_layer_norm = make_norm(config)

    def forward(
        self,
        x: Tensor,  # (batch, tgt_len, d_model)
        mask: Tensor,  # (tgt_len, tgt_len), or one for each sentence: hides the later positions
        source: Tensor | None,  # (batch, src_len, d_model): the encoder's output
        source_mask: Tensor | None,  # (batch, 1, 1, src_len): hides the source's padding
        bias: Tensor | None = None,  # (1, heads, tgt_len, tgt_len)
        cache: Cache | None = None,
        record_self: Recorder | None = None,
        record_cross: Recorder | None = None,
    ) -> Tensor:
        m = self.self_attn(self.pre_norm(self.self_attn_layer_norm, x), mask, bias, cache, record=record_self)
        x = self.add_and_norm(self.self_attn_layer_norm, x, m)

        if source is not None:
            query = self.pre_norm(self.encoder_attn_layer_norm, x)
            m = self.encoder_attn(query, source, source_mask, cache, record=record_cross)
            x = self.add_and_norm(self.encoder_attn_layer_norm, x, m)

        m = self.feed_forward(self.pre_norm(self.final_layer_norm, x))
        return self.add_and_norm(self.final_layer_norm, x, m)


class Decoder(Stack):
    side = "decoder"

    def __init__(self, config: CrossDecConfig) -> None:
        super().__init__(config, [DecoderLayer(config, index) for index in range(config.decoder_layers)])

    @can_return_tuple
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
        cache = self.prepare_cache(past_key_values if cache is None else cache, use_cache, source)
        past_len = 0 if cache is None else int(cache.get_seq_length())

        x = self.embed(input_ids, inputs_embeds, attention_mask, past_len)
        key_len = x.shape[1] if cache is None else cache.get_mask_sizes(x.shape[1], 0)[0]
        mask = causal_mask(attention_mask, past_len, x.shape[1], key_len, x.device)
        source_mask = self.hide_padding(encoder_attention_mask)

        own, cross = (Collected(self.wants("output_attentions", output_attentions)) for _ in range(2))
        states = Collected(self.wants("output_hidden_states", output_hidden_states))
        record = {"record_self": own.recorder, "record_cross": cross.recorder}
        for layer, bias in self.layers_to_run(x, past_len, key_len, may_skip=cache is None):
            states.add(x)
            x = layer(x, mask, source, source_mask, bias, cache=cache, **record)
        x = self.layer_norm(x)
        states.add(x)
        return BaseModelOutputWithPastAndCrossAttentions(x, cache, states.tensors, own.tensors, cross.tensors)

    def prepare_cache(
        self, given: Cache | None, use_cache: bool | None, source: Tensor | None
    ) -> Cache | None:
        """The cache that was given, or a new one if one is wanted. Training has none unless it asks."""
        if source is not None and not self.config.add_cross_attention:
            raise InputError("This decoder has add_cross_attention=False, so it cannot read an encoder.")
        if given is None and self.wants("use_cache", use_cache) and (use_cache or not self.training):
            return DynamicCache() if source is None else EncoderDecoderCache(DynamicCache(), DynamicCache())
        return given

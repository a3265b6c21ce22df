"""Cutting a trained model's decoder down to fewer layers, which is where decoding spends its time."""

import logging
from typing import Any

import numpy as np
from torch import nn

from crossdec.errors import InputError
from crossdec.training.recipe.initial_model import Model

logger = logging.getLogger(__name__)


def cut_decoder(model: Model, layers: int) -> None:
    """Keep evenly spaced layers, with the first and the last among them (Shleifer and Rush, 2020)."""
    config = model.config
    decoder: Any = model.model.decoder
    if layers >= config.decoder_layers:
        raise InputError(
            f"`decoder_layers` can only cut down the decoder of `base`, which has {config.decoder_layers}; "
            "give fewer, or leave it out."
        )
    kept = np.linspace(0, config.decoder_layers - 1, layers).round().astype(int).tolist()
    logger.info(
        "Keeping decoder layers %s of %d.", ", ".join(str(at + 1) for at in kept), len(decoder.layers)
    )

    decoder.layers = nn.ModuleList(decoder.layers[index] for index in kept)
    for index, layer in enumerate(decoder.layers):  # the cache has a place for each layer
        layer.self_attn.layer_idx = layer.encoder_attn.layer_idx = index
    if config.position_embedding_type == "relative" and not config.share_relative_attention_bias:
        decoder.position_bias.tables = nn.ModuleList(decoder.position_bias.tables[index] for index in kept)
    config.decoder_layers, config.alignment_heads = layers, []  # healing gives the heads new jobs


def freeze_all_but_the_decoder(model: Model) -> None:
    """The rest needs no healing. Frozen, it needs no gradients either, and cannot forget."""
    for module in (model.model.encoder, model.model.decoder.embed_tokens, model.lm_head):
        module.requires_grad_(False)

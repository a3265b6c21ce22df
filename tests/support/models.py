"""Small random models and batches for tests."""

import torch

from crossdec import CrossDecConfig, CrossDecForConditionalGeneration

SHAPE = {
    "vocab_size": 41,
    "d_model": 24,
    "encoder_layers": 3,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 20,
    "decoder_ffn_dim": 28,
    "max_position_embeddings": 32,
    "dropout": 0,
}
T5 = {
    "norm_type": "rms_norm",
    "layer_norm_eps": 1e-6,
    "use_bias": False,
    "normalize_before": True,
    "scale_embedding": False,
    "scale_attention": False,
    "scale_decoder_outputs": True,
    "head_dim": 5,
    "position_embedding_type": "relative",
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 20,
}
MODERN = {
    "norm_type": "rms_norm",
    "use_bias": False,
    "normalize_before": True,
    "gated_ffn": True,
    "activation_function": "silu",
    "head_dim": 8,
    "encoder_key_value_heads": 1,
    "decoder_key_value_heads": 2,
    "position_embedding_type": "rotary",
    "rope_theta": 100.0,
}


def small_config(**changes):
    return CrossDecConfig(**{**SHAPE, **changes})


def shake(model, seed=0, size=0.1):
    """Move every parameter off its initial value, so that a forgotten bias or norm shows."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += size * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def small_model(model_class=CrossDecForConditionalGeneration, seed=0, **changes):
    torch.manual_seed(seed)
    return shake(model_class(small_config(**changes)), seed)


def random_ids(lengths, seed=0, pad=1, vocab_size=SHAPE["vocab_size"]):
    """Rows of ordinary tokens with the given lengths, padded on the right."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(3, vocab_size, (len(lengths), max(lengths)), generator=generator)
    return ids.masked_fill(torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None], pad)


def random_batch(sources=(7, 3, 5), targets=(4, 6, 2), seed=0):
    input_ids = random_ids(sources, seed)
    labels = random_ids(targets, seed + 1, pad=-100)
    return {"input_ids": input_ids, "attention_mask": (input_ids != 1).long(), "labels": labels}

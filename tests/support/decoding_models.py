"""Random models whose sentences differ, and end at different lengths."""

import torch
from hypothesis import strategies as st
from models import random_ids, small_model

SOURCES = random_ids([7, 3, 5, 6, 2, 4])

VARIANTS = st.fixed_dictionaries(
    {
        "normalize_before": st.booleans(),
        "normalize_embedding": st.booleans(),
        "scale_embedding": st.booleans(),
        "activation_function": st.sampled_from(["relu", "gelu", "swish", "gelu_new"]),
        "position_embedding_type": st.sampled_from(["sinusoidal", "learned", "rotary", "relative"]),
        "sinusoid_layout": st.sampled_from(["interleaved", "halves", "fairseq"]),
        "position_offset": st.sampled_from([0, 2]),
        "decoder_attention_heads": st.sampled_from([1, 4]),
        "decoder_key_value_heads": st.sampled_from([None, None, 1]),
        "head_dim": st.sampled_from([None, 4]),
        "norm_type": st.sampled_from(["layer_norm", "rms_norm"]),
        "use_bias": st.booleans(),
        "gated_ffn": st.booleans(),
        "scale_attention": st.booleans(),
        "scale_decoder_outputs": st.booleans(),
        "vocab_size": st.sampled_from([41, 150]),
        "seed": st.integers(0, 99),
    }
)


@torch.no_grad()
def ending_model(**changes):
    model = small_model(**{"tie_word_embeddings": False, "output_bias": True, **changes})
    # Left alone, a few tokens would win at every step. Give each the same mean and spread.
    logits = model(SOURCES, decoder_input_ids=random_ids([12] * 6)).logits.flatten(0, 1)
    scale = 2 / logits.std(0)
    model.lm_head.weight *= scale[:, None]
    model.lm_head.bias.sub_(logits.mean(0)).mul_(scale)
    model.lm_head.bias[2] += 2
    return model

"""Small random models with a real tokenizer."""

import functools

from models import MODERN, T5, small_model

from crossdec import train_tokenizer

SOURCE, TARGET = "the cat is good", "le chat va très bien"
VARIANTS = {
    "paper": {},
    "pre-norm": {"normalize_before": True, "sinusoid_layout": "fairseq", "position_offset": 2},
    "bart": {
        "position_embedding_type": "learned",
        "position_offset": 2,
        "normalize_embedding": True,
        "scale_embedding": False,
        "activation_function": "gelu",
        "tie_word_embeddings": False,
    },
    "t5": T5,
    "modern": MODERN,
}


@functools.cache
def shared_tokenizer():
    return train_tokenizer([SOURCE, TARGET] * 2, vocab_size=340)


def loaded(variant="paper", tokenizer=None, **changes):
    """The `model` and `tokenizer` arguments of `trace`. The model ends a sentence after a few tokens."""
    tokenizer = tokenizer or shared_tokenizer()
    fields = {"vocab_size": len(tokenizer), "output_bias": True, **VARIANTS[variant], **changes}
    model = small_model(**fields)
    model.generation_config.update(no_repeat_ngram_size=1, exponential_decay_length_penalty=(3, 1.3))
    return {"model": model, "tokenizer": tokenizer}


def saved(folder, **changes):
    for each in loaded(**changes).values():
        each.save_pretrained(folder)
    return str(folder)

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
    """The `model` and `tokenizer` arguments of `trace`. The model ends a sentence after a few tokens.

    It is a text2text model, so that it reads a text as it is and its nonsense is not retried.
    """
    tokenizer = tokenizer or shared_tokenizer()
    fields = {
        "vocab_size": len(tokenizer),
        "output_bias": True,
        "task": "text2text",
        **VARIANTS[variant],
        **changes,
    }
    model = small_model(**fields)
    model.generation_config.update(no_repeat_ngram_size=1, exponential_decay_length_penalty=(3, 1.3))
    return {"model": model, "tokenizer": tokenizer}


def writing_bytes():
    """A model that writes 東 and a variation selector in turn, a byte at a time, until it is cut off."""
    given = loaded()
    ids = given["tokenizer"]("東\ufe0f", add_special_tokens=False)["input_ids"][-6:]
    starts = [[[ids[0]], 33.0], [[ids[3]], 30.0]]
    cycle = [[[one, other], 60.0] for one, other in zip(ids, [*ids[1:], ids[0]], strict=True)]
    given["model"].generation_config.update(
        sequence_bias=starts + cycle, no_repeat_ngram_size=0, exponential_decay_length_penalty=None
    )
    return {**given, "beams": 2, "beam_threshold": None}


def saved(folder, **changes):
    for each in loaded(**changes).values():
        each.save_pretrained(folder)
    return str(folder)

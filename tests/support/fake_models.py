"""Saved random models, and engines that do as a test tells them."""

import functools

from models import small_model

from crossdec import Translator, train_tokenizer
from crossdec.data.tokenizer import PLACEHOLDERS, spare_ids
from crossdec.engines.interface import Hypothesis

SENTENCES = [
    "The red car is here.",
    "La voiture rouge est ici.",
    "A dog runs in the park, and a cat sleeps.",
    "Un chien court dans le parc, et un chat dort.",
    "Hello world, click here to see the files now!",
    "Bonjour le monde, cliquez ici pour voir les fichiers !",
]


@functools.cache
def tokenizer():
    return train_tokenizer(SENTENCES * 2, vocab_size=500)


def save_model(folder, *, taught=False, **changes):
    settings = {
        "vocab_size": len(tokenizer()),
        "max_position_embeddings": 256,
        "language_pairs": [["en", "fr"]],
        "placeholder_token_ids": spare_ids(tokenizer(), PLACEHOLDERS) if taught else [],
    }
    small_model(**settings | changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def encode(text):
    return tokenizer()(text, add_special_tokens=False)["input_ids"]


def decode(ids):
    """With `§0` for the first placeholder, and so on."""
    return tokenizer().decode(ids).replace("<placeholder_", "§").replace(">", "")


class FakeEngine:
    """Answers with `answer(source ids without <eos>)`, and keeps what it was asked."""

    def __init__(self, answer):
        self.answer = answer
        self.batches = []

    @property
    def seen(self):
        return sorted(decode(ids[:-1]) for batch in self.batches for ids in batch)

    def search(self, sources, max_lengths, direction, beams, n_best):
        assert all(len(ids) <= direction.config.max_position_embeddings for ids in sources)
        self.batches.append(sources)
        return [
            [Hypothesis(self.answer(ids[:-1])[:limit], -1.0 - rank) for rank in range(n_best)]
            for ids, limit in zip(sources, max_lengths, strict=True)
        ]


def with_engine(translator: Translator, answer):
    translator._engine = FakeEngine(answer)
    return translator._engine


def rewriting(function):
    """An answer that applies `function` to the text. `§0` is a placeholder on the way in and out."""

    def answer(ids):
        first, *rest = function(decode(ids)).split("§")
        found = encode(first) if first else []
        for piece in rest:
            text = piece.lstrip("0123456789")
            found.append(
                tokenizer().convert_tokens_to_ids(PLACEHOLDERS[int(piece[: len(piece) - len(text)])])
            )
            found += encode("0" + text)[len(encode("0")) :]
        return found

    return answer


def looking_up(table):
    return rewriting(table.__getitem__)

"""Saved random models, and engines that do as a test tells them."""

import functools

import numpy as np
from models import small_model

from crossdec import Translator, train_tokenizer
from crossdec.data.tokenizer import PLACEHOLDERS, spare_ids
from crossdec.engines import Hypothesis
from crossdec.engines.opening import Opener
from crossdec.engines.torch_engine import TorchEngine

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
    """Answers with `answer(source ids without <eos>)`, and keeps what it was asked.

    It attends along the diagonal, except that a word of `lexicon` attends to the source word given there.
    """

    def __init__(self, answer, lexicon=None):
        self.answer, self.lexicon = answer, lexicon or {}
        self.batches, self.settings, self.attended = [], [], []

    @property
    def seen(self):
        return sorted(decode(ids[:-1]) for batch in self.batches for ids in batch)

    def search(self, sources, max_lengths, direction, beams, n_best, **settings):
        assert all(len(ids) <= direction.config.max_position_embeddings for ids in sources)
        self.batches.append(sources)
        self.settings.append(settings)
        return [
            [Hypothesis(self.answer(ids[:-1])[:limit], -1.0 - rank) for rank in range(n_best)]
            for ids, limit in zip(sources, max_lengths, strict=True)
        ]

    def attention(self, sources, targets, direction, heads):
        self.attended += sources
        return [
            self.weights(words_of(source[:-1]), words_of(target))
            for source, target in zip(sources, targets, strict=True)
        ]

    def weights(self, source, target):
        found = np.zeros((len(target) + 1, len(source) + 1), np.float32)
        for row, word in enumerate(target, start=1):  # the step that reads it
            known = [column for column, other in enumerate(source) if other == self.lexicon.get(word)]
            found[row, known or int((row - 0.5) * len(source) / len(target))] = (
                1 / len(known) if known else 0.3
            )
        return found


def words_of(ids):
    """For each token, the word that it is part of."""
    words = []
    for token in ids:
        piece = tokenizer().decode([*encode("0"), token])[1:]
        goes_on = words and words[-1][-1][-1:].isalpha() and piece[:1].isalpha()
        words.append(words[-1] if goes_on or (words and words[-1] == [""]) else [])
        words[-1].append(piece.strip())
    return ["".join(word).lower() for word in words]


def with_engine(translator: Translator, answer, lexicon=None):
    translator._model.engine = FakeEngine(answer, lexicon)
    translator._model._heads = [[0, 0]]
    return translator._model.engine


def in_every_translator(monkeypatch, answer):
    """For a command, which makes its own."""
    engine = FakeEngine(answer)
    monkeypatch.setattr(Opener, "_suits_ctranslate2", lambda _: False)
    monkeypatch.setattr(TorchEngine, "search", engine.search)
    monkeypatch.setattr(TorchEngine, "attention", engine.attention)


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


def looking_up(table, otherwise=None):
    return rewriting(table.__getitem__ if otherwise is None else lambda text: table.get(text, otherwise))

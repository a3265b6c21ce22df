"""The pairs that teach placeholders."""

import itertools

import numpy as np
import pytest

from crossdec import CrossDecConfig, train_tokenizer
from crossdec.data.placeholders import PlaceholderTeacher, invents_variables
from crossdec.data.tokenizer import PLACEHOLDERS, spare_ids
from crossdec.direction import Direction
from crossdec.text.protection import protect
from crossdec.translation.prompt import choose_marks, make_prompt
from crossdec.translation.vocabulary import Codec

# A toy language, whose adjectives follow their nouns.
NOUNS = {f"n{a}{b}": f"zo{b}{a}" for a, b in itertools.product("aeiou", "bcdfgh")}
ADJECTIVES = {f"j{a}{b}": f"ki{b}{a}" for a, b in itertools.product("aeiou", "klmnpq")}
LEXICON = NOUNS | ADJECTIVES
TEXTS = [(f"Here the {a} {n}.", f"Voici le {NOUNS[n]} {ADJECTIVES[a]}.") for a in ADJECTIVES for n in NOUNS]
TAG = 19


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer([text for pair in TEXTS for text in pair], vocab_size=380)


@pytest.fixture(scope="module")
def pairs(tokenizer):
    return [(tokenizer(a)["input_ids"], [TAG, *tokenizer(b)["input_ids"]]) for a, b in TEXTS]


@pytest.fixture(scope="module")
def ids(tokenizer):
    return spare_ids(tokenizer, PLACEHOLDERS)


def lessons(teacher, pairs):
    rng = np.random.default_rng(0)
    return [teacher(source, target, rng) for source, target in pairs]


def test_few_pairs_change_and_always_the_same_way(tokenizer, ids, pairs):
    first, second = (lessons(PlaceholderTeacher(tokenizer, ids, pairs=pairs), pairs) for _ in range(2))
    assert first == second
    assert 0.02 < np.mean([new != old for new, old in zip(first, pairs, strict=True)]) < 0.06
    assert lessons(PlaceholderTeacher(tokenizer, [], share=1), pairs) == pairs


def test_a_placeholder_marks_the_same_words_on_both_sides(tokenizer, ids, pairs):
    def words(tokens):
        return {w.strip(".") for w in tokenizer.decode(tokens, skip_special_tokens=True).split()}

    def translated(tokens):
        return {LEXICON[word] for word in words(tokens) & set(LEXICON)}

    reordered = 0
    taught = lessons(PlaceholderTeacher(tokenizer, ids, pairs=pairs, share=1), pairs)
    for (source, target), before in zip(taught, pairs, strict=True):
        marks = [[token for token in side if token in ids] for side in (source, target)]
        assert marks[0] and sorted(marks[0]) == sorted(set(marks[1])) == sorted(marks[1])
        assert (target[0], source[-1], target[-1]) == (TAG, 2, 2)
        assert translated(source) == words(target) & set(LEXICON.values())
        assert set(marks[0]) <= set(ids[:8])
        assert len(source) <= len(before[0]) + 1 and len(target) <= len(before[1]) + 1
        reordered += marks[0] != marks[1]
    assert reordered > 20


def test_the_translator_presents_spans_in_the_form_that_was_taught(tokenizer, ids, pairs):
    codec = Codec(tokenizer, Direction(CrossDecConfig(placeholder_token_ids=ids), None, None))
    teacher = PlaceholderTeacher(tokenizer, ids, pairs=pairs, share=1)
    taught = {tuple(source) for source, _ in lessons(teacher, pairs[:1] * 500)}
    for text in [
        "Here the jak {x}.",
        "Here the <b>jak</b> {x}.",
        "Here the {x} {y}.",
    ]:
        sentence = protect(text)
        prompt = make_prompt(sentence, choose_marks(sentence, ids, "en"), len)
        (source,) = codec.encode([(prompt.text, prompt.placeholders)])
        assert tuple(source) in taught, text


@pytest.mark.parametrize(
    ("source", "target", "invented"),
    [
        ("Bad data: width=%lu", "Données erronées : largeur = %lu", False),
        ("In '%s': width=%lu, height=%lu", "Dans « %s » : largeur = %lu, hauteur = %lu", False),
        ("Bad data: width = %lu", "Données erronées : largeur=%lu", False),
        ("Bad width", "Erreur : largeur=%lu", True),
        ("One file", "%d fichier", True),
    ],
)
def test_a_variable_counts_alike_inside_a_longer_span_and_alone(source, target, invented):
    assert invents_variables(source, target) == invented

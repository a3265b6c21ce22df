"""Augmentation changes what it says it changes, and nothing else."""

from random import Random

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from crossdec import train_tokenizer
from crossdec.data.augmentation import DEFAULT_SHARES, REWRITES, Augmenter, Context
from crossdec.data.tokenizer import LANGUAGE_TAGS, PLACEHOLDERS, spare_ids

PAIRS = [
    ("Alice bought 25 tickets in 2014.", "Alice a acheté 25 billets en 2014."),
    ('He said "it\'s a simple question" - twice.', "Il a dit deux fois « c'est une question simple »."),
    ("The 21st file, %1, is for Martin.", "Le 21e fichier, %1, est pour Martin."),
    ("Where are the children?", "Où sont les enfants ?"),
]
WORDS = 'the house Alice NATO café straße ılık дом 東京 हिन्दी 7 12 2014 21st %s {name} it\'s "so" - ... 🙂'
SENTENCE = st.builds(
    lambda words, end: " ".join(words) + end,
    st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=8),
    st.sampled_from(["", ".", " ?", "。"]),
)
TEXT = SENTENCE | st.text(min_size=1, max_size=20)
SEED = st.integers(0, 2**32)


def rewritten(kind, pair, seed=0, others=PAIRS):
    return REWRITES[kind](*pair, Context([pair, *others], Random(seed)))


@pytest.mark.parametrize(
    ("kind", "pair", "expected"),
    [
        ("capitals", ("It is summer.", "C'est l'été."), ("IT IS SUMMER.", "C'EST L'ÉTÉ.")),
        ("capitals", ("A warm time", "Ilık bir zaman"), ("A WARM TIME", "ILIK BİR ZAMAN")),
        ("capitals", ("Open %s now", "Ouvrir %s"), None),
        (
            "title",
            ("Where's their house?", "Où est leur maison ?"),
            ("Where's Their House?", "Où est leur maison ?"),
        ),
        ("title", ("東京です", "It is Tokyo"), None),
        ("typography", ('"It\'s late..."', '"Tard"'), ("“It’s late…”", '"Tard"')),
        ("typography", ("“It’s late—go”", "“Tard”"), ('"It\'s late - go"', "“Tard”")),
        ("names", ("London is big", "Londres est grande"), None),
    ],
)
def test_each_kind_by_example(kind, pair, expected):
    assert rewritten(kind, pair) == (expected or pair)


def test_a_corpus_in_lower_case_stays_so():
    pair = ("two men walk .", "zwei männer gehen .")
    assert rewritten("title", pair, others=[]) == rewritten("capitals", pair, others=[]) == pair


@given(st.sampled_from(["names", "unknown", "capitals"]), TEXT, SEED)
def test_both_sides_get_the_same_change(kind, text, seed):
    source, target = rewritten(kind, (text, text), seed)
    assert source == target


@given(TEXT, TEXT, SEED)
def test_a_faulty_source_keeps_its_clean_target(source, target, seed):
    assert rewritten("typography", (source, target), seed)[1] == target


@given(st.sampled_from(list(REWRITES)), SENTENCE, SENTENCE, SEED)
def test_a_target_neither_gains_nor_loses_a_variable(kind, source, target, seed):
    variables = regex.compile(r"%\w*|\{\w*\}").findall
    assert variables(rewritten(kind, (source, target), seed)[1]) == variables(target)


@given(SEED)
def test_a_new_name_takes_the_place_of_the_old(seed):
    source, target = rewritten("names", PAIRS[0], seed)
    name = regex.fullmatch(r"([AEIOUY]\w+) bought 25 tickets in 2014\.", source)[1]
    assert target == f"{name} a acheté 25 billets en 2014."


@pytest.mark.parametrize(
    ("pair", "targets"),
    [
        (("I am good.", "Je vais bien."), {"Je vais bien.", "Je vais bien"}),
        (("I am good.", "我很好。"), {"我很好。", "我很好"}),
        (("Wait...", "Attends..."), {"Attends..."}),
        (("Go.", "Va !"), {"Va !"}),
    ],
)
def test_a_title_may_lose_its_full_stop_and_no_other_ending(pair, targets):
    assert {rewritten("title", pair, seed)[1] for seed in range(20)} == targets


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer([text for pair in PAIRS * 2 for text in pair], vocab_size=450)


def augmented(tokenizer, ids, shares, seed=0, max_length=500, **options):
    augmenter, rng = Augmenter(tokenizer, shares, max_length, **options), np.random.default_rng(seed)
    return augmenter(ids, augmenter.choose_kinds(rng), rng)


def encoded(tokenizer, pairs):
    return [tuple(tokenizer(list(pair))["input_ids"]) for pair in pairs]


@pytest.mark.parametrize("kind", [kind for kind in DEFAULT_SHARES if kind != "placeholders"])
def test_each_kind_acts_only_when_it_is_on(kind, tokenizer):
    ids = encoded(tokenizer, PAIRS)
    assert augmented(tokenizer, ids, {kind: 1}) != ids == augmented(tokenizer, ids, {kind: 0})


def test_the_ids_are_those_of_the_new_text_with_its_tag_and_prefix(tokenizer):
    tag, prefix = spare_ids(tokenizer, LANGUAGE_TAGS)[0], "translate it: "

    def framed(source, target):
        source_ids, target_ids = encoded(tokenizer, [(prefix + source, target)])[0]
        return [(source_ids, [tag, *target_ids])]

    empty = [tokenizer(prefix)["input_ids"]]
    found = augmented(tokenizer, framed(*PAIRS[3]), {"capitals": 1}, empty_sources=empty)
    assert found == framed(*map(str.upper, PAIRS[3]))


def test_a_pair_with_a_placeholder_keeps_it(tokenizer):
    ((source, target),) = encoded(tokenizer, PAIRS[:1])
    source.insert(2, spare_ids(tokenizer, PLACEHOLDERS)[0])
    assert augmented(tokenizer, [(source, target)], dict.fromkeys(REWRITES, 1)) == [(source, target)]


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), SEED, st.integers(1, 60))
def test_any_text_gives_whole_pairs_within_the_limit_and_repeats(tokenizer, pairs, seed, limit):
    ids, shares = encoded(tokenizer, pairs), dict.fromkeys(DEFAULT_SHARES, 0.7)
    found = augmented(tokenizer, ids, shares, seed, limit)
    assert found == augmented(tokenizer, ids, shares, seed, limit)
    assert ids == encoded(tokenizer, pairs)
    for old, new in zip(ids, found, strict=True):
        assert new == old or max(map(len, new)) <= limit
        assert all(side.index(tokenizer.eos_token_id) == len(side) - 1 for side in new)

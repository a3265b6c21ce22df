"""The search on a fake model, against enumeration."""

import itertools
import math
import random
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crossdec.engines.torch_engine import Ensemble
from crossdec.search import FEW, SearchOptions, best_candidates, search

EOS = 0


def fake_logits(sentence, tokens, vocab=4):
    generator = random.Random(repr((sentence, tokens)))
    return [generator.gauss(0, 2) for _ in range(vocab)]


class Fake:
    def __init__(self, sentences):
        self.rows = [(sentence, ()) for sentence in sentences]
        self.sizes = []

    def step(self, tokens):
        self.rows = [(name, (*old, new)) for (name, old), new in zip(self.rows, tokens.tolist(), strict=True)]
        self.sizes.append(len(self.rows))
        return torch.tensor([fake_logits(*row) for row in self.rows])

    def select(self, parents):
        self.rows = [self.rows[parent] for parent in parents]


def run(sentences, limits, **options):
    fake = Fake(sentences)
    prefix = torch.full((len(sentences), 1), 9)
    return search(fake, prefix, limits, SearchOptions(eos=frozenset({EOS}), **options)), fake


def log_probability(sentence, tokens):
    steps = torch.tensor([fake_logits(sentence, (9, *tokens[:index])) for index in range(len(tokens))])
    return float(steps.log_softmax(-1)[range(len(tokens)), tokens].sum())


@pytest.mark.parametrize("penalty", [0, 1, 2])
@pytest.mark.parametrize("sentence", range(4))
def test_a_wide_beam_finds_the_best_of_all_sequences(sentence, penalty):
    every = [
        tokens
        for length in (1, 2, 3)
        for tokens in itertools.product(range(4), repeat=length)
        if EOS not in tokens[:-1] and (tokens[-1] == EOS or length == 3)
    ]
    scores = {tokens: log_probability(sentence, tokens) / len(tokens) ** penalty for tokens in every}
    (found,), _ = run([sentence], [3], beams=64, n_best=64, length_penalty=penalty)
    assert [each.tokens for each in found] == sorted(every, key=scores.get, reverse=True)
    assert [each.score for each in found] == pytest.approx(sorted(scores.values(), reverse=True), abs=1e-5)


@pytest.mark.heavy
@given(
    limits=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    beams=st.integers(1, 4),
    threshold=st.sampled_from([None, 0, 1.5]),
)
def test_a_sentence_does_not_depend_on_its_batch(limits, beams, threshold):
    options = {"beams": beams, "n_best": beams, "threshold": threshold}
    together, fake = run(range(len(limits)), limits, **options)
    alone = [run([index], [limit], **options) for index, limit in enumerate(limits)]
    assert together == [found[0] for found, _ in alone]
    assert sum(fake.sizes) == sum(sum(each.sizes) for _, each in alone)  # a finished one costs nothing
    for found, limit in zip(together, limits, strict=True):
        assert len({each.tokens for each in found}) == beams
        assert max(len(each.tokens) for each in found) <= limit


def test_a_threshold_of_zero_is_greedy_and_a_wider_one_costs_more():
    runs = [run(range(20), [12] * 20, beams=4, threshold=threshold) for threshold in (0, 1.5, None)]
    greedy, _ = run(range(20), [12] * 20)
    assert [found[0].tokens for found in runs[0][0]] == [found[0].tokens for found in greedy]
    narrow, wide, full = (sum(fake.sizes) for _, fake in runs)
    assert narrow < wide < full


@pytest.mark.parametrize("penalty", [0, 1])
def test_one_beam_takes_the_likeliest_token_at_each_step(penalty):
    limits = [1, 3, 5, 9] * 3
    found, _ = run(range(12), limits, length_penalty=penalty)
    for sentence, ((best,), limit) in enumerate(zip(found, limits, strict=True)):
        tokens = ()
        while len(tokens) < limit and EOS not in tokens:
            tokens += (int(torch.tensor(fake_logits(sentence, (9, *tokens))).argmax()),)
        assert best.tokens == tokens
        assert best.score == pytest.approx(
            log_probability(sentence, tokens) / len(tokens) ** penalty, abs=1e-5
        )


def test_a_sentence_with_every_token_forbidden_ends_at_minus_infinity():
    def forbid(ids, scores):
        return (
            scores.fill_(-math.inf)
            if ids.shape[1] == 2
            else scores.index_fill(1, torch.tensor(EOS), -math.inf)
        )

    for beams in (1, 2):
        ((only,),), _ = run([0], [5], beams=beams, constraints=[forbid])
        assert (only.score, len(only.tokens)) == (-math.inf, 1)


@given(
    vocab=st.integers(1, 700) | st.integers(FEW // 6, FEW // 4),
    count=st.integers(1, 12),
    seed=st.integers(0, 99),
)
def test_the_best_candidates_are_those_of_topk(vocab, count, seed):
    generator = torch.Generator().manual_seed(seed)
    scores, totals = torch.randn(6, vocab, generator=generator), torch.randn(2, 3, generator=generator)
    scores[:, -1] += seed % 2 * 3  # in the last block, which may be short
    rows, count = torch.randperm(6, generator=generator).view(2, 3), min(count, 3 * vocab)
    expected = (scores[rows] + totals[..., None]).flatten(1).topk(count)
    with mock.patch("crossdec.search.FEW", FEW if seed % 3 == 0 else 0):
        best, beams, tokens = best_candidates(scores, rows, totals, count)
    assert torch.equal(best, expected.values)
    assert torch.equal(beams * vocab + tokens, expected.indices)


def test_an_ensemble_scores_by_the_mean_of_its_members_probabilities():
    options = SearchOptions(frozenset({EOS}), beams=3, n_best=3, length_penalty=0)
    (found,) = search(Ensemble([Fake([0]), Fake([1])]), torch.tensor([[9]]), [4], options)
    for score, tokens, _ in found:
        steps = [[fake_logits(each, (9, *tokens[:at])) for at in range(len(tokens))] for each in (0, 1)]
        mean = torch.tensor(steps).softmax(-1).mean(0)
        assert score == pytest.approx(float(mean[range(len(tokens)), tokens].log().sum()), abs=1e-5)

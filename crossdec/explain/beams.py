"""What the search did at each step. The search's own `Sentence` decides; this only watches it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from crossdec.direction import Direction
from crossdec.engines.torch_engine import TorchEngine
from crossdec.search import Hypothesis, Sentence, best_candidates, lay_out

LIKELIEST = 6  # tokens listed for each prediction

Spell = Callable[[int], str]
Fate = Literal[
    "kept",  # runs on as a beam
    "finished",  # joins the finished translations
    "outranked",  # enough candidates were ahead of it
    "pruned",  # further behind than the threshold allows
    "outscored",  # ended, behind as many finished translations as there are beams
]


class Choice(NamedTuple):
    id: int
    token: str
    log_probability: float


@dataclass(frozen=True)
class Beam:
    """A partial translation, and the likeliest tokens to follow it."""

    ids: list[int]  # after the start token
    tokens: list[str]
    total: float  # its log-probability
    likeliest: list[Choice]


@dataclass(frozen=True)
class Candidate:
    beam: int  # the index of the beam that it continues
    choice: Choice
    total: float
    fate: Fate


@dataclass(frozen=True)
class SearchStep:
    beams: list[Beam]
    candidates: list[Candidate]  # best first


@dataclass(frozen=True)
class Finished:
    ids: list[int]
    tokens: list[str]
    score: float  # the log-probability over length**length_penalty
    path: list[int]  # the beam that it continued at each step


@dataclass(frozen=True, repr=False)
class SearchTrace:
    steps: list[SearchStep]
    finished: list[Finished]  # best first
    beams: int
    threshold: float | None
    length_penalty: float
    forced: bool  # whether the first token was dictated
    cut: bool  # whether the translation ran into the limit on its length


def trace_search(
    engine: TorchEngine, source: list[int], limit: int, direction: Direction, beams: int, spell: Spell
) -> SearchTrace:
    history: list[Tensor] = []
    ((best,),), options, (limit,), forced = engine.run([source], [limit], direction, beams, 1, history)

    sentence = Sentence(limit, options)
    steps = [_replay(sentence, scores[0], spell) for scores in history]
    if not sentence.closed or sentence.finished[0].tokens != best.tokens:
        raise RuntimeError("The replay of the search differs from the search.")
    finished = [
        Finished(list(tokens), [*map(spell, tokens)], score, list(path))
        for score, tokens, path in sentence.finished
    ]
    cut = best.tokens[-1] not in options.eos
    return SearchTrace(steps, finished, beams, options.threshold, options.length_penalty, bool(forced), cut)


def likeliest(log_probabilities: Tensor, spell: Spell) -> list[Choice]:
    values, ids = log_probabilities.topk(min(LIKELIEST, len(log_probabilities)))
    pairs = zip(ids.tolist(), values.tolist(), strict=True)
    return [Choice(token, spell(token), value) for token, value in pairs if value > -math.inf]


def _replay(sentence: Sentence, scores: Tensor, spell: Spell) -> SearchStep:  # scores: (beams, vocab)
    """Advance the sentence on the scores that the search saw, and note what became of each candidate."""
    before = sentence.running
    offered = _offered(sentence, scores)
    weighed = 0

    def counting() -> Iterator[tuple[float, int, int]]:
        nonlocal weighed
        for candidate in offered:
            yield candidate
            weighed += 1  # not reached for the candidate at which `advance` stops

    sentence.advance(counting())
    candidates = []
    for rank, (total, beam, token) in enumerate(offered):
        fate = _fate((*before[beam].tokens, token), rank, weighed, sentence)
        candidates.append(
            Candidate(beam, Choice(token, spell(token), float(scores[beam, token])), total, fate)
        )
    beams = [
        Beam(list(each.tokens), [*map(spell, each.tokens)], each.score, likeliest(row, spell))
        for each, row in zip(before, scores, strict=False)
    ]
    return SearchStep(beams, candidates)


def _offered(sentence: Sentence, scores: Tensor) -> list[tuple[float, int, int]]:
    """The (total, beam, token) that `search` hands to `advance`, without those that are forbidden."""
    options = sentence.options
    rows, totals = lay_out([sentence], options.beams)
    table, so_far = torch.tensor(rows, device=scores.device), scores.new_tensor(totals)
    if options.beams == 1:
        best, beams, tokens = best_candidates(scores, table, torch.zeros_like(so_far), 1)
        best += so_far
    else:
        count = max(2, 1 + len(options.eos)) * options.beams
        best, beams, tokens = best_candidates(scores, table, so_far, count)
    offered = zip(best[0].tolist(), beams[0].tolist(), tokens[0].tolist(), strict=True)
    return [candidate for candidate in offered if candidate[0] > -math.inf]


def _fate(tokens: tuple[int, ...], rank: int, weighed: int, sentence: Sentence) -> Fate:
    def among(hypotheses: list[Hypothesis]) -> bool:
        return any(hypothesis.tokens == tokens for hypothesis in hypotheses)

    beams = sentence.options.beams
    if among(sentence.running):
        return "kept"
    if among(sentence.finished):
        return "finished"
    if rank < weighed:  # it ends, which only the first `beams` candidates may
        return "outscored" if rank < beams else "outranked"
    return "outranked" if len(sentence.running) == beams else "pruned"

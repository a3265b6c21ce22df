"""What the search did at each step, found by replaying its scores through the search's own `Sentence`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from torch import Tensor

from crossdec.direction import Direction
from crossdec.engines.torch_engine import TorchEngine
from crossdec.explain.tokens import Spelling
from crossdec.search import Hypothesis, Sentence, next_candidates

LIKELIEST = 6  # tokens listed for each prediction

Spell = Callable[[Sequence[int], int], str]  # a token, given the tokens before it
Fate = Literal[
    "kept",  # runs on as a beam
    "finished",  # joins the finished translations
    "outranked",  # enough candidates were ahead of it
    "pruned",  # further behind than the threshold allows
    "outscored",  # ended, behind as many finished translations as there are beams
]


@dataclass(frozen=True)
class Choice:
    """A token that may come next."""

    id: int
    token: str
    log_probability: float


@dataclass(frozen=True)
class Beam:
    """A partial translation, and the likeliest tokens to follow it."""

    ids: list[int]  # after the start token
    tokens: list[str]
    text: str
    total: float  # its log-probability
    likeliest: list[Choice]


@dataclass(frozen=True)
class Candidate:
    """A beam with one more token, and what the search did with it."""

    beam: int  # the index of the beam that it continues
    choice: Choice
    total: float
    fate: Fate


@dataclass(frozen=True)
class SearchStep:
    beams: list[Beam]
    candidates: list[Candidate]  # best first
    # The total that the best finished translation's score stands for at this step's length, if there is one.
    # The threshold counts down from this or from the best candidate's total, whichever is higher.
    finished_total: float | None


@dataclass(frozen=True)
class Finished:
    """A translation that has ended."""

    ids: list[int]
    tokens: list[str]
    text: str
    cut: bool  # whether it ran into the limit on its length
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
    engine: TorchEngine,
    source: list[int],
    limit: int,
    direction: Direction,
    beams: int,
    spelling: Spelling,
    decode: Callable[[list[int]], str],
) -> SearchTrace:
    """Search for the source's translation, and return every step of that search."""
    history: list[Tensor] = []
    ((best,),), options, (limit,), forced = engine.run([source], [limit], direction, beams, 1, history)

    def text(ids: Sequence[int]) -> str:
        return decode(list(ids[forced:])).strip()

    sentence, spell = Sentence(limit, options), partial(spelling.next_token, sequence=best.tokens)
    steps = [_replay(sentence, scores[0], spell, text) for scores in history]
    finished = [
        Finished(list(ids), spelling(ids), text(ids), ids[-1] not in options.eos, score, list(path))
        for score, ids, path in sentence.finished
    ]
    return SearchTrace(
        steps, finished, beams, options.threshold, options.length_penalty, bool(forced), finished[0].cut
    )


def likeliest(log_probabilities: Tensor, prefix: Sequence[int], spell: Spell) -> list[Choice]:
    """Return the likeliest tokens to follow `prefix`, without those that are forbidden."""
    values, ids = log_probabilities.topk(min(LIKELIEST, len(log_probabilities)))
    pairs = zip(ids.tolist(), values.tolist(), strict=True)
    return [Choice(token, spell(prefix, token), value) for token, value in pairs if value > -math.inf]


def _replay(sentence: Sentence, scores: Tensor, spell: Spell, text: Callable[[Any], str]) -> SearchStep:
    """Advance the sentence on one step's scores, (beams, vocab), and note what became of each candidate."""
    before = sentence.running
    scale = (len(before[0].tokens) + 1) ** sentence.options.length_penalty
    finished_total = sentence.finished[0].score * scale if sentence.finished else None
    top = [each for each in next_candidates([sentence], scores[: len(before)])[0] if each[0] > -math.inf]
    # `advance` reads one candidate more than it considers, at the latest the forbidden one at the end.
    unread = iter([*top, (-math.inf, 0, 0)])
    sentence.advance(unread)
    considered = len(top) - len(list(unread))
    candidates = []
    for rank, (total, beam, token) in enumerate(top):
        fate = _fate((*before[beam].tokens, token), rank, considered, sentence)
        choice = Choice(token, spell(before[beam].tokens, token), float(scores[beam, token]))
        candidates.append(Candidate(beam, choice, total, fate))
    beams = []
    for (total, ids, _), row in zip(before, scores, strict=False):
        tokens = [spell(ids[:at], token) for at, token in enumerate(ids)]
        beams.append(Beam(list(ids), tokens, text(ids), total, likeliest(row, ids, spell)))
    return SearchStep(beams, candidates, finished_total)


def _fate(tokens: tuple[int, ...], rank: int, considered: int, sentence: Sentence) -> Fate:
    """Return what became of a candidate, once `sentence` has advanced past the first `considered` of them."""

    def among(hypotheses: list[Hypothesis]) -> bool:
        return any(hypothesis.tokens == tokens for hypothesis in hypotheses)

    beams = sentence.options.beams
    if among(sentence.running):
        return "kept"
    if among(sentence.finished):
        return "finished"
    if rank < considered:  # it ends, which only the first `beams` candidates may
        return "outscored" if rank < beams else "outranked"
    return "outranked" if len(sentence.running) == beams else "pruned"

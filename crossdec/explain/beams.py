"""What the search did at each step, found by replaying its scores through the search's own `Sentence`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

from torch import Tensor

from crossdec.explain.tokens import Spelling
from crossdec.search import Sentence, next_candidates
from crossdec.translation.attempts import Attempt, Searcher

LIKELIEST = 6  # tokens listed for each prediction

Ids = tuple[int, ...]
Spell = Callable[[Ids], str]  # spells the last of these tokens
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
    target: int | None  # the index of the candidate that the target begins with, while a beam leads there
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


@dataclass(frozen=True, repr=False)
class SearchTrace:
    steps: list[SearchStep]
    finished: list[Finished]  # best first
    chosen: int | None  # the index of the one that `Translator` used; None if its engine found another
    beams: int
    threshold: float | None
    length_penalty: float
    forced: bool  # whether the first token was dictated
    end_token: str
    widened: bool  # whether a retry searched for runners-up, which the threshold then spares


def trace_search(
    searcher: Searcher, attempt: Attempt, beams: int, target: Ids, spelling: Spelling
) -> SearchTrace:
    """Repeat the search that gave an attempt, in torch, and return every step of it."""
    engine, source, settings = searcher.model.in_torch().engine, attempt.source, attempt.prompt.settings
    changes = searcher.generation_settings(settings, source)
    if searcher.model.engine_name == "ctranslate2":  # which prunes nothing, and stops when enough have ended
        engine.beam_threshold, changes["early_stopping"] = None, True
    answer = attempt.with_loops or attempt.hypothesis.ids

    def search(width: int, n_best: int) -> SearchTrace:
        history: list[Tensor] = []
        limits = [searcher.limit(source)]
        done = engine.run([source], limits, searcher.direction, width, n_best, history=history, **changes)
        options, forced = done.options, done.forced

        def text(ids: Ids) -> str:
            return searcher.codec.text(list(ids[forced:])).strip()

        # A token with part of a character is named by what follows it, which a first replay finds.
        sentence = Sentence(done.limits[0], options)
        steps = [_replay(sentence, scores[0], target, lambda _: "", str) for scores in history]
        ended = [each.tokens for each in sentence.finished]
        texts = [[token for token in ids[forced:] if token not in options.eos] for ids in ended]
        chosen = texts.index(answer) if answer in texts else None
        known = [ended[chosen or 0], *ended]
        for step in reversed(steps):
            known += [(*step.beams[each.beam].ids, each.choice.id) for each in step.candidates]

        sentence, spell = Sentence(done.limits[0], options), cache(lambda ids: spelling.last(ids, known))
        steps = [_replay(sentence, scores[0], target, spell, text) for scores in history]
        finished = [
            Finished(list(ids), _tokens(ids, spell), text(ids), ids[-1] not in options.eos, score)
            for score, ids, _ in sentence.finished
        ]
        rules = options.threshold, options.length_penalty, bool(forced)
        return SearchTrace(
            steps, finished, chosen, width, *rules, spelling([min(options.eos)])[0], n_best > 1
        )

    found = search(beams, 1)
    if found.chosen is None and settings.checked > 1 and found.threshold is not None:
        return search(2 * beams, 2 * beams)  # from which a pruning engine takes its runners-up
    return found


def likeliest(log_probabilities: Tensor, prefix: Ids, spell: Spell) -> list[Choice]:
    """Return the likeliest tokens to follow `prefix`, without those that are forbidden."""
    values, ids = log_probabilities.topk(min(LIKELIEST, len(log_probabilities)))
    pairs = zip(ids.tolist(), values.tolist(), strict=True)
    return [Choice(token, spell((*prefix, token)), value) for token, value in pairs if value > -math.inf]


def _tokens(ids: Ids, spell: Spell) -> list[str]:
    return [spell(ids[: at + 1]) for at in range(len(ids))]


def _replay(
    sentence: Sentence, scores: Tensor, target: Ids, spell: Spell, text: Callable[[Ids], str]
) -> SearchStep:
    """Advance the sentence on one step's scores, (beams, vocab), and note what became of each candidate."""
    before = sentence.running
    length = len(before[0].tokens) + 1
    scale = length**sentence.options.length_penalty
    finished_total = sentence.finished[0].score * scale if sentence.finished else None
    top = [each for each in next_candidates([sentence], scores[: len(before)])[0] if each[0] > -math.inf]
    # `advance` reads one candidate more than it considers, at the latest the forbidden one at the end.
    unread = iter([*top, (-math.inf, 0, 0)])
    sentence.advance(unread)
    considered = len(top) - len(list(unread))

    found = {(*before[beam].tokens, token): (total, beam) for total, beam, token in top}
    wanted = target[:length]
    for beam, (total, ids, _) in enumerate(before):
        if ids == wanted[:-1] and len(wanted) == length:  # the target is listed, however far behind it is
            found.setdefault(wanted, (total + float(scores[beam, wanted[-1]]), beam))
    candidates = []
    for rank, (ids, (total, beam)) in enumerate(found.items()):
        choice = Choice(ids[-1], spell(ids), float(scores[beam, ids[-1]]))
        candidates.append(Candidate(beam, choice, total, _fate(ids, rank, considered, sentence)))
    beams = [
        Beam(list(ids), _tokens(ids, spell), text(ids), total, likeliest(row, ids, spell))
        for (total, ids, _), row in zip(before, scores, strict=False)
    ]
    target_rank = list(found).index(wanted) if wanted in found else None
    return SearchStep(beams, candidates, target_rank, finished_total)


def _fate(tokens: Ids, rank: int, considered: int, sentence: Sentence) -> Fate:
    """Return what became of a candidate, once `sentence` has advanced past the first `considered` of them."""
    beams = sentence.options.beams
    if any(each.tokens == tokens for each in sentence.running):
        return "kept"
    if any(each.tokens == tokens for each in sentence.finished):
        return "finished"
    if rank < considered:  # it ends, which only the first `beams` candidates may
        return "outscored" if rank < beams else "outranked"
    could_prune = sentence.options.threshold is not None and beams > 1
    return "pruned" if could_prune and len(sentence.running) < beams else "outranked"

# crossdec core: this file is copied into every saved model.
"""Greedy and beam search, by transformers' rules. A row is one running hypothesis of one sentence."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

BLOCK = 64  # tokens whose best score stands for them all until it is among the best
FEW = 2**15  # scores below which blocks do not repay their extra steps

Candidate = tuple[float, int, int]  # a total log-probability, the beam that it continues, and its new token


class Decoding(Protocol):
    """A model part-way through a batch. It starts with one row for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """Add a token to each row and return the next one's logits, which the caller may overwrite."""

    def select(self, parents: list[int]) -> None:
        """Make row i a copy of row parents[i]. The sentences keep their order."""


@dataclass(frozen=True)
class SearchOptions:
    """The rules of one search. The fields mean what they do in transformers' `generate()`."""

    eos: frozenset[int]
    beams: int = 1
    n_best: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    threshold: float | None = None  # drop beams this far behind the best
    fills_n_best: bool = True  # whether beams behind the threshold stay as long as the list needs them
    constraints: Sequence[Callable[[Tensor, Tensor], Tensor]] = ()  # logits processors, blind to other rows

    def constrain(self, ids: Tensor, scores: Tensor) -> Tensor:
        for constraint in self.constraints:
            scores = constraint(ids, scores)
        return scores

    def extend(self, ids: Tensor, parents: list[int], tokens: list[int]) -> Tensor:
        """Each new row's tokens so far. Only the constraints read more than the last."""
        last = ids.new_tensor(tokens).unsqueeze(1)
        if not self.constraints:
            return last
        return torch.cat([ids.index_select(0, ids.new_tensor(parents)), last], dim=1)


class Hypothesis(NamedTuple):
    """A translation, or the start of one."""

    score: float  # the log-probability; once finished, over length**length_penalty
    tokens: tuple[int, ...] = ()  # those after the prefix
    path: tuple[int, ...] = ()  # the beam that each token continued


class Sentence:
    """The search for one sentence's translation, of at most `limit` tokens."""

    def __init__(self, limit: int, options: SearchOptions) -> None:
        self.limit = limit
        self.options = options
        self.running = [Hypothesis(0.0)]
        self.finished: list[Hypothesis] = []
        self.closed = False

    def advance(self, candidates: Iterable[Candidate]) -> list[int]:
        """Take a step's candidates, best first, and return the beam that each running one continues."""
        options, before = self.options, self.running
        length = len(before[0].tokens) + 1
        parents: list[int] = []
        self.running, floor = [], -math.inf
        for rank, (score, beam, token) in enumerate(candidates):
            if not score > -math.inf or len(parents) == options.beams:
                break
            if rank == 0 and options.threshold is not None:
                # A finished hypothesis competes with the total that would give its score at this length.
                rivals = [each.score * length**options.length_penalty for each in self.finished[:1]]
                floor = max([score, *rivals]) - options.threshold
            wanted = options.n_best if options.fills_n_best else 1
            if score < floor and len(parents) + len(self.finished) >= wanted:
                break
            _, tokens, path = before[beam]
            if token in options.eos or length >= self.limit:
                if rank < options.beams and not self.closed:
                    score /= length**options.length_penalty
                    self.finished.append(Hypothesis(score, (*tokens, token), (*path, beam)))
            else:
                self.running.append(Hypothesis(score, (*tokens, token), (*path, beam)))
                parents.append(beam)
        if not self.running and not self.finished:  # every token is forbidden
            self.finished = [before[0]._replace(score=-math.inf)]
        self.finished.sort(key=lambda hypothesis: -hypothesis.score)
        del self.finished[options.beams :]
        self.closed = self.closed or not self.running or self.is_decided(length)
        return parents

    def is_decided(self, length: int) -> bool:
        """Whether enough hypotheses have finished ahead of the best running one."""
        options = self.options
        if len(self.finished) < options.beams:
            return False
        if options.early_stopping is True or options.beams == 1:
            return True
        if options.early_stopping == "never" and options.length_penalty > 0:
            length = self.limit
        return self.running[0].score / length**options.length_penalty <= self.finished[-1].score


def search(
    decoding: Decoding,
    prefix: Tensor,  # (batch, tgt_len), from <sos>
    limits: list[int],  # the most tokens that each sentence may add
    options: SearchOptions,
    history: list[Tensor] | None = None,  # receives each step's scores, (batch * beams, vocab)
) -> list[list[Hypothesis]]:
    """Each sentence's `n_best` hypotheses, best first; fewer if the constraints allow no more."""
    for tokens in prefix.T[:-1]:
        decoding.step(tokens)

    sentences = [Sentence(limit, options) for limit in limits]
    active, ids = sentences, prefix
    while not all(sentence.closed for sentence in active):
        scores = decoding.step(ids[:, -1]).float()
        if options.beams == 1:  # transformers constrains the logits here, and log-probabilities otherwise
            scores = options.constrain(ids, scores).contiguous()
        scores = torch.log_softmax(scores, dim=-1, out=scores)
        if options.beams > 1:
            scores = options.constrain(ids, scores)

        if history is not None:
            history.append(scores.new_full((len(sentences), options.beams, scores.shape[1]), -math.inf))
            running = [index for index, each in enumerate(sentences) if each.running]
            history[-1][running] = scores[ids.new_tensor(lay_out(active, options.beams)[0])]

        parents, still_active, first_row = [], [], 0
        for sentence, candidates in zip(active, next_candidates(active, scores), strict=True):
            rows, continued = len(sentence.running), sentence.advance(candidates)
            if continued and (history is not None or not sentence.closed):
                parents += [first_row + beam for beam in continued]
                still_active.append(sentence)
            first_row += rows
        active = still_active
        if active:
            if parents != list(range(first_row)):
                decoding.select(parents)
            last = [hypothesis.tokens[-1] for sentence in active for hypothesis in sentence.running]
            ids = options.extend(ids, parents, last)
    return [sentence.finished[: options.n_best] for sentence in sentences]


def next_candidates(sentences: list[Sentence], scores: Tensor) -> list[list[Candidate]]:
    """Each sentence's best continuations, best first, from each row's log-probabilities, (rows, vocab)."""
    options = sentences[0].options
    if options.beams == 1:  # adding the total first would round close scores into a tie
        peaks, tokens = scores.max(dim=1)
        found = zip(sentences, peaks.tolist(), tokens.tolist(), strict=True)
        return [[(sentence.running[0].score + peak, 0, token)] for sentence, peak, token in found]
    rows, totals = lay_out(sentences, options.beams)
    count = max(2, 1 + len(options.eos)) * options.beams  # `beams` run on, even if every beam can end
    best = best_candidates(scores, torch.tensor(rows, device=scores.device), scores.new_tensor(totals), count)
    return [list(zip(*own, strict=True)) for own in zip(*(each.tolist() for each in best), strict=True)]


def lay_out(sentences: list[Sentence], beams: int) -> tuple[list[list[int]], list[list[float]]]:
    """Each beam's row and log-probability. A missing beam is the sentence's first row, at −∞."""
    rows, totals, first = [], [], 0
    for sentence in sentences:
        count = len(sentence.running)
        rows.append([*range(first, first + count)] + [first] * (beams - count))
        totals.append([hypothesis.score for hypothesis in sentence.running] + [-math.inf] * (beams - count))
        first += count
    return rows, totals


def best_candidates(
    scores: Tensor,  # (rows, vocab)
    rows: Tensor,  # (batch, beams)
    totals: Tensor,  # (batch, beams)
    count: int,
) -> tuple[Tensor, Tensor, Tensor]:  # score, beam and token, each (batch, count)
    """The top of scores[rows] + totals for each sentence.

    `topk` is ten times slower than `amax`, so it is shown only the blocks with the highest peaks.
    """
    vocab = scores.shape[1]
    if vocab < BLOCK or rows.numel() * vocab < FEW:
        best, top = (scores[rows] + totals[..., None]).flatten(1).topk(min(count, rows.shape[1] * vocab))
        return best, top // vocab, top % vocab

    peaks, rest = scores.unfold(1, BLOCK, BLOCK).amax(dim=-1), vocab % BLOCK
    if rest:  # the last block is short
        peaks = torch.cat([peaks, scores[:, -rest:].amax(dim=-1, keepdim=True)], dim=1)
    blocks = peaks.shape[1]
    peaks = (peaks[rows] + totals[..., None]).flatten(1)
    top = peaks.topk(min(count, peaks.shape[1])).indices
    beams, first = top // blocks, top % blocks * BLOCK

    tokens = first[..., None] + torch.arange(BLOCK, device=scores.device)
    near = scores[rows.gather(1, beams)[..., None], tokens.clamp(max=vocab - 1)]
    near = (near + totals.gather(1, beams)[..., None]).masked_fill_(tokens >= vocab, -math.inf).flatten(1)
    best, top = near.topk(min(count, near.shape[1]))
    return best, beams.gather(1, top // BLOCK), tokens.flatten(1).gather(1, top)

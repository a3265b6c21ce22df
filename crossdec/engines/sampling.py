"""Drawing translations at random from a model, with epsilon sampling (Hewitt et al., 2022)."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from crossdec.search import Decoding, Hypothesis, SearchOptions


@dataclass(frozen=True)
class Sampling:
    seeds: Sequence[int]  # one for each sentence, so that its samples do not depend on its batch
    epsilon: float = 0.0  # a token that is less likely is never drawn, unless it is the likeliest


def sample(
    decoding: Decoding, prefix: Tensor, limits: list[int], options: SearchOptions, sampling: Sampling
) -> list[list[Hypothesis]]:
    """As `search`, but gives `options.beams` independent samples for each sentence, best first."""
    generators = [random.Random(seed) for seed in sampling.seeds]
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    # Samples that agree so far share one row: (its sentence, the hypothesis, how many samples it stands for).
    rows, ids = [(sentence, Hypothesis(0.0), options.beams) for sentence in range(len(limits))], prefix
    for tokens in prefix.T[:-1]:
        decoding.step(tokens)

    while rows:
        scores = options.constrain(ids, decoding.step(ids[:, -1]).float().log_softmax(dim=-1))
        before, rows, parents = rows, [], []
        for row, choices in enumerate(likely_tokens(scores, sampling.epsilon)):
            sentence, hypothesis, count = before[row]
            if not choices:  # every token is forbidden
                finished[sentence] += [hypothesis._replace(score=-math.inf)] * count
                continue
            best = max(choices.values())
            weights = [math.exp(score - best) for score in choices.values()]
            drawn = generators[sentence].choices(list(choices), weights, k=count)
            for token in dict.fromkeys(drawn):
                total, grown = hypothesis.score + choices[token], (*hypothesis.tokens, token)
                if token in options.eos or len(grown) >= limits[sentence]:
                    ended = Hypothesis(total / len(grown) ** options.length_penalty, grown)
                    finished[sentence] += [ended] * drawn.count(token)
                else:
                    rows.append((sentence, Hypothesis(total, grown), drawn.count(token)))
                    parents.append(row)
        if rows:
            decoding.select(parents)
            ids = options.extend(ids, parents, [hypothesis.tokens[-1] for _, hypothesis, _ in rows])
    return [sorted(samples, key=lambda each: -each.score) for samples in finished]


def likely_tokens(scores: Tensor, epsilon: float) -> list[dict[int, float]]:
    """For each row, the tokens that may be drawn, with their log-probabilities."""
    probabilities = scores.softmax(dim=-1)
    floor = probabilities.amax(dim=-1, keepdim=True).clamp(max=epsilon)
    rows, tokens = ((probabilities >= floor) & (probabilities > 0)).nonzero().T
    found: list[dict[int, float]] = [{} for _ in scores]
    for row, token, score in zip(rows.tolist(), tokens.tolist(), scores[rows, tokens].tolist(), strict=True):
        found[row][token] = score
    return found

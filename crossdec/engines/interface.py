"""What `Translator` needs of an engine: ids in, ids out."""

from dataclasses import dataclass
from typing import Protocol

from crossdec.direction import Direction


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # the text's tokens: no start token, language tag or <eos>
    score: float  # log-probability over length**length_penalty, as in transformers' beam search


class Engine(Protocol):
    def search(
        self, sources: list[list[int]], max_lengths: list[int], direction: Direction, beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none with more ids than its own max length.

        Several threads may call this at once.
        """
        ...

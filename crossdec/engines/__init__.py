"""Token ids in, hypotheses out: what every engine does for one batch.

`opening` chooses an engine for a model, and `loaded_model` runs any number of rows through it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from crossdec.direction import Direction

Rows = list[list[int]]  # token ids
Heads = list[list[int]]  # [layer, head] of the decoder's cross-attention, counted from 0


@dataclass(frozen=True)
class Hypothesis:
    """One translation of a source."""

    ids: list[int]  # the text's tokens: no start token, language tag or <eos>
    score: float  # log-probability over length**length_penalty, as in transformers' beam search


class Engine(Protocol):
    """Runs a model on one batch. Several threads may call it at once."""

    def search(
        self,
        sources: Rows,
        limits: list[int],
        direction: "Direction",
        beams: int,
        n_best: int,
        **settings: Any,
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none with more ids than its limit.

        `settings` replace the model's generation settings for this call.
        """

    def score(self, sources: Rows, labels: Rows, direction: "Direction") -> list[float]:
        """The log-probability of each row of labels. A language tag is given, so it does not count."""

    def attention(
        self, sources: Rows, targets: Rows, direction: "Direction", heads: Heads
    ) -> "list[np.ndarray]":
        """The mean cross-attention of these heads, (tgt_len + 1, src_len), as far as the positions reach."""


def led_by(best: Hypothesis, others: list[Hypothesis], n_best: int) -> list[Hypothesis]:
    """An n-best list from two searches, whose first entry is the one that a search for one returns."""
    return [best, *(each for each in others if each.ids != best.ids and each.score <= best.score)][:n_best]

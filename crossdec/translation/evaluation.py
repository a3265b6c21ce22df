"""Looking behind a corpus score: the worst translations, and whether two systems really differ."""

import heapq
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

MAX_COMPARED = 20_000  # segments; sacreBLEU holds all its resamples at once, about 80 kB for each segment
SIGNIFICANT = 0.05


def worst_translations(
    sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[str], count: int
) -> list[dict[str, Any]]:
    """The segments with the lowest chrF, worst first. Those that match or lack a reference are left out."""
    chrf = CHRF()
    scored = (
        (chrf.sentence_score(hypothesis, [reference]).score, row)
        for row, (hypothesis, reference) in enumerate(zip(hypotheses, references, strict=True))
        if reference.strip() not in ("", hypothesis.strip())
    )
    return [
        {
            "line": row + 1,
            "chrf": score,
            "source": sources[row],
            "hypothesis": hypotheses[row],
            "reference": references[row],
        }
        for score, row in heapq.nsmallest(count, scored)
    ]


def paired_bootstrap(
    hypotheses: Sequence[str], baseline: Sequence[str], references: Sequence[str], bleu: BLEU
) -> dict[str, float]:
    """The baseline's `bleu` and `chrf`, and for each the p-value of its difference from `hypotheses`."""
    systems = [("baseline", baseline), ("model", hypotheses)]
    _, results = PairedTest(systems, {"bleu": bleu, "chrf": CHRF()}, [references], test_type="bs")()
    del results["System"]
    compared = {}
    rows: Any = results.values()
    for name, (theirs, ours) in zip(("bleu", "chrf"), rows, strict=True):
        compared[name] = theirs.score
        # sacreBLEU counts the resamples that differ by more, so it would call equal systems different.
        compared[f"{name}_p_value"] = 1.0 if ours.score == theirs.score else float(ours.p_value)
    return compared

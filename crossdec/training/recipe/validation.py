"""Scoring a run's validation pairs, a direction at a time, and showing some of the translations."""

import logging
from collections import defaultdict
from typing import Any

import numpy as np
from transformers import EvalPrediction, PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.training.recipe.corpora import NO_LANGUAGES, Languages
from crossdec.translation.metrics import TranslationMetrics

logger = logging.getLogger(__name__)

SAMPLES = 2


class Validation:
    """A `compute_metrics` for the rows of `parts`, in order. `bleu`, `chrf` and `exact` are means."""

    def __init__(self, parts: list[Pairs], tokenizer: PreTrainedTokenizerBase) -> None:
        self.sources: list[str] = []
        self.references: list[str] = []
        self.rows: dict[Languages, list[int]] = defaultdict(list)
        for pairs in parts:
            self.rows[pairs.languages] += range(len(self.sources), len(self.sources) + len(pairs))
            for sources, targets in pairs.texts():
                self.sources += sources
                self.references += targets
        self.metrics = {
            languages: TranslationMetrics(tokenizer, target_lang=languages[1]) for languages in self.rows
        }

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        scores = {}
        for languages, rows in self.rows.items():
            metrics, name = self.metrics[languages], label(languages)
            hypotheses = metrics.decode(prediction.predictions[rows])
            scores[name] = metrics.compute(
                predictions=hypotheses, references=[self.references[row] for row in rows]
            )
            logger.info(
                "Validation %s: BLEU %.2f, chrF %.2f, %.1f%% exact",
                name,
                *(scores[name][metric] for metric in ("bleu", "chrf", "exact")),
            )
            for index in sorted({len(rows) * (2 * sample + 1) // (2 * SAMPLES) for sample in range(SAMPLES)}):
                logger.info("  %r → %r", self.sources[rows[index]][:100], hypotheses[index][:100])

        figures = {}
        for metric in ("bleu", "chrf", "exact"):
            figures[metric] = float(np.mean([score[metric] for score in scores.values()]))
            figures |= {f"{metric}_{name}": score[metric] for name, score in scores.items()}
        return figures

    def by_direction(self, figures: dict[str, float]) -> dict[str, dict[str, Any]]:
        """One of Trainer's evaluations, as each direction's scores with their signatures."""
        scores = {}
        for languages, metrics in self.metrics.items():
            name = label(languages)
            signatures = metrics.compute(predictions=[""], references=[""])  # they do not depend on the text
            scores[name] = signatures | {
                key: figures[f"eval_{key}_{name}"] for key in ("bleu", "chrf", "exact")
            }
        return scores


def label(languages: Languages) -> str:
    return "text2text" if languages == NO_LANGUAGES else "-".join(languages)

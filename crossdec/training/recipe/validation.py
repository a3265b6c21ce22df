"""Scoring a run's validation pairs, a direction at a time, and showing some of the translations."""

import logging
from collections import defaultdict
from typing import Any

import datasets
import numpy as np
from transformers import EvalPrediction, PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.training.recipe.corpora import NO_LANGUAGES, Languages
from crossdec.training.recipe.plan import FEWEST_VALID
from crossdec.training.recipe.tokenizing import Encoded
from crossdec.translation.metrics import TranslationMetrics

logger = logging.getLogger(__name__)

SAMPLES = 2
METRICS = ("bleu", "chrf", "exact")


def thinned(ids: Encoded, stride: int) -> tuple[list[Pairs], datasets.Dataset]:
    """The validation sets and their ids in one dataset, with about one pair in `stride` of a large set."""
    sets, rows = [], []
    for pairs, encoded in zip(ids.valid_pairs, ids.valid, strict=True):
        if (step := min(stride, len(pairs) // FEWEST_VALID)) > 1:
            pairs, encoded = pairs[::step], encoded.select(range(0, len(encoded), step), keep_in_memory=True)
            logger.info("%s: validating on %s of its pairs, to save time.", pairs.name, f"{len(pairs):,}")
        sets.append(pairs)
        rows.append(encoded)
    return sets, datasets.concatenate_datasets(rows)


class Validation:
    """A `compute_metrics` for the rows of `sets`, in order.

    `bleu`, `chrf` and `exact` are means over the directions. Each direction has its own, as `bleu_en-fr`, and
    so has each set where a direction has several, as `bleu_valid2`.
    """

    def __init__(self, sets: list[Pairs], tokenizer: PreTrainedTokenizerBase) -> None:
        self.sources: list[str] = []
        self.references: list[str] = []
        self.rows: dict[Languages, list[int]] = defaultdict(list)
        # The rows of each set that is also scored on its own.
        self.own_rows: dict[Languages, dict[str, range]] = defaultdict(dict)
        self.parts: dict[str, str] = {}  # the finest scores' keys, and their names for the user
        for number, pairs in enumerate(sets, start=1):
            rows = range(len(self.sources), len(self.sources) + len(pairs))
            self.rows[pairs.languages] += rows
            if sum(other.languages == pairs.languages for other in sets) > 1:
                self.own_rows[pairs.languages][f"valid{number}"] = rows
                self.parts[f"valid{number}"] = pairs.name
            else:
                self.parts[label(pairs.languages)] = label(pairs.languages)
            for sources, targets in pairs.texts():
                self.sources += sources
                self.references += targets
        self.metrics = {
            languages: TranslationMetrics(tokenizer, target_lang=languages[1]) for languages in self.rows
        }

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        scores = {}
        for languages, rows in self.rows.items():
            metrics = self.metrics[languages]
            hypotheses = dict(zip(rows, metrics.decode(prediction.predictions[rows]), strict=True))
            for key, scored in {label(languages): rows, **self.own_rows[languages]}.items():
                scores[key] = metrics.compute(
                    predictions=[hypotheses[row] for row in scored],
                    references=[self.references[row] for row in scored],
                )
                logger.info(
                    "Validation %s: BLEU %.2f, chrF %.2f, %.1f%% exact",
                    self.parts.get(key, key),
                    *(scores[key][metric] for metric in METRICS),
                )
            for row in sorted(
                {rows[len(rows) * (2 * sample + 1) // (2 * SAMPLES)] for sample in range(SAMPLES)}
            ):
                logger.info("  %r → %r", self.sources[row][:100], hypotheses[row][:100])

        figures = {}
        for metric in METRICS:
            figures[metric] = float(np.mean([scores[label(languages)][metric] for languages in self.rows]))
            figures |= {f"{metric}_{key}": score[metric] for key, score in scores.items()}
        return figures

    def by_direction(self, figures: dict[str, float]) -> dict[str, dict[str, Any]]:
        """One of Trainer's evaluations, as each direction's scores with their signatures."""
        scores = {}
        for languages, metrics in self.metrics.items():
            name = label(languages)
            signatures = metrics.compute(predictions=[""], references=[""])  # they do not depend on the text
            scores[name] = signatures | {key: figures[f"eval_{key}_{name}"] for key in METRICS}
        return scores


def label(languages: Languages) -> str:
    return "text2text" if languages == NO_LANGUAGES else "-".join(languages)

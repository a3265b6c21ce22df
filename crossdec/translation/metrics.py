"""Scoring translations: BLEU, chrF and exact matches, the worst segments, and whether two systems differ."""

import heapq
import logging
import uuid
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import datasets
import evaluate
import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from transformers import EvalPrediction, PreTrainedTokenizerBase

from crossdec.errors import InputError
from crossdec.text.languages import parse_language

logger = logging.getLogger(__name__)

# sacreBLEU's default tokenizer, 13a, splits at spaces, which these scripts do not put between words.
TOKENIZE_BY_SCRIPT = dict.fromkeys(["Hans", "Hant", "Hani"], "zh") | dict.fromkeys(
    ["Jpan", "Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Yiii"], "char"
)
KOREAN = ("Kore", "Hang")
MAX_COMPARED = 20_000  # segments; sacreBLEU holds all its resamples at once, about 80 kB for each segment
SIGNIFICANT = 0.05


def bleu_for(target_lang: str | None, tokenize: str | None = None) -> BLEU:
    """Return BLEU with the named tokenizer, or else with the one that suits the language's script."""
    if tokenize is None:
        language = parse_language(target_lang) if target_lang else None
        script = (language.maximize().script if language else None) or ""
        if script in KOREAN:
            try:
                return bleu_for(target_lang, "ko-mecab")
            except InputError:
                logger.warning(
                    "BLEU counts characters, since sacreBLEU's Korean tokenizer needs MeCab; "
                    "to compare with published scores, pip install 'sacrebleu[ko]'."
                )
        tokenize = "char" if script in KOREAN else TOKENIZE_BY_SCRIPT.get(script, "13a")
    if tokenize not in BLEU.TOKENIZERS:
        known = ", ".join(BLEU.TOKENIZERS)
        raise InputError(f"sacreBLEU has no tokenizer {tokenize}; choose one of {known}.")
    try:
        return BLEU(tokenize=tokenize, force=True)
    except (RuntimeError, ImportError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"sacreBLEU's {tokenize} tokenizer cannot run: {reason}") from error


class TranslationMetrics(evaluate.Metric):
    """An `evaluate` metric that needs no network.

    `compute(predictions=texts, references=texts)` gives `bleu`, `chrf`, `exact` and the signatures.
    `references` may also hold a list for each prediction, or as in sacreBLEU a whole list for each reference.
    Given a tokenizer, it is also a `compute_metrics` for a `Seq2SeqTrainer` with `predict_with_generate`.
    `tokenize` names sacreBLEU's tokenizer, which otherwise follows `target_lang`.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        target_lang: str | None = None,
        tokenize: str | None = None,
    ) -> None:
        super().__init__(keep_in_memory=True, experiment_id=uuid.uuid4().hex)
        self.tokenizer = tokenizer
        self.bleu = bleu_for(target_lang, tokenize or None)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Corpus BLEU and chrF from sacreBLEU, and the percentage of exact matches.",
            citation="Post (2018), A Call for Clarity in Reporting BLEU Scores",
            features=datasets.Features(
                {
                    "predictions": datasets.Value("string"),
                    "references": datasets.List(datasets.Value("string")),
                }
            ),
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None) -> None:
        """Add predictions and their references, for a later `compute`."""
        texts = _items(predictions)
        if isinstance(predictions, str | None) or not all(isinstance(text, str) for text in texts):
            raise InputError("`predictions` must be a list of strings, one for each segment.")
        super().add_batch(predictions=texts, references=_by_prediction(references, len(texts)))

    def add(self, *, prediction: Any = None, reference: Any = None, **plural: Any) -> None:
        """Add one prediction, with its reference or a list of them. `evaluate` also takes plural keywords."""
        example = {"predictions": prediction, "references": reference} | plural
        self.add_batch(**{name: [value] for name, value in example.items()})

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, Any]:
        predictions, chrf = list(predictions), CHRF()
        if not predictions:
            raise InputError("There is nothing to score; give at least one prediction.")
        streams: Any = list(zip_longest(*references))  # sacreBLEU takes None for a missing reference
        pairs = zip(predictions, references, strict=True)
        matches = sum(ours.strip() in map(str.strip, theirs) for ours, theirs in pairs)
        return {
            "bleu": self.bleu.corpus_score(predictions, streams).score,
            "chrf": chrf.corpus_score(predictions, streams).score,
            "exact": 100 * matches / len(references),
            "signature": str(self.bleu.get_signature()),
            "chrf_signature": str(chrf.get_signature()),
        }

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        scores = self.compute(
            predictions=self.decode(prediction.predictions), references=self.decode(prediction.label_ids)
        )
        return {name: scores[name] for name in ("bleu", "chrf", "exact")}

    def decode(self, ids: np.ndarray) -> list[str]:
        if self.tokenizer is None or not isinstance(ids, np.ndarray) or ids.ndim != 2:
            raise InputError(
                "As compute_metrics, TranslationMetrics needs a tokenizer and predict_with_generate=True."
            )
        # Trainer pads both the predictions and the labels with -100.
        rows = [row[row >= 0].tolist() for row in ids]
        # T5's tokenizer would drop the French space before ! and ?, which a `Translator` keeps.
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def _items(value: Any) -> list[Any]:
    """Return the items of a list, an array or a dataset's column. A string or anything else has none."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else []


def _by_prediction(references: Any, count: int) -> list[list[str]]:
    """Return the references of each of `count` predictions. Where both layouts fit, it is `evaluate`'s."""
    given = _items(references)
    rows: list[Any] = [_items(each) or [each] for each in given]
    if len(rows) != count and all(len(_items(each)) == count for each in given):
        rows = list(zip(*rows, strict=True))
    rows = [[text for text in row if text is not None] for row in rows]
    if len(rows) != count or not all(row and all(isinstance(text, str) for text in row) for row in rows):
        raise InputError(
            f"`references` does not match the {count:,} predictions; give a string or a list of strings for "
            f"each, or lists of {count:,} strings."
        )
    return rows


def worst_translations(
    sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[str], count: int
) -> list[dict[str, Any]]:
    """Return the segments with the lowest chrF, without those that match or have no reference."""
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
    """Return the baseline's `bleu` and `chrf`, and the p-values of their differences from `hypotheses`."""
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

"""What a run learns from its validation pairs: its scores, advice, and the settings of its search."""

import logging
import math
import sys
import time
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from sacrebleu.metrics import CHRF
from tqdm import tqdm
from transformers import EvalPrediction, PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.direction import Direction
from crossdec.engines.loaded_model import LoadedModel
from crossdec.text.form import plain
from crossdec.training.recipe import headline
from crossdec.training.recipe.corpora import NO_LANGUAGES, Languages, each_pair, thinned
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import MANY_EPOCHS, Plan
from crossdec.translation.attempts import GROWTH, SLACK
from crossdec.translation.metrics import TranslationMetrics, bleu_for
from crossdec.translation.options import DEFAULT_BEAMS

logger = logging.getLogger(__name__)

Figures = dict[str, Any]  # one of Trainer's evaluations, or the results that hold the best of them
Row = tuple[Direction, str, str]  # with its source and its reference

METRICS = ("bleu", "chrf", "exact")
FEWEST_JUDGED = 20  # pairs: the score of a smaller validation set goes up and down by chance
ENOUGH_EPOCHS = 40  # a model has then learnt what its pairs can teach


class Validation:
    """A `compute_metrics` for the rows of `sets`, in order. It also logs the scores and two translations.

    `bleu`, `chrf` and `exact` are means over the directions. Each direction has its own, as `bleu_en-fr`, and
    so has each set where a direction has several, as `bleu_valid2`.
    """

    def __init__(self, sets: list[Pairs], tokenizer: PreTrainedTokenizerBase) -> None:
        self.pairs: list[tuple[str, str]] = []
        self.rows: dict[str, dict[str, list[int]]] = {}  # for each direction, the rows of each of its scores
        self.metrics: dict[str, TranslationMetrics] = {}  # for each direction
        self.names: dict[str, str] = {}  # for the user, of the scores that are not split further
        self.judged: list[str] = []  # those of them that have enough pairs to show a change
        self.examples: dict[float, list[tuple[str, str]]] = {}  # of each validation, by its chrF
        for number, pairs in enumerate(sets, start=1):
            direction = "-".join(pairs.languages) if pairs.languages != NO_LANGUAGES else "text2text"
            rows = list(range(len(self.pairs), len(self.pairs) + len(pairs)))
            self.pairs += each_pair(pairs)
            self.rows.setdefault(direction, {direction: []})[direction] += rows
            self.metrics[direction] = TranslationMetrics(tokenizer, target_lang=pairs.languages[1])
            key, name = direction, direction
            if sum(other.languages == pairs.languages for other in sets) > 1:
                key, name = f"valid{number}", pairs.name
                self.rows[direction][key] = rows
            self.names[key] = name
            if len(sets) > 1 and len(pairs) >= FEWEST_JUDGED:
                self.judged.append(key)

    def __call__(self, prediction: EvalPrediction) -> dict[str, float]:
        scores, examples = {}, []
        for direction, metrics in self.metrics.items():
            rows = self.rows[direction][direction]
            hypotheses = dict(zip(rows, metrics.decode(prediction.predictions[rows]), strict=True))
            for key, scored in self.rows[direction].items():
                ours, theirs = [hypotheses[row] for row in scored], [self.pairs[row][1] for row in scored]
                scores[key] = metrics.compute(predictions=ours, references=theirs)
            for row in sorted({rows[len(rows) // 4], rows[3 * len(rows) // 4]}):
                examples.append((shorten(self.pairs[row][0]), shorten(hypotheses[row])))
        with tqdm.external_write_mode(file=sys.stderr):  # above the progress bar
            for key, score in scores.items():
                shown = self.names.get(key, key), *(score[metric] for metric in METRICS)
                logger.info("Validation %s: BLEU %.2f, chrF %.2f, %.1f%% exact", *shown)
            for example in examples:
                logger.info("  %r → %r", *example)

        figures = {}
        for metric in METRICS:
            figures[metric] = float(np.mean([scores[direction][metric] for direction in self.rows]))
            figures |= {f"{metric}_{key}": score[metric] for key, score in scores.items()}
        self.examples[figures["chrf"]] = examples[:2]
        return figures

    def by_direction(self, figures: Figures) -> dict[str, dict[str, Any]]:
        """Returns each direction's scores, with their signatures."""
        scores = {}
        for direction, metrics in self.metrics.items():
            signatures = metrics.compute(predictions=[""], references=[""])  # they do not depend on the text
            scores[direction] = signatures | {key: figures[f"eval_{key}_{direction}"] for key in METRICS}
        return scores

    def report(self, results: Figures, metric: str) -> None:
        """Says how good the kept weights are and shows what they write. Warns if fine-tuning did harm."""
        scores = f"chrF {results['eval_chrf']:.1f} and BLEU {results['eval_bleu']:.1f}"
        if before := results.get("before"):
            scores += f", from {before['eval_chrf']:.1f} and {before['eval_bleu']:.1f} before"
        kept = f"{results['best_step']:,} of {results['steps']:,}"
        headline.info(f"Kept step {kept}, which validates at {scores}.")
        for example in self.examples.get(results["eval_chrf"], []):
            headline.info("  %r → %r", *example)
        if not before:
            return
        parts = {f"chrf_{key}": self.names[key] for key in self.judged}
        log = headline if len(parts) <= 3 else logger
        for score, name in parts.items():
            old, new = before[f"eval_{score}"], results[f"eval_{score}"]
            log.info("  %s: chrF %.1f before and %.1f after.", name, old, new)
        for score, name in ({metric: "all validation pairs"} | parts).items():
            old, new = before[f"eval_{score}"], results[f"eval_{score}"]
            if new > old if score == "loss" else new < old:
                logger.warning(
                    "This model validates worse than the original on %s (%s %.2f, was %.2f); "
                    "try a higher `retain` or a lower `learning_rate`.",
                    *(name, score.partition("_")[0], new, old),
                )


def shorten(text: str) -> str:
    return text if len(text) <= 100 else text[:99] + "…"


def advise(options: Options, plan: Plan, results: dict[str, Any]) -> None:
    """Says whether more pairs or more time would help. A fine-tuned model gets no advice."""
    if options.base and not plan.new_vocabulary:
        return
    # In a run of few passes, it is chance if an earlier validation was the best.
    has_peaked = results["best_step"] < results["steps"] and plan.epochs >= MANY_EPOCHS
    if has_peaked or plan.epochs >= ENOUGH_EPOCHS:
        headline.info(
            "The model has learnt what these pairs teach, so more pairs will help more than more time."
        )
    else:
        budget = "max_steps" if options.max_steps else "minutes"
        headline.info(f"More training should help; `resume` with a larger `{budget}` trains on.")


class Setting(NamedTuple):
    """The fields of a generation config that are tuned. The defaults are those of a plain beam search."""

    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0


BANNED = 3  # tokens in a row that may not come twice
CANDIDATES = [Setting(*each) for each in product((1.0, 1.5, 2.5), (0, BANNED))]
LEAST_GAIN = 0.3  # in chrF plus BLEU, for each field that leaves its default; less is often chance
FEWEST_PAIRS, MOST_PAIRS = 100, 400  # that the settings are compared on
TIME_SHARE = 0.03  # the most of a time budget that tuning takes


def seconds_for_tuning(minutes: float | None) -> float:
    return math.inf if minutes is None else min(60 * minutes * TIME_SHARE, 120.0)


def tune_decoding(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    directions: dict[Languages, Direction],
    valid: list[Pairs],
    seconds: float,
) -> dict[str, Any] | None:
    """Gives the model the best setting, and returns it with its gain. Too little time changes nothing."""
    generation = model.generation_config
    own = Setting(*(getattr(generation, name) or usual for name, usual in Setting._field_defaults.items()))
    candidates = list(dict.fromkeys([*CANDIDATES, own]))
    samples = [thinned(pairs, MOST_PAIRS) for pairs in valid]
    rows = [(directions[pairs.languages], *pair) for pairs in samples for pair in each_pair(pairs)]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:MOST_PAIRS]]
    references, found = translate_each_way(model, tokenizer, rows, candidates, seconds)
    if not references:
        logger.info("Decoding is not tuned, since %d pairs would take over %.0f s.", FEWEST_PAIRS, seconds)
        return None

    # chrF alone would reward longer output, even where that adds wrong words and costs more in BLEU.
    metrics = CHRF(), bleu_for(valid[0].languages[1])
    scores = {}
    for setting, texts in found.items():
        scores[setting] = both = np.array([each.corpus_score(texts, [references]).score for each in metrics])
        logger.info("Length penalty %g, no_repeat_ngram_size %d: chrF %.2f, BLEU %.2f", *setting, *both)
    merits = {each: scores[each].sum() - LEAST_GAIN * np.not_equal(each, Setting()).sum() for each in scores}
    best = max((each for each in merits if not each.no_repeat_ngram_size), key=merits.__getitem__)
    # The ban also garbles a name or a year that rightly comes twice, which the scores hardly notice.
    encode = directions[valid[0].languages].encode_targets
    ours, theirs = (sum(map(has_repeat, encode(tokenizer, texts))) for texts in (found[best], references))
    logger.info("%d translations repeat %d tokens, and %d references do.", ours, BANNED, theirs)
    if ours > 2 * theirs:  # most of the model's repeats are wrong
        best = max(merits, key=merits.__getitem__)
    chrf_gain, bleu_gain = (scores[best] - scores[Setting()]).tolist()
    if best != own:
        generation.length_penalty = best.length_penalty if best.length_penalty != 1 else None
        generation.no_repeat_ngram_size = best.no_repeat_ngram_size or None
        if generation.length_penalty and (generation.num_beams or 1) == 1:
            generation.num_beams = DEFAULT_BEAMS  # transformers refuses a length penalty without beams
    if best != Setting():
        ban = f" and no repeat of {best.no_repeat_ngram_size} tokens" if best.no_repeat_ngram_size else ""
        headline.info(
            f"The model decodes with a length penalty of {best.length_penalty:g}{ban}: "
            f"{chrf_gain:+.1f} chrF and {bleu_gain:+.1f} BLEU."
        )
    return best._asdict() | {"pairs": len(references), "chrf_gain": chrf_gain, "bleu_gain": bleu_gain}


def has_repeat(ids: list[int]) -> bool:
    """Whether the ban would forbid these tokens."""
    runs = [tuple(ids[at : at + BANNED]) for at in range(len(ids) - BANNED + 1)]
    return len(set(runs)) < len(runs)


def translate_each_way(
    model: Any, tokenizer: PreTrainedTokenizerBase, rows: list[Row], candidates: list[Setting], seconds: float
) -> tuple[list[str], dict[Setting, list[str]]]:
    """Returns the references of as many rows as there is time for, and each setting's translations."""
    started = time.monotonic()
    loaded = LoadedModel(model, tokenizer=tokenizer, threads=torch.get_num_threads())
    references: list[str] = []
    found: dict[Setting, list[str]] = {setting: [] for setting in candidates}
    for start in range(0, len(rows), FEWEST_PAIRS):
        chunk, searches = rows[start : start + FEWEST_PAIRS], start // FEWEST_PAIRS * len(candidates)
        for done, setting in enumerate(candidates):
            pace = (time.monotonic() - started) / (searches + done) if searches + done else 0
            if time.monotonic() - started + pace * (len(candidates) - done) > seconds:
                return references, {setting: texts[:start] for setting, texts in found.items()}
            found[setting] += translate(loaded, chunk, setting)
        references += [target for *_, target in chunk]
    return references, found


def translate(model: LoadedModel, rows: list[Row], setting: Setting) -> list[str]:
    """Translates the sources with the beams and the pruning that `Translator` uses."""
    texts = [""] * len(rows)
    longest = model.config.max_position_embeddings - 3
    for direction in {id(direction): direction for direction, *_ in rows}.values():
        places = [place for place, (own, *_) in enumerate(rows) if own is direction]
        sources = direction.encode_sources(model.tokenizer, [plain(rows[at][1]) for at in places], longest)
        limits = [min(GROWTH * len(ids) + SLACK, longest) for ids in sources]
        found = model.search(sources, limits, direction, beams=DEFAULT_BEAMS, **setting._asdict())
        for place, (best, *_) in zip(places, found, strict=True):
            texts[place] = model.tokenizer.decode(best.ids, skip_special_tokens=True)
    return texts

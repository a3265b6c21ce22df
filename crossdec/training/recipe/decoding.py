"""Choosing the length penalty and the ban on repeats on validation pairs, for generation_config.json."""

import logging
import math
import time
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from sacrebleu.metrics import CHRF
from transformers import PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.direction import Direction
from crossdec.engines.loaded_model import LoadedModel
from crossdec.text.form import plain
from crossdec.training.recipe.corpora import Languages
from crossdec.training.recipe.report import headline
from crossdec.translation.attempts import GROWTH, SLACK
from crossdec.translation.metrics import bleu_for
from crossdec.translation.options import DEFAULT_BEAMS

logger = logging.getLogger(__name__)


class Setting(NamedTuple):
    """The fields of a generation config that are tuned. The defaults are those of a plain beam search."""

    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0


BANNED = 3  # tokens in a row that may not come twice
CANDIDATES = [Setting(*each) for each in product((1.0, 1.5, 2.5), (0, BANNED))]
LEAST_GAIN = 0.3  # in chrF plus BLEU, for each field that leaves its default; less is often chance
FEWEST_PAIRS, MOST_PAIRS = 100, 400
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
    rows = [(directions[pairs.languages], pair) for pairs in valid for pair in spread(pairs)]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:MOST_PAIRS]]
    references, found = translate_each_way(model, tokenizer, rows, candidates, seconds)
    if not references:
        logger.info("Decoding is not tuned, since %d pairs would take over %.0f s.", FEWEST_PAIRS, seconds)
        return None

    # chrF alone would reward longer output, even where that adds wrong words and costs more in BLEU.
    metrics = CHRF(), bleu_for(valid[0].languages[1])
    scores = {
        each: np.array([m.corpus_score(found[each], [references]).score for m in metrics]) for each in found
    }
    for setting, both in scores.items():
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


def spread(pairs: Pairs) -> list[tuple[str, str]]:
    """Returns up to MOST_PAIRS of the pairs, from all over them."""
    sample = pairs[:: math.ceil(len(pairs) / MOST_PAIRS)]
    return [pair for sides in sample.texts() for pair in zip(*sides, strict=True)]


def translate_each_way(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    rows: list[tuple[Direction, tuple[str, str]]],
    candidates: list[Setting],
    seconds: float,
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
        references += [target for _, (_, target) in chunk]
    return references, found


def translate(
    model: LoadedModel, rows: list[tuple[Direction, tuple[str, str]]], setting: Setting
) -> list[str]:
    """Translates the sources with the beams and the pruning that `Translator` uses."""
    texts = [""] * len(rows)
    longest = model.config.max_position_embeddings - 3
    for direction in {id(direction): direction for direction, _ in rows}.values():
        places = [place for place, (own, _) in enumerate(rows) if own is direction]
        sources = direction.encode_sources(model.tokenizer, [plain(rows[at][1][0]) for at in places], longest)
        limits = [min(GROWTH * len(ids) + SLACK, longest) for ids in sources]
        found = model.search(sources, limits, direction, beams=DEFAULT_BEAMS, **setting._asdict())
        for place, (best, *_) in zip(places, found, strict=True):
            texts[place] = model.tokenizer.decode(best.ids, skip_special_tokens=True)
    return texts

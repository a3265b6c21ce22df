"""Tagged back-translation (Caswell et al., 2019): learning from text in the target language alone.

A model is trained in the reverse direction and writes a source for each line. A tag starts those sources, so
that the forward model can tell them from real text, and does not come to expect their faults.
"""

import json
import logging
import math
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from accelerate import PartialState
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.cleaning import Pairs
from crossdec.data.tokenizer import LANGUAGE_TAGS, spare_ids
from crossdec.errors import InputError
from crossdec.system.outputs import SCRATCH
from crossdec.system.text_files import read_lines
from crossdec.training.recipe import synthetic
from crossdec.training.recipe.corpora import NO_LANGUAGES, Corpora
from crossdec.training.recipe.options import SHAPE_FLAGS, Options
from crossdec.training.recipe.output import RESULTS
from crossdec.training.recipe.tokenizing import Encoded

logger = logging.getLogger(__name__)

Train = Callable[[Options, float], Path]  # the whole recipe, from its options and its starting time

NAME = "Back-translations"
REVERSE_SHARE, TRANSLATING_SHARE = 0.25, 0.15  # of a time budget
SHARE = REVERSE_SHARE + TRANSLATING_SHARE
VALIDATION_PAIRS = 200  # at most, for the reverse model
POOR_CHRF = 20.0
SAMPLE = 500  # lines and pairs, to tell which language a file is in
# The reverse model takes these from the run.
INHERITED = (
    *("base", "lora", "extend_vocabulary", "preset", "tokenizer", "vocab_size", "max_length", "batch_tokens"),
    *("max_steps", "learning_rate", "dropout", "seed", "device", "dtype", "threads"),
)


def open_monolingual(options: Options, corpora: Corpora) -> Iterator[str]:
    """The files' lines. The start of each is read now, so that a mistake costs no training."""
    if len({pairs.languages[1] for pairs in corpora.train}) > 1:
        raise InputError("`monolingual` is text in one target language, and `pairs` names several.")
    files = []
    for file in options.monolingual or ():
        lines = filter(None, map(str.strip, read_lines(file, encoding=options.encoding)))
        if not (start := list(islice(lines, SAMPLE))):
            raise InputError(f"{file} has no text; `monolingual` takes a sentence on each line.")
        if corpora.translating and is_like_the_sources(start, corpora.train[0]):
            logger.warning(
                "%s holds text in %s, and `monolingual` takes only %s.", file, *corpora.train[0].languages
            )
        files.append(chain(start, lines))
    return chain.from_iterable(files)


def is_like_the_sources(lines: list[str], pairs: Pairs) -> bool:
    """By the words that only one side of the pairs has. A file that holds both sides counts too."""
    sample = next(pairs[:: math.ceil(len(pairs) / SAMPLE)].texts(SAMPLE))
    sources, targets = (set(" ".join(side).split()) for side in sample)
    votes = [(word in sources) - (word in targets) for line in lines for word in line.split()]
    return votes.count(1) > max(votes.count(-1) / 2, len(votes) / 10)


def back_translate(
    options: Options, corpora: Corpora, lines: Iterator[str], scratch: Path, train: Train
) -> list[tuple[str, str]]:
    languages, main = corpora.train[0].languages, PartialState().is_main_process
    reverse = options.output / f"{SCRATCH}reverse"  # every process must see it
    logger.info("Training a model in the reverse direction, for back-translation.")
    try:
        started = time.monotonic()
        with synthetic.quiet():
            train(reverse_options(options, corpora, scratch, reverse), started)
        PartialState().wait_for_everyone()
        chrf = json.loads((reverse / RESULTS).read_bytes())["eval_chrf"]
        logger.info("The reverse model validates at chrF %.1f.", chrf)
        if chrf < POOR_CHRF:
            logger.warning("Back-translations that poor may not help; raise the budget or add pairs.")

        backwards = languages if languages == NO_LANGUAGES else languages[::-1]
        seconds = synthetic.seconds_for(TRANSLATING_SHARE, options)
        translated = synthetic.translate_for(seconds, reverse, backwards, lines, beams=1)
    finally:
        if main:
            shutil.rmtree(reverse, ignore_errors=True)

    if next(lines, None) is None:
        logger.info("Back-translated %s lines.", f"{len(translated):,}")
    else:
        logger.warning(
            "There was time to back-translate only the first %s lines; more `minutes` would use more.",
            f"{len(translated):,}",
        )
    return [(source, target) for target, source in translated]


def reverse_options(options: Options, corpora: Corpora, scratch: Path, output: Path) -> Options:
    """The cleaned pairs of the first direction go through files, with their sides swapped."""
    source, target = languages = corpora.train[0].languages
    keys = (target, source) if corpora.translating else NO_LANGUAGES

    def swapped(name: str, parts: list[Pairs], most: float = math.inf) -> list[str]:
        samples = (
            pairs[:: max(math.ceil(len(pairs) / most), 1)] for pairs in parts if pairs.languages == languages
        )
        chunks = (zip(new, old, strict=True) for pairs in samples for old, new in pairs.texts())
        synthetic.write_pairs(file := scratch / f"reverse-{name}.jsonl", keys, chain.from_iterable(chunks))
        return [str(file)]

    inherited = INHERITED if options.base else (*INHERITED, *SHAPE_FLAGS)
    return Options(
        corpora=swapped("train", corpora.train),
        valid=swapped("valid", corpora.valid, VALIDATION_PAIRS),
        output=output,
        task=corpora.task,
        source_lang=target if corpora.translating else None,
        target_lang=source if corpora.translating else None,
        encoding="utf-8",
        minutes=options.time_limit and REVERSE_SHARE * options.time_limit,
        metric="chrf",
        retain=0.0 if options.base else None,
        clean=False,
        cache=False,
        shortlist=False,
        **{name: getattr(options, name) for name in inherited},
    )


def source_tag(tokenizer: PreTrainedTokenizerBase, config: CrossDecConfig) -> int:
    """The last spare language tag. Other tokenizers have none, so they use <eos>, which starts no source."""
    spare = set(spare_ids(tokenizer, LANGUAGE_TAGS)) - set(config.language_token_ids.values())
    return max(spare, default=config.eos_token_id)


def with_tags(
    ids: Encoded, corpora: Corpora, tokenizer: PreTrainedTokenizerBase, config: CrossDecConfig, limit: int
) -> Encoded:
    """Start the back-translated sources with the tag. One that has no room for it stays as it is."""

    def tagged(rows: datasets.Dataset) -> datasets.Dataset:
        table = rows.with_format("arrow")[:]
        sources = table["input_ids"].combine_chunks()
        lengths = pc.list_value_length(sources).to_numpy()
        starts, room = np.cumsum(lengths) - lengths, lengths < limit
        tokens = np.insert(sources.flatten().to_numpy(), starts[room], source_tag(tokenizer, config))
        offsets = np.concatenate([[0], np.cumsum(lengths + room)])
        column = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(tokens))
        return datasets.Dataset(pa.table({"input_ids": column, "labels": table["labels"]}))

    own = [pairs.name == NAME for pairs in corpora.train]
    return replace(
        ids, train=[tagged(rows) if mine else rows for rows, mine in zip(ids.train, own, strict=True)]
    )

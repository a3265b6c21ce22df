"""Synthetic pairs: text that a model translates within a share of the run's time, to be trained on.

They are kept in the output folder in the form that `crossdec corpus` prints, so that a resumed run trains on
the same pairs and the user can read them.
"""

import json
import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from crossdec.data.cleaning import Pairs, clean, drop_overlap
from crossdec.data.corpus import load_corpus
from crossdec.training.recipe.corpora import NO_LANGUAGES, Corpora, Languages
from crossdec.training.recipe.options import Options
from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

CHUNKS = (16, 2000)  # the fewest and the most texts that are translated between two readings of the clock
CHUNK_SECONDS = 20


def seconds_for(share: float, options: Options) -> float:
    return math.inf if options.time_limit is None else 60 * options.time_limit * share


def translate_for(
    seconds: float, model: str | Path, languages: Languages, texts: Iterable[str], *, beams: int
) -> list[tuple[str, str]]:
    """Each text with its translation, until the texts or the time run out. The processes share the work."""
    deadline, processes = time.monotonic() + seconds, PartialState()
    source, target = (None, None) if languages == NO_LANGUAGES else languages
    device = processes.device if processes.device.type == "cuda" else processes.device.type  # not cpu:0
    translator = Translator(
        model, source_lang=source, target_lang=target, device=device, threads=torch.get_num_threads()
    )
    mine = islice(texts, processes.process_index, None, processes.num_processes)
    with quiet():  # a warning for each sentence would bury the run's report
        found = [
            zip(chunk, translator.translate(chunk, beams=beams), strict=True)
            for chunk in until(deadline, mine)
        ]
    return gather_object(list(chain.from_iterable(found)))


def until(deadline: float, texts: Iterator[str]) -> Iterator[list[str]]:
    """Chunks that the caller, at its pace so far, will finish in time. There is always a first one."""
    size, done, started = CHUNKS[0], 0, time.monotonic()
    while chunk := list(islice(texts, size)):
        yield chunk
        done, now = done + len(chunk), time.monotonic()
        pace = done / max(now - started, 1e-6)
        if pace * (deadline - now) < CHUNKS[0]:
            return
        size = int(min(max(pace * min(deadline - now, CHUNK_SECONDS), CHUNKS[0]), CHUNKS[1]))


@contextmanager
def quiet() -> Iterator[None]:
    package = logging.getLogger("crossdec")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


def write_pairs(file: Path, languages: Languages, pairs: Iterable[tuple[str, str]]) -> None:
    with file.open("w", encoding="utf-8", newline="\n") as lines:
        for pair in pairs:
            row = {"translation": dict(zip(languages, pair, strict=True))}
            print(json.dumps(row, ensure_ascii=False), file=lines)


def with_pairs(corpora: Corpora, file: Path, name: str, languages: Languages) -> Corpora:
    """The file's pairs join as one more corpus. Weights that the user gave treat it as the first."""
    source, target = (None, None) if languages == NO_LANGUAGES else languages
    with quiet():
        dataset = load_corpus(file, source_lang=source, target_lang=target, encoding="utf-8")
    # Even with `clean=False`, since these faults are a model's and not the user's.
    pairs = clean(Pairs.measure(name, dataset, languages), check_ratio=corpora.translating)
    if not len(pairs):
        logger.warning("%s: every one is empty, so the run trains without them.", name)
        return corpora
    pairs = drop_overlap(pairs, corpora.valid, either_side=True)
    train, origins = [*corpora.train, pairs], [*corpora.origins, 0]
    return replace(corpora, train=train, origins=origins, synthetic=corpora.synthetic + 1)

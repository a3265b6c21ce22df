"""Synthetic pairs: text that a model translates within a share of the run's time, to be trained on.

- Distillation (Kim and Rush, 2016): a teacher translates the training sources. The student also learns the
  teacher's distribution over each token, where they share a vocabulary.
- Tagged back-translation (Caswell et al., 2019): a model that is trained in the reverse direction writes a
  source for each line of target-language text. A tag starts those sources, so that the forward model can
  tell them from real text, and does not come to expect their faults.

The pairs are kept in the output folder, so that a resumed run trains on the same and the user can read them.
"""

import json
import logging
import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.cleaning import Pairs, clean, drop_overlap
from crossdec.data.corpus import load_corpus
from crossdec.data.tokenizer import LANGUAGE_TAGS, SOS, spare_ids
from crossdec.errors import InputError, MissingError
from crossdec.storage.folder import read_config
from crossdec.storage.loading import load_model, read_tokenizer
from crossdec.system.outputs import SCRATCH
from crossdec.system.text_files import json_line, read_lines
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.objective import Distillation
from crossdec.training.recipe import headline
from crossdec.training.recipe.corpora import (
    NO_LANGUAGES,
    Corpora,
    Languages,
    each_pair,
    language_codes,
    thinned,
)
from crossdec.training.recipe.dataset import Encoding, probe_ids
from crossdec.training.recipe.model import SPARE_POSITIONS
from crossdec.training.recipe.options import REVERSE, Options
from crossdec.training.recipe.output import BACK_TRANSLATED, DISTILLED, RESULTS, OutputFolder
from crossdec.translation.translator import Translator, choose_direction

logger = logging.getLogger(__name__)

Train = Callable[[Options, float], Path]  # the whole recipe, from its options and its starting time

# The most of a time budget that each takes.
TEACHER_SHARE, REVERSE_SHARE, BACK_TRANSLATION_SHARE = 0.2, 0.25, 0.15
CHUNKS = (16, 2000)  # the fewest and the most texts that are translated between two readings of the clock
CHUNK_SECONDS = 20
TEACHER_BEAMS = 4
SPREAD = 200  # sources that the teacher takes evenly from all over the corpora, before the next as many
REVERSE_VALIDATION = 200  # pairs, at most
POOR_CHRF = 20.0
SAMPLE = 500  # lines and pairs, to tell which language a file is in
BACK_TRANSLATIONS = "Back-translations"  # their name as a corpus


def add_synthetic_pairs(options: Options, corpora: Corpora, folder: OutputFolder, train: Train) -> Corpora:
    """Returns the corpora with the pairs that `teacher` and `monolingual` ask for.

    A new run writes their files into the cache's scratch folder, and a resumed one reads its own.
    """
    resuming = options.resume and bool(folder.settings())
    # The start of each file is read first, so that a mistake costs no training.
    lines = open_monolingual(options, corpora) if options.monolingual and not resuming else iter(())
    if options.dry_run and not resuming:
        return corpora
    place, real = folder.run if resuming else corpora.cache.scratch, corpora

    directions = list(dict.fromkeys(pairs.languages for pairs in real.train)) if options.teacher else []
    for number, languages in enumerate(directions, start=1):
        file = place / DISTILLED.replace("*", f"-{number}" if number > 1 else "")
        if not resuming:
            write_pairs(file, languages, distil(options, real, languages, TEACHER_SHARE / len(directions)))
        ending = f" {'-'.join(languages)}" if len(directions) > 1 else ""
        corpora = with_pairs(corpora, file, f"The teacher's translations{ending}", languages, "teacher")
    if options.monolingual:
        file, languages = place / BACK_TRANSLATED, real.train[0].languages
        if not resuming:
            write_pairs(file, languages, back_translate(options, real, lines, train))
        corpora = with_pairs(corpora, file, BACK_TRANSLATIONS, languages, "monolingual")
    return corpora


def time_share(options: Options) -> float:
    """Returns the most of a time budget that making the pairs takes."""
    back_translating = REVERSE_SHARE + BACK_TRANSLATION_SHARE if options.monolingual else 0
    return back_translating + (TEACHER_SHARE if options.teacher else 0)


def write_pairs(file: Path, languages: Languages, pairs: Iterable[tuple[str, str]]) -> None:
    """Writes pairs in the form that `crossdec corpus` prints."""
    with file.open("w", encoding="utf-8", newline="\n") as lines:
        for pair in pairs:
            print(json_line(translation=dict(zip(languages, pair, strict=True))), file=lines)


def with_pairs(corpora: Corpora, file: Path, name: str, languages: Languages, option: str) -> Corpora:
    """Returns the corpora with the file's pairs as one more, which takes the first one's given weight."""
    if not file.is_file():
        raise MissingError(f"{file} is missing, so the run cannot go on with `{option}`; start a new one.")
    source, target = language_codes(languages)
    with only_errors():
        dataset = load_corpus(file, source_lang=source, target_lang=target, encoding="utf-8")
    # Even with `clean=False`, since these faults are a model's and not the user's.
    pairs = clean(Pairs.measure(name, dataset, languages), check_ratio=corpora.translating)
    if not len(pairs):
        logger.warning("%s: every one is empty, so the run trains without them.", name)
        return corpora
    pairs = drop_overlap(pairs, corpora.valid, either_side=True)
    train, origins = [*corpora.train, pairs], [*corpora.origins, 0]
    return replace(corpora, train=train, origins=origins, synthetic=corpora.synthetic + 1)


def translate_within(
    minutes: float | None, model: str | Path, languages: Languages, texts: Iterable[str], *, beams: int
) -> list[tuple[str, str]]:
    """Returns each text with its translation, until the texts or the time run out, in all processes."""
    deadline, processes = time.monotonic() + 60 * (minutes or math.inf), PartialState()
    source, target = language_codes(languages)
    device = processes.device if processes.device.type == "cuda" else processes.device.type  # not cpu:0
    # CTranslate2 would leave in its cache a copy of a model that may serve only this run.
    hardware = {"engine": "torch", "device": device, "threads": torch.get_num_threads()}
    translator = Translator(model, source_lang=source, target_lang=target, **hardware)
    found: list[tuple[str, str]] = []
    with only_errors():  # a warning for each sentence would bury the run's report
        for chunk in until(deadline, islice(texts, processes.process_index, None, processes.num_processes)):
            found += zip(chunk, translator.translate(chunk, beams=beams), strict=True)
    return gather_object(found)


def until(deadline: float, texts: Iterator[str]) -> Iterator[list[str]]:
    """Yields chunks that the caller, at its pace so far, will finish in time. There is always a first one."""
    size, done, started = CHUNKS[0], 0, time.monotonic()
    while chunk := list(islice(texts, size)):
        yield chunk
        done, now = done + len(chunk), time.monotonic()
        pace = done / max(now - started, 1e-6)
        if pace * (deadline - now) < CHUNKS[0]:
            return
        size = int(min(max(pace * min(deadline - now, CHUNK_SECONDS), CHUNKS[0]), CHUNKS[1]))


@contextmanager
def only_errors() -> Iterator[None]:
    """Silences the package's reports and warnings."""
    package = logging.getLogger("crossdec")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


def with_teachers_tokenizer(options: Options) -> Options:
    """Gives a new model the tokenizer of a teacher that `crossdec train` made, and so its distribution too.

    Another family's vocabulary is mostly too large for a small student.
    """
    if not options.teacher:
        return options
    read_config(options.teacher)  # a wrong name is refused before any work
    chosen = options.base or options.tokenizer or options.vocab_size or options.reverse_first
    if chosen or read_tokenizer(options.teacher).bos_token != SOS:
        return options
    return replace(options, tokenizer=options.teacher)


def distil(options: Options, corpora: Corpora, languages: Languages, share: float) -> list[tuple[str, str]]:
    """Returns the training sources with the teacher's translations, as many as there is time for."""
    parts = [pairs for pairs in corpora.train if pairs.languages == languages]
    count = sum(map(len, parts))
    # Every source comes once, in an order in which any beginning is a fair sample.
    stride = math.ceil(count / SPREAD)
    samples = (pairs[offset::stride] for offset in range(stride) for pairs in parts)
    sources = (source for sample in samples for source, _ in each_pair(sample))
    headline.info("The teacher is translating the sources.")
    minutes = options.minutes_for(share)
    found = translate_within(minutes, str(options.teacher), languages, sources, beams=TEACHER_BEAMS)
    headline.info(f"The teacher translated {len(found):,} of {count:,} sources.")
    return found


def teacher_loss(
    name: str, encodings: dict[Languages, Encoding], args: CrossDecTrainingArguments
) -> Distillation | None:
    """Returns the loss for the teacher's distribution, if it reads and writes the same ids as the student."""
    teacher, tokenizer = load_model(name, device="cpu")
    config, known, first = teacher.config, tokenizer.get_vocab(), next(iter(encodings.values()))
    student = first.direction.config
    same_tokens = known.items() <= first.tokenizer.get_vocab().items()  # the student may have more characters
    if not same_tokens or config.decoder_vocab_size != student.decoder_vocab_size:
        obstacle = "has another vocabulary"
    elif args.reverse_first:
        obstacle = "cannot follow `reverse_first`"
    elif any(
        probe_ids(choose_direction(config, *language_codes(languages)), tokenizer)
        != probe_ids(encoding.direction, encoding.tokenizer)
        for languages, encoding in encodings.items()
    ):
        obstacle = "has other language tags or another task prefix"
    elif config.max_position_embeddings < min(first.limit + SPARE_POSITIONS, student.max_position_embeddings):
        obstacle = "takes fewer tokens than `max_length`"
    else:
        headline.info("The model also learns the teacher's distribution over each token.")
        size = config.decoder_vocab_size or max(known.values()) + 1
        unknown = config.pad_token_id if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        return Distillation(teacher.to(args.device), tokens=size, unknown=unknown)
    headline.info(f"The teacher {obstacle}, so the model learns only from its translations.")
    return None


def open_monolingual(options: Options, corpora: Corpora) -> Iterator[str]:
    """Checks the start of each file of target-language text, and returns the lines of all."""
    if len({target for _, target in corpora.directions}) > 1:
        raise InputError("`monolingual` is text in one target language, and `pairs` names several.")
    files, first = [], corpora.train[0]
    for file in options.monolingual or ():
        lines = filter(None, map(str.strip, read_lines(file, encoding=options.encoding)))
        if not (start := list(islice(lines, SAMPLE))):
            raise InputError(f"{file} has no text; `monolingual` takes a sentence on each line.")
        if corpora.translating and is_like_the_sources(start, first):
            logger.warning("%s holds text in %s, and `monolingual` takes only %s.", file, *first.languages)
        files.append(chain(start, lines))
    return chain.from_iterable(files)


def is_like_the_sources(lines: list[str], pairs: Pairs) -> bool:
    """Whether the lines have many of the words that only the pairs' sources have."""
    sources, targets = (set(" ".join(side).split()) for side in next(thinned(pairs, SAMPLE).texts(SAMPLE)))
    votes = [(word in sources) - (word in targets) for line in lines for word in line.split()]
    return votes.count(1) > max(votes.count(-1) / 2, len(votes) / 10)


def back_translate(
    options: Options, corpora: Corpora, lines: Iterator[str], train: Train
) -> list[tuple[str, str]]:
    """Trains a reverse model, and returns its source for each line that there is time for."""
    backwards = corpora.train[0].languages[::-1] if corpora.translating else NO_LANGUAGES
    started = time.monotonic()
    reverse = reverse_options(options, corpora, backwards)
    headline.info("Training a model in the reverse direction, for back-translation.")
    try:
        with only_errors():
            train(reverse, started)
        PartialState().wait_for_everyone()
        chrf = json.loads((reverse.output / RESULTS).read_bytes())["eval_chrf"]
        logger.info("The reverse model validates at chrF %.1f.", chrf)
        if chrf < POOR_CHRF:
            logger.warning("Back-translations that poor may not help; raise the budget or add pairs.")
        minutes = options.minutes_for(BACK_TRANSLATION_SHARE)
        translated = translate_within(minutes, reverse.output, backwards, lines, beams=1)
    finally:
        if PartialState().is_main_process:
            shutil.rmtree(reverse.output, ignore_errors=True)

    if next(lines, None) is None:
        headline.info(f"Back-translated {len(translated):,} lines.")
    else:
        logger.warning(
            f"There was time to back-translate only the first {len(translated):,} lines; "
            "more `minutes` would use more."
        )
    return [(source, target) for target, source in translated]


def reverse_options(options: Options, corpora: Corpora, backwards: Languages) -> Options:
    """Returns the reverse model's options. It reads the first direction's pairs from files, sides swapped."""
    forwards = corpora.train[0].languages

    def swapped(name: str, parts: list[Pairs], most: float = math.inf) -> list[str]:
        own = [thinned(pairs.reversed(), most) for pairs in parts if pairs.languages == forwards]
        file = corpora.cache.scratch / f"reverse-{name}.jsonl"
        write_pairs(file, backwards, chain.from_iterable(map(each_pair, own)))
        return [str(file)]

    source, target = language_codes(backwards)
    return Options(
        corpora=swapped("train", corpora.train),
        valid=swapped("valid", corpora.valid, REVERSE_VALIDATION),
        output=options.output / f"{SCRATCH}reverse",  # every process must see it
        task=corpora.task,
        source_lang=source,
        target_lang=target,
        encoding="utf-8",
        minutes=options.minutes_for(REVERSE_SHARE),
        tune_decoding=False,
        retain=0.0 if options.base else None,
        clean=False,
        cache=False,
        shortlist=False,
        device=options.device,
        threads=options.threads,
        **options.keywords(REVERSE),
    )


def with_source_tags(
    rows: Dataset, tokenizer: PreTrainedTokenizerBase, config: CrossDecConfig, limit: int
) -> Dataset:
    """Starts each back-translated source with a tag, unless it has `limit` tokens already."""
    # The last spare language tag. Other tokenizers have none, so they use <eos>, which starts no source.
    spare = set(spare_ids(tokenizer, LANGUAGE_TAGS)) - set(config.language_token_ids.values())
    tag = max(spare, default=config.eos_token_id)

    table = rows.with_format("arrow")[:]
    sources = [np.insert(ids, 0, tag) if len(ids) < limit else ids for ids in table["input_ids"].to_numpy()]
    return Dataset(pa.table([sources, table["labels"]], schema=table.schema))

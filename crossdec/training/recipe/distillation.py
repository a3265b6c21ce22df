"""Learning from a teacher: its translations (Kim and Rush, 2016), and its distribution over each token."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import torch
from transformers import PreTrainedTokenizerBase

from crossdec.data.cleaning import Pairs
from crossdec.data.tokenizer import SOS
from crossdec.direction import Direction
from crossdec.storage.folder import read_config
from crossdec.storage.loading import load_model
from crossdec.storage.reading import read_tokenizer
from crossdec.training.objective import Distillation, Term
from crossdec.training.recipe import synthetic
from crossdec.training.recipe.corpora import NO_LANGUAGES, Corpora, Languages
from crossdec.training.recipe.initial_model import SPARE_POSITIONS
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.tokenizing import PROBE
from crossdec.translation.language_choice import choose_direction

logger = logging.getLogger(__name__)

NAME = "The teacher's translations"
SHARE = 0.2  # of a time budget, at most, for translating
BEAMS = 4
SPREAD = 200  # sources that are taken evenly from all over the corpora, before the next as many


def with_teachers_tokenizer(options: Options) -> Options:
    """A new model takes the tokenizer of a teacher that `crossdec train` made, and so its distribution too.

    Another family's vocabulary is mostly too large for a small student.
    """
    if not options.teacher:
        return options
    read_config(options.teacher)  # a wrong name is refused before any work
    chosen = options.base or options.tokenizer or options.vocab_size or options.reverse_first
    if chosen or read_tokenizer(options.teacher).bos_token != SOS:
        return options
    return replace(options, tokenizer=options.teacher)


def translate_sources(
    options: Options, corpora: Corpora, languages: Languages, seconds: float
) -> list[tuple[str, str]]:
    """The training sources with the teacher's translations, as many as there is time for."""
    parts = [pairs for pairs in corpora.train if pairs.languages == languages]
    logger.info("The teacher is translating the sources.")
    sources = spread_sources(parts)
    found = synthetic.translate_for(seconds, str(options.teacher), languages, sources, beams=BEAMS)
    logger.info("The teacher translated %s of %s sources.", f"{len(found):,}", f"{sum(map(len, parts)):,}")
    return found


def spread_sources(parts: list[Pairs]) -> Iterator[str]:
    """Every source once, in an order in which any beginning is a fair sample."""
    stride = -(-sum(map(len, parts)) // SPREAD)
    for offset in range(stride):
        for pairs in parts:
            for sources, _ in pairs[offset::stride].texts():
                yield from sources


def distribution_terms(
    name: str,
    tokenizer: PreTrainedTokenizerBase,
    directions: dict[Languages, Direction],
    limit: int,
    device: torch.device,
    *,
    reversing: bool,
) -> list[Term]:
    """The objective's term for this teacher, if it reads and writes the same ids as the student."""

    def none(reason: str) -> list[Term]:
        logger.info(f"The teacher {reason}, so the model learns only from its translations.")
        return []

    def probe(direction: Direction, own: PreTrainedTokenizerBase) -> list[list[list[int]]]:
        return [direction.encode_sources(own, [PROBE]), direction.encode_targets(own, [PROBE])]

    known = read_tokenizer(name).get_vocab()
    if not known.items() <= tokenizer.get_vocab().items():  # the student may have had characters added
        return none("has another vocabulary")
    if reversing:
        return none("cannot follow `reverse_first`")
    teacher, teachers_tokenizer = load_model(name, device="cpu")
    config, student = teacher.config, next(iter(directions.values())).config
    if config.decoder_vocab_size != student.decoder_vocab_size:
        return none("has another vocabulary")
    for languages, direction in directions.items():
        teachers = choose_direction(config, *((None, None) if languages == NO_LANGUAGES else languages))
        if probe(teachers, teachers_tokenizer) != probe(direction, tokenizer):
            return none("has other language tags or another task prefix")
    if config.max_position_embeddings < min(limit + SPARE_POSITIONS, student.max_position_embeddings):
        return none("takes fewer tokens than `max_length`")

    logger.info("The model also learns the teacher's distribution over each token.")
    unknown = teachers_tokenizer.unk_token_id
    return [
        Distillation(
            teacher.to(device),
            tokens=config.decoder_vocab_size or max(known.values()) + 1,
            unknown=config.pad_token_id if unknown is None else unknown,
        )
    ]

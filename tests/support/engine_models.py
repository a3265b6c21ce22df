"""Random models, loaded into either engine."""

import tempfile
from pathlib import Path

import pytest
from decoding_models import SOURCES
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from crossdec.direction import Direction
from crossdec.engines.loaded_model import LoadedModel
from crossdec.storage.shortlist import write_shortlist

ROWS = [row[row != 1].tolist() for row in SOURCES]
LIMITS = [20, 3, 9, 1, 14, 30]
# Fewer tokens than the model has rows. All are lower-case words, which no shortlist takes in for names.
TOKENIZER = PreTrainedTokenizerFast(
    tokenizer_object=Tokenizer(
        models.WordLevel({"▁" + "é" * (index + 1): index for index in range(38)}, "▁éééé")
    )
)


def saved(model, folder, shortlist=None):
    model.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    if shortlist:
        write_shortlist(Path(folder), shortlist)
    return folder


def loaded(engine, model, shortlist=None, **options):
    if engine == "ctranslate2":
        pytest.importorskip("ctranslate2")
    options = {"engine": engine, "beam_threshold": None, **options}
    if shortlist is None:
        return LoadedModel(model, tokenizer=TOKENIZER, **options)
    with tempfile.TemporaryDirectory() as folder:
        return LoadedModel(saved(model, folder, shortlist), shortlist=True, **options)


def search(engine, model, beams=1, n_best=1, target=None, **settings):
    direction = Direction.choose(model.config, None, target)
    return engine.search(ROWS, LIMITS, direction, beams=beams, n_best=n_best, **settings)


def ids_of(found):
    return [[hypothesis.ids for hypothesis in hypotheses] for hypotheses in found]

"""Converting a model into a crossdec folder, and exporting one. A folder is written whole or not at all."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from crossdec.data.shortlist import Shortlist
from crossdec.engines.ctranslate2_export import export_ctranslate2
from crossdec.errors import ExistsError, InputError
from crossdec.hub.card import Card
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.conversion import assemble, check_family, convert, layout_of, set_default_direction
from crossdec.storage.families import FAMILIES
from crossdec.storage.folder import MODEL, has_tokenizer, local_folder, read_config, read_shortlist
from crossdec.storage.language_tags import set_default_languages
from crossdec.storage.loading import load_model
from crossdec.storage.reading import read_tokenizer
from crossdec.storage.saving import save_model
from crossdec.system.outputs import claim_folder

logger = logging.getLogger(__name__)


def write_converted(
    source: str,
    folder: Path,
    *,
    source_lang: str | None,
    target_lang: str | None,
    overwrite: bool,
    learn_shortlist: Callable[[Any, Any], Shortlist] | None = None,  # from the config and the tokenizer
) -> None:
    """Write another family's model as a crossdec model, with its tokenizer and a card."""
    with _new_model_folder(source, folder, overwrite) as scratch:
        check_family(read_config(source))
        tokenizer = read_tokenizer(source) if learn_shortlist or has_tokenizer(source) else None
        if learn_shortlist and getattr(tokenizer, "separate_vocabs", False):
            raise InputError("A shortlist needs one vocabulary for both languages; leave out `shortlist`.")
        model = convert(source, tokenizer=tokenizer, source_lang=source_lang, target_lang=target_lang)
        if tokenizer is None:
            logger.warning("%s has no tokenizer; save one into %s before translating.", source, folder)
        else:
            set_default_languages(tokenizer, model.config)
        shortlist = learn_shortlist(model.config, tokenizer) if learn_shortlist else None
        save_model(scratch, model, tokenizer, shortlist)
        Card.of(model, source).write(scratch, folder)
    logger.info("Wrote %s: %s parameters.", folder, f"{model.num_parameters():,}")


def export(name: str, folder: Path, format: str, *, overwrite: bool) -> None:
    """Write a model for "ctranslate2", or else as one of transformers' own families."""
    with _new_model_folder(name, folder, overwrite) as scratch:
        model, tokenizer = load_model(name, device="cpu")
        if format == "ctranslate2":
            export_ctranslate2(model, tokenizer, scratch, read_shortlist(name, model.config))
            kind = "for CTranslate2"
        else:
            stock = to_stock(model)
            set_default_languages(tokenizer, model.config)
            save_model(scratch, stock, tokenizer)
            Card.of(model, name, is_stock=True).write(scratch, folder)
            kind = f"as a {type(stock).__name__}"
    logger.info("Wrote %s %s.", folder, kind)


def to_stock(model: CrossDecForConditionalGeneration) -> PreTrainedModel:
    """The model in the first family of transformers that can express it. It is to be saved, not run."""
    config = model.config
    names = sorted(FAMILIES, key=lambda name: name != config.original_model_type)
    families = [FAMILIES[name] for name in names]
    obstacles = {family: layout_of(family).obstacles(family, config) for family in families}
    family = min(families, key=lambda family: len(obstacles[family]))
    if settings := ", ".join(f"{name}={getattr(config, name)}" for name in obstacles[family]):
        raise InputError(
            f"No family in transformers has this model's settings: the nearest, {family.name}, cannot have "
            f"{settings}. Publish the model as it is, or export it with `format=ctranslate2`."
        )
    stock = assemble(family.model_class, *layout_of(family).to_theirs(family, model))
    stock.generation_config = copy.deepcopy(model.generation_config)
    set_default_direction(stock, config)
    return stock


@contextmanager
def _new_model_folder(source: str, folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `folder` when the block ends."""
    if (original := local_folder(source)) and folder.exists() and folder.samefile(original):
        raise ExistsError(f"Writing {folder} would replace {source} itself; choose another folder.")
    with claim_folder(folder, MODEL, overwrite=overwrite) as output, output.replacing() as scratch:
        yield scratch

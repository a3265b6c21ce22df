"""Writing a converted or exported model into a folder, whole or not at all."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crossdec.data.shortlist import Shortlist
from crossdec.errors import ExistsError, InputError
from crossdec.hub import card
from crossdec.hub.stock_model import to_stock
from crossdec.storage.conversion import check_family, convert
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
    learn_shortlist: Callable[[Any, Any], Shortlist] | None = None,  # from the model and its tokenizer
) -> None:
    with model_folder(source, folder, overwrite) as fresh:
        check_family(read_config(source))
        tokenizer = read_tokenizer(source) if learn_shortlist or has_tokenizer(source) else None
        if learn_shortlist and getattr(tokenizer, "separate_vocabs", False):
            raise InputError("A shortlist needs one vocabulary for both languages; leave out `shortlist`.")
        model = convert(source, tokenizer=tokenizer, source_lang=source_lang, target_lang=target_lang)
        if tokenizer is None:
            logger.warning("%s has no tokenizer; save one into %s before translating.", source, folder)
        else:
            set_default_languages(tokenizer, model.config)
        save_model(fresh, model, tokenizer, learn_shortlist(model, tokenizer) if learn_shortlist else None)
        card.write_card(fresh, card.facts_of(model, source), earlier=folder)
    logger.info("Wrote %s: %s parameters.", folder, f"{model.num_parameters():,}")


def write_transformers(name: str, folder: Path, *, overwrite: bool) -> None:
    with model_folder(name, folder, overwrite) as fresh:
        model, tokenizer = load_model(name, device="cpu")
        stock = to_stock(model)
        set_default_languages(tokenizer, model.config)
        save_model(fresh, stock, tokenizer)
        card.write_card(fresh, card.facts_of(model, name), model.config, earlier=folder)
    logger.info("Wrote %s as a %s.", folder, type(stock).__name__)


def write_ctranslate2(name: str, folder: Path, *, overwrite: bool) -> None:
    from crossdec.engines.ctranslate2_export import export_ctranslate2

    with model_folder(name, folder, overwrite) as fresh:
        model, tokenizer = load_model(name, device="cpu")
        export_ctranslate2(model, tokenizer, fresh, read_shortlist(name, model.config))
    logger.info("Wrote %s for CTranslate2.", folder)


@contextmanager
def model_folder(source: str, folder: Path, overwrite: bool) -> Iterator[Path]:
    if (original := local_folder(source)) and folder.exists() and folder.samefile(original):
        raise ExistsError(f"Writing {folder} would replace {source} itself; choose another folder.")
    with claim_folder(folder, MODEL, overwrite=overwrite) as output, output.replacing() as fresh:
        yield fresh

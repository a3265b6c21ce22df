"""Writing a converted or exported model into a folder, whole or not at all."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crossdec.errors import ExistsError
from crossdec.hub import card
from crossdec.hub.stock_model import to_stock
from crossdec.storage import reading
from crossdec.storage.conversion import convert
from crossdec.storage.language_tags import set_default_languages
from crossdec.storage.loading import load_model, load_shortlist
from crossdec.system.atomic import check_free, new_folder

logger = logging.getLogger(__name__)


def write_converted(
    source: str, folder: Path, *, source_lang: str | None, target_lang: str | None, overwrite: bool
) -> None:
    check_output(source, folder, overwrite)
    config = reading.read_config(source)
    tokenizer = reading.read_tokenizer(source) if reading.has_tokenizer(source) else None
    model = convert(source, tokenizer=tokenizer, source_lang=source_lang, target_lang=target_lang)
    with model_folder(folder) as fresh:
        model.save_pretrained(fresh)
        if tokenizer is None:
            logger.warning("%s has no tokenizer; save one into %s before translating.", source, folder)
        else:
            set_default_languages(tokenizer, model.config)
            tokenizer.save_pretrained(fresh)
        card.write_card(fresh, card.facts_of(model, source))
    if config.get("encoder_layerdrop") or config.get("decoder_layerdrop"):
        logger.info("LayerDrop is left out: it changes no output, and fine-tuning will run every layer.")
    logger.info("Wrote %s: %s parameters.", folder, f"{model.num_parameters():,}")


def write_transformers(name: str, folder: Path, *, overwrite: bool) -> None:
    check_output(name, folder, overwrite)
    model, tokenizer = load_model(name, device="cpu")
    stock = to_stock(model)
    set_default_languages(tokenizer, model.config)
    with model_folder(folder) as fresh:
        stock.save_pretrained(fresh)
        tokenizer.save_pretrained(fresh)
        card.write_card(fresh, card.facts_of(model, name), model.config)
    logger.info("Wrote %s as a %s.", folder, type(stock).__name__)


def write_ctranslate2(name: str, folder: Path, *, overwrite: bool) -> None:
    from crossdec.engines.ctranslate2_engine import export_ctranslate2

    check_output(name, folder, overwrite)
    model, tokenizer = load_model(name, device="cpu")
    with new_folder(folder) as fresh:
        export_ctranslate2(model, tokenizer, fresh, load_shortlist(name, model.config))
    logger.info("Wrote %s for CTranslate2.", folder)


def check_output(source: str, folder: Path, overwrite: bool) -> None:
    if Path(source).exists() and Path(source).resolve().is_relative_to(folder.resolve()):
        raise ExistsError(f"Writing {folder} would replace {source} itself; choose another folder.")
    check_free(folder, overwrite=overwrite)


@contextmanager
def model_folder(folder: Path) -> Iterator[Path]:
    """`new_folder`, starting from the old folder's card so that `write_card` can keep an edited one."""
    with new_folder(folder) as fresh, reading.quiet():
        if (folder / card.CARD).is_file():
            shutil.copyfile(folder / card.CARD, fresh / card.CARD)
        yield fresh

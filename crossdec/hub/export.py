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
from crossdec.storage.folder import MODEL
from crossdec.storage.language_tags import set_default_languages
from crossdec.storage.loading import load_model, load_shortlist
from crossdec.system.outputs import claim_folder

logger = logging.getLogger(__name__)


def write_converted(
    source: str, folder: Path, *, source_lang: str | None, target_lang: str | None, overwrite: bool
) -> None:
    with model_folder(source, folder, overwrite) as fresh:
        tokenizer = reading.read_tokenizer(source) if reading.has_tokenizer(source) else None
        model = convert(source, tokenizer=tokenizer, source_lang=source_lang, target_lang=target_lang)
        with reading.quiet():
            model.save_pretrained(fresh)
        if tokenizer is None:
            logger.warning("%s has no tokenizer; save one into %s before translating.", source, folder)
        else:
            set_default_languages(tokenizer, model.config)
            tokenizer.save_pretrained(fresh)
        keep_card(folder, fresh)
        card.write_card(fresh, card.facts_of(model, source))
    logger.info("Wrote %s: %s parameters.", folder, f"{model.num_parameters():,}")


def write_transformers(name: str, folder: Path, *, overwrite: bool) -> None:
    with model_folder(name, folder, overwrite) as fresh:
        model, tokenizer = load_model(name, device="cpu")
        stock = to_stock(model)
        set_default_languages(tokenizer, model.config)
        with reading.quiet():
            stock.save_pretrained(fresh)
        tokenizer.save_pretrained(fresh)
        keep_card(folder, fresh)
        card.write_card(fresh, card.facts_of(model, name), model.config)
    logger.info("Wrote %s as a %s.", folder, type(stock).__name__)


def write_ctranslate2(name: str, folder: Path, *, overwrite: bool) -> None:
    from crossdec.engines.ctranslate2_export import export_ctranslate2

    with model_folder(name, folder, overwrite) as fresh:
        model, tokenizer = load_model(name, device="cpu")
        export_ctranslate2(model, tokenizer, fresh, load_shortlist(name, model.config))
    logger.info("Wrote %s for CTranslate2.", folder)


@contextmanager
def model_folder(source: str, folder: Path, overwrite: bool) -> Iterator[Path]:
    if Path(source).exists() and folder.exists() and folder.samefile(source):
        raise ExistsError(f"Writing {folder} would replace {source} itself; choose another folder.")
    with claim_folder(folder, MODEL, overwrite=overwrite) as output, output.replacing() as fresh:
        yield fresh


def keep_card(folder: Path, fresh: Path) -> None:
    if (folder / card.CARD).is_file():
        shutil.copyfile(folder / card.CARD, fresh / card.CARD)

"""Converting a model into a crossdec folder, and exporting one. A folder is written whole or not at all."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crossdec.engines.ctranslate2_export import export_ctranslate2
from crossdec.errors import ExistsError, InputError
from crossdec.hub.card import Card
from crossdec.storage.conversion import check_family, to_stock
from crossdec.storage.folder import MODEL, has_tokenizer, local_folder, read_config
from crossdec.storage.language_tags import set_default_languages
from crossdec.storage.loading import convert, load_model, read_tokenizer, save_model
from crossdec.storage.shortlist import Shortlist, read_shortlist
from crossdec.system.options import LanguageOptions
from crossdec.system.outputs import claim_folder

logger = logging.getLogger(__name__)


def write_converted(
    source: str,
    folder: Path,
    languages: LanguageOptions,
    *,
    overwrite: bool,
    learn_shortlist: Callable[[Any, Any], Shortlist] | None = None,  # from the config and the tokenizer
) -> None:
    """Write another family's model as a crossdec model, with its tokenizer and a card."""
    with _new_model_folder(source, folder, overwrite) as scratch:
        check_family(read_config(source))
        tokenizer = read_tokenizer(source) if learn_shortlist or has_tokenizer(source) else None
        if learn_shortlist and getattr(tokenizer, "separate_vocabs", False):
            raise InputError("A shortlist needs one vocabulary for both languages; leave out `shortlist`.")
        model = convert(source, tokenizer=tokenizer, **languages.keywords())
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


@contextmanager
def _new_model_folder(source: str, folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `folder` when the block ends."""
    if (original := local_folder(source)) and folder.exists() and folder.samefile(original):
        raise ExistsError(f"Writing {folder} would replace {source} itself; choose another folder.")
    with claim_folder(folder, MODEL, overwrite=overwrite) as output, output.replacing() as scratch:
        yield scratch

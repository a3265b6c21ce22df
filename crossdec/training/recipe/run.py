"""`crossdec train` from end to end: read, plan, build the model, train it and save it."""

import logging
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import set_seed

from crossdec.errors import InputTypeError
from crossdec.storage.loading import load_model
from crossdec.training.checkpoint import latest_checkpoint
from crossdec.training.recipe import back_translation, distillation, initial_model, pruning
from crossdec.training.recipe.added_pairs import add_pairs
from crossdec.training.recipe.cache import Cache, protect_shared_folder
from crossdec.training.recipe.corpora import prepare_corpora
from crossdec.training.recipe.fitting import (
    RecipeTrainer,
    check_loggers,
    evaluation_rows,
    fit,
    training_arguments,
)
from crossdec.training.recipe.hardware import taking_hardware
from crossdec.training.recipe.languages import choose_languages, teach_languages
from crossdec.training.recipe.mixing import mix
from crossdec.training.recipe.monitoring import Patience, Records, one_progress_bar
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import OutputFolder
from crossdec.training.recipe.plan import Hardware
from crossdec.training.recipe.saving import save
from crossdec.training.recipe.settings import report, settle, warn_of_idle_options
from crossdec.training.recipe.shortlist import prepare_shortlist
from crossdec.training.recipe.tokenizing import Encoding, encode_corpora
from crossdec.training.recipe.validation import Validation, thinned

logger = logging.getLogger(__name__)

Location = str | os.PathLike[str]


def train(corpus: Location | Sequence[Location], *, output: Location, **options: Any) -> Path:
    """Train a model from scratch, or fine-tune one: `crossdec train` as a function.

    Args:
        corpus: a corpus or a list of them, as `load_corpus` takes.
        output: the folder for the finished model.
        **options: the command's flags as keywords, such as `source_lang="en"`, `minutes=5` or `lora=True`.
            `--from` is `base` (or `from_`), and `--no-clean` is `clean=False`. A flag that takes a list takes
            a Python list or the flag's own text.

    Returns:
        The model folder. Reports go to the logger "crossdec", at level INFO.
    """
    started = time.monotonic()
    given: dict[str, Any] = {"corpora": corpus, "output": output}
    for keyword, value in options.items():
        name = "base" if keyword in ("from", "from_") else keyword
        if name in given:
            raise InputTypeError(f"train() got `{name}` twice.")
        given[name] = value
    return run_training(Options.parse(given), started)


def run_training(options: Options, started: float) -> Path:
    """`started` is the `time.monotonic()` from which the minutes count."""
    check_loggers(options.report_to)
    protect_shared_folder()
    folder = OutputFolder(options.output)
    with ExitStack() as stack:
        processes, hardware = stack.enter_context(taking_hardware(options))
        if processes.is_main_process and not options.dry_run:
            stack.enter_context(folder.claimed(overwrite=options.overwrite, resume=options.resume))
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="crossdec-", ignore_cleanup_errors=True)
        )
        follow_recipe(options, folder, Cache(Path(scratch), options.cache), processes, hardware, started)
    return folder.path


def follow_recipe(
    options: Options,
    folder: OutputFolder,
    cache: Cache,
    processes: PartialState,
    hardware: Hardware,
    started: float,
) -> None:
    base = load_model(options.base, device="cpu") if options.base else None
    if base and options.decoder_layers:
        pruning.cut_decoder(base[0], options.decoder_layers)
    options = distillation.with_teachers_tokenizer(options)
    base_config = base[0].config if base else None
    languages = choose_languages(options, base_config)
    corpora = prepare_corpora(options, languages, cache)
    corpora, new_files = add_pairs(options, corpora, folder, cache.scratch, run_training)

    run = settle(options, corpora, hardware, base_config, folder)
    plan = run.plan
    if run.resuming and folder.finished() and not run.longer:
        logger.info(
            "%s is finished already; a larger `minutes` or `max_steps` would train it further.", folder.path
        )
        return
    if options.resume and not run.resuming:
        logger.info("%s holds no run to resume, so a new one starts.", folder.path)
    warn_of_idle_options(options, plan, corpora)
    lines = "\n".join(report(options, plan, corpora, hardware))
    if options.dry_run:
        processes.print(lines)
        return
    logger.info("%s", lines)

    set_seed(options.seed)
    if base:
        model, tokenizer = base[0], initial_model.adapt_model(*base, options, plan, corpora, cache)
    else:
        model, tokenizer = initial_model.new_model(options, plan, corpora, cache)
    tokenizer, directions = teach_languages(model, tokenizer, languages, options)
    if plan.only_decoder:
        pruning.freeze_all_but_the_decoder(model)
    size = max(model.config.vocab_size, model.config.target_vocab_size)
    logger.info(
        "The model has %s tokens in its vocabulary and %s parameters.",
        f"{size:,}",
        f"{model.num_parameters():,}",
    )

    limit = initial_model.length_limit(options, model.config)
    shares = plan.augment or {}
    encodings = {
        languages: Encoding(
            tokenizer,
            direction,
            limit,
            hardware.cores,
            plain_sources=corpora.translating and plan.augment is not None,
            mask_variables=bool(shares.get("placeholders")),
            drop_invented=bool(shares.get("placeholders")) and options.clean,
        )
        for languages, direction in directions.items()
    }
    ids = encode_corpora(corpora, encodings, cache)
    shortlist = (
        prepare_shortlist(options, corpora, ids, tokenizer, size, cache)
        if processes.is_main_process
        else None
    )
    ids = back_translation.with_tags(ids, corpora, tokenizer, model.config, limit)
    valid_sets, valid = thinned(ids, plan.valid_stride)
    place = folder.place_for_run(resuming=run.resuming)
    trainer = RecipeTrainer(
        plan,
        list(directions.values()),
        limit,
        model=initial_model.with_lora(model) if options.lora else model,
        args=training_arguments(options, place, plan, hardware, model.config, evaluation_rows(valid, size)),
        train_dataset=mix(corpora, ids, plan.stages, size, cache),
        eval_dataset=valid,
        processing_class=tokenizer,
        compute_metrics=Validation(valid_sets, tokenizer),
        callbacks=[Records(folder, options.save_steps), Patience(options.patience)],
    )
    if options.teacher and options.max_steps != 0:
        trainer._terms = distillation.distribution_terms(
            options.teacher,
            tokenizer,
            directions,
            limit,
            trainer.args.device,
            reversing=bool(plan.reverse_first),
        )

    processes.wait_for_everyone()  # the others may still be reading the stored settings
    with processes.main_process_first():
        if processes.is_main_process:
            folder.begin(place, run.settings, new_files, longer=run.longer)
    with one_progress_bar():
        results = fit(trainer, options, started)
    processes.wait_for_everyone()  # the others may still be reading the best checkpoint
    keep_earlier = (folder.is_staged or run.settings["replaces_a_model"]) and not results["finished"]
    if processes.is_main_process and not keep_earlier:
        real_pairs = sum(map(len, ids.train[: len(ids.train) - corpora.synthetic]))
        save(trainer, shortlist, results, options, folder, limit, real_pairs)
    if not results["finished"]:
        held = "the earlier output" if keep_earlier else "the latest weights, which are not validated"
        logger.warning(
            "Stopped early. %s holds %s; `resume` goes on from %s.",
            folder.path,
            held,
            latest_checkpoint(place),
        )
        raise KeyboardInterrupt

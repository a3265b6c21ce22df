"""`crossdec train` from end to end: read, plan, build the model, train it and save it."""

import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import set_seed
from transformers.utils.logging import disable_progress_bar

from crossdec.data.shortlist import Shortlist
from crossdec.hub.card import CardFacts, inherited, write_card
from crossdec.storage.loading import load_model
from crossdec.system.cores import allowed_cores
from crossdec.system.devices import choose_device, has_bfloat16
from crossdec.training.checkpoint import check_same
from crossdec.training.cpu import keep_freed_memory
from crossdec.training.recipe import initial_model
from crossdec.training.recipe.corpora import NO_LANGUAGES, prepare_corpora
from crossdec.training.recipe.fitting import Patience, Records, evaluation_rows, fit, training_arguments
from crossdec.training.recipe.languages import choose_languages, teach_languages
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import CHECKPOINT, RESULTS, OutputFolder
from crossdec.training.recipe.plan import Hardware, Plan, make_plan, number_format
from crossdec.training.recipe.shortlist import learn_shortlist
from crossdec.training.recipe.tokenizing import encode_training, encode_validation
from crossdec.training.recipe.validation import Validation
from crossdec.training.trainer import CrossDecTrainer

logger = logging.getLogger(__name__)


def run_training(options: Options, started: float) -> None:
    """`started` is the `time.monotonic()` from which the minutes count."""
    folder = OutputFolder(options.output)
    folder.check(overwrite=options.overwrite, resume=options.resume)
    processes, hardware = take_hardware(options)

    base = load_model(options.base, device="cpu") if options.base else None
    base_config = base[0].config if base else None
    languages = choose_languages(options, base_config)
    task = "text2text" if languages == [NO_LANGUAGES] else "translation"
    corpora = prepare_corpora(options, languages)

    recipe = options.recipe() | corpora.fingerprints()
    if stored := folder.settings() if options.resume else {}:
        check_same(stored["recipe"], recipe, folder.path)
        if folder.finished():
            logger.info("%s is finished already.", folder.path)
            return
    # A resumed run keeps its plan, which another machine might choose otherwise.
    plan = (
        Plan.from_dict(stored["plan"])
        if stored
        else make_plan(options, corpora.size(), hardware, base_config)
    )
    settings: dict[str, Any] = {"corpora": options.corpora, "valid": options.valid, "recipe": recipe}
    settings["plan"] = asdict(plan)
    settings["replaces_a_model"] = stored["replaces_a_model"] if stored else folder.has_model()

    set_seed(options.seed)
    if base:
        model, tokenizer = base[0], initial_model.adapt_model(*base, options, plan, corpora, task)
    else:
        model, tokenizer = initial_model.new_model(options, plan, corpora, task)
    tokenizer, directions = teach_languages(model, tokenizer, languages, options)
    limit = initial_model.length_limit(options, model.config)
    size = f"{model.config.vocab_size:,} tokens in the vocabulary, {model.num_parameters():,} parameters"
    logger.info(
        "Plan: %s; %s, on %s in %s.",
        plan,
        size,
        hardware.device,
        number_format(options, plan.shape, hardware),
    )

    with tempfile.TemporaryDirectory(prefix="crossdec-", ignore_cleanup_errors=True) as scratch:
        train = encode_training(corpora, directions, tokenizer, Path(scratch), limit, options.temperature)
        valid, valid_pairs = encode_validation(corpora, directions, tokenizer, Path(scratch))
        # A tuned model knows words that these pairs lack, so a list learnt from them would hide some.
        wants_shortlist = task == "translation" and not base and processes.is_main_process
        shortlist = learn_shortlist(train, tokenizer, model.config.vocab_size) if wants_shortlist else None
        trainer = CrossDecTrainer(
            model=initial_model.with_lora(model) if options.lora else model,
            args=training_arguments(
                options, plan, hardware, task, evaluation_rows(valid, model.config.vocab_size)
            ),
            train_dataset=train,
            eval_dataset=valid,
            processing_class=tokenizer,
            compute_metrics=Validation(valid_pairs, tokenizer),
            callbacks=[Records(folder, options.save_steps), Patience(options.patience)],
        )
        with processes.main_process_first():
            if processes.is_main_process:
                folder.begin(settings, resuming=bool(stored))
        with logging_redirect_tqdm([logging.getLogger("crossdec")]):
            results = fit(trainer, options, started)
        processes.wait_for_everyone()  # the others may still be reading the best checkpoint
        keep_earlier = settings["replaces_a_model"] and not results["finished"]
        if processes.is_main_process and not keep_earlier:
            save(trainer, shortlist, results, options, folder, limit)
    if not results["finished"]:
        held = "the earlier model" if keep_earlier else "the latest weights, which are not validated"
        logger.warning("Stopped early. %s holds %s; `resume` goes on from here.", folder.path, held)
        raise KeyboardInterrupt


def take_hardware(options: Options) -> tuple[PartialState, Hardware]:
    device = choose_device(options.device)
    processes = PartialState(cpu=device.type == "cpu")
    processes.wait_for_everyone()  # or a slow process would find the output folder in use by a quick one
    if not processes.is_main_process:
        logging.getLogger("crossdec").setLevel(logging.ERROR)
    disable_progress_bar()  # transformers draws one for every file that it saves
    keep_freed_memory()
    torch.set_num_threads(options.threads or min(torch.get_num_threads(), allowed_cores()))
    return processes, Hardware(
        device.type, torch.get_num_threads(), processes.num_processes, has_bfloat16(device)
    )


def save(
    trainer: CrossDecTrainer,
    shortlist: Shortlist | None,
    results: dict[str, Any],
    options: Options,
    folder: OutputFolder,
    limit: int,
) -> None:
    model = trainer.accelerator.unwrap_model(trainer.model)
    with folder.new_model() as scratch:
        if options.lora:  # apart from the merged model, or loading would apply it a second time
            model.save_pretrained(scratch / "adapter")
            model = model.merge_and_unload()
        model.save_pretrained(scratch)
        trainer.processing_class.save_pretrained(scratch)
        if shortlist:
            shortlist.save(scratch)
    base_model, base_license = inherited(options.base) if options.base else (None, None)
    facts = CardFacts(
        language_pairs=model.config.language_pairs,
        task=model.config.task,
        parameters=model.num_parameters(),
        train_pairs=len(trainer.train_dataset) if results["steps"] else None,
        valid_pairs=len(trainer.eval_dataset) if "eval_bleu" in results else None,
        scores=trainer.compute_metrics.by_direction(results) if "eval_bleu" in results else {},
        license=options.license or base_license,
        base_model=base_model,
        max_tokens=limit,
    )
    write_card(folder.path, facts)
    folder.write_log(trainer.state.log_history)
    folder.write(RESULTS, results)
    if results["finished"] and not options.save_steps:
        folder.remove(CHECKPOINT)
    logger.info("Saved the model in %s.", folder.path)

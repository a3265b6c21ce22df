"""`crossdec train` from end to end: read, plan, build the model, train it and save it."""

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import datasets
import torch
from accelerate import PartialState
from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import PreTrainedTokenizerBase, TrainerCallback, TrainerControl, TrainerState, set_seed
from transformers.trainer_utils import get_last_checkpoint
from transformers.utils.logging import disable_progress_bar

from crossdec.hub.card import CardFacts, inherited, write_card
from crossdec.hub.folder import load_model
from crossdec.hub.hardware import allowed_cores, choose_device
from crossdec.training import start
from crossdec.training.arguments import CrossDecTrainingArguments
from crossdec.training.budget import Budget
from crossdec.training.checkpoint import check_same
from crossdec.training.corpora import NO_LANGUAGES, prepare_corpora
from crossdec.training.cpu import keep_freed_memory
from crossdec.training.encoding import encode, mixing_weights
from crossdec.training.options import Options
from crossdec.training.output import CHECKPOINT, RESULTS, SETTINGS, OutputFolder
from crossdec.training.plan import Hardware, Plan, Shape, make_plan
from crossdec.training.trainer import CrossDecTrainer
from crossdec.training.validation import Validation

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 3.0  # of the time budget, kept for saving the model and leaving


def run_training(options: Options, started: float) -> None:
    """`started` is the `time.monotonic()` from which the minutes count."""
    disable_progress_bar()  # transformers draws one for every file that it saves
    folder = OutputFolder(options.output)
    folder.check(overwrite=options.overwrite, resume=options.resume)
    device = choose_device(options.device)
    processes = PartialState(cpu=device.type == "cpu")
    processes.wait_for_everyone()  # or a slow process would find the folder in use by a quick one
    if not processes.is_main_process:
        logging.getLogger("crossdec").setLevel(logging.ERROR)
    torch.set_num_threads(options.threads or min(torch.get_num_threads(), allowed_cores()))
    hardware = Hardware(device.type != "cpu", torch.get_num_threads(), processes.num_processes)

    base = load_model(options.base, device="cpu") if options.base else None
    languages = start.choose_languages(options, base[0].config if base else None)
    task = "text2text" if languages == [NO_LANGUAGES] else "translation"
    corpora = prepare_corpora(options, languages)

    recipe = options.recipe() | corpora.fingerprints()
    if stored := folder.read(SETTINGS) if options.resume else {}:
        check_same(stored["recipe"], recipe, folder.path)
        if folder.finished():
            logger.info("%s is finished already.", folder.path)
            return
        plan = Plan(
            **{**stored["plan"], "shape": Shape(**stored["plan"]["shape"])}
        )  # made for its first machine
    else:
        plan = make_plan(options, corpora.size(), hardware, base[0].config if base else None)

    set_seed(options.seed)
    if base:
        model, tokenizer = base[0], start.adapt_model(*base, options, plan, corpora, task)
    else:
        model, tokenizer = start.new_model(options, plan, corpora, task)
    tokenizer, directions = start.teach_languages(
        model, tokenizer, languages, extend=options.extend_vocabulary
    )
    limit = start.length_limit(options, model.config)
    logger.info(
        "Plan: %s; %s parameters on %s.",
        replace(plan, vocab_size=model.config.vocab_size),
        f"{model.num_parameters():,}",
        device,
    )

    with tempfile.TemporaryDirectory(prefix="crossdec-", ignore_cleanup_errors=True) as scratch:
        train = [
            encode(pairs, directions[pairs.languages], tokenizer, Path(scratch), limit=limit, weight=weight)[
                0
            ]
            for (pairs, _), weight in zip(
                corpora.train, mixing_weights(corpora, options.temperature), strict=True
            )
        ]
        positions = model.config.max_position_embeddings
        valid = [  # sorted by length, so that the sentences of a batch end together
            encode(
                pairs[pairs.sizes[:, 0].argsort(kind="stable")],
                directions[pairs.languages],
                tokenizer,
                Path(scratch),
                limit=positions,
            )
            for pairs in corpora.valid
        ]
        # A tokenizer that adds language tags is saved with the last ones that it used.
        directions[languages[0]].encode_sources(tokenizer, [""])
        directions[languages[0]].encode_targets(tokenizer, [""])

        validation = Validation([pairs for _, pairs in valid], tokenizer)
        trainer = CrossDecTrainer(
            model=start.with_lora(model) if options.lora else model,
            args=training_arguments(options, plan, hardware, device, task),
            train_dataset=datasets.concatenate_datasets(train),
            eval_dataset=datasets.concatenate_datasets([dataset for dataset, _ in valid]),
            processing_class=tokenizer,
            compute_metrics=validation,
            callbacks=[Records(folder, options.save_steps)],
        )
        if processes.is_main_process:
            settings = {
                "corpora": options.corpora,
                "valid": options.valid,
                "recipe": recipe,
                "plan": asdict(plan),
            }
            folder.begin(settings, resuming=bool(stored))
        processes.wait_for_everyone()

        keep_freed_memory()
        with logging_redirect_tqdm([logging.getLogger("crossdec")]), stopping_on_signals(trainer._budget):
            results = fit(trainer, options, started)
            if processes.is_main_process:
                save(trainer, tokenizer, validation, results, options, folder, limit)
    if not results["finished"]:
        logger.warning("Stopped early. %s holds a usable model, and --resume goes on from here.", folder.path)
        raise KeyboardInterrupt


def training_arguments(
    options: Options, plan: Plan, hardware: Hardware, device: torch.device, task: str
) -> CrossDecTrainingArguments:
    cuda = device.type == "cuda"
    dtype = options.dtype or (
        "bfloat16" if cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    )
    if dtype == "float16" and device.type == "cpu":
        raise ValueError("Training in float16 needs a GPU; use bfloat16 or float32.")
    # Validate and save five times: less often in a short run, and in a long one every ten minutes.
    minutes, steps = options.time_limit, options.max_steps
    every = (
        min(max(-(-steps // 5), 200), 2000)
        if steps
        else min(max(0.2, 0.5 / minutes), 0.5, 10 / minutes)
        if minutes
        else 1
    )
    return CrossDecTrainingArguments(
        output_dir=str(options.output),
        max_minutes=minutes and max(minutes - CLOSING_SECONDS / 60, 1e-9),
        max_steps=steps or -1,
        seed=options.seed,
        batch_tokens=max(plan.batch_tokens // hardware.processes, plan.batch_parts),
        batch_parts=plan.batch_parts,
        muon=plan.muon,
        learning_rate=plan.learning_rate,
        weight_decay=plan.weight_decay,
        label_smoothing_factor=options.label_smoothing,
        use_cpu=device.type == "cpu",
        bf16=dtype == "bfloat16",
        fp16=dtype == "float16",
        eval_strategy="steps",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        logging_steps=20,
        predict_with_generate=True,
        generation_num_beams=1,
        load_best_model_at_end=True,
        metric_for_best_model=options.metric or ("chrf" if task == "text2text" else "bleu"),
        ddp_find_unused_parameters=False,
        disable_tqdm=False,
        report_to="none",
    )


def fit(trainer: CrossDecTrainer, options: Options, started: float) -> dict[str, Any]:
    """Train, and return what goes into train_results.json."""
    results: dict[str, Any] = {"finished": True, "steps": 0, "target_tokens": 0, "train_runtime": 0.0}
    if options.max_steps == 0:
        return results
    metric = f"eval_{trainer.args.metric_for_best_model}"
    if options.base:
        logger.info("Before fine-tuning:")
        results["before"] = trainer.evaluate()
        trainer._head_start.pause = results["before"]["eval_runtime"]

    trainer._head_start.seconds = time.monotonic() - started
    output = trainer.train(get_last_checkpoint(str(options.output)) if options.resume else None)
    results |= output.metrics | {"finished": not trainer._budget.interrupted, "steps": output.global_step}
    if not results["finished"]:
        return results

    state = trainer.state
    after = next(
        entry for entry in state.log_history if metric in entry and entry["step"] == state.best_global_step
    )
    results |= {"best_step": state.best_global_step} | {
        k: v for k, v in after.items() if k.startswith("eval_")
    }
    logger.info(
        "Kept step %d of %d: validation BLEU %.2f, chrF %.2f.",
        after["step"],
        state.global_step,
        after["eval_bleu"],
        after["eval_chrf"],
    )
    if before := results.get("before"):
        logger.info(
            "Validation BLEU was %.2f before and is %.2f after.", before["eval_bleu"], after["eval_bleu"]
        )
        for name in dict.fromkeys([metric, "eval_bleu"]):
            if (after[name] > before[name]) if name == "eval_loss" else (after[name] < before[name]):
                logger.warning(
                    "This model validates worse than %s (%s %.2f, was %.2f); keep that one, or try a lower "
                    "--learning-rate.",
                    options.base,
                    name.removeprefix("eval_"),
                    after[name],
                    before[name],
                )
    return results


def save(
    trainer: CrossDecTrainer,
    tokenizer: PreTrainedTokenizerBase,
    validation: Validation,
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
        tokenizer.save_pretrained(scratch)
    base_model, base_license = inherited(options.base) if options.base else (None, None)
    facts = CardFacts(
        language_pairs=model.config.language_pairs,
        task=model.config.task,
        parameters=model.num_parameters(),
        train_pairs=len(trainer.train_dataset) if results["steps"] else None,
        valid_pairs=len(trainer.eval_dataset) if "eval_bleu" in results else None,
        scores=validation.by_direction(results) if "eval_bleu" in results else {},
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


class Records(TrainerCallback):
    """Keeps the log on disk, and asks for the checkpoints of `--save-steps`."""

    def __init__(self, folder: OutputFolder, save_steps: int | None) -> None:
        self.folder, self.save_steps = folder, save_steps

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        control.should_save |= bool(self.save_steps and state.global_step % self.save_steps == 0)

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.folder.write_log(state.log_history)


@contextmanager
def stopping_on_signals(budget: Budget) -> Iterator[None]:
    """Ctrl-C and SIGTERM end training after the current step. A second Ctrl-C does not wait."""

    def request_stop(number: int, frame: Any) -> None:
        if budget.stop_requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        budget.stop_requested = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""`crossdec train` from end to end: read, plan, build the model, train it and save it."""

import logging
import math
import os
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, patch_environment

from crossdec.data.augmentation import Augmenter
from crossdec.direction import Direction
from crossdec.errors import InputError
from crossdec.hub.card import Card
from crossdec.storage.loading import load_model, read_tokenizer, save_model
from crossdec.storage.shortlist import Shortlist
from crossdec.system.devices import choose_device, has_bfloat16, matmul_rate
from crossdec.system.heartbeat import heartbeat
from crossdec.system.processes import allowed_cores
from crossdec.training.checkpoint import check_same, latest_checkpoint
from crossdec.training.cpu import keep_freed_memory
from crossdec.training.distributed import check_agreement, unprepare
from crossdec.training.migrations import SETTINGS_VERSION, migrate_plan, migrate_recipe
from crossdec.training.recipe import dataset, fitting, headline, synthetic, validation
from crossdec.training.recipe.cache import Cache, protect_shared_folder
from crossdec.training.recipe.corpora import Languages, choose_languages, prepare_corpora
from crossdec.training.recipe.model import (
    initial_model,
    length_limit,
    needs_new_vocabulary,
    translates,
    with_lora,
)
from crossdec.training.recipe.options import PER_CORPUS, STEPS, Options
from crossdec.training.recipe.output import MESSAGES, OutputFolder
from crossdec.training.recipe.plan import Hardware, Plan, Planner, number_format
from crossdec.training.trainer import CrossDecTrainer
from crossdec.translation.project import counted

logger = logging.getLogger(__name__)

Location = str | os.PathLike[str]

VALID_SHARE = 0.01  # a large validation set is thinned to this share of the text that the run trains on
SMALL_CORPUS = 2.5e6  # bytes on a side: up to here the starter's layers were measured to beat random ones
LEAST_PLANNED = 0.1  # of a time budget, however long the preparation took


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
    base = {"base": options.pop("from_")} if "from_" in options else {}
    keywords = dict(corpora=corpus, output=output, **base, **options)  # which refuses a keyword given twice
    return run_training(Options.from_keywords(keywords), started)


def run_training(options: Options, started: float, transcript: list[str] | None = None) -> Path:
    """Carries out a run, whose minutes count from the `time.monotonic()` in `started`."""
    fitting.check_loggers(options.report_to or [])
    protect_shared_folder()
    folder = OutputFolder(options.output, transcript)
    with heartbeat("go on with `resume`"), ExitStack() as stack:
        hardware = take_hardware(options, stack)
        if PartialState().is_main_process and not options.dry_run:
            stack.enter_context(folder.claimed(overwrite=options.overwrite, resume=options.resume))
        if not options.dry_run:
            folder.check_shared()
        scratch = stack.enter_context(TemporaryDirectory(prefix="crossdec-", ignore_cleanup_errors=True))
        run = Run(options, hardware, folder, Cache.for_host(Path(scratch), options.cache), started)
        if run.stored and folder.finished() and not run.longer:
            advice = "a larger `minutes` or `max_steps` would train it further"
            headline.info(f"%s is finished already; {advice}.", folder.path)
        elif options.dry_run:
            PartialState().print(run.describe())
        else:
            logger.info("%s", run.describe())
            run.train()
    return folder.path


class Run:
    """A run's corpora and plan, and the steps that train and save its model. Every process has one."""

    # These are known once the pairs are encoded.
    shortlist: Shortlist | None = None
    directions: dict[Languages, Direction]
    real_pairs = 0  # training pairs that no model wrote

    def __init__(
        self, options: Options, hardware: Hardware, folder: OutputFolder, cache: Cache, started: float
    ) -> None:
        self.base = load_model(options.base, device="cpu") if options.base else None
        self.options = options = synthetic.with_teachers_tokenizer(options)
        self.hardware, self.folder, self.started = hardware, folder, started
        directions = choose_languages(options, self.base[0].config if self.base else None)
        self.stored = folder.settings() if options.resume else {}  # the settings of the run that goes on
        from_all = self.stored["plan"].get("valid_from_all", Plan.valid_from_all) if self.stored else True
        self.corpora = prepare_corpora(options, directions, cache, valid_from_all=from_all)
        if options.max_steps != 0:
            self.corpora = synthetic.add_synthetic_pairs(options, self.corpora, folder, run_training)

        self.recipe = options.recipe() | self.corpora.fingerprints()  # what a resumed run must repeat
        check_agreement(self.recipe)
        self.longer = False  # whether its budget has grown
        self.plan = self.resumed_plan() if self.stored else self.new_plan()
        if options.resume and not self.stored:
            headline.info("%s holds no run to resume, so a new one starts.", folder.path)
        self.warn_of_idle_options()

    def new_plan(self, **changes: Any) -> Plan:
        """Plans the training for the time that is left, with any `changes` of options."""
        options, corpora = replace(self.options, **changes), self.corpora
        used = (time.monotonic() - self.started) / (60 * (options.time_limit or math.inf))
        used += synthetic.time_share(options) if options.dry_run else 0  # a real run has made them by now
        left = broadcast_object_list([max(1 - used, LEAST_PLANNED)])[0]  # all processes plan alike
        training = replace(options, minutes=options.minutes_for(left))
        make: Callable[[Planner], Plan]
        if not self.base:
            size = len(read_tokenizer(options.tokenizer)) if options.tokenizer else None
            make = partial(Planner.from_scratch, tokenizer_size=size)
        elif needs_new_vocabulary(options, config := self.base[0].config, self.base[1], corpora):
            make = partial(Planner.with_new_vocabulary, base=config)
        else:
            make = partial(Planner.fine_tuning, base=config, knows_directions=translates(config, corpora))
        planner = Planner(training, self.hardware, corpora.size, corpora.translating)
        plan = fitting.timed_plan(planner, make, corpora, self.base[0] if self.base else None)
        valid_size = sum(pairs.size for pairs in corpora.valid) // 2
        stride = math.ceil(valid_size / max(VALID_SHARE * (plan.epochs * corpora.size), 1)) or 1
        stages = dataset.plan_stages(options, corpora, plan.epochs)
        return replace(plan, stages=stages, valid_stride=stride, metric="chrf", valid_from_all=True)

    def resumed_plan(self) -> Plan:
        """Checks this run against the stored one and takes its plan, since machines plan differently."""
        options, corpora, folder, stored = self.options, self.corpora, self.folder, self.stored
        defaults = Options(corpora=options.corpora, output=options.output)
        earlier = migrate_recipe(stored, defaults.recipe(), folder.path)
        if (options.batch_tokens or 0) <= stored["plan"]["batch_tokens"]:  # only smaller micro-batches
            self.recipe["--batch-tokens"] = earlier["--batch-tokens"]
        was = replace(defaults, minutes=earlier["--minutes"], max_steps=earlier["--max-steps"])
        if growth := budget_growth(was, options):
            earlier |= {flag: self.recipe[flag] for flag in ("--minutes", "--max-steps")}
        check_same(earlier, self.recipe, folder.run)
        if growth and not folder.can_go_longer():
            raise InputError(
                f"{folder.path} has no checkpoint from before its rate fell, so its budget cannot grow; "
                "train on from its model with `base`."
            )
        self.longer = bool(growth)
        plan = Plan.from_dict(migrate_plan(stored, lambda **changes: asdict(self.new_plan(**changes))))
        if growth:
            epochs = growth * plan.epochs
            return replace(plan, epochs=epochs, stages=dataset.plan_stages(options, corpora, epochs))
        return plan

    def warn_of_idle_options(self) -> None:
        """Says which of the given options can change nothing in this run."""
        options, plan, train = self.options, self.plan, self.corpora.train
        directions = len(self.corpora.directions)
        one_corpus = len(options.corpora) == 1 and len(self.corpora.real) <= directions  # a folder has more
        validations = math.ceil((options.max_steps or 1) / fitting.validation_interval(options, plan))
        same_pairs = options.final_share and not options.final_weights and min(plan.stages[-1].chosen) == 1
        rules = [
            ("patience", (options.patience or 0) + 1 >= validations, "the run has too few validations"),
            *((name, one_corpus, "there is only one corpus") for name in options.keywords(PER_CORPUS)),
            ("temperature", len(train) == 1, "there is only one corpus and one direction"),
            ("temperature", directions == 1 and options.weights, "the weights are given"),
            ("final_share", same_pairs, "both stages draw the same pairs"),
            *((name, options.max_steps == 0, "there are no steps") for name in options.keywords(STEPS)),
        ]
        reasons = {name: reason for name, idle, reason in rules if idle and options.is_given(name)}
        for name, reason in reasons.items():
            logger.warning(f"`{name}` has no effect, since {reason}.")

    def describe(self) -> str:
        """Returns the report of the plan."""
        options, plan, hardware = self.options, self.plan, self.hardware
        lines = [f"Plan: {plan}; on {hardware.device} in {number_format(options, plan.shape, hardware)}."]
        if options.max_steps == 0:
            return lines[0]
        lines += dataset.describe_mix(self.corpora, plan.stages, plan.epochs)
        if options.dry_run and not options.resume and (share := synthetic.time_share(options)):
            takes = f", in up to {share:.0%} of its time" if options.time_limit else ""
            lines.append(f"The run first makes synthetic pairs{takes}, and then plans again with them.")
        shares = ", ".join(f"{kind} {share:.1%}" for kind, share in plan.augment.items() if share)
        return "\n".join([*lines, f"Batches to augment: {shares or 'none'}."])

    def make_trainer(self) -> CrossDecTrainer:
        """Makes the model, its dataset and its shortlist, and returns the model's trainer."""
        options, plan, corpora = self.options, self.plan, self.corpora
        model, tokenizer, directions = initial_model(self.base, options, plan, corpora)
        self.directions = directions
        config, limit = model.config, length_limit(options, model.config)
        size = max(config.vocab_size, config.target_vocab_size)
        logger.info(f"The model has {size:,} tokens in its vocabulary.")

        masks = bool(plan.augment["placeholders"])
        drops, plain = masks and options.clean, corpora.translating
        encoding = partial(dataset.Encoding, plain_sources=plain, mask_variables=masks, drop_invented=drops)
        encodings = {languages: encoding(tokenizer, each, limit) for languages, each in directions.items()}
        ids = dataset.encode_corpora(corpora, encodings)
        self.real_pairs = sum(map(len, ids.train[: len(corpora.real)]))
        # A tuned model knows words that its new pairs lack, so by default it gets no list to hide them.
        is_new = plan.new_vocabulary or not self.base
        wanted = corpora.translating and is_new if options.shortlist is None else options.shortlist
        if wanted and PartialState().is_main_process:
            self.shortlist = dataset.learn_shortlist(ids.train)
        if corpora.synthetic and corpora.train[-1].name == synthetic.BACK_TRANSLATIONS:
            ids.train[-1] = synthetic.with_source_tags(ids.train[-1], tokenizer, config, limit)

        valid_sets, valid = ids.validation(plan.valid_stride)
        self.report_sizes(sum(map(len, ids.train)) - self.real_pairs, len(valid), model.num_parameters())
        place = self.folder.place_for_run(resuming=bool(self.stored))
        empty = [direction.encode_sources(tokenizer, [""])[0] for direction in directions.values()]
        trainer = CrossDecTrainer(
            with_lora(model) if options.lora else model,
            fitting.training_arguments(options, plan, self.hardware, config, valid, place),
            train_dataset=dataset.mix(corpora, ids, plan.stages, size),
            eval_dataset=valid,
            processing_class=tokenizer,
            compute_metrics=validation.Validation(valid_sets, tokenizer),
            callbacks=[fitting.Monitor(options, self.folder)],
            augmenter=Augmenter(tokenizer, plan.augment, max_length=limit, empty_sources=empty),
            final_stage_at=plan.stages[0].share if len(plan.stages) > 1 else None,
            batch_workers=fitting.batch_workers(self.hardware),
        )
        if options.teacher and options.max_steps != 0:
            trainer.distillation = synthetic.teacher_loss(options.teacher, encodings, trainer.args)
        return trainer

    def report_sizes(self, synthetic_pairs: int, valid: int, weights: int) -> None:
        """Says how many pairs and weights the run has, and how far its budget should go."""
        options, plan, corpora, shape = self.options, self.plan, self.corpora, self.plan.shape
        dropped = corpora.offered - self.real_pairs
        headline.info(
            f"Training on {counted(self.real_pairs, 'pair')}"
            + (f" and {synthetic_pairs:,} synthetic ones" if synthetic_pairs else "")
            + (f", after dropping {dropped:,} as duplicates or unfit," if dropped else "")
            + f" and validating on {valid:,}."
        )
        reach = f"about {dataset.passes(plan.epochs)} over the pairs on {self.hardware.device}"
        headline.info(
            f"The model has {weights:,} parameters, in {shape.encoder_layers}+{shape.decoder_layers} layers "
            f"of width {shape.d_model}{f'; the budget should buy {reach}' if options.max_steps != 0 else ''}."
        )
        few_pairs = corpora.translating and corpora.size < SMALL_CORPUS
        if plan.new_vocabulary:
            headline.info("It keeps the original's layers, under a new vocabulary for these languages alone.")
        elif few_pairs and not (options.base or options.teacher or options.max_steps == 0):
            headline.info("With so few pairs, `base=starter` often does better, even for other languages.")

    def train(self) -> None:
        """Trains the model and saves it. An interrupted run saves only where it replaces nothing."""
        options, folder, processes = self.options, self.folder, PartialState()
        old_tokens = len(self.base[1]) if self.base else 0  # now, since a tag is added in place
        trainer = self.make_trainer()
        place = Path(trainer.args.output_dir)
        settings = {
            "format_version": SETTINGS_VERSION,
            "corpora": options.corpora,
            "valid": options.valid,
            "recipe": self.recipe,
            "plan": asdict(self.plan),
            "replaces_a_model": self.stored.get("replaces_a_model", False),  # without working in a stage
        }
        processes.wait_for_everyone()  # the others may still be reading the stored settings
        if processes.is_main_process:
            folder.begin(place, settings, self.corpora.cache.scratch, longer=self.longer)
        processes.wait_for_everyone()
        enough_pairs = len(trainer.eval_dataset) >= validation.FEWEST_PAIRS
        tunes = options.tune_decoding and self.corpora.translating and enough_pairs
        tuning = validation.seconds_for_tuning(options.time_limit) if tunes else 0.0
        reserve = tuning if options.time_limit else 0.0
        same_tokens = len(trainer.processing_class) == old_tokens
        results = fitting.fit(trainer, options, self.plan, self.started, reserve, same_tokens)
        processes.wait_for_everyone()  # the others may still be reading the best checkpoint

        keep_earlier = (folder.is_staged or settings["replaces_a_model"]) and not results["finished"]
        if processes.is_main_process and not keep_earlier:
            self.save(trainer, results, tuning)
        if not results["finished"]:
            held = "the earlier output" if keep_earlier else "the latest weights, which are not validated"
            latest = latest_checkpoint(place)
            logger.warning("Stopped early. %s holds %s; `resume` goes on from %s.", folder.path, held, latest)
            processes.wait_for_everyone()  # the first may still be saving
            raise KeyboardInterrupt

    def save(self, trainer: CrossDecTrainer, results: dict[str, Any], tuning: float) -> None:
        """Tunes decoding for up to `tuning` seconds, and writes the model, its card and the results."""
        options, folder, tokenizer = self.options, self.folder, trainer.processing_class
        model = trainer.accelerator.unwrap_model(trainer.model)
        unprepare(model)  # accelerate's autocast would rule out the fast search
        facts: dict[str, Any] = {"max_tokens": length_limit(options, model.config)}
        if results["steps"]:
            facts["train_pairs"] = self.real_pairs
        if "eval_bleu" in results:
            facts["valid_pairs"] = len(trainer.eval_dataset)
            facts["scores"] = trainer.compute_metrics.by_direction(results)
        adapter = self.corpora.cache.scratch / "adapter"
        if options.lora:  # apart from the merged model, or loading would apply it a second time
            save_model(adapter, model, None)
            model = model.merge_and_unload()
        if tuning and "eval_bleu" in results:
            valid = self.corpora.valid
            results["decoding"] = validation.tune_decoding(model, tokenizer, self.directions, valid, tuning)
        folder.write_log(trainer.state.log_history)
        with folder.new_model(results, keep_checkpoints=bool(options.save_steps)) as scratch:
            if options.lora:
                shutil.copytree(adapter, scratch / "adapter")
            save_model(scratch, model, tokenizer, self.shortlist)
            Card.of(model, options.base, license=options.license, **facts).write(scratch, folder.path)
        details = f", and this run's details in its {MESSAGES}" if folder.transcript else ""
        headline.info(f"Saved the model in %s{details}.", folder.path)
        headline.info("Try it with: crossdec translate --model %s TEXT", shlex.quote(str(folder.path)))


def budget_growth(was: Options, now: Options) -> float | None:
    """Returns how many times larger the budget now is, if it is larger and of the same kind."""
    limits = [(was.time_limit, now.time_limit), (was.max_steps, now.max_steps)]
    factors = [new / old if old and new else 0 for old, new in limits if old != new]
    return min(factors) if factors and min(factors) > 1 else None


def take_hardware(options: Options, stack: ExitStack) -> Hardware:
    """Sets up the device, the processes and the threads for a run. Closing `stack` restores the threads."""
    device = choose_device(first_visible(options.device))
    PartialState._reset_state()  # as Trainer's arguments do, or an earlier run's device would stay
    processes = PartialState(cpu=device.type == "cpu")
    if not processes.is_main_process:
        logging.getLogger("crossdec").setLevel(logging.ERROR)
    keep_freed_memory()
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(processes.device).total_memory
    else:
        memory = psutil.virtual_memory().total
    cores = options.threads or min(torch.get_num_threads(), allowed_cores())
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(cores)
    if options.threads:  # the tokenizers' own threads
        stack.enter_context(patch_environment(RAYON_NUM_THREADS=cores))
    hardware = Hardware(device.type, cores, processes.num_processes, has_bfloat16(device), memory)
    if hardware.gpu:
        dtype = torch.float16 if hardware.bfloat16 or options.dtype == "float16" else torch.float32
        hardware = replace(hardware, flops=matmul_rate(processes.device, dtype))
    # Every process must make the same plan, so all take the first one's figures.
    return broadcast_object_list([hardware])[0]


def first_visible(device: str | None) -> str | None:
    """Turns `cuda:N` into `cuda` by hiding the other GPUs, since `Trainer` takes the first that it sees."""
    kind, _, index = (device or "").partition(":")
    if kind != "cuda" or not index.isdecimal():
        return device
    if int(index) >= torch.cuda.device_count():
        raise InputError(f"There is no device {device} here; choose another with `device`.")
    if not torch.cuda.is_initialized():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)] if visible else index
    elif int(index):
        raise InputError(
            f"This process already uses a GPU, so it cannot move to {device}; set CUDA_VISIBLE_DEVICES."
        )
    return "cuda"

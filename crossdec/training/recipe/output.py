"""The folder that `crossdec train` writes: settings, checkpoints and a log while it runs, then the model.

A run that will replace an earlier output is staged: it works in a hidden, numbered folder inside that one,
and its files move up only when it has finished. `resume` continues the run that began last.
"""

import io
import json
import logging
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object
from transformers.trainer import TRAINER_STATE_NAME

from crossdec.errors import ExistsError, FileError
from crossdec.pretrained import check_no_own_code
from crossdec.storage.folder import MODEL
from crossdec.system.atomic import file_names, move_into_place, new_file, scratch_folder
from crossdec.system.outputs import OWN_PREFIX, SCRATCH, ClaimedFolder, claim_folder
from crossdec.training import checkpoint
from crossdec.training.checkpoint import BEFORE_DECAY, checkpoints
from crossdec.training.recipe import headline

SETTINGS, RESULTS, LOG, CURVES = "settings.json", "train_results.json", "log.jsonl", "curves.svg"
MESSAGES = "training-log.txt"
BACK_TRANSLATED, DISTILLED = "back-translated.jsonl", "distilled*.jsonl"
PEAK = f"{BEFORE_DECAY}.zip"  # a finished run's last checkpoint at the peak rate
RUN_FILES = (LOG, MESSAGES, CURVES, BACK_TRANSLATED, DISTILLED, PEAK)
STAGE = f"{OWN_PREFIX}run-"  # and a number from 1
STAGED = re.compile(rf"{re.escape(STAGE)}\d+")
CHECKPOINT = re.compile(rf"checkpoint-\d+|{BEFORE_DECAY}")
# The scratch folders that a killed run leaves.
UNFINISHED = re.compile(r"\.(checkpoint-\d+|before-decay|model)-\w{8}")
PANELS = {
    "loss": {"loss": "training, smoothed labels", "eval_loss": "validation"},
    "validation score": {"eval_bleu": "BLEU", "eval_chrf": "chrF"},
}


class OutputFolder:
    """The files of a run and of earlier runs. All processes read them, and the one that claims it writes."""

    output: ClaimedFolder

    def __init__(self, path: Path, transcript: list[str] | None = None) -> None:
        self.path, self.transcript = path, transcript
        begun = [stage for stage in subfolders(path, STAGED) if (stage / SETTINGS).exists()]
        self.run = max(begun, key=stage_number, default=path)  # holds the latest run's files

    @property
    def is_staged(self) -> bool:
        return self.run != self.path

    @contextmanager
    def claimed(self, *, overwrite: bool, resume: bool) -> Iterator[None]:
        """Locks the folder for this run, and refuses one whose content the run may not replace."""
        ours = bool(self.settings())
        kind = replace(MODEL, marks=(*MODEL.marks, SETTINGS)) if ours else MODEL
        with claim_folder(self.path, kind, overwrite=overwrite or ours) as self.output:
            if ours and not (resume or overwrite):
                unfinished = "an unfinished run; pass `resume` to go on"
                state = "a model; choose another folder" if self.finished() else unfinished
                raise ExistsError(f"{self.path} exists and holds {state}, or replace it with `overwrite`.")
            check_no_own_code(self.path)
            for folder in subfolders(self.path, CHECKPOINT):  # a finished run would delete it
                if not (read_settings(self.path) and (folder / checkpoint.STATE_FILE).is_file()):
                    raise ExistsError(f"{folder} was not written by this command; move it elsewhere.")
            earlier = self.run
            self.delete_stages_without_a_run()
            try:
                yield
            finally:
                new_stage = self.is_staged and self.run != earlier
                if new_stage and not (checkpoints(self.run) or run_files(self.run)):
                    (self.run / SETTINGS).unlink(missing_ok=True)  # it failed with nothing to resume from
                self.delete_stages_without_a_run()

    def check_shared(self) -> None:
        """Refuses a folder whose checkpoints some process could not read. Every process must call this."""
        with scratch_folder(self.path, SCRATCH) if PartialState().is_main_process else nullcontext() as made:
            probe = self.path / broadcast_object_list([made and made.name])[0]
            for folder in reversed(probe.parents):  # NFS remembers an absent name until its folder is opened
                with suppress(OSError):
                    os.scandir(folder).close()
            if not all(gather_object([probe.is_dir()])):
                raise FileError(
                    f"{self.path} is not the same folder on every machine; give `output` one that they share."
                )

    def delete_stages_without_a_run(self) -> None:
        delete([stage for stage in subfolders(self.path, STAGED) if not (stage / SETTINGS).exists()])

    def settings(self) -> dict[str, Any]:
        return read_settings(self.run)

    def finished(self) -> bool:
        return bool(read_run_file(self.run / RESULTS).get("finished"))

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Yields one of the run's files. Those of a staged run are recorded when they move up."""
        with new_file(self.run / name) as file:
            yield file
        if not self.is_staged:
            self.output.record(name)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as file:
            file.write(text.encode())

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write_text(name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def write_log(self, history: list[dict[str, float]]) -> None:
        """Writes the run's messages and Trainer's `log_history`, and after a validation its picture too."""
        if self.transcript is not None:
            self.write_text(MESSAGES, "".join(self.transcript))
        self.write_text(LOG, "".join(json.dumps(entry) + "\n" for entry in history))
        if history and "eval_loss" in history[-1]:
            self.write_text(CURVES, draw_curves(history))

    def place_for_run(self, *, resuming: bool) -> Path:
        """Returns where to train: in a new stage, unless the output is empty or an unfinished run goes on."""
        occupied = self.is_staged or any(self.path.glob("[!.]*"))
        if (resuming and not self.finished()) or not occupied:
            return self.run
        return self.path / f"{STAGE}{stage_number(self.run) + 1 if self.is_staged else 1}"

    def begin(self, place: Path, settings: dict[str, Any], scratch: Path, *, longer: bool) -> None:
        """Puts what the run starts from into `place`, with the synthetic pairs that it wrote in `scratch`.

        The settings go last, since they show that it began.
        """
        earlier, files, rewinding = self.run, run_files(scratch), longer and not self.is_at_peak()
        if longer and place != earlier:
            files = run_files(self.run)
            for folder in [] if rewinding else subfolders(earlier, CHECKPOINT):
                shutil.copytree(folder, place / folder.name)
        self.run = place
        place.mkdir(exist_ok=True)
        delete(subfolders(place, UNFINISHED))
        (place / RESULTS).unlink(missing_ok=True)
        if rewinding:
            self.rewind(earlier)
        for source in files:
            with source.open("rb") as content, self.writing(source.name) as file:
                shutil.copyfileobj(content, file)
        if self.transcript is not None and (place / MESSAGES).is_file():  # of the run that goes on
            self.transcript.insert(0, (place / MESSAGES).read_text("utf-8", "replace"))
        self.write_json(SETTINGS, settings)

    def can_go_longer(self) -> bool:
        """Whether there is a checkpoint at the peak rate, from which a larger budget could go on."""
        return self.is_at_peak() or (self.run / BEFORE_DECAY).is_dir() or (self.run / PEAK).is_file()

    def is_at_peak(self) -> bool:
        """Whether the rate has yet to fall at the latest checkpoint."""
        if latest := checkpoint.latest_checkpoint(self.run):
            return not checkpoint.load_state(latest)["decayed"]
        return not self.finished()

    def rewind(self, earlier: Path) -> None:
        """Makes the last step that `earlier` took at the peak rate this run's latest checkpoint."""
        with scratch_folder(self.run, f".{BEFORE_DECAY}-") as peak:
            if (earlier / BEFORE_DECAY).is_dir():
                shutil.copytree(earlier / BEFORE_DECAY, peak, dirs_exist_ok=True)
            else:
                with suppress(zipfile.BadZipFile), zipfile.ZipFile(earlier / PEAK) as archive:
                    archive.extractall(peak)
            if fault := checkpoint.damage(peak):
                raise FileError(
                    f"{earlier / PEAK} cannot be resumed: {fault}; fine-tune the model with `base`."
                )
            step = json.loads((peak / TRAINER_STATE_NAME).read_bytes())["global_step"]
            delete(list(checkpoints(self.run).values()))
            peak.rename(self.run / f"checkpoint-{step}")

    @contextmanager
    def new_model(self, results: dict[str, Any], *, keep_checkpoints: bool) -> Iterator[Path]:
        """Yields a folder for the model's files, which then take the place of the earlier output.

        The checkpoints go last, so that a run that is killed on the way can be resumed.
        """
        if results["finished"] and (peak := self.run / BEFORE_DECAY).is_dir():
            with self.writing(PEAK) as file, zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                for entry in sorted(peak.iterdir()):
                    archive.write(entry, entry.name)
        moving = [self.run / SETTINGS, *run_files(self.run)] if self.is_staged else []
        with self.output.replacing(keep=[] if moving else [SETTINGS, *RUN_FILES]) as scratch:
            yield scratch
            for source in moving:
                shutil.copyfile(source, scratch / source.name)
        run, self.run = self.run, self.path
        self.write_json(RESULTS, results)
        if moving:
            self.leave_stage(run, moving)
        if results["finished"]:
            found = subfolders(self.path, CHECKPOINT)
            delete([entry for entry in found if entry.name == BEFORE_DECAY or not keep_checkpoints])

    def leave_stage(self, stage: Path, copied: list[Path]) -> None:
        """Deletes what is left of the earlier runs, and moves up what is left of this one."""
        delete([*subfolders(self.path, CHECKPOINT), *subfolders(self.path, UNFINISHED)])
        delete([other for other in subfolders(self.path, STAGED) if other != stage])
        for file in copied:
            file.unlink()
        for folder in subfolders(stage, CHECKPOINT):
            folder.rename(self.path / folder.name)
        for name in file_names(stage):  # such as a logger's
            move_into_place(stage / name, self.path / name)


@contextmanager
def short_report() -> Iterator[list[str]]:
    """Limits what the command prints to headlines and warnings, and yields the lines of all messages."""
    console, transcript = logging.getLogger("crossdec").handlers[0], []

    def is_shown(record: logging.LogRecord) -> bool:
        line = console.format(record).encode(errors="replace").decode()  # a path may not be UTF-8
        transcript.append(line + "\n")
        return record.name == headline.name or record.levelno >= logging.WARNING

    console.addFilter(is_shown)
    try:
        yield transcript
    finally:
        console.removeFilter(is_shown)


def draw_curves(history: list[dict[str, float]]) -> str:
    """Returns an SVG picture of the losses and validation scores in Trainer's `log_history`."""
    from matplotlib.figure import Figure  # takes half a second to import

    figure = Figure(figsize=(9, 3.4))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.15, top=0.96)
    for axes, (title, curves) in zip(figure.subplots(1, 2, sharex=True), PANELS.items(), strict=True):
        for key, label in curves.items():
            entries = [entry for entry in history if key in entry]
            steps, values = ([entry[name] for entry in entries] for name in ("step", key))
            axes.plot(steps, values, "-" if key == "loss" else "o-", label=label, gid=key)
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
        axes.legend()
    picture = io.StringIO()
    figure.savefig(picture, format="svg")
    return picture.getvalue()


def run_files(run: Path) -> list[Path]:
    return [file for pattern in RUN_FILES for file in run.glob(pattern)]


def read_settings(run: Path) -> dict[str, Any]:
    """Returns the settings of the run in this folder, if any. Other programs write a settings.json too."""
    with suppress(ValueError, TypeError):
        if {"recipe", "plan"} <= set(settings := read_run_file(run / SETTINGS)):
            return settings
    return {}


def read_run_file(file: Path) -> dict[str, Any]:
    """Returns the content of a JSON file, which is empty if the file is absent."""
    return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def subfolders(folder: Path, name: re.Pattern[str]) -> list[Path]:
    return [entry for entry in folder.glob("*") if name.fullmatch(entry.name) and entry.is_dir()]


def stage_number(stage: Path) -> int:
    return int(stage.name.removeprefix(STAGE))


def delete(folders: list[Path]) -> None:
    for folder in folders:
        if folder.is_symlink():  # to one that the user moved away in order to keep it
            folder.unlink()
        else:
            shutil.rmtree(folder)

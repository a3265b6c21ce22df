"""The folder that `crossdec train` writes: settings, checkpoints and a log while it runs, then the model."""

import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers.trainer import TRAINER_STATE_NAME

from crossdec.errors import ExistsError, FileError
from crossdec.pretrained import check_no_own_code
from crossdec.storage.folder import MODEL
from crossdec.system.atomic import new_file, new_text_file, scratch_folder
from crossdec.system.outputs import Output, claim_folder
from crossdec.training.checkpoint import BEFORE_DECAY, STATE_FILE, damage, latest_checkpoint, load_state
from crossdec.training.recipe.curves import draw_curves

SETTINGS, RESULTS, LOG, CURVES = "settings.json", "train_results.json", "log.jsonl", "curves.svg"
BACK_TRANSLATED, DISTILLED = "back-translated.jsonl", "distilled*.jsonl"
RUN_FILES = (LOG, CURVES, BACK_TRANSLATED, DISTILLED)
PEAK = f"{BEFORE_DECAY}.zip"  # a finished run's last checkpoint at the peak rate
CHECKPOINT = re.compile(rf"checkpoint-\d+|{BEFORE_DECAY}")
# The scratch folders that a killed run leaves.
UNFINISHED = re.compile(r"\.(checkpoint-\d+|before-decay|model)-\w{8}")


class OutputFolder:
    """Any process may read it. Only the one that has claimed it writes."""

    output: Output

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self, *, overwrite: bool, resume: bool) -> Iterator[None]:
        ours = bool(self.settings())
        kind = replace(MODEL, marks=(*MODEL.marks, SETTINGS)) if ours else MODEL
        with claim_folder(self.path, kind, overwrite=overwrite or ours) as self.output:
            if ours and not (resume or overwrite):
                unfinished = "an unfinished run; pass `resume` to go on"
                state = "a model; choose another folder" if self.finished() else unfinished
                raise ExistsError(f"{self.path} exists and holds {state}, or replace it with `overwrite`.")
            check_no_own_code(self.path)
            for checkpoint in self.checkpoints():  # the trainer would rotate it away with its own
                if not (ours and (checkpoint / STATE_FILE).is_file()):
                    raise ExistsError(f"{checkpoint} was not written by this command; move it elsewhere.")
            yield

    def settings(self) -> dict[str, Any]:
        """Those of the run in this folder, if it holds one: other programs write a settings.json too."""
        with suppress(ValueError, TypeError):
            if {"recipe", "plan"} <= set(settings := self.read(SETTINGS)):
                return settings
        return {}

    def checkpoints(self) -> list[Path]:
        return [entry for entry in self.path.glob("*") if CHECKPOINT.fullmatch(entry.name) and entry.is_dir()]

    def has_model(self) -> bool:
        return (self.path / "config.json").exists()

    def finished(self) -> bool:
        return bool(self.read(RESULTS).get("finished"))

    def read(self, name: str) -> dict[str, Any]:
        file = self.path / name
        return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}

    def write_text(self, name: str, text: str) -> None:
        with new_text_file(self.path / name) as file:
            file.write(text)
        self.output.record(name)

    def write(self, name: str, content: dict[str, Any]) -> None:
        self.write_text(name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def copy_in(self, source: Path) -> None:
        with source.open("rb") as content, new_file(self.path / source.name) as file:
            shutil.copyfileobj(content, file)
        self.output.record(source.name)

    def write_log(self, history: list[dict[str, float]]) -> None:
        self.write_text(LOG, "".join(json.dumps(entry) + "\n" for entry in history))

    def write_curves(self, history: list[dict[str, float]]) -> None:
        self.write_text(CURVES, draw_curves(history))

    def begin(self, settings: dict[str, Any], *, resuming: bool) -> None:
        """An earlier model stays until the new one is ready; its run's other files go now."""
        if self.settings():
            delete([entry for entry in self.path.iterdir() if UNFINISHED.fullmatch(entry.name)])
            (self.path / RESULTS).unlink(missing_ok=True)
        if not resuming:
            delete(self.checkpoints())
            self.output.remove(*RUN_FILES, PEAK)
        self.write(SETTINGS, settings)

    def tidy(self, *, keep_checkpoints: bool) -> None:
        """Leave a finished run as plain files."""
        if (peak := self.path / BEFORE_DECAY).is_dir():
            with (
                new_file(self.path / PEAK) as file,
                zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
            ):
                for entry in sorted(peak.iterdir()):
                    archive.write(entry, entry.name)
            self.output.record(PEAK)
        delete([entry for entry in self.checkpoints() if entry == peak or not keep_checkpoints])

    def can_go_longer(self) -> bool:
        return self.is_at_peak() or (self.path / BEFORE_DECAY).is_dir() or (self.path / PEAK).is_file()

    def is_at_peak(self) -> bool:
        """Whether the rate has yet to fall at the latest checkpoint."""
        if latest := latest_checkpoint(self.path):
            return not load_state(latest).get("decayed", True)
        return not self.finished()

    def rewind(self) -> None:
        """Make the last step at the peak rate the latest checkpoint, so that a longer run goes on from it."""
        if self.is_at_peak():
            return
        with scratch_folder(self.path, f".{BEFORE_DECAY}-") as peak:
            if (self.path / BEFORE_DECAY).is_dir():
                shutil.copytree(self.path / BEFORE_DECAY, peak, dirs_exist_ok=True)
            else:
                with suppress(zipfile.BadZipFile), zipfile.ZipFile(self.path / PEAK) as archive:
                    archive.extractall(peak)
            if fault := damage(peak):
                raise FileError(
                    f"{self.path / PEAK} cannot be resumed: {fault}; fine-tune the model with `base`."
                )
            step = json.loads((peak / TRAINER_STATE_NAME).read_bytes())["global_step"]
            delete([entry for entry in self.checkpoints() if entry.name != BEFORE_DECAY])
            peak.rename(self.path / f"checkpoint-{step}")

    @contextmanager
    def new_model(self) -> Iterator[Path]:
        """Yield a folder whose files then take the place of the earlier model's."""
        try:
            with self.output.replacing(keep=[SETTINGS, *RUN_FILES, PEAK]) as scratch:
                yield scratch
        except SafetensorError as error:
            raise FileError(f"Could not write the model to {self.path} ({error}).") from error


def delete(folders: list[Path]) -> None:
    for folder in folders:
        if folder.is_symlink():  # to one that the user moved away in order to keep it
            folder.unlink()
        else:
            shutil.rmtree(folder)

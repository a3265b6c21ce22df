"""The folder that `crossdec train` writes: settings, checkpoints and a log while it runs, then the model."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from crossdec.errors import ExistsError, FileError
from crossdec.pretrained import check_no_own_code
from crossdec.system.atomic import check_free, new_text_file
from crossdec.training.recipe.curves import draw_curves

SETTINGS, RESULTS, LOG, CURVES = "settings.json", "train_results.json", "log.jsonl", "curves.svg"
CHECKPOINT = re.compile(r"checkpoint-\d+")
UNFINISHED = re.compile(r"\.(checkpoint-\d+|model)-\w+")  # scratch folders that a killed run leaves
# Files of an earlier model that the new one may not replace, and that would be loaded with it.
STALE = re.compile(
    r"adapter|adapter_config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|merges\.txt"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab)\.json|(source|target)\.spm|sentencepiece\.bpe\.model"
    r"|shortlist\.safetensors"
)


@dataclass(frozen=True)
class OutputFolder:
    path: Path

    def check(self, *, overwrite: bool, resume: bool) -> None:
        if not self.settings():
            check_free(self.path, overwrite=overwrite)
        elif not (resume or overwrite):
            state = (
                "a model; choose another folder"
                if self.finished()
                else "an unfinished run; pass `resume` to go on"
            )
            raise ExistsError(f"{self.path} exists and holds {state}, or replace it with `overwrite`.")
        check_no_own_code(self.path)

    def settings(self) -> dict[str, Any]:
        """Those of the run in this folder, if it holds one: other programs write a settings.json too."""
        with suppress(ValueError, TypeError):
            if {"recipe", "plan"} <= set(settings := self.read(SETTINGS)):
                return settings
        return {}

    def has_model(self) -> bool:
        return (self.path / "config.json").exists()

    def finished(self) -> bool:
        return bool(self.read(RESULTS).get("finished"))

    def read(self, name: str) -> dict[str, Any]:
        file = self.path / name
        return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}

    def write(self, name: str, content: dict[str, Any]) -> None:
        with new_text_file(self.path / name) as file:
            print(json.dumps(content, indent=2, ensure_ascii=False), file=file)

    def write_log(self, history: list[dict[str, float]]) -> None:
        with new_text_file(self.path / LOG) as file:
            file.writelines(json.dumps(entry) + "\n" for entry in history)

    def write_curves(self, history: list[dict[str, float]]) -> None:
        with new_text_file(self.path / CURVES) as file:
            file.write(draw_curves(history))

    def begin(self, settings: dict[str, Any], *, resuming: bool) -> None:
        """An earlier model stays until the new one is ready; its run's other files go now."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.remove(UNFINISHED)
        (self.path / RESULTS).unlink(missing_ok=True)
        if not resuming:
            self.remove(CHECKPOINT)
            (self.path / CURVES).unlink(missing_ok=True)
            self.write(SETTINGS, settings)

    def remove(self, names: re.Pattern[str]) -> None:
        for entry in list(self.path.iterdir()):
            if names.fullmatch(entry.name) and entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif names.fullmatch(entry.name):
                entry.unlink()

    @contextmanager
    def new_model(self) -> Iterator[Path]:
        """Yield a folder whose files then move in, config.json last, so that a torn model never loads."""
        with tempfile.TemporaryDirectory(prefix=".model-", dir=self.path) as scratch:
            try:
                yield Path(scratch)
            except SafetensorError as error:
                raise FileError(f"Could not write the model to {self.path} ({error}).") from error
            (self.path / "config.json").unlink(missing_ok=True)
            self.remove(STALE)
            for entry in sorted(Path(scratch).iterdir(), key=lambda entry: entry.name == "config.json"):
                entry.replace(self.path / entry.name)

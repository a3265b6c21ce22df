"""The engine that runs a converted copy in CTranslate2. On a CPU it needs neither torch nor transformers."""

import ctypes
import json
import os
import re
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from crossdec.direction import Direction
from crossdec.engines import Heads, Hypothesis, Rows, led_by
from crossdec.engines.light_tokenizer import read_light_tokenizer
from crossdec.engines.workers import WIDE_MODEL, ProcessLock
from crossdec.errors import FileError, InputError
from crossdec.storage.folder import CTRANSLATE2_WEIGHTS

DESCRIPTION = "crossdec.json"  # what else it takes to run a copy; `write_converted` writes it
MAX_THREADS_A_BATCH = 8  # a decoding step is too short to share among more
LARGE_MODEL = 2**29  # bytes of weights from which they are loaded only once
LARGE_MODEL_THREADS = 4

_ENGINES: "weakref.WeakSet[CTranslate2Engine]" = weakref.WeakSet()


def require_ctranslate2() -> None:
    try:
        import ctranslate2  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"CTranslate2 cannot be imported ({error}); run `pip install ctranslate2`."
        ) from None


def largest_int8() -> int:
    """The largest weight of an int8 matmul. A CPU without VNNI adds pairs of products in only 16 bits."""
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    return 127 if {"AVX512_CLX", "AVX512_ICL"} & set(extensions) else 64  # both include VNNI


def starts_from_tag(config: Any) -> bool:
    """Whether the start token depends on the direction, so that a conversion cannot fix it."""
    return bool(config.language_token_ids) and config.language_tag_position == "decoder_start"


class CTranslate2Engine:
    """Runs the copy in `folder`, whose tokens are named by their ids.

    CTranslate2 fixes the threads of a batch when it loads a model. So a model is loaded once for batches
    side by side and, if a batch ever has the cores to itself, once more for that.
    """

    def __init__(self, folder: Path, device: str | None, cores: int) -> None:
        try:
            described = json.loads((folder / DESCRIPTION).read_bytes())
            self.config, self.settings = SimpleNamespace(**described["config"]), described["settings"]
            self.compute_type, self.alignment_heads = described["compute_type"], described["alignment_heads"]
            self.covered = frozenset(described["covered"])  # by the shortlist
            self.tokenizer = read_light_tokenizer(folder, described["tokenizer_facts"])
            self.is_large = (folder / CTRANSLATE2_WEIGHTS).stat().st_size >= LARGE_MODEL
        except Exception as error:  # `tokenizers` raises plain ones
            raise _damaged(folder, error) from error
        self.folder, self.cores = folder, cores
        self.device, self.device_index = _choose_device(device)
        self.workers = cores if self.device == "cpu" else 1
        if self.is_large:
            self.workers = max(1, self.workers // LARGE_MODEL_THREADS)
        self._translators: dict[int, Any] = {}  # by the number of batches that each runs at once
        self._lock, self._local = ProcessLock(), threading.local()
        _ENGINES.add(self)
        self._translator(1 if self.config.d_model >= WIDE_MODEL and not self.is_large else self.workers)

    def use_threads(self, count: int) -> None:
        """Let the calling thread's next batches use this many cores."""
        self._local.is_alone = count == self.cores

    def search(
        self, sources: Rows, limits: list[int], direction: Direction, beams: int, n_best: int, **settings: Any
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each source, best first, none with more ids than its limit."""
        suppressed = _as_list(self.settings["suppress_tokens"]) + _as_list(settings.get("suppress_tokens"))
        settings = self.settings | direction.generate_options() | settings | {"suppress_tokens": suppressed}
        highest = max(limits)
        found = self._search_up_to(sources, highest, settings, beams, n_best)
        # CTranslate2 has one limit for a batch, so a sentence that reaches its own is searched again.
        for index, limit in enumerate(limits):
            if limit < highest and any(len(each.ids) >= limit for each in found[index]):
                (again,) = self._search_up_to([sources[index]], limit, settings, beams, n_best)
                best = found[index][0]
                found[index] = led_by(best, again, n_best) if len(best.ids) < limit else again
        return found

    def score(self, sources: Rows, labels: Rows, direction: Direction) -> list[float]:
        start = [direction.start_token_id] if starts_from_tag(self.config) else []
        targets = [[*start, *ids[:-1]] for ids in labels]  # CTranslate2 adds <eos>
        results = self._run("score_batch", sources, targets)
        return [sum(result.log_probs[len(direction.tag("first_target")) :]) for result in results]

    def attention(self, sources: Rows, targets: Rows, direction: Direction, heads: Heads) -> list[np.ndarray]:
        """Force each target as a prefix and run one more step. The heads were fixed at conversion."""
        prefix, forced = self._prefix(self.settings | direction.generate_options())
        room = self.config.max_position_embeddings - forced - 1
        targets = [ids[:room] for ids in targets]
        results = self._run(
            "translate_batch",
            sources,
            [prefix + ids for ids in targets],
            beam_size=1,
            min_decoding_length=0,
            max_decoding_length=forced + max(map(len, targets)) + 1,
            return_attention=True,
            return_end_token=True,
        )
        return [
            np.array(result.attention[0][forced : forced + len(ids) + 1], dtype=np.float32)
            for result, ids in zip(results, targets, strict=True)
        ]

    def _search_up_to(
        self, sources: Rows, limit: int, settings: dict[str, Any], beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        prefix, forced = self._prefix(settings)
        longest = min(limit + forced, self.config.max_position_embeddings)
        shortest = settings["min_new_tokens"]
        shortest = settings["min_length"] - 1 if shortest is None else shortest
        eos = _as_list(settings["eos_token_id"])
        size = self.config.target_vocab_size
        banned = [[token] for token in settings["suppress_tokens"] if 0 <= token < size]
        banned += [word for word in settings["bad_words_ids"] or [] if len(word) > 1 or word[0] not in eos]
        results = self._run(
            "translate_batch",
            sources,
            [prefix] * len(sources) if prefix else [],
            beam_size=beams,
            num_hypotheses=n_best,
            length_penalty=settings["length_penalty"],
            no_repeat_ngram_size=settings["no_repeat_ngram_size"],
            suppress_sequences=_names(banned, size),
            end_token=eos,
            max_decoding_length=longest,
            min_decoding_length=min(max(shortest, 0), longest),
            use_vmap=all(map(self.covered.issuperset, sources)),
            return_scores=True,
        )
        return [
            [
                Hypothesis(list(map(int, tokens[forced:])), score)
                for tokens, score in zip(result.hypotheses, result.scores, strict=True)
            ]
            for result in results
        ]

    def _prefix(self, settings: dict[str, Any]) -> tuple[list[int], int]:
        """The tokens that every target begins with, and how many of them the decoder has to write."""
        forced = _as_list(settings["forced_bos_token_id"])
        start = [settings["decoder_start_token_id"]] if starts_from_tag(self.config) else []
        return start + forced, len(forced)

    def _run(self, method: str, sources: Rows, targets: Rows, **options: Any) -> Any:
        """Call a method of CTranslate2's translator on one batch."""
        if max(map(len, sources)) > (positions := self.config.max_position_embeddings):
            raise InputError(f"A source has more tokens than max_position_embeddings={positions}; split it.")
        batch = _names(sources, self.config.vocab_size), _names(targets, self.config.target_vocab_size)
        is_alone = getattr(self._local, "is_alone", False) and not self.is_large
        translator = self._translator(1 if is_alone else self.workers)
        return getattr(translator, method)(*batch, max_input_length=0, **options)

    def _translator(self, workers: int) -> Any:
        """The model as loaded for that many batches at once."""
        with self._lock:
            if workers not in self._translators:
                # Another process replaces the copy when the model changes; the one in memory still serves.
                if self._translators and not self.folder.is_dir():
                    return next(iter(self._translators.values()))
                self._translators[workers] = self._load(workers)
            return self._translators[workers]

    def _load(self, workers: int) -> Any:
        import ctranslate2

        try:
            translator = ctranslate2.Translator(
                str(self.folder),
                device=self.device,
                device_index=self.device_index,
                compute_type=self.compute_type,
                inter_threads=workers,
                intra_threads=min(self.cores // workers, MAX_THREADS_A_BATCH),
            )
            if self.device == "cuda":  # cuBLAS is loaded at the first matmul
                translator.score_batch([["0"]], [["0"]])
        except (RuntimeError, ValueError) as error:
            if "compute type" in str(error):
                raise InputError(
                    f"CTranslate2 cannot compute in {self.compute_type} on this {self.device}; "
                    "choose another `dtype`, or use `engine=torch`."
                ) from error
            if self.device == "cuda" and re.search(r"cublas|cudnn|cuda", str(error), re.IGNORECASE):
                raise InputError(
                    f"CTranslate2 cannot use the GPU ({error}). It needs the libraries of CUDA 12: run "
                    "`pip install nvidia-cublas-cu12` and add that package's lib folder to LD_LIBRARY_PATH, "
                    "or use `device=cpu` or `engine=torch`."
                ) from error
            raise _damaged(self.folder, error) from error
        return translator


def _choose_device(name: str | None) -> tuple[str, int]:
    import ctranslate2

    if name == "cpu" or (name is None and not ctranslate2.get_cuda_device_count()):
        return "cpu", 0

    # Importing torch also loads the CUDA libraries that came with it, where CTranslate2 then finds them.
    from crossdec.system.devices import choose_device

    device = choose_device(name)
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"CTranslate2 cannot run on {device}; use `device=cpu` or `engine=torch`.")
    return device.type, device.index or 0


def _names(rows: Rows, vocab_size: int) -> list[list[str]] | None:
    """The ids as a copy's tokens, or None for no rows. CTranslate2 would take a wrong id for <unk>."""
    if any(ids and not 0 <= min(ids) <= max(ids) < vocab_size for ids in rows):
        raise InputError(f"A token's id is outside the vocabulary: vocab_size={vocab_size}.")
    return [list(map(str, ids)) for ids in rows] or None


def _damaged(folder: Path, error: Exception) -> FileError:
    return FileError(f"CTranslate2 cannot load {folder} ({error}); delete it to convert again.")


def _as_list(ids: int | list[int] | None) -> list[int]:
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)


def _abandon_translators() -> None:
    """Leak the translators in a forked child, where a destructor would wait for the parent's threads."""
    for engine in _ENGINES:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine._translators))
        engine._translators = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_translators)

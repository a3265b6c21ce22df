"""`Translator`: text in, text out."""

import logging
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from crossdec.hub.folder import load_model
from crossdec.hub.hardware import allowed_cores
from crossdec.translation.directions import choose_direction
from crossdec.translation.engines import DEFAULT_BEAM_THRESHOLD, open_engine
from crossdec.translation.scoring import log_probabilities
from crossdec.translation.workers import Workers

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    text: str
    score: float


class Translator:
    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        engine: str = "torch",
        source_lang: str | None = None,
        target_lang: str | None = None,
        int8: bool = False,
        beam_threshold: float | None = DEFAULT_BEAM_THRESHOLD,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        threads: int | None = None,
    ) -> None:
        if model is None:
            raise ValueError("No model was named; give --model the folder that `crossdec train` wrote.")
        self._model, self._tokenizer = load_model(model, device=device, dtype=dtype)
        self._direction = choose_direction(self._model.config, source_lang, target_lang)
        self.source_lang, self.target_lang = self._direction.source_lang, self._direction.target_lang
        cores = threads or allowed_cores()
        self._workers = Workers(cores if self._model.device.type == "cpu" else 1, cores)
        self._engine = open_engine(
            engine,
            self._model,
            self._tokenizer,
            int8=int8,
            beam_threshold=beam_threshold,
            workers=self._workers.count,
            threads=cores // self._workers.count,
        )
        self._lock = threading.Lock()

    def translate(self, texts: Iterable[str], *, beams: int = 4, split: bool = True) -> list[str]:
        return [found[0].text for found in self.n_best(texts, 1, beams=beams)]

    def n_best(self, texts: Iterable[str], n: int, *, beams: int | None = None) -> list[list[Candidate]]:
        texts, config = list(texts), self._model.config
        if not texts:
            return []
        with self._lock:
            sources = self._direction.encode_sources(self._tokenizer, texts)
        most = config.max_position_embeddings - 3
        limits = [most if config.task == "text2text" else min(most, 3 * len(ids) + 10) for ids in sources]
        found = self._workers.run(
            lambda rows: self._engine.search(
                [sources[i] for i in rows], [limits[i] for i in rows], self._direction, beams or max(4, n), n
            ),
            [len(ids) for ids in sources],
            1024,
        )
        with self._lock:
            return [
                [
                    Candidate(
                        " ".join(self._tokenizer.decode(one.ids, skip_special_tokens=True).split()), one.score
                    )
                    for one in hypotheses
                ]
                for hypotheses in found
            ]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        with self._lock:
            left = self._direction.encode_sources(self._tokenizer, list(sources))
            right = self._direction.encode_targets(self._tokenizer, list(targets))
        return self._workers.run(
            lambda rows: log_probabilities(
                self._model, [left[i] for i in rows], [right[i] for i in rows], self._direction
            ),
            [max(len(a), len(b)) for a, b in zip(left, right, strict=True)],
            1024,
        )

"""Searching with examples. Their keys are made when they are first needed, and kept in the private cache."""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from crossdec.direction import Direction
from crossdec.engines import SEARCH_TOKENS, Example, Guide, Hypothesis, Rows
from crossdec.engines.neighbours import NeighbourDecoding, Standardiser
from crossdec.engines.torch_engine import TorchEngine
from crossdec.engines.workers import Workers, batches
from crossdec.errors import CrossDecError
from crossdec.system.outputs import private_cache

logger = logging.getLogger(__name__)

CACHE_FILE = "keys-1.sqlite"  # raise its number when the same example would get other keys
MAX_CACHED = 50_000  # examples of all models, of which the oldest go
STATE_TOKENS = 1024  # in a CPU's batch of examples
PROBE_LIMIT = 10  # tokens


class Datastore:
    """Decodes with examples, in one direction of a torch engine."""

    def __init__(self, engine: TorchEngine, workers: Workers, direction: Direction, probes: Rows) -> None:
        """`probes` are any sources. The model's states are standardised as they vary in translating those."""
        self._engine, self._workers, self._direction = engine, workers, direction

        def states(sources: Rows) -> list[Tensor]:
            found = engine.search(sources, [PROBE_LIMIT] * len(sources), direction, 1, 1)
            tag, eos = direction.tag("first_target"), engine.model.config.eos_token_id
            return engine.states(sources, [[*tag, *best.ids, eos] for (best,) in found], direction)

        sample = workers.run(states, probes, lengths=[1] * len(probes), max_tokens=len(probes))
        self._standardise = Standardiser(torch.cat(sample))
        # What a hook or an unmerged adapter does is not in the weights, so such a model's keys are not kept.
        self._cache = engine.steps[0] and KeyCache(engine.model, (probes, direction.generate_options()))

    def search(
        self, sources: Rows, limits: list[int], guides: list[Guide], *, beams: int, **settings: Any
    ) -> list[list[Hypothesis]]:
        """Return all the hypotheses that finish when each source is decoded with its guide, best first."""

        def job(sources: Rows, limits: list[int], guides: list[Guide]) -> list[list[Hypothesis]]:
            found = self._keys({example for guide in guides for example in guide.examples})
            joined = (np.concatenate([found[example] for example in guide.examples]) for guide in guides)
            keys = [torch.from_numpy(own).to(self._engine.device, torch.float32) for own in joined]
            wrap = partial(NeighbourDecoding, guides, keys, self._standardise)
            return self._engine.search_through(wrap, sources, limits, self._direction, beams, **settings)

        lengths = list(map(len, sources))
        budget = SEARCH_TOKENS["torch"] // 2 // max(beams, 4)  # the keys take more room than the beams
        return self._workers.run(job, sources, limits, guides, lengths=lengths, max_tokens=budget)

    def _keys(self, examples: set[Example]) -> dict[Example, np.ndarray]:
        """Return each example's keys in float16, so that those from the cache equal the new ones."""
        kept, made = self._cache.read(examples) if self._cache else {}, {}
        missing = sorted(examples - kept.keys())
        lengths = [max(len(one.source), len(one.labels)) for one in missing]
        for rows in batches(lengths, STATE_TOKENS * self._workers.scale):
            batch = [missing[row] for row in rows]
            sources, labels = [list(one.source) for one in batch], [list(one.labels) for one in batch]
            for example, states in zip(
                batch, self._engine.states(sources, labels, self._direction), strict=True
            ):
                made[example] = self._standardise(states).half().cpu().numpy()
        if self._cache and (new := {example: keys for example, keys in made.items() if example.may_be_kept}):
            self._cache.write(new)
        return kept | made


class KeyCache:
    """A model's keys on the disk, under a hash of the model, the `rest` that they depend on and the ids."""

    def __init__(self, model: Any, rest: object) -> None:
        self._model = xxhash.xxh3_128(repr((model.config.to_json_string(), rest)).encode())
        for weight in model.parameters():
            self._model.update(weight.detach().cpu().contiguous().view(torch.uint8).numpy())
        self._has_failed = False

    def read(self, examples: Iterable[Example]) -> dict[Example, np.ndarray]:
        named = {self._name(example): example for example in examples}
        rows = self._run(*(("SELECT * FROM keys WHERE name = ?", (name,)) for name in named))
        found = ((named[name], np.frombuffer(content, np.float16)) for name, content in rows)
        return {example: keys.reshape(len(example.labels), -1) for example, keys in found}

    def write(self, made: dict[Example, np.ndarray]) -> None:
        rows = ((self._name(example), keys.tobytes()) for example, keys in made.items())
        trim = "DELETE FROM keys WHERE rowid <= (SELECT max(rowid) FROM keys) - ?", (MAX_CACHED,)
        self._run(*(("INSERT OR IGNORE INTO keys VALUES (?, ?)", row) for row in rows), trim)

    def _name(self, example: Example) -> bytes:
        digest = self._model.copy()
        digest.update(repr((example.source, example.labels)).encode())
        return digest.digest()

    def _run(self, *statements: tuple[str, tuple[Any, ...]]) -> list[Any]:
        """Run them as one transaction, and return their rows. A cache that fails only costs time."""
        try:
            with closing(sqlite3.connect(private_cache("memory") / CACHE_FILE)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS keys (name BLOB UNIQUE, content BLOB)")
                database.execute("BEGIN")
                return [row for statement in statements for row in database.execute(*statement)]
        except (sqlite3.Error, OSError, CrossDecError) as error:
            if not self._has_failed:
                logger.warning("The memory's cache, %s, is not used: %s", CACHE_FILE, error)
            self._has_failed = True
            return []

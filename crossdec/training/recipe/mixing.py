"""How often each pair is drawn: the corpora's shares, the final stage, and a short run's choice of pairs."""

import uuid
from collections import defaultdict
from collections.abc import Sequence

import datasets
import numpy as np
import pyarrow as pa

from crossdec.data.cleaning import BLOCK
from crossdec.data.selection import usefulness
from crossdec.training.recipe.cache import Cache, read_table, write_table
from crossdec.training.recipe.corpora import Corpora, Languages
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import Stage
from crossdec.training.recipe.tokenizing import Encoded

FINAL_SHARE = 0.2
FREE_PASSES = 4  # up to here a repeated pair is worth nearly as much as a new one (Muennighoff et al., 2023)
BOOSTS = (2, 16)  # bounds on how much more often a small corpus's pairs are drawn than a large one's
SLACK = 2  # a stage chooses this many times the pairs that it should reach, since its speed is a guess
NARROWEST = 0.1  # and at least this share of a corpus
COLUMNS = ("weight", "final_weight")
RANKS = "ranks.npy"


def plan_stages(options: Options, corpora: Corpora, epochs: float) -> list[Stage]:
    """`epochs` is the number of passes over all the text that the budget should buy."""
    sizes = np.array([pairs.size for pairs in corpora.train])

    def stage(share: float, given: Sequence[float] | None) -> Stage:
        boosts = corpora.spread(given) if given else balanced(corpora, options.temperature, epochs)
        weights = np.array(direction_weights(corpora, boosts, options.temperature))
        expected = share * epochs * weights * sizes.sum() / (weights * sizes).sum()
        chosen = np.clip(SLACK * expected, NARROWEST, 1) if options.select else np.ones(len(sizes))
        # An epoch shrinks with the choice, so that it does not hold the chosen pairs several times over.
        weights *= chosen[(weights * sizes).argmax()] / chosen
        return Stage(share, weights.tolist(), chosen.tolist(), expected.tolist())

    final = options.final_share
    if final is None:
        choosing = options.valid and min(stage(1, options.weights).chosen) < 1
        final = FINAL_SHARE if options.final_weights or choosing else 0.0
    first = stage(1 - final, options.weights)
    return [first, stage(final, options.final_weights or options.weights)] if final else [first]


def first_format_stages(options: Options, corpora: Corpora) -> list[Stage]:
    """The mix of a run whose settings have format 1, and so store none."""
    boosts = corpora.spread(options.weights or [1.0] * len(options.corpora))
    weights = direction_weights(corpora, boosts, options.temperature)
    return [Stage(1.0, weights, [1.0] * len(weights), [])]


def balanced(corpora: Corpora, temperature: float, epochs: float) -> list[float]:
    """Within a direction a corpus's share follows size^(1/temperature), unless that repeats it too often."""
    largest: dict[Languages, int] = defaultdict(int)
    for pairs in corpora.train:
        largest[pairs.languages] = max(largest[pairs.languages], pairs.size)
    most = float(np.clip(FREE_PASSES / epochs, *BOOSTS))
    real = corpora.train[: len(corpora.train) - corpora.synthetic]
    boosts = [min((largest[pairs.languages] / pairs.size) ** (1 - 1 / temperature), most) for pairs in real]
    return boosts + [1.0] * corpora.synthetic  # however few, they are worth no more than real pairs


def direction_weights(corpora: Corpora, boosts: Sequence[float], temperature: float) -> list[float]:
    """How often each corpus's pairs come up in an epoch. A direction's share follows size^(1/temperature)."""
    sizes: dict[Languages, float] = defaultdict(float)
    for pairs, boost in zip(corpora.train, boosts, strict=True):
        sizes[pairs.languages] += len(pairs) * boost
    largest = max(sizes.values())
    weights = [
        boost and boost * (largest / sizes[pairs.languages]) ** (1 - 1 / temperature)
        for pairs, boost in zip(corpora.train, boosts, strict=True)
    ]
    # Only their ratios matter: keep an epoch as long as the corpora.
    counts = np.array([len(pairs) for pairs in corpora.train])
    return (np.array(weights) * counts.sum() / (counts * weights).sum()).tolist()


def mix(
    corpora: Corpora, ids: Encoded, stages: list[Stage], vocab_size: int, cache: Cache
) -> datasets.Dataset:
    """The corpora's token ids in one dataset, with a column of weights for each stage."""

    def weighted(index: int) -> datasets.Dataset:
        pairs, rows = corpora.train[index], ids.train[index]
        places = np.zeros(len(rows), np.float32)
        if any(stage.chosen[index] < 1 and stage.weights[index] for stage in stages):
            named = [
                at for at in range(corpora.given_valid) if corpora.valid[at].languages == pairs.languages
            ]
            like = datasets.concatenate_datasets([ids.valid[at] for at in named]) if named else None
            key = [ids.keys[index], [corpora.valid[at].key for at in named]]
            folder = cache.entry(
                "ranks", key, pairs.size, lambda new: np.save(new / RANKS, usefulness(rows, like, vocab_size))
            )
            places = np.load(folder / RANKS, mmap_mode="r")
        schema = pa.schema([(name, pa.float64()) for name in COLUMNS[: len(stages)]])
        blocks = (places[start : start + BLOCK] for start in range(0, len(places), BLOCK))
        batches = (
            pa.record_batch(
                [(block < stage.chosen[index]) * stage.weights[index] for stage in stages], schema
            )
            for block in blocks
        )
        write_table(file := cache.scratch / f"weights-{uuid.uuid4().hex}.arrow", schema, batches)
        return datasets.concatenate_datasets([rows, read_table(file)], axis=1)

    return datasets.concatenate_datasets([weighted(index) for index in range(len(corpora.train))])


def describe(stages: list[Stage], corpora: Corpora) -> list[str]:
    """A line for each corpus, with its part in each stage."""
    sizes = np.array([pairs.size for pairs in corpora.train])

    def part(stage: Stage, index: int) -> str:
        count, chosen = stage.passes[index], stage.chosen[index]
        share = count * sizes[index] / (sizes * stage.passes).sum()
        over = f" over its best {chosen:.0%}" if chosen < 1 else ""
        return f"{share:.1%} of the text, {passes(count / chosen)}{over}" if count else "unused"

    return [
        f"{pairs.name}: {len(pairs):,} pairs; {part(stages[0], index)}"
        + "".join(f"; in the last {final.share:.0%}, {part(final, index)}" for final in stages[1:])
        + "."
        for index, pairs in enumerate(corpora.train)
    ]


def passes(count: float) -> str:
    return f"{count:,.0f} passes" if count >= 10 else f"{count:.2g} passes"

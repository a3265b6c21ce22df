"""Reading a run's corpora in each direction, and splitting them into training and validation pairs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_64

from crossdec.data.cleaning import Pairs, clean, drop_overlap, hold_out
from crossdec.data.corpus import load_corpus
from crossdec.data.readers.request import LanguagesAbsent
from crossdec.errors import InputError
from crossdec.training.recipe.options import Options

logger = logging.getLogger(__name__)

Languages = tuple[str, str]
NO_LANGUAGES: Languages = ("source", "target")
SAMPLE_BYTES = 50_000_000  # of text, for learning a tokenizer


@dataclass(frozen=True)
class Corpora:
    train: list[tuple[Pairs, float]]  # with the weight that the user gave
    valid: list[Pairs]

    def sample(self) -> Iterator[str]:
        """Both sides of the training pairs, evenly thinned if they are many."""
        stride = -(-self.size() * 2 // SAMPLE_BYTES) or 1
        for pairs, _ in self.train:
            for sources, targets in pairs[np.arange(0, len(pairs), stride)].texts():
                yield from sources + targets

    def size(self) -> int:
        """Bytes on one side of the training pairs."""
        return sum(int(pairs.sizes.sum()) for pairs, _ in self.train) // 2

    def fingerprints(self) -> dict[str, str]:
        def describe(parts: list[Pairs]) -> str:
            digest = xxh3_64()
            for pairs in parts:
                digest.update(pairs.hashes.tobytes())
            return f"{sum(map(len, parts)):,} pairs with digest {digest.hexdigest()}"

        return {
            "the training data": describe([p for p, _ in self.train]),
            "the validation data": describe(self.valid),
        }


def prepare_corpora(options: Options, directions: list[Languages]) -> Corpora:
    translating = directions != [NO_LANGUAGES]
    weights = options.weights or [1.0] * len(options.corpora)
    train = [
        (clean(pairs, check_ratio=translating) if options.clean else pairs, weight)
        for location, weight in zip(options.corpora, weights, strict=True)
        for pairs in read(location, directions, options)
    ]
    for pairs, _ in train:
        if not len(pairs):
            raise InputError(f"{pairs.name} has no pair with text on both sides.")

    valid = [pairs for location in options.valid or [] for pairs in read(location, directions, options)]
    for direction in directions:
        places = [index for index, (pairs, _) in enumerate(train) if pairs.languages == direction]
        if not places:
            raise InputError(f"No corpus has {'-'.join(direction)}; add one or take that pair out.")
        if not any(pairs.languages == direction for pairs in valid):
            # From the first corpus, which is the trusted one when later ones are synthetic.
            pairs, weight = train[places[0]]
            kept, held = hold_out(pairs)
            train[places[0]] = kept, weight
            valid.append(held)
    if options.clean:
        train = [(drop_overlap(pairs, valid, either_side=translating), weight) for pairs, weight in train]
    return Corpora(train, valid)


def read(location: str, directions: list[Languages], options: Options) -> list[Pairs]:
    """The corpus in each direction that it has."""
    found: dict[Languages, Pairs] = {}
    absent = {}
    for direction in directions:
        name = f"{location} {'-'.join(direction)}" if len(directions) > 1 else location
        # Read once for both directions: a table without a header does not say which column is which.
        if reverse := found.get(direction[::-1]):
            found[direction] = replace(reverse.reversed(), name=name)
            continue
        languages = (
            {} if direction == NO_LANGUAGES else {"source_lang": direction[0], "target_lang": direction[1]}
        )
        try:
            dataset = load_corpus(
                location,
                **languages,
                encoding=options.encoding,
                source_column=options.source_column,
                target_column=options.target_column,
            )
        except LanguagesAbsent as error:
            absent["-".join(direction)] = error
            continue
        pairs = Pairs.measure(name, dataset, direction)
        for other in found.values():
            if any(np.array_equal(other.hashes, each.hashes) for each in (pairs, pairs.reversed())):
                raise InputError(
                    f"{location} reads the same as {'-'.join(other.languages)} and as {'-'.join(direction)}; "
                    "give it a header that names its languages, or leave out one of the two."
                )
        found[direction] = pairs
    if not found:
        raise next(iter(absent.values()))
    if absent:
        logger.info("%s has no %s.", location, " or ".join(absent))
    return list(found.values())

"""Reading a run's corpora in each direction, and splitting them into training and validation pairs."""

import logging
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from xxhash import xxh3_64

from crossdec.configuration import CrossDecConfig
from crossdec.data.audit import refuse_swapped, warn_if_suspect
from crossdec.data.cleaning import Measures, Pairs, clean, drop_overlap, hold_out
from crossdec.data.corpus import (
    BINARY_READERS,
    TEXT_READERS,
    corpus_files,
    distinct_corpora,
    is_saved_dataset,
    load_corpus,
    write_table,
)
from crossdec.data.readers import LanguagesAbsent, find_both, listed
from crossdec.data.readers.columns import role
from crossdec.errors import InputError
from crossdec.formats import extension_of
from crossdec.storage.folder import CONFIG
from crossdec.system.options import ReadingOptions
from crossdec.text.languages import base_language, find_language
from crossdec.training.recipe import headline
from crossdec.training.recipe.cache import Cache, file_digests
from crossdec.training.recipe.options import Options
from crossdec.translation.project import counted

logger = logging.getLogger(__name__)

Languages = tuple[str, str]
NO_LANGUAGES: Languages = ("source", "target")
TEXT = "text.arrow"
AUDITED = 3  # of the largest corpora, since each takes some seconds

# In a folder of corpora.
TABLES = (".tsv", ".csv")
CORPUS_SUFFIXES = {*TEXT_READERS, *BINARY_READERS, *TABLES} - {".pot"}
NAMED_PAIR = re.compile(r"(?<![^\W_])([a-z]{2})[-_]([a-z]{2})(?![^\W_])")
ALIGNED = re.compile(
    r"(?P<prefix>.+?)[._-](?P<ending>[a-z]+(?:[_-](?:[A-Z]{2}|[A-Z][a-z]{3}))?)(\.txt)?(\.gz)?"
)
SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<valid>valid|validation|val|dev)|(?P<test>test|devtest|newstest|tst))(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Corpora:
    """The text of a run, cleaned and split, and the cache for what is made from it."""

    directions: list[Languages]  # in the user's order
    train: list[Pairs]  # each corpus in each direction that it has
    origins: list[int]  # for each of those, the corpus's place among those that the user named
    valid: list[Pairs]
    given_valid: int  # how many of those the user named; the rest were held out
    cache: Cache
    offered: int  # training pairs before any was dropped
    synthetic: int = 0  # how many entries at the end of `train` a model wrote

    @property
    def real(self) -> list[Pairs]:
        """The entries of `train` that no model wrote."""
        return self.train[: len(self.train) - self.synthetic]

    def characters(self) -> Counter[str]:
        """Counts how often the training pairs hold each character."""
        counts = np.zeros(sys.maxunicode + 1, np.int64)
        for sources, targets in (texts for pairs in self.train for texts in pairs.texts()):
            found = np.bincount(np.frombuffer("".join(sources + targets).encode("utf-32-le"), "<u4"))
            counts[: len(found)] += found
        return Counter({chr(code): int(counts[code]) for code in np.flatnonzero(counts)})

    def sample(self, size: int) -> Iterator[str]:
        """Yields both sides of the training pairs, evenly thinned to about `size` bytes."""
        stride = math.ceil(2 * self.size / size) or 1
        for pairs in self.train:
            for sources, targets in pairs[::stride].texts():
                yield from sources + targets

    @property
    def size(self) -> int:
        """The number of bytes on one side of the training pairs."""
        return sum(pairs.size for pairs in self.train) // 2

    @property
    def translating(self) -> bool:
        return self.directions != [NO_LANGUAGES]

    @property
    def task(self) -> str:
        return "translation" if self.translating else "text2text"

    def cached(self, kind: str, key: Any, build: Callable[[Path], Any]) -> Path:
        """Returns the cache's entry for something that is made from all of the training pairs."""
        return self.cache.entry(kind, [[pairs.key for pairs in self.train], key], self.size, build)

    def fingerprints(self) -> dict[str, str]:
        """Describes the training and validation pairs, so that a resumed run notices other data."""

        def describe(parts: list[Pairs]) -> str:
            digest = xxh3_64()
            for pairs in parts:
                digest.update(pairs.hashes.tobytes())
            return f"{sum(map(len, parts)):,} pairs with digest {digest.hexdigest()}"

        return {"the training data": describe(self.train), "the validation data": describe(self.valid)}


def thinned(pairs: Pairs, most: float) -> Pairs:
    """Returns up to `most` of the pairs, evenly spread over them."""
    return pairs[:: math.ceil(len(pairs) / most) or 1]


def each_pair(pairs: Pairs) -> Iterator[tuple[str, str]]:
    """Yields each source with its target."""
    for sides in pairs.texts():
        yield from zip(*sides, strict=True)


def language_codes(languages: Languages) -> tuple[str | None, str | None]:
    """Returns a direction as `source_lang` and `target_lang`, which text2text leaves out."""
    return (None, None) if languages == NO_LANGUAGES else languages


def choose_languages(options: Options, base: CrossDecConfig | None) -> list[Languages]:
    """Returns the directions to train, in the user's codes."""
    source, target = options.source_lang, options.target_lang
    named = options.pairs or source or target
    if (options.task or (base.task if base and not named else "translation")) == "text2text":
        if named:
            raise InputError("`task=text2text` takes `source_column` and `target_column`, not languages.")
        return [NO_LANGUAGES]
    if options.pairs:
        return list(dict.fromkeys(options.pairs))
    if source and target:
        return [(source, target)]
    for taught in base.language_pairs if base else []:
        codes = zip((source, target), taught, strict=True)
        if all(not code or find_language(code, [own]) for code, own in codes):
            return [(source or taught[0], target or taught[1])]
    raise InputError("Name the languages with `source_lang` and `target_lang`, or use `task=text2text`.")


def prepare_corpora(
    options: Options, directions: list[Languages], cache: Cache, *, valid_from_all: bool = True
) -> Corpora:
    """Reads and cleans the corpora, and holds out pairs for each direction that has no validation set."""
    translating = directions != [NO_LANGUAGES]
    train, origins, as_read, read = [], [], [], 0
    valid: list[Pairs] = []
    distinct = distinct_corpora(options.corpora, encoding=options.encoding)
    for origin, location in enumerate(options.corpora):
        if location not in distinct:  # fr.json after en.json, which stands for both
            continue
        corpora, own_valid = read_location(location, directions, options, cache)
        valid += chain(*own_valid)
        for found in corpora:
            as_read.append(found[0])
            read += sum(map(len, found))
            train += [clean(pairs, check_ratio=translating) if options.clean else pairs for pairs in found]
            origins += [origin] * len(found)
    for pairs in train:
        if not len(pairs):
            raise InputError(f"{pairs.name} has no pair with text on both sides.")
    headline.info(f"Read {counted(read, 'pair')} from {counted(len(as_read), 'corpus', 'corpora')}.")
    if translating:
        for pairs in sorted(as_read, key=lambda pairs: -pairs.size)[:AUDITED]:
            warn_if_dirty(pairs, cache)

    for location in distinct_corpora(options.valid or [], encoding=options.encoding):
        valid += chain(*read_location(location, directions, options, cache, validating=True)[0])
    given_valid = len(valid)
    for direction in directions:
        places = [index for index, pairs in enumerate(train) if pairs.languages == direction]
        if not places:
            raise InputError(f"No corpus has {'-'.join(direction)}; add one or take that pair out.")
        if not any(pairs.languages == direction for pairs in valid):
            places = places if valid_from_all else places[:1]
            left, held = hold_out([train[place] for place in places])
            for place, pairs in zip(places, left, strict=True):
                read -= len(train[place]) - len(pairs)
                train[place] = pairs
            valid += held
    if options.clean:
        train = [drop_overlap(pairs, valid, either_side=translating) for pairs in train]
    return Corpora(directions, train, origins, valid, given_valid, cache, read)


def read_location(
    location: str, directions: list[Languages], options: Options, cache: Cache, *, validating: bool = False
) -> tuple[list[list[Pairs]], list[list[Pairs]]]:
    """Reads a corpus or a folder's corpora, each in its directions, and the folder's own validation sets."""
    root = Path(location).expanduser()
    # A saved dataset, catalogues, and two aligned files that share the folder's name are each one corpus.
    if not root.is_dir() or len(corpus_files(str(root.absolute()), encoding=options.encoding)) > 1:
        return [read_corpus(location, directions, options, cache)], []
    corpora, others = corpora_in(root, directions, options.output.resolve())
    parts: dict[str | None, list[Path]] = defaultdict(list)
    for path in map(Path, distinct_corpora(list(map(str, corpora)), encoding=options.encoding)):
        split = SPLIT.search(path.relative_to(root).as_posix())
        parts[split.lastgroup if split else "train"].append(path)

    def tell(message: str, paths: Collection[Path]) -> None:
        if paths:
            headline.info(message, listed(path.relative_to(root).as_posix() for path in paths))

    def read(paths: list[Path], message: str) -> list[list[Pairs]]:
        found = {}
        for path in paths:
            if own := named_directions(path.relative_to(root), directions):
                with suppress(LanguagesAbsent):
                    found[path] = read_corpus(str(path), own, options, cache)
        others.extend(path for path in paths if path not in found)
        tell(message, found)
        return list(found.values())

    train = [] if validating else read(parts["train"], "Found %s to train on.")
    if options.valid and not validating:
        valid = []
        tell("Leaving out %s, named as validation pairs, since there is a `valid`.", parts["valid"])
    else:
        valid = read(parts["valid"] or (parts["train"] if validating else []), "Found %s to validate on.")
    tell("Leaving out %s, named as test pairs.", parts["test"])
    tell("Leaving out %s, not known as a corpus in these languages.", others)
    if not (valid if validating else train):
        raise InputError(
            f"{location} holds no corpus to {'validate' if validating else 'train'} on in these languages; "
            "name a file in it or the prefix of two aligned files."
        )
    return (valid, []) if validating else (train, valid)


def named_directions(path: Path, directions: list[Languages]) -> list[Languages]:
    """Returns the directions that a file's path allows. A table such as news.de-en.tsv may have no header."""
    named = [codes for codes in NAMED_PAIR.findall(path.as_posix()) if all(map(base_language, codes))]
    if not named or extension_of(path) not in TABLES or directions == [NO_LANGUAGES]:
        return directions
    return [each for each in directions if find_both(each, list(named[-1]))]


def corpora_in(folder: Path, directions: list[Languages], output: Path) -> tuple[list[Path], list[Path]]:
    """Returns the corpora in a folder and below it, and the other files. It skips models and hidden files."""
    corpora, others = [], []
    aligned: dict[str, dict[str, Path]] = defaultdict(dict)  # by their prefix and their ending
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            if extension_of(path) in CORPUS_SUFFIXES:
                corpora.append(path)
            elif match := ALIGNED.fullmatch(path.name):
                aligned[match["prefix"]][match["ending"]] = path
            else:
                others.append(path)
        elif is_saved_dataset(path):
            corpora.append(path)
        elif not (path.is_symlink() or path.resolve() == output or (path / CONFIG).exists()):
            below = corpora_in(path, directions, output)
            corpora, others = corpora + below[0], others + below[1]
    for prefix, files in aligned.items():
        has_sides = {"source", "target"} <= set(map(role, files))
        if has_sides or any(find_both(each, list(files)) for each in directions if each != NO_LANGUAGES):
            corpora.append(folder / prefix)
        else:
            others += files.values()
    return sorted(corpora), others


def warn_if_dirty(pairs: Pairs, cache: Cache) -> None:
    """Warns if a sample of a corpus looks misaligned or dirty, or repeats an earlier run's warning."""
    cache.entry("audit", [pairs.name, pairs.key], pairs.size, lambda _: warn_if_suspect(pairs))


def read_corpus(location: str, directions: list[Languages], options: Options, cache: Cache) -> list[Pairs]:
    """Reads a corpus in each direction that it has."""
    found: dict[Languages, Pairs] = {}
    absent = {}
    for direction in directions:
        name = f"{location} {'-'.join(direction)}" if len(directions) > 1 else location
        # Read once for both directions: a table without a header does not say which column is which.
        if reverse := found.get(direction[::-1]):
            found[direction] = replace(reverse.reversed(), name=name)
            continue
        try:
            pairs = read_direction(location, name, direction, options, cache)
        except LanguagesAbsent as error:
            absent["-".join(direction)] = error
            continue
        either_way = pairs.measures.hashes, pairs.reversed().measures.hashes
        for other in found.values():
            if any(np.array_equal(other.measures.hashes, hashes) for hashes in either_way):
                raise InputError(
                    f"{location} reads the same as {'-'.join(other.languages)} and as {'-'.join(direction)}; "
                    "give it a header that names its languages, or leave out one of the two."
                )
        refuse_swapped(location, pairs.dataset, direction)
        found[direction] = pairs
    if not found:
        raise next(iter(absent.values()))
    if absent:
        logger.info("%s has no %s.", location, " or ".join(absent))
    return list(found.values())


def read_direction(location: str, name: str, direction: Languages, options: Options, cache: Cache) -> Pairs:
    """Reads a corpus in one direction, or takes it from the cache."""
    reading = {key: getattr(options, key) for key in ReadingOptions.declared()}
    reading["source_lang"], reading["target_lang"] = language_codes(direction)

    def build(folder: Path) -> None:
        dataset = load_corpus(location, **reading)
        write_table(folder / TEXT, dataset.data.schema, dataset.data.to_batches())
        Pairs.measure(name, dataset, direction).measures.save(folder)

    # A pipe can be read only once, so it is neither hashed nor cached.
    files = [file for file in corpus_files(location, encoding=options.encoding) if file.is_file()]
    key = [location, reading, file_digests(files)]
    folder = cache.entry("corpus", key, sum(file.stat().st_size for file in files), build)
    return Pairs.whole(name, Dataset.from_file(str(folder / TEXT)), direction, Measures.load(folder))

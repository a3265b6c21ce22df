"""Reading a corpus that has one file for each language: aligned lines, or JSON catalogues with equal keys."""

import re
from collections import Counter
from collections.abc import Iterator
from glob import escape
from itertools import zip_longest
from pathlib import Path

from crossdec.data.readers import LanguagesAbsent, Pair, Reading, find_both, listed
from crossdec.data.readers.columns import role
from crossdec.data.readers.records import holds_pairs
from crossdec.errors import InputError, MissingError, NotAFileError
from crossdec.formats import json as json_format
from crossdec.formats.document import Source
from crossdec.system.text_files import open_text
from crossdec.text.languages import base_language

Files = dict[str, Path]  # by the languages in their names


def read_aligned(reading: Reading) -> Iterator[Pair]:
    """Yield the lines of two text files side by side. The files are named by their common prefix."""
    source_path, target_path = _choose_files(reading.path, reading)
    first, second = (open_text(path, encoding=reading.encoding) for path in (source_path, target_path))
    with first as sources, second as targets:
        reading.note(
            f"aligned files {source_path.name} in {sources.encoding} "
            f"and {target_path.name} in {targets.encoding}"
        )
        source_count = target_count = 0
        unmatched = False
        for source, target in zip_longest(sources.bare_lines(), targets.bare_lines()):
            source_count += source is not None
            target_count += target is not None
            if source is not None and target is not None:
                yield source, target
            elif (source or target or "").strip():
                unmatched = True
            else:
                reading.skipped["blank lines at the end of one file"] += 1
    if unmatched:
        raise InputError(
            f"{source_path} has {source_count:,} lines and {target_path} has {target_count:,}; "
            "aligned files need one line each for every pair."
        )


def aligned_files(prefix: Path) -> Files:
    """Return the files that have this prefix, by their endings."""
    pattern = re.compile(re.escape(prefix.name.rstrip("._-")) + r"[._-]([^.]+)(\.txt)?(\.gz)?", re.IGNORECASE)
    files: Files = {}
    for path in sorted(prefix.parent.glob("*")):  # sorted, `train.en` wins over `train.en.gz`
        match = pattern.fullmatch(path.name)
        if match and path.name.startswith(prefix.name) and not path.is_dir():
            files.setdefault(match[1], path)
    return files


def _choose_files(prefix: Path, reading: Reading) -> tuple[Path, Path]:
    files = aligned_files(prefix)
    if not files and prefix.is_dir():
        raise NotAFileError(
            f"{prefix} is a folder but not a saved dataset or one of catalogues; "
            "name a file in it or the prefix of two aligned files."
        )
    if not files:
        raise MissingError(
            f"{prefix} is neither a file nor the prefix of two aligned files; "
            "check the path, or write a Hub dataset as hf:owner/name."
        )
    if reading.languages and (codes := find_both(reading.languages, list(files))):
        return files[codes[0]], files[codes[1]]
    sides = {role(label): path for label, path in files.items()}
    if "source" in sides and "target" in sides:
        return sides["source"], sides["target"]
    wanted = "for {!r} and {!r}".format(*reading.languages) if reading.languages else "to read"
    raise LanguagesAbsent(
        f"{prefix} does not name two files {wanted}: "
        f"there are {listed(path.name for path in files.values())}; "
        "choose two endings with `source_lang` and `target_lang`."
    )


def read_catalogues(reading: Reading, found: list[Files]) -> Iterator[Pair]:
    """Yield the messages that have the same keys in two languages of the `found` catalogues."""
    offered = list(dict.fromkeys(code for catalogue in found for code in catalogue))
    codes = find_both(reading.languages, offered) if reading.languages else None
    if not reading.languages and len(offered) == 2 and reading.path.is_file():
        named = next(code for code, file in found[0].items() if file == reading.path.absolute())
        codes = named, next(code for code in offered if code != named)
    if codes is None:
        raise LanguagesAbsent(
            f"{reading.name} stands for catalogues in {listed(offered)}; "
            "choose two with `source_lang` and `target_lang`."
        )
    reading.note("JSON catalogues, {} to {}".format(*codes))
    for catalogue in found:
        sources, targets = (_messages(catalogue.get(code), code, reading) for code in codes)
        # Items of a list are known only by their places, which say nothing if one list is shorter.
        sizes = [
            Counter(keys[:-1] for keys in side if isinstance(keys[-1], int)) for side in (sources, targets)
        ]
        for keys, source in sources.items():
            if sizes[0][keys[:-1]] != sizes[1][keys[:-1]]:
                reading.skipped["in lists of different lengths"] += 1
            else:
                yield from reading.translated((source, targets.get(keys, ""), json_format.path_of(keys)))
        reading.skipped["obsolete"] += len(targets.keys() - sources.keys())


def find_catalogues(path: Path, encoding: str | None) -> list[Files]:
    """Return the JSON catalogues that `path` names: one of their files, their folder or their prefix."""
    if path.is_file():
        files = [path]
    elif len(aligned_files(path)) > 1:
        return []
    elif path.is_dir():
        files = [*path.glob("*"), *path.glob("*/*")]
    else:
        files = list(path.parent.glob(f"{escape(path.name.rstrip('._-'))}[._-]*"))
    found: list[Files] = []
    seen: set[Path] = set()
    for file in sorted(file.absolute() for file in files if file.suffix.lower() in (".json", ".arb")):
        if file not in seen and file.is_file() and len(catalogue := _in_all_languages(file)) > 1:
            seen.update(catalogue.values())
            if not holds_pairs(file, encoding):
                found.append(catalogue)
    return found


def _in_all_languages(file: Path) -> Files:
    """Return the files that differ from this one only in a language, in their names or their folder's."""
    choices = []
    for start in [0, *(mark.end() for mark in re.finditer(r"[._-]", file.stem))]:
        siblings = file.parent.glob(f"{escape(file.stem[:start])}*{escape(file.suffix)}")
        choices.append({sibling.stem[start:]: sibling for sibling in sorted(siblings)})
    if base_language(file.parent.name):
        choices.append(
            {one.parent.name: one for one in sorted(file.parent.parent.glob(f"*/{escape(file.name)}"))}
        )
    choices = [{code: one for code, one in choice.items() if base_language(code)} for choice in choices]
    return max((choice for choice in choices if file in choice.values()), key=_likelihood, default={})


def _likelihood(catalogue: Files) -> tuple[int, int]:
    """Score files as one catalogue, by their languages. Codes such as `app` and `nav` only break a tie."""
    sure = (code for code in catalogue if not re.match(r"[a-z]{3}(\b|_[a-z])", code))
    return len(set(map(base_language, sure))), len(catalogue)


def _messages(file: Path | None, code: str, reading: Reading) -> dict[json_format.Keys, str]:
    if file is None:
        return {}
    source = Source.read(file, encoding=reading.encoding)
    entries = json_format.messages(json_format.values(source.text, source.name))
    wrapped = all(len(entry.keys) > 1 and entry.keys[0] == code for entry in entries)  # as in {"en": {...}}
    return {entry.keys[wrapped:]: entry.text for entry in entries if entry.keys}

"""Two JSON catalogues with the same keys, one for each language: `en.json` and `fr.json`."""

import re
from collections import Counter
from collections.abc import Iterator
from glob import escape
from pathlib import Path

from crossdec.data.readers import json
from crossdec.data.readers.report import Report, listed
from crossdec.data.readers.request import LanguagesAbsent, Pair, Request, find_both
from crossdec.formats import json_parser
from crossdec.formats.source import Source
from crossdec.text.languages import base_language

EXTENSIONS = (".json", ".arb")
Family = dict[str, Path]  # one catalogue in each of its languages


def families(path: Path, encoding: str | None = None) -> list[Family]:
    """The catalogues that `path` stands for. It is one of the files, their folder or their common prefix."""
    if path.is_dir():
        files = [*path.glob("*"), *path.glob("*/*")]
    else:
        files = (
            [path] if path.exists() else list(path.parent.glob(f"{escape(path.name.rstrip('._-'))}[._-]*"))
        )
    found: list[Family] = []
    seen: set[Path] = set()
    for file in sorted(file.absolute() for file in files if file.suffix.lower() in EXTENSIONS):
        if file not in seen and file.is_file() and len(family := _family(file)) > 1:
            seen.update(family.values())
            found += [] if json.holds_pairs(file, encoding) else [family]
    return found


def read(path: Path, found: list[Family], request: Request, report: Report) -> Iterator[Pair]:
    offered = list(dict.fromkeys(code for family in found for code in family))
    codes = find_both(request.languages, offered) if request.languages else None
    if not request.languages and len(offered) == 2 and path.is_file():
        named = next(code for code, file in found[0].items() if file == path.absolute())
        codes = named, next(code for code in offered if code != named)
    if codes is None:
        raise LanguagesAbsent(
            f"{path} stands for catalogues in {listed(offered)}; "
            "choose two with `source_lang` and `target_lang`."
        )
    report.note("JSON catalogues, {} to {}".format(*codes))
    for family in found:
        sources, targets = (_messages(family.get(code), code, request) for code in codes)
        # Items of a list are known only by their places, which say nothing if one list is shorter.
        sizes = [
            Counter(keys[:-1] for keys in side if isinstance(keys[-1], int)) for side in (sources, targets)
        ]
        for keys, source in sources.items():
            if sizes[0][keys[:-1]] != sizes[1][keys[:-1]]:
                report.skipped["in lists of different lengths"] += 1
            elif source.strip() and targets.get(keys, "").strip():
                yield source, targets[keys]
            else:
                report.skipped["untranslated"] += 1
        report.skipped["obsolete"] += len(targets.keys() - sources.keys())


def _family(file: Path) -> Family:
    """The files that differ from this one only in a language, which ends their names or is their folder."""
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


def _likelihood(family: Family) -> tuple[int, int]:
    """Nearly any three letters are some language's code, as `app` and `nav` are, so those count for less."""
    sure = (code for code in family if not re.match(r"[a-z]{3}(\b|_[a-z])", code))
    return len(set(map(base_language, sure))), len(family)


def _messages(file: Path | None, code: str, request: Request) -> dict[json_parser.Keys, str]:
    if file is None:
        return {}
    source = Source.read(file, encoding=request.encoding)
    entries = json_parser.messages(json_parser.values(source.text, source.name))
    wrapped = all(len(entry.keys) > 1 and entry.keys[0] == code for entry in entries)  # as in {"en": {...}}
    return {entry.keys[wrapped:]: entry.text for entry in entries if entry.keys}

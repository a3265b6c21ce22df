"""Two text files whose lines correspond, named by their common prefix."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from crossdec.data.readers.columns import role
from crossdec.data.readers.report import Report, listed
from crossdec.data.readers.request import LanguagesAbsent, Pair, Request, find_both
from crossdec.errors import InputError, MissingError, NotAFileError
from crossdec.system.text_files import open_text


def read(prefix: Path, request: Request, report: Report) -> Iterator[Pair]:
    source_path, target_path = _find_files(prefix, request)
    with (
        open_text(source_path, encoding=request.encoding) as sources,
        open_text(target_path, encoding=request.encoding) as targets,
    ):
        report.note(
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
                report.skipped["blank lines at the end of one file"] += 1
    if unmatched:
        raise InputError(
            f"{source_path} has {source_count:,} lines and {target_path} has {target_count:,}; "
            "aligned files need one line each for every pair."
        )


def candidates(prefix: Path) -> dict[str, Path]:
    """The files with this prefix, by their endings."""
    pattern = re.compile(re.escape(prefix.name.rstrip("._-")) + r"[._-]([^.]+)(\.txt)?(\.gz)?", re.IGNORECASE)
    files: dict[str, Path] = {}
    for path in sorted(prefix.parent.glob("*")):  # sorted, `train.en` wins over `train.en.gz`
        match = pattern.fullmatch(path.name)
        if match and path.name.startswith(prefix.name) and not path.is_dir():
            files.setdefault(match[1], path)
    return files


def _find_files(prefix: Path, request: Request) -> tuple[Path, Path]:
    files = candidates(prefix)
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
    if request.languages and (codes := find_both(request.languages, list(files))):
        return files[codes[0]], files[codes[1]]
    sides = {role(label): path for label, path in files.items()}
    if "source" in sides and "target" in sides:
        return sides["source"], sides["target"]
    wanted = "for {!r} and {!r}".format(*request.languages) if request.languages else "to read"
    raise LanguagesAbsent(
        f"{prefix} does not name two files {wanted}: "
        f"there are {listed(path.name for path in files.values())}; "
        "choose two endings with `source_lang` and `target_lang`."
    )

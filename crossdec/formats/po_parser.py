"""Parsing gettext catalogues with polib, and finding the lines of each entry."""

import codecs
import re
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polib

from crossdec.errors import InputError

MAX_CATALOGUE = 100_000_000  # characters; a catalogue is held in memory
CHARSET = re.compile(rb'"Content-Type:[^"\r\n]{0,80}?charset=[ ]*([\w.:-]+)', re.IGNORECASE)
STATEMENT = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)?\s*"((?:[^"\\]|\\.)*+)"')
ESCAPE = re.compile(r"(?P<bytes>(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})+)|\\.|\r")
UNKNOWN_TO_POLIB = {r"\a": "\a", r"\'": "'", r"\?": "?", "\r": r"\r"}


@dataclass
class Lines:
    """Where an entry is in its file, by line numbers from 1, and the comments before it."""

    first: int = 0
    start: int = 0  # where a line of flags belongs: before `#|`, msgctxt and msgid
    flags: int = 0
    msgid: int = 0
    msgstr: range = range(0)
    comments: list[str] = field(default_factory=list)  # the translators' own, as whole lines
    earlier: list[str] = field(default_factory=list)  # the source that a fuzzy entry was translated from
    is_obsolete: bool = False


@dataclass
class PoFile:
    metadata: dict[str, str] = field(default_factory=dict)
    header: Lines | None = None
    header_is_fuzzy: bool = False
    entries: list[tuple[polib.POEntry, Lines]] = field(default_factory=list)
    obsolete: list[tuple[polib.POEntry, Lines]] = field(default_factory=list)
    last_comments: list[str] = field(default_factory=list)


def parse(lines: Iterable[str], name: str, encoding: str) -> PoFile:
    """`encoding` is the file's, which its octal escapes are in."""
    places = [Lines()]
    # polib gets a file, since it would break a string at U+2028.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "catalogue.po"
        with copy.open("w", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in _for_polib(lines, name, encoding, places))
        try:
            parsed = polib.pofile(str(copy), encoding="utf-8")
        except OSError as error:
            line = re.search(r"\(line (\d+)\)", str(error))
            if line is None:
                raise
            raise InputError(f"{name}, line {line[1]}: out of place in a PO entry; mend it.") from None
    last = places.pop()
    msgids = [place.msgid for place in places]
    entries = {bisect_left(msgids, entry.linenum): entry for entry in parsed}
    header = next((place for i, place in enumerate(places) if i not in entries), None)
    found = PoFile(
        parsed.metadata, header, "fuzzy" in (parsed.metadata_is_fuzzy or ()), [], [], last.comments
    )
    for i, entry in entries.items():
        if i < len(places):
            (found.obsolete if places[i].is_obsolete else found.entries).append((entry, places[i]))
    return found


def _for_polib(lines: Iterable[str], name: str, encoding: str, places: list[Lines]) -> Iterator[str]:
    """The same lines in the spelling that polib reads rightly. The last of `places` is the entry to come.

    polib drops a character where a closing quote is missing, and misreads some valid comments and escapes.
    """
    size, keyword = 0, "msgstr"
    for number, line in enumerate(map(str.strip, lines), 1):
        size += len(line) + 1
        if size > MAX_CATALOGUE:
            raise InputError(f"{name} is over {MAX_CATALOGUE:,} characters; split it, or export TMX.")
        statement, place = STATEMENT.fullmatch(line.removeprefix("#~").lstrip()), places[-1]
        if line and not statement and not line.startswith("#"):
            raise InputError(f"{name}, line {number}: not a PO keyword and a quoted string; mend it.")
        if statement and statement[1] == "msgctxt" and not keyword.startswith("msgstr"):
            raise InputError(f"{name}, line {number}: out of place in a PO entry; mend it.")
        keyword = (statement[1] or keyword) if statement else keyword
        if line.startswith(("#|", "#~|")) or (statement and statement[1] in ("msgctxt", "msgid")):
            place.start = place.start or number
        if place.start or (line and not statement):
            place.first = place.first or number
        if not statement:
            yield _read_comment(line, number, place)
            continue
        if statement[1] == "msgid":
            place.msgid, place.is_obsolete = number, line.startswith("#")
            places.append(Lines())
        elif keyword.startswith("msgstr") and len(places) > 1:
            places[-2].msgstr = range(places[-2].msgstr.start or number, number + 1)
        try:
            yield f'{statement[1] or ""} "{ESCAPE.sub(lambda found: _plain(found, encoding), statement[2])}"'
        except UnicodeError:
            raise InputError(
                f"{name}, line {number}: the escaped bytes are not {encoding}; mend them."
            ) from None
    if unfinished := [entry.msgid for entry in places[:-1] if not entry.msgstr]:
        raise InputError(f'{name}, line {unfinished[0]}: an entry without msgstr; add msgstr "".')


def _read_comment(line: str, number: int, place: Lines) -> str:
    """Note a comment in its entry's `place`, and return what polib needs of it, which is only the flags."""
    if line.startswith("#,") and line[2:].strip():
        place.flags = number
        return f"#, {line[2:]}"
    if line.startswith(("#|", "#~|")):
        place.earlier.append(line.partition("|")[2].strip())
    elif line and not line.startswith(("#,", "#.", "#:")):
        place.comments.append(line)
    return ""


def _plain(escape: re.Match[str], encoding: str) -> str:
    if not escape["bytes"]:
        return UNKNOWN_TO_POLIB.get(escape[0], escape[0])
    codes = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in escape[0].split("\\")[1:])
    is_unicode = codecs.lookup(encoding).name.startswith(("utf", "ascii"))
    return polib.escape(codes.decode("utf-8" if is_unicode else encoding))

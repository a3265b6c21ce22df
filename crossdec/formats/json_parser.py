"""The strings of a JSON catalogue, each with its keys and its place in the text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from crossdec.errors import InputError

MAX_DEPTH = 100
# Numbers keep their spelling, and NaN is how pandas writes a missing cell.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
# In a document that is known to be valid, this finds every string and every bracket.
TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<key>\s*:)?|[{}\[\],]')
SURROGATE = re.compile("[\ud800-\udfff]")
# An address, a path, a colour or an identifier is a setting among the messages.
SETTING = re.compile(
    r"(?:[a-z][\w+.-]*://|mailto:|data:|\.{0,2}/|#)\S*|[\w.+-]+@[\w.-]+|[a-z][a-z\d]*(?:[_./][a-z\d-]{2,})+",
    re.ASCII,
)
MESSAGE_FIELDS = ("message", "defaultMessage")  # of browser extensions and of FormatJS
NOTE_FIELDS = {"description", "placeholders", "id"}

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Entry:
    keys: Keys
    text: str
    span: slice  # of the string, with its quotes
    key_span: slice | None  # None in a list


def parse(source: str, name: str, line: int = 1) -> Any:
    """`line` is the one that `source` starts on."""
    try:
        return DECODER.decode(source)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line + error.lineno - 1}: "
            f"not valid JSON ({error.msg}, column {error.colno}); mend it."
        ) from None
    except RecursionError:
        raise InputError(f"{name}, line {line}: nested too deeply; save it with fewer levels.") from None


def strings(source: str, name: str) -> Iterator[Entry]:
    """Every string that is not a key, in the file's order."""
    parse(source, name)
    keys: list[str | int] = []
    key_span = None
    for token in TOKEN.finditer(source):
        if token["string"]:
            text, span = DECODER.decode(token["string"]), slice(*token.span("string"))
            if SURROGATE.search(text):
                line = source.count("\n", 0, token.start()) + 1
                raise InputError(f"{name}, line {line}: half of a surrogate pair; mend its \\u escape.")
            if token["key"]:
                keys[-1], key_span = text, span
            else:
                yield Entry(tuple(keys), text, span, key_span if keys and isinstance(keys[-1], str) else None)
        elif token[0] in "{[":
            keys.append(0 if token[0] == "[" else "")
            if len(keys) > MAX_DEPTH:
                raise InputError(f"{name} is nested over {MAX_DEPTH} levels deep; save it with fewer levels.")
        elif token[0] in "}]":
            keys.pop()
        elif isinstance(keys[-1], int):
            keys[-1] += 1


def messages(entries: list[Entry]) -> list[Entry]:
    """The entries that are shown to people, without settings and notes for translators."""
    entries = [e for e in entries if not any(str(key).startswith(("@", "$schema")) for key in e.keys)]
    wrapped = [entry for entry in entries if len(entry.keys) == 2 and entry.keys[1] in MESSAGE_FIELDS]
    if {entry.keys[:1] for entry in wrapped} == {entry.keys[:1] for entry in entries} and all(
        len(entry.keys) > 1 and entry.keys[1] in (*MESSAGE_FIELDS, *NOTE_FIELDS) for entry in entries
    ):
        entries = wrapped
    return [entry for entry in entries if not SETTING.fullmatch(entry.text)]

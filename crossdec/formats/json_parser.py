"""The values of a JSON catalogue, each with its keys and its place in the text."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from crossdec.errors import InputError

MAX_DEPTH = 100
# Numbers keep their spelling, and NaN is how pandas writes a missing cell.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
# In a document that is known to be valid, this finds every key, value, bracket and comma.
TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<key>\s*:)?|[{}\[\],]|[^\s{}\[\],]+')
SURROGATE = re.compile("[\ud800-\udfff]")
# An address, a path, a colour or an identifier is a setting among the messages.
SETTING = re.compile(
    r"(?:[a-z][\w+.-]*://|mailto:|data:|\.{0,2}/|#)\S*|[\w.+-]+@[\w.-]+|[a-z][a-z\d]*(?:[_./][a-z\d-]{2,})+",
    re.ASCII,
)
MESSAGE_FIELDS = ("message", "defaultMessage")  # of browser extensions and of FormatJS
NOTE_FIELDS = {"description", "placeholders", "id"}

Keys = tuple[str | int, ...]


@dataclass
class Entry:
    keys: Keys
    kind: str  # "string", "object", "list", or "scalar" for a number, a boolean or null
    text: str  # a string's value, or a scalar's spelling
    span: slice  # of the value, with its quotes or brackets
    key_span: slice | None  # None in a list
    members: list["Entry"] = field(default_factory=list)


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


def values(source: str, name: str) -> list[Entry]:
    """Every value in the file's order, the outermost first."""
    parse(source, name)
    found: list[Entry] = []
    unclosed: list[Entry] = []
    key, key_span = "", None
    for token in TOKEN.finditer(source):
        text = DECODER.decode(token["string"]) if token["string"] else token[0]
        if SURROGATE.search(text):
            line = source.count("\n", 0, token.start()) + 1
            raise InputError(f"{name}, line {line}: half of a surrogate pair; mend its \\u escape.")
        if token["key"]:
            key, key_span = text, slice(*token.span("string"))
        elif token[0] in "}]":
            closed = unclosed.pop()
            closed.span = slice(closed.span.start, token.end())
        elif token[0] != ",":
            kind = "string" if token["string"] else {"{": "object", "[": "list"}.get(token[0], "scalar")
            entry = Entry((), kind, text, slice(*token.span()), key_span)
            if unclosed:
                entry.keys = (*unclosed[-1].keys, key if key_span else len(unclosed[-1].members))
                unclosed[-1].members.append(entry)
            found.append(entry)
            key_span = None
            if kind in ("object", "list"):
                unclosed.append(entry)
            if len(unclosed) > MAX_DEPTH:
                raise InputError(f"{name} is nested over {MAX_DEPTH} levels deep; save it with fewer levels.")
    return found


def is_note(entry: Entry) -> bool:
    """Whether the value describes the file or a message, as ARB's `@` entries do."""
    return any(str(key).startswith(("@", "$schema")) for key in entry.keys)


def messages(entries: list[Entry]) -> list[Entry]:
    """The strings that are shown to people, without settings and notes for translators."""
    entries = [entry for entry in entries if entry.kind == "string" and not is_note(entry)]
    wrapped = [entry for entry in entries if len(entry.keys) == 2 and entry.keys[1] in MESSAGE_FIELDS]
    if {entry.keys[:1] for entry in wrapped} == {entry.keys[:1] for entry in entries} and all(
        len(entry.keys) > 1 and entry.keys[1] in (*MESSAGE_FIELDS, *NOTE_FIELDS) for entry in entries
    ):
        entries = wrapped
    return [entry for entry in entries if not SETTING.fullmatch(entry.text)]

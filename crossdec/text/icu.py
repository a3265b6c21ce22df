"""ICU messages, such as `{count, plural, one {# book} other {# books}}`: syntax around branches of text."""

import re
from typing import NamedTuple

from crossdec.text.spans import Kind, Span

MESSAGE = "ICU message"  # the name of such a span
SINGULAR = re.compile(r"(?:\bone|=1)\s*$")


class Branch(NamedTuple):
    start: int
    end: int
    number: Span | None  # what `#` is in it


def closing_braces(text: str) -> dict[int, int]:
    """From the offset of each `{` that is closed to that of its `}`."""
    closing, unclosed = {}, []
    for match in re.finditer(r"'[{}]'|[{}]", text):
        if match[0] == "{":
            unclosed.append(match.start())
        elif match[0] == "}" and unclosed:
            closing[unclosed.pop()] = match.start()
    return closing


def branches(message: str, count: Span | None) -> list[Branch]:
    """A `select` passes on the `count` of the plural around it."""
    closing = closing_braces(message)
    counts = message.split(",", 2)[1].strip() != "select"
    found: list[Branch] = []
    end = 1
    while (start := message.find("{", end)) in closing:
        if counts:  # reading "1", the model makes the words around it singular
            count = Span("#", Kind.WORD, stand_in="1" if SINGULAR.search(message, end, start) else "")
        end = closing[start]
        found.append(Branch(start + 1, end, count))
    return found


def without_quoting(text: str) -> str:
    """In ICU a straight apostrophe before a brace or `#`, as in `d'{name}`, would quote the rest."""
    return re.sub(r"(?<=\w)'(?=[{#]|$)", "’", text)

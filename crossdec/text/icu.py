"""ICU messages, such as `{count, plural, one {# book} other {# books}}`: syntax around branches of text."""

import re
from typing import NamedTuple

from crossdec.text.spans import Kind, Span

MESSAGE = "ICU message"  # the name of such a span
SELECTOR = re.compile(r"\{\s*\w+\s*,\s*(?:plural|selectordinal|select)\s*,")
NUMBERED = re.compile(r"(?<!\{)\{\d+\s*[,}]")  # an argument of Java's MessageFormat
ARGUMENT = re.compile(r"(?<!\{)\{(?!x\d+\})\s*\w+\s*[,}]")  # `{x1}` stands in for a file's markup


class Branch(NamedTuple):
    start: int
    end: int
    selector: str  # such as `one` or `=0`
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
        selector = "".join(message[end:start].replace(",", " ").replace("}", " ").split()[-1:])
        if counts:  # reading "1", the model makes the words around it singular
            count = Span("#", Kind.WORD, stand_in="1" if selector in ("one", "=1") else "")
        end = closing[start]
        found.append(Branch(start + 1, end, selector, count))
    return found


def arguments(text: str) -> set[str]:
    """The names of the arguments of a text that holds ICU messages, at any depth."""
    closing, branch_starts = closing_braces(text), set()
    for selector in SELECTOR.finditer(text):
        end, stop = selector.end(), closing.get(selector.start(), 0)
        while (start := text.find("{", end, stop)) in closing:
            branch_starts.add(start)
            end = closing[start]
    # One word in braces may also be a branch.
    found = re.finditer(r"\{\s*(\w+)\s*(?=[,}])", text)
    return {argument[1] for argument in found if argument.start() not in branch_starts}


def without_quoting(translation: str, source: str, before: str = "{") -> str:
    """The translation with `’` for each straight apostrophe that a program would take to open a quotation.

    Java's MessageFormat takes any so, which hides the name in `L'utilisateur {0}`. ICU takes one that stands
    directly `before` its syntax, as in `d'{name}`. One that was copied from the source stays.
    """
    if NUMBERED.search(source):
        if "'" not in source:
            return translation.replace("'", "’")
        before += r"\w"
    elisions = re.compile(rf"(\w)'(?=([{before}]))")
    return elisions.sub(
        lambda found: found[0] if found[0] + found[2] in source else f"{found[1]}’", translation
    )

"""What a program reads in its messages: ICU's branches, apostrophes that quote, and keyboard accelerators."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import regex

from crossdec.text.form import LETTER, SPACED
from crossdec.text.protection import SELECTOR, Patterns, closing_braces, protect
from crossdec.text.segment import HOLE, Found, Kind, Segment

NUMBERED = re.compile(r"(?<!\{)\{\d+\s*[,}]")  # an argument of Java's MessageFormat
ARGUMENT = re.compile(r"(?<!\{)\{\s*\w+\s*[,}]")
CHOICE = regex.compile(r"[-\d.∞]++\s*[#<≤]((?:[^|{}]|(\{(?:[^{}]|(?2))*+\}))*+)")  # a limit and its branch

MAX_LABEL_CHARACTERS = 300
MAX_LABEL_WORDS = 8
# Before a capitalised word an accelerator's marker is certain. Elsewhere it may be "rock&roll" or "_private".
MARKER = regex.compile(
    r"(?<![\w&*])(?P<certain>&amp;|&(?!\w+;)|_)(?=\p{Lu}(?![\w]*_))"
    r"|(?<![\w&*])(?:&amp;|&(?!\w+;)|(?!^)_)(?=\p{Ll})"
    r"|(?<=\p{L})(?:&amp;|&(?!\w+;))(?=\p{Ll})|(?<=\b\p{Lu}\p{Ll}*)_(?=\p{Ll}+\b)"
)
KEY = regex.compile(rf"[\p{{L}}&&{SPACED}]", regex.V1)


def message_parts(message: Segment, is_shared: Callable[..., bool]) -> list[Segment]:
    """Split an ICU or a Java message into its syntax, which is hidden, and its branches, in turn.

    `one {One file}` shows no count, so it becomes `=1` if the target language also uses `one` for 0 or 21.
    `is_shared` says so, and `has_zero` tells it whether 0 has a branch of its own.
    """
    selector = SELECTOR.match(message.text)
    assert selector is not None
    argument, kind = selector.groups()
    parts = message.cut(offset for branch in _branches(message.text, selector) for offset in branch)
    labels = ["".join(re.findall(r"[=\w]+", syntax.text)[-1:]) for syntax in parts[:-1:2]]
    count = re.compile(rf"#|\{{\s*{argument}\s*[,}}]")
    counted = [label for label, branch in zip(labels, parts[1::2], strict=True) if count.search(branch.text)]
    is_plain_plural = kind == "plural" and "offset" not in parts[0].text and "=1" not in labels
    is_exact = (
        is_plain_plural and "other" in counted and "one" not in counted and is_shared(has_zero="=0" in labels)
    )

    for at, label in zip(range(0, len(parts), 2), [*labels, ""], strict=True):
        syntax = parts[at].text
        output = "=1".join(syntax.rsplit("one", 1)) if label == "one" and is_exact else ""
        parts[at] = parts[at].hide([Found(0, len(syntax), Kind.BREAK, output=output)])
        if label in ("one", "=1") and "plural" not in parts[at + 1].text:
            # Reading "1" for the count, the model makes the words around it singular.
            signs = re.finditer(r"(?<![\w&])#(?!\w)", parts[at + 1].text)
            parts[at + 1] = parts[at + 1].hide(Found(*sign.span(), Kind.WORD, reading="1") for sign in signs)
    return parts


def arguments(text: str) -> set[str]:
    """Return the names of the arguments of a text that holds ICU messages, at any depth."""
    branches = {start - 1 for selector in SELECTOR.finditer(text) for start, _ in _branches(text, selector)}
    found = re.finditer(r"\{\s*(\w+)\s*(?=[,}])", text)  # one word in braces may also be a branch
    return {argument[1] for argument in found if argument.start() not in branches}


def _branches(text: str, selector: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yield where the text of each branch starts and ends, in the message that starts with `selector`."""
    closing, end = closing_braces(text), selector.end()
    if selector[2] == "choice":  # Java's: {0,choice,0#no files|1<{0} files}
        found = CHOICE.finditer(text, end, closing.get(selector.start(), 0))
        yield from (match.span(1) for match in found)
        return
    while (start := text.find("{", end, closing.get(selector.start(), 0))) in closing:
        end = closing[start]
        yield start + 1, end


def without_quoting(translation: Segment, source: Segment, before: str = "{") -> Segment:
    """Replace each straight apostrophe that a program would take to open a quotation with `’`.

    Java's MessageFormat takes any so, which hides the name in `L'utilisateur {0}`. ICU takes one that stands
    directly `before` its syntax, as in `d'{name}`, and a span counts as `<`. One that the source has stays.
    """
    if NUMBERED.search(source.text):
        if "'" not in source.text:
            return Segment(translation.text.replace("'", "’"), translation.spans)
        before += r"\w"
    elisions = re.compile(rf"(\w)'(?=([{before.replace('<', '<' + HOLE)}]))")
    text = elisions.sub(lambda m: m[0] if m[0] + m[2] in source.text else f"{m[1]}’", translation.text)
    return Segment(text, translation.spans)


class Accelerator(NamedTuple):
    """The marker of a label's key, as in `&Open` or `_Save`, and its offset in the text of a segment."""

    offset: int
    marker: str
    letter: str


def take_accelerator(label: Segment, patterns: Patterns = ()) -> tuple[Segment, Accelerator | None]:
    """Return the segment without its accelerator's marker, and that accelerator if it has one."""
    text = label.text
    if len(text) > MAX_LABEL_CHARACTERS or not ("&" in text or "_" in text):
        return label, None
    is_short = len(text.split()) <= MAX_LABEL_WORDS and (text[-1] != "." or text.endswith("..."))
    own = [match.span() for pattern in patterns for match in pattern.finditer(text)]
    for match in islice(MARKER.finditer(text), 4):
        at = match.start()
        rest = text[:at] + text[match.end() :]
        prose = _prose(rest)
        is_syntax = prose[at] == "\0" or any(start <= at < end for start, end in own)
        is_emphasis = match[0] == "_" and "_" in text[match.end() :]
        if (match["certain"] or is_short) and not is_syntax and not is_emphasis:
            return Segment(rest, label.spans), Accelerator(at, match[0], rest[at])
    return label, None


def without_marker(translation: str, accelerator: Accelerator | None) -> tuple[str, str]:
    """Return a label's translation without the marker that its source has, and the key that it marked."""
    if accelerator is None:
        return translation, ""
    marker = re.escape(accelerator.marker)
    found = re.search(rf" ?\({marker}(\w)\)|{marker}(?=(\w)(?!\w*;))", translation)
    return (
        (translation[: found.start()] + translation[found.end() :], found[1] or found[2])
        if found
        else (translation, "")
    )


def place_accelerator(translation: Segment, accelerator: Accelerator) -> tuple[int, str]:
    """Return the offset and the marker to insert. The key is kept if the translation has its letter."""
    prose = _prose(translation.text)
    keys = [match.start() for match in KEY.finditer(prose)]
    keys = [at for at in keys if prose[at].isascii()] or keys
    same = [at for at in keys if prose[at].lower() == accelerator.letter.lower()]
    initials = [at for at in same if not LETTER.match(prose[at - 1 : at])]
    if keys:
        return (initials or same or keys)[0], accelerator.marker
    return len(translation.text.rstrip(".…:： ")), f"({accelerator.marker}{accelerator.letter.upper()})"


def _prose(text: str) -> str:
    """Return the text with a null character for each one that is not prose."""
    protected = protect(text)
    return protected.fill("\0" * len(span.text) for span in protected.spans)

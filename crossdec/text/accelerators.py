"""Keyboard accelerators, as in `&Open` and `_Save`: taken out before translating, and put back after."""

from itertools import islice
from typing import NamedTuple

import regex

from crossdec.text.masking import Patterns, mask
from crossdec.text.words import LETTER, SPACED

MAX_LENGTH = 300  # characters; a longer text is no label
MAX_LABEL_WORDS = 8
# Before a capitalised word it is certain. Elsewhere it could be "rock&roll" or "_private".
MARKER = regex.compile(
    r"(?<![\w&*])(?P<certain>&amp;|&(?!\w+;)|_)(?=\p{Lu}(?![\w]*_))"
    r"|(?<![\w&*])(?:&amp;|&(?!\w+;)|_)(?=\p{Ll})"
    r"|(?<=\p{L})(?:&amp;|&(?!\w+;))(?=\p{Ll})|(?<=\b\p{Lu}\p{Ll}*)_(?=\p{Ll}+\b)"
)
KEY = regex.compile(rf"[\p{{L}}&&{SPACED}]", regex.V1)


class Accelerator(NamedTuple):
    offset: int
    marker: str
    letter: str


def take_accelerator(text: str, protected: Patterns = ()) -> tuple[str, Accelerator | None]:
    """The text without its accelerator's marker."""
    if len(text) > MAX_LENGTH or not ("&" in text or "_" in text):
        return text, None
    is_label = len(text.split()) <= MAX_LABEL_WORDS and (text[-1] != "." or text.endswith("..."))
    own = [match.span() for pattern in protected for match in pattern.finditer(text)]
    for match in islice(MARKER.finditer(text), 4):
        if any(start <= match.start() < end for start, end in own):
            continue
        rest = text[: match.start()] + text[match.end() :]
        words = _without_spans(rest)
        is_emphasis = match[0] == "_" and "_" in words
        if (match["certain"] or is_label) and words[match.start()] != "\0" and not is_emphasis:
            return rest, Accelerator(match.start(), match[0], rest[match.start()])
    return text, None


def place_accelerator(translation: str, accelerator: Accelerator) -> tuple[int, str]:
    """Where to insert what. The key stays the same if the translation has that letter."""
    words = _without_spans(translation)
    keys = [match.start() for match in KEY.finditer(words) if words[match.start()].isascii()]
    keys = keys or [match.start() for match in KEY.finditer(words)]
    same = [at for at in keys if words[at].lower() == accelerator.letter.lower()]
    initials = [at for at in same if not LETTER.match(words[at - 1 : at])]
    if keys:
        return (initials or same or keys)[0], accelerator.marker
    return len(translation.rstrip(".…:： ")), f"({accelerator.marker}{accelerator.letter.upper()})"


def _without_spans(text: str) -> str:
    masked = mask(text)
    return masked.fill("\0" * len(span.text) for span in masked.spans)

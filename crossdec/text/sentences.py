"""Where a line's sentences end, and where to cut one that is too long."""

from itertools import accumulate

import regex
import sentencex

from crossdec.text.literals import UNIT
from crossdec.text.spans import Kind, Masked

# sentencex never splits inside these, and a model would then drop sentences from a long quotation.
QUOTES = regex.compile(r"""["“”„‟‘‚«»‹›「」『』《》〈〉()\[\]{}（）]|(?<!\p{L})['’]|['’](?!\p{L})""")
INNER_STOP = regex.compile(r"[^\p{Sentence_Terminal}…;།]*+.\W*+\w", regex.DOTALL)
# What still belongs to a sentence after its full stop. \x01 is a closing tag or an emoji.
TAIL = regex.compile(r"""(?:["'”’»›)\]}）」』》〉\x01]|[“‘«‹](?!\S)|\s+[»›](?!\S)|\s+\x01)*""")
# sentencex ends a sentence at the "M." of "M. Dupont". An "I." is more often the end of "So do I."
INITIAL = regex.compile(r"(?<![\w.])(?!I)\p{Lu}\.$")
GOES_ON = regex.compile(r"\s*[\p{Ll},;:]")  # as in: "Stop!" she said.

WORD = "\u01c2"  # a letter that sentencex reads as a word, where it would take "x." for an abbreviation
# What sentencex misreads, and is therefore shown as that letter.
MISREAD = regex.compile(
    r"[!?](?==)"  # an operator
    r"""|["'”’»›)\]}）」』\x01](?=\.\s)"""  # no abbreviation ends with a closing mark or a span
    # A unit that is written without a full stop of its own.
    rf"|(?<=[\d{WORD}]\s?)(?!oz|lb|ft)(?:{UNIT}|min|sec|[hs]|°\s?[CF]|-\p{{Lu}})(?=\.\s+[^\s\p{{Ll}}])"
)
# In German and Finnish, sentencex would start no sentence with a number.
FIRST_DIGIT = regex.compile(
    rf"\d(?<=(?:(?:\p{{L}}{{5}}|\d{{3}}|[^\w.\s]|{WORD})\.|[!?])\W{{0,6}}\s\W{{0,6}}\d)"
)
# These languages write an ordinal with a full stop, as in "am 19. Tag".
DOTTED = frozenset("bs cs da de et fi hr hu is lv nb nn no pl sk sl sr tr".split())  # noqa: SIM905
ORDINAL = regex.compile(
    rf"(?<=\b(?:\d{{1,3}}|{WORD}))\.(?=\s\p{{Ll}})"
    rf"|(?<=\b(?i:[ai]m|vom|zu[mr]|beim|d(?:e[mnrs]|ie|as)) (?:\d{{1,3}}|{WORD}))\."
)

CUTS = [
    regex.compile(pattern)
    for pattern in (
        r"\p{Sentence_Terminal}\s|[。！？]",
        r"[;:,–—]\s|[，、；：]",
        r"\s",
        r".(?![\p{M}\u200d])",
    )
]


def sentence_ends(line: Masked, language: str) -> list[int]:
    """The offsets at which a sentence ends and another is still to come."""
    # The same length as the line: a span is a letter if it is a word, and otherwise takes no part.
    marks = line.fill({Kind.WORD: WORD, Kind.OPEN: "\x02"}.get(span.kind, "\x01") for span in line.spans)
    if not INNER_STOP.match(marks):
        return []
    plain = ORDINAL.sub(WORD, marks) if language in DOTTED else marks
    plain = FIRST_DIGIT.sub(WORD, MISREAD.sub(lambda match: WORD * len(match[0]), plain))
    plain = regex.sub(r"[\x01\x02]", " ", QUOTES.sub(" ", plain))
    pieces = list(sentencex.segment(language, plain))
    ends: list[int] = []
    for piece, offset in zip(pieces[:-1], accumulate(map(len, pieces)), strict=False):
        body = piece.rstrip()
        stop_at = offset - len(piece) + len(body)
        tail = TAIL.match(marks, stop_at)
        assert tail is not None  # it matches the empty string
        quoted = tail.end() > stop_at and GOES_ON.match(marks, tail.end())
        if body and not quoted and not INITIAL.search(body[-3:]):
            ends.append(tail.end())
    return ends


def middle(text: str) -> int:
    """The best place near the middle to cut: after a sentence, or else a clause, a word or a character."""
    low, high = len(text) // 4, len(text) - max(1, len(text) // 4)
    for pattern in CUTS:
        ends = [match.end() for match in pattern.finditer(text, low, high + 1) if match.end() <= high]
        if ends:
            return min(ends, key=lambda end: abs(2 * end - len(text)))
    return len(text) // 2

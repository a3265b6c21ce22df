"""Text and inline markup as a list of tokens, and the runs of them that are translated together."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby, pairwise

from crossdec.formats.source import Part

MAX_NESTING = 200
ENTITY = re.compile(r"&#?\w{1,32};?")
OUTER_SPACE = r"\A\s+|(?<!\s)\s++\Z"
SEPARATOR = r"(?: ?:| [-–—]) "  # between a label and its description
# In a catalogue's string, a line was wrapped if it is long, stops mid-sentence and goes on in lower case.
STRING_LAYOUT = re.compile(OUTER_SPACE + r"|(?<=[^\n]{29}[\w,])(?P<wrap> ?\n)(?=[a-zà-öø-ÿα-ωа-я])")


class Kind(Enum):
    TEXT = auto()
    WRAP = auto()  # a line break that only lays out the file
    OPEN = auto()
    CLOSE = auto()
    WORD = auto()  # markup with a part in the grammar: a variable, inline code
    MARK = auto()  # markup that stands among the words: an image, a comment
    BREAK = auto()  # markup that no sentence crosses


@dataclass(eq=False)
class Token:
    kind: Kind
    text: str
    span: slice | None = None  # where the file spells it
    name: str = ""  # an OPEN and a CLOSE of the same name are a pair
    partner: "Token | None" = field(default=None, repr=False)

    @property
    def is_blank(self) -> bool:
        return self.kind in (Kind.TEXT, Kind.WRAP) and not self.text.strip()


Piece = str | Token  # of a translation: new text, or a token of its source


def string_tokens(text: str, layout: re.Pattern[str] = STRING_LAYOUT) -> list[Token]:
    """A string without markup. `layout` matches its outer white space, and wrapped lines as `wrap`."""
    tokens, end = [], 0
    for match in layout.finditer(text):
        kind = Kind.WRAP if match.lastgroup == "wrap" else Kind.TEXT
        tokens += [Token(Kind.TEXT, text[end : match.start()]), Token(kind, match[0])]
        end = match.end()
    return [token for token in (*tokens, Token(Kind.TEXT, text[end:])) if token.text]


def pair_up(tokens: Sequence[Token], unpaired: Kind) -> None:
    """Link the tags that open and close properly. The others become `unpaired`."""
    unclosed: list[Token] = []
    for token in tokens:
        if token.kind is Kind.OPEN and len(unclosed) < MAX_NESTING:
            unclosed.append(token)
        elif token.kind is Kind.CLOSE and any(opening.name == token.name for opening in unclosed):
            while (opening := unclosed.pop()).name != token.name:
                pass
            opening.partner, token.partner = token, opening
    for token in tokens:
        if token.kind in (Kind.OPEN, Kind.CLOSE) and token.partner is None:
            token.kind = unpaired


def runs(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """The stretches between breaks, without blank ends. A tag whose partner is beyond a break is a break."""
    for stretch in _between_breaks(tokens):
        pair_up(stretch, Kind.BREAK)
        for inside in map(set, _between_breaks(stretch)):
            for token in inside:
                if token.partner and token.partner not in inside:  # an unpaired tag stands between them
                    token.kind = Kind.BREAK
        for run in _between_breaks(stretch):
            for part in _label_apart(run):
                yield from _without_menus(part)


def peel(tokens: Sequence[Token]) -> tuple[int, int]:
    """Where the words start and stop, inside white space, marks and tags that enclose them all."""
    start, stop = 0, len(tokens)
    while start < stop:
        first, last = tokens[start], tokens[stop - 1]
        if first.is_blank or first.kind is Kind.MARK:
            start += 1
        elif last.is_blank or last.kind is Kind.MARK:
            stop -= 1
        elif first.partner is last:
            start, stop = start + 1, stop - 1
        elif length := _ornament(tokens[i] for i in range(start, stop)):
            start += length
        elif length := _ornament(tokens[i] for i in reversed(range(start, stop))):
            stop -= length
        else:
            break
    return start, stop


def words(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens if token.kind in (Kind.TEXT, Kind.WRAP))


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, ENTITY.sub(lambda found: "" if found[0][-1] == ";" else found[0], text)))


def plain(pieces: Iterable[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def merged(pieces: Iterable[Piece]) -> list[Piece]:
    """With one string between any two tokens, so that an escape sees what is beside each character."""
    groups = ((is_text, list(group)) for is_text, group in groupby(pieces, key=lambda p: isinstance(p, str)))
    return [piece for is_text, group in groups for piece in ([plain(group)] if is_text else group) if piece]


def spell(pieces: Iterable[Piece], escape: Callable[[str], str]) -> list[Part]:
    """A translation as the file must hold it: its text escaped, and its tokens as the source has them."""
    return [escape(piece) if isinstance(piece, str) else piece.span or escape(piece.text) for piece in pieces]


def extent(tokens: Sequence[Token]) -> slice:
    first, last = tokens[0].span, tokens[-1].span
    assert first is not None and last is not None
    return slice(first.start, last.stop)


def _ornament(tokens: Iterator[Token]) -> int:
    """The length of a first pair of tags that holds no word, such as an icon or an anchor. Otherwise 0."""
    partner = next(tokens).partner
    for length, token in enumerate(tokens if partner else (), 2):
        if token is partner:
            return length
        if token.kind is Kind.WORD or any(map(str.isalnum, words([token]))):
            break
    return 0


def _between_breaks(tokens: Sequence[Token]) -> list[list[Token]]:
    groups = groupby(tokens, key=lambda token: token.kind is Kind.BREAK)
    return [list(group) for is_break, group in groups if not is_break]


def _label_apart(run: list[Token]) -> list[list[Token]]:
    """`<b>Label</b> - its description` is two texts, and so is `<b>Label:</b> its description`."""
    start, stop = peel(run)
    if start < stop and (run[start].partner or run[start].kind is Kind.WORD):
        end = run.index(run[start].partner or run[start]) + 1
        separator = words(run[end : end + 1])
        # A dash that comes again sets off an aside.
        if re.fullmatch(SEPARATOR, separator) and (
            ":" in separator or separator not in words(run[end + 1 :])
        ):
            return [run[start:end], run[end + 1 : stop]]
        if words(run[start:end]).endswith(":"):
            return [run[start:end], run[end:stop]]
    return [run]


def _without_menus(run: list[Token]) -> Iterator[list[Token]]:
    """`<a>Home</a> | <a>About</a>` is no sentence: it has no word outside its tags, and each starts anew."""
    start, stop = peel(run)
    children: list[list[Token]] = []
    outside, closing = [], None
    for token in run[start:stop]:
        if closing is not None:
            children[-1].append(token)
            closing = None if token is closing else closing
        elif token.kind is Kind.OPEN:
            children.append([token])
            closing = token.partner
        else:
            outside.append(token)
    goes_on = any(words(child).lstrip()[:1].islower() for _, child in pairwise(children))
    if len(children) > 1 and not goes_on and not has_letters(words(outside)):
        for child in children:
            yield from _without_menus(child)
    elif filled := [i for i, token in enumerate(run) if not token.is_blank]:
        yield run[filled[0] : filled[-1] + 1]

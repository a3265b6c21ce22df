"""Text with inline markup."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate, count, groupby, pairwise

import regex

from crossdec.text import icu
from crossdec.text.words import UNSPACED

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


Part = str | slice  # new text, or a stretch of the source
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


MIN_WIDTH = 40
TOKEN = "\uffff"  # holds a token's place in a string; no translation has this character
# A line that starts with a letter can be nothing but text, in any format.
SAFE_SPACE = regex.compile(r"( +)(?=\p{L})")
# Punctuation stays with its word, even where French puts a space between them.
GAP = regex.compile(
    rf"(?<![ «“¿¡(\-–—]) ++(?![»”?!:;%)])|(?<=[{UNSPACED}，。、！？])(?=[[{UNSPACED}]&&\p{{L}}])", regex.V1
)
AFTER_PAUSE = regex.compile(f"(?<=[,;:.?!…，。、]{TOKEN}*)")
PAUSE_BONUS = 8  # characters that a cut may move to follow punctuation


def fold(pieces: Sequence[Piece], width: int, wrap: Token) -> list[Piece]:
    """Put `wrap` for a space wherever a line would grow wider than `width`, except inside a pair of tags."""
    lines: list[list[Piece]] = [[]]  # each ends where a line may
    depth = 0
    for piece in pieces:
        depth += isinstance(piece, Token) and (piece.kind is Kind.OPEN) - (piece.kind is Kind.CLOSE)
        first, *rest = SAFE_SPACE.split(piece) if isinstance(piece, str) and not depth else [piece]
        lines[-1].append(first)
        lines += [[space, word] for space, word in zip(rest[::2], rest[1::2], strict=True)]
    folded: list[Piece] = []
    column = 0
    for i, line in enumerate(lines):
        text = plain(line)
        if i and column and column + len(text.partition("\n")[0]) > max(width, MIN_WIDTH):
            line[0], text, column = wrap, text.lstrip(" "), 0
        column = len(text.rpartition("\n")[2]) + column * ("\n" not in text)
        folded += line
    return merged(folded)


def share_out(pieces: Sequence[Piece], weights: Sequence[int]) -> list[list[Piece]]:
    """Cut between words, into parts as long as `weights` in proportion. Few words give fewer parts."""
    text = "".join(piece if isinstance(piece, str) else TOKEN for piece in pieces)
    letters = [i for i, character in enumerate(text) if character.isalnum()]
    # One gap between any two words, by the number of letters before it.
    gaps = {bisect_left(letters, gap.start()): gap.span() for gap in GAP.finditer(text)}
    free = [(before, span) for before, span in gaps.items() if 0 < before < len(letters)]
    cuts = [0]
    goals = list(accumulate(weights))[:-1][: len(free)]
    for i, goal in enumerate(goals):
        wanted = len(letters) * goal / max(1, sum(weights))
        costs = [
            abs(before - wanted) - PAUSE_BONUS * bool(AFTER_PAUSE.match(text, start))
            for before, (start, _) in free[: len(free) - (len(goals) - 1 - i)]
        ]
        best = costs.index(min(costs))
        cuts += free[best][1]
        free = free[best + 1 :]
    tokens = (piece for piece in pieces if isinstance(piece, Token))
    parts = [text[start:stop] for start, stop in list(pairwise([*cuts, len(text)]))[::2]]
    return [
        [next(tokens) if piece == TOKEN else piece for piece in regex.split(f"({TOKEN})", part) if piece]
        for part in parts
    ]


STAND_IN = re.compile(r"</?\d+/?>|\{x\d+\}")
SPELLINGS = {Kind.OPEN: "<{}>", Kind.CLOSE: "</{}>", Kind.WORD: "{{x{}}}", Kind.MARK: "<{}/>"}
CONTROL = re.compile(r"\r\n|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")


class Segment:
    def __init__(self, line: int, tokens: Sequence[Token]) -> None:
        self.line = line
        self.tokens = tokens
        self.translation: list[Piece] = list(tokens)
        self.changed = False
        self.is_message = False  # a program may read it as ICU or as Java's MessageFormat
        self._start, self._stop = peel(tokens)
        self._body = tokens[self._start : self._stop]
        self._stand_ins = _number(self._body)
        spelled = {token: stand_in for stand_in, token in self._stand_ins.items()}
        padded = "".join(spelled.get(token) or _unwrapped(token) for token in self._body)
        self.text = padded.strip()
        self._padding = padded[: len(padded) - len(padded.lstrip())], padded[len(padded.rstrip()) :]

    @property
    def has_words(self) -> bool:
        return has_letters(words(self._body))

    @property
    def has_separators(self) -> bool:
        """Whether it has a number such as `1,500`, which another language may read as another value."""
        return bool(re.search(r"\d[.,]\d", words(self._body)))

    def accept(self, answer: str) -> bool:
        """Take the translation of `text`, unless it is empty or has lost, repeated or crossed any markup."""
        if answer == self.text:
            return True
        pieces = list(self._parse(self._cleaned(answer)))
        markup = [piece for piece in pieces if isinstance(piece, Token)]
        if len(markup) != len(self._stand_ins) or _parents(markup) != _parents(self._markup()):
            return False
        if not any(isinstance(piece, str) and _says_something(piece) for piece in pieces):
            return False
        self._keep(_spaces_outside_tags(pieces))
        return True

    def fragments(self) -> list[str]:
        """The text between the markup, for when the translation of the whole cannot be used."""
        return [p.strip() for p in self._parse(self.text) if isinstance(p, str) and has_letters(p)]

    def accept_fragments(self, answers: Mapping[str, str]) -> None:
        """Take the translations of `fragments`. The markup stays in the source's order."""
        pieces = list(self._parse(self.text))
        for i, piece in enumerate(pieces):
            if isinstance(piece, str) and has_letters(piece):
                answer = self._cleaned(answers[piece.strip()])
                pieces[i] = piece.replace(piece.strip(), answer) if _says_something(answer) else piece
        self._keep(pieces)

    def with_markup(self, message: str) -> str:
        """A message about this segment, with the file's own markup for the stand-ins in it."""
        return "".join(
            p if isinstance(p, str) else " ".join(p.text.split())[:60] for p in self._parse(message)
        )

    def _markup(self) -> list[Token]:
        return list(self._stand_ins.values())

    def _parse(self, text: str) -> Iterator[Piece]:
        end = 0
        for match in STAND_IN.finditer(text):
            if token := self._stand_ins.get(match[0]):
                yield from filter(None, [text[end : match.start()], token])
                end = match.end()
        yield from filter(None, [text[end:]])

    def _cleaned(self, answer: str) -> str:
        """A line break or a control character that the source lacks could end a cue or spoil XML."""
        own = set(CONTROL.findall(self.text))
        return CONTROL.sub(lambda found: found[0] if found[0] in own else " ", answer).strip()

    def _keep(self, pieces: list[Piece]) -> None:
        if wraps := [token for token in self._body if token.kind is Kind.WRAP]:
            width = max(len(line.strip()) for line in plain(self._body).split("\n"))
            pieces = fold(pieces, width, wraps[0])
        pieces = merged([self._padding[0], *pieces, self._padding[1]])
        if self.is_message:
            pieces = _without_quoting(pieces, plain(self.tokens))
        self.translation = [*self.tokens[: self._start], *pieces, *self.tokens[self._stop :]]
        self.changed = True


def _number(tokens: Sequence[Token]) -> dict[str, Token]:
    """A stand-in for each token of markup, with a number that nothing like it in the text has."""
    taken = {found.strip("</>{x}") for found in STAND_IN.findall(words(tokens))}
    free = (number for number in map(str, count(1)) if number not in taken)
    numbers: dict[Token | None, str] = {}
    stand_ins = {}
    for token in tokens:
        if token.kind in SPELLINGS:
            numbers[token] = numbers[token.partner] if token.kind is Kind.CLOSE else next(free)
            stand_ins[SPELLINGS[token.kind].format(numbers[token])] = token
    return stand_ins


def _without_quoting(pieces: list[Piece], source: str) -> list[Piece]:
    """Markup may be written as a placeholder or a tag, so it counts as a `<` after the text before it."""
    safe: list[Piece] = []
    for piece, after in zip(pieces, [*pieces[1:], ""], strict=True):
        if isinstance(piece, str):
            following = "<" if isinstance(after, Token) and not after.is_blank else " "
            piece = icu.without_quoting(piece + following, source, "{<")[:-1]
        safe.append(piece)
    return safe


def _unwrapped(token: Token) -> str:
    return " " if token.kind is Kind.WRAP else token.text


def _says_something(text: str) -> bool:
    return any(map(str.isalnum, text))


def _parents(markup: list[Token]) -> dict[Token, Token | None] | None:
    """For each opening tag, the one around it. None if the tags do not nest."""
    parents: dict[Token, Token | None] = dict.fromkeys(markup)
    unclosed: list[Token] = []
    for token in markup:
        if token.kind is Kind.OPEN:
            parents[token] = unclosed[-1] if unclosed else None
            unclosed.append(token)
        elif token.kind is Kind.CLOSE and (not unclosed or unclosed.pop() is not token.partner):
            return None
    return parents


def _spaces_outside_tags(pieces: list[Piece]) -> list[Piece]:
    """`a<b> c</b>` becomes `a <b>c</b>`, which Markdown needs and every format shows better."""
    moved: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, str):
            at = len(moved)
            while at and isinstance(before := moved[at - 1], Token) and before.kind is Kind.OPEN:
                at -= 1
            if at < len(moved) and piece.startswith(" "):
                moved.insert(at, " ")
                piece = piece.lstrip(" ")
            core = piece.rstrip(" ")
            moved += filter(None, [core, " " * (core != piece)])
        else:
            at = len(moved)
            while at and piece.kind is Kind.CLOSE and moved[at - 1] == " ":
                at -= 1
            moved.insert(at, piece)
    return merged(moved)

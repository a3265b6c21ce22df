"""A segment: tokens as one string for the translator, and its answer as tokens and text again.

The file's own markup never reaches the translator. Stand-ins take its place: `<1>` and `</1>` around words,
`{x2}` for markup that is a word of the sentence, and `<3/>` for any other. Whatever else comes back is text.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from crossdec.formats.tokens import Kind, Piece, Token, has_letters, merged, peel, plain, words
from crossdec.formats.wrapping import fold
from crossdec.text import icu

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

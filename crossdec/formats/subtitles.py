"""Subtitles: a sentence is gathered from its lines and cues, translated whole, and shared out again."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from crossdec.formats.document import Document, Edit
from crossdec.formats.html import escape_text
from crossdec.formats.inline import (
    Kind,
    Part,
    Piece,
    Segment,
    Token,
    has_letters,
    pair_up,
    share_out,
    spell,
    string_tokens,
    words,
)

MAX_PAUSE = 2.0  # seconds between two cues of one sentence
MAX_LINES = 12  # of one sentence
TIME = r"(\d{1,9}(?::\d{1,2}){1,2})(?:[,.:](\d{1,9}))?"
TIMING = re.compile(rf"\s*{TIME}\s*-{{1,2}} ?>\s*{TIME}(?:\s.*)?")
# A position and a voice belong to the cue, and stay where they are.
FRAME = re.compile(r"(?P<before>(?:\s|\{\\[^{}]*\}|<v[ .][^<>]*>)*+)(?P<text>.*?)(?:</v>)?", re.DOTALL)
MARKUP = re.compile(
    r"(?P<tag></?(?P<name>[a-zA-Z]+)(?:[ .][^<>]*)?>)|<[\d:.]+>|\{\\[^{}]*\}|(?P<note>[♪♫]+)"
    # A dash or a name in capitals starts a speaker's turn.
    r"|(?P<speaker>(?:^|(?<=>))(?:[-–—‐]+(?!\d)|>>+|&gt;&gt;)"
    r"|\b[A-Z][A-Z.]+(?: [A-Z\d.]+)?:(?= .{0,40}[a-z]))"
    r"|(?P<sound>^[\[(](?=[^\[\]()]+[\])]$))|(?P<end>[\])]$)"
)
SENTENCE_END = re.compile(r"""[.?!…。？！؟।♪♫\])]["'”’»\s]*\Z""")
LABEL = re.compile(r"\s*(?:[A-Z][A-Z .]{1,30}:|[\[(♪♫])")  # a speaker's name, a sound or a song


@dataclass(eq=False)
class Cue:
    start: float
    end: float
    lines: list[int] = field(default_factory=list)  # their numbers, from 1


@dataclass
class Line:
    cue: Cue
    number: int
    frame: str  # what comes before the text
    span: slice
    tokens: list[Token]

    @property
    def ends_sentence(self) -> bool:
        text = words(self.tokens)
        is_apart = any(token.name in ("note", "sound") for token in self.tokens)
        return is_apart or not has_letters(text) or bool(SENTENCE_END.search(text[-20:]))


class Subtitles(Document):
    @abstractmethod
    def cues(self, lines: list[str]) -> Iterator[Cue]: ...

    @abstractmethod
    def escape(self, text: str, source: str) -> str:
        """`text` as a cue must hold it. `source` is the text that it translates."""

    def cue(self, number: int, line: str) -> Cue:
        timing = TIMING.fullmatch(line)
        if timing is None:
            raise self.error(
                number, "not a start and an end time; write it like 00:01:02,500 --> 00:01:04,000"
            )
        return Cue(_seconds(timing[1], timing[2]), _seconds(timing[3], timing[4]))

    def parse(self) -> None:
        texts = self.source.text.split("\n")
        lines = [self._line(cue, n, texts[n - 1]) for cue in self.cues(texts) for n in cue.lines]
        # In a file with punctuation, a capital after an unfinished line is a name. Otherwise it starts anew.
        is_punctuated = sum(line.ends_sentence for line in lines) > len(lines) / 4
        sentences: list[list[Line]] = []
        for line in lines:
            if sentences and len(sentences[-1]) < MAX_LINES and _goes_on(sentences[-1], line, is_punctuated):
                sentences[-1].append(line)
            else:
                sentences.append([line])
        self._sentences = [(own, self.add(own[0].number, _joined(own))) for own in sentences]

    def edits(self) -> Iterator[Edit]:
        for lines, segment in self._sentences:
            if segment.changed:
                yield from self._shared_out(lines, segment)

    def _line(self, cue: Cue, number: int, text: str) -> Line:
        frame = FRAME.fullmatch(text.rstrip())
        assert frame is not None  # it matches anything
        text, start = frame["text"], self.source.line_starts[number - 1] + frame.start("text")
        tokens: list[Token] = []
        end = 0
        for found in MARKUP.finditer(text):
            if found["speaker"] and words(tokens).strip() + text[end : found.start()].strip():
                continue
            if found["end"] and not (tokens and tokens[0].name == "sound"):
                continue
            kind = Kind.MARK if not found["tag"] else Kind.CLOSE if found[0][1] == "/" else Kind.OPEN
            name = found["name"] or found.lastgroup or ""
            tokens += string_tokens(text[end : found.start()])
            tokens.append(
                Token(kind, found[0], slice(start + found.start(), start + found.end()), name.lower())
            )
            end = found.end()
        tokens += string_tokens(text[end:])
        return Line(cue, number, frame["before"].strip(), slice(start, start + len(text)), tokens)

    def _shared_out(self, lines: list[Line], segment: Segment) -> Iterator[Edit]:
        cues = [list(group) for _, group in groupby(lines, key=lambda line: line.cue)]
        translation = _times_in_order(segment)
        shares = _closed(share_out(translation, [sum(map(_length, own)) for own in cues]))
        source = words(segment.tokens)
        for i, own in enumerate(cues):
            # With fewer words than cues, the last words stay on the screen.
            parts: list[Part] = []
            for row in share_out(shares[min(i, len(shares) - 1)], list(map(_length, own))):
                parts += ["\n", *spell(row, lambda text: self.escape(text, source))]
            yield Edit(slice(own[0].span.start, own[-1].span.stop), parts[1:])


def _seconds(clock: str, fraction: str | None) -> float:
    return sum(int(part) * 60**i for i, part in enumerate(reversed(clock.split(":")))) + float(
        f"0.{fraction or 0}"
    )


def _length(line: Line) -> int:
    return len(words(line.tokens))


def _is_time(piece: Piece) -> bool:
    return isinstance(piece, Token) and piece.kind is Kind.MARK and bool(re.match(r"<\d", piece.text))


def _goes_on(sentence: list[Line], line: Line, is_punctuated: bool) -> bool:
    last, text = sentence[-1], words(line.tokens)
    if last.ends_sentence or not has_letters(text) or LABEL.match(text):
        return False
    if any(token.name in ("speaker", "note", "sound") for token in line.tokens):
        return False
    if line.cue is last.cue:
        return (
            not line.frame
            and line.span.start - last.span.stop < len("</v>")
            and line.number == last.number + 1
        )
    if any(map(_is_time, (*line.tokens, *(token for own in sentence for token in own.tokens)))):
        return False  # a time inside the text must stay in its cue
    starts_anew = text.lstrip()[:1].isupper() and not is_punctuated and not words(last.tokens).endswith(",")
    is_soon = last.cue.start <= line.cue.start <= last.cue.end + MAX_PAUSE
    return is_soon and line.frame in ("", sentence[0].frame) and not starts_anew


def _joined(lines: list[Line]) -> list[Token]:
    """The lines' tokens in a row. Italics that close on one line and open again on the next are one pair."""
    tokens: list[Token] = []
    for line in lines:
        own = list(line.tokens)
        while tokens and own and tokens[-1].kind is Kind.CLOSE and own[0].kind is Kind.OPEN:
            opening = [
                token.text for token in tokens if token.kind is Kind.OPEN and token.name == tokens[-1].name
            ]
            if opening[-1:] != [own[0].text]:
                break
            del tokens[-1], own[0]
        tokens += [Token(Kind.TEXT, " "), *own] if tokens else own
    pair_up(tokens, Kind.MARK)
    return tokens


def _times_in_order(segment: Segment) -> list[Piece]:
    times = filter(_is_time, segment.tokens)
    return [next(times) if _is_time(piece) else piece for piece in segment.translation]


def _closed(shares: list[list[Piece]]) -> list[list[Piece]]:
    """A tag does not reach beyond its cue, so one that would is closed there and opened again."""
    unclosed: list[Token] = []
    closed: list[list[Piece]] = []
    for share in shares:
        reopened = list(unclosed)
        for piece in share:
            if isinstance(piece, Token) and piece.partner:
                unclosed = [*unclosed, piece] if piece.kind is Kind.OPEN else unclosed[:-1]
        closed.append([*reopened, *share, *(tag.partner for tag in reversed(unclosed) if tag.partner)])
    return closed


# SubRip has no escapes, so a character that would be read as markup or a time gives way to its like.
SRT_SYNTAX = re.compile(r"-+ ?>|<(?= */? *[a-zA-Z]|\Z)|\{|:(?=\d\d?:\d\d?[,.]\d)")
LOOKALIKES = {">": "→", "<": "‹", "{": "｛", ":": "∶"}


class Srt(Subtitles):
    def cues(self, lines: list[str]) -> Iterator[Cue]:
        cue = None
        for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
            if _is_timing(line):
                yield from filter(None, [cue])
                cue = self.cue(number, line)
            elif line.strip() and not (line.strip("\ufeff \t").isdecimal() and _is_timing(following)):
                if cue is None:
                    raise self.error(
                        number, "not a cue's number or its times; give a SubRip file, or set `format`"
                    )
                cue.lines.append(number)  # players also show the text after a stray blank line
        yield from filter(None, [cue])

    def escape(self, text: str, source: str) -> str:
        own = set(SRT_SYNTAX.findall(source))
        return SRT_SYNTAX.sub(lambda found: found[0] if found[0] in own else LOOKALIKES[found[0][-1]], text)


def _is_timing(line: str) -> bool:
    """Also a damaged one, which must be refused and not translated."""
    return bool(TIMING.fullmatch(line) or ("-->" in line and re.match(r"\s*-?\d+:\d", line)))


class Vtt(Subtitles):
    def cues(self, lines: list[str]) -> Iterator[Cue]:
        if not lines[0].startswith("WEBVTT"):
            raise self.error(1, "a WebVTT file starts with WEBVTT; add that line, or set `format`")
        cue, is_prose = None, False
        for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
            starts_block = number == 1 or not lines[number - 2].strip()
            if starts_block and not cue:
                is_prose = bool(re.match(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)", line))
            if not line or "-->" in line:
                yield from filter(None, [cue])
                cue = self.cue(number, line) if line and not (is_prose and not line[0].isdigit()) else None
            elif cue and line.strip():
                # After a line of spaces, a line before the times is the next cue's name.
                cue.lines += [] if starts_block and "-->" in following else [number]
            elif line.strip() and not is_prose and "-->" not in following:
                self.warn(number, "skipped", "This text is outside any cue, so it is not translated.")
        yield from filter(None, [cue])

    def escape(self, text: str, source: str) -> str:
        return escape_text(text, source).replace(">", "&gt;")

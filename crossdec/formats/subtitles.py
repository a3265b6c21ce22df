"""SubRip and WebVTT: a sentence is gathered from its lines and cues, translated, and shared out again."""

import re
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby, pairwise

import regex

from crossdec.formats import html, xml
from crossdec.formats.document import Document, Edit
from crossdec.formats.inline import Escape, Passage, paired, split, words_of
from crossdec.text.form import LETTER, UNSPACED
from crossdec.text.segment import HOLE, Kind, Piece, Segment, Span

MAX_PAUSE = 2.0  # seconds between two cues of one sentence
MAX_LINES = 12  # of one sentence
PAUSE_BONUS = 8  # characters that a cut may move to follow punctuation
TIME = r"(\d{1,9}(?::\d{1,2}){1,2})(?:[,.:](\d{1,9}))?"
TIMING = re.compile(rf"\s*{TIME}\s*-{{1,2}} ?>\s*{TIME}(?:\s.*)?")
# A position, a voice and a first word's time belong to the line, and stay where they are.
FRAME = re.compile(
    r"(?P<before>(?:\s|\{\\[^{}]*\}|<v[ .][^<>]*>|<[\d:.]+>)*+)(?P<text>.*?)(?:</v>)?", re.DOTALL
)
WORD_TIME = re.compile(r"(?:</c>(?= ?<\d))?( ?<[\d:.]+>(?:<c>)? ?)")
_TAG = r"</?[a-zA-Z]+(?:[ .][^<>]*)?>"
_SPEAKER = r"[A-Z][A-Z.]+(?: [A-Z\d.]+)?:"
_LINE_START = rf"^(?:{_TAG}|[-–—‐>\s]|&gt;|{_SPEAKER}){{0,9}}"
MARKUP = regex.compile(
    rf"(?P<tag>{_TAG})|\{{\\[^{{}}]*\}}|(?P<note>[♪♫]+)|(?P<entity>{html.ENTITY})"
    # A dash, a name in capitals or a label in brackets, such as [sighs], starts a speaker's turn.
    rf"|(?<={_LINE_START})(?P<speaker>[-–—‐]+(?!\d)|>>+|&gt;&gt;|{_SPEAKER}(?= .{{0,40}}[a-z])"
    rf"|[\[(](?=[^\[\]()]+[\])]))|(?P<label_end>[\])])(?<={_LINE_START}[\[(][^\[\]()]+.)"
)
SENTENCE_END = re.compile(r"""[.?!…。？！؟।♪♫\])]["'”’»\s]*\Z""")
UNFINISHED = re.compile(
    r"(?:,|\b(?:an?|the|and|but|or|that|if|when|because|to|of|in|at|for|with|from|(?:Mrs?|Ms|Dr)\.))\Z"
)
LABEL = re.compile(r"[A-Z][A-Z .]{1,30}:|[\[(♪♫]")  # a speaker's name, a sound or a song
NAME = regex.compile(r"(?<=[\p{Ll},] )\p{Lu}\w+")  # a word that has its capital inside a sentence too
# Punctuation stays with its word, even where French puts a space between them.
GAP = regex.compile(
    rf"(?<![ «“¿¡(\-–—]) ++(?![»”?!:;%)])|(?<=[{UNSPACED}，。、！？])(?=[[{UNSPACED}]&&\p{{L}}])", regex.V1
)
AFTER_PAUSE = regex.compile(f"(?<=[,;:.?!…，。、]{HOLE}*)")
# SubRip has no escapes, so a character that would be read as markup or a time gives way to its like.
SRT_SYNTAX = re.compile(r"-+ ?>|<(?= */? *[a-zA-Z]|\Z)|\{|:(?=\d\d?:\d\d?[,.]\d)")
LOOKALIKES = {">": "→", "<": "‹", "{": "｛", ":": "∶"}


@dataclass(eq=False)
class Cue:
    start: float
    end: float
    lines: list[int] = field(default_factory=list)  # their numbers, from 1


@dataclass
class Line:
    """A line of a cue's text."""

    cue: Cue
    number: int
    frame: str  # what comes before the text
    place: slice
    text: Segment  # without its words' times
    words: str  # the text without any markup
    timed: list[str]  # the text as the file has it, cut into words and the times between them
    is_repeated: bool = False  # by a neighbouring cue, as in captions that roll up the screen

    @property
    def stands_alone(self) -> bool:
        """Whether it is a song, a sound, a rolling caption or has no words, and so joins no other line."""
        is_sound = self.text.shape.rstrip(Kind.CLOSE).endswith(Kind.BREAK)
        is_song = any(span.name == "note" for span in self.text.spans)
        return is_sound or is_song or self.is_repeated or not LETTER.search(self.words)


class Subtitles(Document):
    @abstractmethod
    def cues(self, lines: list[str]) -> list[Cue]:
        """Return the cues that the file's lines hold."""

    def escape(self, source: str, text: str) -> str:
        """Return the translation of `source` as a cue must hold it."""
        return xml.escape(text)

    def cue(self, number: int, line: str) -> Cue:
        """Return the cue that starts with this line of times."""
        timing = TIMING.fullmatch(line)
        if timing is None:
            raise self.error(number, "not a start and an end time; write it as 00:01:02,500 --> 00:01:04,000")
        return Cue(_seconds(timing[1], timing[2]), _seconds(timing[3], timing[4]))

    def parse(self) -> None:
        texts = self.source.text.split("\n")
        cues = [[self._line(cue, n, texts[n - 1]) for n in cue.lines] for cue in self.cues(texts)]
        for before, after in pairwise(cues):
            shared = {line.words for line in before} & {line.words for line in after}
            for line in (*before, *after):
                line.is_repeated |= line.words in shared
        lines = [line for cue in cues for line in cue]
        everything = "\n".join(line.words for line in lines)
        self._names = set(NAME.findall(everything))
        self._is_punctuated = sum(bool(SENTENCE_END.search(line.words)) for line in lines) > len(lines) / 4
        self._is_in_capitals = sum(line.words.isupper() for line in lines) > len(lines) * 3 / 4
        sentences: list[list[Line]] = []
        for line in lines:
            if sentences and len(sentences[-1]) < MAX_LINES and self._goes_on(sentences[-1], line):
                sentences[-1].append(line)
            else:
                sentences.append([line])
        self._sentences = [(own, self.add(own[0].number, _joined(own))) for own in sentences]

    def edits(self) -> Iterator[Edit]:
        """Cut each sentence's translation into its cues, and each cue's share into its lines."""
        for lines, passage in self._sentences:
            cues = [list(group) for _, group in groupby(lines, key=lambda line: line.cue)]
            lengths = [sum(len(line.words) for line in own) for own in cues]
            shares = _closed(_share_out(passage.translation, lengths))
            escape = partial(self.escape, passage.source.text)
            for i, own in enumerate(cues if passage.is_changed else ()):
                # With fewer words than cues, the last words stay on the screen.
                rows = _share_out(shares[min(i, len(shares) - 1)], [len(line.words) for line in own])
                texts = (_with_times(passage, escape, *pair) for pair in zip(rows, own, strict=False))
                yield Edit(slice(own[0].place.start, own[-1].place.stop), ["\n".join(texts)])

    def _line(self, cue: Cue, number: int, text: str) -> Line:
        frame = FRAME.fullmatch(text.rstrip())
        assert frame is not None  # it matches anything
        start, timed = self.source.line_starts[number - 1], WORD_TIME.split(frame["text"])
        if any("<c>" in time for time in timed[1::2]):
            timed[-1] = timed[-1].removesuffix("</c>")
        text = "".join(re.sub("<.*>", "", part) if i % 2 else part for i, part in enumerate(timed))
        place = slice(start + frame.start("text"), start + frame.end("text"))
        segment = split(text, MARKUP.finditer(text), _span)
        return Line(cue, number, frame["before"].strip(), place, segment, words_of(segment), timed)

    def _goes_on(self, sentence: list[Line], line: Line) -> bool:
        """Whether a line belongs to the sentence before it."""
        last = sentence[-1]
        is_unfinished = UNFINISHED.search(last.words[-20:])
        has_ended = SENTENCE_END.search(last.words[-20:]) and not is_unfinished
        if has_ended or last.stands_alone or line.stands_alone:
            return False
        if LABEL.match(line.words) or any(span.name == "speaker" for span in line.text.spans):
            return False
        if line.cue is last.cue:
            is_next = not line.frame and line.place.start - last.place.stop < len("</v>")
        else:
            is_soon = last.cue.start <= line.cue.start <= last.cue.end + MAX_PAUSE
            has_grown = line.words.startswith(f"{last.words} ")  # as a caption that is written word by word
            is_next = is_soon and line.frame in ("", sentence[0].frame) and not has_grown
        if not is_next or not line.words[0].isupper() or is_unfinished:
            return is_next
        # A capital may start a name or a new sentence. Joining a caption to dialogue is the worse mistake.
        if self._is_in_capitals:
            return self._is_punctuated or line.cue is last.cue
        if last.words.isupper() != line.words.isupper() or not last.words[-1].isalpha():
            return False
        first, *rest = re.findall(r"\w+", line.words)
        is_name = self._is_punctuated and (first in self._names or not rest)
        return line.cue is last.cue or (is_name and any(word.islower() for word in last.words.split()))


class Srt(Subtitles):
    def cues(self, lines: list[str]) -> list[Cue]:
        cues: list[Cue] = []
        for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
            if _is_timing(line):
                cues.append(self.cue(number, line))
            elif line.strip() and not (line.strip("\ufeff \t").isdecimal() and _is_timing(following)):
                if not cues:
                    message = "not a cue's number or its times; give a SubRip file, or set `format`"
                    raise self.error(number, message)
                cues[-1].lines.append(number)  # players also show the text after a stray blank line
        return cues

    def escape(self, source: str, text: str) -> str:
        own = set(SRT_SYNTAX.findall(source))
        return SRT_SYNTAX.sub(lambda found: found[0] if found[0] in own else LOOKALIKES[found[0][-1]], text)


class Vtt(Subtitles):
    def cues(self, lines: list[str]) -> list[Cue]:
        if not lines[0].startswith("WEBVTT"):
            raise self.error(1, "a WebVTT file starts with WEBVTT; add that line, or set `format`")
        cues: list[Cue] = []
        is_in_cue = is_prose = False
        for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
            starts_block = number == 1 or not lines[number - 2].strip()
            if starts_block and not is_in_cue:
                is_prose = bool(re.match(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)", line))
            if not line or "-->" in line:
                if is_in_cue := bool(line) and (line[0].isdigit() or not is_prose):
                    cues.append(self.cue(number, line))
            elif is_in_cue and line.strip():
                # After a line of spaces, a line before the times is the next cue's name.
                cues[-1].lines += [] if starts_block and "-->" in following else [number]
            elif line.strip() and not is_prose and "-->" not in following:
                self.warn(number, "skipped", "This text is outside any cue, so it is not translated.")
        return cues


def _is_timing(line: str) -> bool:
    """Whether a line holds a cue's times, even damaged ones, which must be refused and not translated."""
    return bool(TIMING.fullmatch(line) or ("-->" in line and re.match(r"\s*-?\d+:\d", line)))


def _seconds(clock: str, fraction: str | None) -> float:
    whole = sum(int(part) * 60**i for i, part in enumerate(reversed(clock.split(":"))))
    return whole + float(f"0.{fraction or 0}")


def _span(markup: re.Match[str]) -> Span:
    if markup["tag"]:
        name = re.split(r"[ .>]", markup[0].lstrip("</"))[0].lower()
        return Span(markup[0], Kind.CLOSE if markup[0].startswith("</") else Kind.OPEN, name)
    if markup["entity"]:
        return html.entity(markup[0])
    return Span(markup[0], Kind.BREAK if markup["label_end"] else Kind.SYMBOL, markup.lastgroup or "")


def _joined(lines: list[Line]) -> Segment:
    """Join lines into a sentence. Italics that close on one line and open again on the next are one pair."""
    pieces: list[Piece] = list(lines[0].text)
    for line in lines[1:]:
        own, partners = list(line.text), Segment.of(pieces).partners
        while isinstance(closing := pieces[-1], Span) and isinstance(opening := own[0], Span):
            if closing not in partners or partners[closing].text != opening.text:
                break
            del pieces[-1], own[0]
        pieces += [" ", *own]
    return paired(Segment.of(pieces))


def _share_out(text: Segment, weights: Sequence[int]) -> list[Segment]:
    """Cut between words, into parts as long as `weights` in proportion. Few words give fewer parts."""
    letters = [i for i, character in enumerate(text.text) if character.isalnum()]
    # One gap between any two words, by the number of letters before it.
    gaps = {bisect_left(letters, gap.start()): gap.span() for gap in GAP.finditer(text.text)}
    free = [(before, span) for before, span in gaps.items() if 0 < before < len(letters)]
    cuts: list[int] = []
    goals = list(accumulate(weights))[:-1][: len(free)]
    for i, goal in enumerate(goals):
        wanted = len(letters) * goal / max(1, sum(weights))
        costs = [
            abs(before - wanted) - (PAUSE_BONUS if AFTER_PAUSE.match(text.text, start) else 0)
            for before, (start, _) in free[: len(free) - (len(goals) - 1 - i)]
        ]
        best = costs.index(min(costs))
        cuts += free[best][1]
        free = free[best + 1 :]
    return text.cut(cuts)[::2]


def _closed(shares: list[Segment]) -> list[Segment]:
    """Close each tag at the end of its cue's share, and open it again in the next."""
    partners = Segment.of(piece for share in shares for piece in share).partners
    unclosed: list[Span] = []
    closed = []
    for share in shares:
        reopened = unclosed
        for tag in filter(partners.get, share.spans):
            unclosed = [*unclosed, tag] if tag.kind is Kind.OPEN else unclosed[:-1]
        closed.append(Segment.of([*reopened, *share, *(partners[tag] for tag in reversed(unclosed))]))
    return closed


def _with_times(passage: Passage, escape: Escape, row: Segment, line: Line) -> str:
    """Spell a line of the translation, with the source line's word times spread over it in their order."""
    parts = _share_out(row, [len(words) for words in line.timed[::2]])
    first, *rest = ("".join(map(str, passage.spell(escape, part))) for part in parts)
    for time, words in zip(line.timed[1::2], rest, strict=False):
        time = time if " " in time or regex.match(f"[{UNSPACED}]", words) else f" {time}"
        first += f"{time}{words}</c>" if "<c>" in time else time + words
    return first

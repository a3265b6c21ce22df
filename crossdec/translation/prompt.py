"""What the model reads in place of a sentence's spans, and finding them again in what it writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import regex

from crossdec.data.placeholders import roles
from crossdec.text.spans import HOLE, Kind, Masked
from crossdec.text.words import SPACED_WORD, atoms
from crossdec.translation.codec import Pieces

Draft = list[str | int]  # a translation's atoms, and the indices of the spans that have a place in it

SPACES = regex.compile(r"[^\S\xa0\u202f]+")  # no-break spaces are spelling...
# ...before French punctuation or in a number. Between the source's words they would only puzzle the model.
SOURCE_SPACES = regex.compile(r"\s++(?=\p{L})(?<!«\s)|[^\S\xa0\u202f]+")
# A model can write any byte, and a line break would shift every later line.
UNWANTED = regex.compile(rf"[\p{{Cc}}\u2028\u2029{HOLE}]")
MAX_STAND_INS = 8


@dataclass(frozen=True)
class Prompt:
    pieces: Pieces
    carried: dict[int | str, int]  # from a placeholder's id or a stand-in to its span's index
    has_spans: bool = True

    def read(self, pieces: Pieces) -> Draft:
        """A span that the model wrote twice keeps its first place."""
        if not self.has_spans:  # nothing will go between its words
            return [tidy("".join(piece for piece in pieces if isinstance(piece, str)))]
        waiting = dict(self.carried)
        draft: Draft = []
        for piece in pieces:
            for item in [piece] if isinstance(piece, int) else atoms(tidy(piece)):
                if item in waiting:
                    draft.append(waiting.pop(item))
                elif isinstance(item, str) and item not in self.carried:
                    draft.append(item)
        return draft


def tidy(text: str) -> str:
    return SPACES.sub(" ", UNWANTED.sub(" ", text))


def plain_prompt(sentence: Masked) -> Prompt:
    """The sentence without its spans, but with its glossary terms in the source's words."""
    return _prompt(sentence, {})


def carrying_prompt(sentence: Masked, placeholder_ids: Sequence[int]) -> Prompt:
    """Placeholders for a model that was taught them. Any other gets numbers, which models tend to copy."""
    words = [index for index, span in enumerate(sentence.spans) if span.kind is Kind.WORD]
    marks: dict[int, int | str]
    if not placeholder_ids:
        marks = dict(zip(words[:MAX_STAND_INS], _stand_ins(sentence.source()), strict=False))
        return _prompt(sentence, marks)
    word_ids, pair_ids = roles(placeholder_ids)
    symbols = [index for index, span in enumerate(sentence.spans) if span.kind is Kind.SYMBOL]
    marks = dict(zip(sorted([*words, *symbols][: len(word_ids)]), word_ids, strict=False))
    holes = sentence.holes()
    pairs = [
        (a, b)
        for a, b in sorted(sentence.partners().items())
        if a < b and not any(_is_inside_word(sentence.text, holes[index]) for index in (a, b))
    ]
    for pair, ids in zip(pairs, pair_ids, strict=False):
        marks.update(zip(pair, ids, strict=True))
    return _prompt(sentence, marks)


def _stand_ins(source: str) -> Iterator[str]:
    """Too large for a model to spell out, and not in the sentence already."""
    return (str(number) for number in count(23, 12) if str(number) not in source)


def _is_inside_word(text: str, hole: int) -> bool:
    return bool(hole and SPACED_WORD.match(text, hole - 1) and SPACED_WORD.match(text, hole + 1))


def _prompt(sentence: Masked, marks: dict[int, int | str]) -> Prompt:
    """The form of data/placeholders.py: the space before a placeholder goes into it, or past it for a tag."""
    if not sentence.spans:
        return Prompt([SOURCE_SPACES.sub(" ", sentence.text)], {}, has_spans=False)
    text, *rest = sentence.text.split(HOLE)
    text = " " + text
    pieces: Pieces = []
    for (index, span), after in zip(enumerate(sentence.spans), rest, strict=True):
        mark = marks.get(index, span.term)
        space = " " if not span.is_tag and SPACED_WORD.match(after) else ""
        if isinstance(mark, int):
            pieces += [text.rstrip(), mark]
            text = " " if span.is_tag and text[-1:].isspace() else space
        elif mark:
            text += (" " if SPACED_WORD.match(text[-1:]) else "") + mark + space
        elif not span.is_tag:
            text = text.rstrip() + space
        text += after
    pieces.append(text.rstrip() if pieces else text.strip())
    pieces = [
        SOURCE_SPACES.sub(" ", piece) if isinstance(piece, str) else piece for piece in pieces if piece != ""
    ]
    return Prompt(pieces, {mark: index for index, mark in marks.items()})

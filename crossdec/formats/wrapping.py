"""Laying a translation out over lines again."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

import regex

from crossdec.formats.tokens import Kind, Piece, Token, merged, plain
from crossdec.text.words import UNSPACED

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

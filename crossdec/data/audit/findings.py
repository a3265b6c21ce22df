"""What an audit found, and its report."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from crossdec.data.audit.shifts import Shift

MAX_LISTED_SHIFTS = 10


class Reason(IntEnum):
    """Why a pair is suspect. Where several reasons apply, the first one here is given."""

    NONE = 0
    EMPTY = 1
    OVERLAP = 2
    ENCODING = 3
    UNTRANSLATED = 4
    SWAPPED = 5
    LANGUAGE = 6
    SHIFTED = 7
    MISALIGNED = 8
    PLACEHOLDERS = 9
    NUMBERS = 10

    @property
    def label(self) -> str:
        return self.name.lower()


MEANINGS = {
    Reason.EMPTY: "a side is empty",
    Reason.OVERLAP: "a side is also in the validation set",
    Reason.ENCODING: "the text was read in the wrong encoding",
    Reason.UNTRANSLATED: "one side is a copy of the other",
    Reason.SWAPPED: "each side is in the other's language",
    Reason.LANGUAGE: "a side is not in its column's language",
    Reason.SHIFTED: "the translation is on a neighbouring line",
    Reason.MISALIGNED: "the sides do not translate each other",
    Reason.PLACEHOLDERS: "the placeholders or tags differ",
    Reason.NUMBERS: "the numbers differ",
}


@dataclass(frozen=True)
class Findings:
    reasons: np.ndarray  # (pairs,): a Reason for each
    shifts: list[Shift]
    judged: bool  # whether there were enough pairs to learn the languages and the word alignment from
    parallel: bool  # False if the corpus's pairs match no better than pairs drawn at random
    swapped: bool  # whether the whole corpus has each side in the other's language

    def counts(self) -> dict[Reason, int]:
        """The number of pairs for each reason that occurs, most common first."""
        counts = np.bincount(self.reasons, minlength=len(Reason))
        found = [reason for reason in MEANINGS if counts[reason]]
        return {reason: int(counts[reason]) for reason in sorted(found, key=lambda reason: -counts[reason])}

    def share(self) -> float:
        return np.count_nonzero(self.reasons) / len(self.reasons)

    def advice(self) -> Iterator[str]:
        """What concerns the corpus as a whole."""
        if self.swapped:
            yield "The whole corpus has its sides swapped; swap the files' names or the columns."
        if not self.judged:
            yield "There are too few sentences to learn from, so the pairs' alignment was not checked."
        if not self.parallel:
            yield (
                "The two sides match little better than sentences paired at random; "
                "check that they are translations of each other, in the same order."
            )
        if Reason.ENCODING in self.counts():
            yield "If the file itself was read in the wrong encoding, name the right one with `encoding`."

    def __str__(self) -> str:
        total = len(self.reasons)
        lines = [f"Suspect pairs: {np.count_nonzero(self.reasons):,} of {total:,} ({self.share():.1%})."]
        for reason, count in self.counts().items():
            first = np.argmax(self.reasons == reason) + 1
            lines.append(f"{count:>9,}  {reason.label:<13} {MEANINGS[reason]}; first in pair {first:,}")
        longest = sorted(self.shifts, key=lambda shift: shift.start - shift.stop)[:MAX_LISTED_SHIFTS]
        lines += map(str, sorted(longest))
        if len(self.shifts) > len(longest):
            lines.append(f"Shorter stretches that are shifted too: {len(self.shifts) - len(longest):,}.")
        return "\n".join(lines)

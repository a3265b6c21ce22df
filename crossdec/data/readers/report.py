"""What a reader found and what it left out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

MAX_LISTED = 20
OTHER_LANGUAGES = "in other languages"


@dataclass
class Report:
    name: str
    pairs: int = 0
    half_empty: int = 0
    facts: list[str] = field(default_factory=list)
    languages: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)

    def note(self, *facts: str) -> None:
        self.facts += [fact for fact in facts if fact not in self.facts]

    def saw_languages(self, codes: Iterable[str | None]) -> None:
        if len(self.languages) <= MAX_LISTED:
            self.languages.update(code.lower() for code in codes if code)

    def why_empty(self) -> str:
        remedy = (
            "choose among its languages with `source_lang` and `target_lang`"
            if self.skipped[OTHER_LANGUAGES]
            else "give a corpus that holds translated text"
        )
        return f"{self.name} has no pairs ({self._details()}); {remedy}."

    def __str__(self) -> str:
        return f"{self.name}: {self.pairs:,} pair{'s' * (self.pairs != 1)} ({self._details()})"

    def _details(self) -> str:
        details = list(self.facts)
        if self.languages:
            details.append(f"languages {listed(sorted(self.languages))}")
        if self.half_empty:
            details.append(f"{self.half_empty:,} with an empty side")
        if skipped := +self.skipped:
            details.append("skipped: " + ", ".join(f"{count:,} {why}" for why, count in skipped.items()))
        return "; ".join(details)


def listed(names: Iterable[str]) -> str:
    """Names for a message, which stays short whatever the file holds."""
    shown = [repr(name if len(name) <= 40 else name[:39] + "…") for name in names]
    return ", ".join(shown[:MAX_LISTED]) + ", …" * (len(shown) > MAX_LISTED)

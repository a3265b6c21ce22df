"""The base of PO, XLIFF and JSON catalogues: merging an earlier translation, and the memory."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from crossdec.errors import InputError
from crossdec.formats.document import Document, Source
from crossdec.formats.inline import Passage, unwrapped
from crossdec.system.outputs import Merge, OutputRecord
from crossdec.system.text_files import BOM
from crossdec.text.form import LETTER
from crossdec.text.languages import are_different, implies, parse_language
from crossdec.text.messages import variables, without_quoting
from crossdec.text.segment import Segment

EARLIER = "Earlier translation"  # starts a comment or a note that keeps one
TOOL = "crossdec"  # signs the comments, notes and matches that say where a translation came from


Pair = tuple[Segment, Segment]


class OtherLanguage(InputError):
    """The catalogue may be sound, but it is for another language than the model writes."""


@dataclass(eq=False)
class Catalogue(Document):
    """A file of strings, into which a `previous` translation is merged with all that people wrote there."""

    previous: Source | None = None
    previous_wins: bool = False  # whether the previous file is also the output
    record: OutputRecord | None = None  # of the previous file

    has_translations = False  # whether the source itself holds any
    remedy = "mend or remove them"  # for the texts that an update of the output would lose

    @classmethod
    @abstractmethod
    def texts(cls, source: Source) -> tuple[set[str], set[str]]:
        """Return what people may have written in a file, and the translations that it marks as reviewed."""

    @abstractmethod
    def reviewed_pairs(self) -> Iterator[Pair]:
        """Yield each source that has a reviewed translation, here or in the previous file, with that."""

    def memory(self, others: Iterable[Pair]) -> list[Pair]:
        """Return the reviewed pairs and `others`, each side trimmed and unwrapped as a passage's segment."""
        pairs = map(trimmed, [*self.reviewed_pairs(), *others])
        return [(source, target) for source, target in pairs if _is_reusable(source, target)]

    def accept(self, passage: Passage, translation: Segment, warnings: Iterable[tuple[str, str]]) -> None:
        # A program may read the string as an ICU message, in which an apostrophe can open a quotation.
        super().accept(passage, without_quoting(translation, passage.segment, "{<"), warnings)

    def fits(self, passage: Passage, translation: Segment) -> bool:
        return variables(translation.text) == variables(passage.segment.text)

    def prefers_previous(self, is_draft: bool, previous_is_draft: bool) -> bool:
        """Whether the previous translation of a string replaces the one that the source has.

        It does only if it is in the output, and a draft never replaces a reviewed translation.
        """
        return self.previous_wins and (is_draft or not previous_is_draft)

    def merge(self, is_in_place: bool) -> Merge:
        """Return the functions with which `new_output` checks that no person's text is lost."""

        def texts(source: Source) -> set[str]:
            written, reviewed = self.texts(source)
            # The output's own merge may ask for a new review, where a source changed. No other may undo one.
            return written if self.previous_wins else written | reviewed

        def read(path: Path) -> set[str]:
            encoding = self.source.encoding if is_in_place else None
            return texts(Source.read(path, encoding=encoding, declaration=self.declaration))

        def kept() -> set[str]:
            return copied and copied & texts(self._output())

        copied = texts(self.previous) if self.previous else set()
        if self.previous or self.has_translations or is_in_place:  # a bare template holds nobody's texts
            copied |= texts(self.source)
        remedy = self.remedy if self.previous_wins else "keep them by also giving it as `previous`"
        return Merge(read, kept, remedy)

    def _output(self) -> Source:
        return Source(self.to_text().removeprefix(BOM), "The translation")

    def target_code(self, own: str | None, earlier: str | None, spell: Callable[[str], str]) -> str | None:
        """Return the code of the output's language, given the source's `own` and the `earlier` file's.

        A code of another language is refused. One that says all that the user's does is kept, and so is a
        region that the source or the output names. Otherwise `spell` writes the user's as the format does.
        """
        for code, file in ((earlier, self.previous), (own, self.source)):
            if file and are_different(code, self.languages.target):
                raise (OtherLanguage if file is self.source else InputError)(
                    f"{file.name} is a catalogue for {code!r}, but the model writes "
                    f"{self.languages.target!r}; choose another `model` or `target_lang`, or another file."
                )
        if own and self.has_translations:
            return own
        tag = self.languages.target_tag
        for code, is_fixed in ((own, True), (earlier, self.previous_wins)):
            language = parse_language(code or "")
            if code and (tag is None or implies(code, tag) or (is_fixed and language and language.territory)):
                return code
        return tag and spell(tag)


def trimmed(pair: Pair) -> Pair:
    """Return a pair as the translator is given a passage: without its edges, and unwrapped."""
    return Passage(0, pair[0]).segment, Passage(0, pair[1]).segment


def _is_reusable(source: Segment, target: Segment) -> bool:
    """Whether both sides have words, and the same markup and variables."""
    kinds, other_kinds = (sorted(span.kind for span in side.spans) for side in (source, target))
    has_words = LETTER.search(source.text) and any(map(str.isalnum, target.text))
    return bool(has_words) and kinds == other_kinds and variables(source.text) == variables(target.text)


def string(text: str, context: str) -> Segment:
    """Return the segment of a string that has no markup of the catalogue's own."""
    return replace(unwrapped(text), context=context)


def string_pair(source: str, target: str, context: str) -> Pair:
    """Return the segments of a string and its translation, which is unwrapped only if the string is."""
    segment = string(source, context)
    return segment, unwrapped(target) if segment.spans else Segment.of([target])


def riskiest(passages: Iterable[Passage]) -> Passage | None:
    """Return the translated passage that stands for an entry with several, such as plural forms."""
    risks = {passage: passage.provenance.risk for passage in passages if passage.provenance}
    return max(risks, key=risks.__getitem__, default=None)


def wording(text: str) -> tuple[str, ...]:
    """Return a source's words and signs. A changed source inherits a translation if these are the same."""
    return tuple(re.findall(r"\w+|[%${}<>@#]", re.sub("[&_]", "", text).casefold())) or (text,)

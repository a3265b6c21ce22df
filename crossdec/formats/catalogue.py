"""The base of PO, XLIFF and JSON catalogues: merging an earlier translation, the memory, and plurals."""

import gettext
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import regex
from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS

from crossdec.errors import InputError
from crossdec.formats.document import Document, Source
from crossdec.formats.inline import CONTROL, Passage, unwrapped
from crossdec.system.outputs import Merge, OutputRecord
from crossdec.system.text_files import BOM
from crossdec.text import messages
from crossdec.text.form import LETTER
from crossdec.text.languages import are_different, base_language, implies, language_tag, parse_language
from crossdec.text.protection import SELECTOR
from crossdec.text.segment import Segment

EARLIER = "Earlier translation"  # starts a comment or a note that keeps one
TOOL = "crossdec"  # signs the comments, notes and matches that say where a translation came from
CATEGORIES = ("zero", "one", "two", "few", "many", "other")
NAMED_COUNTS = {"zero": 0, "one": 1, "two": 2}
COUNTS = range(200)  # enough to reach every form but those for fractions and millions
# A variable in a string of unknown syntax. Each named group is a variable's name.
VARIABLE = regex.compile(
    r"%%(*SKIP)(*FAIL)|%(?P<symfony>[a-z]\w+)%|[$%#]?\{\{?-?\s*(?P<brace>[\w.$]*)\s*(?:[,:!][^{}]*)?\}\}?"
    r"|%\((?P<python>[\w.]+)\)[-.\d]*[a-z]|\$(?P<chrome>\w+)\$|(?<![^\s(]):(?P<laravel>[a-z]\w+)"
    r"|(?<!\d)%(?:(?P<numbered>\d+)\$)?[-'.\d]*(?:ll?|z)?[sdiuf@]|%L?(?P<qt>\d|n\b)"
)
ONE = r"(?i)\b(?:one|a single|an?|1|this)(?={})"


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
        super().accept(passage, messages.without_quoting(translation, passage.segment, "{<"), warnings)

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
            return copied and copied & texts(Source(self.to_text().removeprefix(BOM), "The translation"))

        copied = texts(self.previous) if self.previous else set()
        if self.previous or self.has_translations or is_in_place:  # a bare template holds nobody's texts
            copied |= texts(self.source)
        remedy = self.remedy if self.previous_wins else "keep them by also giving it as `previous`"
        return Merge(read, kept, remedy)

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


def printable(text: str) -> str:
    """Return a memory's text without the control characters that PO and XML cannot hold."""
    return CONTROL.sub(lambda found: found[0] if found[0] in "\n\t" else " ", text)


def wording(text: str) -> tuple[str, ...]:
    """Return a source's words and signs. A changed source inherits a translation if these are the same."""
    return tuple(re.findall(r"\w+|[%${}<>@#]", re.sub("[&_]", "", text).casefold())) or (text,)


@dataclass(frozen=True)
class PluralForms:
    """A language's plural forms, as gettext counts them."""

    header: str  # as in `nplurals=2; plural=(n > 1);`
    count: int
    singular: int  # the form for one thing; it is not always the first, since Arabic starts with zero
    singular_is_shared: bool  # French uses it for 0, Russian for 21, and Japanese for everything

    @classmethod
    def parse(cls, header: str) -> "PluralForms | None":
        """Read the rule of a PO header. Return None if it is missing, broken, or still a template's."""
        if found := re.search(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]+)", header):
            with suppress(ValueError, ArithmeticError):
                form = gettext.c2py(found[2].strip())
                if form(1) < int(found[1]):
                    return cls(header, int(found[1]), form(1), [*map(form, COUNTS)].count(form(1)) > 1)
        return None

    @classmethod
    def of(cls, language: str | None) -> "PluralForms | None":
        """Return a language's rule, or None if it is not known."""
        locale = _locale(language)
        if locale is None:
            return None
        forms = [locale.plural_form(n) for n in COUNTS]
        known = PLURALS.get(str(locale)) or PLURALS.get(locale.language)
        # Babel gives French a third form, for millions, which gettext's tools and most catalogues do without.
        singular = [n for n in COUNTS if forms[n] == forms[1]]
        if len(set(forms)) == 2 and singular in ([1], [0, 1]):
            known = 2, "(n != 1)" if singular == [1] else "(n > 1)"
        return cls.parse("nplurals={}; plural={};".format(*known)) if known else None


def categories(language: str | None) -> list[str]:
    """Return a known language's CLDR categories, those for millions and fractions too."""
    locale = _locale(language)
    used = {*locale.plural_form.tags, "other"} if locale else set()
    return [category for category in CATEGORIES if category in used]


def is_shared(category: str, language: str | None, *, has_zero: bool) -> bool:
    """Whether `zero`, `one` or `two` also serves for other counts. With `has_zero`, 0 has its own text."""
    locale = _locale(language)
    counts = {n for n in COUNTS if locale and locale.plural_form(n) == category and (n or not has_zero)}
    return category in NAMED_COUNTS and bool(counts - {NAMED_COUNTS[category]})


def _locale(language: str | None) -> Locale | None:
    for tag in (language_tag(language), base_language(language or "")):  # Babel lacks a pair such as de-US
        with suppress(TypeError, ValueError, UnknownLocaleError):
            return Locale.parse(tag, sep="-")
    return None


def variables(text: str) -> set[str]:
    """Return the names of the values that a string shows. One without a name is known by its place."""
    if SELECTOR.search(text):
        return messages.arguments(text)
    return {
        (found["chrome"] or "").lower() or (found.lastgroup and found[found.lastgroup]) or str(place)
        for place, found in enumerate(VARIABLE.finditer(text), 1)
    }


def with_count(singular: str, plural: str) -> str:
    """Return the source for a plural form that several counts share, as French uses one form for 0 and 1.

    `One file` beside `%d files` becomes `%d file`. Where the count's place is not plain, the plural serves.
    """

    def shown(text: str) -> list[str]:
        return [found[0] for found in VARIABLE.finditer(text)]

    if sorted(shown(singular)) == sorted(shown(plural)):
        return singular
    for count in VARIABLE.finditer(plural):
        noun = plural[count.end() : count.end() + 4]
        for one in re.finditer(ONE.format(re.escape(noun)), singular):
            counted = singular[: one.start()] + count[0] + singular[one.end() :]
            if noun.strip() and shown(counted) == shown(plural):
                return counted
    return plural

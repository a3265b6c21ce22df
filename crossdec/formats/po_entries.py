"""Reading and writing the entries of a PO file, for translating and for corpora.

The parser is our own, because polib and Babel neither keep an entry's lines nor refuse a damaged string.
"""

import codecs
import gettext
import re
import textwrap
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from babel.messages.plurals import PLURALS

from crossdec.errors import InputError
from crossdec.formats.catalogue import TOOL
from crossdec.formats.inline import Provenance, printable
from crossdec.text.languages import COUNTS, locale_of
from crossdec.text.messages import variables, with_count

MAX_CATALOGUE = 100_000_000  # characters; a catalogue is held in memory
WIDTH = 79  # as gettext's own tools wrap
CHARSET = re.compile(rb'"Content-Type:[^"\r\n]{0,80}?charset=[ ]*([\w.:-]+)', re.IGNORECASE)
STATEMENT = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)?\s*"((?:[^"\\]|\\.)*+)"')
SOURCE_KEYWORDS = ("msgctxt", "msgid", "msgid_plural")
# What may come before a keyword, other than `msgstr`. "#" is an entry's start, and "" a string that goes on.
FOLLOWS = {"": ("msg",), "msgctxt": ("#",), "msgid": ("#", "msgctxt"), "msgid_plural": ("msgid",)}
ESCAPE = re.compile(r"(?P<bytes>(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})+)|\\.")
ESCAPES = dict(zip('\\"\n\t\r\v\b\f', (f"\\{letter}" for letter in '\\"ntrvbf'), strict=True))
UNESCAPES = {escape: text for text, escape in ESCAPES.items()} | {r"\a": "\a", r"\'": "'", r"\?": "?"}
HEADER_FIELD = re.compile(r"^([^:\n]+):(.*(?:\n[^:\n]+$)*)", re.MULTILINE)
# crossdec's comment ends in a checksum of the source, because `msgmerge` copies comments to changed sources.
NOTE = re.compile(rf"# {TOOL}: (?P<provenance>.*) \[[0-9a-f]{{4}}\]")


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
        locale = locale_of(language or "")
        if locale is None:
            return None
        forms = [locale.plural_form(n) for n in COUNTS]
        known = PLURALS.get(str(locale)) or PLURALS.get(locale.language)
        # Babel gives French a third form, for millions, which gettext's tools and most catalogues do without.
        singular = [n for n in COUNTS if forms[n] == forms[1]]
        if len(set(forms)) == 2 and singular in ([1], [0, 1]):
            known = 2, "(n != 1)" if singular == [1] else "(n > 1)"
        return cls.parse("nplurals={}; plural={};".format(*known)) if known else None


@dataclass
class Entry:
    """A message with its translation and its comments."""

    texts: dict[str, str] = field(default_factory=dict)  # by keyword
    spellings: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # each text's lines in the file
    comments: list[str] = field(default_factory=list)  # the translators' own, as whole lines
    extracted: list[str] = field(default_factory=list)  # the lines that start with `#.` and `#:`
    flags: list[str] = field(default_factory=list)
    earlier: list[str] = field(default_factory=list)  # the lines that start with `#|`, without that
    note: str = ""  # crossdec's comment on where the translation came from, as a whole line
    is_obsolete: bool = False
    lines: range = range(0)  # their numbers, from 1
    msgid_line: int = 0

    @property
    def msgid(self) -> str:
        return self.texts.get("msgid", "")

    @property
    def msgid_plural(self) -> str:
        return self.texts.get("msgid_plural", "")

    @property
    def key(self) -> tuple[str | None, str]:
        return self.texts.get("msgctxt"), self.msgid

    @property
    def is_fuzzy(self) -> bool:
        return "fuzzy" in self.flags

    @property
    def forms(self) -> list[str]:
        """The translation, or each of its plural forms."""
        count = max((int(keyword[-2]) + 1 for keyword in self.texts if keyword.endswith("]")), default=0)
        return [self.texts.get(f"msgstr[{i}]", "") for i in range(count)] or [self.texts.get("msgstr", "")]

    @property
    def source_lines(self) -> list[str]:
        keywords = [keyword for keyword in SOURCE_KEYWORDS if keyword in self.texts]
        return [line for keyword in keywords for line in _statement(keyword, self.texts[keyword])]

    @property
    def has_current_note(self) -> bool:
        """Whether crossdec filled it for this source, and it awaits review. Its `#|` is then the match."""
        return self.is_fuzzy and self.note.endswith(self._checksum())

    @property
    def translated_from(self) -> list[str]:
        """The lines of the source that a fuzzy entry was translated from, if it names one."""
        return self.earlier if self.is_fuzzy and not self.has_current_note else []

    @property
    def earlier_msgid(self) -> str | None:
        """The `msgid` among `translated_from`."""
        keyword, parts = "", []
        for statement in filter(None, map(STATEMENT.fullmatch, self.translated_from)):
            keyword = statement[1] or keyword
            if keyword == "msgid":
                parts.append(ESCAPE.sub(lambda found: UNESCAPES.get(found[0], found[0]), statement[2]))
        return "".join(parts) if parts else None

    def with_note(self, provenance: Provenance) -> "Entry":
        """Return a copy with a comment on its translation, and with the match's source if that differs."""
        is_partial = provenance.percent not in (None, 100)
        earlier = _statement("msgid", printable(provenance.source)) if is_partial else []
        return replace(self, note=f"# {TOOL}: {provenance} {self._checksum()}", earlier=earlier)

    def without_note(self) -> "Entry":
        """Return a copy without what `with_note` added."""
        return replace(self, note="", earlier=[] if self.note.endswith(self._checksum()) else self.earlier)

    def _checksum(self) -> str:
        return f"[{zlib.crc32(self.msgid.encode()) & 0xFFFF:04x}]"

    def sources(self, rule: PluralForms | None) -> list[str]:
        """Return the source text for each form that the rule gives to the translation."""
        if not (self.msgid_plural and rule):
            return [self.msgid]
        sources = [self.msgid_plural] * rule.count
        # msgfmt lets a form for one count alone leave out its last directives, but no others.
        needs_count = rule.singular_is_shared or variables(self.msgid)
        if rule.count > 1:
            sources[rule.singular] = with_count(self.msgid, self.msgid_plural) if needs_count else self.msgid
        return sources

    def pairs(self, rule: PluralForms | None) -> Iterator[tuple[str, str, str]]:
        """Yield the source, translation and context of each form, as people read them."""
        forms, sources, singular = self.forms, self.sources(rule), rule.singular if rule else 0
        if len(sources) != len(forms):
            plural = self.msgid_plural or self.msgid
            sources = [self.msgid if i == singular else plural for i in range(len(forms))]
        for i, (source, form) in enumerate(zip(sources, forms, strict=True)):
            if i == singular and source != self.msgid and variables(form) != variables(source):
                source = self.msgid  # the form says its count in words
            yield self.unquoted(source), self.unquoted(form), self.context(i, sources)

    def unquoted(self, text: str) -> str:
        """Return a text of the entry as people read it. Java's format strings double an apostrophe."""
        return text.replace("''", "'") if "java-format" in self.flags else text

    def context(self, form: int, sources: list[str]) -> str:
        """Return a form's context in a translation memory, with its number if other forms have its source."""
        msgctxt = self.texts.get("msgctxt", "")
        return f"{msgctxt}[{form}]" if sources.count(sources[form]) > 1 else msgctxt

    def with_forms(self, forms: list[str], is_fuzzy: bool) -> "Entry":
        """Return a copy with this translation."""
        texts, flags = self.texts, self.flags
        if forms != self.forms:
            texts = {keyword: text for keyword, text in texts.items() if keyword in SOURCE_KEYWORDS}
            texts |= {f"msgstr[{i}]" if self.msgid_plural else "msgstr": form for i, form in enumerate(forms)}
        if is_fuzzy != self.is_fuzzy:
            flags = ["fuzzy", *flags] if is_fuzzy else [flag for flag in flags if flag != "fuzzy"]
        return replace(self, texts=texts, flags=flags)

    def __str__(self) -> str:
        lines = [*self.comments, *filter(None, [self.note]), *self.extracted]
        if self.flags:
            lines.append(", ".join(["#", *self.flags]))
        lines += [f"#~| {line}" if self.is_obsolete else f"#| {line}" for line in self.earlier]
        for statement in self.texts.items():
            spelling = self.spellings.get(statement) or _statement(*statement)
            lines += [f"#~ {line}" if self.is_obsolete else line for line in spelling]
        return "\n".join(lines)


@dataclass
class PoFile:
    """A parsed catalogue. Its `entries` include the obsolete ones, but not the header."""

    header: Entry = field(default_factory=Entry)
    entries: list[Entry] = field(default_factory=list)
    last_comments: list[str] = field(default_factory=list)

    @property
    def metadata(self) -> dict[str, str]:
        return {key: value.strip() for key, value in HEADER_FIELD.findall(self.header.forms[0])}


def parse(lines: Iterable[str], name: str, encoding: str) -> PoFile:
    """Read a catalogue. `encoding` is the file's, which its octal escapes are in."""
    entries, keyword, size = [Entry()], "#", 0
    spelling: list[str] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        size += len(line) + 1
        if size > MAX_CATALOGUE:
            raise InputError(f"{name} is over {MAX_CATALOGUE:,} characters; split it, or export TMX.")
        if not line:
            continue
        statement = STATEMENT.fullmatch(line.removeprefix("#~").lstrip())
        if not (statement or line.startswith("#")):
            raise InputError(f"{name}, line {number}: not a PO keyword and a quoted string; mend it.")
        if keyword.startswith("msgstr") and (not statement or statement[1] in ("msgctxt", "msgid")):
            entries.append(Entry())
            keyword = "#"
        entry = entries[-1]
        entry.lines = range(entry.lines.start or number, number + 1)
        if not statement:
            _add_comment(entry, line)
            continue
        may_follow = FOLLOWS.get(statement[1] or "", ("msgid", "msgstr["))
        if statement[1] in entry.texts or not keyword.startswith(may_follow):
            raise InputError(f"{name}, line {number}: out of place in a PO entry; mend it.")
        if statement[1]:
            keyword, spelling = statement[1], []
        if statement[1] == "msgid":
            entry.msgid_line, entry.is_obsolete = number, line.startswith("#")
        before = entry.texts.get(keyword, "")
        try:
            entry.texts[keyword] = before + ESCAPE.sub(lambda found: _unescape(found, encoding), statement[2])
        except UnicodeError:
            cause = f"escaped bytes that are not {encoding}"
            raise InputError(f"{name}, line {number}: {cause}; mend them.") from None
        spelling.append(statement[0])
        entry.spellings[keyword, entry.texts[keyword]] = entry.spellings.pop((keyword, before), spelling)
    if keyword.startswith(SOURCE_KEYWORDS):
        raise InputError(f'{name}, line {entries[-1].lines.start}: an entry without msgstr; add msgstr "".')
    last = entries.pop() if keyword == "#" else Entry()
    header = next((entry for entry in entries if entry.key == (None, "") and not entry.is_obsolete), Entry())
    return PoFile(header, [entry for entry in entries if entry is not header], last.comments)


def _add_comment(entry: Entry, line: str) -> None:
    if line.startswith("#,"):
        entry.flags += filter(None, map(str.strip, line[2:].split(",")))
    elif line.startswith(("#|", "#~|")):
        entry.earlier.append(line.partition("|")[2].strip())
    elif (note := NOTE.fullmatch(line)) and Provenance.parse(note["provenance"]):
        entry.note = line
    else:
        (entry.extracted if line.startswith(("#.", "#:")) else entry.comments).append(line)


def _unescape(found: re.Match[str], encoding: str) -> str:
    if not found["bytes"]:
        return UNESCAPES.get(found[0], found[0])
    codes = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in found[0].split("\\")[1:])
    return codes.decode("utf-8" if codecs.lookup(encoding).name.startswith(("utf", "ascii")) else encoding)


def escape(text: str) -> str:
    return text.translate(str.maketrans(ESCAPES))


def _statement(keyword: str, text: str) -> list[str]:
    """Return the lines of a keyword and its string, wrapped as gettext wraps them."""
    lines = [escape(line) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len("".join(lines)) + 3 <= WIDTH:
        return [f'{keyword} "{"".join(lines)}"']
    wrapper = textwrap.TextWrapper(
        WIDTH - 2, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    return [f'{keyword} ""', *(f'"{part}"' for line in lines for part in wrapper.wrap(line))]

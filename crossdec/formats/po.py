"""gettext catalogues: missing entries are filled and marked fuzzy, and an earlier catalogue is merged in.

The merge is that of `msgmerge --previous`, but more careful: a changed source inherits a translation only
if its words are the same. Otherwise the model translates it, and the old entry becomes obsolete.

The parser is our own, because polib and Babel neither keep an entry's lines nor refuse a damaged string.
"""

import codecs
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from crossdec.errors import InputError
from crossdec.formats.catalogue import EARLIER, Catalogue, PluralForms, variables, with_count, wording
from crossdec.formats.directives import SYNTAXES, as_format_string
from crossdec.formats.document import Edit, Source
from crossdec.formats.inline import Passage, unwrapped
from crossdec.text.languages import are_different, posix_locale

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
# These entries are copied: a Python session, a word that a program looks for, and what po4a marks as code.
NO_MESSAGE = re.compile(r">>> |(?:ltr|LTR|translator[-_]credits)\Z")
CODE_BLOCK = re.compile(r"#\. type: (?:verbatim|Fenced code block|delimited block -)")
HEADER_FIELD = re.compile(r"^([^:\n]+):(.*(?:\n[^:\n]+$)*)", re.MULTILINE)
# These fields of the header follow from the template and the language. The others are the translators'.
DERIVED_FIELDS = ("POT-Creation-Date", "Report-Msgid-Bugs-To", "Content-Type", "Language", "Plural-Forms")


@dataclass
class Entry:
    """A message with its translation and its comments."""

    texts: dict[str, str] = field(default_factory=dict)  # by keyword
    spellings: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # each text's lines in the file
    comments: list[str] = field(default_factory=list)  # the translators' own, as whole lines
    extracted: list[str] = field(default_factory=list)  # the lines that start with `#.` and `#:`
    flags: list[str] = field(default_factory=list)
    earlier: list[str] = field(default_factory=list)  # the source that a fuzzy entry was translated from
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
        lines = [*self.comments, *self.extracted]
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


@dataclass
class Fill:
    """The plan for filling an entry of the source."""

    entry: Entry
    old: Entry  # its match in the previous catalogue, or an empty entry
    forms: list[str]  # a missing one holds its source text
    is_fuzzy: bool
    gaps: dict[int, Passage]  # the passage that is to fill each missing form


class Po(Catalogue):
    declaration = CHARSET

    def parse(self) -> None:
        self._file = file = _read(self.source)
        self._earlier = earlier = _read(self.previous) if self.previous else PoFile()
        self.has_translations = any(any(entry.forms) and not entry.is_obsolete for entry in file.entries)
        language = file.metadata.get("Language")
        lacks_target = not language or are_different(language, self.languages.target)
        takes_earlier = self.previous_wins or (lacks_target and not self.has_translations)
        self._base = earlier if takes_earlier and earlier.header.lines else file  # whose header comes first
        self._metadata = self._new_metadata()
        self._rule = PluralForms.parse(self._metadata.get("Plural-Forms", ""))

        self._gone = {old.key: old for old in earlier.entries}
        namesakes = [self._gone.pop(entry.key, None) for entry in file.entries]
        reworded = {wording(old.msgid): old for old in reversed(self._gone.values()) if any(old.forms)}
        self._fills = []
        for entry, old in zip(file.entries, namesakes, strict=True):
            alike = None if old else reworded.get(wording(entry.msgid))
            if alike and not (entry.is_obsolete or any(entry.forms)) and self._serves(alike, entry):
                old = self._gone.pop(alike.key, alike)
            self._fills.append(self._fill(entry, old or Entry()))

    def edits(self) -> Iterator[Edit]:
        header, starts = self._file.header, self.source.line_starts
        changes = [(fill.entry, self._filled(fill)) for fill in self._fills]
        if header.lines:
            changes.append((header, self._new_header()))
        else:
            yield Edit.insertion(0, f"{self._new_header()}\n\n")
        for entry, new in changes:
            if new != entry:
                yield Edit(slice(starts[entry.lines.start - 1], starts[entry.lines.stop - 1] - 1), [str(new)])
        # An entry that the source no longer has becomes obsolete, if anybody wrote anything in it.
        last, added = self._file.last_comments, []
        for old in self._gone.values():
            if (comments := _missing(old.comments, last)) or any(old.forms):
                added.append(replace(old, comments=comments, extracted=[], spellings={}, is_obsolete=True))
        if comments := _missing(self._earlier.last_comments, last):
            added.append(Entry(comments=comments))
        gap = "\n" if added and not self.source.text.endswith("\n") else ""
        yield Edit.insertion(len(self.source.text), gap, *(f"\n{entry}\n" for entry in added))

    @classmethod
    def texts(cls, source: Source) -> tuple[set[str], set[str]]:
        file = _read(source)
        fields = [(key, value) for key, value in file.metadata.items() if key not in DERIVED_FIELDS]
        written = {f"{key}: {value}" for key, value in fields if value}
        written.update(file.header.comments, file.last_comments)
        reviewed = set()
        for entry in file.entries:
            written.update(entry.comments, (_escape(form).strip() for form in entry.forms))
            if all(entry.forms) and not (entry.is_fuzzy or entry.is_obsolete):
                reviewed.add(f"{' | '.join(filter(None, entry.key))} → {' | '.join(entry.forms)}")
        return {text.removeprefix(f"# {EARLIER}: ") for text in written} - {"", "#"}, reviewed

    def _new_metadata(self) -> dict[str, str]:
        """Return the header's fields, with the language, plural forms and charset that a template lacks."""
        metadata, earlier, languages = self._file.metadata, self._earlier.metadata, self.languages
        language = metadata.get("Language")
        self.check_source(metadata.get("X-Source-Language"), 1)
        is_template = not self.has_translations and not are_different(language, languages.source)
        if is_template and are_different(language, languages.target):
            language = None
            metadata.pop("Plural-Forms", None)
        if language := self.target_code(language, earlier.get("Language"), posix_locale):
            metadata["Language"] = language
        if not re.search(r"(?i)charset=(?!CHARSET|(?:US-)?ASCII)", metadata.get("Content-Type", "")):
            charset = self.source.encoding.upper().replace("ASCII", "UTF-8")
            metadata["Content-Type"] = f"text/plain; charset={charset}"
        if "Plural-Forms" in metadata or any(entry.msgid_plural for entry in self._file.entries):
            metadata["Plural-Forms"] = self._plural_rule(metadata.get("Plural-Forms", ""), language)
        first, second = (metadata, earlier) if self._base is self._file else (earlier, metadata)
        fields = {key: first.get(key) or second.get(key, "") for key in first | second}
        return fields | {key: metadata[key] for key in DERIVED_FIELDS if metadata.get(key)}

    def _plural_rule(self, declared: str, language: str | None) -> str:
        """Choose the header's `Plural-Forms`. Many a template that names no language has the source's."""
        own, earlier = map(PluralForms.parse, (declared, self._earlier.metadata.get("Plural-Forms", "")))
        rules = [earlier, own if self._file.metadata.get("Language") else None, PluralForms.of(language), own]
        if rule := next(filter(None, [own, *rules] if self.has_translations else rules), None):
            return rule.header
        self.warn(1, "plural", "The language's plural rule is not known; check Plural-Forms.")
        return "nplurals=2; plural=(n != 1);"

    def _new_header(self) -> Entry:
        header = self._base.header if self._base.header.lines else Entry({"msgid": "", "msgstr": ""})
        if self._metadata != self._base.metadata:
            fields = "".join(f"{key}: {value}\n" for key, value in self._metadata.items())
            header = header.with_forms([fields], header.is_fuzzy)
        comments = _missing(self._earlier.header.comments, header.comments)
        return replace(header, comments=[*comments, *header.comments])

    def _sources(self, entry: Entry) -> list[str]:
        """Return the source text for each form of the entry's translation."""
        if not (entry.msgid_plural and self._rule):
            return [entry.msgid]
        sources = [entry.msgid_plural] * self._rule.count
        # msgfmt lets a form for one count alone leave out its last directives, but no others.
        needs_count = self._rule.singular_is_shared or variables(entry.msgid)
        if self._rule.count > 1:
            counted = with_count(entry.msgid, entry.msgid_plural)
            sources[self._rule.singular] = counted if needs_count else entry.msgid
        return sources

    def _serves(self, old: Entry, entry: Entry) -> bool:
        """Whether an earlier translation has the forms, line ends and directives that the entry needs."""
        sources = self._sources(entry)
        if not any(old.forms) or len(old.forms) != len(sources):
            return False
        # A person may number directives or leave out a count, so it is enough that the source's stayed.
        before = " ".join(old.earlier if old.is_fuzzy and old.earlier else old.source_lines)
        now = " ".join(entry.source_lines)
        has_new_syntax = any(flag in SYNTAXES and flag not in old.flags for flag in entry.flags)
        is_alike = not has_new_syntax and as_format_string(before, now, entry.flags) is not None
        return (is_alike and before == now) or all(
            _ends(form) == _ends(source) and (is_alike or as_format_string(form, source, entry.flags) == form)
            for form, source in zip(old.forms, sources, strict=True)
            if form
        )

    def _fill(self, entry: Entry, old: Entry) -> Fill:
        """Choose between the entry's own translation and the earlier one, and add a passage for each gap."""
        forms, is_fuzzy = entry.forms, entry.is_fuzzy
        if entry.is_obsolete or not entry.msgid:
            return Fill(entry, old, forms, is_fuzzy, {})
        if (not any(forms) or self.prefers_previous(is_fuzzy, old.is_fuzzy)) and self._serves(old, entry):
            forms, is_fuzzy = old.forms, old.is_fuzzy or old.source_lines != entry.source_lines
        if all(forms):
            return Fill(entry, old, forms, is_fuzzy, {})
        is_code = NO_MESSAGE.match(entry.msgid) or any(map(CODE_BLOCK.match, entry.extracted))
        pairs, gaps = list(zip_longest(forms, self._sources(entry))), {}
        for i, (form, source) in enumerate(pairs):
            if source and not (form or is_code):
                text = source.replace("''", "'") if "java-format" in entry.flags else source
                gaps[i] = self.add(entry.msgid_line, unwrapped(text))
        return Fill(entry, old, [form or source for form, source in pairs if form or source], True, gaps)

    def _filled(self, fill: Fill) -> Entry:
        """Return the entry with its translation, and with what people wrote in its earlier match."""
        entry, old, forms = fill.entry, fill.old, [*fill.forms]
        for i, passage in fill.gaps.items():
            if passage.is_changed:
                forms[i] = as_format_string(str(passage.translation), forms[i], entry.flags) or ""
        new = entry.with_forms(forms, fill.is_fuzzy)
        if fill.gaps and not all(forms):
            message = "The translation broke the entry's format directives, so the entry stays unfilled."
            self.warn(entry.msgid_line, "placeholder", message)
            new = replace(entry)
        # gettext allows no obsolete entry beside a current one, so a displaced translation becomes a comment.
        displaced = [f"# {EARLIER}: {_escape(form)}" for form in _missing(old.forms, ["", *new.forms])]
        if displaced and not any(entry.forms):
            message = "The previous translation no longer fits; it is in a comment."
            self.warn(entry.msgid_line, "previous", message)
        new.comments = [*_missing([*old.comments, *displaced], entry.comments), *entry.comments]
        if new.is_fuzzy and any(old.forms) and not (displaced or entry.earlier or entry.is_obsolete):
            new.earlier = old.earlier or ([] if old.source_lines == entry.source_lines else old.source_lines)
        return new


def _read(source: Source) -> PoFile:
    return parse(source.text.split("\n"), source.name, source.encoding)


def _add_comment(entry: Entry, line: str) -> None:
    if line.startswith("#,"):
        entry.flags += filter(None, map(str.strip, line[2:].split(",")))
    elif line.startswith(("#|", "#~|")):
        entry.earlier.append(line.partition("|")[2].strip())
    else:
        (entry.extracted if line.startswith(("#.", "#:")) else entry.comments).append(line)


def _unescape(escape: re.Match[str], encoding: str) -> str:
    if not escape["bytes"]:
        return UNESCAPES.get(escape[0], escape[0])
    codes = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in escape[0].split("\\")[1:])
    return codes.decode("utf-8" if codecs.lookup(encoding).name.startswith(("utf", "ascii")) else encoding)


def _escape(text: str) -> str:
    return text.translate(str.maketrans(ESCAPES))


def _statement(keyword: str, text: str) -> list[str]:
    """Return the lines of a keyword and its string, wrapped as gettext wraps them."""
    lines = [_escape(line) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len("".join(lines)) + 3 <= WIDTH:
        return [f'{keyword} "{"".join(lines)}"']
    wrapper = textwrap.TextWrapper(
        WIDTH - 2, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    return [f'{keyword} ""', *(f'"{part}"' for line in lines for part in wrapper.wrap(line))]


def _ends(text: str) -> tuple[bool, bool]:
    """Whether the text starts and ends with a line break, as msgfmt requires of both sides alike."""
    return text.startswith("\n"), text.endswith("\n")


def _missing(texts: list[str], present: list[str]) -> list[str]:
    return [text for text in texts if text not in present]

"""gettext catalogues: missing entries are filled and marked fuzzy, and an earlier one is merged in.

The merge is that of `msgmerge --previous`, but more careful: a changed source inherits a translation only
if its words are the same. Otherwise the model translates it, and the old entry becomes obsolete.
"""

import codecs
import re
import tempfile
import textwrap
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polib

from crossdec.errors import InputError
from crossdec.formats.catalogue import (
    EARLIER,
    Catalogue,
    PluralForms,
    as_format_string,
    variables,
    with_count,
    wording,
)
from crossdec.formats.document import Edit, Source
from crossdec.formats.inline import Segment, plain, string_tokens
from crossdec.text.languages import posix_locale

MAX_CATALOGUE = 100_000_000  # characters; a catalogue is held in memory
CHARSET = re.compile(rb'"Content-Type:[^"\r\n]{0,80}?charset=[ ]*([\w.:-]+)', re.IGNORECASE)
STATEMENT = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)?\s*"((?:[^"\\]|\\.)*+)"')
ESCAPE = re.compile(r"(?P<bytes>(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})+)|\\.|\r")
UNKNOWN_TO_POLIB = {r"\a": "\a", r"\'": "'", r"\?": "?", "\r": r"\r"}


@dataclass
class Lines:
    """Where an entry is in its file, by line numbers from 1, and the comments before it."""

    first: int = 0
    start: int = 0  # where a line of flags belongs: before `#|`, msgctxt and msgid
    flags: int = 0
    msgid: int = 0
    msgstr: range = range(0)
    comments: list[str] = field(default_factory=list)  # the translators' own, as whole lines
    earlier: list[str] = field(default_factory=list)  # the source that a fuzzy entry was translated from
    is_obsolete: bool = False


@dataclass
class PoFile:
    metadata: dict[str, str] = field(default_factory=dict)
    header: Lines | None = None
    header_is_fuzzy: bool = False
    entries: list[tuple[polib.POEntry, Lines]] = field(default_factory=list)
    obsolete: list[tuple[polib.POEntry, Lines]] = field(default_factory=list)
    last_comments: list[str] = field(default_factory=list)


def parse(lines: Iterable[str], name: str, encoding: str) -> PoFile:
    """`encoding` is the file's, which its octal escapes are in."""
    places = [Lines()]
    # polib gets a file, since it would break a string at U+2028.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "catalogue.po"
        with copy.open("w", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in _for_polib(lines, name, encoding, places))
        try:
            parsed = polib.pofile(str(copy), encoding="utf-8")
        except OSError as error:
            line = re.search(r"\(line (\d+)\)", str(error))
            if line is None:
                raise
            raise InputError(f"{name}, line {line[1]}: out of place in a PO entry; mend it.") from None
    last = places.pop()
    msgids = [place.msgid for place in places]
    entries = {bisect_left(msgids, entry.linenum): entry for entry in parsed}
    header = next((place for i, place in enumerate(places) if i not in entries), None)
    found = PoFile(
        parsed.metadata, header, "fuzzy" in (parsed.metadata_is_fuzzy or ()), [], [], last.comments
    )
    for i, entry in entries.items():
        if i < len(places):
            (found.obsolete if places[i].is_obsolete else found.entries).append((entry, places[i]))
    return found


def _for_polib(lines: Iterable[str], name: str, encoding: str, places: list[Lines]) -> Iterator[str]:
    """The same lines in the spelling that polib reads rightly. The last of `places` is the entry to come.

    polib drops a character where a closing quote is missing, and misreads some valid comments and escapes.
    """
    size, keyword = 0, "msgstr"
    for number, line in enumerate(map(str.strip, lines), 1):
        size += len(line) + 1
        if size > MAX_CATALOGUE:
            raise InputError(f"{name} is over {MAX_CATALOGUE:,} characters; split it, or export TMX.")
        statement, place = STATEMENT.fullmatch(line.removeprefix("#~").lstrip()), places[-1]
        if line and not statement and not line.startswith("#"):
            raise InputError(f"{name}, line {number}: not a PO keyword and a quoted string; mend it.")
        if statement and statement[1] == "msgctxt" and not keyword.startswith("msgstr"):
            raise InputError(f"{name}, line {number}: out of place in a PO entry; mend it.")
        keyword = (statement[1] or keyword) if statement else keyword
        if line.startswith(("#|", "#~|")) or (statement and statement[1] in ("msgctxt", "msgid")):
            place.start = place.start or number
        if place.start or (line and not statement):
            place.first = place.first or number
        if not statement:
            yield _read_comment(line, number, place)
            continue
        if statement[1] == "msgid":
            place.msgid, place.is_obsolete = number, line.startswith("#")
            places.append(Lines())
        elif keyword.startswith("msgstr") and len(places) > 1:
            places[-2].msgstr = range(places[-2].msgstr.start or number, number + 1)
        try:
            yield f'{statement[1] or ""} "{ESCAPE.sub(lambda found: _plain(found, encoding), statement[2])}"'
        except UnicodeError:
            raise InputError(
                f"{name}, line {number}: the escaped bytes are not {encoding}; mend them."
            ) from None
    if unfinished := [entry.msgid for entry in places[:-1] if not entry.msgstr]:
        raise InputError(f'{name}, line {unfinished[0]}: an entry without msgstr; add msgstr "".')


def _read_comment(line: str, number: int, place: Lines) -> str:
    """Note a comment in its entry's `place`, and return what polib needs of it, which is only the flags."""
    if line.startswith("#,") and line[2:].strip():
        place.flags = number
        return f"#, {line[2:]}"
    if line.startswith(("#|", "#~|")):
        place.earlier.append(line.partition("|")[2].strip())
    elif line and not line.startswith(("#,", "#.", "#:")):
        place.comments.append(line)
    return ""


def _plain(escape: re.Match[str], encoding: str) -> str:
    if not escape["bytes"]:
        return UNKNOWN_TO_POLIB.get(escape[0], escape[0])
    codes = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in escape[0].split("\\")[1:])
    is_unicode = codecs.lookup(encoding).name.startswith(("utf", "ascii"))
    return polib.escape(codes.decode("utf-8" if is_unicode else encoding))


WIDTH = 79  # as gettext's own tools wrap
# These fields of the header follow from the template and the language. The others are the translators'.
DERIVED_FIELDS = ("POT-Creation-Date", "Report-Msgid-Bugs-To", "Content-Type", "Language", "Plural-Forms")


@dataclass
class Fill:
    """What an entry of the source is to hold."""

    entry: polib.POEntry
    lines: Lines
    sources: list[str]  # of each form
    forms: list[str | Segment]
    fuzzy: bool
    old: polib.POEntry  # its match in the previous catalogue, or an empty entry
    old_lines: Lines


class Po(Catalogue):
    declaration = CHARSET

    def parse(self) -> None:
        self._file = _read(self.source)
        self._earlier = earlier = _read(self.previous) if self.previous else PoFile()
        if self.previous:
            self.check_target(earlier.metadata.get("Language"), self.previous)
        self.has_translations = any(any(_forms(entry)) for entry, _ in self._file.entries)
        self._metadata = self._new_metadata(earlier.metadata)
        self._rule = PluralForms.parse(self._metadata.get("Plural-Forms", ""))

        entries = [*self._file.entries, *self._file.obsolete]
        self._gone = {_key(old): (old, lines) for old, lines in [*earlier.entries, *earlier.obsolete]}
        same = [self._gone.pop(_key(entry), None) for entry, _ in entries]
        reworded = {
            wording(old.msgid): (old, lines)
            for old, lines in reversed(self._gone.values())
            if any(_forms(old))
        }
        self._fills = []
        for (entry, lines), match in zip(entries, same, strict=True):
            if not (match or lines.is_obsolete or any(_forms(entry))):
                match = reworded.get(wording(entry.msgid))
                match = match if match and self._serves(*match, entry) else None
            self._fills.append(self._fill(entry, lines, *(match or (polib.POEntry(), Lines()))))
            if match:
                self._gone.pop(_key(match[0]), None)

    def edits(self) -> Iterator[Edit]:
        yield from self._header()
        for fill in self._fills:
            yield from self._entry(fill)
        last = self._file.last_comments
        blocks = [_obsolete(old, lines, last) for old, lines in self._gone.values()]
        blocks.append(_lines(_missing(self._earlier.last_comments, last)))
        if added := "".join(f"\n{block}" for block in blocks if block):
            end = len(self.source.text)
            yield Edit(slice(end, end), [added if self.source.text.endswith("\n") else f"\n{added}"])

    @classmethod
    def texts(cls, source: Source) -> set[str]:
        file = _read(source)
        entries = [*file.entries, *file.obsolete]
        places = [file.header or Lines(), *(lines for _, lines in entries)]
        comments = [*file.last_comments, *(comment for lines in places for comment in lines.comments)]
        return {
            *(
                f"{key}: {value}"
                for key, value in file.metadata.items()
                if value and key not in DERIVED_FIELDS
            ),
            *(comment.removeprefix(f"# {EARLIER}: ") for comment in comments),
            *(polib.escape(form).strip() for entry, _ in entries for form in _forms(entry)),
        } - {"", "#"}

    @classmethod
    def reviewed(cls, source: Source) -> set[str]:
        entries = (entry for entry, _ in _read(source).entries if all(_forms(entry)) and not entry.fuzzy)
        return {f"{' | '.join(filter(None, _key(entry)))} → {' | '.join(_forms(entry))}" for entry in entries}

    @property
    def _takes_earlier_header(self) -> bool:
        language = self._file.metadata.get("Language")
        is_template = not language or self.languages.is_other(language, self.languages.target)
        return bool(self._earlier.header) and (
            self.previous_wins or (is_template and not self.has_translations)
        )

    def _new_metadata(self, earlier: dict[str, str]) -> dict[str, str]:
        """A template's header gets the language, its plural forms and a charset, and the earlier fields."""
        metadata, languages = dict(self._file.metadata), self.languages
        language = metadata.get("Language")
        self.check_source(metadata.get("X-Source-Language"), 1)
        is_template = not self.has_translations and not languages.is_other(language, languages.source)
        if is_template and languages.is_other(language, languages.target):
            language = None
            metadata.pop("Plural-Forms", None)
        self.check_target(language, self.source)
        if not (language and self.has_translations):
            language = self.declared_target(language, earlier.get("Language"))
            language = language or (languages.target_tag and posix_locale(languages.target_tag))
            metadata |= {"Language": language} if language else {}
        if not re.search(
            r"charset=(?!CHARSET|(?:US-)?ASCII)", metadata.get("Content-Type", ""), re.IGNORECASE
        ):
            charset = self.source.encoding.upper().replace("ASCII", "UTF-8")
            metadata["Content-Type"] = f"text/plain; charset={charset}"
        needed = "Plural-Forms" in metadata or any(entry.msgid_plural for entry, _ in self._file.entries)
        if needed and not (self.has_translations and PluralForms.parse(metadata.get("Plural-Forms", ""))):
            # Many templates carry the source language's rule, so only one with a language is believed.
            own = metadata if self._file.metadata.get("Language") else {}
            rules = [PluralForms.parse(header.get("Plural-Forms", "")) for header in (earlier, own)]
            if rule := rules[0] or rules[1] or PluralForms.of(language):
                metadata["Plural-Forms"] = rule.header
            elif not PluralForms.parse(metadata.get("Plural-Forms", "")):
                metadata["Plural-Forms"] = "nplurals=2; plural=(n != 1);"
                self.warn(1, "plural", "The language's plural rule is not known; check Plural-Forms.")
        fields = earlier | metadata if self._takes_earlier_header else metadata | earlier
        for key in fields:
            values = [metadata.get(key), earlier.get(key)]
            is_earlier = self._takes_earlier_header and key not in DERIVED_FIELDS
            fields[key] = next(filter(None, values[::-1] if is_earlier else values), "")
        return fields

    def _sources(self, entry: polib.POEntry) -> list[str]:
        """The source text for each form of the entry's translation."""
        if not (entry.msgid_plural and self._rule):
            return [entry.msgid]
        sources = [entry.msgid_plural] * self._rule.count
        # msgfmt lets a form for one count alone leave out its last directives, but no others.
        needs_count = self._rule.singular_is_shared or variables(entry.msgid)
        if self._rule.count > 1:
            counted = with_count(entry.msgid, entry.msgid_plural)
            sources[self._rule.singular] = counted if needs_count else entry.msgid
        return sources

    def _serves(self, old: polib.POEntry, old_lines: Lines, entry: polib.POEntry) -> bool:
        """Whether an earlier translation has the forms, line ends and directives that the entry needs."""
        forms, sources = _forms(old), self._sources(entry)
        if not any(forms) or len(forms) != len(sources):
            return False
        # A person may number directives or leave out a count, so it is enough that the source's stayed.
        before = " ".join(old_lines.earlier if old.fuzzy and old_lines.earlier else _source_lines(old))
        now = " ".join(_source_lines(entry))
        is_alike = _formats(entry) <= _formats(old) and as_format_string(before, now, entry.flags) is not None
        return (is_alike and before == now) or all(
            _ends(form) == _ends(source) and (is_alike or as_format_string(form, source, entry.flags) == form)
            for form, source in zip(forms, sources, strict=True)
            if form
        )

    def _fill(self, entry: polib.POEntry, lines: Lines, old: polib.POEntry, old_lines: Lines) -> Fill:
        forms, fuzzy, sources = _forms(entry), entry.fuzzy, self._sources(entry)
        if lines.is_obsolete or not entry.msgid:
            return Fill(entry, lines, sources, [*forms], fuzzy, old, old_lines)
        wins = self.previous_wins and (fuzzy or not old.fuzzy)
        if (wins or not any(forms)) and self._serves(old, old_lines, entry):
            forms, fuzzy = _forms(old), old.fuzzy or not _is_unchanged(old, entry)
        if all(forms):
            return Fill(entry, lines, sources, [*forms], fuzzy, old, old_lines)
        is_java = "java-format" in entry.flags
        filled: list[str | Segment] = [
            "".join(forms[i : i + 1])
            or self.add(lines.msgid, string_tokens(source.replace("''", "'") if is_java else source))
            for i, source in enumerate(sources)
        ]
        return Fill(
            entry, lines, sources, [*filled, *filter(None, forms[len(filled) :])], True, old, old_lines
        )

    def _header(self) -> Iterator[Edit]:
        own, earlier = self._file.header, self._earlier.header or Lines()
        fields = _statement("msgstr", "".join(f"{key}: {value}\n" for key, value in self._metadata.items()))
        if own is None or self._takes_earlier_header:
            if self.previous and earlier.msgstr and self._metadata == self._earlier.metadata:
                fields = self.previous.text[_span(self.previous, earlier.msgstr)]
            flags = ["#, fuzzy"] if self._earlier.header_is_fuzzy else []
            header = _lines([*earlier.comments, *flags, 'msgid ""']) + fields
            if own is None:
                yield Edit(slice(0, 0), [f"{header}\n\n"])
            else:
                yield Edit(_span(self.source, range(own.first, own.msgstr.stop)), [header])
            return
        yield self._insert(own.first, _missing(earlier.comments, own.comments))
        if self._metadata != self._file.metadata:
            yield Edit(_span(self.source, own.msgstr), [fields])

    def _entry(self, fill: Fill) -> Iterator[Edit]:
        entry, lines, old = fill.entry, fill.lines, fill.old
        forms, fuzzy = [_written(fill, i) for i in range(len(fill.forms))], fill.fuzzy
        if not all(forms) and any(isinstance(form, Segment) for form in fill.forms):
            message = "The translation broke the entry's format directives, so the entry stays unfilled."
            self.warn(lines.msgid, "placeholder", message)
            forms, fuzzy = _forms(entry), entry.fuzzy
        # gettext allows no obsolete entry beside a current one, so a displaced translation becomes a comment.
        displaced = [f"# {EARLIER}: {polib.escape(form)}" for form in _forms(old) if form not in ("", *forms)]
        if displaced and not any(_forms(entry)):
            self.warn(lines.msgid, "previous", "The previous translation no longer fits; it is in a comment.")
        yield self._insert(lines.first, _missing([*fill.old_lines.comments, *displaced], lines.comments))
        if fuzzy != entry.fuzzy:
            yield self._flags(lines, fuzzy)
        if fuzzy and not (displaced or lines.earlier or lines.is_obsolete):
            earlier = fill.old_lines.earlier or ([] if _is_unchanged(old, entry) else _source_lines(old))
            yield self._insert(lines.start, [f"#| {line}" for line in earlier if any(_forms(old))])
        if forms != _forms(entry):
            yield Edit(_span(self.source, lines.msgstr), ["\n".join(_translation_lines(entry, forms))])

    def _flags(self, lines: Lines, fuzzy: bool) -> Edit:
        if not lines.flags:
            return self._insert(lines.start, ["#, fuzzy"])
        span = slice(*self.source.line_starts[lines.flags - 1 : lines.flags + 1])
        line = self.source.text[span]
        line = line.replace(",", ", fuzzy,", 1) if fuzzy else re.sub(r",\s*fuzzy", "", line)
        return Edit(span, [] if line.strip() == "#" else [line])

    def _insert(self, number: int, lines: list[str]) -> Edit:
        start = self.source.line_starts[number - 1]
        return Edit(slice(start, start), [_lines(lines)])


def _span(source: Source, lines: range) -> slice:
    return slice(source.line_starts[lines.start - 1], source.line_starts[lines.stop - 1] - 1)


def _read(source: Source) -> PoFile:
    return parse(source.text.split("\n"), source.name, source.encoding)


def _key(entry: polib.POEntry) -> tuple[str | None, str]:
    return entry.msgctxt, entry.msgid


def _is_unchanged(old: polib.POEntry, entry: polib.POEntry) -> bool:
    return _key(old) == _key(entry) and old.msgid_plural == entry.msgid_plural


def _formats(entry: polib.POEntry) -> set[str]:
    return {flag for flag in entry.flags if flag.endswith("-format") and not flag.startswith("no-")}


def _forms(entry: polib.POEntry) -> list[str]:
    forms = entry.msgstr_plural
    return [forms.get(i, "") for i in range(max(forms) + 1)] if forms else [entry.msgstr]


def _ends(text: str) -> tuple[bool, bool]:
    """Whether the text starts and ends with a line break, as msgfmt requires of both sides alike."""
    return text.startswith("\n"), text.endswith("\n")


def _written(fill: Fill, index: int) -> str:
    """One form of the translation. It is empty if the model broke the source's directives."""
    form = fill.forms[index]
    if isinstance(form, str):
        return form
    source = fill.sources[index]
    return (
        (as_format_string(plain(form.translation), source, fill.entry.flags) or "")
        if form.changed
        else source
    )


def _missing(comments: list[str], present: list[str]) -> list[str]:
    return [comment for comment in comments if comment not in present]


def _lines(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _obsolete(entry: polib.POEntry, lines: Lines, present: list[str]) -> str:
    """An entry that the source no longer has. It is dropped if nobody wrote anything in it."""
    comments = _missing(lines.comments, present)
    if not (comments or any(_forms(entry))):
        return ""
    flags = [", ".join(["#", *entry.flags])] if entry.flags else []
    statements = [*_source_lines(entry), *_translation_lines(entry, _forms(entry))]
    return _lines([*comments, *flags, *(f"#~| {x}" for x in lines.earlier), *(f"#~ {x}" for x in statements)])


def _source_lines(entry: polib.POEntry) -> list[str]:
    texts = {"msgctxt": entry.msgctxt, "msgid": entry.msgid, "msgid_plural": entry.msgid_plural or None}
    return "\n".join(_statement(key, text) for key, text in texts.items() if text is not None).split("\n")


def _translation_lines(entry: polib.POEntry, forms: list[str]) -> list[str]:
    keywords = [f"msgstr[{i}]" for i in range(len(forms))] if entry.msgid_plural else ["msgstr"]
    return "\n".join(map(_statement, keywords, forms)).split("\n")


def _statement(keyword: str, text: str) -> str:
    lines = [polib.escape(line) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len("".join(lines)) + 3 <= WIDTH:
        return f'{keyword} "{"".join(lines)}"'
    wrapper = textwrap.TextWrapper(
        WIDTH - 2, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join([f'{keyword} ""', *(f'"{part}"' for line in lines for part in wrapper.wrap(line))])

"""gettext catalogues: missing entries are filled and marked fuzzy, and an earlier catalogue is merged in.

The merge is that of `msgmerge --previous`, but more careful: a changed source inherits a translation only
if its words are the same. Otherwise it is translated anew, and the old entry becomes obsolete.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from crossdec.formats.catalogue import EARLIER, Catalogue, Pair, riskiest, string, string_pair, wording
from crossdec.formats.document import Edit, Source
from crossdec.formats.inline import Passage
from crossdec.formats.po_entries import CHARSET, Entry, PluralForms, PoFile, escape, parse
from crossdec.text.languages import are_different, posix_locale
from crossdec.text.messages import SYNTAXES, as_format_string
from crossdec.text.segment import Segment

# These entries are copied: a Python session, a word that a program looks for, and what po4a marks as code.
NO_MESSAGE = re.compile(r">>> |(?:ltr|LTR|translator[-_]credits)\Z")
CODE_BLOCK = re.compile(r"#\. type: (?:verbatim|Fenced code block|delimited block -)")
# These fields of the header follow from the template and the language. The others are the translators'.
DERIVED_FIELDS = ("POT-Creation-Date", "Report-Msgid-Bugs-To", "Content-Type", "Language", "Plural-Forms")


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
        self._syntaxes: dict[Passage, tuple[str, list[str]]] = {}  # each gap's source and flags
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
                gone = replace(old.without_note(), comments=comments, extracted=[], spellings={})
                added.append(replace(gone, is_obsolete=True))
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
            written.update(entry.comments, (escape(form).strip() for form in entry.forms))
            if all(entry.forms) and not (entry.is_fuzzy or entry.is_obsolete):
                reviewed.add(f"{' | '.join(filter(None, entry.key))} → {' | '.join(entry.forms)}")
        return {text.removeprefix(f"# {EARLIER}: ") for text in written} - {"", "#"}, reviewed

    def reviewed_pairs(self) -> Iterator[Pair]:
        files = (self._earlier, self._file) if self.previous_wins else (self._file, self._earlier)
        entries = [entry for file in files for entry in file.entries if not entry.is_fuzzy]
        current: set[str] = set()
        for entry in sorted(entries, key=lambda entry: entry.is_obsolete):
            if len(entry.sources(self._rule)) == len(entry.forms) and not _is_code(entry):
                for source, target, context in entry.pairs(self._rule):
                    if target and not entry.is_obsolete:
                        current.add(source.strip())
                    # An obsolete translation is no rival of a current one.
                    if not (entry.is_obsolete and source.strip() in current):
                        yield string_pair(source, target, context)

    def fits(self, passage: Passage, translation: Segment) -> bool:
        is_valid = as_format_string(str(translation), *self._syntaxes[passage]) is not None
        return is_valid and super().fits(passage, translation)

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

    def _serves(self, old: Entry, entry: Entry) -> bool:
        """Whether an earlier translation has the forms, line ends and directives that the entry needs."""
        sources = entry.sources(self._rule)
        if not any(old.forms) or len(old.forms) != len(sources):
            return False
        # A person may number directives or leave out a count, so it is enough that the source's stayed.
        before = " ".join(old.translated_from or old.source_lines)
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
        sources = entry.sources(self._rule)
        pairs, gaps = list(zip_longest(forms, sources)), {}
        for i, (form, source) in enumerate(pairs):
            if source and not (form or _is_code(entry)):
                segment = string(entry.unquoted(source), entry.context(i, sources))
                gaps[i] = self.add(entry.msgid_line, segment)
                self._syntaxes[gaps[i]] = source, entry.flags
        return Fill(entry, old, [form or source for form, source in pairs if form or source], True, gaps)

    def _filled(self, fill: Fill) -> Entry:
        """Return the entry with its translation, and with what people wrote in its earlier match."""
        entry, old, forms = fill.entry, fill.old, [*fill.forms]
        for i, passage in fill.gaps.items():
            if passage.is_changed:
                forms[i] = as_format_string(str(passage.translation), forms[i], entry.flags) or ""
        if fill.gaps and not all(forms):
            message = "The translation broke the entry's format directives, so the entry stays unfilled."
            self.refuse(fill.gaps.values(), entry.msgid_line, "placeholder", message)
            new = replace(entry)
        else:
            new = self._annotated(entry.with_forms(forms, fill.is_fuzzy), fill)
        # gettext allows no obsolete entry beside a current one, so a displaced translation becomes a comment.
        displaced = [f"# {EARLIER}: {escape(form)}" for form in _missing(old.forms, ["", *new.forms])]
        if displaced and not any(entry.forms):
            message = "The previous translation no longer fits; it is in a comment."
            self.warn(entry.msgid_line, "previous", message)
        new.comments = [*_missing([*old.comments, *displaced], entry.comments), *entry.comments]
        earlier = None if new.is_obsolete or not any(new.forms) else new.earlier_msgid
        if earlier and wording(earlier) != wording(new.msgid):
            cause = f"The fuzzy translation is of an earlier source, {earlier[:80]!r}"
            self.warn(entry.msgid_line, "stale", f"{cause}; correct it, or empty it to have it filled.")
        return new

    def _annotated(self, new: Entry, fill: Fill) -> Entry:
        """Return the entry with the note and the `#|` that go with its translation until its review."""
        entry, old = fill.entry, fill.old
        if not new.is_fuzzy or new.is_obsolete:
            return new.without_note()
        if len(fill.gaps) == len(new.forms):
            new = replace(new, note="", earlier=[])
        elif any(old.forms) and not _missing(old.forms, ["", *new.forms]):
            if old.source_lines != entry.source_lines:
                new = replace(new, note="", earlier=old.translated_from or old.source_lines)
            elif new.forms != entry.forms or not (entry.earlier or entry.note):
                new = replace(new, note=old.note, earlier=old.earlier)
        passage = riskiest(fill.gaps.values())
        if passage and passage.provenance and not new.translated_from:
            return new.with_note(passage.provenance)
        return new if new.has_current_note else new.without_note()


def _read(source: Source) -> PoFile:
    return parse(source.text.split("\n"), source.name, source.encoding)


def _is_code(entry: Entry) -> bool:
    return bool(NO_MESSAGE.match(entry.msgid) or any(map(CODE_BLOCK.match, entry.extracted)))


def _ends(text: str) -> tuple[bool, bool]:
    """Whether the text starts and ends with a line break, as msgfmt requires of both sides alike."""
    return text.startswith("\n"), text.endswith("\n")


def _missing(texts: list[str], present: list[str]) -> list[str]:
    return [text for text in texts if text not in present]

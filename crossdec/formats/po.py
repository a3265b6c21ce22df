"""gettext catalogues: missing entries are filled and marked fuzzy."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import polib

from crossdec.formats import po_parser
from crossdec.formats.document import Bilingual
from crossdec.formats.plurals import PluralForms
from crossdec.formats.po_parser import Catalogue, Lines
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit, Source
from crossdec.formats.tokens import plain, string_tokens

WIDTH = 79  # as gettext's own tools wrap
PRINTF = re.compile(
    r"%%|%(?:\([^()]*\)|\d+\$)?[-+0#']*[\d*]*(?:\.[\d*]+)?(?:hh?|ll?|[Lzjt])?(?:[a-zA-Z@]|<\w+>)"
)
BRACES = re.compile(r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}")
# For a format flag: its directives, and the characters that are doubled to stand for themselves.
SYNTAXES = {
    **dict.fromkeys(["c", "objc", "python", "php", "perl", "javascript", "awk", "lua", "go"], (PRINTF, "%")),
    **dict.fromkeys(["python-brace", "csharp", "c++", "rust"], (BRACES, "{}")),
}
POSITIONAL = re.compile(r"%(?!\(|\d+\$)|\{[:!}]")


@dataclass
class Fill:
    entry: polib.POEntry
    lines: Lines
    forms: list[str | Segment]
    fuzzy: bool


class Po(Bilingual):
    declaration = po_parser.CHARSET

    def parse(self) -> None:
        self._catalogue = _read(self.source)
        earlier = _read(self.previous) if self.previous else Catalogue({}, None)
        if self.previous:
            self.check_target(earlier.metadata.get("Language"), self.previous)
        self._metadata = self._new_metadata(earlier.metadata)
        rule = PluralForms.parse(self._metadata.get("Plural-Forms", ""))
        known = {_key(entry): entry for entry, _ in earlier.entries}
        self._fills: list[Fill] = []
        for entry, lines in self._catalogue.entries:
            if entry.msgid and not all(_forms(entry)):
                self._fills.append(self._fill(entry, lines, rule, known.get(_key(entry))))

    def edits(self) -> Iterator[Edit]:
        if self._metadata != self._catalogue.metadata:
            header = _statement(
                "msgstr", "".join(f"{key}: {value}\n" for key, value in self._metadata.items())
            )
            if self._catalogue.header:
                yield Edit(self._span(self._catalogue.header.msgstr), [header])
            else:
                yield Edit(slice(0, 0), [f'msgid ""\n{header}\n\n'])
        for fill in self._fills:
            forms = [
                form if isinstance(form, str) else _checked(form, fill.entry.flags) for form in fill.forms
            ]
            if not all(forms):
                message = "The translation broke the entry's format directives, so the entry stays unfilled."
                self.warn(fill.lines.msgid, "placeholder", message)
                continue
            keywords = [f"msgstr[{i}]" for i in range(len(forms))] if fill.entry.msgid_plural else ["msgstr"]
            yield Edit(self._span(fill.lines.msgstr), ["\n".join(map(_statement, keywords, forms))])
            if fill.fuzzy and not fill.entry.fuzzy:
                yield self._fuzzy(fill)

    @classmethod
    def reviewed(cls, source: Source) -> set[object]:
        entries = (entry for entry, _ in _read(source).entries)
        return {(_key(entry), *_forms(entry)) for entry in entries if all(_forms(entry)) and not entry.fuzzy}

    def _new_metadata(self, earlier: dict[str, str]) -> dict[str, str]:
        """A template's header gets the language, its plural forms and a charset. Any other stays."""
        metadata, entries = dict(self._catalogue.metadata), [entry for entry, _ in self._catalogue.entries]
        language = metadata.get("Language")
        self.check_source(metadata.get("X-Source-Language"), 1)
        is_source = not self.languages.is_other(language, self.languages.source)
        is_template = not any(any(_forms(entry)) for entry in entries) and is_source
        if not language or (is_template and self.languages.is_other(language, self.languages.target)):
            if language and is_template:
                metadata.pop("Plural-Forms", None)
            language = earlier.get("Language") or (self.languages.target_tag or "").replace("-", "_")
            metadata |= {"Language": language} if language else {}
        self.check_target(language, self.source)
        if not re.search(r"charset=(?!CHARSET)", metadata.get("Content-Type", ""), re.IGNORECASE):
            metadata["Content-Type"] = f"text/plain; charset={self.source.encoding.upper()}"
        needed = "Plural-Forms" in metadata or any(entry.msgid_plural for entry in entries)
        if needed and (is_template or not PluralForms.parse(metadata.get("Plural-Forms", ""))):
            # Many templates carry the source language's rule, so only one with a language is believed.
            own = metadata if self._catalogue.metadata.get("Language") else {}
            rules = [PluralForms.parse(header.get("Plural-Forms", "")) for header in (own, earlier)]
            if rule := rules[0] or rules[1] or PluralForms.of(language):
                metadata["Plural-Forms"] = rule.header
            elif not PluralForms.parse(metadata.get("Plural-Forms", "")):
                metadata["Plural-Forms"] = "nplurals=2; plural=(n != 1);"
                self.warn(1, "plural", "The language's plural rule is not known; check Plural-Forms.")
        return metadata

    def _fill(
        self, entry: polib.POEntry, lines: Lines, rule: PluralForms | None, earlier: polib.POEntry | None
    ) -> Fill:
        sources = [entry.msgid]
        if entry.msgid_plural and rule:
            sources = [entry.msgid_plural] * rule.count
            # "One file" cannot serve for 21 files, but "%d file" can.
            shows_count = sorted(PRINTF.findall(entry.msgid)) == sorted(PRINTF.findall(entry.msgid_plural))
            if rule.count > 1 and (shows_count or not rule.singular_is_shared):
                sources[rule.singular] = entry.msgid
        own = _forms(entry)
        if earlier and not any(own) and all(_forms(earlier)) and len(_forms(earlier)) == len(sources):
            return Fill(entry, lines, list(_forms(earlier)), earlier.fuzzy)
        forms: list[str | Segment] = [
            own[i] if i < len(own) and own[i] else self.add(lines.msgid, string_tokens(source))
            for i, source in enumerate(sources)
        ]
        return Fill(entry, lines, [*forms, *filter(None, own[len(forms) :])], fuzzy=True)

    def _fuzzy(self, fill: Fill) -> Edit:
        start = self.source.line_starts[(fill.lines.flags or fill.lines.start) - 1]
        if fill.lines.flags:
            start = self.source.text.index(",", start)
        return Edit(slice(start, start), [", fuzzy" if fill.lines.flags else "#, fuzzy\n"])

    def _span(self, lines: range) -> slice:
        return slice(self.source.line_starts[lines.start - 1], self.source.line_starts[lines.stop - 1] - 1)


def _read(source: Source) -> Catalogue:
    return po_parser.parse(source.text.split("\n"), source.name, source.encoding)


def _key(entry: polib.POEntry) -> tuple[str | None, str, str]:
    return entry.msgctxt, entry.msgid, entry.msgid_plural


def _forms(entry: polib.POEntry) -> list[str]:
    forms = entry.msgstr_plural
    return [forms.get(i, "") for i in range(max(forms) + 1)] if forms else [entry.msgstr]


def _checked(segment: Segment, flags: list[str]) -> str:
    """The translation, safe to use as a format string. It is empty if its directives are not the source's."""
    source, text = plain(segment.tokens), plain(segment.translation)
    for flag in flags if segment.changed else ():
        if flag.endswith("-format") and (syntax := SYNTAXES.get(flag.removesuffix("-format"))):
            pattern, specials = syntax
            own = sorted(set(pattern.findall(source)), key=len, reverse=True)
            either = "|".join([*map(re.escape, own), f"(?P<stray>[{specials}])"])
            text = re.sub(either, lambda found: found[0] * (2 if found["stray"] else 1), text)
            if _arguments(pattern, text) != _arguments(pattern, source):
                return ""
    return text


def _arguments(pattern: re.Pattern[str], text: str) -> tuple[list[str], set[str]]:
    """The directives that take their values in turn, and those that name theirs."""
    found = [directive for directive in pattern.findall(text) if directive not in ("%%", "{{", "}}")]
    return [one for one in found if POSITIONAL.match(one)], set(found)


def _statement(keyword: str, text: str) -> str:
    lines = [polib.escape(line) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len("".join(lines)) + 3 <= WIDTH:
        return f'{keyword} "{"".join(lines)}"'
    wrapper = textwrap.TextWrapper(
        WIDTH - 2, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join([f'{keyword} ""', *(f'"{part}"' for line in lines for part in wrapper.wrap(line))])

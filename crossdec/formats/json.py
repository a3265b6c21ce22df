"""JSON catalogues: the strings are translated and the keys stay. An earlier translation is merged by key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from crossdec.errors import InputError
from crossdec.formats.catalogue import Catalogue, Pair, string, string_pair
from crossdec.formats.document import Edit, Source
from crossdec.formats.inline import Passage
from crossdec.system.outputs import Merge, digest
from crossdec.text.languages import CATEGORIES, is_shared, plural_categories
from crossdec.text.messages import variables, with_count

MAX_DEPTH = 100
# Numbers keep their spelling, and NaN is how pandas writes a missing cell.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
# In a document that is known to be valid, this finds every key, value, bracket and comma.
TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<key>\s*:)?|[{}\[\],]|[^\s{}\[\],]+')
SURROGATE = re.compile("[\ud800-\udfff]")
SETTING = re.compile(
    r"(?:[a-z][\w+.-]*://|mailto:|data:|\.{0,2}/|#)\S*|[\w.+-]+@[\w.-]+"  # an address, a path, a colour
    r"|[a-z][a-z\d]*(?:[_./][a-z\d-]{2,})+|ltr|rtl|true|false|_blank"  # an identifier
    r"|[a-z]{2}[-_](?:[A-Z]{2}|[A-Z][a-z]{3}(?:[-_][A-Z]{2})?)"  # a locale
    r"|(?=.*([yYMdDHhms])\1)(?:([yYMLdDEHhmsSaAZz])\2*+o?\b|'[^']*'|\[[^\[\]]*\]|[ ,./:-])++",  # a date
    re.ASCII,
)
# Under such a key, any code is a setting, but not a word with a capital such as "Language".
SETTING_KEY = re.compile(
    r"(?i)id|key|slug|href|url|src|icon|variant|align|locale|lang|language|currency|time_?zone|(?:\w+_)?code"
)
CODE = re.compile(r"[a-z][\w-]*|[A-Z]{3}|\w+/\w+")
MESSAGE_FIELDS = ("message", "defaultMessage")  # of browser extensions and of FormatJS
FIELDS = (*MESSAGE_FIELDS, "description", "placeholders", "id")
NOTE = re.compile(r"(?:^|\.)(?:@|\$schema|_+comment|//)")  # in the key of a note, such as ARB's `@title`
LOCALE = ("@@locale",)  # ARB's
ID_KEYS = ("id", "key")  # of the objects in a list
MAX_COMPARED = 200  # items of a list, since each is compared with every other
ALIKE, UNLIKE = 0.8, 0.5  # the share of characters that two translations have in common

Keys = tuple[str | int, ...]


@dataclass(eq=False)
class Entry:
    """A value, and where the file has it."""

    keys: Keys
    kind: str  # "string", "object", "list", or "scalar" for a number, a boolean or null
    text: str  # a string's value, or a scalar's spelling
    span: slice  # of the value, with its quotes or brackets
    key_span: slice | None  # None in a list
    members: list["Entry"] = field(default_factory=list)

    @property
    def start(self) -> int:
        return int((self.key_span or self.span).start)


def parse(source: str, name: str, line: int = 1) -> Any:
    """Decode JSON that starts on this `line` of a file."""
    try:
        return DECODER.decode(source)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line + error.lineno - 1}: "
            f"not valid JSON ({error.msg}, column {error.colno}); mend it."
        ) from None
    except RecursionError:
        raise InputError(f"{name}, line {line}: nested too deeply; save it with fewer levels.") from None


def values(source: str, name: str) -> list[Entry]:
    """Return every value in the file's order, the outermost first."""
    parse(source, name)
    found: list[Entry] = []
    unclosed: list[Entry] = []
    key, key_span = "", None
    for token in TOKEN.finditer(source):
        text = DECODER.decode(token["string"]) if token["string"] else token[0]
        if SURROGATE.search(text):
            line = source.count("\n", 0, token.start()) + 1
            raise InputError(f"{name}, line {line}: half of a surrogate pair; mend its \\u escape.")
        if token["key"]:
            key, key_span = text, slice(*token.span("string"))
        elif token[0] in "}]":
            closed = unclosed.pop()
            closed.span = slice(closed.span.start, token.end())
        elif token[0] != ",":
            kind = "string" if token["string"] else {"{": "object", "[": "list"}.get(token[0], "scalar")
            entry = Entry((), kind, text, slice(*token.span()), key_span)
            if unclosed:
                entry.keys = (*unclosed[-1].keys, key if key_span else len(unclosed[-1].members))
                unclosed[-1].members.append(entry)
            found.append(entry)
            key_span = None
            if kind in ("object", "list"):
                unclosed.append(entry)
            if len(unclosed) > MAX_DEPTH:
                raise InputError(f"{name} is nested over {MAX_DEPTH} levels deep; save it with fewer levels.")
    return found


def messages(entries: list[Entry]) -> list[Entry]:
    """Return the strings that are shown to people, without settings and notes for translators."""
    entries = [entry for entry in entries if entry.kind == "string" and not NOTE.search(_name(entry))]
    wrapped = [entry for entry in entries if len(entry.keys) == 2 and entry.keys[1] in MESSAGE_FIELDS]
    has_only_fields = all(len(entry.keys) > 1 and entry.keys[1] in FIELDS for entry in entries)
    if has_only_fields and {entry.keys[0] for entry in wrapped} == {entry.keys[0] for entry in entries}:
        entries = wrapped
    return [entry for entry in entries if not _is_setting(entry)]


def path_of(keys: Keys) -> str:
    """Return a value's name, as in `menu.file.open`. It is a string's context in a translation memory."""
    return ".".join(map(str, keys))


class Json(Catalogue):
    respells_numbers = False  # a string without letters is more likely a setting

    def parse(self) -> None:
        entries = values(self.source.text, self.source.name)
        self._entries = {entry.keys: entry for entry in entries}
        self._messages = set(messages(entries))
        self._is_ascii = self.source.text.isascii() and not all(entry.text.isascii() for entry in entries)
        self._categories = plural_categories(self.languages.target or "")
        self._translated: list[tuple[Entry, Passage]] = []
        self._kept: list[tuple[Entry, Entry]] = []  # each value for which an earlier one stands, with that
        self._stale: dict[str, str] = {}  # the digest of the source that each stale translation is of
        # Each `_other`, with the keys to add before it and its text.
        self._plurals: list[tuple[Entry, list[str], str | Passage]] = []
        self._lists: list[tuple[Entry, list[tuple[str, Passage]]]] = []  # kept items, each beside the model's
        self._earlier_text = self.previous.text if self.previous else ""
        earlier = values(self.previous.text, self.previous.name) if self.previous else []
        self._earlier = {entry.keys: entry for entry in earlier}
        locale = self._earlier[LOCALE].text if LOCALE in self._earlier else None
        self._locale = self.target_code(None, locale, lambda tag: tag.replace("-", "_"))
        self._merge(entries[0], self._earlier.get(()))

    def edits(self) -> Iterator[Edit]:
        for entry, keys, value in self._plurals:
            text = self._quoted(value if isinstance(value, str) else str(value.translation))
            colon = self.source.text[(entry.key_span or entry.span).stop : entry.span.start]
            yield self._insert(entry, [f"{self._quoted(key)}{colon}{text}" for key in keys])
        yield from self.changes
        for entry, items in self._lists:
            self._check_order(entry, items)
        for entry, passage in self._translated:
            if (text := str(passage.translation)) != entry.text:
                yield Edit(entry.span, [self._quoted(text)])

    @classmethod
    def texts(cls, source: Source) -> tuple[set[str], set[str]]:
        entries = [entry for entry in values(source.text, source.name) if entry.kind in ("string", "scalar")]
        filled = [entry for entry in entries if not _is_blank(entry) and entry.keys != LOCALE]
        return set(map(_named_text, filled)), set()

    def source_digests(self) -> dict[str, str]:
        entries = [entry for entry in self._entries.values() if entry in self._messages]
        return {_name(entry): digest(entry.text) for entry in entries} | self._stale

    def merge(self, is_in_place: bool) -> Merge:
        def own() -> set[str]:
            earlier = (_named_text(old) for old in self._earlier.values() if not self._is_machine_text(old))
            return self.texts(self._output())[0] - set(earlier)

        return replace(super().merge(is_in_place), own=own)

    def reviewed_pairs(self) -> Iterator[Pair]:
        """Yield the kept strings that can be trusted, since JSON says neither who wrote one nor from what.

        An item of a list may have moved, and a string that equals its source may be a tool's stand-in.
        """
        for entry, old in self._kept:
            is_keyed = entry in self._messages and all(isinstance(key, str) for key in entry.keys)
            if is_keyed and old.text != entry.text and not self._is_machine_text(old):
                yield string_pair(self._with_count(entry), old.text, path_of(entry.keys))

    def _merge(self, entry: Entry, old: Entry | None) -> str | Passage:
        """Keep the earlier value where it fits, and translate the rest. Return a string's new text."""
        line, record = self.source.line_at(entry.span.start), self.record
        old = None if old is None or _is_blank(old) else old
        if old and (misfit := self._misfit(entry, old)):
            cause = f"previous translation of {_name(entry)!r} does not fit, since {misfit}"
            self.remedy = f"the {cause}; {Catalogue.remedy}"
            self.warn(line, "previous", f"The {cause}. It is replaced.")
            old = None
        # The digest of the source from which the earlier value was translated, if the record has it.
        origin = old and record and (record.source(_named_text(old)) or record.source(_name(entry)))
        is_stale = origin not in (None, digest(entry.text))
        if old and origin and is_stale and entry in self._messages:
            if self._is_machine_text(old):
                old = None
            else:
                self._stale[_named_text(old)] = origin
                cause = f"The translation of {_name(entry)!r} is of an earlier source"
                self.warn(line, "stale", f"{cause}; correct it, or empty it to have it filled.")
        if entry.kind == "list":
            for i, member in enumerate(entry.members):
                self._merge(member, old.members[i] if old else None)
            if old and 1 < len(entry.members) <= MAX_COMPARED:
                self._probe(entry, line)
        elif entry.kind == "object":
            self._merge_object(entry, old.members if old else [])
        elif entry.keys == LOCALE and self._locale:
            self.changes.append(Edit(entry.span, [self._quoted(self._locale)]))
        elif old:
            self.changes.append(Edit(entry.span, [self._earlier_text[old.span]]))
            if not is_stale:
                self._kept.append((entry, old))
            is_free = entry in self._messages or entry.keys[-1:] == ("description",)
            if old.text != entry.text and not is_free:
                self.warn(line, "previous", f"The previous {old.text!r} stays in place of {entry.text!r}.")
            return old.text
        elif entry in self._messages:
            passage = self.add(line, string(self._with_count(entry), path_of(entry.keys)))
            self._translated.append((entry, passage))
            return passage
        return entry.text

    def _merge_object(self, entry: Entry, old_members: list[Entry]) -> None:
        # A plural form that nobody has filled in is added anew.
        gaps = {old for old in old_members if _is_blank(old) and _plural_key(old.keys)[1] in self._categories}
        earlier = {old.keys: old for old in old_members if old not in gaps}
        own = {member.keys: member for member in entry.members}
        for member in entry.members:
            text = self._merge(member, earlier.get(member.keys))
            stem, category = _plural_key(member.keys)
            # Beside i18next's `book_one` and `book_other`, French needs `book_many`.
            if stem and category == "other" and self._plural_forms(member):
                keys = [(*entry.keys, stem + category) for category in self._categories]
                added = [str(key[-1]) for key in keys if key not in own and key not in earlier]
                self._plurals.append((member, added, text))
        # A key that only the earlier translation has stays before the same key as there.
        extra: list[str] = []
        for old in earlier.values():
            if old.keys in own:
                self.changes.append(self._insert(own[old.keys], extra))
                extra = []
            else:
                extra.append(self._earlier_text[old.start : old.span.stop])
        if entry.members:
            last = entry.members[-1]
            indent = self.source.indent_at(last.start)
            self.changes.append(Edit.insertion(last.span.stop, *(f",{indent}{one}" for one in extra)))
        else:
            self.changes.append(Edit.insertion(entry.span.start + 1, ", ".join(extra)))

    def _is_machine_text(self, old: Entry) -> bool:
        return bool(self.record and self.record.is_machine_text(_named_text(old)))

    def _misfit(self, entry: Entry, old: Entry) -> str | None:
        """Say why an earlier value cannot stand for this one, if it cannot."""
        if entry.kind != old.kind:
            return f"it is a JSON {old.kind} and its source a JSON {entry.kind}"
        if entry.kind == "list" and len(entry.members) != len(old.members):
            lengths = f"{len(old.members)} items and its source {len(entry.members)}"
            return f'it has {lengths}, so they cannot be matched (put "" for each new item)'
        if entry.kind == "list" and (ids := _ids(entry)) != _ids(old) and set(ids) & set(_ids(old)):
            return "its items have other ids or another order"
        if entry not in self._messages:
            return None
        needed, shown = variables(entry.text), variables(old.text)
        allowed = needed | {"count"}
        if forms := self._plural_forms(entry):  # a form for one count alone may say it in words
            needed, allowed = needed - {"count"}, allowed | variables(forms["other"])
        if needed - shown:
            return f"it lacks the placeholder {min(needed - shown)!r}"
        if shown - allowed:
            return f"its source lacks the placeholder {min(shown - allowed)!r}"
        return None

    def _probe(self, entry: Entry, line: int) -> None:
        """Add a passage for each item of a kept list, or for its longest string, for `_check_order`."""
        items = []
        for item in entry.members:
            strings = [one for one in (item, *item.members) if one in self._messages]
            longest = max(strings, key=lambda one: len(one.text), default=None)
            if longest and longest.keys in self._earlier:
                passage = self.add(line, string(longest.text, path_of(longest.keys)))
                passage.is_written = False
                items.append((self._earlier[longest.keys].text, passage))
        self._lists.append((entry, items))

    def _check_order(self, entry: Entry, items: list[tuple[str, Passage]]) -> None:
        """Warn if a kept item is unlike the model's translation of its source, but like that of another item.

        That is the only sign that the items of a list have moved while its length stayed the same.
        """
        fresh = [str(passage.translation).casefold() for _, passage in items]
        for (text, _), own in zip(items, fresh, strict=True):
            likeness = partial(_likeness, text.casefold())
            if likeness(own) < UNLIKE and max(map(likeness, fresh)) > ALIKE:
                message = f"The items of {_name(entry)!r} seem to have moved: {text!r} translates another."
                return self.warn(self.source.line_at(entry.span.start), "previous", message)

    def _plural_forms(self, entry: Entry) -> dict[str, str]:
        """Return the text for each category, if the string is one of the forms of a plural."""
        stem, own = _plural_key(entry.keys)
        siblings = {name: self._entries.get((*entry.keys[:-1], stem + name)) for name in CATEGORIES}
        forms = {name: one.text for name, one in siblings.items() if one and one.kind == "string"}
        is_plural = own in forms and "ordinal" not in stem and forms.get("one") and forms.get("other")
        return forms if is_plural else {}

    def _with_count(self, entry: Entry) -> str:
        """Return the text to translate. A plural form that serves for several counts must show the count."""
        forms, category = self._plural_forms(entry), _plural_key(entry.keys)[1]
        if forms and is_shared(category, self.languages.target or "", has_zero="zero" in forms):
            return with_count(entry.text, forms["other"])
        return entry.text

    def _insert(self, before: Entry, members: list[str]) -> Edit:
        indent = self.source.indent_at(before.start)
        return Edit.insertion(before.start, *(f"{member},{indent}" for member in members))

    def _quoted(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=self._is_ascii)


def _is_setting(entry: Entry) -> bool:
    key = str(entry.keys[-1] if entry.keys else "")
    is_code = SETTING_KEY.fullmatch(key) and CODE.fullmatch(entry.text) and entry.text != key
    return bool(is_code or SETTING.fullmatch(entry.text))


def _name(entry: Entry) -> str:
    return path_of(entry.keys) or "the file"


def _named_text(entry: Entry) -> str:
    return f"{_name(entry)}: {entry.text}"


def _ids(items: Entry) -> list[str]:
    return [member.text for item in items.members for member in item.members if member.keys[-1] in ID_KEYS]


def _likeness(text: str, other: str) -> float:
    return SequenceMatcher(None, text[:100], other[:100]).ratio()


def _is_blank(entry: Entry) -> bool:
    """Whether nobody has filled the value in."""
    if entry.kind in ("object", "list"):
        return not entry.members
    return entry.text == "null" if entry.kind == "scalar" else not entry.text.strip()


def _plural_key(keys: Keys) -> tuple[str, str]:
    """Return `book_` and `one` for i18next's `book_one`. A key that is only `one` has an empty stem."""
    stem, mark, category = str(keys[-1] if keys else "").rpartition("_")
    return stem + mark, category

"""JSON catalogues: the strings are translated, and the keys stay."""

import json
import re
from collections.abc import Iterator

from crossdec.formats import json_parser, plurals
from crossdec.formats.document import Document
from crossdec.formats.json_parser import Entry, Keys
from crossdec.formats.segment import Segment
from crossdec.formats.source import Edit
from crossdec.formats.tokens import plain, string_tokens

VARIABLE = re.compile(r"\{\{?\s*([\w.]+)\s*(?=\}|,)|%\(([\w.]+)\)")


class Json(Document):
    takes_previous = True

    def parse(self) -> None:
        self._entries = list(json_parser.strings(self.source.text, self.source.name))
        earlier = json_parser.strings(self.previous.text, self.previous.name) if self.previous else ()
        self._known = {entry.keys: entry.text for entry in earlier if entry.text.strip()}
        self._is_ascii = self.source.text.isascii() and not all(
            entry.text.isascii() for entry in self._entries
        )
        self._values: list[tuple[Entry, str | Segment]] = []
        for entry in json_parser.messages(self._entries):
            line = self.source.line_at(entry.span.start)
            known = self._known.get(entry.keys)
            if known and not _variables(known) <= _variables(entry.text) | {"count"}:
                message = (
                    "The previous translation has a placeholder that the source lacks, so it is replaced."
                )
                self.warn(line, "previous", message)
                known = None
            self._values.append((entry, known or self.add(line, string_tokens(entry.text))))

    def edits(self) -> Iterator[Edit]:
        keys = {entry.keys for entry in self._entries}
        categories = plurals.categories(self.languages.target_tag)
        for entry, value in self._values:
            text = value if isinstance(value, str) else plain(value.translation)
            if text != entry.text:
                yield Edit(entry.span, [self._quoted(text)])
            yield from self._more_plurals(entry, text, keys, categories)
        for entry in self._entries:
            if entry.keys == ("@@locale",) and self.languages.target_tag:
                yield Edit(entry.span, [self._quoted(self.languages.target_tag.replace("-", "_"))])

    def _more_plurals(
        self, entry: Entry, text: str, keys: set[Keys], categories: list[str]
    ) -> Iterator[Edit]:
        """Beside i18next's `book_one` and `book_other`, Russian needs `book_few` and `book_many`."""
        if entry.key_span is None or not str(entry.keys[-1]).endswith("_other"):
            return
        parent, stem, start = entry.keys[:-1], str(entry.keys[-1]).removesuffix("other"), entry.key_span.start
        if (*parent, stem + "one") not in keys or "ordinal" in stem:
            return
        before = self.source.text[max(0, start - 200) : start]
        indent, colon = (
            before[len(before.rstrip()) :],
            self.source.text[entry.key_span.stop : entry.span.start],
        )
        for key in (stem + category for category in categories if (*parent, stem + category) not in keys):
            value = self._known.get((*parent, key), text)
            yield Edit(slice(start, start), [self._quoted(key), colon, self._quoted(value), ",", indent])

    def _quoted(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=self._is_ascii)


def _variables(text: str) -> set[str]:
    # One word in braces may also be a branch of an ICU message, so there only the selectors count.
    is_icu = re.search(r"\{\s*\w+\s*,\s*(plural|select)", text)
    found = (match for match in VARIABLE.finditer(text) if not is_icu or text.startswith(",", match.end()))
    return {match[1] or match[2] for match in found}

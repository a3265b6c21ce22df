"""Parsing XML safely with lxml, and finding where each element is in the text."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from lxml import etree

from crossdec.errors import InputError

Element: TypeAlias = etree._Element
Attributes = Mapping[str, str | None]  # to set, or to remove where the value is None
XML = "{http://www.w3.org/XML/1998/namespace}"
CHARSET = re.compile(rb"""\A\s*<\?xml[^<>]{0,80}?encoding\s*=\s*["']([\w.:-]+)""")
# libxml2 bounds the nesting and the growth of entities.
PARSER_OPTIONS: dict[str, Any] = {
    "encoding": "utf-8",  # of what we feed it, whatever the file declares
    "resolve_entities": "internal",
    "load_dtd": False,
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
}
# In a document that is known to be well formed, this finds every tag and nothing else.
MARKUP = re.compile(
    r"""<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|<!(?:"[^"]*"|'[^']*'|[^>\["'])*+"""
    r"""|(?P<tag><(?:"[^"]*"|'[^']*'|[^>"'])*+>)""",
    re.DOTALL,
)
ATTRIBUTE = re.compile(r"""\s([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")


@dataclass(frozen=True)
class Tags:
    """Where an element's start tag and end tag are. `<a/>` is both."""

    start: slice
    end: slice

    @property
    def whole(self) -> slice:
        return slice(self.start.start, self.end.stop)


def name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def inherited(element: Element, *attributes: str) -> str | None:
    """Return one of the attributes, from the element or the nearest ancestor that has it."""
    holders = (element, *element.iterancestors())
    return next((value for holder in holders for key in attributes if (value := holder.get(key))), None)


@contextmanager
def syntax_errors(file: str) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        cause = re.sub(r", line \d+, column \d+$", "", error.msg or "").strip()
        raise InputError(
            f"{file}, line {error.lineno or 1}: XML that is broken or over a limit ({cause}); "
            "mend it or export it again."
        ) from None


def check_root(root: Element, wanted: str, file: str) -> None:
    if name(root) != wanted:
        raise InputError(
            f"{file} holds <{name(root)}>, not <{wanted}>; give it the ending of its own format."
        )


def parse(text: str, root_name: str, file: str) -> tuple[Element, dict[Element, Tags]]:
    """Return the root, and where each element is in `text`."""
    with syntax_errors(file):
        root = etree.fromstring(text.encode(), etree.XMLParser(**PARSER_OPTIONS))
    check_root(root, root_name, file)
    places: list[slice] = []  # one for each event, so `<a/>` has two
    for tag in (match for match in MARKUP.finditer(text) if match["tag"]):
        places += [slice(*tag.span())] * (2 if tag[0].endswith("/>") else 1)
    events = list(etree.iterwalk(root, events=("start", "end")))
    if len(events) != len(places):
        raise InputError(f"{file} has entities that hold elements; export it without them.")
    at = dict(zip(events, places, strict=True))
    return root, {element: Tags(at["start", element], at["end", element]) for element in root.iter()}


def attributes(markup: str) -> dict[str, str]:
    """Return a tag's attributes as it spells them, with the prefixes of their names."""
    return {key: value[1:-1] for key, value in ATTRIBUTE.findall(markup)}


def with_attributes(tag: str, values: Attributes) -> str:
    """Return a start tag with these attributes set or removed."""
    left = dict(values)

    def spelled(key: str) -> str:
        value = left.pop(key)
        return "" if value is None else f' {key}="{escape(value).replace(chr(34), "&quot;")}"'

    tag = ATTRIBUTE.sub(lambda found: spelled(found[1]) if found[1] in left else found[0], tag)
    end = len(tag.removesuffix(">").removesuffix("/").rstrip())
    return tag[:end] + "".join(map(spelled, list(left))) + tag[end:]


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")

"""A file's frame, which no translation may change, and its text, as other parsers than ours see them."""

import io
import json
import re
from collections import Counter
from xml.etree import ElementTree

import lxml.html
import pysubs2
from babel.messages.pofile import read_po
from markdown_it import MarkdownIt

# For each of gettext's format flags, two directives.
DIRECTIVES = {
    **dict.fromkeys(["c", "objc", "php", "perl", "awk", "lua", "tcl", "javascript", "elisp"], ("%s", "%d")),
    **dict.fromkeys(["librep", "object-pascal", "gfc-internal"], ("%s", "%d")),
    **dict.fromkeys(["qt", "kde", "kde-kuit", "smalltalk", "ycp"], ("%1", "%2")),
    **dict.fromkeys(["java", "csharp"], ("{0}", "{1}")),
    **dict.fromkeys(["python-brace", "perl-brace"], ("{name}", "{count}")),
    **dict.fromkeys(["lisp", "scheme"], ("~A", "~D")),
    "python": ("%(name)s", "%(count)d"),
    "ruby": ("%<name>s", "%{count}"),
    "java-printf": ("%1$s", "%2$,d"),
    "gcc-internal": ("%qs", "%d"),
    "boost": ("%1%", "%2%"),
    "qt-plural": ("one", "%n"),
    "sh": ("$name", "${count}"),
}
EVERY_FORMAT = 'msgid ""\nmsgstr "Language: fr\\nContent-Type: text/plain; charset=UTF-8\\n"\n' + "".join(
    f'\n#, {name}-format\nmsgctxt "{name}"\nmsgid "The new user {a} has {b} now"\nmsgstr ""\n'
    for name, (a, b) in DIRECTIVES.items()
)


def letters(text):
    return "".join(text.split())


def po_parts(content):
    catalogue = read_po(io.StringIO(content), abort_invalid=True)
    messages = [message for message in catalogue if message.id]
    frame = [(m.context, m.id, m.flags - {"fuzzy", "python-format"}, m.auto_comments) for m in messages]
    return (frame, list(catalogue.obsolete)), [m.string if any(m.string) else m.id for m in messages]


def xliff_parts(content):
    root, codes, texts = ElementTree.fromstring(content), [], []
    for unit in [*root.findall(".//{*}trans-unit"), *root.findall(".//{*}segment")]:
        side = [unit.find("{*}source"), *unit.findall("{*}target")][-1]
        codes.append(
            Counter(
                (code.tag, *code.items(), code.tag.endswith("ph") and code.text)
                for code in side.iterfind(".//*")
            )
        )
        texts.append(letters("".join(side.itertext())))
    return (codes, [ElementTree.tostring(source).strip() for source in root.iterfind(".//{*}source")]), texts


def json_parts(content):
    texts = []

    def frame(value):
        if isinstance(value, str):
            return texts.append(letters(value))
        if isinstance(value, dict):
            return [(key, frame(inner)) for key, inner in value.items()]
        return list(map(frame, value)) if isinstance(value, list) else value

    return frame(json.loads(content)), texts


def subtitle_parts(content, format):
    cues = pysubs2.SSAFile.from_string(content, format)
    blocks = content.split("\n\n")
    tags = [re.findall(r"<(?!v )(/?[a-zA-Z]+)", block) for block in blocks]
    assert all(
        Counter(tag for tag in own if tag[0] != "/") == Counter(tag[1:] for tag in own if tag[0] == "/")
        for own in tags
    )
    assert all(cue.plaintext.strip() for cue in cues) and content.count("-->") == len(cues)
    frame = [(cue.start, cue.end) for cue in cues], len(blocks), {tag for own in tags for tag in own}
    return frame, letters("".join(cue.plaintext for cue in cues))


def html_parts(content):
    root = lxml.html.document_fromstring(content)
    elements = [element for element in root.iter() if isinstance(element.tag, str)]
    kept = [element.text_content() for element in elements if element.tag in ("code", "pre", "script", "kbd")]
    frame = Counter(
        (e.tag, *((key, key in ("alt", "title", "lang") or value) for key, value in e.items()))
        for e in elements
    )
    attributes = [element.get("alt") or element.get("title") or "" for element in elements]
    return (frame, sorted(kept), content.count("<!--")), letters("".join([root.text_content(), *attributes]))


PARTS = {
    "po": po_parts,
    "xliff": xliff_parts,
    "json": json_parts,
    "srt": lambda content: subtitle_parts(content, "srt"),
    "vtt": lambda content: subtitle_parts(content, "vtt"),
    "html": html_parts,
    "markdown": lambda content: html_parts(MarkdownIt("gfm-like", {"linkify": False}).render(content)),
    "text": lambda content: (content.count("\n"), letters(content)),
}

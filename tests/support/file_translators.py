"""Stand-ins for a translator, and ways to put a document through one."""

import io
import re
from types import SimpleNamespace

from hypothesis import note
from hypothesis import strategies as st

from crossdec.translation.files import translate_file, translate_string

KEPT = r"</?\d+/?>|\{x\d+\}|&#?\w+;|%(?:\(\w+\))?[sd]|\{\{\w+\}\}|\{\w+, plural,|(?:one|other) (?=\{[A-Z])"
HOSTILE = [
    *"<>\"'%&\\|*_`[]{}#!$~-+=:\n\r\t\0\x0b\u2028\uffff ",
    *[
        "~A",
        "%1",
        "$x",
        "{0}",
        "-->",
        "]]>",
        "\n\n",
        "<b>",
        "</p>",
        "<!--",
        "<script>",
        "&amp;",
        "&nbsp;",
        "%s",
        "%(x)d",
        "{\\an8}",
        "1. ",
    ],
    *["![a](b)", "<1>", "</1>", "{x1}", "```", "\n---\n", "\n1\n00:00:01,000 --> 00:00:02,000\n", "é", "語"],
]


class Rewriter:
    """A translator that applies a function, and remembers what it was given."""

    def __init__(self, rewrite, source_lang="en", target_lang="fr"):
        self.rewrite, self.language_tags = rewrite, (source_lang, target_lang)
        self.seen = []

    def details(self, texts):
        self.seen += texts
        return [SimpleNamespace(text=self.rewrite(text), warnings=[]) for text in texts]


def identity():
    return Rewriter(str, None, None)


def shouting(target_lang="fr"):
    """Capitals show what was translated. Stand-ins and placeholders are kept, as a translator keeps them."""
    return Rewriter(
        lambda text: re.sub(f"({KEPT})|.", lambda m: m[1] or m[0].upper(), text), "en", target_lang
    )


def answering(answers):
    return Rewriter(answers.__getitem__)


@st.composite
def hostile(draw):
    """A translator that puts syntax around or inside its text, reverses it, or returns only syntax."""
    before, inside, after = (draw(st.lists(st.sampled_from(HOSTILE), max_size=4).map("".join)) for _ in "123")
    note(f"before {before!r}, inside {inside!r}, after {after!r}")
    return Rewriter(
        draw(
            st.sampled_from(
                [
                    lambda text: before + text + after,
                    lambda text: before + text.replace(" ", inside) + after,
                    lambda text: before + "".join(reversed(re.split(f"({KEPT})", text))) + after,
                    lambda text: before + "mot" + after,
                    lambda text: before,
                ]
            )
        )
    )


def translated(translator, text, format):
    return translate_string(translator, text, format)[0]


def through_file(translator, path, content=None, **options):
    """The bytes that come of a file, which is first written if `content` is given, and the warnings."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    output = io.BytesIO()
    warnings = translate_file(translator, path, output, **options)
    return output.getvalue(), warnings

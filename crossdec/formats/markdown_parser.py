"""Parsing Markdown with markdown-it, and finding where its inline tokens are in the file."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token as Node
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from crossdec.formats.html_tokens import FILLERS, Locate, blank_out

MAX_LEVELS = 40  # markdown-it's own count, in which a list and its item are two
TOML_FRONT_MATTER = re.compile(r"\A\+\+\+[ \t]*\n.*?\n\+\+\+[ \t]*$", re.DOTALL | re.MULTILINE)
# Common extensions that the parser would take for text: a task's box, an alert, a container's fence, a
# heading's attributes, a footnote's mark and a wiki link.
EXTENSIONS = re.compile(
    r"(?P<BREAK>\A\[[ xX]\](?= )|\A\[![A-Za-z]+\](?![(\[])|^[ \t]*:::.*"
    r"|\{[:#.][^{}`\n]{1,200}\}|\A\[TOC\]\Z|^:(?= ))"
    r"|(?P<MARK>\[\^[^\[\]\s]{1,100}\](?![(\[]))|(?P<WORD>\[\[[^\[\]`\n]{1,200}\]\](?![(\[]))",
    re.MULTILINE,
)
Rule = Callable[[StateInline, bool], bool]
Env = dict[str, Any]  # the document's link references


def blocks(text: str, env: Env) -> list[Node]:
    """The block tokens, whose inline content is not parsed yet."""
    text = TOML_FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text)
    return _parser().parse(text.replace("\r", " "), env)


def inline(content: str, env: Env) -> list[Node]:
    """The tokens of content that `prepared` has seen. Each but text and emphasis has `meta["end"]`."""
    parser = _parser()
    return parser.inline.parse(content, parser, env, [])


def prepared(content: str) -> str:
    return blank_out(blank_out(content), EXTENSIONS)


def structure(text: str, env: Env, *, is_inline: bool) -> Counter[object]:
    """All that is not text in some Markdown, to tell whether a translation has changed it."""
    found: Counter[object] = Counter()
    own: Env = {}
    for node in [Node("inline", "", 0, content=text)] if is_inline else blocks(text, own):
        found[node.type] += 1
        if node.type == "inline":
            content = prepared(node.content)
            found.update(filler for filler in FILLERS.values() if filler in content)
            found.update(_markup(inline(content, env)))
    return found


def locator(
    content: str, lines: list[str], starts: list[int], first: int, column: int | None
) -> Locate | None:
    """Where `content`, which starts on the line of index `first`, is in the file.

    The parser has removed indentation and the marks of quotes and lists, so each line is found again from its
    end. A table's cell is found from `column` on.
    """
    offsets, shifts, offset, number = [], [], 0, first
    for line in content.split("\n"):
        text = line.strip(" \t")
        while number < len(lines):
            at = lines[number].rfind(text) if column is None else lines[number].find(text, column)
            if at >= 0 or lines[number].strip(" \t>").strip():
                break
            number += 1  # a line of no-break spaces, which the parser strips
        if number < len(lines) and at < 0:
            return None
        if number < len(lines):
            offsets.append(offset)
            shifts.append(starts[number] + at - offset - (len(line) - len(line.lstrip(" \t"))))
        offset, number = offset + len(line) + 1, number + 1
    return (lambda position: position + shifts[bisect_right(offsets, position) - 1]) if shifts else None


def _markup(nodes: Iterable[Node]) -> Iterable[object]:
    for node in nodes:
        if node.type == "html_inline":
            tag = re.match(r"<(/?)(em|strong|s)>", node.content)  # emphasis may be written either way
            yield f"{tag[2]}_{'close' if tag[1] else 'open'}" if tag else re.split(r"\s", node.content)[0]
        elif node.type in ("link_open", "image"):
            yield node.type, node.attrs.get("href") or node.attrs.get("src")
            yield from _markup(node.children or ())
        elif node.type not in ("text", "text_special", "softbreak"):
            yield (node.type, "".join(node.content.split())) if node.content else node.type


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_LEVELS}).enable(["table", "strikethrough"])
    parser.use(front_matter_plugin).use(admon_plugin).use(footnote_plugin, inline=False, move_to_end=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.core.ruler.enableOnly(["normalize", "block"])
    rules = parser.inline.ruler
    for name, rule in zip(rules.get_active_rules(), rules.getRules(""), strict=True):
        rules.at(name, _noting_the_end(rule))
    return parser


def _noting_the_end(rule: Rule) -> Rule:
    def noting(state: StateInline, silent: bool) -> bool:
        count = len(state.tokens)
        matched = rule(state, silent)
        if matched and len(state.tokens) > count and state.tokens[-1].type != "text":
            state.tokens[-1].meta = {**state.tokens[-1].meta, "end": state.pos}
        return matched

    return noting

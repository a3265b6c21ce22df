"""Markdown: headings, paragraphs, cells and the descriptions of pictures are translated in their places."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token as Node
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from crossdec.formats.document import Document, Edit
from crossdec.formats.html import FILLERS, HtmlTexts, Locate, Scanner, blank_out
from crossdec.formats.inline import ENTITY, Kind, Segment, Token, extent, runs, spell, words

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


MAX_PARAGRAPH = 100_000  # characters; markdown-it is slow on a long run of unclosed brackets
EMPHASIS = {"em", "strong", "s"}
HEADINGS = {"#": "# {}", "=": "{}\n===", "-": "{}\n---"}
TITLE = re.compile(r"""\s(?:"([^"\\\n]+)"|'([^'\\\n]+)')\s*\)\Z""")
PUNCTUATION = r"[!-/:-@\[-`{-~]"
ALWAYS_ESCAPED = rf"\\(?={PUNCTUATION}|\Z)"
# An underscore inside a word is no markup. The last two are what starts a block, or ends a heading.
ALL_SYNTAX = r"[\\`*\[\]<~${#|]|(?<![^\W_])_|_(?![^\W_])|!\Z|\A[-+>=:!?(]|(?<=\d)[.)](?= |\Z)"


@dataclass
class Block:
    """A paragraph, a heading or a cell."""

    span: slice
    is_cell: bool
    frame: str  # what makes it a heading when it is parsed alone, with `{}` for its text
    segments: list[tuple[Segment, str]] = field(default_factory=list)  # each with the quote that it is in
    labels: list[tuple[slice, Edit]] = field(default_factory=list)  # to add when a link's text changes
    emphasis: list[Edit] = field(default_factory=list)  # its marks as HTML tags


class Markdown(Document):
    def parse(self) -> None:
        self._env: Env = {}
        self._blocks: list[Block] = []
        self._html, page = HtmlTexts(self), Scanner(self)
        lines = self.source.text.replace("\r", " ").replace("\0", "\ufffd").split("\n")
        nodes = blocks(self.source.text, self._env)
        column = 0
        for parent, node in zip([None, *nodes], nodes, strict=False):
            line = node.map[0] + 1 if node.map else 1
            if node.level >= MAX_LEVELS - 1:
                raise self.error(
                    line, f"lists or quotes nested over {MAX_LEVELS // 2 - 1} deep; flatten them"
                )
            column = 0 if node.type == "tr_open" else column
            if node.type not in ("inline", "html_block") or not node.content.strip():
                continue
            if node.type == "inline" and len(node.content) > MAX_PARAGRAPH:
                raise self.error(line, f"a paragraph of over {MAX_PARAGRAPH:,} characters; split it")
            role = parent.type if parent and node.type == "inline" else ""
            is_cell = role in ("td_open", "th_open")
            content = node.content.replace("|", r"\|") if is_cell else node.content
            if role == "admonition_title_open" and f'"{content}"' not in lines[line - 1]:
                continue  # the title is only the admonition's kind
            starts = self.source.line_starts
            locate = locator(content, lines, starts, line - 1, column if is_cell else None)
            if locate is None:
                self.warn(line, "skipped", "This block's layout is not understood, so it is not translated.")
            elif node.type == "html_block":
                page.scan(blank_out(content), locate)
                self._html.collect(page)
            elif not page.hidden:
                frame = HEADINGS[parent.markup[0]] if parent and role == "heading_open" else "{}"
                self._blocks.append(Block(slice(locate(0), locate(len(content))), is_cell, frame))
                quote = '"' if role == "admonition_title_open" else ""
                self._read(self._blocks[-1], prepared(content), locate, quote)
                column = locate(len(content)) - starts[line - 1]

    def edits(self) -> Iterator[Edit]:
        yield from self._html.edits()
        for block in self._blocks:
            if any(segment.changed for segment, _ in block.segments):
                yield from self._plainest(block)

    def _read(self, block: Block, content: str, locate: Locate, quote: str = "") -> None:
        """Add the segments of inline content: a block's, or the description of a picture in it."""
        scanner, position = Scanner(self), 0
        link_starts: list[int] = []
        nodes = iter(inline(content, self._env))
        for node in nodes:
            kind, _, side = node.type.rpartition("_")
            if node.type == "link_open" and node.markup == "autolink":
                node = next(later for later in nodes if later.type == "link_close")
                kind = side = ""
            length = len(node.content) if node.type == "text" else len(node.markup) or len("[")
            start, position = position, node.meta.get("end", position + length)
            span = slice(locate(start), locate(position))
            if node.type == "text" or node.info == "entity":
                scanner.add_text(content[start:position], start, locate)
            elif node.type == "text_special":
                scanner.add(Kind.TEXT, span, text=node.content, name="escape" * (len(node.content) == 1))
            elif node.type == "softbreak":
                scanner.add(Kind.WRAP, span, text="\n")
            elif node.type == "html_inline":
                scanner.scan(content[start:position], partial(_shifted, locate, start))
            elif side in ("open", "close"):
                scanner.add(Kind[side.upper()], span, name=f"markdown {kind}")
                if kind in EMPHASIS:
                    block.emphasis.append(Edit(span, [f"<{'/' * (side == 'close')}{kind}>"]))
                elif side == "open":
                    link_starts.append(position)
                elif not scanner.hidden:
                    self._read_link(block, scanner, content, (link_starts.pop(), start, position), locate)
            else:
                scanner.add({"image": Kind.MARK, "hardbreak": Kind.BREAK}.get(node.type, Kind.WORD), span)
                if node.type == "image" and not scanner.hidden:
                    self._read_image(block, scanner, content, node, (start, position), locate)
        self._html.collect(scanner, only_attributes=True)
        self._add_runs(block, scanner.take(), quote)

    def _read_image(
        self, block: Block, scanner: Scanner, content: str, image: Node, span: tuple[int, int], locate: Locate
    ) -> None:
        start = span[0] + len("![")
        self._read(block, image.content, partial(_shifted, locate, start))
        self._read_link(block, scanner, content, (start, start + len(image.content), span[1]), locate)

    def _read_link(
        self, block: Block, scanner: Scanner, content: str, places: tuple[int, int, int], locate: Locate
    ) -> None:
        """`places` are where the link's text starts and stops, and where the link does."""
        start, stop, end = places
        if content[stop:end] in ("]", "][]") and not re.fullmatch("`[^`]*`", content[start:stop]):
            # Its text is also the name of its target, which a translation must go on naming.
            text = slice(locate(start), locate(stop))
            label = re.sub(r"\s*\n[\s>]*", " ", self.source.text[text])
            block.labels.append((text, Edit(slice(locate(stop), locate(end)), [f"][{label}]"])))
        elif title := TITLE.search(content, stop, end):
            group = title.lastindex or 1
            tokens = list(scanner.text_tokens(title[group], title.start(group), locate))
            self._add_runs(block, tokens, content[title.end(group)])

    def _add_runs(self, block: Block, tokens: list[Token], quote: str) -> None:
        for run in runs(tokens):
            block.segments.append((self.add(self.source.line_at(extent(run).start), run), quote))

    def _plainest(self, block: Block) -> list[Edit]:
        """The block's translation with the fewest escapes under which it has the markup of its source."""
        changed = [(segment, quote) for segment, quote in block.segments if segment.changed]
        spans = [extent(segment.tokens) for segment, _ in changed]
        labels = [
            edit
            for text, edit in block.labels
            if any(span.start < text.stop and text.start < span.stop for span in spans)
        ]
        wanted = self._structure(block, [])
        for escaped, more in ((False, []), (True, []), (True, block.emphasis)):
            edits = [*labels, *more]
            for (segment, quote), span in zip(changed, spans, strict=True):
                edits.append(Edit(span, spell(segment.translation, _Escape(segment, quote, escaped))))
            if self._structure(block, edits) == wanted:
                return edits
        message = "The translation would change this block's markup, so the block is not translated."
        self.warn(self.source.line_at(block.span.start), "markup", message)
        return []

    def _structure(self, block: Block, edits: list[Edit]) -> object:
        text = re.sub(r"(\r\n?|\n)[ \t>]*", "\n", self.source.edited(edits, block.span))
        return structure(block.frame.format(text), self._env, is_inline=block.is_cell)


class _Escape:
    """Escapes what must be, what the source escaped, and with `everything` all that could be markup."""

    def __init__(self, segment: Segment, quote: str, everything: bool) -> None:
        own = {"|", *(token.text for token in segment.tokens if token.name == "escape")}
        own -= set(words(token for token in segment.tokens if token.name != "escape"))
        patterns = [ALWAYS_ESCAPED, *map(re.escape, sorted(own | set(quote))), *[ALL_SYNTAX] * everything]
        self._entities = set(ENTITY.findall(words(segment.tokens))) if "&" not in own else set()
        self._pattern = re.compile("|".join([r"&#?\w{1,32};", *patterns]))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: "\\" * (found[0] not in self._entities) + found[0], text)


def _shifted(locate: Locate, start: int, position: int) -> int:
    return locate(start + position)

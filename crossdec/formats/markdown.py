"""Markdown as GitHub, Docusaurus, MkDocs and Jekyll read it. Its text is translated in place.

The sites' own syntax is blanked out first, keeping every position. markdown-it then finds the blocks and
their inline markup, and afterwards checks that the translation has the same.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token as Node
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from crossdec.formats import xml
from crossdec.formats.document import Document, Edit, Source
from crossdec.formats.html import TEMPLATE, Scanner, blanked
from crossdec.formats.inline import ESCAPE, WRAP, Passage
from crossdec.text.segment import RESERVED, Kind, Span

MAX_NESTING = 19  # of lists
MAX_LEVELS = 2 * MAX_NESTING + 2  # as markdown-it counts, for which a list and its item are two
MAX_PARAGRAPH = 100_000  # characters; markdown-it is slow on a long run of unclosed brackets

_MARGIN = r"^[ \t>]{0,40}"
_END = r"[ \t]*$"
_BRACES = r"\{[^{}]*+\}"
for _ in range(5):  # levels of nesting
    _BRACES = rf"\{{(?:[^{{}}]++|{_BRACES})*+\}}"
_COMPONENT = rf"""</?(?=[A-Z]\w*[a-z])[\w.]++(?:\s(?:"[^"]*+"|'[^']*+'|{_BRACES}|[^<>{{}}"'`])*+|/)?>"""
_MODULE = (
    r"""^import (?:[\w\s{},*]{1,2000}\sfrom )?["'][^"'\s]+["'].*"""
    r"|^export (?:(?:const|let|var) \w+ ?[=:]|(?:default|function|async) .*[A-Z({]|[{*])"
    r".*(?:\n+[ \t})\]].*)*+"
)
ATTRIBUTE_LIST = r"\\?\{(?:[:#.]| [#.]| ?[\w-]+=)[^{}`\n]{1,200}\}"
# The name of each group tells `_disguised` what to put in the place of its match.
SITE_SYNTAX = regex.compile(
    rf"""
    (?P<verbatim> ^[ \t>*+\-\d.)]{{0,40}} (?P<fence> `{{3,}}+(?!.*`) | ~{{3,}}+ )
        [\s\S]*? (?: {_MARGIN}(?P=fence)[`~ \t]*$ | \Z )
      | (?<![`\\]) (?P<ticks>`++) .+? (?<!`)(?P=ticks)(?!`) )
    | (?P<nothing> \A\+\+\+[ \t]*\n [\s\S]*? \n\+\+\+{_END}  # TOML front matter
      | (?-x:{_MODULE}|(?=<)(?<={_MARGIN})(?:(?:{_COMPONENT}|</?>)[ \t]*)++$)  # a line of MDX
      | <(?<={_MARGIN}<) (?:div|figure)\s (?![^<>]*translate) [^<>]*\bmarkdown\b[^<>]*>{_END}  # md_in_html
      | ^[ \t]*-+8<-+ (?: [ ]+\S.* | [ ]*(?:\n[^\n<]+$)++ \n[ \t]*-+8<-+ )  # MkDocs' snippets
      | ^(?:\#+[ ])? :::[ ]\w+ (?:\.[\w.]+|(?=\s+(?:options|handler):)) .*(?:\n[ \t].*)*+ )  # mkdocstrings
    | (?=[:/=]) (?<={_MARGIN}) (?: (?P<tab> ===(?=[!+]*[ ]+") ) | (?P<definition> :(?=[ ]+\S) )
      | (?P<admonition> :{{3,}}[ ]?[\w-]*\[? | ///+ (?:[ ]html.*|[ ][\w-]+(?:[ ]\|)?|{_END}) ) )
    | (?P<WORD> <(?P<element>Code\w*)\b (?:(?!<Code)[\s\S])*? </(?P=element)>
      | (?=\{{) (?<=\s[\w:-]{{1,40}}=) {_BRACES}  # an attribute's value in JSX
      | \\[(\[] (?=[^\]]{{0,80}}?(?:\\[a-z]|[=^])) [\s\S]{{1,1000}}? \\[)\]]  # a formula
      | \[\[[^\[\]`\n]{{1,200}}\]\](?![(\[]) | \+\+[a-z][\w+\-]{{0,40}}\+\+ )  # a wiki link, and keys
    | (?P<reference> (?<=\]) \[[^\[\]\n^]{{0,200}}\] )  # whose target another file may define
    | (?P<component> (?-x:{_COMPONENT}) )
    | (?-x:{TEMPLATE})
    | (?P<SYMBOL> \{{/\* (?:(?!\{{/\*)[\s\S])*? \*/\}}  # a comment in JSX
      | \{{::comment\}} (?:(?!\{{::)[\s\S])*? \{{:/\w*\}}  # one in kramdown
      | (?=\{{\s*(?: [`(] | [\w.]+(?:\(|[ ]&&|[ ]\?) )) {_BRACES}  # code in JSX
      | (?<![\w:]) :[a-z+][a-z\d_+\-]{{1,80}}: (?![\w:`])  # an icon
      | \[(?<!{_MARGIN}\[) \^[^\[\]\s]{{1,100}}\] (?![(\[]) )  # a footnote's mark
    | (?P<BREAK> (?-x:{ATTRIBUTE_LIST})
      | \[[ xX]\] (?<={_MARGIN}(?:[-*+]|\d+[.)])[ \t]+...) (?=[ ])  # a task's box
      | (?=[\[*]) (?<={_MARGIN})  # an alert, the contents, an abbreviation
        (?: \[![A-Za-z]+\](?![(\[]) | \[TOC\]{_END} | \*\[[^\[\]\n]+\]: )
      | \] (?=(?:\{{.*\}})?{_END}) (?<={_MARGIN}:{{3,}}[\w-]+\[.*) )  # the end of an admonition's title
    """,
    regex.MULTILINE | regex.VERBOSE,
)
MDX = re.compile(rf"{_MODULE}|^{_COMPONENT}{_END}", re.MULTILINE)

# The kind of span that a node without text becomes. Any other such node is a word.
KINDS = {"image": Kind.SYMBOL, "hardbreak": Kind.BREAK, "softbreak": Kind.BREAK}
OWN_LINE = re.compile(r"\||[-*+] |\d\. |\*\*[\w ]+(?::\*\*|\*\*:)")  # starts a row, an item or a **Label:**
EMPHASIS = {"em", "strong", "s"}
HEADINGS = {"#": "# {}", "=": "{}\n===", "-": "{}\n---"}
TITLE = re.compile(r"""\s(?P<quote>["'])(?P<text>(?:(?!\1)[^\\\n])+)\1\s*\)\Z""")  # of a link
FRAGMENT = re.compile(r"""(?:\]\(|\]: *|(?:href|to)=["'])[^\s#)"']{0,500}#([\w%.-]+)""")
ANCHOR = re.compile(r"""(?:\s(?:id|name)=["']|\{(?::|/\*)? ?#)([\w%.-]+)""")  # one that is written out
NOT_IN_ANCHOR = re.compile(r"\]\([^()]*\)|<[^<>]*>|&#?\w+;|:[\w-]+:")
ALWAYS_ESCAPED = r"\\(?=[!-/:-@\[-`{-~]|\Z)|&(?=#?\w{1,32};)"
# An underscore inside a word is no markup. The last two are what starts a block, or ends a heading.
ALL_SYNTAX = r"[\\`*\[\]<~${#|]|(?<![^\W_])_|_(?![^\W_])|!\Z|\A[-+>=:!?(/]|(?<=\d)[.)](?= |\Z)"

Rule = Callable[[StateInline, bool], bool]


@dataclass
class Block:
    """A paragraph, a heading or a cell."""

    place: slice
    frame: str | None  # the marks around it, such as "# {}", for parsing it alone. A cell has none.
    passages: list[tuple[Passage, str]] = field(default_factory=list)  # each with the quote that it is in
    labels: list[tuple[slice, Edit]] = field(default_factory=list)  # to add when a link's text changes
    emphasis: list[Edit] = field(default_factory=list)  # its marks as HTML tags


class Markdown(Document):
    def parse(self) -> None:
        self._references: dict[str, Any] = {}
        self._blocks: list[Block] = []
        self._scanner = scanner = Scanner(self)
        matches = SITE_SYNTAX.finditer(self.source.text)
        is_mdx = any(MDX.match(self.source.text, found.start()) for found in matches)
        text = Source(_blank_out(self.source.text), self.source.name)  # it may have fewer lines
        nodes = _parser(is_mdx).parse(text.text, self._references)
        quotes = 0
        for parent, node in zip([Node("", "", 0), *nodes], nodes, strict=False):
            line = self.source.line_at(text.line_starts[node.map[0]]) if node.map else 1
            if node.level >= MAX_LEVELS - 1:
                raise self.error(line, f"lists or quotes nested over {MAX_NESTING} deep; flatten them")
            if node.type == "inline" and len(node.content) > MAX_PARAGRAPH:
                raise self.error(line, f"a paragraph of over {MAX_PARAGRAPH:,} characters; split it")
            quotes += node.nesting if node.tag == "blockquote" else 0
            if node.type not in ("inline", "html_block") or not node.content.strip():
                continue
            place = _find(node, parent.type, text, scanner.position)
            # The marks of the quotes around it read as indentation.
            content = re.sub(rf"(?<=\n)(?:[ \t]*>){{0,{quotes}}}", _spaces, text.text[place])
            scanner.position = place.start
            if node.type == "html_block":
                scanner.add_html(content)
                scanner.take(xml.escape)
            elif not scanner.is_hidden:
                frame = HEADINGS[parent.markup[0]] if parent.type == "heading_open" else "{}"
                self._blocks.append(Block(place, None if parent.tag in ("td", "th") else frame))
                self._read(self._blocks[-1], content, '"' if parent.type == "admonition_title_open" else "")
            scanner.position = place.stop

    def edits(self) -> Iterator[Edit]:
        yield from super().edits()
        # A link to a heading's automatic anchor needs that anchor written out, once the heading has changed.
        links = set(map(unquote, FRAGMENT.findall(self.source.text))) - set(ANCHOR.findall(self.source.text))
        anchors = {_anchor_key(link): link for link in sorted(links)}
        headings: Counter[str] = Counter()
        for block in self._blocks:
            edits = self._plainest(block) if any(one.is_changed for one, _ in block.passages) else []
            yield from edits
            if block.frame in HEADINGS.values():
                before, after = (self.source.edited(own, block.place).lower() for own in ([], edits))
                name = _anchor_key(before)
                anchor = anchors.get(f"{name}{headings[name] or ''}")  # sites number a name that is repeated
                headings[name] += 1
                if anchor and before != after:
                    yield Edit.insertion(block.place.start, f'<a id="{anchor}"></a>')

    def _read(self, block: Block, content: str, quote: str = "") -> None:
        """Add the passages of the inline content at the scanner's position: a block's, or a picture's."""
        scanner, offset = self._scanner, self._scanner.position
        outer_elements, link_starts, pictures = list(scanner.elements), [], []
        nodes = iter(_inline(content, self._references))
        for node in nodes:
            kind, _, side = node.type.rpartition("_")
            if node.type == "link_open" and node.markup == "autolink":
                node, side = next(later for later in nodes if later.type == "link_close"), ""
            start = scanner.position - offset
            length = len(node.content) if node.type == "text" else len(node.markup) or len("[")
            text = content[start : node.meta.get("end", start + length)]
            if node.info == "escape" and len(node.content) == 1:
                scanner.add(len(text), Kind.SYMBOL, ESCAPE, node.content)
            elif node.type in ("text", "text_special"):
                scanner.add_text(text)
            elif node.type == "html_inline":
                scanner.add_html(text)
            elif node.type == "softbreak" and not OWN_LINE.match(content, start + len(text)):
                scanner.add(len(text), Kind.SYMBOL, WRAP, " ")
            elif side in ("open", "close"):
                scanner.add(len(text), Kind[side.upper()], f"markdown {kind}")
            else:
                scanner.add(len(text), KINDS.get(node.type, Kind.WORD))
            if kind in EMPHASIS:
                tag = f"<{kind}>" if side == "open" else f"</{kind}>"
                block.emphasis.append(Edit(slice(offset + start, scanner.position), [tag]))
            elif side == "open":
                link_starts.append(scanner.position)
            elif side == "close" and not scanner.is_hidden:
                self._read_link(block, slice(link_starts.pop(), offset + start), text)
            elif node.type == "image" and not scanner.is_hidden:
                description = slice(offset + start + 2, offset + start + 2 + len(node.content))
                pictures.append((description.start, node.content))
                self._read_link(block, description, text[2 + len(node.content) :])
        _join_attribute_lists(scanner.pieces)
        block.passages += [(passage, quote) for passage in scanner.take()]
        scanner.elements = outer_elements
        for position, alternative in pictures:
            scanner.position = position
            self._read(block, alternative)

    def _read_link(self, block: Block, text: slice, target: str) -> None:
        """Read what follows the `text` of a link or a picture, from its closing bracket on."""
        place = slice(text.stop, text.stop + len(target))
        if self.source.text[place] in ("]", "][]") and not re.fullmatch("`[^`]*`", self.source.text[text]):
            # Its text is also the name of its target, which a translation must go on naming.
            label = re.sub(r"\s*\n[\s>]*", " ", self.source.text[text])
            block.labels.append((text, Edit(place, [f"][{label}]"])))
        elif title := TITLE.search(target):
            start = text.stop + title.start("text")
            passages = self._scanner.add_passages(self._scanner.read_text(title["text"], start), start)
            block.passages += [(passage, title["quote"]) for passage in passages]

    def _plainest(self, block: Block) -> list[Edit]:
        """Return the block's translation with the fewest escapes under which it has its source's markup."""
        changed = [(passage, quote) for passage, quote in block.passages if passage.is_changed]
        labels = [
            edit
            for text, edit in block.labels
            if any(one.place.start < text.stop and text.start < one.place.stop for one, _ in changed)
        ]
        wanted = self._structure(block, [])
        for escapes_all, more in ((False, []), (True, []), (True, block.emphasis)):
            edits = [*labels, *more]
            for passage, quote in changed:
                signs = [*quote, *({"|"} - set(passage.source.text))]
                syntax = [ALWAYS_ESCAPED, *map(re.escape, signs), *([ALL_SYNTAX] if escapes_all else [])]
                escape = partial(re.compile("|".join(syntax)).sub, r"\\\g<0>")
                edits.append(Edit(passage.place, passage.spell(escape)))
            if self._structure(block, edits) == wanted:
                return edits
        message = "The translation would change this block's markup, so the block is not translated."
        self.refuse([one for one, _ in changed], self.source.line_at(block.place.start), "markup", message)
        return []

    def _structure(self, block: Block, edits: list[Edit]) -> Counter[object]:
        """Count all that is not text in the edited block."""
        text = re.sub(r"(\r\n?|\n)[ \t>]*", "\n", self.source.edited(edits, block.place))
        text = _blank_out((block.frame or "{}").format(text))
        found: Counter[object] = Counter(set(RESERVED.findall(text)))
        for node in _parser(False).parse(text) if block.frame else [Node("inline", "", 0, content=text)]:
            found[node.type] += 1
            found.update(_markup(_inline(node.content, self._references)) if node.type == "inline" else ())
        return found


def _blank_out(text: str) -> str:
    """Return the text with the sites' syntax hidden, or turned into Markdown of the same length."""
    return SITE_SYNTAX.sub(_disguised, text.replace("\r", " ").replace("\0", "\ufffd"))


def _disguised(found: Any) -> str:
    """Return what markdown-it is to read in the place of a match of SITE_SYNTAX."""
    text: str = found[0]
    if found["verbatim"]:  # as it is, but in MkDocs a bar inside code ends no cell
        return text.replace("|", "x")
    if found["component"]:  # as a tag without attributes
        end = "/>" if text.endswith("/>") else ">"
        return ("</x" if text.startswith("</") else "<x").ljust(len(text) - len(end)) + end
    if found["admonition"]:  # as a heading
        return "# ".ljust(len(text), Kind.BREAK)
    if found["reference"]:  # as a link's own target
        return "(".ljust(len(text) - 1, "x") + ")"
    if found["tab"] or found["definition"]:  # as an admonition, or as a list's item
        return "!!!" if found["tab"] else "-"
    return _spaces(found) if found["nothing"] else blanked(found)


def _spaces(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _find(node: Node, parent: str, text: Source, cursor: int) -> slice:
    """Return where a block's content is, which the parser gives without its indentation and its marks."""
    first, last = node.map or (0, 0)
    start, stop = text.line_starts[first], text.line_starts[last] - 1
    if parent in ("td_open", "th_open"):
        cell = node.content.replace("|", r"\|")
        start = text.text.find(cell, max(start, cursor))
        return slice(start, start + len(cell))
    if parent == "admonition_title_open":  # one without quotes is only the admonition's kind
        title = re.compile('"(.*)"').search(text.text, start, stop)
        return slice(*title.span(1)) if title else slice(stop, stop)
    lines = [line.strip() for line in node.content.strip().split("\n")]
    stop = text.text.rfind(lines[-1], start, stop) + len(lines[-1])
    first_stop = min(stop, text.line_starts[text.line_at(stop) - len(lines) + 1])
    return slice(text.text.rfind(lines[0], start, first_stop), stop)


def _join_attribute_lists(pieces: list[str | Span]) -> None:
    """Make one span of a link, a picture or an icon and the `{ .attributes }` that follow it."""
    for i in reversed(range(1, len(pieces))):
        owner, own = pieces[i - 1 : i + 1]
        if isinstance(owner, str) or isinstance(own, str) or owner.reading:
            continue
        if own.kind is Kind.BREAK and re.fullmatch(ATTRIBUTE_LIST, own.text):
            pieces[i - 1 : i + 1] = [replace(owner, text=owner.text + own.text)]


def _anchor_key(text: str) -> str:
    """Return the letters and digits of a heading or an anchor. Sites differ in what they do with the rest."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", NOT_IN_ANCHOR.sub("", text).lower())))


def _markup(nodes: Iterable[Node]) -> Iterable[object]:
    """Yield a key for each inline node that is not text."""
    for node in nodes:
        if node.type == "html_inline":
            tag = re.match(r"<(/?)(em|strong|s)>", node.content)  # emphasis may be written either way
            yield f"{tag[2]}_{'close' if tag[1] else 'open'}" if tag else re.split(r"\s", node.content)[0]
        elif node.type == "image":
            yield from [node.type, *_markup(node.children or ())]
        elif node.type not in ("text", "text_special", "softbreak"):
            yield (node.type, "".join(node.content.split())) if node.content else node.type


def _inline(content: str, references: dict[str, Any]) -> list[Node]:
    """Parse inline content. Each node but text and emphasis has its end in `meta`."""
    return _parser(False).inline.parse(content, _parser(False), references, [])


@cache
def _parser(is_mdx: bool) -> MarkdownIt:
    """Return a parser that leaves the blocks' inline content unparsed."""
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_LEVELS}).enable(["table", "strikethrough"])
    parser.use(front_matter_plugin).use(admon_plugin).use(amsmath_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.core.ruler.enableOnly(["normalize", "block"])
    if is_mdx:
        parser.block.ruler.at("code", _indented_blocks)
        parser.block.ruler.at("html_block", _html_line, {"alt": ["paragraph", "reference", "blockquote"]})
    rules = parser.inline.ruler
    for name, rule in zip(rules.get_active_rules(), rules.getRules(""), strict=True):
        rules.at(name, partial(_noting_the_end, rule))
    return parser


def _indented_blocks(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Read what would be indented code as Markdown, since MDX indents what a component holds."""
    if not state.is_code_block(line):
        return False
    outer = state.blkIndent, state.level
    state.blkIndent, state.level = state.sCount[line], state.level + 1
    state.md.block.tokenize(state, line, end)
    state.blkIndent, state.level = outer
    return True


def _html_line(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """End a block of HTML with its first line of whole tags, since in MDX an element holds Markdown."""
    text = state.src[state.bMarks[line] : state.eMarks[line]].rstrip()
    is_whole = text.endswith(">") and not re.search(r"<!--|<pre|<script|<style|translate", text)
    return html_block(state, line, line + 1 if is_whole else end, silent)


def _noting_the_end(rule: Rule, state: StateInline, silent: bool) -> bool:
    """Apply an inline rule, and record where its last node ends, which markdown-it does not."""
    count = len(state.tokens)
    matched = rule(state, silent)
    if matched and len(state.tokens) > count and state.tokens[-1].type != "text":
        state.tokens[-1].meta = {**state.tokens[-1].meta, "end": state.pos}
    return matched

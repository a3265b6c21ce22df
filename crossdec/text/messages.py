"""What a program reads in its messages: directives, variables, ICU's branches and accelerators."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from crossdec.text.form import LETTER, SPACED
from crossdec.text.languages import is_shared
from crossdec.text.protection import SELECTOR, Patterns, closing_braces, protect
from crossdec.text.segment import HOLE, Found, Kind, Segment

_PRINTF = r"%(?:\([^()]*\)|\d+[$:])?[-+0#',]*[\d*]*(?:\.[\d*]+)?(?:hh?|ll?|[Lzjtq])?(?:<\w+>[a-z]?|[a-zA-Z@])"
_BRACES = r"\{(?:[^{}]|\{[^{}]*\})*\}"
# For each of gettext's format flags: its directives, and the characters that are doubled to stand for
# themselves. A directive that is not understood runs to the end of its word, and must come back whole.
_SYNTAXES = {
    "c objc python php perl javascript awk lua go tcl ruby elisp librep java-printf object-pascal boost "
    "gcc-internal gfc-internal d ocaml modula2": (rf"%\d+%|{_PRINTF}|%\{{\w+\}}|%[<>']|% ?[^\s%]*", "%"),
    "smalltalk ycp": (r"%.?", "%"),
    "qt qt-plural kde": (r"%L?(?:\d+|n)", ""),
    "kde-kuit": (r"%\d+|</?\w[^<>]*>|<|&#\w*;?|\]\]>", ""),
    "python-brace csharp c++ rust": (rf"{_BRACES}|[{{}}]", "{}"),
    "perl-brace": (r"\{\w+\}", ""),
    "java": (rf"'[^']+'?|{_BRACES}|[{{}}]", "'"),
    "lisp scheme": (r"~(?:[-+\d,#vV:@]|'.)*.?", "~"),
    "sh-printf": (r"%(?:\d+\$)?[-+ 0#]*[\d.]*.?", "%"),
    "sh": (r"\$(?:\w+|\{\w+\}|\S?)", ""),
}
SYNTAXES = {f"{name}-format": syntax for names, syntax in _SYNTAXES.items() for name in names.split()}
POSITIONAL = re.compile(r"%(?![({]|<\w+>|\d+[$:%]|L?\d+$)|\{[:!}]|~|</?\w")  # these keep their order
# In these, a translator may reorder `%s` and `%d` by writing `%2$d` and `%1$s`.
NUMBERABLE = {f"{name}-format" for name in ("c", "objc", "php", "perl", "javascript", "awk", "java-printf")}
NUMBERED = re.compile(r"%%|%(\d+)\$")
UNNUMBERED = re.compile(r"%(?![({]|\d+[$:%]|L?\d+$)")

# A variable in a string of unknown syntax. Each named group is a variable's name.
VARIABLE = regex.compile(
    r"%%(*SKIP)(*FAIL)|%(?P<symfony>[a-z]\w+)%|[$%#]?\{\{?-?\s*(?P<brace>[\w.$]*)\s*(?:[,:!][^{}]*)?\}\}?"
    r"|%\((?P<python>[\w.]+)\)[-.\d]*[a-z]|\$(?P<chrome>\w+)\$|(?<![^\s(]):(?P<laravel>[a-z]\w+)"
    r"|(?<!\d)%(?:(?P<numbered>\d+)\$)?[-'.\d]*(?:ll?|z)?[sdiuf@]|%L?(?P<qt>\d|n\b)"
)
ONE = r"(?i)\b(?:one|a single|an?|1|this)(?={})"

JAVA_ARGUMENT = re.compile(r"(?<!\{)\{\d+\s*[,}]")  # of Java's MessageFormat
ARGUMENT = re.compile(r"(?<!\{)\{\s*\w+\s*[,}]")
CHOICE = regex.compile(r"[-\d.∞]++\s*[#<≤]((?:[^|{}]|(\{(?:[^{}]|(?2))*+\}))*+)")  # a limit and its branch

MAX_LABEL_CHARACTERS = 300
MAX_LABEL_WORDS = 8
# Before a capitalised word an accelerator's marker is certain. Elsewhere it may be "rock&roll" or "_private".
MARKER = regex.compile(
    r"(?<![\w&*])(?P<certain>&amp;|&(?!\w+;)|_)(?=\p{Lu}(?![\w]*_))"
    r"|(?<![\w&*])(?:&amp;|&(?!\w+;)|(?!^)_)(?=\p{Ll})"
    r"|(?<=\p{L})(?:&amp;|&(?!\w+;))(?=\p{Ll})|(?<=\b\p{Lu}\p{Ll}*)_(?=\p{Ll}+\b)"
)
KEY = regex.compile(rf"[\p{{L}}&&{SPACED}]", regex.V1)


def as_format_string(text: str, source: str, flags: Iterable[str]) -> str | None:
    """Return the translation with its stray signs escaped, or None if its directives are not the source's.

    `flags` are those of its PO entry, for which `msgfmt` requires a translation to keep the directives.
    """
    for flag in flags:
        if syntax := SYNTAXES.get(flag := flag.removeprefix("possible-")):
            directive, signs = syntax
            escapes = [re.escape(2 * sign) for sign in signs]
            pattern = re.compile("|".join([*escapes, f"({directive})"]), re.DOTALL)
            own = pattern.findall(source)
            if flag in NUMBERABLE and any(NUMBERED.findall(text)) and not any(NUMBERED.findall(source)):
                own = numbered(own)
            if signs:
                whole = [*escapes, *map(re.escape, sorted(set(own) - {""}, key=len, reverse=True))]
                either = "|".join([*whole, f"(?P<stray>[{signs}])"])
                text = re.sub(either, lambda found: 2 * found[0] if found["stray"] else found[0], text)
            if _arguments(pattern.findall(text)) != _arguments(own):
                return None
    return text


def _arguments(directives: list[str]) -> tuple[list[str], set[str]]:
    """Return the directives that take their values in turn, and all of them."""
    return [one for one in directives if POSITIONAL.match(one)], set(directives) - {""}


def numbered(directives: list[str]) -> list[str]:
    """Return the directives with printf's `%s` and `%d` written as `%1$s` and `%2$d`."""
    numbers = itertools.count(1)
    return [f"%{next(numbers)}${one[1:]}" if UNNUMBERED.match(one) else one for one in directives]


def variables(text: str) -> set[str]:
    """Return the names of the values that a string shows. One without a name is known by its place."""
    if selectors := list(SELECTOR.finditer(text)):
        branches = {start - 1 for selector in selectors for start, _ in _branches(text, selector)}
        names = re.finditer(r"\{\s*(\w+)\s*(?=[,}])", text)  # one word in braces may also be a branch
        return {name[1] for name in names if name.start() not in branches}
    return {
        (found["chrome"] or "").lower() or (found.lastgroup and found[found.lastgroup]) or str(place)
        for place, found in enumerate(VARIABLE.finditer(text), 1)
    }


def with_count(singular: str, plural: str) -> str:
    """Return the source for a plural form that several counts share, as French uses one form for 0 and 1.

    `One file` beside `%d files` becomes `%d file`. Where the count's place is not plain, the plural serves.
    """

    def shown(text: str) -> list[str]:
        return [found[0] for found in VARIABLE.finditer(text)]

    if sorted(shown(singular)) == sorted(shown(plural)):
        return singular
    for count in VARIABLE.finditer(plural):
        noun = plural[count.end() : count.end() + 4]
        for one in re.finditer(ONE.format(re.escape(noun)), singular):
            counted = singular[: one.start()] + count[0] + singular[one.end() :]
            if noun.strip() and shown(counted) == shown(plural):
                return counted
    return plural


def message_parts(message: Segment, language: str) -> list[Segment]:
    """Split an ICU or a Java message into its syntax, which is hidden, and its branches, in turn.

    `one {One file}` shows no count, so it becomes `=1` if the target `language` also uses `one` for 0 or 21.
    """
    selector = SELECTOR.match(message.text)
    assert selector is not None
    argument, kind = selector.groups()
    parts = message.cut(offset for branch in _branches(message.text, selector) for offset in branch)
    labels = ["".join(re.findall(r"[=\w]+", syntax.text)[-1:]) for syntax in parts[:-1:2]]
    count = re.compile(rf"#|\{{\s*{argument}\s*[,}}]")
    counted = [label for label, branch in zip(labels, parts[1::2], strict=True) if count.search(branch.text)]
    is_plain_plural = kind == "plural" and "offset" not in parts[0].text and "=1" not in labels
    lacks_count = is_plain_plural and "other" in counted and "one" not in counted
    is_exact = lacks_count and is_shared("one", language, has_zero="=0" in labels)

    for at, label in zip(range(0, len(parts), 2), [*labels, ""], strict=True):
        syntax = parts[at].text
        output = "=1".join(syntax.rsplit("one", 1)) if label == "one" and is_exact else ""
        parts[at] = parts[at].hide([Found(0, len(syntax), Kind.BREAK, output=output)])
        if label in ("one", "=1") and "plural" not in parts[at + 1].text:
            # Reading "1" for the count, the model makes the words around it singular.
            signs = re.finditer(r"(?<![\w&])#(?!\w)", parts[at + 1].text)
            parts[at + 1] = parts[at + 1].hide(Found(*sign.span(), Kind.WORD, reading="1") for sign in signs)
    return parts


def _branches(text: str, selector: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yield where the text of each branch starts and ends, in the message that starts with `selector`."""
    closing, end = closing_braces(text), selector.end()
    if selector[2] == "choice":  # Java's: {0,choice,0#no files|1<{0} files}
        found = CHOICE.finditer(text, end, closing.get(selector.start(), 0))
        yield from (match.span(1) for match in found)
        return
    while (start := text.find("{", end, closing.get(selector.start(), 0))) in closing:
        end = closing[start]
        yield start + 1, end


def without_quoting(translation: Segment, source: Segment, before: str = "{") -> Segment:
    """Replace each straight apostrophe that a program would take to open a quotation with `’`.

    Java's MessageFormat takes any so, which hides the name in `L'utilisateur {0}`. ICU takes one that stands
    directly `before` its syntax, as in `d'{name}`, and a span counts as `<`. One that the source has stays.
    """
    if JAVA_ARGUMENT.search(source.text):
        if "'" not in source.text:
            return Segment(translation.text.replace("'", "’"), translation.spans)
        before += r"\w"
    elisions = re.compile(rf"(\w)'(?=([{before.replace('<', '<' + HOLE)}]))")
    text = elisions.sub(lambda m: m[0] if m[0] + m[2] in source.text else f"{m[1]}’", translation.text)
    return Segment(text, translation.spans)


class Accelerator(NamedTuple):
    """The marker of a label's key, as in `&Open` or `_Save`, and its offset in the text of a segment."""

    offset: int
    marker: str
    letter: str


def take_accelerator(label: Segment, patterns: Patterns = ()) -> tuple[Segment, Accelerator | None]:
    """Return the segment without its accelerator's marker, and that accelerator if it has one."""
    text = label.text
    if len(text) > MAX_LABEL_CHARACTERS or not ("&" in text or "_" in text):
        return label, None
    is_short = len(text.split()) <= MAX_LABEL_WORDS and (text[-1] != "." or text.endswith("..."))
    own = [match.span() for pattern in patterns for match in pattern.finditer(text)]
    for match in itertools.islice(MARKER.finditer(text), 4):
        at = match.start()
        rest = text[:at] + text[match.end() :]
        prose = _prose(rest)
        is_syntax = prose[at] == "\0" or any(start <= at < end for start, end in own)
        is_emphasis = match[0] == "_" and "_" in text[match.end() :]
        if (match["certain"] or is_short) and not is_syntax and not is_emphasis:
            return Segment(rest, label.spans), Accelerator(at, match[0], rest[at])
    return label, None


def without_marker(translation: str, accelerator: Accelerator | None) -> tuple[str, str]:
    """Return a label's translation without the marker that its source has, and the key that it marked."""
    if accelerator is None:
        return translation, ""
    marker = re.escape(accelerator.marker)
    if found := re.search(rf" ?\({marker}(\w)\)|{marker}(?=(\w)(?!\w*;))", translation):
        return translation[: found.start()] + translation[found.end() :], found[1] or found[2]
    return translation, ""


def place_accelerator(translation: Segment, accelerator: Accelerator) -> tuple[int, str]:
    """Return the offset and the marker to insert. The key is kept if the translation has its letter."""
    prose = _prose(translation.text)
    keys = [match.start() for match in KEY.finditer(prose)]
    keys = [at for at in keys if prose[at].isascii()] or keys
    same = [at for at in keys if prose[at].lower() == accelerator.letter.lower()]
    initials = [at for at in same if not LETTER.match(prose[at - 1 : at])]
    if keys:
        return (initials or same or keys)[0], accelerator.marker
    return len(translation.text.rstrip(".…:： ")), f"({accelerator.marker}{accelerator.letter.upper()})"


def _prose(text: str) -> str:
    """Return the text with a null character for each one that is not prose."""
    protected = protect(text)
    return protected.fill("\0" * len(span.text) for span in protected.spans)

"""The syntax of format strings, which a catalogue's translation must share with its source."""

import re
from collections.abc import Iterable

from crossdec.text import icu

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
    "sh": (r"\$(?:\w+|\{\w+\}|\S?)", ""),
}
SYNTAXES = {f"{name}-format": syntax for names, syntax in _SYNTAXES.items() for name in names.split()}
POSITIONAL = re.compile(r"%(?![({]|<\w+>|\d+[$:%]|L?\d+$)|\{[:!}]|~|</?\w")  # these keep their order
# In a string of unknown syntax. Each named group is a variable's name.
VARIABLE = re.compile(
    r"%%|%(?P<symfony>[a-z]\w+)%|[$%#]?\{\{?-?\s*(?P<brace>[\w.$]*)\s*(?:[,:!][^{}]*)?\}\}?|%\((?P<python>[\w.]+)\)[-.\d]*[a-z]"
    r"|\$(?P<chrome>\w+)\$|(?<!\d)%(?:(?P<numbered>\d+)\$)?[-'.\d]*(?:ll?|z)?[sdiuf@]|%L?(?P<qt>\d|n\b)"
    r"|(?<![^\s(]):(?P<laravel>[a-z]\w+)"
)
ONE = r"(?i)\b(?:one|a single|an?|1|this)(?={})"


def as_format_string(text: str, source: str, flags: Iterable[str]) -> str | None:
    """The translation with its stray signs escaped, or None if its directives are not the source's."""
    for flag in flags:
        if syntax := SYNTAXES.get(flag.removeprefix("possible-")):
            directive, signs = syntax
            escapes = [re.escape(2 * sign) for sign in signs]
            own = _directives(source, directive, escapes)
            if signs:
                whole = [*escapes, *map(re.escape, sorted(set(own), key=len, reverse=True))]
                either = "|".join([*whole, f"(?P<stray>[{signs}])"])
                text = re.sub(either, lambda found: 2 * found[0] if found["stray"] else found[0], text)
            if _arguments(_directives(text, directive, escapes)) != _arguments(own):
                return None
    return text


def variables(text: str) -> set[str]:
    """The names of the values that a string shows. One that takes its value in turn is named by its place."""
    if icu.SELECTOR.search(text):
        return icu.arguments(text)
    return {
        (found["chrome"] or "").lower() or (found.lastgroup and found[found.lastgroup]) or str(place)
        for place, found in enumerate(_variables(text), 1)
    }


def with_count(singular: str, plural: str) -> str:
    """The source for a plural form that several counts share, as French uses one form for 0 and 1.

    `One file` beside `%d files` becomes `%d file`. Where the count's place is not plain, the plural serves.
    """

    def shown(text: str) -> list[str]:
        return [found[0] for found in _variables(text)]

    if sorted(shown(singular)) == sorted(shown(plural)):
        return singular
    for count in _variables(plural):
        noun = plural[count.end() : count.end() + 4]
        for one in re.finditer(ONE.format(re.escape(noun)), singular):
            counted = singular[: one.start()] + count[0] + singular[one.end() :]
            if noun.strip() and shown(counted) == shown(plural):
                return counted
    return plural


def _variables(text: str) -> list[re.Match[str]]:
    return [found for found in VARIABLE.finditer(text) if found[0] != "%%"]


def _directives(text: str, directive: str, escapes: list[str]) -> list[str]:
    return list(filter(None, re.findall("|".join([*escapes, f"({directive})"]), text, re.DOTALL)))


def _arguments(directives: list[str]) -> tuple[list[str], set[str]]:
    """The directives that take their values in turn, and all of them."""
    return [one for one in directives if POSITIONAL.match(one)], set(directives)

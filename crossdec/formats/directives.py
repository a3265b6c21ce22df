"""The directives of gettext's format strings, which `msgfmt` requires a translation to keep."""

import re
from collections.abc import Iterable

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


def as_format_string(text: str, source: str, flags: Iterable[str]) -> str | None:
    """Return the translation with its stray signs escaped, or None if its directives are not the source's."""
    for flag in flags:
        if syntax := SYNTAXES.get(flag := flag.removeprefix("possible-")):
            directive, signs = syntax
            escapes = [re.escape(2 * sign) for sign in signs]
            pattern = re.compile("|".join([*escapes, f"({directive})"]), re.DOTALL)
            own = pattern.findall(source)
            if flag in NUMBERABLE and any(NUMBERED.findall(text)) and not any(NUMBERED.findall(source)):
                own = [f"%{number}${one[1:]}" for number, one in enumerate(filter(None, own), 1)]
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

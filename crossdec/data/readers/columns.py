"""Which columns of a table hold the source and the target."""

import os
import re
from collections.abc import Sequence

from crossdec.data.readers.report import listed
from crossdec.data.readers.request import LanguagesAbsent, Request
from crossdec.errors import InputError
from crossdec.text.languages import MAX_LABEL, find_language, parse_language

MAX_HEADER_WORDS = 5
FLAGS = "choose two with `source_column` and `target_column`"
# The surest word first: beside "input", a column "text" is something else.
ROLES = {
    "source": ["source", "src", "msgid", "input", "original", "原文", "text"],
    "target": ["target", "tgt", "trg", "msgstr", "translation", "translated", "output"],
}
ROLES["target"] += ["cible", "traduction", "übersetzung", "traducción", "译文", "訳文"]
FILLERS = {"text", "texte", "string", "sentence", "segment", "phrase", "term"}


def role(name: str) -> str | None:
    """The side that a name such as `src`, `sourceString` or `Translation` stands for."""
    return next((side for side, words in ROLES.items() if _core(name) in words), None)


def named_columns(request: Request) -> list[str]:
    """The columns that the flags give by name rather than by number."""
    return [flag for flag in (request.source_column, request.target_column) if flag and not flag.isdecimal()]


def are_own_names(cells: Sequence[str]) -> bool:
    """Whether the cells name languages as their speakers do, as a menu's `English` and `Français` do."""
    named = [(cell, language) for cell in cells if (language := parse_language(cell))]
    return bool(named) and all(cell.casefold() == language.autonym().casefold() for cell, language in named)


def is_header(cells: Sequence[str], request: Request, *, first: bool) -> bool:
    """Whether a row names the columns. `first` is for the row where a header would be expected."""
    if named := named_columns(request):
        return all(_by_name(cells, name) for name in named)
    # Two different meanings, since the pair `English`, `Anglais` has one. Short words such as
    # `it` and `to` are codes too, so further down only the languages asked for count.
    meanings: set[object] = set()
    for cell in cells:
        label = _language_label(cell)
        asked = any(find_language(code, [label]) for code in request.languages or ())
        if asked or (first and _is_common_language(label)):
            meanings.add(parse_language(label) or label)
        elif side := role(cell):
            meanings.add(side)
        elif first and (mentioned := _mentioned_language(cell, request)):
            meanings.add(parse_language(mentioned) or mentioned)
    return len(meanings) >= 2


def by_header(names: Sequence[str], request: Request) -> tuple[int, int]:
    """The columns that the flags name, else those of the languages, else those called source and target.

    A name that only mentions a language counts last, since it may be `French notes`.
    """
    flagged = [_by_flag(names, flag) for flag in (request.source_column, request.target_column)]
    found = list(flagged)
    for side, code in enumerate(request.languages or ()):
        found[side] = found[side] or _by_language(names, code, taken=flagged[1 - side])
    for side, words in enumerate(ROLES.values()):
        found[side] = found[side] or _by_role(names, words, taken=found[1 - side])
    mentions = [] if all(found) else [_mentioned_language(name, request) for name in names]
    for side, code in enumerate(request.languages or ()):
        found[side] = found[side] or _by_language(mentions, code, taken=found[1 - side])
    if not request.languages and not all(found):
        languages = [i for i, name in enumerate(names) if _is_common_language(_language_label(name))]
        languages = (
            languages
            if len(languages) > 1
            else sorted({*languages, *(i for i, word in enumerate(mentions) if word)})
        )
        if not any(flagged) and len(languages) == 2:
            found = [languages[:1], languages[1:]]
        elif any(found):
            found = [columns or [i for i in languages if [i] not in found] for columns in found]
    source, target = found
    if len(source) == len(target) == 1 and source != target:
        return source[0], target[0]
    wanted = "{!r} and {!r}".format(*request.languages) if request.languages else "the source and the target"
    kind = InputError if source and target else LanguagesAbsent
    raise kind(f"cannot tell which of the columns {listed(names)} are {wanted}; {FLAGS}.")


def by_content(rows: Sequence[Sequence[str]], width: int, request: Request) -> tuple[int, int]:
    """Without a header: the columns that the flags number, else the only two that hold text."""
    flags = (request.source_column, request.target_column)
    for flag in flags:
        _by_flag([*rows[0], *[""] * (width - len(rows[0]))], flag)  # refuses a column that is not there
    if named_columns(request):
        raise InputError(f"no header above {listed(rows[0])}; {FLAGS}, from 1.")
    columns = [[row[i] for row in rows if i < len(row) and row[i].strip()] for i in range(width)]
    text = [i for i in range(width) if columns[i] or width == 2]
    if len(text) > 2:
        text = [i for i in text if not all(map(_is_identifier, columns[i]))]
    while len(text) > 2 and _is_annotation(columns[text[-1]], len(rows)):
        text.pop()
    numbered = [int(flag) - 1 if flag else None for flag in flags]
    free = [i for i in text if i not in numbered]
    if None not in numbered or len(free) == numbered.count(None):
        source, target = (free.pop(0) if i is None else i for i in numbered)
        if source != target:
            return source, target
    raise InputError(f"cannot tell the source and the target among {listed(rows[0])}; {FLAGS}, from 1.")


def language_columns(names: Sequence[str]) -> tuple[int, int] | None:
    """Columns such as `sourceLang` and `targetLang`, which give each row's languages."""
    sides = {
        role(" ".join(words[:-1])): i for i, words in enumerate(map(_words, names)) if _says_language(words)
    }
    return (sides["source"], sides["target"]) if "source" in sides and "target" in sides else None


def _says_language(words: list[str]) -> bool:
    return len(words) == 2 and words[1] in ("lang", "language", "locale")


def _by_flag(names: Sequence[str], flag: str | None) -> list[int]:
    if not flag:
        return []
    if flag.isdecimal() and 1 <= int(flag) <= len(names):
        return [int(flag) - 1]
    if not flag.isdecimal() and (found := _by_name(names, flag)):
        return found
    raise InputError(f"no column {flag!r} among {listed(names)}; {FLAGS}, by name or from 1.")


def _by_name(names: Sequence[str], wanted: str) -> list[int]:
    exact = [i for i, name in enumerate(names) if name == wanted]
    spellings = [name.strip().casefold() for name in names]
    return exact or [i for i, name in enumerate(spellings) if f".{name}".endswith(f".{wanted.casefold()}")]


def _by_language(names: Sequence[str], code: str, taken: list[int]) -> list[int]:
    labels = {i: _language_label(name) for i, name in enumerate(names) if i not in taken}
    # `id` is Indonesian only if no other column is.
    label = find_language(code, (label for label in labels.values() if label.lower() != "id"))
    label = label or find_language(code, labels.values())
    return [i for i in labels if labels[i] == label]


def _by_role(names: Sequence[str], words: list[str], taken: list[int]) -> list[int]:
    matches = (
        [i for i, name in enumerate(names) if _core(name) == word and i not in taken] for word in words
    )
    return next(filter(None, matches), [])


def _words(name: str) -> list[str]:
    """The same two for `source_text`, `SourceText` and `SOURCETEXT`."""
    return re.findall(r"[^\W_]+", re.sub(r"^(source|target|src|tgt)", r"\1 ", name[:MAX_LABEL].casefold()))


def _core(name: str) -> str:
    words = _words(re.sub(r"^\w+\.(?=\w)", "", name))
    return " ".join([word for word in words if word not in FILLERS] or words)


def _language_label(name: str) -> str:
    """`en` for `text_en`, `Source (en)` or the nested field `translation.en`."""
    noise = "|".join([*FILLERS, "source", "target", "translation"])
    label = re.sub(rf"(?<![^\W_])({noise})(?![^\W_])", "", name[: MAX_LABEL + 1], flags=re.IGNORECASE)
    label = re.sub(r"^\w+\.(?=\w)", "", label.strip(" ._-:"))
    return label[1:-1] if label.startswith(("(", "[")) else label


def _mentioned_language(name: str, request: Request) -> str:
    """`French` for `French words/sentences` or `Text in French`. A sentence mentions none."""
    words = re.findall(r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name[:MAX_LABEL])
    if not 1 < len(words) <= MAX_HEADER_WORDS or name.rstrip().endswith((".", "?", "!")):
        return ""
    # A short word may be any language's code, unless it is in capitals or in an identifier.
    words = [
        word for word in words if len(word) > 3 or word.isupper() or not re.search("[ '’-]", name.strip())
    ]
    found = {
        word
        for word in words
        if any(find_language(code, [word]) for code in request.languages or ())
        or (
            _is_common_language(word)
            and (language := parse_language(word))
            and language.display_name() == word.title()
        )
    }
    return min(found) if len({parse_language(word) or word for word in found}) == 1 else ""


def _is_common_language(label: str) -> bool:
    """Nearly every three letters are some language's code, and `id` and `no` usually number the rows."""
    if len(label) == 3 or label.lower() in ("id", "no"):
        return False
    language = parse_language(label)
    return language is not None and len(language.language or "") == 2


def _is_identifier(cell: str) -> bool:
    has_letters = any(map(str.isalpha, cell))
    return not has_letters or bool(re.fullmatch(r"(?=.*[\d_])[\w.:/#-]+", cell[:MAX_LABEL].strip(), re.ASCII))


def _is_annotation(cells: list[str], row_count: int) -> bool:
    """Occasional notes, or a credit or address that starts the same way in every row."""
    return len(cells) < row_count / 2 or (len(cells) > 1 and len(os.path.commonprefix(cells)) >= 4)  # noqa: RUF071

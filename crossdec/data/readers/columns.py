"""Choosing the columns of a table that hold the source and the target, by their names or their content."""

import os
import re
from collections.abc import Sequence

from crossdec.data.readers import LanguagesAbsent, Reading, listed
from crossdec.errors import InputError
from crossdec.text.languages import MAX_LABEL, find_language, language_name, parse_language

MAX_HEADER_WORDS = 5
REMEDY = "choose two with `source_column` and `target_column`"
# The surest words come first, so a column "text" is the source only if there is no "input".
ROLES = {
    "source": ["source", "src", "msgid", "input", "original", "原文", "text"],
    "target": ["target", "tgt", "trg", "msgstr", "translation", "translated", "output"],
}
ROLES["target"] += ["cible", "traduction", "übersetzung", "traducción", "译文", "訳文"]
FILLERS = {"text", "texte", "string", "sentence", "segment", "phrase", "term"}


def role(name: str) -> str | None:
    """Return the side that a name such as `src`, `sourceString` or `Translation` stands for, if any."""
    return next((side for side, words in ROLES.items() if _bare_name(name) in words), None)


def are_autonyms(cells: Sequence[str]) -> bool:
    """Whether the cells name languages as their speakers do, as a menu's `English` and `Français` do."""
    named = [(cell, language) for cell in cells if (language := parse_language(cell))]
    return bool(named) and all(cell.casefold() == language.autonym().casefold() for cell, language in named)


def is_header(cells: Sequence[str], reading: Reading, *, first: bool) -> bool:
    """Whether a row names the columns. `first` is for the row where a header would be expected."""
    # A header names two different languages or sides, whereas the pair `English`, `Anglais` names one.
    # Words such as `it` and `to` are language codes too, so in later rows only the wanted languages count.
    meanings: set[object] = set()
    for cell in cells:
        label = _language_label(cell)
        if _is_wanted_language(label, reading) or (first and _is_common_language(label)):
            meanings.add(parse_language(label) or label)
        elif side := role(cell):
            meanings.add(side)
        elif first and (mentioned := _mentioned_language(cell, reading)):
            meanings.add(parse_language(mentioned) or mentioned)
    return len(meanings) >= 2


def by_header(names: Sequence[str], reading: Reading) -> tuple[int, int]:
    """Return the columns that the flags name, else those of the languages, else those named by their role.

    A name that only mentions a language counts last, since it may be `French notes`.
    """
    flagged = [_by_flag(names, flag) for flag in reading.columns]
    found = list(flagged)  # the candidates for each side
    for side, code in enumerate(reading.languages or ()):
        found[side] = found[side] or _by_language(names, code, taken=flagged[1 - side])
    for side, words in enumerate(ROLES.values()):
        found[side] = found[side] or _by_role(names, words, taken=found[1 - side])
    mentions = [] if all(found) else [_mentioned_language(name, reading) for name in names]
    for side, code in enumerate(reading.languages or ()):
        found[side] = found[side] or _by_language(mentions, code, taken=found[1 - side])
    if not reading.languages and not all(found):  # then any language will do
        named = [i for i, name in enumerate(names) if _is_common_language(_language_label(name))]
        if len(named) < 2:
            named = [i for i, mention in enumerate(mentions) if mention or i in named]
        if not any(flagged) and len(named) == 2:
            found = [named[:1], named[1:]]
        elif any(found):
            found = [columns or [i for i in named if [i] not in found] for columns in found]
    source, target = found
    if len(source) == len(target) == 1 and source != target:
        return source[0], target[0]
    wanted = "{!r} and {!r}".format(*reading.languages) if reading.languages else "the source and the target"
    kind = InputError if source and target else LanguagesAbsent
    raise kind(f"cannot tell which of the columns {listed(names)} are {wanted}; {REMEDY}.")


def by_content(rows: Sequence[Sequence[str]], width: int, reading: Reading) -> tuple[int, int]:
    """Return the columns that the flags number, else the only two that hold text."""
    first_row = [*rows[0], *[""] * (width - len(rows[0]))]
    numbered = [_by_flag(first_row, flag) for flag in reading.columns]  # a name is not found, and is refused
    columns = [[row[i] for row in rows if i < len(row) and row[i].strip()] for i in range(width)]
    text = [i for i in range(width) if columns[i] or width == 2]
    if len(text) > 2:
        text = [i for i in text if not all(map(_is_identifier, columns[i]))]
    while len(text) > 2 and _is_annotation(columns[text[-1]], len(rows)):
        text.pop()
    free = [i for i in text if [i] not in numbered]
    if all(numbered) or len(free) == numbered.count([]):
        source, target = (given[0] if given else free.pop(0) for given in numbered)
        if source != target:
            return source, target
    raise InputError(f"cannot tell the source and the target among {listed(rows[0])}; {REMEDY}, from 1.")


def language_columns(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the columns that give each row's languages, such as `sourceLang` and `targetLang`."""
    sides = {
        role(words[0]): i
        for i, words in enumerate(map(_words, names))
        if len(words) == 2 and words[1] in ("lang", "language", "locale")
    }
    return (sides["source"], sides["target"]) if "source" in sides and "target" in sides else None


def _by_flag(names: Sequence[str], flag: str) -> list[int]:
    if not flag:
        return []
    if flag.isdecimal() and 1 <= int(flag) <= len(names):
        return [int(flag) - 1]
    if not flag.isdecimal() and (found := by_name(names, flag)):
        return found
    raise InputError(f"no column {flag!r} among {listed(names)}; {REMEDY}, by name or from 1.")


def by_name(names: Sequence[str], wanted: str) -> list[int]:
    """Return the columns with this name: exactly, or else in any case or as a nested field."""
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
    for word in words:
        if found := [i for i, name in enumerate(names) if _bare_name(name) == word and i not in taken]:
            return found
    return []


def _words(name: str) -> list[str]:
    """Split a name into lower-case words, alike for `source_text`, `SourceText` and `SOURCETEXT`."""
    return re.findall(r"[^\W_]+", re.sub(r"^(source|target|src|tgt)", r"\1 ", name[:MAX_LABEL].casefold()))


def _bare_name(name: str) -> str:
    words = _words(re.sub(r"^\w+\.(?=\w)", "", name))
    return " ".join([word for word in words if word not in FILLERS] or words)


def _language_label(name: str) -> str:
    """Return `en` for `text_en`, `Source (en)` or the nested field `translation.en`."""
    noise = "|".join([*FILLERS, "source", "target", "translation"])
    label = re.sub(rf"(?<![^\W_])({noise})(?![^\W_])", "", name[: MAX_LABEL + 1], flags=re.IGNORECASE)
    label = re.sub(r"^\w+\.(?=\w)", "", label.strip(" ._-:"))
    return label[1:-1] if label.startswith(("(", "[")) else label


def _mentioned_language(name: str, reading: Reading) -> str:
    """Return `French` for `French words/sentences` or `Text in French`. A sentence mentions none."""
    words = re.findall(r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name[:MAX_LABEL])
    if not 1 < len(words) <= MAX_HEADER_WORDS or name.rstrip().endswith((".", "?", "!")):
        return ""
    # A short word may be any language's code, unless it is in capitals or in an identifier.
    is_identifier = not re.search("[ '’-]", name.strip())
    words = [word for word in words if len(word) > 3 or word.isupper() or is_identifier]
    found = {word for word in words if _is_wanted_language(word, reading) or _is_english_name(word)}
    return min(found) if len({parse_language(word) or word for word in found}) == 1 else ""


def _is_wanted_language(label: str, reading: Reading) -> bool:
    return any(find_language(code, [label]) for code in reading.languages or ())


def _is_english_name(word: str) -> bool:
    return _is_common_language(word) and language_name(word) == word.title()


def _is_common_language(label: str) -> bool:
    """Whether `label` names a language that has a two-letter code.

    Nearly any three letters are some language's code, and `id` and `no` usually number the rows.
    """
    if len(label) == 3 or label.lower() in ("id", "no"):
        return False
    language = parse_language(label)
    return language is not None and len(language.language or "") == 2


def _is_identifier(cell: str) -> bool:
    has_letters = any(map(str.isalpha, cell))
    return not has_letters or bool(re.fullmatch(r"(?=.*[\d_])[\w.:/#-]+", cell[:MAX_LABEL].strip(), re.ASCII))


def _is_annotation(cells: list[str], row_count: int) -> bool:
    """Whether a column holds occasional notes, or a credit that starts the same way in every row."""
    return len(cells) < row_count / 2 or (len(cells) > 1 and len(os.path.commonprefix(cells)) >= 4)  # noqa: RUF071

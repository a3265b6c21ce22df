"""Writing out a draft, with the right spaces around its spans."""

from dataclasses import replace

import regex

from crossdec.text.patterns import link_pattern
from crossdec.text.spans import HOLE, Kind, Masked, Span
from crossdec.text.words import SPACED_WORD, WIDE
from crossdec.translation.draft import Draft, Item
from crossdec.translation.vocabulary import UNKNOWN

TAKES_NO_SPACE_AFTER = regex.compile(rf"(?r)(?:^|[(\[¿¡„“‘/]|\w['’\-]|(?:^|[\s(])[\"']|{WIDE})")
SIGN = regex.compile(r"[\p{P}\p{Sm}\p{Sc}]")
TAKES_NO_SPACE_BEFORE = regex.compile(WIDE)
# Anything else that touched a link would become part of it.
MAY_PRECEDE_LINK = regex.compile(r"(?r)(?:^|[(\[\"„“‘\u3000-\u303f\uff00-\uff0f\uff1a-\uff20])")
MAY_FOLLOW_LINK = regex.compile(r"""[.,;:!?'*]*+(?:$|[\s)\]"»”’\u3000-\u303f\uff00-\uff0f\uff1a-\uff20])""")


def write(sentence: Masked, draft: Draft) -> tuple[Masked, list[int]]:
    """The translation, and the index that each of its spans has in the source.

    Tags take no room: a space goes before an opening tag and after a closing one. A literal that the model
    wrote keeps the spaces that the model gave it.
    """
    holes = sentence.holes()
    spans = [replace(span, text=draft.written.get(i, span.text)) for i, span in enumerate(sentence.spans)]
    visible = [item for item in draft.items if not (isinstance(item, int) and spans[item].is_tag)]
    texts = [spans[item].text if isinstance(item, int) else item for item in visible]
    out: list[Item] = []
    tags: list[int] = []  # waiting for the next word
    seen, position, space, glued = "", 0, "", False
    for item in draft.items:
        if isinstance(item, int) and spans[item].is_tag:
            tags.append(item)
            continue
        text, position = texts[position], position + 1
        if isinstance(item, str) and text.isspace():
            space = "" if glued else text[0]
            continue
        index = item if isinstance(item, int) and item not in draft.written else None
        glued = index is not None and _is_glued(sentence, index, holes[index])
        if index is not None and (not space or spans[index].kind is Kind.SYMBOL):
            space = " " * _wants_space_before(sentence, index, holes[index], seen)
        space = space if seen else ""
        closing = next((at for at, tag in enumerate(tags) if spans[tag].kind is Kind.OPEN), len(tags))
        out += [*tags[:closing], space, *tags[closing:], item]
        seen, tags, space = (seen + space + text)[-3:], [], ""
        if index is not None and not glued:
            space = " " * _wants_space_after(spans[index], "".join(texts[position : position + 4]))
    out += tags
    order = [item for item in out if isinstance(item, int)]
    text = "".join(HOLE if isinstance(item, int) else item for item in out)
    return Masked(text, tuple(spans[index] for index in order)), order


def _wants_space_before(sentence: Masked, index: int, hole: int, before: str) -> bool:
    span = sentence.spans[index]
    if span.name == UNKNOWN and span.kind is Kind.WORD and SPACED_WORD.match(before[-1:]):
        return True
    if span.kind is Kind.SYMBOL:
        while sentence.text[hole - 1 : hole] == HOLE and sentence.spans[index - 1].is_tag:
            index, hole = index - 1, hole - 1
        return sentence.text[hole - 1 : hole].isspace()
    if sentence.text[hole - 1 : hole] == before[-1:] and SIGN.match(before[-1:]):
        return False  # it touched the same sign in the source, as in "$%d"
    if span.kind is Kind.WORD and link_pattern().match(span.text):
        return not MAY_PRECEDE_LINK.match(before)
    return not (TAKES_NO_SPACE_AFTER.match(before) or TAKES_NO_SPACE_BEFORE.match(span.text))


def _is_glued(sentence: Masked, index: int, hole: int) -> bool:
    """A symbol that has no space before the next word, as in `R&amp;D` or `10&nbsp;km`."""
    return sentence.spans[index].kind is Kind.SYMBOL and bool(SPACED_WORD.match(sentence.text, hole + 1))


def _wants_space_after(span: Span, after: str) -> bool:
    if span.kind is Kind.WORD and link_pattern().search(span.text) and span.text[-1] not in ">)*`":
        return not MAY_FOLLOW_LINK.match(after)
    return bool(SPACED_WORD.match(after)) and (
        span.name == UNKNOWN or not TAKES_NO_SPACE_BEFORE.match(span.text[-1])
    )

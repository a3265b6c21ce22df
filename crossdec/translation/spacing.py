"""Writing out a draft, with the right spaces around its spans."""

import regex

from crossdec.text.spans import HOLE, LINK, Kind, Masked, Span
from crossdec.text.words import SPACED_WORD, WIDE
from crossdec.translation.prompt import Draft

TAKES_NO_SPACE_AFTER = regex.compile(rf"(?r)(?:^|[(\[¿¡„“‘/]|\w['’\-]|(?:^|[\s(])[\"']|{WIDE})")
SIGN = regex.compile(r"[\p{P}\p{Sm}\p{Sc}]")
TAKES_NO_SPACE_BEFORE = regex.compile(WIDE)
# Anything else that touched a link would become part of it.
MAY_PRECEDE_LINK = regex.compile(r"(?r)(?:^|[(\[\"„“‘\u3000-\u303f\uff00-\uff0f\uff1a-\uff20])")
MAY_FOLLOW_LINK = regex.compile(r"""[.,;:!?'*]*+(?:$|[\s)\]"»”’\u3000-\u303f\uff00-\uff0f\uff1a-\uff20])""")


def write(sentence: Masked, draft: Draft) -> str:
    """Tags take no room: a space goes before an opening tag and after a closing one."""
    holes = sentence.holes()
    visible = [item for item in draft if not (isinstance(item, int) and sentence.spans[item].is_tag)]
    texts = [sentence.spans[item].text if isinstance(item, int) else item for item in visible]
    out: list[str] = []
    tags: list[Span] = []  # waiting for the next word
    seen, position, space, glued = "", 0, "", False
    for item in draft:
        span = sentence.spans[item] if isinstance(item, int) else None
        if span and span.is_tag:
            tags.append(span)
            continue
        text, position = texts[position], position + 1
        if span is None and text.isspace():
            space = "" if glued else text[0]
            continue
        glued = isinstance(item, int) and _is_glued(sentence, item, holes[item])
        if isinstance(item, int) and not space:
            space = " " * _wants_space_before(sentence, item, holes[item], seen)
        space = space if seen else ""
        closing = next((at for at, tag in enumerate(tags) if tag.kind is Kind.OPEN), len(tags))
        out += [*(tag.text for tag in tags[:closing]), space, *(tag.text for tag in tags[closing:]), text]
        seen, tags, space = (seen + space + text)[-3:], [], ""
        if isinstance(item, int) and not glued:
            after = "".join(texts[position : position + 4])
            space = " " * _wants_space_after(sentence.spans[item], after)
    return "".join([*out, *(tag.text for tag in tags)])


def _wants_space_before(sentence: Masked, index: int, hole: int, before: str) -> bool:
    span = sentence.spans[index]
    if span.kind is Kind.SYMBOL:
        while sentence.text[hole - 1 : hole] == HOLE and sentence.spans[index - 1].is_tag:
            index, hole = index - 1, hole - 1
        return sentence.text[hole - 1 : hole].isspace()
    if sentence.text[hole - 1 : hole] == before[-1:] and SIGN.match(before[-1:]):
        return False  # it touched the same sign in the source, as in "$%d"
    if LINK.match(span.text):
        return not MAY_PRECEDE_LINK.match(before)
    return not (TAKES_NO_SPACE_AFTER.match(before) or TAKES_NO_SPACE_BEFORE.match(span.text))


def _is_glued(sentence: Masked, index: int, hole: int) -> bool:
    """A symbol that has no space before the next word, as in `R&amp;D` or `10&nbsp;km`."""
    return sentence.spans[index].kind is Kind.SYMBOL and bool(SPACED_WORD.match(sentence.text, hole + 1))


def _wants_space_after(span: Span, after: str) -> bool:
    if span.kind is Kind.WORD and LINK.search(span.text) and not span.text.endswith(">"):
        return not MAY_FOLLOW_LINK.match(after)
    return bool(SPACED_WORD.match(after)) and not TAKES_NO_SPACE_BEFORE.match(span.text[-1])

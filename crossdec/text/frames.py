"""The characters that belong to a placeholder, which a model would lose or translate apart from it."""

import re

from crossdec.text.icu import MESSAGE
from crossdec.text.spans import HOLE, Kind, Masked, Span

_RUN = rf"{HOLE}(?:[ ,:=]{{1,2}}{HOLE}){{0,8}}"
FRAMED = re.compile(
    rf"\b[a-z]{{2,12}}://{HOLE}|\b[a-zA-Z]{{2,40}}\({_RUN}\)"  # http://%s, Choice({names})
    rf"|(?P<aside>\({_RUN}\)|\[{_RUN}\])"
    rf"""|(?<!\w)(?:"{_RUN}"|'{_RUN}'|“{_RUN}”|‘{_RUN}’)(?!\w)"""
    rf"|\b[a-z]{HOLE}|{HOLE}[a-z]{{1,3}}\b"  # v{version}, {width}px
)


def with_frames(masked: Masked) -> Masked:
    """Quoted, a placeholder is still a word of its sentence. In brackets it has no part in the grammar."""
    if not masked.spans:
        return masked
    matches = list(FRAMED.finditer(masked.text))
    pieces = masked.cut(offset for match in matches for offset in match.span())
    for at, match in enumerate(matches):
        piece = pieces[2 * at + 1]
        if all(span.kind is Kind.WORD and span.name != MESSAGE for span in piece.spans):
            pieces[2 * at + 1] = Masked(
                HOLE, (Span(str(piece), Kind.SYMBOL if match["aside"] else Kind.WORD),)
            )
    return Masked.join(pieces)

"""SubRip subtitles."""

import re
from collections.abc import Iterator

from crossdec.formats.subtitles import TIMING, Cue, Subtitles

# SubRip has no escapes, so a character that would be read as markup or a time gives way to its like.
MARKUP = re.compile(r"-+ ?>|<(?= */? *[a-zA-Z]|\Z)|\{|:(?=\d\d?:\d\d?[,.]\d)")
LOOKALIKES = {">": "→", "<": "‹", "{": "｛", ":": "∶"}


class Srt(Subtitles):
    def cues(self, lines: list[str]) -> Iterator[Cue]:
        cue = None
        for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
            if _is_timing(line):
                yield from filter(None, [cue])
                cue = self.cue(number, line)
            elif line.strip() and not (line.strip("\ufeff \t").isdecimal() and _is_timing(following)):
                if cue is None:
                    raise self.error(
                        number, "not a cue's number or its times; give a SubRip file, or set `format`"
                    )
                cue.lines.append(number)  # players also show the text after a stray blank line
        yield from filter(None, [cue])

    def escape(self, text: str, source: str) -> str:
        own = set(MARKUP.findall(source))
        return MARKUP.sub(lambda found: found[0] if found[0] in own else LOOKALIKES[found[0][-1]], text)


def _is_timing(line: str) -> bool:
    """Also a damaged one, which must be refused and not translated."""
    return bool(TIMING.fullmatch(line) or ("-->" in line and re.match(r"\s*-?\d+:\d", line)))

"""WebVTT subtitles."""

import re
from collections.abc import Iterator

from crossdec.formats.html_tokens import escape_text
from crossdec.formats.subtitles import Cue, Subtitles


class Vtt(Subtitles):
    def cues(self, lines: list[str]) -> Iterator[Cue]:
        if not lines[0].startswith("WEBVTT"):
            raise self.error(1, "a WebVTT file starts with WEBVTT; add that line, or set `format`")
        cue, is_prose = None, False
        for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
            starts_block = number == 1 or not lines[number - 2].strip()
            if starts_block and not cue:
                is_prose = bool(re.match(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)", line))
            if not line or "-->" in line:
                yield from filter(None, [cue])
                cue = self.cue(number, line) if line and not (is_prose and not line[0].isdigit()) else None
            elif cue and line.strip():
                # After a line of spaces, a line before the times is the next cue's name.
                cue.lines += [] if starts_block and "-->" in following else [number]
            elif line.strip() and not is_prose and "-->" not in following:
                self.warn(number, "skipped", "This text is outside any cue, so it is not translated.")
        yield from filter(None, [cue])

    def escape(self, text: str, source: str) -> str:
        return escape_text(text, source).replace(">", "&gt;")

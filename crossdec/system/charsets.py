"""Which encoding a file is in: the one that it declares, or chardet's answer where that is sure."""

import codecs
import re
from contextlib import suppress

import chardet
import webencodings

# What chardet chooses among. With the rest of its hundred encodings, few answers would be sure.
CANDIDATES = (
    "utf-16-le utf-16-be utf-32-le utf-32-be iso2022_jp_2 cp932 euc_jis_2004 gb18030 big5hkscs cp949 cp874 "
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 koi8-r koi8-u "
    "iso8859-2 iso8859-5 iso8859-7 mac-roman cp850 cp866"
)
# chardet scores only a text's start, and ASCII would drown the bytes that tell encodings apart.
LONG_ASCII = re.compile(rb"(?<=[\0-\x7f]{16})[\0-\x7f]+(?=[\0-\x7f]{16})")
CONTROLS = re.compile("[\x80-\x9f]")  # what ISO 8859 makes of Windows' quotes and dashes
# Signs of a wrong reading as Windows-1252: a run of accents, a lone Ñ, a capital or a symbol inside a word.
NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}| [\xd0\xd1] |[a-z][\xc0-\xd6]"
    rb"|[A-Za-z][\x80-\x84\x86-\x89\x99\x9f\xa1-\xac\xbd][a-z]|[a-z][\x93\x94][a-z]"
)
LATIN_9 = re.compile(rb"[\xbc\xbd](?:u|il)|\d[ \xa0]?\xa4")  # œ and €, too rare for chardet to notice
LEAD = 8  # with n non-ASCII bytes, a clear answer scores 1 + LEAD / n times as much as any other reading
# Windows-1252 is by far the commonest, and the usual encoding of the languages that chardet does not know.
OTHER_SCORE, OTHER_LEAD = 0.15, 1.5  # any other answer needs this score, and this lead over Windows-1252
WESTERN_SIZE, WESTERN_SHARE = 256, 0.75  # from so many bytes on, it needs only this share of the best score


def find_encoding(head: bytes, declaration: re.Pattern[bytes] | None = None) -> str:
    """The encoding of a file that starts with `head`. `declaration` captures the one that a format names.

    Where nothing else is sure the answer is UTF-8, whose strict decoding refuses the file at the right line.
    """
    if _holds_utf8(head):  # an editor that saves as UTF-8 leaves the old declaration behind
        return "utf-8"
    return _declared(declaration.search(head) if declaration else None) or _detected(head) or "utf-8"


def _holds_utf8(head: bytes) -> bool:
    """Whether more of the text is valid UTF-8 than chance gives: half its characters, or some whole lines."""
    valid, non_ascii = head.decode("utf-8", "ignore"), _non_ascii(head)
    characters, stray_bytes = len(valid) - (len(head) - non_ascii), len(head) - len(valid.encode())
    if not characters or characters >= stray_bytes:
        return characters > 0
    lines = (line for line in head.splitlines() if line.decode("utf-8", "ignore").encode() == line)
    return 20 * _non_ascii(b"".join(lines)) > non_ascii


def _declared(match: re.Match[bytes] | None) -> str | None:
    """The encoding that a declaration names. A group called `web_label` is read as browsers read it."""
    with suppress(LookupError, ValueError):  # a template says "CHARSET"
        if match:
            name = match[1].decode()
            if match.lastgroup == "web_label":
                web = webencodings.lookup(name) or webencodings.lookup(codecs.lookup(name).name)
                name = web.codec_info.name.replace("gbk", "gb18030") if web else name
            if b"charset".decode(name) == "charset":  # a "UTF-16" that could be read as ASCII is not true
                return name
    return None


def _detected(head: bytes) -> str | None:
    """chardet's answer, if it is sure. Its confidence is a similarity, so sure means well ahead."""
    non_ascii = _non_ascii(head)
    sample = LONG_ASCII.sub(b" ", head) if non_ascii and b"\0" not in head else head
    answers = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=max(1, len(sample)),
        include_encodings=CANDIDATES.split(),
        no_match_encoding=None,
        empty_input_encoding=None,
        compat_names=False,
    )
    scores = {answer["encoding"]: answer["confidence"] for answer in answers if answer["encoding"]}
    best = next(iter(scores), None)
    if best is None or best.startswith(("utf", "iso2022")):  # these show in the bytes' structure
        return best
    if not non_ascii:
        return None
    reading = sample.decode(best, "replace")
    others = ((sample.decode(name, "replace"), score) for name, score in scores.items())
    rival = next((score for text, score in others if text != reading and not CONTROLS.search(text)), 0)
    clear, western = scores[best] >= rival * (1 + LEAD / non_ascii), scores.get("cp1252", 0)
    if reading == sample.decode("cp1252", "replace"):
        likely = clear or len(head) >= WESTERN_SIZE
    elif clear and scores[best] >= max(OTHER_SCORE, OTHER_LEAD * western):
        return best
    else:
        likely = len(head) >= WESTERN_SIZE and western >= WESTERN_SHARE * scores[best]
    odd = 50 * len(NOT_WESTERN.findall(sample)) > non_ascii or LATIN_9.search(sample)
    return "cp1252" if likely and not odd else None


def _non_ascii(data: bytes) -> int:
    return len(data.translate(None, bytes(range(128))))

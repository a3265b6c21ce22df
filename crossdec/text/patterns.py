"""What a protected span looks like: links, paths, placeholders, names from programs, and markup.

Every pattern gives up at a bounded distance or at its own next start, which keeps a search linear.
"""

from functools import cache

import regex

from crossdec.text.spans import HOLE
from crossdec.text.words import SPACED, UNSPACED

_URL_CHARACTER = rf"[[!#-'*-;=?-Z\\^_a-z|~\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_FIELD = r"\{[\w.]{0,60}\}"
# Chinese puts no space after a link, so its characters count only at the start of a path's part or a value.
_URL_REST = (
    rf"(?:{_URL_CHARACTER}|{_FIELD}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\]"
    rf"|(?<=[/=#])[{UNSPACED}]++)*(?<![.,;:!?'*])"
)
_LABEL = rf"[{SPACED}\-]{{1,63}}+"
_URL = (
    rf"(?:(?<![a-zA-Z])(?i:[a-z]{{2,12}}://|www\.|mailto:)(?=[\w/\[{{])"
    rf"|(?<![{SPACED}.@\-])(?:{_LABEL}\.){{1,8}}(?:com|org|net|edu|gov|io)(?!{SPACED}))"
    rf"{_URL_REST}"
)
_EMAIL = rf"(?<!{SPACED}){SPACED}[{SPACED}.+%'\-]{{0,63}}+@{_LABEL}(?:\.{_LABEL})+"
_LINK = rf"<(?:{_EMAIL}|{_URL})>|{_EMAIL}|{_URL}"

_STARTS = r"""(?<![^\s(\["'“‘«=*|\p{Han}>])"""  # where a word can start
_PART = rf"(?:[{SPACED}.\-+@~$*]|{_FIELD}|%s)"  # a character of a file's name
_PATH = (
    # A Windows folder's name may hold spaces, which shows when a backslash follows it.
    rf"(?:\b[A-Za-z]:|%\w{{1,40}}%|{_STARTS}(?:\\|\.\.?))\\"
    rf"(?:{_PART}++(?: [{SPACED}.\-()]++){{0,3}}?\\)*+{_PART}*(?<![.*])"
    rf"|{_STARTS}(?:~|\.\.?|\$\w++)?/(?={_PART})(?:{_PART}|/)+(?<![.*])"
    rf"|{_STARTS}(?:[{SPACED}.\-]++/)++(?![^\s.,;)])"
)
_EXTENSION = r"(?:[a-z][a-zA-Z\d_]++|7z|(?<=\w\w\.)[ch]|TXT|PDF|JPE?G|PNG|EXE|CSV|DOCX?|XLSX?|ZIP|XML|MD)"
_FILE = (
    rf"(?<![{SPACED}.\-/\\])(?!_\S{{1,200}}_\B)(?:[{SPACED}.\-]{{1,100}}+[/\\]){{0,20}}"
    rf"(?:[{SPACED}\-]{{1,100}}+\.){{1,8}}{_EXTENSION}(?!{SPACED})(?:\(\))?"
    rf"|{_STARTS}\*?\.[a-z]\w++(?:\.[a-z]\w++)*+"
)
_IDENTIFIER = (
    r"\b[a-zA-Z][a-zA-Z\d]*+(?:_++[a-zA-Z\d]++)++(?:\(\))?|\b[a-zA-Z_]\w*+\(\)|\b__?[a-z][a-z\d]*+\b"
    r"|\b__(?:init|main|name|all|file|dict|class|call|str|repr|len|doc|version|future|pycache)__\b"
    rf"|{_STARTS}(?:--[a-z][\w\-]*+(?:=[\w/\-]++)?|-[a-zA-Z]\b|[@#]\p{{L}}[{SPACED}]*+|#[\da-fA-F]{{6}}\b)"
    r"|\b(?i:ctrl|alt|shift|cmd|command|option|meta|super|win)(?:\+\w++)++|\b(?:C\+\+|[CF]#)"
)

_CONVERSION = r"[-+0#]?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|z)?[sdifFeEgGxXoucr@]"
_FORMAT = (
    r"(?<![\w'])'[{}]+'|"  # how ICU and Java write a brace
    r"[$%#@]?(?:\{\{\{[^{}\n]{0,100}\}\}\}|\{\{[^{}\n]{0,100}\}\}|\{%[^{}\n]{0,100}%\}|\{[^{}\s]{0,100}\}"
    r"|\{ ?[\w.$\-]{1,100} ?\}"
    r"|\{ ?\w{1,100} ?, ?(?:number|date|time|spellout|ordinal|duration)[^{}]{0,100}\})"
    rf"|%[a-zA-Z_]\w{{1,60}}%|%#@\w{{1,60}}@|%\([\w.]{{1,100}}\){_CONVERSION}|%\d+\${_CONVERSION}"
    rf"|%<\w{{1,100}}>{_CONVERSION}|(?<!\d)%{_CONVERSION}|%{_CONVERSION}(?![a-z])"  # "20%off" is prose
    r"|(?<!\d)%(?:L?\d\d?|-?[a-zA-Z])\b"
    r"|(?<!\w)\$(?:t?\([\w.:]{1,100}\)|[a-zA-Z_]\w*+\$?|\d(?![\d\w]|[.,]\d| [mbt]r?illion))"
    rf"|{_STARTS}:[a-zA-Z_]\w++(?::(?!\w))?"
)
_EMOJI = (
    r"(?:(?=[\p{Emoji_Presentation}\p{Extended_Pictographic}\p{Regional_Indicator}]|[#*0-9]\ufe0f?\u20e3)"
    r".[\ufe0e\ufe0f\u20e3\p{Emoji_Modifier}\U000E0020-\U000E007F]*+\u200d?)++"
)
_ATTRIBUTES = r"""(?:\s(?:"[^"<]*"|'[^'<]*'|[^<>])*+)?"""
_LINK_TARGET = r"""\((?:[^()\s\[]|\([^()\s]*+\))*+(?: "[^"\n]{0,300}")?\)|\[[^\[\]\n]{0,100}\]"""

_SPAN = (
    rf"(?P<code><(?P<name>(?i:code|kbd|samp|var|tt|pre|script|style)){_ATTRIBUTES}>"
    r"(?:(?!<(?P=name)\b).)*?</(?P=name)>"
    r"|`[\w./\-]{1,100}'(?!\w)|(?<!`)(?P<ticks>`{1,4}+)(?!`)(?:(?!(?P=ticks)).)++(?P=ticks))"
    r"|(?P<block><!--(?:(?!<!--).)*?-->|<[!?][a-zA-Z][^<>]*>)"
    r"|(?P<message>\{\s*+\w{1,100}\s*+,\s*+(?:plural|selectordinal|select)\s*+,)"
    rf"|(?P<word>{_LINK}|{_PATH}|{_FORMAT}|{_FILE}|{_IDENTIFIER})"
    rf"|(?P<tag></?(?P<name>[a-zA-Z][\w:.\-]*+|\d++(?=/?>)){_ATTRIBUTES}/?>)"
    r"|(?P<entity>&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});)"
    r"|(?P<block>(?:\\[nrt])++|\|++)"
    # Then a terminal's colours, a footnote, an accelerator as Chinese writes it, and Markdown's escapes.
    rf"|(?P<symbol>{_EMOJI}|%%|&&|{HOLE}|\x1b\[[\d;]*+m|\[(?:\^\w{{1,30}}|\d{{1,3}})\](?!\()"
    r"|\([&_][A-Z\d]\)|\\[*_`\[\]#])"
    rf"|(?P<bracket>!?\[|\](?:{_LINK_TARGET})?)|(?P<emphasis>\*++|_++|~~)|(?P<count>\#)"
)
GROUPS = ("word", "tag", "code", "block", "message", "entity", "symbol", "bracket", "emphasis", "count")

# Most sentences have nothing to protect, and this says so far sooner than the whole pattern.
HINT = regex.compile(
    rf"[<{{}}%@&#*_`\[\\/|~+\x1b\u20e3{HOLE}\p{{Extended_Pictographic}}\p{{Emoji_Presentation}}\p{{Regional_Indicator}}]"
    r"|[.:$][\w({]|(?<!\w)-[a-zA-Z]|\(\)"
)
POSITIONAL = regex.compile(rf"%{_CONVERSION}|\{{(?:[:!][^{{}}]*)?\}}")  # takes its value by position
# What a program would act on, if a model invented it.
ACTIVE = regex.compile(r"\{\w{1,100}\}|[{}]|</?[a-zA-Z][^<>\0]{0,100}>|(?<!\d\s?)%(?:\d\$)?[sd]\b")


# These two take a tenth of a second to compile, which a plain sentence need not wait for.
@cache
def span_pattern() -> regex.Pattern[str]:
    return regex.compile(_SPAN, regex.V1 | regex.DOTALL)


@cache
def link_pattern() -> regex.Pattern[str]:
    return regex.compile(_LINK, regex.V1)

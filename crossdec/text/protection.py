"""Protection: finding the parts of a text that the model is not to translate.

It says what prose is: words, numbers and ordinary punctuation. Any other run of characters becomes a span,
whatever its syntax. A syntax is named only if it has prose inside it, may hold spaces, or touches a word.

The patterns read `Segment.shape`, so they see the kinds of the spans that were found before them. A group
named after a kind finds a span of that kind. Each pattern gives up at a bounded distance or at its own next
start, which keeps a search linear.
"""

import html
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate

import regex

from crossdec.errors import InputError
from crossdec.text.form import ATOM, ENTITY, INVISIBLE, LETTER, SMALL_WORDS, SPELLING, UNSPACED, fold, plain
from crossdec.text.segment import HOLE, Found, Kind, Piece, Segment, Span

logger = logging.getLogger(__name__)

Patterns = Sequence[re.Pattern[str]]  # the user's own

TERM, MESSAGE, RUN = "glossary term", "ICU message", "run of no named syntax"  # the names of such spans
MAX_DEPTH = 4  # to which a syntax may nest in itself
MAX_BRACED = 200  # characters in a placeholder
WORD, SYMBOL, OPEN, CLOSE, BREAK = Kind.WORD, Kind.SYMBOL, Kind.OPEN, Kind.CLOSE, Kind.BREAK
ANY_SPAN = "".join(Kind)

# A run ends at a space, a bracket, a double quote or a tag. It also ends at punctuation beyond ASCII, which
# no syntax uses, and at a script that writes its words or their endings right beside a placeholder.
APART = rf"[[\p{{P}}--\p{{ASCII}}]{UNSPACED}\p{{Hangul}}\u30fc\u3000-\u303f\uff00-\uff65]"
IN_RUN = rf"""[^\s\x1c-\x1f()\[\]"{OPEN}{CLOSE}{BREAK}{APART}]"""
# It goes on through brackets that close within it and through a value in quotes: f(x), key="a b".
GOES_ON = rf"""="[^"\n]{{0,200}}"|{IN_RUN}|\({IN_RUN}*+\)|\[{IN_RUN}*+\]"""
# Chinese puts no space after a link, so its characters count only at the start of a path's part or a value.
IN_LINK = rf"(?=[{UNSPACED}])(?<=://\S{{1,200}}[/=#{SYMBOL}])[{UNSPACED}]++"

# Words that start a sentence, which tell "so.But" from "fmt.Print".
OPENER = r"(?:Th(?:e|is|at|ese|ere|ey)|It|We|You|He|She|I[fn]?|But|And|Please|Use|Click|Try)[ ,'’]"
# A run is prose if it is made of these alone.
PROSE = [
    r"\b\p{L}(?:\.\p{L}\b)++|Ph\.D",  # an abbreviation
    rf"(?:(?!\p{{Ll}}{{2}}\p{{Lu}})[[\p{{L}}\p{{M}}\p{{Cf}}]--{APART}])++",  # a word, but not camelCase
    rf"\((?:e?s|e?n|e)\)|{SPELLING.pattern}",  # more of a word: file(s), caf&eacute;
    r"\d++(?:[.,:×]\d++)*+|[-−+±](?=\p{Sc}?\.?\d)|\.(?=\d)",  # a number
    r"(?!\$\d(?![.,]?\d|(?i:[mkb]n?\b| [mbt]r?illion)))\p{Sc}(?=\.?\d)",  # its currency; $1 is a variable
    rf"(?<=\d\s?)[%\p{{Sc}}](?![[\w(<{WORD}]--{APART}]|[-+.][\d.]*[a-z]\b)",  # its unit
    r"°|(?<=m)[²³]|(?<=\w)/(?=\w)",
    r"(?<=\d[.,]\d{3})\+(?!\S)",  # "1,200+ users", whose separator may have to change
    rf"[,']|\.{{3}}|\.(?![\w{WORD}])|[:;!?](?!\w)",  # punctuation, which no word follows directly
    r"(?<=\p{Ll}\.)\.",  # unless it was doubled
    rf"(?<=\p{{Ll}})(?:[:!?](?=\p{{Lu}}\p{{Ll}})|\.(?={OPENER}))",  # or a space was forgotten
    rf"""(?<=[\w.%')"”{WORD}{CLOSE}])-++|-++(?!\w)|(?<![^\n])-(?=\p{{Lu}})""",  # a hyphen, but no flag
    rf"[{WORD}{SYMBOL}]",
]
NOT_PROSE = rf"(?={IN_RUN})(?:(?:{'|'.join(PROSE)})++(?!{GOES_ON})(*SKIP)(*FAIL)|(?:{GOES_ON}|{IN_LINK})++)"
# What is still prose at the two ends of such a run, as in "Loading...%d" and "%s's".
PROSE_BEFORE = rf"(?:\p{{L}}*+(?:\.{{3}}|'(?!\w))|'|\p{{Lu}}\p{{Ll}}++:(?=[%{WORD}]))*+"
PROSE_AFTER = r"(?r)(?:'s)?(?:[.,:!?']|(?<!&#?\w+);)*+"

ELEMENT_TEXT = r"(?:(?!</?(?P=tag)\b).)*+"
NOT_TRANSLATED = r"""(?=\s[^<>]*(?:translate\s*=\s*["']?no\b|\bnotranslate\b))"""
FIELD = r"(?:name|user|e?mail|address|date|time|link|url|count|title)"
CODE = [
    # Placeholders that look like tags or hold spaces: %<name>s, <%= user name %>, %(user name)s
    r"(?P<WORD>(?<![\d%}])%[-+#\d.]{0,9}<\w++>[-+#\d.]*+[a-zA-Z]\b|[<\[]%[=#\-]?\s.{1,200}?%[>\]])",
    r"(?P<WORD>(?<!\d)[%$]\(\w++ [^()\n]{1,100}+\)(?:[-+#\d.]*+[a-z]\b)?)",
    # Placeholders in square brackets, which otherwise hold prose: [[user name]], [name], but not [laughs]
    rf"(?P<WORD>\[\[[^\[\]\n]{{1,100}}\]\]|(?<![\w\]])\[(?:[a-z]++ )?[a-z]*{FIELD}\](?![(\[]|.*\[/))",
    r"""(?P<WORD>\[(?P<quote>['"])\w++(?P=quote)(?:, ?['"]\w++['"])*+\])""",  # a list of strings
    # An element that is kept with all that it holds
    rf"(?s)(?P<WORD><(?P<tag>\w++)(?:(?<=<(?i:code|kbd|samp|var|tt|pre|script|style))|{NOT_TRANSLATED})"
    rf"{ELEMENT_TEXT}(?:<(?P=tag){ELEMENT_TEXT}</(?P=tag)>{ELEMENT_TEXT})*+</(?P=tag)>)",
    r"(?P<WORD>\[(?P<tag>code|kbd)\].{1,500}?\[/(?P=tag)\])",
    # Backticks hold prose only in a link of reStructuredText: `the guide <address>`_
    r"(?P<OPEN>(?P<role>:(?:ref|doc):)?(?<![\w`])`)\w[^`<]*(?P<CLOSE> <[^`<>]++>`(?(role)|__?))",
    r"(?s)(?P<WORD>`[^\s`']{1,100}'(?!\w)|(?<!`)(?P<ticks>`{1,4}+)(?!`)(?:(?!(?P=ticks)).)++(?P=ticks))",
    # The counts before each plural form: {0} No books|[1,*] Some books
    r"(?P<BREAK>(?:\||^(?=.*\|[{\[]\d))(?:\{\d+\}|\[\d+,[\d*]+\]))",
]
SELECTOR = re.compile(r"\{\s*(\w+)\s*,\s*(plural|selectordinal|select|choice)\s*,")  # starts an ICU message

TAG_NAME = r"(?P<name>[a-zA-Z][\w:.\-]*+|\d++(?=/?>))"
ATTRIBUTES = r"""(?:\s(?:"[^"<]*"|'[^'<]*'|[^<>])*+)?"""
BLOCKS = (
    "address|article|aside|blockquote|body|br|caption|dd|div|dl|dt|figcaption|figure|footer|form|h[1-6]|head"
    "|header|hr|html|li|link|main|meta|nav|ol|option|p|pre|script|section|select|style|summary|table|tbody|td"
    "|tfoot|th|thead|title|tr|ul"
)
LINK_TARGET = r"""\((?:[^()\s\[]|\([^()\s]*+\))*+(?: "[^"\n]{0,300}")?\)|\[[^\[\]\n]{0,100}\]"""
IN_WORD = rf"[{IN_RUN}--[.,:;!?'\-{WORD}{SYMBOL}]]"  # what may not touch emphasis from outside
PLACEHOLDER = rf"(?:\$\d|%(?:\d\$)?s|{WORD})"
MARKUP = [
    # POD and roff: C<code>, B<bold>, \fBbold\fR
    r"(?P<WORD>\b[CEFLSXZ]<(?:< .{1,200}? >|(?!/|br\b)[^<>\n]++)>)",
    r"(?P<OPEN>\b[BI]<)(?!/|br\b)[^<>]++(?P<CLOSE>>)",
    r"(?P<OPEN>\\f[BI])(?:(?!\\f).)++(?P<CLOSE>\\f[RP])",
    # A generic type, and then HTML and XML
    r"(?P<WORD>\b\p{Lu}\w{1,40}+<\p{Lu}\w*+(?:, \w++)*+>(?!\w|.{0,200}</))",
    rf"(?s)(?P<BREAK><!--(?:(?!<!--).)*?-->|<[!?][a-zA-Z][^<>]*>|</?(?i:{BLOCKS}){ATTRIBUTES}/?>)",
    rf"(?P<SYMBOL><(?i:img|input|wbr){ATTRIBUTES}>|<{TAG_NAME}{ATTRIBUTES}/?(?<=/)>)"
    rf"|(?P<OPEN><{TAG_NAME}{ATTRIBUTES}>)|(?P<CLOSE></{TAG_NAME}\s*>)",
    # A Windows path, whose folders may have spaces. Then escapes: \n, \*, and a terminal's colours.
    r"(?P<WORD>(?:\b[A-Za-z]:|%\w{1,40}%|(?<!\S)[\\.])\\(?:[\w.\-]++(?: [\w.\-()]++){0,3}?\\)*+[\w\-]*+)",
    rf"(?P<BREAK>(?<![^\s\w.,:;!?)'{ANY_SPAN}])(?:\\[nrt]|%n(?=\p{{Lu}}\p{{Ll}}|%n))++)",
    r"""(?P<SYMBOL>\\[*_`\[\]#"]|\x1b\[[\d;]*+m)""",
    # Placeholders that stand for tags, and so touch the words between them: $1the guide$2
    rf"(?<![^\s(\"“'])(?P<OPEN>{PLACEHOLDER})[\p{{Lu}}\p{{Ll}}]{{3}}[\p{{L}} ,'’\-]{{0,200}}+(?<! )[.!?]?"
    rf"(?P<CLOSE>{PLACEHOLDER})(?![\w$%/]|\.\w)",
    # Tags in square brackets, which touch their words: [b]bold[/b]
    rf"(?P<OPEN>\[[^\s\[\]]++\])(?=[\w{WORD}{OPEN}])[^\[\]\n]++(?<=\S)(?P<CLOSE>\[[^\s\[\]]++\])",
    # Markdown's links and emphasis
    rf"(?P<OPEN>!?\[)[^\[\]]*+(?P<CLOSE>\](?:{LINK_TARGET}))",
    rf"(?P<OPEN>(?=[*_~=^])(?<!{IN_WORD})(?!__[a-z]++__\b)(?P<name>\*{{1,3}}+|_{{1,3}}+|~~|==|\^\^))"
    rf"(?=\S).{{1,500}}?(?<!\s|(?P=name))(?P<CLOSE>(?P=name))(?!{IN_WORD})",
    # A call with several arguments, and a name between colons: $t(cats, 2), :smile:
    r"(?P<WORD>(?:[$%@]|\b[a-z_])\w{0,60}+\((?=[^()]*[,=] )[^()\n]{1,200}\)|(?<!\w):[a-z][\w+\-]*+:(?!\w))",
    # A bar between cells or plural forms
    rf"(?P<BREAK>(?<!\S)\|++(?!\S)|\|(?<=(?<!\S):?\p{{L}}{{1,40}}[.!?]?\|)(?=[:{WORD}]|\p{{L}}++(?![^\s.!?])))",
    # An arrow between the steps of a menu's path, which must keep their order: Tools ▸ Options
    r"(?P<BREAK>[→▸](?<=\p{L} ?.)(?= ?\p{Lu}\p{L})|-?>(?<=\b\p{Lu}\p{Ll}+ -?>)(?= \p{Lu}\p{Ll}))",
    # A footnote, an accelerator as Chinese writes it, a required field, and the start of a literal block
    r"(?P<SYMBOL>\[(?:\^\w{1,30}|\d[\d,]{0,30})\]|\([&_][A-Z\d]\)|\*(?<=\b\p{Lu}\p{Ll}+\*)(?![^\s:.,])|::$)",
    # A heading's `#`, which is no count, an item's "(a)", and a field's unit: Width (mm)
    r"(?m)(?P<SYMBOL>^#(?= \p{Lu})|^\([a-z]\)(?= )|(?<= )\((?:[kcm]m|[km]g|ms|px|k?Hz|dB)\))",
]
# Most sentences have no markup, and need not wait for its patterns.
HAS_MARKUP = re.compile(rf"[<>→▸`{{\[(*_~\\|:#]|==|\^\^|[%$][sn]|(?:\$\d|{HOLE})[^\W\d]{{3}}")

PICTOGRAPH = r"[[\p{So}\p{Extended_Pictographic}•‣†‡¶]--°][\ufe0e\ufe0f\p{Emoji_Modifier}\p{Cf}]*+"
EMOJI = rf"(?P<SYMBOL>(?:{PICTOGRAPH}|[#*\d]\ufe0f?\u20e3)++)"
# An entity, or a sign between words. The slash of "50 km/h" belongs to its number, and "R&D" is a name.
SIGN = rf"{ENTITY.pattern}|(?:&(?!\p{{Lu}}\b)|/(?<!\d\s?\p{{L}}{{1,4}}/))(?<=\p{{L}}.)(?=\p{{L}})"
PERCENT_FIRST = regex.compile(r"%\d[\d,\-%]*\d(?:'\p{L}+)?")  # but "%1" is more often a placeholder
READABLE_SIGN = regex.compile(r"[!-~\p{Sm}\p{Sc}]{1,2}")

# What is spelled like prose and is none: a date's pattern, and a path, unless a word in it shows a choice.
DATE_FIELD = r"(?:y{1,4}|Y{2,4}|M{1,4}|[dD]{1,4}|E{1,4}|[hH]{1,2}|mm|ss)\b"
SURE_DATE_FIELD = r"(?:yy++|YY++|MM++|dd++|DD++|HH|hh|(?<=:)mm)\b"
CHOICE = r"(?:and|or|yes|no|on|off|up|down|left|right|cut|copy|paste|read|write|add|remove|s?he|they|days?)\b"
LOOKALIKES = [
    rf"(?P<WORD>\b(?:{DATE_FIELD}[-/.:,]? ?){{0,6}}{SURE_DATE_FIELD}(?:[-/.:,]? ?{DATE_FIELD})*+(?: a$)?)",
    rf"(?P<WORD>(?<![\w/])(?=\w++/)(?!(?:\w++/)*{CHOICE})[a-z]++(?:/[a-z]++){{2,}})",
]
# A name such as markdown-it-container. An English compound has a small word or a typical ending.
LINKING_WORD = rf"(?i:{'|'.join(sorted(SMALL_WORDS))}|than|so|not|year|one|two|three|four|five|six)\b"
HYPHENATED_NAME = (
    rf"(?P<WORD>(?<![\w\-])(?=\w++-)(?:(?!{LINKING_WORD})[a-zA-Z]++-){{2,}}"
    r"[a-zA-Z]++(?<!ed|ing|ly|old|like|free|term|time|all)(?![\w\-]))"
)
# Spelling cannot tell "red/green/blue" from a path, or "one:red" from "about:config".
JOINED_WORDS = regex.compile(r"\p{L}\p{Ll}{2,}+(?:[/:;!?]\p{Ll}{3,}+)++")

SPANS = rf"[{WORD}{SYMBOL}](?:[ ,:]{{0,2}}[{WORD}{SYMBOL}]){{0,8}}"
MERGES = [
    rf"(?P<WORD>{OPEN}{WORD}{CLOSE})|(?P<SYMBOL>{OPEN}{SYMBOL}?{CLOSE})",
    rf"(?P<WORD>{WORD}(?:[x\-:,{SYMBOL}]?{WORD})++|\b[a-z]{WORD}|{WORD}[a-z]{{1,3}}\b)",  # v{n}, {width}px
    rf"""(?<=["“«„] ?)(?P<WORD>{SYMBOL})(?= ?["”»“])""",  # a sign that the sentence speaks of
    rf"(?P<SYMBOL>\({SPANS}\)|\[{SPANS}\])",  # in brackets, a placeholder has no part in the grammar
]
ESCAPED = rf"(?P<WORD>(?<![\w'])'++{SPANS}'++(?!\w))"  # around ICU's syntax, single quotes are an escape

# Compiles a pattern when it is first needed, since a plain sentence needs few of them.
_compiled = cache(partial(regex.compile, flags=regex.V1))


def protect(text: str) -> Segment:
    """Return the text with a span for all that is not prose."""
    return hide_non_prose(hide_code(Segment.of([text])))


def hide_code(segment: Segment, patterns: Patterns = ()) -> Segment:
    """Hide what the user's patterns match, code, and all that is in braces. This is the first step."""
    matches = (match for pattern in patterns for match in pattern.finditer(segment.text))
    segment = segment.hide(Found(*match.span(), WORD) for match in matches)
    if not HAS_MARKUP.search(segment.text):
        return segment
    segment = _hide_matches(segment, CODE)
    return segment.hide(_braced(segment.text))


def hide_non_prose(segment: Segment, glossary: "Glossary | None" = None, language: str = "") -> Segment:
    """Hide markup, the glossary's terms, and every run that is not prose. This is the second step."""
    if HAS_MARKUP.search(segment.text):
        segment = _hide_matches(segment, MARKUP)
        segment = segment.hide(_tags_used_as_words(segment))
    segment = _hide_matches(segment, [EMOJI])
    if glossary:  # a term may hold signs, but it is not looked for inside a link or an identifier
        inside = {at for run in _other_runs(segment) for at in range(run.start + 1, run.end)}
        segment = segment.hide(term for term in glossary.find(segment.text) if inside.isdisjoint(term[:2]))
    segment = _hide_matches(segment, [*LOOKALIKES, HYPHENATED_NAME] if language == "en" else LOOKALIKES, RUN)
    segment = segment.hide(_signs(segment))
    runs = _other_runs(segment)
    if language == "tr":  # which writes its percent sign first
        runs = (run for run in runs if not PERCENT_FIRST.fullmatch(segment.text, run.start, run.end))
    return segment.hide(runs)


def merge_spans(segment: Segment) -> Segment:
    """Make one span of those that have nothing to translate between them. This is the last step."""
    if not segment.spans:
        return segment
    segment = _hide_matches(segment, MERGES)
    quoted = _matches(ESCAPED, segment)
    return segment.hide(one for one in quoted if re.search("[{}#<]|''", str(segment.cut(one[:2])[1])))


def possible_prose(pieces: Iterable[Piece]) -> Iterator[str]:
    """Yield each hidden run that is only words joined by punctuation, unless tags set it off as code."""
    for span in (piece for piece in pieces if isinstance(piece, Span)):
        if span.name == RUN and JOINED_WORDS.fullmatch(span.text):
            yield span.text
        elif span.kind is SYMBOL:  # as a run in brackets has become
            yield from possible_prose(span.output)


def is_link(span: Span) -> bool:
    """Return whether it is an address or a file's name, which would take in any character that touched it."""
    return span.kind is WORD and bool(re.match(r"[^`<{]*(?:://|\w\.[a-zA-Z]{2})", span.text))


def closing_braces(text: str) -> dict[int, int]:
    """Map the offset of each closed `{` to that of its `}`. A brace in single quotes does not count."""
    closing, unclosed = {}, []
    for match in re.finditer(r"'[{}]'|[{}]", text):
        if match[0] == "{":
            unclosed.append(match.start())
        elif match[0] == "}" and unclosed:
            closing[unclosed.pop()] = match.start()
    return closing


def _hide_matches(segment: Segment, patterns: list[str], name: str = "") -> Segment:
    """Apply the patterns in turn. Each is repeated while it matches, since syntax may be nested."""
    for pattern in patterns:
        for _ in range(MAX_DEPTH):
            if not (found := list(_matches(pattern, segment, name))):
                break
            segment = segment.hide(found)
    return segment


def _matches(pattern: str, segment: Segment, default_name: str = "") -> Iterator[Found]:
    for match in _compiled(pattern).finditer(segment.shape):
        groups = match.groupdict()
        name = (groups.get("name") or groups.get("OPEN") or default_name).lower()
        for kind in Kind:
            if groups.get(kind.name):
                yield Found(match.start(kind.name), match.end(kind.name), kind, name)


def _braced(text: str) -> Iterator[Found]:
    for start, end in closing_braces(text).items():
        if SELECTOR.match(text, start):
            yield Found(start, end + 1, WORD, MESSAGE)
        elif end - start < MAX_BRACED:
            yield Found(start, end + 1, WORD)


def _tags_used_as_words(segment: Segment) -> Iterator[Found]:
    """Find what looks like a tag, but is never closed and starts no word: "Enter <name> here"."""
    for span, hole in segment.holes.items():
        is_lone = span.kind is OPEN and span not in segment.partners
        starts_word = segment.text[hole + 1 : hole + 2].isalnum() and segment.text[hole - 1 : hole] != "%"
        if is_lone and span.output and not starts_word:
            yield Found(hole, hole + 1, WORD)


def _signs(segment: Segment) -> Iterator[Found]:
    """Find entities and joining signs. Those that only spell a word stay prose."""
    for match in _compiled(SIGN).finditer(segment.text):
        (start, end), character = match.span(), html.unescape(match[0])
        is_in_word = LETTER.search(segment.text[max(0, start - 1) : start] + segment.text[end : end + 1])
        is_letter = character.isalpha() or character in f"'’{INVISIBLE}" or match[0] == "/"
        if not (is_in_word and is_letter and SPELLING.match(segment.text, start)):
            yield _symbol(start, end, character)


def _other_runs(segment: Segment) -> Iterator[Found]:
    """Find the runs that are not prose. One that is signs alone is a symbol, unless it is a count's `#`."""
    shape = segment.shape
    for run in _compiled(NOT_PROSE).finditer(shape):
        before, after = _compiled(PROSE_BEFORE).match(run[0]), _compiled(PROSE_AFTER).match(run[0])
        assert before and after  # both match the empty string
        start, end = run.start() + before.end(), run.start() + after.start()
        text = shape[start:end]
        is_word = WORD in text or text == "#" or any(map(str.isalnum, text))
        yield Found(start, end, WORD, RUN) if is_word else _symbol(start, end, text)


def _symbol(start: int, end: int, text: str) -> Found:
    """Make a symbol of a stretch. The model reads a short one such as `&`, since the sentence needs it."""
    return Found(start, end, SYMBOL, reading=text if READABLE_SIGN.fullmatch(text) else "")


class Glossary:
    """Terms that come out as the user gave them. Only the capitals in a term must match in case."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._entries: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of the terms that start with a word
        clashes = []
        for term, translation in entries:
            term, translation = " ".join(plain(term).split()), " ".join(translation.split())
            if not term or not translation or HOLE in term:
                raise InputError(f"The glossary entry {term!r} → {translation!r} lacks a side; complete it.")
            key = tuple(map(fold, ATOM.findall(term)))
            if self._entries[key].setdefault(term, translation) != translation:
                clashes.append(term)
            self._lengths[key[0]].add(len(key))
        if clashes:
            message = "The glossary repeats %d terms with another translation, such as %r; the first is used."
            logger.warning(message, len(clashes), clashes[0])

    def find(self, text: str) -> Iterator[Found]:
        """Find every term that the text has as whole words. They may overlap."""
        atoms = ATOM.findall(text)
        # A term reaches across a space, but not across a line break or a tab.
        keys = [atom if atom.isspace() and atom.strip(" \xa0") else fold(atom) for atom in atoms]
        offsets = [0, *accumulate(map(len, atoms))]
        for first, key in enumerate(keys):
            for length in self._lengths.get(key, ()):
                start, end = offsets[first], offsets[min(first + length, len(keys))]
                if translation := self._translation(tuple(keys[first : first + length]), text[start:end]):
                    yield Found(start, end, WORD, TERM, output=translation)

    def _translation(self, key: tuple[str, ...], found: str) -> str | None:
        """Return the fitting entry with most capitals. `apple` matches `Apple`, but not the reverse."""
        spellings, found = self._entries.get(key, {}), " ".join(plain(found).split())
        fitting = [t for t in spellings if all(a == b for a, b in zip(t, found, strict=False) if a.isupper())]
        return spellings[max(fitting, key=lambda term: sum(map(str.isupper, term)))] if fitting else None

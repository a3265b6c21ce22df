"""The form of a text: its words, typography, capitals and final punctuation.

Form changes a sentence's tokens but not its meaning. So the model reads the plain sentence, and its
translation is then given the source's form, or the typography of a memory's translations.
"""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from enum import Enum, auto

import regex

Cost = Callable[[str], int]  # the tokens that a word takes: the fewer, the more often the model saw it

INVISIBLE = "\xad\u200b\u2060\ufeff"  # soft hyphen, zero-width space, word joiner and its older form
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
SPACED = rf"[\w--[{UNSPACED}]]"  # a character of a word that spaces set apart
WIDE = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\u30fc\uff00-\uff65]"  # takes no space on either side

# A word, a run of white space or any other character. Where no spaces mark words, each character is one.
ATOM = regex.compile(rf"{SPACED}++(?:[{INVISIBLE}]++{SPACED}++)*+|\s+|.\p{{M}}*", regex.V1 | regex.DOTALL)
LETTER = regex.compile(r"\p{L}")
WORD_CHARACTER = regex.compile(r"\w")
WIDE_CHARACTER = regex.compile(WIDE)
SPACED_WORD = regex.compile(SPACED, regex.V1)
ENTITY = re.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});")
PRONOUN = r"(?i:s?he|hi[ms]|hers?|(?:him|her)self)\b"
COUNT = r"(?i:one|two|three|four|five|six|seven|eight|nine|ten)\b"
# What only spells a word, and need not come out: an entity, the escape of "can\'t", the gender mark of
# "Lehrer*innen", and the signs in "his/her" and "one-two-three".
SPELLING = regex.compile(
    rf"{ENTITY.pattern}|\\(?<=\p{{L}}.)(?='\p{{L}})|(?:\*(?=in\b)|[*:](?=innen))(?<=\b\p{{Lu}}\p{{Ll}}+.)"
    rf"|/(?<=\b{PRONOUN}/)(?={PRONOUN})|-(?<=\b{COUNT}-)(?={COUNT}-{COUNT}|(?<={COUNT}-{COUNT}-){COUNT})"
)
READINGS = {"\\": "", "*": "", ":": "", "/": " or ", "-": ", "}

PLAIN_CHARACTERS = str.maketrans(
    {
        **dict.fromkeys("\xad\u2060\ufeff\u200e\u200f", ""),  # the last two mark a writing direction
        **dict.fromkeys("\xa0\u202f\u205f" + "".join(map(chr, range(0x2000, 0x200B))), " "),
        **dict.fromkeys("\u2010\u2011", "-"),
        **{ligature: unicodedata.normalize("NFKC", ligature) for ligature in map(chr, range(0xFB00, 0xFB07))},
        **{"’": "'", "‘": "'", "…": "..."},
    }
)
# German and Chinese have no straight quotation marks, so their models know the curly ones.
NEEDS_CURLY_QUOTES = re.compile("[„\u3000-\u9fff]")
# In Thai, Lao, Myanmar and Khmer a zero-width space is what separates words. Joiners matter beyond Cyrillic.
ZERO_WIDTH = re.compile(
    "(?<![\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff])\u200b|(?<![^\0-\u052f])[\u200c\u200d]"
)

LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*+(?:'\p{L}++)*+")
STARTS_WORD = regex.compile(r"(?<![\w'’\-])\p{Ll}[\p{L}\p{M}]*+")
CAPITALS = regex.compile(r"(?=.*\p{Lu}\p{Lu})[\p{Lu}\P{L}]*+")
CASED = regex.compile(r"[\p{Lu}\p{Ll}]")
MIN_SHOUTED = 4  # letters; fewer may be an abbreviation
# Title Case is an English habit, and it may leave these in small letters.
SMALL_WORDS = frozenset(
    "a an and as at but by for from in into nor of off on or per the to up via vs with".split()  # noqa: SIM905
)
_CLOSERS = r"""[\s"'”’»)\]]{0,9}"""
PUNCTUATED = regex.compile(rf"(?r)[\p{{Sentence_Terminal}}…:;,，、；：\-–—]{_CLOSERS}$")
FINAL_STOP = regex.compile(rf"\s*+(?:[.。।]++|(?<![¿¡].*)[!?！？]++)(?={_CLOSERS}$)")
OPEN_ENDING = re.compile(r"(?:\.\.\.|[:;,])$")

_SPACE = r"[ \xa0\u202f]?"
# Each pattern finds all the ways to write one thing.
VARIANTS = [
    regex.compile(pattern)
    for pattern in (
        r"(?<=\w)['’](?=[\w\ufffc])",
        r"\.{3}|…",
        *(rf"(?<=[^\s:;!?]){_SPACE}{regex.escape(sign)}(?![^\s\ufffc])" for sign in ":;!?"),
    )
]
QUOTED = regex.compile(
    rf"""(?<![\w'])(?:(?P<opening>«{_SPACE}|["“„])(?P<words>[^"“”„«»]+?)(?P<closing>{_SPACE}»|["”“])"""
    r"|(?P<opening>['‘])(?P<words>\S[^'‘’]*?)(?P<closing>['’]))(?!\w)"
)
ENDING = regex.compile(r"(?r)\s*+[.…:!?。：！？؟।]*+\s*+$")


def plain(text: str) -> str:
    """Return the text with straight quotes, ordinary spaces, and no ligatures or invisible characters."""
    if text.isascii():
        return text
    text = ZERO_WIDTH.sub("", unicodedata.normalize("NFC", text).translate(PLAIN_CHARACTERS))
    return text if NEEDS_CURLY_QUOTES.search(text) else text.replace("“", '"').replace("”", '"')


def spelled_out(text: str) -> str:
    """Return the text in plain typography, with what each piece of SPELLING stands for."""
    return plain(SPELLING.sub(lambda match: READINGS.get(match[0], html.unescape(match[0])), text))


def scripts_of(text: str) -> set[str]:
    """Return the names of the scripts that the text's letters and combining marks belong to."""
    return {unicodedata.name(letter, "?").split()[0] for letter in set(regex.findall(r"[\p{L}\p{M}]", text))}


def fold(atom: str) -> str:
    """Return the form in which words are compared."""
    return " " if atom.isspace() else plain(atom).casefold()


class Case(Enum):
    """Which letters of a sentence are capitals. The last two are kinds of Title Case."""

    PLAIN = auto()
    CAPITALS = auto()
    EVERY_WORD = auto()
    LONG_WORDS = auto()


def plain_case(text: str, cost: Cost) -> tuple[str, Case]:
    """Return the text as an ordinary sentence, and the case that it had. Names keep their capitals."""
    if CAPITALS.fullmatch(text):
        calm = _in_cheapest(text, lambda word: [word.lower(), word.capitalize(), word], cost)
        is_shouted = sum(map(str.isalpha, text)) >= MIN_SHOUTED or cost(calm) < cost(text)
        return (calm, Case.CAPITALS) if is_shouted else (text, Case.PLAIN)
    if any(match[0] not in SMALL_WORDS for match in STARTS_WORD.finditer(text)):
        return text, Case.PLAIN

    first, *rest = LETTERS.findall(text) or [""]
    common = [word for word in rest if word.istitle() and _is_common(word, cost)]
    if first.islower() or len(common) < 1 + text.rstrip().endswith("."):
        return text, Case.PLAIN  # names, as in "Tom and Mary"
    calm = _in_cheapest(
        text, lambda word: [word.lower(), word] if word[1:] == word[1:].lower() else [word], cost
    )
    small = [word for word in rest if word.lower() in SMALL_WORDS]
    return calm, Case.EVERY_WORD if small and not any(map(str.islower, small)) else Case.LONG_WORDS


def ending_of(text: str) -> str:
    """Return the text's final punctuation, with the spaces around it."""
    found = ENDING.search(text)
    return found[0] if found else ""


def missing_stop(text: str) -> str:
    """Return the full stop that would make the text a sentence, if it lacks one and its script has one."""
    if PUNCTUATED.match(text):
        return ""
    return "。" if WIDE_CHARACTER.search(text) else "." if CASED.search(text) else ""


def in_form_of(source: str, translation: str, case: Case, cost: Cost) -> str:
    """Return the translation with its source's case, first letter, final punctuation and typography."""
    words = spelled_out(source)
    text = _starting_like(words, _ending_like(words, translation), cost)
    # A curly apostrophe needs no escape.
    return _styled_like(html.unescape(source).replace("\\'", "’"), _in_case(text, case, words))


def _in_case(text: str, case: Case, source: str) -> str:
    if case is Case.CAPITALS:
        return text.upper()
    if case is Case.PLAIN:
        return text
    shortest = 1 if case is Case.EVERY_WORD else 4
    names = {word.lower() for word in regex.findall(r"\p{Lu}\p{L}+", source)} - SMALL_WORDS

    def capitalised(word: regex.Match[str]) -> str:
        is_due = word[0] in names or (len(word[0]) >= shortest and STARTS_WORD.match(text, word.start()))
        return word[0][0].upper() + word[0][1:] if is_due else word[0]

    return regex.sub(r"\b\p{Ll}[\p{L}\p{M}]*+", capitalised, text)


def _ending_like(source: str, translation: str) -> str:
    """Restore a final colon, comma or ellipsis, which a model that knows only sentences makes a stop."""
    ending = OPEN_ENDING.search(source)
    if not ending or translation.endswith((ending[0], *"：；，、،؛…")):
        return translation
    return translation.rstrip(" \xa0\u202f.。!" + "?" * ("?" not in source)) + ending[0]


def _starting_like(source: str, translation: str, cost: Cost) -> str:
    """Give a sentence its capital, and a fragment its small letter unless its first word is now a name."""
    first = LETTERS.match(translation)
    if not first or first[0][1:] != first[0][1:].lower():
        return translation
    if (own := LETTERS.match(source)) and own[0].islower():
        return min(first[0].lower(), first[0], key=cost) + translation[first.end() :]
    return translation[0].upper() + translation[1:] if source[:1].isupper() else translation


def _styled_like(source: str, translation: str) -> str:
    """Write curly quotes and a one-character ellipsis if the source does."""
    opens = r"(?<![^\s(\[—–])"
    if "’" in source and "'" not in source:
        translation = re.sub(rf"{opens}'", "‘", translation).replace("'", "’")
    if "”" in source and '"' not in source:
        translation = re.sub(rf'{opens}"(?=\S)', "“", translation).replace('"', "”")
    return translation.replace("...", "…") if "…" in source else translation


def _is_common(word: str, cost: Cost) -> bool:
    """Return whether the model knows the word better in small letters, which shows that it is no name."""
    return len(word) > 1 and cost(word.lower()) <= max(1, cost(word) - 1)


def _in_cheapest(text: str, spellings: Callable[[str], list[str]], cost: Cost) -> str:
    """Respell each word in the way that takes the fewest tokens, and capitalise the first word."""
    first = LETTERS.search(text)
    assert first is not None

    def respell(match: regex.Match[str]) -> str:
        word = min(spellings(match[0]), key=cost)
        is_capitalised = match.start() == first.start() or word.split("'")[0] == "i"
        return word[0].upper() + word[1:] if is_capitalised else word

    return LETTERS.sub(respell, text)


class Typography:
    """The apostrophes, quotation marks, ellipses and spaces before punctuation that most targets have."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        found: dict[object, Counter[str]] = defaultdict(Counter)
        for source, target in pairs:
            for pattern in VARIANTS:
                found[pattern].update(pattern.findall(target))
            found[QUOTED].update(f"{one['opening']}\0{one['closing']}" for one in QUOTED.finditer(target))
            if ending := ending_of(source).strip():
                found[ending][ending_of(target).rstrip()] += 1
        self._usual = {key: counts.most_common(1)[0][0] for key, counts in found.items() if counts}

    def ending(self, source: str) -> str:
        """Return the final punctuation for a source's translation: the usual one, or else its own."""
        own = ending_of(source)
        usual = self._usual.get(own.strip())
        return usual + own[len(own.rstrip()) :] if usual else self.after_a_word(own)

    def after_a_word(self, signs: str) -> str:
        """Return the signs that follow a word in this typography, with any space that goes before them."""
        return self.apply(f"a{signs}")[1:]

    def apply(self, text: str) -> str:
        """Return the text in this typography. What the targets show nothing of stays as it is."""
        if QUOTED in self._usual:
            text = QUOTED.sub(lambda found: self._usual[QUOTED].replace("\0", found["words"]), text)
        for pattern in VARIANTS:
            if pattern in self._usual:
                text = pattern.sub(self._usual[pattern], text)
        return text

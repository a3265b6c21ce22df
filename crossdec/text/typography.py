"""Typography, which a model should not see: it changes a word's tokens but not its meaning."""

import html
import re
import unicodedata

INVISIBLE = "\xad\u200b\u2060\ufeff"  # soft hyphen, zero-width space, word joiner and its older form

_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\xad\u2060\ufeff\u200e\u200f", ""),  # the last two mark a writing direction
        **dict.fromkeys("\xa0\u202f\u205f" + "".join(map(chr, range(0x2000, 0x200B))), " "),
        **dict.fromkeys("\u2010\u2011", "-"),
        **{ligature: unicodedata.normalize("NFKC", ligature) for ligature in map(chr, range(0xFB00, 0xFB07))},
        "’": "'",
        "‘": "'",
        "…": "...",
    }
)
_PLAIN_QUOTES = str.maketrans("“”", '""')
# German and Chinese have no other quotation marks, so their models know these.
_OWN_QUOTES = re.compile("[„\u3000-\u9fff]")
# In Thai, Lao, Myanmar and Khmer a zero-width space is what separates words. Joiners matter beyond Cyrillic.
_ZERO_WIDTH = re.compile(
    "(?<![\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff])\u200b|(?<![^\0-\u052f])[\u200c\u200d]"
)
_ENTITY = re.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});")
_OPENS = r"(?<![^\s(\[—–])"


def plain(text: str) -> str:
    """The text with straight quotes, ordinary spaces, and no ligatures or invisible characters."""
    if text.isascii():
        return text
    text = _ZERO_WIDTH.sub("", unicodedata.normalize("NFC", text).translate(_PLAIN))
    return text if _OWN_QUOTES.search(text) else text.translate(_PLAIN_QUOTES)


def without_entities(text: str) -> str:
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text) if "&" in text else text


def styled_like(source: str, translation: str) -> str:
    """The translation with curly quotes and a one-character ellipsis where the source has those."""
    if source.isascii():
        return translation
    if "’" in source and "'" not in source:
        translation = re.sub(rf"{_OPENS}'", "‘", translation).replace("'", "’")
    if "”" in source and '"' not in source:
        translation = re.sub(rf'{_OPENS}"(?=\S)', "“", translation).replace('"', "”")
    return translation.replace("...", "…") if "…" in source else translation

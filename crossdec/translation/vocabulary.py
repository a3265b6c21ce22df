"""What a model's vocabulary says of the text that it was trained on: its characters and its spellings."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import islice

import regex

from crossdec.text.languages import parse_language
from crossdec.text.locales import conjunction
from crossdec.text.spans import HOLE, Kind, Masked, Span
from crossdec.text.typography import plain
from crossdec.text.words import ATOM, LETTER, UNSPACED, WORD
from crossdec.translation.codec import BROKEN, Codec

UNKNOWN = "unknown"  # the name of a span that holds characters the model has never seen
MIN_SCRIPT_TOKENS = 40  # a script with fewer occurred only in quotations
MIN_MERGED_VOCABULARY = 1000  # a smaller one splits even common characters into bytes
RARE_SIGNS = frozenset("#&*+<=>@\\^`{|}~")
SPECIAL = re.compile("<.+>")  # a token such as <eos>
CACHED_WORDS = 20_000
SCRIPTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani Hira Kana", "Kore": "Hang Hani"}
# Unicode counts a sentence's punctuation as belonging to no script.
PUNCTUATION = regex.compile(r"[\p{Terminal_Punctuation}\p{Quotation_Mark}¿¡（）]")
# Shorter tokens are mostly function words or the starts of words.
WHOLE_WORD = regex.compile(rf" [\p{{Ll}}\p{{Lo}}\p{{M}}]{{5,}}| ?[{UNSPACED}\p{{Hangul}}]{{2,}}")


class Seen(Enum):
    OFTEN = auto()
    RARELY = auto()  # a letter of a known script that has no token of its own
    NEVER = auto()


class Vocabulary:
    def __init__(self, codec: Codec, language: str | None) -> None:
        self._codec, self._language = codec, language
        self._seen = lru_cache(CACHED_WORDS)(self._look_up)
        self.cost = lru_cache(CACHED_WORDS)(self._count_tokens)

    @cached_property
    def digit_ids(self) -> list[int]:
        tokens = self._codec.tokenizer.get_vocab()
        return sorted(index for token, index in tokens.items() if re.match("[^<]*[0-9]", token))

    def common_words(self, count: int) -> list[int]:
        """The first tokens that look like words in the source's script. Common tokens have low ids."""
        pieces = ((token, self._codec.piece(token)) for token in range(len(self._codec.tokenizer)))
        words = (
            token for token, text in pieces if WHOLE_WORD.fullmatch(text) and self._is_own_letter(text[-1])
        )
        return list(islice(words, count))

    def protect_unknown(self, sentence: Masked) -> Masked:
        """The sentence with a span for each run of words and symbols that the model could not read."""
        if not self._unfamiliar(sentence.text + "".join(span.source for span in sentence.spans)):
            return sentence
        runs: list[list[int]] = []
        for match in ATOM.finditer(sentence.text):
            if self._is_unreadable(match[0], is_first=not match.start()):
                if runs and not sentence.text[runs[-1][1] : match.start()].strip(" "):
                    runs[-1][1] = match.end()
                else:
                    runs.append([match.start(), match.end()])
        texts = [sentence.text[start:end] for start, end in runs]
        masked = sentence.protect(
            (start, end, Span(text, Kind.WORD if WORD.search(text) else Kind.SYMBOL, UNKNOWN))
            for (start, end), text in zip(runs, texts, strict=True)
        )
        return Masked(masked.text, tuple(map(self._readable, masked.spans)))

    def _readable(self, span: Span) -> Span:
        if span.kind is Kind.LITERAL and self._unfamiliar(span.source):  # such as "₹500" or "20 °C"
            return replace(span, kind=Kind.WORD)
        if span.kind is Kind.SYMBOL and "&" in (span.text, span.stand_in) and self._unfamiliar("&"):
            return replace(span, stand_in=conjunction(self._language) if self._language else "")
        return span

    def _unfamiliar(self, text: str) -> set[Seen]:
        return set(map(self._seen, set(plain(text)))) - {Seen.OFTEN}

    def _is_unreadable(self, atom: str, is_first: bool) -> bool:
        """A rare letter is left to the model, except in a name, which only has to be copied."""
        found = self._unfamiliar(atom)
        return Seen.NEVER in found or (bool(found) and atom[0].isupper() and not is_first)

    def _look_up(self, character: str) -> Seen:
        if character.isspace() or character == HOLE:
            return Seen.OFTEN
        if unicodedata.category(character) in ("Cc", "Co", "Cn"):
            return Seen.NEVER
        if character in RARE_SIGNS and self._is_byte_level:
            return Seen.OFTEN if character in self._merged_signs else Seen.NEVER
        ids = self._codec.inner_ids(f" {character}")
        written = self._codec.inner_text(ids).strip()
        # A tokenizer may lower the case, or narrow a Chinese comma. It may not turn "½" into "1⁄2".
        is_respelled = written and (PUNCTUATION.match(character) or written.lower() == character.lower())
        if written != character and not is_respelled:
            return Seen.NEVER
        # Alone, a character may be in bytes though it is part of common tokens.
        if not any(BROKEN in self._codec.piece(token) for token in ids) or character in self._characters:
            return Seen.OFTEN
        is_merged = len(self._codec.tokenizer) >= MIN_MERGED_VOCABULARY
        if not WORD.match(character):
            return Seen.NEVER if is_merged and not PUNCTUATION.match(character) else Seen.OFTEN
        if self._scripts[_script(character)] >= MIN_SCRIPT_TOKENS or self._is_own_letter(character):
            return Seen.RARELY if is_merged else Seen.OFTEN
        return Seen.NEVER

    @cached_property
    def _is_byte_level(self) -> bool:
        """With merges. Such a vocabulary has a token for every ASCII sign, whether it occurred or not."""
        pieces = map(self._codec.piece, self._codec.inner_ids(" \U0001d11e"))
        return len(self._codec.tokenizer) >= MIN_MERGED_VOCABULARY and BROKEN in "".join(pieces)

    @cached_property
    def _merged_signs(self) -> set[str]:
        tokens = self._codec.tokenizer.get_vocab()
        return set("".join(token for token in tokens if len(token) > 1 and not SPECIAL.fullmatch(token)))

    @cached_property
    def _texts(self) -> list[str]:
        """Of the tokens that are not plain ASCII. A byte-level token spells its leading space "Ġ"."""
        tokens = self._codec.tokenizer.get_vocab()
        return [
            self._codec.piece(index) for token, index in tokens.items() if not token.lstrip("Ġ▁").isascii()
        ]

    @cached_property
    def _characters(self) -> set[str]:
        return set("".join(self._texts)) - {BROKEN}

    @cached_property
    def _scripts(self) -> Counter[str]:
        return Counter(_script(letter[0]) for text in self._texts if (letter := LETTER.search(text)))

    def _is_own_letter(self, character: str) -> bool:
        """Whether it is of the source language's script. Without a language, any letter may be."""
        language = parse_language(self._language) if self._language else None
        script = language.maximize().script if language else None
        if script is None:
            return True
        names = ["Inherited", *SCRIPTS.get(script, script).split()]
        try:
            return any(regex.match(rf"\p{{scx={name}}}", character) for name in names)
        except regex.error:  # a script's variant, which Unicode does not tell apart
            return True

    def _count_tokens(self, word: str) -> int:
        return len(self._codec.inner_ids(f" {word}"))


def _script(character: str) -> str:
    return unicodedata.name(character, "?").split()[0]

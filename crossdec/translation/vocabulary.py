"""A model's vocabulary: between text and ids, and what it shows of the text that the model has seen."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache, cached_property, lru_cache
from itertools import groupby, islice
from typing import Any
from unicodedata import category, normalize

import regex

from crossdec.direction import Direction
from crossdec.engines import Rows
from crossdec.engines.workers import ProcessLock
from crossdec.text.form import ATOM, SPELLING, UNSPACED, WORD_CHARACTER, plain, scripts_of
from crossdec.text.languages import locale_of, parse_language
from crossdec.text.segment import HOLE, Found, Kind, Segment, Span

# A tokenizer treats a text's start apart from the rest, so text after a placeholder is put after this.
LEAD = "0"
BROKEN = "\ufffd"  # how a token that holds part of a character decodes
UNKNOWN = "unknown characters"  # the name of a span that the model could not read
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

_TOKENIZING = ProcessLock()  # a call changes some tokenizers' settings


class Codec:
    """Turns text into ids and back, with placeholders put in and read out by id. Threads may share one."""

    def __init__(self, tokenizer: Any, direction: Direction) -> None:
        self.tokenizer, self._direction = tokenizer, direction
        self.unknown: int | None = tokenizer.unk_token_id
        self._placeholders = frozenset(direction.config.placeholder_token_ids)
        self._signs = {self.unknown: BROKEN} | dict.fromkeys(self._placeholders, HOLE)
        self.piece = cache(self._piece)
        self._lead = self._bare(LEAD)
        whole = self.sources([LEAD])[0]
        at = max(at for at in range(len(whole)) if whole[at : at + len(self._lead)] == self._lead)
        # What every source starts and ends with: language tags, a task's prefix, <eos>.
        self.prefix, self.suffix = whole[:at], whole[at + len(self._lead) :]

    def sources(self, texts: list[str]) -> Rows:
        """Return each text's ids as a source, with any language tag, prefix and <eos>."""
        return self._encoded(self._direction.encode_sources, texts)

    def targets(self, texts: list[str]) -> Rows:
        return self._encoded(self._direction.encode_targets, texts)

    def encode(self, prompts: Sequence[tuple[str, Sequence[int]]]) -> Rows:
        """Return sources from texts that have a HOLE for each of their placeholders' ids."""
        plain = iter(self.sources([text for text, placeholders in prompts if not placeholders]))
        return [
            self.prefix + self._around(text, ids) + self.suffix if ids else next(plain)
            for text, ids in prompts
        ]

    def labels(self, text: str, placeholders: Sequence[int]) -> list[int]:
        """Return the labels of a target that has a HOLE for each of these placeholders' ids."""
        *ids, eos = self.targets(["" if placeholders else text])[0]
        return [*ids, *(self._around(text, placeholders) if placeholders else []), eos]

    def decode(self, ids: list[int]) -> tuple[str, list[int]]:
        """Return the text, with HOLE for a placeholder and BROKEN for <unk>, and the placeholders' ids."""
        text, placeholders = "", []
        for sign, group in groupby(ids, self._signs.get):
            run = list(group)
            if sign:
                text += sign * len(run)
                placeholders += run if sign == HOLE else []
            else:
                text += (self.inner_text(run) if text else self.text(run)).replace(HOLE, " ")
        return text, placeholders

    def text(self, ids: list[int]) -> str:
        with _TOKENIZING:
            return str(self.tokenizer.decode(ids, skip_special_tokens=True))

    def inner_text(self, ids: list[int]) -> str:
        """Decode ids from the middle of a sentence, so that a space at their start is kept."""
        return self.text([*self._lead, *ids]).removeprefix(LEAD)

    def inner_ids(self, text: str) -> list[int]:
        """Return the ids that the text has in the middle of a sentence."""
        continued = self._bare(LEAD + text)
        size = len(self._lead)
        return continued[size:] if continued[:size] == self._lead else self._bare(text.lstrip())

    def own(self, source: list[int]) -> slice:
        """Return the part of a source that its text gave."""
        return slice(len(self.prefix), len(source) - len(self.suffix))

    def _piece(self, token: int) -> str:
        """Return the text of one token in the middle of a sentence."""
        return f" {HOLE}" if token in self._placeholders else self.inner_text([token])

    def pieces(self, ids: list[int]) -> list[tuple[str, range]]:
        """Return each piece of the text with its tokens: one, or the several that make up a character."""
        found, start = [], 0
        for end in range(1, len(ids) + 1):
            text = self.piece(ids[start]) if end - start == 1 else self.inner_text(ids[start:end])
            if not text.endswith(BROKEN) or end - start == 8 or end == len(ids):
                found.append((text, range(start, end)))
                start = end
        return found

    def _around(self, text: str, placeholders: Sequence[int]) -> list[int]:
        """Encode a text in the form that training teaches: a placeholder takes the space before it."""
        ids: list[int] = []
        for piece, placeholder in zip(f" {text}".split(HOLE), [*placeholders, None], strict=True):
            ids += self.inner_ids(piece.rstrip()) if piece.strip() else []
            ids += [] if placeholder is None else [placeholder]
        return ids

    def _encoded(self, encode: Callable[..., Rows], texts: list[str]) -> Rows:
        with _TOKENIZING:
            return encode(self.tokenizer, [normalize("NFC", text) for text in texts]) if texts else []

    def _bare(self, text: str) -> list[int]:
        with _TOKENIZING:
            encoded = self.tokenizer(normalize("NFC", text), add_special_tokens=False, verbose=False)
        return encoded["input_ids"]


class Seen(Enum):
    """How often the model has seen a character."""

    OFTEN = auto()
    RARELY = auto()  # a letter of a known script that has no token of its own
    NEVER = auto()


class Vocabulary:
    """Judges by its tokens which characters and spellings a model knows."""

    def __init__(self, codec: Codec, language: str | None) -> None:
        self._codec, self._language = codec, language
        self._seen = lru_cache(CACHED_WORDS)(self._look_up)
        self.cost = lru_cache(CACHED_WORDS)(lambda word: len(codec.inner_ids(f" {word}")))
        self.ids_with = lru_cache(64)(self._ids_with)

    def common_words(self, count: int) -> list[int]:
        """Return the first tokens that look like words in the source's script. Common tokens have low ids."""
        pieces = enumerate(map(self._codec.piece, range(len(self._codec.tokenizer))))
        words = (at for at, text in pieces if WHOLE_WORD.fullmatch(text) and self._is_own_letter(text[-1]))
        return list(islice(words, count))

    def hide_unknown(self, sentence: Segment) -> Segment:
        """Return the sentence with a span for each run of words and symbols that the model could not read."""
        if not self._unfamiliar(sentence.fill(span.text + span.reading for span in sentence.spans)):
            return sentence
        runs: list[Found] = []
        for atom in ATOM.finditer(SPELLING.sub(lambda match: "'" * len(match[0]), sentence.text)):
            if self._is_unreadable(atom[0], is_first=not atom.start()):
                goes_on = runs and not sentence.text[runs[-1].end : atom.start()].strip(" ")
                start = runs.pop().start if goes_on else atom.start()
                is_word = WORD_CHARACTER.search(sentence.text, start, atom.end())
                runs.append(Found(start, atom.end(), Kind.WORD if is_word else Kind.SYMBOL, UNKNOWN))
        sentence = sentence.hide(runs)
        return Segment(sentence.text, tuple(map(self._readable, sentence.spans)))

    def _readable(self, span: Span) -> Span:
        """Return the span, changed if the model could not read what it shows. "&" is then read as "and"."""
        if span.kind is Kind.LITERAL and self._unfamiliar(span.text):  # such as "₹500" or "20 °C"
            return replace(span, kind=Kind.WORD)
        if span.kind is Kind.SYMBOL and self._unfamiliar(span.reading):
            locale = locale_of(self._language or "") if span.reading == "&" else None
            conjunction = locale.list_patterns["standard"]["2"].format("", "").strip() if locale else ""
            return replace(span, reading=conjunction)
        return span

    def _ids_with(self, characters: str) -> list[int]:
        """Return the ids of the ordinary tokens that have any of these ASCII characters."""
        tokens, wanted = self._codec.tokenizer.get_vocab(), set(characters)
        return sorted(at for token, at in tokens.items() if wanted & set(token) and not SPECIAL.match(token))

    def _unfamiliar(self, text: str) -> set[Seen]:
        return set(map(self._seen, set(plain(text)))) - {Seen.OFTEN}

    def _is_unreadable(self, atom: str, is_first: bool) -> bool:
        """Return whether to hide a word. A rare letter is left to the model, except in a name."""
        found = self._unfamiliar(atom)
        return Seen.NEVER in found or (bool(found) and atom[0].isupper() and not is_first)

    def _look_up(self, character: str) -> Seen:
        if character.isspace() or character == HOLE:
            return Seen.OFTEN
        if category(character) in ("Cc", "Co", "Cn"):
            return Seen.NEVER
        # Byte-level BPE has a token for every ASCII sign, seen or not.
        if character in RARE_SIGNS and self._is_merged and character not in self._characters:
            return Seen.NEVER
        ids = self._codec.inner_ids(f" {character}")
        written = self._codec.inner_text(ids).strip()
        # A tokenizer may lower the case, or narrow a Chinese comma. It may not turn "½" into "1⁄2".
        is_respelled = written and (PUNCTUATION.match(character) or written.lower() == character.lower())
        if written != character and not is_respelled:
            return Seen.NEVER
        # Alone, a character may be in bytes though it is part of common tokens.
        if not any(BROKEN in self._codec.piece(token) for token in ids) or character in self._characters:
            return Seen.OFTEN
        if not WORD_CHARACTER.match(character):
            return Seen.NEVER if self._is_merged and not PUNCTUATION.match(character) else Seen.OFTEN
        is_known_script = any(self._scripts[script] >= MIN_SCRIPT_TOKENS for script in scripts_of(character))
        if is_known_script or self._is_own_letter(character):
            return Seen.RARELY if self._is_merged else Seen.OFTEN
        return Seen.NEVER

    @cached_property
    def _is_merged(self) -> bool:
        return len(self._codec.tokenizer) >= MIN_MERGED_VOCABULARY

    @cached_property
    def _texts(self) -> list[str]:
        """The texts of the ordinary tokens. A lone ASCII character says nothing of what the model saw."""
        return [
            text if (text := token.lstrip("Ġ▁")).isascii() else self._codec.piece(at)
            for token, at in self._codec.tokenizer.get_vocab().items()
            if not (SPECIAL.fullmatch(token) or (len(token) == 1 and token.isascii()))
        ]

    @cached_property
    def _characters(self) -> set[str]:
        return set("".join(self._texts)) - {BROKEN}

    @cached_property
    def _scripts(self) -> Counter[str]:
        return Counter(script for text in self._texts if not text.isascii() for script in scripts_of(text))

    def _is_own_letter(self, character: str) -> bool:
        """Return whether it is of the source language's script. Without a language, any letter may be."""
        language = parse_language(self._language) if self._language else None
        script = language.maximize().script if language else None
        if script is None:
            return True
        names = ["Inherited", *SCRIPTS.get(script, script).split()]
        try:
            return any(regex.match(rf"\p{{scx={name}}}", character) for name in names)
        except regex.error:  # a script's variant, which Unicode does not tell apart
            return True

"""Teaching a model to carry placeholders from the source to their place in the translation.

A placeholder stands for a word (a link, `{name}`, a glossary term) and takes its leading space with it. Saved
models depend on this form, and on which ids are taught.

`PlaceholderTeacher` edits token ids at random, anew in every epoch. `MaskedVariables` replaces the format
variables of a pair once, as its text is encoded, because a tokenizer without `{` would lose them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import regex
from transformers import PreTrainedTokenizerBase
from xxhash import xxh3_64_intdigest

from crossdec.data.augmentation import Ids
from crossdec.text.form import SPACED_WORD, UNSPACED
from crossdec.text.protection import protect
from crossdec.text.segment import HOLE, Kind, Segment

SHARE = 0.04  # of the pairs
LEXICON_BUDGET = 3_000_000  # word pairs counted: a second or two
MIN_DICE = 0.3
COMMON = 0.08  # a word in a larger share of the sentences is grammar, which no placeholder stands for

# U+FFFD is how a token that holds part of a character decodes.
STARTS_WORD = regex.compile(rf" [\w\ufffd]|[{UNSPACED}]")
CONTINUES_WORD = regex.compile(r"[\w\ufffd]")
NAMES_A_THING = regex.compile(rf"\w{{3}}|[\d{UNSPACED}]")

LITERAL_ONE_IN = 4  # of the pairs with variables, these keep their letters, for `generate()` on plain text
VARIABLE = regex.compile(r"%(?:\(\w+\))?[-+#$*.\d]*\w+|\{[^{}]*\}")
PERCENT = regex.compile(r"%(?![\s,;:)]|\.(?![\d*])|$)")
LEAD = "0"  # a tokenizer treats a text's start apart from the rest, so later text is encoded after this

Frame = tuple[Ids, Ids]  # the ids before and after a text's own


class Word(NamedTuple):
    text: str
    start: int  # token positions
    end: int

    def through(self, last: "Word") -> range:
        return range(self.start, last.end)


class PairEdit(NamedTuple):
    """The same phrase on both sides, as token ranges. An empty one is a place to insert."""

    source: range
    target: range


def word_placeholders(placeholder_ids: Sequence[int]) -> list[int]:
    """Return the first half of a config's ids. Older models learnt the rest as pairs of tags."""
    return list(placeholder_ids[: (len(placeholder_ids) + 1) // 2])


class PlaceholderTeacher:
    """Puts placeholders on matching words of a few training pairs, and returns the others untouched.

    Pass `pairs`, the corpus as (source ids, target ids) in a fixed random order. From the first few thousand
    it learns which words translate each other. Without them it has only the words that both sides spell
    alike, which are few, and none between two scripts.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        placeholder_ids: Sequence[int],
        *,
        pairs: Iterable[tuple[Ids, Ids]] = (),
        share: float = SHARE,
    ) -> None:
        self.word_ids = word_placeholders(placeholder_ids)
        self.share = share if self.word_ids else 0.0
        lead = tokenizer(LEAD, add_special_tokens=False)["input_ids"]
        rows = [lead, *([*lead, token] for token in range(len(tokenizer)))]
        first, *texts = tokenizer.batch_decode(rows, skip_special_tokens=True)
        self.pieces = [text[len(first) :] for text in texts]  # empty for a special token
        self.lexicon, self.common = self._learn(pairs)

    def __call__(self, source_ids: Ids, target_ids: Ids, rng: np.random.Generator) -> tuple[Ids, Ids]:
        """Return the pair to train on, at most one token longer on each side.

        Both sides end in <eos>, and either may start with a language tag.
        """
        if rng.random() >= self.share:
            return source_ids, target_ids
        edits = self._choose_edits(source_ids, target_ids, rng)
        # Translator numbers from the first id, so those get the most practice.
        first = 0 if rng.random() < 0.6 else int(rng.integers(len(self.word_ids)))
        ids = self.word_ids[first:] + self.word_ids[:first]
        marks = list(zip(sorted(edits, key=lambda edit: edit.source.start), ids, strict=False))
        return (
            _apply(source_ids, [(edit.source, mark) for edit, mark in marks]),
            _apply(target_ids, [(edit.target, mark) for edit, mark in marks]),
        )

    def _choose_edits(self, source_ids: Ids, target_ids: Ids, rng: np.random.Generator) -> list[PairEdit]:
        """Choose a few words that translate each other, or else a place to insert a placeholder."""
        source, target = self._words(source_ids), self._words(target_ids)
        links = self._align(source, target)
        things = [i for i in links if self._is_thing(source[i]) and self._is_thing(target[links[i]])]
        edits: list[PairEdit] = []
        things = rng.permutation(things).tolist()
        if rng.random() < 0.5:  # a number that a model garbles is tried again as a placeholder
            things.sort(key=lambda i: not source[i].text.isdigit())
        for i in things[: rng.geometric(0.4)]:
            j = links[i]  # at times the articles before the two words go too
            article = i and j and rng.random() < 0.4
            back = 1 if article and (source[i - 1].text, target[j - 1].text) in self.lexicon else 0
            edit = PairEdit(source[i - back].through(source[i]), target[j - back].through(target[j]))
            firsts = source_ids[edit.source.start], target_ids[edit.target.start]
            if not all(STARTS_WORD.match(self.pieces[token]) for token in firsts):
                continue  # the second half of "l'eau" or "T-shirt"
            if not any(_overlap(edit.source, e.source) or _overlap(edit.target, e.target) for e in edits):
                edits.append(edit)
        if source and target and (not edits or rng.random() < 0.1):  # as in "{user}: ..." or "... {link}"
            starts = [int(not self.pieces[ids[0]]) for ids in (source_ids, target_ids)]  # after a tag
            ends = [len(source_ids) - 1, len(target_ids) - 1]
            i, j = (starts, ends, [source[-1].end, target[-1].end])[rng.integers(3)]
            edits.append(PairEdit(range(i, i), range(j, j)))
        return edits

    def _align(self, source: list[Word], target: list[Word]) -> dict[int, int]:
        """Link words one to one, the likeliest link first (competitive linking; Melamed, 2000)."""
        candidates = [
            (2.0 if a == b else self.lexicon.get((a, b), 0.0), i, j)
            for (a, i), (b, j) in product(_single_words(source), _single_words(target))
        ]
        links: dict[int, int] = {}
        for _, i, j in sorted((one for one in candidates if one[0]), reverse=True):
            if i not in links and j not in links.values():
                links[i] = j
        return links

    def _learn(self, pairs: Iterable[tuple[Ids, Ids]]) -> tuple[dict[tuple[str, str], float], set[str]]:
        """Return Dice's coefficient of the words that keep appearing together, and the commonest words."""
        together: Counter[tuple[str, str]] = Counter()
        sources: Counter[str] = Counter()
        targets: Counter[str] = Counter()
        seen = spent = 0
        for pair in pairs:
            source, target = ({word.text for word in self._words(ids)} for ids in pair)
            together.update(product(source, target))
            sources.update(source)
            targets.update(target)
            seen, spent = seen + 1, spent + 100 + len(source) * len(target)  # 100: finding the words
            if spent >= LEXICON_BUDGET:
                break
        lexicon: dict[tuple[str, str], float] = {}
        for (a, b), count in together.items():
            if count >= 3 and (dice := 2 * count / (sources[a] + targets[b])) >= MIN_DICE:
                lexicon[a, b] = lexicon[b, a] = max(dice, lexicon.get((a, b), 0.0))  # for either direction
        common = {word for side in (sources, targets) for word, n in side.items() if n > COMMON * seen}
        return lexicon, common

    def _words(self, ids: Sequence[int]) -> list[Word]:
        words: list[Word] = []
        for position, token in enumerate(ids):
            piece = self.pieces[token]
            continues = CONTINUES_WORD.match(piece)
            if STARTS_WORD.match(piece) or (continues and not (words and words[-1].end == position)):
                words.append(Word(piece.strip().casefold(), position, position + 1))
            elif continues:
                words[-1] = Word(words[-1].text + piece.casefold(), words[-1].start, position + 1)
            elif piece == " ":  # the space before a word that has no token with a space in it
                words.append(Word("", position, position + 1))
        return [word for word in words if word.text]

    def _is_thing(self, word: Word) -> bool:
        return word.text not in self.common and bool(NAMES_A_THING.match(word.text))


def _single_words(words: list[Word]) -> list[tuple[str, int]]:
    """Return the text and the index of each word that occurs only once."""
    counts = Counter(word.text for word in words)
    return [(word.text, index) for index, word in enumerate(words) if counts[word.text] == 1]


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _apply(ids: Ids, marks: list[tuple[range, int]]) -> Ids:
    ids = list(ids)
    for place, placeholder in sorted(marks, key=lambda mark: (mark[0].start, mark[0].stop), reverse=True):
        ids[place.start : place.stop] = [placeholder]
    return ids


def may_have_variables(text: str) -> bool:
    """Test quickly for a brace, or a percent sign that is not an ordinary percentage."""
    return "{" in text or ("%" in text and bool(PERCENT.search(text)))


def format_variables(text: str) -> list[str]:
    """Return the text's format variables, such as `%s` and `{name}`, also those inside a longer span."""
    spans = protect(text).spans if may_have_variables(text) else ()
    words = (span.text for span in spans if span.kind is Kind.WORD and "://" not in span.text)
    return [variable for word in words for variable in VARIABLE.findall(word)]


def invents_variables(source: str, target: str) -> bool:
    """Whether the target has a variable that the source lacks, as "%d fichier" beside "One file"."""
    given, written = format_variables(source), format_variables(target)
    return len(written) > len(given) and not set(written) <= set(given)


class MaskedVariables:
    """Encodes a pair with placeholders for its format variables, as a translator will present them.

    A model that trained only on their letters would write those letters where none belong.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, placeholders: Ids, frames: list[Frame]) -> None:
        self.tokenizer, self.ids, self.frames = tokenizer, word_placeholders(placeholders), frames
        self.lead = self._ids_of(LEAD)

    def encode(self, source: str, target: str) -> tuple[Ids, Ids] | None:
        """Return the ids of both sides, or None for a pair that stays as it is."""
        if not format_variables(source) or xxh3_64_intdigest(source.encode()) % LITERAL_ONE_IN == 0:
            return None
        ours, theirs = protect(source), protect(target)
        if any(span.kind is not Kind.WORD for span in ours.spans) or len(ours.spans) > len(self.ids):
            return None
        if sorted(span.text for span in ours.spans) != sorted(span.text for span in theirs.spans):
            return None
        waiting: dict[str, list[int]] = {}
        for span, placeholder in zip(ours.spans, self.ids, strict=False):
            waiting.setdefault(span.text, []).append(placeholder)
        in_target = [waiting[span.text].pop(0) for span in theirs.spans]
        return self._fill(ours, self.ids, *self.frames[0]), self._fill(theirs, in_target, *self.frames[1])

    def _fill(self, masked: Segment, placeholders: Ids, before: Ids, after: Ids) -> Ids:
        """Return the ids of one side, with a placeholder in each of its holes."""
        first, *rest = masked.text.split(HOLE)
        ids = self._ids_of(first.strip()) if first.strip() else []
        for placeholder, text in zip(placeholders, rest, strict=False):
            space = " " if SPACED_WORD.match(text) else ""
            ids += [placeholder, *self._ids_of(LEAD + space + text.rstrip())[len(self.lead) :]]
        return before + ids + after

    def _ids_of(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

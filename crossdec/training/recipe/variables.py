"""Format variables, such as `%s` and `{name}`, in training pairs.

A translator hides them behind placeholders. A model that trained only on their letters would write those
letters where none belong, so it trains on most of them in the form in which it will meet them.
"""

import re

from transformers import PreTrainedTokenizerBase
from xxhash import xxh3_64_intdigest

from crossdec.data.placeholders import word_placeholders
from crossdec.text.masking import mask
from crossdec.text.spans import HOLE, Kind, Masked
from crossdec.text.words import SPACED_WORD

Frame = tuple[list[int], list[int]]  # the ids before and after a text's own

LITERAL_ONE_IN = 4  # these pairs keep their letters, for `generate()` on plain text
PERCENT = re.compile(r"%(?![\s,;:)]|\.(?![\d*])|$)")
LEAD = "0"  # a tokenizer treats a text's start apart from the rest, so later text is encoded after this


def may_have_variables(text: str) -> bool:
    """A quick test that passes over ordinary percentages."""
    return "{" in text or ("%" in text and bool(PERCENT.search(text)))


def variables(text: str) -> list[str]:
    spans = mask(text).spans if may_have_variables(text) else ()
    return [span.text for span in spans if span.kind is Kind.WORD and {"%", "{"} & set(span.text[:2])]


def invents_variables(source: str, target: str) -> bool:
    """As in a plural form: "One file" beside "%d fichier"."""
    if not (written := variables(target)):
        return False
    given = variables(source)
    return len(written) > len(given) and not set(written) <= set(given)


class MaskedVariables:
    """Encodes a pair with placeholders for its variables, in the form that data/placeholders.py teaches."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, placeholders: list[int], frames: list[Frame]
    ) -> None:
        self.tokenizer, self.ids, self.frames = tokenizer, word_placeholders(placeholders), frames
        self.lead = self.bare(LEAD)

    def encode(self, source: str, target: str) -> tuple[list[int], list[int]] | None:
        """None for a pair that stays as it is."""
        if not variables(source) or xxh3_64_intdigest(source.encode()) % LITERAL_ONE_IN == 0:
            return None
        ours, theirs = mask(source), mask(target)
        if any(span.kind is not Kind.WORD for span in ours.spans) or len(ours.spans) > len(self.ids):
            return None
        if sorted(span.text for span in ours.spans) != sorted(span.text for span in theirs.spans):
            return None
        waiting: dict[str, list[int]] = {}
        for span, placeholder in zip(ours.spans, self.ids, strict=False):
            waiting.setdefault(span.text, []).append(placeholder)
        in_target = [waiting[span.text].pop(0) for span in theirs.spans]
        return self.side(ours, self.ids, *self.frames[0]), self.side(theirs, in_target, *self.frames[1])

    def side(self, masked: Masked, placeholders: list[int], before: list[int], after: list[int]) -> list[int]:
        first, *rest = masked.text.split(HOLE)
        ids = self.bare(first.strip()) if first.strip() else []
        for placeholder, text in zip(placeholders, rest, strict=False):
            space = " " if SPACED_WORD.match(text) else ""
            ids += [placeholder, *self.bare(LEAD + space + text.rstrip())[len(self.lead) :]]
        return before + ids + after

    def bare(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

"""The characters that a tokenizer cannot write. T5's lacks í, ñ, {, < and every script but Latin."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from crossdec.direction import adds_tags

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

SIDES = ("text", "text_target")  # Marian tokenizes the two differently


def unknown_characters(
    tokenizer: "PreTrainedTokenizerBase", texts: Iterable[str], sides: Iterable[str] = SIDES
) -> Counter[str]:
    """How often `texts` hold each character that becomes `<unk>` in a source (`text`) or a `text_target`."""
    counts: Counter[str] = Counter()
    if tokenizer.unk_token_id is not None:
        for text in texts:
            counts.update(unicodedata.normalize("NFC", text))
    unknown: Counter[str] = Counter()
    # Those that add tags tokenize both sides alike, and may refuse a target until they know its language.
    for side in () if not counts else ["text"] if adds_tags(tokenizer) else sides:
        encoded = tokenizer(**{side: list(counts)}, add_special_tokens=False)["input_ids"]
        found = zip(counts.items(), encoded, strict=True)
        unknown |= Counter(dict(entry for entry, ids in found if tokenizer.unk_token_id in ids))
    return unknown

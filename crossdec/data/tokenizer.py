"""Our lossless tokenizer, byte-level BPE over NFC text, and what other people's tokenizers need."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerBase, TokenizersBackend

from crossdec.configuration import CrossDecConfig
from crossdec.direction import adds_tags
from crossdec.errors import InputError, InputTypeError

if TYPE_CHECKING:
    import pyarrow as pa

SOS, PAD, EOS = "<sos>", "<pad>", "<eos>"
# Spare tokens: a model can be taught them later without a new vocabulary.
PLACEHOLDERS = [f"<placeholder_{index}>" for index in range(16)]
LANGUAGE_TAGS = [f"<language_{index}>" for index in range(32)]
SPECIAL_TOKENS = [SOS, PAD, EOS, *PLACEHOLDERS, *LANGUAGE_TAGS]
BYTES = 256
SMALLEST_VOCABULARY = len(SPECIAL_TOKENS) + BYTES
MAX_WORDS = 500_000  # whose ids a WordEncoder remembers

# No piece crosses these bounds. Marks and joiners belong to their word, or Hindi would fall apart at
# every vowel. Digits stand alone, so that any number can be copied.
WORD = r" ?[\p{L}\p{M}\x{200C}\x{200D}]+| ?\p{N}| ?[^\s\p{L}\p{M}\p{N}]+|\s+(?!\S)|\s+"


def train_tokenizer(texts: Iterable[str], vocab_size: int = 8000) -> PreTrainedTokenizerBase:
    """Learn a tokenizer of at most `vocab_size` tokens. Any text decodes to its NFC form.

    It always has the 256 bytes and 51 special tokens, so a `vocab_size` from 256 to 307 gives plain bytes.
    """
    if isinstance(texts, str):
        raise InputTypeError("texts must be an iterable of strings, not one string.")
    if vocab_size < BYTES:
        raise InputError(f"vocab_size={vocab_size} is too small: {BYTES} gives one token for each byte.")

    tokenizer = Tokenizer(models.BPE())
    # A space goes before the text and comes off in decoding, so a first word has the pieces of any other.
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Prepend(" ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORD), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    trainer = trainers.BpeTrainer(
        vocab_size=max(vocab_size, SMALLEST_VOCABULARY),
        min_frequency=2,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = _ending_with(EOS, tokenizer)
    wrapped = wrap(tokenizer, bos=SOS, pad=PAD, eos=EOS)
    wrapped.model_max_length = CrossDecConfig.max_position_embeddings
    return wrapped


def limit_length(tokenizer: PreTrainedTokenizerBase, positions: int) -> None:
    """Make `truncation=True` cut a text to what a model with this many positions can read."""
    # Another family's lower limit is the length that it was trained on.
    is_ours = tokenizer.bos_token == SOS
    tokenizer.model_max_length = positions if is_ours else min(tokenizer.model_max_length, positions)


def spare_ids(tokenizer: PreTrainedTokenizerBase, tokens: list[str]) -> list[int]:
    """Return the ids of those of `tokens` that this tokenizer has. Other people's tokenizers have none."""
    added = tokenizer.get_added_vocab()
    return [added[token] for token in tokens if token in added]


def unknown_characters(
    tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], sides: Iterable[str] = ("text", "text_target")
) -> Counter[str]:
    """Count the characters of `texts` that become `<unk>`, as í, ñ, { and all of Cyrillic do in T5's.

    `sides` names the tokenizer's arguments to try, since Marian tokenizes sources and targets differently.
    """
    counts: Counter[str] = Counter()
    if tokenizer.unk_token_id is not None:
        for text in texts:
            counts.update(unicodedata.normalize("NFC", text))
    unknown: Counter[str] = Counter()
    if not counts:
        return unknown
    # Those that add tags tokenize both sides alike, and may refuse a target until they know its language.
    for side in ["text"] if adds_tags(tokenizer) else sides:
        encoded = tokenizer(**{side: list(counts)}, add_special_tokens=False)["input_ids"]
        found = zip(counts.items(), encoded, strict=True)
        unknown |= Counter(dict(entry for entry, ids in found if tokenizer.unk_token_id in ids))
    return unknown


def adopt_tokenizer(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """Return someone else's tokenizer, made to end each text with an end token and to pad with another."""
    eos = tokenizer.eos_token or tokenizer.sep_token or EOS
    pad = PAD if tokenizer.pad_token in (None, eos) else tokenizer.pad_token
    ends_texts = tokenizer.convert_ids_to_tokens(tokenizer(text_target="a")["input_ids"])[-1:] == [eos]
    if not isinstance(tokenizer, TokenizersBackend):
        if not ends_texts or pad != tokenizer.pad_token:
            raise InputError(
                f"A {type(tokenizer).__name__} must pad, and end each text with {eos}; choose another."
            )
        return tokenizer

    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.add_special_tokens([eos, pad])
    if not ends_texts:
        backend.post_processor = _ending_with(eos, backend)
    return wrap(backend, bos=tokenizer.bos_token, pad=pad, eos=eos, unk=tokenizer.unk_token)


def _ending_with(eos: str, backend: Tokenizer) -> processors.TemplateProcessing:
    return processors.TemplateProcessing(
        single=["$A", eos], pair=["$A", eos, "$B", eos], special_tokens=[(eos, backend.token_to_id(eos))]
    )


def wrap(
    backend: Tokenizer, *, bos: str | None, pad: str, eos: str, unk: str | None = None
) -> TokenizersBackend:
    """Return `backend` as a transformers tokenizer that changes no text and reads no special token in it."""
    return TokenizersBackend(
        tokenizer_object=backend,
        bos_token=bos,
        pad_token=pad,
        eos_token=eos,
        unk_token=unk,
        split_special_tokens=True,  # a literal "<eos>" in the text stays text
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
    )


class WordEncoder:
    """Encodes a large corpus as one of our tokenizers does, but tokenizes each distinct word only once.

    No piece crosses a space, so a text's ids are those of its words end to end. It is not thread-safe.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True
        self.known: dict[str, list[int]] = {}

    @staticmethod
    def suits(tokenizer: PreTrainedTokenizerBase) -> bool:
        """Whether `tokenizer` splits text as ours do, and has no added word that could span a space."""
        return (
            tokenizer.is_fast
            and tokenizer.split_special_tokens
            and _splitting(tokenizer.backend_tokenizer) == _splitting(train_tokenizer([]).backend_tokenizer)
            and all(token.special for token in tokenizer.added_tokens_decoder.values())
        )

    def __call__(self, texts: list[str], before: list[int], after: list[int]) -> "pa.ListArray":
        """Return each text's ids, between the ids `before` and `after`."""
        import pyarrow as pa  # only training needs it
        import pyarrow.compute as pc

        # White space that runs on over a space is one piece, so such a text goes in whole, as one long word.
        whole = pa.array(texts, pa.large_string())
        split = pc.split_pattern(whole, " ")
        uneven = pc.match_substring_regex(whole, r"(^|[\s\p{Z}\x0b\x85]) | $").to_numpy(zero_copy_only=False)
        if uneven.any():
            split = pc.if_else(uneven, pa.ListArray.from_arrays(np.arange(len(texts) + 1), whole), split)
        words = split.flatten().dictionary_encode()
        table = pa.array([*self._encode(words.dictionary.to_pylist()), before, after], pa.list_(pa.int32()))

        counts = split.value_lengths().to_numpy() + 2
        ends = np.cumsum(counts)
        rows = np.full(ends[-1], -1)  # of `table`, for each text: before, its words, after
        rows[ends - counts], rows[ends - 1] = len(table) - 2, len(table) - 1
        rows[rows < 0] = words.indices.to_numpy()
        pieces = table.take(rows)
        return pa.ListArray.from_arrays(pieces.offsets.take(np.concatenate([[0], ends])), pieces.flatten())

    def _encode(self, words: list[str]) -> list[list[int]]:
        if len(self.known) > MAX_WORDS:
            self.known.clear()
        new = [word for word in words if word not in self.known]
        encodings = self.backend.encode_batch_fast(new, add_special_tokens=False)
        self.known |= {word: encoding.ids for word, encoding in zip(new, encodings, strict=True)}
        return [self.known[word] for word in words]


def _splitting(backend: Tokenizer) -> list[bytes | None]:
    return [
        None if step is None else step.__getstate__() for step in (backend.normalizer, backend.pre_tokenizer)
    ]

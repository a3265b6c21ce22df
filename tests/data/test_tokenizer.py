import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from running import demo_pairs
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoTokenizer, TokenizersBackend

from crossdec import train_tokenizer
from crossdec.data.tokenizer import LANGUAGE_TAGS, PLACEHOLDERS, SPECIAL_TOKENS, adopt_tokenizer, spare_ids

HINDI = "हिन्दी भारत की राजभाषा है"
TEXTS = [text for pair in demo_pairs() for text in pair] + [HINDI] * 20
AWKWARD = st.lists(
    st.text() | st.sampled_from([*SPECIAL_TOKENS[:4], " ", "\t", "\r\n", " .", "e\u0301"])
).map("".join)


def reloaded(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module", params=["fresh", "reloaded", "bytes"])
def tokenizer(request, tmp_path_factory):
    tokenizer = train_tokenizer(iter(TEXTS), vocab_size=256 if request.param == "bytes" else 700)
    if request.param == "reloaded":
        for _ in range(2):
            tokenizer = reloaded(tokenizer, tmp_path_factory.mktemp("tokenizer"))
    return tokenizer


@settings(max_examples=200)
@given(text=AWKWARD)
@example(text="")
@example(text="  two  spaces  ")
@example(text="\u0301 starts with a mark")
@example(text="👩‍👩‍👧 🇫🇷 \x00 \ufeff don't , stop")
@example(text="<sos><eos> <pad> <placeholder_0><language_1>")
def test_any_text_decodes_to_its_nfc_form(tokenizer, text):
    ids = tokenizer(text)["input_ids"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == unicodedata.normalize("NFC", text)
    assert ids[-1] == 2
    assert all(token >= len(SPECIAL_TOKENS) for token in ids[:-1])
    assert tokenizer(text_target=unicodedata.normalize("NFD", text))["input_ids"] == ids


def test_the_special_ids_are_fixed(tokenizer):
    assert tokenizer.convert_tokens_to_ids(["<sos>", "<pad>", "<eos>"]) == [0, 1, 2]
    assert (tokenizer.bos_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id) == (0, 1, 2)
    assert spare_ids(tokenizer, PLACEHOLDERS + LANGUAGE_TAGS) == list(range(3, 51))
    assert tokenizer.decode([0, 3, 20, 50, 2, 1], skip_special_tokens=True) == ""
    assert set(tokenizer("a")) == {"input_ids", "attention_mask"}


def test_truncation_cuts_to_the_default_models_positions(tmp_path):
    tokenizer = reloaded(train_tokenizer(TEXTS, vocab_size=256), tmp_path)
    assert len(tokenizer("a" * 2000, truncation=True)["input_ids"]) == 1024


def test_combining_marks_stay_in_their_word():
    tokenizer = train_tokenizer(TEXTS, vocab_size=2000)
    pieces = [tokenizer.decode([token]) for token in tokenizer(HINDI)["input_ids"][:-1]]
    assert pieces == HINDI.split()


def test_the_vocabulary_goes_down_to_bytes():
    tokenizer = train_tokenizer(TEXTS, vocab_size=256)
    assert len(tokenizer) == 307
    assert len(tokenizer("Je vais très bien")["input_ids"]) == len(" Je vais très bien".encode()) + 1
    assert len(train_tokenizer(TEXTS, vocab_size=400)) == 400
    with pytest.raises(ValueError, match="vocab_size=255"):
        train_tokenizer(TEXTS, vocab_size=255)


@pytest.mark.parametrize("style", ["gpt2", "bert"])
def test_an_adopted_tokenizer_ends_texts_and_pads_with_another_token(style, tmp_path):
    backend = Tokenizer(models.WordLevel({"[UNK]": 0, "[CLS]": 1, "[END]": 2, "a": 3}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    if style == "bert":
        backend.post_processor = processors.BertProcessing(("[END]", 2), ("[CLS]", 1))
    ending = {"sep_token" if style == "bert" else "eos_token": "[END]"}
    tokenizer = reloaded(adopt_tokenizer(TokenizersBackend(tokenizer_object=backend, **ending)), tmp_path)
    start = [1] * (style == "bert")
    assert tokenizer(["a a", "a"], padding=True)["input_ids"] == [[*start, 3, 3, 2], [*start, 3, 2, 4]]
    assert tokenizer.eos_token_id == 2

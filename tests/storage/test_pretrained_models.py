"""Real weights from the Hub, against transformers' own classes."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from crossdec.data.tokenizer import unknown_characters
from crossdec.storage.loading import load_model, save_model
from crossdec.storage.vocabulary import add_characters
from crossdec.translation.translator import choose_direction

T5 = "google-t5/t5-small"
SENTENCES = ["The bridge will close on Monday.", "Thank you."]
NEWS = [
    "The town's only bridge will close on Monday for six weeks of repairs, the council said.",
    "A baker in Lyon has won the prize for the best baguette.",
]


@pytest.mark.parametrize(
    ("name", "word"),
    [
        pytest.param(T5, "pont", marks=pytest.mark.heavy),
        pytest.param("google/flan-t5-small", "pont", marks=pytest.mark.slow),
        pytest.param("facebook/bart-large-cnn", "bridge", marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_the_logits_and_the_tokens_are_the_originals(name, word):
    ours, tokenizer = load_model(name, device="cpu")
    theirs = AutoModelForSeq2SeqLM.from_pretrained(name)
    texts = [f"translate English to French: {text}" for text in SENTENCES] if "t5" in name else NEWS
    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    if "t5" in name:
        sources = choose_direction(ours.config, "en", "fr").encode_sources(tokenizer, SENTENCES)
        assert tokenizer.pad({"input_ids": sources})["input_ids"] == inputs["input_ids"].tolist()
    for beams in (1, 4):
        ids = [
            model.generate(**inputs, num_beams=beams, min_length=0, max_length=12) for model in (ours, theirs)
        ]
        assert ids[0].tolist() == ids[1].tolist()
        assert word in tokenizer.decode(ids[0][0])
    found, expected = (model(**inputs, decoder_input_ids=ids[1]).logits for model in (ours, theirs))
    assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


@pytest.mark.heavy
@torch.no_grad()
def test_t5_learns_to_write_the_characters_that_it_lacks(tmp_path):
    model, tokenizer = load_model(T5, device="cpu")
    text, known = "Ê {año} así, 猫", tokenizer(["Un été <extra_id_0>."], return_tensors="pt")
    assert set(unknown_characters(tokenizer, [text])) == set("Ê{ñ}í猫")
    before = model(**known, decoder_input_ids=known["input_ids"]).logits

    save_model(tmp_path, model, add_characters(model, tokenizer, [text]))
    model, extended = load_model(tmp_path, device="cpu")
    assert extended.decode(extended(text)["input_ids"], skip_special_tokens=True) == text
    assert extended("Un été <extra_id_0>.")["input_ids"] == known["input_ids"][0].tolist()
    after = model(**known, decoder_input_ids=known["input_ids"]).logits
    torch.testing.assert_close(after[..., : len(tokenizer)], before[..., : len(tokenizer)])

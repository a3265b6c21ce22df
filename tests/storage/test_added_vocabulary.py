import copy

import pytest
import torch
from originals import ENGLISH, FRENCH, KINDS, save_original, save_ours

from crossdec.data.tokenizer import unknown_characters
from crossdec.direction import Direction
from crossdec.storage.loading import load_model
from crossdec.storage.vocabulary import add_characters, add_language

NEW = ["the ŋaɓa cat", "ŋŋɓ le chaŧ ɓ", "猫猫 dort"]


def reloaded(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return load_model(folder)


def encode(model, tokenizer, source, target, texts):
    direction = Direction.choose(model.config, source, target)
    return direction.encode_sources(tokenizer, texts), direction.encode_targets(tokenizer, texts)


def label_logits(model, tokenizer, source, target):
    """The logit of each token of a known sentence, which does not depend on how tokens are numbered."""
    input_ids, labels = map(torch.tensor, encode(model, tokenizer, source, target, ["le chat dort"]))
    return model(input_ids=input_ids, labels=labels).logits.gather(-1, labels[..., None])


@pytest.mark.heavy
@pytest.mark.parametrize("kind", KINDS)
def test_added_characters_decode_exactly_and_change_nothing_else(kind, tmp_path):
    model, tokenizer = load_model(save_original(kind, tmp_path))
    _, source, target = KINDS[kind]
    before = label_logits(model, tokenizer, source, target)
    assert not unknown_characters(tokenizer, [*ENGLISH, *FRENCH, "de\u0301ja\u0300"])
    unknown = unknown_characters(tokenizer, NEW)
    assert unknown == {"ŋ": 3, "ɓ": 3, "ŧ": 1, "猫": 2}

    tokenizer = add_characters(model, tokenizer, unknown)
    for m, t in [(model, copy.deepcopy(tokenizer)), reloaded(model, tokenizer, tmp_path / "out")]:
        assert not unknown_characters(t, NEW)
        sources, targets = encode(m, t, source, target, NEW)
        assert t.batch_decode(targets, skip_special_tokens=True) == NEW
        assert all(t.unk_token_id not in ids and max(ids) < m.config.vocab_size for ids in sources)
        torch.testing.assert_close(label_logits(m, t, source, target), before)
        assert m.lm_head.weight is m.get_encoder().embed_tokens.weight
    for file in (tmp_path / "out").glob("*.json"):
        assert "crossdec-tokenizer-" not in file.read_text()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "code"),
    [("opus-multi", "br"), ("mbart25", "br_FR"), ("mbart50", "br"), ("m2m100", "br"), ("nllb", "bre_Latn")],
)
def test_an_added_language_survives_more_characters_and_saving(kind, code, tmp_path):
    model, tokenizer = load_model(save_original(kind, tmp_path))
    _, source, target = KINDS[kind]
    before = label_logits(model, tokenizer, source, target)
    if code == "br":
        tokenizer = add_characters(model, add_language(model, tokenizer, code), "ŋ")
    else:
        tokenizer = add_language(model, add_characters(model, tokenizer, "ŋ"), code)
    model, tokenizer = reloaded(model, tokenizer, tmp_path / "out")

    tags = model.config.language_token_ids
    assert len(set(tags.values())) == len(tags)
    assert all(name in tokenizer.convert_ids_to_tokens(index) for name, index in tags.items())
    assert tokenizer.decode([tags[code]], skip_special_tokens=True) == ""
    sources, targets = encode(model, tokenizer, source if "opus" in kind else code, code, ["the ŋ bread"])
    assert sources[0].count(tags[code]) == 1
    assert tokenizer.batch_decode(targets, skip_special_tokens=True) == ["the ŋ bread"]
    torch.testing.assert_close(label_logits(model, tokenizer, source, target), before)


def test_our_own_tokenizer_knows_every_character(tmp_path):
    model, tokenizer = load_model(save_ours(tmp_path))
    assert not unknown_characters(tokenizer, NEW)
    assert add_characters(model, tokenizer, "ŋ") is tokenizer

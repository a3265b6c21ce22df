"""Small random T5s, saved as the family's repositories are."""

import json

import pytest
import torch
import transformers
from models import shake
from originals import ENGLISH, FRENCH, assert_same_function, change_json, saved_and_loaded, train_pieces
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import crossdec
from crossdec.cli import main
from crossdec.data.tokenizer import unknown_characters
from crossdec.storage.conversion import to_stock
from crossdec.storage.language_tags import add_prefixes
from crossdec.storage.loading import load_model
from crossdec.storage.shortlist import read_shortlist
from crossdec.translation.translator import choose_direction

SHAPE = {
    "vocab_size": 41,
    "d_model": 12,
    "d_kv": 5,
    "d_ff": 14,
    "num_layers": 3,
    "num_decoder_layers": 2,
    "num_heads": 3,
    "relative_attention_num_buckets": 4,
    "relative_attention_max_distance": 6,
    "decoder_start_token_id": 0,
}
GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
TASKS = {
    "summarization": {"prefix": "summarize: "},
    "translation_en_to_de": {"prefix": "translate English to German: "},
    "translation_en_to_fr": {"prefix": "translate English to French: "},
}


def t5(family="T5", **changes):
    torch.manual_seed(0)
    model_class = getattr(transformers, f"{family}ForConditionalGeneration")
    model = model_class(model_class.config_class(**{**SHAPE, **changes}))
    if changes.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    model.generation_config.update(no_repeat_ngram_size=2, min_length=8, max_length=10)
    return shake(model)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("T5", {}),
        ("T5", GATED),
        ("T5", {"feed_forward_proj": "gated-silu", "layer_norm_epsilon": 0.01}),
        ("MT5", GATED),
        ("MT5", {}),
        ("UMT5", GATED),
        ("UMT5", {}),
    ],
)
@pytest.mark.heavy
def test_each_t5_converts_and_exports_exactly(family, changes, tmp_path):
    original = t5(family, **changes)
    assert_same_function(crossdec.convert(original), original)

    original.save_pretrained(tmp_path / "original")
    converted = saved_and_loaded(crossdec.convert(tmp_path / "original"), tmp_path / "ours")
    assert converted.num_parameters() == original.num_parameters()
    assert_same_function(converted, original)

    back = saved_and_loaded(to_stock(converted), tmp_path / "back")
    assert (type(back), back.num_parameters()) == (type(original), original.num_parameters())
    assert_same_function(back, original)
    assert_same_function(crossdec.convert(tmp_path / "back"), original)
    # transformers 4 reads this field alone.
    saved = json.loads((tmp_path / "back" / "config.json").read_text())
    assert saved["tie_word_embeddings"] == changes.get("tie_word_embeddings", True)


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    texts = [*ENGLISH, *FRENCH, *(task["prefix"] for task in TASKS.values())]
    return train_pieces(texts, tmp_path_factory.mktemp("pieces") / "p.model")


@pytest.fixture
def folder(pieces, tmp_path):
    tokenizer = transformers.T5Tokenizer(
        [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces], extra_ids=0
    )
    t5(vocab_size=len(tokenizer), task_specific_params=TASKS).save_pretrained(tmp_path / "t5")
    tokenizer.save_pretrained(tmp_path / "t5")
    return tmp_path / "t5"


def sources(name, *languages):
    model, tokenizer = load_model(name)
    direction = choose_direction(model.config, *languages)
    return direction.encode_sources(tokenizer, ["the cat"])[0], direction.translates


@pytest.mark.heavy
def test_the_languages_choose_the_task_prefix(folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    french = tokenizer("translate English to French: the cat")["input_ids"], True
    assert sources(folder, "eng", "French") == sources(folder, None, "fr") == french
    assert sources(folder, None, None) == (tokenizer("the cat")["input_ids"], False)
    for languages, message in [(("fr", "en"), "en→de, en→fr, not fr→en"), (("en", None), "one of de, fr")]:
        with pytest.raises(ValueError, match=message):
            sources(folder, *languages)

    assert main(["convert", str(folder), str(tmp_path / "fixed"), "--target-lang", "fra"]) == 0
    assert main(["export", str(tmp_path / "fixed"), str(tmp_path / "back")]) == 0
    assert sources(tmp_path / "fixed", None, None) == sources(tmp_path / "back", "en", "fr") == french
    assert '"translate English to French: Your text."' in (tmp_path / "back" / "README.md").read_text()
    with pytest.raises(ValueError, match="no language es"):
        crossdec.convert(folder, source_lang="en", target_lang="es")


@pytest.mark.heavy
def test_convert_learns_a_shortlist_for_one_direction(folder, tmp_path, capsys):
    (corpus := tmp_path / "pairs.tsv").write_text("the cat\tle chat\nwe are\tnous sommes\n", "utf-8")
    command = ["convert", str(folder), str(tmp_path / "listed"), "--shortlist", str(corpus)]
    assert main(command) == 1
    assert "give --source-lang and --target-lang" in capsys.readouterr().err
    assert not (tmp_path / "listed").exists()

    assert main([*command, "--target-lang", "fr"]) == 0
    model, tokenizer = load_model(tmp_path / "listed")
    french = tokenizer(["le chat", "nous sommes"])["input_ids"]
    listed = read_shortlist(tmp_path / "listed", model.config)
    assert listed.always == {*french[0], *french[1]}
    assert listed.covered >= set(tokenizer("translate English to French: the cat we are")["input_ids"])


def test_a_new_direction_gets_a_prefix_in_the_same_words(folder):
    config = crossdec.convert(folder).config
    add_prefixes(config, [["en", "fr"], ["eng", "deu"], ["es", "gn"]])
    assert config.source_prefixes[2:] == [
        ["eng", "deu", "translate English to German: "],
        ["es", "gn", "translate Spanish to Guarani: "],
    ]


@pytest.mark.heavy
def test_madlad_has_tags_its_own_special_ids_and_no_shared_table(pieces, tmp_path):
    tags = ["<2fr>", "<2zh>", "<2zh_Hant>", "<2Latn>", "<2CA>", "<2translate>"]
    vocabulary = [(token, 0.0) for token in ("<unk>", "<s>", "</s>", *tags)] + pieces
    backend = Tokenizer(models.Unigram(vocabulary, unk_id=0))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    backend.save(str(tmp_path / "tokenizer.json"))
    special = {"unk_token": "<unk>", "pad_token": "<s>", "eos_token": "</s>", "extra_ids": 0}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "T5Tokenizer", **special}))
    original = t5(**GATED, vocab_size=len(vocabulary), pad_token_id=1, eos_token_id=2)
    original.save_pretrained(tmp_path)
    change_json(tmp_path / "config.json", tie_word_embeddings=False)
    weights = load_file(tmp_path / "model.safetensors")
    weights["decoder.embed_tokens.weight"] = weights.pop("shared.weight")
    save_file(weights, tmp_path / "model.safetensors")

    assert main(["convert", str(tmp_path), str(tmp_path / "ours")]) == 0
    for name in (tmp_path, tmp_path / "ours"):
        model, tokenizer = load_model(name)
        assert_same_function(model, original)
        assert list(model.config.language_token_ids) == ["fr", "zh", "zh_Hant"]
        assert sources(name, "en", "zh-TW") == (backend.encode("<2zh_Hant> the cat").ids, True)
        assert unknown_characters(tokenizer, ["the 猫"]) == {"猫": 1}
        with pytest.raises(ValueError, match="must be told the target language"):
            sources(name, None, None)


def test_byt5_needs_no_vocabulary_file(tmp_path):
    tokenizer, original = transformers.ByT5Tokenizer(), t5(**GATED, vocab_size=384)
    original.save_pretrained(tmp_path / "byt5")
    tokenizer.save_pretrained(tmp_path / "byt5")
    assert main(["convert", str(tmp_path / "byt5"), str(tmp_path / "ours")]) == 0
    model, saved = load_model(tmp_path / "ours")
    assert_same_function(model, original)
    assert sources(tmp_path / "ours", None, None) == (tokenizer("the cat")["input_ids"], False)
    assert not unknown_characters(saved, ["é 猫"])

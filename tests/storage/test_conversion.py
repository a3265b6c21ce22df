import copy
import itertools
import json
import shutil

import pytest
import torch
import transformers
from models import small_model
from originals import (
    CLASSES,
    FRENCH,
    KINDS,
    assert_same_function,
    change_json,
    marian_tokenizer,
    original_model,
    save_original,
    save_ours,
    saved_and_loaded,
)
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import crossdec
from crossdec.cli import main
from crossdec.direction import Direction
from crossdec.storage.conversion import to_stock
from crossdec.storage.loading import load_model
from crossdec.translation.translator import choose_direction

UNTIED = {"tie_word_embeddings": False}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *itertools.product(
            CLASSES, [{}, {**UNTIED, "scale_embedding": False, "activation_function": "swish"}]
        ),
        ("marian", {"share_encoder_decoder_embeddings": False}),
        ("marian", {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 50}),
        ("bart", {"encoder_layerdrop": 0.2}),
        ("marian", {"decoder_start_token_id": 1, "bos_token_id": None}),
        ("m2m_100", {"d_model": 21, "encoder_attention_heads": 3, "decoder_attention_heads": 7}),
    ],
)
@pytest.mark.heavy
def test_each_family_converts_and_exports_exactly(family, changes, tmp_path):
    original = original_model(family, **changes)
    assert_same_function(crossdec.convert(original), original)

    original.save_pretrained(tmp_path / "original")
    converted = saved_and_loaded(crossdec.convert(tmp_path / "original"), tmp_path / "ours")
    assert isinstance(converted, crossdec.CrossDecForConditionalGeneration)
    assert_same_function(converted, original)

    back = saved_and_loaded(to_stock(converted), tmp_path / "back")
    assert type(back) is type(original)
    assert_same_function(back, original)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("marian", {}),  # the paper's model
        ("marian", {**UNTIED, "d_model": 21, "encoder_attention_heads": 3, "decoder_attention_heads": 7}),
        ("marian", {"share_encoder_decoder_embeddings": False}),
        ("marian", {**UNTIED, "share_encoder_decoder_embeddings": True}),
        ("pegasus", {"normalize_before": True, "share_encoder_decoder_embeddings": False}),
        ("pegasus", {"normalize_before": True}),  # what `crossdec train` makes
        ("pegasus", {"normalize_before": True, "encoder_layers": 1, "activation_function": "gelu"}),
        ("pegasus", {"normalize_before": True, "position_embedding_type": "learned", "position_offset": 3}),
        ("pegasus", {"normalize_before": True, "sinusoid_layout": "fairseq", "position_offset": 2}),
        ("bart", {"normalize_embedding": True}),
        (
            "mbart",
            {"normalize_embedding": True, "normalize_before": True, "position_embedding_type": "learned"},
        ),
    ],
)
def test_our_own_models_export_exactly(family, changes, tmp_path):
    model = small_model(output_bias=True, **changes)
    stock = saved_and_loaded(to_stock(model), tmp_path)
    assert stock.config.model_type == family
    assert_same_function(stock, model)
    assert_same_function(crossdec.convert(tmp_path), model)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("position_embedding_type", "learned"),
        ("position_embedding_type", "rotary"),
        ("norm_type", "rms_norm"),
        ("layer_norm_eps", 0.1),
        ("use_bias", False),
        ("gated_ffn", True),
        ("head_dim", 6),
        ("decoder_key_value_heads", 2),
        ("scale_attention", False),
        ("scale_decoder_outputs", True),
    ],
)
def test_an_export_that_no_family_can_express_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name}={value}"):
        to_stock(small_model(**{name: value}))


@pytest.mark.heavy
@pytest.mark.parametrize("tied", [True, False])
def test_a_stored_output_layer_is_used_only_if_the_config_unties_it(tied, tmp_path, caplog):
    original = original_model("marian")
    original.save_pretrained(tmp_path)
    head = torch.randn_like(original.lm_head.weight)
    file = tmp_path / "model.safetensors"
    save_file(load_file(file) | {"lm_head.weight": head}, file)
    change_json(tmp_path / "config.json", tie_word_embeddings=tied)
    if not tied:
        original.lm_head.weight = torch.nn.Parameter(head)
    assert_same_function(crossdec.convert(tmp_path), original)
    assert ("lm_head differs" in caplog.text) == tied


def test_a_loaded_model_is_copied_with_its_dtype_and_ties():
    original = original_model("marian").bfloat16()
    before = copy.deepcopy(original.state_dict())
    model = crossdec.convert(original)
    assert (model.dtype, model.config.position_embedding_type) == (torch.bfloat16, "sinusoidal")
    assert model.lm_head.weight is model.model.encoder.embed_tokens.weight
    assert all(parameter.requires_grad for parameter in model.parameters())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    torch.testing.assert_close(original.state_dict(), before, atol=0, rtol=0)


def test_unsupported_models_are_refused_by_name():
    gpt2 = transformers.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1)
    extra = original_model("bart")
    extra.model.encoder.gate = torch.nn.Linear(2, 2)
    refused = {
        "'gpt2'": transformers.GPT2LMHeadModel(gpt2),
        "eos_token_id": original_model("bart", eos_token_id=[2, 3]),
        "decoder_start_token_id=1": original_model("m2m_100", decoder_start_token_id=1),
        "BartModel": extra.model,
        "encoder.gate.weight": extra,
        "crossdec model already": small_model(),
    }
    for name, model in refused.items():
        with pytest.raises(ValueError, match=name):
            crossdec.convert(model)


class Stranger:
    """Not a tensor, so `weights_only` does not unpickle it."""


@pytest.mark.heavy
def test_pickled_weights_load_only_if_they_are_tensors(tmp_path):
    original = original_model("bart")
    original.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors") | {"model.encoder.version": torch.ones(1)}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    converted = crossdec.convert(tmp_path)
    assert converted.config.task == "text2text"
    assert_same_function(converted, original)

    torch.save(weights | {"more": Stranger()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="holds more than tensors"):
        crossdec.convert(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.heavy
def test_languages_are_given_to_the_model_as_its_own_tokenizer_gives_them(kind, tmp_path):
    folder = save_original(kind, tmp_path)
    _, english, french = KINDS[kind]
    theirs, their_tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    source, target = (english, french) if "opus" in kind else (french, english)  # not the tokenizer's default
    their_tokenizer.src_lang, their_tokenizer.tgt_lang = source, target
    texts = [">>fra<< " * (kind == "opus-multi") + text for text in FRENCH]
    batch = their_tokenizer(texts, text_target=FRENCH, padding=True, return_tensors="pt")
    labels = batch.pop("labels")
    tag = their_tokenizer.convert_tokens_to_ids(f"__{target}__" if kind == "m2m100" else target)
    options = {"decoder_start_token_id" if kind == "mbart25" else "forced_bos_token_id": tag}
    expected = theirs.generate(**batch, **({} if "opus" in kind else options), num_beams=2)

    flags = ["--source-lang", source[:2], "--target-lang", target[:2]]
    assert main(["convert", str(folder), str(tmp_path / "ours"), *flags]) == 0
    for name, languages in [(folder, (source, target)), (tmp_path / "ours", (None, None))]:
        model, tokenizer = load_model(name)
        direction = Direction.choose(model.config, *languages)
        inputs = tokenizer.pad(
            {"input_ids": direction.encode_sources(tokenizer, FRENCH)}, return_tensors="pt"
        )
        assert inputs["input_ids"].tolist() == batch["input_ids"].tolist()
        assert (
            model.generate(**inputs, **direction.generate_options(), num_beams=2).tolist()
            == expected.tolist()
        )
        for ours, row in zip(direction.encode_targets(tokenizer, FRENCH), labels, strict=True):
            # mBART-25 moves the tag from the end of the labels to the start of the decoder's input.
            moved = [direction.start_token_id] if kind == "mbart25" else []
            assert ours + moved == row[row != tokenizer.pad_token_id].tolist()
    assert model.config.language_pairs == [[source, target]]
    assert tokenizer(texts, padding=True)["input_ids"] == batch["input_ids"].tolist()
    assert model.generate(**inputs, num_beams=2).tolist() == expected.tolist()
    if kind != "opus":
        with pytest.raises(ValueError, match="must be told the target language"):
            Direction.choose(load_model(folder)[0].config, None, None)


@pytest.mark.parametrize(
    ("source", "target", "tags", "pairs", "codes"),
    [
        ("en", "fr", [], [["en", "fr"]], []),
        ("mul", "en", [], [], []),
        ("gem", "en", [], [], []),
        ("zho", "eng", [">>cmn_Hans<<"], [["zho", "eng"]], []),
        ("eng", "zho", [">>cmn_Hans<<", ">>cmn_Hant<<"], [], ["cmn_Hans", "cmn_Hant"]),
        ("en", "ROMANCE", [">>fr<<", ">>es<<"], [], ["es", "fr"]),
    ],
)
def test_opus_language_groups_are_not_taken_for_languages(source, target, tags, pairs, codes, tmp_path):
    tokenizer = marian_tokenizer(tmp_path, tags, source, target)
    config = crossdec.convert(original_model("marian"), tokenizer=tokenizer).config
    assert (config.language_pairs, list(config.language_token_ids)) == (pairs, codes)


@pytest.mark.parametrize(
    ("languages", "tags", "wanted", "expected"),
    [
        (("mul", "en"), [], (None, None), (None, "en")),
        (("mul", "en"), [], ("de", "eng"), ("de", "en")),
        (("mul", "en"), [], ("de", "fr"), "translates any→en, not de→fr"),
        (("en", "ROMANCE"), [">>fr<<", ">>es<<"], (None, "French"), ("en", "fr")),
        (("en", "ROMANCE"), [">>fr<<", ">>es<<"], ("de", "fr"), "translates en→any"),
        (("de", "no"), [">>nob<<", ">>nno<<"], (None, "no"), ("de", "nob")),
        (("de", "no"), [">>nob<<", ">>nno<<"], (None, "nn"), ("de", "nno")),
        (("de", "no"), [">>nob<<", ">>nno<<"], (None, None), "must be told the target"),
        (("en", "pt"), [">>por<<", ">>pob<<"], (None, "pt-BR"), ("en", "pob")),
        (("en", "pt"), [">>por<<", ">>pob<<"], (None, "pt"), ("en", "por")),
        (("en", "pt"), [">>por<<", ">>pob<<"], (None, "pt-PT"), ("en", "por")),
    ],
)
def test_opus_codes_are_found_and_other_languages_are_refused(languages, tags, wanted, expected, tmp_path):
    tokenizer = marian_tokenizer(tmp_path, tags, *languages)
    config = crossdec.convert(original_model("marian"), tokenizer=tokenizer).config
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            choose_direction(config, *wanted)
        return
    direction = choose_direction(config, *wanted)
    assert (direction.source_lang, direction.target_lang) == expected
    tagged = f">>{expected[1]}<< the cat" if tags else "the cat"
    assert direction.encode_sources(tokenizer, ["the cat"]) == tokenizer([tagged])["input_ids"]


@pytest.mark.heavy
def test_marian_with_two_vocabularies_translates_as_the_original(tmp_path):
    folder = save_original("opus-separate", tmp_path)
    theirs, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(["the cat sleeps"], text_target=["le chat dort"], return_tensors="pt")
    expected = tokenizer.batch_decode(theirs.generate(batch["input_ids"]), skip_special_tokens=True)
    assert main(["convert", str(folder), str(tmp_path / "ours")]) == 0
    assert main(["export", str(tmp_path / "ours"), str(tmp_path / "back")]) == 0
    shutil.rmtree(folder)
    for name in ("ours", "back"):
        assert str(tmp_path) not in (tmp_path / name / "tokenizer_config.json").read_text()
        model, tokenizer = load_model(tmp_path / name)
        assert model.config.target_vocab_size == theirs.config.decoder_vocab_size != model.config.vocab_size
        direction = Direction.choose(model.config, None, None)
        assert direction.encode_targets(tokenizer, ["le chat dort"]) == batch["labels"].tolist()
        ids = torch.tensor(direction.encode_sources(tokenizer, ["the cat sleeps"]))
        assert tokenizer.batch_decode(model.generate(ids), skip_special_tokens=True) == expected


@pytest.mark.heavy
def test_the_export_command_writes_a_folder_without_code(tmp_path, capfd):
    folder, out = save_ours(tmp_path / "model"), tmp_path / "stock"
    capfd.readouterr()
    assert main(["export", str(folder), str(out), "--format", "transformers"]) == 0
    assert capfd.readouterr() == ("", f"Wrote {out} as a PegasusForConditionalGeneration.\n")
    assert not list(out.glob("*.py"))
    assert "auto_map" not in json.loads((out / "config.json").read_text())
    model, tokenizer = load_model(folder)
    assert AutoTokenizer.from_pretrained(out)("<eos> é 猫") == tokenizer("<eos> é 猫")
    assert_same_function(AutoModelForSeq2SeqLM.from_pretrained(out), model)

    (out / ".git").mkdir()
    for name in ("README.md", "notes.txt", ".git/HEAD"):
        (out / name).write_text("Mine.")
    assert main(["export", str(folder), str(out)]) == 1
    assert main(["export", str(folder), str(folder), "--overwrite"]) == 1
    assert main(["export", str(folder), str(out), "--overwrite"]) == 0
    assert {(out / name).read_text() for name in ("README.md", "notes.txt", ".git/HEAD")} == {"Mine."}


@pytest.mark.heavy
def test_the_export_command_writes_a_ctranslate2_folder(tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    folder, out = save_ours(tmp_path / "model"), tmp_path / "fast"
    for flags in ([], ["--overwrite"]):
        assert main(["export", str(folder), str(out), "--format", "ctranslate2", *flags]) == 0
    model, tokenizer = load_model(folder)
    batch = tokenizer(["the cat"], text_target=["le chat"], return_tensors="pt")
    source, target = (tokenizer.convert_ids_to_tokens(batch[side][0]) for side in ("input_ids", "labels"))
    (scored,) = ctranslate2.Translator(str(out)).score_batch([source], [target[:-1]])
    assert -sum(scored.log_probs) / len(target) == pytest.approx(model(**batch).loss.item(), abs=1e-3)
